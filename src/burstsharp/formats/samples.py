"""Conversion of decoded arrays to frames: byte order, full scale, alpha, NaN and pixel aspect ratio."""

from dataclasses import replace
from typing import Any

import numpy as np

from burstsharp.arrays import Array
from burstsharp.develop.render import ensure_channel_axis
from burstsharp.formats.errors import FileError
from burstsharp.frames import BurstMetadata, Frame


def get_output_dtype(stored_dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the output dtype for input samples of `stored_dtype`.

    Booleans become uint8, floats and 64-bit integers become float32, and other integers keep their type, in
    native byte order.

    Raises:
        FileError: If the samples are not real numbers.
    """
    if stored_dtype.kind not in "buif":
        raise FileError(f"its samples are {stored_dtype.name}; convert them to integers or floats")
    if stored_dtype.kind == "b":
        return np.dtype(np.uint8)
    if stored_dtype.kind == "f" or stored_dtype.itemsize > 4:
        return np.dtype(np.float32)
    return stored_dtype.newbyteorder("=")


def get_full_scale(dtype: np.dtype[Any]) -> float | None:
    """Return the maximum of an 8-bit or 16-bit integer dtype.

    Return None for floats and wider integers, which have arbitrary units and no saturation level.
    """
    return float(np.iinfo(dtype).max) if dtype.kind != "f" and dtype.itemsize <= 2 else None


def build_frame(
    samples: Array,
    *,
    white_level: float | None = None,
    has_alpha: bool = False,
    cfa_pattern: Array | None = None,
) -> Frame:
    """Build an unnamed frame from decoded samples.

    Pixels that are at least half transparent or not finite are marked invalid, and non-finite samples are
    replaced by the median. Samples without a full scale are converted to float32.

    Args:
        samples: (height, width) or (height, width, channels), of any real dtype.
        white_level: The stored value of full scale. By default the dtype's.
        has_alpha: Whether the last channel is opacity. It is removed.
        cfa_pattern: The CFA tile of a mosaic.

    Raises:
        FileError: If no pixel is valid.
    """
    samples = ensure_channel_axis(samples)
    dtype = get_output_dtype(samples.dtype)
    white_level = white_level or (1.0 if samples.dtype.kind == "b" else get_full_scale(dtype))
    valid: Any = None
    if has_alpha:
        samples, valid = samples[..., :-1], samples[..., -1] > (white_level or 1) / 2
    with np.errstate(over="ignore"):  # Values beyond float32 become infinite, and so invalid.
        pixels = np.ascontiguousarray(samples, dtype if white_level else np.float32)
    if pixels.dtype.kind == "f" and not (is_finite := np.isfinite(pixels)).all():
        fill_value = np.median(pixels[is_finite]) if is_finite.any() else np.float32(0)
        pixels = np.where(is_finite, pixels, fill_value)
        valid = is_finite.all(2) if valid is None else valid & is_finite.all(2)
    if valid is not None and not valid.any():
        raise FileError("every pixel is transparent or not a number; leave it out")
    valid = None if valid is None or valid.all() else valid
    # Floats with several samples at a maximum of exactly 1 were normalized from data that saturates.
    can_saturate = white_level is not None or bool(pixels.max() == 1 and np.count_nonzero(pixels == 1) > 1)
    return Frame(
        "",
        0,
        pixels,
        white=white_level or 1.0,
        can_saturate=can_saturate,
        valid=valid,
        cfa_pattern=cfa_pattern,
    )


def parse_bayer_pattern(letters: str) -> Array:
    """Convert a name such as "RGGB" to a (2, 2) tile of color indices: 0 red, 1 green, 2 blue."""
    if sorted(letters) != sorted("RGGB"):
        raise FileError(f"its color filter array {letters!r} is not a Bayer pattern; convert it to RGB first")
    return np.array(["RGB".index(letter) for letter in letters], np.uint8).reshape(2, 2)


def apply_pixel_aspect_ratio(metadata: BurstMetadata, aspect_ratio: float) -> BurstMetadata:
    """Return `metadata` with the display width and pixel size for a pixel aspect ratio (width / height)."""
    width, height = metadata.size
    display_width = max(1, round(width * aspect_ratio))
    return replace(metadata, size=(display_width, height), pixel_size=(display_width / width, 1.0))


def apply_display_geometry(frame: Frame, metadata: BurstMetadata) -> Frame:
    """Set a frame's horizontal pitch and origin so that its columns span the display width of `metadata`."""
    pitch_x = metadata.pixel_size[0]
    return replace(frame, pitch=(pitch_x, frame.pitch[1]), origin=((pitch_x - 1) / 2, frame.origin[1]))
