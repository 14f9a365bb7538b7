"""H.264 and HEVC encoding that keeps the timing and color tags of the source video."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc, Interpolation

from burstsharp import parallel
from burstsharp.arrays import Array
from burstsharp.formats.directories import is_video
from burstsharp.formats.errors import FileError
from burstsharp.formats.motion_photo import extract_embedded_video
from burstsharp.formats.video.timeline import Timeline
from burstsharp.formats.writers.audio import add_audio_track
from burstsharp.frames import Burst

_SUFFIXES = ".mp4", ".m4v", ".mov", ".mkv"
# The largest width or height that x264 encodes, in pixels.
_MAX_SIDE_LENGTH = 16384
# In pixels. x265 was observed to corrupt its heap on frames narrower than one 64-pixel block.
_MIN_HEVC_WIDTH = 128
# The lowest timestamp resolution, that of the MPEG system clock.
_MIN_TICKS_PER_SECOND = 90_000
# Some containers round timestamps to 1 ms.
_TIMESTAMP_TOLERANCE_SECONDS = 1.1e-3
# The largest denominator of a standard frame rate, as in 30000/1001.
_MAX_RATE_DENOMINATOR = 1001
# FFmpeg's AVCHROMA_LOC_LEFT, which is also what players assume if they ignore the tag.
_CHROMA_LOCATION_LEFT = 1
# swscale's color spaces by ITU-T H.273 MatrixCoefficients value. Frames are decoded to RGB, so a source with
# any other matrix can be encoded as BT.709.
_BT709_MATRIX = 1
_COLORSPACES = {
    _BT709_MATRIX: Colorspace.ITU709,
    4: Colorspace.FCC,
    5: Colorspace.ITU601,
    6: Colorspace.ITU601,
    7: Colorspace.SMPTE240M,
    9: Colorspace.BT2020,
}
_SWSCALE_FLAGS = Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INP
# CRF 12 was chosen to preserve the recovered detail. The short look-ahead bounds the encoder's memory.
_H264_OPTIONS = {"crf": "12", "preset": "fast", "x264-params": "rc-lookahead=8"}
_HEVC_OPTIONS = {"crf": "12", "preset": "fast", "x265-params": "rc-lookahead=8:log-level=none"}


class EncodingParameters(NamedTuple):
    """The frame rate, bit depth and ITU-T H.273 color tags of a video. The defaults suit sRGB stills."""

    frame_rate: Fraction = Fraction(25)
    high_bit_depth: bool = False
    """Encode 10 bits per sample instead of 8."""
    color_matrix: int = _BT709_MATRIX
    color_primaries: int = ColorPrimaries.BT709
    transfer_function: int = ColorTrc.IEC61966_2_1
    color_range: int = ColorRange.MPEG


class AudioRange(NamedTuple):
    """The part of a source video whose audio is kept, in seconds from its first frame."""

    timeline: Timeline
    start_seconds: float
    end_seconds: float


def open_source_timeline(burst: Burst) -> Timeline:
    """Index the video or motion photo that `burst` comes from."""
    path = Path(burst.name)
    return Timeline(path, None if is_video(path) else extract_embedded_video(path))


def read_encoding_parameters(burst: Burst, timeline: Timeline) -> EncodingParameters:
    """Read the frame rate, bit depth and color tags of `burst`, whose source is `timeline`."""
    template, period_seconds = timeline.template_frame, timeline.frame_period_seconds
    # The declared rate is stale if the clip was retimed without being encoded again.
    if len(timeline.times) > 1:
        median_interval_seconds = float(np.median(np.diff(timeline.times)))
        if abs(median_interval_seconds - period_seconds) >= _TIMESTAMP_TOLERANCE_SECONDS:
            period_seconds = median_interval_seconds
    return EncodingParameters(
        frame_rate=rationalize_frame_rate(1 / period_seconds),
        high_bit_depth=burst.metadata.dtype.itemsize > 1,
        color_matrix=template.colorspace if template.colorspace in _COLORSPACES else _BT709_MATRIX,
        color_primaries=template.color_primaries,
        transfer_function=template.color_trc,
        color_range=ColorRange.JPEG if template.color_range == ColorRange.JPEG else ColorRange.MPEG,
    )


def rationalize_frame_rate(frames_per_second: float) -> Fraction:
    """Return the nearest fraction with a denominator of at most 1001."""
    return Fraction(frames_per_second).limit_denominator(_MAX_RATE_DENOMINATOR)


def check_video_output(path: Path, burst: Burst, size: tuple[int, int]) -> None:
    """Raise FileError unless the suffix, the burst's channels and the (width, height) can be encoded."""
    if path.suffix.lower() not in _SUFFIXES:
        raise FileError(f"{path.suffix} is not a supported video output format; use .mp4, .mov or .mkv")
    if burst.metadata.channels != 1 and not burst.metadata.rgb:
        raise FileError(f"video cannot store {burst.metadata.channels} separate channels; write out/%04d.tif")
    if max(size) > _MAX_SIDE_LENGTH:
        raise FileError(
            f"{size[0]}x{size[1]} exceeds the video limit of {_MAX_SIDE_LENGTH} pixels per side; "
            "lower --scale or use --roi"
        )


def _convert_to_yuv(pixels: Array, context: Any, parameters: EncodingParameters) -> av.VideoFrame:
    """Convert (height, width, 1 or 3) uint16 pixels to the encoder's format, edge-padded to its size."""
    padding = (0, context.height - pixels.shape[0]), (0, context.width - pixels.shape[1]), (0, 0)
    rgb = np.broadcast_to(np.pad(pixels, padding, "edge"), (context.height, context.width, 3))
    frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(rgb), "rgb48le")
    # reformat() copies this tag to its output and subsamples there; untagged, it would center the chroma.
    frame.chroma_location = _CHROMA_LOCATION_LEFT
    return frame.reformat(
        format=context.pix_fmt,
        dst_colorspace=_COLORSPACES[parameters.color_matrix],
        dst_color_range=parameters.color_range,
        interpolation=_SWSCALE_FLAGS,
    )


@contextmanager
def open_video_writer(
    path: Path, size: tuple[int, int], parameters: EncodingParameters, audio: AudioRange | None = None
) -> Iterator[Callable[[Array, float], None]]:
    """Create a 4:2:0 video file: HEVC if it is 10-bit and at least 128 pixels wide, otherwise H.264.

    An odd width or height in `size` is padded by one pixel, as 4:2:0 requires.

    Yields:
        A function `write_frame(pixels, time_seconds)` that encodes (height, width, 1 or 3) uint16 pixels.
        A time within 1.1 ms of a multiple of the frame period is snapped to it.
    """
    frame_rate = parameters.frame_rate
    ticks_per_frame = frame_rate.denominator * math.ceil(_MIN_TICKS_PER_SECOND / frame_rate.numerator)
    time_base = 1 / (frame_rate * ticks_per_frame)
    width, height = (length + length % 2 for length in size)
    with av.open(path, "w") as container, ExitStack() as stack:
        is_hevc = parameters.high_bit_depth and width >= _MIN_HEVC_WIDTH
        codec, options = ("libx265", _HEVC_OPTIONS) if is_hevc else ("libx264", _H264_OPTIONS)
        stream: Any = container.add_stream(
            codec, frame_rate, options, width=width, height=height, time_base=time_base
        )
        context = stream.codec_context
        context.pix_fmt = "yuv420p10le" if parameters.high_bit_depth else "yuv420p"
        context.time_base = time_base
        context.colorspace, context.color_range = parameters.color_matrix, parameters.color_range
        context.color_primaries, context.color_trc = parameters.color_primaries, parameters.transfer_function
        context.chroma_sample_location = _CHROMA_LOCATION_LEFT
        context.thread_type, context.thread_count = "FRAME", parallel.get_worker_count()
        if is_hevc and path.suffix.lower() != ".mkv":
            context.codec_tag = "hvc1"  # Apple's players reject the default, hev1.
        previous_pts, write_audio_until = -1, None
        if audio:
            write_audio_until = add_audio_track(
                container,
                stack.enter_context(audio.timeline.open_container()),
                audio.timeline.start_seconds + audio.start_seconds,
                audio.timeline.start_seconds + audio.end_seconds,
            )

        def write_frame(pixels: Array, time_seconds: float) -> None:
            nonlocal previous_pts
            frame = _convert_to_yuv(pixels, context, parameters)
            period_count = round(time_seconds * frame_rate)
            is_on_grid = abs(time_seconds - period_count / frame_rate) < _TIMESTAMP_TOLERANCE_SECONDS
            pts = period_count * ticks_per_frame if is_on_grid else round(time_seconds / time_base)
            frame.pts = previous_pts = max(previous_pts + 1, pts)
            frame.time_base = time_base
            mux_packets(stream.encode(frame))
            if write_audio_until:
                write_audio_until(time_seconds)

        def mux_packets(packets: list[Any]) -> None:
            for packet in packets:
                packet.duration = ticks_per_frame  # Without a duration, the last frame would be dropped.
                container.mux(packet)

        yield write_frame
        mux_packets(stream.encode())
        if write_audio_until:
            write_audio_until(math.inf)
