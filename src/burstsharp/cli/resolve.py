"""The default command, which resolves a burst to one image, or every frame of it to a clip."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from burstsharp.allocator import retain_freed_memory
from burstsharp.cli import options, terminal
from burstsharp.errors import InputError

_MIN_RETAINING_PIXEL_COUNT = 4_000_000  # a smaller output has too few tiles to gain; chosen

_Output = Annotated[
    Path | None,
    Parameter(
        alias="-o",
        metavar="FILE",
        help="The image: .png, .tif, .jpg, .dng or .fits. By default NAME-x2.png, named after the input. "
        "A clip.mp4, or a pattern such as out/%04d.png, resolves every frame.",
    ),
]
_GyroLog = Annotated[
    Path | None,
    Parameter(metavar="LOG", help="A gyroscope log, t,gx,gy,gz, to initialize and constrain registration."),
]
_Reports = Annotated[
    tuple[Path, ...],
    Parameter(
        metavar="FILE", show_default=False, help="Also write a report, .json or .html. May be repeated."
    ),
]
_Compare = Annotated[
    Path | None,
    Parameter(metavar="FILE", help="Also write the enlarged reference beside the result, labeled."),
]
_AlignedDirectory = Annotated[
    Path | None,
    Parameter(metavar="DIRECTORY", help="Also write each merged frame, registered to the reference."),
]
_Window = Annotated[
    int | None,
    options.INTEGER_PARAMETER,
    Parameter(help="For a clip, the number of input frames per output frame. By default 9."),
]
_FrameRate = Annotated[
    float | None,
    Parameter(
        metavar="NUMBER", help="The output video's frame rate. By default the input's, or 25 for stills."
    ),
]


def run_resolve(
    *inputs: options.Inputs,
    output: _Output = None,
    settings: options.SharedSettings = options.DEFAULT_SETTINGS,
    gyro: _GyroLog = None,
    frame_times: options.FrameTimes = None,
    report: _Reports = (),
    compare: _Compare = None,
    save_aligned: _AlignedDirectory = None,
    window: _Window = None,
    fps: _FrameRate = None,
    save_options: options.SharedSaveOptions = options.DEFAULT_SAVE_OPTIONS,
    threads: options.Threads = None,
    force: options.Force = False,
    quiet: options.Quiet = False,
    verbose: options.Verbose = False,
) -> None:
    """Merge a burst or a video into one image with more detail than any single frame."""
    if not inputs or "" in inputs:  # An unset shell variable must not mean the current directory.
        raise InputError("no input; name a directory, files or a video, or try 'burstsharp demo' or '--help'")

    with terminal.terminate_on_sigint():
        from burstsharp import resolve_clip, super_resolve
        from burstsharp.cli.output_paths import OutputPaths
        from burstsharp.cli.precompilation import precompile_in_background
        from burstsharp.formats import expand_wildcards
        from burstsharp.formats.naming import is_clip_path
        from burstsharp.formats.uncertainty_maps import list_map_names
        from burstsharp.formats.writing import SaveOptions
        from burstsharp.frames import BurstMetadata
        from burstsharp.report.output_files import list_result_extras

    input_paths = [path for pattern in inputs for path in expand_wildcards(pattern)]
    keywords: dict[str, Any] = asdict(settings) | {"threads": threads}
    image_settings = {"reference": keywords.pop("reference"), "gyro": gyro, "frame_times": frame_times}
    if (tone_map := keywords.pop("tone_map")) != "auto":
        image_settings["tone_map"] = tone_map
    image_settings |= {name: keywords.pop(name) or None for name in ("save_weights", "save_variance")}
    extra_options = {"compare": compare, "save_aligned": save_aligned}
    extra_paths = {name: path for name, path in extra_options.items() if path is not None}
    clip_settings = {"window": window, "fps": fps}

    if output is not None and is_clip_path(output):
        cause = f"it applies to a single image, and {output} is a clip"
        _reject_options({**image_settings, **extra_paths, "report": report or None}, cause)
        keywords |= clip_settings | asdict(save_options)
        with (
            precompile_in_background(threads),
            terminal.show_debug_log(enabled=verbose),
            terminal.show_progress(quiet=quiet, terminate_on_interrupt=False) as progress,
        ):
            clip = resolve_clip(input_paths, output, **keywords, force=force, progress=progress)
        terminal.print_clip_summary(clip, output, quiet=quiet)
        return

    _reject_options(clip_settings, "it applies to clips, such as -o clip.mp4 or -o out/%04d.png")
    keywords |= image_settings | {"extras": list_result_extras(extra_paths), "renderable": False}
    output_paths = OutputPaths(
        input_paths,
        output,
        report,
        extra_paths,
        settings.scale,
        force,
        SaveOptions(**asdict(save_options)),
        list_map_names(keywords),
    )

    def prepare_run(metadata: BurstMetadata, size: tuple[int, int], paths: Sequence[Path]) -> None:
        output_paths.check_outputs(metadata, size, paths)
        if size[0] * size[1] > _MIN_RETAINING_PIXEL_COUNT:
            retain_freed_memory()

    with terminal.show_debug_log(enabled=verbose):
        with precompile_in_background(threads), terminal.show_progress(quiet=quiet) as progress:
            result = super_resolve(input_paths, **keywords, progress=progress, check=prepare_run)
        files = output_paths.prepare_files(result.metadata)
        files.write(result, sources=input_paths, force=force)
    terminal.print_summary(result, files.paths, quiet=quiet)


def _reject_options(values: Mapping[str, object], cause: str) -> None:
    """Raise InputError, stating `cause`, for the first option in `values` that is not None."""
    for option, value in values.items():
        if value is not None:
            raise InputError(f"{cause}; omit it", option=option)
