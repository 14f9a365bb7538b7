"""The default command: output naming, reports and usage errors."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

pytestmark = pytest.mark.usefixtures("burst")


def test_directory_resolves_better_than_bicubic_and_prints_a_summary(run_cli, burst):
    status, stdout, stderr = run_cli("burst", "--reference", "0")
    assert (status, stderr) == (0, "")
    assert "6 of 6 used" in stdout
    assert "burst-x2.png" in stdout

    def compute_mse(image):
        return np.mean((np.asarray(image) / 255 - burst.truth) ** 2)

    bicubic = Image.open("burst/0.png").resize((96, 72), Image.Resampling.BICUBIC)
    assert compute_mse(Image.open("burst-x2.png")) < 0.6 * compute_mse(bicubic)


def test_reported_command_reproduces_the_image(run_cli):
    options = shlex.split("--scale 1.5 --frames 1:6 --roi 4,2,40,30 --psf disk:0.8 --motion shift")
    report_options = "--report", "[1].json", "--report", "r.html"
    assert run_cli("burst", "-o", "first.png", *options, *report_options, "--quiet") == (0, "", "")
    report = json.loads(Path("[1].json").read_text())
    assert report["output"].items() >= {"path": "first.png", "width": 60, "height": 45}.items()
    assert report["inputs"][-1]["sha256"] in Path("r.html").read_text("utf-8")

    assert run_cli(*shlex.split(report["command"])[1:], "-o", "again.png").status == 0
    np.testing.assert_array_equal(Image.open("again.png"), Image.open("first.png"))


@pytest.mark.parametrize("inputs", [["."], ["0.png", "1.png", "2.png"]])
def test_default_output_is_not_written_among_the_frames(run_cli, monkeypatch, inputs):
    monkeypatch.chdir("burst")
    assert run_cli(*inputs, "--scale", "1").status == 0
    assert len(list(Path("sharpened").glob("*-x1.png"))) == 1
    assert "6 of 6 used" in run_cli(".", "-o", "../again.png").out


def test_float_frames_default_to_tiff_and_keep_their_units(run_cli, burst):
    tifffile.imwrite("stack.tif", 1000 * np.array(burst.frames))
    assert run_cli("stack.tif").status == 0
    assert tifffile.imread("stack-x2.tif").mean() == pytest.approx(1000 * burst.truth.mean(), rel=0.05)


def test_unreadable_file_name_is_escaped_and_reported_even_if_quiet(run_cli):
    Path("burst/[red]cut\x1b[2J\n.png").write_bytes(Path("burst/0.png").read_bytes()[:200])
    status, stdout, stderr = run_cli("burst", "-q")
    assert (status, stdout, len(stderr.splitlines())) == (0, "", 1)
    assert "[red]cut\\x1b[2J" in stderr


def test_force_replaces_an_output(run_cli, run_expecting_error):
    Path("out.png").write_text("existing")
    assert "--force" in run_expecting_error("burst", "-o", "out.png")
    assert run_cli("burst", "-o", "out.png", "--force").status == 0
    assert Image.open("out.png").size == (96, 72)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("", "no input"),
        ("''", "no input"),
        ("burst --reference 1.5", "whole number"),
        ("burst --sclae 2", "--scale"),
        ("burst --scale big", "big"),
        ("burst --scale 80", "80"),
        ("burst --method magic", "magic"),
        ("burst --roi 1,2", "1,2"),
        ("[bold]caf\udce9" + "x" * 200, "[bold]caf\\udce9" + "x" * 200),
        ("burst -o out.xyz", "out.xyz"),
        ("burst -o missing/out.png", "missing"),
        ("burst -o burst/0.png --force", "0.png"),
        ("burst --report r.txt", "r.txt"),
        ("burst --report missing/r.json", "missing"),
        ("burst --report r.json --report burst/../r.json --force", "r.json"),
    ],
    ids=lambda text: ascii(text[:40]),
)
def test_invalid_usage_is_rejected_in_one_line(run_expecting_error, arguments, expected_message):
    assert expected_message in run_expecting_error(*shlex.split(arguments))


def test_report_cannot_replace_an_input_through_a_symlink(run_expecting_error):
    Path("r.json").symlink_to("burst/0.png")
    assert "r.json" in run_expecting_error("burst", "--report", "r.json", "--force")


def test_unexpanded_wildcard_names_the_output_after_its_first_match(run_cli):
    assert "6 of 6 used" in run_cli("burst/*.png", "--method", "average").out
    assert run_cli("pack", "burst/*.png").status == 0
    assert {path.name for path in Path().iterdir()} == {"burst", "0-x2.png", "0.burst"}
