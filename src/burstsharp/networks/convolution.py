"""Linear layers and 3x3 convolutions on the CPU, for features of shape (height, width, channels).

The convolution is Winograd's F(4x4, 3x3) (Lavin and Gray, 2016): 36 products for a block of 4x4 outputs
instead of 144. onnxruntime has no such kernel. A channel count must be a multiple of `LANE_COUNT`, except
for the input of a `Linear`.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from burstsharp import parallel
from burstsharp.arrays import Array, FloatArray
from burstsharp.imaging.compilation import Integer, compile_kernel
from burstsharp.imaging.simd import load_16, store_vector, take_maximum

LANE_COUNT = 16
_ROW_GROUP_SIZE = 6  # of the matrix product: six vectors of sums fill 12 of AVX2's 16 registers
_BATCH_SIZE = 24  # blocks or rows that are multiplied together, so that they stay in the cache; tuned
_MIN_BAND_SIZE = 50_000  # output elements, below which a thread's overhead exceeds its gain; chosen
_LOWEST_FLOAT = np.finfo(np.float32).min  # the kernels' fast math allows no infinity
_WEIGHT_TRANSFORM = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24


def pad_channels(array: Array, *axes: int) -> FloatArray:
    """Append zeros along each of `axes`, up to a multiple of `LANE_COUNT`."""
    widths = [(0, -length % LANE_COUNT * (axis in axes)) for axis, length in enumerate(array.shape)]
    return np.pad(array.astype(np.float32), widths)


def _pack_weights(matrices: Array) -> FloatArray:
    """Reorder (count, outputs, inputs) to (count, outputs / 16, inputs, 16), as the product reads them."""
    count, _, input_count = matrices.shape
    grouped = pad_channels(matrices, 1).reshape(count, -1, LANE_COUNT, input_count)
    return np.ascontiguousarray(grouped.swapaxes(2, 3))


def _run_in_bands(function: Callable[[int, int], None], item_count: int, output_size: int) -> None:
    """Call `function(start, stop)` on consecutive ranges of `item_count` items, one for each thread."""
    band_count = max(1, min(parallel.get_worker_count(), output_size // _MIN_BAND_SIZE))
    boundaries = [item_count * index // band_count for index in range(band_count + 1)]
    parallel.map_parallel(lambda band: function(*band), pairwise(boundaries))


def _prepare_output(
    features: FloatArray, weights: FloatArray, bias: FloatArray, out: FloatArray | None
) -> FloatArray:
    """Return `out` or a new array, after checking the shapes, since the kernels check no index."""
    shape = *features.shape[:2], len(bias)
    out = np.empty(shape, np.float32) if out is None else out
    if out.shape != shape or weights.shape[-3:-1] != (len(bias) // LANE_COUNT, features.shape[2]):
        raise ValueError(f"weights of shape {weights.shape} do not map {features.shape} to {out.shape}")
    return out


class Linear:
    """The map x -> weight x + bias at each position. The outputs are padded with zeros."""

    def __init__(self, weight: Array, bias: Array | None = None) -> None:
        """Store `weight`, (outputs, inputs), and `bias`, (outputs,)."""
        self._weights = _pack_weights(weight[None])[0]
        self._bias = pad_channels(np.zeros(len(weight)) if bias is None else bias, 0)

    def __call__(self, features: FloatArray, out: FloatArray | None = None) -> FloatArray:
        """Return the map of `features`. If `out` is given, it is added to that, in place."""
        target, accumulates = _prepare_output(features, self._weights, self._bias, out), out is not None
        arguments = features.reshape(-1), self._weights, self._bias, accumulates, target.reshape(-1)
        _run_in_bands(lambda *band: _apply_linear(*arguments, *band), target[..., 0].size, target.size)
        return target


class Convolution:
    """A 3x3 correlation with zero padding at the border."""

    def __init__(self, weight: Array, bias: Array) -> None:
        """Store `weight`, (outputs, inputs, 3, 3), and `bias`, (outputs,)."""
        padded, transform = pad_channels(weight, 1), _WEIGHT_TRANSFORM.astype(np.float32)
        transformed = np.tensordot(
            np.kron(transform, transform), padded.reshape(*padded.shape[:2], 9), (1, 2)
        )
        self._weights, self._bias = _pack_weights(transformed), pad_channels(bias, 0)

    def __call__(
        self, features: FloatArray, out: FloatArray | None = None, *, applies_relu: bool = False
    ) -> FloatArray:
        """Return the correlation of `features`. If `out` is given, it is added to that, in place."""
        target, accumulates = _prepare_output(features, self._weights, self._bias, out), out is not None
        (height, width, _), lower_bound = features.shape, np.float32(0 if applies_relu else _LOWEST_FLOAT)
        arguments = features, self._weights, self._bias, lower_bound, accumulates, target
        block_count = -(-height // 4) * -(-width // 4)
        _run_in_bands(lambda *band: _convolve_blocks(*arguments, *band), block_count, target.size)
        return target


@compile_kernel
def _multiply_rows(
    rows: FloatArray,
    row_stride: int,
    row_count: int,
    weights: FloatArray,
    bias: FloatArray,
    accumulates: bool | np.bool_,
    out: FloatArray,
    out_stride: int,
) -> None:
    """Write or add weights x + bias to `out` for each row x. `rows` and `out` are flat."""
    group_count, input_count, _ = weights.shape
    for group in range(group_count):
        channel = group * LANE_COUNT
        for first in range(0, row_count, _ROW_GROUP_SIZE):
            # An incomplete group repeats the last row.
            last = row_count - 1
            r0, r1, r2 = first, min(first + 1, last), min(first + 2, last)
            r3, r4, r5 = min(first + 3, last), min(first + 4, last), min(first + 5, last)
            s0 = s1 = s2 = s3 = s4 = s5 = load_16(bias, channel)
            if accumulates:
                s0 = s0 + load_16(out, r0 * out_stride + channel)
                s1 = s1 + load_16(out, r1 * out_stride + channel)
                s2 = s2 + load_16(out, r2 * out_stride + channel)
                s3 = s3 + load_16(out, r3 * out_stride + channel)
                s4 = s4 + load_16(out, r4 * out_stride + channel)
                s5 = s5 + load_16(out, r5 * out_stride + channel)
            for k in range(input_count):
                weight = load_16(weights, (group * input_count + k) * LANE_COUNT)
                s0 = s0 + weight * rows[np.uint64(r0 * row_stride + k)]
                s1 = s1 + weight * rows[np.uint64(r1 * row_stride + k)]
                s2 = s2 + weight * rows[np.uint64(r2 * row_stride + k)]
                s3 = s3 + weight * rows[np.uint64(r3 * row_stride + k)]
                s4 = s4 + weight * rows[np.uint64(r4 * row_stride + k)]
                s5 = s5 + weight * rows[np.uint64(r5 * row_stride + k)]
            store_vector(out, r0 * out_stride + channel, s0)
            store_vector(out, r1 * out_stride + channel, s1)
            store_vector(out, r2 * out_stride + channel, s2)
            store_vector(out, r3 * out_stride + channel, s3)
            store_vector(out, r4 * out_stride + channel, s4)
            store_vector(out, r5 * out_stride + channel, s5)


@compile_kernel
def _apply_linear(
    rows: FloatArray,
    weights: FloatArray,
    bias: FloatArray,
    accumulates: bool,
    out: FloatArray,
    row_start: int,
    row_stop: int,
) -> None:
    """Apply `_multiply_rows` to rows [row_start, row_stop), one batch at a time."""
    input_count, output_count = weights.shape[1], len(bias)
    for start in range(row_start, row_stop, _BATCH_SIZE):
        source, target = rows[start * input_count :], out[start * output_count :]
        row_count = min(_BATCH_SIZE, row_stop - start)
        _multiply_rows(source, input_count, row_count, weights, bias, accumulates, target, output_count)


@compile_kernel
def _transform_inputs(
    source: FloatArray, start: Integer, length: int, out: FloatArray, out_start: Integer
) -> None:
    """Multiply six consecutive rows of `length` elements by Winograd's input matrix B'."""
    for index in range(0, length, LANE_COUNT):
        i, o = start + index, out_start + index
        d1, d2 = load_16(source, i + length), load_16(source, i + 2 * length)
        d3, d4 = load_16(source, i + 3 * length), load_16(source, i + 4 * length)
        store_vector(out, o, 4 * load_16(source, i) - 5 * d2 + d4)
        store_vector(out, o + 5 * length, 4 * d1 - 5 * d3 + load_16(source, i + 5 * length))
        even, odd = d4 - 4 * d2, d3 - 4 * d1
        store_vector(out, o + length, even + odd)
        store_vector(out, o + 2 * length, even - odd)
        even, odd = d4 - d2, 2 * (d3 - d1)
        store_vector(out, o + 3 * length, even + odd)
        store_vector(out, o + 4 * length, even - odd)


@compile_kernel
def _transform_products(
    source: FloatArray, start: Integer, length: int, out: FloatArray, out_start: Integer
) -> None:
    """Multiply six consecutive rows of `length` elements by Winograd's output matrix A', giving four."""
    for index in range(0, length, LANE_COUNT):
        i, o = start + index, out_start + index
        m1, m2 = load_16(source, i + length), load_16(source, i + 2 * length)
        m3, m4 = load_16(source, i + 3 * length), load_16(source, i + 4 * length)
        near_sum, near_difference, far_sum, far_difference = m1 + m2, m1 - m2, m3 + m4, m3 - m4
        store_vector(out, o, load_16(source, i) + near_sum + far_sum)
        store_vector(out, o + length, near_difference + 2 * far_difference)
        store_vector(out, o + 2 * length, near_sum + 4 * far_sum)
        store_vector(
            out, o + 3 * length, near_difference + 8 * far_difference + load_16(source, i + 5 * length)
        )


@compile_kernel
def _convolve_blocks(
    features: FloatArray,
    weights: FloatArray,
    bias: FloatArray,
    lower_bound: np.float32,
    accumulates: bool,
    out: FloatArray,
    block_start: int,
    block_stop: int,
) -> None:
    """Write or add max(correlation + bias, lower_bound) to a range of `out`'s 4x4 blocks, in row order."""
    height, width, input_count = features.shape
    output_count, column_count = len(bias), (width + 3) // 4
    block_size = 36 * max(input_count, output_count) + LANE_COUNT  # the padding avoids cache set conflicts
    block, half_transformed = np.empty(block_size, np.float32), np.empty(block_size, np.float32)
    inputs = np.empty(_BATCH_SIZE * block_size, np.float32)
    products, zeros = np.empty(_BATCH_SIZE * block_size, np.float32), np.zeros(block_size, np.float32)
    for start in range(block_start, block_stop, _BATCH_SIZE):
        count = min(_BATCH_SIZE, block_stop - start)
        for index in range(count):
            top, left = (start + index) // column_count * 4 - 1, (start + index) % column_count * 4 - 1
            for i in range(6):
                for j in range(6):
                    is_inside = 0 <= top + i < height and 0 <= left + j < width
                    source = ((top + i) * width + left + j) * input_count
                    for c in range(0, input_count, LANE_COUNT):
                        value = load_16(features, source + c) if is_inside else load_16(zeros, c)
                        store_vector(block, (6 * i + j) * input_count + c, value)
            _transform_inputs(block, np.int64(0), 6 * input_count, half_transformed, np.int64(0))
            for offset in range(0, 36 * input_count, 6 * input_count):
                _transform_inputs(half_transformed, offset, input_count, inputs, index * block_size + offset)
        for k in range(36):
            rows, target = inputs[k * input_count :], products[k * output_count :]
            _multiply_rows(rows, block_size, count, weights[k], zeros, np.bool_(False), target, block_size)
        for index in range(count):
            top, left = (start + index) // column_count * 4, (start + index) % column_count * 4
            _transform_products(products, index * block_size, 6 * output_count, half_transformed, np.int64(0))
            for i in range(min(4, height - top)):
                _transform_products(half_transformed, 6 * i * output_count, output_count, block, np.int64(0))
                for j in range(min(4, width - left)):
                    destination = ((top + i) * width + left + j) * output_count
                    for c in range(0, output_count, LANE_COUNT):
                        value = take_maximum(
                            load_16(block, j * output_count + c) + load_16(bias, c), lower_bound
                        )
                        store_vector(
                            out,
                            destination + c,
                            value + load_16(out, destination + c) if accumulates else value,
                        )
