"""The normal equations of bilinear sampling, whose size does not depend on the number of samples.

A sample y with weight w at position p is modeled as bilinear(u, p), where u is the blurred estimate. Summed
over the samples, the weighted squared error is u'N u - 2 b'u plus a constant. N couples each pixel only to
its eight neighbors, so it is stored as a stencil.
"""

from typing import NamedTuple

import numpy as np

from burstsharp.arrays import Array, FloatArray
from burstsharp.imaging.compilation import compile_kernel, dispatch_by_device
from burstsharp.imaging.sampling import SampleCoordinates
from burstsharp.imaging.simd import load_2, pack_vector, store_vector


class NormalEquations(NamedTuple):
    """The system N u = b, with N = S' diag(w) S and b = S' diag(w) y for the sampling matrix S."""

    rhs: FloatArray
    """b: (channels, height, width)."""
    stencil: FloatArray
    """N: (channels for a mosaic and otherwise 1, 4, height, width).

    The four planes are the row sums (the density), then the horizontal, vertical and diagonal couplings, each
    stored at the top-left pixel. Both diagonals of a 2x2 cell have the same coupling.
    """

    @classmethod
    def allocate(
        cls, channel_count: int, is_mosaic: bool, shape: tuple[int, int], like: Array | None = None
    ) -> NormalEquations:
        """Allocate zeroed equations for a grid of `shape`, on the device of `like` (default: the CPU)."""
        like = np.empty(0) if like is None else like
        return cls(
            np.zeros((channel_count, *shape), np.float32, like=like),
            np.zeros((channel_count if is_mosaic else 1, 4, *shape), np.float32, like=like),
        )

    @property
    def density(self) -> FloatArray:
        """The row sums of N: the sample weight at each grid pixel, as (channels or 1, height, width)."""
        return self.stencil[:, 0]

    def accumulate(
        self,
        coordinates: SampleCoordinates,
        values: FloatArray,
        weight: FloatArray,
        gain: float = 1,
        offset: float = 0,
    ) -> None:
        """Add one frame's terms weight * (values - gain * bilinear(u) - offset)^2 to the equations, in place.

        `values` is (rows, columns, depth) and `weight` is (rows, columns). Samples whose bilinear support
        includes the grid's outermost pixels are skipped.
        """
        accumulate_samples(*coordinates, values, weight, np.float32(gain), np.float32(offset), *self)


@dispatch_by_device
@compile_kernel
def accumulate_samples(
    sample_x: FloatArray,
    sample_y: FloatArray,
    color_index: Array,
    values: FloatArray,
    weight: FloatArray,
    gain: np.float32,
    offset: np.float32,
    rhs: FloatArray,
    stencil: FloatArray,
) -> None:
    """Splat samples bilinearly into `rhs` and `stencil`; the kernel of `NormalEquations.accumulate`.

    Each sample contributes the value (value - offset) / gain with the weight weight * gain^2.
    """
    height, width = rhs.shape[1:]
    flat_stencil, plane_size, one = stencil.reshape(-1), height * width, np.float32(1)
    for i in range(sample_x.shape[0]):
        for j in range(sample_x.shape[1]):
            x, y, w = sample_x[i, j], sample_y[i, j], weight[i, j] * gain * gain
            if not (w > 0 and 1 <= x < width - 2 and 1 <= y < height - 2):
                continue
            left, top = int(x), int(y)
            fx, fy = x - np.float32(left), y - np.float32(top)
            gx, gy = one - fx, one - fy
            # Each vector holds the left and the right pixel's term.
            factors = pack_vector((gx, fx))
            upper, lower, pixel_index = w * gy * factors, w * fy * factors, top * width + left
            index = pixel_index + color_index[i, j] * plane_size
            for channel in range(values.shape[2]):
                value = (values[i, j, channel] - offset) / gain
                store_vector(rhs, index, load_2(rhs, index) + value * upper)
                store_vector(rhs, index + width, load_2(rhs, index + width) + value * lower)
                index += plane_size
            index = pixel_index + 4 * color_index[i, j] * plane_size  # density
            store_vector(stencil, index, load_2(stencil, index) + upper)
            store_vector(stencil, index + width, load_2(stencil, index + width) + lower)
            vertical = index + 2 * plane_size
            store_vector(stencil, vertical, load_2(stencil, vertical) + fy * upper * factors)
            coupling = w * gx * fx
            flat_stencil[np.uint64(index + plane_size)] += coupling * gy * gy  # horizontal
            flat_stencil[np.uint64(index + plane_size + width)] += coupling * fy * fy
            flat_stencil[np.uint64(index + 3 * plane_size)] += coupling * gy * fy  # diagonal


def compute_residual(equations: NormalEquations, blurred: FloatArray) -> FloatArray:
    """Compute b - N blurred, where `blurred` is (channels, height, width) in recorded channels."""
    residual = np.empty_like(blurred)
    write_residual(*equations, blurred, residual)
    return residual


@dispatch_by_device
@compile_kernel
def write_residual(rhs: FloatArray, stencil: FloatArray, blurred: FloatArray, out: FloatArray) -> None:
    """Write b - N blurred to `out` (channels, height, width), with zeros at the outermost pixels."""
    for channel in range(len(blurred)):
        out[channel, 0] = out[channel, -1] = 0
        for row in range(1, blurred.shape[1] - 1):
            write_residual_row(
                rhs[channel], stencil[channel % len(stencil)], blurred[channel], row, out[channel, row]
            )


@compile_kernel
def write_residual_row(
    rhs: FloatArray, stencil: FloatArray, blurred: FloatArray, row: int, out: FloatArray
) -> None:
    """Write one interior row of b - N blurred for one channel to `out` (width,), with zeros at both ends.

    (N u)[p] = density[p] u[p] + the sum over the eight neighbors q of coupling[p, q] (u[q] - u[p]).
    """
    rhs_row, density, horizontal = rhs[row], stencil[0, row], stencil[1, row]
    vertical_above, vertical_below = stencil[2, row - 1], stencil[2, row]
    diagonal_above, diagonal_below = stencil[3, row - 1], stencil[3, row]
    above, current, below = blurred[row - 1], blurred[row], blurred[row + 1]
    out[0] = out[-1] = 0
    for j in range(len(out) - 2):
        center = current[j + 1]
        out[j + 1] = (rhs_row[j + 1] - density[j + 1] * center) - (
            horizontal[j] * (current[j] - center)
            + horizontal[j + 1] * (current[j + 2] - center)
            + vertical_above[j + 1] * (above[j + 1] - center)
            + vertical_below[j + 1] * (below[j + 1] - center)
            + diagonal_above[j] * (above[j] - center)
            + diagonal_above[j + 1] * (above[j + 2] - center)
            + diagonal_below[j] * (below[j] - center)
            + diagonal_below[j + 1] * (below[j + 2] - center)
        )
