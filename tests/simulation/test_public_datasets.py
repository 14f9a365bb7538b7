"""The degradations, metrics and directory layouts of benchmarks/public_datasets.py."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

datasets = SimpleNamespace(
    **runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "public_datasets.py"))
)


@pytest.mark.parametrize("degradation", ["bi", "bd"])
def test_reduction_is_centered_on_each_block(degradation):
    ramp = np.broadcast_to(np.arange(64, dtype=np.float32)[:, None] * 4 / 255, (16, 64, 3))
    reduced = datasets.degrade_frame(np.ascontiguousarray(ramp), degradation)
    np.testing.assert_array_equal(reduced[1, 2:-2, 0], 4 * (4 * np.arange(2, 14) + 1.5))


def test_luma_psnr_uses_the_studio_range():
    psnr = datasets.compute_luma_psnr(np.full((4, 4, 3), 0.6), np.full((4, 4, 3), 0.5))
    assert psnr == pytest.approx(20 * np.log10(255 / 21.9))


def test_corrected_psnr_ignores_shift_bias_and_clouds():
    rng = np.random.default_rng(0)
    scene = rng.random((96, 96))
    image = np.roll(scene, (2, -3), (0, 1)) + 0.2 + rng.normal(0, 0.01, scene.shape)
    clear_mask = rng.random(scene.shape) > 0.2
    psnr = datasets.compute_corrected_psnr(image, np.where(clear_mask, scene, 1), clear_mask)
    assert psnr == pytest.approx(40, abs=0.3)


def test_both_layouts_are_scored(tmp_path):
    scene = cv2.GaussianBlur(np.random.default_rng(0).random((120, 120)), (0, 0), 1.5)
    scene = (scene - scene.min()) / np.ptp(scene)
    clip_directory, scene_directory = tmp_path / "vid4" / "city", tmp_path / "probav" / "RED" / "imgset0000"
    for directory in (clip_directory, scene_directory):
        directory.mkdir(parents=True)
    for index, (y, x) in enumerate(np.ndindex(3, 3)):
        view = scene[y : y + 96, x : x + 96]
        cv2.imwrite(clip_directory / f"{index}.png", np.uint8(255 * view))
        cv2.imwrite(
            scene_directory / f"LR00{index}.png", np.uint16(65535 * view.reshape(32, 3, 32, 3).mean((1, 3)))
        )
        cv2.imwrite(scene_directory / f"QM00{index}.png", np.full((32, 32), 255, np.uint8))
    cv2.imwrite(scene_directory / "HR.png", np.uint16(65535 * scene[:96, :96]))
    cv2.imwrite(scene_directory / "SM.png", np.full((96, 96), 255, np.uint8))
    (clip_score,) = datasets.score_vid4(tmp_path / "vid4", "bd", None, "joint")
    (scene_score,) = datasets.score_probav(tmp_path / "probav", True, "joint")
    assert (clip_score.name, scene_score.name) == ("city", "imgset0000")
    assert clip_score.burstsharp > clip_score.bicubic + 2
    assert scene_score.burstsharp > scene_score.bicubic + 1
