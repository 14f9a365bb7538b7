"""Default output names, and the interpretation of the output names that users give."""

import re
from pathlib import Path

from burstsharp.errors import InputError
from burstsharp.formats.directories import is_video
from burstsharp.frames import BurstMetadata

# %d or %0Nd. Stricter than printf, so that "50%discount.png" and "my%20dog.png" are plain names.
_INDEX_PLACEHOLDER = re.compile(r"%(?:0([1-9]))?d(?![a-zA-Z])")


def append_scale_suffix(stem: str, scale: float) -> str:
    """Return `stem` with the scale factor appended, as in `moon-x2` or `moon-x1.5`."""
    return f"{stem}-x{scale:g}"


def has_scale_suffix(path: Path) -> bool:
    """Return whether the stem of `path` ends in `-xSCALE`, as the default name of an output does."""
    return bool(re.search(r"-x\d{1,2}(\.\d+)?$", path.stem))


def get_default_suffix(metadata: BurstMetadata, bayer: bool) -> str:
    """Return `.dng` if `bayer`, `.png` for 8-bit and 16-bit unsigned gray or RGB data, else `.tif`."""
    dtype = metadata.tags.get("source_dtype", metadata.dtype)  # the name is checked before a bracket is found
    fits_in_png = dtype in ("uint8", "uint16") and (metadata.rgb or metadata.channels == 1)
    return ".dng" if bayer else ".png" if fits_in_png else ".tif"


def is_clip_path(path: Path) -> bool:
    """Return whether the output `path` names a video, or an image sequence such as `out/%04d.png`."""
    return is_video(path) or bool(_INDEX_PLACEHOLDER.search(path.name))


def format_sequence_path(pattern: Path, frame_index: int) -> Path:
    """Return `pattern` with `frame_index` substituted for the `%d` or `%0Nd` in its file name.

    Raises:
        InputError: Unless the file name has exactly one placeholder.
    """
    name, placeholder_count = _INDEX_PLACEHOLDER.subn(
        lambda match: str(frame_index).zfill(int(match[1] or 0)), pattern.name
    )
    if placeholder_count != 1:
        raise InputError(
            f"{pattern}: not a valid clip name; name a video, or use one number placeholder (out/%04d.png)"
        )
    return pattern.with_name(name)
