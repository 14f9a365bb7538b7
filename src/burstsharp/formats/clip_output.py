"""Output of a super-resolved clip, as one video or as numbered image files."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from burstsharp.arrays import Array
from burstsharp.develop.render import DisplayTransform, apply_shading_only, render_image
from burstsharp.errors import InputError
from burstsharp.formats.atomic_files import check_writable
from burstsharp.formats.directories import is_video
from burstsharp.formats.errors import FileError
from burstsharp.formats.limits import check_output_size
from burstsharp.formats.naming import format_sequence_path
from burstsharp.formats.reference import ReferencedBurst
from burstsharp.formats.selection import get_frame_times
from burstsharp.formats.writing import check_output_image, write_image
from burstsharp.frames import Burst, BurstMetadata
from burstsharp.geometry import Box

FrameWriter = Callable[[int, Array, DisplayTransform], None]
"""Writes one frame, given its index in the source, its image and the clip's display transform."""


@dataclass(frozen=True)
class ClipOutput:
    """The destination and output options of a clip.

    Attributes:
        path: A video file, or a pattern for image files such as "out/%04d.png".
        burst: The source, which supplies the timing and each frame's tags.
        metadata: That of the output frames.
        frame_indices: The source frames to write.
        region: The region of interest, in input pixels.
        scale: Output pixels per input pixel.
        size: The (width, height) of an output frame, in pixels.
        fps: A constant frame rate for a video, or None to keep the source's timing.
        input_paths: Files that must not be overwritten.
        force: Overwrite existing output files.
        keep_location: Copy GPS tags to image files.
        bayer: Write image files as Bayer mosaics.
        bit_depth: The bits per sample of image files, or None for the default.
        convert_metadata: Converts a frame's metadata to that of the view that the output shows.
    """

    path: Path
    burst: Burst
    metadata: BurstMetadata
    frame_indices: range
    region: Box
    scale: float
    size: tuple[int, int]
    fps: float | None
    input_paths: Sequence[Path]
    force: bool
    keep_location: bool
    bayer: bool
    bit_depth: int | None
    convert_metadata: Callable[[BurstMetadata], BurstMetadata]

    @contextmanager
    def open_writer(self, staging_directory: Path, staged_files: dict[Path, Path]) -> Iterator[FrameWriter]:
        """Validate the output options, then yield a function that writes frames to `staging_directory`.

        Args:
            staging_directory: Receives the files, which the caller moves to their final paths.
            staged_files: Updated in place with the final path of each staged file.

        Raises:
            InputError: The output is invalid (raised on entry) or cannot be written.
        """
        open_output = self._open_video if is_video(self.path) else self._open_image_sequence
        try:
            with open_output(staging_directory, staged_files) as write_frame:
                yield write_frame
        except FileError as error:
            raise InputError(f"{self.path}: {error}") from None

    @contextmanager
    def _open_image_sequence(
        self, staging_directory: Path, staged_files: dict[Path, Path]
    ) -> Iterator[FrameWriter]:
        """Validate every output path, then yield a function that writes one image file per frame."""
        if self.fps is not None:
            raise FileError("an image sequence has no frame rate; leave out --fps")
        metadata = self.metadata
        for frame_index in self.frame_indices:
            check_output_image(
                format_sequence_path(self.path, frame_index),
                inputs=self.input_paths,
                force=self.force,
                metadata=metadata,
                size=self.size,
                bayer=self.bayer,
                bit_depth=self.bit_depth,
            )

        def write_frame(frame_index: int, image: Array, display_transform: DisplayTransform) -> None:
            output_path = format_sequence_path(self.path, frame_index)
            staged_path = staging_directory / output_path.name
            staged_files[staged_path] = output_path
            tags = dict(ReferencedBurst(self.burst, frame_index).metadata.tags)
            if metadata.channels != self.burst.metadata.channels:
                tags.pop("icc", None)  # The source's profile is a gray one.
            write_image(
                staged_path,
                image,
                self.convert_metadata(replace(metadata, tags=tags)),
                scale=self.scale,
                region=self.region,
                keep_location=self.keep_location,
                bayer=self.bayer,
                bit_depth=self.bit_depth,
                display_transform=display_transform,
            )

        yield write_frame

    @contextmanager
    def _open_video(self, staging_directory: Path, staged_files: dict[Path, Path]) -> Iterator[FrameWriter]:
        """Validate the output path, then yield a function that encodes frames into one video file."""
        # PyAV is imported on demand, to keep it out of the start-up time for stills.
        from av import FFmpegError

        from burstsharp.formats.writers import video

        if self.bayer or self.keep_location:
            raise FileError(
                "--bayer and --keep-location apply only to images; leave them out, or write out/%04d.tif"
            )
        if self.bit_depth is not None:
            raise FileError("--bit-depth applies only to images; leave it out, or write out/%04d.tif")
        metadata = self.convert_metadata(self.metadata)
        video.check_video_output(self.path, self.burst, self.size)
        check_output_size(self.size, metadata.channels)
        check_writable(self.path, inputs=self.input_paths, force=self.force)
        # A pack stores no encoding parameters, so it is treated as stills.
        is_video_source = metadata.video and metadata.pack_reference_index is None
        parameters, audio, source_times = video.EncodingParameters(), None, get_frame_times(self.burst)
        if is_video_source:
            timeline = video.open_source_timeline(self.burst)
            parameters = video.read_encoding_parameters(self.burst, timeline)
        uses_source_times = is_video_source and self.fps is None
        if self.fps is not None:
            parameters = parameters._replace(frame_rate=video.rationalize_frame_rate(self.fps))
        elif uses_source_times:
            parameters = parameters._replace(frame_rate=parameters.frame_rate / self.frame_indices.step)
            end_seconds = source_times[self.frame_indices[-1]] + float(1 / parameters.frame_rate)
            audio = video.AudioRange(timeline, source_times[self.frame_indices.start], end_seconds)

        def write_frame(frame_index: int, image: Array, display_transform: DisplayTransform) -> None:
            # The output keeps a source video's color tags, HDR included, so its signal is not transformed.
            transform = apply_shading_only if is_video_source else display_transform
            pixels = render_image(image, metadata, self.region, transform, np.uint16, (0, 65535))
            if uses_source_times:
                time_seconds = source_times[frame_index] - source_times[self.frame_indices.start]
            else:
                time_seconds = float(self.frame_indices.index(frame_index) / parameters.frame_rate)
            encode_frame(pixels, time_seconds)

        staged_path = staging_directory / f"clip{self.path.suffix}"
        staged_files[staged_path] = self.path
        try:
            with video.open_video_writer(staged_path, self.size, parameters, audio) as encode_frame:
                yield write_frame
        except FFmpegError as error:
            raise FileError(
                f"the video cannot be written ({error.strerror}); check the free disk space"
            ) from None
