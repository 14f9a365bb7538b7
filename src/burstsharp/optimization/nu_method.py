"""Diagonally preconditioned gradient descent with momentum, for the MAP and ML estimates.

The MAP solver is Brakhage's nu-method, which needs about half as many iterations as Nesterov's here. It has
no reduction over the image, so bands of rows run on separate threads without changing the result.
"""

from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np

from burstsharp import parallel
from burstsharp.arrays import FloatArray
from burstsharp.imaging.color import apply_color_matrix
from burstsharp.imaging.compilation import compile_kernel, dispatch_by_device
from burstsharp.imaging.data_term import DataTerm

_STEP_SAFETY_FACTOR = 0.93  # at 1, the error modes of highest curvature would barely decay; chosen
_MIN_BAND_SIZE = 60_000  # array elements, below which a thread's overhead exceeds its gain; chosen
_ML_DAMPING = 0.05  # fraction of the mean curvature, which limits the step where samples are sparse; chosen


class StepRule(NamedTuple):
    """The parameters of the MAP solver's steps. Every rule converges to the same estimate."""

    nu: float
    """Over 0.5. A lower value is less damped, so fine detail converges sooner and coarse errors later."""
    luma_share: float
    """See `DataTerm.compute_curvature_bound`. Under 1, luma takes longer steps and chroma shorter ones."""


DAMPED_STEPS = StepRule(nu=1.0, luma_share=1.0)
"""For solves that stop far from convergence, and whose results a network or a threshold was fitted to."""
LONG_STEPS = StepRule(nu=0.6, luma_share=0.5)
"""Recovers as much detail in about three quarters of the iterations; tuned."""


class Prior(Protocol):
    """A regularization cost that `solve_map` can minimize. `weight_map` is its (height, width) weight."""

    def compute_curvature_bound(self, channel_count: int, weight_map: FloatArray, /) -> FloatArray:
        """Compute a diagonal upper bound on half the Hessian, broadcastable to (channels, height, width)."""

    def add_negative_half_gradient(
        self, estimate: FloatArray, weight_map: FloatArray, row_start: int, row_stop: int, out: FloatArray, /
    ) -> None:
        """Add rows [row_start, row_stop) of -1/2 times the cost's gradient at `estimate` to `out`."""


def solve_map(
    data_term: DataTerm,
    prior: Prior,
    prior_weight_map: FloatArray,
    initial_estimate: FloatArray,
    iteration_count: int,
    rule: StepRule = DAMPED_STEPS,
) -> FloatArray:
    """Minimize the data term plus the prior (Pickup et al., eq. 6) by `iteration_count` nu-method steps.

    `initial_estimate`, which is not modified, and the result are (channels, height, width) in solved
    channels. `prior_weight_map` is (height, width).
    """
    shape, nu = initial_estimate.shape, rule.nu
    curvature = data_term.compute_curvature_bound(rule.luma_share)
    curvature += prior.compute_curvature_bound(shape[0], prior_weight_map)
    preconditioner = np.float32(_STEP_SAFETY_FACTOR) / curvature
    estimate, previous = initial_estimate.copy(), initial_estimate.copy()
    direction = np.empty_like(initial_estimate)
    band_count = max(1, min(parallel.get_worker_count(), initial_estimate.size // _MIN_BAND_SIZE))
    band_boundaries = np.linspace(0, shape[1], band_count + 1).astype(int).tolist()
    bands = [(*rows, np.empty((2, *shape), np.float32)) for rows in pairwise(band_boundaries)]

    def update_band(band: tuple[int, int, FloatArray]) -> None:
        """Write one band of rows of the next iterate to `previous`."""
        row_start, row_stop, scratch = band
        data_term.write_negative_half_gradient(estimate, row_start, row_stop, scratch, direction)
        prior.add_negative_half_gradient(estimate, prior_weight_map, row_start, row_stop, direction)
        write_next_iterate(
            estimate, direction, preconditioner, step_size, momentum, row_start, row_stop, previous
        )

    for k in range(1, iteration_count + 1):
        common_factor = (2 * k + 2 * nu - 1) / ((k + 2 * nu - 1) * (2 * k + 4 * nu - 1))
        step_size = np.float32(4 * (k + nu - 1) * common_factor)
        momentum = np.float32((k - 1) * (2 * k - 3) / (2 * k + 2 * nu - 3) * common_factor)
        parallel.map_parallel(update_band, bands)
        estimate, previous = previous, estimate
    return estimate


def solve_ml(
    data_term: DataTerm, initial_estimate: FloatArray, iteration_count: int, bounds: tuple[float, float]
) -> FloatArray:
    """Minimize the data term alone by `iteration_count` projected gradient steps with Nesterov momentum.

    Each step clips the recorded channels to `bounds` (minimum, maximum). `initial_estimate` and the result
    are (channels, height, width) in solved channels.
    """
    curvature = data_term.compute_curvature_bound()
    preconditioner = np.reciprocal(curvature + np.float32(_ML_DAMPING * curvature.mean() + 1e-30))
    estimate, extrapolated, direction = initial_estimate, initial_estimate, np.empty_like(initial_estimate)
    scratch = np.empty((2, *estimate.shape), np.float32)
    inverse_color_matrix = np.linalg.inv(data_term.color_matrix)
    for k in range(iteration_count):
        data_term.write_negative_half_gradient(extrapolated, 0, estimate.shape[1], scratch, direction)
        recorded = apply_color_matrix(
            data_term.color_matrix, np.asarray(extrapolated + preconditioner * direction, np.float32)
        ).clip(*bounds)
        projected = apply_color_matrix(inverse_color_matrix, recorded)
        estimate, extrapolated = projected, projected + np.float32(k / (k + 3)) * (projected - estimate)
    return estimate


@dispatch_by_device
@compile_kernel
def write_next_iterate(
    estimate: FloatArray,
    direction: FloatArray,
    preconditioner: FloatArray,
    step_size: np.float32,
    momentum: np.float32,
    row_start: int,
    row_stop: int,
    previous: FloatArray,
) -> None:
    """Overwrite rows [row_start, row_stop) of the previous iterate with the next one.

    next = estimate + momentum * (estimate - previous) + step_size * preconditioner * direction.
    """
    for channel in range(len(estimate)):
        for row in range(row_start, row_stop):
            estimate_row, preconditioner_row = estimate[channel, row], preconditioner[channel, row]
            direction_row, previous_row = direction[channel, row], previous[channel, row]
            for j in range(len(previous_row)):
                previous_row[j] = (
                    estimate_row[j]
                    + momentum * (estimate_row[j] - previous_row[j])
                    + step_size * preconditioner_row[j] * direction_row[j]
                )
