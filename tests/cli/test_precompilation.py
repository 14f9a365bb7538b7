"""Tests of the process that compiles kernels beside a first run."""

import subprocess
from unittest.mock import Mock

import numba
import pytest

from burstsharp import super_resolve
from burstsharp.cli.precompilation import compile_solver_kernels, precompile_in_background
from burstsharp.estimation import displacement_field
from burstsharp.networks import convolution
from burstsharp.optimization import huber
from burstsharp.simulation import draw_chart, simulate_burst


def test_precompiled_kernels_have_the_signatures_of_a_run():
    super_resolve(simulate_burst(draw_chart(64), frames=3).quantize_frames(), psf=0.4)
    kernels = (
        huber.add_huber_gradient_rows.dispatch(object),
        displacement_field.solve_field_step.dispatch(object),
        convolution._apply_linear,
        convolution._convolve_blocks,
    )
    signatures = [list(kernel.signatures) for kernel in kernels]
    compile_solver_kernels()
    assert [kernel.signatures for kernel in kernels] == signatures


@pytest.mark.parametrize(
    ("thread_count", "compile_count", "process_count"), [(2, 2, 1), (2, 0, 0), (1, 1, 0)]
)
def test_one_process_runs_only_while_kernels_compile(thread_count, compile_count, process_count, monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", start_process := Mock())

    def run_kernel():
        pass

    run_kernel.__module__ = "burstsharp.imaging"
    with precompile_in_background(thread_count):
        for _ in range(compile_count):
            numba.njit(run_kernel)()
    assert start_process.call_count == start_process.return_value.kill.call_count == process_count
