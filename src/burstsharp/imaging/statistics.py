"""Robust statistics over stacks of images with missing values."""

from functools import cache

import numpy as np

from burstsharp.arrays import FloatArray

MAD_TO_SIGMA = 1.4826
"""The sigma of a normal distribution per unit of median absolute deviation: 1 / Phi^-1(3/4)."""

_MAX_NETWORK_LENGTH, _MIN_NETWORK_SLICE_SIZE = 24, 1000  # where a sorting network beats np.sort; tuned


def compute_finite_median(values: FloatArray, axis: int) -> FloatArray:
    """Compute the median along `axis`, ignoring NaN, as `np.nanmedian` does but faster and silently."""
    slices = np.moveaxis(values, axis, 0)
    is_short = len(slices) <= _MAX_NETWORK_LENGTH and slices[:1].size >= _MIN_NETWORK_SLICE_SIZE
    ordered = _sort_by_network(slices) if is_short else np.sort(slices, 0)
    counts = np.isfinite(slices).sum(0, np.int32, keepdims=True)
    lower, upper = (
        np.take_along_axis(ordered, index, 0) for index in (np.maximum(counts - 1, 0) // 2, counts // 2)
    )
    return np.asarray((lower[0] + upper[0]) / 2, np.float32)


def _sort_by_network(slices: FloatArray) -> FloatArray:
    """Sort along axis 0, with NaN last, by Batcher's odd-even merge sort on whole slices."""
    ordered, scratch = slices.copy(), np.empty_like(slices[0])
    for first, second in _list_comparators(len(slices)):
        np.fmin(ordered[first], ordered[second], out=scratch)
        np.maximum(ordered[first], ordered[second], out=ordered[second])
        ordered[first] = scratch
    return ordered


@cache
def _list_comparators(length: int) -> list[tuple[int, int]]:
    """List the pairs of indices that the sorting network for `length` elements compares, in order."""
    return [
        (index, index + distance)
        for level in range((length - 1).bit_length())
        for distance in (2**power for power in range(level, -1, -1))
        for start in range(distance % 2**level, length - distance, 2 * distance)
        for index in range(start, min(start + distance, length - distance))
        if index >> level + 1 == index + distance >> level + 1
    ]
