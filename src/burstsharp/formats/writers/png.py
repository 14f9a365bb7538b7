"""PNG output, compressed in parallel strips. libpng is single-threaded, and Pillow has no 16-bit RGB."""

import struct
import zlib
from pathlib import Path

import numpy as np

from burstsharp import parallel
from burstsharp.arrays import Array
from burstsharp.formats.provenance import SOFTWARE_NAME
from burstsharp.formats.samples import get_full_scale
from burstsharp.formats.writers.output_image import OutputImage

STRIP_BYTES = 1 << 20
"""The uncompressed size of the strip of rows that one task compresses. Chosen."""

# From the PNG specification.
_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_COLOR_TYPE_GRAY, _COLOR_TYPE_RGB = 0, 2
_FILTER_UP = 2
_UNIT_METER = 1
_INTEGER_LIMIT = 2**31

_MICROMETERS_PER_METER = 1e6
_ZLIB_HEADER = b"\x78\x01"  # RFC 1950: deflate, 32 KiB window, fastest level
_FINAL_EMPTY_BLOCK = b"\x03\x00"  # RFC 1951


def write(path: Path, output: OutputImage) -> None:
    """Write `output` as an 8-bit or 16-bit gray or RGB PNG, with its profile, resolution and EXIF tags."""
    pixels = _render_pixels(output)
    height, width, channel_count = pixels.shape
    color_type = _COLOR_TYPE_RGB if channel_count == 3 else _COLOR_TYPE_GRAY
    header = struct.pack(">IIBBBBB", width, height, 8 * pixels.itemsize, color_type, 0, 0, 0)
    with path.open("wb") as file:
        file.write(_SIGNATURE + _encode_chunk(b"IHDR", header))
        file.write(_encode_chunk(b"tEXt", b"Software\0" + SOFTWARE_NAME.encode()))
        if "icc" in output.tags:
            file.write(_encode_chunk(b"iCCP", b"ICC profile\0\0" + zlib.compress(output.tags["icc"])))
        resolution = output.compute_resolution(_MICROMETERS_PER_METER)
        if resolution and max(resolution) < _INTEGER_LIMIT:
            file.write(_encode_chunk(b"pHYs", struct.pack(">IIB", *map(round, resolution), _UNIT_METER)))
        if exif := output.encode_exif():
            file.write(_encode_chunk(b"eXIf", exif))

        # The IDAT chunks together hold one zlib stream.
        file.write(_encode_chunk(b"IDAT", _ZLIB_HEADER))
        row_count, checksum = max(1, STRIP_BYTES // pixels[0].nbytes), zlib.adler32(b"")
        for scanlines, compressed in parallel.imap_parallel(
            lambda first_row: _compress_strip(pixels, first_row, row_count), range(0, height, row_count)
        ):
            checksum = zlib.adler32(scanlines.data, checksum)
            file.write(_encode_chunk(b"IDAT", compressed))
        file.write(_encode_chunk(b"IDAT", _FINAL_EMPTY_BLOCK + struct.pack(">I", checksum)))
        file.write(_encode_chunk(b"IEND", b""))


def _render_pixels(output: OutputImage) -> Array:
    """Render (height, width, channels) samples: uint8 for a one-byte sample type, otherwise uint16.

    RAW, HDR, data without a full-scale value and data of another depth become display values. Other data
    keeps its sample values.
    """
    input_dtype = output.metadata.dtype
    dtype: type[np.uint8 | np.uint16] = np.uint8 if output.sample_dtype.itemsize == 1 else np.uint16
    has_counts = get_full_scale(input_dtype) is not None and output.sample_dtype == input_dtype
    if output.is_raw or "hdr" in output.tags or not has_counts:
        return output.render_for_display(dtype)
    return output.render_counts(dtype)


def _compress_strip(pixels: Array, first_row: int, row_count: int) -> tuple[Array, bytes]:
    """Apply PNG's Up filter to `row_count` rows of `pixels`, starting at `first_row`, and deflate them.

    Returns:
        The filtered scanlines, uint8 (rows, 1 + bytes per row), and their raw deflate blocks. The blocks end
        on a byte boundary and are not final, so those of consecutive strips can be concatenated.
    """
    strip = pixels[max(first_row - 1, 0) : first_row + row_count].astype(pixels.dtype.newbyteorder(">"))
    row_bytes = strip.reshape(len(strip), -1).view(np.uint8)
    # Add a zero row above the top of the image, and a column for the filter type.
    row_bytes = np.pad(row_bytes, ((first_row == 0, 0), (1, 0)))
    scanlines = row_bytes[1:] - row_bytes[:-1]
    scanlines[:, 0] = _FILTER_UP
    # On photographs, a full match search takes five times as long and barely reduces the size.
    compressor = zlib.compressobj(wbits=-zlib.MAX_WBITS, strategy=zlib.Z_RLE)
    return scanlines, compressor.compress(scanlines.data) + compressor.flush(zlib.Z_SYNC_FLUSH)


def _encode_chunk(chunk_type: bytes, data: bytes) -> bytes:
    """Encode one PNG chunk: the length of `data`, `chunk_type`, `data` and the CRC-32 of those two."""
    checksum = zlib.crc32(data, zlib.crc32(chunk_type))
    return struct.pack(">I", len(data)) + chunk_type + data + struct.pack(">I", checksum)
