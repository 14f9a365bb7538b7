"""Measuring the elapsed time and peak memory of a process, and the elapsed time of a call."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

# Runs its arguments as a command, then prints that command's peak resident memory in KiB.
_LAUNCHER_SOURCE = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


class ProcessCost(NamedTuple):
    """The elapsed time, the peak resident memory and the standard output of a process."""

    seconds: float
    peak_gigabytes: float
    output_lines: list[str]

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.peak_gigabytes:.2f} GB"


def measure_process(
    *arguments: object, core_count: int | None = None, environment: dict[str, str] | None = None
) -> ProcessCost:
    """Run Python with `arguments` on `core_count` cores (by default all), and measure it. Linux only.

    `environment` holds further variables for the process.
    A small launcher process starts it, because a child inherits its parent's peak memory statistic.
    """
    set_affinity = partial(os.sched_setaffinity, 0, sorted(os.sched_getaffinity(0))[:core_count])
    start_seconds = time.perf_counter()
    command = [sys.executable, "-c", _LAUNCHER_SOURCE, sys.executable, *map(str, arguments)]
    variables = os.environ | (environment or {})
    output = subprocess.check_output(command, env=variables, text=True, preexec_fn=set_affinity)
    *output_lines, peak_kib = output.splitlines()
    return ProcessCost(time.perf_counter() - start_seconds, int(peak_kib) * 1024 / 1e9, output_lines)


def time_call(function: Callable[..., object], *arguments: object, **options: object) -> float:
    """Call `function` once, and return the elapsed seconds."""
    start_seconds = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start_seconds
