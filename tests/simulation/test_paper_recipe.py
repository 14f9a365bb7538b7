"""The baseline of benchmarks/against_paper.py, which must be correct for the comparison to be valid."""

import runpy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from burstsharp.simulation import draw_chart, simulate_burst

paper = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "paper_recipe.py")))


@pytest.fixture
def pool():
    with ThreadPoolExecutor(1) as pool:
        yield pool


@pytest.fixture
def burst():
    scene = draw_chart(256, grey=True)[40:104, :64]
    return simulate_burst(scene, frames=6, shake=1, lighting=0.1, noise=0.002)


def create_solver_with_true_motion(burst, pool):
    registrations = map(paper.Registration, burst.homographies, burst.gains, burst.offsets, strict=True)
    return paper.PaperSolver(burst.frames, list(registrations), 2, 0.4, pool)


def test_forward_operator_predicts_the_simulated_frames(burst, pool):
    solver = create_solver_with_true_motion(burst, pool)
    image = np.pad(burst.truth, solver.output_slices[0].start, "symmetric") - 0.5
    gains, offsets = solver.get_gains_and_offsets()
    assert np.std(gains * solver.apply_forward(image) + offsets - solver.samples) < 0.004


def test_prior_gradient_matches_finite_differences():
    prior = paper.Huber(alpha=0.3, nu=0.7)
    image, direction = np.random.default_rng(0).random((2, 6, 7))

    def compute_cost(image):
        z = np.abs(np.concatenate([plane.ravel() for plane in prior.compute_differences(image)]))
        return 0.7 * np.where(z < 0.3, z**2, 0.6 * z - 0.09).sum()

    expected = (compute_cost(image + 1e-6 * direction) - compute_cost(image - 1e-6 * direction)) / 2e-6
    assert 2 * np.vdot(prior.compute_half_gradient(image), direction) == pytest.approx(expected)


def test_joint_solve_is_within_ten_percent_of_the_error_with_true_motion(burst, pool):
    registrations = paper.register_frames(burst.frames, pool)
    joint_image = paper.PaperSolver(burst.frames, registrations, 2, 0.4, pool).solve()
    solver = create_solver_with_true_motion(burst, pool)
    estimate = solver.minimize_cost(solver.compute_average_image(), paper.Huber(0.01, 0.01), 100)
    true_motion_image = estimate[solver.output_slices] + 0.5
    assert np.std(joint_image - burst.truth) < 1.1 * np.std(true_motion_image - burst.truth)
