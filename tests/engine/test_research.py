"""The research API: known motion, the forward operator W, and custom priors."""

import re
from pathlib import Path

import numpy as np
import pytest
from engine.known_model import build_problem
from scenes.synthetic import compute_psnr, make_dead_leaves
from scipy.sparse.linalg import lsqr

from burstsharp import InputError, super_resolve
from burstsharp.geometry import transform_points
from burstsharp.research import Huber, OwnPrior
from burstsharp.simulation import simulate_burst

REPOSITORY_DIRECTORY = Path(__file__).parents[2]
CAMERA_OPTIONS = {"psf": 0.45, "noise": 0.01}


@pytest.fixture(scope="module")
def burst():
    scene = make_dead_leaves((96, 84)).mean(2)
    return simulate_burst(scene, frames=12, scale=3, lighting=0.05, shake=1, **CAMERA_OPTIONS)


def test_operator_predicts_the_simulated_frames_and_has_an_exact_adjoint():
    scene = make_dead_leaves((60, 48))
    burst = simulate_burst(scene, frames=4, scale=3, lighting=0.1, shake=1, **CAMERA_OPTIONS | {"noise": 0})
    problem = build_problem(burst, **CAMERA_OPTIONS)
    operator, flat_indices = problem.operator(), np.arange(np.prod(problem.shape))
    x = np.zeros(len(flat_indices))
    x[problem.image_of(flat_indices).astype(int)] = scene
    residuals = (operator @ x - problem.samples()).reshape(4, 16, 20, 3)
    assert np.abs(residuals[:, 4:-4, 4:-4]).max() < 0.012
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=operator.shape[1]), rng.normal(size=operator.shape[0])
    assert y @ (operator @ x) == pytest.approx(x @ (operator.T @ y), rel=1e-9)


def test_custom_ridge_prior_matches_damped_least_squares(burst):
    problem, ridge_weight = build_problem(burst, **CAMERA_OPTIONS), 400.0
    operator = problem.operator()
    prior_mean = np.full(operator.shape[1], 0.5)
    damping = CAMERA_OPTIONS["noise"] * np.sqrt(ridge_weight)
    expected = prior_mean + lsqr(operator, problem.samples() - operator @ prior_mean, damp=damping)[0]
    prior = OwnPrior(lambda x: 2 * ridge_weight * (x - 0.5), 2 * ridge_weight)
    estimate = problem.solve("map", prior, rounds=30)
    np.testing.assert_allclose(estimate.image, problem.image_of(expected), atol=2e-3)


def test_joint_and_marginal_methods_compensate_for_registration_error(burst):
    homographies = burst.homographies.copy()
    homographies[1:, :2, 2] += np.random.default_rng(0).normal(0, 0.12, (11, 2))
    problem = build_problem(burst, homographies=homographies, motion="shift", **CAMERA_OPTIONS)
    prior = Huber(100, 0.03)
    true_motion_image = build_problem(burst, **CAMERA_OPTIONS).solve("map", prior).image
    true_motion_psnr = compute_psnr(true_motion_image, burst.truth)
    assert compute_psnr(problem.solve("map", prior).image, burst.truth) < true_motion_psnr - 1
    for method in ("joint", "marginal", "joint+marginal"):
        assert compute_psnr(problem.solve(method, prior).image, burst.truth) > true_motion_psnr - 0.4


@pytest.mark.parametrize("method", ["joint", "marginal"])
@pytest.mark.parametrize("noise_sigma", [0.01, 0.04])
def test_reported_uncertainty_approximates_the_true_registration_error(method, noise_sigma):
    burst = simulate_burst(make_dead_leaves((120, 120)).mean(2), frames=10, scale=3, noise=noise_sigma)
    reference, *frames = super_resolve(burst.frames, scale=3, psf=0.4, reference=0, method=method).frames
    points = np.indices((8, 8)).reshape(2, -1).T * 5.0 + 2
    errors = [
        transform_points(frame.homography, points) - transform_points(true_homography, points)
        for frame, true_homography in zip(frames, burst.homographies[1:], strict=True)
    ]
    rms_error_lr = np.sqrt(np.square(errors).sum(2).mean())
    assert reference.uncertainty == 0
    assert 0.4 < np.mean([frame.uncertainty for frame in frames]) / rms_error_lr < 2.5


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"homographies": np.eye(3)}, "one for each frame"),
        ({"homographies": np.zeros((12, 3, 3))}, "flattens"),
        ({"noise": 0}, "above 0"),
        ({"psf": "auto"}, "known PSF"),
    ],
)
def test_invalid_arguments_raise_input_error(burst, overrides, expected_message):
    with pytest.raises(InputError, match=expected_message):
        build_problem(burst, **CAMERA_OPTIONS | overrides)


def test_documentation_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    markdown = (REPOSITORY_DIRECTORY / "docs" / "equations.md").read_text()
    namespace = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", markdown, re.DOTALL)), namespace)
    truth = namespace["burst"].truth
    average_psnr = compute_psnr(namespace["problem"].solve("average").image, truth)
    assert compute_psnr(namespace["estimate"].image, truth) > average_psnr + 1


def test_tipping_bishop_gradient_matches_finite_differences(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY_DIRECTORY / "benchmarks" / "pickup")
    from tipping_bishop import compute_negative_log_likelihood

    patches = np.random.default_rng(0).normal(0, 0.1, (3, 4, 4))

    def compute_cost_and_gradient(parameters):
        return compute_negative_log_likelihood(parameters, patches, 0.05, 2.0)

    parameters = np.array([0.3, -0.2, 1.1, 0.02, -0.4, 0.1, 0.9, -0.03])
    expected = [
        (compute_cost_and_gradient(parameters + step)[0] - compute_cost_and_gradient(parameters - step)[0])
        / 2e-6
        for step in 1e-6 * np.eye(8)
    ]
    np.testing.assert_allclose(compute_cost_and_gradient(parameters)[1], expected, rtol=1e-5)
