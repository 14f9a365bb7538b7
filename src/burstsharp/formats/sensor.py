"""Black levels, white levels and color metadata, shared by the DNG reader and the LibRaw reader."""

from dataclasses import replace
from typing import Any

import numpy as np

from burstsharp.arrays import Array
from burstsharp.develop.color import D65, SRGB, compute_xyz_from_rgb, convert_xy_to_xyz
from burstsharp.frames import BurstMetadata, Frame
from burstsharp.geometry import Box

NON_RGB_FILTER_MESSAGE = "its color filters are not red, green and blue; convert it to a 16-bit TIFF"
# The uint16 levels of samples that a reader has rescaled. The black level is chosen to leave room for noise.
RESCALED_BLACK, RESCALED_WHITE = 4096, 65535
# A color matrix with a smaller absolute determinant is treated as missing. Chosen.
_MIN_DETERMINANT = 1e-6


def build_raw_metadata(crop: Box, channel_count: int, exif: dict[str, dict[int, Any]]) -> BurstMetadata:
    """Build the metadata of a linear 16-bit RAW image of the size of `crop`, without color information."""
    return BurstMetadata(
        (crop.width, crop.height),
        channel_count,
        np.dtype(np.uint16),
        rgb=channel_count == 3,
        linear=True,
        tags={"exif": exif},
    )


def add_color_metadata(
    metadata: BurstMetadata, camera_from_xyz: Array | None, neutral: Array | None
) -> BurstMetadata:
    """Return `metadata` with a color matrix and white balance gains (green's gain is 1).

    Args:
        metadata: The metadata to copy.
        camera_from_xyz: CIE XYZ to camera RGB, (3, 3). If None or singular, camera RGB is taken as sRGB.
        neutral: The camera RGB of a neutral subject, (3,). If None or not positive, that of D65 is used.
    """
    if camera_from_xyz is None or abs(np.linalg.det(camera_from_xyz)) < _MIN_DETERMINANT:
        camera_from_xyz = np.linalg.inv(compute_xyz_from_rgb(SRGB))
    if neutral is None or metadata.channels == 1 or not (neutral > 0).all():
        neutral = camera_from_xyz @ convert_xy_to_xyz(*D65) if metadata.channels == 3 else np.ones(3)
    red_gain, _, blue_gain = (neutral[1] / neutral).tolist()
    return replace(
        metadata,
        white_balance=(red_gain, 1.0, blue_gain),
        tags={**metadata.tags, "camera_from_xyz": camera_from_xyz},
    )


def repeat_tile(tile: Array, height: int, width: int, first_row: int = 0) -> Array:
    """Repeat `tile` periodically along its first two axes, and return `height` rows from `first_row`."""
    row_indices = np.arange(first_row, first_row + height) % tile.shape[0]
    column_indices = np.arange(width) % tile.shape[1]
    if len(tile) > height:  # A full-size tile: select the strip first, to avoid copying the rest.
        return np.asarray(tile.take(row_indices, 0).take(column_indices, 1))
    return np.asarray(tile.take(column_indices, 1).take(row_indices, 0))


def check_levels(black: Array, white: Array) -> None:
    """Raise ValueError unless every white level exceeds every black level."""
    if not (white > black.max()).all():
        raise ValueError(f"its white level {white.min():g} is not above its black level {black.max():g}")


def build_sensor_frame(samples: Array, black: Array, white: Array, cfa_pattern: Array | None) -> Frame:
    """Build an unnamed frame from linear sensor samples.

    A frame holds one black level per color. If `black` varies within a color, as it often does between the
    two greens, the samples are rescaled to uint16 with the levels RESCALED_BLACK and RESCALED_WHITE.

    Args:
        samples: (height, width, planes); a mosaic has one plane.
        black: A tile of black levels that repeats from pixel (0, 0), (rows, columns, planes).
        white: White levels, (1,) or (planes,).
        cfa_pattern: The repeating tile of color indices, or None if `samples` is not a mosaic.
    """
    if cfa_pattern is None:
        black_per_color, is_uniform = black[0, 0], (black == black[0, 0]).all()
    else:
        period = np.lcm(black.shape[:2], cfa_pattern.shape)
        levels, colors = repeat_tile(black[..., 0], *period), repeat_tile(cfa_pattern, *period)
        black_per_color = np.array([levels[colors == color][0] for color in range(3)])
        is_uniform = (levels == black_per_color[colors]).all()
        cfa_pattern = cfa_pattern.astype(np.uint8)
    check_levels(black, white)
    if is_uniform:
        return Frame(
            "",
            0,
            samples,
            _collapse_levels(black_per_color),
            _collapse_levels(white),
            cfa_pattern=cfa_pattern,
        )
    gain = (RESCALED_WHITE - RESCALED_BLACK) / (white - black)
    offset = RESCALED_BLACK + 0.5 - gain * black  # The 0.5 makes the cast below round to nearest.
    height, width = samples.shape[:2]
    rescaled = samples * repeat_tile(gain.astype(np.float32), height, width)
    rescaled += repeat_tile(offset.astype(np.float32), height, width)
    pixels = rescaled.clip(0, RESCALED_WHITE, out=rescaled).astype(np.uint16)
    return Frame("", 0, pixels, RESCALED_BLACK, RESCALED_WHITE, cfa_pattern=cfa_pattern)


def _collapse_levels(levels: Array) -> Any:
    """Return one float if all `levels` are equal, and otherwise the levels as float32."""
    return float(levels[0]) if (levels == levels[0]).all() else levels.astype(np.float32)
