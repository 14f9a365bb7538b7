"""`resolve_clip`: the pipeline once for each frame of a range, written as a video or as numbered images."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from burstsharp import formats, options, parallel
from burstsharp.arrays import Array, FloatArray
from burstsharp.develop.render import DisplayTransform, build_display_transform
from burstsharp.errors import InputError
from burstsharp.findings import Finding
from burstsharp.formats.clip_output import ClipOutput
from burstsharp.formats.staging import commit_outputs, create_staging_directory
from burstsharp.frames import Burst
from burstsharp.imaging.psf import Psf
from burstsharp.pipeline.config import FilePath, RunConfig, parse_count, parse_run_config, select_keywords
from burstsharp.pipeline.frame_conversion import FrameConversion, get_output_metadata
from burstsharp.pipeline.frame_loader import FieldKey, FrameLoader
from burstsharp.pipeline.frame_selection import select_frame_range
from burstsharp.pipeline.inputs import BurstInputs, list_input_paths
from burstsharp.pipeline.output_view import (
    OutputView,
    get_residual_extras,
    get_tracked_roi,
    rename_roi_errors,
)
from burstsharp.pipeline.progress import Progress, ignore_progress, scale_progress
from burstsharp.pipeline.reconstruction import Reconstructor, calibrate
from burstsharp.pipeline.rectification import CornersOption
from burstsharp.pipeline.registration import register_burst
from burstsharp.pipeline.sliding_window import SlidingWindow
from burstsharp.pipeline.tile_layout import convert_config
from burstsharp.pipeline.worker_thread import run_in_worker_thread

DEFAULT_WINDOW_LENGTH = 9
"""Frames that are merged into each output frame; chosen."""
_MIN_FPS, _MAX_FPS = 0.01, 1000
_REGISTRATION_FRACTION, _CALIBRATION_FRACTION = 0.1, 0.4  # where each ends in a frame's progress


@dataclass(frozen=True)
class Clip:
    """What `resolve_clip` wrote."""

    frames: tuple[int, ...]
    """The indices in the source of the frames that were written."""
    size: tuple[int, int]
    """The width and height of an output frame."""
    psf_sigma: float
    """In input pixels, and the same for every frame."""
    warnings: tuple[str, ...]
    """One line for each frame that could not be used."""
    seconds: float
    findings: tuple[Finding, ...] = ()
    """The degradations that were found in the middle frame's window."""


def resolve_clip(
    source: formats.Source,
    output: FilePath,
    *,
    scale: float = 2.0,
    method: str = "learned",
    model: FilePath | Sequence[FilePath] | None = None,
    frames: str | range | slice | None = None,
    window: int | None = None,
    fps: float | None = None,
    exclude: str | Collection[int] | None = None,
    keep: int | None = None,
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
    mask: formats.Source | None = None,
    dark: FilePath | Array | None = None,
    flat: FilePath | Array | None = None,
    force: bool = False,
    keep_location: bool = False,
    bayer: bool = False,
    bit_depth: int | None = None,
    threads: int | None = None,
    device: str = "cpu",
    progress: Progress | None = None,
) -> Clip:
    """Super-resolve each frame from those around it, and write the results whole or not at all.

    The options are those of `super_resolve` and `Result.save`, except:

    - `output`: A video (.mp4, .mov or .mkv), or a pattern for images, such as "out/%04d.png".
    - `frames`: The frames to write, by default all. Their neighbors are merged whether written or not.
    - `window`: How many frames are merged into each output frame, by default 9.
    - `fps`: The video's frame rate. By default the source's timing, or 25 for stills.
    - `exclude`: Frames that are neither written nor merged.
    - `roi`, `rectify`: These have the same position in every frame.

    Raises:
        InputError: With one line that names the file or option, the cause and the remedy.
    """
    arguments, start_seconds = locals(), time.perf_counter()
    config = parse_run_config(**select_keywords(parse_run_config, arguments))
    config.stacking.check_supported_by("a clip")
    window_length, thread_count = (
        parse_count("window", window) or DEFAULT_WINDOW_LENGTH,
        options.parse_threads(threads),
    )
    if fps is not None and not _MIN_FPS <= fps <= _MAX_FPS:
        detail = f"not a number from {_MIN_FPS} to {_MAX_FPS}; leave it out to keep the source's"
        raise InputError(detail, option="fps", value=fps)

    def write_staged_clip(report_progress: Progress) -> tuple[Clip, Sequence[Path]]:
        burst = formats.open_burst(source, dark=dark, flat=flat)
        with rename_roi_errors(config):
            region = options.parse_roi(get_tracked_roi(config, roi), burst.metadata.size, burst.name)
        view = OutputView.from_config(config, region, burst.metadata.size)
        frame_indices, size = select_frame_range(burst, frames), view.size
        excluded_indices = set(options.parse_exclude(exclude, len(burst), burst.name))
        masks = None if mask is None else formats.open_masks(mask, burst, burst.metadata.size)
        input_paths = list_input_paths(burst, *(masks.paths if masks else ()), psf, *config.model_paths)
        clip_output = ClipOutput(
            output_path,
            burst,
            get_output_metadata(burst.metadata, config.degradation),
            frame_indices,
            region,
            config.scale,
            size,
            fps,
            input_paths,
            force,
            keep_location,
            bayer,
            bit_depth,
            view.convert_metadata,
        )
        resolver, written_indices = (
            _ClipResolver(burst, view, window_length, masks, excluded_indices),
            [],
        )
        with clip_output.open_writer(staging_directory, staged_files) as write_frame:
            for frame in resolver.iter_frames(frame_indices, config, report_progress):
                write_frame(frame.frame_index, frame.image, frame.display_transform)
                written_indices.append(frame.frame_index)
        seconds = time.perf_counter() - start_seconds
        return Clip(
            tuple(written_indices), size, frame.psf.sigma, resolver.warnings, seconds, frame.findings
        ), input_paths

    output_path, staged_files = Path(output), dict[Path, Path]()
    with create_staging_directory(output_path.parent) as staging_directory:
        clip, input_paths = run_in_worker_thread(write_staged_clip, progress, thread_count)
        commit_outputs(staged_files, inputs=input_paths, force=force)
    return clip


class _OutputFrame(NamedTuple):
    """One reconstructed frame, with the PSF, the findings and the display transform of the whole clip."""

    frame_index: int
    image: FloatArray
    psf: Psf
    findings: tuple[Finding, ...]
    display_transform: DisplayTransform


@dataclass
class _ClipResolver:
    """Runs the pipeline on a sliding window, and collects the read errors of all windows."""

    burst: Burst
    view: OutputView
    window_length: int
    masks: formats.FrameMasks | None
    excluded_indices: Collection[int]
    _read_errors: dict[int, str] = field(default_factory=dict)
    _conversion: FrameConversion | None = None
    """Estimated on the first usable window, and applied to all."""
    _homographies: dict[FieldKey, Array] = field(default_factory=dict)
    """Those of the last window, from which the next registration starts."""

    @property
    def warnings(self) -> tuple[str, ...]:
        """One line for each unreadable frame so far, in index order."""
        return tuple(self._read_errors[index] for index in sorted(self._read_errors))

    def iter_frames(
        self, frame_indices: range, config: RunConfig, progress: Progress
    ) -> Iterator[_OutputFrame]:
        """Yield the usable frames in order, all with the middle frame's PSF and display transform.

        At least one frame is yielded.
        """
        indices = [index for index in frame_indices if index not in self.excluded_indices]
        step = 1 / (len(indices) + 1)
        middle = self._resolve_middle_frame(indices, config, scale_progress(progress, 0, step, "Calibrating"))
        window, config = (
            SlidingWindow(self.burst, indices, self.window_length),
            replace(config, psf=middle.psf),
        )
        self._homographies = {}
        pending: list[tuple[int, Callable[[], FloatArray]]] = []
        for count, index in enumerate(indices, 1):
            frame_progress = scale_progress(
                progress, count * step, (count + 1) * step, f"Frame {count} of {len(indices)}"
            )
            if calibrated := self._calibrate_frame(window, index, config, frame_progress):
                yield from (middle._replace(frame_index=number, image=wait()) for number, wait in pending)
                pending.clear()
                # One tile leaves threads idle, so the next window is calibrated beside it.
                if calibrated.is_single_tile and not config.device:
                    pending.append((index, parallel.submit_call(partial(self._render_frame, calibrated))))
                else:
                    yield middle._replace(
                        frame_index=index, image=self._render_frame(calibrated, frame_progress)
                    )
        yield from (middle._replace(frame_index=number, image=wait()) for number, wait in pending)

    def _resolve_middle_frame(
        self, frame_indices: Sequence[int], config: RunConfig, progress: Progress
    ) -> _OutputFrame:
        """Resolve the usable frame nearest the middle, since clips often open on black or on a title."""
        for index in sorted(
            frame_indices, key=lambda index: abs(index - frame_indices[len(frame_indices) // 2])
        ):
            window = SlidingWindow(self.burst, [index], self.window_length)
            if calibrated := self._calibrate_frame(window, index, config, progress):
                image, model = self._render_frame(calibrated, progress), calibrated.model
                metadata = get_output_metadata(self.burst.metadata, config.degradation)
                display_transform = build_display_transform(
                    image, metadata, self.view.region, stretch=not metadata.video
                )
                return _OutputFrame(index, image, model.psf, model.findings, display_transform)
        cause = self.warnings[0] if self.warnings else "--exclude leaves out every frame"
        raise InputError(f"{self.burst.name}: no frame is left to show ({cause})")

    def _calibrate_frame(
        self, window: SlidingWindow, frame_index: int, config: RunConfig, progress: Progress
    ) -> Reconstructor | None:
        """Move the window to `frame_index` and calibrate it, or return None if that frame is unreadable."""
        window_indices = window.move_to(frame_index)
        loader = FrameLoader(
            window,
            masks=self.masks,
            cache_frames=True,
            excluded_indices=self.excluded_indices,
            conversion=self._conversion or FrameConversion(),
            initial_homographies=self._homographies,
        )
        is_usable = frame_index in {frame.index for frame in loader.read(window_indices)}
        self._read_errors |= {
            index: f"{name}: {reason}" for name, index, reason in loader.unreadable_frames.values()
        }
        if not is_usable:
            return None
        if self._conversion is None:
            loader.estimate_conversion(window_indices, frame_index, self.view.region, config.degradation)
        conversion = self._conversion = loader.conversion
        inputs = BurstInputs(
            loader, loader.metadata, window_indices, frame_index, conversion.convert_box(self.view.region)
        )
        registration = register_burst(inputs, config, scale_progress(progress, 0, _REGISTRATION_FRACTION))
        solved_config = convert_config(config, registration.model, conversion.coordinates)
        reconstructor = calibrate(
            registration.model,
            solved_config,
            scale_progress(progress, _REGISTRATION_FRACTION, _CALIBRATION_FRACTION),
        )
        not_kept = [frame.registered for frame in registration.rejected_frames if frame.registered]
        self._homographies = {
            (each.frame.index, each.frame.origin): each.homography
            for each in (*reconstructor.model.frames, *not_kept)
        }
        return reconstructor

    def _render_frame(self, reconstructor: Reconstructor, progress: Progress = ignore_progress) -> FloatArray:
        """Reconstruct a calibrated window, and return its output image. This may run on any thread."""
        config, conversion = reconstructor.config, self._conversion
        assert conversion is not None
        reconstruction = reconstructor.reconstruct_view(
            self.view.get_solved_rectification(conversion),
            scale_progress(progress, _CALIBRATION_FRACTION, 1),
            extras=get_residual_extras(config, config.adjustment.denoise < 1),
        )
        layers = self.view.build_layers(reconstructor.model, reconstruction, conversion, config.scale)
        return layers.render(config.adjustment)
