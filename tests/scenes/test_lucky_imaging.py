"""Lucky imaging on simulated turbulence, and on planted blur, shifts and damage."""

import struct
import tracemalloc

import cv2
import numpy as np
import pytest
from formats.files import write_video
from scenes.synthetic import make_dead_leaves

from burstsharp import InputError, OpenedBurst, Zoom, resolve_clip, super_resolve
from burstsharp.simulation.turbulence import Turbulence


def measure_psnr(image, truth, border=12):
    if image.shape != truth.shape:
        image = cv2.resize(image, truth.shape[1::-1], interpolation=cv2.INTER_CUBIC)
    return -10 * np.log10(np.square(image - truth)[border:-border, border:-border].mean())


def make_scene(side, grey=True):
    """Return dead leaves of twice the usual size, so that a seeing disk does not hide them."""
    scene = make_dead_leaves((side // 2, side // 2), grey=grey).astype(np.float32)
    return cv2.resize(scene, (side, side), interpolation=cv2.INTER_CUBIC)


def shift_frames(images, rng, max_shift=3.0):
    """Shift all images but the first at random, and add noise. Return them and the (x, y) shifts."""
    shifts = np.vstack([(0, 0), rng.uniform(-max_shift, max_shift, (len(images) - 1, 2))])
    frames = [
        cv2.warpAffine(
            image,
            np.c_[np.eye(2), shift],
            image.shape[1::-1],
            flags=cv2.INTER_LANCZOS4,
            borderMode=cv2.BORDER_REFLECT,
        )
        + 0.005 * rng.standard_normal(image.shape, np.float32)
        for image, shift in zip(images, shifts, strict=True)
    ]
    return frames, shifts


def write_ser(path, frames, color_id=0):
    height, width = frames[0].shape
    header = struct.pack("<14s7I136x", b"LUCAM-RECORDER", 0, color_id, 0, width, height, 8, len(frames))
    path.write_bytes(header + np.rint(np.clip(frames, 0, 1) * 255).astype(np.uint8).tobytes())
    return path


def test_turbulence_is_averaged_out_in_the_mean_geometry():
    scene = make_scene(144)
    frames = [frame.image for frame in Turbulence().iter_frames(scene, 2, 150)]

    result = super_resolve(frames, keep="20%", threads=1)

    baselines = [measure_psnr(image, scene) for image in (*frames, np.mean(frames, 0))]
    assert measure_psnr(result.image, scene) > max(baselines) + 2
    assert "mean geometry" in result.notes[-1]
    np.testing.assert_array_equal(result.before, frames[result.reference])
    assert [frame.number for frame in result.frames] == list(range(150))
    assert sum(frame.weight for frame in result.frames) == pytest.approx(30, rel=0.03)
    assert result.effective_frame_count == pytest.approx(30, rel=0.2)
    assert result.settings["keep"] == "20%"


def test_each_part_takes_its_own_sharpest_frames_in_the_geometry_of_a_rigid_reference():
    scene = cv2.GaussianBlur(make_scene(128), (0, 0), 0.7)
    blurred, ramp = (
        cv2.GaussianBlur(scene, (0, 0), 2),
        np.clip(np.arange(128, dtype=np.float32) / 16 - 3.5, 0, 1),
    )
    images = [scene + share * (blurred - scene) for share in (ramp, 1 - ramp, 0.8, 0.9) * 6]
    frames, shifts = shift_frames(images, np.random.default_rng(0))
    frames[7], frames[11] = frames[3], np.rot90(frames[11]).copy()

    result, unselected = (
        super_resolve(frames, keep=keep, method="drizzle", scale=1, reference=0, exclude=[15], threads=1)
        for keep in ("25%", "100%")
    )

    for part in (np.s_[:, :56], np.s_[:, 72:]):
        psnr, unselected_psnr = (
            measure_psnr(each.image[part], scene[part], 6) for each in (result, unselected)
        )
        assert psnr > unselected_psnr + 2.5
    assert "mean geometry" not in result.notes[-1]
    np.testing.assert_allclose(-result.frames[4].homography[:2, 2], shifts[4], atol=0.15)
    reasons = [result.frames[index].reason for index in (7, 11, 15)]
    assert [reason.split()[1] for reason in reasons] == ["duplicate", "not", "on"]


def test_bayer_video_gives_color_for_a_region(tmp_path):
    scene = cv2.GaussianBlur(make_scene(128, grey=False), (0, 0), 1)
    frames, _ = shift_frames([scene] * 32, np.random.default_rng(0), max_shift=9)
    colors = np.tile([[0, 1], [1, 2]], (64, 64))[..., None]
    path = write_ser(
        tmp_path / "a.ser", [np.take_along_axis(frame, colors, 2)[..., 0] for frame in frames], 8
    )

    result = super_resolve(path, keep="50%", method="draft", scale=1, reference=0, roi=(21, 33, 72, 64))

    assert measure_psnr(result.image, scene[33:97, 21:93], 2) > 35


def test_memory_does_not_hold_the_frames(tmp_path):
    frames, _ = shift_frames([make_scene(128)] * 48, np.random.default_rng(0))
    path, peaks = write_ser(tmp_path / "a.ser", frames), []

    def record_memory(stage, _):
        if stage == "Stacking":
            peaks[-1] = max(peaks[-1], tracemalloc.get_traced_memory()[0])
        elif peaks[-1]:
            raise InterruptedError

    for count in (16, 48):
        peaks.append(0)
        tracemalloc.start()
        with pytest.raises(InterruptedError):
            super_resolve(
                path, keep="50%", frames=range(count), reference=0, threads=1, progress=record_memory
            )
        tracemalloc.stop()

    assert (peaks[1] - peaks[0]) / (48 - 16) < 128 * 128 * 0.6


def test_clips_and_zoom_refuse_a_share(tmp_path):
    with pytest.raises(InputError, match="--keep 20%"):
        resolve_clip("no-such-directory", tmp_path / "a.mp4", keep="20%")
    with pytest.raises(InputError, match="--keep 20%"):
        Zoom("no-such-directory", keep="20%")


def test_opened_video_gives_lucky_imaging_all_frames(tmp_path):
    frame = np.rint(255 * make_scene(48, grey=False).clip(0, 1)).astype(np.uint8)
    path = write_video(tmp_path / "long.mp4", [frame] * 130)
    result = OpenedBurst(path).resolve(keep="10%", method="average", psf=0.5, threads=1)
    assert len(result.frames) == 130
