"""The `Burst` implementation for video files."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
from av import VideoFrame
from av.video.frame import PictureType

from burstsharp import parallel
from burstsharp.formats.errors import FileError
from burstsharp.formats.limits import check_frame_size
from burstsharp.formats.profiles import build_color_tags
from burstsharp.formats.samples import apply_display_geometry, apply_pixel_aspect_ratio
from burstsharp.formats.video import color
from burstsharp.formats.video.camera_tags import convert_to_exif
from burstsharp.formats.video.frame_properties import (
    compute_quantizer_step,
    is_bottom_field_first,
    read_orientation,
)
from burstsharp.formats.video.timeline import Timeline
from burstsharp.frames import Burst, BurstMetadata, Frame, UnreadableFrame
from burstsharp.geometry import Box

# Limit on the decoded frames that are buffered to serve a read in descending order. Chosen.
MAX_BUFFER_BYTES = 200_000_000
# Limit on the decoded frames that `preload_frames` holds: 32 of 1080p. Chosen.
_MAX_PRELOADED_BYTES = 105_000_000
# Frame quality relative to an I-frame, for codecs that export no quantizer. Chosen.
_QUALITY_BY_FRAME_TYPE: dict[int, float] = {PictureType.P: 0.8, PictureType.B: 0.6}
# The error model of `_estimate_quality`: the variance of noise and model error in squared full scale, the
# codec's as a fraction of the squared step, and how often that of a predicted frame counts. Tuned.
_UNCODED_VARIANCE, _QUANTIZATION_VARIANCE_FRACTION = (3 / 255) ** 2, 1 / 48
_ERROR_REPEAT_COUNTS: dict[int, float] = {PictureType.P: 9, PictureType.B: 24}
_PICTURE_TYPE_NAMES: dict[int, str] = {PictureType.I: "I", PictureType.P: "P", PictureType.B: "B"}
# Grayscale detection samples this many frames, and only keyframes if there are at least so many. Chosen.
_GRAY_PROBE_COUNT = 9
_MIN_GRAY_PROBE_KEYFRAME_COUNT = 5


def _crop_frame(frame: Frame, crop_box: Box, field_parity: int | None) -> Frame:
    """Crop a frame or field to `crop_box`, and set its position relative to the box's top left pixel.

    Args:
        frame: The decoded frame, or one of its fields.
        crop_box: The visible region, in pixels of the full coded frame.
        field_parity: 0 for the top field, 1 for the bottom field, None for a progressive frame.
    """
    if field_parity is None:
        return replace(frame.crop(crop_box), origin=(0.0, 0.0))
    # Row k of a field is row 2 k + field_parity of the coded frame.
    first_row, end_row = ((row - field_parity + 1) // 2 for row in (crop_box.y, crop_box.y + crop_box.height))
    cropped = frame.crop(Box(crop_box.x, first_row, crop_box.width, end_row - first_row))
    return replace(cropped, pitch=(1.0, 2.0), origin=(0.0, float((field_parity - crop_box.y) % 2)))


class VideoBurst:
    """A video's frames, decoded on demand, cropped and oriented as a player displays them.

    If the frame size changes within the stream, only frames of the most common size are readable.

    Attributes:
        times: The presentation time of each frame, in seconds from the first.
        is_truncated: Whether the end of the file is missing.
        still: The still of the Motion or Live Photo that the video belongs to. It is none of its frames.
    """

    still: Burst | None = None

    def __init__(self, path: Path, paths: Sequence[Path], data: bytes | None = None) -> None:
        """Index the video and read its metadata.

        Args:
            path: The video file, or the motion photo that contains the video.
            paths: Every input file, which the output must not overwrite.
            data: The embedded video, if `path` is a motion photo.
        """
        self.name, self.paths, self._file_name = str(path), paths, path.name
        self._timeline = timeline = Timeline(path, data)
        self.times, self.is_truncated = timeline.times, timeline.is_truncated
        template = timeline.template_frame
        self._coded_size = template.width, template.height
        check_frame_size(self._coded_size, 3)
        if "f16" in template.format.name or color.get_bit_depth(template) > 16:
            raise FileError(
                f"the pixel format {template.format.name} is floating-point; convert it to float TIFF frames"
            )
        self._orientation = read_orientation(template)
        self._frame_bytes = sum(plane.buffer_size for plane in template.planes)
        self._max_buffered_frame_count = max(2, MAX_BUFFER_BYTES // self._frame_bytes)
        self._preloaded_frames: dict[int, VideoFrame | None] = {}
        is_gray = color.is_gray(template) and self._is_gray_throughout()
        tags = build_color_tags(template.color_primaries, template.color_trc, not is_gray)
        tags["exif"] = convert_to_exif(timeline.container_metadata)
        metadata = BurstMetadata(
            (timeline.crop_box.width, timeline.crop_box.height),
            1 if is_gray else 3,
            np.dtype(np.uint8 if color.get_bit_depth(template) == 8 else np.uint16),
            rgb=not is_gray,
            chroma_step=(1, 1) if is_gray else color.get_chroma_step(template),
            compressed=bool(timeline.codec.lossy) and compute_quantizer_step(template) != 0,
            video=True,
            tags=tags,
        )
        self._unoriented_metadata = apply_pixel_aspect_ratio(metadata, timeline.pixel_aspect_ratio)
        self.metadata = self._orientation.transform_metadata(self._unoriented_metadata)

    def __len__(self) -> int:
        return len(self._timeline)

    def read(self, frame_indices: Sequence[int]) -> Iterator[Frame | UnreadableFrame]:
        """Yield the frames at `frame_indices` in that order; an interlaced frame yields its two fields."""
        preloaded = self._preloaded_frames
        hits = {index: preloaded.pop(index) for index in frame_indices if index in preloaded}
        decoded = self._decode_in_order([index for index in frame_indices if index not in hits])
        items = ((index, hits.pop(index)) if index in hits else next(decoded) for index in frame_indices)
        for frames in parallel.imap_parallel(lambda item: self._convert_frame(*item), items):
            yield from frames

    def preload_frames(self, frame_indices: range) -> None:
        """Decode the ascending `frame_indices` in one pass, and hold each frame until its first read.

        Otherwise each read of a part of them decodes from a keyframe on. It does nothing if the frames exceed
        `_MAX_PRELOADED_BYTES`.
        """
        if len(frame_indices) * self._frame_bytes <= _MAX_PRELOADED_BYTES:
            self._preloaded_frames = dict(self._decode_in_order(frame_indices))

    def _is_gray_throughout(self) -> bool:
        """Return whether frames sampled across the clip are all gray; a color clip may start on black."""
        candidates: Sequence[int] = self._timeline.keyframe_indices
        if len(candidates) < _MIN_GRAY_PROBE_KEYFRAME_COUNT:
            candidates = range(len(self))
        positions = np.linspace(0, len(candidates) - 1, _GRAY_PROBE_COUNT).astype(int)
        video_frames = self._timeline.decode_frames(sorted({candidates[position] for position in positions}))
        return all(video_frame is None or color.is_gray(video_frame) for video_frame in video_frames)

    def _decode_in_order(self, frame_indices: Sequence[int]) -> Iterator[tuple[int, VideoFrame | None]]:
        """Yield (frame index, decoded frame or None), buffering in chunks unless the indices ascend."""
        if all(previous <= current for previous, current in pairwise(frame_indices)):
            yield from zip(frame_indices, self._timeline.decode_frames(frame_indices), strict=True)
            return
        for start in range(0, len(frame_indices), self._max_buffered_frame_count):
            chunk = frame_indices[start : start + self._max_buffered_frame_count]
            buffer = dict(zip(sorted(chunk), self._timeline.decode_frames(sorted(chunk)), strict=True))
            yield from ((frame_index, buffer[frame_index]) for frame_index in chunk)
            buffer.clear()

    def _estimate_quality(self, video_frame: VideoFrame) -> float:
        """Estimate the fraction of a frame's error variance that is not the codec's, in (0, 1].

        It is floor / (floor + repeat_count * step^2 / 48) for quantizer `step`, or a constant for each
        picture type if the decoder exports no quantizer. A predicted frame mostly copies the errors of its
        sources, which therefore count several times.
        """
        if not self._unoriented_metadata.compressed:
            return 1.0
        if not (step := compute_quantizer_step(video_frame)):
            return _QUALITY_BY_FRAME_TYPE.get(video_frame.pict_type, 1.0)
        repeat_count = _ERROR_REPEAT_COUNTS.get(video_frame.pict_type, 1)
        return _UNCODED_VARIANCE / (
            _UNCODED_VARIANCE + repeat_count * _QUANTIZATION_VARIANCE_FRACTION * step**2
        )

    def _get_field_parities(self, video_frame: VideoFrame) -> Sequence[int | None]:
        """Return the frame's fields in temporal order (0 is top, 1 is bottom), or [None] if progressive."""
        if not video_frame.interlaced_frame:
            return [None]
        is_bottom_first = self._timeline.is_bottom_field_first
        if is_bottom_first is None:
            is_bottom_first = is_bottom_field_first(video_frame)
        return [1, 0] if is_bottom_first else [0, 1]

    def _convert_frame(
        self, frame_index: int, video_frame: VideoFrame | None
    ) -> Sequence[Frame | UnreadableFrame]:
        """Convert a decoded frame to one upright frame, two fields, or the reason that it is unreadable."""
        name = f"{self._file_name}[{frame_index}]"
        if video_frame is None or video_frame.is_corrupt or video_frame.decode_error_flags:
            reason = "the video is damaged or truncated at this frame; choose other --frames"
            return [UnreadableFrame(name, frame_index, reason)]
        if (video_frame.width, video_frame.height) != self._coded_size:
            width, height = self._coded_size
            reason = (
                f"the frame is {video_frame.width}x{video_frame.height}, but most of the video is "
                f"{width}x{height}; cut that part into its own file"
            )
            return [UnreadableFrame(name, frame_index, reason)]
        metadata = self._unoriented_metadata
        frames, quality = [], self._estimate_quality(video_frame)
        quantizer_step = compute_quantizer_step(video_frame) or None
        for field_index, field_parity in enumerate(self._get_field_parities(video_frame)):
            try:
                frame = color.convert_to_frame(video_frame, field_parity, as_gray=metadata.channels == 1)
            except FileError as error:
                return [UnreadableFrame(name, frame_index, str(error))]
            time_seconds = self.times[frame_index] + field_index * self._timeline.frame_period_seconds / 2
            frame = replace(
                frame,
                name=name,
                index=frame_index,
                time=time_seconds,
                quality=quality,
                quantizer_step=quantizer_step,
                picture_type=_PICTURE_TYPE_NAMES.get(video_frame.pict_type),
            )
            frame = _crop_frame(frame, self._timeline.crop_box, field_parity)
            frames.append(
                self._orientation.transform_frame(apply_display_geometry(frame, metadata), metadata.size)
            )
        return frames
