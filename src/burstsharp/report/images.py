"""Display images for the HTML report and the web interface, and their encoding as data URLs."""

import base64
from typing import NamedTuple

import cv2
import numpy as np

from burstsharp.arrays import Array
from burstsharp.formats import render_for_display
from burstsharp.geometry import Box
from burstsharp.result import HalfImages, Result

# Sizes are in pixels, and were chosen to bound the page's size for any result.
_MAX_OVERVIEW_SIDE_LENGTH = 1600
_MAX_COVERAGE_SIDE_LENGTH = 640
_DETAIL_WIDTH, _DETAIL_HEIGHT = 1024, 640
_MAX_SIDE_LENGTH_WITHOUT_DETAIL = 1024  # The page shows a result up to this size at full resolution.
_MAX_LOSSLESS_PIXEL_COUNT = _DETAIL_WIDTH * _DETAIL_HEIGHT  # So that the detail crop is always lossless.
_DETAIL_SEARCH_STRIDE = 8  # Output pixels; chosen.
_STRETCH_QUANTILE = 0.001  # Chosen.
_DISPLAY_GAMMA = 2.2  # Approximates sRGB.


class Comparison(NamedTuple):
    """A captioned pair of before and after images, as data URLs. `size` is their (width, height)."""

    title: str
    caption: str
    size: tuple[int, int]
    before_url: str
    after_url: str


def render_before_and_after(result: Result) -> tuple[Array, Array]:
    """Render the bicubically upsampled reference frame and the result with the same display transform.

    Returns:
        (before, after), each 8-bit RGB, (output height, output width, 3).
    """
    after = render_for_display(result.image, result.metadata, region=result.region)
    before = render_for_display(
        result.before, result.metadata, exposure_reference=result.image, region=result.region
    )
    return cv2.resize(before, after.shape[1::-1], interpolation=cv2.INTER_CUBIC), after


def build_comparisons(result: Result) -> list[Comparison]:
    """Build a before/after overview and, for a result over 1024 pixels a side, a full-resolution crop."""
    before, after = render_before_and_after(result)
    overviews = [_downsample_to_fit(image, _MAX_OVERVIEW_SIDE_LENGTH) for image in (before, after)]
    comparisons = [_encode_comparison("Before and after", _describe_view(result), *overviews)]
    if max(after.shape) > _MAX_SIDE_LENGTH_WITHOUT_DETAIL:
        box = _find_most_changed_box(before, after)
        caption = f"The {box.width}x{box.height} pixels at {box.x},{box.y}, where the result differs most."
        crops = before[box.slices], after[box.slices]
        comparisons.append(_encode_comparison("At full resolution", caption, *crops))
    return comparisons


def render_half_images(halves: HalfImages, *, is_linear: bool) -> list[str]:
    """Render both halves in gray with one contrast stretch, as data URLs. Linear light is gamma-encoded."""
    planes = np.stack([halves.first, halves.second])
    low, high = np.quantile(planes, (_STRETCH_QUANTILE, 1 - _STRETCH_QUANTILE))
    levels = ((planes - low) / ((high - low) or 1)).clip(0, 1) ** (1 / _DISPLAY_GAMMA if is_linear else 1)
    return [encode_data_url(np.dstack([plane] * 3)) for plane in np.rint(255 * levels).astype(np.uint8)]


def render_coverage_map(coverage: Array, max_coverage: int) -> str:
    """Render `coverage / max_coverage` in false color, at most 640 pixels a side, as a data URL."""
    return _render_false_color(_downsample_to_fit(coverage, _MAX_COVERAGE_SIDE_LENGTH) / max_coverage)


def render_coverage_color_bar() -> str:
    """Render the coverage map's color bar, 256x1 pixels from 0 to the maximum, as a data URL."""
    return _render_false_color(np.linspace(0, 1, 256)[None])


def _describe_view(result: Result) -> str:
    """Return the sentence that says which part of the reference `result` shows."""
    x, y, width, height = result.region
    if corners := result.settings.get("rectify"):
        return f"The reference's quadrilateral with the corners {corners}, rectified."
    if result.settings.get("roi"):
        return f"The reference's {width}x{height} pixels at {x},{y}."
    return "The whole picture."


def _encode_comparison(title: str, caption: str, before: Array, after: Array) -> Comparison:
    """Encode two 8-bit RGB images of equal size as a `Comparison`."""
    height, width = after.shape[:2]
    return Comparison(title, caption, (width, height), encode_data_url(before), encode_data_url(after))


def _downsample_to_fit(image: Array, max_side_length: int) -> Array:
    """Downsample `image` by area averaging until no side exceeds `max_side_length`. Never upsample."""
    factor = min(max_side_length / max(image.shape[:2]), 1)
    size = [max(round(side_length * factor), 1) for side_length in image.shape[1::-1]]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def _find_most_changed_box(before: Array, after: Array) -> Box:
    """Find the box of up to 1024x640 pixels that maximizes sum((after - before)^2), sampled at stride 8."""
    stride = _DETAIL_SEARCH_STRIDE
    height, width = after.shape[:2]
    box_width, box_height = min(_DETAIL_WIDTH, width), min(_DETAIL_HEIGHT, height)
    difference = after[::stride, ::stride].astype(np.float32) - before[::stride, ::stride]
    window_size = -(-box_width // stride), -(-box_height // stride)
    window_means = cv2.boxFilter(
        np.square(difference).sum(2), -1, window_size, anchor=(0, 0), borderType=cv2.BORDER_CONSTANT
    )
    _, _, _, (x, y) = cv2.minMaxLoc(window_means)
    return Box(
        min(x * stride, width - box_width), min(y * stride, height - box_height), box_width, box_height
    )


def _render_false_color(values: Array) -> str:
    """Map `values`, (height, width) and clipped to [0, 1], through the viridis colormap to a data URL."""
    levels = np.rint(255 * values.clip(0, 1)).astype(np.uint8)
    return encode_data_url(cv2.applyColorMap(levels, cv2.COLORMAP_VIRIDIS)[..., ::-1])


def encode_image(rgb: Array) -> tuple[bytes, str]:
    """Encode an 8-bit RGB image as PNG, or as JPEG above 1024 * 640 pixels; return (bytes, media type)."""
    file_format = "png" if rgb.shape[0] * rgb.shape[1] <= _MAX_LOSSLESS_PIXEL_COUNT else "jpeg"
    return cv2.imencode(f".{file_format}", rgb[..., ::-1])[1].tobytes(), f"image/{file_format}"


def encode_data_url(rgb: Array) -> str:
    """Encode an 8-bit RGB image as a base64 data URL: PNG, or JPEG above 1024 * 640 pixels."""
    content, media_type = encode_image(rgb)
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
