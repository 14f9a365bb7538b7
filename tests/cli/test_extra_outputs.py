"""`--compare`, `--save-aligned`, and the options that reach batches and clips."""

import hashlib
import json
import shlex
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image
from scenes.synthetic import make_dead_leaves

from burstsharp import super_resolve
from burstsharp.simulation import simulate_burst
from burstsharp.simulation.recording import write_video

pytestmark = pytest.mark.usefixtures("burst")
FAST_ARGUMENTS = "--method", "average", "--psf", "0.4", "--reference", "0"


def test_comparison_shows_the_enlarged_reference_and_the_result_under_labels(run_cli):
    assert run_cli("burst", "-o", "out.png", "--compare", "pair.png", *FAST_ARGUMENTS).status == 0
    pair = np.asarray(Image.open("pair.png").convert("L"))
    reference = cv2.resize(np.asarray(Image.open("burst/0.png")), (96, 72), interpolation=cv2.INTER_CUBIC)
    for half, expected in zip(
        np.hsplit(pair, 2), (reference, np.asarray(Image.open("out.png"))), strict=True
    ):
        errors = cv2.matchTemplate(half, expected, cv2.TM_SQDIFF)
        assert errors.min() < 0.1 * expected.size
        assert half[: errors.argmin() // errors.shape[1]].max() == 255


def test_aligned_frames_match_the_reference_and_replace_only_earlier_ones(run_cli, run_expecting_error):
    command = "burst", "-o", "out.png", "--save-aligned", "burst", *FAST_ARGUMENTS
    assert run_cli(*command).status == 0
    reference = np.asarray(Image.open("burst/0.png"), float)
    np.testing.assert_array_equal(Image.open("burst/aligned-0000.png"), reference)
    for index in range(1, 6):
        aligned, original = (
            np.std((Image.open(name) - reference)[4:-4, 4:-4])
            for name in (f"burst/aligned-{index:04d}.png", f"burst/{index}.png")
        )
        assert aligned < 0.6 * original

    assert "aligned-0000.png: it already exists" in run_expecting_error(*command[:2], "new.png", *command[3:])
    shutil.copy("burst/0.png", "burst/aligned-notes.txt")
    assert "3 of 3 used" in run_cli(*command, "--force", "--frames", "0:3").out
    assert sorted(path.stem[8:] for path in Path("burst").glob("aligned-*")) == [
        "0000",
        "0001",
        "0002",
        "notes",
    ]


def test_aligned_frames_include_local_motion():
    def build_warp(amplitude):
        return [lambda points: points + amplitude * np.sin(points[..., ::-1] / 9)]

    warps = [build_warp(amplitude) for amplitude in (0, 0.9, -0.8, 0.5)]
    frames = simulate_burst(make_dead_leaves((144, 128), grey=True), warps=warps, psf=0.6).frames
    errors = {}
    for motion in ("local", "homography"):
        settings = {"method": "average", "psf": 0.6, "reference": 0, "roi": (6, 5, 60, 52), "threads": 1}
        result = super_resolve(frames, motion=motion, extras=["aligned"], **settings)
        errors[motion] = np.std(result.aligned_frames[1].render()[..., 0] - result.before)
    assert errors["local"] < 0.6 * errors["homography"]


def test_report_has_the_output_hash_and_each_video_frames_coding(run_cli, burst):
    write_video(Path("clip.mp4"), [np.dstack([frame] * 3) for frame in burst.quantize_frames()], crf=30)
    arguments = "-o", "out.png", "--exclude", "4", "--report", "r.json", "--report", "r.html"
    assert run_cli("clip.mp4", *arguments, *FAST_ARGUMENTS).status == 0
    report, html = json.loads(Path("r.json").read_text()), Path("r.html").read_text("utf-8")
    assert report["output"]["sha256"] == hashlib.sha256(Path("out.png").read_bytes()).hexdigest()
    assert report["versions"]["numpy"] == np.__version__
    assert all(
        text in html for text in (report["output"]["sha256"], report["models"]["learned.onnx"], "<td>I</td>")
    )
    times, picture_types, quantizers = (
        [frame[key] for frame in report["frames"]] for key in ("time", "picture_type", "quantizer")
    )
    assert times == pytest.approx(np.arange(6) * times[1]) and times[1] > 0
    assert (picture_types[0], set(picture_types[1:]) - set("PB")) == ("I", set())
    assert all(20 < 4 + 6 * np.log2(quantizer) < 45 for quantizer in quantizers)


def test_batch_writes_the_same_outputs_and_a_report_that_verifies(run_cli):
    shutil.copytree("burst", "card/plate")
    options = (
        *shlex.split("--rectify 6,4,40,6,42,30,4,32 --aspect 3:2 --denoise 2 --bit-depth 32"),
        *FAST_ARGUMENTS,
    )
    batch_options = shlex.split("--compare --save-aligned --report json --jobs 1")
    assert run_cli("batch", "card", "-o", "out", *options, *batch_options).status == 0
    assert run_cli("burst", "-o", "expected.tif", *options).status == 0
    np.testing.assert_array_equal(tifffile.imread("out/plate-x2.tif"), tifffile.imread("expected.tif"))
    assert len(list(Path("out/plate-x2-aligned").iterdir())) == 6
    assert run_cli("verify", "out/plate-x2.json").status == 0
    Path("out/plate-x2-compare.png").write_text("edited")
    status, stdout, _ = run_cli("verify", "out/plate-x2.json")
    assert (status, "plate-x2-compare.png has changed" in stdout) == (1, True)


def test_batch_reports_a_map_without_its_image_before_the_run(run_cli):
    shutil.copytree("burst", "card/stars")
    Path("out").mkdir()
    Path("out/stars-x2-weights.tif").write_text("earlier")
    status, _, stderr = run_cli("batch", "card", "-o", "out", "--save-weights")
    assert (status, "stars-x2-weights.tif: it already exists, without its image" in stderr) == (1, True)


def test_clip_frames_are_rectified_and_have_the_bit_depth(run_cli):
    options = shlex.split(
        "--rectify 6,4,40,6,42,30,4,32 --aspect 1 --sharpness 2 --bit-depth 16 --method average"
    )
    assert run_cli("burst", "-o", "out/%d.tif", "--frames", "2:3", "--psf", "0.4", *options).status == 0
    assert run_cli("burst", "-o", "expected.tif", "--reference", "2", "--psf", "0.4", *options).status == 0
    frame, expected = tifffile.imread("out/2.tif"), tifffile.imread("expected.tif")
    assert (frame.dtype, frame.shape) == (np.uint16, (76, 76))
    assert np.abs(frame / 65535 - expected / 65535).mean() < 0.01


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("burst --compare pair.fits", "pair.fits"),
        ("burst --compare burst/0.png --force", "one of the inputs"),
        ("burst -o out.png --compare out.png", "two outputs"),
        ("burst -o aligned-0001.png --save-aligned .", "two outputs"),
        ("burst --save-aligned burst/0.png", "cannot write there"),
        ("burst -o out.mp4 --compare pair.png", "--compare"),
        ("burst -o out/%d.png --save-aligned aligned", "--save-aligned"),
        ("burst -o out.mp4 --bit-depth 16", "--bit-depth"),
        ("burst -o out.jpg --bit-depth 16", "--bit-depth 16"),
        ("burst --sharpness 1,5", "write 1.5"),
        ("burst --rectify 6,4 40,6 42,30 4,32", "write 6,4,40,6,42,30,4,32"),
        ("batch . -o out --keep 20% --save-aligned", "--keep 20%"),
        ("batch . -o out --format png --bit-depth 32", "--bit-depth 32"),
        ("batch . -o out --rectify 6,4,40,6,42,30,4,32 --roi 0,0,9,9", "--roi"),
    ],
)
def test_invalid_output_is_rejected_before_the_run(run_expecting_error, arguments, expected_message):
    assert expected_message in run_expecting_error(*shlex.split(arguments))
