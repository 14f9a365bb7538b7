"""Detection of frames that add nothing because they repeat another."""

from weakref import WeakKeyDictionary

import cv2
import imagecodecs
import numpy as np

from burstsharp.frames import Frame

# All values are tuned.
_BLOCK_SIZE = 16  # pixels
_MAX_CODEC_ERROR = 0.03  # of full scale
_MAX_CHANGE_RATIO = 0.3  # of the change between the two frames before
_LARGE_CHANGE = _MAX_CODEC_ERROR / _MAX_CHANGE_RATIO  # all larger changes lead to the same decisions
_STRIP_ROW_COUNT = 128

type _Checksum = tuple[int, int, tuple[float, float]]

# Both read whole frames, whatever the region, so the requests on an opened burst share them.
_checksum_cache: WeakKeyDictionary[Frame, _Checksum] = WeakKeyDictionary()
_change_cache: WeakKeyDictionary[Frame, WeakKeyDictionary[Frame, float]] = WeakKeyDictionary()


class DuplicateDetector:
    """Finds exact copies anywhere in the burst and, in lossy video, a frame that repeats its neighbor."""

    def __init__(self, reference: Frame, is_lossy_video: bool) -> None:
        self._reference, self._is_lossy_video = reference, is_lossy_video
        self._names_by_checksum = {_compute_checksum(reference): reference.name}
        self.reset_to_reference()

    def reset_to_reference(self) -> None:
        """Declare that the next frame is adjacent to the reference."""
        self._last_frame, self._last_change = self._reference, 0.0

    def find_original(self, frame: Frame) -> str | None:
        """Return the name of the earlier frame that `frame` repeats, or None. Frames must come in order."""
        checksum = _compute_checksum(frame)
        if checksum in self._names_by_checksum:
            return self._names_by_checksum[checksum]
        self._names_by_checksum[checksum] = frame.name
        if not self._is_lossy_video or frame.origin != self._last_frame.origin:
            return None
        change, previous_change = _compute_max_block_change(frame, self._last_frame), self._last_change
        self._last_change = change
        if change < min(_MAX_CODEC_ERROR, _MAX_CHANGE_RATIO * previous_change):
            return self._last_frame.name
        self._last_frame = frame
        return None


def _compute_checksum(frame: Frame) -> _Checksum:
    """Compute the CRC-32 of all rows and of every eighth, with the origin that tells two fields apart."""
    if frame not in _checksum_cache:
        # libdeflate's CRC-32 is four times as fast as zlib's.
        full_crc, sparse_crc = (
            imagecodecs.deflate_crc32(frame.pixels[::step].ravel().view(np.uint8).data) for step in (1, 8)
        )
        _checksum_cache[frame] = full_crc, sparse_crc, frame.origin
    return _checksum_cache[frame]


def _compute_max_block_change(first: Frame, second: Frame) -> float:
    """Compute the largest mean absolute difference in 16x16 windows of the middle channel, in full scale.

    It stops at a change of `_LARGE_CHANGE`, so a larger result is only a lower bound.
    """
    changes = _change_cache.setdefault(first, WeakKeyDictionary())
    if second not in changes:
        change = 0.0
        for top in range(0, len(first.pixels), _STRIP_ROW_COUNT):
            margin = min(top, _BLOCK_SIZE // 2)
            rows = slice(top - margin, top + _STRIP_ROW_COUNT + _BLOCK_SIZE // 2)
            differences = cv2.absdiff(first.pixels[rows], second.pixels[rows])
            difference = cv2.extractChannel(differences, first.pixels.shape[2] // 2)
            means = cv2.boxFilter(difference, cv2.CV_32F, (_BLOCK_SIZE, _BLOCK_SIZE))
            max_mean = means[margin : margin + _STRIP_ROW_COUNT].max()
            if (change := max(change, float(max_mean / np.max(first.white)))) > _LARGE_CHANGE:
                break
        changes[second] = change
    return changes[second]
