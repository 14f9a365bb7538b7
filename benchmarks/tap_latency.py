"""Measure the latency of `burstsharp serve` from a click to the displayed image, in Chromium.

    python benchmarks/tap_latency.py [--taps 5] [CASE...]

Requires the `dev` extra and Chromium. Latencies are medians, measured after the frames are decoded.
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from playwright.sync_api import sync_playwright

from burstsharp.simulation import draw_chart, simulate_burst
from burstsharp.simulation.recording import write_video
from burstsharp.web import run_server


class Case(NamedTuple):
    """A simulated burst: the frames' (width, height), their count and the file extension."""

    frame_size: tuple[int, int]
    frame_count: int
    extension: str


CASES = {
    "small": Case((160, 120), 8, "png"),
    "demo": Case((160, 120), 24, "png"),
    "hd": Case((1920, 1080), 30, "mp4"),
    "12mp": Case((4000, 3000), 8, "jpg"),
    "48mp": Case((8000, 6000), 8, "jpg"),
}
TIMEOUT_MS = 300_000
# Sets `window.latenciesMs` to a promise of the times from the next click until the reference crop, the draft
# and the result are drawn. The crop is an ImageBitmap; the draft and the result are image elements.
INSTALL_TIMER_SCRIPT = """() => { window.latenciesMs = new Promise((resolve) => {
    let clickTime, cropMs, draftMs;
    addEventListener("pointerup", (event) => (clickTime = event.timeStamp), { once: true });
    const context = document.getElementById("comparison-canvas").getContext("2d");
    context.drawImage = (image, ...destination) => {
        CanvasRenderingContext2D.prototype.drawImage.call(context, image, ...destination);
        if (clickTime === undefined) return;
        const elapsedMs = performance.now() - clickTime;
        const isDone = document.getElementById("result").dataset.state === "done";
        if (image instanceof ImageBitmap || isDone) cropMs ??= elapsedMs;
        if (image instanceof HTMLImageElement) draftMs ??= elapsedMs;
        if (isDone) resolve([cropMs, draftMs, elapsedMs]);
    };
}) }"""


def write_case_burst(directory, case):
    """Write a handheld 160x120 burst of the test chart, centered on a smooth static background."""
    background = np.random.default_rng(0).integers(0, 256, (30, 40, 3), np.uint8)
    background = cv2.resize(background, case.frame_size, interpolation=cv2.INTER_CUBIC)
    left, top = case.frame_size[0] // 2 - 80, case.frame_size[1] // 2 - 60
    frames = []
    for chart in simulate_burst(draw_chart((640, 480)), frames=case.frame_count, scale=4).quantize_frames():
        frames.append(background.copy())
        frames[-1][top : top + 120, left : left + 160] = chart
    if case.extension == "mp4":
        write_video(directory / "clip.mp4", frames, 16)
    else:
        for frame_index, frame in enumerate(frames):
            cv2.imwrite(str(directory / f"{frame_index}.{case.extension}"), frame[..., ::-1])


def measure_latency(browser, directory, tap_count):
    """Open the burst in `directory`, and click the center of the frame `tap_count` times after one warm-up.

    Returns:
        The seconds to open the burst; the resolved box; and the median seconds of the reference crop, the
        draft, the result, and the result's solve alone.
    """
    with run_server([directory]) as server:
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.set_default_timeout(TIMEOUT_MS)
        start_time = time.perf_counter()
        page.goto(server.url)
        page.wait_for_selector("#film-strip img[src]")
        open_seconds = time.perf_counter() - start_time
        samples = []
        for _ in range(tap_count + 1):
            page.evaluate(INSTALL_TIMER_SCRIPT)
            page.click("#frame-canvas")
            latencies_seconds = np.array(page.evaluate("latenciesMs")) / 1000
            result = next(iter(server.store.sessions.values())).cached_result.result
            samples.append([*latencies_seconds, result.seconds])
        page.close()
    return open_seconds, result.region, np.median(samples[1:], axis=0)


def main():
    """Print a Markdown table with one row per case."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--taps", type=int, default=5)
    arguments = parser.parse_args()
    print("| Burst | Opening | Box | Reference crop | Draft | Result | Solve only |")
    print("|---" * 7 + "|")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for case in (CASES[name] for name in arguments.cases):
            with tempfile.TemporaryDirectory() as directory:
                write_case_burst(Path(directory), case)
                open_seconds, box, median_seconds = measure_latency(browser, Path(directory), arguments.taps)
            width, height = case.frame_size
            cells = [
                f"{case.frame_count} frames of {width}x{height}, {case.extension.upper()}",
                f"{open_seconds:.1f} s",
                f"{box.width}x{box.height}",
                *(f"{seconds:.2f} s" for seconds in median_seconds),
            ]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
