"""The `burstsharp batch` command."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

FAST_ARGUMENTS = "--method", "average", "--psf", "0.4", "--scale", "3"


def test_batch_continues_after_a_failure_and_skips_finished_bursts_on_rerun(run_cli, burst):
    shutil.copytree("burst", "card/trip/[bold]1.50")
    shutil.copytree("burst", "card/007")
    shutil.copy("burst/0.png", "card/single.png")
    Path("card/007/9.png").write_bytes(b"truncated")
    Path("card/bad.mp4").write_bytes(b"truncated")
    command = "batch", "card", "-o", "card/out", *FAST_ARGUMENTS

    status, stdout, stderr = run_cli(*command, "--report", "json", "--jobs", "1")
    assert status == 1
    assert [line.split()[:5] for line in stdout.splitlines()[2:4]] == [
        ["007", "done", "6", "of", "7"],
        [str(Path("trip/[bold]1.50")), "done", "6", "of", "6"],
    ]
    assert "2 done, 0 skipped, 1 failed" in stdout
    assert "single.png" in stdout
    assert "bad failed" in stderr
    assert "007: 9.png" in stderr
    assert {path.name for path in Path("card/out").iterdir()} == {
        ".burstsharp.jsonl",
        "007-x3.png",
        "007-x3.json",
        "trip",
    }
    assert json.loads(Path("card/out/007-x3.json").read_text())["method"] == "average"
    run_cli("burst", "-o", "expected.png", *FAST_ARGUMENTS)
    assert np.array_equal(Image.open("card/out/trip/[bold]1.50-x3.png"), Image.open("expected.png"))

    Path("card/bad.mp4").unlink()
    Path("card/out/007-x3.png").write_bytes(b"edited")
    status, stdout, _ = run_cli(*command)
    assert (status, Path("card/out/007-x3.png").read_bytes()) == (0, b"edited")
    assert "0 done, 2 skipped, 0 failed" in stdout
    assert run_cli(*command, "--force", "--jobs", "1", "-q")[:2] == (0, "")
    assert Image.open("card/out/007-x3.png").size == (144, 108)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["missing", "-o", "out"], "missing: No such"),
        (["-o", "out"], "missing or empty"),
        (["burst", "missing", "-o", "out"], "missing: No such"),
        (["", "-o", "out"], "empty"),
        (["burst", "-o", "burst"], "is the input directory"),
        (["burst", "-o", "burst/0.png"], "cannot write there"),
        (["burst", "-o", "out", "--scale", "20"], "--scale 20"),
        (["burst", "-o", "out", "--format", "gif"], "--format gif"),
        (["burst", "-o", "new/out", "--format", "png", "--bayer"], "--format png: --bayer"),
        (["burst", "-o", "out", "--roi", "1,2,3"], "--roi 1,2,3"),
        (["burst", "-o", "out", "--exclude", "x"], "--exclude x"),
        (["burst", "-o", "out", "--frames", "10-20"], "--frames 10-20"),
        (["burst", "-o", "out", "--mask", "m" * 300], "too long"),
        (["burst", "-o", "out", "--jobs", "0"], "--jobs 0"),
        (["burst", "-o", "out", "--gap", "nan"], "--gap nan"),
        (["burst", "-o", "out", "--dark", "none.png"], "--dark none.png"),
        (["burst", "-o", "out", "--scheduler", ""], "address is empty"),
    ],
)
def test_option_invalid_for_every_burst_is_rejected_once(
    run_expecting_error, burst, arguments, expected_message
):
    assert expected_message in run_expecting_error("batch", "--method", "average", *arguments)


def test_directory_without_bursts_is_rejected(run_expecting_error):
    assert "contains no burst" in run_expecting_error("batch", ".", "-o", "out")
