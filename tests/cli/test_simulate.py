"""The `burstsharp simulate` command."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
import rawpy
from PIL import Image

from burstsharp.simulation import draw_chart


@pytest.fixture(autouse=True)
def chart(tmp_path):
    pixels = np.rint(draw_chart((128, 96)) * 255).astype(np.uint8)
    Image.fromarray(pixels).save(tmp_path / "chart.png")
    return pixels


@pytest.mark.parametrize("file_format", ["png", "jpeg", "dng", "video"])
def test_simulated_burst_resolves_to_its_ground_truth_motion_and_size(run_cli, file_format):
    assert (
        run_cli("simulate", "chart.png", "--format", file_format, "--frames", "5", "--motion", "shift").status
        == 0
    )
    options = "--reference", "0", "--report", "r.json", "-q"
    assert run_cli("chart-burst", *options, "-o", "out.png") == (0, "", "")

    actual, expected = (
        np.array([frame["homography"] for frame in json.loads(Path(name).read_text())["frames"]])
        for name in ("r.json", "chart-burst/answer/motion.json")
    )
    np.testing.assert_allclose(actual @ [32, 24, 1], expected @ [32, 24, 1], atol=0.3)
    assert Image.open("out.png").size == Image.open("chart-burst/answer/truth.png").size


def test_ground_truth_equals_the_input_image(run_cli, chart):
    run_cli("simulate", "chart.png", "--frames", "1", "--psf", "disk:1.2")
    truth = cv2.imread("chart-burst/answer/truth.png", cv2.IMREAD_UNCHANGED)[..., ::-1]
    np.testing.assert_array_equal(truth, chart.astype(np.uint16) * 257)
    settings = json.loads(Path("chart-burst/answer/motion.json").read_text())
    assert (settings["psf_shape"], settings["psf"]) == ("disk", 1.2)


def test_libraw_and_ffmpeg_decode_the_input_color(run_cli):
    Image.new("RGB", (96, 96), (200, 120, 60)).save("orange.png")
    run_cli("simulate", "orange.png", "--format", "dng", "--frames", "1", "-o", "raw")
    with rawpy.imread("raw/frame-000.dng") as raw:
        developed = raw.postprocess(use_camera_wb=True, no_auto_bright=True, gamma=(2.4, 12.92))
    np.testing.assert_allclose(developed.mean((0, 1)), (200, 120, 60), atol=3)

    run_cli("simulate", "orange.png", "--format", "video", "--frames", "2", "-o", "clip")
    _, decoded = cv2.VideoCapture("clip/burst.mp4").read()
    np.testing.assert_allclose(decoded.mean((0, 1))[::-1], (200, 120, 60), atol=4)


def test_force_replaces_only_a_previously_simulated_burst(run_cli, run_expecting_error):
    run_cli("simulate", "chart.png", "--frames", "3", "-o", "b")
    assert "--force" in run_expecting_error("simulate", "chart.png", "-o", "b")
    assert "input" in run_expecting_error("simulate", "b/answer/truth.png", "-o", "b", "--force")

    assert (
        run_cli("simulate", "chart.png", "--frames", "1", "--format", "jpeg", "-o", "b", "--force").status
        == 0
    )
    assert sorted(path.name for path in Path("b").iterdir()) == ["answer", "frame-000.jpg"]

    Path("b/answer/notes.txt").write_text("existing")
    assert "other files" in run_expecting_error("simulate", "chart.png", "-o", "b", "--force")


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("missing.png", "missing.png"),
        ("chart.png --psf wide", "wide"),
        ("chart.png --scale 0", "scale 0"),
        ("chart.png --format gif", "gif"),
        ("chart.png -o chart.png --force", "chart.png"),
        ("chart.png -o . --force", "current"),
        ("chart.png -o missing/b", "missing"),
    ],
)
def test_invalid_usage_is_rejected_in_one_line(run_expecting_error, arguments, expected_message):
    assert expected_message in run_expecting_error("simulate", *arguments.split())
