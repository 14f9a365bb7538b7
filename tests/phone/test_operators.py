"""The torch operators of the "merge" graph, against the desktop's independent implementations."""

import cv2
import numpy as np
import pytest
from scenes.synthetic import make_dead_leaves

from burstsharp.estimation.linear_patch import PatchEstimates
from burstsharp.estimation.resolution import measure_resolution
from burstsharp.geometry import Box
from burstsharp.imaging.normal_equations import NormalEquations, compute_residual
from burstsharp.imaging.sampling import SampleCoordinates

torch = pytest.importorskip("torch")
from burstsharp.training.phone import filters, motion, normal_equations, resolution  # noqa: E402


def test_normal_equations_give_the_desktops_residual():
    rng = np.random.default_rng(0)
    values, weights = rng.random((2, 3, 120, 120), "f4"), rng.random((2, 1, 120, 120), "f4")
    positions, image = 1 + 117 * rng.random((2, 2, 120, 120), "f4"), rng.random((3, 240, 240), "f4")
    expected = NormalEquations.allocate(3, False, (240, 240))
    for frame_values, (x, y), weight in zip(values, 2 * positions + 0.5, weights, strict=True):
        coordinates = SampleCoordinates(x, y, np.zeros(x.shape, np.uint8))
        expected.accumulate(coordinates, frame_values.transpose(1, 2, 0).copy(), weight[0])
    samples = map(torch.tensor, (values, positions, weights))
    subsets = normal_equations.accumulate_samples(*samples, 2, torch.tensor([1.0, 0]), 2)
    actual = subsets.combine_subsets((0, 1)).build_residual_map()(torch.tensor(image)[None])
    np.testing.assert_allclose(actual[0], compute_residual(expected, image), atol=1e-4)


@pytest.mark.parametrize("noise_sigma", [0.01, 0.04])
def test_cutoffs_are_the_desktops(noise_sigma):
    rng = np.random.default_rng(0)
    scene = cv2.GaussianBlur(make_dead_leaves((224, 224), grey=True), (0, 0), 0.8)
    first, second, reference = (
        (scene + rng.normal(0, factor * noise_sigma, scene.shape)).astype("f4") for factor in (1, 1, 3)
    )
    support = np.ones_like(scene)
    expected = measure_resolution(
        [PatchEstimates(Box(0, 0, 112, 112), 2, (first, second), reference, support)], 1
    )
    actual = resolution.measure_cutoffs(
        torch.tensor(np.array([first, second, reference])), torch.tensor(support)
    )
    assert expected.gain > 1.2
    assert torch.cat(actual).tolist() == pytest.approx(expected[:2], abs=0.01)


def test_halves_are_consecutive_in_time_and_the_first_has_the_reference():
    frame_indices = torch.tensor([4, 5, 0, 1, 2, 3])
    assert resolution.split_frames(frame_indices, torch.ones(6)).tolist() == [0, 1, 2, 2, 2, 1]


def test_registration_follows_a_displacement_that_no_polynomial_describes():
    scene = cv2.GaussianBlur(make_dead_leaves((120, 120), grey=True), (0, 0), 0.7)
    y, x = np.mgrid[:120, :120].astype("f4")
    expected = np.array([x + 0.3 + 1.5 * np.sin(y / 12), y - 0.01 * x])
    warped = 1.1 * cv2.remap(scene, *expected, cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REFLECT)
    luma = torch.tensor(np.array([scene, warped]))[:, None]
    positions = motion.register_pairwise(luma, torch.ones_like(luma), torch.zeros(2, 2)).compute_positions()
    assert np.abs(positions[1].numpy() - expected)[:, 8:-8, 8:-8].mean() < 0.1


def test_bicubic_enlargement_is_opencvs():
    image = np.random.default_rng(0).random((20, 20), "f4")
    expected = cv2.resize(image, None, fx=4, fy=4, interpolation=cv2.INTER_CUBIC)
    actual = filters.upsample_bicubic(torch.tensor(image)[None, None], 4)[0, 0]
    np.testing.assert_allclose(actual[8:-8, 8:-8], expected[8:-8, 8:-8], atol=1e-5)
