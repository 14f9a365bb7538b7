"""Reading of a JSON report as untrusted data, and location of the files that it names."""

import inspect
import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from burstsharp.errors import InputError
from burstsharp.formats.writing import SaveOptions
from burstsharp.pipeline.run import super_resolve
from burstsharp.report.json_report import MODEL_DIRECTORY

_SOURCE_SETTINGS = "mask", "dark", "flat"  # each may be a directory or a pattern
_SINGLE_FILE_SETTINGS = "gyro", "frame_times", "psf"
_FILE_SETTINGS = *_SOURCE_SETTINGS, *_SINGLE_FILE_SETTINGS, "model"
# These control the process and not the image, so no report holds them.
_PROCESS_KEYWORDS = "source", "extras", "renderable", "threads", "device", "progress", "check"
_ESCAPED_BYTE = re.compile(r"\\u(dc[89a-f][0-9a-f])")  # as `json_report` writes an undecodable file name


class RecordedFile(NamedTuple):
    """A file of the run."""

    recorded_path: Path
    sha256: str | None
    """None if the file was unreadable, or the report's version recorded none."""
    path: Path
    """Where it is now, or should be."""


@dataclass(frozen=True)
class RecordedRun:
    """What a report states about its run."""

    inputs: Sequence[RecordedFile]
    output: RecordedFile | None
    extra_outputs: Sequence[RecordedFile]
    settings: Mapping[str, Any]
    save_options: SaveOptions
    software: Mapping[str, Any]
    """The versions and the models' hashes, by name. Empty for a report of 0.1.0."""

    @property
    def is_repeatable(self) -> bool:
        """Whether every input was a file, and not an array."""
        return bool(self.inputs) and "<array>" not in self.settings.values()

    def build_arguments(self) -> tuple[list[Path], dict[str, Any]]:
        """Return the source and the keywords of `super_resolve`, which name only the files of `inputs`.

        A directory or a pattern is replaced by its recorded files, so files that were added do not matter.

        Raises:
            InputError: A setting names a file that is not among the inputs.
        """
        remaining, settings = list(self.inputs), dict(self.settings)
        for name in [name for name in _FILE_SETTINGS if settings.get(name) is not None]:
            values = settings[name] if isinstance(settings[name], list) else [settings[name]]
            patterns = [_parse_path(str(value)) for value in values]
            # A file that is also a frame is listed twice.
            files = list(dict.fromkeys(file for file in remaining if _is_selected(file, name, patterns)))
            if not files and name == "psf" and not patterns[0].is_file():
                continue  # a shape
            if not files or (len(files) > 1 and name in _SINGLE_FILE_SETTINGS):
                raise InputError(f"its setting {name!r} does not name one of its inputs; it was edited")
            settings[name] = files[0].path if len(files) == 1 else [file.path for file in files]
            for file in files:
                remaining.remove(file)
        return [file.path for file in remaining], settings


def read_recorded_run(report_path: Path, input_directory: Path | None = None) -> RecordedRun:
    """Read a JSON report, and locate its files.

    Each recorded directory is looked for at its recorded position from the report, then under the report's
    directory, then as written. The first of these that holds any of its files is used for all of them, so a
    file that is missing from a copy is not taken from the original.

    Args:
        report_path: The report.
        input_directory: Where to look for the inputs instead.

    Raises:
        InputError: The file is unreadable, or no report that this version can repeat.
    """
    if not report_path.is_file():
        raise InputError(f"{report_path}: there is no such file; name a report that --report wrote")
    try:
        return _parse_report(json.loads(report_path.read_bytes()), report_path.parent, input_directory)
    except InputError as error:
        raise InputError(f"{report_path}: {error}") from None
    except OSError as error:
        raise InputError(f"{report_path}: it cannot be read ({error.strerror}); check the file") from None
    except ValueError, LookupError, TypeError, AttributeError, RecursionError:
        raise InputError(
            f"{report_path}: not a JSON report of burstsharp; name a .json of --report"
        ) from None


def _parse_report(report: Any, report_directory: Path, input_directory: Path | None) -> RecordedRun:
    """Convert decoded JSON. A malformed report raises whichever built-in error its first defect causes."""
    if str(report.get("versions", {}).get("platform")).startswith("Windows"):
        # Every system accepts forward slashes. In JSON text, a backslash is written twice.
        report = json.loads(json.dumps(report).replace(2 * "\\", "/"))
    settings = dict(report["settings"].items())
    known_names = inspect.signature(super_resolve).parameters.keys() - _PROCESS_KEYWORDS
    for name, value in settings.items():
        items = value if isinstance(value, list) and value else [value]
        if name not in known_names or not all(isinstance(item, str | int | float | None) for item in items):
            raise InputError(f"its setting {name!r} is unknown or invalid; use the version that wrote it")
    positions = {_parse_path(key): _parse_path(value) for key, value in report.get("directories", {}).items()}

    def locate_files(entries: Sequence[Any], root: Path | None = None) -> list[RecordedFile]:
        paths, names_by_directory, located = [_parse_path(e["path"]) for e in entries], defaultdict(list), {}
        for path in paths:
            names_by_directory[path.parent].append(path.name)
        for directory, names in names_by_directory.items():
            if root is None:
                candidates = [
                    report_directory / positions.get(directory, directory),
                    report_directory / directory,
                    directory,
                ]
            else:
                candidates = [root / directory.relative_to(directory.anchor), root / directory.name, root]
            if directory.parts[-2:] == MODEL_DIRECTORY.parts[-2:]:  # a shipped network, on another machine
                candidates.append(MODEL_DIRECTORY)
            located[directory] = next(
                (each for each in candidates if any((each / name).is_file() for name in names)), candidates[0]
            )
        return [
            RecordedFile(path, entry.get("sha256") and str(entry["sha256"]), located[path.parent] / path.name)
            for path, entry in zip(paths, entries, strict=True)
        ]

    output, options = report["output"], report["output"].get("options", {})
    return RecordedRun(
        inputs=locate_files(report["inputs"], input_directory),
        output=None if output["path"] is None else locate_files([output])[0],
        extra_outputs=locate_files(report.get("extra_outputs", [])),
        settings=settings,
        save_options=SaveOptions(**options),
        software={**report.get("versions", {}), **report.get("models", {})},
    )


def _parse_path(text: str) -> Path:
    """Convert a path in a report, restoring the bytes of a file name that were not UTF-8."""
    return Path(_ESCAPED_BYTE.sub(lambda match: chr(int(match[1], 16)), text))


def _is_selected(file: RecordedFile, setting: str, patterns: Sequence[Path]) -> bool:
    """Return whether one of `patterns`, which are the values of `setting`, names the recorded file."""
    paths = file.recorded_path, file.recorded_path.parent
    if setting not in _SOURCE_SETTINGS:
        return file.recorded_path in patterns
    return any(path == pattern or path.full_match(pattern) for path in paths for pattern in patterns)
