"""The audio track of an output video: a time range of the source's, encoded as AAC."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import av
import av.filter

_SAMPLE_RATE, _BITS_PER_SECOND_PER_CHANNEL = 48_000, 128_000  # chosen
_PREROLL_SECONDS = 1.0  # decoded before the range, since seeks are approximate and codecs overlap; chosen


def add_audio_track(
    output: Any, source: Any, start_seconds: float, end_seconds: float
) -> Callable[[float], None] | None:
    """Add a stream to the container `output`, if the container `source` has decodable audio.

    The range is on the clock of the source's timestamps, and its start becomes time 0. More than two channels
    are mixed to stereo.

    Returns:
        A function that writes the audio up to a time in the output, in seconds. Infinity completes the track.
        None if there is no audio.
    """
    source_stream = next(
        (s for s in source.streams.audio if s.codec_context and s.codec_context.format), None
    )
    if source_stream is None:
        return None
    channel_count = min(source_stream.codec_context.channels, 2)
    layout = "mono" if channel_count == 1 else "stereo"
    stream = output.add_stream(
        "aac", _SAMPLE_RATE, layout=layout, bit_rate=channel_count * _BITS_PER_SECOND_PER_CHANNEL
    )
    frames = _read_audio_range(source, source_stream, start_seconds, end_seconds, layout)
    pending, written_seconds = chain(frames, [None]), 0.0  # None flushes the encoder

    def write_until(time_seconds: float) -> None:
        nonlocal written_seconds
        for frame in pending if written_seconds < time_seconds else ():
            written_seconds += frame.samples / _SAMPLE_RATE if frame else 0
            output.mux(stream.encode(frame))
            if written_seconds >= time_seconds:
                break

    return write_until


def _read_audio_range(
    source: Any, stream: Any, start_seconds: float, end_seconds: float, layout: str
) -> Iterator[Any]:
    """Yield the range's samples with timestamps from 0. Gaps, such as damaged packets, become silence."""
    graph = av.filter.Graph()
    graph.link_nodes(
        graph.add_abuffer(template=stream),
        graph.add("atrim", start=f"{start_seconds:f}", end=f"{end_seconds:f}"),
        graph.add("asetpts", f"PTS-({start_seconds:f})/TB"),
        graph.add("aresample", f"{_SAMPLE_RATE}:async=1:first_pts=0"),
        graph.add("aformat", sample_fmts="fltp", channel_layouts=layout),
        graph.add("abuffersink"),
    ).configure()
    if start_seconds > _PREROLL_SECONDS:
        with suppress(av.FFmpegError):
            source.seek(int((start_seconds - _PREROLL_SECONDS) * av.time_base))
    for frame in chain(_decode_audio(source, stream, end_seconds), [None]):
        # The graph rejects a frame past the range or in another format, and raises once it has no output.
        with suppress(av.FFmpegError):
            graph.push(frame)
            while True:
                yield graph.pull()


def _decode_audio(source: Any, stream: Any, end_seconds: float) -> Iterator[Any]:
    """Yield the frames of `stream` that begin before `end_seconds`, without those of damaged packets."""
    with suppress(av.FFmpegError):
        for packet in source.demux(stream):
            if packet.pts is not None and packet.pts * stream.time_base > end_seconds:
                return
            with suppress(av.FFmpegError):
                yield from packet.decode()
