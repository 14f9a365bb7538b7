"""The first step of a run: from the source and its options to frames ready for registration."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import NamedTuple, cast

from burstsharp import formats, options, parallel
from burstsharp.arrays import Array
from burstsharp.findings import DegradationOptions, Finding
from burstsharp.frames import Burst, BurstMetadata
from burstsharp.geometry import Box
from burstsharp.imaging.compilation import initialize_compiler
from burstsharp.pipeline.config import FilePath
from burstsharp.pipeline.frame_conversion import get_output_metadata
from burstsharp.pipeline.frame_loader import FrameLoader
from burstsharp.pipeline.frame_selection import parse_frame_selection, select_default_window
from burstsharp.pipeline.frame_subset import select_candidates
from burstsharp.pipeline.progress import Progress, ignore_progress, log_duration
from burstsharp.pipeline.reference_selection import select_reference
from burstsharp.pipeline.still_pairing import pair_still
from burstsharp.pipeline.subject_track import MAX_TRACK_RADIUS
from burstsharp.pipeline.timing import FrameTimesOption, load_frame_times


@dataclass(frozen=True, kw_only=True)
class InputOptions:
    """The options of `super_resolve` that can be validated only against the burst."""

    reference: int | None = None
    frames: str | range | slice | None = None
    exclude: str | Collection[int] | None = None
    roi: str | Sequence[int] | None = None
    mask: formats.Source | None = None
    dark: FilePath | Array | None = None
    flat: FilePath | Array | None = None
    gyro: FilePath | Array | None = None
    frame_times: FrameTimesOption | None = None
    degradation: DegradationOptions = DegradationOptions()  # noqa: RUF009
    is_streamed: bool = False
    """Take all frames of a video, and neither cache them nor read them all to choose the reference."""
    allows_still: bool = True
    """Whether a Motion Photo's still may be a frame."""

    @property
    def includes_still(self) -> bool:
        """Whether a Motion Photo's still is a frame. It has no time, and fits no dark or flat."""
        video_options = self.dark, self.flat, self.gyro, self.frame_times
        return self.allows_still and all(value is None for value in video_options)

    def follows_subject(self, metadata: BurstMetadata) -> bool:
        """Return whether the subject's track decides the frames: for a region of a video, by default.

        A gyroscope log and frame times need not cover more than the default window, so they keep it.
        """
        has_fixed_frames = any(value is not None for value in (self.frames, self.gyro, self.frame_times))
        return metadata.video and self.roi is not None and not (has_fixed_frames or self.is_streamed)


class BurstInputs(NamedTuple):
    """The frames to register, and what to register them to."""

    loader: FrameLoader
    metadata: BurstMetadata
    """Of the loader's frames, with the reference's own tags."""
    frame_indices: range
    reference_index: int
    region: Box
    """In the reference's display pixels, as the loader yields it."""
    gyro_log: formats.GyroLog | None = None
    gyro_name: str = ""
    """The name of that log in messages."""
    excluded_indices: tuple[int, ...] = ()
    paths: tuple[Path, ...] = ()
    """Every file that is read, none of which may be overwritten."""
    notes: tuple[str, ...] = ()
    track_indices: range | None = None
    """The frames through which the subject may be followed, or None to register exactly `frame_indices`.
    With a track, `frame_indices` is the default window, whose length is the most frames to merge."""
    original: tuple[BurstMetadata, Box] | None = None
    """`metadata` and `region` before the loader's conversion, or None without one."""

    @property
    def window(self) -> range:
        """The frames to track from the reference: `frame_indices`, or those of a Motion Photo's video."""
        pairing = self.loader.pairing
        return pairing.video_indices if pairing else self.frame_indices

    @property
    def file_metadata(self) -> BurstMetadata:
        """The metadata that the files state, with the reference's own tags."""
        return self.original[0] if self.original else self.metadata

    @property
    def file_region(self) -> Box:
        """The region in the display pixels of the reference's file."""
        return self.original[1] if self.original else self.region

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The hypotheses under which the loader converts the frames."""
        conversion = self.loader.conversion
        return (*conversion.sampling.findings, *([conversion.bracket.finding] if conversion.bracket else []))


def open_inputs(
    source: formats.Source,
    input_options: InputOptions,
    validate: Callable[[BurstMetadata, Box, Sequence[Path]], None] | None = None,
    progress: Progress = ignore_progress,
) -> BurstInputs:
    """Open the burst and the auxiliary files, choose the reference, and test how the frames were sampled.

    Args:
        source: As for `super_resolve`.
        input_options: The options that depend on the burst.
        validate: Called with the metadata, the region and the input files before the slow work. It may raise.
        progress: Told how many frames have been read.
    """
    gyro, mask, frame_times = input_options.gyro, input_options.mask, input_options.frame_times
    with log_duration("open_burst"):
        gyro_log = None if gyro is None else formats.read_gyro_log(gyro)
        burst = opened_burst = _open_burst(source, input_options)
    follows_subject = input_options.follows_subject(burst.metadata)
    frames = ":" if input_options.is_streamed and input_options.frames is None else input_options.frames
    frame_indices, reference_index, excluded_indices, notes = parse_frame_selection(
        burst, frames, input_options.reference, input_options.exclude, follows_subject
    )
    still_index = burst.metadata.still_index
    has_still = still_index in frame_indices and still_index not in excluded_indices
    follows_subject &= reference_index is None or reference_index != still_index
    if reference_index is None and formats.has_mixed_orientations(burst):
        # `roi` and `mask` are in the reference's upright pixels, so it must be chosen before they are read.
        reference_index = select_reference(
            FrameLoader(burst, excluded_indices=excluded_indices), frame_indices, progress
        )
    if reference_index is not None:
        burst = formats.ReferencedBurst(burst, reference_index)
    metadata = burst.metadata
    region = options.parse_roi(input_options.roi, metadata.size, burst.name)
    included_indices = [index for index in frame_indices if index not in excluded_indices]
    times = load_frame_times(burst, included_indices, frame_times, is_required=gyro_log is not None)
    masks = None if mask is None else formats.open_masks(mask, opened_burst, metadata.size)
    paths = list_input_paths(burst, *(masks.paths if masks else ()), gyro, frame_times)
    if validate:
        validate(get_output_metadata(metadata, input_options.degradation), region, paths)
    parallel.submit_call(initialize_compiler)  # overlaps the decoding
    pairing = None
    if has_still and reference_index is not None:
        with log_duration("pair_still"):
            pairing = pair_still(opened_burst, frame_indices[:-1], reference_index, excluded_indices)
        notes = (*notes, pairing.note)
    loader = FrameLoader(
        burst,
        masks=masks,
        cache_frames=input_options.roi is None and not input_options.is_streamed,
        frame_times=times,
        excluded_indices=excluded_indices,
        pairing=pairing,
    )
    if reference_index is None:
        candidates = select_candidates(included_indices) if input_options.is_streamed else frame_indices
        reference_index = select_reference(loader, candidates, progress)
        metadata = formats.ReferencedBurst(burst, reference_index).metadata
    track_indices = None
    if follows_subject:
        # The track depends only on the reference, so that naming that reference repeats the run.
        frame_count = len(burst) - (still_index is not None)
        frame_indices = select_default_window(frame_count, reference_index, metadata)
        track_indices = range(frame_count)[
            max(reference_index - MAX_TRACK_RADIUS, 0) : reference_index + MAX_TRACK_RADIUS + 1
        ]
        if input_options.includes_still and isinstance(source, formats.CachedBurst) and source.omits_still:
            # A tracked run's settings have no `frames`, so a repetition from the files would add the still.
            excluded_indices = (*excluded_indices, len(burst))
    if input_options.roi is not None and not input_options.is_streamed:
        with log_duration("preload_video"):
            formats.preload_video(opened_burst, frame_indices)
    with log_duration("estimate_sampling"):
        loader.estimate_conversion(frame_indices, reference_index, region, input_options.degradation)
    # A cached burst keeps the frames near a read's start, so each read must begin with the reference.
    is_cached = isinstance(opened_burst, formats.CachedBurst)
    if is_cached:
        loader.clear_cache()
    with log_duration("estimate_bracket"):
        tone_map = "off" if input_options.is_streamed else input_options.degradation.tone_map
        loader.estimate_bracket(frame_indices, reference_index, tone_map)
    if is_cached:
        loader.clear_cache(kept_indices={frame_indices[0], frame_indices[-1]} - {reference_index})
    return BurstInputs(
        loader,
        loader.conversion.convert_metadata(metadata),
        frame_indices,
        reference_index,
        loader.conversion.convert_box(region),
        gyro_log,
        format_option(gyro),
        excluded_indices,
        paths,
        notes,
        track_indices,
        (metadata, region),
    )


def _open_burst(source: formats.Source, input_options: InputOptions) -> Burst:
    """Open and calibrate `source`, with a Motion Photo's still as its last frame if that is allowed."""
    is_cached_with_still = isinstance(source, formats.CachedBurst) and source.metadata.still_index is not None
    if is_cached_with_still and not input_options.includes_still:
        source = cast(formats.CachedBurst, source).source
    burst = formats.open_burst(source, dark=input_options.dark, flat=input_options.flat)
    return formats.include_still(burst) if input_options.includes_still else burst


def list_input_paths(burst: Burst, *option_values: object) -> tuple[Path, ...]:
    """List the burst's files, followed by those of `option_values` that name an existing file."""
    return (*burst.paths, *list_option_paths(*option_values))


def list_option_paths(*option_values: object) -> tuple[Path, ...]:
    """List those of `option_values` that name an existing file."""
    return tuple(
        Path(value) for value in option_values if isinstance(value, str | PathLike) and Path(value).is_file()
    )


def format_option(value: object) -> str:
    """Return a path or a number as text, and "<array>" for anything else, for a message or a report."""
    return str(value) if isinstance(value, str | PathLike | float | int) else "<array>"
