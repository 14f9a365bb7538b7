"""A torch tensor behind the subset of the NumPy array interface that the solver uses.

A NumPy operand of a `DeviceArray` operation is copied to the device. A NumPy function without a device
implementation raises `TypeError`, unless it is in `_HOST_FUNCTIONS`. The other ways to the host are the
conversions `float`, `bool` and `np.asarray`; NumPy also applies the last to an index of a host array.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partialmethod, wraps
from typing import Any

import numpy as np
import torch
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike
from torch import Tensor

from burstsharp.arrays import Array


def to_tensor(value: Any, device: torch.device) -> Tensor:
    """Copy an array or a scalar to `device`, or return the tensor of a `DeviceArray` without a copy.

    float64 becomes float32, because most GPUs are slow in double precision.
    """
    if isinstance(value, DeviceArray):
        return value.tensor
    array = np.asarray(value)
    if array.ndim == 0:  # a host-to-device copy would block until the device's queue is empty
        return torch.full((), array.item(), device=device)
    dtype = np.float32 if array.dtype == np.float64 else None
    return torch.from_numpy(np.array(array, dtype, order="C")).to(device)


def _to_torch_dtype(dtype: DTypeLike) -> torch.dtype:
    """Return the torch dtype that has the same name as the NumPy `dtype`."""
    torch_dtype: torch.dtype = getattr(torch, np.dtype(dtype).name)
    return torch_dtype


class DeviceArray(NDArrayOperatorsMixin):
    """An array on a torch device, which implements NumPy's ufunc and array function protocols.

    Attributes:
        tensor: The data. Basic indexing returns views of it, as in NumPy.
        shape: As in NumPy, like `ndim` and `size`.
    """

    def __init__(self, tensor: Tensor) -> None:
        """Wrap `tensor` without a copy."""
        self.tensor = tensor
        self.shape, self.ndim, self.size = tuple(tensor.shape), tensor.ndim, tensor.numel()

    def to_same_device(self, value: Any) -> Tensor:
        """Convert `value` to a tensor on this array's device."""
        return to_tensor(value, self.tensor.device)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The element type, as a NumPy dtype."""
        return np.dtype(str(self.tensor.dtype).removeprefix("torch."))

    @property
    def flat(self) -> DeviceArray:
        """A writable 1-D view. The array must be contiguous."""
        return DeviceArray(self.tensor.view(-1))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        """Copy the data to the host, whatever `copy` is."""
        return np.asarray(self.tensor.to("cpu", copy=True).numpy(), dtype)

    def __len__(self) -> int:
        return len(self.tensor)

    def __iter__(self) -> Iterator[DeviceArray]:
        return map(DeviceArray, self.tensor)

    def __bool__(self) -> bool:
        return bool(self.tensor)

    def __float__(self) -> float:
        return float(self.tensor)

    def _convert_index(self, index: Any) -> tuple[Any, ...]:
        """Convert a NumPy index to a torch index, with its arrays on this device."""
        parts = index if isinstance(index, tuple) else (index,)
        return tuple(
            self.to_same_device(part) if isinstance(part, DeviceArray | np.ndarray) else part
            for part in parts
        )

    def __getitem__(self, index: Any) -> DeviceArray:
        return DeviceArray(self.tensor[self._convert_index(index)])

    def __setitem__(self, index: Any, value: Any) -> None:
        self.tensor[self._convert_index(index)] = self.to_same_device(value)

    def astype(self, dtype: DTypeLike, order: str = "C", copy: bool = True) -> DeviceArray:
        """Cast to `dtype`. A copy is C-contiguous, whatever `order` is."""
        return DeviceArray(
            self.tensor.to(_to_torch_dtype(dtype), copy=copy, memory_format=torch.contiguous_format)
        )

    def copy(self) -> DeviceArray:
        """Return a C-contiguous copy on the same device."""
        return self.astype(self.dtype)

    def clip(self, low: float | None = None, high: float | None = None) -> DeviceArray:
        """Clamp the values to [low, high]. A bound of None does not apply."""
        return DeviceArray(self.tensor.clamp(low, high))

    def _apply_reduction(
        self, reduction: Callable[..., Tensor], axis: Any = None, keepdims: bool = False
    ) -> DeviceArray:
        """Apply a torch reduction over `axis`, or over all axes if it is None."""
        return DeviceArray(
            reduction(self.tensor, tuple(range(self.ndim)) if axis is None else axis, keepdims)
        )

    mean = partialmethod(_apply_reduction, torch.mean)
    sum = partialmethod(_apply_reduction, torch.sum)
    any = partialmethod(_apply_reduction, torch.any)
    min = partialmethod(_apply_reduction, torch.amin)
    max = partialmethod(_apply_reduction, torch.amax)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """Call the torch function that corresponds to `ufunc`.

        Raises:
            TypeError: torch has no such function, `method` is not a plain call, or an option other than `out`
                is given.
        """
        name = ufunc.__name__
        operation = getattr(torch, _TORCH_UFUNC_NAMES.get(name, name), None)
        outputs = options.pop("out", None)
        if operation is None:
            raise _build_unsupported_error(name)
        if method != "__call__":
            raise _build_unsupported_error(f"{name}.{method}")
        if options:
            raise _build_unsupported_error(f"{name} with the options {sorted(options)}")
        result = DeviceArray(operation(*map(self.to_same_device, inputs)))
        if outputs is None:
            return result
        outputs[0][...] = result
        return outputs[0]

    def __array_function__(self, function: Any, types: Any, arguments: Sequence[Any], options: Any) -> Any:
        """Call the device implementation of a NumPy function, or one of `_HOST_FUNCTIONS` on host copies.

        Raises:
            TypeError: `function` is in neither table.
        """
        if function in _DEVICE_FUNCTIONS:
            return DeviceArray(_DEVICE_FUNCTIONS[function](self, *arguments, **options))
        if function in _HOST_FUNCTIONS:
            return function(*map(_to_host, arguments), **{key: _to_host(options[key]) for key in options})
        raise _build_unsupported_error(function.__name__)


def _build_unsupported_error(operation_name: str) -> TypeError:
    """Build the error for a NumPy operation that cannot run on the device."""
    return TypeError(
        f"NumPy's {operation_name} has no DeviceArray implementation; "
        f"add one to {__name__}, or copy the operand to the host with np.asarray"
    )


def _to_host(value: Any) -> Any:
    """Copy a `DeviceArray` to a NumPy array, and return any other value as it is."""
    return np.asarray(value) if isinstance(value, DeviceArray) else value


def _allocate_full(operand: DeviceArray, shape: Sequence[int], value: float, dtype: DTypeLike) -> Tensor:
    """Implement `np.full` on the device of `operand`."""
    return operand.tensor.new_full(tuple(shape), value, dtype=_to_torch_dtype(dtype))


def _allocate_full_like(
    operand: DeviceArray, prototype: DeviceArray, value: float, dtype: Any = None, shape: Any = None
) -> Tensor:
    """Implement `np.full_like` on the device of `operand`."""
    return _allocate_full(
        operand, shape or prototype.shape, value, prototype.dtype if dtype is None else dtype
    )


_TORCH_UFUNC_NAMES = {"equal": "eq", "invert": "bitwise_not", "power": "pow"}
"""The ufuncs whose torch function has another name."""

_DEVICE_FUNCTIONS: dict[Any, Callable[..., Tensor]] = {
    np.zeros: lambda operand, shape, dtype: _allocate_full(operand, shape, 0, dtype),
    np.empty: lambda operand, shape, dtype: _allocate_full(operand, shape, 0, dtype),
    np.full_like: _allocate_full_like,
    np.empty_like: lambda operand, prototype, *args, **kwargs: _allocate_full_like(
        operand, prototype, 0, *args, **kwargs
    ),
    np.ones_like: lambda operand, prototype, *args, **kwargs: _allocate_full_like(
        operand, prototype, 1, *args, **kwargs
    ),
    np.stack: lambda operand, arrays, axis=0: torch.stack([*map(operand.to_same_device, arrays)], axis),
    np.concatenate: lambda operand, arrays, axis=0: torch.cat([*map(operand.to_same_device, arrays)], axis),
    np.dstack: lambda operand, arrays: torch.dstack([*map(operand.to_same_device, arrays)]),
    np.where: lambda operand, *arrays: torch.where(*map(operand.to_same_device, arrays)),
    np.broadcast_to: lambda operand, array, shape: operand.tensor.expand(shape),
    np.clip: lambda operand, array, low, high: operand.tensor.clamp(low, high),
    np.flatnonzero: lambda operand, array: operand.tensor.flatten().nonzero()[:, 0],
}
"""Each implementation takes the `DeviceArray` that NumPy dispatched on, then the function's arguments."""

_HOST_FUNCTIONS = frozenset({np.interp})
"""The functions that run on host copies and return a NumPy array.

`np.interp` applies a frame's tone curve, once per tile when the frame is loaded. torch has no equivalent.
"""


def register_torch_kernel(dispatcher: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Return a decorator that registers a torch kernel for a `dispatch_by_device` function.

    The kernel runs when the first argument is a `DeviceArray`. It receives tensors for `DeviceArray`s and
    Python scalars for NumPy scalars; NumPy arrays stay on the host. A returned tensor is wrapped. The
    decorator returns the kernel itself, so that other kernels can call it on tensors.
    """

    def register(kernel: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(kernel)
        def call_kernel(*arguments: Any) -> Any:
            result = kernel(*map(_unwrap_argument, arguments))
            return DeviceArray(result) if isinstance(result, Tensor) else result

        dispatcher.register(DeviceArray, call_kernel)
        return kernel

    return register


def _unwrap_argument(value: Any) -> Any:
    """Convert a `DeviceArray` to its tensor and a NumPy scalar to a Python scalar."""
    if isinstance(value, DeviceArray):
        return value.tensor
    return value.item() if isinstance(value, np.generic) else value
