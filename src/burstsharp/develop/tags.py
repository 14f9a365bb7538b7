"""The schema of a burst's `tags`: the metadata that is passed from the input to the output."""

import re
from typing import Any, Literal, TypedDict, cast

from burstsharp.arrays import Array, FloatArray
from burstsharp.frames import BurstMetadata

MICROMETERS_PER_INCH = 25400
"""Micrometers per inch."""
# FITS keywords that state where the image was taken.
_FITS_LOCATION_KEYWORD = re.compile(r"SITE.*|OBSGEO.*|(OBS-?)?(LAT|LONG?)(ITUDE|ITUD|-OBS)?|ALT-OBS|GPS.*")


class Tags(TypedDict, total=False):
    """Optional metadata of a burst. The keys are stored in packs, so their spelling is fixed."""

    notes: tuple[str, ...]
    """Messages for the user about decisions that the reader made."""
    reference: int
    """The index of a pack's reference frame. Only a pack has it."""
    levels: tuple[float, float]
    """The stored values of 0 and 1, if the output keeps the input's counts."""
    icc: bytes
    """The ICC profile."""
    exif: dict[str, dict[int, Any]]
    """EXIF values by tag code, in the groups "main" (IFD0), "photo" (Exif IFD) and "gps"."""
    hdr: Literal["hlg", "pq"]
    """The HDR transfer function."""
    primaries: int
    """The ITU-T H.273 code point of the primaries of HDR values."""
    micrometres: tuple[float, float]
    """The physical width and height of a display pixel."""
    flavour: Literal["ome", "imagej"]
    """The TIFF dialect of a scientific stack."""
    channel_names: list[str]
    """The names of an OME-TIFF's channels."""
    fits: dict[str, Any]
    """FITS header values by keyword."""
    camera_from_xyz: Array
    """The (3, 3) matrix from CIE XYZ to camera RGB. Its presence marks camera RAW, to be developed."""
    radiance_range: tuple[float, float]
    """The white levels of a bracket's brightest and darkest frames. It marks radiance, to be tone-mapped."""
    source_dtype: str
    """The name of the sample type of a bracket's frames."""
    shading: FloatArray
    """Lens-shading gains at the centers of equal cells of the upright frame, (rows, columns, channels)."""
    dng: list[tuple[int, int, int, Any]]
    """DNG color tags to copy to a DNG output, as (code, type, count, value)."""


def get_tags(metadata: BurstMetadata) -> Tags:
    """Return `metadata.tags`, typed as `Tags`. It is not a copy."""
    return cast(Tags, metadata.tags)


def copy_output_tags(metadata: BurstMetadata, keep_location: bool) -> Tags:
    """Copy the tags for an output file, without GPS tags and FITS site keywords unless `keep_location`."""
    tags = get_tags(metadata).copy()
    if "exif" in tags and not keep_location:
        tags["exif"] = {**tags["exif"], "gps": {}}
    if "fits" in tags and not keep_location:
        tags["fits"] = {
            keyword: value
            for keyword, value in tags["fits"].items()
            if not _FITS_LOCATION_KEYWORD.fullmatch(keyword)
        }
    return tags
