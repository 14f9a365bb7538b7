"""`sharpness` and `denoise`, and rendering a result again."""

import pickle
from functools import cache

import cv2
import numpy as np
import pytest
from scenes.synthetic import compute_psnr, make_dead_leaves

from burstsharp import InputError, Zoom, super_resolve
from burstsharp.imaging import adjustment
from burstsharp.simulation import simulate_burst

PSF_SIGMA_LR, NOISE_SIGMA, FRAME_COUNT = 0.6, 0.03, 8
SETTINGS = {"reference": 0, "psf": PSF_SIGMA_LR, "threads": 1}
FLAT, TEXTURED = np.s_[8:-8, 72:-8], np.s_[8:-8, 8:52]


@cache
def simulate_half_flat_burst():
    scene = make_dead_leaves((112, 80), grey=True)
    scene[:, 60:] = 0.5
    return simulate_burst(scene, frames=FRAME_COUNT, psf=PSF_SIGMA_LR, noise=NOISE_SIGMA)


@cache
def resolve_burst(method):
    return super_resolve(simulate_half_flat_burst().frames, method=method, **SETTINGS)


@pytest.mark.parametrize("method", ["learned", "joint"])
def test_sharpness_0_is_the_scene_under_the_psf_and_more_is_sharper(method):
    result = resolve_burst(method)
    blurred = cv2.GaussianBlur(simulate_half_flat_burst().truth, (0, 0), 2 * PSF_SIGMA_LR)
    images = [result.render(sharpness=sharpness).image for sharpness in (0, 0.5, 1, 2)]
    assert compute_psnr(images[0], blurred, TEXTURED) > max(
        36, compute_psnr(images[2], blurred, TEXTURED) + 5
    )
    assert np.array_equal(images[2], result.image)
    assert (np.diff([np.abs(np.diff(image[TEXTURED])).mean() for image in images]) > 0).all()


@pytest.mark.parametrize("method", ["learned", "joint"])
def test_denoise_0_has_the_noise_of_the_samples_mean_and_more_is_smoother(method):
    result = resolve_burst(method)
    sigmas = [result.render(sharpness=0, denoise=denoise).image[FLAT].std() for denoise in (0, 1)]
    # The Gaussian of 0.35 pixels that interpolates the samples averages 4 pi 0.35^2 of each frame's.
    assert sigmas[0] == pytest.approx(NOISE_SIGMA / np.sqrt(FRAME_COUNT * 4 * np.pi * 0.35**2), rel=0.3)
    assert sigmas[1] < 0.8 * sigmas[0]
    smoothed = result.render(denoise=3).image
    assert np.diff(smoothed[FLAT]).std() < 0.7 * np.diff(result.image[FLAT]).std()
    assert smoothed[TEXTURED].std() > 0.85 * result.image[TEXTURED].std()
    assert result.image.min() <= smoothed.min() < smoothed.max() <= result.image.max()


def test_average_has_no_deblurring_to_remove():
    result = resolve_burst("average")
    assert np.array_equal(result.render(sharpness=0, denoise=0).image, result.image)
    assert result.render(sharpness=2).image.std() > result.image.std()


@pytest.mark.parametrize("values", [{"sharpness": 0.4, "denoise": 0.2}, {"sharpness": 1.7, "denoise": 2.5}])
def test_rendering_again_equals_a_new_run_in_any_block_or_region(values, monkeypatch):
    rendered = pickle.loads(pickle.dumps(resolve_burst("joint"))).render(sharpness=3).render(**values)
    assert rendered.settings.items() >= values.items()
    repeated = super_resolve(
        simulate_half_flat_burst().frames, **rendered.settings, renderable=False, threads=1
    )
    np.testing.assert_array_equal(rendered.image, repeated.image)

    monkeypatch.setattr(adjustment, "_BLOCK_SIDE_HR", 17)
    np.testing.assert_allclose(rendered.render_region((30, 0, 50, 41)), rendered.image[:41, 30:80], atol=1e-5)
    assert rendered.render(sharpness=1, denoise=1).settings == resolve_burst("joint").settings
    with pytest.raises(InputError, match="renderable"):
        repeated.render()


def test_residual_is_blended_across_tiles(set_tiling):
    expected = resolve_burst("joint").render(sharpness=0, denoise=0).image
    set_tiling(max_untiled_samples=1000, max_tile_side=64)
    tiled = super_resolve(
        simulate_half_flat_burst().frames, method="joint", sharpness=0, denoise=0, **SETTINGS
    )
    assert np.std((tiled.image - expected)[FLAT]) < 0.4 * expected[FLAT].std()


def test_zoom_solves_a_region_once_for_all_values(monkeypatch):
    zoom, roi = (
        Zoom(simulate_half_flat_burst().frames, method="joint", sharpness=0, **SETTINGS),
        (8, 8, 24, 20),
    )
    blurred = zoom(roi)
    assert (
        compute_psnr(blurred, resolve_burst("joint").render(sharpness=0).image[16:56, 16:64], np.s_[:]) > 42
    )
    monkeypatch.setattr(zoom._reconstructor, "reconstruct", lambda *_, **__: pytest.fail("solved again"))
    assert zoom(roi, sharpness=2, denoise=0).std() > blurred.std()


@pytest.mark.parametrize("values", [{"sharpness": -0.1}, {"denoise": 5}, {"denoise": float("nan")}])
def test_value_out_of_range_is_rejected(values):
    with pytest.raises(InputError, match="from 0 to 4"):
        super_resolve("missing", **values)
