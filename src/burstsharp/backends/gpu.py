"""The CUDA implementation of `pipeline.devices.Device`. Importing this module registers the torch kernels."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from burstsharp.arrays import Array
from burstsharp.backends import filter_kernels, motion_kernels, prior_stage, solver_kernels  # noqa: F401
from burstsharp.backends.device_array import DeviceArray, to_tensor
from burstsharp.errors import InputError
from burstsharp.parallel import use_thread_pool

_CONCURRENT_TILE_COUNT = 2  # so that one tile is solved while another is transferred
_TILE_MEMORY_FRACTION = 0.3  # of the device's total memory, for each tile; chosen


class Gpu:
    """A torch device that solves tiles.

    Attributes:
        tile_bytes: The device memory that one tile may use.
    """

    def __init__(self, device: torch.device, memory_bytes: float) -> None:
        """Wrap `device`, whose total memory is `memory_bytes`."""
        self._device, self.tile_bytes = device, _TILE_MEMORY_FRACTION * memory_bytes

    def to_device(self, array: Array) -> Any:
        """Copy `array` to a `DeviceArray` on this device."""
        return DeviceArray(to_tensor(array, self._device))

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Run the block with one thread per concurrent tile, and with convolutions in full float32.

        Raises:
            InputError: The device ran out of memory within the block.
        """
        try:
            # By default cuDNN uses TF32, which has a 10-bit mantissa.
            with (
                torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
                use_thread_pool(_CONCURRENT_TILE_COUNT),
            ):
                yield
        except torch.OutOfMemoryError:
            detail = "the GPU is out of memory; close other programs that use it, or use --device cpu"
            raise InputError(detail, option="device", value="cuda") from None


def open_first_gpu() -> Gpu:
    """Open torch's default CUDA device, or raise `InputError` if there is none."""
    if not torch.cuda.is_available():
        raise InputError("torch finds no CUDA device; use --device cpu", option="device", value="cuda")
    _, total_bytes = torch.cuda.mem_get_info()
    return Gpu(torch.device("cuda"), total_bytes)
