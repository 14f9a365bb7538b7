"""Video decoding: exact frame indices in any container, orientation, color conversion and metadata."""

from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from formats.files import (
    make_planar_frame,
    make_random_array,
    read_all_frames,
    save_image,
    write_ser,
    write_video,
)

from burstsharp import parallel
from burstsharp.errors import InputError
from burstsharp.formats import open_burst, preload_video, select_frames
from burstsharp.formats.video import clip, color
from burstsharp.formats.video.camera_tags import convert_to_exif
from burstsharp.frames import Frame

FRAME_COUNT = 100
OPEN_GOP_OPTIONS = {"x264-params": "keyint=12:open-gop=1:bframes=3:b-adapt=0:scenecut=0"}
X265_OPTIONS = {"x265-params": "keyint=12:log-level=none:pools=none", "preset": "ultrafast"}


def encode_frame_index(frame_index):
    """Draw an image whose eight vertical bars are the bits of `frame_index`."""
    bars = (frame_index >> np.arange(8) & 1).repeat(8) * 200 + 20
    return np.tile(bars[:, None], (48, 1, 3)).astype(np.uint8)


def decode_frame_index(frame):
    """Read the index that `encode_frame_index` drew."""
    return int((frame.get_values()[10, 4::8, 0] > 0.5) @ (1 << np.arange(8)))


@pytest.mark.parametrize(
    ("suffix", "codec", "options"),
    [
        *[(suffix, "libx264", OPEN_GOP_OPTIONS) for suffix in ("mp4", "mkv", "ts", "avi", "h264", "flv")],
        *[(suffix, "libx264", {"g": "12", "bf": "0"}) for suffix in ("avi", "h264")],
        *[(suffix, "libx265", X265_OPTIONS) for suffix in ("mov", "hevc")],
        *[(suffix, "mpeg2video", {"g": "12", "bf": "2"}) for suffix in ("mpg", "m2v", "ts")],
        ("avi", "mpeg4", {"g": "12", "bf": "2"}),
        ("webm", "libvpx-vp9", {"g": "12", "deadline": "realtime"}),
        ("wmv", "wmv2", {"g": "12"}),
    ],
)
def test_frame_indices_are_exact_after_any_seek(tmp_path, monkeypatch, suffix, codec, options):
    monkeypatch.setattr(clip, "MAX_BUFFER_BYTES", 40_000)
    burst = open_burst(
        write_video(
            tmp_path / f"a.{suffix}", map(encode_frame_index, range(FRAME_COUNT)), codec, options=options
        )
    )
    assert len(burst) == FRAME_COUNT
    requests = [
        range(FRAME_COUNT),
        range(FRAME_COUNT - 1, 50, -1),
        range(3, FRAME_COUNT, 47),
        *([index] for index in range(32, 50)),
    ]
    with parallel.use_thread_pool(2):
        for frame_indices in requests:
            assert [(frame.index, decode_frame_index(frame)) for frame in burst.read(frame_indices)] == [
                (index, index) for index in frame_indices
            ]
    assert select_frames(burst, "0:01-0:02.5") == range(25, 63)


def test_preloaded_frames_are_read_once_without_the_file(tmp_path):
    path = write_video(tmp_path / "a.mp4", map(encode_frame_index, range(20)), options=OPEN_GOP_OPTIONS)
    burst, data = open_burst(path), path.read_bytes()
    preload_video(burst, range(8, 16))
    path.unlink()
    assert [decode_frame_index(frame) for frame in burst.read([12, 11, 10])] == [12, 11, 10]
    path.write_bytes(data)
    assert [decode_frame_index(frame) for frame in burst.read(range(20))] == list(range(20))


@pytest.mark.parametrize("suffix", ["ts", "h264"])
def test_truncated_and_concatenated_streams_keep_exact_indices(tmp_path, suffix):
    path = write_video(
        tmp_path / f"a.{suffix}", map(encode_frame_index, range(FRAME_COUNT)), options=OPEN_GOP_OPTIONS
    )
    data = path.read_bytes()
    path.write_bytes(data[len(data) // 4 // 188 * 188 : len(data) * 3 // 4])
    readable_frames = [frame for frame in read_all_frames(path)[1] if isinstance(frame, Frame)]
    assert len(readable_frames) > 25 and readable_frames[0].index == 0
    assert {decode_frame_index(frame) - frame.index for frame in readable_frames[:-4]} == {
        decode_frame_index(readable_frames[0])
    }
    path.write_bytes(data * 2)
    assert [decode_frame_index(frame) for frame in open_burst(path).read([60, 170])] == [60, 70]


def test_variable_frame_rate_timestamps_are_kept(tmp_path):
    burst = open_burst(
        write_video(tmp_path / "a.mp4", map(encode_frame_index, range(5)), timestamps=[0, 1, 2, 25, 27])
    )
    assert [frame.time for frame in burst.read(range(5))] == pytest.approx([0, 0.04, 0.08, 1, 1.08])
    assert select_frames(burst, "0.5-2") == range(3, 5)


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
@pytest.mark.parametrize("mirror", [False, True])
def test_display_matrix_is_applied(tmp_path, degrees, mirror):
    image = make_random_array((16, 24, 3))

    def set_rotation(stream):
        stream.set_display_rotation(degrees, hflip=mirror)

    metadata, (frame,) = read_all_frames(
        write_video(tmp_path / "a.mov", [image], "png", "rgb24", configure_stream=set_rotation)
    )
    expected = np.rot90(image, degrees // 90)[:, :: -1 if mirror else 1]
    assert np.array_equal(frame.pixels, expected)
    assert (metadata.size, metadata.compressed) == (expected.shape[1::-1], False)


@pytest.mark.parametrize(
    ("matrix", "is_full_range", "width", "bit_depth", "codes"),
    [  # 75% yellow as (Y, Cb, Cr) code values, from the standard color bar tables.
        (6, False, 32, 8, (162, 44, 142)),
        (1, False, 32, 8, (168, 44, 136)),
        (2, False, 32, 8, (162, 44, 142)),
        (2, False, 1280, 8, (168, 44, 136)),
        (6, True, 32, 8, (169, 32, 144)),
        (1, False, 32, 10, (674, 176, 543)),
        (9, False, 32, 10, (682, 176, 539)),
    ],
)
def test_yuv_conversion_follows_range_matrix_and_bit_depth(
    tmp_path, matrix, is_full_range, width, bit_depth, codes
):
    def set_color_tags(stream):
        stream.codec_context.colorspace, stream.codec_context.color_range = matrix, 1 + is_full_range

    pix_fmt, dtype = ("yuv444p", np.uint8) if bit_depth == 8 else ("yuv444p10le", np.uint16)
    image = make_planar_frame(pix_fmt, *(np.full((16, width), code, dtype) for code in codes))
    metadata, (frame,) = read_all_frames(
        write_video(tmp_path / "a.mkv", [image], "ffv1", pix_fmt, configure_stream=set_color_tags)
    )
    assert np.allclose(frame.get_values(), (0.75, 0.75, 0), atol=0.006 if bit_depth == 8 else 0.0015)
    assert metadata.dtype == dtype


@pytest.mark.parametrize(
    ("location", "chroma_offset", "interlaced"),
    [(0, (0, 0.5), False), (0, (0, 0.5), True), (1, (0.5, 0.5), False), (2, (0, 0), False)],
)
def test_chroma_is_interpolated_from_its_sample_locations(
    tmp_path, monkeypatch, location, chroma_offset, interlaced
):
    """A ramp sampled at the chroma locations must decode to the same ramp at every luma sample."""
    monkeypatch.setattr(color, "STRIP_ROW_COUNT", 7)
    y, x = np.indices((16, 16))
    cb_plane = 68 + 2 * (2 * x + chroma_offset[0]) + 2 * (2 * y + chroma_offset[1])
    planes = np.full((32, 32), 126, np.uint8), cb_plane.astype(np.uint8), np.full((16, 16), 128, np.uint8)
    options = {"qp": "0", "x264-params": f"chromaloc={location}" + ":tff=1" * interlaced}
    metadata, frames = read_all_frames(
        write_video(tmp_path / "a.mp4", [make_planar_frame("yuv420p", *planes)], options=options)
    )
    assert (len(frames), metadata.chroma_step) == (1 + interlaced, (2, 2))
    for frame in frames:
        rows, columns = np.indices(frame.pixels.shape[:2])
        chroma = 68 + 2 * columns + 2 * (frame.origin[1] + frame.pitch[1] * rows)
        expected_green = 110 / 219 - 0.344136 * (chroma - 128) / 224
        assert np.allclose(frame.get_values()[3:-3, 3:-3, 1], expected_green[3:-3, 3:-3], atol=2e-4)


@pytest.mark.parametrize(("field_order", "first_rows"), [("tff", [0, 1]), ("bff", [1, 0])])
def test_each_field_has_its_own_rows_and_time(tmp_path, field_order, first_rows):
    luma = make_random_array((32, 48)) // 2 + 20
    image = make_planar_frame("yuv420p", luma, *[np.full((16, 24), 128, np.uint8)] * 2)
    path = write_video(tmp_path / "a.mkv", [image], options={"qp": "0", "x264-params": f"{field_order}=1"})
    metadata, fields = read_all_frames(path)
    assert (metadata.size, metadata.channels) == ((48, 32), 1)
    assert [(field.index, field.origin[1], field.pitch, field.time) for field in fields] == [
        (0, first_row, (1, 2), pytest.approx(0.02 * index)) for index, first_row in enumerate(first_rows)
    ]
    for field, first_row in zip(fields, first_rows, strict=True):
        assert np.allclose(field.get_values()[..., 0], (luma[first_row::2] - 16) / 219)


def test_anamorphic_pixels_set_the_pitch_without_resampling(tmp_path):
    def set_anamorphic_and_rotated(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)
        stream.set_display_rotation(90)

    metadata, (frame,) = read_all_frames(
        write_video(
            tmp_path / "a.mp4", [make_random_array((32, 48, 3))], configure_stream=set_anamorphic_and_rotated
        )
    )
    assert (metadata.size, metadata.pixel_size, frame.pixels.shape) == ((32, 72), (1, 1.5), (48, 32, 3))
    assert (frame.pitch, frame.origin) == ((1, 1.5), (0, 0.25))


@pytest.mark.parametrize(
    ("codec", "pix_fmt"), [("rawvideo", "gray"), ("ffv1", "gray16le"), ("png", "gray16be")]
)
def test_lossless_gray_formats_decode_exactly(tmp_path, codec, pix_fmt):
    samples = make_random_array((16, 32), np.uint8 if pix_fmt == "gray" else np.uint16)
    image = av.VideoFrame.from_ndarray(samples, pix_fmt)
    metadata, (frame,) = read_all_frames(write_video(tmp_path / "a.avi", [image], codec, pix_fmt))
    assert np.allclose(frame.get_values()[..., 0], samples / np.iinfo(samples.dtype).max)
    assert (metadata.dtype, metadata.compressed) == (samples.dtype, False)


def test_color_clip_with_black_first_frames_is_not_gray(tmp_path):
    frames = [np.zeros((32, 32, 3), np.uint8)] * 5 + [make_random_array((32, 32, 3))] * 5
    assert open_burst(write_video(tmp_path / "a.mp4", frames)).metadata.channels == 3


def test_larger_quantizer_lowers_frame_quality(tmp_path):
    options = {"x264-params": "bframes=0:aq-mode=0:mbtree=0:zones=0,1,q=20/2,3,q=35"}
    path = write_video(
        tmp_path / "a.mp4",
        [make_random_array((48, 48, 3), seed=index) for index in range(4)],
        options=options,
    )
    qualities = [frame.quality for frame in read_all_frames(path)[1]]
    assert 0.8 < qualities[0] <= 1 and 0 < qualities[3] < 0.7 * qualities[1]


def test_frame_quality_is_independent_of_thread_count(tmp_path):
    frames = [
        np.roll(make_random_array((96, 96, 3)), frame_index, 1) // (1 + frame_index % 3)
        for frame_index in range(24)
    ]
    burst = open_burst(write_video(tmp_path / "a.mp4", frames, "libx264", options=OPEN_GOP_OPTIONS))
    expected_qualities = [frame.quality for frame in burst.read(range(24))]
    with parallel.use_thread_pool(4):
        assert all(
            [frame.quality for frame in burst.read(range(24))] == expected_qualities for _ in range(20)
        )


@pytest.mark.parametrize("pix_fmt", ["bgr24", "yuyv422", "nv12"])
def test_channel_order_of_uncompressed_avi_and_ser(tmp_path, pix_fmt):
    orange = np.full((2, 16, 16, 3), (250, 140, 20), np.uint8)
    paths = (
        write_video(tmp_path / "a.avi", orange, "rawvideo", pix_fmt),
        write_ser(tmp_path / "a.ser", orange, 100),
    )
    for path in (*paths, write_ser(tmp_path / "b.ser", orange[..., ::-1], 101)):
        assert np.allclose(read_all_frames(path)[1][0].get_values(), orange[0] / 255, atol=0.012)


@pytest.mark.parametrize(("transfer", "gray_card_level", "white"), [(18, 0.38, 0.75), (16, 0.38, 0.58)])
def test_hdr_is_tone_mapped_except_in_tiff(tmp_path, transfer, gray_card_level, white):
    """The signal levels of an 18% card and of paper white are those of ITU-R BT.2408."""

    def set_color_tags(stream):
        stream.codec_context.color_trc, stream.codec_context.color_primaries = transfer, 9

    path = write_video(
        tmp_path / "a.mkv",
        [make_random_array((16, 16, 3))],
        "ffv1",
        "yuv420p10le",
        configure_stream=set_color_tags,
    )
    metadata, signal = open_burst(path).metadata, np.array([[[gray_card_level] * 3, [white] * 3, [1] * 3]])
    png, tiff = (
        cv2.imread(str(save_image(tmp_path / name, signal, metadata)), -1) / 65535
        for name in ("a.png", "a.tif")
    )
    assert np.allclose(png[0].T, (0.395, 0.89, 1), atol=0.02)
    assert np.allclose(tiff, signal, atol=1e-4)


@pytest.mark.parametrize(
    ("date", "expected_offset"),
    [
        ("2024-03-05T14:07:09+0530", "+05:30"),
        ("2024-03-05T14:07:09.250000Z", "+00:00"),
        ("2024-03-05 14:07:09", "+00:00"),
        ("20240305T140709-08", "-08:00"),
    ],
)
def test_creation_date_is_converted_to_exif(date, expected_offset):
    exif = convert_to_exif({"com.apple.quicktime.creationdate": date})
    assert exif["photo"] == {36867: "2024:03:05 14:07:09", 36881: expected_offset}


def test_invalid_creation_date_is_ignored():
    assert convert_to_exif({"creation_time": "0000-00-00 00:00:00"})["photo"] == {}


def test_audio_only_file_is_rejected(tmp_path):
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        stream, audio_frame = container.add_stream("pcm_s16le", 8000), av.AudioFrame("s16", "stereo", 800)
        audio_frame.sample_rate = 8000
        container.mux(stream.encode(audio_frame))
    with pytest.raises(InputError, match="not an image or video"):
        open_burst(tmp_path)
