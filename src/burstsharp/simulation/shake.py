"""Random camera motion."""

from typing import Literal

import numpy as np

from burstsharp.arrays import Array

MotionKind = Literal["shift", "affine", "homography"]

# The maximum displacement of the frame's edge by each matrix entry, relative to the maximum shift; chosen.
_ENTRY_AMPLITUDES: dict[MotionKind, list[list[float]]] = {
    "shift": [[0, 0, 1], [0, 0, 1], [0, 0, 0]],
    "affine": [[0.2, 0.2, 1], [0.2, 0.2, 1], [0, 0, 0]],
    "homography": [[0.2, 0.2, 1], [0.2, 0.2, 1], [0.15, 0.15, 0]],
}
_ROLL_AMPLITUDE = 0.5  # in the same unit; chosen


def sample_homographies(
    frame_count: int,
    frame_size: tuple[int, int],
    motion: MotionKind,
    max_shift_lr: float,
    rng: np.random.Generator,
) -> Array:
    """Sample (frame_count, 3, 3) homographies from each frame's pixels to those of frame 0.

    The first is the identity. The others shift the frame's center uniformly by up to `max_shift_lr` pixels
    along each axis. The other terms are uniform too. At half the frame's longer side from the center, they
    displace a point by up to these fractions of `max_shift_lr`: 0.5 for roll and 0.2 for each of the four
    linear entries (unless `motion` is "shift"), and about 0.15 for each of the two perspective entries (only
    if it is "homography"). `frame_size` is (width, height).
    """
    width, height = frame_size
    radius = max(frame_size) / 2
    normalized_to_pixels = np.array([[radius, 0, (width - 1) / 2], [0, radius, (height - 1) / 2], [0, 0, 1]])

    perturbations = rng.uniform(-1, 1, (frame_count, 3, 3)) * _ENTRY_AMPLITUDES[motion]
    if motion != "shift":
        rolls = rng.uniform(-_ROLL_AMPLITUDE, _ROLL_AMPLITUDE, frame_count)
        perturbations[:, 0, 1] -= rolls
        perturbations[:, 1, 0] += rolls
    perturbations[0] = 0
    perturbations = perturbations * max_shift_lr / radius

    homographies: Array = np.eye(3) + normalized_to_pixels @ perturbations @ np.linalg.inv(
        normalized_to_pixels
    )
    homographies /= homographies[:, 2:, 2:]
    return homographies
