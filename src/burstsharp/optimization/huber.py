"""The Huber prior of Pickup et al. (eqs. 3 and 4), coupled across channels.

The cost is strength * sum of rho(|z|), where rho(n) = n^2 up to the threshold and 2 * threshold * n -
threshold^2 above it. The sum is over pairs of adjacent pixels: horizontal, vertical, and diagonal with the
difference divided by sqrt(2). The vector z holds the differences of all channels, so an edge in one channel
lowers the cost of an edge at the same position in the others.
"""

from dataclasses import dataclass

import numpy as np

from burstsharp.arrays import FloatArray
from burstsharp.imaging.compilation import compile_inline, compile_kernel, dispatch_by_device


@dataclass(frozen=True)
class Huber:
    """An edge-preserving prior: quadratic in pixel differences up to `threshold`, and linear above it."""

    strength: float
    """The paper's nu, relative to a data term that is weighted by the noise precision."""
    threshold: float
    """The paper's alpha, in the estimate's intensity units."""
    chroma: float = 1.0
    """The factor on the differences of every channel but the first."""

    @property
    def slope(self) -> float:
        """The product strength * threshold: half the cost per unit of edge height above the threshold."""
        return self.strength * self.threshold

    def get_channel_weights(self, channel_count: int) -> FloatArray:
        """Return each channel's weight in |z|^2: 1 for the first, and chroma^2 for the others."""
        return np.array([1] + [self.chroma**2] * (channel_count - 1), np.float32)

    def compute_curvature_bound(self, channel_count: int, weight_map: FloatArray) -> FloatArray:
        """Compute a diagonal upper bound on half the Hessian: 8 * strength * channel weight * weight_map.

        `weight_map` is (height, width), and the result is (channel_count, height, width).
        """
        channel_weights = self.get_channel_weights(channel_count)
        # 8 is the largest eigenvalue of the graph Laplacian with weights 1 (axes) and 1/2 (diagonals).
        return np.float32(8 * self.strength) * channel_weights[:, None, None] * weight_map

    def add_negative_half_gradient(
        self, estimate: FloatArray, weight_map: FloatArray, row_start: int, row_stop: int, out: FloatArray
    ) -> None:
        """Add rows [row_start, row_stop) of -1/2 times the cost's gradient at `estimate` to `out`.

        `estimate` and `out` are (channels, height, width). `weight_map` (height, width) multiplies |z|^2 of
        each pair, and is read at the pair's first pixel in row-major order.
        """
        channel_weights = self.get_channel_weights(len(estimate))
        strength, threshold = np.float32(self.strength), np.float32(self.threshold)
        add_huber_gradient_rows(
            estimate, weight_map, channel_weights, strength, threshold, row_start, row_stop, out
        )


@compile_kernel
def _write_pair_weights(
    estimate: FloatArray,
    weight_map: FloatArray,
    channel_weights: FloatArray,
    strength: np.float32,
    threshold: np.float32,
    row: int,
    out: FloatArray,
) -> None:
    """Write the IRLS weights between one row and its right, lower, lower-right and lower-left neighbors.

    A weight is strength * f * threshold / max(|z|, threshold), where f is `weight_map`, halved on diagonals.
    `out` is (4, width + 2) with column j at index j + 1. Pairs that cross the border keep their initial 0.
    """
    channel_count, height, width = estimate.shape
    for direction in range(4):
        dy, dx = (0, 1, 1, 1)[direction], (1, 0, 1, -1)[direction]
        start, stop = max(0, -dx), width - max(0, dx)
        pair_weights = out[direction, start + 1 : stop + 1]
        for j in range(len(pair_weights)):
            pair_weights[j] = 0
        if row < 0 or row + dy >= height:
            continue
        # `pair_weights` first accumulates the squared differences, to avoid a second buffer.
        for channel in range(channel_count):
            pixels, neighbors = estimate[channel, row, start:stop], estimate[channel, row + dy, start + dx :]
            channel_weight = channel_weights[channel]
            for j in range(len(pair_weights)):
                pair_weights[j] += channel_weight * (neighbors[j] - pixels[j]) * (neighbors[j] - pixels[j])
        pixel_weights, direction_weight = weight_map[row, start:stop], np.float32(1 if direction < 2 else 0.5)
        for j in range(len(pair_weights)):
            factor = direction_weight * pixel_weights[j]
            norm = np.sqrt(max(factor * pair_weights[j], threshold * threshold))
            pair_weights[j] = strength * threshold * factor / norm


@dispatch_by_device
@compile_kernel
def add_huber_gradient_rows(
    estimate: FloatArray,
    weight_map: FloatArray,
    channel_weights: FloatArray,
    strength: np.float32,
    threshold: np.float32,
    row_start: int,
    row_stop: int,
    out: FloatArray,
) -> None:
    """Add rows [row_start, row_stop) of -1/2 times the Huber cost's gradient to `out`.

    At pixel p, that is the channel weight times the sum over the eight neighbors q of w[p, q] (x[q] - x[p]),
    where x is `estimate` and w comes from `_write_pair_weights`.
    """
    channel_count, height, width = estimate.shape
    ring_buffer = np.zeros((2, 4, width + 2), np.float32)  # the pair weights of two consecutive rows
    for row in range(row_start - 1, row_stop):
        _write_pair_weights(
            estimate, weight_map, channel_weights, strength, threshold, row, ring_buffer[row % 2]
        )
        if row < row_start:
            continue
        weights, weights_above = ring_buffer[row % 2], ring_buffer[1 - row % 2]
        for channel in range(channel_count):
            above, current = estimate[channel, max(row - 1, 0)], estimate[channel, row]
            below = estimate[channel, min(row + 1, height - 1)]
            out_row, channel_weight = out[channel, row], channel_weights[channel]
            for j in range(width - 2):
                out_row[j + 1] += channel_weight * _sum_neighbor_differences(
                    above, current, below, weights_above, weights, j, j + 1, j + 2
                )
            out_row[0] += channel_weight * _sum_neighbor_differences(
                above, current, below, weights_above, weights, 0, 0, 1
            )
            out_row[-1] += channel_weight * _sum_neighbor_differences(
                above, current, below, weights_above, weights, width - 2, width - 1, width - 1
            )


@compile_inline
def _sum_neighbor_differences(
    above: FloatArray,
    current: FloatArray,
    below: FloatArray,
    weights_above: FloatArray,
    weights: FloatArray,
    left: int,
    column: int,
    right: int,
) -> np.float32:
    """Sum pair weight * (neighbor - center) over the eight neighbors of current[column].

    `left` and `right` are the adjacent columns, clamped to the row.
    """
    center = current[column]
    total: np.float32 = (
        weights[0, column + 1] * (current[right] - center)
        + weights[0, column] * (current[left] - center)
        + weights[1, column + 1] * (below[column] - center)
        + weights_above[1, column + 1] * (above[column] - center)
        + weights[2, column + 1] * (below[right] - center)
        + weights_above[2, column] * (above[left] - center)
        + weights[3, column + 1] * (below[left] - center)
        + weights_above[3, column + 2] * (above[right] - center)
    )
    return total
