"""When each frame was exposed, and for how long."""

import math
from collections.abc import Sequence
from os import PathLike

import numpy as np
from PIL.ExifTags import Base

from burstsharp import formats
from burstsharp.arrays import Array
from burstsharp.errors import InputError
from burstsharp.frames import Burst, BurstMetadata
from burstsharp.registration.registered_frame import RegisteredFrame

type FrameTimesOption = str | PathLike[str] | Sequence[float] | Array


def load_frame_times(
    burst: Burst, frame_indices: Sequence[int], option: FrameTimesOption | None, *, is_required: bool
) -> dict[int, float] | None:
    """Read `--frame-times` as seconds by frame index, or return None if the frames keep their own times.

    Raises:
        InputError: A time is missing or repeated, or `is_required` and the frames have no distinct times.
    """
    if option is None:
        recorded_times = formats.get_frame_times(burst)
        distinct_times = {
            recorded_times[index] for index in frame_indices if not math.isnan(recorded_times[index])
        }
        if is_required and len(frame_indices) > 1 and len(distinct_times) < 2:
            raise InputError(
                f"{burst.name}: its frames state no exact times, which --gyro needs; add --frame-times"
            )
        return None
    name = str(option) if isinstance(option, str | PathLike) else "frame_times"
    times = formats.read_frame_times(option)
    if missing_indices := [index for index in frame_indices if index not in times]:
        raise InputError(
            f"{name}: has no time for frame {missing_indices[0]}; give one for each frame, numbered from 0"
        )
    if len({times[index] for index in frame_indices}) < len(frame_indices):
        raise InputError(
            f"{name}: some frames share a time, as when a spreadsheet rounds them; use the original"
        )
    return times


def get_timestamps(frames: Sequence[RegisteredFrame]) -> Array:
    """Return the start of each frame's exposure in seconds, or NaN where it is unknown."""
    return np.array([registered.frame.time for registered in frames], float)


def get_exposure_seconds(metadata: BurstMetadata) -> float:
    """Return the EXIF exposure time, or 0 if the files state none."""
    try:
        seconds = float(metadata.tags["exif"]["photo"][Base.ExposureTime])
    except KeyError, TypeError, ValueError, ZeroDivisionError:
        return 0.0
    return seconds if 0 < seconds < math.inf else 0.0
