"""Each frame's motion against the reference: a quadratic polynomial plus a displacement field.

Both are stored on a lattice of 16x16 nodes that spans the crop, and are interpolated bilinearly. Their sum,
added to a sample's position in its own crop, gives its position in the reference's crop, in input pixels.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from burstsharp.mobile.graphs import CROP_SIDE_LR
from burstsharp.training.phone import filters
from burstsharp.training.phone.exposure import match_exposure

# All values are tuned.
_NODE_COUNT = 16
_PAIRWISE_LEVELS = (30, 3.0, 3), (60, 1.5, 2), (60, 1.0, 1)  # Side, blur sigma and step count of each.
# A pairwise residual's weight is halved at these multiples of the typical squared residual, and of the
# squared residual that a shift by the blur's sigma would cause.
_RESIDUAL_TOLERANCE, _SHIFT_TOLERANCE = 8, 0.1
_CORRELATION_AREA_PER_VARIANCE = 3  # Pixels per independent residual, over the blur's variance.
# The precisions of the priors, per squared input pixel: on the field's value, on its difference from the mean
# of its neighbors, and on the polynomial's steps in the order of its terms.
_FIELD_PRECISION, _FIELD_SMOOTHNESS = 150, 10
_POLYNOMIAL_PRECISIONS = 0.1, 1, 1, 10, 10, 10
# Beyond this a node counts as moving, which lowers its prior and its weight in the polynomial.
_RIGID_DISPLACEMENT_LR = 0.15
_JACOBI_ITERATION_COUNT, _INVERSION_ITERATION_COUNT = 6, 10


class Motion(NamedTuple):
    """The two parts of the motion, each (frames, 2, 16, 16) as (dx, dy)."""

    polynomial: Tensor
    field: Tensor

    def compute_positions(self, side: int = CROP_SIDE_LR) -> Tensor:
        """Map `side` x `side` pixels of each crop to the reference's crop, giving (frames, 2, side, side)."""
        centers = filters.compute_pixel_centers(side)
        flow = filters.apply_separable_matrix(_compute_node_weights(side), self.polynomial + self.field)
        return flow + torch.stack(torch.meshgrid(centers, centers, indexing="ij")[::-1])


def register_pairwise(luma: Tensor, valid_mask: Tensor, shifts: Tensor) -> Motion:
    """Register each frame to frame 0 from coarse to fine, on images that are too blurred to alias.

    Args:
        luma: The crops, (frames, 1, 120, 120).
        valid_mask: 1 on the pixels to compare, with the same shape.
        shifts: The initial translations from frame 0, (frames, 2).
    """
    translation = -shifts[..., None, None] * torch.ones(_NODE_COUNT, _NODE_COUNT)
    motion = Motion(translation, 0 * translation)
    for side, sigma_lr, step_count in _PAIRWISE_LEVELS:
        images, coverage = (
            filters.resample_gaussian(planes, side, sigma_lr) for planes in (luma, valid_mask)
        )
        reference = filters.resample_gaussian(luma[:1], CROP_SIDE_LR, sigma_lr)
        dx, dy = filters.compute_gradients(images)
        shift_tolerance = _SHIFT_TOLERANCE * sigma_lr**2 * (dx * dx + dy * dy)
        weights = mask = (10 * coverage - 9).relu()  # 0 where a tenth of the blur is outside the frame.
        for _ in range(step_count):
            predicted = filters.sample_bilinear(reference, motion.compute_positions(side))
            residuals = match_exposure(images, predicted, weights) - predicted
            energy = residuals * residuals
            tolerance = _RESIDUAL_TOLERANCE * filters.compute_geometric_mean(energy + 1e-7, mask)
            weights = mask / (1 + energy / (tolerance + shift_tolerance))
            correlation_area = _CORRELATION_AREA_PER_VARIANCE * sigma_lr**2
            motion = refine_motion(motion, residuals, (dx, dy), weights, correlation_area)
    return motion


def refine_motion(
    motion: Motion,
    residuals: Tensor,
    gradients: tuple[Tensor, Tensor],
    weights: Tensor,
    correlation_area: float,
) -> Motion:
    """Take one Gauss-Newton step on the polynomial and then on the field, keeping frame 0 at rest.

    The samples around each node give it a 2x2 system, weighted by the inverse of their mean squared residual.

    Args:
        motion: The current motion.
        residuals: The samples minus their predictions, (frames, 1, side, side).
        gradients: The predictions' x and y derivatives, each with that shape.
        weights: The samples' weights, likewise.
        correlation_area: The input pixels per independent residual.
    """
    dx, dy = gradients
    side = filters.get_side(residuals)
    to_nodes = _compute_node_weights(side).T * (CROP_SIDE_LR / side)
    weighted_dx, weighted_dy = weights * dx, weights * dy
    products = (
        *(weighted_dx * dx, weighted_dx * dy, weighted_dy * dy),
        *(weighted_dx * residuals, weighted_dy * residuals, weights * residuals * residuals, weights),
    )
    xx, xy, yy, xr, yr, energy, area = (filters.apply_separable_matrix(to_nodes, plane) for plane in products)
    # What a shift of the node would explain is motion and not noise.
    explained = (yy * xr * xr - 2 * xy * xr * yr + xx * yr * yr) / (
        xx * yy - xy * xy + 1e-3 * (xx + yy) ** 2 + 1e-12
    )
    variance = (energy - explained).relu() / (area + 1e-3) + 1e-7
    precision = 1 / (correlation_area * (filters.compute_geometric_mean(variance, area) + variance))
    diagonal, coupling, rhs = (
        precision * moments for moments in (torch.cat([xx, yy], 1), xy, torch.cat([xr, yr], 1))
    )

    def apply_hessian(vectors: Tensor) -> Tensor:
        return diagonal * vectors + coupling * _swap_axes(vectors)

    rhs = rhs + apply_hessian(motion.field)  # The unknown is now the polynomial's step plus the whole field.
    rigidity = 1 / (1 + filters.compute_squared_norm(motion.field) / _RIGID_DISPLACEMENT_LR**2)
    step = _fit_polynomial(rigidity * diagonal, rigidity * coupling, rigidity * rhs)
    rhs = rhs - apply_hessian(step)
    # The prior weakens as the data do, so that a coarse level can still start a large displacement.
    regularized = diagonal + _FIELD_PRECISION / correlation_area * rigidity * rigidity + _FIELD_SMOOTHNESS
    determinant = regularized[:, :1] * regularized[:, 1:] - coupling * coupling
    inverse_diagonal, inverse_coupling = _swap_axes(regularized) / determinant, -coupling / determinant
    field = motion.field
    for _ in range(_JACOBI_ITERATION_COUNT):
        target = rhs + _FIELD_SMOOTHNESS * functional.avg_pool2d(field, 3, 1, 1, count_include_pad=False)
        field = inverse_diagonal * target + inverse_coupling * _swap_axes(target)
    polynomial = motion.polynomial + step
    return Motion(polynomial - polynomial[:1], field - field[:1])


def _fit_polynomial(diagonal: Tensor, coupling: Tensor, rhs: Tensor) -> Tensor:
    """Solve the sum of the nodes' 2x2 systems for a quadratic polynomial, and evaluate it on the nodes."""
    coordinates = torch.arange(float(_NODE_COUNT)) * (2 / (_NODE_COUNT - 1)) - 1
    y, x = (axis.flatten() for axis in torch.meshgrid(coordinates, coordinates, indexing="ij"))
    basis = torch.stack([0 * x + 1, x, y, x * y, x * x - 1 / 3, y * y - 1 / 3])
    xx, yy, xy = ((moments.flatten(2) * basis) @ basis.T for moments in (*diagonal.split(1, 1), coupling))
    identity = torch.tensor(np.eye(12, dtype=np.float32))
    hessian = torch.cat([torch.cat([xx, xy], 2), torch.cat([xy, yy], 2)], 1)
    hessian = hessian + identity * torch.tensor(2 * _POLYNOMIAL_PRECISIONS)
    # ONNX has no linear solver. The Newton-Schulz iteration converges from the inverse absolute row sums.
    inverse = identity / hessian.abs().sum(2, keepdim=True)
    for _ in range(_INVERSION_ITERATION_COUNT):
        inverse = 2 * inverse - inverse @ hessian @ inverse
    coefficients = inverse @ (rhs.flatten(2) @ basis.T).reshape(-1, 12, 1)
    return (coefficients.reshape(-1, 2, 6) @ basis).reshape(-1, 2, _NODE_COUNT, _NODE_COUNT)


def _compute_node_weights(side: int) -> Tensor:
    """Compute the linear interpolation weights from the nodes to `side` pixels, (side, 16)."""
    positions = (filters.create_range(side) + 0.5) * ((_NODE_COUNT - 1) / side)
    return (1 - (positions[:, None] - torch.arange(float(_NODE_COUNT))).abs()).relu()


def _swap_axes(vectors: Tensor) -> Tensor:
    """Exchange the x and y components of (frames, 2, 16, 16)."""
    return torch.cat(vectors.split(1, 1)[::-1], 1)
