"""The packet headers from an MP4's index, against those that demuxing yields."""

import av
import numpy as np
import pytest
from formats.files import write_video

from burstsharp.formats.video import packet_headers

FRAME_COUNT = 60


def read_headers(path, monkeypatch):
    """Return the headers without durations, those from demuxing alone, and the count of packets read."""
    demuxed, demux_packets = [], packet_headers.demux_packets

    def record_packets(container, stream):
        for packet in demux_packets(container, stream):
            demuxed.append(packet)
            yield packet

    monkeypatch.setattr(packet_headers, "demux_packets", record_packets)
    with av.open(path) as container, path.open("rb") as file:
        actual = packet_headers.read_packet_headers(container, container.streams.video[0], file)
    with av.open(path) as container:
        packets = [packet for packet in container.demux(video=0) if packet.size]
    expected = [(p.pts, p.dts, p.size, p.is_keyframe, p.is_discard, p.is_corrupt) for p in packets]
    return [header[:-1] for header in actual], expected, len(demuxed)


def write_noise_video(path, **settings):
    texture = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    return write_video(path, [np.roll(texture, index, 1) for index in range(FRAME_COUNT)], **settings)


def remux_video(source_path, path, options, tick_offset=0):
    with av.open(source_path) as source, av.open(path, "w", options=options) as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        for packet in source.demux():
            if packet.size:
                packet.pts, packet.dts, packet.stream = (
                    packet.pts + tick_offset,
                    packet.dts + tick_offset,
                    stream,
                )
                output.mux(packet)
    return path


@pytest.mark.parametrize("b_frame_count", [0, 3])
@pytest.mark.parametrize("timestamps", [None, [index + index // 7 * 3 for index in range(FRAME_COUNT)]])
def test_mp4_is_indexed_without_reading_all_packets(tmp_path, monkeypatch, b_frame_count, timestamps):
    options = {"x264-params": f"bframes={b_frame_count}:b-adapt=0:keyint=20"}
    path = write_noise_video(tmp_path / "a.mp4", options=options, timestamps=timestamps)
    actual, expected, demuxed_count = read_headers(path, monkeypatch)
    assert actual == expected
    assert demuxed_count < FRAME_COUNT / 3


@pytest.mark.parametrize(
    ("options", "tick_offset", "kept_fraction"),
    [
        ({"movflags": "faststart"}, 0, 0.7),
        ({"movflags": "frag_keyframe"}, 0, 1),
        ({"movflags": "negative_cts_offsets"}, 0, 1),
        ({}, -512 * 5, 1),
        ({}, -512 * 25, 1),
    ],
    ids=["truncated", "fragmented", "negative offsets", "trimmed in the first GOP", "trimmed past a GOP"],
)
def test_irregular_mp4_gives_the_demuxed_headers(tmp_path, monkeypatch, options, tick_offset, kept_fraction):
    source_path = write_noise_video(tmp_path / "a.mp4", options={"x264-params": "b-adapt=0:keyint=20"})
    path = remux_video(source_path, tmp_path / "b.mp4", options, tick_offset)
    path.write_bytes(path.read_bytes()[: int(kept_fraction * path.stat().st_size)])
    actual, expected, _ = read_headers(path, monkeypatch)
    assert actual == expected
