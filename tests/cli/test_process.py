"""Behavior that needs a subprocess: imports, terminal output and signals."""

import os
import signal
import subprocess
import sys
from importlib.metadata import version

import pytest

COMMAND = sys.executable, "-m", "burstsharp"
SHOW_CURSOR = b"\x1b[?25h"  # The DECTCEM escape sequence.


def test_help_imports_no_numerical_library():
    process = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "--help"], capture_output=True
    )
    assert process.returncode == 0
    assert b"--scale" in process.stdout
    module_names = {line.split(b"|")[-1].strip() for line in process.stderr.splitlines()}
    assert b"cyclopts" in module_names
    assert not module_names & {b"numpy", b"numba", b"cv2", b"av", b"PIL"}


def test_version_prints_the_installed_version(run_cli):
    assert run_cli("--version") == (0, version("burstsharp") + "\n", "")


def test_text_outside_the_terminal_encoding_is_escaped(tmp_path):
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    process = subprocess.run(
        [*COMMAND, "--scale", "写真"], capture_output=True, env=environment, cwd=tmp_path
    )
    assert process.returncode == 2
    assert rb"\u5199\u771f" in process.stderr


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_terminal_shows_progress_and_sigint_leaves_no_file(tmp_path):
    controller_fd, terminal_fd = os.openpty()
    with subprocess.Popen(
        [*COMMAND, "demo"],
        stderr=terminal_fd,
        cwd=tmp_path,
        env=os.environ | {"TERM": "xterm"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # Background jobs ignore it.
    ) as process:
        os.close(terminal_fd)
        output = b""
        while b"left" not in output or SHOW_CURSOR not in output:
            output += os.read(controller_fd, 4096) or pytest.fail("the run ended without a progress bar")
        process.send_signal(signal.SIGINT)
    os.close(controller_fd)
    assert process.returncode == -signal.SIGINT
    assert list(tmp_path.iterdir()) == []
