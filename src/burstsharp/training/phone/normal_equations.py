"""The normal equations of bilinear sampling, as in `imaging.normal_equations`, for any number of frames."""

from collections.abc import Callable
from functools import reduce
from operator import add
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from burstsharp.mobile.graphs import CROP_SIDE_LR
from burstsharp.training.phone import filters

type LinearMap = Callable[[Tensor], Tensor]


class NormalEquations(NamedTuple):
    """The systems N u = b of one or more subsets of the frames, on a grid that spans the crop.

    `rhs` is b, (subsets, channels, side, side). The others have one channel: the row sums of N, and its
    couplings between neighbors, each stored at the top-left pixel of the pair or the 2x2 cell.
    """

    rhs: Tensor
    density: Tensor
    horizontal: Tensor
    vertical: Tensor
    diagonal: Tensor

    def select_channels(self, channels: slice) -> NormalEquations:
        """Return the equations of `channels` alone."""
        return self._replace(rhs=self.rhs[:, channels])

    def combine_subsets(self, *unions: tuple[int, ...]) -> NormalEquations:
        """Return the equations of each of `unions`, which lists the indices of its subsets."""
        return NormalEquations._make(
            torch.cat([reduce(add, (planes[index : index + 1] for index in union)) for union in unions])
            for planes in self
        )

    def build_residual_map(self, smoothness: Tensor | float = 0.0) -> LinearMap:
        """Return the function u -> b - (N + smoothness * L) u.

        L is the Laplacian of the eight neighbors, with the weight 1/2 on the diagonals.
        """
        channel_count, side = int(self.rhs.shape[1]), filters.get_side(self.rhs)
        has_right_neighbor = (torch.arange(side) < side - 1).float()
        horizontal = ((self.horizontal - smoothness) * has_right_neighbor).flatten(2)
        diagonal = ((self.diagonal - 0.5 * smoothness) * has_right_neighbor).flatten(2)
        couplings_by_offset = {
            1: horizontal[..., :-1],
            side: (self.vertical - smoothness).flatten(2)[..., :-side],
            side + 1: diagonal[..., : -side - 1],
            side - 1: functional.pad(diagonal[..., :-side], (1, 0)),
        }
        rhs, density = self.rhs.flatten(2), self.density.flatten(2)

        def compute_residual(images: Tensor) -> Tensor:
            flat = images.flatten(2)
            residual = rhs - density * flat
            for offset, coupling in couplings_by_offset.items():
                flux = coupling * filters.compute_differences(flat, offset)
                residual = residual - filters.compute_divergence(flux, offset)
            return residual.reshape(-1, channel_count, side, side)

        return compute_residual


def accumulate_samples(
    values: Tensor,
    positions: Tensor,
    weights: Tensor,
    scale: int,
    subset_indices: Tensor | None = None,
    subset_count: int = 1,
) -> NormalEquations:
    """Splat the samples bilinearly onto a grid of `scale`, skipping those outside it.

    Args:
        values: (frames, channels, 120, 120).
        positions: (x, y) in the reference's input pixels, (frames, 2, 120, 120).
        weights: (frames, 1, 120, 120).
        scale: Grid pixels per input pixel.
        subset_indices: Each frame's subset as a float, (frames,), or None for one subset.
        subset_count: The number of subsets.
    """
    side = scale * CROP_SIDE_LR
    center = (side - 1) / 2
    coordinates = scale * positions + (scale - 1) / 2
    is_inside = (torch.maximum(*(coordinates - center).abs().split(1, 1)) < center - 1e-3).float()
    corners = coordinates.floor()
    left, top = corners.split(1, 1)
    if subset_indices is not None:  # The subsets' grids are stacked vertically.
        top = top + side * subset_indices.reshape(-1, 1, 1, 1)
    indices = ((top * side + left) * is_inside).long().flatten()
    zeros = filters.create_zeros(subset_count * side, side).flatten()

    def scatter_terms(terms_by_offset: dict[int, Tensor]) -> Tensor:
        """Add each term at its sample's top-left grid pixel plus the offset."""
        planes = []
        for offset, terms in terms_by_offset.items():
            sums = zeros.scatter_add(0, indices, terms.flatten())
            planes.append(functional.pad(sums[:-offset], (offset, 0)) if offset else sums)
        return reduce(torch.add, planes).reshape(subset_count, 1, side, side)

    fx, fy = (coordinates - corners).split(1, 1)
    gx, gy, weights = 1 - fx, 1 - fy, weights * is_inside
    upper, lower = weights * gy, weights * fy
    w00, w01, w10, w11 = upper * gx, upper * fx, lower * gx, lower * fx
    corner_weights = {0: w00, 1: w01, side: w10, side + 1: w11}
    rhs = [
        scatter_terms({offset: weight * channel for offset, weight in corner_weights.items()})
        for channel in values.split(1, 1)
    ]
    return NormalEquations(
        rhs=torch.cat(rhs, 1),
        density=scatter_terms(corner_weights),
        horizontal=scatter_terms({0: w00 * fx * gy, side: w10 * fx * fy}),
        vertical=scatter_terms({0: w00 * gx * fy, 1: w01 * fx * fy}),
        diagonal=scatter_terms({0: w00 * fx * fy}),
    )
