"""`resolve_clip`: per-frame quality, state shared between frames, and properties copied from the source."""

import weakref
from fractions import Fraction

import av
import numpy as np
import pytest
import tifffile
from formats.files import write_video
from PIL import Image
from PIL.ExifTags import IFD, Base

from burstsharp import pack, resolve_clip, super_resolve
from burstsharp.estimation import psf_estimation
from burstsharp.formats import open_burst
from burstsharp.frames import Frame
from burstsharp.pipeline.sliding_window import SlidingWindow
from burstsharp.registration import tracking
from burstsharp.simulation import draw_chart, simulate_burst

FAST_OPTIONS = {"method": "average", "psf": 0.4, "window": 3, "threads": 1}


@pytest.fixture(scope="module")
def frames():
    return list(simulate_burst(draw_chart((192, 144), grey=True)[20:92, :96], frames=5).quantize_frames())


def record_calls(monkeypatch, module, function_name):
    """Wrap a function of `module`, and return the list that receives the arguments of each call."""
    calls, original = [], getattr(module, function_name)

    def call_and_record(*arguments):
        calls.append(arguments)
        return original(*arguments)

    monkeypatch.setattr(module, function_name, call_and_record)
    return calls


def convert_to_rgb(gray_frames):
    return [np.dstack([frame] * 3) for frame in gray_frames]


def test_frame_matches_standalone_run_with_one_psf_estimate_and_warm_start(frames, tmp_path, monkeypatch):
    psf_calls = record_calls(monkeypatch, psf_estimation, "predict_psf")
    warm_start_calls = record_calls(monkeypatch, tracking, "refine_pair")
    clip = resolve_clip(frames, tmp_path / "%d.png", frames="2:4", window=5, threads=1)
    assert (clip.frames, len(psf_calls), len(warm_start_calls)) == ((2, 3), 1, 4)
    actual = np.asarray(Image.open(tmp_path / "3.png")) / 255
    expected = super_resolve(frames, reference=3, threads=1).image.clip(0, 1)
    single_frame_image = super_resolve(frames[3:4], threads=1).image.clip(0, 1)
    assert np.std(actual - expected) < 0.3 * np.std(single_frame_image - expected)


def test_frames_are_not_merged_across_a_scene_cut(frames, tmp_path):
    next_scene = np.random.default_rng(0).integers(0, 40, frames[0].shape, np.uint8)
    resolve_clip([*frames[:2], next_scene, next_scene // 2], tmp_path / "%d.png", **FAST_OPTIONS)
    means = [np.mean(Image.open(tmp_path / f"{index}.png")) for index in (1, 2)]
    assert means == pytest.approx([frames[1].mean(), next_scene.mean()], abs=2)


def test_float_frames_share_one_display_transform(frames, tmp_path):
    """A contrast stretch per frame would give all frames the same brightness."""
    scaled = [frame.astype(np.float32) * gain for frame, gain in zip(frames, (0.5, 1, 1), strict=False)]
    tifffile.imwrite(tmp_path / "in.tif", np.array(scaled), photometric="minisblack")
    resolve_clip(tmp_path / "in.tif", tmp_path / "%d.jpg", **FAST_OPTIONS)
    dim_mean, bright_mean = (np.mean(Image.open(tmp_path / f"{index}.jpg")) for index in (0, 1))
    assert dim_mean < 0.6 * bright_mean


def test_each_numbered_image_has_the_exif_date_of_its_own_frame(frames, tmp_path):
    dates = [f"2024:05:01 12:00:0{index}" for index in range(3)]
    input_paths = [tmp_path / f"in{index}.jpg" for index in range(3)]
    for path, frame, date in zip(input_paths, frames, dates, strict=False):
        exif = Image.Exif()
        exif.get_ifd(IFD.Exif)[Base.DateTimeOriginal] = date
        Image.fromarray(frame).save(path, exif=exif, quality=95)
    resolve_clip(input_paths, tmp_path / "out%d.jpg", **FAST_OPTIONS)
    for index, date in enumerate(dates):
        with Image.open(tmp_path / f"out{index}.jpg") as image:
            assert image.getexif().get_ifd(IFD.Exif)[Base.DateTimeOriginal] == date


def test_each_numbered_image_has_the_fits_date_of_its_own_frame(frames, tmp_path):
    fits = pytest.importorskip("astropy.io.fits")
    dates = [f"2024-05-01T12:00:0{index}" for index in range(3)]
    input_paths = [tmp_path / f"in{index}.fits" for index in range(3)]
    for path, frame, date in zip(input_paths, frames, dates, strict=False):
        fits.writeto(path, frame, fits.Header({"DATE-OBS": date}))
    resolve_clip(input_paths, tmp_path / "out%d.fits", **FAST_OPTIONS)
    assert [fits.getval(tmp_path / f"out{index}.fits", "DATE-OBS") for index in range(3)] == dates


@pytest.mark.parametrize(
    ("file_name", "pixel_format", "color_tags"),
    [
        ("a.mp4", "yuv420p", (6, 6, 6, 2)),
        ("a.mkv", "yuv420p", (1, 1, 1, 1)),
        ("a.mov", "yuv420p10le", (9, 9, 18, 1)),
    ],
)
def test_video_keeps_frame_rate_color_tags_and_colors(frames, tmp_path, file_name, pixel_format, color_tags):
    def make_video_frame(gray):
        rgb = (gray[..., None] * [0.5, 0.2, 0.1] + [90, 30, 60]).astype(np.uint8)
        return av.VideoFrame.from_ndarray(rgb, "rgb24").reformat(format=pixel_format)

    input_path, output_path, frame_rate = tmp_path / file_name, tmp_path / "out.mp4", Fraction(30000, 1001)
    tag_names = "colorspace", "color_primaries", "color_trc", "color_range"
    with av.open(input_path, "w") as container:
        stream = container.add_stream(
            "libx264", frame_rate, {"crf": "8"}, width=48, height=36, pix_fmt=pixel_format
        )
        for tag_name, value in zip(tag_names, color_tags, strict=True):
            setattr(stream.codec_context, tag_name, value)
        for frame in [*map(make_video_frame, frames[:4]), None]:  # None flushes the encoder
            container.mux(stream.encode(frame))
    resolve_clip(input_path, output_path, scale=3, **FAST_OPTIONS)

    with av.open(output_path) as container:
        output_frames = list(container.decode())
        assert container.streams.video[0].average_rate == frame_rate
    assert [frame.pts * frame.time_base * frame_rate for frame in output_frames] == [0, 1, 2, 3]
    assert tuple(getattr(output_frames[0], tag_name) for tag_name in tag_names) == color_tags
    assert output_frames[0].format.components[0].bits == av.VideoFormat(pixel_format).components[0].bits
    input_color, output_color = (
        next(open_burst(path).read([1])).get_values().mean((0, 1)) for path in (input_path, output_path)
    )
    assert output_color == pytest.approx(input_color, abs=0.006)


def test_10_bit_video_too_narrow_for_hevc_is_written_as_h264(frames, tmp_path):
    write_video(tmp_path / "a.mkv", convert_to_rgb(frames[:1]), pix_fmt="yuv420p10le")
    resolve_clip(tmp_path / "a.mkv", tmp_path / "b.mp4", roi=(0, 0, 16, 16), **FAST_OPTIONS)
    with av.open(tmp_path / "b.mp4") as container:
        assert container.streams.video[0].codec_context.name == "h264"
        assert [(frame.width, frame.format.name) for frame in container.decode()] == [(32, "yuv420p10le")]


def test_packed_video_can_be_written_as_video(frames, tmp_path):
    write_video(tmp_path / "a.mp4", convert_to_rgb(frames))
    pack(tmp_path / "a.mp4", tmp_path / "a.burst", keep=2)
    resolve_clip(tmp_path / "a.burst", tmp_path / "b.mp4", **FAST_OPTIONS)
    means = [frame.get_values().mean() for frame in open_burst(tmp_path / "b.mp4").read([0, 1])]
    assert means == pytest.approx([np.mean(frames) / 255] * 2, abs=0.03)


def test_variable_frame_timing_is_preserved(frames, tmp_path):
    write_video(tmp_path / "a.mp4", convert_to_rgb(frames), timestamps=[0, 1, 2, 6, 7])
    resolve_clip(tmp_path / "a.mp4", tmp_path / "b.mkv", frames="1:", **FAST_OPTIONS)
    with av.open(tmp_path / "b.mkv") as container:
        assert [frame.time * 25 for frame in container.decode()] == pytest.approx([0, 1, 5, 6])


@pytest.mark.parametrize("output_name", ["clip.mp4", "new/%d.png"])
def test_failure_after_the_first_frames_leaves_no_files(frames, tmp_path, output_name):
    def raise_at_third_frame(stage, fraction):
        if stage == "Frame 3 of 5":
            raise RuntimeError(stage)

    with pytest.raises(RuntimeError, match="Frame 3"):
        resolve_clip(frames, tmp_path / output_name, progress=raise_at_third_frame, **FAST_OPTIONS)
    assert list(tmp_path.iterdir()) == []


def test_sliding_window_decodes_each_frame_once_and_releases_it():
    decoded_indices, live_frames = [], weakref.WeakSet()

    class StubBurst:
        name = metadata = paths = None

        def __len__(self):
            return 200

        def read(self, frame_indices):
            for index in frame_indices:
                decoded_indices.append(index)
                live_frames.add(frame := Frame("", index, np.zeros((1, 1, 1))))
                yield frame

    window = SlidingWindow(StubBurst(), range(200), 5)
    for reference_index in range(200):
        window_indices = window.move_to(reference_index)
        assert [frame.index for frame in window.read(window_indices)] == list(window_indices)
        assert len(window_indices) == 5
        assert reference_index in window_indices
        assert len(live_frames) <= 7
    assert decoded_indices == list(range(200))


def write_video_with_beep(path, frames, audio_codec, start_seconds, beep_seconds):
    """Write `frames` one second apart from `start_seconds`, and a 1 kHz tone from `beep_seconds` later."""
    with av.open(path, "w") as container:
        video = container.add_stream("libx264", 1, width=frames[0].shape[1], height=frames[0].shape[0])
        audio = container.add_stream(audio_codec, 32000, layout="stereo")
        for index, pixels in enumerate(convert_to_rgb(frames)):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = start_seconds + index, Fraction(1)
            container.mux(video.encode(frame))
            times = index + np.arange(32000) / 32000
            tone = np.float32(0.5 * np.sin(2000 * np.pi * times) * (times >= beep_seconds))
            sound = av.AudioFrame.from_ndarray(np.array([tone, tone]), "fltp", "stereo")
            sound.sample_rate, sound.pts, sound.time_base = 32000, 32000 * frame.pts, Fraction(1, 32000)
            container.mux(audio.encode(sound))
        container.mux([*video.encode(), *audio.encode()])


@pytest.mark.parametrize(
    ("file_name", "audio_codec", "start_seconds"), [("a.mp4", "aac", 0), ("a.mkv", "pcm_s16le", 7)]
)
def test_video_keeps_the_audio_of_its_frames(frames, tmp_path, file_name, audio_codec, start_seconds):
    write_video_with_beep(tmp_path / file_name, frames, audio_codec, start_seconds, beep_seconds=2.75)
    resolve_clip(tmp_path / file_name, tmp_path / "b.mp4", frames="2:4", **FAST_OPTIONS)
    with av.open(tmp_path / "b.mp4") as container:
        samples = np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)])
        sample_rate = container.streams.audio[0].codec_context.rate
    assert len(samples) / sample_rate == pytest.approx(2, abs=0.03)
    assert np.argmax(np.abs(samples) > 0.25) / sample_rate == pytest.approx(0.75, abs=0.003)
    assert np.abs(np.fft.rfft(samples[sample_rate : 2 * sample_rate])).argmax() == 1000


def test_retimed_video_has_no_audio(frames, tmp_path):
    write_video_with_beep(tmp_path / "a.mp4", frames[:2], "aac", 0, 0)
    resolve_clip(tmp_path / "a.mp4", tmp_path / "b.mp4", fps=10, **FAST_OPTIONS)
    with av.open(tmp_path / "b.mp4") as container:
        assert [stream.type for stream in container.streams] == ["video"]


def test_still_scene_flickers_less_than_its_noisy_frames(tmp_path):
    scene = 0.2 + 0.6 * draw_chart((192, 144), grey=True)[20:92, :96]
    view = simulate_burst(scene, frames=1, noise=0).frames[0]
    noise_sigma, rng = 0.01, np.random.default_rng(0)
    noisy = [np.uint8(np.rint(255 * rng.normal(view, noise_sigma))) for _ in range(8)]
    resolve_clip(noisy, tmp_path / "%d.png", frames="2:6", window=5, threads=2)
    images = np.array([Image.open(tmp_path / f"{index}.png") for index in range(2, 6)]) / 255
    assert np.ptp(images.mean((1, 2))) < 0.1 * noise_sigma
    assert np.diff(images, axis=0).std() < 0.6 * np.sqrt(2) * noise_sigma
