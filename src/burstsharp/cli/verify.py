"""The `burstsharp verify` command."""

import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from burstsharp.cli import options, terminal

# The exit status and the conclusion for each outcome. Status 2 is that of invalid usage.
_CONCLUSIONS = {
    "identical": (0, "the output is what these inputs and settings give"),
    "agrees": (0, "the output is what these inputs and settings give, within rounding"),
    "differs": (1, "the files do not agree with the report"),
    "inconclusive": (3, "the output could be neither confirmed nor refuted"),
}


def run_verify(
    report: Path,
    /,
    *,
    inputs: Annotated[Path | None, Parameter(metavar="DIRECTORY")] = None,
    image: Annotated[Path | None, Parameter(metavar="FILE")] = None,
    threads: options.Threads = None,
    quiet: options.Quiet = False,
    verbose: options.Verbose = False,
) -> None:
    """Check a report's inputs and output against their SHA-256, repeat the run, and compare the images.

    The exit status is 0 if they agree, 1 if they differ or a file is changed or missing, and 3 if the report
    does not allow the comparison. No file is written or changed.

    Args:
        report: A .json file that --report wrote.
        inputs: Where the input files are, if they were not moved together with the report.
        image: The output image to check, if it was moved or renamed.
    """
    with terminal.terminate_on_sigint():
        from burstsharp import verify_report

    with (
        terminal.show_debug_log(enabled=verbose),
        terminal.show_progress(quiet=quiet, terminate_on_interrupt=False) as progress,
    ):
        verification = verify_report(report, inputs=inputs, image=image, threads=threads, progress=progress)
    exit_status, conclusion = _CONCLUSIONS[verification.status]
    if exit_status or not quiet:
        for label, finding in verification.checks:
            terminal.print_field(label, finding)
        terminal.print_field("Verdict", f"{verification.status}: {conclusion}")
    if exit_status:
        sys.exit(exit_status)
