"""Opening a source (paths, wildcards or arrays) as a burst."""

import os
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from burstsharp.arrays import Array
from burstsharp.errors import InputError
from burstsharp.formats import directories
from burstsharp.formats.arrays import is_single_image, open_arrays
from burstsharp.formats.cache import CachedBurst
from burstsharp.formats.calibration import CalibratedBurst
from burstsharp.formats.detection import detect_format
from burstsharp.formats.errors import FileError, describe_read_error
from burstsharp.formats.limits import check_frame_count, check_frame_size
from burstsharp.formats.motion_photo import extract_embedded_video, merge_still_metadata
from burstsharp.formats.sources import PathName, Source, expand_wildcards
from burstsharp.formats.stills import StillBurst, StillHeader
from burstsharp.frames import Burst, BurstMetadata, UnreadableFrame

if TYPE_CHECKING:
    from burstsharp.formats.video.clip import VideoBurst


def open_burst(
    source: Source | CachedBurst, *, dark: Source | None = None, flat: Source | None = None
) -> Burst:
    """Open a source as a burst whose frames are decoded on demand.

    Args:
        source: A directory, image files, a wildcard pattern, a video, a multi-page file, a pack, or arrays.
            A `CachedBurst` is returned as it is, or reopened if `dark` or `flat` is given.
        dark: One dark frame or several to average, subtracted from every frame.
        flat: One flat field or several to average, by which every frame is divided.

    Raises:
        InputError: If the source does not exist or has no readable frame.
    """
    needs_calibration = dark is not None or flat is not None
    if isinstance(source, CachedBurst):
        if not needs_calibration:
            return source
        source = source.source
    burst = _open_source(source)
    if not needs_calibration:
        return burst
    dark_burst = None if dark is None else open_auxiliary_source(dark)
    flat_burst = None if flat is None else open_auxiliary_source(flat)
    return CalibratedBurst(burst, dark_burst, flat_burst)


def open_auxiliary_source(source: Source) -> Burst:
    """Open a dark, flat, mask or PSF as an uncorrected burst. An array may also be a single image."""
    if isinstance(source, np.ndarray) and is_single_image(source):
        return open_arrays([source])
    return _open_source(source)


def preload_video(burst: Burst, frame_indices: range) -> None:
    """Call `VideoBurst.preload_frames` if `burst` is a video that nothing wraps."""
    if preload_frames := getattr(burst, "preload_frames", None):
        preload_frames(frame_indices)


def _open_source(source: Source) -> Burst:
    """Open arrays or paths as an uncorrected burst, reporting every failure as an InputError."""
    if isinstance(source, str | os.PathLike):
        source = [source]
    if not isinstance(source, Iterable):
        raise InputError(f"the source is {source!r}; give a directory, image files, a video or arrays")
    items = source if isinstance(source, np.ndarray) else list(source)
    if getattr(items, "ndim", 1) and not len(items):  # A 0-dimensional array has no length.
        raise InputError("no input was given; name a directory, image files or a video")
    if isinstance(items, np.ndarray) or not any(isinstance(item, str | os.PathLike) for item in items):
        return open_arrays(cast(Sequence[Array], items))
    if any(item is None for item in items):
        raise InputError("the source has an item that is None; give only paths or only arrays")
    if not all(isinstance(item, str | os.PathLike) for item in items):
        raise InputError("the input mixes paths and arrays; give only one kind")
    paths = [path for item in cast(list[PathName], items) for path in expand_wildcards(item)]
    name = str(paths[0]) if len(paths) == 1 else f"{paths[0]} and {len(paths) - 1} more"
    try:
        with warnings.catch_warnings(
            action="ignore"
        ):  # Decoders warn about malformed metadata that is unused.
            return _open_paths(name, paths)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{name}: {describe_read_error(error)}") from error


def _list_files(path: Path) -> list[Path]:
    """List the media files in a directory, or return `[path]` for a regular file.

    Raises:
        InputError: If `path` does not exist, or is a pipe or a device.
    """
    if path.is_dir():
        return directories.list_media_files(path)
    if {"*", "?"} & set(str(path)) and not os.path.lexists(path):
        raise InputError(f"{path}: no file matches this pattern; check the name")
    try:
        path.stat()
    except FileNotFoundError, NotADirectoryError:
        raise InputError(f"{path}: there is no such file or directory; check the name") from None
    if not path.is_file():
        raise InputError(f"{path}: it is a pipe or a device; save it as a file first")
    return [path]


def _open_paths(name: str, paths: list[Path]) -> Burst:
    """Open files and directories as one burst. Two or more image files take precedence over videos."""
    files = directories.sort_naturally(file for path in paths for file in _list_files(path))
    video_paths = [path for path in files if directories.is_video(path)]
    image_paths = directories.select_frame_files([path for path in files if not directories.is_video(path)])
    if video_paths and len(image_paths) < 2:
        if len(video_paths) > 1:
            raise FileError(f"there are {len(video_paths)} videos; name one of them")
        return _open_video_with_image(video_paths[0], image_paths[0] if image_paths else None, files)
    if len(image_paths) == 1 and (container := _open_container(image_paths[0], files)) is not None:
        return container
    entries = [entry for path in image_paths for entry in _read_entries(path)]
    check_frame_count(len(entries))
    burst = StillBurst(name, files, entries)
    if video_paths:
        note = f"The stills were used, not {video_paths[0].name}; name a video by itself to use it."
        burst.metadata = _append_note(burst.metadata, note)
    return burst


def _open_video_with_image(video_path: Path, image_path: Path | None, files: list[Path]) -> VideoBurst:
    """Open a video. An image with the same stem (a Live Photo) is its still; another gets a note."""
    video = _open_video(video_path, files)
    if image_path is None:
        return video
    if directories.get_capture_key(image_path) == directories.get_capture_key(video_path):
        _attach_still(video, image_path)
    else:
        video.metadata = _append_note(video.metadata, f"The video was used, not {image_path.name}.")
    return video


def _open_container(path: Path, files: list[Path]) -> Burst | None:
    """Open a pack, a GIF, a Motion Photo or a video with an unknown suffix. Return None for other files."""
    file_format = detect_format(path)
    if file_format == "pack":
        from burstsharp.formats.packs import PackBurst

        return PackBurst(path)
    if file_format == "video" or (file_format == "raster" and path.suffix.lower() == ".gif"):
        return _open_video(path, files)
    if file_format in ("raster", "heif") and (video_bytes := extract_embedded_video(path)):
        video = _open_video(path, files, video_bytes)
        _attach_still(video, path)
        return video
    return None


def _attach_still(video: VideoBurst, still_path: Path) -> None:
    """Give `video` the EXIF of its still and, if that is a readable gray or RGB image, the still itself."""
    header = _read_entries(still_path)[0]
    video.metadata = merge_still_metadata(video.metadata, header)
    if isinstance(header, StillHeader) and not header.metadata.linear and header.metadata.channels in (1, 3):
        video.still = StillBurst(str(still_path), [still_path], [header])


def _append_note(metadata: BurstMetadata, note: str) -> BurstMetadata:
    """Return `metadata` with `note` added to its notes for the user."""
    return replace(metadata, tags={**metadata.tags, "notes": (*metadata.tags.get("notes", ()), note)})


def _open_video(path: Path, files: list[Path], video_bytes: bytes | None = None) -> VideoBurst:
    """Open the video at `path`, or the `video_bytes` embedded in it. `files` become the burst's paths."""
    from burstsharp.formats.video.clip import VideoBurst

    try:
        return VideoBurst(path, files, video_bytes)
    except Exception as error:
        raise InputError(f"{path}: {describe_read_error(error)}") from error


def _read_entries(path: Path) -> Sequence[StillHeader | UnreadableFrame]:
    """Read and name the header of each image in a file, or return one unreadable frame with the cause."""
    try:
        file_format = detect_format(path)
        if file_format == "pack":
            raise FileError("it is a pack or a zip, and not a frame; name it by itself")
        if file_format == "video":
            raise FileError("it is not in a supported image format; convert it to TIFF or PNG")
        headers: list[StillHeader] = import_module(
            f"burstsharp.formats.readers.{file_format}"
        ).read_image_headers(path)
        if not headers:
            raise FileError("it contains no image; leave it out")
        for metadata in {header.metadata for header in headers}:
            check_frame_size(metadata.size, metadata.channels)
    except Exception as error:
        return [UnreadableFrame(path.name, 0, describe_read_error(error))]
    if len(headers) == 1:
        return [replace(headers[0], name=path.name)]
    return [replace(header, name=f"{path.name}[{index}]") for index, header in enumerate(headers)]
