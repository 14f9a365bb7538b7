"""Fixtures that run the command line in this process, in a temporary directory."""

import logging
from typing import NamedTuple

import pytest
from PIL import Image

from burstsharp.cli import main
from burstsharp.simulation import draw_chart, simulate_burst


class CommandResult(NamedTuple):
    """A command's exit status, standard output and standard error."""

    status: int
    out: str
    err: str


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    """Return a function that runs the command line in `tmp_path` and returns a `CommandResult`."""
    monkeypatch.chdir(tmp_path)
    # Whichever test compiles the kernels first would otherwise get that notice on standard error.
    monkeypatch.setattr(logging.getLogger("burstsharp"), "disabled", True)

    def run_command(*arguments):
        try:
            main(arguments)
        except SystemExit as system_exit:
            return CommandResult(system_exit.code, *capsys.readouterr())
        return CommandResult(0, *capsys.readouterr())

    return run_command


@pytest.fixture
def run_expecting_error(run_cli, tmp_path):
    """Return a function that runs an invalid command and returns its error message.

    The function asserts exit status 2, one line on standard error, and no changed file.
    """

    def read_directory_contents():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    def run_invalid_command(*arguments):
        expected_contents = read_directory_contents()
        status, stdout, stderr = run_cli(*arguments)
        assert (status, stdout, len(stderr.splitlines())) == (2, "", 1)
        assert read_directory_contents() == expected_contents
        return stderr

    return run_invalid_command


@pytest.fixture
def burst(tmp_path):
    """Write six gray 48x36 frames to `tmp_path / "burst"`, and return the simulated burst."""
    simulated = simulate_burst(draw_chart((192, 144), grey=True)[20:92, :96], frames=6, motion="shift")
    (tmp_path / "burst").mkdir()
    for frame_index, frame in enumerate(simulated.quantize_frames()):
        Image.fromarray(frame).save(tmp_path / "burst" / f"{frame_index}.png")
    return simulated
