"""Selection and ordering of the files in a directory that are frames."""

from collections.abc import Iterable
from pathlib import Path

from natsort import natsorted, ns

from burstsharp.errors import InputError
from burstsharp.formats.detection import RAW_SUFFIXES, STILL_SUFFIXES, VIDEO_SUFFIXES
from burstsharp.formats.provenance import drop_own_outputs


def sort_naturally(paths: Iterable[Path]) -> list[Path]:
    """Sort `paths` by directory, stem and name, ignoring case and comparing digits by value (2 before 10)."""
    # The inner sort breaks ties, such as 01.png and 1.png, independently of the order of the listing.
    return natsorted(sorted(paths), lambda path: (str(path.parent), path.stem), alg=ns.IGNORECASE)


def is_video(path: Path) -> bool:
    """Return whether the suffix of `path` is that of a video container."""
    return path.suffix.lower() in VIDEO_SUFFIXES


def get_capture_key(path: Path) -> tuple[Path, str]:
    """Return the (directory, case-folded stem) that the files of one capture, such as RAW and JPEG, share.

    The `.RAW-01.COVER` and `.RAW-02.ORIGINAL` that Pixel phones append to the stem are removed.
    """
    return path.parent, path.stem.casefold().partition(".raw-")[0]


def select_frame_files(paths: list[Path]) -> list[Path]:
    """Return the image files among `paths` that are frames, in the given order.

    This drops burstsharp's own outputs, unless all of `paths` are outputs, and each non-RAW file that has a
    RAW file of the same capture beside it.
    """
    paths = drop_own_outputs(paths)
    raw_paths = {path for path in paths if path.suffix.lower() in RAW_SUFFIXES}
    raw_capture_keys = {get_capture_key(path) for path in raw_paths}
    return [path for path in paths if path in raw_paths or get_capture_key(path) not in raw_capture_keys]


def list_media_files(directory: Path) -> list[Path]:
    """List the images and videos directly in `directory`, unordered and without hidden files.

    burstsharp's own outputs are dropped, unless the directory holds no other image or video.

    Raises:
        InputError: If the directory is unreadable, or holds no image or video.
    """
    try:
        entries = [path for path in directory.iterdir() if not path.name.startswith(".")]
    except OSError as error:
        raise InputError(f"{directory}: {error.strerror}; give a readable directory") from None
    media_suffixes = STILL_SUFFIXES | VIDEO_SUFFIXES
    media_paths = [path for path in entries if path.suffix.lower() in media_suffixes and not path.is_dir()]
    if not media_paths:
        has_subdirectories = any(path.is_dir() for path in entries)
        remedy = (
            "name one of its subdirectories"
            if has_subdirectories
            else "give a directory of frames or a video"
        )
        raise InputError(f"{directory}: it contains no images or video; {remedy}")
    return drop_own_outputs(media_paths)
