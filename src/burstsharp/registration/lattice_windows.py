"""Equally sized windows on the frames' own pixels, in which a Bayer mosaic is a four-channel image.

A *lattice pixel* is one period of a frame's sampling pattern: a stored pixel, or a 2x2 Bayer tile.
"""

from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from burstsharp.arrays import Array, FloatArray, as_float32
from burstsharp.frames import Frame
from burstsharp.geometry import Box, transform_points
from burstsharp.imaging.preview import demosaic_frame
from burstsharp.registration.pyramid import get_stored_box

MARGIN = 16
"""The lattice pixels by which a window exceeds the region on each side, at least; chosen."""

_BAYER_PERIOD = 2


class Window(NamedTuple):
    """A frame's pixels around the region."""

    values: FloatArray
    """(height, width, channels), in fractions of full scale. The frame's border is replicated."""
    valid: Array
    """(height, width) of uint8: 1 where the frame recorded all channels."""
    offset: Array
    """The reference's lattice position p shows the same as p + offset here, under the global shift."""


class Lattice:
    """Cuts windows that follow a region of the reference, without resampling.

    Attributes:
        shape: The (height, width) of each window.
        pitch: The (x, y) display pixels per lattice pixel.
        to_display: 3x3, from the pixels of the reference's window to its display positions.
        interior: The part of a window that lies on the reference frame.
    """

    def __init__(self, reference: Frame, region: Box, size_multiple: int) -> None:
        """Cover `region` and the margin with a window whose sides are multiples of `size_multiple`."""
        self._reference = reference = _demosaic_large_pattern(reference)
        self._period = period = 1 if reference.cfa_pattern is None else _BAYER_PERIOD
        box = Box.from_points(get_stored_box(reference, region).corners // period).pad(MARGIN)
        self._corner = np.array(box[:2]) * period
        self.shape = box.height + -box.height % size_multiple, box.width + -box.width % size_multiple
        self.pitch = np.array(reference.pitch) * period
        (x, y), center = self._corner, (period - 1) / 2
        self.to_display = reference.to_display @ [[period, 0, x + center], [0, period, y + center], [0, 0, 1]]
        frame_box = Box(-box.x, -box.y, *(-(-side // period) for side in reference.box[2:]))
        self.interior = frame_box.intersect(Box(0, 0, *self.shape[::-1]))

    def cut_window(self, frame: Frame, shift: Array) -> Window:
        """Cut the window of `frame`, whose display position p + `shift` shows the reference's p."""
        frame, period, size = _demosaic_large_pattern(frame), self._period, np.array(self.shape[::-1])
        display_corner = transform_points(self._reference.to_display, self._corner) + shift
        exact_corner = transform_points(np.linalg.inv(frame.to_display), display_corner)
        phase = self._find_pattern_phase(frame)
        corner = np.rint((exact_corner - phase) / period).astype(int)
        tile_counts = (np.array(frame.box[2:]) - phase) // period
        # The nearest pixel fills a window that is wholly outside the frame.
        start = corner.clip(0, tile_counts - 1)
        stop = np.maximum(np.minimum(corner + size, tile_counts), start + 1)
        crop = frame.crop(Box(*(start * period + phase).tolist(), *((stop - start) * period).tolist()))
        before = (start - corner).clip(0, size - (stop - start))
        padding = np.array([before, size - (stop - start) - before]).T[::-1]
        is_inside = (start >= corner).all() and (stop <= corner + size).all()
        valid = np.full((stop - start)[::-1], is_inside, np.uint8)
        if crop.valid is not None:
            valid &= _pack_tiles(crop.valid[..., None], period).all(2)
        values = np.pad(_pack_tiles(crop.get_values(), period), (*padding, (0, 0)), "edge")
        return Window(values, np.pad(valid, padding), (exact_corner - phase) / period - corner)

    def build_frame(self, values: FloatArray, valid: Array) -> Frame:
        """Build a frame like the reference from the `interior` of a window's `values` and `valid` mask."""
        period, reference, (height, width, _) = self._period, self._reference, values.shape
        pixels = values.reshape(height, width, period, period, -1).swapaxes(1, 2)
        pixels = pixels.reshape(height * period, width * period, -1)
        corner = self._corner + period * np.array(self.interior[:2])
        return Frame(
            name=reference.name,
            index=reference.index,
            pixels=np.ascontiguousarray(pixels),
            can_saturate=reference.can_saturate,
            cfa_pattern=reference.cfa_pattern,
            valid=None if valid.all() else valid.repeat(period, 0).repeat(period, 1),
            pitch=reference.pitch,
            origin=tuple(transform_points(reference.to_display, corner).tolist()),
        )

    def _find_pattern_phase(self, frame: Frame) -> Array:
        """Return the stored pixel (x, y) of `frame` at which the reference's CFA pattern starts."""
        if (pattern := self._reference.cfa_pattern) is None or frame.cfa_pattern is None:
            return np.zeros(2, int)
        phases = list(product(range(_BAYER_PERIOD), repeat=2))
        matches = [(np.roll(frame.cfa_pattern, (-y, -x), (0, 1)) == pattern).sum() for x, y in phases]
        return np.array(phases[int(np.argmax(matches))])


def _pack_tiles(pixels: Array, period: int) -> Array:
    """Move each tile of `period` x `period` pixels of (height, width, channels) into the channel axis."""
    height, width = pixels.shape[0] // period, pixels.shape[1] // period
    return pixels.reshape(height, period, width, period, -1).swapaxes(1, 2).reshape(height, width, -1)


def _demosaic_large_pattern(frame: Frame) -> Frame:
    """Return an X-Trans frame as RGB, since its sites are too sparse to interpolate; others as they are."""
    if frame.cfa_pattern is None or frame.cfa_pattern.shape == (_BAYER_PERIOD, _BAYER_PERIOD):
        return frame
    return replace(frame, pixels=as_float32(demosaic_frame(frame)), cfa_pattern=None, black=0.0, white=1.0)
