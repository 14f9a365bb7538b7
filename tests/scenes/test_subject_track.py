"""`roi` in a video: the extent of the track, the views that are merged, and subjects that leave."""

import numpy as np
import pytest
from formats.files import write_video
from scenes.synthetic import BurstSimulator, apply_homography, compute_psnr

from burstsharp import OpenedBurst, super_resolve
from burstsharp.formats.video.clip import VideoBurst
from burstsharp.frames import Frame
from burstsharp.geometry import Box, make_translation
from burstsharp.pipeline.subject_track import select_views
from burstsharp.registration.registered_frame import RegisteredFrame

WINDOW_LENGTH, ROI = 12, (32, 32, 32, 32)
FAST_OPTIONS = {"method": "average", "roi": ROI}
ZOOMS = 2.8 ** np.linspace(1, 0, 48)
ABSENT_REASON = "the subject is hidden or has left"


@pytest.fixture(autouse=True)
def shorten_window(monkeypatch):
    monkeypatch.setattr("burstsharp.pipeline.frame_selection._WINDOW_LENGTH_RANGE", (WINDOW_LENGTH,) * 2)


def write_gray_video(path, frames):
    return write_video(path, [np.dstack([frame] * 3) for frame in frames], options={"qp": "0"})


def list_used_indices(result):
    return [report.number for report in result.frames if report.used]


@pytest.fixture(scope="module")
def receding_clip(tmp_path_factory):
    """Return a video whose scene shrinks by `ZOOMS` about its center, and the last frame's true region."""
    simulator = BurstSimulator((96, 96), scale=2, noise=0.02)
    scene = simulator.make_scene(grey=True)
    views = [simulator.render_rotated_view(scene, 0, zoom) for zoom in ZOOMS]
    path = write_gray_video(tmp_path_factory.mktemp("clip") / "clip.mp4", simulator.render_frames(views))
    return path, views[-1][64:128, 64:128]


def test_nearest_views_are_merged_from_beyond_the_window(receding_clip):
    path, truth = receding_clip
    result = super_resolve(path, roi=ROI, reference=47)
    *view_indices, _ = list_used_indices(result)
    assert len(view_indices) == WINDOW_LENGTH - 1
    assert max(view_indices) < 20
    assert result.notes[0].startswith("Followed the region through frames 0:48")
    assert int(result.notes[1].split("frame ")[1].split(",")[0]) < 6
    windowed = super_resolve(path, roi=ROI, reference=47, frames="36:48")
    assert compute_psnr(result.image, truth) > compute_psnr(windowed.image, truth) + 1
    for index in view_indices:
        for corner in np.array([[-12, -12], [12, -12], [12, 12], [-12, 12]]):
            mapped = apply_homography(result.frames[index].homography, 47.5 + ZOOMS[index] * corner)
            assert np.abs(mapped - 47.5 - corner).max() < 0.15


@pytest.mark.parametrize("reference_index", [None, 40])
def test_settings_and_opened_burst_repeat_the_run(receding_clip, reference_index):
    path, _ = receding_clip
    result = super_resolve(path, **FAST_OPTIONS, reference=reference_index)
    for repeated in (
        super_resolve(path, **result.settings),
        OpenedBurst(path).resolve(**FAST_OPTIONS, reference=reference_index),
    ):
        np.testing.assert_array_equal(repeated.image, result.image)
        assert (repeated.settings, repeated.notes) == (result.settings, result.notes)


def test_track_is_bounded(receding_clip, monkeypatch):
    monkeypatch.setattr("burstsharp.pipeline.inputs.MAX_TRACK_RADIUS", 20)
    assert super_resolve(receding_clip[0], **FAST_OPTIONS, reference=47).frames[0].number == 27


def test_static_region_decodes_only_the_window(tmp_path, monkeypatch):
    simulator = BurstSimulator((96, 96), count=60, shake=1, noise=0.02)
    frames = simulator.render_frames(simulator.render_views(simulator.make_scene(grey=True)))
    path, requested_indices, read = write_gray_video(tmp_path / "clip.mp4", frames), [], VideoBurst.read

    def record_and_read(burst, frame_indices):
        requested_indices.extend(frame_indices)
        return read(burst, frame_indices)

    monkeypatch.setattr(VideoBurst, "read", record_and_read)
    result = super_resolve(path, **FAST_OPTIONS, reference=30)
    assert sorted(requested_indices) == list_used_indices(result) == list(range(24, 36))


def render_subject_frames(is_present, is_textured=True):
    """Render a shaking background, with a subject in the middle of `ROI` in the frames that `is_present`."""
    simulator = BurstSimulator((96, 96), count=len(is_present), shake=1)
    background = simulator.make_scene(grey=True)
    scene, center = background.copy(), np.s_[98:142, 98:142]
    scene[center] = simulator.make_scene(5, grey=True)[center] if is_textured else 0.9
    return simulator.render_frames(
        [
            simulator.render_view(scene if has_subject else background, *shift)
            for has_subject, shift in zip(is_present, simulator.shifts, strict=True)
        ]
    )


@pytest.mark.parametrize("is_textured", [True, False])
def test_frames_that_match_only_the_background_are_rejected(is_textured):
    frames = render_subject_frames([True] * 4 + [False] * 4, is_textured)
    assert list_used_indices(super_resolve(frames, **FAST_OPTIONS, reference=0)) == [0, 1, 2, 3]


def test_consensus_keeps_the_frames_without_the_subject():
    frames = render_subject_frames([True] + [False] * 5)
    result = super_resolve(frames, method="average", roi=(28, 28, 40, 40), reference=0, merge="consensus")
    assert all(report.homography is not None for report in result.frames)


def test_track_bridges_a_short_occlusion_and_ends_at_a_long_absence(tmp_path, monkeypatch):
    monkeypatch.setattr("burstsharp.pipeline.frame_selection._WINDOW_LENGTH_RANGE", (30, 30))
    monkeypatch.setattr("burstsharp.pipeline.subject_track._MAX_LOST_FRAME_COUNT", 4)
    frames = render_subject_frames([flag == "1" for flag in "111001100000111"])
    result = super_resolve(write_gray_video(tmp_path / "clip.mp4", frames), **FAST_OPTIONS, reference=0)
    assert list_used_indices(result) == [0, 1, 2, 5, 6]
    assert [report.reason for report in result.frames[7:]] == [ABSENT_REASON] * 4
    assert result.notes[0].startswith("Followed the region through frames 0:7")


def test_selection_prefers_fine_quantization_and_spreads_the_phases():
    def build_view(shift, quantizer_step=0.1, sharpness=1.0):
        frame = Frame("", 0, np.zeros((1, 1, 1)), quantizer_step=quantizer_step)
        return RegisteredFrame(frame, make_translation(shift, shift), sharpness=sharpness)

    views = [
        build_view(0),
        build_view(1),
        build_view(0.5, 0.4),
        build_view(0.5, sharpness=0.5),
        build_view(0.5),
    ]
    assert select_views(views, Box(*ROI), 2) == [views[0], views[4]]


def test_poor_match_is_dropped_only_at_another_magnification():
    frame = Frame("", 0, np.zeros((1, 1, 1)))
    noisy, distant = (RegisteredFrame(frame, np.diag([size, size, 1]), match_score=0.4) for size in (1, 1.5))
    views = [RegisteredFrame(frame, match_score=0.9) for _ in range(8)]
    assert select_views([*views, noisy, distant], Box(*ROI), 30) == [*views, noisy]


def test_frames_after_the_subject_has_left_the_view_are_not_used(tmp_path):
    simulator = BurstSimulator((224, 64), count=24)
    road = np.full((128, 1000), 0.5, np.float32)
    road[84:88] = 0.9
    scene = road.copy()
    scene[36:84, 660:720] = simulator.make_scene(grey=True)[:48, :60]
    frames = simulator.render_frames([simulator.render_view(scene, 24.3 * index, 0) for index in range(24)])
    path = write_gray_video(tmp_path / "clip.mp4", frames)
    result = super_resolve(path, method="average", roi=(187, 12, 37, 36), reference=0, frames="0:24")
    assert set(range(15)) <= set(list_used_indices(result)) <= set(range(19))
