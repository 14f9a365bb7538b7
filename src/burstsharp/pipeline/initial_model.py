"""The model with which calibration starts: the registered frames, their blur geometries and the noise."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from burstsharp.estimation.model import BurstModel
from burstsharp.frames import Frame
from burstsharp.geometry import compute_pixel_size, transform_points
from burstsharp.imaging.noise import NoiseModel, compute_rounding_variance
from burstsharp.imaging.psf import BlurGeometry
from burstsharp.registration.registered_frame import RegisteredFrame
from burstsharp.registration.tracking import RegistrationReference

_MAGNIFICATION_BIN_RATIO = 1.25  # frames whose magnifications lie within this ratio share a PSF; chosen
MIN_NOISE_SIGMA = 5e-4  # normalized intensity; the forward model itself is no more accurate


def build_initial_model(
    frames: Sequence[RegisteredFrame], reference: RegistrationReference, gyro_residual_lr: float | None
) -> BurstModel:
    """Build the initial model from the registered frames."""
    noise, min_noise = estimate_initial_noise(reference)
    if reference.is_still:  # the estimate absorbs its noise, which no other frame resolves
        min_noise = noise
    return BurstModel(
        frames=_assign_blur_geometries(frames, reference),
        metadata=reference.metadata,
        region=reference.region,
        intensity_scale=reference.intensity_scale,
        motion=reference.motion,
        noise=noise,
        min_noise=min_noise,
        single_frame_noise=noise,
        overlay=reference.build_overlay(len(frames)),
        gyro_residual_lr=gyro_residual_lr,
    )


def estimate_initial_noise(reference: RegistrationReference) -> tuple[NoiseModel, NoiseModel]:
    """Return the noise, from the file's profile or else from the reference alone, and its lower bound.

    Both are in normalized intensity.
    """
    span = reference.intensity_scale.span
    recorded = _get_recorded_noise(reference.frame)
    min_noise = NoiseModel(recorded.shot / span, max(recorded.read / span**2, MIN_NOISE_SIGMA**2))
    if reference.frame.noise:
        return min_noise, min_noise
    measured = reference.measured_noise
    return NoiseModel(measured.shot / span, max(measured.read / span**2, min_noise.read)), min_noise


def _get_recorded_noise(frame: Frame) -> NoiseModel:
    """Return the file's noise profile, raised to the quantization noise step^2 / 12, in full-scale units."""
    shot, read = frame.noise or (0, 0)
    return NoiseModel(shot, max(read, compute_rounding_variance(frame)))


def _assign_blur_geometries(
    frames: Sequence[RegisteredFrame], reference: RegistrationReference
) -> tuple[RegisteredFrame, ...]:
    """Bin the frames by the size of their pixels on the reference, and give each bin its median size."""
    sizes = np.array(
        [
            compute_pixel_size(
                frame.homography, transform_points(np.linalg.inv(frame.homography), reference.region.center)
            )
            for frame in frames
        ]
    )
    sizes[[frame.from_file is not None for frame in frames]] /= reference.metadata.pixel_size
    bins = np.rint(np.log(sizes).mean(1) / np.log(_MAGNIFICATION_BIN_RATIO))
    geometries = {}
    for size_bin in np.unique(bins):
        median_size = np.median(sizes[bins == size_bin], 0) if size_bin else np.ones(2)
        width, height = (median_size * reference.metadata.pixel_size).tolist()
        geometries[size_bin] = BlurGeometry((width, height))
    return tuple(
        replace(frame, blur_geometry=geometries[size_bin])
        for frame, size_bin in zip(frames, bins, strict=True)
    )
