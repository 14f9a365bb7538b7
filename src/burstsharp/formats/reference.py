"""A burst with the metadata and the orientation of its reference frame."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from PIL.ExifTags import Base

from burstsharp.errors import InputError
from burstsharp.formats.motion_photo import get_still_metadata
from burstsharp.formats.orientation import Orientation
from burstsharp.formats.selection import get_frame_times
from burstsharp.formats.stills import StillBurst
from burstsharp.frames import Burst, BurstMetadata, Frame, UnreadableFrame


def get_still_burst(burst: Burst) -> StillBurst | None:
    """Return the `StillBurst` that `burst` is or wraps, or None if frames have no headers of their own.

    A wrapper exposes it as the attribute `still_burst`. Videos and packs have none.
    """
    return burst if isinstance(burst, StillBurst) else getattr(burst, "still_burst", None)


def has_mixed_orientations(burst: Burst) -> bool:
    """Return whether orientation tags differ, so that display coordinates depend on the reference."""
    still_burst = get_still_burst(burst)
    return still_burst is not None and still_burst.has_mixed_orientations


def read_stated_exposure(burst: Burst, frame_index: int) -> float:
    """Return a frame's EXIF exposure time * ISO / f-number^2, or NaN if it states no exposure time."""
    if (still_burst := get_still_burst(burst)) is None:
        return math.nan
    try:
        tags = still_burst.read_frame_metadata(frame_index)[0].tags["exif"]["photo"]
        iso, f_number = (
            float(np.ravel(tags.get(code) or 1)[0]) for code in (Base.ISOSpeedRatings, Base.FNumber)
        )
        exposure = float(tags[Base.ExposureTime]) * iso / f_number**2
    except InputError, KeyError, TypeError, ValueError, ZeroDivisionError:
        return math.nan
    return exposure if 0 < exposure < math.inf else math.nan


class ReferencedBurst:
    """A view of a burst whose metadata is that of one frame, and whose frames are upright by its tag."""

    def __init__(self, burst: Burst, reference_index: int) -> None:
        """Read the metadata of frame `reference_index`. A video or a pack keeps its shared metadata.

        Raises:
            InputError: If the metadata of that frame is damaged.
        """
        self.name, self.paths, self.times = burst.name, burst.paths, get_frame_times(burst)
        self._burst, self.still_burst = burst, get_still_burst(burst)
        self.metadata: BurstMetadata = burst.metadata
        self._correction = Orientation()
        if reference_index == burst.metadata.still_index:
            self.metadata = get_still_metadata(burst) or burst.metadata
        elif self.still_burst is not None:
            metadata, self._correction = self.still_burst.read_frame_metadata(reference_index)
            tags = dict(metadata.tags)
            if notes := (*burst.metadata.tags.get("notes", ()), *tags.get("notes", ())):
                tags["notes"] = tuple(dict.fromkeys(notes))
            if "shading" not in burst.metadata.tags:  # A flat field has replaced the lens-shading map.
                tags.pop("shading", None)
            self.metadata = replace(metadata, tags=tags)

    def __len__(self) -> int:
        """Return the frame count."""
        return len(self._burst)

    def read(self, frame_indices: Sequence[int]) -> Iterator[Frame | UnreadableFrame]:
        """Yield the frames at these indices, in the reference's orientation."""
        for frame in self._burst.read(frame_indices):
            yield self.orient_frame(frame) if isinstance(frame, Frame) else frame

    def orient_frame(self, frame: Frame) -> Frame:
        """Convert a frame of the wrapped burst to the reference's orientation."""
        if self._correction == Orientation():
            return frame
        return self._correction.transform_frame(frame, self._burst.metadata.size)
