"""Lossy coding of simulated frames.

Frames are written to files and decoded by the production readers, so they carry the same quantizer steps,
picture types and qualities as at inference. The parameters of the random distributions were chosen.
"""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np
from numpy.random import Generator

from burstsharp.arrays import Array
from burstsharp.formats import open_burst
from burstsharp.frames import Frame
from burstsharp.geometry import Box
from burstsharp.training.memory_burst import InMemoryBurst
from burstsharp.training.sampling import sample_bernoulli, sample_log_uniform

_FRAME_RATE_HZ = 30  # chosen
_COLORSPACE_BT709 = 1  # FFmpeg's AVCOL_SPC_BT709
_MIN_VIDEO_SIDE = 64  # pixels; on smaller frames, x265's lookahead writes past its buffers
_MAX_ZONE_COUNT = 5  # chosen


class VideoEncoding(NamedTuple):
    """The name of an FFmpeg encoder, and its options."""

    encoder: str
    options: dict[str, str]


def sample_low_bitrate_encoding(frame_count: int, rng: Generator) -> VideoEncoding:
    """Sample H.264 (80%), HEVC (10%) or MPEG-4 Part 2 (10%), with a random GOP length and B-frame count.

    The constant rate factor is 23 to 41. HEVC stands for the codecs whose decoders export no quantizer.
    """
    gop_length, b_frame_count = round(sample_log_uniform(rng, 4, 120)), rng.choice([0, 0, 1, 2, 3, 3])
    options = {"g": str(gop_length), "bf": str(b_frame_count)}
    encoder = str(rng.choice(["libx264", "libx265", "mpeg4"], p=[0.8, 0.1, 0.1]))
    if encoder == "mpeg4":
        quantizer = str(round(sample_log_uniform(rng, 4, 20)))
        return VideoEncoding(encoder, options | {"qmin": quantizer, "qmax": quantizer})
    options["crf"] = str(rng.integers(23, 42))
    options["preset"] = str(rng.choice(["ultrafast", "veryfast", "medium"], p=[0.1, 0.3, 0.6]))
    if encoder == "libx265":
        options["x265-params"] = "log-level=none:pools=none:frame-threads=1"
    elif sample_bernoulli(rng, 0.4):
        options["x264-params"] = f"zones={_sample_bitrate_zones(frame_count, rng)}"
    return VideoEncoding(encoder, options)


def _sample_bitrate_zones(frame_count: int, rng: Generator) -> str:
    """Split the clip into x264 zones, each with a bitrate factor of 0.35 to 2.8, or 9 QP either way."""
    starts = np.unique([0, *rng.integers(frame_count, size=rng.integers(1, _MAX_ZONE_COUNT))]).tolist()
    return "/".join(
        f"{start},{stop - 1},b={sample_log_uniform(rng, 0.35, 2.8):.2f}"
        for start, stop in zip(starts, [*starts[1:], frame_count], strict=True)
    )


def round_trip_video(images: Sequence[Array], encoding: VideoEncoding) -> InMemoryBurst:
    """Encode uint8 RGB images with even sides as 4:2:0 video, and decode them again."""
    height, width = images[0].shape[:2]
    padding = [(0, max(_MIN_VIDEO_SIDE - length, 0)) for length in (height, width)]
    images = [np.pad(image, [*padding, (0, 0)], "edge") for image in images]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "clip.mp4")
        with av.open(path, "w") as container:
            options = encoding.options | {"threads": "1"}
            stream = container.add_stream(encoding.encoder, rate=_FRAME_RATE_HZ, options=options)
            assert isinstance(stream, av.VideoStream)
            codec = stream.codec_context
            codec.height, codec.width = images[0].shape[:2]
            codec.pix_fmt, codec.colorspace = "yuv420p", _COLORSPACE_BT709
            for image in images:
                frame = av.VideoFrame.from_ndarray(image, format="rgb24")
                container.mux(stream.encode(frame.reformat(format="yuv420p", dst_colorspace="ITU709")))
            container.mux(stream.encode())
        burst = _read_burst(path)
    frames = [frame.crop(Box(0, 0, width, height)) for frame in burst.frames]
    return InMemoryBurst(frames, replace(burst.metadata, size=(width, height)))


def round_trip_jpeg(images: Sequence[Array], quality: int) -> InMemoryBurst:
    """Encode uint8 (height, width, channels) RGB or gray images as JPEG files, and decode them again."""
    with tempfile.TemporaryDirectory() as directory:
        for index, image in enumerate(images):
            _, encoded = cv2.imencode(".jpg", image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, quality])
            Path(directory, f"{index:03}.jpg").write_bytes(encoded.tobytes())
        return _read_burst(Path(directory))


def _read_burst(path: Path) -> InMemoryBurst:
    """Decode all frames of the video or directory at `path`."""
    burst = open_burst(path)
    frames = [frame for frame in burst.read(range(len(burst))) if isinstance(frame, Frame)]
    return InMemoryBurst(frames, burst.metadata)
