"""Reading an image file as the scene of a simulated burst."""

from pathlib import Path

import numpy as np

from burstsharp.arrays import Array
from burstsharp.errors import InputError
from burstsharp.formats import open_burst
from burstsharp.frames import UnreadableFrame
from burstsharp.simulation.recording import FileFormat, convert_srgb_to_camera_rgb


def read_scene(path: Path, file_format: FileFormat) -> Array:
    """Read one gray or RGB image, in fractions of full scale, as frames of `file_format` will store it.

    Returns:
        The image's own channels for `png` and `jpeg`, RGB for `video`, and linear camera RGB for `dng`.

    Raises:
        InputError: `path` is not a readable, display-referred gray or RGB image of unsigned integers.
    """
    source = open_burst(path)
    metadata = source.metadata
    is_gray_or_rgb = metadata.rgb or metadata.channels == 1
    is_supported = metadata.dtype.kind == "u" and is_gray_or_rgb and not metadata.linear
    if metadata.video or path.is_dir() or not is_supported:
        raise InputError(f"{path}: not a single gray or RGB image; export one as PNG, TIFF or JPEG")
    frame = next(source.read([0]))
    if isinstance(frame, UnreadableFrame):
        raise InputError(f"{path}: {frame.reason}; use another image")

    values = frame.get_values()
    if file_format in ("png", "jpeg"):
        return values if metadata.rgb else values[..., 0]
    rgb = np.broadcast_to(values, (*values.shape[:2], 3))
    return convert_srgb_to_camera_rgb(rgb) if file_format == "dng" else rgb
