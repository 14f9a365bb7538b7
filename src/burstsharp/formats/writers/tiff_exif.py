"""Writing of TIFF files with Exif and GPS IFDs, which tifffile does not support."""

import os
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tifffile

from burstsharp.arrays import Array
from burstsharp.formats.exif import IFD_POINTER_TAGS, Exif, encode_sub_ifd, encode_tag_text


def write_tiff(
    path: Path, pixels: Array | None, exif: Exif, extra_tags: Sequence[Any] = (), **options: Any
) -> None:
    """Write a little-endian TIFF, then append its Exif and GPS IFDs and link them from IFD0.

    Args:
        path: The file to create.
        pixels: The image, or None to reserve space for the `shape` and `dtype` in `options`.
        exif: The tags to write. Of the "main" group, only text values are written.
        extra_tags: Further IFD0 tags, in the format of tifffile's `extratags`.
        **options: Passed to `tifffile.imwrite`.
    """
    groups = [group for group in IFD_POINTER_TAGS if exif.get(group)]
    main_tags: list[Any] = [
        (code, "s", 0, encode_tag_text(value), True)
        for code, value in exif.get("main", {}).items()
        if isinstance(value, str)
    ]
    # tifffile refuses pointer tags. Each is reserved under the unused code just below its own, so the entries
    # stay sorted when it is overwritten.
    main_tags += [(IFD_POINTER_TAGS[group] - 1, "I", 1, 0, True) for group in groups]
    tifffile.imwrite(
        path, pixels, byteorder="<", software="burstsharp", extratags=[*main_tags, *extra_tags], **options
    )
    if not groups:
        return
    with tifffile.TiffFile(path) as tiff:
        placeholders = {group: tiff.pages.first.tags[IFD_POINTER_TAGS[group] - 1] for group in groups}
        if tiff.is_bigtiff:
            header_bytes, entry_format, pointer_type = 16, "<HHQQ", tifffile.DATATYPE.LONG8
        else:
            header_bytes, entry_format, pointer_type = 8, "<HHII", tifffile.DATATYPE.LONG
    with path.open("r+b") as file:
        header = file.read(header_bytes)
        for group, placeholder in placeholders.items():
            file.write(bytes(file.seek(0, os.SEEK_END) % 2))  # An IFD starts at an even offset.
            ifd_offset = file.tell()
            file.write(encode_sub_ifd(group, exif[group], ifd_offset, header))
            file.seek(placeholder.offset)
            file.write(struct.pack(entry_format, IFD_POINTER_TAGS[group], pointer_type, 1, ifd_offset))
