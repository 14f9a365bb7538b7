"""The drizzle kernel (Fruchter and Hook, 2002): exact overlaps of shrunken input pixels with grid pixels."""

from typing import NamedTuple

import numpy as np

from burstsharp.arrays import Array, FloatArray
from burstsharp.imaging.compilation import compile_inline, compile_kernel
from burstsharp.imaging.sampling import SampleCoordinates

_MIN_OVERLAP_FRACTION = 1e-4  # of a drop; less is within the rounding error of float32 coordinates
_MIN_EDGE_RISE = 1e-6  # grid pixels; a flatter edge is integrated by the midpoint rule


class DropSums(NamedTuple):
    """Sums over the samples, each (channels, height, width).

    a is a sample's weight times the fraction of its drop that lies in the grid pixel.
    """

    weight: FloatArray
    """The sum of a."""
    weighted_value: FloatArray
    """The sum of a * value."""
    weighted_variance: FloatArray
    """The sum of a^2 * variance."""

    @classmethod
    def allocate(cls, channel_count: int, shape: tuple[int, int]) -> DropSums:
        """Allocate zeroed sums for a grid of `shape`."""
        return cls(*np.zeros((3, channel_count, *shape), np.float32))

    def accumulate(
        self,
        coordinates: SampleCoordinates,
        to_grid: Array,
        drop_size: tuple[float, float],
        values: FloatArray,
        variances: FloatArray,
        weight: FloatArray,
    ) -> None:
        """Add one frame's drops to the sums, in place.

        Args:
            coordinates: The drops' centers on the grid.
            to_grid: 3x3, from the frame's pixels to the grid. Its Jacobian gives each drop's shape.
            drop_size: A drop's width and height, in the frame's pixels.
            values: (rows, columns, depth).
            variances: Of `values`, with the same shape.
            weight: (rows, columns).
        """
        _accumulate_drops(*coordinates, to_grid, *drop_size, values, variances, weight, *self)


@compile_kernel
def _accumulate_drops(
    sample_x: FloatArray,
    sample_y: FloatArray,
    color_index: Array,
    to_grid: Array,
    drop_width: float,
    drop_height: float,
    values: FloatArray,
    variances: FloatArray,
    weight: FloatArray,
    weight_sum: FloatArray,
    value_sum: FloatArray,
    variance_sum: FloatArray,
) -> None:
    """Add each sample's parallelogram to the sums; the kernel of `DropSums.accumulate`."""
    height, width = weight_sum.shape[1:]
    (h00, h01, h02), (h10, h11, h12), (h20, h21, h22) = to_grid[0], to_grid[1], to_grid[2]
    for i in range(sample_x.shape[0]):
        for j in range(sample_x.shape[1]):
            # In these coordinates, grid pixel n spans [n, n + 1].
            x, y = sample_x[i, j] + 0.5, sample_y[i, j] + 0.5
            if not (weight[i, j] > 0 and 0 <= x < width and 0 <= y < height):
                continue
            inverse_depth = 1 / (h20 * j + h21 * i + h22)
            projected_x = (h00 * j + h01 * i + h02) * inverse_depth
            projected_y = (h10 * j + h11 * i + h12) * inverse_depth
            # (ux, uy) and (vx, vy) are half of the drop's two sides.
            u_length, v_length = 0.5 * drop_width * inverse_depth, 0.5 * drop_height * inverse_depth
            ux, uy = (h00 - h20 * projected_x) * u_length, (h10 - h20 * projected_y) * u_length
            vx, vy = (h01 - h21 * projected_x) * v_length, (h11 - h21 * projected_y) * v_length
            inverse_area = 0.25 / (uy * vx - ux * vy)  # signed like the contour integral
            radius_x, radius_y = abs(ux) + abs(vx), abs(uy) + abs(vy)
            for column in range(max(int(x - radius_x), 0), min(int(x + radius_x) + 1, width)):
                first = _clip_edge(x - column - vx, y - vy, ux, uy)
                second = _clip_edge(x - column + ux, y + uy, vx, vy)
                third = _clip_edge(x - column + vx, y + vy, -ux, -uy)
                fourth = _clip_edge(x - column - ux, y - uy, -vx, -vy)
                for row in range(max(int(y - radius_y), 0), min(int(y + radius_y) + 1, height)):
                    fraction = inverse_area * (
                        _integrate_edge(first, row)
                        + _integrate_edge(second, row)
                        + _integrate_edge(third, row)
                        + _integrate_edge(fourth, row)
                    )
                    if fraction < _MIN_OVERLAP_FRACTION:
                        continue
                    share = np.float32(fraction * weight[i, j])
                    for channel in range(values.shape[2]):
                        plane = color_index[i, j] + channel
                        weight_sum[plane, row, column] += share
                        value_sum[plane, row, column] += share * values[i, j, channel]
                        variance_sum[plane, row, column] += share * share * variances[i, j, channel]


@compile_inline
def _clip_edge(x: float, y: float, half_dx: float, half_dy: float) -> tuple[float, float, float]:
    """Clip the edge with midpoint (x, y) to 0 <= x <= 1, and return its signed width and its ends' y."""
    start, stop = min(max(x - half_dx, 0.0), 1.0), min(max(x + half_dx, 0.0), 1.0)
    slope = half_dy / half_dx if start != stop else 0.0
    return stop - start, y + slope * (start - x), y + slope * (stop - x)


@compile_inline
def _integrate_edge(edge: tuple[float, float, float], row: int) -> float:
    """Integrate clip(y - row, 0, 1) dx along a clipped edge.

    By Green's theorem, the sum over a polygon's edges is its signed area inside the pixel.
    """
    width, start, stop = edge[0], edge[1] - row, edge[2] - row
    clipped_start, clipped_stop = min(max(start, 0.0), 1.0), min(max(stop, 0.0), 1.0)
    mean = 0.5 * (clipped_start + clipped_stop)
    if clipped_start == clipped_stop or abs(stop - start) < _MIN_EDGE_RISE:
        return width * mean
    return width * (mean * (clipped_stop - clipped_start) + max(stop, 1.0) - max(start, 1.0)) / (stop - start)
