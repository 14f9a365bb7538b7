"""The floor of each offset class: the variance that two halves of the burst share at fixed sensor positions.

Temporal noise is independent between the halves. The scene is shared wherever it is static, but is absent
from its flattest parts, whereas a sensor's pattern has the same variance everywhere. So the floor is an
upper estimate of a class's variance, and costs a few filters.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from burstsharp.arrays import FloatArray, as_float32
from burstsharp.degradation.sensor.offsets import OffsetClass
from burstsharp.degradation.sensor.views import SensorView, get_central_box, get_cfa_period, sample_evenly
from burstsharp.imaging.intensity_scale import IntensityScale
from burstsharp.imaging.statistics import MAD_TO_SIGMA, compute_finite_median

# All values are chosen.
_MAX_FRAME_COUNT, _MAX_SIDE = 12, 144  # bound the cost
_BLOCK_SIZE, _MIN_BLOCK_COUNT = 12, 4
# Quantiles of the blocks: for the floor, for its spectrum, and for the least that any part shows.
_FLOOR_QUANTILE, _SPECTRUM_QUANTILE, _LOWEST_QUANTILE = 0.3, 0.1, 0.02
_MAX_UNIFORM_RATIO = 2.0  # of the floor to that least value
_MIN_LINE_COUNT = 24
_MIN_LINE_CORRELATION = 0.6  # between the profiles of two disjoint parts of the lines
_WHITENESS_STRIDES = (1, 2, 3)  # no sinusoid has equal second differences at all three
_MAX_WHITE_RATIO = 2.0  # between the floors at those strides
# The autocorrelation of the first differences of white noise at lags 1 to 3, and the deviation from it that
# is accepted: a constant, plus these multiples of 1 / sqrt(line count).
_WHITE_STEP_CORRELATIONS = np.array([-0.5, 0, 0])
_CORRELATION_TOLERANCE, _CORRELATION_ERRORS = 0.1, np.array([0.9, 2.7, 2.7])
_MAX_STEP_Z_SCORE = 3  # larger steps are edges of the scene, and are clipped
_MAX_LINE_SAMPLE_COUNT = 512  # a longer line is subsampled to at least this many pixels


class HalfMeans(NamedTuple):
    """The means of the earlier and the later frames, (height, width, depth), with NaN where unknown."""

    early: FloatArray
    late: FloatArray
    frame_count: int
    cfa_period: int

    @classmethod
    def from_views(cls, views: Sequence[SensorView], intensity_scale: IntensityScale) -> HalfMeans:
        """Average the center of at most 12 of two or more `views`, which must have the same box."""
        box = get_central_box(views[0].box, _MAX_SIDE)
        images = [
            view.crop(box).read_intensities(intensity_scale)
            for view in sample_evenly(views, _MAX_FRAME_COUNT)
        ]
        halves = images[: len(images) // 2], images[len(images) // 2 :]
        early, late = (reduce(np.add, half) / np.float32(len(half)) for half in halves)
        return cls(early, late, len(images), get_cfa_period(views[0].frame))

    def measure_temporal_variance(self) -> float:
        """Measure one frame's noise variance in the flattest blocks, or return 0 if too few are known."""
        difference = self._filter_image(self.early - self.late, OffsetClass.PIXEL, 1)
        early_count = self.frame_count // 2
        variance_gain = 1 / early_count + 1 / (self.frame_count - early_count)
        return _compute_block_quantile(np.square(difference), _FLOOR_QUANTILE) / variance_gain

    def measure_floor(
        self, offset_class: OffsetClass, stride: int = 1, quantile: float = _FLOOR_QUANTILE
    ) -> float:
        """Measure the covariance of the halves' second differences over `stride` CFA periods.

        For white offsets it is their variance at every stride. For pixels, it is that `quantile` of the
        blocks' covariances. It is 0 if too few pixels are known.
        """
        early, late = (self._filter_image(half, offset_class, stride) for half in (self.early, self.late))
        if offset_class is OffsetClass.PIXEL:
            return max(_compute_block_quantile(early * late, quantile), 0)
        return _compute_line_covariance(
            *(np.moveaxis(half, offset_class.value[0], 0) for half in (early, late))
        )

    def is_white_noise(self, offset_class: OffsetClass) -> bool:
        """Return whether the class's floor has a flat spectrum and, for pixels, is uniform over the image.

        A scene's power falls with frequency, as does a lens's response, and a periodic one's has peaks.
        Aliased gravel or foliage can be white, but its contrast varies over the image.
        """
        if offset_class is not OffsetClass.PIXEL:
            plane = (self.early + self.late)[:: self.cfa_period, :: self.cfa_period].mean(2)
            return _has_white_steps(measure_line_steps(plane, offset_class))
        floors = [
            self.measure_floor(offset_class, stride, _SPECTRUM_QUANTILE) for stride in _WHITENESS_STRIDES
        ]
        floor, lowest = (
            self.measure_floor(offset_class),
            self.measure_floor(offset_class, 1, _LOWEST_QUANTILE),
        )
        return max(floors) < _MAX_WHITE_RATIO * min(floors) and floor < _MAX_UNIFORM_RATIO * lowest

    def _filter_image(self, image: FloatArray, offset_class: OffsetClass, stride: int) -> FloatArray:
        """Apply [1, -2, 1] / sqrt(6) along each axis of the class, which keeps white noise's variance."""
        step = stride * self.cfa_period
        for axis in offset_class.value:
            lines = np.moveaxis(image, axis, 0)
            difference = lines[: -2 * step] - 2 * lines[step:-step] + lines[2 * step :]
            image = as_float32(np.moveaxis(difference / 6**0.5, 0, axis))
        return image


def measure_line_steps(plane: FloatArray, offset_class: OffsetClass) -> FloatArray:
    """Measure the median difference between each column or row of `plane` and the next; 0 if unknown."""
    lines = np.moveaxis(plane, offset_class.value[0], 0)
    lines = lines[:, :: max(lines.shape[1] // _MAX_LINE_SAMPLE_COUNT, 1)]
    return np.nan_to_num(compute_finite_median(np.diff(lines, axis=0), 1))


def _has_white_steps(steps: FloatArray) -> bool:
    """Return whether `steps` has the autocorrelation of the first differences of white noise."""
    steps = steps - np.median(steps)
    limit = _MAX_STEP_Z_SCORE * MAD_TO_SIGMA * np.median(np.abs(steps))
    steps = steps.clip(-limit, limit)
    products = np.array([steps[lag:] @ steps[: len(steps) - lag] for lag in range(4)])
    deviations = np.abs(products[1:] / (products[0] + 1e-30) - _WHITE_STEP_CORRELATIONS)
    return bool((deviations < _CORRELATION_TOLERANCE + _CORRELATION_ERRORS / np.sqrt(len(steps))).all())


def _compute_block_quantile(products: FloatArray, quantile: float) -> float:
    """Compute a `quantile` of the block means of (height, width, depth), ignoring NaN.

    Blocks that are constant, such as black borders, or mostly unknown are omitted.
    """
    row_count, column_count = (side // _BLOCK_SIZE for side in products.shape[:2])
    shape = row_count, _BLOCK_SIZE, column_count, _BLOCK_SIZE * products.shape[2]
    blocks = products[: row_count * _BLOCK_SIZE, : column_count * _BLOCK_SIZE].reshape(shape)
    is_known = np.isfinite(blocks)
    sums, counts = (part.sum(1).sum(2) for part in (np.where(is_known, blocks, 0), is_known))
    is_usable = (sums != 0) & (2 * counts > shape[1] * shape[3])
    if is_usable.sum() < _MIN_BLOCK_COUNT:
        return 0.0
    return float(np.quantile(sums[is_usable] / counts[is_usable], quantile))


def _compute_line_covariance(early: FloatArray, late: FloatArray) -> float:
    """Compute the robust covariance of two line profiles, or 0 if they correlate by under 0.6.

    The arrays are (lines, positions, depth). One profile is the median of the first half of each line in
    `early`, and the other that of the second half in `late`, so they share neither pixels nor frames.
    Median absolute values ignore a few lines of the scene, such as a pole or a border.
    """
    middle = early.shape[1] // 2
    if len(early) < _MIN_LINE_COUNT or middle < _BLOCK_SIZE:
        return 0.0
    first, second = (compute_finite_median(part, 1) for part in (early[:, :middle], late[:, middle:]))
    is_known = np.isfinite(first + second)
    if is_known.sum() < _MIN_LINE_COUNT:
        return 0.0
    sum_variance, difference_variance = (
        float(MAD_TO_SIGMA * np.median(np.abs(part[is_known]))) ** 2
        for part in (first + second, first - second)
    )
    covariance = (sum_variance - difference_variance) / 4
    return (
        covariance if covariance > _MIN_LINE_CORRELATION * (sum_variance + difference_variance) / 4 else 0.0
    )
