"""Conversion between a whole frame and its two fields: its alternate rows, or columns once it is rotated."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from burstsharp.arrays import Array
from burstsharp.frames import Frame


class FieldLayout(NamedTuple):
    """How a frame divides into two fields."""

    axis: int
    """The coordinate that alternates between the fields: 1 (y) for rows, and 0 (x) for columns."""
    first_parity: int
    """0 if the field with line 0 was recorded first, and otherwise 1."""

    @classmethod
    def from_fields(cls, first: Frame, second: Frame) -> FieldLayout:
        """Return the layout of two fields, which are in temporal order."""
        offset = np.subtract(first.origin, second.origin)
        axis = int(np.abs(offset).argmax())
        return cls(axis, int(offset[axis] > 0))

    @classmethod
    def from_stored_order(cls, frame: Frame, *, is_bottom_first: bool) -> FieldLayout:
        """Return the layout of a whole frame whose rows, before it was turned upright, were interlaced."""
        _, is_flipped, is_transposed = frame.orientation
        axis = 0 if is_transposed else 1
        top_parity = (frame.box[2 + axis] - 1) % 2 if is_flipped else 0
        return cls(axis, top_parity ^ is_bottom_first)


def split_fields(frame: Frame, layout: FieldLayout, delay_seconds: float) -> list[Frame]:
    """Return the two fields of `frame` in temporal order, the second `delay_seconds` after the first."""
    fields = []
    for order, parity in enumerate((layout.first_parity, 1 - layout.first_parity)):
        lines = np.s_[parity::2] if layout.axis else np.s_[:, parity::2]
        pitch, origin = list(frame.pitch), list(frame.origin)
        origin[layout.axis] += parity * pitch[layout.axis]
        pitch[layout.axis] *= 2
        fields.append(
            replace(
                frame,
                pixels=np.ascontiguousarray(frame.pixels[lines]),
                valid=None if frame.valid is None else np.ascontiguousarray(frame.valid[lines]),
                pitch=(pitch[0], pitch[1]),
                origin=(origin[0], origin[1]),
                time=None if frame.time is None else frame.time + order * delay_seconds,
            )
        )
    return fields


def weave_fields(fields: Sequence[Frame]) -> Frame:
    """Interleave two fields into a whole frame at the time of the first. A single frame is returned as is."""
    if len(fields) == 1:
        return fields[0]
    axis, first_parity = FieldLayout.from_fields(*fields)
    even, odd = fields[first_parity], fields[1 - first_parity]

    def interleave(even_lines: Array, odd_lines: Array) -> Array:
        woven = np.concatenate([even_lines, odd_lines], 1 - axis)
        for parity, lines in enumerate((even_lines, odd_lines)):
            woven[np.s_[parity::2] if axis else np.s_[:, parity::2]] = lines
        return woven

    valid = None
    if even.valid is not None or odd.valid is not None:
        valid = interleave(
            *(
                np.ones(each.pixels.shape[:2], bool) if each.valid is None else each.valid
                for each in (even, odd)
            )
        )
    pitch = (even.pitch[0], even.pitch[1] / 2) if axis else (even.pitch[0] / 2, even.pitch[1])
    return replace(
        even, pixels=interleave(even.pixels, odd.pixels), valid=valid, pitch=pitch, time=fields[0].time
    )
