"""The `burstsharp batch` command."""

import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from burstsharp.cli import options, terminal
from burstsharp.cli.options import INTEGER_PARAMETER
from burstsharp.errors import InputError

if TYPE_CHECKING:
    from burstsharp.batch.run import Outcome

_MAX_LISTED_SINGLE_IMAGES = 3  # chosen, to keep the note on one line


def batch(
    *directory: str,
    output: Annotated[str, Parameter(alias="-o", metavar="DIRECTORY")],
    format: Annotated[str | None, Parameter(metavar="SUFFIX")] = None,
    report: Annotated[tuple[str, ...], Parameter(metavar="KIND", show_default=False)] = (),
    compare: Annotated[bool, Parameter(show_default=False)] = False,
    save_aligned: Annotated[bool, Parameter(show_default=False)] = False,
    gap: Annotated[float, Parameter(metavar="SECONDS")] = 2.0,
    settings: options.SharedSettings = options.DEFAULT_SETTINGS,
    save_options: options.SharedSaveOptions = options.DEFAULT_SAVE_OPTIONS,
    jobs: Annotated[int | None, INTEGER_PARAMETER] = None,
    threads: Annotated[int | None, INTEGER_PARAMETER] = None,
    scheduler: Annotated[str | None, Parameter(metavar="ADDRESS")] = None,
    force: options.Force = False,
    quiet: options.Quiet = False,
    verbose: options.Verbose = False,
) -> None:
    """Reconstruct every burst in a directory or on a camera's card, skipping those that are done.

    Args:
        directory: Contains directories of frames, videos, packs or a camera's images. May be several.
        output: The output directory, which is created if necessary.
        format: png, tif, jpg, dng or fits. By default png, or tif for data that PNG cannot store.
        report: Also write a report for each burst, json or html. May be repeated.
        compare: Also write NAME-compare.png for each burst: the enlarged reference beside the result.
        save_aligned: Also write each burst's registered frames to the directory NAME-aligned.
        gap: A longer interval between a camera's images starts a new burst.
        jobs: The number of concurrent bursts. By default as many as the cores and the memory allow.
        threads: The cores that the jobs share, by default all. On a cluster, the threads of each burst.
        scheduler: Run on the dask.distributed cluster at this address.
    """
    # An unset shell variable must not select the working directory.
    if not directory or not all(directory) or not output:
        raise InputError("a directory name is missing or empty; write 'burstsharp batch DIRECTORY -o OUT'")

    with terminal.terminate_on_sigint():
        from burstsharp import resolve_batch

    with (
        terminal.show_debug_log(enabled=verbose),
        terminal.show_progress(quiet=quiet, terminate_on_interrupt=False) as progress,
    ):
        outcomes = resolve_batch(
            directory,
            output,
            format=format,
            reports=report,
            compare=compare,
            save_aligned=save_aligned,
            gap=gap,
            jobs=jobs,
            threads=threads,
            scheduler=scheduler,
            force=force,
            progress=progress,
            **asdict(save_options),
            **asdict(settings),
        )
    for outcome in outcomes:
        for warning in outcome.warnings:
            terminal.print_warning(f"{outcome.name}: {warning}")
        if outcome.status == "failed":
            terminal.print_error(f"{outcome.name} failed: {outcome.reason}")
    if not quiet:
        _print_outcomes(outcomes)
    if any(outcome.status == "failed" for outcome in outcomes):
        sys.exit(1)


def _print_outcomes(outcomes: Sequence[Outcome]) -> None:
    """Print a table of the bursts, the count of each status, and the names of the first single images."""
    rows = [_format_row(outcome) for outcome in outcomes if outcome.status != "lone"]
    terminal.print_table([("Burst", "Status", "Frames", "Verdict", "Seconds", "Output or error"), *rows])
    counts = Counter(outcome.status for outcome in outcomes)
    terminal.print_field(
        "Bursts", f"{counts['done']} done, {counts['skipped']} skipped, {counts['failed']} failed"
    )
    if names := [outcome.sources[0].name for outcome in outcomes if outcome.status == "lone"]:
        listed_names = ", ".join(names[:_MAX_LISTED_SINGLE_IMAGES])
        unlisted_count = len(names) - _MAX_LISTED_SINGLE_IMAGES
        remainder = f" and {unlisted_count} more" if unlisted_count > 0 else ""
        terminal.print_field("Note", f"Single images were not processed: {listed_names}{remainder}")


def _format_row(outcome: Outcome) -> tuple[str, ...]:
    """Format the name, status, frame counts, verdict, seconds and output path or error of one burst."""
    frame_counts = "{} of {}".format(*outcome.frames) if outcome.frames else ""
    seconds = "" if outcome.seconds is None else f"{outcome.seconds:.1f}"
    output_or_error = str(outcome.picture or outcome.reason)
    return outcome.name, outcome.status, frame_counts, outcome.verdict, seconds, output_or_error
