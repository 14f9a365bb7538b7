"""Eq. 27 of Pickup et al. against its dense form and finite differences, in float64."""

import numpy as np
import pytest
from engine.known_model import build_model_and_tile, build_problem
from scenes.synthetic import make_dead_leaves

from burstsharp.estimation.marginal_term import (
    add_marginal_negative_half_gradient,
    build_frame_equations,
    integrate_parameters,
    project_posterior_to_cells,
)
from burstsharp.estimation.marginalization import marginalize_registration
from burstsharp.geometry import MotionBasis, transform_points
from burstsharp.optimization.huber import Huber
from burstsharp.registration.gauss_newton import CELL_SIZE, compute_cell_centers
from burstsharp.simulation import simulate_burst

# The diagonal of the prior covariance C: eight motion parameters, gain and offset.
VARIANCES = np.array([0.1, 0.08, 0.05, 0.06, 0.04, 0.03, 0.05, 0.02, 0.05, 0.02]) ** 2


def build_misregistered_tile(is_gray):
    """Return a model whose homographies are off by 0.1 pixel, and a tile with random robust weights."""
    scene = make_dead_leaves((36, 24), 0, is_gray)
    burst = simulate_burst(scene, frames=3, scale=3, shake=1, lighting=0.1, noise=0.02)
    homographies = burst.homographies.copy()
    homographies[1:, :2, 2] += 0.1
    model, tile = build_model_and_tile(build_problem(burst, homographies=homographies, noise=0.02))
    for samples in tile.frame_samples:
        samples.robust_weight = np.random.default_rng(1).uniform(0.2, 1, samples.shape).astype(np.float32)
    return model, tile


@pytest.fixture(params=[True, False], ids=["gray", "color"])
def frame_case(request):
    """The model, the samples and blur operator of frame 1, and a random image."""
    model, tile = build_misregistered_tile(request.param)
    blur = tile.get_blur(model, model.frames[1].blur_geometry)
    return model, tile.frame_samples[1], blur, np.random.default_rng(0).random(tile.estimate.shape)


def compute_marginal_cost(model, samples, blurred):
    equations = build_frame_equations(model, samples, samples.predict(blurred))
    return integrate_parameters(equations, VARIANCES)[0]


def add_frame_gradient(model, samples, prediction, variances, out):
    """Add -1/2 the gradient of the frame's marginal cost with respect to the blurred image to `out`."""
    _, posterior = integrate_parameters(build_frame_equations(model, samples, prediction), variances)
    cell_posterior = project_posterior_to_cells(model, samples, posterior)
    add_marginal_negative_half_gradient(model, samples, prediction, cell_posterior, out)


def test_cost_equals_the_dense_formula(frame_case):
    """e' K^-1 e + log|K| with K = diag(1 / w) + J C J', and J's motion columns from finite differences."""
    model, samples, blur, image = frame_case
    frame, basis = samples.get_frame(model), MotionBasis(model.region)
    prediction = samples.predict(blur(image))
    height, width, depth = samples.values.shape
    centers = transform_points(samples.get_to_reference(model), compute_cell_centers((height, width)))
    motion_columns = []
    for step in 1e-5 * np.eye(8):
        cell_flow = (
            transform_points(basis.build_homography(step), centers)
            - transform_points(basis.build_homography(-step), centers)
        ) / 2e-5
        flow = cell_flow.repeat(CELL_SIZE, 0).repeat(CELL_SIZE, 1)[:height, :width]
        flow = flow * samples.grid.scale * frame.gain
        motion_columns.append(flow[..., :1] * prediction.gradient_x + flow[..., 1:] * prediction.gradient_y)
    columns = [*motion_columns, prediction.value, np.ones_like(prediction.value)]
    jacobian = np.stack(columns, -1).reshape(-1, 10)
    weights = samples.compute_weight().repeat(depth).astype(float)
    residuals = (samples.values - frame.gain * prediction.value - frame.offset).ravel()
    covariance = np.diag(1 / weights) + jacobian * VARIANCES @ jacobian.T
    log_determinant = np.linalg.slogdet(covariance)[1] + np.log(weights).sum()
    expected = residuals @ np.linalg.solve(covariance, residuals) + log_determinant
    assert compute_marginal_cost(model, samples, blur(image)) == pytest.approx(expected, rel=1e-6)


def test_gradient_matches_finite_differences(frame_case):
    model, samples, blur, image = frame_case
    negative_half_gradient = np.zeros_like(image)
    add_frame_gradient(model, samples, samples.predict(blur(image)), VARIANCES, negative_half_gradient)
    gradient = -2 * blur(negative_half_gradient, transpose=True)
    for direction in np.random.default_rng(2).normal(size=(6, *image.shape)):
        forward_cost, backward_cost = (
            compute_marginal_cost(model, samples, blur(image + step * direction)) for step in (1e-4, -1e-4)
        )
        assert np.sum(gradient * direction) == pytest.approx((forward_cost - backward_cost) / 2e-4, rel=1e-5)


def test_marginalization_converges_to_a_stationary_point_of_the_exact_cost():
    (model, tile), prior = build_misregistered_tile(is_gray=True), Huber(30, 0.05)
    tile.set_estimate(np.full_like(tile.estimate, 0.5))

    def compute_gradient_max_norm():
        total = np.zeros_like(tile.estimate)
        for samples, prediction in zip(tile.frame_samples, tile.predict_samples(model), strict=True):
            add_frame_gradient(model, samples, prediction, VARIANCES * (not samples.is_reference), total)
        total = tile.get_blur(model, model.reference.blur_geometry)(total, transpose=True)
        prior.add_negative_half_gradient(tile.estimate, np.ones_like(total[0]), 0, total.shape[1], total)
        return np.abs(total).max()

    initial_norm = compute_gradient_max_norm()
    marginalize_registration(model, [tile], prior, 150, VARIANCES)
    assert compute_gradient_max_norm() < 1e-3 * initial_norm
