"""The frame reader of a run, which applies the mask, the frame times, the exclusions and the conversion."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

import cv2
import numpy as np

from burstsharp.arrays import Array
from burstsharp.degradation.sampling import PROBE_COUNT, Sampling
from burstsharp.findings import DegradationOptions
from burstsharp.formats import FrameMasks, get_frame_times
from burstsharp.formats.reference import read_stated_exposure
from burstsharp.frames import Burst, Frame, UnreadableFrame
from burstsharp.geometry import Box
from burstsharp.pipeline.bracket.estimation import check_bracket_support, estimate_bracket, may_be_bracket
from burstsharp.pipeline.frame_conversion import FrameConversion
from burstsharp.pipeline.frame_properties import FrameProperties
from burstsharp.pipeline.still_pairing import StillPairing

type FieldKey = tuple[int, tuple[float, float]]
"""A frame's index and its origin, which tells two fields apart."""


class FrameLoader:
    """Reads a burst's usable frames, and records which ones it skipped.

    Attributes:
        metadata: That of the frames that `read` yields.
        conversion: What `read` applies to the decoded frames.
        pairing: None unless a Motion Photo's still is among the frames.
        unreadable_frames: By frame index, the frames whose decoding has failed so far.
        excluded_names: By frame index, the names of the excluded frames that were skipped so far.
        frame_properties: By frame index, what the files state about the frames that were decoded so far.
    """

    def __init__(
        self,
        burst: Burst,
        *,
        masks: FrameMasks | None = None,
        cache_frames: bool = False,
        frame_times: Mapping[int, float] | None = None,
        excluded_indices: Collection[int] = (),
        conversion: FrameConversion = FrameConversion(),  # noqa: B008
        initial_homographies: Mapping[FieldKey, Array] | None = None,
        pairing: StillPairing | None = None,
    ) -> None:
        """Wrap `burst`.

        Args:
            burst: The source of the frames.
            masks: The pixels to ignore. A frame whose mask excludes every pixel counts as unreadable.
            cache_frames: Keep the decoded frames, which saves time if whole frames are needed later anyway.
            frame_times: Seconds by frame index, which replace the frames' own times.
            excluded_indices: The frames to skip.
            conversion: The hypotheses, if they have been tested already.
            initial_homographies: These replace the `initial_homography` of all converted frames.
            pairing: Places a Motion Photo's still and video on one display.
        """
        self.name, self.metadata = burst.name, conversion.convert_metadata(burst.metadata)
        self.conversion, self._initial_homographies = conversion, initial_homographies
        self.unreadable_frames: dict[int, UnreadableFrame] = {}
        self.excluded_names: dict[int, str] = {}
        self.frame_properties: dict[int, FrameProperties] = {}
        self._burst, self._masks, self._caches_frames = burst, masks, cache_frames
        self._frame_times, self._excluded_indices = frame_times, excluded_indices
        self.pairing = pairing
        self._recorded_times = get_frame_times(burst) if frame_times else ()
        self._cache: dict[int, Sequence[Frame]] = {}

    def read(self, frame_indices: Sequence[int]) -> Iterator[Frame]:
        """Yield the usable frames among `frame_indices`, in that order.

        An interlaced frame yields two fields.
        """
        indices = [
            index
            for index in frame_indices
            if index not in self.unreadable_frames and index not in self.excluded_names
        ]
        for is_cached, group in groupby(indices, set(self._cache).__contains__):
            if is_cached:
                get_frames = self._cache.__getitem__ if self._caches_frames else self._cache.pop
                yield from (frame for index in group for frame in get_frames(index))
                continue
            for frames in map(self._convert_frames, self.read_stored(list(group))):
                if self._caches_frames:
                    self._cache[frames[0].index] = frames
                yield from frames

    def read_stored(self, frame_indices: Sequence[int]) -> Iterator[list[Frame]]:
        """Decode the usable frames among `frame_indices`, and yield each, or its two fields, unconverted."""
        for index, decoded in groupby(self._burst.read(frame_indices), lambda frame: frame.index):
            frames = []
            for frame in decoded:
                if isinstance(frame, Frame):
                    self.frame_properties.setdefault(index, FrameProperties.from_frame(frame, self.metadata))
                    frame = self.pairing.place_frame(frame) if self.pairing else frame
                if index in self._excluded_indices:
                    self.excluded_names[index] = frame.name
                elif isinstance(masked := self._apply_mask(frame), UnreadableFrame):
                    self.unreadable_frames[index] = masked
                else:
                    frames.append(self._apply_time(masked))
            if frames:
                yield frames

    def read_own_exposure(self, frame: Frame) -> Frame:
        """Decode the pixels of a bracket's `frame`, which may be a crop, with their recorded values."""
        stored_frames = next(self.read_stored([frame.index]))
        (whole,) = replace(self.conversion, bracket=None).convert_frames(stored_frames)
        x, y = np.rint(np.subtract(frame.origin, whole.origin) / whole.pitch).astype(int).tolist()
        return whole.crop(frame.box._replace(x=x, y=y))

    def estimate_conversion(
        self, frame_indices: range, reference_index: int, region: Box, options: DegradationOptions
    ) -> None:
        """Test the hypotheses on the reference and its neighbors, and convert all frames from now on.

        Those frames stay cached at least until they are read, so they are not decoded twice. `region` is in
        the file's display pixels.
        """
        if self.pairing:
            self.pairing.check_hypotheses(options)
            if self.pairing.is_still_reference:
                return
            frame_indices = self.pairing.video_indices
        start = max(min(frame_indices.index(reference_index), len(frame_indices) - PROBE_COUNT), 0)
        decoded = self.read(frame_indices[start : start + PROBE_COUNT])
        probes = {index: list(fields) for index, fields in groupby(decoded, lambda frame: frame.index)}
        self.conversion = FrameConversion.estimate(list(probes.values()), self.metadata, region, options)
        self.metadata = self.conversion.convert_metadata(self.metadata)
        self._cache |= probes
        for index, frames in self._cache.items():
            self._cache[index] = self._convert_frames(frames)

    def estimate_bracket(self, frame_indices: range, reference_index: int, mode: str) -> None:
        """Test whether the frames are an exposure bracket and, if so, convert all to radiance from now on.

        `mode` is the value of `--tone-map`. Call this after `estimate_conversion`.

        Raises:
            InputError: `mode` is `on`, but the frames cannot be a bracket.
        """
        indices = [index for index in frame_indices if index not in self._excluded_indices]
        has_fields = any(len(frames) > 1 for frames in self._cache.values())
        if mode == "off" or not check_bracket_support(self.metadata, len(indices), has_fields, mode):
            return
        # Any order of a bracket has different exposures among its ends and the frames after the reference.
        probe_indices = {indices[0], indices[-1], *[i for i in indices if i >= reference_index][:PROBE_COUNT]}
        probes = list(self.read(sorted(probe_indices, key=lambda index: (index != reference_index, index))))
        self._cache |= {frame.index: [frame] for frame in probes}
        if mode == "auto" and not may_be_bracket(probes, self.metadata):
            return
        read_exposure = partial(read_stated_exposure, self._burst)
        bracket = estimate_bracket(
            self.read, indices, reference_index, self.metadata, read_exposure, is_forced=mode == "on"
        )
        if bracket is not None:
            self.conversion = replace(self.conversion, bracket=bracket)
            for index in self._cache:
                self._cache[index] = list(map(bracket.convert_frame, self._cache[index]))

    def clear_cache(self, kept_indices: Collection[int] = ()) -> None:
        """Drop the cached frames but `kept_indices`, so that those which registration rejected are freed."""
        self._cache = {index: frames for index, frames in self._cache.items() if index in kept_indices}

    def _convert_frames(self, stored_frames: Sequence[Frame]) -> Sequence[Frame]:
        """Convert a frame or its two fields, and attach the initial homographies."""
        conversion = self.conversion
        if self.pairing and self.pairing.is_other_kind(stored_frames[0].index):
            conversion = replace(conversion, sampling=Sampling())  # it was tested on the reference's kind
        frames = conversion.convert_frames(stored_frames)
        if (homographies := self._initial_homographies) is None:
            return frames
        return [
            replace(frame, initial_homography=homographies.get((frame.index, frame.origin)))
            for frame in frames
        ]

    def _apply_time(self, frame: Frame) -> Frame:
        """Return the frame with its time from `frame_times`. A second field keeps its delay."""
        if not self._frame_times:
            return frame
        field_delay = (
            0.0 if frame.time is None else np.nan_to_num(frame.time - self._recorded_times[frame.index])
        )
        return replace(frame, time=self._frame_times[frame.index] + float(field_delay))

    def _apply_mask(self, frame: Frame | UnreadableFrame) -> Frame | UnreadableFrame:
        """Return the frame with its masked pixels marked as invalid."""
        if self._masks is None or isinstance(frame, UnreadableFrame):
            return frame
        if (mask := self._masks.read(frame.index)).all():
            return UnreadableFrame(frame.name, frame.index, "its mask excludes every pixel")
        flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
        is_visible = (
            cv2.warpAffine(mask.astype(np.uint8), frame.to_display[:2], frame.box[2:], flags=flags) == 0
        )
        return replace(frame, valid=is_visible if frame.valid is None else frame.valid & is_visible)
