"""No entry point lets onnxruntime store a device identifier or upload events."""

import os
import subprocess
import sys

import pytest

# Installed in every Python process of a test. It blocks the import, so that a regression fails the test
# without ever starting onnxruntime's uploader, and it blocks Python's connections to other hosts.
SITECUSTOMIZE = """
import os, sys

def audit(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        value = os.environ.get("ORT_DISABLE_TELEMETRY")
        with open(os.environ["AUDIT_LOG"], "a") as log:
            print(f"import with {value}", file=log)
        if value != "1":
            raise RuntimeError("onnxruntime was imported with telemetry enabled")
    if event == "socket.connect" and isinstance(arguments[1], tuple) and arguments[1][0] != "127.0.0.1":
        with open(os.environ["AUDIT_LOG"], "a") as log:
            print(f"connect to {arguments[1]}", file=log)
        raise RuntimeError("connection to another host")

sys.addaudithook(audit)
"""
# The workers start before burstsharp is imported, so they do not inherit the variable from the client.
DASK_SCRIPT = """
from distributed import LocalCluster

scheduler_options = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
with LocalCluster(
    n_workers=1, threads_per_worker=1, host="127.0.0.1", scheduler_kwargs=scheduler_options
) as cluster:
    import burstsharp

    (outcome,) = burstsharp.resolve_batch("burst", "out", scheduler=cluster.scheduler_address)
    assert outcome.status == "done", outcome.reason
"""
ENTRY_POINTS = {
    "command": ["-m", "burstsharp", "burst"],
    "api": ["-c", "import burstsharp; burstsharp.super_resolve('burst')"],
    "batch": ["-m", "burstsharp", "batch", "burst", "-o", "out"],
    "dask": ["-c", DASK_SCRIPT],
}


@pytest.fixture
def run_python(tmp_path):
    """Return a function that runs Python with an empty home directory and ORT_DISABLE_TELEMETRY unset."""
    for name in ("home", "site"):
        (tmp_path / name).mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text(SITECUSTOMIZE)
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("ORT_", "XDG_"))}
    environment |= dict.fromkeys(("HOME", "USERPROFILE", "LOCALAPPDATA"), str(tmp_path / "home"))
    environment["AUDIT_LOG"] = str(tmp_path / "audit.log")
    search_path = [str(tmp_path / "site"), os.environ.get("PYTHONPATH")]
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, search_path))

    def run_python(*arguments, **variables):
        process = subprocess.run(
            [sys.executable, *arguments], cwd=tmp_path, env=environment | variables, capture_output=True
        )
        assert process.returncode == 0, process.stderr.decode()
        return process.stdout.decode().strip()

    return run_python


@pytest.mark.usefixtures("burst")
@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
def test_run_leaves_no_file_in_the_home_directory(run_python, tmp_path, entry_point):
    if entry_point == "dask":
        pytest.importorskip("distributed")
    run_python(*ENTRY_POINTS[entry_point])
    assert set((tmp_path / "audit.log").read_text().splitlines()) == {"import with 1"}
    assert list((tmp_path / "home").rglob("*")) == []


@pytest.mark.parametrize("value", ["0", ""])
def test_import_overrides_a_variable_that_enables_telemetry(run_python, value):
    script = "import os, burstsharp; print(os.environ['ORT_DISABLE_TELEMETRY'])"
    assert run_python("-c", script, ORT_DISABLE_TELEMETRY=value) == "1"


def test_events_are_disabled_if_onnxruntime_was_imported_first(run_python):
    script = (
        "import onnxruntime; assert callable(onnxruntime.disable_telemetry_events);"
        "onnxruntime.disable_telemetry_events = lambda: print('disabled'); import burstsharp"
    )
    assert run_python("-c", script, ORT_DISABLE_TELEMETRY="1") == "disabled"
