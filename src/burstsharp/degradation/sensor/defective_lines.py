"""Single defective columns and rows: extrema along their whole length in every frame.

They are too few to raise the floor of the line offsets, and may be stuck, so they are masked.
"""

from collections.abc import Sequence

import numpy as np

from burstsharp.arrays import Array
from burstsharp.degradation.sensor.masks import get_ring_radius
from burstsharp.degradation.sensor.offsets import OffsetClass
from burstsharp.degradation.sensor.views import SensorView

# All values are chosen.
_MIN_FRAME_COUNT = 4
_SAMPLE_COUNT = 48  # pixels of each line that are tested, at least
_MIN_Z_SCORE = 2  # of a pixel's contrast against the neighbors on both sides
_MIN_EXTREME_FRACTION = 0.7  # of a line's pixels, in every frame
_MIN_MOTION_LR = 2.5  # across the lines, without the frame at each extreme, which may be misregistered
_MAX_DEFECTIVE_FRACTION = 0.05  # of the lines; more are a static fence


def find_persistent_lines(
    views: Sequence[SensorView], offset_class: OffsetClass, noise_sigma: float
) -> Array:
    """Return the sensor x of each such column, or the y of each such row.

    They are defective if `has_motion_across` holds, and may otherwise be a wire or a pole.

    Args:
        views: Frames of one box.
        offset_class: `COLUMN` or `ROW`.
        noise_sigma: Of one frame, in stored units.
    """
    axis, box, radius = offset_class.value[0], views[0].box, get_ring_radius(views[0].frame)
    line_count, length = views[0].frame.pixels.shape[axis], views[0].frame.pixels.shape[1 - axis]
    no_lines = np.empty(0, int)
    if len(views) < _MIN_FRAME_COUNT or min(line_count, length) < _SAMPLE_COUNT:
        return no_lines
    stride = length // _SAMPLE_COUNT | 1  # odd, to sample every color of a Bayer mosaic
    is_extreme = np.ones((2, line_count - 2 * radius, views[0].frame.pixels.shape[2]), bool)
    for view in views:
        lines = np.moveaxis(view.frame.pixels, axis, 0)[:, ::stride].astype(np.float32)
        center, before, after = lines[radius:-radius], lines[: -2 * radius], lines[2 * radius :]
        contrasts = np.stack([center - np.maximum(before, after), np.minimum(before, after) - center])
        is_extreme &= (contrasts > _MIN_Z_SCORE * noise_sigma).mean(2) > _MIN_EXTREME_FRACTION
        if not is_extreme.any():
            return no_lines
    indices = np.flatnonzero(is_extreme.any((0, 2))) + radius
    if len(indices) > _MAX_DEFECTIVE_FRACTION * line_count:
        return no_lines
    return np.asarray(indices + box[1 - axis])


def has_motion_across(views: Sequence[SensorView], offset_class: OffsetClass) -> bool:
    """Return whether the scene crosses 2.5 lines of the class in four or more `views`."""
    displacements = [views[0].compute_displacements(view, views[0].box.center) for view in views]
    shifts = sorted(displacement[1 - offset_class.value[0]] for displacement in displacements)
    return bool(shifts[-2] - shifts[1] >= _MIN_MOTION_LR)
