"""The batch entry point: reconstruction of every burst in a directory tree into an output directory."""

import inspect
import math
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from burstsharp import options
from burstsharp.batch.cluster import run_on_cluster
from burstsharp.batch.discovery import DEFAULT_GAP_SECONDS, BurstLocation, find_batch_bursts
from burstsharp.batch.jobs import Job, JobResult
from burstsharp.batch.local import run_in_processes
from burstsharp.batch.manifest import IMAGE_FORMATS, Manifest, find_existing_output
from burstsharp.errors import InputError
from burstsharp.formats.limits import get_memory_limit_bytes
from burstsharp.formats.selection import parse_frame_range
from burstsharp.formats.sources import PathName, expand_wildcards
from burstsharp.formats.staging import commit_outputs, create_staging_directory
from burstsharp.formats.uncertainty_maps import get_map_paths, list_map_names
from burstsharp.formats.writing import SaveOptions
from burstsharp.parallel import get_core_count
from burstsharp.pipeline.config import RunConfig, parse_count, parse_run_config, select_keywords
from burstsharp.pipeline.output_view import get_tracked_roi
from burstsharp.pipeline.run import super_resolve
from burstsharp.report.aligned_files import remove_stale_frames
from burstsharp.report.output_files import EXTRA_OUTPUTS

_REPORT_FORMATS = "json", "html"
_JOB_MEMORY_BYTES = 3e9  # chosen: enough for a burst of 12-megapixel frames
_PATH_SETTINGS = "model", "psf", "mask", "dark", "flat"


@dataclass(frozen=True)
class Outcome:
    """The result for one burst of a batch.

    Attributes:
        name: The burst's path relative to the input directory, without a suffix.
        sources: Its directory or files.
        status: `skipped` if its output already existed, and `lone` if it is a single image.
        picture: The path of its output image, if it is `done` or `skipped`.
        reason: The error message, if it `failed`.
        verdict: The classification of the result, if it is `done`.
        frames: The number of frames used, and the total, if it is `done`.
        warnings: The warnings of its reconstruction.
        seconds: The wall-clock time of its job, if it is `done`.
    """

    name: str
    sources: tuple[Path, ...]
    status: Literal["done", "skipped", "failed", "lone"]
    picture: Path | None = None
    reason: str = ""
    verdict: str = ""
    frames: tuple[int, int] | None = None
    warnings: Sequence[str] = ()
    seconds: float | None = None


def resolve_batch(
    folder: PathName | Sequence[PathName],
    output: PathName,
    *,
    format: str | None = None,
    reports: Collection[str] = (),
    compare: bool = False,
    save_aligned: bool = False,
    gap: float = DEFAULT_GAP_SECONDS,
    jobs: int | None = None,
    threads: int | None = None,
    scheduler: str | None = None,
    force: bool = False,
    bayer: bool = False,
    keep_location: bool = False,
    bit_depth: int | None = None,
    progress: Callable[[str, float], None] | None = None,
    **settings: Any,
) -> list[Outcome]:
    """Reconstruct every burst under `folder` that has no image in `output` yet.

    Local workers import the main script, which must therefore call this under `if __name__ == "__main__":`.

    Args:
        folder: The input directory, a wildcard pattern, or several directories and files.
        output: The output directory, which is created if necessary.
        format: `png`, `tif`, `jpg`, `dng` or `fits`. By default PNG, or TIFF for data that PNG cannot store.
        reports: The reports to write beside each image: `json`, `html` or both.
        compare: Also write `NAME-compare.png`, the enlarged reference beside the result.
        save_aligned: Also write the registered frames to the directory `NAME-aligned`.
        gap: The longest interval, in seconds, between two frames of a burst on a camera's card.
        jobs: The number of concurrent bursts. By default as many as the cores and the memory allow.
        threads: The cores that the jobs share, by default all. On a cluster, the threads of each burst.
        scheduler: The address of a dask.distributed scheduler, whose workers see the same files.
        force: Also process the finished bursts again, and replace their outputs.
        bayer: Write Bayer DNG files.
        keep_location: Keep the location tags in the outputs.
        bit_depth: The images' bits per sample, as for `Result.save`.
        progress: Called with a description of the stage and the completed fraction, in [0, 1].
        **settings: Keywords of `super_resolve`, for every burst.

    Returns:
        One outcome for each burst or single image. A burst that fails raises no exception.

    Raises:
        InputError: If the options or the directories are invalid for every burst, or there is no burst.
    """
    patterns = [folder] if isinstance(folder, str | os.PathLike) else folder
    inputs = [path for pattern in patterns for path in expand_wildcards(pattern)]
    output_directory = Path(output)
    # The GPUs of a cluster need not be on this machine.
    config = _validate_settings(settings if scheduler is None else settings | {"device": "cpu"})
    roi = get_tracked_roi(config, settings.get("roi"))
    config.stacking.check_streaming(has_gyro=settings.get("gyro") is not None, saves_aligned=save_aligned)
    image_suffix = format and "." + options.parse_choice("format", format, IMAGE_FORMATS)
    report_suffixes = list(
        dict.fromkeys("." + options.parse_choice("report", name, _REPORT_FORMATS) for name in reports)
    )
    save_options = SaveOptions(bayer=bayer, keep_location=keep_location, bit_depth=bit_depth)
    extra_outputs = [
        name for name, is_set in {"compare": compare, "save_aligned": save_aligned}.items() if is_set
    ]
    jobs, threads = parse_count("jobs", jobs), options.parse_threads(threads)
    _check_batch_options(inputs, output_directory, gap, jobs, scheduler)
    if scheduler is not None:  # Cluster workers have their own working directories.
        inputs, output_directory = [path.absolute() for path in inputs], output_directory.absolute()
        settings |= {name: _make_absolute(settings[name]) for name in _PATH_SETTINGS if name in settings}

    report_progress = progress or (lambda stage, fraction: None)
    report_progress("Finding bursts", 0)
    discovered = find_batch_bursts(inputs, gap, output_directory)
    outcomes = {
        burst: Outcome(str(burst.name), burst.sources, "lone")
        for burst in discovered
        if burst.is_single_image
    }
    bursts = [burst for burst in discovered if not burst.is_single_image]
    if not bursts:
        hint = "; if its images are a slow burst, raise --gap" if discovered else ""
        raise InputError(
            f"{inputs[0]}: it contains no burst; give a directory of frames, videos or packs{hint}"
        )

    manifest = Manifest(output_directory)
    stems = manifest.assign_stems(bursts, config.scale, roi)
    if not force:
        image_suffixes = [image_suffix] if image_suffix else [".dng"] if bayer else [".png", ".tif"]
        side_suffixes = [*report_suffixes, *(EXTRA_OUTPUTS[name].batch_suffix for name in extra_outputs)]
        map_paths = get_map_paths(f"NAME{image_suffixes[0]}", list_map_names(settings)).values()
        side_suffixes += [path.name.removeprefix("NAME") for path in map_paths]
        for burst in bursts:
            if outcome := _get_existing_outcome(burst, stems[burst], image_suffixes, side_suffixes):
                outcomes[burst] = outcome
    pending = [burst for burst in bursts if burst not in outcomes]
    if not pending:
        return [outcomes[burst] for burst in discovered]

    with create_staging_directory(output_directory) as staging_directory:
        if image_suffix or bayer:
            _check_image_format(staging_directory, image_suffix or ".dng", save_options)
        job_functions = [
            Job(
                sources=burst.sources,
                output_stem=stems[burst],
                staging_stem=staging_directory / str(index),
                image_suffix=image_suffix,
                report_suffixes=report_suffixes,
                extra_outputs=extra_outputs,
                settings=settings,
                save_options=save_options,
            ).run
            for index, burst in enumerate(pending)
        ]
        if scheduler is None:
            core_count = threads or get_core_count()
            worker_count = min(len(pending), jobs or _choose_worker_count(core_count, settings.get("device")))
            results = run_in_processes(job_functions, worker_count, max(1, core_count // worker_count))
        else:
            results = run_on_cluster(job_functions, scheduler, threads or 1)
        report_progress(f"0 of {len(pending)} bursts", 0)
        with closing(results):
            for completed_count, (index, result) in enumerate(results, 1):
                burst = pending[index]
                outcomes[burst] = _commit_result(burst, result, force)
                if outcomes[burst].status == "done":
                    manifest.record_output(stems[burst], burst)
                report_progress(f"{completed_count} of {len(pending)} bursts", completed_count / len(pending))
    return [outcomes[burst] for burst in discovered]


def _choose_worker_count(core_count: int, device: str | None) -> int:
    """Return one worker per core and per 3 GB of memory, whichever is fewer; at least 1, and 1 on a GPU."""
    return (
        1 if device == "cuda" else max(1, int(min(core_count, get_memory_limit_bytes() / _JOB_MEMORY_BYTES)))
    )


def _validate_settings(settings: Mapping[str, Any]) -> RunConfig:
    """Validate the `super_resolve` keywords that do not depend on a burst, and return them parsed.

    An invalid option is thus reported once, and not by every job.
    """
    inspect.signature(super_resolve).bind(None, **settings)
    for name in ("mask", "dark", "flat"):
        if isinstance(path := settings.get(name), str | os.PathLike):
            try:
                expand_wildcards(path)[0].stat()
            except OSError as error:
                raise InputError(f"{error.strerror}; check the name", option=name, value=path) from None
    options.parse_exclude_ranges(settings.get("exclude"))
    if settings.get("roi") is not None:
        options.parse_box(settings["roi"])
    if isinstance(settings.get("frames"), str):
        parse_frame_range(settings["frames"])
    return parse_run_config(**select_keywords(parse_run_config, settings))


def _check_batch_options(
    inputs: Sequence[Path],
    output_directory: Path,
    gap_seconds: float,
    jobs: int | None,
    scheduler: str | None,
) -> None:
    """Raise `InputError` if the paths, `gap_seconds`, `jobs` and `scheduler` are invalid or in conflict."""
    if not inputs:
        raise InputError("no input was given; name a directory of bursts")
    if len(inputs) == 1 and os.path.realpath(inputs[0]) == os.path.realpath(output_directory):
        raise InputError(f"{output_directory}: it is the input directory; choose another output directory")
    if not 0 <= gap_seconds < math.inf:
        raise InputError(
            "not a finite, non-negative number of seconds; 2 suits most cameras",
            option="gap",
            value=gap_seconds,
        )
    if scheduler is not None and not scheduler.strip():  # Dask would silently start a local cluster.
        raise InputError(
            "the address is empty; give the one that 'dask scheduler' prints", option="scheduler"
        )
    if scheduler is not None and jobs is not None:
        raise InputError("a cluster runs one burst on each worker thread; omit it", option="jobs")


def _check_image_format(staging_directory: Path, image_suffix: str, save_options: SaveOptions) -> None:
    """Raise an `InputError` about `--format` if its extra is missing, or `save_options` rule it out."""
    probe_path = staging_directory / f"probe{image_suffix}"
    try:
        save_options.check_image(probe_path)
    except InputError as error:
        detail = str(error).removeprefix(f"{probe_path}: ")
        raise InputError(detail, option="format", value=image_suffix[1:]) from None


def _make_absolute(setting: object) -> object:
    """Return `setting` as an absolute path if it names existing files, else unchanged. Recurse into lists."""
    if isinstance(setting, list | tuple):
        return [_make_absolute(item) for item in setting]
    is_path = isinstance(setting, str | os.PathLike) and os.path.lexists(expand_wildcards(setting)[0])
    return Path(str(setting)).absolute() if is_path else setting


def _get_existing_outcome(
    burst: BurstLocation, stem: Path, image_suffixes: Sequence[str], side_suffixes: Sequence[str]
) -> Outcome | None:
    """Return `skipped` if an image exists at `stem`, `failed` if only another output does, and else None."""
    if image_path := find_existing_output(stem, image_suffixes):
        return Outcome(str(burst.name), burst.sources, "skipped", image_path)
    if side_path := find_existing_output(stem, side_suffixes):
        reason = f"{side_path}: it already exists, without its image; delete it or add --force"
        return Outcome(str(burst.name), burst.sources, "failed", reason=reason)
    return None


def _commit_result(burst: BurstLocation, result: JobResult, force: bool) -> Outcome:
    """Move a job's staged files to their final paths, and return the `done` or `failed` outcome."""
    name = str(burst.name)
    if isinstance(result, str):
        return Outcome(name, burst.sources, "failed", reason=result)
    try:
        commit_outputs(result.targets, inputs=result.inputs, force=force)
    except InputError as error:
        return Outcome(name, burst.sources, "failed", reason=str(error))
    remove_stale_frames(result.targets.values(), result.inputs)
    return Outcome(
        name,
        burst.sources,
        "done",
        picture=[*result.targets.values()][-1],
        verdict=result.verdict,
        frames=result.frame_counts,
        warnings=result.warnings,
        seconds=result.seconds,
    )
