"""Bursts of frames that are already in memory."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from burstsharp.arrays import Array
from burstsharp.errors import InputError
from burstsharp.formats.errors import FileError
from burstsharp.formats.limits import check_frame_size
from burstsharp.formats.samples import build_frame, get_output_dtype
from burstsharp.formats.stills import StillBurst, StillHeader
from burstsharp.frames import BurstMetadata

MAX_COLOR_CHANNELS = 4
"""A last axis up to this long (RGBA) is taken for channels rather than for columns."""
MAX_LEADING_CHANNELS = 16
"""A first axis up to this long, and much shorter than the others, is taken for channels. Chosen."""


def is_single_image(array: Array) -> bool:
    """Return whether an array is (height, width) or (height, width, up to 4 channels), not a stack."""
    return array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= MAX_COLOR_CHANNELS)


def _is_channels_first(shape: tuple[int, ...]) -> bool:
    """Return whether a frame's shape is more plausibly (channels, height, width) than channels last."""
    if len(shape) != 3 or shape[2] <= MAX_COLOR_CHANNELS:
        return False
    return shape[0] <= MAX_COLOR_CHANNELS or shape[0] <= min(MAX_LEADING_CHANNELS, min(shape[1:]) / 2)


def _build_header(item: object, name: str) -> StillHeader:
    """Validate one in-memory frame and return its header.

    Args:
        item: An array-like of shape (height, width) or (height, width, channels). Three channels are RGB.
        name: The frame's name in the header and in error messages.

    Raises:
        InputError: `item` is None, has another number of axes, appears to have its channels first, or has an
            unsupported size or dtype.
    """
    try:
        if item is None:
            raise FileError("it is None, as from an image reader that failed; give an array or a path")
        array = np.asarray(item)
        if array.ndim not in (2, 3):
            raise FileError(f"its shape is {array.shape}; give [height, width] or [height, width, channels]")
        if _is_channels_first(array.shape):
            raise FileError(
                f"its shape {array.shape} has the channels first; "
                "give [height, width, channels], as from np.moveaxis(frames, -3, -1)"
            )
        size, channel_count = (array.shape[1], array.shape[0]), array.shape[2] if array.ndim == 3 else 1
        check_frame_size(size, channel_count)
        metadata = BurstMetadata(size, channel_count, get_output_dtype(array.dtype), rgb=channel_count == 3)
    except FileError as error:
        raise InputError(f"{name}: {error}") from None
    return StillHeader(metadata, partial(build_frame, array), name=name)


def open_arrays(arrays: Sequence[Array] | Array) -> StillBurst:
    """Open a sequence of (height, width[, channels]) arrays, or one array of such frames, as a burst."""
    if isinstance(arrays, np.ndarray) and (arrays.ndim < 2 or is_single_image(arrays)):
        raise InputError(
            f"the array: shape {arrays.shape} is not a stack of frames; "
            "give [frames, height, width], [frames, height, width, channels] or a list of frames"
        )
    headers = [_build_header(item, f"frame {frame_index}") for frame_index, item in enumerate(arrays)]
    return StillBurst("the arrays", (), headers)
