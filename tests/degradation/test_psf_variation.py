"""A PSF that widens toward the corners of the image."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from degradation.blurred_bursts import register_frames
from scenes.synthetic import BurstSimulator, compute_psnr

from burstsharp.degradation.psf_variation import estimate_psf_variation, localize_psf
from burstsharp.imaging.psf import Psf
from burstsharp.pipeline.config import parse_run_config
from burstsharp.pipeline.reconstruction import reconstruct_region
from burstsharp.pipeline.tiling import TilingConfig

SIZE = (480, 400)
VARIANCE_LEVELS_LR = (0, 0.2, 0.5, 1, 1.5, 2.5)


@pytest.fixture(scope="module")
def scene():
    """Large overlapping disks at scale 2, whose edges are mostly isolated."""
    rng, canvas = np.random.default_rng(0), np.full((2 * SIZE[1], 2 * SIZE[0]), 128, np.uint8)
    for x, y, radius, level in rng.integers(
        (0, 0, 10, 30), (*canvas.shape[::-1], 40, 225), (1500, 4)
    ).tolist():
        cv2.circle(canvas, (x, y), radius, level, -1, cv2.LINE_AA)
    return canvas / np.float32(255)


def compute_offsets():
    """Return each scene pixel's (x, y) offset from the center, in units of half the diagonal."""
    y, x = np.indices((2 * SIZE[1], 2 * SIZE[0]))
    return (x - SIZE[0]) / np.hypot(*SIZE), (y - SIZE[1]) / np.hypot(*SIZE)


def register_blurred_scene(scene, compute_variance, count=1):
    """Register frames of `scene` under a Gaussian of `compute_variance(x, y)` squared input pixels."""
    variance_lr, blurred = compute_variance(*compute_offsets()), np.zeros_like(scene)
    for level, indicator in zip(VARIANCE_LEVELS_LR, np.eye(len(VARIANCE_LEVELS_LR)), strict=True):
        weight = np.interp(variance_lr, VARIANCE_LEVELS_LR, indicator)
        blurred += weight * cv2.GaussianBlur(scene, (0, 0), 2 * level**0.5 + 1e-3)
    simulator = BurstSimulator(SIZE, count=count, noise=0.004)
    return register_frames(simulator.render_frames(simulator.render_views(blurred)))


@pytest.mark.parametrize("exponent", [2, 4])
def test_corner_variance_is_estimated(scene, exponent):
    model = register_blurred_scene(scene, lambda x, y: 1.5 * np.hypot(x, y) ** exponent)
    varying = estimate_psf_variation(model, "auto", [model.region])
    assert [finding.kind for finding in varying.findings] == ["psf-variation"]
    assert localize_psf(varying, model.region.center).psf.sigma == pytest.approx(0.4, abs=0.05)
    assert localize_psf(varying, np.zeros(2)).psf.sigma == pytest.approx(np.sqrt(0.4**2 + 1.5), rel=0.25)
    assert estimate_psf_variation(model, "off", [model.region]) is model


@pytest.mark.parametrize(
    "compute_variance",
    [
        pytest.param(lambda x, y: 0 * x, id="uniform"),
        pytest.param(lambda x, y: 1.5 * (np.hypot(x, y) > 0.45), id="defocused-background"),
        pytest.param(lambda x, y: 2.5 * y.clip(0), id="tilted-plane"),
        pytest.param(lambda x, y: 3 * (x + y - 0.4).clip(0), id="one-soft-corner"),
    ],
)
def test_no_finding_for_depth_of_field(scene, compute_variance):
    model = register_blurred_scene(scene, compute_variance)
    assert not estimate_psf_variation(model, "auto", [model.region]).findings


def test_known_psf_varies_only_if_forced(scene):
    model = register_blurred_scene(scene, lambda x, y: x**2 + y**2)
    model = model.replace_psf(Psf("gaussian", 0.45), is_known=True)
    assert estimate_psf_variation(model, "auto", []) is model
    psf = estimate_psf_variation(model, "on", []).psf
    assert (psf.size, psf.variation.corner_variance) == (0.45, pytest.approx(1, abs=0.3))


def test_tiles_in_the_corners_are_deconvolved_with_their_own_psf(scene):
    model = register_blurred_scene(scene, lambda x, y: 1.5 * (x**2 + y**2), count=3)
    tiling = TilingConfig(max_untiled_samples=1, max_tile_side=200, max_calibration_pixels=40_000)
    is_corner, scores_db = np.hypot(*compute_offsets()) > 0.65, {}
    for mode in ("auto", "off"):
        config = replace(parse_run_config(method="draft", psf_variation=mode), tiling=tiling)
        scores_db[mode] = compute_psnr(reconstruct_region(model, config)[1].image[..., 0], scene, is_corner)
    assert scores_db["auto"] > scores_db["off"] + 1
