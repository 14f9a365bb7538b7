"""The data term of the MAP objective (Pickup et al., eq. 6), evaluated from normal equations.

The paper's system matrix is factored as W = S M B: blur the solved channels, convert them to recorded
channels, and sample. The cost is the weighted sum of (y - W x)^2. Half its negative gradient is
B'M'(b - N M B x), where N and b are the normal equations of S.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

import cv2
import numpy as np

from burstsharp.arrays import Array, FloatArray, allocate_zeros
from burstsharp.imaging.blur import Blur, add_blurred_rows
from burstsharp.imaging.color import apply_color_matrix, apply_color_matrix_in_place, multiply_color_rows
from burstsharp.imaging.compilation import compile_kernel, dispatch_by_device
from burstsharp.imaging.filters import downsample_pyramid, filter_gaussian, resize_bilinear
from burstsharp.imaging.normal_equations import NormalEquations, write_residual_row

_AVERAGING_RADIUS_SIGMAS = 4  # truncation of the Gaussian in the average image; chosen
_GAP_FILL_FRACTION = 1e-4  # weight of the coarser level, as a fraction of the mean density; chosen


@dataclass(frozen=True)
class DataTerm:
    """The weighted squared error between an estimate (channels, height, width) and all samples of a tile."""

    groups: Sequence[tuple[NormalEquations, Blur]]
    """One entry for each set of frames that share a blur."""
    color_matrix: FloatArray
    """M, from solved channels to recorded channels."""

    def write_negative_half_gradient(
        self, estimate: FloatArray, row_start: int, row_stop: int, scratch: FloatArray, out: FloatArray
    ) -> None:
        """Write rows [row_start, row_stop) of B'M'(b - N M B estimate), summed over the groups, to `out`.

        `scratch` has shape (2, *estimate.shape) and is overwritten.
        """
        for index, (equations, blur) in enumerate(self.groups):
            write_data_gradient_rows(
                estimate, *equations, *blur, self.color_matrix, row_start, row_stop, index == 0, scratch, out
            )

    def compute_curvature_bound(self, luma_share: float = 1) -> FloatArray:
        """Compute a diagonal upper bound on half the Hessian, B'M'N M B, as (channels, height, width).

        It is Gershgorin's, which adds the coupling of two channels to the bounds of both. That of the first
        channel and another is multiplied by `luma_share` for the first, and divided by it for the other.
        """
        bound: FloatArray = allocate_zeros(self.groups[0][0].rhs)
        scales = np.array([1] + [luma_share] * (len(bound) - 1), np.float32)
        for equations, blur in self.groups:
            density, matrix = equations.density, self.color_matrix
            if len(density) == 1:
                row_sums = (np.abs(matrix.T @ matrix) @ scales / scales)[:, None, None] * density
                bound += blur.compute_diagonal_bound(row_sums)
                continue
            # A mosaic's colors share one blur, so their terms may cancel in M' diag(B' density) M first.
            blurred = blur.compute_diagonal_bound(np.ascontiguousarray(density))
            for column, scale in zip(matrix.T, scales, strict=True):
                bound += np.abs(apply_color_matrix(matrix.T * column * (scale / scales)[:, None], blurred))
        return bound

    def compute_average_image(self, sigma_hr: float) -> FloatArray:
        """Compute the Gaussian-weighted mean of the samples around each grid pixel (Pickup et al., eq. 13).

        The result is (channels, height, width) in solved channels. Pixels without nearby samples are
        interpolated from their surroundings.
        """
        rhs = reduce(add, (equations.rhs for equations, _ in self.groups))
        density = reduce(add, (equations.density for equations, _ in self.groups))
        channels_per_density = len(rhs) // len(density)
        planes = [
            plane
            for index, start in enumerate(range(0, len(rhs), channels_per_density))
            for plane in _compute_weighted_means(
                rhs[start : start + channels_per_density], density[index], sigma_hr
            )
        ]
        return apply_color_matrix_in_place(np.linalg.inv(self.color_matrix), np.stack(planes))


def _compute_weighted_means(
    weighted_sums: FloatArray, density: FloatArray, sigma_hr: float
) -> list[FloatArray]:
    """Compute G(weighted_sums) / G(density), where G is a Gaussian blur, and fill the gaps.

    `weighted_sums` is (channels, height, width). `density` and each result are (height, width).
    """
    radius_hr = round(_AVERAGING_RADIUS_SIGMAS * sigma_hr)
    density, *sums = (
        filter_gaussian(plane, sigma_hr, radius_hr, cv2.BORDER_CONSTANT)
        for plane in (density, *weighted_sums)
    )
    return _divide_and_fill_gaps(sums, density, _GAP_FILL_FRACTION * float(density.mean()) + 1e-30)


def _divide_and_fill_gaps(sums: list[FloatArray], density: FloatArray, epsilon: float) -> list[FloatArray]:
    """Overwrite each of `sums` with (it + epsilon * coarse) / (density + epsilon): pull-push interpolation.

    `coarse` is the same quotient at half the resolution, so it dominates where `density` is below `epsilon`.
    """
    if max(density.shape) <= 2:
        return [plane / (density + 1e-30) for plane in sums]
    coarse = _divide_and_fill_gaps(list(map(downsample_pyramid, sums)), downsample_pyramid(density), epsilon)
    factor = 1 / (density + epsilon)
    for plane, coarse_plane in zip(sums, coarse, strict=True):
        plane += resize_bilinear(epsilon * coarse_plane, density.shape)
        plane *= factor
    return sums


@dispatch_by_device
@compile_kernel
def write_data_gradient_rows(
    estimate: FloatArray,
    rhs: FloatArray,
    stencil: FloatArray,
    channels: Array,
    radii: Array,
    taps: FloatArray,
    color_matrix: FloatArray,
    row_start: int,
    row_stop: int,
    overwrite: bool,
    scratch: FloatArray,
    out: FloatArray,
) -> None:
    """Write rows [row_start, row_stop) of one group's B'M'(b - N M B estimate) to `out`.

    `rhs` and `stencil` are the fields of `NormalEquations`; `channels`, `radii` and `taps` those of `Blur`.
    Unless `overwrite` is set, the rows are added to `out`. `scratch` is (2, *estimate.shape).
    """
    channel_count, height, _ = estimate.shape
    blurred, residual = scratch[0], scratch[1]
    # B' reads the residual up to one blur radius beyond the requested rows.
    max_radius = taps.shape[2] // 2
    halo_start, halo_stop = max(row_start - max_radius, 1), min(row_stop + max_radius, height - 1)
    for channel in range(channel_count):
        _fill_zeros(residual[channel, :1])
        _fill_zeros(residual[channel, height - 1 :])
    add_blurred_rows(
        estimate, channels, radii, taps, np.int64(1), halo_start - 1, halo_stop + 1, np.bool_(True), blurred
    )
    multiply_color_rows(color_matrix, blurred, halo_start - 1, halo_stop + 1)
    transposed_matrix = np.ascontiguousarray(color_matrix.T)
    for row in range(halo_start, halo_stop):
        for channel in range(channel_count):
            write_residual_row(
                rhs[channel], stencil[channel % len(stencil)], blurred[channel], row, residual[channel, row]
            )
        multiply_color_rows(transposed_matrix, residual, row, row + 1)
    add_blurred_rows(residual, channels, radii, taps, np.int64(-1), row_start, row_stop, overwrite, out)


@compile_kernel
def _fill_zeros(array: FloatArray) -> None:
    """Set every element of a 2-D array to 0."""
    for i in range(array.shape[0]):
        for j in range(array.shape[1]):
            array[i, j] = 0
