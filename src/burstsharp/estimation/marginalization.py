"""Minimization of Pickup et al.'s eq. 27 over the image, with the registration integrated out."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from burstsharp import parallel
from burstsharp.arrays import Array
from burstsharp.estimation.displacement_field import add_displacement
from burstsharp.estimation.image_estimation import compute_prior_weight_map, scale_iteration_count
from burstsharp.estimation.marginal_term import (
    add_marginal_negative_half_gradient,
    build_frame_equations,
    integrate_parameters,
    project_posterior_to_cells,
)
from burstsharp.estimation.model import BurstModel
from burstsharp.estimation.tile import Tile
from burstsharp.geometry import MOTION_DOF_COUNTS
from burstsharp.imaging.data_term import DataTerm
from burstsharp.imaging.normal_equations import NormalEquations, compute_residual
from burstsharp.optimization.nu_method import Prior, solve_map
from burstsharp.registration.gauss_newton import STEP_PRIOR_PRECISION, solve_motion_step

# All values are tuned.
_PASS_COUNT, _ITERATIONS_PER_PASS = 5, 10
_MIN_VARIANCE_FRACTION = 0.1  # of the variance that a frame's noise leaves


def marginalize_registration(
    model: BurstModel,
    tiles: Sequence[Tile],
    prior: Prior,
    pass_count: int = _PASS_COUNT,
    variances: Array | None = None,
) -> BurstModel:
    """Alternate between the frames' posteriors (the paper's G and S) and iterations on the tiles' estimates.

    Args:
        model: The registration to integrate around. It is not moved.
        tiles: Their estimates are updated in place.
        prior: The prior on the image.
        pass_count: The number of alternations.
        variances: The ten diagonal entries of C. By default they are estimated from the registration.

    Returns:
        The model with each frame's `posterior` and `covariance`.
    """
    dof_count = MOTION_DOF_COUNTS[model.motion]
    for tile in tiles:
        tile.update_coordinates(model)
    for _ in range(pass_count):
        equations = _sum_frame_equations(model, tiles)
        estimated_variances, frames = estimate_registration_variances(equations, dof_count), {}
        for index in range(1, len(model.frames)):
            frame_variances = estimated_variances[index] if variances is None else variances
            posterior = integrate_parameters(equations[index], frame_variances)[1]
            # The registration stays where it was, so it is off by the mean, besides what the noise hides.
            covariance = solve_motion_step(equations[index], dof_count, STEP_PRIOR_PRECISION, posterior.mean)[
                1
            ]
            covariance = covariance + np.outer(posterior.mean, posterior.mean)
            frames[index] = replace(model.frames[index], posterior=posterior, covariance=covariance)
        model = model.replace_frames(frames)
        parallel.map_parallel(
            partial(run_marginal_iterations, model, prior=prior, nominal_count=_ITERATIONS_PER_PASS), tiles
        )
    return model


def _sum_frame_equations(model: BurstModel, tiles: Sequence[Tile]) -> Array:
    """Sum `build_frame_equations` over the tiles: (frames, 11, 11)."""
    totals = np.zeros((len(model.frames), 11, 11))
    for tile in tiles:
        pairs = zip(tile.frame_samples, tile.predict_samples(model), strict=True)
        indices = [samples.model_index for samples in tile.frame_samples]
        totals[indices] += parallel.map_parallel(lambda pair: build_frame_equations(model, *pair), pairs)
    return totals


def estimate_registration_variances(equations: Array, dof_count: int) -> Array:
    """Estimate each frame's diagonal of C, (frames, 10), from equations of shape (frames, 11, 11).

    It is the variance over the frames of their Gauss-Newton steps, minus the part that noise explains, and at
    least a tenth of the frame's own noise variance.
    """
    solutions = [
        solve_motion_step(matrix, dof_count, STEP_PRIOR_PRECISION, np.zeros(10)) for matrix in equations
    ]
    steps, noise_variances = np.array(
        [(step, np.diag(covariance)) for step, covariance in solutions]
    ).swapaxes(0, 1)
    # A step that the reference would take too is caused by the prior, and is no error of the registration.
    spread = steps.var(0, ddof=min(len(steps) - 1, 1)) - noise_variances.mean(0)
    return np.asarray(np.maximum(spread, _MIN_VARIANCE_FRACTION * noise_variances))


def run_marginal_iterations(model: BurstModel, tile: Tile, prior: Prior, nominal_count: int) -> None:
    """Update the estimate on a quadratic surrogate of eq. 27, under the frames' current posteriors.

    The surrogate has the exact gradient at the current estimate, so that both costs share their minimum.
    """
    blurred, blurs = tile.blur_estimate(model), tile.get_blurs(model)
    equations = {
        geometry: NormalEquations.allocate(len(tile.estimate), model.is_mosaic, tile.grid.shape)
        for geometry in blurs
    }
    exact_gradients = {geometry: np.zeros_like(tile.estimate) for geometry in blurs}
    for samples in tile.frame_samples:
        frame = samples.get_frame(model)
        geometry, cell_posterior = (
            frame.blur_geometry,
            project_posterior_to_cells(model, samples, frame.posterior),
        )
        prediction = samples.predict(blurred[geometry])
        add_marginal_negative_half_gradient(
            model, samples, prediction, cell_posterior, exact_gradients[geometry]
        )
        # The curvature need only be about right: that of the samples at their posterior mean positions.
        coordinates = samples.coordinates._replace(
            x=samples.coordinates.x.copy(), y=samples.coordinates.y.copy()
        )
        add_displacement(coordinates, cell_posterior.mean[..., :2].astype(np.float32), tile.grid.scale)
        gain = frame.gain + cell_posterior.mean[0, 0, 2]
        equations[geometry].accumulate(coordinates, samples.values, samples.compute_weight(), gain)
    for geometry, group in equations.items():
        group.rhs[:] += exact_gradients[geometry] - compute_residual(group, blurred[geometry])
    data_term = DataTerm([(equations[geometry], blur) for geometry, blur in blurs.items()], tile.color_matrix)
    iteration_count = scale_iteration_count(model, tile, nominal_count)
    tile.estimate = solve_map(
        data_term, prior, compute_prior_weight_map(model, tile), tile.estimate, iteration_count
    )
