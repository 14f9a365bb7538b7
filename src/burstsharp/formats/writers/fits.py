"""FITS output in the input's type and units, with its world coordinates transformed to the output grid."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from burstsharp.formats.errors import import_extra
from burstsharp.formats.writers.output_image import OutputImage

# Keywords of the FITS Standard 4.0, section 8, where a trailing letter names an alternate coordinate system,
# and of common conventions: SIP, IRAF (LTV, LTM) and the Digitized Sky Survey (CNPIX, PIXELSZ).
_WCS_KEYWORD = re.compile(r"(?:(?:CTYPE|CRVAL|CRPIX|CDELT)[12]|(?:CD|PC)[12]_[12])([A-Z]?)")
_PIXEL_POSITION = re.compile(r"(?:CRPIX|LTV)([12])[A-Z]?")
_PLATE_CORNER = re.compile(r"CNPIX([12])")
_PER_PIXEL = re.compile(
    r"(?:CDELT[12]|CD\d_[12])[A-Z]?|CD00\d00[12]|[XY]PIXSZ|[XY]PIXELSZ|PIXSIZE[12]|PIXSCALE|PIXSCAL[12]|SECPIX[12]?"
)
_PIXEL_LENGTH = re.compile(r"LTM[12]_[12]|[AB]_DMAX")
_SIP_COEFFICIENT = re.compile(r"[AB]P?_(\d+)_(\d+)")
# These refer to lookup tables in extensions of the input file, which the output does not have.
_LOOKUP_DISTORTION = re.compile(r"(?:C[PQ]DIS|C[PQ]ERR|D[PQ])\d[A-Z]?(?:\..*)?|D2IM.*|AXISCORR")


def _add_default_cards(cards: Mapping[str, Any]) -> dict[str, Any]:
    """Return `cards` plus the omitted coordinate keywords whose default values change with the grid."""
    defaults: dict[str, float] = {}
    for system in sorted({match[1] for key in cards if (match := _WCS_KEYWORD.fullmatch(key))}):
        defaults |= {f"CRPIX{axis}{system}": 0.0 for axis in "12"}
        if not any(re.fullmatch(rf"CD\d_\d{system}", key) for key in cards):
            defaults |= {f"CDELT{axis}{system}": 1.0 for axis in "12"}
    if any(key.startswith(("LTV", "LTM")) for key in cards):
        defaults |= {"LTV1": 0.0, "LTV2": 0.0, "LTM1_1": 1.0, "LTM2_2": 1.0}
    return {**cards, **{key: value for key, value in defaults.items() if key not in cards}}


def _transform_card(key: str, value: float, offset_lr: tuple[int, int], scale: float) -> float:
    """Return the value of a numeric header card on the output grid.

    The 1-based input position p becomes (p - 0.5 - offset) * scale + 0.5. Quantities per pixel are divided
    by `scale`, and the SIP coefficient of u^p v^q is multiplied by scale^(1 - p - q). Others are unchanged.

    Args:
        key: The card's keyword.
        value: Its value on the input grid.
        offset_lr: Stored columns and rows of the input that precede the output region.
        scale: Output pixels per input pixel.
    """
    if match := _PIXEL_POSITION.fullmatch(key):
        return (value - 0.5 - offset_lr[int(match[1]) - 1]) * scale + 0.5
    if match := _PLATE_CORNER.fullmatch(key):
        return (value + offset_lr[int(match[1]) - 1]) * scale
    if _PER_PIXEL.fullmatch(key):
        return value / scale
    if _PIXEL_LENGTH.fullmatch(key):
        return value * scale
    if match := _SIP_COEFFICIENT.fullmatch(key):
        return float(value * scale ** (1 - int(match[1]) - int(match[2])))
    return value


def write(path: Path, output: OutputImage) -> None:
    """Write `output` as a primary HDU with the reference's header cards, dtype and row order."""
    fits = import_extra("astropy.io.fits", "fits")
    planes = np.moveaxis(output.render_counts(output.sample_dtype), 2, 0)
    cards, region = output.tags.get("fits", {"ROWORDER": "TOP-DOWN"}), output.region
    offset_lr = region.x, region.y
    if cards.get("ROWORDER") == "BOTTOM-UP":
        planes = planes[:, ::-1]
        offset_lr = region.x, output.metadata.size[1] - region.y - region.height
    hdu = fits.PrimaryHDU(planes[0] if len(planes) == 1 else planes)
    for key, value in _add_default_cards(cards).items():
        if not _LOOKUP_DISTORTION.fullmatch(key):
            is_number = isinstance(value, int | float)
            hdu.header[key] = _transform_card(key, value, offset_lr, output.scale) if is_number else value
    with path.open("wb") as file:
        hdu.writeto(file, output_verify="silentfix")
