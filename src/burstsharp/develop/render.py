"""Conversion of float images to stored sample types, in strips so that no full-size float copy is held."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import cv2
import numpy as np
from numpy.typing import DTypeLike, NDArray

from burstsharp import parallel
from burstsharp.arrays import Array
from burstsharp.develop import camera, hdr
from burstsharp.develop.color import encode_srgb
from burstsharp.develop.tags import get_tags
from burstsharp.develop.tone_mapping import THUMBNAIL_SIDE, ToneMap
from burstsharp.frames import BurstMetadata
from burstsharp.geometry import Box

# Pixels per strip, and the approximate number of pixels that exposure statistics use. Both are chosen.
STRIP_PIXEL_COUNT = 1 << 16
STATISTICS_PIXEL_COUNT = 1 << 18
# Data of more than 8 bits that spans at most this fraction of full scale would look blank, and is stretched.
# So is data that exceeds [0, 1] by this much. Chosen.
MIN_RANGE_FRACTION = 1 / 4
# The percentiles that a stretch maps to 0 and 1. Chosen to ignore isolated outliers.
STRETCH_PERCENTILES = 0.01, 99.99
# The source channels shown as red, green and blue, by channel count. Two channels show as magenta and green.
_PREVIEW_CHANNELS = {1: [0, 0, 0], 2: [0, 1, 0]}

DisplayTransform = Callable[[Array, Array | None], Array]
"""Maps (rows, width, channels) values, and the lens-shading gains there or None, to output values."""


def ensure_channel_axis(image: Array) -> Array:
    """Return `image` as (height, width, channels), adding the last axis if it has only two."""
    return image[..., None] if image.ndim == 2 else image


def _compute_display_positions(image: Array, region: Box) -> tuple[Array, Array]:
    """Compute the display x of each column and the display y of each row of an image that covers `region`."""
    height, width = image.shape[:2]
    return (
        region.x + (np.arange(width) + 0.5) * region.width / width - 0.5,
        region.y + (np.arange(height) + 0.5) * region.height / height - 0.5,
    )


def apply_shading_only(values: Array, shading_gains: Array | None) -> Array:
    """Multiply `values` by the lens-shading gains, if any: the display transform without a tone curve."""
    return values if shading_gains is None else values * shading_gains


def _convert_radiance(metadata: BurstMetadata, values: Array, shading_gains: Array | None) -> Array:
    """Convert a bracket's radiance to linear RGB or gray without clipping it. RAW becomes linear sRGB."""
    if "camera_from_xyz" not in metadata.tags:
        return values
    linear = camera.convert_to_linear_srgb(values, metadata, shading_gains, clip_level=np.inf)
    return linear * np.float32(camera.HIGHLIGHT_CLIP_LEVEL)


def _build_tone_map(image: Array, metadata: BurstMetadata, region: Box) -> ToneMap:
    """Fit a tone map to a bracket's radiance, `image`, which covers `region`."""
    factor = min(THUMBNAIL_SIDE / max(image.shape[:2]), 1)
    size = [max(round(side * factor), 1) for side in image.shape[1::-1]]
    thumbnail = ensure_channel_axis(cv2.resize(image, size, interpolation=cv2.INTER_AREA))
    shading_gains = camera.interpolate_shading(metadata, *_compute_display_positions(thumbnail, region))
    convert = partial(_convert_radiance, metadata)
    return ToneMap.from_thumbnail(convert(thumbnail, shading_gains), metadata.tags["radiance_range"], convert)


def build_display_transform(
    image: Array, metadata: BurstMetadata, region: Box, *, stretch: bool
) -> DisplayTransform:
    """Build the display transform for images like `image`.

    Camera RAW is developed, with an exposure gain measured on `image`. A bracket, HLG and PQ are
    tone-mapped. Other values pass through, unless they are stretched.

    Args:
        image: Fractions of full scale, (height, width) or (height, width, channels).
        metadata: The metadata of the burst.
        region: The part of the frame that `image` covers, in display pixels.
        stretch: Whether data of more than 8 bits is mapped linearly onto [0, 1] when its range is narrow or
            far outside that interval (see MIN_RANGE_FRACTION).
    """
    tags = get_tags(metadata)
    if "radiance_range" in tags:
        return _build_tone_map(image, metadata, region)
    stride = max(1, int(np.sqrt(image.shape[0] * image.shape[1] / STATISTICS_PIXEL_COUNT)))
    subsampled = ensure_channel_axis(image)[::stride, ::stride]
    if "camera_from_xyz" in tags:
        x, y = _compute_display_positions(image, region)
        subsampled_shading = camera.interpolate_shading(metadata, x[::stride], y[::stride])
        gain = camera.compute_exposure_gain(
            camera.convert_to_linear_srgb(subsampled, metadata, subsampled_shading)
        )
        return lambda values, shading_gains: camera.encode_bt709(
            gain * camera.convert_to_linear_srgb(values, metadata, shading_gains)
        )
    if "hdr" in tags:
        return lambda values, _: hdr.tone_map_hdr(values, tags["hdr"], tags["primaries"])
    if not stretch or metadata.dtype.itemsize == 1:
        return apply_shading_only
    low, high = (float(level) for level in np.percentile(subsampled, STRETCH_PERCENTILES))
    has_usable_range = (
        high - low > MIN_RANGE_FRACTION and low > -MIN_RANGE_FRACTION and high < 1 + MIN_RANGE_FRACTION
    )
    if high == low or has_usable_range:
        return apply_shading_only
    return lambda values, _: (values - low) / (high - low)


def render_strips(
    image: Array,
    metadata: BurstMetadata,
    region: Box,
    transform: DisplayTransform,
    dtype: DTypeLike,
    levels: tuple[float, float],
) -> Iterator[Array]:
    """Yield `transform(image) * (white - black) + black` in strips of rows, from top to bottom.

    Args:
        image: Fractions of full scale, (height, width) or (height, width, channels).
        metadata: Supplies the lens shading that is passed to `transform`.
        region: The part of the frame that `image` covers, in display pixels.
        transform: The display transform.
        dtype: The type of the strips. Integers are rounded and clipped to its range.
        levels: (black, white), the stored values of 0 and 1.

    Returns:
        Strips of shape (rows, width, channels). Each starts on an even row, which preserves a Bayer phase.
    """
    image, output_dtype = ensure_channel_axis(image), np.dtype(dtype)
    x, y = _compute_display_positions(image, region)
    strip_row_count = 2 * max(1, STRIP_PIXEL_COUNT // (2 * image.shape[1]))
    black, white = levels

    def render_strip(first_row: int) -> Array:
        rows = slice(first_row, first_row + strip_row_count)
        shading_gains = camera.interpolate_shading(metadata, x, y[rows])
        if isinstance(transform, ToneMap):
            values = transform.map_rows(image[rows], shading_gains, first_row, len(image))
        else:
            values = transform(image[rows], shading_gains)
        values = values * (white - black) + black
        if output_dtype.kind != "f":
            limits = np.iinfo(output_dtype.str)
            if output_dtype.itemsize > 2:  # float32 cannot represent the limits of wider integers.
                values = values.astype(np.float64)
            np.rint(values, out=values).clip(limits.min, limits.max, out=values)
        return values.astype(output_dtype)

    return parallel.imap_parallel(render_strip, range(0, len(image), strip_row_count))


def render_image(
    image: Array,
    metadata: BurstMetadata,
    region: Box,
    transform: DisplayTransform,
    dtype: DTypeLike,
    levels: tuple[float, float],
) -> Array:
    """Return `transform(image)` as one (height, width, channels) array of `dtype`.

    `levels` are the stored values of 0 and 1. The arguments are those of `render_strips`.
    """
    output, first_row = np.empty(ensure_channel_axis(image).shape, dtype), 0
    for strip in render_strips(image, metadata, region, transform, dtype, levels):
        output[first_row : first_row + len(strip)] = strip
        first_row += len(strip)
    return output


def render_radiance(image: Array, metadata: BurstMetadata, region: Box) -> Array:
    """Render a bracket's `image` of `region` as float32 linear RGB or gray; 1 is the reference's white."""
    return render_image(image, metadata, region, partial(_convert_radiance, metadata), np.float32, (0, 1))


def render_for_display(
    image: Array, metadata: BurstMetadata, exposure_reference: Array | None = None, region: Box | None = None
) -> NDArray[np.uint8]:
    """Render `image` as an 8-bit RGB preview, (height, width, 3), with automatic exposure or stretching.

    Args:
        image: Fractions of full scale, (height, width) or (height, width, channels).
        metadata: The metadata of the burst.
        exposure_reference: The image on which the exposure or stretch is measured; by default `image`.
            If that is a bracket's radiance, `image` is one frame, and is shown at its own exposure.
        region: The part of the frame that both images cover, for lens shading. The default is all of it.
    """
    region = region or Box(0, 0, *metadata.size)
    if exposure_reference is None:
        transform = build_display_transform(image, metadata, region, stretch=True)
    else:
        transform = build_frame_transform(exposure_reference, metadata, region, stretch=True)
    return render_rgb8(image, metadata, region, transform)


def build_frame_transform(
    image: Array, metadata: BurstMetadata, region: Box, *, stretch: bool
) -> DisplayTransform:
    """Build the display transform for the frames that were merged into `image`.

    It is that of `build_display_transform`, except that a bracket's frames keep their own exposures.
    """
    if "radiance_range" in metadata.tags:
        return partial(_encode_bracket_frame, metadata)
    return build_display_transform(image, metadata, region, stretch=stretch)


def _encode_bracket_frame(metadata: BurstMetadata, values: Array, shading_gains: Array | None) -> Array:
    """Convert one linear frame of a bracket to sRGB's encoding, with neutral highlights if it is RAW."""
    is_raw = "camera_from_xyz" in metadata.tags
    return encode_srgb(camera.convert_to_linear_srgb(values, metadata, shading_gains) if is_raw else values)


def render_rgb8(
    image: Array, metadata: BurstMetadata, region: Box, transform: DisplayTransform
) -> NDArray[np.uint8]:
    """Render `image` as 8-bit RGB, (height, width, 3), with a given display transform.

    One channel is shown as gray and two as magenta and green. Of more than three, the first three are shown.
    """
    pixels: NDArray[Any] = render_image(image, metadata, region, transform, np.uint8, (0, 255))
    channel_count = pixels.shape[2]
    return pixels if channel_count == 3 else pixels.take(_PREVIEW_CHANNELS.get(channel_count, [0, 1, 2]), 2)
