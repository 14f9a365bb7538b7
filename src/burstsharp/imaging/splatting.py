"""Weighted sums of scattered samples on a grid, from which local means are computed."""

import numpy as np

from burstsharp.arrays import Array, FloatArray, allocate_zeros, as_float32
from burstsharp.imaging.compilation import compile_kernel, dispatch_by_device
from burstsharp.imaging.filters import blur_gaussian
from burstsharp.imaging.simd import load_4, pack_vector, store_vector


class WeightedSums:
    """The sums of weight * value and of weight, each spread bilinearly over the four nearest pixels.

    Attributes:
        sums: (height, width, 2), in that order.
    """

    def __init__(self, shape: tuple[int, ...], like: FloatArray) -> None:
        """Allocate zeros for a grid of `shape`, on the device of `like`."""
        self.sums: FloatArray = allocate_zeros(like, (*shape, 2), np.float32)

    def add_samples(self, x: FloatArray, y: FloatArray, values: Array, weight: Array) -> None:
        """Add samples, given as 2-D arrays. Those that touch the grid's outermost pixels are skipped."""
        splat_samples(x, y, as_float32(values), as_float32(weight), self.sums)

    def compute_blurred(self, sigma: float) -> tuple[FloatArray, FloatArray]:
        """Compute both sums under a Gaussian of `sigma` pixels, each (height, width)."""
        blurred = blur_gaussian(self.sums, sigma)
        return blurred[..., 0], blurred[..., 1]


@dispatch_by_device
@compile_kernel
def splat_samples(
    sample_x: FloatArray, sample_y: FloatArray, values: FloatArray, weight: FloatArray, out: FloatArray
) -> None:
    """Add the samples to `out`, (height, width, 2); the kernel of `WeightedSums.add_samples`."""
    height, width, _ = out.shape
    row_count, column_count = sample_x.shape
    # Adjacent samples share pixels. Alternate ones are taken first, so that no load waits for a store.
    for pass_index in range(2 * row_count):
        i = pass_index // 2
        for j in range(pass_index % 2, column_count, 2):
            x, y, w = sample_x[i, j], sample_y[i, j], weight[i, j]
            if not (w > 0 and 1 <= x < width - 2 and 1 <= y < height - 2):
                continue
            left, top = int(x), int(y)
            right_weight, fy, value = w * (x - np.float32(left)), y - np.float32(top), values[i, j]
            left_weight, index = w - right_weight, 2 * (top * width + left)
            terms = pack_vector((left_weight * value, left_weight, right_weight * value, right_weight))
            store_vector(out, index, load_4(out, index) + (terms - fy * terms))
            store_vector(out, index + 2 * width, load_4(out, index + 2 * width) + fy * terms)
