"""Bounded samples of a few consecutive frames, the *probe frames*, on which hypotheses are tested."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from burstsharp.arrays import Array, FloatArray, as_float32
from burstsharp.frames import Frame
from burstsharp.geometry import Box
from burstsharp.imaging.color import CODEC_LUMA_WEIGHTS
from burstsharp.imaging.preview import average_channels

TILE_SIDE = 32
"""In pixels; chosen."""


def convert_to_luma(pixels: Array) -> FloatArray:
    """Reduce the last axis of stored `pixels` to luma, which chroma subsampling leaves intact."""
    values = pixels.astype(np.float32)
    return values @ as_float32(CODEC_LUMA_WEIGHTS) if values.shape[-1] == 3 else average_channels(values)


def select_tile_corners(box: Box, max_count: int) -> Array:
    """Spread at most about `max_count` tiles evenly over `box`, which must hold one.

    Returns:
        (count, 2): the (x, y) of each tile's first pixel. Both are even, so all tiles have the same parity.
    """
    sides = np.array(box[2:])
    counts = np.maximum(sides / max(TILE_SIDE, np.sqrt(box.area / max_count)), 1).round().astype(int)
    xs, ys = (
        (start + np.linspace(0, side - TILE_SIDE, count).astype(int)) // 2 * 2
        for start, side, count in zip(box[:2], sides, counts, strict=True)
    )
    return np.stack(np.meshgrid(xs, ys), -1).reshape(-1, 2)


def extract_tiles(frames: Sequence[Frame], corners: Array) -> FloatArray:
    """Extract the luma of the tiles at `corners`, in stored units, as (frames, tiles, 32, 32)."""
    return np.stack(
        [
            convert_to_luma(
                sliding_window_view(frame.pixels, (TILE_SIDE, TILE_SIDE, frame.pixels.shape[2]))[
                    corners[:, 1], corners[:, 0], 0
                ]
            )
            for frame in frames
        ]
    )


def build_hann_window(length: int) -> FloatArray:
    """Build sin^2(pi * (i + 0.5) / length), scaled to sum to 1."""
    return as_float32(np.sin(np.pi * (np.arange(length) + 0.5) / length) ** 2 * 2 / length)
