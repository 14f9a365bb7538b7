"""The motion of the whole view between consecutive frames, which predicts where to search for a region.

It is independent of the region, so it is cached for the lifetime of the frames and reused by every request.
"""

from weakref import WeakKeyDictionary

import numpy as np

from burstsharp.arrays import Array
from burstsharp.frames import BurstMetadata, Frame
from burstsharp.geometry import Box
from burstsharp.registration.pairwise import register_pair
from burstsharp.registration.pyramid import RegistrationImage

_MAX_THUMBNAIL_SIDE = 320  # pixels; chosen
_GOOD_SCORE = 0.5  # the correlation that ends the search; tuned

# Indexed by frame, previous frame and degrees of freedom.
_homography_cache: WeakKeyDictionary[Frame, WeakKeyDictionary[Frame, dict[int, Array]]] = WeakKeyDictionary()
_thumbnail_cache: WeakKeyDictionary[Frame, RegistrationImage] = WeakKeyDictionary()


def estimate_interframe_homography(
    frame: Frame, previous_frame: Frame, metadata: BurstMetadata, dof_count: int
) -> Array:
    """Estimate the homography from the display positions of `frame` to those of `previous_frame`.

    It is fitted to thumbnails of the whole frames, with `dof_count` free motion parameters, and is cached.
    """
    homographies = _homography_cache.setdefault(frame, WeakKeyDictionary()).setdefault(previous_frame, {})
    if dof_count not in homographies:
        moving = _thumbnail_cache.get(frame) or _build_thumbnail(frame, metadata)
        # The next pair needs only the newer thumbnail, so the older one is evicted.
        fixed = _thumbnail_cache.pop(previous_frame, None) or _build_thumbnail(previous_frame, metadata)
        homographies[dof_count] = register_pair(moving, fixed, [np.eye(3)], dof_count, _GOOD_SCORE).homography
        _thumbnail_cache[frame] = moving
    return homographies[dof_count]


def _build_thumbnail(frame: Frame, metadata: BurstMetadata) -> RegistrationImage:
    """Downsample the whole frame by an integer factor, to at most `_MAX_THUMBNAIL_SIDE` pixels a side."""
    shrink_factor = -(-max(metadata.size) // _MAX_THUMBNAIL_SIDE)
    return RegistrationImage.from_frame(frame, metadata, Box(0, 0, *metadata.size), shrink_factor, None)
