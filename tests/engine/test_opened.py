"""`OpenedBurst` returns the same results as `super_resolve`, and caches the decoded frames."""

import numpy as np
import pytest
from PIL import Image

from burstsharp import InputError, OpenedBurst, super_resolve
from burstsharp.formats.stills import StillBurst
from burstsharp.simulation import draw_chart, simulate_burst
from burstsharp.simulation.recording import convert_srgb_to_camera_rgb, record_burst, write_video

FAST_OPTIONS = {"method": "average", "roi": (8, 8, 24, 16)}
FRAME_BYTES = 64 * 48 * 3


@pytest.fixture(scope="module")
def frames():
    return simulate_burst(draw_chart((128, 96)), frames=8, motion="shift").quantize_frames()


@pytest.fixture
def raw_directory(tmp_path):
    chart = convert_srgb_to_camera_rgb(draw_chart((128, 96)))
    record_burst(simulate_burst(chart, frames=4, motion="shift", mosaic="RGGB"), tmp_path, "dng", {})
    return tmp_path


@pytest.fixture
def decoded_indices(monkeypatch):
    """A list that gains the frame index of each still that is decoded."""
    frame_indices, decode_frame = [], StillBurst._decode_frame

    def record_and_decode(burst, frame_index):
        frame_indices.append(frame_index)
        return decode_frame(burst, frame_index)

    monkeypatch.setattr(StillBurst, "_decode_frame", record_and_decode)
    return frame_indices


def assert_results_equal(actual, expected):
    np.testing.assert_array_equal(actual.image, expected.image)
    assert (actual.settings, actual.notes) == (expected.settings, expected.notes)


def test_result_is_independent_of_earlier_requests(frames):
    burst = OpenedBurst(frames)
    default_reference_index = burst.plan().reference
    for overrides in (
        {"method": "learned"},
        {"roi": None},
        {"exclude": [default_reference_index]},
        {"frames": "1:7:2"},
        {"reference": 5},
        {"mask": np.tri(48, 64, dtype=bool)},
        {"dark": np.full((48, 64, 3), 9, np.uint8)},
        {},
    ):
        options = FAST_OPTIONS | overrides
        assert_results_equal(burst.resolve(**options), super_resolve(frames, **options))


@pytest.mark.parametrize("memory_bytes", [None, 0])
def test_long_video_uses_the_same_frame_window_as_super_resolve(frames, tmp_path, memory_bytes, monkeypatch):
    monkeypatch.setattr("burstsharp.pipeline.frame_selection._WINDOW_LENGTH_RANGE", (5, 5))
    write_video(video_path := tmp_path / "clip.mp4", [*frames, *frames[::-1]], 16)
    burst = OpenedBurst(video_path, memory=memory_bytes)
    burst.preview(9)
    for reference_index in (None, 14):
        result = burst.resolve(**FAST_OPTIONS, reference=reference_index)
        assert_results_equal(result, super_resolve(video_path, **FAST_OPTIONS, reference=reference_index))
        plan = burst.plan(reference=reference_index)
        assert plan.reference == result.reference
        # A region is followed from the window around its reference.
        assert list(burst.plan(reference=plan.reference).frames) == [frame.number for frame in result.frames]


def test_decoding_and_reference_selection_run_once(frames, decoded_indices):
    burst, stages = OpenedBurst(frames), []
    burst.resolve(**FAST_OPTIONS)
    burst.resolve(**FAST_OPTIONS, progress=lambda stage, _: stages.append(stage))
    burst.preview(3)
    assert sorted(decoded_indices) == list(range(8))
    assert "Reading" not in stages


def test_full_cache_retains_the_frames_nearest_the_reference(frames, decoded_indices):
    burst = OpenedBurst(frames, memory=6.5 * FRAME_BYTES)
    burst.resolve(**FAST_OPTIONS, reference=0)
    decoded_indices.clear()
    burst.resolve(**FAST_OPTIONS, reference=0)
    assert (sorted(decoded_indices), burst.held_bytes) == ([6, 7], 6 * FRAME_BYTES)
    burst.limit_memory(0)
    assert burst.held_bytes == 0


def test_canceled_runs_do_not_affect_later_results(frames):
    burst = OpenedBurst(frames)
    for canceled_stage in ("Reading", "Registering", "Solving"):

        def cancel_run(stage, _, canceled_stage=canceled_stage):
            if stage == canceled_stage:
                raise TimeoutError

        with pytest.raises(TimeoutError):
            burst.resolve(**FAST_OPTIONS, progress=cancel_run)
    assert_results_equal(burst.resolve(**FAST_OPTIONS), super_resolve(frames, **FAST_OPTIONS))


def test_preview_equals_the_cropped_or_downsampled_frame(frames):
    burst = OpenedBurst(frames)
    np.testing.assert_array_equal(burst.preview(2, (5, 7, 20, 10)), frames[2][7:17, 5:25])
    np.testing.assert_allclose(burst.preview(2, shrink=4), Image.fromarray(frames[2]).reduce(4), atol=1)


def test_multichannel_preview_supports_any_downsampling_factor():
    frames = np.random.default_rng(0).integers(0, 256, (1, 49, 49, 6), np.uint8)
    preview = OpenedBurst(frames).preview(0, shrink=49)
    np.testing.assert_allclose(preview[0, 0], frames[0].mean((0, 1))[:3], atol=1)


@pytest.mark.parametrize("shrink", [1, 2, 4])
def test_concatenated_raw_preview_tiles_equal_the_full_preview(raw_directory, shrink):
    burst = OpenedBurst(raw_directory)
    tiles = [burst.preview(1, (x, 0, 16, 48), shrink) for x in range(0, 64, 16)]
    np.testing.assert_allclose(np.hstack(tiles), burst.preview(1, shrink=shrink), atol=1)


def test_invalid_requests_raise_errors_that_name_the_cause(raw_directory):
    (raw_directory / "frame-002.dng").write_bytes(b"corrupt")
    burst = OpenedBurst(raw_directory)
    for send_request, expected_message in (
        (lambda: burst.preview(4), "no frame 4"),
        (lambda: burst.preview(2), "frame-002.dng: "),
        (lambda: burst.preview(0, (60, 0, 8, 8)), "within 64x48"),
        (lambda: burst.preview(0, (0, 0, 8)), "whole numbers"),
        (lambda: burst.preview(0, shrink=1.5), "whole numbers"),
        (lambda: burst.plan(exclude="0:4"), "every frame"),
    ):
        with pytest.raises(InputError, match=expected_message):
            send_request()
