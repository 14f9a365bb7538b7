"""Reconstruction quality across methods, scales and data types, and fidelity to the recorded data."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from scenes.synthetic import (
    BurstSimulator,
    compute_psnr,
    compute_psnr_gain,
    make_dead_leaves,
    upsample_bicubic,
)
from scenes.test_raw_scenes import convert_gray_to_camera_rgb, write_raw_burst

from burstsharp import super_resolve
from burstsharp.geometry import make_translation
from burstsharp.methods.marginal import calibrate_posteriors
from burstsharp.methods.registry import load_method
from burstsharp.pipeline import config
from burstsharp.simulation import simulate_burst

MARGINAL_AND_BASELINE_METHODS = [("marginal", "map"), ("joint+marginal", "joint")]


@pytest.fixture(scope="module")
def burst():
    return simulate_burst(make_dead_leaves((160, 160), grey=True), frames=12, scale=3)


@pytest.fixture
def measure_tiled_raw_gain(tmp_path, set_tiling):
    """Return a function that gives a method's PSNR gain in dB on a tiled region of a Bayer burst."""
    simulator = BurstSimulator((72, 72), count=6)
    views = simulator.render_views(convert_gray_to_camera_rgb(simulator.make_scene(grey=True) ** 2))
    write_raw_burst(tmp_path, simulator, views)
    set_tiling(max_untiled_samples=0, max_tile_side=60)

    def measure_gain(method, **options):
        result = super_resolve(
            tmp_path, method=method, reference=0, roi=(8, 12, 56, 48), psf="pixel:0.4", **options
        )
        return compute_psnr_gain(result, views[0][24:120, 16:128])

    return measure_gain


def perturb_homographies(model, tiles):
    """A calibration stage that shifts each frame but the reference by Gaussian errors of 0.2 input pixels."""
    errors_lr = np.random.default_rng(0).normal(0, 0.2, (len(model.frames), 2))
    return model.replace_frames(
        {
            index: replace(frame, homography=make_translation(*errors_lr[index]) @ frame.homography)
            for index, frame in enumerate(model.frames[1:], 1)
        }
    )


def load_misregistering_method(name):
    """Return the method called `name` with `perturb_homographies` after its last registration stage."""
    method = load_method(name)
    stages = list(method.calibration_stages)
    index = stages.index(calibrate_posteriors) if calibrate_posteriors in stages else len(stages)
    stages.insert(index, perturb_homographies)
    return replace(method, calibration_stages=tuple(stages))


def test_methods_rank_by_psnr_as_expected(burst):
    gains_db = {
        method: compute_psnr_gain(
            super_resolve(burst.quantize_frames(), scale=3, reference=0, psf=0.4, method=method), burst.truth
        )
        for method in ("average", "ml", "map", "joint", "learned", "draft")
    }
    assert -2 < gains_db["average"] < gains_db["ml"] < gains_db["map"]
    assert gains_db["map"] < gains_db["joint"] + 0.1 < gains_db["learned"]
    assert 2 < gains_db["ml"] < gains_db["draft"]
    assert gains_db["joint"] > 5


@pytest.mark.parametrize("scale", [1, 1.5, 2.7, 5, 8])
def test_pixel_centers_are_aligned_at_any_scale(resolve, scale):
    y, x = np.indices((30, 37))
    frames = [0.2 + 0.6 * np.exp(-((x - 20.3 + dx) ** 2 + (y - 12.6) ** 2) / 8) for dx in (0, 0.3, 0.7)]
    image = resolve(frames, scale=scale).image
    assert image.shape == (int(30 * scale + 0.5), int(37 * scale + 0.5))
    moments = cv2.moments(np.maximum(image - 0.25, 0))
    centroid_hr = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
    np.testing.assert_allclose((centroid_hr + 0.5) / scale - 0.5, (20.3, 12.6), atol=0.04)


def test_result_is_invariant_to_affine_intensity_scaling(resolve, burst):
    frames = burst.frames[:6]
    expected = resolve(frames, scale=2).image
    narrow_range_frames = [np.rint(30_000 + 900 * frame).astype(np.uint16) for frame in frames]
    narrow_range_image = resolve(narrow_range_frames, scale=2).image
    physical_units_image = resolve([-3e-12 + 1e-11 * frame for frame in frames], scale=2).image
    assert compute_psnr((narrow_range_image * 65535 - 30_000) / 900, expected) > 42
    assert compute_psnr((physical_units_image + 3e-12) / 1e-11, expected) > 42


def test_uncorrelated_channels_each_gain_detail(resolve):
    simulator = BurstSimulator((48, 48))
    views = simulator.render_views(np.dstack([simulator.make_scene(seed, grey=True) for seed in range(2)]))
    result = resolve(simulator.render_frames(views))
    assert min(compute_psnr_gain(result, views[0], np.s_[8:-8, 8:-8, channel]) for channel in range(2)) > 3


@pytest.mark.parametrize("noise_sigma", [0, 0.02])
def test_uniform_input_gives_uniform_output(resolve, noise_sigma):
    frames = np.random.default_rng(0).normal(0.4, noise_sigma, (8, 40, 40, 3)).astype(np.float32)
    image = resolve(frames).image
    assert image.mean() == pytest.approx(0.4, abs=1e-3)
    assert image.std() <= max(noise_sigma, 1 / 255) / 4


def test_flux_is_conserved(resolve):
    simulator = BurstSimulator((48, 48), scale=3, noise=0.003)
    stars = np.zeros((192, 192), np.float32)
    stars[60:140:26, 58:140:26] = np.linspace(3, 9, 16).reshape(4, 4)
    views = simulator.render_views(0.1 + cv2.GaussianBlur(stars, (0, 0), 1.2))
    image = resolve(simulator.render_frames(views), scale=3).image
    assert (image - 0.1)[24:-16, 22:-16].sum() == pytest.approx(stars.sum(), rel=0.03)


def test_result_predicts_held_out_frames(resolve):
    simulator = BurstSimulator(count=14, noise=0.01)
    frames = simulator.render_frames(simulator.render_views(simulator.make_scene(grey=True)))
    image = resolve(frames[:10], psf="pixel:0.4").image
    residual_sigmas = [
        np.std((simulator.downsample_view(view) - frame / 255)[6:-6, 6:-6])
        for view, frame in zip(simulator.render_views(image), frames, strict=True)
    ]
    assert np.mean(residual_sigmas[:10]) < 1.1 * simulator.noise
    assert np.mean(residual_sigmas[10:]) < 1.3 * simulator.noise


def test_digits_below_the_resolution_limit_are_not_hallucinated():
    """The frames do not determine the strokes, so the output must lack their high-frequency contrast."""
    simulator = BurstSimulator((48, 24), scale=4, count=8, noise=0.01, psf=0.6)
    page = np.full((576, 960), 230, np.uint8)
    cv2.putText(page, "3856093865", (330, 300), cv2.FONT_HERSHEY_SIMPLEX, 1.05, 25, 3)
    scene = cv2.resize(page, (240, 144), interpolation=cv2.INTER_AREA) / np.float32(255)
    views = simulator.render_views(scene)
    result = super_resolve(simulator.render_frames(views), scale=4, reference=0)

    def measure_stroke_contrast(image):
        return np.std((image - cv2.GaussianBlur(image, (0, 0), 1.5))[42:54, 56:108])

    assert measure_stroke_contrast(result.image) < 0.5 * measure_stroke_contrast(views[0])
    assert compute_psnr(result.image, views[0]) >= compute_psnr(upsample_bicubic(result), views[0])


@pytest.mark.parametrize("sigma_lr", [0.33, 0.5, 0.8])
def test_psf_sigma_is_estimated(sigma_lr):
    simulator = BurstSimulator(scale=3, psf=sigma_lr)
    frames = simulator.render_frames(simulator.render_views(simulator.make_scene(grey=True)))
    assert super_resolve(frames, scale=3, method="average").psf_sigma == pytest.approx(sigma_lr, rel=0.2)


def test_measured_and_disk_psfs_are_deconvolved(resolve):
    scene = make_dead_leaves((128, 128), grey=True)
    blurred = simulate_burst(scene, frames=10, psf=0.8)
    psf_image = np.exp(-np.add.outer(*[np.arange(-4, 5) ** 2] * 2) / (2 * 0.8**2))
    gaussian_gain_db = compute_psnr_gain(resolve(blurred.quantize_frames(), psf=0.8), blurred.truth)
    measured_gain_db = compute_psnr_gain(resolve(blurred.quantize_frames(), psf=psf_image), blurred.truth)
    assert measured_gain_db > gaussian_gain_db - 0.3
    defocused = simulate_burst(scene, frames=10, psf=1.6, psf_shape="disk")
    assert compute_psnr_gain(resolve(defocused.quantize_frames(), psf="disk:1.6"), defocused.truth) > 4


def test_tiling_leaves_no_seams(resolve, set_tiling):
    simulator = BurstSimulator((120, 100), count=8)
    views = simulator.render_views(simulator.make_scene(grey=True))
    frames = simulator.render_frames(views)
    untiled = resolve(frames, psf=0.4).image
    set_tiling(max_untiled_samples=0, max_tile_side=100)
    tiled = resolve(frames, psf=0.4).image
    assert not np.array_equal(tiled, untiled)
    # A tiled run calibrates its prior on sample tiles, so the prior differs slightly.
    assert compute_psnr(tiled, views[0]) == pytest.approx(compute_psnr(untiled, views[0]), abs=0.3)
    squared_difference = np.square(tiled - untiled)[8:-8, 8:-8]
    max_line_mse = max(squared_difference.mean(0).max(), squared_difference.mean(1).max())
    assert max_line_mse < 0.1 * np.mean(np.square(untiled - views[0]))


def test_result_is_independent_of_thread_count(resolve, burst):
    serial, parallel = (resolve(burst.quantize_frames()[:6], threads=count).image for count in (1, 3))
    np.testing.assert_allclose(serial, parallel, atol=1e-4)


def test_edges_of_a_noise_free_drawing_are_not_estimated_as_noise(resolve):
    drawing = np.full((40, 40), 60, np.uint8)
    cv2.putText(drawing, "W8", (2, 28), cv2.FONT_HERSHEY_PLAIN, 1.6, 200, 2)
    drawing = np.where(drawing > 130, 200, 60).astype(np.uint8)
    result = resolve([drawing])
    assert result.noise_sigma < 1 / 255
    assert np.abs(cv2.resize(result.image, (40, 40), interpolation=cv2.INTER_AREA) * 255 - drawing).mean() < 6


@pytest.mark.parametrize(("method", "baseline_method"), MARGINAL_AND_BASELINE_METHODS)
def test_marginalization_preserves_quality_under_accurate_registration(
    method, baseline_method, measure_tiled_raw_gain
):
    assert measure_tiled_raw_gain(method) > max(measure_tiled_raw_gain(baseline_method) - 0.15, 4)


@pytest.mark.parametrize(("method", "baseline_method"), MARGINAL_AND_BASELINE_METHODS)
def test_marginalization_compensates_for_registration_errors(
    method, baseline_method, measure_tiled_raw_gain, monkeypatch
):
    monkeypatch.setattr(config, "load_method", load_misregistering_method)
    # motion="homography" keeps displacement fields from absorbing the errors.
    gain_db, baseline_gain_db = (
        measure_tiled_raw_gain(name, motion="homography") for name in (method, baseline_method)
    )
    assert gain_db > max(baseline_gain_db + 3, 9)


@pytest.mark.parametrize(("frequency", "color"), [(1.1, 1), (1.1, (1.2, 0.9, 0.6)), (0.5, 1)])
def test_fine_grating_is_not_estimated_as_noise_or_blur(resolve, frequency, color):
    simulator, (y, x) = BurstSimulator(count=5, noise=0.03), np.indices((176, 176))
    grating = 0.5 + 0.25 * np.sin(frequency * (x + 0.3 * y))
    views = simulator.render_views(np.multiply.outer(grating, color).astype(np.float32))
    result = resolve(simulator.render_frames(views))
    assert compute_psnr_gain(result, views[0]) > 0.3
    assert result.noise_sigma < 0.06
    assert result.psf_sigma < 0.5


def test_saturated_frames_give_the_same_psnr_as_float32_and_uint8(resolve):
    simulator = BurstSimulator((48, 48), count=8)
    views = simulator.render_views(1.7 * simulator.make_scene())
    frames = np.array(simulator.render_frames(views))
    uint8_gain_db = compute_psnr_gain(resolve(frames), views[0])
    float32_gain_db = compute_psnr_gain(resolve(frames / np.float32(255)), views[0])
    assert abs(uint8_gain_db - float32_gain_db) < 0.05
