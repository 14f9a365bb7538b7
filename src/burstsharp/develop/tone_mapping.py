"""Tone mapping of a bracket's radiance to a display, with a gain that follows the edges of the scene.

A local Laplacian filter (Paris et al., 2011) compresses the large steps of log luminance on a thumbnail, and
leaves small ones. Unlike a blurred gain, it makes no halo. A guided filter (He et al., 2010) then expresses
the log gain as a locally linear function of log luminance, so that it has the edges of the full image.
"""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from burstsharp.arrays import Array, FloatArray, as_float32
from burstsharp.develop.camera import encode_bt709
from burstsharp.develop.color import compress_highlights
from burstsharp.imaging.filters import blur_gaussian, downsample_pyramid, resize_bilinear
from burstsharp.imaging.preview import average_channels

# All values are chosen. Log luminance is in stops.
THUMBNAIL_SIDE = 640
"""The longer side, in pixels, of the image on which the gain is computed."""
_RANGE_QUANTILES, _DISPLAY_RANGE_STOPS = (0.03, 0.99), 4.75
_HIGHLIGHT_STOPS, _MAX_HIGHLIGHT_STOPS = 1.5, 2.75  # the target of the edge compression, and the final limit
_DETAIL_STOPS, _MIN_EDGE_SLOPE = 1.0, 0.15  # a step is compressed beyond that size, by at most that factor
_GUIDE_SIGMA, _GUIDE_VARIANCE = 1.5, 0.05  # thumbnail pixels, and squared stops that count as texture
_MEDIAN_LUMINANCE, _MAX_HIGHLIGHT_LUMINANCE = 0.24, 1.1  # of display white
_MAX_BRIGHTENING = 2.0  # relative to the brightest frame, so that a night stays dark
_FLOOR_FRACTION = 0.004  # of the brightest frame's white; darker pixels share one gain
_SATURATION = 0.85  # at lower contrast, the same colors look oversaturated (Mantiuk et al., 2009)
_CLIPPED_RANGE = (0.6, 0.9)  # of the darkest frame's white, over which a pixel fades to white
_KNEE, _WHITE_LEVEL = 0.6, 1.6  # of display white: the range that the shoulder compresses


@dataclass(frozen=True, eq=False)
class ToneMap:
    """A display transform whose log gain at a position is slope * log luminance + intercept."""

    coefficients: FloatArray
    """(rows, columns, 2): the slope and the intercept at the centers of equal cells of the image."""
    floor: float
    """The radiance that is added to the luminance before its logarithm."""
    peak: float
    """The radiance at which the darkest frame clips."""
    convert_to_linear: Callable[[Array, Array | None], Array]
    """Maps values and their lens-shading gains to the display's linear RGB or gray."""

    @classmethod
    def from_thumbnail(
        cls,
        linear: Array,
        radiance_range: tuple[float, float],
        convert_to_linear: Callable[[Array, Array | None], Array],
    ) -> ToneMap:
        """Fit the gain to a thumbnail's `linear` light, (height, width, channels).

        `radiance_range` holds the white levels of the brightest and of the darkest frame.
        """
        floor = _FLOOR_FRACTION * radiance_range[0]
        stops = _compute_log_luminance(linear, floor)
        compressed = _compress_edges(
            stops, max(_compute_range_ratio(stops, _HIGHLIGHT_STOPS), _MIN_EDGE_SLOPE)
        )
        compressed *= _compute_range_ratio(compressed, _MAX_HIGHLIGHT_STOPS)
        compressed += min(
            np.log2(_MEDIAN_LUMINANCE) - np.median(compressed),
            np.log2(_MAX_HIGHLIGHT_LUMINANCE) - np.quantile(compressed, _RANGE_QUANTILES[1]),
        )
        log_gain = np.minimum(compressed - stops, np.log2(_MAX_BRIGHTENING / radiance_range[0]))
        return cls(_fit_local_lines(stops, as_float32(log_gain)), floor, radiance_range[1], convert_to_linear)

    def __call__(self, values: Array, shading_gains: Array | None) -> Array:
        """Map a whole image, (height, width, channels), to display values in [0, 1]."""
        return self.map_rows(values, shading_gains, 0, len(values))

    def map_rows(self, values: Array, shading_gains: Array | None, first_row: int, height: int) -> Array:
        """Map the rows from `first_row` on of an image of `height` rows."""
        row_count, column_count = self.coefficients.shape[:2]
        x_step, y_step = column_count / values.shape[1], row_count / height
        to_cells = np.array([[x_step, 0, x_step / 2 - 0.5], [0, y_step, (first_row + 0.5) * y_step - 0.5]])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        lines = cv2.warpAffine(
            self.coefficients, to_cells, values.shape[1::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE
        )
        linear = np.maximum(self.convert_to_linear(values, shading_gains), 0)
        gain = np.exp2(lines[..., 0] * _compute_log_luminance(linear, self.floor) + lines[..., 1])
        colors = _SATURATION * linear + (1 - _SATURATION) * average_channels(linear)[..., None]
        encoded = encode_bt709(compress_highlights(colors * gain[..., None], _KNEE, _WHITE_LEVEL))
        # What even the darkest frame clips has no detail, and would look dull in gray.
        whiteness = np.interp(
            np.minimum.reduce(list(np.moveaxis(linear, 2, 0))) / self.peak, _CLIPPED_RANGE, (0, 1)
        )
        return as_float32(encoded + (1 - encoded) * as_float32(whiteness)[..., None])


def _compute_log_luminance(linear: Array, floor: float) -> FloatArray:
    """Compute log2(mean of the channels + floor), (height, width)."""
    return as_float32(np.log2(np.maximum(average_channels(linear), 0) + np.float32(floor)))


def _compute_range_ratio(stops: FloatArray, max_highlight_stops: float) -> float:
    """Compute the factor, at most 1, that fits `stops` into the display's range and its highlights' limit.

    The highlights are measured from the median.
    """
    low, high = np.quantile(stops, _RANGE_QUANTILES)
    return 1 / float(
        max(1, (high - low) / _DISPLAY_RANGE_STOPS, (high - np.median(stops)) / max_highlight_stops)
    )


def _compress_edges(stops: FloatArray, edge_slope: float) -> FloatArray:
    """Apply the local Laplacian filter that multiplies the part of a step beyond 1 stop by `edge_slope`.

    The remapping is sampled at one level per stop, and interpolated between them (Aubry et al., 2014).
    """
    gaussian = _build_gaussian_pyramid(stops)
    bands = [np.zeros_like(level) for level in gaussian[:-1]]
    for center in range(int(np.floor(stops.min())), int(np.ceil(stops.max())) + 1):
        steps = stops - np.float32(center)
        remapped = _build_gaussian_pyramid(
            edge_slope * steps + (1 - edge_slope) * steps.clip(-_DETAIL_STOPS, _DETAIL_STOPS)
        )
        for band, level, fine, coarse in zip(bands, gaussian, remapped, remapped[1:], strict=False):
            band += np.maximum(1 - np.abs(level - center), 0) * (fine - _upsample_level(coarse, fine))
    output = gaussian[-1]
    for band in bands[::-1]:
        output = band + _upsample_level(output, band)
    return output


def _build_gaussian_pyramid(plane: FloatArray) -> list[FloatArray]:
    """List `plane` and its successive halvings, down to one pixel."""
    return [plane] if plane.size == 1 else [plane, *_build_gaussian_pyramid(downsample_pyramid(plane))]


def _upsample_level(coarse: FloatArray, fine: FloatArray) -> FloatArray:
    """Expand a pyramid level to the shape of the next finer one."""
    if min(coarse.shape) < 2:
        return resize_bilinear(coarse, fine.shape)
    return np.asarray(cv2.pyrUp(coarse, dstsize=fine.shape[::-1]), np.float32)


def _fit_local_lines(guide: FloatArray, target: FloatArray) -> FloatArray:
    """Fit target = slope * guide + intercept around each pixel, by ridge regression: (height, width, 2)."""
    guide_mean, target_mean, guide_square, product = (
        blur_gaussian(plane, _GUIDE_SIGMA) for plane in (guide, target, guide * guide, guide * target)
    )
    slope = (product - guide_mean * target_mean) / (guide_square - guide_mean**2 + _GUIDE_VARIANCE)
    return blur_gaussian(np.dstack([slope, target_mean - slope * guide_mean]), _GUIDE_SIGMA)
