"""Reading, selection and encoding of EXIF tags: camera, lens, exposure, date and location."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, BinaryIO

from PIL import Image, TiffImagePlugin
from PIL.ExifTags import GPS, IFD, Base, Interop
from PIL.TiffTags import ASCII, BYTE, LONG, RATIONAL, SHORT, SIGNED_RATIONAL, UNDEFINED

Exif = dict[str, dict[int, Any]]
"""Tag values by code, in Pillow types, in the groups "main" (IFD0), "photo" (Exif IFD) and "gps"."""


def _build_type_table(tag_enum: Any, names_by_type: dict[int, str]) -> dict[int, int]:
    """Map tag codes to TIFF field types, given the space-separated `tag_enum` member names of each type."""
    return {
        int(tag_enum[name]): field_type
        for field_type, names in names_by_type.items()
        for name in names.split()
    }


# The field types (EXIF 2.32) of the only tags that are copied to the output. Maker notes and thumbnails
# describe the input's pixels, and may contain a location.
_COPIED_TAG_TYPES = {
    "main": _build_type_table(Base, {ASCII: "Make Model DateTime Artist Copyright"}),
    "photo": _build_type_table(
        Base,
        {
            ASCII: "DateTimeOriginal DateTimeDigitized OffsetTime OffsetTimeOriginal OffsetTimeDigitized "
            "SubsecTime SubsecTimeOriginal SubsecTimeDigitized LensMake LensModel",
            SHORT: "ExposureProgram ISOSpeedRatings MeteringMode LightSource Flash ExposureMode WhiteBalance "
            "FocalLengthIn35mmFilm",
            RATIONAL: "ExposureTime FNumber ApertureValue MaxApertureValue SubjectDistance FocalLength "
            "LensSpecification",
            SIGNED_RATIONAL: "ShutterSpeedValue BrightnessValue ExposureBiasValue",
        },
    ),
    "gps": _build_type_table(
        GPS,
        {
            BYTE: "GPSVersionID GPSAltitudeRef",
            ASCII: "GPSLatitudeRef GPSLongitudeRef GPSImgDirectionRef GPSMapDatum GPSDateStamp",
            RATIONAL: "GPSLatitude GPSLongitude GPSAltitude GPSTimeStamp GPSImgDirection",
        },
    ),
}
COPIED_TAG_CODES = frozenset(code for field_types in _COPIED_TAG_TYPES.values() for code in field_types)
# The field types of the tags that the writers generate.
_GENERATED_TAG_TYPES = _build_type_table(
    Base,
    {
        ASCII: "Software",
        SHORT: "ColorSpace ResolutionUnit YCbCrPositioning",
        LONG: "ExifOffset GPSInfo ExifImageWidth ExifImageHeight",
        RATIONAL: "XResolution YResolution",
        UNDEFINED: "ExifVersion FlashPixVersion ComponentsConfiguration",
    },
)
# The IFD0 tags that hold the offsets of the other groups.
IFD_POINTER_TAGS = {"photo": int(IFD.Exif), "gps": int(IFD.GPSInfo)}
EXIF_DATE_FORMAT = "%Y:%m:%d %H:%M:%S"
# Enumerated tag values from EXIF 2.32.
_COLOR_SPACE_SRGB, _COLOR_SPACE_UNCALIBRATED = 1, 0xFFFF
_CHROMA_CENTERED, _UNIT_INCH, _COMPONENTS_YCBCR = 1, 2, b"\1\2\3\0"
# A little-endian classic TIFF header whose IFD0 follows immediately.
_TIFF_HEADER = b"II*\0\x08\0\0\0"


def _has_value(value: Any) -> bool:
    """Return False for None, and for the blank text and zero denominators that cameras write for unknown."""
    if isinstance(value, str):
        return bool(value.strip("\0 :"))
    return value is not None and getattr(value, "denominator", 1) != 0


def is_adobe_rgb(source: Image.Exif) -> bool:
    """Return whether the file is a DCF option file, which is how cameras mark Adobe RGB without a profile."""
    try:
        return source.get_ifd(IFD.Interop).get(Interop.InteropIndex) == "R03"
    except Exception:  # Pillow raises many exception types for a missing or damaged IFD.
        return False


def select_tags(main: Mapping[int, Any], photo: Mapping[int, Any], gps: Mapping[int, Any]) -> Exif:
    """Select the tags to copy to the output from IFD0, the Exif IFD and the GPS IFD, omitting blanks."""
    # Early DNG writers put the exposure tags in IFD0.
    groups = {"main": main, "photo": {**main, **photo}, "gps": gps}
    return {
        group: {code: values[code] for code in _COPIED_TAG_TYPES[group] if _has_value(values.get(code))}
        for group, values in groups.items()
    }


def extract_exif_tags(source: Image.Exif) -> Exif:
    """Extract the tags to copy to the output from Pillow's EXIF object. Damaged metadata gives {}."""
    try:
        return select_tags(source, source.get_ifd(IFD.Exif), source.get_ifd(IFD.GPSInfo))
    except Exception:  # The pixels are usable without metadata.
        return {}


def parse_exif_block(data: bytes | None) -> Exif:
    """Parse the tags to copy to the output from an embedded EXIF block. Damaged metadata gives {}."""
    source = Image.Exif()
    try:
        source.load(data or b"")
    except Exception:
        return {}
    return extract_exif_tags(source)


def read_tiff_exif(file: BinaryIO) -> Exif:
    """Read the tags to copy to the output from an open TIFF or DNG file. Damaged metadata gives {}."""
    source = Image.Exif()
    try:
        file.seek(0)
        source.load_from_fp(file)
    except Exception:
        return {}
    return extract_exif_tags(source)


def parse_capture_time(exif: Exif) -> float | None:
    """Parse DateTimeOriginal and SubsecTimeOriginal as Unix seconds, treating the camera's clock as UTC.

    Returns:
        None if either tag is missing or malformed: whole seconds cannot separate the frames of a burst.
    """
    photo_tags = exif.get("photo", {})
    try:
        captured_at = datetime.strptime(photo_tags[Base.DateTimeOriginal].strip("\0 "), EXIF_DATE_FORMAT)
        fraction_seconds = float("0." + photo_tags[Base.SubsecTimeOriginal].strip("\0 "))
        return captured_at.replace(tzinfo=UTC).timestamp() + fraction_seconds
    except KeyError, ValueError, TypeError, AttributeError:
        return None


def encode_tag_text(text: str) -> bytes:
    """Recover the stored bytes, often UTF-8, of text that Pillow decoded as Latin-1, up to the first NUL."""
    return text.partition("\0")[0].encode("latin-1", "replace")


def _encode_ifd(
    values: Mapping[int, Any], field_types: Mapping[int, int], offset: int, header: bytes
) -> bytes:
    """Encode one TIFF IFD and its data, omitting any value that cannot be encoded in its field type.

    Args:
        values: Tag values by code.
        field_types: TIFF field types by code.
        offset: The position in bytes, from the TIFF header, at which the result will be stored.
        header: The TIFF header, which sets the byte order and selects BigTIFF.
    """

    def encode_tags(codes: list[int]) -> bytes:
        ifd = TiffImagePlugin.ImageFileDirectory_v2(header, group=-1)
        for code in codes:
            ifd.tagtype[code] = field_types[code]
            value = values[code]
            ifd[code] = encode_tag_text(value) if isinstance(value, str) else value
        return ifd.tobytes(offset)

    def is_encodable(code: int) -> bool:
        try:
            return bool(encode_tags([code]))
        except Exception:
            return False

    return encode_tags([code for code in values if is_encodable(code)])


def build_color_space_tags(has_profile: bool) -> dict[int, Any]:
    """Build the mandatory FlashPixVersion and ColorSpace tags: uncalibrated if `has_profile`, else sRGB."""
    return {
        Base.FlashPixVersion: b"0100",
        Base.ColorSpace: _COLOR_SPACE_UNCALIBRATED if has_profile else _COLOR_SPACE_SRGB,
    }


def encode_sub_ifd(group: str, values: Mapping[int, Any], offset: int, header: bytes) -> bytes:
    """Encode the "photo" or "gps" IFD, with its version tag, for `offset` bytes after the TIFF `header`."""
    version_tag: dict[int, Any] = (
        {Base.ExifVersion: b"0232"} if group == "photo" else {GPS.GPSVersionID: b"\2\3\0\0"}
    )
    field_types = _COPIED_TAG_TYPES[group] | _GENERATED_TAG_TYPES
    return _encode_ifd({**version_tag, **values}, field_types, offset, header)


def encode_exif_block(
    exif: Exif, size: tuple[int, int], has_profile: bool, dpi: tuple[float, float]
) -> bytes:
    """Encode the EXIF block (a TIFF structure) of a JPEG or PNG, adding the tags that EXIF requires.

    Args:
        exif: The tags copied from the input.
        size: The output's (width, height) in pixels.
        has_profile: Whether the output embeds an ICC profile.
        dpi: The horizontal and vertical resolution in pixels per inch.
    """
    photo_tags = {
        **exif.get("photo", {}),
        **build_color_space_tags(has_profile),
        Base.ComponentsConfiguration: _COMPONENTS_YCBCR,
        Base.ExifImageWidth: size[0],
        Base.ExifImageHeight: size[1],
    }
    sub_ifds = {"photo": photo_tags} | ({"gps": exif["gps"]} if exif.get("gps") else {})
    main_tags = {
        **exif.get("main", {}),
        Base.Software: "burstsharp",
        Base.YCbCrPositioning: _CHROMA_CENTERED,
        Base.XResolution: dpi[0],
        Base.YResolution: dpi[1],
        Base.ResolutionUnit: _UNIT_INCH,
        **{IFD_POINTER_TAGS[group]: 0 for group in sub_ifds},
    }
    field_types, main_offset = _COPIED_TAG_TYPES["main"] | _GENERATED_TAG_TYPES, len(_TIFF_HEADER)
    # IFD0 is encoded twice: its size, which does not depend on the pointers, determines their values.
    main_end = main_offset + len(_encode_ifd(main_tags, field_types, main_offset, _TIFF_HEADER))
    sub_ifd_data = b""
    for group, values in sub_ifds.items():
        main_tags[IFD_POINTER_TAGS[group]] = offset = main_end + len(sub_ifd_data)
        sub_ifd_data += encode_sub_ifd(group, values, offset, _TIFF_HEADER)
    return _TIFF_HEADER + _encode_ifd(main_tags, field_types, main_offset, _TIFF_HEADER) + sub_ifd_data
