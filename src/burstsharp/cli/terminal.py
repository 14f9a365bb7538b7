"""Console output: summaries, errors, the progress bar and the log.

File names and metadata are escaped, so they are never interpreted as rich markup or as control codes.
"""

import logging
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from burstsharp.report.text import escape_control_characters

if TYPE_CHECKING:
    from burstsharp.findings import Finding
    from burstsharp.pipeline.clips import Clip
    from burstsharp.result import Result

_LABEL_WIDTH = 10  # Characters; fits the longest label.
_REFRESH_RATE_HZ = 4  # Of the progress bar; chosen.
_SPEED_WINDOW_SECONDS = 3600  # Stages differ in speed, so the remaining time is estimated from the whole run.


def print_summary(result: Result, output_paths: Sequence[Path], *, quiet: bool) -> None:
    """Print the warnings of `result` and, unless `quiet`, its summary, its verdict and `output_paths`."""
    from burstsharp.report.summary import format_summary

    for warning in result.warnings:
        print_warning(warning)
    if not quiet:
        for label, text in format_summary(result):
            print_field(label, text)
        print_field("Verdict", f"{result.verdict}: {result.advice}")
        for path in output_paths:
            print_field("Wrote", str(path))


def print_clip_summary(clip: Clip, output_path: Path, *, quiet: bool) -> None:
    """Print the warnings of `clip` and, unless `quiet`, its summary, findings and `output_path`."""
    for warning in clip.warnings:
        print_warning(warning)
    if not quiet:
        width, height = clip.size
        print_field("Result", f"{len(clip.frames)} frames of {width}x{height} in {clip.seconds:.1f} s")
        print_field("PSF", f"sigma {clip.psf_sigma:.2f} input pixels")
        print_findings(clip.findings)
        print_field("Wrote", str(output_path))


def print_findings(findings: Sequence[Finding]) -> None:
    """Print one line for each of `findings`."""
    for finding in findings:
        print_field("Found", finding.summary)


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """Print `rows` in aligned columns to standard output, with the first row as a bold header.

    Cells are never truncated or wrapped, so that the output can be searched.
    """
    console, escaped_rows = Console(), [[escape_control_characters(cell) for cell in row] for row in rows]
    column_widths = [max(map(cell_len, column)) + 1 for column in zip(*escaped_rows, strict=True)]
    for row_index, row in enumerate(escaped_rows):
        line = " ".join(map(set_cell_size, row, column_widths, strict=True)).rstrip()
        console.print(Text(_escape_unencodable(line, console), "" if row_index else "bold"), soft_wrap=True)


def print_field(label: str, text: str) -> None:
    """Print one line to standard output: `label`, padded and in bold, then `text`."""
    _print_line(Console(), label.ljust(_LABEL_WIDTH), "bold", text)


def print_warning(text: str) -> None:
    """Print `warning: text` to standard error."""
    _print_line(Console(stderr=True), "warning:", "yellow", text)


def print_error(text: str) -> None:
    """Print `burstsharp: text` to standard error."""
    _print_line(Console(stderr=True), "burstsharp:", "red", text)


def _print_line(console: Console, label: str, label_style: str, text: str) -> None:
    """Print the styled `label` and the escaped `text` as one unwrapped line."""
    escaped_text = _escape_unencodable(escape_control_characters(text), console)
    console.print(Text.assemble((label, label_style), " ", escaped_text), soft_wrap=True)


def _escape_unencodable(text: str, console: Console) -> str:
    """Replace the characters that the encoding of `console` lacks with backslash escapes."""
    return text.encode(console.encoding, "backslashreplace").decode(console.encoding)


@contextmanager
def show_progress(
    *, quiet: bool, terminate_on_interrupt: bool = True
) -> Iterator[Callable[[str, float], None]]:
    """Show a progress bar on standard error, if that is a terminal, and the package's INFO log records.

    Args:
        quiet: Show neither.
        terminate_on_interrupt: Let Ctrl-C terminate the process immediately, with no cleanup. If False, it
            raises KeyboardInterrupt as usual.

    Yields:
        A `progress(stage, fraction)` callback that updates the bar; `fraction` is from 0 to 1.
    """
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    console = Console(stderr=True)
    progress_bar = Progress(
        TextColumn("{task.description:<20}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        TextColumn("left"),
        console=console,
        transient=True,
        refresh_per_second=_REFRESH_RATE_HZ,
        speed_estimate_period=_SPEED_WINDOW_SECONDS,
        disable=quiet or not console.file.isatty(),
    )
    task = progress_bar.add_task("Starting", total=1)
    with (
        terminate_on_sigint() if terminate_on_interrupt else nullcontext(),
        progress_bar,
        nullcontext() if quiet else _show_log(logging.INFO),
    ):
        if not progress_bar.disable:
            console.show_cursor()  # rich hides it, and could not restore it after termination by SIGINT.
        yield lambda stage, fraction: progress_bar.update(
            task, description=escape_control_characters(stage), completed=fraction
        )


class _StderrHandler(logging.Handler):
    """A logging handler that prints each record as one escaped line on standard error."""

    def emit(self, record: logging.LogRecord) -> None:
        """Print `record` to the current `sys.stderr`, which rich redirects above its progress bar."""
        print(escape_control_characters(self.format(record)), file=sys.stderr, flush=True)


_STDERR_HANDLER = _StderrHandler()


def show_debug_log(*, enabled: bool) -> AbstractContextManager[None]:
    """Return a context that, if `enabled`, prints the `burstsharp` logger's records from DEBUG up."""
    return _show_log(logging.DEBUG) if enabled else nullcontext()


@contextmanager
def _show_log(level: int) -> Iterator[None]:
    """Print the `burstsharp` logger's records of at least `level`. When nested, the outer level applies."""
    logger = logging.getLogger("burstsharp")
    if _STDERR_HANDLER in logger.handlers:
        yield
        return
    previous_level = logger.level
    logger.setLevel(level)
    logger.addHandler(_STDERR_HANDLER)
    try:
        yield
    finally:
        logger.removeHandler(_STDERR_HANDLER)
        logger.setLevel(previous_level)


@contextmanager
def terminate_on_sigint() -> Iterator[None]:
    """Make SIGINT terminate the process immediately inside this context, unless it has a custom handler.

    Python's own handler waits for compiled code to return, and numba's compiler can swallow its
    KeyboardInterrupt.
    """
    previous_handler = signal.getsignal(signal.SIGINT)
    if previous_handler is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)
