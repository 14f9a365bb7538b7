"""Cross-validation selects a prior with a nearly minimal true error, from samples that no fit has used."""

from dataclasses import replace

import numpy as np
import pytest
from engine.known_model import build_model_and_tile, build_problem
from scenes.synthetic import compute_psnr, make_dead_leaves

from burstsharp.estimation.cross_validation import (
    ValidationProblem,
    clear_validation_mask,
    create_validation_mask,
    cross_validate_prior,
)
from burstsharp.estimation.image_estimation import run_map_iterations, set_average_estimate
from burstsharp.optimization.huber import Huber
from burstsharp.simulation import simulate_burst

NOISE_SIGMA = 0.02
HUBER_THRESHOLD = 0.03


@pytest.fixture(scope="module")
def burst():
    return simulate_burst(make_dead_leaves((192, 192)).mean(2), frames=12, scale=3, noise=NOISE_SIGMA)


@pytest.fixture(scope="module")
def problem(burst):
    return build_problem(burst, noise=NOISE_SIGMA)


@pytest.fixture(scope="module")
def best_prior(burst, problem):
    """The prior with the highest true PSNR among strengths a factor of 2 apart."""
    priors = [Huber(strength, HUBER_THRESHOLD) for strength in 25 * 2.0 ** np.arange(6)]
    psnrs = [compute_map_psnr(burst, problem, prior) for prior in priors]
    assert 0 < np.argmax(psnrs) < len(priors) - 1
    return priors[np.argmax(psnrs)]


def compute_map_psnr(burst, problem, prior):
    return compute_psnr(problem.solve("map", prior).image, burst.truth)


def build_tile_with_validation_mask(problem):
    model, tile = build_model_and_tile(problem)
    create_validation_mask(model, tile)
    return model, tile


@pytest.mark.parametrize("strength_factor", [1 / 8, 8], ids=["too-weak", "too-strong"])
def test_selected_prior_is_near_the_best_by_true_error(burst, problem, best_prior, strength_factor):
    initial_prior = replace(best_prior, strength=strength_factor * best_prior.strength)
    model, tile = build_tile_with_validation_mask(problem)
    model = replace(model, prior=initial_prior)
    run_map_iterations(model, tile, 20, reinitialize=True)

    selected_prior = cross_validate_prior(model, [tile]).prior

    best_psnr = compute_map_psnr(burst, problem, best_prior)
    assert compute_map_psnr(burst, problem, initial_prior) < best_psnr - 1
    assert compute_map_psnr(burst, problem, selected_prior) > best_psnr - 0.3


def test_validation_mask_covers_8_percent_of_all_frames_but_the_reference(problem):
    _, tile = build_tile_with_validation_mask(problem)
    assert tile.reference.validation_mask is None
    masks = [samples.validation_mask.ravel() for samples in tile.frame_samples[1:]]
    assert np.concatenate(masks).mean() == pytest.approx(0.08, abs=0.03)


def test_held_out_samples_change_the_validation_error_but_not_the_fit(problem):
    def fit_with_offset(held_out_offset):
        """Return the validation result, and the average image after the mask is cleared."""
        model, tile = build_tile_with_validation_mask(problem)
        for samples in tile.frame_samples[1:]:
            samples.values[samples.validation_mask] += held_out_offset
        prior = Huber(100, HUBER_THRESHOLD)
        run_map_iterations(model, tile, 4, prior, reinitialize=True)
        result = ValidationProblem(model, tile).evaluate_prior(prior)
        clear_validation_mask(tile)
        set_average_estimate(model, tile)
        return result, problem.image_of(tile.estimate)

    clean_result, clean_average = fit_with_offset(0)
    corrupted_result, corrupted_average = fit_with_offset(0.5)
    np.testing.assert_array_equal(corrupted_result.estimate, clean_result.estimate)
    assert corrupted_result.validation_error > 100 * clean_result.validation_error > 0
    assert np.mean(corrupted_average - clean_average) > 0.02
