"""Registered frames in sensor coordinates, which a crop does not change."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from burstsharp.arrays import Array, FloatArray
from burstsharp.frames import Frame
from burstsharp.geometry import Box, make_translation, transform_points
from burstsharp.imaging.intensity_scale import SATURATION_FRACTION, IntensityScale
from burstsharp.registration.photometric import PhotometricModel

_PHASE_STEP_COUNT = 1000  # origins are compared to this fraction of a pixel; chosen
_MIN_COMMON_AREA_FRACTION = 0.4  # of the first view's box; chosen


class Lattice(NamedTuple):
    """Identifies the frames that the same photosites recorded. The two fields of a video have one each."""

    pitch: tuple[float, float]
    phase: tuple[int, int]
    """The origin modulo the pitch, in thousandths of the pitch."""
    orientation: tuple[bool, bool, bool]


def locate_on_sensor(frame: Frame) -> tuple[Lattice, Box]:
    """Return the lattice of a frame or of a crop, and the box of its pixels on that lattice."""
    (x, phase_x), (y, phase_y) = (
        divmod(round(origin / pitch * _PHASE_STEP_COUNT), _PHASE_STEP_COUNT)
        for origin, pitch in zip(frame.origin, frame.pitch, strict=True)
    )
    return Lattice(frame.pitch, (phase_x, phase_y), frame.orientation), Box(x, y, *frame.box[2:])


def get_cfa_period(frame: Frame) -> int:
    """Return the distance in pixels, along either axis, at which a frame's colors repeat."""
    return 1 if frame.cfa_pattern is None else len(frame.cfa_pattern)


def get_full_scale(frame: Frame) -> float:
    """Return the stored value of white minus that of black, as a mean over the colors."""
    return float(np.mean(np.subtract(frame.white, frame.black)))


class SensorView(NamedTuple):
    """An uncorrected frame with its registration. Boxes are in sensor coordinates."""

    frame: Frame
    homography: Array
    """3x3, from the frame's display positions to the reference's."""
    photometric: PhotometricModel

    @property
    def box(self) -> Box:
        """The pixels that the frame holds."""
        return locate_on_sensor(self.frame)[1]

    def crop(self, box: Box) -> SensorView:
        """Return the view of the pixels in `box`, without a copy."""
        return self._replace(frame=self.frame.crop(box.intersect(self.box).relative_to(self.box)))

    def compute_mapping(self, target: SensorView) -> Array:
        """Compute the 3x3 map from sensor positions to those at which `target` shows the same scene point."""
        source_to_reference, target_to_reference = (
            view.homography @ view.frame.to_display @ make_translation(*np.negative(view.box[:2]))
            for view in (self, target)
        )
        return np.asarray(np.linalg.solve(target_to_reference, source_to_reference))

    def compute_displacements(self, target: SensorView, points: Array) -> Array:
        """Compute the (x, y) motion to `target` of the scene at each of the sensor `points`, (..., 2)."""
        return np.asarray(transform_points(self.compute_mapping(target), points) - points)

    def read_intensities(self, intensity_scale: IntensityScale) -> FloatArray:
        """Return the normalized intensities, (height, width, depth), with NaN where invalid or saturated."""
        values = self.frame.get_values()
        if self.frame.can_saturate:
            values[values >= SATURATION_FRACTION] = np.nan
        if self.frame.valid is not None:
            values[~self.frame.valid] = np.nan
        return intensity_scale.normalize(values)


def sample_evenly(views: Sequence[SensorView], max_count: int) -> list[SensorView]:
    """Return at most `max_count` of the views, evenly spaced and in the order of their frame indices."""
    ordered = sorted(views, key=lambda view: view.frame.index)
    positions = np.linspace(0, len(ordered) - 1, min(max_count, len(ordered)))
    return [ordered[round(position)] for position in positions]


def crop_to_common_box(views: Sequence[SensorView]) -> list[SensorView]:
    """Crop the views to the sensor pixels that all of them hold.

    The crops of a tracked region move over the sensor. A view is omitted if it would reduce the common box
    to under 40% of the first view's.
    """
    box, selected = views[0].box, []
    for view in views:
        if (common := box.intersect(view.box)).area >= _MIN_COMMON_AREA_FRACTION * views[0].box.area:
            box = common
            selected.append(view)
    return [view.crop(box) for view in selected]


def get_central_box(box: Box, side: int) -> Box:
    """Return the square of `side` pixels at the center of `box`, clipped to `box`."""
    return Box(box.x + (box.width - side) // 2, box.y + (box.height - side) // 2, side, side).intersect(box)
