"""The blur operator B on the high-resolution grid, and its transpose, with zero padding at the border."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from burstsharp.arrays import Array, FloatArray
from burstsharp.imaging.compilation import Integer, compile_kernel, dispatch_by_device
from burstsharp.imaging.psf import decompose_separable
from burstsharp.imaging.simd import load_16, store_vector

_RUN_LENGTH = 48  # outputs that are summed together: three vectors, to hide the latency of an addition
_FREQUENCY_COUNT = 32  # per axis, at which the peak gain is searched; chosen


class Blur(NamedTuple):
    """A per-channel 2-D correlation, stored as a sum of separable filters."""

    channels: Array
    """(filter_count,): the channel that each filter acts on, in ascending order."""
    radii: Array
    """(filter_count, 2): the vertical and horizontal radius of each filter, in grid pixels."""
    taps: FloatArray
    """(filter_count, 2, max_tap_count): the vertical and horizontal taps, zero-padded at the end."""

    @classmethod
    def from_kernels(cls, kernels: Sequence[Array]) -> Blur:
        """Build the operator from one 2-D kernel per channel, by a low-rank separable approximation."""
        filters = [
            (channel, pair) for channel, kernel in enumerate(kernels) for pair in decompose_separable(kernel)
        ]
        radii = np.array([[len(axis_taps) // 2 for axis_taps in pair] for _, pair in filters])
        taps = np.zeros((len(filters), 2, 2 * radii.max() + 1), np.float32)
        for padded_pair, (_, pair) in zip(taps, filters, strict=True):
            for padded_taps, axis_taps in zip(padded_pair, pair, strict=True):
                padded_taps[: len(axis_taps)] = axis_taps
        return cls(np.array([channel for channel, _ in filters]), radii, taps)

    @property
    def has_equal_channels(self) -> bool:
        """Whether every channel has the same filters."""
        first, *others = (self.taps[self.channels == channel] for channel in np.unique(self.channels))
        return all(np.array_equal(first, taps) for taps in others)

    def select_first_channel(self) -> Blur:
        """Return a single-channel operator with only the filters of channel 0."""
        return Blur(*(field[self.channels == 0] for field in self))

    def compute_diagonal_bound(self, density: FloatArray) -> FloatArray:
        """Compute a diagonal D with D >= B' diag(density) B, as (channels, height, width) like `density`.

        D = s |B|' density, where |B| has the absolute taps and s is their sum in each channel. The absolute
        values keep the bound valid for sharpening kernels, which have negative taps.
        """
        blurred_density = self._replace(taps=np.abs(self.taps))(density, transpose=True)
        tap_sums = np.bincount(self.channels, np.abs(self.taps).sum(2).prod(1))
        return blurred_density * tap_sums.astype(np.float32)[:, None, None]

    def normalize_peak_gain(self) -> Blur:
        """Return C = B / max |H|^2 per channel, where H is B's frequency response, so C'B has gain <= 1."""
        taps = self.taps.copy()
        taps[:, 0] /= self._compute_peak_power_gains()[self.channels, None]
        return self._replace(taps=taps)

    def compute_axis_responses(self, axis: int, frequencies: Array) -> Array:
        """Compute each filter's response along `axis` (0 is vertical), as complex (filters, frequencies)."""
        offsets = np.arange(self.taps.shape[2]) - self.radii[:, axis, None]
        phasors = np.exp(2j * np.pi * offsets[..., None] * frequencies)
        return np.asarray((self.taps[:, axis, :, None] * phasors).sum(1))

    def _compute_peak_power_gains(self) -> Array:
        """Compute each channel's maximum squared frequency response, which is 1 unless it sharpens."""
        frequencies = np.fft.fftfreq(_FREQUENCY_COUNT)
        response_y, response_x = (self.compute_axis_responses(axis, frequencies) for axis in range(2))
        channel_masks = [self.channels == channel for channel in np.unique(self.channels)]
        return np.array([np.abs(response_y[mask].T @ response_x[mask]).max() ** 2 for mask in channel_masks])

    def __call__(self, planes: FloatArray, transpose: bool = False) -> FloatArray:
        """Compute B planes, or B' planes if `transpose`, for `planes` of shape (channels, height, width)."""
        return apply_blur(planes, self, -1 if transpose else 1)


@dispatch_by_device
def apply_blur(planes: FloatArray, blur: Blur, tap_direction: int) -> FloatArray:
    """Compute B planes if `tap_direction` is 1, or B' planes if it is -1, as a new array."""
    blurred = np.empty_like(planes)
    add_blurred_rows(planes, *blur, tap_direction, 0, planes.shape[1], np.bool_(True), blurred)
    return blurred


@compile_kernel
def _write_correlation(
    source: FloatArray,
    start: int,
    stride: Integer,
    taps: FloatArray,
    tap_start: Integer,
    tap_stop: int,
    initial: FloatArray,
    initial_start: Integer,
    out: FloatArray,
    out_start: int,
    width: int,
) -> None:
    """Write `width` sums to `out`: those of `initial`, and of each tap times a run of `source`.

    The run of tap `tap_start` begins at `start`, and each further one `stride` elements later. All indices
    are flat. `initial` may be the same elements as `out`.
    """
    if width < _RUN_LENGTH:
        for j in range(width):
            total = initial[initial_start + j]
            for t in range(tap_start, tap_stop):
                total += taps[t] * source[start + (t - tap_start) * stride + j]
            out[out_start + j] = total
        return
    # The last run overlaps its predecessor, so its initial values are read before those are overwritten.
    last = width - _RUN_LENGTH
    index = initial_start + last
    last0, last1, last2 = load_16(initial, index), load_16(initial, index + 16), load_16(initial, index + 32)
    for column in range(0, width, _RUN_LENGTH):
        if column < last:
            index = initial_start + column
            s0, s1, s2 = load_16(initial, index), load_16(initial, index + 16), load_16(initial, index + 32)
        else:
            s0, s1, s2, column = last0, last1, last2, last
        source_index: Integer = start + column
        for t in range(tap_start, tap_stop):
            tap = taps[np.uint64(t)]
            s0 = s0 + tap * load_16(source, source_index)
            s1 = s1 + tap * load_16(source, source_index + 16)
            s2 = s2 + tap * load_16(source, source_index + 32)
            source_index += stride
        store_vector(out, out_start + column, s0)
        store_vector(out, out_start + column + 16, s1)
        store_vector(out, out_start + column + 32, s2)


@compile_kernel
def add_blurred_rows(
    planes: FloatArray,
    channels: Array,
    radii: Array,
    taps: FloatArray,
    tap_direction: Integer,
    row_start: int,
    row_stop: int,
    overwrite: bool | np.bool_,
    out: FloatArray,
) -> None:
    """Add rows [row_start, row_stop) of B planes to `out`, or of B' planes if `tap_direction` is -1.

    `channels`, `radii` and `taps` are the fields of a `Blur`. With `overwrite`, those rows of `out` are
    zeroed first. `planes` and `out` are (channels, height, width).
    """
    height, width = planes.shape[1:]
    padding = taps.shape[2] // 2
    padded_row, zeros = np.zeros(width + 2 * padding, planes.dtype), np.zeros(width, planes.dtype)
    source, target, zero, one = planes.reshape(-1), out.reshape(-1), np.int64(0), np.int64(1)
    for index in range(len(channels)):
        radius_y, radius_x = radii[index, 0], radii[index, 1]
        taps_y = taps[index, 0, : 2 * radius_y + 1][::tap_direction].copy()
        taps_x = taps[index, 1, : 2 * radius_x + 1][::tap_direction].copy()
        should_clear = overwrite and (index == 0 or channels[index] != channels[index - 1])
        initial = zeros if should_clear else target
        for row in range(row_start, row_stop):
            above, below = min(radius_y, row), min(radius_y, height - 1 - row)
            start = (channels[index] * height + row) * width
            first_tap, tap_stop = radius_y - above, radius_y + below + 1
            _write_correlation(
                source,
                start - above * width,
                width,
                taps_y,
                first_tap,
                tap_stop,
                zeros,
                zero,
                padded_row,
                padding,
                width,
            )
            initial_start, row_offset = zero if should_clear else start, padding - radius_x
            _write_correlation(
                padded_row,
                row_offset,
                one,
                taps_x,
                zero,
                len(taps_x),
                initial,
                initial_start,
                target,
                start,
                width,
            )
