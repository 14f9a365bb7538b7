"""`OpenedBurst`: a burst whose decoded frames and chosen reference are cached between runs."""

import operator
from collections.abc import Collection, Sequence
from dataclasses import replace
from threading import Lock
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from burstsharp import formats, options
from burstsharp.develop.render import DisplayTransform, build_display_transform, render_rgb8
from burstsharp.errors import InputError
from burstsharp.formats.limits import get_memory_limit_bytes
from burstsharp.frames import BurstMetadata, Frame, UnreadableFrame
from burstsharp.geometry import Box
from burstsharp.imaging.preview import render_preview
from burstsharp.parallel import use_thread_pool
from burstsharp.pipeline.frame_loader import FrameLoader
from burstsharp.pipeline.frame_selection import FrameSelection, parse_frame_selection
from burstsharp.pipeline.inputs import InputOptions
from burstsharp.pipeline.progress import Progress, ignore_progress, scale_progress
from burstsharp.pipeline.reference_selection import select_reference
from burstsharp.pipeline.run import READING_END_FRACTION, super_resolve
from burstsharp.pipeline.stacking_options import parse_keep_fraction
from burstsharp.registration.pyramid import get_stored_box
from burstsharp.result import Result

# All values are chosen.
_MAX_CACHE_BYTES, _CACHE_MEMORY_FRACTION = 4e9, 0.25
_OVERVIEW_SIDE = 512  # pixels of the copy that the display transform is fitted to
_VIDEO_BLOCK_LENGTH = 16  # frames decoded together, since reaching one costs a decode from its key frame

_TRACK_KEYWORDS = "roi", "frames", "gyro", "frame_times"


def get_default_cache_bytes() -> float:
    """Return the default bound on decoded frames: a quarter of the memory, up to 4 GB."""
    return min(_MAX_CACHE_BYTES, _CACHE_MEMORY_FRACTION * get_memory_limit_bytes())


class Plan(NamedTuple):
    """The frame indices that a run would use."""

    reference: int
    frames: range


class OpenedBurst:
    """Keeps decoded frames and the chosen reference between runs. Threads may share it.

    Args:
        source: As for `super_resolve`.
        memory: The most bytes of decoded frames to keep. By default a quarter of the memory, up to 4 GB.
        includes_still: Whether a Motion or Live Photo's still is its last frame. `facts` describes the video.

    Attributes:
        name: The name of the input in messages.
        facts: The metadata that the files state.
        times: The time of each frame in seconds, or NaN.
        is_truncated: Whether the input is a video whose end is missing.
    """

    def __init__(
        self, source: formats.Source, *, memory: float | None = None, includes_still: bool = True
    ) -> None:
        with use_thread_pool(None):
            burst = formats.open_burst(source)
        self.is_truncated: bool = getattr(burst, "is_truncated", False)
        burst = formats.include_still(burst) if includes_still else burst
        self._burst = formats.CachedBurst(
            burst, source, get_default_cache_bytes() if memory is None else memory
        )
        self.name, self.facts, self.times = burst.name, burst.metadata, self._burst.times
        options.parse_roi(None, burst.metadata.size, burst.name)  # rejects frames that are too small
        self._referenced_bursts: dict[int, formats.ReferencedBurst] = {}
        self._reference_indices: dict[tuple[range, tuple[int, ...]], int] = {}
        self._display_transforms: dict[int, DisplayTransform] = {}
        self._decode_lock = Lock()

    def __len__(self) -> int:
        return len(self._burst)

    @property
    def held_bytes(self) -> int:
        """The size of the decoded frames that are cached."""
        return self._burst.held_bytes

    @property
    def unreadable_frames(self) -> list[UnreadableFrame]:
        """The `name`, `index` and `reason` of each frame whose decoding has failed so far, in order."""
        return [frame for _, frame in sorted(self._burst.unreadable_frames.copy().items())]

    def limit_memory(self, memory: float) -> None:
        """Keep at most `memory` bytes of decoded frames from now on."""
        self._burst.set_capacity(memory)

    def resolve(self, **settings: Any) -> Result:
        """Return what `super_resolve` gives for these keyword arguments. `progress` may raise to cancel."""
        source = cast(formats.Source, self._burst)
        # A mask, a dark and a flat change how the frames look, and so which is the best reference.
        # A still is the reference without any search, if the options allow it as a frame.
        has_options = any(settings.get(name) is not None for name in ("reference", "mask", "dark", "flat"))
        is_lucky = parse_keep_fraction(settings.get("keep")) is not None  # it takes all frames, not a window
        if has_options or is_lucky or self.facts.still_index is not None:
            return super_resolve(source, **settings)
        selection = parse_frame_selection(self._burst, settings.get("frames"), None, settings.get("exclude"))
        plan = self._build_plan(selection, scale_progress(settings.get("progress"), 0, READING_END_FRACTION))
        track_settings: dict[str, Any] = {name: settings.get(name) for name in _TRACK_KEYWORDS}
        if settings.get("rectify") is not None:  # it implies a region
            track_settings["roi"] = ()
        if InputOptions(**track_settings).follows_subject(self.facts):
            settings["reference"] = plan.reference
            return super_resolve(source, **settings)
        result = super_resolve(source, **settings | plan._asdict())
        return replace(result, notes=tuple(dict.fromkeys((*selection.notes, *result.notes))))

    def plan(
        self,
        *,
        reference: int | None = None,
        frames: str | range | slice | None = None,
        exclude: str | Collection[int] | None = None,
        progress: Progress | None = None,
    ) -> Plan:
        """Return the reference and the frames that `resolve` would use with these options.

        With `roi` in a video, `resolve` starts from the plan for this reference, and may follow the
        subject beyond its frames.
        """
        selection = parse_frame_selection(self._burst, frames, reference, exclude)
        return self._build_plan(selection, progress or ignore_progress)

    def preload(self, plan: Plan, progress: Progress | None = None) -> dict[int, str]:
        """Decode the plan's frames outward from the reference until the cache is full.

        Return their names by frame index.
        """
        names: dict[int, str] = {}
        reference_position = plan.frames.index(plan.reference)
        with use_thread_pool(None):
            for side in (plan.frames[reference_position:], plan.frames[:reference_position][::-1]):
                for frame in self._burst.read(side):
                    names[frame.index] = frame.name
                    (progress or ignore_progress)("Reading", len(names) / len(plan.frames))
                    if not self._burst.is_cached(frame.index):
                        break
        return names

    def preview(self, number: int, box: Sequence[int] | None = None, shrink: int = 1) -> NDArray[np.uint8]:
        """Render frame `number`, or its `box` of (x, y, width, height), `shrink` times smaller as 8-bit RGB.

        The display transform is fitted to the whole frame, so that adjacent boxes match.
        """
        frame = self._read_frame(number)
        if number not in self._referenced_bursts:
            self._referenced_bursts[number] = formats.ReferencedBurst(self._burst, number)
        burst = self._referenced_bursts[number]
        frame, metadata, image_box = (
            burst.orient_frame(frame),
            burst.metadata,
            Box(0, 0, *burst.metadata.size),
        )
        try:
            visible_box, shrink = (
                image_box if box is None else Box(*map(operator.index, box)),
                operator.index(shrink),
            )
        except TypeError:
            raise InputError(
                f"{self.name}: no such preview; give whole numbers, and the box as (x, y, width, height)"
            ) from None
        if (
            visible_box.intersect(image_box) != visible_box
            or not visible_box.area
            or not 1 <= shrink <= max(metadata.size)
        ):
            raise InputError(
                f"{self.name}: no such preview; keep it within {image_box.width}x{image_box.height} pixels"
            )
        # The margin is a whole number of bins, so adjacent boxes are binned alike and join seamlessly.
        crop = frame.crop(get_stored_box(frame, visible_box.pad(shrink * max(2, 8 // shrink))))
        image = render_preview(crop, visible_box, shrink)
        return render_rgb8(image, metadata, visible_box, self._get_display_transform(frame, metadata))

    def _build_plan(self, selection: FrameSelection, progress: Progress) -> Plan:
        """Complete `selection` with a reference, which is chosen once for each set of frames."""
        frame_indices, reference_index, excluded_indices, _ = selection
        if reference_index is not None:
            return Plan(reference_index, frame_indices)
        if (key := (frame_indices, excluded_indices)) not in self._reference_indices:
            with use_thread_pool(None):
                loader = FrameLoader(self._burst, excluded_indices=excluded_indices)
                self._reference_indices[key] = select_reference(loader, frame_indices, progress)
        return Plan(self._reference_indices[key], frame_indices)

    def _read_frame(self, frame_index: int) -> Frame:
        """Return a frame, or its first field, from the cache or by decoding it with its block of video."""
        if frame_index not in range(len(self)):
            raise InputError(f"{self.name}: it has no frame {frame_index}; choose from 0 to {len(self) - 1}")
        if self._burst.is_cached(frame_index):
            frame = next(self._burst.read([frame_index]))
        else:
            with (
                self._decode_lock,
                use_thread_pool(None),
            ):  # the page requests all tiles of a new frame at once
                is_block_read = self._burst.metadata.video and not self._burst.is_cached(frame_index)
                block_length = _VIDEO_BLOCK_LENGTH if is_block_read else 1
                start = frame_index - frame_index % block_length
                decoded = self._burst.read(range(start, min(start + block_length, len(self))))
                frame, *_ = [frame for frame in decoded if frame.index == frame_index]
        if isinstance(frame, UnreadableFrame):
            raise InputError(f"{frame.name}: {frame.reason}")
        return frame

    def _get_display_transform(self, frame: Frame, metadata: BurstMetadata) -> DisplayTransform:
        """Return the frame's display transform, fitted to a small copy of the whole frame on first use."""
        if frame.index not in self._display_transforms:
            image_box = Box(0, 0, *metadata.size)
            overview = render_preview(frame, image_box, -(-max(metadata.size) // _OVERVIEW_SIDE))
            self._display_transforms[frame.index] = build_display_transform(
                overview, metadata, image_box, stretch=True
            )
        return self._display_transforms[frame.index]
