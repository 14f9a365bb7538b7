"""Registration recovers simulated camera motion from the frames alone."""

import numpy as np
import pytest
from formats.files import RGGB, make_mosaic, write_dng
from scenes.synthetic import (
    BurstSimulator,
    apply_homography,
    composite,
    compute_psnr,
    compute_psnr_gain,
    make_dead_leaves,
)

from burstsharp import super_resolve
from burstsharp.formats import open_burst
from burstsharp.registration.tracking import RegistrationReference, Tracker
from burstsharp.simulation import simulate_burst


def compute_corner_errors(result, true_homographies, side_length):
    """Compute each frame's largest coordinate error, in input pixels, at four points inset by 15%."""
    corners = [(x * side_length, y * side_length) for x in (0.15, 0.85) for y in (0.15, 0.85)]
    errors = [
        [
            apply_homography(report.homography, corner) - apply_homography(expected, corner)
            for corner in corners
        ]
        for report, expected in zip(result.frames, true_homographies, strict=True)
    ]
    return np.abs(errors).max((1, 2))


@pytest.mark.parametrize(
    ("side_length", "motion", "tolerance_lr"), [(24, "shift", 0.08), (80, "homography", 0.06)]
)
def test_homographies_and_gains_are_recovered(side_length, motion, tolerance_lr):
    scene = make_dead_leaves((3 * side_length, 3 * side_length), grey=True)
    burst = simulate_burst(scene, frames=10, scale=3, motion=motion, shake=1.5, lighting=0.08)
    result = super_resolve(burst.quantize_frames(), scale=3, reference=0, method="joint")
    assert np.median(compute_corner_errors(result, burst.homographies, side_length)) < tolerance_lr
    np.testing.assert_allclose([report.gain for report in result.frames], burst.gains, atol=0.025)


@pytest.mark.parametrize("frame_type", ["gray", "color", "mosaic"])
def test_shifts_of_a_third_of_the_frame_are_recovered(frame_type, tmp_path):
    simulator = BurstSimulator((96, 96), count=6)
    simulator.shifts[1:] += np.array([[60, 0], [0, -60], [-58, 56], [40, 60], [-60, -20]])
    scene = simulator.make_scene(grey=frame_type == "gray", margin=70)
    frames = simulator.render_frames(simulator.render_views(scene))
    if frame_type == "mosaic":
        frames = [
            write_dng(tmp_path / f"{index}.dng", 64 + 3 * make_mosaic(frame, RGGB).astype(np.uint16))
            for index, frame in enumerate(frames)
        ]
    result = super_resolve(frames, reference=0, method="joint")
    for report, expected_shift_lr in zip(result.frames, simulator.shifts / 2, strict=True):
        overlap_center = 47.5 - expected_shift_lr / 2
        shift_lr = apply_homography(report.homography, overlap_center) - overlap_center
        np.testing.assert_allclose(shift_lr, expected_shift_lr, atol=0.1)


def test_accumulating_rotation_and_zoom_are_recovered_and_corners_gain_detail(resolve):
    simulator = BurstSimulator((80, 80), count=15)
    scene = simulator.make_scene(grey=True, margin=40)
    views = [
        simulator.render_rotated_view(scene, 1.3 * index, 1 - 0.008 * index, shift)
        for index, shift in enumerate(simulator.shifts)
    ]
    result = resolve(simulator.render_frames(views))
    homography = result.frames[-1].homography
    rotation_radians = np.arctan2(homography[1, 0] - homography[0, 1], homography[0, 0] + homography[1, 1])
    assert np.degrees(rotation_radians) == pytest.approx(18.2, abs=0.1)
    for rows in (np.s_[:40], np.s_[-40:]):
        for columns in (np.s_[:40], np.s_[-40:]):
            assert compute_psnr_gain(result, views[0], (rows, columns)) > 2.5


def test_preparing_a_pair_does_not_change_the_registration():
    """The third frame is rotated too far for the prepared match, so it needs the search."""
    scene = make_dead_leaves((64, 64), grey=True)
    burst = open_burst([scene, np.roll(scene, 2, 1), np.rot90(scene)])
    first, *frames = burst.read(range(3))
    reference = RegistrationReference(first, burst.metadata, first.box, "auto")
    tracker, direct_tracker = Tracker(reference), Tracker(reference)
    for frame, expected_position in zip(frames, [(8, 20), (43, 10)], strict=True):
        homography = tracker.register_frame(frame, prepared=tracker.prepare_pair(frame)).homography
        np.testing.assert_array_equal(homography, direct_tracker.register_frame(frame).homography)
        np.testing.assert_allclose(apply_homography(homography, (10, 20)), expected_position, atol=0.2)


def test_periodic_pattern_is_not_matched_one_period_off(resolve):
    simulator = BurstSimulator((96, 64), shake=4)
    scene = simulator.make_scene(grey=True)
    stripe_alpha = 2.5 * np.sin(np.arange(scene.shape[1]) * 2 * np.pi / 9) + 0.5
    views = simulator.render_views(composite(0.35 + 0.3 * scene, 0.9, stripe_alpha[None]))
    result = resolve(simulator.render_frames(views), psf="pixel:0.4")
    center = 48, 32
    shifts_lr = [apply_homography(report.homography, center) - center for report in result.frames]
    np.testing.assert_allclose(shifts_lr, simulator.shifts / 2, atol=0.15)
    assert compute_psnr_gain(result, views[0]) > 3


def test_borders_have_no_wraparound_or_padding_artifacts(resolve):
    simulator = BurstSimulator((101, 75), count=6, shake=10)
    scene = simulator.make_scene()
    scene[:, :44], scene[:, -44:] = (0.8, 0.1, 0.1), (0.1, 0.1, 0.8)
    views = simulator.render_views(scene)
    image = resolve(simulator.render_frames(views)).image
    assert np.abs(image - views[0])[:, :10].max() < 0.06
    assert np.abs(image - views[0])[:, -10:].max() < 0.06
    assert min(compute_psnr(image, views[0], np.s_[:3]), compute_psnr(image, views[0], np.s_[-3:])) > 24


def test_small_dim_planet_on_a_black_background_gains_detail(resolve):
    simulator, black_level = BurstSimulator((300, 220), count=10, shake=8), 300
    views, frames = [], []
    for dx, dy in simulator.shifts:
        x, y = simulator.x + dx - 300, simulator.y + dy - 200
        views.append(np.clip(20.5 - np.hypot(x, y), 0, 1) * (0.04 + 0.012 * np.sin((y + 0.2 * x) * 0.9)))
        counts = 65535 * simulator.downsample_view(views[-1].astype(np.float32)) + black_level
        frames.append(simulator.random.normal(counts, 60).astype(np.uint16))
    result = resolve(frames)
    assert result.verdict == "detail"
    assert compute_psnr_gain(result, views[0] + black_level / 65535, np.s_[170:230, 270:330]) > 2.5
