"""Detection of an exposure bracket, and registration of its frames in the order of their exposures.

The darkest and the brightest frame may share no detail, but each resembles the next exposure.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from burstsharp import parallel
from burstsharp.arrays import Array, FloatArray, as_float32
from burstsharp.develop.color import decode_srgb
from burstsharp.frames import BurstMetadata, Frame
from burstsharp.geometry import Box
from burstsharp.imaging.filters import blur_gaussian, dilate_square
from burstsharp.imaging.intensity_scale import IntensityScale
from burstsharp.imaging.preview import average_channels, render_preview
from burstsharp.pipeline.bracket.response import ValuePairs
from burstsharp.registration.pairwise import register_pair
from burstsharp.registration.pyramid import RegistrationImage

# All values are chosen. Recorded values are fractions of full scale.
_LINEAR_RANGE, _DISPLAY_RANGE = (0.002, 0.97), (0.03, 0.97)
_HISTOGRAM_SIDE, _MAX_REGISTRATION_PIXELS = 256, 600_000  # pixels
_QUANTILES, _MIN_SHARED_QUANTILE_COUNT = np.linspace(0, 1, 1001), 3
_LEVEL_GAP_STOPS = 0.55  # between two exposure levels; cameras bracket in steps of 2/3 stop and more
_MAX_LEVEL_WIDTH_STOPS = 0.3
_MAX_LEVEL_FRACTION = 0.75  # of the frames; the rest of a larger level are a burst's outliers
_MIN_SPAN_STOPS, _WIDE_SPAN_STOPS = 1.7, 3.5
_MIN_RECOVERED_FRACTION = 0.003  # of the values: clipped in a frame, but not in the darkest
_MIN_MATCH_SCORE, _MAX_HISTOGRAM_ERROR = 0.3, 0.35  # a correlation, and a fraction of a value
_PREFILTER_SIGMA, _MAX_SAMPLE_COUNT = 1.0, 60_000
_SMOOTH_QUANTILE = 0.6  # of the relative gradient; blur and misregistration bias the values on edges


def get_usable_range(is_linear: bool) -> tuple[float, float]:
    """Return the recorded values between which a sample is neither lost in the black level nor clipped."""
    return _LINEAR_RANGE if is_linear else _DISPLAY_RANGE


def compute_histogram(frame: Frame, metadata: BurstMetadata) -> Array:
    """Compute 1001 evenly spaced quantiles of the brightest channel, on a copy of about 256 pixels a side."""
    preview = render_preview(frame, Box(0, 0, *metadata.size), -(-max(metadata.size) // _HISTOGRAM_SIDE))
    return np.asarray(np.quantile(preview.max(2), _QUANTILES))


def estimate_stops(histograms: Sequence[Array], is_linear: bool) -> Array:
    """Estimate each frame's exposure in stops from an arbitrary origin, by matching quantiles under sRGB.

    It is NaN for a blank frame: one that shares no usable quantile with the next exposures.
    """
    low, high = get_usable_range(is_linear)
    stops, previous_index = np.full(len(histograms), np.nan), None
    for index in np.argsort(np.mean(histograms, 1)):
        darker = histograms[index if previous_index is None else previous_index]
        pair = np.array([darker, histograms[index]])
        pair = pair[:, ((pair > low) & (pair < high)).all(0)]
        if pair.shape[1] >= _MIN_SHARED_QUANTILE_COUNT and np.ptp(pair[1]) > 0:
            step = np.median(np.diff(np.log2(pair if is_linear else decode_srgb(pair)), axis=0))
            stops[index] = 0 if previous_index is None else stops[previous_index] + step
            previous_index = index
    return stops


def has_exposure_step(histograms: Sequence[Array], is_linear: bool) -> bool:
    """Return whether these frames may be of different levels of a bracket."""
    stops = estimate_stops(histograms, is_linear)
    # A frame that shares no tone with the others may be several steps from them.
    return bool(np.isfinite(stops).any() and (np.isnan(stops).any() or np.ptp(stops) > _LEVEL_GAP_STOPS))


def has_wide_span(stops: Array) -> bool:
    """Return whether these finite exposures span enough for a bracket."""
    return bool(np.ptp(stops) >= _MIN_SPAN_STOPS)


def is_bracket(histograms: Sequence[Array], is_linear: bool) -> bool:
    """Return whether frames of one scene, sorted from dark to bright, are deliberate steps of exposure.

    Drift and flicker fill the gaps between levels. A wide span must clip the brightest frame, and a narrow
    one the middle frame too.
    """
    stops = estimate_stops(histograms, is_linear)
    levels = np.split(stops, 1 + np.flatnonzero(np.diff(stops) > _LEVEL_GAP_STOPS))
    if (
        not has_wide_span(stops)
        or max(map(np.ptp, levels)) > _MAX_LEVEL_WIDTH_STOPS
        or max(map(len, levels)) > _MAX_LEVEL_FRACTION * len(stops)
    ):
        return False
    clipped_fractions = (np.array(histograms) >= get_usable_range(is_linear)[1]).mean(1)
    tested_index = -1 if np.ptp(stops) >= _WIDE_SPAN_STOPS else len(stops) // 2
    return bool(clipped_fractions[tested_index] - clipped_fractions[0] >= _MIN_RECOVERED_FRACTION)


def build_chain_image(frame: Frame, metadata: BurstMetadata) -> RegistrationImage:
    """Build the registration image of a whole frame, in fractions of full scale."""
    box = Box(0, 0, *metadata.size)
    shrink_factor = int(np.ceil(np.sqrt(box.area / _MAX_REGISTRATION_PIXELS)))
    return RegistrationImage.from_frame(frame, metadata, box, shrink_factor, IntensityScale(0, 1))


class ChainLink(NamedTuple):
    """The relation of a frame to the next brighter one."""

    homography: Array
    """3x3, from the darker frame's display positions to the brighter one's."""
    pairs: ValuePairs


def link_frames(
    images: Sequence[RegistrationImage], dof_count: int, value_range: tuple[float, float]
) -> dict[int, ChainLink | None]:
    """Find the longest chain of matching frames among `images`, which are sorted from dark to bright.

    Returns:
        By index in `images`, in that order: the link to the next frame of the chain, or None for its last.
    """

    def link_pair(indices: tuple[int, int]) -> ChainLink | None:
        return _link_pair(images[indices[0]], images[indices[1]], dof_count, value_range)

    adjacent = list(pairwise(range(len(images))))
    links = dict(zip(adjacent, parallel.map_parallel(link_pair, adjacent), strict=True))
    chains: list[dict[int, ChainLink | None]] = []
    for index in range(len(images)):
        # The longest chain so far is tried too, so that one blurred or unrelated frame does not end it.
        for chain in (max(chains, key=len), *chains[::-1][:2]) if chains else ():
            if (key := (max(chain), index)) not in links:
                links[key] = link_pair(key)
            if links[key] is not None:
                chain |= {key[0]: links[key], index: None}
                break
        else:
            chains.append({index: None})
    return max(chains, key=len)


def _link_pair(
    dark: RegistrationImage, bright: RegistrationImage, dof_count: int, value_range: tuple[float, float]
) -> ChainLink | None:
    """Register `dark` to `bright` on the tones that both record, or return None if they do not match."""
    dark_levels, bright_levels = (np.quantile(image.color[::2, ::2], _QUANTILES) for image in (dark, bright))
    ceiling = dark_levels[np.searchsorted(bright_levels, value_range[1]).clip(max=len(_QUANTILES) - 1)]
    gain = np.float32(min(bright_levels[-1], value_range[1]) / max(ceiling, value_range[0]))
    moving = replace(
        dark,
        color=np.minimum(dark.color * gain, 1),
        noise_sigma=dark.noise_sigma * float(np.sqrt(gain) if dark.linear else gain),
    )
    # The outline of a clipped area depends on the exposure, so it counts only if nothing else matches.
    masked = (_mask_clipped_pixels(image, value_range[1]) for image in (moving, bright))
    for first, second in (masked, (moving, bright)):
        homography, score = register_pair(first, second, [np.eye(3)], dof_count, 2 * _MIN_MATCH_SCORE)
        pairs = _sample_value_pairs(dark.warp_onto(homography, bright), bright, value_range)
        # A flat moving object may fill a bin, and then pairs values that the histograms contradict.
        errors = np.abs(np.interp(pairs.bright, bright_levels, dark_levels) / pairs.dark - 1)
        is_inlier = errors < _MAX_HISTOGRAM_ERROR
        if score >= _MIN_MATCH_SCORE and 2 * is_inlier.sum() > len(is_inlier):
            return ChainLink(homography, ValuePairs(*(column[is_inlier] for column in pairs)))
    return None


def _mask_clipped_pixels(image: RegistrationImage, level: float) -> RegistrationImage:
    """Return `image` without the pixels at and next to those whose channels average at least `level`."""
    return replace(image, valid=image.valid * (dilate_square(average_channels(image.color), 2) < level))


def _sample_value_pairs(
    dark: RegistrationImage, bright: RegistrationImage, value_range: tuple[float, float]
) -> ValuePairs:
    """Tabulate the values of two aligned images where they are smooth, valid and away from clipped pixels."""
    is_unusable = (np.maximum(dark.color, bright.color).max(2) >= value_range[1]) | (
        dark.valid * bright.valid == 0
    )
    is_usable = dilate_square(as_float32(is_unusable), 2) == 0
    dark_values, bright_values = (blur_gaussian(image.color, _PREFILTER_SIGMA) for image in (dark, bright))
    if is_usable.any():
        gradients = _compute_relative_gradient(bright_values, value_range[0])
        is_usable &= gradients <= np.quantile(gradients[is_usable], _SMOOTH_QUANTILE)
    stride = int(is_usable.sum()) // _MAX_SAMPLE_COUNT + 1
    return ValuePairs.from_samples(
        dark_values[is_usable][::stride].ravel(), bright_values[is_usable][::stride].ravel(), value_range
    )


def _compute_relative_gradient(values: FloatArray, floor: float) -> Array:
    """Compute |gradient| / (value + floor) of the mean of the channels, (height, width)."""
    gray = average_channels(values)
    return np.asarray(np.hypot(*np.gradient(gray)) / (np.abs(gray) + floor))
