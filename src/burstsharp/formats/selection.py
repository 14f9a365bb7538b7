"""The option `--frames`: a range of frame indices or of times."""

import re
from collections.abc import Sequence

import numpy as np

from burstsharp.errors import InputError
from burstsharp.frames import Burst

# 18 digits always fit in the 64-bit integers that `range` and `slice` need.
_INDEX_RANGE = re.compile(r"(\d{0,18}):(\d{0,18})(?::(\d{0,18}))?")
_TIMESTAMP = r"(?:\d+:){0,2}\d+(?:[.,]\d+)?"
_TIME_RANGE = re.compile(rf"(?:({_TIMESTAMP})s?)?[-\u2013](?:({_TIMESTAMP})s?)?")
_TIME_TOLERANCE_SECONDS = 5e-4
"""Half of the millisecond to which containers round their timestamps."""


def get_frame_times(burst: Burst) -> Sequence[float]:
    """Return each frame's capture time in seconds, NaN where the file states none."""
    return getattr(burst, "times", None) or [np.nan] * len(burst)


def _parse_timestamp(text: str) -> float:
    """Convert `[[HOURS:]MINUTES:]SECONDS`, with a decimal point or comma, to seconds."""
    fields = text.replace(",", ".").split(":")
    return float(sum(float(field) * 60**power for power, field in enumerate(reversed(fields))))


def parse_frame_range(text: str) -> slice | tuple[float, float]:
    """Parse `A:B[:STEP]` as a slice of frame indices, or `START-END` as (start, end) in seconds.

    Raises:
        InputError: If `text` has neither form, or could be either (`10-20`).
    """
    compact = "".join(text.split())
    if match := _INDEX_RANGE.fullmatch(compact):
        if not (step := int(match[3] or 1)):
            raise InputError("the step is 0; use 1 or more", option="frames", value=compact)
        return slice(int(match[1] or 0), int(match[2]) if match[2] else None, step)
    if not (match := _TIME_RANGE.fullmatch(compact)):
        detail = "not a range; write A:B[:STEP], or times such as 1:02.5-1:03.5"
        raise InputError(detail, option="frames", value=repr(text))
    if not re.search("[:.,s]", compact):
        detail = "frames or seconds? Write 10:20 for frames, 10s-20s for times"
        raise InputError(detail, option="frames", value=compact)
    return _parse_timestamp(match[1] or "0"), _parse_timestamp(match[2] or "inf")


def select_frames(burst: Burst, text: str) -> range:
    """Return the frame indices that a `--frames` value selects.

    The end of the range is excluded. Times are relative to the earliest frame.

    Raises:
        InputError: If the range is malformed or empty, or gives times for a burst that has none.
    """
    frame_count, compact = len(burst), "".join(text.split())
    if isinstance(requested := parse_frame_range(text), slice):
        frame_indices, extent = range(frame_count)[requested], f"has frames 0 to {frame_count - 1}"
    else:
        times = np.asarray(get_frame_times(burst), float)
        if np.isnan(times).all():
            detail = f"{burst.name} states no frame times; use frame indices, as A:B"
            raise InputError(detail, option="frames", value=compact)
        times = times - np.nanmin(times)
        start_seconds, end_seconds = (bound - _TIME_TOLERANCE_SECONDS for bound in requested)
        matches = np.flatnonzero((times >= start_seconds) & (times < end_seconds))
        frame_indices = range(matches[0], matches[-1] + 1) if len(matches) else range(0)
        extent = f"runs from 0 to {np.nanmax(times):.2f} s"
    if not frame_indices:
        raise InputError(f"that selects nothing; {burst.name} {extent}", option="frames", value=compact)
    return frame_indices
