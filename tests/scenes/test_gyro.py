"""The effect of a gyroscope log on registration."""

from functools import partial

import numpy as np
import pytest
from scenes.synthetic import BurstSimulator, apply_homography

from burstsharp import InputError, super_resolve

FRAME_RATE_HZ, GYRO_RATE_HZ = 30, 200
FOCAL_LENGTH_LR = 2000
CLOCK_OFFSET_SECONDS = 0.015
GYRO_BIAS = 0.003  # radians per second
FRAME_CENTER = 23.5, 23.5

resolve_average = partial(super_resolve, method="average", reference=0)


def simulate_gyro_motion(amplitude_lr, frame_count=16, **simulator_options):
    """Simulate sinusoidal camera motion and its gyroscope log.

    Returns:
        A simulator with those shifts, the `gyro` and `frame_times` keywords, and the shifts in input pixels.
    """
    simulator = BurstSimulator((48, 48), count=frame_count, **simulator_options)
    angular_frequencies = np.array([11.0, 17.0])
    frame_times, sample_times = np.arange(frame_count) / FRAME_RATE_HZ, np.arange(-0.2, 1, 1 / GYRO_RATE_HZ)
    shifts_lr = amplitude_lr * np.sin(angular_frequencies * frame_times[:, None])
    simulator.shifts = simulator.scale * shifts_lr
    velocities_lr = amplitude_lr * angular_frequencies * np.cos(angular_frequencies * sample_times[:, None])
    rates = velocities_lr / FOCAL_LENGTH_LR + GYRO_BIAS
    gyro_log = np.c_[sample_times + CLOCK_OFFSET_SECONDS, rates[:, ::-1], 0 * sample_times]
    return simulator, {"gyro": gyro_log, "frame_times": frame_times}, shifts_lr


def compute_shift_errors(result, shifts_lr, field_name="homography"):
    """Compute each frame's error at its center, in input pixels, for the `FrameFate` field `field_name`."""
    centers = [apply_homography(getattr(report, field_name), FRAME_CENTER) for report in result.frames]
    return np.linalg.norm(np.array(centers) - FRAME_CENTER - shifts_lr, axis=1)


def test_gyro_log_reduces_registration_error_of_noisy_frames():
    simulator, gyro_options, shifts_lr = simulate_gyro_motion(2, noise=0.04)
    frames = simulator.render_frames(simulator.render_views(0.3 + 0.3 * simulator.make_scene(grey=True)))
    baseline, result = resolve_average(frames), resolve_average(frames, **gyro_options)
    assert (baseline.gyro, baseline.frames[1].predicted) == (None, None)
    baseline_error = compute_shift_errors(baseline, shifts_lr).mean()
    assert compute_shift_errors(result, shifts_lr).mean() < 0.8 * baseline_error


def test_gyro_log_corrects_a_match_that_is_off_by_one_pattern_period():
    simulator, gyro_options, shifts_lr = simulate_gyro_motion(1.2)
    # A Gaussian pulse displaces frame 8 by 7 input pixels, and the pattern's period is 9.
    times = gyro_options["gyro"][:, 0] - CLOCK_OFFSET_SECONDS - 8 / FRAME_RATE_HZ
    gyro_options["gyro"][:, 2] += np.gradient(7 * np.exp(-((times / 0.014) ** 2)), times) / FOCAL_LENGTH_LR
    shifts_lr[8, 0] += 7
    simulator.shifts = simulator.scale * shifts_lr
    y, x = np.indices((160, 160), np.float32) * np.float32(2 * np.pi / 18)
    frames = simulator.render_frames(simulator.render_views(0.5 + 0.2 * np.sin(x) + 0.2 * np.sin(y)))
    assert compute_shift_errors(resolve_average(frames), shifts_lr)[8] > 5
    result = resolve_average(frames, **gyro_options)
    assert compute_shift_errors(result, shifts_lr).max() < 0.05
    assert compute_shift_errors(result, shifts_lr, "predicted").max() < 0.5


def test_unrelated_gyro_log_is_reported_and_ignored():
    simulator, gyro_options, _ = simulate_gyro_motion(2)
    frames = simulator.render_frames(simulator.render_views(simulator.make_scene(grey=True)))
    gyro_options["gyro"][:, 1:] = simulator.random.normal(0, 0.02, (len(gyro_options["gyro"]), 3))
    result = resolve_average(frames, **gyro_options)
    assert (result.gyro.used, result.gyro.residual) == (False, None)
    assert "does not match" in result.warnings[0]
    assert np.array_equal(result.image, resolve_average(frames).image)


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"gyro": np.zeros((9, 3))}, "rows of"),
        ({"gyro": np.zeros((9, 4))}, "do not increase"),
        ({"frame_times": [0, 1]}, "no time for frame 2"),
        ({"frame_times": [0, 0, 1]}, "share a time"),
        ({"frame_times": [0, np.nan, 1]}, "finite"),
    ],
)
def test_invalid_gyro_or_frame_time_arrays_raise_input_error(overrides, expected_message):
    _, gyro_options, _ = simulate_gyro_motion(2)
    with pytest.raises(InputError, match=expected_message):
        resolve_average(np.zeros((3, 16, 16)), **gyro_options | overrides)
