"""Size limits for input and output, checked against headers before any pixels are allocated."""

import math
import sys
from functools import cache

import proclimits

from burstsharp.formats.errors import FileError

MAX_FRAME_PIXELS = 500_000_000
"""The maximum width x height of an input frame. Chosen."""
MAX_FRAME_COUNT = 1_000_000
"""The maximum number of frames in one input. Chosen."""
MAX_CHANNEL_COUNT = 120
"""The maximum channel count. OpenCV accepts 128, and the pipeline stacks a few channels of its own."""
MAX_OUTPUT_PIXELS = 4_000_000_000
"""The maximum width x height of an output image. Chosen."""
_SAMPLE_BYTES = 4  # float32


def get_memory_limit_bytes() -> float:
    """Return the smallest of the physical memory and the container and address-space limits, in bytes."""
    limit_bytes = _get_system_memory_bytes()
    if sys.platform != "win32":
        import resource

        address_space_bytes = resource.getrlimit(resource.RLIMIT_AS)[0]
        if address_space_bytes != resource.RLIM_INFINITY:
            limit_bytes = min(limit_bytes, address_space_bytes)
    return limit_bytes


@cache  # It takes about a millisecond, and every file's header is checked against it.
def _get_system_memory_bytes() -> float:
    """Return the physical memory or, if lower, the tightest cgroup or Windows job limit, in bytes."""
    machine_bytes = proclimits.get_machine_memory_bytes() or math.inf
    budget = proclimits.get_memory_budget()
    return min(machine_bytes, budget.limit) if budget else machine_bytes


def check_frame_size(size: tuple[int, int], channel_count: int, frame_count: int = 1) -> None:
    """Check that frames of `size`, (width, height), are within the limits and fit in memory as float32.

    Args:
        size: The frame size in pixels.
        channel_count: The channels of each frame.
        frame_count: How many frames must be in memory together.

    Raises:
        FileError: If they are empty or too large. The message does not name the file.
    """
    if min(*size, channel_count) < 1:
        raise FileError("it has no pixels; give an image")
    if channel_count > MAX_CHANNEL_COUNT:
        raise FileError(
            f"it has {channel_count} channels, over the limit of {MAX_CHANNEL_COUNT}; split them into groups"
        )
    _check_image_size(size, channel_count * frame_count, MAX_FRAME_PIXELS, "crop it first")


def check_output_size(size: tuple[int, int], channel_count: int) -> None:
    """Raise `FileError` if a float32 output of `size`, (width, height), exceeds the pixel limit or memory.

    The message states the size, the limit and the remedy, and names no file.
    """
    _check_image_size(size, channel_count, MAX_OUTPUT_PIXELS, "lower --scale or select a region with --roi")


def check_frame_count(frame_count: int) -> None:
    """Raise `FileError` if `frame_count` exceeds `MAX_FRAME_COUNT`."""
    if frame_count > MAX_FRAME_COUNT:
        raise FileError(
            f"it has more than the limit of {MAX_FRAME_COUNT:,} frames; extract the section that you need"
        )


def _check_image_size(size: tuple[int, int], plane_count: int, max_pixels: int, remedy: str) -> None:
    """Raise `FileError` if `size` exceeds `max_pixels`, or `plane_count` float32 planes exceed memory."""
    width, height = size
    if width * height > max_pixels:
        raise FileError(f"{width}x{height} is over the limit of {max_pixels // 10**6:,} megapixels; {remedy}")
    required_bytes, limit_bytes = width * height * plane_count * _SAMPLE_BYTES, get_memory_limit_bytes()
    if required_bytes > limit_bytes:
        raise FileError(
            f"{width}x{height} needs {required_bytes / 1e9:.1f} GB of memory, "
            f"and there is {limit_bytes / 1e9:.1f} GB; {remedy}"
        )
