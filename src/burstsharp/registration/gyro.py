"""The motion that a gyroscope log predicts: integrated angles, and their fitted map to homographies.

Times are in seconds, angles in radians, and shifts in display pixels. `gyro_fitting` estimates the map.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from burstsharp.arrays import Array
from burstsharp.geometry import Box, MotionBasis, transform_points

# All values are tuned, unless they state another origin.
_EXPOSURE_SAMPLE_INTERVAL_SECONDS, _MAX_EXTRA_EXPOSURE_SAMPLES = 0.015, 8
_BLUR_SAMPLE_COUNT = 17
_VELOCITY_HALF_INTERVAL_SECONDS = 0.008  # of the central difference
WARP_TERM_COUNT = 10  # roll, keystone, two rolling shutter directions, and six drifts


class IntegratedGyro:
    """The rotation angles of a log: the trapezoidal integral of its (samples, 3) rates in radians per second.

    The angles are small, so the rotations are taken to commute. All times are on the log's clock.
    """

    def __init__(self, timestamps: Array, rates: Array, exposure_seconds: float = 0.0) -> None:
        self.timestamps, self.exposure_seconds = timestamps, exposure_seconds
        increments = (rates[1:] + rates[:-1]) / 2 * np.diff(timestamps)[:, None]
        self._angles = np.vstack([np.zeros(3), np.cumsum(increments, 0)])

    def interpolate_angles(self, timestamps: Array) -> Array:
        """Interpolate the angles linearly at `timestamps`: (..., 3) radians, constant outside the log."""
        return np.stack([np.interp(timestamps, self.timestamps, angles) for angles in self._angles.T], -1)

    def sample_exposure_angles(self, start_times: Array, sample_count: int) -> Array:
        """Sample the angles evenly over the exposures that begin at `start_times`: (..., sample_count, 3)."""
        elapsed_seconds = self.exposure_seconds * (np.arange(sample_count) + 0.5) / sample_count
        return self.interpolate_angles(start_times[..., None] + elapsed_seconds)

    def compute_mean_angles(self, start_times: Array) -> Array:
        """Compute the mean angles over the exposures that begin at `start_times`: (..., 3) radians."""
        interval_count = int(self.exposure_seconds / _EXPOSURE_SAMPLE_INTERVAL_SECONDS)
        sample_count = 1 + min(interval_count, _MAX_EXTRA_EXPOSURE_SAMPLES)
        return np.asarray(self.sample_exposure_angles(start_times, sample_count).mean(-2))


@dataclass(frozen=True, eq=False)
class GyroFit:
    """The region's motion as a function of a log. `timestamps` are exposure starts on the frames' clock."""

    gyro: IntegratedGyro
    region: Box
    reference_time: float
    clock_offset: float
    """The log's time minus the frames' time, in seconds."""
    gains: Array
    """(3, 2): the (x, y) shift, in pixels, per radian about each axis."""
    drift: Array
    """The (x, y) pixels per second that the angles do not explain: the log's bias, or a translation."""
    step_error: float
    """The median error of the predicted shift between consecutive frames, in pixels."""
    roll_axis: int = 2
    """The gyroscope axis that rotates the image about its center."""
    warp_coefficients: tuple[float, ...] = (0.0,) * WARP_TERM_COUNT
    """The coefficients of the terms of `build_warp_terms`."""

    def predict_homographies(self, timestamps: Array) -> Array:
        """Predict the homography from each frame to the reference, (frames, 3, 3)."""
        parameters = self.build_warp_terms(timestamps) @ self.warp_coefficients
        parameters[:, :2] = self.predict_shifts(timestamps)
        basis = MotionBasis(self.region)
        homographies = np.array([basis.build_homography(row) for row in parameters])
        return np.asarray(homographies / homographies[:, 2:, 2:])

    def predict_shifts(self, timestamps: Array) -> Array:
        """Predict the shifts to the reference: angles @ gains + elapsed * drift, (frames, 2) pixels."""
        drift_shifts = np.outer(timestamps - self.reference_time, self.drift)
        return np.asarray(self._compute_relative_angles(timestamps) @ self.gains + drift_shifts)

    def predict_blur_lengths(self, timestamps: Array) -> Array:
        """Predict the length of each exposure's motion blur, in pixels.

        It is sqrt(12 * variance of the path): the length of a straight, uniform blur of the same variance.
        """
        elapsed_seconds = self.gyro.exposure_seconds * np.arange(_BLUR_SAMPLE_COUNT) / _BLUR_SAMPLE_COUNT
        paths = (
            self.gyro.sample_exposure_angles(timestamps + self.clock_offset, _BLUR_SAMPLE_COUNT) @ self.gains
        )
        paths += np.outer(elapsed_seconds, self.drift)
        return np.asarray(np.sqrt(12 * paths.var(1).sum(1)))

    def compute_reprojection_errors(self, timestamps: Array, homographies: Sequence[Array]) -> Array:
        """Compute each frame's RMS distance, in pixels, between its predicted homography and the given one.

        The mean over the region is taken at its four Gauss-Legendre points.
        """
        points = self.region.center + (self.region.corners - self.region.center) / np.sqrt(3)
        differences = [
            transform_points(predicted, points) - transform_points(measured, points)
            for predicted, measured in zip(self.predict_homographies(timestamps), homographies, strict=True)
        ]
        return np.asarray(np.sqrt(np.square(differences).sum(2).mean(1)))

    def build_warp_terms(self, timestamps: Array) -> Array:
        """Build the (frames, 8, 10) derivatives of the motion parameters by `warp_coefficients`.

        The rows of the two shift parameters are 0.
        """
        half_interval, times = _VELOCITY_HALF_INTERVAL_SECONDS, np.r_[self.reference_time, timestamps]
        distances = self.predict_shifts(times + half_interval) - self.predict_shifts(times - half_interval)
        velocities = distances / (2 * half_interval)
        vx, vy = (velocities[1:] - velocities[0]).T
        terms = np.zeros((len(timestamps), 8, WARP_TERM_COUNT))
        terms[:, 2, 0] = self._compute_relative_angles(timestamps)[:, self.roll_axis]
        terms[:, 6:, 1] = self.predict_shifts(
            timestamps
        )  # keystone, which a rotation has but not a lens shift
        terms[:, 2:6, 2] = np.c_[-vx, vy, -vy, vx]  # vertical rolling shutter
        terms[:, 2:6, 3] = np.c_[vy, vx, vx, vy]  # horizontal rolling shutter
        # Constant drifts: the bias of the roll axis, and a steady translation past a plane.
        terms[:, 2:, 4:] = (timestamps - self.reference_time)[:, None, None] * np.eye(6)
        return terms

    def _compute_relative_angles(self, timestamps: Array) -> Array:
        """Compute each frame's mean angles minus the reference's, (frames, 3) radians."""
        angles = self.gyro.compute_mean_angles(np.r_[self.reference_time, timestamps] + self.clock_offset)
        return np.asarray(angles[1:] - angles[0])
