"""A second process that compiles the solver's kernels while a first run compiles those before them.

numba compiles on one thread. The run finds the other process's kernels in the disk cache.
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numba.core import event

from burstsharp import parallel
from burstsharp.estimation.displacement_field import refine_field
from burstsharp.imaging.compilation import CompilationListener
from burstsharp.networks.convolution import LANE_COUNT, Convolution, Linear
from burstsharp.optimization.huber import Huber


@contextmanager
def precompile_in_background(thread_count: int | None) -> Iterator[None]:
    """Start that process if the block finds a kernel missing from the cache, and has more than one thread."""
    processes: list[subprocess.Popen[bytes]] = []

    def start_process() -> None:
        if (thread_count or parallel.get_core_count()) > 1:
            command = sys.executable, "-P", "-m", __name__
            processes.append(subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))

    try:
        with event.install_listener("numba:compile", CompilationListener(start_process)):
            yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def compile_solver_kernels() -> None:
    """Call the largest of the late kernels on tiny arrays, in the order in which a run needs them."""
    planes = np.zeros((1, 4, 4), np.float32)
    Huber(1, 1).add_negative_half_gradient(planes, planes[0], 0, 4, planes.copy())
    refine_field(np.zeros((2, 2, 5, 5), np.float32), np.zeros((2, 2, 2), np.float32), 1)
    features, weight = np.zeros((1, 1, LANE_COUNT), np.float32), np.zeros((LANE_COUNT, LANE_COUNT, 3, 3))
    Linear(weight[..., 0, 0])(features)
    Convolution(weight, np.zeros(LANE_COUNT))(features)


if __name__ == "__main__":
    compile_solver_kernels()
