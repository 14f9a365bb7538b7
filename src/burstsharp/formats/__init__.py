"""Reading and writing of files. The library for a format is imported only when that format is used."""

from burstsharp.develop.render import render_for_display
from burstsharp.formats.atomic_files import check_writable, write_atomically
from burstsharp.formats.auxiliary_inputs import read_mask, read_psf
from burstsharp.formats.cache import CachedBurst
from burstsharp.formats.gyro import GyroLog, read_frame_times, read_gyro_log
from burstsharp.formats.masks import FrameMasks, open_masks
from burstsharp.formats.motion_photo import include_still
from burstsharp.formats.opening import open_burst, preload_video
from burstsharp.formats.reference import ReferencedBurst, has_mixed_orientations
from burstsharp.formats.selection import get_frame_times, select_frames
from burstsharp.formats.sources import Source, expand_wildcards
from burstsharp.formats.writing import check_output_image, write_image

__all__ = [
    "CachedBurst",
    "FrameMasks",
    "GyroLog",
    "ReferencedBurst",
    "Source",
    "check_output_image",
    "check_writable",
    "expand_wildcards",
    "get_frame_times",
    "has_mixed_orientations",
    "include_still",
    "open_burst",
    "open_masks",
    "preload_video",
    "read_frame_times",
    "read_gyro_log",
    "read_mask",
    "read_psf",
    "render_for_display",
    "select_frames",
    "write_atomically",
    "write_image",
]
