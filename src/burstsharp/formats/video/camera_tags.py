"""Conversion of a video container's camera, date and location metadata to EXIF tags."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

from PIL.ExifTags import GPS, Base

# Latitude and longitude in signed decimal degrees (ISO 6709), such as "+47.3769+008.5417/".
_ISO_6709_PATTERN = re.compile(r"([+-]\d{1,2}(?:\.\d+)?)([+-]\d{1,3}(?:\.\d+)?)(?![\d.])")


def _split_degrees(angle_degrees: float) -> tuple[float, float, float]:
    """Split the magnitude of an angle into degrees, arcminutes and arcseconds."""
    arcminutes, arcseconds = divmod(abs(angle_degrees) * 3600, 60)
    return *divmod(arcminutes, 60), round(arcseconds, 4)


def convert_to_exif(container_metadata: Mapping[str, str]) -> dict[str, dict[int, Any]]:
    """Convert the make, model, creation date and location of a video container to EXIF tags.

    Missing or malformed values are omitted. A date without a UTC offset is taken as UTC.

    Returns:
        Values by tag code for each EXIF directory: "main", "photo" and, if there is a location, "gps".
    """
    # Apple and Android prefix their keys with a reversed domain name.
    values = {key.lower().rpartition(".")[2]: value for key, value in container_metadata.items()}
    camera = {
        Base.Make.value: values.get("make") or values.get("manufacturer"),
        Base.Model.value: values.get("model"),
    }
    exif: dict[str, dict[int, Any]] = {
        # EXIF strings are stored as Pillow reads them: UTF-8 bytes decoded as Latin-1.
        "main": {
            tag: text.encode(errors="replace").decode("latin-1") for tag, text in camera.items() if text
        },
        "photo": {},
    }
    with suppress(ValueError):
        date = datetime.fromisoformat(values.get("creationdate") or values.get("creation_time", ""))
        exif["photo"][Base.DateTimeOriginal.value] = f"{date:%Y:%m:%d %H:%M:%S}"
        exif["photo"][Base.OffsetTimeOriginal.value] = f"{date:%:z}" or "+00:00"
    if location := _ISO_6709_PATTERN.match(values.get("iso6709") or values.get("location", "")):
        latitude, longitude = float(location[1]), float(location[2])
        exif["gps"] = {
            GPS.GPSLatitudeRef.value: "S" if latitude < 0 else "N",
            GPS.GPSLatitude.value: _split_degrees(latitude),
            GPS.GPSLongitudeRef.value: "W" if longitude < 0 else "E",
            GPS.GPSLongitude.value: _split_degrees(longitude),
        }
    return exif
