"""JPEG, PNG, WebP, AVIF, JPEG 2000, BMP, GIF and Netpbm.

Pillow reads the headers. It reduces color images to 8 bits, so other decoders handle higher bit depths.
"""

import re
import struct
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, UnidentifiedImageError
from PIL.ExifTags import Base

from burstsharp.develop.tags import MICROMETERS_PER_INCH, Tags
from burstsharp.formats import limits
from burstsharp.formats.errors import FileError
from burstsharp.formats.exif import extract_exif_tags, is_adobe_rgb, parse_capture_time
from burstsharp.formats.orientation import Orientation
from burstsharp.formats.profiles import TRANSFER_CURVE_INPUTS, build_color_tags, build_icc_profile
from burstsharp.formats.readers.raster_decoders import (
    PILLOW_FORMATS,
    FrameDecoder,
    create_imagecodecs_decoder,
    create_netpbm_decoder,
    create_pillow_decoder,
)
from burstsharp.formats.stills import StillHeader
from burstsharp.frames import BurstMetadata

# From the Adobe RGB (1998) specification: the exponent, and the (x, y) of red, green and blue.
_ADOBE_RGB_GAMMA = 563 / 256
_ADOBE_RGB_PRIMARIES = (0.64, 0.33), (0.21, 0.71), (0.15, 0.06)
# Code points of ITU-T H.273.
_UNSPECIFIED = 2
_IDENTITY_MATRIX = 0
# Flags in the third byte of the `av1C` box, from the AV1 ISOBMFF binding.
_AV1_HIGH_BIT_DEPTH, _AV1_TWELVE_BIT, _AV1_SUBSAMPLING_X, _AV1_SUBSAMPLING_Y = 0x40, 0x20, 0x08, 0x04
_PNG_GRAY_ALPHA = 4
"""The IHDR color type of grayscale with alpha."""
_PNG_DEFAULT_GAMMA, _PNG_GAMMA_TOLERANCE = 1 / 2.2, 0.01
"""A gAMA value within the (chosen) tolerance of the default is treated as sRGB."""
_PLACEHOLDER_DPI = 72
"""Pillow reports this for a JPEG without a resolution, and cameras write it as a default."""
_PREFIX_BYTES = 1 << 16
"""The length of the file prefix that is searched for boxes and chunks. Chosen."""
_UINT16 = np.dtype(np.uint16)


class _RasterFile(NamedTuple):
    """An open file whose pixels have not been decoded."""

    path: Path
    image: Any
    """The Pillow image, of the format's own subclass."""
    prefix: bytes
    """The first `_PREFIX_BYTES` of the file."""
    frame_count: int


_Inspection = tuple[BurstMetadata, FrameDecoder | None]
"""The metadata, completed with what Pillow omits, and the decoder, or None to use Pillow's."""


def _is_grayscale(image: Image.Image) -> bool:
    """Return whether an image has a gray mode or an all-gray palette. GIF palettes can change per frame."""
    if image.mode == "P" and image.palette and image.format != "GIF":
        colors = np.frombuffer(bytes(image.palette.palette), np.uint8)
        colors = colors.reshape(-1, 4 if image.palette.rawmode == "BGRX" else 3)[:, :3]
        return bool((colors == colors[:, :1]).all())
    return Image.getmodebase(image.mode) == "L"


def _unpack_after_marker(data: bytes, marker: bytes, struct_format: str) -> tuple[Any, ...] | None:
    """Unpack the fields that follow the first occurrence of `marker`, or return None if there is none."""
    offset = data.find(marker)
    return struct.unpack_from(struct_format, data, offset + len(marker)) if offset >= 0 else None


def _read_png_color_tags(file: _RasterFile, is_rgb: bool) -> Tags:
    """Convert a PNG's cICP chunk, or else its gAMA and cHRM chunks, to color tags. sRGB gives none."""
    if code_points := _unpack_after_marker(file.prefix.partition(b"IDAT")[0], b"\0\0\0\4cICP", "BB"):
        return build_color_tags(code_points[0], code_points[1], is_rgb)
    info = file.image.info
    gamma, xy = info.get("gamma"), info.get("chromaticity")  # (x, y) of white, red, green and blue
    if "srgb" in info or not gamma or (abs(gamma - _PNG_DEFAULT_GAMMA) < _PNG_GAMMA_TOLERANCE and not xy):
        return {}
    primaries_and_white = ([xy[2:4], xy[4:6], xy[6:]], xy[:2]) if xy else ()
    return {"icc": build_icc_profile(TRANSFER_CURVE_INPUTS ** (1 / gamma), is_rgb, *primaries_and_white)}


def _inspect_jpeg(file: _RasterFile, metadata: BurstMetadata) -> _Inspection:
    """Return a copy of `metadata` with `compressed` set and the JPEG's chroma subsampling, and no decoder."""
    (_, luma_x, luma_y, _), (_, chroma_x, chroma_y, _) = file.image.layer[0], file.image.layer[-1]
    chroma_step = max(1, luma_x // chroma_x), max(1, luma_y // chroma_y)
    return replace(metadata, compressed=True, chroma_step=chroma_step), None


def _inspect_webp(file: _RasterFile, metadata: BurstMetadata) -> _Inspection:
    """Return a WebP's metadata, and None as the decoder, since Pillow's is adequate.

    The metadata is `metadata` itself if `file.prefix` has a lossless (VP8L) chunk, and otherwise a copy with
    `compressed` set and 4:2:0 chroma subsampling.
    """
    is_lossless = b"VP8L" in file.prefix
    return metadata if is_lossless else replace(metadata, compressed=True, chroma_step=(2, 2)), None


def _inspect_png(file: _RasterFile, metadata: BurstMetadata) -> _Inspection:
    """Return a copy of `metadata` with a PNG's dtype, channel count and color tags, and its decoder.

    The decoder is None (Pillow's) for an animation of up to 8 bits per channel. It is imagecodecs' for a
    16-bit animation, and for every single image.
    """
    bit_depth, color_type = file.prefix[24:26]
    if color_type == _PNG_GRAY_ALPHA:  # At 16 bits Pillow reports it as RGBA.
        metadata = replace(metadata, channels=1, rgb=False)
    dtype = _UINT16 if bit_depth == 16 else metadata.dtype
    metadata = replace(metadata, dtype=dtype, tags=_read_png_color_tags(file, metadata.rgb))
    if file.frame_count > 1 and bit_depth < 16:
        return metadata, None
    codec = "apng" if file.frame_count > 1 else "png"
    return metadata, create_imagecodecs_decoder(file.path, codec, metadata, None, file.frame_count)


def _inspect_avif(file: _RasterFile, metadata: BurstMetadata) -> _Inspection:
    """Return a copy of `metadata` with an AVIF's dtype, compression, chroma subsampling and color tags.

    The second result is the decoder: None (Pillow's) at 8 bits per channel, and imagecodecs' above that.
    """
    (flags,) = _unpack_after_marker(file.prefix, b"av1C", "2xB") or (0,)
    bit_depth = 8 + 2 * bool(flags & _AV1_HIGH_BIT_DEPTH) + 2 * bool(flags & _AV1_TWELVE_BIT)
    chroma_step = 1 + bool(flags & _AV1_SUBSAMPLING_X), 1 + bool(flags & _AV1_SUBSAMPLING_Y)
    primaries, transfer, matrix = (
        _unpack_after_marker(file.prefix, b"colrnclx", ">HHH") or (_UNSPECIFIED,) * 3
    )
    metadata = replace(
        metadata,
        dtype=_UINT16 if bit_depth > 8 else metadata.dtype,
        compressed=matrix != _IDENTITY_MATRIX,  # Only lossless files code RGB.
        chroma_step=chroma_step if metadata.rgb else (1, 1),
        tags=build_color_tags(primaries, transfer, metadata.rgb),
    )
    if bit_depth == 8:
        return metadata, None
    return metadata, create_imagecodecs_decoder(
        file.path, "avif", metadata, 2**bit_depth - 1, file.frame_count
    )


def _inspect_netpbm(file: _RasterFile, metadata: BurstMetadata) -> _Inspection:
    """Return a Netpbm file's metadata and decoder: `metadata` and None (Pillow's) for up to 8 bits.

    If the header's maximum value exceeds 255, they are a uint16 copy with that value as its white level, and
    OpenCV's decoder.
    """
    has_max_value = file.prefix[1:2] in b"2356"  # P1 and P4 are bilevel.
    white_level = int(re.sub(rb"#.*", b"", file.prefix[:1024]).split()[3]) if has_max_value else 1
    if white_level <= 255:
        return metadata, None
    metadata = replace(metadata, dtype=_UINT16, tags={"levels": (0, white_level)})
    return metadata, create_netpbm_decoder(file.path, white_level)


def _inspect_jpeg_2000(file: _RasterFile, metadata: BurstMetadata) -> _Inspection:
    """Return a copy of `metadata` with a JPEG 2000's dtype and compression, and an imagecodecs decoder.

    The SIZ marker gives the bit depth. `compressed` is set unless the COD marker specifies the reversible
    wavelet.
    """
    bit_depth = (_unpack_after_marker(file.prefix, b"\xff\x4f\xff\x51", "38xB") or (7,))[0] + 1
    (is_reversible,) = _unpack_after_marker(file.prefix, b"\xff\x52\0", "10xB") or (0,)
    dtype = _UINT16 if bit_depth > 8 else metadata.dtype
    metadata = replace(metadata, dtype=dtype, compressed=not is_reversible)
    decoder = create_imagecodecs_decoder(file.path, "jpeg2k", metadata, 2**bit_depth - 1, file.frame_count)
    return metadata, decoder


_INSPECTORS = {
    "JPEG": _inspect_jpeg,
    "MPO": _inspect_jpeg,
    "WEBP": _inspect_webp,
    "PNG": _inspect_png,
    "AVIF": _inspect_avif,
    "PPM": _inspect_netpbm,
    "JPEG2000": _inspect_jpeg_2000,
}


def _open_image(path: Path) -> Image.Image:
    """Open a file with Pillow without decoding it, raising FileError if it is unrecognized or too large."""
    try:
        return Image.open(path, formats=PILLOW_FORMATS)
    except UnidentifiedImageError:
        raise FileError("it is damaged, or not an image; copy it again from its source") from None
    except Image.DecompressionBombError:
        raise FileError(
            f"it is over the limit of {limits.MAX_FRAME_PIXELS // 10**6} megapixels; crop it first"
        ) from None


def _add_common_tags(metadata: BurstMetadata, image: Image.Image, exif: Image.Exif) -> BurstMetadata:
    """Return `metadata` with the image's EXIF, ICC profile and physical pixel size."""
    tags = {**metadata.tags, "exif": extract_exif_tags(exif)}
    if image.info.get("icc_profile") and image.mode != "CMYK" and "hdr" not in tags:
        tags["icc"] = image.info["icc_profile"]
    elif metadata.rgb and is_adobe_rgb(exif):
        tags["icc"] = build_icc_profile(TRANSFER_CURVE_INPUTS**_ADOBE_RGB_GAMMA, True, _ADOBE_RGB_PRIMARIES)
    dpi_x, dpi_y = map(float, image.info.get("dpi", (0, 0)))
    if dpi_x > 1 and dpi_y > 1 and round(dpi_x) != _PLACEHOLDER_DPI:
        tags["micrometres"] = (MICROMETERS_PER_INCH / dpi_x, MICROMETERS_PER_INCH / dpi_y)
    return replace(metadata, tags=tags)


def read_image_headers(path: Path) -> list[StillHeader]:
    """Read the header of a single image, or one for each frame of an animation."""
    with _open_image(path) as image:
        # The additional images in a JPEG (MPO) are previews, gain maps or the second view of a stereo pair.
        frame_count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
        limits.check_frame_count(frame_count)
        is_gray = _is_grayscale(image)
        dtype = np.dtype({"F": np.float32, "I": np.uint16}.get(image.mode[0], np.uint8))
        metadata, decoder = BurstMetadata(image.size, 1 if is_gray else 3, dtype, rgb=not is_gray), None
        if inspect_format := _INSPECTORS.get(image.format or ""):
            with path.open("rb") as stream:
                prefix = stream.read(_PREFIX_BYTES)
            metadata, decoder = inspect_format(_RasterFile(path, image, prefix, frame_count), metadata)
        exif = Image.Image.getexif(image)  # The PNG subclass's override would decode the pixels.
        metadata = _add_common_tags(metadata, image, exif)
        orientation = Orientation.from_exif(exif.get(Base.Orientation))
    decoder = decoder or create_pillow_decoder(path, is_gray, frame_count)
    time_seconds = parse_capture_time(metadata.tags["exif"])
    return [
        StillHeader(metadata, partial(decoder, index), orientation, time_seconds)
        for index in range(frame_count)
    ]
