"""The frames that `--frames`, `--reference` and `--exclude` select."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from burstsharp import formats, options
from burstsharp.errors import InputError
from burstsharp.frames import Burst, BurstMetadata

# The default window of a long video. All values are chosen.
_WINDOW_LENGTH_RANGE = (30, 100)  # frames
_WINDOW_PIXELS = 20e6  # summed over its frames
_WINDOW_TOLERANCE = 1.25  # a video up to this many times as long as the window is used whole


class FrameSelection(NamedTuple):
    """The frames of a run, known before any is decoded."""

    frame_indices: range
    reference_index: int | None
    """None if it is yet to be chosen."""
    excluded_indices: tuple[int, ...] = ()
    notes: tuple[str, ...] = ()
    """Choices that were made for the user, one line each."""


def parse_frame_selection(
    burst: Burst,
    frames: str | range | slice | None,
    reference: int | None,
    exclude: str | Collection[int] | None,
    follows_subject: bool = False,
) -> FrameSelection:
    """Validate these `super_resolve` options against the burst, and apply a long video's default window.

    If `follows_subject`, registration decides the frames, so the window gets no note. A Motion Photo's still
    is the default reference, and `pair_still` chooses the window if it is selected.
    """
    frame_indices = select_frame_range(burst, frames)
    reference = options.parse_reference(reference, frame_indices, burst.name)
    notes = list(burst.metadata.tags.get("notes", ()))
    excluded_indices = options.parse_exclude(exclude, len(burst), burst.name)
    still_index = burst.metadata.still_index
    if still_index in frame_indices and still_index not in excluded_indices:
        reference = still_index if reference is None else reference
    elif frames is None:
        frame_count = len(burst) - (still_index is not None)
        frame_indices = select_default_window(frame_count, reference, burst.metadata)
        if len(frame_indices) < frame_count and not follows_subject:
            notes.append(
                f"Used frames {frame_indices.start}:{frame_indices.stop} of {frame_count}; "
                "--frames chooses others."
            )
    if reference in excluded_indices or set(excluded_indices).issuperset(frame_indices):
        subject = "every frame" if reference is None else "the reference"
        raise InputError(f"{burst.name}: --exclude leaves out {subject}; exclude fewer frames")
    return FrameSelection(frame_indices, reference, tuple(excluded_indices), tuple(notes))


def select_frame_range(burst: Burst, frames: str | range | slice | None) -> range:
    """Return the frame indices that a `--frames` value selects; None selects all."""
    if frames is None:
        return range(len(burst))
    if isinstance(frames, range | slice):
        frames = (
            f"{frames.start or 0}:{len(burst) if frames.stop is None else frames.stop}:{frames.step or 1}"
        )
    return formats.select_frames(burst, str(frames))


def select_default_window(frame_count: int, reference_index: int | None, metadata: BurstMetadata) -> range:
    """Return all frames or, in a long video, 30 to 100 around the reference or the middle.

    Smaller frames give a longer window.
    """
    length = int(np.clip(_WINDOW_PIXELS / (metadata.size[0] * metadata.size[1]), *_WINDOW_LENGTH_RANGE))
    if not metadata.video or frame_count <= length * _WINDOW_TOLERANCE:
        return range(frame_count)
    center = frame_count // 2 if reference_index is None else reference_index
    start = int(np.clip(center - length // 2, 0, frame_count - length))
    return range(start, start + length)
