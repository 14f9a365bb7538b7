"""`Zoom`: regions that are reconstructed on request from one calibrated model."""

import numpy as np
import pytest
from PIL import Image
from scenes.synthetic import BurstSimulator, composite, compute_psnr

from burstsharp import InputError, Zoom, super_resolve


@pytest.mark.parametrize(("method", "scale"), [("thorough", 4), ("joint", 2), ("m3cam", 2)])
def test_region_matches_the_full_result_and_is_independent_of_earlier_requests(method, scale):
    simulator = BurstSimulator((72, 56), scale, count=6)
    views = simulator.render_views(simulator.make_scene())
    frames, options = simulator.render_frames(views), {"method": method, "scale": scale, "reference": 0}
    zoom, full_image = Zoom(frames, **options), super_resolve(frames, **options).image
    roi, roi_slices = (31, 17, 41, 30), np.s_[17 * scale : 47 * scale, 31 * scale :]
    roi_image, truth = zoom(roi), views[0][roi_slices]
    assert compute_psnr(roi_image, truth) > compute_psnr(full_image[roi_slices], truth) - 0.4
    zoom("0,0,20,20")
    np.testing.assert_array_equal(zoom(roi), roi_image)


@pytest.mark.parametrize("method", ["learned", "thorough"])
def test_multiple_tiles_match_one_tile_under_the_same_calibration(method, set_tiling):
    simulator = BurstSimulator((120, 100), count=8)
    views = simulator.render_views(simulator.make_scene())
    frames = simulator.render_frames(views)
    untiled = Zoom(frames, method=method, reference=0)((0, 0, 120, 100))
    set_tiling(max_tile_side=100)  # calibration does not depend on this limit
    tiled = Zoom(frames, method=method, reference=0)((0, 0, 120, 100))
    assert compute_psnr(tiled, views[0]) == pytest.approx(compute_psnr(untiled, views[0]), abs=0.02)
    assert 50 < compute_psnr(tiled, untiled) < 150


def test_fast_profile_merges_an_object_that_moves_out_of_the_tile():
    simulator = BurstSimulator((128, 56), count=8)
    object_texture, views = simulator.make_scene(1, margin=80), simulator.render_views(simulator.make_scene())
    for index, (dx, dy) in enumerate(simulator.shifts - np.arange(8)[:, None] * (9.3, 0.7)):
        alpha = 34 - np.hypot(simulator.x + dx - 60, simulator.y + dy - 56)
        views[index] = composite(views[index], simulator.render_view(object_texture, dx, dy), alpha)
    frames, truth = simulator.render_frames(views), views[0][36:76, 40:80]
    image, single_frame_image = (Zoom(burst, reference=0)((20, 18, 20, 20)) for burst in (frames, frames[:1]))
    assert compute_psnr(image, truth, np.s_[:]) > compute_psnr(single_frame_image, truth, np.s_[:]) + 1.5


@pytest.mark.parametrize(("radius_hr", "intensity"), [(2, 1.0), (4, 0.55)])
def test_fast_profile_leaves_no_ghost_of_a_small_moving_object(radius_hr, intensity):
    simulator = BurstSimulator(count=8)
    clean_views = simulator.render_views(0.3 + 0.2 * simulator.make_scene())
    occluded_views = [
        composite(view, intensity, radius_hr - np.hypot(simulator.x - 12 * index - 16, simulator.y - 64))
        for index, view in enumerate(clean_views[1:], 1)
    ]
    # A new simulator for each burst gives both the same noise.
    expected, actual = (
        Zoom(BurstSimulator(count=8).render_frames(views), reference=0, psf=0.4)((0, 0, 64, 64))
        for views in (clean_views, [clean_views[0], *occluded_views])
    )
    assert np.abs(actual - expected).max() < 0.025


def test_fractional_scale_is_rejected():
    with pytest.raises(InputError, match="whole scale"):
        Zoom(np.zeros((2, 16, 16)), scale=2.5)


def test_full_region_is_repeatable_and_unreadable_frames_are_reported(tmp_path):
    simulator = BurstSimulator((32, 24), count=3)
    for index, frame in enumerate(simulator.render_frames(simulator.render_views(simulator.make_scene()))):
        Image.fromarray(frame).save(tmp_path / f"{index}.png")
    (tmp_path / "3.png").write_bytes(b"bad")
    zoom = Zoom(tmp_path, method="draft", roi=None)
    np.testing.assert_array_equal(zoom((0, 0, 32, 24)), zoom((0, 0, 32, 24)))
    assert [warning[:5] for warning in zoom.warnings] == ["3.png"]
