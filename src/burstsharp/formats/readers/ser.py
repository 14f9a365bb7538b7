"""SER, the uncompressed video of planetary cameras: a header, the frames, and optional timestamps."""

import struct
from functools import partial
from pathlib import Path

import numpy as np

from burstsharp.arrays import Array
from burstsharp.formats.errors import TRUNCATED_FILE_MESSAGE, FileError
from burstsharp.formats.limits import check_frame_count, check_frame_size
from burstsharp.formats.samples import build_frame, parse_bayer_pattern
from burstsharp.formats.stills import StillHeader
from burstsharp.frames import BurstMetadata, Frame

# The layout and the values below are those of the SER format description, version 3.
_FILE_HEADER = struct.Struct("<14x4xI4xIIII136x")
"""ColorID, ImageWidth, ImageHeight, PixelDepthPerPlane and FrameCount. LittleEndian is skipped."""
_MONO, _RGB, _BGR = 0, 100, 101
_BAYER_PATTERNS = {8: "RGGB", 9: "GRBG", 10: "GBRG", 11: "BGGR"}
_TIMESTAMP_DTYPE = np.dtype("<i8")
_TICKS_PER_SECOND = 1e7


def _compute_total_variation(samples: Array) -> float:
    """Sum the absolute horizontal differences over every second row and column (one Bayer color)."""
    return float(np.abs(np.diff(samples[::2, ::2].astype(np.float32), axis=1)).sum())


def _is_byte_swapped(samples: Array) -> bool:
    """Return whether an image is smoother with its bytes swapped. False if its low bytes are all zero."""
    if not (samples & 0xFF).any():
        return False
    return _compute_total_variation(samples.byteswap()) < _compute_total_variation(samples)


def _infer_white_level(samples: Array, bit_depth: int) -> int:
    """Return 2^bit_depth - 1 if the samples occupy the low bits of a word, else the dtype's maximum."""
    is_low_aligned = bit_depth > 8 and samples.max() < 2**bit_depth and (samples & 1).any()
    return int(2**bit_depth - 1 if is_low_aligned else np.iinfo(samples.dtype).max)


def _read_timestamps(path: Path, offset_bytes: int, frame_count: int) -> list[float | None]:
    """Read the trailer as seconds since the first frame. All are None if it is missing or all zero."""
    if path.stat().st_size >= offset_bytes + _TIMESTAMP_DTYPE.itemsize * frame_count:
        ticks = np.fromfile(path, _TIMESTAMP_DTYPE, frame_count, offset=offset_bytes)
        if ticks.any():
            return list(((ticks - ticks[0]) / _TICKS_PER_SECOND).tolist())
    return [None] * frame_count


def read_image_headers(path: Path) -> list[StillHeader]:
    """Read the header of every frame in a SER file.

    Capture programs disagree on the meaning of the byte-order flag, and on whether 10 to 14 bits occupy the
    low or the high end of a word. Both are inferred from the pixels of the first frame.
    """
    with path.open("rb") as file:
        color_id, width, height, bit_depth, frame_count = _FILE_HEADER.unpack(file.read(_FILE_HEADER.size))
    if color_id not in (_MONO, _RGB, _BGR, *_BAYER_PATTERNS) or not 1 <= bit_depth <= 16:
        raise FileError(
            f"SER ColorID {color_id} at {bit_depth} bits is not supported; convert it to RGB first"
        )
    plane_count = 3 if color_id in (_RGB, _BGR) else 1
    check_frame_size((width, height), plane_count)
    check_frame_count(frame_count)
    dtype = stored_dtype = np.dtype("u1" if bit_depth <= 8 else "<u2")
    sample_count = width * height * plane_count
    frame_bytes = sample_count * dtype.itemsize

    def read_samples(frame_index: int) -> Array:
        offset_bytes = _FILE_HEADER.size + frame_index * frame_bytes
        samples = np.fromfile(path, stored_dtype, sample_count, offset=offset_bytes)
        if len(samples) < sample_count:
            raise FileError(TRUNCATED_FILE_MESSAGE)
        return samples.reshape(height, width, plane_count)[..., :: -1 if color_id == _BGR else 1]

    first_samples = read_samples(0)
    if _is_byte_swapped(first_samples):
        stored_dtype, first_samples = dtype.newbyteorder(">"), first_samples.byteswap()
    white_level = _infer_white_level(first_samples, bit_depth)
    cfa_tile = parse_bayer_pattern(_BAYER_PATTERNS[color_id]) if color_id in _BAYER_PATTERNS else None
    is_rgb = color_id != _MONO
    metadata = BurstMetadata(
        (width, height),
        3 if is_rgb else 1,
        dtype,
        rgb=is_rgb,
        linear=cfa_tile is not None,
        tags={"levels": (0, white_level)},
    )

    def decode_frame(frame_index: int) -> Frame:
        return build_frame(read_samples(frame_index), white_level=white_level, cfa_pattern=cfa_tile)

    times = _read_timestamps(path, _FILE_HEADER.size + frame_count * frame_bytes, frame_count)
    return [
        StillHeader(metadata, partial(decode_frame, index), time=time) for index, time in enumerate(times)
    ]
