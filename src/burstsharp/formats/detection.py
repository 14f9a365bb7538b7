"""Detection of a file's format from its signature and its suffix."""

from pathlib import Path
from typing import Literal

from burstsharp.formats.errors import FileError

type FileFormat = Literal["dng", "fits", "heif", "raster", "raw", "ser", "tiff", "pack", "video"]
"""Each value but "pack" and "video" is the name of a module in `burstsharp.formats.readers`."""


def _parse_suffixes(names: str) -> frozenset[str]:
    """Convert space-separated names such as "png tif" to the set {".png", ".tif"}."""
    return frozenset("." + name for name in names.split())


RAW_SUFFIXES = _parse_suffixes(
    "3fr arq arw bay cr2 cr3 crw cs1 dc2 dcr dng erf fff gpr iiq k25 kc2 kdc mdc mef mos mrw nef nrw orf ori "
    "pef raf raw rdc rw2 rwl sr2 srf srw sti x3f"
)
STILL_SUFFIXES = RAW_SUFFIXES | _parse_suffixes(
    "apng avif avifs bmp btf fit fits fts fz gif heic heics heif hif j2k jfif jp2 jpe jpeg jpg mpo pbm pgm "
    "png pnm ppm ser tif tiff webp"
)
VIDEO_SUFFIXES = _parse_suffixes(
    "264 265 3g2 3gp asf avi dav dv flv h264 h265 hevc m2t m2ts m2v m4v mjpeg mjpg mkv mod mov mp4 mpeg mpg "
    "mts mxf ogv ts vob webm wmv y4m"
)
PACK_SUFFIX = ".burst"
_SIGNATURES: dict[FileFormat, tuple[bytes, ...]] = {
    "pack": (b"PK\x03\x04",),
    # JPEG, PNG, GIF, BMP, and JPEG 2000 in its container and as a bare codestream.
    "raster": (b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"BM", b"\0\0\0\x0cjP", b"\xff\x4f\xff\x51"),
    # Classic TIFF and BigTIFF, each in both byte orders.
    "tiff": (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
    "fits": (b"SIMPLE  =",),
    "ser": (b"LUCAM-RECORDER",),
}
_HEIF_BRANDS = (b"heic", b"heix", b"hevc", b"hevx", b"heim", b"heis", b"mif1", b"msf1")
_HEADER_BYTES = 64
"""Chosen to cover every signature and the compatible brands of an `ftyp` box."""


def detect_format(path: Path) -> FileFormat:
    """Detect the format of a file. One that is not recognized is a "video", for FFmpeg to probe.

    For images the signature overrides the suffix, because phones and browsers often save one format under
    another's suffix. Camera RAW goes by its suffix, because most RAW formats have the TIFF signature.

    Raises:
        FileError: If the file is empty.
    """
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
    suffix = path.suffix.lower()
    if not header:
        raise FileError("the file is empty; copy it again from its source")
    if suffix in VIDEO_SUFFIXES:
        return "video"
    detected = next((name for name, signatures in _SIGNATURES.items() if header.startswith(signatures)), None)
    if suffix in RAW_SUFFIXES and detected != "raster":
        return "dng" if suffix == ".dng" else "raw"
    if detected:
        return detected
    if header[4:8] == b"ftyp" and (b"avif" in header or b"avis" in header):
        return "raster"
    if header[4:8] == b"ftyp" and header[8:12] in _HEIF_BRANDS:
        return "heif"
    if suffix in (".ser", PACK_SUFFIX):
        return "ser" if suffix == ".ser" else "pack"
    return "raster" if suffix in STILL_SUFFIXES or header[8:12] == b"WEBP" else "video"
