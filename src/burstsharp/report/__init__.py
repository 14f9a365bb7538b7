"""JSON and HTML reports of a run. Imports are deferred because the command line loads this at startup."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from burstsharp.errors import InputError

if TYPE_CHECKING:
    from burstsharp.result import Result

__all__ = ["check_report_suffix", "write_reports"]


def check_report_suffix(path: Path) -> None:
    """Raise InputError unless `path` ends in .json, .html or .htm."""
    if path.suffix.lower() not in (".json", ".html", ".htm"):
        raise InputError(f"{path}: unknown report format; use the suffix .json or .html")


def write_reports(
    result: Result,
    *paths: str | PathLike[str],
    force: bool = False,
    sources: Sequence[Path] = (),
    output: str | PathLike[str] | None = None,
    save_options: Mapping[str, Any] | None = None,
    extra_outputs: Sequence[Path] = (),
    get_final_path: Callable[[Path], Path] = Path,
) -> None:
    """Write a report of `result` atomically to each path.

    Args:
        result: The run to report on.
        *paths: The report files. The suffix selects the format: .json or .html.
        force: Replace existing files, except inputs.
        sources: The directory or files to name in the command that reproduces the run. If empty, the report
            has no command.
        output: The path at which the image was saved, if it was. The report then holds its SHA-256.
        save_options: The `bit_depth`, `bayer` and `keep_location` with which it was saved.
        extra_outputs: Other files that the run wrote, whose SHA-256 the report holds too.
        get_final_path: If the outputs are staged, returns the path that one of them will have.

    Raises:
        InputError: A suffix is unknown, or a file cannot be written or replaced.
    """
    from burstsharp.formats import write_atomically
    from burstsharp.report.html_report import render_html_report
    from burstsharp.report.json_report import build_report, format_json, locate_directories

    if not paths:
        return
    report = build_report(
        result,
        sources=sources,
        output=None if output is None else Path(output),
        save_options=save_options,
        extra_outputs=extra_outputs,
        get_final_path=get_final_path,
    )
    for path in map(Path, paths):
        check_report_suffix(path)
        report["directories"] = locate_directories(report, get_final_path(path).parent)
        text = format_json(report) if path.suffix.lower() == ".json" else render_html_report(result, report)
        with write_atomically(path, inputs=result.inputs, force=force) as temporary_path:
            temporary_path.write_text(text, "utf-8")
