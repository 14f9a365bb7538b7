"""Inference with the learned prior on NumPy arrays, and the check of its output against the samples."""

from functools import reduce
from operator import add

import numpy as np

from burstsharp.arrays import FloatArray, as_float32
from burstsharp.imaging.filters import blur_gaussian_multiscale
from burstsharp.networks.inputs import Conditioning, NetworkInputs, ResidualOperator
from burstsharp.networks.onnx_prior import OnnxPrior
from burstsharp.networks.unrolled import run_unrolled_network

# All values are tuned.
_CONSISTENCY_WINDOW_SIGMA_LR = 1.5
_TOLERATED_RESIDUAL = 0.03  # of the contrast: how much worse than the MAP estimate the network may fit
_TOLERATED_MISFIT_FRACTION = 0.3  # plus this fraction of what the MAP estimate leaves unexplained
_MIN_COVERAGE = 0.1  # samples per input pixel; with fewer, the network has nothing to read


class ArrayProblem:
    """The `UnrolledProblem` of one tile, as a batch of one. A single channel broadcasts to all three.

    Attributes:
        groups: As in `NetworkInputs`.
        last_estimate: The argument of the last `compute_residuals`.
        last_back_projection: That call's second result.
        map_back_projection: The same for the MAP estimate, if any call had it as the argument.
    """

    map_back_projection: FloatArray | None = None

    def __init__(self, inputs: NetworkInputs) -> None:
        self.groups = inputs.groups
        self._residual_operator = ResidualOperator(inputs.groups, inputs.color_matrix)
        self.rhs = reduce(add, (equations.rhs for equations, _ in inputs.groups))[None]
        self.density = reduce(add, (equations.density for equations, _ in inputs.groups))[None]
        self.map_estimate, self.misfit = inputs.map_estimate[None], inputs.misfit[None, None]
        self.subset_corrections = self.subset_shares = None
        if inputs.subset_corrections is not None and inputs.subset_shares is not None:
            shape = 3, *inputs.misfit.shape
            corrections = [np.broadcast_to(planes, shape) for planes in inputs.subset_corrections]
            self.subset_corrections = np.concatenate(corrections)[None]
            self.subset_shares = inputs.subset_shares[None]
        self.conditioning = Conditioning(*np.array(inputs.conditioning, np.float32).reshape(-1, 1, 1, 1, 1))

    def blur_planes(self, planes: FloatArray, sigma_hr: FloatArray) -> FloatArray:
        """Blur (1, channels, height, width) by a Gaussian of `sigma_hr` grid pixels."""
        return np.stack([blur_gaussian_multiscale(plane, sigma_hr.item()) for plane in planes[0]])[None]

    def compute_residuals(self, estimate: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Compute b - N B x and B'(b - N B x) for an estimate of shape (1, 3, height, width)."""
        residuals, back_projection = (planes[None] for planes in self._residual_operator(estimate[0]))
        self.last_estimate, self.last_back_projection = estimate, back_projection
        if estimate is self.map_estimate:
            self.map_back_projection = back_projection
        return residuals, back_projection


def estimate_with_network(problem: ArrayProblem, network: OnnxPrior, weight: float = 1) -> FloatArray:
    """Run the unrolled network, falling back on the MAP estimate where its output contradicts the samples.

    `weight` scales its change to the MAP estimate. At 0 the network is not run.

    Returns:
        Normalized intensities in recorded channels, (1, 3, height, width).
    """
    map_estimate = problem.map_estimate
    if not weight:
        return as_float32(np.broadcast_to(map_estimate, (1, 3, *map_estimate.shape[2:])).copy())
    estimate = run_unrolled_network(problem, network, network.architecture)
    return as_float32(
        map_estimate + weight * _compute_consistency_weight(problem) * (estimate - map_estimate)
    )


def _compute_consistency_weight(problem: ArrayProblem) -> FloatArray:
    """Compute the blend weight of the network's last estimate against the MAP one, (1, 1, height, width).

    The weight falls from 1 to 0 as the local increase of the data term (Gaussian window, sigma 1.5 input
    pixels) goes from 1 to 2 times its tolerance. It also falls to 0 as the sample density drops from
    0.15 to 0.05 samples per input pixel.
    """
    conditioning, map_estimate = problem.conditioning, problem.map_estimate

    def compute_local_mean(planes: FloatArray) -> FloatArray:
        return problem.blur_planes(
            planes.mean(1, keepdims=True), _CONSISTENCY_WINDOW_SIGMA_LR * conditioning.scale
        )

    # The data term is quadratic, so its increase is the change times the mean of the gradients at both ends.
    change, back_projection = map_estimate - problem.last_estimate, problem.last_back_projection
    map_back_projection = problem.map_back_projection
    if map_back_projection is None:
        map_back_projection = problem.compute_residuals(map_estimate)[1]
    change *= back_projection + map_back_projection
    density = compute_local_mean(problem.density) + 1e-6
    noise_variance = (
        conditioning.shot_noise * np.maximum(compute_local_mean(map_estimate), 0) + conditioning.read_noise
    )
    tolerance = noise_variance * (2 + _TOLERATED_MISFIT_FRACTION * problem.misfit) + _TOLERATED_RESIDUAL**2
    relative_increase = compute_local_mean(change) / density / tolerance
    coverage_weight = np.clip(density * conditioning.scale**2 / _MIN_COVERAGE - 0.5, 0, 1)
    return as_float32(coverage_weight * np.clip(2 - relative_increase, 0, 1))
