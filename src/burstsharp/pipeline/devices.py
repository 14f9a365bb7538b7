"""The interface of an accelerator that solves the tiles."""

from contextlib import AbstractContextManager
from typing import Protocol

from burstsharp import options
from burstsharp.arrays import Array
from burstsharp.errors import InputError
from burstsharp.methods.registry import load_method


class Device(Protocol):
    """An accelerator. Calibration always runs on the CPU."""

    tile_bytes: float
    """The device memory that one tile may take."""

    def to_device(self, array: Array) -> Array:
        """Copy `array` to the device."""

    def activate(self) -> AbstractContextManager[None]:
        """Return the context that must be entered while tiles are solved."""


def open_device(name: str, method_name: str) -> Device | None:
    """Return the device that `--device` names, or None for the CPU.

    Raises:
        InputError: The method, the installation or the machine does not support the device.
    """
    if options.parse_choice("device", name, ("cpu", "cuda")) == "cpu":
        return None
    if not load_method(method_name).supports_cuda:
        detail = f"the {method_name} method runs on the CPU only; leave out one of the two options"
        raise InputError(detail, option="device", value=name)
    try:
        from burstsharp.backends.gpu import open_first_gpu
    except ImportError as error:
        raise InputError(
            f"needs {error.name}; pip install 'burstsharp[gpu]'", option="device", value=name
        ) from None
    return open_first_gpu()
