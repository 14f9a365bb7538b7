"""`DeviceArray` computes what NumPy does, and raises instead of falling back on the host."""

import numpy as np
import pytest

torch = pytest.importorskip("torch")
from burstsharp.backends.device_array import DeviceArray, to_tensor  # noqa: E402

VALUES = np.linspace(-1, 2, 12, dtype=np.float32).reshape(3, 4)

SUPPORTED_OPERATIONS = {
    "arithmetic": lambda array: (1 - array) * VALUES / 3 + array**2,
    "comparison": lambda array: ~(array == VALUES[0]) & (array > 0),
    "mask-index": lambda array: array[VALUES > 0],
    "flat-index": lambda array: array.flat[np.flatnonzero(array > 1)],
    "reductions": lambda array: array.mean(1, keepdims=True) + array.max(0) + array.min() + array.sum(),
    "zeros": lambda array: np.zeros((2, 3), np.uint8, like=array),
    "full_like": lambda array: np.full_like(array, 3, np.uint8),
    "ones_like": lambda array: np.ones_like(array, bool),
    "stack": lambda array: np.stack([array, VALUES], 1),
    "concatenate": lambda array: np.concatenate([VALUES, array], 1),
    "dstack": lambda array: np.dstack([array, VALUES]),
    "where": lambda array: np.where(VALUES > 0, array, -VALUES),
    "broadcast_to": lambda array: np.broadcast_to(array, (2, 3, 4)),
    "clip": lambda array: np.clip(array, 0, 1) + array.clip(0),
}
UNSUPPORTED_OPERATIONS = {
    "median": np.median,
    "norm": np.linalg.norm,
    "cbrt": np.cbrt,
    "add.reduce": np.add.reduce,
    "add with the options ['where']": lambda array: np.add(array, 1, out=array, where=VALUES > 0),
}


@pytest.fixture
def device_array():
    return DeviceArray(to_tensor(VALUES, torch.device("cpu")))


@pytest.mark.parametrize("name", SUPPORTED_OPERATIONS)
def test_operation_stays_on_device_and_matches_numpy(name, device_array):
    operation = SUPPORTED_OPERATIONS[name]
    actual, expected = operation(device_array), operation(VALUES)
    assert isinstance(actual, DeviceArray)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(np.asarray(actual, float), expected.astype(float), atol=1e-5)


@pytest.mark.parametrize("name", UNSUPPORTED_OPERATIONS)
def test_operation_without_device_implementation_raises(name, device_array):
    with pytest.raises(TypeError) as error:
        UNSUPPORTED_OPERATIONS[name](device_array)
    assert f"{name} has no DeviceArray implementation" in str(error.value)


def test_interp_runs_on_host(device_array):
    actual = np.interp(device_array, [0, 1], [2, 4])
    assert isinstance(actual, np.ndarray)
    np.testing.assert_array_equal(actual, np.interp(VALUES, [0, 1], [2, 4]))


def test_in_place_operator_writes_through_view(device_array):
    row = device_array[1]
    row *= 2
    np.testing.assert_array_equal(np.asarray(device_array), VALUES * [[1], [2], [1]])


def test_host_copy_does_not_alias_tensor(device_array):
    np.asarray(device_array)[:] = 0
    np.testing.assert_array_equal(np.asarray(device_array), VALUES)
