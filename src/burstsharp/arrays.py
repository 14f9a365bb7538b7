"""Array types, and helpers that work on NumPy arrays and on GPU arrays alike."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
FloatArray = NDArray[np.float32]
ToDevice = Callable[[Array], Array]
"""Transfers an array to the device that computes on it. `np.asarray` is the CPU's."""


def as_float32(array: Any) -> FloatArray:
    """Cast `array` to float32 on its own device, without a copy if it has that type already."""
    return cast(FloatArray, array.astype(np.float32, copy=False))


def allocate_zeros(like: Array, shape: Sequence[int] | None = None, dtype: Any = None) -> Any:
    """Allocate zeros on the device of `like`, by default with its shape and dtype.

    This takes half the time of `np.zeros_like`, which writes every page.
    """
    return np.zeros(like.shape if shape is None else shape, dtype or like.dtype, like=like)
