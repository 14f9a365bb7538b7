"""The labeled before/after image of `--compare` and `burstsharp demo`."""

from collections.abc import Sequence
from math import ceil
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from burstsharp.arrays import Array
from burstsharp.errors import InputError
from burstsharp.formats import check_output_image, write_image
from burstsharp.frames import BurstMetadata
from burstsharp.geometry import Box
from burstsharp.parallel import use_thread_pool
from burstsharp.report.images import render_before_and_after
from burstsharp.result import Result

# In pixels, and chosen. They are multiplied by a whole factor for each `_WIDTH_PER_FACTOR` of a panel.
_MARGIN, _LABEL_HEIGHT, _FONT_SIZE = 12, 44, 22
_WIDTH_PER_FACTOR = 700
_MIN_PANEL_WIDTH = 260
_BACKGROUND_COLOR = (20, 23, 29)  # 8-bit RGB; the dark background of page.css.
_SUFFIXES = ".png", ".jpg", ".jpeg", ".tif", ".tiff"


def render_side_by_side(result: Result) -> Array:
    """Render the bicubically enlarged reference (left) beside the result (right), each under a label.

    Both have the result's own pixels and the same display transform.

    Returns:
        8-bit RGB, (height, width, 3).
    """
    height, width = result.image.shape[:2]
    factor, panel_width, canvas_size = _compute_layout((width, height))
    margin, label_height = factor * _MARGIN, factor * _LABEL_HEIGHT
    used_count = len({frame.number for frame in result.frames if frame.used})
    action = "rectified and enlarged" if "rectify" in result.settings else "enlarged"
    labels = (
        f"Frame {result.reference}, {action} {result.scale:g}x",
        f"{used_count} frame{'s' * (used_count != 1)}, merged by burstsharp",
    )
    font = ImageFont.load_default(factor * _FONT_SIZE)
    font = ImageFont.load_default(
        int(factor * _FONT_SIZE * min(panel_width / max(map(font.getlength, labels)), 1))
    )
    canvas = Image.new("RGB", canvas_size, _BACKGROUND_COLOR)
    left_edges = margin, panel_width + 2 * margin
    for left, label, image in zip(left_edges, labels, render_before_and_after(result), strict=True):
        canvas.paste(Image.fromarray(image), (left + (panel_width - width) // 2, label_height))
        ImageDraw.Draw(canvas).text((left + panel_width / 2, label_height / 2), label, "white", font, "mm")
    return np.asarray(canvas)


def check_comparison(
    path: Path, metadata: BurstMetadata, size: tuple[int, int], inputs: Sequence[Path], force: bool
) -> None:
    """Raise the InputError that `write_comparison` would raise for a result of `size`, (width, height)."""
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"{path}: not a format for a comparison; use the suffix .png, .jpg or .tif")
    canvas_size = _compute_layout(size)[2]
    check_output_image(path, inputs=inputs, force=force, metadata=_build_metadata(metadata), size=canvas_size)


def write_comparison(result: Result, path: str | PathLike[str], force: bool = False) -> list[Path]:
    """Write the image of `render_side_by_side` atomically, and return `[path]`.

    Args:
        result: The run to show.
        path: A .png, .jpg or .tif file.
        force: Replace an existing file, unless it is an input.

    Raises:
        InputError: The file cannot be written or replaced.
    """
    check_comparison(
        Path(path), result.metadata, (result.image.shape[1], len(result.image)), result.inputs, force
    )
    with use_thread_pool(None):
        pixels = render_side_by_side(result)
        # The levels and the transform make the writers take 8-bit samples, with no float copy of the canvas.
        write_image(
            path,
            pixels,
            _build_metadata(result.metadata),
            scale=1,
            region=Box(0, 0, pixels.shape[1], len(pixels)),
            inputs=result.inputs,
            force=force,
            display_transform=lambda values, _: values / np.float32(255),
        )
    return [Path(path)]


def _compute_layout(size: tuple[int, int]) -> tuple[int, int, tuple[int, int]]:
    """Compute the labels' size factor, a panel's width and the canvas's size for a result of `size`."""
    factor, panel_width = ceil(size[0] / _WIDTH_PER_FACTOR), max(size[0], _MIN_PANEL_WIDTH)
    canvas_size = 2 * panel_width + 3 * factor * _MARGIN, size[1] + factor * (_LABEL_HEIGHT + _MARGIN)
    return factor, panel_width, canvas_size


def _build_metadata(metadata: BurstMetadata) -> BurstMetadata:
    """Return the canvas's metadata. It keeps only the ICC profile, unless the pixels become sRGB."""
    tags: dict[str, Any] = {"levels": (0.0, 1.0)}
    if "icc" in metadata.tags and metadata.tags.keys().isdisjoint(("hdr", "camera_from_xyz")):
        tags["icc"] = metadata.tags["icc"]
    return BurstMetadata(metadata.size, 3, np.dtype(np.uint8), rgb=True, tags=tags)
