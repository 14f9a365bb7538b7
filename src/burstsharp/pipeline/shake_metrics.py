"""How much the camera moved, from the homographies and the gyroscope (M3Cam, section 4.3)."""

from typing import NamedTuple

import numpy as np

from burstsharp.estimation.model import BurstModel
from burstsharp.pipeline.timing import get_exposure_seconds, get_timestamps
from burstsharp.registration.gyro import GyroFit
from burstsharp.registration.phase_selection import compute_mean_flow


class ShakeMetrics(NamedTuple):
    """Medians over the frames, on which the advice to retake is based."""

    exposure_seconds: float
    """0 if unknown."""
    motion_blur_lr: float
    """The distance that a frame moved during its exposure, in input pixels."""
    lost_view_fraction: float
    """The fraction of the reference's view that a still does not show."""


def measure_shake(model: BurstModel, gyro_fit: GyroFit | None) -> ShakeMetrics:
    """Measure the motion during an exposure, from the gyroscope or else between frames, and the lost view."""
    metadata, timestamps = model.metadata, get_timestamps(model.frames)
    exposure_seconds = get_exposure_seconds(metadata)
    flows = np.array([compute_mean_flow(frame.homography, model.region) for frame in model.frames])
    motion_blur_lr = lost_view_fraction = 0.0
    if gyro_fit is not None:
        motion_blur_lr = float(np.median(gyro_fit.predict_blur_lengths(timestamps[np.isfinite(timestamps)])))
    else:
        # This is only a lower bound: a tremor can go and come back between two frames.
        order = np.argsort(timestamps)
        intervals, distances = (
            np.diff(timestamps[order]),
            np.linalg.norm(np.diff(flows[order], axis=0), axis=1),
        )
        if (is_timed := intervals > 0).any():
            motion_blur_lr = float(
                np.median(distances[is_timed] * np.minimum(exposure_seconds / intervals[is_timed], 1))
            )
    # A video may pan, and a region may follow its subject, without any shake.
    if not metadata.video and model.region[2:] == metadata.size and len(flows) > 1:
        overlaps = np.prod(np.maximum(1 - np.abs(flows[1:]) / metadata.size, 0), 1)
        lost_view_fraction = float(np.median(1 - overlaps))
    return ShakeMetrics(exposure_seconds, motion_blur_lr, lost_view_fraction)
