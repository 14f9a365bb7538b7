"""Conversion of decoded video planes to RGB, with chroma interpolated from its sample locations."""

from typing import Any

import cv2
import numpy as np
from av import VideoFrame
from av.video.reformatter import ColorRange

from burstsharp.arrays import Array
from burstsharp.formats.samples import build_frame
from burstsharp.frames import Frame

# The luma coefficients (Kr, Kb), by ITU-T H.273 MatrixCoefficients value.
_BT709, _BT601, _BT2020 = (0.2126, 0.0722), (0.299, 0.114), (0.2627, 0.0593)
_LUMA_COEFFICIENTS = {
    1: _BT709,
    4: (0.30, 0.11),
    5: _BT601,
    6: _BT601,
    7: (0.212, 0.087),
    9: _BT2020,
    10: _BT2020,
}
# The (x, y) location of a chroma sample, from 0 at the first luma sample that it covers to 1 at the last,
# by FFmpeg's AVChromaLocation value. Left is the default of MPEG-2, H.264 and HEVC.
_LEFT_CHROMA_LOCATION = (0.0, 0.5)
_CHROMA_LOCATIONS = {2: (0.5, 0.5), 3: (0.0, 0.0), 4: (0.5, 0.0), 5: (0.0, 1.0), 6: (0.5, 1.0)}
# 8-bit frames with more pixels are rounded back to 8 bits. That halves their memory, and the rounding error
# is far below the compression error. Chosen.
_MAX_16_BIT_PIXEL_COUNT = 1_000_000
# Rows that are converted at a time, which bounds the temporary arrays. Chosen.
STRIP_ROW_COUNT = 128
# Frames at least this wide, or higher than this, exceed standard definition (720p; 576 lines in PAL).
_MIN_HD_WIDTH, _MAX_SD_HEIGHT = 1280, 576


def get_bit_depth(video_frame: VideoFrame) -> int:
    """Return the largest bit count among the frame's components, and at least 8."""
    return int(max(8, *(component.bits for component in video_frame.format.components)))


def _is_rgb(video_frame: VideoFrame) -> bool:
    """Return whether the pixel format is RGB, paletted or 1-bit, and therefore has no YUV planes."""
    pixel_format = video_frame.format
    return bool(pixel_format.is_rgb or pixel_format.has_palette or pixel_format.name.startswith("mono"))


def get_chroma_step(video_frame: VideoFrame) -> tuple[int, int]:
    """Return the (x, y) count of luma samples per chroma sample: (2, 2) for 4:2:0, (1, 1) for RGB."""
    if _is_rgb(video_frame):
        return 1, 1
    length = 64  # Any multiple of all subsampling factors.
    return length // video_frame.format.chroma_width(length), length // video_frame.format.chroma_height(
        length
    )


def _get_yuv_planes(video_frame: Any) -> list[Array]:
    """Return the Y plane and any Cb and Cr planes, as 2-D arrays of code values at their coded sizes."""
    pixel_format, bit_depth = video_frame.format, get_bit_depth(video_frame)
    has_chroma = len(pixel_format.components) >= 3
    is_interleaved = (has_chroma and not pixel_format.name.startswith("yuv")) or pixel_format.name.startswith(
        "ya"
    )
    if is_interleaved or pixel_format.is_big_endian:
        planar_formats = {(1, 1): "yuv444p", (2, 2): "yuv420p"}
        format_name = planar_formats.get(get_chroma_step(video_frame), "yuv422p") if has_chroma else "gray"
        video_frame = video_frame.reformat(format=format_name + (f"{bit_depth}le" if bit_depth > 8 else ""))
    dtype = np.dtype(np.uint8 if bit_depth == 8 else np.uint16)
    return [
        np.ndarray((plane.height, plane.width), dtype, plane, strides=(plane.line_size, dtype.itemsize))
        for plane in video_frame.planes[: 3 if has_chroma else 1]
    ]


def _get_rgb_samples(video_frame: VideoFrame) -> tuple[Array, bool]:
    """Return an RGB frame's samples as (height, width, 3 or 4) uint8 or uint16, and whether it has alpha."""
    pixel_format = video_frame.format
    # In formats such as "rgb0" the fourth component is padding.
    has_alpha = (
        any(component.is_alpha for component in pixel_format.components) and "0" not in pixel_format.name
    )
    if get_bit_depth(video_frame) == 8 or pixel_format.has_palette:
        return video_frame.to_ndarray(format="rgba" if has_alpha else "rgb24"), has_alpha
    return video_frame.to_ndarray(format="rgba64le" if has_alpha else "rgb48le"), has_alpha


def is_gray(video_frame: VideoFrame) -> bool:
    """Return whether R = G = B at every pixel or, for YUV, all chroma is within 1 code value of neutral."""
    if _is_rgb(video_frame):
        samples, _ = _get_rgb_samples(video_frame)
        return bool((samples[..., 1:3] == samples[..., :1]).all())
    neutral = 1 << (get_bit_depth(video_frame) - 1)
    chroma_planes = _get_yuv_planes(video_frame)[1:]
    return all(neutral - 1 <= plane.min() and plane.max() <= neutral + 1 for plane in chroma_planes)


def _get_code_range(video_frame: VideoFrame) -> tuple[int, int, int]:
    """Return the code values of black and white, and the chroma excursion: (16, 235, 224) in 8-bit video.

    Full-range video, and grayscale video without a range tag, use all code values.
    """
    bit_depth, format_name = get_bit_depth(video_frame), video_frame.format.name
    is_full_range = video_frame.color_range == ColorRange.JPEG or format_name.startswith("yuvj")
    if is_full_range or (not video_frame.color_range and format_name.startswith(("gray", "ya"))):
        max_code = (1 << bit_depth) - 1
        return 0, max_code, max_code
    scale = 1 << (bit_depth - 8)
    return 16 * scale, 235 * scale, 224 * scale


def _compute_yuv_to_rgb_matrix(video_frame: VideoFrame) -> Array:
    """Compute the (3, 4) affine matrix from code values (Y, Cb, Cr, 1) to nonlinear RGB in [0, 1].

    It inverts Y = Kr R + (1 - Kr - Kb) G + Kb B, Cb = (B - Y) / (2 - 2 Kb), Cr = (R - Y) / (2 - 2 Kr),
    scaled to the frame's code range. As in players, untagged video is BT.709 above standard definition and
    BT.601 otherwise.
    """
    is_hd = video_frame.width >= _MIN_HD_WIDTH or video_frame.height > _MAX_SD_HEIGHT
    kr, kb = _LUMA_COEFFICIENTS.get(video_frame.colorspace, _BT709 if is_hd else _BT601)
    luma_row = np.array([kr, 1 - kr - kb, kb])
    rgb_to_yuv = np.array(
        [luma_row, ([0, 0, 1] - luma_row) / (2 - 2 * kb), ([1, 0, 0] - luma_row) / (2 - 2 * kr)]
    )
    black, white, chroma_excursion = _get_code_range(video_frame)
    matrix = np.linalg.inv(rgb_to_yuv * [[white - black], [chroma_excursion], [chroma_excursion]])
    neutral = 1 << (get_bit_depth(video_frame) - 1)
    return np.column_stack([matrix, -matrix @ [black, neutral, neutral]])


def _compute_chroma_to_luma_transform(video_frame: VideoFrame, field_parity: int | None) -> Array:
    """Compute the (2, 3) affine map from chroma sample indices to luma positions in a frame or field."""
    step_x, step_y = get_chroma_step(video_frame)
    location_x, location_y = _CHROMA_LOCATIONS.get(video_frame.chroma_location, _LEFT_CHROMA_LOCATION)
    if field_parity is not None:
        location_y = (location_y + field_parity) / 2
    return np.array([[step_x, 0, location_x * (step_x - 1)], [0, step_y, location_y * (step_y - 1)]])


def convert_to_frame(video_frame: VideoFrame, field_parity: int | None, *, as_gray: bool) -> Frame:
    """Convert a decoded frame, or one of its fields, to an unnamed RGB or gray `Frame`.

    Chroma is interpolated bilinearly. YUV becomes 16-bit RGB, or 8-bit RGB for 8-bit video above 1 megapixel.

    Args:
        video_frame: The decoded frame.
        field_parity: 0 selects the even rows, 1 the odd rows, and None all rows.
        as_gray: Keep only the luma code values, or the green channel of RGB.
    """
    rows = slice(None) if field_parity is None else slice(field_parity, None, 2)
    if _is_rgb(video_frame):
        samples, has_alpha = _get_rgb_samples(video_frame)
        gray_channels = [1, 3] if has_alpha else [1]
        return build_frame(
            samples[rows][..., gray_channels] if as_gray else samples[rows], has_alpha=has_alpha
        )
    luma, *chroma_planes = (plane[rows] for plane in _get_yuv_planes(video_frame))
    if as_gray:
        black, white, _ = _get_code_range(video_frame)
        return Frame("", 0, luma[..., None].copy(), black, white)
    # Scale the code values to 16 bits, so that integer interpolation loses no precision.
    bit_depth = get_bit_depth(video_frame)
    scale = 1 << (16 - bit_depth)
    chroma_planes = [np.multiply(plane, scale, dtype=np.uint16) for plane in chroma_planes]
    transform = _compute_chroma_to_luma_transform(video_frame, field_parity)
    matrix = _compute_yuv_to_rgb_matrix(video_frame) * 65535 / [scale, scale, scale, 1]
    is_rounded = bit_depth == 8 and luma.size > _MAX_16_BIT_PIXEL_COUNT
    rgb = np.empty((*luma.shape, 3), np.uint8 if is_rounded else np.uint16)
    for top in range(0, len(luma), STRIP_ROW_COUNT):
        luma_strip = np.multiply(luma[top : top + STRIP_ROW_COUNT], scale, dtype=np.uint16)
        to_strip = transform - [[0, 0, 0], [0, 0, top]]
        chroma_strips = [
            cv2.warpAffine(plane, to_strip, luma_strip.shape[::-1], borderMode=cv2.BORDER_REPLICATE)
            for plane in chroma_planes
        ]
        strip = cv2.transform(cv2.merge([luma_strip, *chroma_strips]), matrix)
        rgb[top : top + len(strip)] = cv2.convertScaleAbs(strip, alpha=255 / 65535) if is_rounded else strip
    return build_frame(rgb)
