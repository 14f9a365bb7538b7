"""Recognition of a Bayer mosaic that is stored as gray."""

from functools import cache

import cv2
import numpy as np
import pytest
from degradation.decoding import read_frames
from PIL import Image
from scenes.synthetic import BurstSimulator, compute_psnr

from burstsharp import InputError, pack, resolve_clip, super_resolve
from burstsharp.degradation.mosaic import detect_mosaic

LUMINANCE_WEIGHTS = np.array([0.25, 0.5, 0.25])


@cache
def render_burst():
    """Return the views and 8 RGB frames of a scene without white balance."""
    simulator = BurstSimulator((64, 64), count=8)
    views = simulator.render_views(simulator.make_scene() * np.float32([0.55, 1, 0.7]))
    return views, simulator.render_frames(views)


def sample_mosaics(pattern):
    y, x = np.indices((64, 64))
    color_indices = np.array(["RGB".index(letter) for letter in pattern])[2 * (y % 2) + x % 2]
    return [frame[y, x, color_indices] for frame in render_burst()[1]]


@pytest.mark.parametrize("pattern", ["RGGB", "BGGR", "GRBG", "GBRG"])
@pytest.mark.parametrize("frame_count", [1, 4])
def test_mosaic_is_recognized_up_to_red_and_blue(pattern, frame_count):
    mosaic = detect_mosaic(read_frames(sample_mosaics(pattern)[:frame_count]))
    assert set(mosaic.alternatives) == {pattern, pattern.translate(str.maketrans("RB", "BR"))}
    assert f"--cfa {pattern}" in mosaic.finding.description


@pytest.mark.parametrize("period_lr", [2.0, 2.03, 2.2, 4.0])
@pytest.mark.parametrize("shape", ["checkerboard", "grid", "stripes"])
def test_fine_pattern_in_a_gray_scene_is_no_mosaic(shape, period_lr):
    y, x = np.indices((64, 64))
    frames = []
    for frame, (dx, dy) in zip(render_burst()[1], [(0, 0), (0.3, 0.1), (0.2, 0.7), (1.1, 0.4)], strict=False):
        across, down = np.cos(2 * np.pi * np.array([x + dx, y + dy]) / period_lr)
        texture = {"checkerboard": across * down, "grid": (across + down) / 2, "stripes": across}[shape]
        frames.append(np.uint8(frame[..., 1] * (0.7 + 0.3 * texture)))
    assert detect_mosaic(read_frames(frames)) is None


def test_gray_and_blank_frames_are_no_mosaic():
    assert detect_mosaic(read_frames([frame[..., 1] for frame in render_burst()[1][:4]])) is None
    assert detect_mosaic(read_frames([np.zeros((64, 64), np.uint8)])) is None


def test_result_is_luminance_until_the_pattern_is_named(tmp_path):
    mosaics, (views, frames) = sample_mosaics("GBRG"), render_burst()
    bicubic = cv2.resize(frames[0], None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC) / 255
    gray = super_resolve(mosaics, reference=0)
    assert [finding.kind for finding in gray.findings] == ["mosaic"]
    assert (gray.before.shape, gray.metadata.channels) == ((64, 64), 1)
    luminance = views[0] @ LUMINANCE_WEIGHTS
    assert compute_psnr(gray.image, luminance) > compute_psnr(bicubic @ LUMINANCE_WEIGHTS, luminance) + 1

    pack(mosaics, tmp_path / "a.burst", reference=0, keep=8)
    super_resolve(tmp_path / "a.burst", cfa="GBRG").save(tmp_path / "color.png")
    color = np.array(Image.open(tmp_path / "color.png")) / 255
    assert compute_psnr(color, views[0]) > compute_psnr(bicubic, views[0])


def test_named_pattern_gives_a_color_clip_from_equal_channels_or_gray(tmp_path):
    for name, mosaics in (
        ("gray", sample_mosaics("RGGB")),
        ("rgb", np.stack([sample_mosaics("RGGB")] * 3, 3)),
    ):
        resolve_clip(mosaics[:2], tmp_path / f"{name}%d.png", frames="0:1", cfa="rggb", method="draft")
        mean_color = np.array(Image.open(tmp_path / f"{name}0.png")).mean((0, 1))
        np.testing.assert_allclose(mean_color, render_burst()[1][0].mean((0, 1)), rtol=0.05)


def test_pattern_is_rejected_for_color_frames():
    with pytest.raises(InputError, match="--cfa RGGB"):
        super_resolve(render_burst()[1], cfa="rggb")
