"""Server-side state of one browser tab: its burst, its uploads and its exports."""

import os
import re
import secrets
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from burstsharp import InputError, OpenedBurst, Result
from burstsharp.report.text import escape_control_characters
from burstsharp.web.messages import describe_error, translate_message
from burstsharp.web.schemas import ResolveRequest

_MAX_FILE_NAME_BYTES = 255  # NAME_MAX of common file systems.
_MAX_EXPORT_COUNT = 2  # Exports kept on disk per session; chosen.
_FORBIDDEN_NAME_CHARACTERS = re.compile(r"[\\\0\ud800-\udfff]")  # Backslash, NUL and surrogates.


class NotFoundError(InputError):
    """The requested session, burst or file does not exist, or has been evicted (HTTP 404)."""


class CachedResult(NamedTuple):
    """A result and the request that produced it."""

    request: ResolveRequest
    result: Result


def generate_id() -> str:
    """Return a random 64-bit identifier as 16 hexadecimal digits."""
    return secrets.token_hex(8)


def validate_file_name(name: str) -> str:
    """Return `name` unchanged if it is a single valid path component.

    Uploads keep their names, because the names determine the frame order.

    Raises:
        InputError: If `name` is empty, is only dots, contains a path separator, NUL or a surrogate, or
            exceeds 255 bytes.
    """
    if name != Path(name).name or not name.strip(".") or _FORBIDDEN_NAME_CHARACTERS.search(name):
        raise InputError(f"{name}: not a valid file name; rename the file")
    if len(name.encode()) > _MAX_FILE_NAME_BYTES:
        raise InputError(f"{name[:40]}...: the file name exceeds {_MAX_FILE_NAME_BYTES} bytes; shorten it")
    return name


class Session:
    """One browser tab's burst, and the private directory that holds its uploads and exports.

    Attributes:
        id: Random identifier, used in URLs and as the name of `directory`.
        directory: Every file of the session is in a randomly named subdirectory of this one.
        sources: Input paths of the burst. For uploads and the demo, empty until the burst is opened.
        is_demo: Whether to generate the demo burst instead of reading uploads.
        uploaded_bytes: Disk space counted against the upload limit.
        opened_burst: The burst, or None before `open_burst` and after `close`.
        cached_result: The last interactive result, from which the sliders, a reload and an export render.
        downloads: Path of each downloadable file, by download ID.
        attachment_ids: One ID for each page that shows the session. A duplicated tab adds another.
    """

    def __init__(self, parent_directory: Path) -> None:
        """Create the session's directory inside `parent_directory`."""
        self.id = generate_id()
        self.directory = parent_directory / self.id
        self.sources: Sequence[Path] = ()
        self.is_demo = False
        self.uploaded_bytes = 0
        self.opened_burst: OpenedBurst | None = None
        self.cached_result: CachedResult | None = None
        self.downloads: dict[str, Path] = {}
        self.attachment_ids: set[str] = set()
        self._auxiliary_paths: dict[str, Path] = {}
        self._subdirectories: list[Path] = []
        self._export_directories: list[Path] = []
        self.directory.mkdir()
        self._upload_directory = self.create_subdirectory()
        self._is_directory_upload = False

    @property
    def burst(self) -> OpenedBurst:
        """The opened burst. Raises `NotFoundError` if there is none."""
        if self.opened_burst is None:
            raise NotFoundError("The burst is not open yet")
        return self.opened_burst

    def create_subdirectory(self) -> Path:
        """Create a randomly named subdirectory of `directory` and return its path."""
        subdirectory = self.directory / generate_id()
        subdirectory.mkdir()
        self._subdirectories.append(subdirectory)
        return subdirectory

    def begin_directory_upload(self, directory_name: str) -> None:
        """Store subsequent frame uploads in a new directory of this name, which becomes the source."""
        self._upload_directory /= validate_file_name(directory_name)
        self._upload_directory.mkdir()
        self._is_directory_upload = True

    def get_upload_path(self, file_name: str) -> Path:
        """Return the path at which to store an uploaded frame or video.

        Raises:
            InputError: If `file_name` is invalid, or the session already has its sources.
        """
        if self.sources:
            raise InputError(f"{file_name}: the burst is already open; drop all its files at once")
        return self._upload_directory / validate_file_name(file_name)

    def open_burst(self) -> None:
        """Open `sources`, or the uploads if `sources` is empty. Do nothing if the burst is open."""
        if not self.sources:
            directory = self._upload_directory
            self.sources = [directory] if self._is_directory_upload else sorted(directory.iterdir())
        # `SessionStore.activate_session` assigns the memory budget on the next request.
        self.opened_burst = self.opened_burst or OpenedBurst(self.sources, memory=0, includes_still=False)

    def render_cached_result(self, request: ResolveRequest) -> Result | None:
        """Return the result of `request` from `cached_result`, or None if it needs another solve."""
        cached = self.cached_result
        if cached is None or not cached.request.has_same_solve(request):
            return None
        return cached.result.render(sharpness=request.sharpness, denoise=request.denoise)

    def register_auxiliary_file(self, path: Path) -> str:
        """Return a new ID by which requests can refer to an uploaded mask, PSF or other auxiliary file."""
        file_id = generate_id()
        self._auxiliary_paths[file_id] = path
        return file_id

    def get_auxiliary_paths(self, request: ResolveRequest) -> dict[str, Path]:
        """Return the path of each auxiliary file in `request`, by option name.

        Raises:
            NotFoundError: If a file ID is not registered in this session.
        """
        file_ids = request.auxiliary_file_ids
        if not self._auxiliary_paths.keys() >= set(file_ids.values()):
            raise NotFoundError("One of the extra files was not found; choose it again")
        return {option: self._auxiliary_paths[file_id] for option, file_id in file_ids.items()}

    def register_download(self, path: Path) -> dict[str, str]:
        """Make `path` downloadable, and return its download `id` and file `name`."""
        download_id = generate_id()
        self.downloads[download_id] = path
        return {"id": download_id, "name": path.name}

    def create_export_directory(self) -> Path:
        """Create a directory for one export, deleting the oldest exports so that at most two exist."""
        while len(self._export_directories) >= _MAX_EXPORT_COUNT:
            oldest = self._export_directories.pop(0)
            shutil.rmtree(oldest, ignore_errors=True)
            self.downloads = {key: path for key, path in self.downloads.items() if path.parent != oldest}
        self._export_directories.append(self.create_subdirectory())
        return self._export_directories[-1]

    def strip_session_paths(self, text: str | Path) -> str:
        """Remove the session's subdirectory prefixes from `text`, leaving the names the user uploaded."""
        stripped = str(text)
        for subdirectory in self._subdirectories:
            stripped = stripped.replace(f"{subdirectory}{os.sep}", "")
        return stripped

    def format_message(self, message: str) -> str:
        """Adapt `message` to the page: strip session paths, translate it and escape control characters."""
        return escape_control_characters(translate_message(self.strip_session_paths(message)))

    def format_error(self, error: Exception) -> str:
        """Return the message that the page shows for `error`. Internal errors are also logged."""
        return self.format_message(describe_error(error))

    def close(self) -> None:
        """Release the burst and the cached result, and delete the session's directory."""
        self.opened_burst = self.cached_result = None
        shutil.rmtree(self.directory, ignore_errors=True)
