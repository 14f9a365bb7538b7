"""Solutions of the normal equations in a fixed number of steps: an interpolation and a MAP estimate."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from burstsharp.imaging.psf import BlurGeometry, Psf, compute_grid_taps
from burstsharp.mobile.graphs import CROP_SIDE_LR
from burstsharp.training.phone import filters
from burstsharp.training.phone.normal_equations import LinearMap, NormalEquations

# These are chosen.
_STEP_SAFETY_FACTOR = 0.93  # At 1, the error modes of highest curvature would barely decay.
_AVERAGE_SIGMA_LR, _GAP_FILL_FRACTION = 0.4, 1e-4
_SIGMA_STEP_LR, _SIGMA_COUNT = 0.05, 28  # A graph stores the PSF of every multiple, and interpolates.


class Blur(NamedTuple):
    """Convolution with a separable PSF, renormalized where it crosses the grid's border."""

    taps: Tensor
    normalization: Tensor

    @classmethod
    def from_sigma(cls, sigma_lr: Tensor, scale: int, radius_hr: int) -> Blur:
        """Look up the desktop's `pixel` PSF of `sigma_lr` on a grid of `scale`, truncated to `radius_hr`."""
        table = []
        for index in range(1, _SIGMA_COUNT + 1):
            profile = compute_grid_taps(Psf("pixel", index * _SIGMA_STEP_LR), BlurGeometry(), scale).sum(0)
            table.append(np.pad(profile, radius_hr)[len(profile) // 2 :][: 2 * radius_hr + 1])
        row = (sigma_lr / _SIGMA_STEP_LR - 1 - torch.arange(float(_SIGMA_COUNT))).abs()
        taps = (1 - row).relu() @ torch.tensor(np.array(table, np.float32))
        taps, side = taps / taps.sum(), scale * CROP_SIDE_LR
        return cls(
            taps, 1 / filters.convolve_separable(filters.create_zeros(side, side)[None, None] + 1, taps)
        )

    def apply_forward(self, images: Tensor) -> Tensor:
        """Compute B images."""
        return self.normalization * filters.convolve_separable(images, self.taps)

    def apply_adjoint(self, images: Tensor) -> Tensor:
        """Compute B' images."""
        return filters.convolve_separable(self.normalization * images, self.taps)


class SmoothHuber(NamedTuple):
    """The prior 2 * strength * threshold * sqrt(|gradient|^2 + threshold^2 + guide), summed over pixels.

    Like Huber's, it is quadratic below the threshold and linear above it. The gradient includes all channels.
    """

    strength: Tensor
    threshold: Tensor
    guide: Tensor | float = 0.0
    """The squared gradient of another image, flattened, whose edges lower the cost of edges here."""

    def compute_negative_half_gradient(self, images: Tensor) -> Tensor:
        """Compute -1/2 times the cost's gradient at `images`, (1, channels, side, side)."""
        channel_count, side = int(images.shape[1]), filters.get_side(images)
        dx, dy = compute_forward_differences(images)
        energy = filters.compute_squared_norm(dx) + filters.compute_squared_norm(dy)
        weights = self.strength * self.threshold / (energy + (self.threshold**2 + self.guide)).sqrt()
        horizontal = filters.compute_divergence((weights * dx)[..., :-1], 1)
        vertical = filters.compute_divergence((weights * dy)[..., :-side], side)
        return (horizontal + vertical).reshape(1, channel_count, side, side)


def compute_forward_differences(images: Tensor) -> tuple[Tensor, Tensor]:
    """Compute the flattened x and y differences of `images`, which are 0 in the last column and row."""
    side = filters.get_side(images)
    dx = functional.pad(filters.compute_differences(images, 1), (0, 1)).flatten(2)
    return dx, functional.pad(filters.compute_differences(images.flatten(2), side), (0, side))


def interpolate_samples(equations: NormalEquations, smoothness: float, iteration_count: int) -> Tensor:
    """Fit the blurred image to each subset's samples, starting from their average image.

    The prior is quadratic, with a strength of `smoothness` times the subset's mean density.
    """
    mean_density = equations.density.mean((2, 3), keepdim=True) + 1e-6
    weighted_sums, density = (
        filters.blur_gaussian(planes, _AVERAGE_SIGMA_LR) + _GAP_FILL_FRACTION * planes.mean((2, 3), True)
        for planes in (equations.rhs, equations.density)
    )
    strength = smoothness * mean_density
    return _run_nu_method(
        weighted_sums / (density + 1e-20),
        equations.build_residual_map(strength),
        equations.density + 8 * strength,  # 8 is the largest eigenvalue of the Laplacian.
        iteration_count,
    )


def solve_map(
    equations: NormalEquations, blur: Blur, prior: SmoothHuber, estimate: Tensor, iteration_count: int
) -> Tensor:
    """Minimize the data term plus `prior` (eq. 6), starting from `estimate`, (1, channels, side, side)."""
    compute_residual = equations.build_residual_map()

    def compute_direction(images: Tensor) -> Tensor:
        back_projection = blur.apply_adjoint(compute_residual(blur.apply_forward(images)))
        return back_projection + prior.compute_negative_half_gradient(images)

    curvature_bound = blur.apply_adjoint(equations.density) + 8 * prior.strength
    return _run_nu_method(estimate, compute_direction, curvature_bound, iteration_count)


def _run_nu_method(
    estimate: Tensor, compute_direction: LinearMap, curvature_bound: Tensor, iteration_count: int
) -> Tensor:
    """Run Brakhage's nu-method with nu = 1, as `optimization.nu_method` does, on tensors."""
    preconditioner = _STEP_SAFETY_FACTOR / curvature_bound
    velocity = 0 * estimate
    for k in range(1, iteration_count + 1):
        common_factor = (2 * k + 1) / ((k + 1) * (2 * k + 3))
        step_size, momentum = 4 * k * common_factor, (k - 1) * (2 * k - 3) / (2 * k - 1) * common_factor
        velocity = momentum * velocity + step_size * preconditioner * compute_direction(estimate)
        estimate = estimate + velocity
    return estimate
