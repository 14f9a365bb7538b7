"""SIGINT during a batch or a clip, and the compilation notice of a first run."""

import os
import signal
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs process groups")


@pytest.mark.parametrize("arguments", [("burst", "-o", "out/clip.mp4"), ("batch", ".", "-o", "out")])
def test_first_run_logs_compilation_and_sigint_removes_partial_output(burst, tmp_path, arguments):
    with subprocess.Popen(
        [sys.executable, "-m", "burstsharp", *arguments],
        stderr=subprocess.PIPE,
        cwd=tmp_path,
        env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / ".cache")},
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # Background jobs ignore it.
    ) as process:
        assert b"Compiling" in process.stderr.readline()
        assert list((tmp_path / "out").iterdir())
        os.killpg(process.pid, signal.SIGINT)
        # Every worker inherits this pipe, so end-of-file means that all processes have exited.
        assert process.stderr.read() == b""
    assert process.returncode == -signal.SIGINT
    assert not (tmp_path / "out").exists()
