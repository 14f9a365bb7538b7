"""Comparison of frames whose orientation tags differ.

Tags can differ because the orientation sensor flipped while the camera stayed still, or because the pixels
are stored rotated. The headers are the same in both cases, so only the image content can tell them apart.
"""

import numpy as np

from burstsharp.arrays import FloatArray
from burstsharp.frames import Frame

# All chosen, not tuned.
THUMBNAIL_SIDE = 96
"""Side of the square thumbnail, in pixels."""
SEARCH_RADIUS = 20
"""Largest shift between two frames that is searched, in thumbnail pixels."""
BANDPASS_SIGMAS = 1.0, 6.0
"""In thumbnail pixels. The band excludes noise, the CFA pattern and vignetting."""


def compute_thumbnail(frame: Frame) -> FloatArray:
    """Return the band-passed channel mean of a frame, resized to (THUMBNAIL_SIDE, THUMBNAIL_SIDE)."""
    import cv2

    gray = frame.pixels.mean(2, dtype=np.float32)
    resized = cv2.resize(gray, (THUMBNAIL_SIDE, THUMBNAIL_SIDE), interpolation=cv2.INTER_AREA)
    fine, coarse = (cv2.GaussianBlur(resized, (0, 0), sigma) for sigma in BANDPASS_SIGMAS)
    return np.asarray(fine - coarse, np.float32)


def compute_similarity(first: FloatArray, second: FloatArray) -> float:
    """Return the peak normalized cross-correlation of two thumbnails over shifts up to SEARCH_RADIUS."""
    import cv2

    center = second[SEARCH_RADIUS:-SEARCH_RADIUS, SEARCH_RADIUS:-SEARCH_RADIUS]
    return float(cv2.matchTemplate(first, center, cv2.TM_CCOEFF_NORMED).max())
