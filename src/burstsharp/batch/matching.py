"""Comparison of an output image with a burst, for outputs that the manifest does not record."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from burstsharp import options
from burstsharp.arrays import Array
from burstsharp.batch.discovery import BurstLocation, read_image_header
from burstsharp.formats import open_burst
from burstsharp.frames import Burst, Frame
from burstsharp.geometry import Box

# All chosen. A false mismatch only costs a second output, whereas a false match skips a burst.
_THUMBNAIL_SIDE = 16  # pixels; coarse enough to tolerate hand shake
_MIN_RANK_CORRELATION = 0.9
_MAX_COMPARED_FRAMES = 8


def is_output_of_burst(image_path: Path, burst: BurstLocation, roi: str | Sequence[int] | None) -> bool:
    """Return whether the image at `image_path` was made from the region `roi` (None: all) of `burst`.

    If the image and the frames state EXIF capture times, the image's must be that of a frame. Otherwise its
    thumbnail must have a rank correlation of at least 0.9 with that of one of up to 8 evenly spaced frames.
    If either cannot be read, the result is False.
    """
    with warnings.catch_warnings(action="ignore"):
        if (capture_time := read_image_header(image_path).capture_time) is not None:
            frame_times = {read_image_header(path).capture_time for path in burst.files} - {None}
            if frame_times:
                return capture_time in frame_times
        try:
            return _has_matching_frame(open_burst(image_path), open_burst(burst.sources), roi)
        except Exception:  # Decoders raise arbitrary types. A damaged burst is reported by its job.
            return False


def _has_matching_frame(output: Burst, burst: Burst, roi: str | Sequence[int] | None) -> bool:
    """Return whether the image in `output` correlates with the region `roi` of a sampled frame of `burst`."""
    (image,) = output.read([0])
    if not isinstance(image, Frame):
        return False
    image_ranks = _compute_thumbnail_ranks(image, output.metadata.size, Box(0, 0, *output.metadata.size))
    region = options.parse_roi(roi, burst.metadata.size, burst.name)
    frame_indices = np.unique(np.linspace(0, len(burst) - 1, _MAX_COMPARED_FRAMES).round().astype(int))
    return any(
        np.corrcoef(image_ranks, _compute_thumbnail_ranks(frame, burst.metadata.size, region))[0, 1]
        >= _MIN_RANK_CORRELATION
        for frame in burst.read(frame_indices.tolist())
        if isinstance(frame, Frame)
    )


def _compute_thumbnail_ranks(frame: Frame, display_size: tuple[int, int], region: Box) -> Array:
    """Compute the brightness ranks of a 16 x 16 gray thumbnail of `region`, as a (256,) array.

    Ranks are invariant to the tone curve applied to an output. Equal values have equal ranks. `region` is
    in the pixels of `display_size`, (width, height), which differ from the stored ones in anamorphic video.
    """
    gray = frame.get_values().mean(axis=2, dtype=np.float32)
    y_ratio, x_ratio = gray.shape[0] / display_size[1], gray.shape[1] / display_size[0]
    rows = slice(round(region.y * y_ratio), round((region.y + region.height) * y_ratio))
    columns = slice(round(region.x * x_ratio), round((region.x + region.width) * x_ratio))
    size = _THUMBNAIL_SIDE, _THUMBNAIL_SIDE
    thumbnail = cv2.resize(gray[rows, columns], size, interpolation=cv2.INTER_AREA).ravel()
    return np.searchsorted(np.sort(thumbnail), thumbnail)
