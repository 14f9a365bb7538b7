"""The timestamps, sizes and flags of all packets of a video stream, from an MP4's index or by demuxing."""

import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, BinaryIO, NamedTuple

import av
import numpy as np

from burstsharp.arrays import Array
from burstsharp.formats.limits import check_frame_count

_VERIFIED_PACKET_COUNT = 16  # demuxed in any case, and compared with the index; chosen
_DURATION_TOLERANCE_SECONDS = 0.5  # by which a complete stream may end before its stated duration; chosen


class PacketHeader(NamedTuple):
    """A packet without its payload. Times are in units of the stream's time base."""

    pts: int | None
    dts: int | None
    size_bytes: int
    is_keyframe: bool
    is_discarded: bool
    """An edit list hides the frame, which is decoded only as a reference for others."""
    is_corrupt: bool
    """The demuxer could not read all of it."""
    duration: int


def demux_packets(container: Any, stream: Any) -> Iterator[Any]:
    """Yield the non-empty packets of `stream`, up to the end of the file or the first demuxing error."""
    with suppress(av.FFmpegError):
        yield from (packet for packet in container.demux(stream) if packet.size)


def is_mp4(container: Any) -> bool:
    """Return whether FFmpeg's demuxer of MP4 and QuickTime files reads `container`."""
    return "mp4" in container.format.name.split(",")


def read_packet_headers(container: Any, stream: Any, file: BinaryIO) -> list[PacketHeader]:
    """List the headers of `stream` in decoding order. `container` must be at its start, and reads `file`.

    Demuxing reads the whole file, so it is avoided if the index agrees with the first packets.

    Raises:
        FileError: There are too many frames.
    """
    demuxed = (
        PacketHeader(p.pts, p.dts, p.size, p.is_keyframe, p.is_discard, p.is_corrupt, p.duration or 0)
        for p in demux_packets(container, stream)
    )
    headers = list(islice(demuxed, _VERIFIED_PACKET_COUNT))
    if len(headers) == _VERIFIED_PACKET_COUNT and is_mp4(container):
        indexed = _read_mp4_index(stream, file, headers[0])
        if [header[:-1] for header in indexed[: len(headers)]] == [header[:-1] for header in headers]:
            return indexed
    for header in demuxed:
        headers.append(header)
        check_frame_count(len(headers))
    return headers


def is_truncated(stream: Any, packets: Sequence[PacketHeader]) -> bool:
    """Return whether `packets` end inside one, or before the duration that an index or a tag states."""
    # Without an index, FFmpeg's `duration` is only an estimate from the file's size.
    stated_seconds = float((stream.duration or 0) * stream.time_base) if stream.frames else 0.0
    if match := re.fullmatch(r"(\d+):(\d+):(\d+\.\d+)", stream.metadata.get("DURATION", "")):
        stated_seconds = 3600 * int(match[1]) + 60 * int(match[2]) + float(match[3])
    end_time = max(((packet.pts or packet.dts or 0) + packet.duration for packet in packets), default=0)
    ends_early = stated_seconds - float(end_time * stream.time_base) > _DURATION_TOLERANCE_SECONDS
    return ends_early or any(packet.is_corrupt for packet in packets[-1:])


def _read_mp4_index(stream: Any, file: BinaryIO, first: PacketHeader) -> list[PacketHeader]:
    """Build the headers from FFmpeg's index, which lacks the pts, and the track's composition offsets.

    The list is empty unless the index has each sample of the track once, and the file holds them all. Edit
    lists, fragments and truncation can break that.
    """
    entries, file_size = stream.index_entries, file.seek(0, 2)
    check_frame_count(len(entries))
    if len(entries) != stream.frames or first.pts is None or first.dts is None:
        return []
    rows = [(e.timestamp, e.size, e.is_keyframe, e.is_discard, e.pos) for e in entries]
    dts, sizes, _, _, positions = np.array(rows, np.int64).T
    offsets = _read_composition_offsets(file, file_size, stream.index, len(entries))
    is_complete = (np.diff(positions) > 0).all() and sizes.all() and positions[-1] + sizes[-1] <= file_size
    if offsets is None or not is_complete:
        return []
    pts = dts + offsets + (first.pts - first.dts - offsets[0])
    durations = np.diff(dts, append=2 * dts[-1] - dts[-2])
    return [
        PacketHeader(presentation_time, *row[:4], False, duration)
        for presentation_time, row, duration in zip(pts.tolist(), rows, durations.tolist(), strict=True)
    ]


def _read_composition_offsets(
    file: BinaryIO, file_size: int, track_index: int, sample_count: int
) -> Array | None:
    """Read each sample's pts - dts from a track's `ctts` box (ISO/IEC 14496-12, section 8.6.1.3).

    Without that box they are 0. None means that the tables are missing, or are not of `sample_count` samples.
    """
    extent = 0, file_size
    for box_type, index in ((b"moov", 0), (b"trak", track_index), (b"mdia", 0), (b"minf", 0), (b"stbl", 0)):
        if len(extents := list(_find_boxes(file, *extent, box_type))) <= index:
            return None
        extent = extents[index]
    for start, end in _find_boxes(file, *extent, b"ctts"):
        file.seek(start + 8)  # past the version, the flags and the entry count
        counts, offsets = np.frombuffer(file.read(max(end - start - 8, 0) // 8 * 8), ">i4").reshape(-1, 2).T
        return np.repeat(offsets, counts) if (counts >= 0).all() and counts.sum() == sample_count else None
    return np.zeros(sample_count, int)


def _find_boxes(file: BinaryIO, start: int, end: int, box_type: bytes) -> Iterator[tuple[int, int]]:
    """Yield the start and end offsets of the payload of each box of `box_type` between `start` and `end`."""
    while start + 16 <= end:
        file.seek(start)
        size, actual_type, long_size = struct.unpack(">I4sQ", file.read(16))
        header_size, size = (16, long_size) if size == 1 else (8, size or end - start)
        if not header_size <= size <= end - start:
            return
        if actual_type == box_type:
            yield start + header_size, start + size
        start += size
