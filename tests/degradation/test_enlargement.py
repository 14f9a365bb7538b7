"""Detection of enlarged exports, the recovery of their native samples, and the coordinates of the result."""

from functools import cache

import cv2
import numpy as np
import pytest
from degradation.decoding import read_frames
from formats.files import write_video
from PIL import Image
from scenes.synthetic import BurstSimulator, apply_homography, compute_psnr, make_dead_leaves

from burstsharp import InputError, Zoom, pack, resolve_clip, super_resolve
from burstsharp.degradation.enlargement import detect_enlargement, fit_enlargement
from burstsharp.pipeline.inputs import InputOptions, open_inputs

NEAREST, BILINEAR, BICUBIC, LANCZOS = (
    Image.Resampling[name] for name in ("NEAREST", "BILINEAR", "BICUBIC", "LANCZOS")
)
NATIVE_SIZE = 64, 48


@cache
def render_burst():
    """Return the simulator, the views at 4 times the native size, and 8 gray native frames."""
    simulator = BurstSimulator(NATIVE_SIZE, scale=4, count=8)
    views = simulator.render_views(simulator.make_scene(grey=True))
    return simulator, views, simulator.render_frames(views)


def enlarge_frames(ratio, kernel=BICUBIC):
    size = tuple(np.rint(np.multiply(NATIVE_SIZE, ratio)).astype(int).tolist())
    return [np.array(Image.fromarray(frame).resize(size, kernel)) for frame in render_burst()[2]]


def compress_jpeg(frame, quality):
    return cv2.imdecode(
        cv2.imencode(".jpg", frame, (cv2.IMWRITE_JPEG_QUALITY, quality))[1], cv2.IMREAD_UNCHANGED
    )


@pytest.mark.parametrize(
    ("ratio", "kernel", "expected_name"),
    [
        (2, BILINEAR, "bilinear"),
        (2, BICUBIC, "bicubic"),
        (1.25, LANCZOS, "Lanczos"),
        (1.5, NEAREST, "nearest"),
        (2.6875, NEAREST, "nearest"),
        (4, NEAREST, "nearest"),
        (7.5, BICUBIC, "bicubic"),
        ((3, 1.875), LANCZOS, "Lanczos"),
        ((1, 2), NEAREST, "nearest"),
    ],
)
def test_native_samples_are_recovered(ratio, kernel, expected_name):
    frames = read_frames(enlarge_frames(ratio, kernel)[:4])
    enlargement = detect_enlargement(frames)
    assert expected_name in enlargement.finding.description
    recovered = enlargement.convert_frame(frames[0])
    np.testing.assert_allclose(recovered.pitch, np.broadcast_to(ratio, 2), rtol=1e-3)
    assert np.abs(recovered.pixels[..., 0] - render_burst()[2][0].astype(int))[2:-2, 2:-2].mean() < 0.3


@pytest.mark.parametrize("kernel", [NEAREST, BICUBIC])
def test_cropped_frames_keep_the_positions_of_their_samples(kernel):
    frames = read_frames([frame[4:-3, 7:] for frame in enlarge_frames(2.25, kernel)[:4]])
    recovered = detect_enlargement(frames).convert_frame(frames[0])
    first_indices = (np.add(recovered.origin, (7, 4)) + 0.5) / 2.25 - 0.5
    np.testing.assert_allclose(first_indices, (3, 2), atol=0.15)
    height, width = recovered.pixels.shape[:2]
    expected = render_burst()[2][0][2 : 2 + height, 3 : 3 + width].astype(int)
    assert np.abs(recovered.pixels[..., 0] - expected)[2:-2, 2:-2].mean() < 0.5


def test_enlargement_is_detected_after_lossy_coding(tmp_path):
    enlarged = enlarge_frames(3)
    path = write_video(
        tmp_path / "clip.mp4", [np.dstack([frame] * 3) for frame in enlarged], options={"crf": "23"}
    )
    for frames in (read_frames(path)[3:7], read_frames([compress_jpeg(enlarged[0], 80)])):
        recovered = detect_enlargement(frames).convert_frame(frames[0])
        np.testing.assert_allclose(recovered.pitch, 3, rtol=0.005)
        np.testing.assert_allclose(recovered.origin, 1, atol=0.2 * 3)


@pytest.mark.parametrize(
    "degrade",
    [
        pytest.param(lambda frame: frame, id="sharp"),
        pytest.param(lambda frame: cv2.GaussianBlur(frame, (0, 0), 3), id="soft"),
        pytest.param(lambda frame: compress_jpeg(frame, 10), id="blocky"),
        pytest.param(lambda frame: compress_jpeg(cv2.GaussianBlur(frame, (0, 0), 1.2), 50), id="soft-blocky"),
        pytest.param(lambda frame: cv2.resize(frame, None, fx=0.7, fy=0.7), id="reduced"),
        pytest.param(
            lambda frame: frame // 4 + np.uint8(90 + 80 * np.sin(np.arange(192) / 1.3)), id="grating"
        ),
        pytest.param(np.zeros_like, id="blank"),
    ],
)
def test_native_frames_have_no_enlargement(degrade):
    scene = np.uint8(255 * make_dead_leaves((210, 160), seed=3, grey=True))
    frames = [degrade(scene[shift : shift + 144, shift : shift + 192].copy()) for shift in (0, 3, 9, 14)]
    assert detect_enlargement(read_frames(frames)) is None


def test_forced_ratio_applies_without_evidence_and_rejects_tiny_frames():
    frames = read_frames([np.full((48, 60), 80, np.uint8)])
    assert np.array_equal(
        fit_enlargement(frames, 3.0).convert_frame(frames[0]).pixels, np.full((16, 20, 1), 80)
    )
    with pytest.raises(InputError, match="--native-scale 7"):
        fit_enlargement(frames, 7.0)


def test_mask_is_in_the_pixels_of_the_file():
    mask = np.zeros((144, 192), np.uint8)
    mask[30:60, 90:120] = 1
    inputs = open_inputs(enlarge_frames(3), InputOptions(reference=0, mask=mask))
    valid = next(inputs.loader.read([5])).valid
    assert not valid[10:20, 30:40].any()
    assert np.count_nonzero(~valid) < 14 * 14


def test_result_equals_that_of_native_frames_in_the_coordinates_of_the_file():
    simulator, views, native_frames = render_burst()
    frames = [frame[3:, 1:] for frame in enlarge_frames(2, LANCZOS)]
    options = {"reference": 0, "method": "draft"}
    result = super_resolve(frames, roi=(21, 10, 71, 60), **options)
    truth = views[0][2 * 13 : 2 * 73, 2 * 22 : 2 * 93]
    native = super_resolve(native_frames, scale=4, **options).image[2 * 13 : 2 * 73, 2 * 22 : 2 * 93]
    assert compute_psnr(result.image, truth) > compute_psnr(native, truth) - 0.5
    assert [finding.kind for finding in result.findings] == ["enlargement"]
    assert result.verdict == "detail"
    assert (result.region, result.metadata.size, result.coverage.shape) == (
        (21, 10, 71, 60),
        (127, 93),
        (60, 71),
    )
    assert result.settings["roi"] == "21,10,71,60"
    np.testing.assert_allclose(result.before, frames[0][10:70, 21:92] / 255, atol=1e-6)
    shift = apply_homography(result.frames[3].homography, (55, 40)) - (55, 40)
    np.testing.assert_allclose(shift, simulator.shifts[3] / 2, atol=0.2)


def test_zoom_pack_and_clip_use_the_native_samples(tmp_path):
    frames, truth = enlarge_frames(2)[:5], render_burst()[1][0]
    box, in_box = (33, 21, 50, 41), np.s_[42:124, 66:166]
    min_psnr = compute_psnr(cv2.resize(frames[0], None, fx=2, fy=2)[in_box] / 255, truth[in_box]) + 2
    assert compute_psnr(Zoom(frames, reference=0, method="draft")(box), truth[in_box]) > min_psnr

    assert pack(frames, tmp_path / "a.burst", reference=0, keep=5).findings[0].kind == "enlargement"
    result = super_resolve(tmp_path / "a.burst", roi=box, method="draft")
    assert result.before.shape == (41, 50)
    assert compute_psnr(result.image, truth[in_box]) > min_psnr

    clip = resolve_clip(frames, tmp_path / "%d.png", frames="0:1", roi=box, method="draft")
    assert clip.findings[0].kind == "enlargement"
    assert compute_psnr(np.array(Image.open(tmp_path / "0.png")) / 255, truth[in_box]) > min_psnr
