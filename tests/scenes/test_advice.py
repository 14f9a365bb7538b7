"""The advice on camera shake and low light."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from scenes.synthetic import BurstSimulator, apply_homography, make_dead_leaves

from burstsharp import super_resolve
from burstsharp.simulation import NIGHT, Phone, simulate_ois_burst
from burstsharp.simulation.recording import record_ois_burst

UNSTABILIZED = Phone(swing=0, follow=1e-6, readout=0)


@pytest.mark.parametrize(
    ("phone", "has_gyro_log", "expected_advice"),
    [
        (Phone(), True, "Blur limits it"),
        (NIGHT, True, "Blur limits it"),
        (replace(NIGHT, swing=0), False, "play the night tone"),
        (replace(NIGHT, tone=19_601), False, "Retake in night mode"),
        (replace(UNSTABILIZED, shake=2, exposure=0.1, frame_interval=0.1), True, "Retake in night mode"),
        (replace(UNSTABILIZED, shake=2, exposure=0.001), True, "Blur limits it"),
        (Phone(tone=19_605, swing=4, exposure=0.05, frame_interval=0.06, readout=0), True, "Too much shake"),
    ],
)
def test_advice_depends_on_motion_blur_and_exposure_time(tmp_path, phone, has_gyro_log, expected_advice):
    """At scale=1 the scene has no sub-pixel detail, so a well-shot burst is limited by blur."""
    burst = simulate_ois_burst(make_dead_leaves((48, 48), grey=True), phone, frames=10, scale=1)
    record_ois_burst(burst, tmp_path, "png", {"seed": 0})
    gyro_log = np.column_stack(burst.log) if has_gyro_log else None
    result = super_resolve(tmp_path, method="average", psf=0.4, gyro=gyro_log, frame_times=burst.frame_times)
    assert expected_advice in result.advice
    assert not has_gyro_log or result.gyro.used


def test_large_shifts_between_stills_trigger_shake_advice():
    simulator = BurstSimulator(count=5)
    simulator.shifts = 2 * np.array([[0, 0], [12.3, 10], [-11, 12.5], [13.5, -9.2], [-10.6, -12]])
    frames = simulator.render_frames(simulator.render_views(simulator.make_scene(grey=True, margin=40)))
    result = super_resolve(frames, method="average", reference=0)
    assert all(report.used for report in result.frames)
    assert "Too much shake" in result.advice


@pytest.mark.parametrize(("blurred_count", "expects_shake_advice"), [(5, True), (2, False)])
def test_blurred_frames_rejected_by_keep_count_towards_shake_advice(blurred_count, expects_shake_advice):
    """The advice applies when at least half of the 9 frames are blurred, whether they are kept or not."""
    simulator = BurstSimulator(count=9)
    views = simulator.render_views(simulator.make_scene(grey=True))
    views[-blurred_count:] = [cv2.GaussianBlur(view, (0, 0), 1.8) for view in views[-blurred_count:]]
    result = super_resolve(simulator.render_frames(views), method="average", reference=0, keep=3)
    assert [report.reason for report in result.frames[-blurred_count:]] == [
        "not kept: it is blurred"
    ] * blurred_count
    assert ("Too much shake" in result.advice) == expects_shake_advice


@pytest.mark.parametrize("quarter_turns", [1, 2])
def test_star_field_rotated_mid_burst_is_registered_without_shake_advice(quarter_turns):
    simulator = BurstSimulator(size=(96, 96), count=10, noise=0.01, psf=0.6)
    rng = np.random.default_rng(3)
    stars = np.zeros((240, 240), np.float32)
    stars[rng.integers(0, 240, 140), rng.integers(0, 240, 140)] = 0.5 + 5 * rng.random(140) ** 3
    frames = simulator.render_frames(simulator.render_views(0.08 + cv2.GaussianBlur(stars, (0, 0), 1.1)))
    frames[5:] = [np.rot90(frame, quarter_turns).copy() for frame in frames[5:]]
    result = super_resolve(frames, method="average", reference=0)
    center = 47.5, 47.5
    for report, shift_lr in zip(result.frames, simulator.shifts / simulator.scale, strict=True):
        assert np.linalg.norm(apply_homography(report.homography, center) - center - shift_lr) < 0.2
    assert all(report.used for report in result.frames)
    assert "Retake" not in result.advice
