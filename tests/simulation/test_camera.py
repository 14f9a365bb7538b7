"""The simulated camera, tested on scenes whose blurred samples are known in closed form."""

import numpy as np
import pytest
from scipy.special import j1

from burstsharp.errors import InputError
from burstsharp.simulation import draw_chart, simulate_burst

INTERIOR = np.s_[8:-8, 8:-8]


def evaluate_wave(x, y, frequency, contrast=1.0):
    return 0.5 + 0.4 * contrast * np.cos(2 * np.pi * frequency * (0.8 * x + 0.6 * y))


def draw_wave(side, scale, frequency):
    """Draw a plane wave of `frequency` cycles per frame pixel."""
    y, x = (np.indices((side, side)) + 0.5) / scale - 0.5
    return evaluate_wave(x, y, frequency)


def compute_reference_positions(homography, shape):
    y, x = np.indices(shape)
    mapped = np.tensordot(homography, [x, y, np.ones(shape)], 1)
    return mapped[:2] / mapped[2]


@pytest.mark.parametrize("scale", [1, 1.5, 2, 3.3, 4, 8])
def test_each_pixel_samples_the_scene_at_its_homography_position(scale):
    frequency, sigma = 0.15, 0.4
    image = draw_wave(round(40 * scale), scale, frequency)
    burst = simulate_burst(image, frames=4, scale=scale, psf=sigma, noise=0, lighting=0.2)

    contrast = np.exp(-2 * (np.pi * sigma * frequency) ** 2)
    for index, frame in enumerate(burst.frames):
        scene = evaluate_wave(
            *compute_reference_positions(burst.homographies[index], frame.shape), frequency, contrast
        )
        expected = burst.gains[index] * scene + burst.offsets[index]
        assert np.abs(frame - expected)[INTERIOR].max() < 0.004  # About a hundredth of a pixel.


@pytest.mark.parametrize(
    ("shape", "width", "frequency", "contrast"),
    [
        ("gaussian", 0.3, 0.7, np.exp(-2 * (np.pi * 0.3 * 0.7) ** 2)),
        ("disk", 1.4, 0.25, j1(2 * np.pi * 1.4 * 0.25) / (np.pi * 1.4 * 0.25)),
        ("disk", 1.4, 0.6, j1(2 * np.pi * 1.4 * 0.6) / (np.pi * 1.4 * 0.6)),
    ],
)
def test_blur_matches_the_psf_transfer_function_and_aliases(shape, width, frequency, contrast):
    burst = simulate_burst(
        draw_wave(160, 4, frequency), frames=1, scale=4, psf=width, psf_shape=shape, noise=0
    )
    y, x = np.indices((40, 40))
    assert np.abs(burst.frames[0] - evaluate_wave(x, y, frequency, contrast))[INTERIOR].max() < 0.004


def test_reference_has_identity_motion_and_lighting_and_truth_is_the_input():
    image = draw_chart((103, 78))
    burst = simulate_burst(image, frames=3, scale=2.5, lighting=0.2)
    assert burst.frames[0].shape == (31, 41, 3)
    np.testing.assert_array_equal(burst.truth, image)
    np.testing.assert_array_equal(burst.homographies[0], np.eye(3))
    assert (burst.gains[0], burst.offsets[0]) == (1, 0)
    assert np.all(burst.gains[1:] != 1)


def test_each_motion_model_varies_only_its_own_parameters():
    shift, affine, homography = (
        simulate_burst(np.zeros((32, 32)), frames=2, motion=kind).homographies[1]
        for kind in ("shift", "affine", "homography")
    )
    np.testing.assert_array_equal(shift[:, :2], np.eye(3, 2))
    assert 0 < np.abs(shift[:2, 2]).max() <= 2
    assert affine[0, 1] != 0
    np.testing.assert_array_equal(affine[2], [0, 0, 1])
    assert homography[2, 0] != 0


def test_explicit_homographies_replace_the_random_motion():
    shift_right = np.array([[1, 0, 3], [0, 1, 0], [0, 0, 1]])
    first, second = simulate_burst(draw_chart(64), homographies=[np.eye(3), shift_right], noise=0).frames
    np.testing.assert_allclose(second[:, :-3], first[:, 3:], atol=1e-4)


@pytest.mark.parametrize("level", [0.1, 0.8])
def test_noise_has_the_stated_variance(level):
    burst = simulate_burst(np.full((128, 128), level), frames=4, noise=0.01, shot_noise=1e-3)
    assert np.mean(burst.frames) == pytest.approx(level, abs=1e-3)
    assert np.var(burst.frames) == pytest.approx(1e-4 + 1e-3 * level, rel=0.04)


def test_mosaic_keeps_one_color_per_pixel():
    image = np.broadcast_to(np.array([200, 100, 50], np.uint8), (16, 16, 3))
    burst = simulate_burst(image, frames=1, mosaic="GRBG", noise=0)
    np.testing.assert_array_equal(burst.quantize_frames()[0], np.tile([[100, 200], [50, 100]], (4, 4)))


def test_seed_determines_the_burst():
    first, same_seed, other_seed = (
        simulate_burst(draw_chart(32), frames=2, seed=seed).frames for seed in (1, 1, 2)
    )
    np.testing.assert_array_equal(first, same_seed)
    assert not np.array_equal(first, other_seed)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("scale", 9),
        ("scale", np.nan),
        ("frames", 0),
        ("psf", 0),
        ("noise", -1),
        ("seed", -1),
        ("mosaic", "RGGB"),
    ],
)
def test_invalid_setting_is_named_in_the_error(name, value):
    with pytest.raises(InputError, match=f"^{name} "):
        simulate_burst(np.zeros((32, 32)), **{name: value})


@pytest.mark.parametrize(
    ("size", "is_gray", "expected_shape"), [(24, True, (24, 24)), ((200, 90), False, (90, 200, 3))]
)
def test_chart_has_the_requested_size_with_contrast_and_headroom(size, is_gray, expected_shape):
    chart = draw_chart(size, grey=is_gray)
    assert chart.shape == expected_shape
    assert chart.std() > 0.15
    assert 0.05 < chart.min() < chart.max() < 0.95
