"""Moving objects, occlusions and static overlays cause no ghosting, and tracked objects gain detail."""

import cv2
import numpy as np
import pytest
from formats.files import write_video
from scenes.synthetic import (
    BurstSimulator,
    apply_homography,
    composite,
    compute_psnr,
    compute_psnr_gain,
    draw_lettering,
    make_dead_leaves,
)

from burstsharp import super_resolve


def test_moving_object_gains_detail_and_leaves_no_ghost(resolve):
    simulator = BurstSimulator((96, 72))
    object_texture, views = simulator.make_scene(1, margin=60), simulator.render_views(simulator.make_scene())
    for index, (dx, dy) in enumerate(simulator.shifts - np.arange(10)[:, None] * (5.3, 0.7)):
        alpha = 32 - np.hypot(simulator.x + dx - 60, simulator.y + dy - 70)
        views[index] = composite(views[index], simulator.render_view(object_texture, dx, dy), alpha)
    result = resolve(simulator.render_frames(views))
    object_slices, trajectory_slices = np.s_[52:88, 42:78], np.s_[45:95, 96:140]
    assert any(report.local_motion for report in result.frames)
    assert compute_psnr_gain(result, views[0], object_slices) > 3
    assert compute_psnr_gain(result, views[0], trajectory_slices) > 1.5


def test_displacement_fields_are_used_for_rolling_shutter_and_not_for_rigid_motion(resolve):
    simulator = BurstSimulator((80, 80))
    scene = simulator.make_scene(grey=True)
    rigid_result = resolve(simulator.render_frames(simulator.render_views(scene)))
    assert not any(report.local_motion for report in rigid_result.frames)
    views = [
        simulator.render_view(scene, dx + (index > 0) * 1.5 * np.sin(simulator.y / 20 + 2 * index), dy)
        for index, (dx, dy) in enumerate(simulator.shifts)
    ]
    frames = simulator.render_frames(views)
    homography_gain_db = compute_psnr_gain(resolve(frames, motion="homography"), views[0])
    assert compute_psnr_gain(resolve(frames), views[0]) > max(4, homography_gain_db + 1)


@pytest.mark.parametrize("method", ["learned", "joint", "map", "ml", "average"])
def test_object_present_only_in_the_reference_is_preserved(method):
    simulator = BurstSimulator()
    views = simulator.render_views(simulator.make_scene(grey=True))
    views[0] = composite(views[0], 0.95, 18 - np.hypot(simulator.x - 64, simulator.y - 64))
    result = super_resolve(simulator.render_frames(views), reference=0, method=method)
    assert np.abs(result.image[56:72, 56:72] - 0.95).max() < 0.05
    assert result.coverage[32, 32] < 1.5 < 6 < result.coverage[12, 12]


def test_clouds_in_other_frames_are_rejected(resolve):
    simulator = BurstSimulator(count=12)
    views = simulator.render_views(simulator.make_scene(grey=True))
    for index in range(1, 12):
        x, y = simulator.random.uniform(10, 118, 2)
        views[index] = composite(views[index], 0.95, (34 - np.hypot(simulator.x - x, simulator.y - y)) / 14)
    result = resolve(simulator.render_frames(views))
    assert compute_psnr_gain(result, views[0]) > 4
    plain_average_bias = np.mean(views) - views[0].mean()
    assert abs(np.mean(result.image - views[0])) < 0.1 * plain_average_bias


def test_timestamp_overlay_does_not_bias_registration(resolve):
    simulator = BurstSimulator((96, 96), shake=3)
    views = simulator.render_views(0.35 + 0.3 * simulator.make_scene(grey=True))
    frames = simulator.render_frames(views)
    for frame in frames:
        for row in (12, 92):
            cv2.putText(frame, "CAM2 12:04:31", (2, row), cv2.FONT_HERSHEY_PLAIN, 0.8, 255)
    result = resolve(frames)
    shifts_lr = [apply_homography(report.homography, (48, 48)) - 48 for report in result.frames]
    np.testing.assert_allclose(shifts_lr, simulator.shifts / 2, atol=0.1)
    assert compute_psnr_gain(result, views[0], np.s_[44:148, 8:-8]) > 3
    overlay_rows = cv2.resize(result.image, (96, 96), interpolation=cv2.INTER_AREA)[:16]
    assert compute_psnr(overlay_rows, frames[0][:16] / 255, np.s_[:]) > 20


def test_sensor_dust_does_not_bias_registration_and_is_removed_by_a_mask(resolve):
    simulator = BurstSimulator(shake=5)
    views = simulator.render_views(0.4 + 0.3 * simulator.make_scene(grey=True))
    dust_mask = np.zeros((64, 64), np.uint8)
    for x, y in simulator.random.integers(8, 56, (8, 2)).tolist():
        cv2.circle(dust_mask, (x, y), 1, 255, -1)
    frames = [np.where(dust_mask, frame // 4, frame) for frame in simulator.render_frames(views)]
    shifts_lr = [apply_homography(report.homography, (32, 32)) - 32 for report in resolve(frames).frames]
    np.testing.assert_allclose(shifts_lr, simulator.shifts / 2, atol=0.08)
    assert np.abs(resolve(frames, mask=dust_mask).image - views[0])[8:-8, 8:-8].max() < 0.15


def test_roi_tracks_an_approaching_object(resolve):
    simulator = BurstSimulator((120, 90), scale=4, count=16, shake=0.7)
    background, sign = simulator.make_scene(grey=True), draw_lettering((240, 120))
    views = []
    for index, (dx, dy) in enumerate(simulator.shifts):
        zoom = 0.5 * 1.045**index
        sign_to_view = np.array(
            [
                [zoom, 0.004 * index, 60 + 9 * index + dx],
                [0.003 * index, zoom, 100 + 4 * index + dy],
                [1e-5 * index, 0, 1],
            ]
        )
        # The sign is warped at twice the view's resolution and then averaged, to limit aliasing.
        sign_to_supersampled = np.diag([2, 2, 1]) @ sign_to_view + [[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]]
        layers = [
            cv2.warpPerspective(layer, sign_to_supersampled, (960, 720), flags=cv2.INTER_CUBIC)
            for layer in (sign, np.ones_like(sign))
        ]
        foreground, alpha = (
            cv2.resize(layer, simulator.size_hr, interpolation=cv2.INTER_AREA) for layer in layers
        )
        views.append(simulator.render_view(background, dx, dy) * (1 - alpha) + foreground)
    result = resolve(simulator.render_frames(views), scale=4, roi=(16, 26, 28, 13))
    assert all(report.used for report in result.frames)
    assert compute_psnr_gain(result, views[0][104:156, 64:176], np.s_[4:-4, 4:-4]) > 3


def test_magnified_frames_add_more_detail():
    simulator = BurstSimulator((64, 64), scale=4, count=9, shake=1)
    scene = make_dead_leaves((304, 304), grey=True)
    gains_db = {}
    for max_zoom in (1, 1.8):
        views = [
            simulator.render_rotated_view(scene, 0, max_zoom ** (index / 8), shift)
            for index, shift in enumerate(simulator.shifts)
        ]
        frames = simulator.render_frames(views)
        result = super_resolve(frames, scale=4, reference=0, roi=(18, 18, 28, 28), method="joint")
        gains_db[max_zoom] = compute_psnr_gain(result, views[0][72:184, 72:184])
    assert gains_db[1.8] > gains_db[1] + 1


def test_interlaced_fields_add_detail_without_combing(resolve, tmp_path):
    simulator = BurstSimulator(count=12, noise=0.003)
    views = simulator.render_views(simulator.make_scene(grey=True))
    for index, view in enumerate(views):  # a square that is bright only in the top fields
        view[40:88, 40:88] = 0.2 if index % 2 else 0.8
    fields = simulator.render_frames(views)
    is_top_field_row = np.arange(simulator.size[1])[:, None] % 2 == 0
    frames = [
        np.dstack([np.where(is_top_field_row, top_field, bottom_field)] * 3)
        for top_field, bottom_field in zip(fields[::2], fields[1::2], strict=True)
    ]
    video_path = write_video(tmp_path / "clip.mp4", frames, options={"qp": "1", "x264-params": "tff=1"})
    image = resolve(video_path).image
    assert np.abs(image[50:78, 50:78] - 0.8).max() < 0.04
    background_slices, upsampled = np.s_[8:30, 8:-8], cv2.resize(fields[0] / 255, simulator.size_hr)
    upsampled_psnr = compute_psnr(upsampled, views[0], background_slices)
    assert compute_psnr(image, views[0], background_slices) > upsampled_psnr + 2
