"""Recognition of the images that burstsharp wrote, so that a result is not merged as a frame."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

SOFTWARE_NAME = "burstsharp"
"""The marker in every output image. It is stored in files, so it must not change."""
FITS_SOFTWARE_KEYWORD = "SWMODIFY"
"""The conventional FITS keyword for the software that processed an image. It leaves SWCREATE intact."""

_FITS_CARD_BYTES = 80  # FITS 4.0, section 4.1
_MAX_FITS_HEADER_BYTES = 2**20  # chosen; room for 13,000 cards


def is_own_output(path: Path) -> bool:
    """Return whether the header of `path` names burstsharp as its writer. False if it is unreadable."""
    has_marker = _MARKER_CHECKS.get(path.suffix.lower())
    try:
        return has_marker is not None and path.is_file() and has_marker(path)
    except Exception:  # Decoders raise arbitrary types. The frame reader reports the damage later.
        return False


def drop_own_outputs(paths: Sequence[Path]) -> list[Path]:
    """Return `paths` without the images that burstsharp wrote, or all of `paths` if no other file is left.

    A set that consists only of results can only have been chosen deliberately.
    """
    return [path for path in paths if not is_own_output(path)] or list(paths)


def _has_png_or_jpeg_marker(path: Path, *, is_png: bool) -> bool:
    """Return whether the PNG Software text, the JPEG comment or the EXIF Software tag is the marker."""
    from PIL import ExifTags, Image, JpegImagePlugin, PngImagePlugin

    # Unlike Image.open, the plugin classes accept an image of any size.
    with (PngImagePlugin.PngImageFile if is_png else JpegImagePlugin.JpegImageFile)(path) as image:
        info = image.info
    if info.get("Software") == SOFTWARE_NAME or info.get("comment") == SOFTWARE_NAME.encode():
        return True
    exif = Image.Exif()
    exif.load(info.get("exif", b""))
    return bool(exif.get(ExifTags.Base.Software) == SOFTWARE_NAME)


def _has_tiff_marker(path: Path) -> bool:
    """Return whether the Software tag of the first page of a TIFF or DNG is the marker."""
    import tifffile

    with tifffile.TiffFile(path, _multifile=False) as tiff:
        return tiff.pages.first.software == SOFTWARE_NAME


def _has_fits_marker(path: Path) -> bool:
    """Return whether the primary FITS header has the marker card. This needs no `fits` extra."""
    marker_card = f"{FITS_SOFTWARE_KEYWORD}= '{SOFTWARE_NAME}'".encode()
    with path.open("rb") as file:
        for _ in range(_MAX_FITS_HEADER_BYTES // _FITS_CARD_BYTES):
            card = file.read(_FITS_CARD_BYTES)
            if card.startswith(marker_card):
                return True
            if not card or card.rstrip() == b"END":
                break
    return False


_MARKER_CHECKS: dict[str, Callable[[Path], bool]] = {
    ".png": partial(_has_png_or_jpeg_marker, is_png=True),
    **dict.fromkeys((".jpg", ".jpeg"), partial(_has_png_or_jpeg_marker, is_png=False)),
    **dict.fromkeys((".tif", ".tiff", ".dng"), _has_tiff_marker),
    **dict.fromkeys((".fit", ".fits"), _has_fits_marker),
}
