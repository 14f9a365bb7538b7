"""The masking of defective pixels in a frame."""

from dataclasses import replace

import numpy as np

from burstsharp.arrays import Array
from burstsharp.degradation.sensor.views import get_cfa_period, locate_on_sensor
from burstsharp.frames import Frame


def list_window_offsets(radius: int) -> Array:
    """List the (x, y) offsets, (n, 2), within `radius` along both axes, without (0, 0)."""
    offsets = np.argwhere(np.ones((2 * radius + 1,) * 2)) - radius
    return np.asarray(offsets[offsets.any(1)])


def get_ring_radius(frame: Frame) -> int:
    """Return the distance to a pixel's *ring*: the nearest 8 of its color that a defect does not reach."""
    return max(get_cfa_period(frame), 2)


def read_clipped(frame: Frame, x: Array, y: Array, channels: Array | slice) -> Array:
    """Read the stored pixels at integer coordinates, which are clipped to the frame."""
    height, width = frame.pixels.shape[:2]
    rows, columns = np.minimum(np.maximum(y, 0), height - 1), np.minimum(np.maximum(x, 0), width - 1)
    return np.asarray(frame.pixels[rows, columns, channels])


def _locate_in_frame(frame: Frame, positions: Array) -> Array:
    """Return the stored x and y, (2, m), of those (x, y) sensor `positions` that `frame` holds."""
    box = locate_on_sensor(frame)[1]
    positions = positions - box[:2]
    return np.asarray(positions[((positions >= 0) & (positions < box[2:])).all(1)].T)


def invalidate_pixels(frame: Frame, positions: Array) -> Frame:
    """Mark the (x, y) sensor `positions`, (n, 2), as invalid in a new frame that shares the pixel array."""
    x, y = _locate_in_frame(frame, positions)
    valid = np.ones(frame.pixels.shape[:2], bool) if frame.valid is None else frame.valid.copy()
    valid[y, x] = False
    return replace(frame, valid=valid)


def mask_pixels(frame: Frame, positions: Array) -> Frame:
    """Call `invalidate_pixels`, and replace those pixels by the median of their ring in a copy.

    Previews and registration read invalid pixels too.
    """
    (x, y), pixels = _locate_in_frame(frame, positions), frame.pixels.copy()
    ring_x, ring_y = get_ring_radius(frame) * list_window_offsets(1).T
    pixels[y, x] = np.median(read_clipped(frame, x[:, None] + ring_x, y[:, None] + ring_y, slice(None)), 1)
    return replace(invalidate_pixels(frame, positions), pixels=pixels)
