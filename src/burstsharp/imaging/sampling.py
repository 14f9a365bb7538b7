"""The sampling operator S: bilinear interpolation of the blurred estimate at a frame's pixel positions."""

from typing import NamedTuple

import numpy as np

from burstsharp.arrays import Array, FloatArray
from burstsharp.imaging.compilation import compile_inline, compile_kernel, dispatch_by_device

_MIN_HOMOGENEOUS_W = 1e-3  # keeps the coordinates of points beyond the horizon finite; chosen


class SampleCoordinates(NamedTuple):
    """The position of each of a frame's pixels on the grid. Each array is (rows, columns) of the frame."""

    x: FloatArray
    y: FloatArray
    color_index: Array
    """The first channel that each pixel records: its color in a mosaic, otherwise 0."""

    @classmethod
    def from_homography(
        cls, homography: Array, shape: tuple[int, ...], color_index: Array | None = None
    ) -> SampleCoordinates:
        """Project every pixel of a frame of `shape` through a 3x3 frame-to-grid `homography`.

        The coordinates are allocated on the device of `color_index`, which defaults to zeros on the CPU.
        """
        color_index = np.zeros(shape[:2], np.uint8) if color_index is None else color_index
        x, y = np.empty_like(color_index, np.float32, shape=(2, *shape[:2]))
        write_projected_coordinates(x, y, np.ascontiguousarray(homography / homography[2, 2], np.float32))
        return cls(x, y, color_index)


class Prediction(NamedTuple):
    """Interpolated values and their gradients per grid pixel. Each array is (rows, columns, depth)."""

    value: FloatArray
    gradient_x: FloatArray
    gradient_y: FloatArray


def predict_samples(planes: FloatArray, coordinates: SampleCoordinates, depth: int) -> Prediction:
    """Interpolate `planes` (channels, height, width) and their central differences bilinearly.

    Each sample reads `depth` consecutive channels from its `color_index`. Coordinates are clamped to one
    pixel inside the grid's border.
    """
    out = np.empty((3, *coordinates.x.shape, depth), planes.dtype, like=planes)
    write_prediction(planes, *coordinates, out[0], out[1], out[2])
    return Prediction(*out)


def add_sampling_adjoint(cotangents: Prediction, coordinates: SampleCoordinates, out: FloatArray) -> None:
    """Apply the adjoint of `predict_samples` to `cotangents`, adding to `out` (channels, height, width)."""
    _scatter_cotangents(*cotangents, *coordinates, out)


@compile_inline
def _split_coordinate(position: np.float32, length: int) -> tuple[int, np.float32]:
    """Return the integer and fractional parts of `position`, clamped so central differences stay in range."""
    clamped = min(max(position, np.float32(1)), np.float32(length - 2.01))
    return int(clamped), clamped - np.float32(int(clamped))


@compile_kernel
def _scatter_cotangents(
    value_cotangent: FloatArray,
    gradient_x_cotangent: FloatArray,
    gradient_y_cotangent: FloatArray,
    sample_x: FloatArray,
    sample_y: FloatArray,
    color_index: Array,
    out: FloatArray,
) -> None:
    """Add each sample's three cotangents to `out`, with the weights that `write_prediction` reads with."""
    height, width = out.shape[1:]
    one, half = np.float32(1), np.float32(0.5)
    for i in range(sample_x.shape[0]):
        for j in range(sample_x.shape[1]):
            left, fx = _split_coordinate(sample_x[i, j], width)
            top, fy = _split_coordinate(sample_y[i, j], height)
            for channel in range(value_cotangent.shape[2]):
                plane_index, value = color_index[i, j] + channel, value_cotangent[i, j, channel]
                dx = half * gradient_x_cotangent[i, j, channel]
                dy = half * gradient_y_cotangent[i, j, channel]
                for row, weight_y in ((top, one - fy), (top + 1, fy)):
                    for column, weight_x in ((left, one - fx), (left + 1, fx)):
                        weight = weight_x * weight_y
                        out[plane_index, row, column] += weight * value
                        out[plane_index, row, column + 1] += weight * dx
                        out[plane_index, row, column - 1] -= weight * dx
                        out[plane_index, row + 1, column] += weight * dy
                        out[plane_index, row - 1, column] -= weight * dy


@dispatch_by_device
@compile_kernel
def write_prediction(
    planes: FloatArray,
    sample_x: FloatArray,
    sample_y: FloatArray,
    color_index: Array,
    value: FloatArray,
    gradient_x: FloatArray,
    gradient_y: FloatArray,
) -> None:
    """Write the bilinear samples of `planes` and of their central differences to the last three arguments."""
    height, width = planes.shape[1:]
    flat, one, half = planes.reshape(-1), np.float32(1), np.float32(0.5)
    stride_x, stride_y = np.uint64(1), np.uint64(width)
    for i in range(sample_x.shape[0]):
        for j in range(sample_x.shape[1]):
            left, fx = _split_coordinate(sample_x[i, j], width)
            top, fy = _split_coordinate(sample_y[i, j], height)
            w00, w01, w10, w11 = (one - fx) * (one - fy), fx * (one - fy), (one - fx) * fy, fx * fy
            for channel in range(value.shape[2]):
                upper = np.uint64(((color_index[i, j] + channel) * height + top) * width + left)
                lower = upper + stride_y
                u00, u01, u10, u11 = flat[upper], flat[upper + stride_x], flat[lower], flat[lower + stride_x]
                value[i, j, channel] = w00 * u00 + w01 * u01 + w10 * u10 + w11 * u11
                # Central differences, because the interpolant's derivative is discontinuous at every pixel.
                gradient_x[i, j, channel] = half * (
                    w00 * (u01 - flat[upper - stride_x])
                    + w01 * (flat[upper + stride_x + stride_x] - u00)
                    + w10 * (u11 - flat[lower - stride_x])
                    + w11 * (flat[lower + stride_x + stride_x] - u10)
                )
                gradient_y[i, j, channel] = half * (
                    w00 * (u10 - flat[upper - stride_y])
                    + w01 * (u11 - flat[upper - stride_y + stride_x])
                    + w10 * (flat[lower + stride_y] - u00)
                    + w11 * (flat[lower + stride_y + stride_x] - u01)
                )


@dispatch_by_device
@compile_kernel
def write_projected_coordinates(out_x: FloatArray, out_y: FloatArray, homography: FloatArray) -> None:
    """Write the projection of each point (column, row) through `homography` to `out_x` and `out_y`."""
    (h00, h01, h02), (h10, h11, h12), (h20, h21, h22) = homography[0], homography[1], homography[2]
    for i in range(out_x.shape[0]):
        row = np.float32(i)
        for j in range(out_x.shape[1]):
            column = np.float32(j)
            w = max(h20 * column + h21 * row + h22, np.float32(_MIN_HOMOGENEOUS_W))
            out_x[i, j] = (h00 * column + h01 * row + h02) / w
            out_y[i, j] = (h10 * column + h11 * row + h12) / w
