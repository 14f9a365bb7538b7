"""Motion Photos and Live Photos: a still image that comes with a few seconds of video."""

import math
import mmap
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from burstsharp.formats.selection import get_frame_times
from burstsharp.formats.stills import StillHeader
from burstsharp.frames import Burst, BurstMetadata, Frame, UnreadableFrame

_MOTION_PHOTO_MARKERS = (b"MotionPhoto", b"MicroVideo", b"mpvd")
"""Names of the video in Google's current XMP and Samsung's trailer, in Google's older XMP, and in HEIF."""
_VIDEO_BRAND_PREFIXES = (b"mp4", b"iso", b"qt ", b"avc")
"""The first three bytes of the major brand in the `ftyp` box of an MP4 or QuickTime file."""


class MotionPhotoBurst:
    """A video's frames and then its still. `metadata` is the video's, and `still_metadata` the still's."""

    def __init__(self, video: Burst, still: Burst) -> None:
        self.name, self.paths, self.times = video.name, video.paths, [*get_frame_times(video), math.nan]
        self._video, self._still = video, still
        tags = {key: value for key, value in video.metadata.tags.items() if key != "notes"}
        self.metadata = replace(video.metadata, tags=tags, still_index=len(video))
        self.still_metadata = replace(still.metadata, still_index=len(video))

    def __len__(self) -> int:
        """Return the video's frame count plus one."""
        return len(self._video) + 1

    def read(self, frame_indices: Sequence[int]) -> Iterator[Frame | UnreadableFrame]:
        """Yield the frames at these indices, each in its own display coordinates."""
        still_index = len(self._video)
        for is_still, indices in groupby(frame_indices, lambda index: index == still_index):
            if not is_still:
                yield from self._video.read(list(indices))
            elif isinstance(still := next(self._still.read([0])), Frame):
                yield replace(still, index=still_index, time=None)
            else:
                yield still._replace(index=still_index)


def include_still(burst: Burst) -> Burst:
    """Append its still to the video of a Motion or Live Photo. Any other burst is returned as it is."""
    still = getattr(burst, "still", None)
    return burst if still is None else MotionPhotoBurst(burst, still)


def get_still_metadata(burst: Burst) -> BurstMetadata | None:
    """Return the metadata of the still that `include_still` appended to `burst` or what it wraps, or None."""
    return getattr(burst, "still_metadata", None)


def extract_embedded_video(path: Path) -> bytes | None:
    """Return the bytes of the MP4 appended to a Motion Photo, or None if the file is not one.

    The video is located by its `ftyp` box, because editors do not update the offsets in the XMP.
    """
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        offset = 8  # Past the `ftyp` box type with which a HEIF or AVIF still begins.
        while (offset := data.find(b"ftyp", offset + 1)) > 0:
            box_start = offset - 4
            is_short_box = data[box_start : box_start + 3] == b"\0\0\0"  # Its 32-bit length is under 256.
            if is_short_box and data[offset + 4 : offset + 7] in _VIDEO_BRAND_PREFIXES:
                has_marker = any(data.find(marker, 0, offset) >= 0 for marker in _MOTION_PHOTO_MARKERS)
                return data[box_start:] if has_marker else None
    return None


def merge_still_metadata(
    video_metadata: BurstMetadata, still_header: StillHeader | UnreadableFrame
) -> BurstMetadata:
    """Return a video's metadata with the EXIF of its still image, and a note that the video is the burst."""
    note = "The burst is the {}x{} video of this Motion or Live Photo".format(*video_metadata.size)
    tags = dict(video_metadata.tags)
    if isinstance(still_header, StillHeader):
        still_metadata = still_header.metadata
        note += ", not its {}x{} still".format(*still_header.orientation.transform_pair(still_metadata.size))
        if (size_ratio := max(still_metadata.size) / max(video_metadata.size)) > 1:
            note += f", which has more pixels than any result below --scale {size_ratio:.1f}"
        if "exif" in still_metadata.tags:
            tags["exif"] = still_metadata.tags["exif"]
    return replace(video_metadata, tags=tags | {"notes": (*tags.get("notes", ()), note + ".")})
