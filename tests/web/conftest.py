"""Fixtures for the web tests: simulated bursts, a running server, an API client and browser pages."""

import re
import shlex
import shutil
import time
from threading import Event
from typing import NamedTuple

import cv2
import httpx
import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from web.clients import FRAME_SIZE, TIMEOUT_SECONDS, ApiClient, BrowserPage

from burstsharp import OpenedBurst
from burstsharp.cli import main
from burstsharp.simulation import draw_chart, simulate_burst
from burstsharp.simulation.recording import convert_srgb_to_camera_rgb, record_burst, write_video
from burstsharp.web import run_server

_BROWSER_EXECUTABLES = ("chromium", "chromium-browser", "google-chrome")


@pytest.fixture(scope="session")
def burst_directory(tmp_path_factory):
    """Return a directory with the subdirectories `png`, `dng` and `video`, each with eight 96x72 frames."""
    directory = tmp_path_factory.mktemp("bursts")
    chart = draw_chart((2 * FRAME_SIZE[0], 2 * FRAME_SIZE[1]))
    rgb_burst = simulate_burst(chart, frames=8, motion="shift")
    bayer_burst = simulate_burst(convert_srgb_to_camera_rgb(chart), frames=8, motion="shift", mosaic="RGGB")
    for file_format, burst in {"png": rgb_burst, "video": rgb_burst, "dng": bayer_burst}.items():
        (directory / file_format).mkdir()
        record_burst(burst, directory / file_format, file_format, {})
    return directory


@pytest.fixture
def video_path(burst_directory):
    return burst_directory / "video/burst.mp4"


@pytest.fixture(scope="session")
def approach_path(tmp_path_factory):
    """Return a video of six frames, in which frame k shows the chart magnified by 1 + k / 20 about (0, 0)."""
    chart, frames = draw_chart((4 * FRAME_SIZE[0], 4 * FRAME_SIZE[1])), []
    for frame_index in range(6):
        matrix = np.eye(2, 3) * (1 + frame_index / 20)
        magnified = cv2.warpAffine(chart, matrix, chart.shape[1::-1])
        frames.append(
            (255 * cv2.resize(magnified, FRAME_SIZE, interpolation=cv2.INTER_AREA)).astype(np.uint8)
        )
    path = tmp_path_factory.mktemp("approach") / "approach.mp4"
    write_video(path, frames, 0)
    return path


@pytest.fixture
def server():
    with run_server() as server:
        yield server


@pytest.fixture
def api(server):
    with httpx.Client(base_url=server.url, trust_env=False, timeout=TIMEOUT_SECONDS) as client:
        yield ApiClient(client)


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, _BROWSER_EXECUTABLES)), None)
    if path is None:
        pytest.skip(f"requires a browser: none of {', '.join(_BROWSER_EXECUTABLES)} is on the PATH")
    expect.set_options(timeout=TIMEOUT_SECONDS * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def open_tab(browser, server):
    """Return a function that opens tabs in one browser context. Teardown fails if a tab recorded errors."""
    tabs = []

    def open_tab(url=server.url, **context_options):
        context = tabs[0].page.context if tabs else browser.new_context(**context_options)
        context.set_default_timeout(TIMEOUT_SECONDS * 1000)
        tabs.append(BrowserPage(context.new_page(), url))
        return tabs[-1]

    yield open_tab
    tabs[0].page.context.close()
    assert [error for tab in tabs for error in tab.errors] == []


@pytest.fixture
def tab(open_tab):
    return open_tab()


class SolveEvents(NamedTuple):
    started: Event
    canceled: Event


@pytest.fixture
def run_displayed_command(tmp_path, monkeypatch):
    """Return a function that runs a command in a copy of a directory, and returns the output file's bytes."""

    def run_command(command, input_directory):
        working_directory = shutil.copytree(input_directory, tmp_path / "cwd", dirs_exist_ok=True)
        monkeypatch.chdir(working_directory)
        main([*shlex.split(command)[1:], "--quiet"])
        return (working_directory / re.search("--output=([^ ']+)", command)[1]).read_bytes()

    return run_command


@pytest.fixture
def stalled_solve(monkeypatch):
    """Make the first solve report 50% progress until it is canceled, and return its `SolveEvents`."""
    events, original_resolve = SolveEvents(Event(), Event()), OpenedBurst.resolve

    def stall_first_solve(burst, **options):
        if events.started.is_set():
            return original_resolve(burst, **options)
        events.started.set()
        try:
            while True:
                options["progress"]("Stalling", 0.5)
                time.sleep(0.01)
        finally:
            events.canceled.set()

    monkeypatch.setattr(OpenedBurst, "resolve", stall_first_solve)
    return events
