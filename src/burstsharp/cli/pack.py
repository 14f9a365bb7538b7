"""The `burstsharp pack` command."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from burstsharp.cli import options, terminal
from burstsharp.errors import InputError

_PackOutput = Annotated[
    Path | None,
    Parameter(alias="-o", metavar="FILE", help="The pack. By default NAME.burst, named after the input."),
]
_FrameCount = Annotated[int, options.INTEGER_PARAMETER, Parameter(help="The number of frames to store.")]
_GyroLog = Annotated[
    Path | None,
    Parameter(metavar="LOG", help="A gyroscope log. The pack keeps its readings during the stored frames."),
]


def run_pack(
    *inputs: options.Inputs,
    output: _PackOutput = None,
    keep: _FrameCount = 4,
    reference: options.Reference = None,
    frames: options.Frames = None,
    exclude: options.Exclude = None,
    interlace: options.Interlace = "auto",
    native_scale: options.NativeScale = "auto",
    dark: options.Dark = None,
    flat: options.Flat = None,
    gyro: _GyroLog = None,
    frame_times: options.FrameTimes = None,
    keep_location: options.KeepLocation = False,
    threads: options.Threads = None,
    force: options.Force = False,
    quiet: options.Quiet = False,
    verbose: options.Verbose = False,
) -> None:
    """Store the four most useful frames and their motion in one file. The input is not modified."""
    if not inputs or "" in inputs:
        raise InputError("no input; name a directory, files or a video")

    import burstsharp
    from burstsharp.cli.output_paths import get_input_stem
    from burstsharp.formats import expand_wildcards

    output_path = output or Path(f"{get_input_stem(expand_wildcards(inputs[0])[0])}.burst")
    with terminal.show_debug_log(enabled=verbose), terminal.show_progress(quiet=quiet) as progress:
        summary = burstsharp.pack(
            inputs,
            output_path,
            keep=keep,
            reference=reference,
            frames=frames,
            exclude=exclude,
            interlace=interlace,
            native_scale=native_scale,
            dark=dark,
            flat=flat,
            gyro=gyro,
            frame_times=frame_times,
            force=force,
            keep_location=keep_location,
            threads=threads,
            progress=progress,
        )
    for warning in summary.warnings:
        terminal.print_warning(warning)
    if not quiet:
        terminal.print_findings(summary.findings)
        for note in summary.notes:
            terminal.print_field("Note", note)
        terminal.print_field("Frames", ", ".join(summary.frames))
        terminal.print_field("Wrote", str(output_path))
