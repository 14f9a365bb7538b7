"""Frame selection by sampling phase, against known phases."""

import numpy as np
import pytest

from burstsharp.registration.phase_selection import compute_divergence, select_by_phase


def make_binary_image(white_fraction):
    image = np.zeros((1000, 200), np.float32)
    image[: round(1000 * white_fraction)] = 1
    return image


def test_one_frame_is_selected_from_each_cluster_even_across_the_wraparound():
    rng = np.random.default_rng(0)
    labels = np.r_[0, 0, 0, 0, rng.permutation(np.arange(16) % 4)]
    flows = np.array([[0, 0], [1, 0], [0, 1], [1, 1]])[labels] + rng.normal(0, 0.06, (20, 2))
    flows += 2 * rng.integers(-5, 5, (20, 2))
    selected = select_by_phase(flows, count=4, period=2)
    assert selected[0] == 0
    assert sorted(labels[selected]) == [0, 1, 2, 3]


def test_period_determines_which_flows_have_the_same_phase():
    flows = np.array([[0, 0], [1, 1], [2.2, 1.9]])
    assert select_by_phase(flows, count=2, period=1) == [0, 2]
    assert select_by_phase(flows, count=2, period=2) == [0, 1]


def test_identical_flows_give_distinct_indices():
    assert select_by_phase(np.zeros((9, 2)), count=4, period=2) == [0, 1, 2, 3]
    assert select_by_phase(np.zeros((9, 2)), count=1, period=2) == [0]


def test_divergence_of_binary_images_matches_that_of_bernoulli_distributions():
    first, second = make_binary_image(0.5), make_binary_image(0.1)
    expected = 0.5 * np.log(0.5 / 0.1) + 0.5 * np.log(0.5 / 0.9)
    assert compute_divergence(first, first) == 0
    assert compute_divergence(first, second) == pytest.approx(expected, abs=0.01)
