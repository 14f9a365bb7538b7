"""Which frames are used or rejected, the reported reasons, and the verdict on the burst."""

import tracemalloc

import cv2
import numpy as np
from formats.files import write_video
from scenes.synthetic import BurstSimulator, compute_psnr, compute_psnr_gain

from burstsharp import super_resolve

# The PSNR change from adding motion-blurred frames to the sharp ones. For `learned` it is near zero.
MIN_GAIN_DB = {"joint": 0, "learned": -0.15}


def apply_motion_blur(view, length_hr, is_vertical=False):
    return cv2.blur(view, (1, length_hr) if is_vertical else (length_hr, 1))


def blur_all_but_first(views, length_hr):
    """Return the views with alternately horizontal and vertical motion blur on all but view 0."""
    return [
        views[0],
        *(apply_motion_blur(view, length_hr, index % 2) for index, view in enumerate(views[1:])),
    ]


def test_unusable_frames_are_rejected_with_their_reasons(resolve):
    simulator = BurstSimulator(count=12)
    views = simulator.render_views(simulator.make_scene(grey=True))
    views[3], views[5] = 0 * views[3], cv2.GaussianBlur(views[5], (0, 0), 6)
    views[7] = simulator.render_view(simulator.make_scene(9, grey=True), 0, 0)
    frames = simulator.render_frames(views)
    frames[9] = frames[8]
    result = resolve(frames)
    assert {report.number: report.reason for report in result.frames if not report.used} == {
        3: "blank",
        5: "blurred",
        7: "does not match the reference",
        9: "a duplicate of frame 8",
    }
    assert compute_psnr_gain(result, views[0]) > 4


def test_selected_reference_is_sharp_and_central():
    simulator = BurstSimulator(count=7, shake=1)
    simulator.shifts[4] = 36, 0
    views = simulator.render_views(simulator.make_scene(grey=True, margin=40))
    views = [view if index in (2, 4) else apply_motion_blur(view, 5) for index, view in enumerate(views)]
    assert super_resolve(simulator.render_frames(views), method="average").reference == 2


def test_motion_blur_is_modeled_per_frame(resolve):
    simulator = BurstSimulator((80, 80), count=8)
    views = simulator.render_views(simulator.make_scene(grey=True))
    frames = simulator.render_frames(
        [apply_motion_blur(view, 7, index % 2) if index >= 4 else view for index, view in enumerate(views)]
    )
    result = resolve(frames, psf="pixel:0.4")  # two estimates would differ by more than the frames add
    assert ["shake" in report.reason for report in result.frames] == [False] * 4 + [True] * 4
    sharp_frames_psnr = compute_psnr(resolve(frames[:4], psf="pixel:0.4").image, views[0])
    assert compute_psnr(result.image, views[0]) > sharp_frames_psnr + MIN_GAIN_DB[result.method]


def test_frames_with_different_exposures_are_all_used(resolve):
    simulator = BurstSimulator()
    views = simulator.render_views(simulator.make_scene())
    gains = [1, 0.55, 1.5, 0.8, 1.25] * 2
    result = resolve(
        simulator.render_frames([view * gain for view, gain in zip(views, gains, strict=True)]),
        psf="pixel:0.4",
    )
    assert all(report.used for report in result.frames)
    assert compute_psnr_gain(result, views[0]) > 4


def test_verdict_distinguishes_handheld_static_and_single_frame_input():
    handheld, tripod = BurstSimulator(), BurstSimulator(shake=0, noise=0.03)
    scene = handheld.make_scene(grey=True)
    frames = handheld.render_frames(handheld.render_views(scene))
    assert super_resolve(frames).verdict == "detail"
    assert super_resolve(frames[:1]).verdict == "single-frame"
    static_result = super_resolve(tripod.render_frames(tripod.render_views(scene)))
    assert static_result.verdict == "denoised"
    assert "tripod" in static_result.advice
    unrelated_frames = handheld.render_frames(
        [handheld.render_view(handheld.make_scene(seed, grey=True), 0, 0) for seed in range(4)]
    )
    assert super_resolve(unrelated_frames).verdict == "single-frame"


def test_long_motion_blur_triggers_retake_advice():
    simulator = BurstSimulator(count=6)
    views = simulator.render_views(simulator.make_scene(grey=True))
    result = super_resolve(simulator.render_frames(blur_all_but_first(views, 19)), reference=0)
    assert "Retake" in result.advice
    assert compute_psnr_gain(result, views[0]) > 0


def test_blurred_majority_does_not_degrade_a_sharp_reference(resolve):
    simulator = BurstSimulator(count=8)
    views = simulator.render_views(simulator.make_scene(grey=True))
    frames = simulator.render_frames(blur_all_but_first(views, 7))
    result, single_frame_psnr = resolve(frames), compute_psnr(resolve(frames[:1]).image, views[0])
    assert compute_psnr(result.image, views[0]) > single_frame_psnr + MIN_GAIN_DB[result.method]


def test_duplicate_video_frames_are_used_once(tmp_path):
    simulator = BurstSimulator(count=6)
    frames = simulator.render_frames(simulator.render_views(simulator.make_scene()))
    duplicated_frames = [frame for frame in frames for _ in range(2)]
    video_path = write_video(tmp_path / "clip.mp4", duplicated_frames, options={"crf": "16", "g": "3"})
    result = super_resolve(video_path, reference=0, method="average")
    assert [report.used for report in result.frames] == [True, False] * 6


def test_roi_of_a_long_video_uses_30_frames_and_bounded_memory(tmp_path):
    width, height = 960, 720
    texture = np.rint(255 * BurstSimulator((300, 240)).make_scene(margin=0)).astype(np.uint8)
    scene = np.tile(texture, (2, 2, 1))
    frames = [np.ascontiguousarray(scene[index % 7 :, index:][:height, :width]) for index in range(70)]
    video_path = write_video(tmp_path / "clip.mp4", frames, options={"preset": "ultrafast"})
    options = {"reference": 40, "roi": (400, 300, 32, 24), "method": "average", "threads": 1}
    super_resolve(video_path, frames="40:42", **options)  # keeps imports and compilation out of the peak
    tracemalloc.start()
    result = super_resolve(video_path, **options)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.notes[0] == "Followed the region through frames 25:55; --frames chooses others."
    assert sum(report.used for report in result.frames) == 30
    assert peak_bytes < 0.7 * 30 * width * height * 3
