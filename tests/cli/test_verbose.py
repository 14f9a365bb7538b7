"""`--verbose` prints the package's DEBUG records on standard error."""

import logging
import re
import shutil
import subprocess
import sys

import pytest

import burstsharp


@pytest.mark.usefixtures("burst")
@pytest.mark.parametrize(
    ("function_name", "arguments"),
    [
        ("super_resolve", ["burst", "--method", "average"]),
        ("resolve_clip", ["burst", "-o", "clip.mp4", "--method", "average", "--frames", "0:2"]),
        ("pack", ["pack", "burst"]),
    ],
)
def test_debug_records_are_printed_once_and_only_if_verbose(run_cli, monkeypatch, function_name, arguments):
    function = getattr(burstsharp, function_name)

    def log_and_call(*args, **kwargs):
        logging.getLogger("burstsharp.pipeline").debug("Read %s in 0.1 s", "[red]a\x1b.png")
        return function(*args, **kwargs)

    monkeypatch.setattr(burstsharp, function_name, log_and_call)
    status, stdout, stderr = run_cli(*arguments, "--verbose")
    assert status == 0
    assert stderr.splitlines().count("Read [red]a\\x1b.png in 0.1 s") == 1
    assert "[red]" not in stdout
    status, _, stderr = run_cli(*arguments, "--force")
    assert (status, stderr) == (0, "")


@pytest.mark.usefixtures("burst")
def test_batch_prints_the_stage_durations_of_every_worker(tmp_path):
    for burst_name in ("first", "second"):
        shutil.copytree(tmp_path / "burst", tmp_path / "card" / burst_name)
    arguments = "batch", "card", "-o", "out", "--method", "average", "--jobs", "2", "--verbose"
    process = subprocess.run(
        [sys.executable, "-m", "burstsharp", *arguments],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=True,
    )
    stage_names = re.findall(r"^(.+): \d+\.\d+ s$", process.stderr, re.MULTILINE)
    assert stage_names
    assert stage_names.count(stage_names[0]) == 2
