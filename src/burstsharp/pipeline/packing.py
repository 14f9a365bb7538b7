"""`pack`: storing only what M3Cam needs of a burst (section 4.3). The pipeline stops after registration."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from burstsharp import formats, options
from burstsharp.arrays import Array
from burstsharp.findings import Finding
from burstsharp.formats.packs import check_pack_name, write_pack
from burstsharp.parallel import use_thread_pool
from burstsharp.pipeline.config import FilePath, parse_run_config
from burstsharp.pipeline.inputs import InputOptions, open_inputs
from burstsharp.pipeline.progress import Progress, scale_progress
from burstsharp.pipeline.registration import Registration, register_burst
from burstsharp.pipeline.timing import FrameTimesOption, get_exposure_seconds, get_timestamps

_GYRO_MARGIN_SECONDS = 0.05  # of readings kept on either side of the exposures; chosen


class PackSummary(NamedTuple):
    """What `pack` wrote."""

    frames: tuple[str, ...]
    """The names of the stored frames, the reference's first."""
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    findings: tuple[Finding, ...] = ()


def pack(
    source: formats.Source,
    path: FilePath,
    *,
    keep: int | None = None,
    reference: int | None = None,
    frames: str | range | slice | None = None,
    exclude: str | Collection[int] | None = None,
    interlace: str = "auto",
    native_scale: str | float = "auto",
    dark: FilePath | Array | None = None,
    flat: FilePath | Array | None = None,
    gyro: FilePath | Array | None = None,
    frame_times: FrameTimesOption | None = None,
    force: bool = False,
    keep_location: bool = False,
    threads: int | None = None,
    progress: Progress | None = None,
) -> PackSummary:
    """Write four well-spread frames, or `keep`, with their motion to one `.burst` file.

    The source is untouched.

    The options are those of `super_resolve` and `Result.save`.
    """
    check_pack_name(output_path := Path(path))
    config = parse_run_config(
        method="m3cam", keep=keep, interlace=interlace, native_scale=native_scale, tone_map="off"
    )
    config.stacking.check_supported_by("a pack")
    input_options = InputOptions(
        reference=reference,
        frames=frames,
        exclude=exclude,
        dark=dark,
        flat=flat,
        gyro=gyro,
        frame_times=frame_times,
        degradation=config.degradation,
        allows_still=False,  # a pack's frames have one size
    )
    with use_thread_pool(options.parse_threads(threads)):
        inputs = open_inputs(
            source,
            input_options,
            lambda metadata, region, paths: formats.check_writable(output_path, inputs=paths, force=force),
            scale_progress(progress, 0, 0.4),
        )
        registration = register_burst(inputs, config, scale_progress(progress, 0.4, 1))
    inputs.loader.clear_cache()
    kept_frames = [
        replace(frame.frame, initial_homography=frame.homography, gyro_homography=frame.gyro_homography)
        for frame in registration.model.frames
    ]
    kept_frames, metadata = inputs.loader.conversion.restore_frames(kept_frames, inputs.file_metadata)
    with formats.write_atomically(output_path, inputs=inputs.paths, force=force) as temporary_path:
        readings = _extract_gyro_readings(inputs.gyro_log, registration)
        write_pack(temporary_path, kept_frames, metadata, readings, keep_location)
    return PackSummary(
        tuple(frame.name for frame in kept_frames),
        inputs.notes,
        registration.warnings,
        registration.model.findings,
    )


def _extract_gyro_readings(log: formats.GyroLog | None, registration: Registration) -> Array | None:
    """Return the (t, gx, gy, gz) rows that span the kept frames, on their clock, or None if unfitted."""
    report, model = registration.gyro_report, registration.model
    if log is None or report is None or report.clock_offset is None:
        return None
    timestamps, times = get_timestamps(model.frames), log.times - report.clock_offset
    start = np.nanmin(timestamps) - _GYRO_MARGIN_SECONDS
    stop = np.nanmax(timestamps) + get_exposure_seconds(model.metadata) + _GYRO_MARGIN_SECONDS
    return np.asarray(np.column_stack([times, log.rates])[(times >= start) & (times <= stop)])
