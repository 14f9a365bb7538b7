"""Video geometry: container cropping, field order, resolution changes and the chroma siting of output."""

import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from formats.files import make_planar_frame, make_random_array, read_all_frames, write_video

from burstsharp.formats import open_burst
from burstsharp.formats.writers.video import EncodingParameters, open_video_writer
from burstsharp.frames import Frame


def add_clean_aperture(path, width, height, offset_x, offset_y, *, resize_track=False):
    """Insert a `clap` box into a QuickTime file. The offsets are those of the aperture's center."""
    data = bytearray(path.read_bytes())
    box = struct.pack(">I4s8i", 40, b"clap", width, 1, height, 1, offset_x, 1, offset_y, 1)
    movie_offset = data.rindex(b"moov") - 4
    parent_types = b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd"
    parent_offsets = [data.index(box_type, movie_offset) - 4 for box_type in parent_types]
    entry_offset = parent_offsets[-1] + 16
    for offset in (*parent_offsets, entry_offset):
        struct.pack_into(">I", data, offset, struct.unpack_from(">I", data, offset)[0] + len(box))
    if resize_track:
        struct.pack_into(">2I", data, data.index(b"tkhd", movie_offset) + 80, width << 16, height << 16)
    data[entry_offset + 86 : entry_offset + 86] = box
    path.write_bytes(data)
    return path


def remux(source_path, output_path):
    """Copy the video stream, with its side data, into another container."""
    with av.open(source_path) as source, av.open(output_path, "w") as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        for packet in source.demux(video=0):
            if packet.size:
                packet.stream = stream
                output.mux(packet)
    return output_path


def make_gray_frame(luma):
    chroma = np.full((luma.shape[0] // 2, luma.shape[1] // 2), 128, np.uint8)
    return make_planar_frame("yuv420p", luma, chroma, chroma)


def set_field_order(frame, field_order):
    graph = av.filter.Graph()
    source = graph.add_buffer(
        width=frame.width, height=frame.height, format=frame.format, time_base=Fraction(1)
    )
    graph.link_nodes(source, graph.add("setfield", field_order), graph.add("buffersink")).configure()
    graph.push(frame)
    return graph.pull()


def write_segments(directory, segments):
    """Concatenate raw H.264 streams, one for each (width, height, frame count, x264 parameters)."""
    data = b""
    for width, height, frame_count, parameters in segments:
        images = [make_random_array((height, width, 3))] * frame_count
        data += write_video(
            directory / "segment.h264", images, options={"x264-params": parameters}
        ).read_bytes()
    (directory / "stream.h264").write_bytes(data)
    return directory / "stream.h264"


@pytest.mark.parametrize("suffix", ["mov", "mkv"])
@pytest.mark.parametrize("resize_track", [False, True])
def test_container_crop_is_applied(tmp_path, suffix, resize_track):
    path = write_video(tmp_path / "a.mov", [make_random_array((48, 64, 3))])
    _, (uncropped,) = read_all_frames(path)
    add_clean_aperture(path, 40, 36, 3, -1, resize_track=resize_track)
    metadata, (frame,) = read_all_frames(remux(path, tmp_path / "b.mkv") if suffix == "mkv" else path)
    assert (metadata.size, frame.origin, frame.pitch) == ((40, 36), (0, 0), (1, 1))
    assert np.array_equal(frame.pixels, uncropped.pixels[5:41, 15:55])


def test_crop_precedes_rotation(tmp_path):
    image = make_random_array((48, 64, 3))
    path = write_video(
        tmp_path / "a.mov",
        [image],
        "png",
        "rgb24",
        configure_stream=lambda stream: stream.set_display_rotation(90),
    )
    metadata, (frame,) = read_all_frames(add_clean_aperture(path, 40, 36, 3, -1))
    assert metadata.size == (36, 40)
    assert np.array_equal(frame.pixels, np.rot90(image[5:41, 15:55]))


def test_odd_crop_offset_swaps_field_parity(tmp_path):
    luma = make_random_array((48, 64)) // 2 + 20
    path = write_video(
        tmp_path / "a.mov", [make_gray_frame(luma)], options={"qp": "0", "x264-params": "tff=1"}
    )
    _, fields = read_all_frames(add_clean_aperture(path, 40, 36, 3, -1))
    assert [field.origin for field in fields] == [(0, 1), (0, 0)]
    for field, first_row in zip(fields, (1, 0), strict=True):
        assert np.array_equal(field.pixels[..., 0], luma[5:41, 15:55][first_row::2])


@pytest.mark.parametrize(("field_order", "first_rows"), [("tff", [0, 1]), ("bff", [1, 0])])
@pytest.mark.parametrize(
    ("suffix", "codec"),
    [
        ("avi", "mpeg4"),
        ("mkv", "mpeg4"),
        ("mov", "mpeg2video"),
        ("avi", "libx264"),
        ("mkv", "libx264"),
        ("mov", "libx264"),
        ("ts", "libx264"),
    ],
)
def test_field_order_follows_the_bitstream(tmp_path, suffix, codec, field_order, first_rows):
    frames = [set_field_order(make_gray_frame(make_random_array((32, 48))), field_order) for _ in range(2)]
    options = {"x264-params": f"{field_order}=1"} if codec == "libx264" else {"flags": "+ildct+ilme"}
    path = write_video(tmp_path / f"a.{suffix}", frames, codec, options=options)
    assert [field.origin[1] for field in read_all_frames(path)[1]] == first_rows * 2


@pytest.mark.parametrize(
    ("side_lengths", "frame_counts", "expected_side_length"),
    [
        ((32, 64), (4, 12), 64),
        ((64, 32), (4, 12), 32),
        ((32, 64), (12, 4), 32),
        ((32, 64), (3, 3), 64),
        ((32, 64, 32), (3, 10, 3), 64),
        ((32, 48, 64), (4, 5, 7), 64),
    ],
)
def test_most_common_frame_size_is_used(tmp_path, side_lengths, frame_counts, expected_side_length):
    segments = [(side, side, count, "") for side, count in zip(side_lengths, frame_counts, strict=True)]
    metadata, frames = read_all_frames(write_segments(tmp_path, segments))
    assert metadata.size == (expected_side_length, expected_side_length)
    expected_usable = np.repeat(side_lengths, frame_counts) == expected_side_length
    assert [isinstance(frame, Frame) for frame in frames] == expected_usable.tolist()


def test_pixel_aspect_ratio_is_that_of_the_most_common_size(tmp_path):
    path = write_segments(tmp_path, [(32, 48, 2, "sar=2/1"), (64, 48, 6, "sar=1/1")])
    assert open_burst(path).metadata.pixel_size == (1, 1)
    assert open_burst(path).metadata.size == (64, 48)


@pytest.mark.parametrize("high_bit_depth", [False, True])
def test_written_chroma_is_aligned_with_luma(tmp_path, high_bit_depth):
    """A sinusoid in chroma must keep its phase through encoding and decoding."""
    phase = 2 * np.pi * np.arange(64) / 16
    row = 0.5 + np.outer(np.sin(phase), [-0.1, 0, 0.3])
    image = np.round(np.tile(row, (32, 1, 1)) * 65535).astype(np.uint16)
    with open_video_writer(
        tmp_path / "a.mp4", (64, 32), EncodingParameters(Fraction(25), high_bit_depth)
    ) as write_frame:
        write_frame(image, 0)
    blue = read_all_frames(tmp_path / "a.mp4")[1][0].get_values()[:, 16:48, 2].mean(0)
    phase_error = np.arctan2(blue @ np.cos(phase[16:48]), blue @ np.sin(phase[16:48]))
    assert abs(phase_error * 16 / (2 * np.pi)) < 0.1
