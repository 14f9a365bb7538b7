"""The additive pattern f = column offsets + row offsets + pixel offsets, and its subtraction from a frame."""

from collections.abc import Mapping
from dataclasses import replace
from enum import Enum
from typing import NamedTuple

import numpy as np

from burstsharp.arrays import Array, FloatArray
from burstsharp.degradation.sensor.views import get_full_scale, locate_on_sensor
from burstsharp.frames import Frame
from burstsharp.geometry import Box
from burstsharp.imaging.intensity_scale import SATURATION_FRACTION, IntensityScale


class OffsetClass(Enum):
    """A component of the pattern. Its value lists the array axes along which the component varies."""

    COLUMN = (1,)
    ROW = (0,)
    PIXEL = (0, 1)

    @property
    def constant_axes(self) -> tuple[int, ...]:
        """The array axes along which the component is constant."""
        return tuple(axis for axis in (0, 1) if axis not in self.value)

    def reduce_sum(self, image: FloatArray) -> FloatArray:
        """Sum (height, width, depth) along `constant_axes`, keeping them: the adjoint of broadcasting."""
        return np.asarray(image.sum(self.constant_axes, keepdims=True)) if self.constant_axes else image


type ClassVariances = Mapping[OffsetClass, float]
"""The prior variance of each class in the model, in squared normalized intensity."""


class OffsetPattern(NamedTuple):
    """The estimated offsets of the sensor pixels in `box`."""

    box: Box
    components: Mapping[OffsetClass, FloatArray]
    """In fractions of full scale. Each broadcasts to (box.height, box.width, depth)."""
    is_separated: bool
    """Motion separated it from the scene. Otherwise it is only the part that flat areas reveal."""

    @classmethod
    def from_normalized(
        cls,
        box: Box,
        components: Mapping[OffsetClass, FloatArray],
        intensity_scale: IntensityScale,
        *,
        is_separated: bool,
    ) -> OffsetPattern:
        """Build a pattern from `components` in normalized intensity."""
        span = np.float32(intensity_scale.span)
        return cls(box, {key: offsets * span for key, offsets in components.items()}, is_separated)

    def subtract_from(self, frame: Frame) -> Frame:
        """Return a copy of `frame` without the pattern. Saturated samples are unchanged.

        Integer pixels keep their type. They are rounded stochastically, since the error of rounding to the
        nearest integer would be the same in every frame, and so a fixed pattern itself.
        """
        frame_box = locate_on_sensor(frame)[1]
        if not (box := self.box.intersect(frame_box)).area:
            return frame
        corrected = replace(frame, pixels=frame.pixels.copy())
        crop = corrected.crop(box.relative_to(frame_box))
        offsets = np.zeros(crop.pixels.shape, np.float32)
        for component in self.components.values():
            whole = np.broadcast_to(component, (self.box.height, self.box.width, offsets.shape[2]))
            offsets += whole[box.relative_to(self.box).slices]
        if frame.can_saturate:
            offsets *= crop.get_values() < SATURATION_FRACTION
        offsets *= np.float32(get_full_scale(frame))
        crop.pixels[...] = _subtract_in_type(crop.pixels, offsets, seed=frame.index)
        return corrected


def _subtract_in_type(pixels: Array, offsets: FloatArray, seed: int) -> Array:
    """Compute pixels - offsets; for integer `pixels`, rounded without bias and clipped to their type."""
    if pixels.dtype.kind == "f":
        return pixels - offsets
    steps = np.floor(offsets + np.random.default_rng(seed).random(offsets.shape, np.float32))
    limits = np.iinfo(pixels.dtype)
    return np.asarray(np.clip(pixels - steps, limits.min, limits.max))
