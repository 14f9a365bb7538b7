"""The fit of a gyroscope log, against rotations that are known in closed form."""

import numpy as np
import pytest

from burstsharp.geometry import Box, make_translation
from burstsharp.registration.gyro import IntegratedGyro
from burstsharp.registration.gyro_fitting import fit_gyro

REGION, TIMESTAMPS = Box(0, 0, 400, 300), np.arange(16) / 30
RATE_AMPLITUDE, RATE_BIAS = 0.03, np.array([0.004, -0.01, 0.002])  # radians per second
# The (x, y) pixels per radian about each gyroscope axis.
ALIGNED_GAINS = [[0, 900], [-900, 0], [0, 0]]
PERMUTED_GAINS = [[0, 0], [0, -600], [600, 0]]
OBLIQUE_GAINS = [[640, 480], [-480, 640], [0, 0]]


class HandTremor:
    """A camera rotation that is the sum of six sinusoids about each axis."""

    def __init__(self, seed=0):
        rng = np.random.default_rng(seed)
        self.angular_frequencies, self.phases = rng.uniform(4, 50, (3, 6)), rng.uniform(0, 7, (3, 6))

    def compute_angles(self, timestamps):
        waves = np.sin(self.angular_frequencies * timestamps[..., None, None] + self.phases)
        return (RATE_AMPLITUDE / self.angular_frequencies * waves).sum(-1)

    def record_log(self, clock_offset=0.0, exposure_seconds=0.0, margin_seconds=0.3):
        """Return a biased 400 Hz log that extends `margin_seconds` past each end of the burst."""
        timestamps = np.arange(-margin_seconds, 0.6 + margin_seconds, 1 / 400)
        waves = np.cos(self.angular_frequencies * timestamps[:, None, None] + self.phases)
        rates = RATE_AMPLITUDE * waves.sum(-1) + RATE_BIAS
        return IntegratedGyro(timestamps + clock_offset, rates, exposure_seconds)

    def compute_homographies(self, gains, exposure_seconds=0.0, timestamps=TIMESTAMPS):
        angles = self.compute_angles(timestamps[:, None] + np.linspace(0, exposure_seconds, 101)).mean(1)
        return [make_translation(*shift) for shift in (angles - angles[0]) @ gains]


@pytest.mark.parametrize(
    ("gains", "clock_offset", "exposure_seconds", "margin_seconds"),
    [
        (ALIGNED_GAINS, 0.021, 0, 0.3),
        (PERMUTED_GAINS, -0.1, 0.03, 0.3),
        (OBLIQUE_GAINS, 0, 0, 0.3),
        (ALIGNED_GAINS, 5432.1, 0, 4),
    ],
)
def test_axes_gains_bias_and_clock_offset_are_recovered(
    gains, clock_offset, exposure_seconds, margin_seconds
):
    tremor = HandTremor()
    log = tremor.record_log(clock_offset, exposure_seconds, margin_seconds)
    fit = fit_gyro(log, TIMESTAMPS, tremor.compute_homographies(gains, exposure_seconds), REGION)
    assert fit.clock_offset == pytest.approx(clock_offset, abs=5e-4)
    assert fit.gains == pytest.approx(np.array(gains), abs=12)
    assert fit.drift == pytest.approx(-RATE_BIAS @ gains, abs=0.2)
    held_out_times = np.r_[0, TIMESTAMPS + 1 / 60]
    expected = tremor.compute_homographies(gains, exposure_seconds, held_out_times)
    assert fit.compute_reprojection_errors(held_out_times, expected).max() < 0.05


def test_roll_and_keystone_of_a_rotating_camera_are_predicted():
    tremor, intrinsics = HandTremor(), np.array([[500, 0, 199.5], [0, 500, 149.5], [0, 0, 1]])
    angles = 4 * (tremor.compute_angles(TIMESTAMPS) - tremor.compute_angles(TIMESTAMPS[:1]))
    rotations = [np.eye(3) + np.cross(np.eye(3), vector) for vector in angles]
    homographies = [intrinsics @ rotation @ np.linalg.inv(intrinsics) for rotation in rotations]
    fit = fit_gyro(tremor.record_log(), TIMESTAMPS, homographies, REGION)
    assert fit.compute_reprojection_errors(TIMESTAMPS, homographies).max() < 0.1


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_unrelated_log_is_rejected(seed):
    log = HandTremor(seed).record_log(margin_seconds=2)
    homographies = HandTremor().compute_homographies(ALIGNED_GAINS)
    assert "does not match" in fit_gyro(log, TIMESTAMPS, homographies, REGION)


@pytest.mark.parametrize(
    ("frame_count", "clock_offset", "margin_seconds", "expected_reason"),
    [(5, 0, 0.3, "takes 6 frames"), (16, 0, -0.2, "shorter than the burst"), (8, 99, 4, "takes 14 frames")],
)
def test_insufficient_data_is_rejected(frame_count, clock_offset, margin_seconds, expected_reason):
    tremor = HandTremor()
    log = tremor.record_log(clock_offset, margin_seconds=margin_seconds)
    homographies = tremor.compute_homographies(ALIGNED_GAINS)
    assert expected_reason in fit_gyro(log, TIMESTAMPS[:frame_count], homographies[:frame_count], REGION)
