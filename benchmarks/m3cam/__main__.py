"""Reproduce the studies of the M3Cam paper, and print them as Markdown tables.

python benchmarks/m3cam PHOTOS [--count 8] [--figure FILE] [--harness DIRECTORY] [--lpips]
"""

import multiprocessing
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean

import cyclopts
import numpy as np
from captures import Capture, compute_psnr, load_harness_capture, simulate_capture
from costs import measure_costs
from networks import RegisteredCapture

from burstsharp.imaging.inference import get_shipped_model_path
from burstsharp.parallel import use_thread_pool

FLOW_ERRORS_LR = 0, 0.06, 0.12, 0.25, 0.5, 1
FRAME_COUNTS = 2, 3, 4, 6, 10, 14
INTERFERENCE_LEVELS = 0, 1, 10
METHODS = "m3cam", "learned"


def run_studies(
    photos: Path,
    /,
    *,
    count: int = 8,
    figure: Path | None = None,
    harness: Path | None = None,
    lpips: bool = False,
) -> None:
    """Reproduce the studies of the M3Cam paper on bursts simulated from photographs.

    Args:
        photos: A directory of photographs of at least 448x448 pixels, which no network was trained on.
        count: The number of photographs to use.
        figure: The image file for Figures 4 and 10.
        harness: The directory of the test harness's ois4 suite, to measure the flow on it too.
        lpips: Also measure LPIPS, which needs the extra `lpips` and downloads VGG-16 (550 MB).
    """
    photo_paths = sorted(path for path in photos.iterdir() if path.suffix.lower() in (".png", ".jpg"))[:count]
    with tempfile.TemporaryDirectory() as directory:
        captures_by_interference = {
            level: [
                simulate_capture(path, Path(directory, f"{level}-{seed}"), seed, level)
                for seed, path in enumerate(photo_paths)
            ]
            for level in INTERFERENCE_LEVELS
        }
        captures = captures_by_interference[0]
        with use_thread_pool(None):
            registered = [RegisteredCapture(capture) for capture in captures]
            print_flow_table("Flow", registered)
            if harness:
                harness_captures = map(load_harness_capture, sorted(harness.iterdir()))
                print_flow_table("Flow on ois4", map(RegisteredCapture, harness_captures))
            rng = np.random.default_rng(0)
            psnr_by_flow_error = [
                fmean(capture.measure_merge_psnr(error_lr, rng) for capture in registered)
                for error_lr in FLOW_ERRORS_LR
            ]
        print_table("Figure 4", ["Flow error, pixels", *FLOW_ERRORS_LR], [["PSNR", *psnr_by_flow_error]])
        psnr_by_frame_count = {
            method: [measure_mean_psnr(captures, method=method, keep=keep) for keep in FRAME_COUNTS]
            for method in METHODS
        }
        rows = [[method, *psnrs] for method, psnrs in psnr_by_frame_count.items()]
        print_table("Figure 10", ["Frames", *FRAME_COUNTS], rows)
        rows = [
            [
                method,
                measure_mean_psnr(captures, method=method, frames="0:4", gyro=None),
                psnrs[FRAME_COUNTS.index(4)],
            ]
            for method, psnrs in psnr_by_frame_count.items()
        ]
        print_table("Frame filtering", ["", "First four", "Filtered four"], rows)
        rows = [
            [
                method,
                *(
                    measure_mean_psnr(group, method=method, keep=4)
                    for group in captures_by_interference.values()
                ),
            ]
            for method in METHODS
        ]
        print_table("Table 7", ["Interfering sweep, relative to the tone", *INTERFERENCE_LEVELS], rows)
        print_cost_table(captures, includes_lpips=lpips)
    if figure:
        write_figure(figure, psnr_by_flow_error, psnr_by_frame_count)


def measure_mean_psnr(captures: Sequence[Capture], **options: object) -> float:
    """Resolve each capture with `options`, and return the mean PSNR in dB."""
    return fmean(compute_psnr(capture.resolve_burst(**options).image, capture.truth) for capture in captures)


def print_flow_table(title: str, captures: Iterable[RegisteredCapture]) -> None:
    """Print each flow estimator's mean endpoint error and time."""
    measurements = defaultdict(list)
    for capture in captures:
        for name, error_lr, seconds in capture.measure_flow_errors():
            measurements[name].append((error_lr, seconds))
    rows = [[name, *(f"{mean:.3f}" for mean in np.mean(pairs, 0))] for name, pairs in measurements.items()]
    print_table(title, ["", "Endpoint error, pixels", "Seconds"], rows)


def print_cost_table(captures: Sequence[Capture], *, includes_lpips: bool) -> None:
    """Print the quality, time, memory and model size of each merge network and of the learned method."""
    merge_paths = {
        "Swin": get_shipped_model_path("swin"),
        "ResNet": Path(__file__).with_name("resnet.onnx"),
        "small": get_shipped_model_path("small"),
    }
    configurations = {
        f"m3cam, {name}": ({"model": path}, [path, get_shipped_model_path("flow")])
        for name, path in merge_paths.items()
    }
    for name, keep in (("4 frames", 4), ("all 20", None)):
        configurations[f"learned, {name}"] = (
            {"method": "learned", "keep": keep},
            [get_shipped_model_path("learned")],
        )
    picklable_captures = [capture._replace(get_true_flow=None) for capture in captures]
    rows = []
    for name, (options, model_paths) in configurations.items():
        # A new process for each configuration isolates its peak memory.
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            cells, images = pool.apply(measure_costs, (picklable_captures, options))
        rows.append([name, *cells, sum(path.stat().st_size for path in model_paths) / 1e6])
        if includes_lpips:
            from perceptual import compute_lpips

            truths = [capture.truth for capture in captures]
            rows[-1].append(f"{fmean(map(compute_lpips, images, truths, strict=True)):.3f}")
    header = [
        "",
        "PSNR",
        "SSIM",
        "Seconds",
        "CPU seconds",
        "Peak MB",
        "Size, MB",
        *["LPIPS"] * includes_lpips,
    ]
    print_table("Tables 4 and 5", header, rows)


def print_table(title: str, header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown heading and table. Floats in `rows` get two decimals."""
    lines = [map(str, header), ["---"] * len(header)]
    lines += [[f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row] for row in rows]
    print(f"### {title}\n", *(f"| {' | '.join(line)} |" for line in lines), "", sep="\n", flush=True)


def write_figure(
    path: Path, psnr_by_flow_error: Sequence[float], psnr_by_frame_count: dict[str, list[float]]
) -> None:
    """Plot the PSNR against the flow error (Figure 4) and against the frame count (Figure 10)."""
    from matplotlib.figure import Figure

    figure = Figure((8, 3), layout="constrained")
    error_axes, count_axes = figure.subplots(1, 2)
    error_axes.plot(FLOW_ERRORS_LR, psnr_by_flow_error, "o-")
    error_axes.set(xlabel="Flow error, pixels", ylabel="PSNR, dB", title="Figure 4")
    for method, psnrs in psnr_by_frame_count.items():
        count_axes.plot(FRAME_COUNTS, psnrs, "o-", label=method)
    count_axes.set(xlabel="Frames", title="Figure 10")
    count_axes.legend()
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    cyclopts.run(run_studies)
