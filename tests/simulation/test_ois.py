"""The tone-driven stabilizer, tested against closed forms and against the rendered frames."""

from dataclasses import replace

import numpy as np
import pytest

from burstsharp.simulation import NIGHT, Phone, simulate_ois_burst
from burstsharp.simulation.stabilizer import simulate_trajectory

NOISELESS_PHONE = Phone(shake=0, gyro_noise=0, gyro_bias=0, gain_error=0)


def simulate_phone(duration_seconds=9, **overrides):
    return simulate_trajectory(
        replace(NOISELESS_PHONE, **overrides), duration_seconds, np.random.default_rng(0)
    )


@pytest.mark.parametrize(("tone_hz", "expected_hz"), [(19_602, 2), (19_997, 3), (NIGHT.tone, 0.2)])
def test_log_and_lens_oscillate_at_the_alias_frequency(tone_hz, expected_hz):
    trajectory = simulate_phone(tone=tone_hz)
    for signal in (trajectory.log.rates[:, 0], trajectory.lens_shifts[:, 1]):
        # With its margins the log spans 10 s, so the bins are 0.1 Hz apart.
        assert np.abs(np.fft.rfft(signal - signal.mean())).argmax() / 10 == pytest.approx(expected_hz)
    assert np.ptp(trajectory.lens_shifts[:, 1]) / 2 == pytest.approx(NOISELESS_PHONE.swing, rel=0.01)


def test_lens_compensates_for_most_hand_tremor_without_a_tone():
    assert simulate_phone(swing=0, shake=3, follow=1e-6).shifts.std(0) == pytest.approx(3, rel=0.2)
    assert simulate_phone(swing=0, shake=3).shifts.std(0).max() < 0.5


def test_interfering_sweep_changes_the_log_much_more_than_the_lens_motion():
    baseline, disturbed = simulate_phone(1), simulate_phone(1, interference=1)
    assert np.abs(disturbed.log.rates - baseline.log.rates).max() > 0.3 * np.abs(baseline.log.rates).max()
    assert 0 < np.abs(disturbed.lens_shifts - baseline.lens_shifts).max() < 0.2 * NOISELESS_PHONE.swing


def test_frames_match_the_ground_truth_flow_with_a_rolling_shutter():
    """The scene's red and green values are its x and y, so a difference of frames is a displacement."""
    ramps = np.dstack([*np.indices((96, 96))[::-1], np.zeros((96, 96))]) / 96
    ois_burst = simulate_ois_burst(ramps, Phone(readout=0.03, exposure=0.02), frames=5, scale=2, noise=0)
    reference, interior = ois_burst.burst.frames[0], np.s_[10:-10, 10:-10]
    # The rolling shutter shears the reference too, so its value at the destination row needs this gradient.
    reference_shear = 48 * np.gradient(reference[..., :2], axis=0) - [0, 1]
    for frame_index, frame in enumerate(ois_burst.burst.frames):
        displacement, flow = 48 * (frame - reference)[..., :2], ois_burst.flow(frame_index)
        assert np.abs(displacement - flow - reference_shear * flow[..., 1:])[interior].max() < 0.02
    assert np.ptp(ois_burst.flow(4)[:, 24], axis=0).max() > 0.2
