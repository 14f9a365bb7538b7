"""The phone's merge through `PhoneShot`, on drawn scenes with a known answer."""

import av
import cv2
import numpy as np
import pytest
from scenes.synthetic import make_dead_leaves

from burstsharp import super_resolve
from burstsharp.capture.phone import PhoneShot
from burstsharp.simulation import simulate_burst

INTERIOR = np.s_[32:-32, 32:-32]


@pytest.fixture(scope="module")
def scene():
    return make_dead_leaves((448, 448))


@pytest.fixture(scope="module")
def handheld_frames(scene):
    """Twenty frames of 112x112, so that a tap covers the whole scene."""
    burst = simulate_burst(scene, frames=20, scale=4, shake=3, lighting=0.05, noise=2 / 255)
    return np.array(burst.quantize_frames())


def resolve_center(frames, reference=0):
    return PhoneShot(frames, reference=reference).tap(56, 56)


def compute_psnr(pixels, scene):
    return -10 * np.log10(np.square(pixels / 255 - scene)[INTERIOR].mean())


def test_twenty_frames_exceed_four_and_match_the_desktop_draft(scene, handheld_frames):
    region = resolve_center(handheld_frames)
    assert (region.frames, region.verdict) == (list(range(20)), "detail")
    assert region.resolution_gain > 1.5
    psnr = compute_psnr(region.after, scene)
    assert psnr > compute_psnr(resolve_center(handheld_frames[:4]).after, scene) + 1
    draft = super_resolve(list(handheld_frames), scale=4, reference=0, method="draft")
    assert psnr > compute_psnr(255 * draft.image, scene) - 0.3


def test_compressed_video_exceeds_its_reference(scene, handheld_frames, tmp_path):
    with av.open(tmp_path / "clip.mp4", "w") as container:
        stream = container.add_stream("libx264", 30, {"crf": "18", "threads": "1"}, width=112, height=112)
        for frame in handheld_frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())
    with av.open(tmp_path / "clip.mp4") as container:
        region = resolve_center([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])
    assert compute_psnr(region.after, scene) > compute_psnr(region.before, scene) + 1.5


@pytest.mark.parametrize(
    ("color", "reference"),
    [((60, 110, 190), 0), ((70, 125, 190), 4)],
    ids=["blue", "equal-green"],
)
def test_a_moving_disk_appears_once_where_the_reference_shows_it(scene, color, reference):
    """The background is near gray level 125, so the second disk differs from it in red and blue alone."""
    background = 0.49 + 0.25 * (scene - scene.mean())
    frames = np.array(simulate_burst(background, frames=8, scale=4, noise=3 / 255).quantize_frames())
    for frame_index, frame in enumerate(frames):
        cv2.circle(frame, (14 + 12 * frame_index, 56), 12, color, cv2.FILLED)
    region = resolve_center(frames, reference)
    rows, columns = (np.mgrid[:448, :448] + 0.5) / 4 - 0.5
    distances = np.hypot(columns - (14 + 12 * reference), rows - 56)
    after = cv2.blur(region.after.astype(np.float32), (8, 8))
    assert np.abs(after[distances < 9] - color).max() < 8
    errors = after - cv2.blur(255 * background, (8, 8))
    # A ghost with a tenth of the disk's opacity would add 12 levels.
    assert (errors[..., 2] - errors[..., 0])[distances > 16].max() < 10
    assert len(region.frames) == 8


def test_a_tripod_burst_is_only_denoised(scene):
    region = resolve_center(simulate_burst(scene, frames=8, scale=4, shake=0, noise=0.02).quantize_frames())
    assert (len(region.frames), region.verdict) == (8, "denoised")


def test_frames_interpolated_from_one_frame_have_no_detail(handheld_frames):
    """A codec's motion compensation gives such frames, which move but repeat the same aliasing."""
    shifts = np.random.default_rng(0).uniform(-2, 2, (9, 2))
    options = {"flags": cv2.INTER_LANCZOS4, "borderMode": cv2.BORDER_REFLECT}
    moved = [
        cv2.warpAffine(handheld_frames[0], np.c_[np.eye(2), shift], (112, 112), **options) for shift in shifts
    ]
    assert resolve_center([handheld_frames[0], *moved]).verdict == "denoised"


@pytest.mark.parametrize("copy_count", [1, 3])
def test_copies_of_one_frame_count_as_a_single_frame(scene, handheld_frames, copy_count):
    region = resolve_center([handheld_frames[0]] * copy_count)
    assert (region.verdict, region.resolution_gain) == ("single-frame", 1)
    box, _, before, after = region  # The released result has four fields.
    assert box == (0, 0, 112, 112)
    assert compute_psnr(after, scene) > compute_psnr(before, scene)
