"""Discovery of the bursts in a directory tree."""

import os
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from PIL.ExifTags import Base

from burstsharp.errors import InputError
from burstsharp.formats.detection import PACK_SUFFIX, STILL_SUFFIXES, detect_format
from burstsharp.formats.directories import get_capture_key, is_video, select_frame_files, sort_naturally
from burstsharp.formats.exif import parse_capture_time
from burstsharp.formats.motion_photo import extract_embedded_video
from burstsharp.formats.naming import has_scale_suffix
from burstsharp.formats.provenance import is_own_output
from burstsharp.formats.stills import StillHeader

DEFAULT_GAP_SECONDS = 2.0
"""The default for the longest interval between two frames of one burst, in seconds. Chosen."""
_DCF_DIRECTORY_NAME = re.compile(r"[1-9]\d\d[A-Z_][A-Z0-9_]{4}")  # as on a camera's card: 100CANON


class BurstLocation(NamedTuple):
    """The name and the files of one discovered burst.

    Attributes:
        name: Its path relative to the input directory, without a suffix.
        sources: What to pass to `open_burst`: one directory, or the files.
        files: The image, video or pack files that it consists of. Empty for an unreadable directory.
        is_single_image: Whether it is a single image, which cannot be merged.
    """

    name: Path
    sources: tuple[Path, ...]
    files: tuple[Path, ...]
    is_single_image: bool = False


class ImageHeader(NamedTuple):
    """The header fields of an image file by which it is assigned to a burst.

    Attributes:
        path: The file.
        image_count: The number of images in it, or 0 if it is unreadable.
        camera_key: The camera model, the sorted side lengths and the linearity; None if it is unreadable.
        capture_time: The EXIF capture time in seconds since the epoch, or None if it states none.
    """

    path: Path
    image_count: int
    camera_key: object = None
    capture_time: float | None = None


def find_bursts(root: Path, gap_seconds: float, excluded_directory: Path) -> list[BurstLocation]:
    """Find the bursts under `root`, at any depth, outside `excluded_directory`. Their names are unique.

    Images directly in `root` or in a camera's DCF directory are split into bursts wherever more than
    `gap_seconds` pass between two captures. The images in any other directory form one burst.

    Raises:
        InputError: If `root` is unreadable.
    """
    with _suppress_metadata_warnings():
        return _disambiguate_names(_Scanner(gap_seconds, excluded_directory).scan_directory(root, Path()))


def find_batch_bursts(
    inputs: Sequence[Path], gap_seconds: float, output_directory: Path
) -> list[BurstLocation]:
    """Find the bursts of a batch, as `find_bursts` does, and check that none lies in `output_directory`.

    One input directory is the root. Several inputs, or one file, are scanned as if they were the only
    entries of their parent directories, and are named relative to the common ancestor of those.

    Raises:
        InputError: If an input is missing or unreadable, or the scan reaches `output_directory` and finds
            source bursts in it.
    """
    scanner = _Scanner(gap_seconds, output_directory)
    with _suppress_metadata_warnings():
        if len(inputs) == 1 and not inputs[0].is_file():
            bursts = list(scanner.scan_directory(inputs[0], Path()))
        else:
            bursts = list(scanner.scan_inputs(inputs))
        if scanner.has_reached_excluded:
            _check_no_source_bursts(output_directory)
    return _disambiguate_names(bursts)


def read_image_header(path: Path) -> ImageHeader:
    """Read the image count, camera and capture time of `path`. An unreadable file has `image_count` 0."""
    try:
        if not path.is_file():  # Reading a named pipe would block indefinitely.
            return ImageHeader(path, 0)
        images: list[StillHeader] = import_module(
            f"burstsharp.formats.readers.{detect_format(path)}"
        ).read_image_headers(path)
        metadata = images[0].metadata
    except Exception:  # Decoders raise arbitrary types. The burst's job reports the cause.
        return ImageHeader(path, 0)
    exif = metadata.tags.get("exif", {})
    # Whole seconds are too coarse to time the frames of a burst, but suffice to separate bursts.
    capture_time = parse_capture_time({"photo": {Base.SubsecTimeOriginal: "0", **exif.get("photo", {})}})
    camera_key = str(exif.get("main", {}).get(Base.Model)), *sorted(metadata.size), metadata.linear
    return ImageHeader(path, len(images), camera_key, capture_time)


@contextmanager
def _suppress_metadata_warnings() -> Iterator[None]:
    """Suppress the warnings of image libraries, which concern malformed metadata that is never used."""
    with warnings.catch_warnings(action="ignore"):
        yield


@dataclass
class _Scanner:
    """One depth-first scan, which visits each real directory once and skips `excluded_directory`.

    Attributes:
        gap_seconds: The longest interval between two captures of one burst.
        excluded_directory: The directory to skip, if any.
        ignores_results: Whether to ignore every image that is marked or named as a result.
        has_reached_excluded: Whether the scan has met `excluded_directory`.
    """

    gap_seconds: float
    excluded_directory: Path | None
    ignores_results: bool = False
    has_reached_excluded: bool = False
    _visited_real_paths: set[str] = field(default_factory=set)

    def scan_inputs(self, inputs: Sequence[Path]) -> Iterator[BurstLocation]:
        """Yield the bursts among several files and directories, named relative to their common ancestor."""
        entries_by_parent = defaultdict(list)
        for path in dict.fromkeys(inputs):
            try:
                path.stat()
            except OSError as error:
                raise InputError(f"{path}: {error.strerror}; name a directory of bursts") from None
            entry = path.resolve() if path.name in ("", "..") else path
            entries_by_parent[entry.parent.resolve()].append(entry)
        try:
            ancestor = os.path.commonpath(entries_by_parent)
        except ValueError:
            raise InputError(f"{inputs[0]}: the inputs are on different drives; run one batch each") from None
        for parent, entries in entries_by_parent.items():
            yield from self._scan_entries(parent, entries, parent.relative_to(ancestor), is_complete=False)

    def scan_directory(self, directory: Path, relative_path: Path) -> Iterator[BurstLocation]:
        """Yield the bursts in and under `directory`, whose path from the root is `relative_path`."""
        if self._is_excluded(directory):
            self.has_reached_excluded = True
            return
        if (real_path := os.path.realpath(directory)) in self._visited_real_paths:
            return
        self._visited_real_paths.add(real_path)
        try:
            entries = [path for path in directory.iterdir() if not path.name.startswith(".")]
        except OSError as error:
            if not relative_path.parts:
                raise InputError(f"{directory}: {error.strerror}; name a directory of bursts") from None
            yield BurstLocation(relative_path, (directory,), ())  # Its job fails, and so reports the cause.
            return
        yield from self._scan_entries(directory, entries, relative_path, is_complete=True)

    def _is_excluded(self, directory: Path) -> bool:
        """Return whether `directory` is `excluded_directory`, under any spelling or link."""
        try:
            return self.excluded_directory is not None and directory.samefile(self.excluded_directory)
        except OSError:
            return False

    def _scan_entries(
        self, directory: Path, entries: Sequence[Path], relative_path: Path, *, is_complete: bool
    ) -> Iterator[BurstLocation]:
        """Yield the bursts among and under `entries`, which are all of `directory` if `is_complete`."""
        entries = sort_naturally(entries)
        # Path.info uses the listing. Path.is_dir() is False inside a directory without search permission.
        subdirectories = [path for path in entries if path.info.is_dir()]
        files = [path for path in entries if not path.info.is_dir()]
        clips = [path for path in files if is_video(path) or path.suffix.lower() == PACK_SUFFIX]
        images = [path for path in files if path.suffix.lower() in STILL_SUFFIXES]
        if self.ignores_results:
            images = [path for path in images if not has_scale_suffix(path)]
        # Results are frames only in a directory that holds nothing else.
        if self.ignores_results or clips or not all(map(self._is_excluded, subdirectories)):
            images = [path for path in images if not is_own_output(path)]
        headers = [read_image_header(path) for path in select_frame_files(images)]

        is_on_card = directory.parent.name.upper() == "DCIM" or _DCF_DIRECTORY_NAME.fullmatch(directory.name)
        gap_seconds = self.gap_seconds if is_on_card or not relative_path.parts else None
        yield from _group_files(clips, headers, relative_path, gap_seconds, is_complete=is_complete)
        for path in subdirectories:
            yield from self.scan_directory(path, relative_path / path.name)


def _check_no_source_bursts(output_directory: Path) -> None:
    """Raise `InputError` if `output_directory` holds a burst that does not consist of results."""
    scanner = _Scanner(DEFAULT_GAP_SECONDS, None, ignores_results=True)
    # A non-empty relative path makes the images of a directory one burst, whatever their capture times.
    for burst in scanner.scan_directory(output_directory, Path("output")):
        if burst.files and not burst.is_single_image:
            raise InputError(
                f"{output_directory}: the output directory contains a burst of the input ({burst.files[0]}), "
                "which would be left out; choose another output directory"
            )


def _group_files(
    clips: Sequence[Path],
    headers: Sequence[ImageHeader],
    relative_path: Path,
    gap_seconds: float | None,
    *,
    is_complete: bool,
) -> list[BurstLocation]:
    """Group the files of one directory into bursts, in the natural order of their first files.

    Each video, pack and multi-page image is a burst. The other images are split by camera and capture time,
    or, if `gap_seconds` is None, form one burst named `relative_path`. The source of that burst is the
    directory itself if the files are its complete listing (`is_complete`) and form no other burst.
    """
    frame_headers = [header for header in headers if header.image_count <= 1]
    stacks = [header.path for header in headers if header.image_count > 1]
    bursts = {path: BurstLocation(relative_path / path.stem, (path,), (path,)) for path in (*clips, *stacks)}
    if gap_seconds is None and len(frame_headers) > 1:
        paths = tuple(header.path for header in frame_headers)
        sources = (paths[0].parent,) if is_complete and not bursts else paths
        bursts[paths[0]] = BurstLocation(relative_path, sources, paths)
    else:
        videos = {get_capture_key(path): path for path in clips if is_video(path)}
        for group in _group_by_capture_time(frame_headers, gap_seconds or 0):
            first, paths = group[0], tuple(header.path for header in group)
            if len(group) == 1 and (video := videos.get(get_capture_key(first.path))):
                bursts[video] = bursts[video]._replace(sources=(video, first.path))  # a Live Photo
            else:
                is_single = len(group) == 1 and first.image_count == 1 and not _is_motion_photo(first.path)
                bursts[first.path] = BurstLocation(relative_path / first.path.stem, paths, paths, is_single)
    return [bursts[path] for path in sort_naturally(bursts)]


def _group_by_capture_time(headers: Sequence[ImageHeader], gap_seconds: float) -> list[list[ImageHeader]]:
    """Split each camera's images, in time order, wherever more than `gap_seconds` pass between two.

    A camera's images that state no time form one group, and each unreadable file forms its own.
    """
    headers_by_camera = defaultdict(list)
    for header in headers:
        camera_key = header.camera_key if header.image_count else header.path
        headers_by_camera[camera_key, header.capture_time is None].append(header)
    groups: list[list[ImageHeader]] = []
    for camera_headers in headers_by_camera.values():
        previous_time = -float("inf")
        for header in sorted(camera_headers, key=lambda header: header.capture_time or 0):
            if (header.capture_time or 0) - previous_time > gap_seconds:
                groups.append([])
            groups[-1].append(header)
            previous_time = header.capture_time or 0
    return groups


def _is_motion_photo(path: Path) -> bool:
    """Return whether the image file `path` has an embedded video."""
    return detect_format(path) in ("raster", "heif") and bool(extract_embedded_video(path))


def _disambiguate_names(discovered: Iterable[BurstLocation]) -> list[BurstLocation]:
    """Append the source type, as in `a-mp4` and `a-folder`, to each name that several bursts share."""
    bursts = list(discovered)
    name_counts = Counter(str(burst.name).casefold() for burst in bursts if not burst.is_single_image)
    # None keeps the plain name, because an existing output of that name could belong to any of them.
    return [
        _append_source_type(burst) if name_counts[str(burst.name).casefold()] > 1 else burst
        for burst in bursts
    ]


def _append_source_type(burst: BurstLocation) -> BurstLocation:
    """Return `burst` with `-SUFFIX` appended to its name, or `-folder` if it is named after a directory."""
    first = burst.sources[0]
    source_type = first.suffix[1:] if first.stem == burst.name.name and first.is_file() else "folder"
    return burst._replace(name=Path(f"{burst.name}-{source_type}"))
