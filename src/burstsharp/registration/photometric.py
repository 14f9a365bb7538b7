"""Photometric registration: the gain and offset, or tone curve, between a frame and the reference."""

from typing import NamedTuple

import cv2
import numpy as np

from burstsharp.arrays import Array, FloatArray
from burstsharp.imaging.filters import blur_gaussian
from burstsharp.imaging.preview import average_channels
from burstsharp.registration.pyramid import RegistrationImage

# All values are tuned. Lengths are in pixels of the registration image.
_MIN_SAMPLE_COUNT, _MAX_SAMPLE_COUNT = 16, 20_000
_PREFILTER_SIGMA = 1.2
_SATURATED_FRACTION = 0.95  # of the saturation level
_SATURATION_DILATION_SIZE = 9
_IRLS_ITERATIONS = 6
_OUTLIER_FACTOR = 4  # times a typical absolute error
_CONTRAST_TOLERANCE = 0.05  # of a value's distance from the mean

_KNOT_COUNT, _MIN_SAMPLES_PER_KNOT = 33, 20
_CURVE_QUANTILES = np.linspace(0.002, 0.998, 200)
_MIN_CURVE_RANGE = 1e-4  # normalized intensity
_NEGLIGIBLE_ERROR_FRACTION = 0.5  # of the noise sigma; a smaller median error needs no curve
_CURVE_INLIER_QUANTILE = 0.6  # of the linear fit's errors; the typical error for `_OUTLIER_FACTOR`
_MAX_CURVE_ERROR_RATIO = 0.6  # to the linear fit's median error


class ToneCurve(NamedTuple):
    """For each channel, a nondecreasing, piecewise linear map from a frame's values to the reference's."""

    source: Array
    """(channels, knots): the frame's values."""
    target: Array
    """(channels, knots): the reference's values."""

    def apply(self, values: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Map (height, width, channels) `values` through the curve, and compute their loss of precision.

        Returns:
            The mapped values, and the (height, width) factor on their precision: 1 / max(slope, 1)^2, with
            the slope of the steepest channel.
        """
        max_slope = np.zeros(values.shape[:2], np.float32)
        for channel, (source, target) in enumerate(zip(self.source, self.target, strict=True)):
            slopes = np.interp(values[..., channel], source, np.gradient(target, source))
            max_slope = np.maximum(max_slope, slopes.astype(np.float32))
        # The factor is at most 1, so that a fitted curve never makes a frame outweigh the reference.
        return self.map_values(values), np.reciprocal(np.square(np.maximum(max_slope, np.float32(1))))

    def map_values(self, values: FloatArray) -> FloatArray:
        """Map `values`, (..., channels), through the curve, which is extrapolated linearly."""
        mapped = np.empty_like(values)
        for channel, (source, target) in enumerate(zip(self.source, self.target, strict=True)):
            plane = values[..., channel]
            slopes = np.diff(target) / np.diff(source)
            above, below = np.maximum(plane - source[-1], 0), np.minimum(plane - source[0], 0)
            extrapolation = above * slopes[-1] + below * slopes[0]
            mapped[..., channel] = np.interp(plane, source, target) + extrapolation
        return mapped


class PhotometricModel(NamedTuple):
    """A frame's values as gain * reference + offset, in normalized intensity. `curve` overrides both."""

    gain: float = 1.0
    offset: float = 0.0
    curve: ToneCurve | None = None

    def apply_inverse(self, values: FloatArray) -> FloatArray:
        """Map a frame's `values` to the reference's exposure: by `curve`, or as (values - offset) / gain."""
        if self.curve is not None:
            return self.curve.map_values(values)
        return (values - np.float32(self.offset)) / np.float32(self.gain)


def fit_photometric_model(
    aligned: RegistrationImage, reference: RegistrationImage, saturation_level: float, allows_curve: bool
) -> PhotometricModel:
    """Fit a frame's gain and offset against the reference, and a tone curve if that fits far better.

    Args:
        aligned: The frame, warped onto the reference's pixels.
        reference: The reference's image.
        saturation_level: The value at which either image clips. The gain and offset ignore pixels near such
            values, and are 1 and 0 if too few remain.
        allows_curve: The frames may have been tone mapped differently, as a camera does for RGB photographs.
    """
    stride = int(np.sqrt(reference.box.area / _MAX_SAMPLE_COUNT)) + 1
    overlap = (aligned.valid * reference.valid)[::stride, ::stride] > 0
    frame_values, reference_values = (
        _select_pixels(blur_gaussian(image.color, _PREFILTER_SIGMA)[::stride, ::stride], overlap)
        for image in (aligned, reference)
    )
    is_saturated = np.maximum(aligned.color, reference.color) >= _SATURATED_FRACTION * saturation_level
    # Demosaicing and blurring spread a clipped sample's error to its neighbors.
    footprint = np.ones((_SATURATION_DILATION_SIZE, _SATURATION_DILATION_SIZE))
    is_near_saturated = cv2.dilate(average_channels(is_saturated.astype(np.float32)), footprint) > 0
    is_unclipped = ~is_near_saturated[::stride, ::stride][overlap]
    if is_unclipped.sum() < _MIN_SAMPLE_COUNT:
        return PhotometricModel()
    linear_model = _fit_gain_and_offset(
        average_channels(frame_values)[is_unclipped], average_channels(reference_values)[is_unclipped]
    )
    if not allows_curve or len(frame_values) < _MIN_SAMPLES_PER_KNOT * _KNOT_COUNT:
        return linear_model
    linear_errors = average_channels(np.abs(linear_model.apply_inverse(frame_values) - reference_values))
    median_error, typical_error = _compute_quantiles(linear_errors, np.array([0.5, _CURVE_INLIER_QUANTILE]))
    if median_error <= _NEGLIGIBLE_ERROR_FRACTION * reference.noise_sigma:
        return linear_model
    is_inlier = linear_errors < _OUTLIER_FACTOR * typical_error
    curve = _fit_tone_curve(
        _select_pixels(frame_values, is_inlier), _select_pixels(reference_values, is_inlier)
    )
    if curve is None:
        return linear_model
    curve_errors = average_channels(np.abs(curve.map_values(frame_values) - reference_values))
    if _compute_quantiles(curve_errors, 0.5) < _MAX_CURVE_ERROR_RATIO * median_error:
        return linear_model._replace(curve=curve)
    return linear_model


def _select_pixels(image: FloatArray, mask: Array) -> FloatArray:
    """Return `image[mask]`, (count, channels). NumPy's boolean indexing is slow with a short last axis."""
    return image.reshape(-1, image.shape[-1]).compress(mask.ravel(), 0)


def _fit_gain_and_offset(frame_values: Array, reference_values: Array) -> PhotometricModel:
    """Fit frame = gain * reference + offset to (samples,) arrays by matching their means and variances.

    Blur and noise bias this far less than they do a regression. Outliers get Cauchy weights, iteratively.
    """
    values, weights = np.array([frame_values, reference_values], float), np.ones(len(frame_values))
    gain, offset = 1.0, 0.0
    for _ in range(_IRLS_ITERATIONS):
        weights /= weights.sum()
        frame_mean, reference_mean = means = values @ weights
        deviations = values - means[:, None]
        frame_variance, reference_variance = np.square(deviations) @ weights
        gain = float(np.sqrt((frame_variance + 1e-10) / (reference_variance + 1e-10)))
        offset = float(frame_mean - gain * reference_mean)
        errors = np.abs(deviations[0] - gain * deviations[1])
        # The contrast term keeps a small bright subject in the fit when most of the image is empty.
        contrast = np.abs(deviations[0])
        tolerance = _OUTLIER_FACTOR * _compute_quantiles(errors, 0.5) + _CONTRAST_TOLERANCE * contrast + 1e-9
        weights = 1 / (1 + (errors / tolerance) ** 2)
    return PhotometricModel(gain, offset)


def _compute_quantiles(values: Array, fractions: Array | float) -> Array:
    """Compute `np.quantile(values, fractions)` of a 1-D array by one sort, which is several times faster."""
    positions = np.multiply(fractions, len(values) - 1)
    ordered, lower_indices = np.sort(values), positions.astype(int)
    lower, upper = ordered[lower_indices], ordered[np.ceil(positions).astype(int)]
    return np.asarray(lower + (positions - lower_indices) * (upper - lower))


def _fit_tone_curve(frame_values: Array, reference_values: Array) -> ToneCurve | None:
    """Fit a curve that matches the quantiles of two (samples, channels) arrays, or None if a channel is flat.

    The knots are evenly spaced in the frame's values.
    """
    sources, targets = (
        np.array([_compute_quantiles(channel, _CURVE_QUANTILES) for channel in values.T])
        for values in (frame_values, reference_values)
    )
    if np.ptp(sources, axis=1).min() < _MIN_CURVE_RANGE:
        return None
    knots = np.linspace(sources[:, 0], sources[:, -1], _KNOT_COUNT).T
    knot_targets = [np.interp(*channel) for channel in zip(knots, sources, targets, strict=True)]
    return ToneCurve(knots, np.array(knot_targets))
