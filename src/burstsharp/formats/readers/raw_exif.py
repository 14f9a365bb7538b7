"""EXIF tags of camera RAW files, whose containers (CR3, CRW, RAF, ORF, RW2) Pillow cannot parse."""

from pathlib import Path
from typing import Any

import exiv2
import numpy as np
from PIL.TiffImagePlugin import IFDRational

from burstsharp.formats.exif import COPIED_TAG_CODES, Exif, select_tags

# Exiv2 would print warnings about maker notes, which are never used.
exiv2.LogMsg.setLevel(exiv2.LogMsg.Level.mute)


def _convert_value(datum: Any) -> Any:
    """Convert an Exiv2 tag to Pillow's representation: Latin-1 text, bytes, a number or a tuple."""
    values: tuple[Any, ...]
    type_id, indices = datum.typeId(), range(datum.count())
    if type_id == exiv2.TypeId.asciiString:
        return datum.toString().encode("utf-8", "surrogateescape").decode("latin-1")
    if type_id == exiv2.TypeId.unsignedByte:
        return bytes(datum.toInt64(index) for index in indices)
    if type_id in (exiv2.TypeId.unsignedRational, exiv2.TypeId.signedRational):
        values = tuple(IFDRational(*fraction) for fraction in datum.value())
    elif type_id in (exiv2.TypeId.tiffFloat, exiv2.TypeId.tiffDouble):
        values = tuple(datum.toFloat(index) for index in indices)
    else:
        values = tuple(datum.toInt64(index) for index in indices)
    return values[0] if len(values) == 1 else values


def read_raw_exif(path: Path) -> Exif:
    """Read the EXIF tags that are copied from a file. The groups are empty if Exiv2 cannot parse it."""
    groups: dict[str, dict[int, Any]] = {"Image": {}, "Photo": {}, "GPSInfo": {}}
    try:
        # A buffer avoids Exiv2's restrictions on the encoding of paths; only the header pages are read.
        image = exiv2.ImageFactory.open(np.memmap(path, mode="r"))
        image.readMetadata()
    except exiv2.Exiv2Error:
        return select_tags({}, {}, {})
    for datum in image.exifData():
        if datum.groupName() in groups and datum.tag() in COPIED_TAG_CODES:
            groups[datum.groupName()][datum.tag()] = _convert_value(datum)
    return select_tags(*groups.values())
