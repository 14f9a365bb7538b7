"""The `burstsharp serve` command: its output, its signal handling and its usage errors."""

import os
import signal
import socket
import subprocess
import sys

import httpx
import pytest
from web.clients import TIMEOUT_SECONDS, ApiClient

from burstsharp.cli import main


@pytest.mark.skipif(os.name != "posix", reason="requires POSIX signals")
@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_serve_prints_url_opens_browser_and_cleans_up_on_signal(tmp_path, video_path, signal_name):
    temporary_directory, browser_url_pipe = tmp_path / "tmp", tmp_path / "browser-url"
    temporary_directory.mkdir()
    os.mkfifo(browser_url_pipe)
    environment = {
        "TMPDIR": str(temporary_directory),
        "COLUMNS": "20",  # The URL must not be wrapped.
        "BROWSER": f"sh -c 'echo %s > {browser_url_pipe}'",
    }
    stop_signal = getattr(signal, signal_name)
    with subprocess.Popen(
        [sys.executable, "-m", "burstsharp", "serve", video_path.parent],
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | environment,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    ) as process:
        try:
            url = process.stdout.readline().strip()
            with httpx.Client(base_url=url, trust_env=False, timeout=TIMEOUT_SECONDS) as client:
                assert client.get(browser_url_pipe.read_text().strip(), follow_redirects=True).url == url
                api = ApiClient(client)
                session_url = api.create_session(source_type="command-line")
                assert api.run_job(session_url, "open")["result"]["frame_count"] == 8
                api.upload_file(api.create_session(), "secret.png", b"data")
            assert list(temporary_directory.glob("burstsharp-*/**/secret.png"))
        finally:
            process.send_signal(stop_signal)
        assert process.stdout.read() == ""
    assert process.returncode == -stop_signal
    assert not list(temporary_directory.glob("burstsharp-*"))
    assert video_path.exists()


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["missing.mp4"], "missing.mp4: "),
        (["--port", "70000"], "--port 70000: not a valid port"),
        (["--port", "{occupied_port}"], "cannot listen on this address"),
        (["--max-upload", "0"], "--max-upload 0: out of range"),
    ],
)
def test_usage_error_prints_one_line_and_exits_with_status_2(capsys, arguments, expected_text):
    original_handler = signal.getsignal(signal.SIGINT)
    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.raises(SystemExit) as exit_info:
        port = listener.getsockname()[1]
        main(["serve", "--no-open", *(argument.format(occupied_port=port) for argument in arguments)])
    stdout, stderr = capsys.readouterr()
    assert (exit_info.value.code, stdout, len(stderr.splitlines())) == (2, "", 1)
    assert expected_text in stderr
    assert signal.getsignal(signal.SIGINT) is original_handler


def test_missing_dependency_error_names_the_web_extra(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "fastapi", None)
    with pytest.raises(SystemExit):
        main(["serve"])
    assert "[web]" in capsys.readouterr().err
