"""`super_resolve`: the whole pipeline for one image."""

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from burstsharp import formats, options
from burstsharp.arrays import Array, FloatArray
from burstsharp.errors import InputError
from burstsharp.estimation.model import BurstModel
from burstsharp.formats.errors import FileError
from burstsharp.formats.limits import check_output_size
from burstsharp.frames import BurstMetadata
from burstsharp.geometry import Box
from burstsharp.imaging.preview import render_preview
from burstsharp.parallel import map_parallel, use_thread_pool
from burstsharp.pipeline.config import FilePath, RunConfig, parse_run_config, select_keywords
from burstsharp.pipeline.diagnostics import diagnose_run
from burstsharp.pipeline.frame_conversion import get_output_metadata
from burstsharp.pipeline.frame_groups import reconstruct_in_groups
from burstsharp.pipeline.frame_properties import FrameProperties
from burstsharp.pipeline.inputs import (
    BurstInputs,
    InputOptions,
    list_option_paths,
    open_inputs,
)
from burstsharp.pipeline.lucky_imaging import LuckyStack, stack_sharpest_parts
from burstsharp.pipeline.output_view import (
    OutputView,
    get_residual_extras,
    get_tracked_roi,
    rename_roi_errors,
)
from burstsharp.pipeline.progress import Progress, scale_progress
from burstsharp.pipeline.rectification import CornersOption
from burstsharp.pipeline.registration import Registration, register_burst
from burstsharp.pipeline.run_settings import build_settings
from burstsharp.pipeline.tile_layout import convert_config
from burstsharp.pipeline.tile_outputs import Reconstruction
from burstsharp.pipeline.timing import FrameTimesOption
from burstsharp.pipeline.uncertainty import SolvedRun, add_uncertainty_maps
from burstsharp.pipeline.verdict import assess_reconstruction
from burstsharp.registration.pyramid import get_stored_box
from burstsharp.result import Result, squeeze_single_channel

READING_END_FRACTION = 0.08
"""The progress of a run once the reference is chosen."""
_REGISTRATION_END_FRACTION, _STACKING_END_FRACTION, _SOLVING_END_FRACTION_IF_VARIANCE = 0.2, 0.8, 0.4
_EXTRAS = ("aligned",)
_PREVIEW_BAND_ROWS, _PREVIEW_MARGIN = 256, 8  # pixels; the margin covers the demosaicing filter


def super_resolve(
    source: formats.Source,
    *,
    scale: float = 2.0,
    method: str = "learned",
    model: FilePath | Sequence[FilePath] | None = None,
    reference: int | None = None,
    frames: str | range | slice | None = None,
    exclude: str | Collection[int] | None = None,
    keep: int | str | None = None,
    pixfrac: float | None = None,
    roi: str | Sequence[int] | None = None,
    rectify: CornersOption | None = None,
    aspect: str | float | None = None,
    sharpness: float = 1.0,
    denoise: float = 1.0,
    psf: options.PsfOption = "auto",
    motion: str = "auto",
    merge: str = "auto",
    interlace: str = "auto",
    native_scale: str | float = "auto",
    cfa: str = "auto",
    sensor_defects: str = "auto",
    psf_variation: str = "auto",
    tone_map: str = "auto",
    mask: formats.Source | None = None,
    dark: FilePath | Array | None = None,
    flat: FilePath | Array | None = None,
    gyro: FilePath | Array | None = None,
    frame_times: FrameTimesOption | None = None,
    save_weights: bool = False,
    save_variance: bool = False,
    extras: Collection[str] = (),
    renderable: bool = True,
    threads: int | None = None,
    device: str = "cpu",
    progress: Progress | None = None,
    check: Callable[[BurstMetadata, tuple[int, int], Sequence[Path]], None] | None = None,
) -> Result:
    """Merge a burst into one image, `scale` times the size of its reference frame.

    Args:
        source: A directory, files, one video or multi-page file, or arrays of (height, width[, channels]).
        scale: The enlargement of each side, from 1 to 8.
        method: The name of a method, such as `learned`, `joint` or `m3cam`; docs/method.md lists them.
        model: A file from `burstsharp export`, or a shipped network's name. `m3cam` takes up to two.
        reference: The index, from 0, of the frame to show. By default a sharp, typical, central one.
        frames: The frames to use: a range, a slice, "A:B:STEP" or a video's times, "1:02.5-1:03.5".
        exclude: Frames to leave out: their indices, or "3,7,10:14".
        keep: Merge only this many frames: sharp ones with different sub-pixel phases. Each method has a
            default. A share such as "20%" stacks the sharpest frames of each part instead (lucky imaging).
        pixfrac: For `drizzle`, the side of a drop relative to a pixel's, from 0.05 to 1. By default 1.
        roi: (x, y, width, height) in the reference's upright pixels. Its subject is tracked: in a video
            without `frames`, for up to 300 frames each way, of which the best views are merged.
        rectify: The four corners of a flat subject in the reference, (x, y) each, in order around it from its
            top left. The output shows it square-on. It is tracked like `roi`, which it replaces.
        aspect: That subject's true width over its height: a number or "WIDTH:HEIGHT". By default estimated.
        sharpness: From 0 to 4. 0 leaves the frames' blur, and over 1 sharpens more than the PSF calls for.
        denoise: From 0 to 4. 0 restores what the prior removed from the samples, and over 1 smooths more.
        psf: "auto"; "gaussian", "disk" or "line", whose size is then estimated; a Gaussian's sigma in input
            pixels; "disk:RADIUS"; "line:LENGTH,DEGREES"; or a measured image.
        motion: `auto`, `shift`, `affine`, `homography` or `local`.
        merge: `auto` shows the reference's moment, and outvotes only its damage. `reference` never outvotes
            it. `consensus` shows what most frames show, which removes passers-by and clouds.
        interlace: `auto` tests whether alternate rows were recorded at different times. `off` forbids
            that, and `tff` or `bff` forces it, with the top or the bottom field first.
        native_scale: `auto` tests whether the frames were enlarged, and then solves on their native
            samples, which are also the unit of `psf`. `off` forbids that, and a number gives the ratio.
        cfa: `auto` tests whether gray frames are a Bayer mosaic, and then returns its luminance. `off`
            forbids that. A pattern such as `RGGB` names the colors of the top-left 2x2 pixels, and gives RGB.
        sensor_defects: `auto` tests for hot pixels, row and column offsets and fixed-pattern noise. `off`
            forbids their correction, and `on` forces it.
        psf_variation: `auto` tests whether the PSF widens toward the corners of a large image; or `off`
            or `on`.
        tone_map: `auto` tests whether the frames are an exposure bracket, and then returns their whole range
            as linear radiance, which PNG and JPEG files show tone-mapped. `off` keeps the reference's
            exposure, and `on` merges any exposures in that way.
        mask: Non-zero where pixels are to be ignored. One image for all frames, or one for each frame: a
            directory, a list, or an array of (frames, height, width).
        dark: A dark frame, to subtract.
        flat: A flat field, to divide by.
        gyro: A gyroscope log, or its rows of (t, gx, gy, gz) in seconds and radians per second.
        frame_times: A file or list of when each exposure began, in seconds. By default as the frames state.
        save_weights: Also compute `Result.weights`, which `Result.save` writes with the image.
        save_variance: Likewise `Result.variance`. It needs the method `drizzle`.
        extras: The optional parts of the result to keep: `aligned` for `aligned_frames`.
        renderable: Keep what `Result.render` needs, which takes half the image's memory again.
        threads: The number of threads; by default one for each core.
        device: `cpu`, or `cuda` to solve the tiles on a GPU. That needs the extra `gpu`.
        progress: Called with the stage's name and the completed fraction of the run. It may raise to cancel.
        check: Called with the metadata, the output's size and the input files before the work, and again if a
            bracket changes the metadata. It may raise.

    Returns:
        The image, with the estimated parameters and a report on each frame.

    Raises:
        InputError: With one line that names the file or option, the cause and the remedy.
    """
    arguments, start_seconds = locals(), time.perf_counter()
    config = parse_run_config(**select_keywords(parse_run_config, arguments))
    input_options = InputOptions(
        **select_keywords(InputOptions, arguments | {"roi": get_tracked_roi(config, roi)}),
        degradation=config.degradation,
        is_streamed=config.stacking.is_lucky,
        allows_still=config.stacking.allows_still,
    )
    extras = {options.parse_choice("extras", name, _EXTRAS) for name in extras}
    extras |= get_residual_extras(config, renderable or config.adjustment.denoise < 1)
    config.stacking.check_streaming(has_gyro=gyro is not None, saves_aligned="aligned" in extras)
    config_paths = list_option_paths(psf, *config.model_paths)

    def validate_output(metadata: BurstMetadata, region: Box, paths: Sequence[Path]) -> None:
        output_size = OutputView.from_config(config, region, metadata.size).size
        if check:
            check(metadata, output_size, (*paths, *config_paths))
        check_output_limit(output_size, metadata)

    with use_thread_pool(options.parse_threads(threads)):
        with rename_roi_errors(config):
            inputs = open_inputs(
                source, input_options, validate_output, scale_progress(progress, 0, READING_END_FRACTION)
            )
        if bracket := inputs.loader.conversion.bracket:  # its floats rule out more formats than the files do
            metadata = get_output_metadata(inputs.file_metadata, config.degradation)
            validate_output(bracket.restore_metadata(metadata), inputs.file_region, inputs.paths)
        result = _merge_frames(inputs, config, extras, progress)
    if progress:
        progress("Done", 1.0)
    return replace(
        result,
        settings=build_settings(config, input_options, inputs, psf),
        inputs=(*inputs.paths, *config_paths),
        seconds=time.perf_counter() - start_seconds,
        layers=result.layers if renderable else None,
    )


def _merge_frames(
    inputs: BurstInputs, config: RunConfig, extras: Collection[str], progress: Progress | None
) -> Result:
    """Register, solve and assess the frames. The result's `settings`, `inputs` and `seconds` are empty."""
    stacking, conversion = config.stacking, inputs.loader.conversion
    solving_start = _STACKING_END_FRACTION if stacking.is_lucky else _REGISTRATION_END_FRACTION
    solving_end = _SOLVING_END_FRACTION_IF_VARIANCE if stacking.saves_variance else 1
    view = OutputView.from_config(config, inputs.file_region, inputs.file_metadata.size)

    registration_progress = scale_progress(progress, READING_END_FRACTION, solving_start)
    stack = stack_sharpest_parts(inputs, config, registration_progress) if stacking.is_lucky else None
    registration = stack.registration if stack else register_burst(inputs, config, registration_progress)
    inputs.loader.clear_cache()
    solved_config = convert_config(config, registration.model, conversion.coordinates)
    model, reconstruction = reconstruct_in_groups(
        registration.model,
        solved_config,
        scale_progress(progress, solving_start, solving_end),
        extras=extras,
        rectification=view.get_solved_rectification(conversion),
    )

    run = SolvedRun(registration.model, model, solved_config, conversion)
    result = _build_result(inputs, view, registration, stack, run, reconstruction)
    if "aligned" in extras:
        aligned_frames = view.list_aligned_frames(model, reconstruction, inputs.loader)
        result = replace(result, aligned_frames=aligned_frames)
    result = conversion.restore_result(stack.restore_coverage(result) if stack else result)
    result = add_uncertainty_maps(result, run, scale_progress(progress, solving_end, 1))
    return view.rectify_diagnostics(result)


def _build_result(
    inputs: BurstInputs,
    view: OutputView,
    registration: Registration,
    stack: LuckyStack | None,
    run: SolvedRun,
    reconstruction: Reconstruction,
) -> Result:
    """Render and assess `reconstruction`. The diagnostics are in the solver's coordinates and units."""
    config, model, intensity_scale = view.config, run.model, run.model.intensity_scale
    frame_model = stack.reference_model if stack else model
    before = _render_reference(frame_model, inputs)
    layers = view.build_layers(model, reconstruction, run.conversion, run.config.scale)
    image = layers.render(config.adjustment)
    assessment = assess_reconstruction(model, reconstruction, run.config.scale)
    diagnostics = diagnose_run(model, registration, reconstruction, assessment)
    frame_reports = tuple(
        replace(frame, **inputs.loader.frame_properties.get(frame.number, FrameProperties())._asdict())
        for frame in (stack.list_frames(diagnostics.frames) if stack else diagnostics.frames)
    )
    noise_variance = frame_model.noise.compute_variance(intensity_scale.normalize(before[::4, ::4]).mean())
    return Result(
        image=squeeze_single_channel(image),
        before=squeeze_single_channel(before),
        coverage=reconstruction.coverage,
        method=config.method_name,
        scale=config.scale,
        reference=inputs.reference_index,
        region=view.region,
        psf_sigma=model.psf.sigma,
        noise_sigma=float(np.sqrt(noise_variance)) * intensity_scale.span,
        prior=_report_prior(model) if config.method.reports_prior else {},
        verdict=assessment.verdict,
        advice=diagnostics.advice,
        resolution_gain=assessment.resolution_gain,
        effective_frame_count=assessment.effective_frame_count,
        limited_by=assessment.limited_by,
        halves=assessment.halves,
        best_view_index=registration.best_view_index,
        notes=(*inputs.notes, *registration.notes),
        warnings=registration.warnings,
        findings=model.findings,
        frames=frame_reports,
        settings={},
        inputs=(),
        metadata=get_output_metadata(inputs.file_metadata, config.degradation),
        seconds=0.0,
        gyro=registration.gyro_report,
        layers=layers,
    )


def check_output_limit(size: tuple[int, int], metadata: BurstMetadata) -> None:
    """Raise InputError if an output of `size` (width, height) exceeds the pixel limit or the memory."""
    try:
        check_output_size(size, metadata.channels)
    except FileError as error:
        raise InputError(f"the output: {error}") from None


def _report_prior(model: BurstModel) -> dict[str, float]:
    """Return the Huber prior's strength and threshold, converted to the input's units."""
    span = model.intensity_scale.span
    return {"strength": model.prior.strength / span**2, "threshold": model.prior.threshold * span}


def _render_reference(model: BurstModel, inputs: BurstInputs) -> FloatArray:
    """Render the region of the reference at its own size, (height, width, channels), in the input's units.

    It works in bands, since demosaicing a whole frame at once would set the run's peak memory.
    """
    frame, region, conversion = model.reference.frame, inputs.file_region, inputs.loader.conversion
    if conversion.alters_reference:
        frame = next(inputs.loader.read_stored([inputs.reference_index]))[0]
    image = np.empty((region.height, region.width, model.metadata.channels), np.float32)

    def render_band(top: int) -> None:
        band = Box(region.x, region.y + top, region.width, _PREVIEW_BAND_ROWS).intersect(region)
        crop = frame.crop(get_stored_box(frame, band.pad(_PREVIEW_MARGIN)))
        image[top : top + _PREVIEW_BAND_ROWS] = render_preview(crop, band)

    map_parallel(render_band, range(0, region.height, _PREVIEW_BAND_ROWS))
    return conversion.restore_frame_values(image)
