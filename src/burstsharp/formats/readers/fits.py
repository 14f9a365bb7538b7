"""FITS, through astropy. Every image plane of every header-data unit (HDU) is a frame."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from burstsharp.arrays import Array
from burstsharp.formats.errors import TRUNCATED_FILE_MESSAGE, FileError, import_extra
from burstsharp.formats.limits import check_frame_count
from burstsharp.formats.orientation import Orientation
from burstsharp.formats.samples import build_frame, get_output_dtype, parse_bayer_pattern
from burstsharp.formats.stills import StillHeader
from burstsharp.frames import BurstMetadata, Frame

_STRUCTURAL_KEYWORD = re.compile(
    r"SIMPLE|XTENSION|BITPIX|NAXIS\d*|EXTEND|NEXTEND|[PG]COUNT|BZERO|BSCALE|BLANK|CHECKSUM|DATASUM|DATAM(IN|AX)|"
    r"EXTNAME|EXTVER|INHERIT|BAYERPAT|COLORTYP|[XY]BAYROFF|COMMENT|HISTORY|"
)
"""Cards that are not copied to the output: those that describe the stored array, and commentary."""
_AUXILIARY_HDU_NAMES = ("ERR", "DQ", "MASK", "UNCERT", "VAR", "WHT", "WEIGHT")
"""Conventional names of extensions that hold uncertainties or flags, not exposures."""
_SPECTRAL_AXIS_TYPES = ("FREQ", "WAVE", "AWAV", "VELO", "VRAD", "VOPT", "ENER", "STOK")
"""CTYPE prefixes of spectral and polarization axes, from the FITS Standard."""
_INTEGER_DTYPES = {(8, 0): "u1", (16, 0): "i2", (16, 2**15): "u2", (32, 0): "i4", (32, 2**31): "u4"}
"""By (BITPIX, BZERO), for BSCALE = 1. FITS stores unsigned 16-bit and 32-bit integers with an offset."""
_RECORD_BYTES = 2880
"""The FITS Standard pads each data array to a multiple of this."""
_BLOCK_SIDE = 16
"""In pixels. CFA sites are summed over blocks of this side, to suppress noise. Chosen."""
_GREEN_MISMATCH_RATIO = 3
"""BAYERPAT is overruled if its greens differ this many times more than its red and blue. Chosen."""


def _open_file(path: Path) -> Any:
    """Open a FITS file as an HDU list that returns stored values, without BSCALE and BZERO applied."""
    return import_extra("astropy.io.fits", "fits").open(path, memmap=False, do_not_scale_image_data=True)


def _get_sample_dtype(header: Any) -> np.dtype[Any]:
    """Return the dtype of an HDU's physical values: an integer type if one is exact, else float32."""
    key = header["BITPIX"], header.get("BZERO", 0)
    return get_output_dtype(
        np.dtype(_INTEGER_DTYPES.get(key, "f4") if header.get("BSCALE", 1) == 1 else "f4")
    )


def _correct_bayer_phase(cfa_tile: Array, mosaic: Array) -> Array:
    """Return the (2, 2) `cfa_tile`, with its rows exchanged if that fits the (height, width) mosaic better.

    Programs disagree on whether BAYERPAT starts at the first stored row or the last. The wrong choice puts
    green on the other diagonal, which is detectable because the two true green sites have similar values.
    """
    row_count, column_count = mosaic.shape[0] // _BLOCK_SIDE, mosaic.shape[1] // _BLOCK_SIDE
    cropped = mosaic[: _BLOCK_SIDE * row_count, : _BLOCK_SIDE * column_count]
    blocks = cropped.reshape(row_count, _BLOCK_SIDE // 2, 2, column_count, _BLOCK_SIDE // 2, 2)
    site_sums = blocks.sum((1, 4), np.float32).transpose(1, 3, 0, 2)  # (2, 2, row_count, column_count)
    green_difference, red_blue_difference = (
        np.abs(np.subtract(*site_sums[site_mask])).sum() for site_mask in (cfa_tile == 1, cfa_tile != 1)
    )
    is_shifted = green_difference > _GREEN_MISMATCH_RATIO * red_blue_difference
    return np.roll(cfa_tile, 1, 0) if is_shifted else cfa_tile


def _decode_plane(path: Path, hdu_index: int, plane_index: tuple[int, ...], cfa_tile: Array | None) -> Frame:
    """Decode one frame as stored * BSCALE + BZERO. Pixels that equal BLANK are invalid.

    Args:
        path: The FITS file.
        hdu_index: Position of the HDU in the file.
        plane_index: Index into the leading axes of the HDU's array; empty for a single image.
        cfa_tile: The Bayer pattern that the header states, in stored row order, or None.
    """
    with _open_file(path) as file:
        header = file[hdu_index].header
        stored = file[hdu_index].section[(*plane_index, ...)]
        blank_value = header.get("BLANK") if stored.dtype.kind != "f" else None
        scale, offset = np.float64(header.get("BSCALE", 1)), header.get("BZERO", 0)
        samples = (stored * scale + offset).astype(_get_sample_dtype(header))
    if blank_value is not None:
        is_blank = stored == blank_value
        samples[is_blank] = np.median(samples)
    if cfa_tile is not None and header.get("ROWORDER") != "TOP-DOWN":
        cfa_tile = _correct_bayer_phase(cfa_tile, samples)
    frame = build_frame(np.moveaxis(samples, 0, 2) if samples.ndim == 3 else samples, cfa_pattern=cfa_tile)
    if blank_value is None or not is_blank.any():
        return frame
    return replace(frame, valid=~(is_blank.any(0) if is_blank.ndim == 3 else is_blank))


def _extract_cards(header: Any) -> dict[str, Any]:
    """Return the non-structural cards of a header by keyword, repairing malformed ones where possible."""
    cards = {}
    for card in header.cards:
        card.verify("silentfix+ignore")
        if not _STRUCTURAL_KEYWORD.fullmatch(card.keyword) and isinstance(card.value, str | int | float):
            cards[card.keyword] = card.value
    return cards


def _read_cfa_tile(header: Any, height: int, is_bottom_up: bool) -> Array | None:
    """Return the Bayer tile at the first stored pixel from BAYERPAT and its offsets, or None without one."""
    letters = str(header.get("BAYERPAT", "")).strip().upper()
    if letters in ("", "NONE"):
        return None
    shift = -int(header.get("YBAYROFF", 0)), -int(header.get("XBAYROFF", 0))
    cfa_tile = np.roll(parse_bayer_pattern(letters), shift, (0, 1))
    # BAYERPAT starts at the top of the image, which in a bottom-up file is the last stored row.
    return np.roll(cfa_tile, height - 1, 0) if is_bottom_up else cfa_tile


def _build_hdu_headers(path: Path, hdu_index: int, hdu: Any, cards: dict[str, Any]) -> list[StillHeader]:
    """Build a header for each frame of one image HDU. `cards` are copied to the output.

    Raises:
        FileError: If the third axis is spectral.
    """
    *leading_shape, height, width = hdu.shape
    third_axis_length = leading_shape[-1] if leading_shape else 1
    third_axis_type = str(hdu.header.get("CTYPE3", ""))
    if third_axis_length > 1 and third_axis_type.startswith(_SPECTRAL_AXIS_TYPES):
        raise FileError("it is a spectral cube, whose planes are not views of one scene; extract one plane")
    is_bottom_up = cards.get("ROWORDER") == "BOTTOM-UP"
    # Capture and stacking programs store RGB as three planes.
    has_color_planes = third_axis_length == 3 and not third_axis_type.startswith(("TIME", "UTC"))
    if has_color_planes:
        leading_shape.pop()
    cfa_tile = None if has_color_planes else _read_cfa_tile(hdu.header, height, is_bottom_up)
    check_frame_count(int(np.prod(leading_shape)))
    is_rgb = has_color_planes or cfa_tile is not None
    metadata = BurstMetadata(
        (width, height),
        3 if is_rgb else 1,
        _get_sample_dtype(hdu.header),
        rgb=is_rgb,
        linear=cfa_tile is not None,
        tags={"fits": cards},
    )
    return [
        StillHeader(
            metadata,
            partial(_decode_plane, path, hdu_index, index, cfa_tile),
            Orientation(flip_y=is_bottom_up),
        )
        for index in np.ndindex(*leading_shape)
    ]


def read_image_headers(path: Path) -> list[StillHeader]:
    """Read the header of every frame in a FITS file. Extensions inherit the cards of the primary HDU.

    Raises:
        FileError: If the file is truncated, or is a spectral cube.
    """
    headers = []
    with _open_file(path) as file:
        for hdu_index, hdu in enumerate(file):
            if (
                hdu.is_image
                and len(hdu.shape) >= 2
                and all(hdu.shape)
                and hdu.name not in _AUXILIARY_HDU_NAMES
            ):
                location = hdu.fileinfo()
                # Some writers omit the padding, so only the start of the last record must be present.
                if location["datLoc"] + location["datSpan"] - _RECORD_BYTES >= path.stat().st_size:
                    raise FileError(TRUNCATED_FILE_MESSAGE)
                cards = _extract_cards(file[0].header) | _extract_cards(hdu.header)
                headers += _build_hdu_headers(path, hdu_index, hdu, cards)
    return headers
