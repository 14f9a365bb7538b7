"""The frames around a reference that moves forward through a clip."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from burstsharp.frames import Burst, Frame, UnreadableFrame


class SlidingWindow:
    """A burst that decodes each frame once, and holds one window of them."""

    def __init__(self, burst: Burst, reference_indices: Sequence[int], length: int) -> None:
        """Prepare windows of `length` frames around `reference_indices`, to be visited in ascending order."""
        self.name, self.metadata, self.paths = burst.name, burst.metadata, burst.paths
        self._frame_count, self._length = len(burst), min(length, len(burst))
        needed_indices = sorted({index for center in reference_indices for index in self._get_window(center)})
        self._pending_frames = groupby(burst.read(needed_indices), lambda frame: frame.index)
        self._frames: dict[int, list[Frame | UnreadableFrame]] = {}

    def __len__(self) -> int:
        return self._frame_count

    def move_to(self, reference_index: int) -> range:
        """Decode the window around `reference_index`, free the frames before it, and return its indices."""
        window = self._get_window(reference_index)
        self._frames = {index: self._frames[index] for index in window if index in self._frames}
        while window[-1] not in self._frames:
            index, fields = next(self._pending_frames)
            self._frames[index] = list(fields)
        return window

    def read(self, frame_indices: Sequence[int]) -> Iterator[Frame | UnreadableFrame]:
        """Yield these frames of the current window."""
        return (frame for index in frame_indices for frame in self._frames[index])

    def _get_window(self, reference_index: int) -> range:
        """Return the frame indices around the reference.

        The window is shifted at the clip's ends, so that those frames are no softer.
        """
        start = min(max(reference_index - self._length // 2, 0), self._frame_count - self._length)
        return range(start, start + self._length)
