"""The estimators of noise and of registration error recover the values that a burst was simulated with."""

from dataclasses import replace

import numpy as np
import pytest
from engine.known_model import build_model_and_tile, build_problem
from scenes.synthetic import make_dead_leaves

from burstsharp.estimation.image_estimation import run_map_iterations
from burstsharp.estimation.noise_estimation import estimate_noise, measure_cell_residuals
from burstsharp.frames import Frame
from burstsharp.imaging.noise import NoiseModel, estimate_single_frame_noise
from burstsharp.optimization.huber import Huber
from burstsharp.simulation import simulate_burst

LEVELS = np.array([0.15, 0.4, 0.75])
WHITE_NOISE, SHOT_NOISE = NoiseModel(shot=0, read=0.01**2), NoiseModel(shot=4e-4, read=0.003**2)
INITIAL_NOISE_SIGMA = 0.03  # over 1.7 times the sigma of both models at all LEVELS
INITIAL_REGISTRATION_SIGMA_LR = 0.2  # outside the tolerance of every case


def draw_gray_steps(side):
    """Return a square image of eight uniform vertical bars from 0.1 to 0.8."""
    return np.tile(np.linspace(0.1, 0.8, 8, dtype=np.float32).repeat(side // 8), (side, 1))


def assert_sigmas_close(actual, expected, rel):
    """Compare the standard deviations of two noise models at `LEVELS`."""
    assert np.sqrt(actual.compute_variance(LEVELS)) == pytest.approx(
        np.sqrt(expected.compute_variance(LEVELS)), rel=rel
    )


def estimate_from_residuals(burst, homographies=None, *, is_linear=False):
    """Fit an image under too high a noise level, and return the model that its residuals give."""
    problem = build_problem(burst, homographies=homographies, noise=INITIAL_NOISE_SIGMA)
    model, tile = build_model_and_tile(problem)
    run_map_iterations(model, tile, 30, Huber(10, 0.05), reinitialize=True)
    model = replace(model, metadata=replace(model.metadata, linear=is_linear), min_noise=NoiseModel(0, 1e-8))
    model = replace(model, registration_sigma_lr=INITIAL_REGISTRATION_SIGMA_LR)
    pairs = zip(tile.frame_samples, tile.predict_samples(model), strict=True)
    return estimate_noise(model, [measure_cell_residuals(model, *pair) for pair in pairs])


@pytest.mark.parametrize("noise", [WHITE_NOISE, SHOT_NOISE], ids=["white", "shot"])
@pytest.mark.parametrize("is_mosaic", [False, True], ids=["gray", "mosaic"])
def test_single_frame_estimate_recovers_the_noise(noise, is_mosaic):
    signal = draw_gray_steps(360)[..., None]
    if is_mosaic:  # Unequal channel gains make a checkerboard, which is not noise.
        signal = signal * np.tile([[0.6, 1], [1, 0.8]], (180, 180))[..., None]
    pixels = np.random.default_rng(0).normal(signal, np.sqrt(noise.compute_variance(signal)))
    cfa_pattern = np.array([[0, 1], [1, 2]]) if is_mosaic else None
    frame = Frame("steps", 0, pixels.astype(np.float32), cfa_pattern=cfa_pattern)
    assert_sigmas_close(estimate_single_frame_noise(frame, noise.shot > 0), noise, rel=0.05)


def test_single_frame_estimate_ignores_saturated_blocks():
    pixels = np.random.default_rng(0).normal(0.5, 0.01, (160, 160, 1)).astype(np.float32)
    pixels[:80] = 1
    assert_sigmas_close(
        estimate_single_frame_noise(Frame("clipped", 0, pixels), False), WHITE_NOISE, rel=0.05
    )


@pytest.mark.parametrize("noise", [WHITE_NOISE, SHOT_NOISE], ids=["white", "shot"])
def test_residual_estimate_recovers_the_noise(noise):
    scene = draw_gray_steps(192) + 0.2 * (make_dead_leaves((192, 192)).mean(2) - 0.5)
    burst = simulate_burst(scene, frames=12, noise=np.sqrt(noise.read), shot_noise=noise.shot)
    assert_sigmas_close(estimate_from_residuals(burst, is_linear=noise.shot > 0).noise, noise, rel=0.15)


@pytest.mark.parametrize("true_sigma_lr", [0, 0.07, 0.12])
def test_residual_estimate_recovers_the_registration_sigma(true_sigma_lr):
    burst = simulate_burst(make_dead_leaves((160, 160)).mean(2), frames=16, noise=0.005)
    # Equal errors in evenly spaced directions have this standard deviation along every axis.
    angles = np.arange(16) * 2 * np.pi / 16
    homographies = burst.homographies.copy()
    homographies[:, :2, 2] += np.sqrt(2) * true_sigma_lr * np.stack([np.cos(angles), np.sin(angles)], 1)
    model = estimate_from_residuals(burst, homographies)
    # The prior's smoothing of edges leaves a residual too, which dominates when the registration is exact.
    tolerance_lr = 0.15 * true_sigma_lr if true_sigma_lr else 0.025
    assert model.registration_sigma_lr == pytest.approx(true_sigma_lr, abs=tolerance_lr)
