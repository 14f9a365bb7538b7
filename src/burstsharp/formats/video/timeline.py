"""Random access to a video stream by exact frame index, in any container.

Container headers miscount frames and seeks are approximate, so all packets are listed once, without decoding.
Each read then starts at a keyframe packet that is identified by comparison with that list.

A *packet index* counts packets in decoding order, and a *frame index* counts visible frames in presentation
order. A GOP (group of pictures) runs from one keyframe to the next.
"""

import io
import struct
from bisect import bisect_right
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from av import VideoFrame

from burstsharp import parallel
from burstsharp.formats.errors import FileError
from burstsharp.formats.limits import check_frame_size
from burstsharp.formats.video.packet_headers import demux_packets, is_mp4, is_truncated, read_packet_headers
from burstsharp.geometry import Box

# Values of FFmpeg's AVFieldOrder. Every value above progressive is interlaced.
_PROGRESSIVE, _TOP_FIELD_FIRST, _BOTTOM_FIELD_FIRST = 1, 2, 3
# The largest decoded picture buffer of H.264 and HEVC, in frames, which bounds frame reordering.
_MAX_REORDER_FRAME_COUNT = 16
# Frames per second of a stream that declares no rate; FFmpeg's default for raw streams.
_DEFAULT_FRAME_RATE = 25
# A packet shorter than this fraction of the frame period holds one field: midway between 1/2 and 1.
_MAX_FIELD_DURATION_FRACTION = 0.75
# How many evenly spaced positions vote on the frame size of a stream in which it changes. Chosen.
_SIZE_PROBE_COUNT = 16
# FFmpeg demuxers that render text as video, or that open other files.
_REJECTED_DEMUXERS = ("tty", "hls", "dash", "concat", "bin", "sdp")
_UNREADABLE_MESSAGE = (
    "the file is damaged, or not an image or video in a supported format; convert it to MP4 or to PNG frames"
)


class _DecodedFrame(NamedTuple):
    """A frame, the index of its packet, and the pixel aspect ratio in the bitstream (0 if unspecified)."""

    packet_index: int
    frame: VideoFrame
    pixel_aspect_ratio: float


def _parse_crop_box(
    side_data: bytes | None, header_size: tuple[int, int], frame_size: tuple[int, int]
) -> Box:
    """Parse the container's crop (QuickTime's clean aperture, Matroska's PixelCrop) into the visible box.

    Args:
        side_data: FFmpeg's AV_PKT_DATA_FRAME_CROPPING: top, bottom, left and right margins in pixels.
        header_size: The (width, height) in the container's header, to which the margins refer.
        frame_size: The (width, height) of the decoded frames.

    Returns:
        The whole frame if there is no crop, the two sizes differ, or the crop leaves no pixels.
    """
    top, bottom, left, right = struct.unpack_from("<4I", side_data) if side_data else (0, 0, 0, 0)
    width, height = frame_size
    if frame_size != header_size or left + right >= width or top + bottom >= height:
        return Box(0, 0, width, height)
    return Box(left, top, width - left - right, height - top - bottom)


class Timeline:
    """An index of the packets of a file's main video stream, which decodes frames by frame index.

    Attributes:
        times: The presentation time of each frame, in seconds from the first.
        start_seconds: The time of the first frame on the clock of the file's other streams.
        frame_period_seconds: The reciprocal of the declared frame rate.
        keyframe_indices: The frame index at which each GOP starts.
        template_frame: A keyframe of the most common size: the first frame, unless the size changes.
        crop_box: The visible region of `template_frame`, in coded pixels.
        pixel_aspect_ratio: The displayed width of a pixel divided by its height.
        is_bottom_field_first: The field order of the whole stream, or None if each frame's flag decides.
        container_metadata: The container's tags, by name.
        is_truncated: Whether the file ends inside a packet, or before its stated duration.
    """

    def __init__(self, path: Path, data: bytes | None) -> None:
        """Index the video in `data` or, if that is None, in the file at `path`."""
        self._path, self._data = path, data
        self._known_reorder_depth: int | None = None
        with self._open_stream() as (container, stream):
            context = stream.codec_context
            header_size = context.width, context.height
            if context.width:
                check_frame_size(header_size, 3)
            is_avi = container.format.name == "avi"
            self.codec, self._field_order = context.codec, int(context.field_order)
            self.pixel_aspect_ratio = float(stream.sample_aspect_ratio or 1)
            self.container_metadata: dict[str, str] = container.metadata
            crop_side_data = context.coded_side_data.get("frame_cropping")
            declared_rate = context.framerate or stream.average_rate or stream.guessed_rate
            self._time_base_seconds, has_b_frames = float(stream.time_base), context.has_b_frames
            self.start_seconds = (stream.start_time or 0) * self._time_base_seconds
            with io.BytesIO(data) if data else path.open("rb") as file:
                self._packets = read_packet_headers(container, stream, file)
            self.is_truncated = is_truncated(stream, self._packets)
            frame_rate = stream.average_rate if is_avi else declared_rate
            # An MP4 states all timestamps, and these bitstreams describe their pixels, so the reorder depth
            # is all that a later reader needs from the frames that FFmpeg decodes when it opens the file.
            if is_mp4(container) and self.codec.name in ("h264", "hevc"):
                self._known_reorder_depth = context.reorder_depth
        self.frame_period_seconds = 1 / float(frame_rate or _DEFAULT_FRAME_RATE)
        # H.264 declares its display order in picture timing SEI, which FFmpeg reports for the stream. The
        # decoder's per-frame flag follows the picture order count instead, and x264 can make the two differ.
        self.is_bottom_field_first: bool | None = None
        if self.codec.name == "h264" and self._field_order in (_TOP_FIELD_FIRST, _BOTTOM_FIELD_FIRST):
            self.is_bottom_field_first = self._field_order == _BOTTOM_FIELD_FIRST
        self._index_frames(is_avi=is_avi, has_b_frames=has_b_frames)
        self._select_most_common_size()
        self._set_crop_box(crop_side_data, header_size)

    def __len__(self) -> int:
        return len(self._frame_packet_indices)

    def decode_frames(self, frame_indices: Sequence[int]) -> Iterator[VideoFrame | None]:
        """Yield the frame at each of the ascending `frame_indices`, or None where decoding fails."""
        decoded_index, frame = -1, None
        with ExitStack() as stack:
            for frame_index in frame_indices:
                gop_index = self._find_gop(frame_index)
                if (
                    decoded_index < 0
                    or self.keyframe_indices[gop_index] > decoded_index + _MAX_REORDER_FRAME_COUNT
                ):
                    stack.close()
                    # The leading frames of an open GOP refer to the previous GOP.
                    if self._compute_keyframe_index(gop_index) > frame_index:
                        gop_index -= 1
                    frames, decoded_index = stack.enter_context(closing(self._decode_from_gop(gop_index))), -1
                while decoded_index < frame_index:
                    decoded_index, frame = next(frames, (len(self), None))
                yield frame if decoded_index == frame_index else None

    def open_container(self, probe_options: dict[str, str] | None = None) -> Any:
        """Open the file as a PyAV container, which the caller closes.

        `probe_options` are given to the decoders with which FFmpeg inspects the streams.
        """
        source = io.BytesIO(self._data) if self._data else self._path
        try:
            return av.open(
                source, "r", options=probe_options, container_options={"protocol_whitelist": "file"}
            )
        except av.InvalidDataError, av.EOFError, av.MemoryError:  # A corrupt count raises MemoryError.
            raise FileError(_UNREADABLE_MESSAGE) from None

    @contextmanager
    def _open_stream(self) -> Iterator[tuple[Any, Any]]:
        """Open the file and yield (container, main video stream), with all other streams discarded."""
        reorder_depth = self._known_reorder_depth
        with self.open_container(None if reorder_depth is None else {"skip_frame": "all"}) as container:
            stream: Any = container.streams.best("video")
            if stream is None or stream.codec_context is None or container.format.name in _REJECTED_DEMUXERS:
                raise FileError(_UNREADABLE_MESSAGE)
            if reorder_depth is not None:
                stream.codec_context.reorder_depth = reorder_depth
            for other_stream in container.streams:
                if other_stream.index != stream.index:
                    other_stream.discard = av.stream.Discard.all
            yield container, stream

    def _index_frames(self, *, is_avi: bool, has_b_frames: bool) -> None:
        """Map frame indices to packets, and set `times`, `keyframe_indices` and `template_frame`."""
        keyframe_packets = [index for index, packet in enumerate(self._packets) if packet.is_keyframe] or [0]
        self._keyframe_packet_indices = keyframe_packets
        self._leading_frame_counts: dict[int, int] = {}
        self._frame_packet_indices = [
            index
            for index in self._iter_frame_packets(keyframe_packets[0])
            if not self._packets[index].is_discarded
        ]
        pts_values = [self._packets[index].pts for index in self._frame_packet_indices]
        dts_values = [packet.dts for packet in self._packets if packet.dts is not None]
        self._is_seekable = bool(dts_values) and bool((np.diff(dts_values) >= 0).all())
        # Raw streams have no timestamps, and those of concatenated recordings restart.
        has_valid_pts = (
            None not in pts_values
            and len(set(pts_values)) == len(pts_values)
            and (self._is_seekable or not dts_values)
        )
        # Without a presentation order (AVI stores only the decoding order), the decoder's output is counted.
        self._uses_decoder_order = has_b_frames and (is_avi or not has_valid_pts)
        if has_valid_pts and not self._uses_decoder_order:
            self._frame_packet_indices.sort(key=lambda index: self._packets[index].pts or 0)
        self._drop_undecodable_leading_frames()
        self._frame_index_by_packet = {
            packet_index: frame_index for frame_index, packet_index in enumerate(self._frame_packet_indices)
        }
        if has_valid_pts:
            sorted_pts = np.sort([self._packets[index].pts or 0 for index in self._frame_packet_indices])
            self.start_seconds = float(sorted_pts[0] * self._time_base_seconds)
            self.times: list[float] = ((sorted_pts - sorted_pts[0]) * self._time_base_seconds).tolist()
        else:
            self.times = (np.arange(len(self)) * self.frame_period_seconds).tolist()
        visible_keyframe_packets = [
            index for index in keyframe_packets[1:] if index in self._frame_index_by_packet
        ]
        self._keyframe_packet_indices = [keyframe_packets[0], *visible_keyframe_packets]
        self.keyframe_indices = [
            0,
            *(self._frame_index_by_packet[index] for index in visible_keyframe_packets),
        ]

    def _iter_frame_packets(self, start_packet_index: int) -> Iterator[int]:
        """Yield the index of each packet that starts a frame; H.264 may store one field per packet."""
        may_have_field_packets = self.codec.name == "h264" and self._field_order > _PROGRESSIVE
        max_field_seconds = _MAX_FIELD_DURATION_FRACTION * self.frame_period_seconds
        is_second_field = False
        for packet_index in range(start_packet_index, len(self._packets)):
            if not is_second_field:
                yield packet_index
            duration_seconds = self._packets[packet_index].duration * self._time_base_seconds
            is_field = may_have_field_packets and 0 < duration_seconds < max_field_seconds
            is_second_field = is_field and not is_second_field

    def _drop_undecodable_leading_frames(self) -> None:
        """Set `template_frame` to the first decodable frame, and remove earlier frames from the index.

        A recording that was cut from a longer one can start with frames whose references are missing.
        """
        first_keyframe_packet, packet_indices = self._keyframe_packet_indices[0], self._frame_packet_indices
        first = self._decode_first_frame(first_keyframe_packet)
        if first is None or not packet_indices:
            raise FileError(_UNREADABLE_MESSAGE)
        self.template_frame = first.frame
        if self._uses_decoder_order:
            if first.packet_index == first_keyframe_packet:
                del packet_indices[1 : 1 + self._count_leading_frames(first_keyframe_packet)]
        elif first.packet_index in packet_indices:
            del packet_indices[: packet_indices.index(first.packet_index)]

    def _select_most_common_size(self) -> None:
        """Take `template_frame` and `pixel_aspect_ratio` from the most common size, if the size changes.

        A change is detected by comparing the first, middle and last GOPs. The larger size wins a tie.
        """
        first_size = self.template_frame.width, self.template_frame.height
        templates = {first_size: (self.template_frame, self.pixel_aspect_ratio)}
        size_by_gop: dict[int, tuple[int, int] | None] = {0: first_size}

        def probe_size(frame_index: int) -> tuple[int, int] | None:
            gop_index = self._find_gop(frame_index)
            if gop_index not in size_by_gop:
                size_by_gop[gop_index] = None
                if decoded := self._decode_keyframe(self._keyframe_packet_indices[gop_index]):
                    size_by_gop[gop_index] = size = decoded.frame.width, decoded.frame.height
                    templates.setdefault(
                        size, (decoded.frame, decoded.pixel_aspect_ratio or self.pixel_aspect_ratio)
                    )
            return size_by_gop[gop_index]

        if {probe_size(len(self) // 2), probe_size(len(self) - 1)} <= {first_size, None}:
            return
        sizes = [
            probe_size(int(len(self) * (index + 0.5) / _SIZE_PROBE_COUNT))
            for index in range(_SIZE_PROBE_COUNT)
        ]
        most_common_size = max(templates, key=lambda size: (sizes.count(size), size[0] * size[1]))
        self.template_frame, self.pixel_aspect_ratio = templates[most_common_size]

    def _set_crop_box(self, side_data: bytes | None, header_size: tuple[int, int]) -> None:
        """Set `crop_box`, and reset a `pixel_aspect_ratio` that is only an artifact of the crop."""
        width, height = self.template_frame.width, self.template_frame.height
        self.crop_box = box = _parse_crop_box(side_data, header_size, (width, height))
        # Without a pasp box, FFmpeg derives the ratio from the track's display size, which is that of the
        # clean aperture, and the uncropped coded size.
        derived_ratio = (box.width / box.height) / (width / height)
        if derived_ratio != 1 and np.isclose(self.pixel_aspect_ratio, derived_ratio, rtol=1e-3):
            self.pixel_aspect_ratio = 1.0

    def _find_gop(self, frame_index: int) -> int:
        """Return the index of the GOP that contains `frame_index`."""
        return bisect_right(self.keyframe_indices, frame_index) - 1

    def _compute_keyframe_index(self, gop_index: int) -> int:
        """Compute the frame index of a GOP's keyframe, which is presented after the GOP's leading frames."""
        frame_index = self.keyframe_indices[gop_index]
        if self._uses_decoder_order and gop_index:
            frame_index += self._count_leading_frames(self._keyframe_packet_indices[gop_index])
        return frame_index

    def _count_leading_frames(self, keyframe_packet: int) -> int:
        """Count the frames that follow a keyframe's packet in decoding order but are presented before it."""
        if keyframe_packet not in self._leading_frame_counts:
            with closing(self._decode_from_packet(keyframe_packet)) as frames:
                output_order = [
                    decoded.packet_index for decoded in islice(frames, 2 * _MAX_REORDER_FRAME_COUNT)
                ]
            trailing_packets = (
                output_order[output_order.index(keyframe_packet) + 1 :]
                if keyframe_packet in output_order
                else []
            )
            first_trailing_packet = min(trailing_packets, default=len(self._packets))
            self._leading_frame_counts[keyframe_packet] = sum(
                keyframe_packet < index < first_trailing_packet for index in self._frame_packet_indices
            )
        return self._leading_frame_counts[keyframe_packet]

    def _demux_from_packet(self, container: Any, stream: Any, keyframe_packet: int) -> Generator[Any]:
        """Yield a new container's packets from a keyframe's index on, by seeking or else by skipping."""
        keyframe_packets = self._keyframe_packet_indices
        if not self._is_seekable or keyframe_packet <= keyframe_packets[0]:
            yield from islice(demux_packets(container, stream), keyframe_packet, None)
            return
        target = self._packets[keyframe_packet]
        # Seek to the previous keyframe, because some demuxers overshoot.
        previous = self._packets[keyframe_packets[bisect_right(keyframe_packets, keyframe_packet) - 2]]
        with suppress(av.FFmpegError):
            container.seek(previous.dts if previous.dts is not None else previous.pts or 0, stream=stream)
        for packet in (packets := demux_packets(container, stream)):
            if target.pts is not None and (packet.pts, packet.size) == (target.pts, target.size_bytes):
                yield packet
                yield from packets
                return
        with self._open_stream() as reopened:
            yield from islice(demux_packets(*reopened), keyframe_packet, None)

    def _decode_from_packet(
        self, keyframe_packet: int, packet_count: int | None = None
    ) -> Generator[_DecodedFrame]:
        """Decode from a keyframe's packet index on, in presentation order, skipping damaged packets.

        It ends after `packet_count` packets or, if that is None, at the end of the stream.
        """
        with (
            self._open_stream() as (container, stream),
            closing(self._demux_from_packet(container, stream, keyframe_packet)) as packets,
        ):
            context = stream.codec_context
            # With frame threading, the H.264 decoder may export a frame's quantizers before it has them all.
            context.thread_type = "SLICE" if self.codec.name == "h264" else "AUTO"
            context.thread_count = parallel.get_worker_count()
            context.options = {"export_side_data": "venc_params"}
            # The final None flushes the decoder.
            for packet_index, packet in enumerate(
                chain(islice(packets, packet_count), [None]), keyframe_packet
            ):
                if packet is not None:
                    # The decoder copies pts to the frame, which identifies its packet after reordering.
                    packet.pts, packet.dts = packet_index, None
                with suppress(av.FFmpegError):
                    yield from (
                        _DecodedFrame(frame.pts, frame, float(context.sample_aspect_ratio or 0))
                        for frame in context.decode(packet)
                        if frame.pts is not None
                    )

    def _decode_first_frame(self, keyframe_packet: int) -> _DecodedFrame | None:
        """Return the first frame that decodes from a keyframe's packet index on, or None."""
        with closing(self._decode_from_packet(keyframe_packet)) as frames:
            return next(frames, None)

    def _decode_keyframe(self, keyframe_packet: int) -> _DecodedFrame | None:
        """Decode only a keyframe's packet or, if that gives no frame, up to the first that does."""
        decoded = list(self._decode_from_packet(keyframe_packet, 1))
        return decoded[0] if decoded else self._decode_first_frame(keyframe_packet)

    def _decode_from_gop(self, gop_index: int) -> Generator[tuple[int, VideoFrame]]:
        """Yield (frame index, frame) from the keyframe of a GOP to the end of the stream."""
        keyframe_packet = self._keyframe_packet_indices[gop_index]
        start_index = self._compute_keyframe_index(gop_index)
        with closing(self._decode_from_packet(keyframe_packet)) as frames:
            if self._uses_decoder_order:
                from_keyframe = dropwhile(
                    lambda decoded: gop_index and decoded.packet_index != keyframe_packet, frames
                )
                yield from enumerate((decoded.frame for decoded in from_keyframe), start_index)
            else:
                for decoded in frames:
                    frame_index = self._frame_index_by_packet.get(decoded.packet_index, -1)
                    if frame_index >= start_index:
                        yield frame_index, decoded.frame
