"""The quality, time and memory of one configuration, from the input files to the image. Linux only."""

import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from captures import Capture, compute_psnr, compute_ssim

from burstsharp.arrays import Array


def measure_costs(captures: Sequence[Capture], options: dict[str, Any]) -> tuple[list[str], list[Array]]:
    """Resolve each capture with `options`, after one warm-up run.

    Returns:
        Table cells with the mean PSNR, SSIM, elapsed seconds and CPU seconds, and this process's peak
        resident memory in MB; and the images.
    """
    captures[0].resolve_burst(**options)
    rows, images = [], []
    for capture in captures:
        start_seconds = np.array([time.perf_counter(), time.process_time()])
        images.append(image := capture.resolve_burst(**options).image)
        seconds = np.array([time.perf_counter(), time.process_time()]) - start_seconds
        rows.append([compute_psnr(image, capture.truth), compute_ssim(image, capture.truth), *seconds])
    # getrusage would include the parent process's peak.
    peak_bytes = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024
    mean_cells = map(format, np.mean(rows, 0), (".2f", ".4f", ".2f", ".2f"), strict=True)
    return [*mean_cells, f"{peak_bytes / 1e6:.0f}"], images
