"""`--method m3cam` on scenes with a known ground truth."""

import numpy as np
import pytest
import rawpy
from PIL import Image
from scenes.synthetic import BurstSimulator, composite, compute_psnr, compute_psnr_gain

from burstsharp import InputError, Zoom, super_resolve
from burstsharp.cli import main
from burstsharp.imaging.inference import get_shipped_model_path

M3CAM_OPTIONS = {"method": "m3cam", "scale": 4, "reference": 0}
PAPER_MODEL_BYTES = 9.33e6


@pytest.mark.parametrize(("scale", "is_gray"), [(4, False), (2, False), (3, True)])
def test_four_frames_add_detail_at_any_scale(scale, is_gray):
    simulator = BurstSimulator((44, 37), scale, count=9)
    views = simulator.render_views(simulator.make_scene(grey=is_gray))
    frames = simulator.render_frames(views)
    result = super_resolve(frames, method="m3cam", scale=scale, reference=0)
    assert sum(report.used for report in result.frames) == 4
    single_frame_result = super_resolve(frames[:1], method="m3cam", scale=scale)
    assert compute_psnr_gain(result, views[0]) > compute_psnr_gain(single_frame_result, views[0]) + 0.5 > 1


def test_object_absent_from_the_reference_leaves_no_ghost():
    simulator = BurstSimulator((48, 48), 4, count=4)
    truth, *other_views = simulator.render_views(simulator.make_scene())
    object_color, depth_hr = np.float32([1, 0.1, 0.9]), 30 - np.hypot(simulator.x - 96, simulator.y - 96)
    object_mask, background_mask = depth_hr > 0, depth_hr < -12
    frames = simulator.render_frames(
        [truth, *(composite(view, object_color, depth_hr) for view in other_views)]
    )
    image, single_frame_image = (
        super_resolve(burst, **M3CAM_OPTIONS).image for burst in (frames, frames[:1])
    )

    # The least-squares opacity with which the other frames added the object. A plain average gives 0.75.
    object_contrast = (object_color - truth)[object_mask]
    ghost = (image - single_frame_image)[object_mask]
    assert abs(np.sum(ghost * object_contrast) / np.sum(object_contrast**2)) < 0.01
    assert compute_psnr(image, truth, object_mask) > compute_psnr(single_frame_image, truth, object_mask)
    # Discarding the other frames would also avoid the ghost, so they must add detail elsewhere.
    single_frame_psnr = compute_psnr(single_frame_image, truth, background_mask)
    assert compute_psnr(image, truth, background_mask) > single_frame_psnr + 2


def test_optical_flow_outperforms_a_homography_on_nonrigid_motion():
    simulator = BurstSimulator((64, 64), 4, count=4)
    scene, distortion_hr = simulator.make_scene(), 2.5 * np.sin(simulator.y / 25)
    views = [
        simulator.render_view(scene, dx + (-1) ** index * distortion_hr * (index > 0), dy)
        for index, (dx, dy) in enumerate(simulator.shifts)
    ]
    frames = simulator.render_frames(views)
    flow_image, homography_image = (
        super_resolve(frames, motion=motion, **M3CAM_OPTIONS).image for motion in ("auto", "homography")
    )
    assert compute_psnr(flow_image, views[0]) > compute_psnr(homography_image, views[0]) + 0.3


def test_multiple_tiles_match_one_tile_under_the_same_calibration(set_tiling):
    simulator = BurstSimulator((80, 44), 4, count=4)
    views = simulator.render_views(simulator.make_scene())
    frames = simulator.render_frames(views)
    untiled = Zoom(frames, psf=0.4, **M3CAM_OPTIONS)((0, 0, 80, 44))
    set_tiling(max_tile_side=180)  # calibration does not depend on this limit
    tiled = Zoom(frames, psf=0.4, **M3CAM_OPTIONS)((0, 0, 80, 44))
    assert abs(compute_psnr(tiled, views[0]) - compute_psnr(untiled, views[0])) < 0.1
    assert 40 < compute_psnr(tiled, untiled) < 100


def test_raw_burst_gives_an_aligned_roi_and_saves_as_bayer_dng(tmp_path):
    scene_path, burst_directory = tmp_path / "scene.png", tmp_path / "burst"
    Image.fromarray(np.uint8(255 * BurstSimulator((80, 80)).make_scene())).save(scene_path)
    main(["simulate", str(scene_path), "-o", str(burst_directory), "--format", "dng", "--scale", "4", "-q"])
    result = super_resolve(burst_directory, psf=0.4, **M3CAM_OPTIONS)
    roi_result = super_resolve(burst_directory, roi=(13, 11, 30, 30), psf=0.4, **M3CAM_OPTIONS)
    assert compute_psnr(roi_result.image, result.image[44:164, 52:172]) > 33
    result.save(tmp_path / "out.dng", bayer=True)
    with rawpy.imread(str(tmp_path / "out.dng")) as raw:
        channel_indices = np.array([0, 1, 2, 1])[raw.raw_colors_visible]
        expected = np.take_along_axis(result.image, channel_indices[..., None], 2)[..., 0]
        np.testing.assert_allclose(raw.raw_image_visible / raw.white_level, expected.clip(0, 1), atol=1e-4)
    with pytest.raises(InputError, match="--bayer"):
        result.save(tmp_path / "out.png", bayer=True)


def test_swin_is_the_default_and_outperforms_small_which_outperforms_bicubic():
    simulator = BurstSimulator((40, 40), 4, count=4)
    views = simulator.render_views(simulator.make_scene())
    frames = simulator.render_frames(views)
    small, swin, default = (
        super_resolve(frames, model=model_name, **M3CAM_OPTIONS) for model_name in ("small", "swin", None)
    )
    assert 1.5 < compute_psnr_gain(small, views[0]) < compute_psnr_gain(swin, views[0])
    np.testing.assert_array_equal(default.image, swin.image)


def test_shipped_networks_are_no_larger_than_those_of_the_paper():
    assert sum(get_shipped_model_path(name).stat().st_size for name in ("flow", "swin")) <= PAPER_MODEL_BYTES


def test_model_of_another_kind_is_rejected():
    with pytest.raises(InputError, match="export one of the flow or swin"):
        super_resolve(np.zeros((2, 16, 16)), method="m3cam", model=get_shipped_model_path("learned"))
