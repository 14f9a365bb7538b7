"""A burst that caches its decoded frames within a memory limit."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from threading import Lock

from burstsharp.formats.motion_photo import get_still_metadata
from burstsharp.formats.reference import get_still_burst
from burstsharp.formats.selection import get_frame_times
from burstsharp.formats.sources import Source
from burstsharp.frames import Burst, Frame, UnreadableFrame

CacheEntry = list[Frame | UnreadableFrame]
"""The result of decoding one frame index: a frame, two interlaced fields, or an unreadable frame."""


class CachedBurst:
    """A thread-safe cache of decoded frames. Callers share the cached arrays and must not modify them.

    Attributes:
        source: What the burst was opened from, so that it can be reopened with other calibration frames.
        omits_still: Whether it is the video of a Motion Photo, without the still as a frame.
        unreadable_frames: By frame index, the frames whose decoding has failed so far. It is never evicted.
        held_bytes: The current size of the cached pixels and validity masks.
    """

    def __init__(self, burst: Burst, source: Source, capacity_bytes: float) -> None:
        """Wrap `burst` with an empty cache of at most `capacity_bytes`."""
        self.name, self.metadata, self.paths, self.times = (
            burst.name,
            burst.metadata,
            burst.paths,
            get_frame_times(burst),
        )
        self.source, self.still_burst = source, get_still_burst(burst)
        self.still_metadata = get_still_metadata(burst)
        self.omits_still = getattr(burst, "still", None) is not None
        self.held_bytes, self._capacity_bytes = 0, capacity_bytes
        self._burst, self._lock = burst, Lock()
        self._entries: dict[int, CacheEntry] = {}
        self.unreadable_frames: dict[int, UnreadableFrame] = {}

    def __len__(self) -> int:
        """Return the frame count of the wrapped burst."""
        return len(self._burst)

    def is_cached(self, frame_index: int) -> bool:
        """Return whether the frame at `frame_index` is in the cache."""
        return frame_index in self._entries

    def read(self, frame_indices: Sequence[int]) -> Iterator[Frame | UnreadableFrame]:
        """Yield the frames at these indices in order, decoding and caching those that are not cached."""
        with self._lock:
            hits = {index: self._entries[index] for index in frame_indices if index in self._entries}
        missing_indices = [index for index in frame_indices if index not in hits]
        decoded_groups = groupby(self._burst.read(missing_indices), lambda frame: frame.index)
        for frame_index in frame_indices:
            if (entry := hits.pop(frame_index, None)) is None:
                entry = list(next(decoded_groups)[1])
                self._store_entry(frame_index, entry, anchor_index=frame_indices[0])
            yield from entry

    def set_capacity(self, capacity_bytes: float) -> None:
        """Set the capacity, evicting the frames with the highest indices until the rest fit."""
        with self._lock:
            self._capacity_bytes = capacity_bytes
            self._evict_entries(anchor_index=0)

    def _store_entry(self, frame_index: int, entry: CacheEntry, anchor_index: int) -> None:
        """Cache `entry` unless another thread has, then evict entries far from `anchor_index` as needed."""
        with self._lock:
            if isinstance(entry[0], UnreadableFrame):
                self.unreadable_frames[frame_index] = entry[0]
            if frame_index not in self._entries:
                self._entries[frame_index] = entry
                self.held_bytes += _count_bytes(entry)
                self._evict_entries(anchor_index)

    def _evict_entries(self, anchor_index: int) -> None:
        """Evict the entries farthest from `anchor_index` until the rest fit. The caller holds the lock.

        Every run reads outward from the reference. Under that cyclic access, LRU eviction would drop each
        frame just before it is needed whenever the burst slightly exceeds the capacity.
        """
        while self._entries and self.held_bytes > self._capacity_bytes:
            farthest_index = max(self._entries, key=lambda index: abs(index - anchor_index))
            self.held_bytes -= _count_bytes(self._entries.pop(farthest_index))


def _count_bytes(entry: CacheEntry) -> int:
    """Return the total size of the pixels and validity masks in a cache entry."""
    frames = [frame for frame in entry if isinstance(frame, Frame)]
    return sum(frame.pixels.nbytes + (0 if frame.valid is None else frame.valid.nbytes) for frame in frames)
