"""The `burstsharp demo` command."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from burstsharp.cli import terminal
from burstsharp.cli.options import Force, Quiet, Verbose

_DemoOutput = Annotated[Path, Parameter(alias="-o", metavar="FILE", help="The before/after image.")]


def run_demo(
    *,
    output: _DemoOutput = Path("burstsharp-demo.png"),
    force: Force = False,
    quiet: Quiet = False,
    verbose: Verbose = False,
) -> None:
    """Simulate a handheld burst of a test chart, resolve it, and write a before/after image."""
    from burstsharp import super_resolve
    from burstsharp.cli.precompilation import precompile_in_background
    from burstsharp.report.side_by_side import check_comparison, write_comparison
    from burstsharp.simulation.demo import DEMO_SCALE, simulate_demo_frames

    with (
        precompile_in_background(None),
        terminal.show_debug_log(enabled=verbose),
        terminal.show_progress(quiet=quiet) as progress,
    ):
        result = super_resolve(
            simulate_demo_frames(),
            scale=DEMO_SCALE,
            reference=0,
            progress=progress,
            check=lambda metadata, size, inputs: check_comparison(output, metadata, size, inputs, force),
        )
    write_comparison(result, output, force)
    terminal.print_summary(result, [output], quiet=quiet)
