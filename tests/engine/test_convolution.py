"""Tests of the network layers for the CPU against direct sums."""

import numpy as np
import pytest

from burstsharp.networks.convolution import Convolution, Linear, pad_channels
from burstsharp.parallel import use_thread_pool

INPUT_COUNT, OUTPUT_COUNT = 20, 35  # neither is a multiple of the lane count
SHAPES = [(1, 1), (2, 7), (9, 5), (50, 46)]  # the last has several batches, and two bands


def create_arrays(shape, *kernel_shape):
    """Return random features, weights, a bias and initial outputs."""
    rng = np.random.default_rng(0)
    shapes = (
        (*shape, INPUT_COUNT),
        (OUTPUT_COUNT, INPUT_COUNT, *kernel_shape),
        OUTPUT_COUNT,
        (*shape, OUTPUT_COUNT),
    )
    return [rng.normal(size=each).astype(np.float32) for each in shapes]


@pytest.mark.parametrize("shape", SHAPES)
def test_convolution_matches_direct_correlation(shape):
    features, weight, bias, initial = create_arrays(shape, 3, 3)
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(features, [(1, 1), (1, 1), (0, 0)]), (3, 3), (0, 1)
    )
    expected = np.tensordot(windows.astype(float), weight, [(2, 3, 4), (1, 2, 3)]) + bias
    layer, padded = Convolution(weight, bias), pad_channels(features, 2)
    rectified = layer(padded, applies_relu=True)
    np.testing.assert_allclose(rectified, pad_channels(expected.clip(0), 2), atol=1e-3)
    np.testing.assert_allclose(
        layer(padded, pad_channels(initial, 2)), pad_channels(initial + expected, 2), atol=1e-3
    )
    with use_thread_pool(3):
        np.testing.assert_array_equal(layer(padded, applies_relu=True), rectified)


@pytest.mark.parametrize("shape", SHAPES)
def test_linear_layer_matches_matrix_product(shape):
    features, weight, bias, initial = create_arrays(shape)
    expected, layer = features.astype(float) @ weight.T + bias, Linear(weight, bias)
    np.testing.assert_allclose(layer(features), pad_channels(expected, 2), atol=1e-4)
    with use_thread_pool(3):
        actual = layer(features, pad_channels(initial, 2))
    np.testing.assert_allclose(actual, pad_channels(initial + expected, 2), atol=1e-4)


def test_layer_rejects_arrays_of_another_channel_count():
    features, weight, bias, initial = create_arrays((2, 2))
    for arguments in ([pad_channels(features, 2)], [features, initial]):
        with pytest.raises(ValueError, match="do not map"):
            Linear(weight, bias)(*arguments)
