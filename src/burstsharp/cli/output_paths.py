"""Selection of the image and report paths, and their validation before reconstruction starts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from burstsharp.formats.naming import append_scale_suffix
from burstsharp.formats.writing import SaveOptions
from burstsharp.frames import BurstMetadata
from burstsharp.report.output_files import OutputFiles

FALLBACK_OUTPUT_DIRECTORY = Path("sharpened")
"""Receives the default output when the current directory holds the frames, to keep it apart from them."""


def get_input_stem(input_path: Path) -> str:
    """Return the base of default output names: a directory's name, or a file's name without its suffix."""
    resolved_path = input_path.resolve()
    return resolved_path.name if resolved_path.is_dir() else resolved_path.stem


@dataclass(frozen=True)
class OutputPaths:
    """The output files of one run of the default command.

    Attributes:
        sources: The input directory or files, as the user named them.
        output: The value of `--output`, or None to derive the image's name from `sources` and `scale`.
        reports: The values of `--report`.
        extras: The values of the options of `EXTRA_OUTPUTS` that were given.
    """

    sources: Sequence[Path]
    output: Path | None
    reports: Sequence[Path]
    extras: Mapping[str, Path]
    scale: float
    force: bool
    save_options: SaveOptions
    map_names: Sequence[str] = ()

    def check_outputs(self, metadata: BurstMetadata, size: tuple[int, int], inputs: Sequence[Path]) -> None:
        """Raise InputError unless every output can be written. The arguments are those of `check`."""
        files = self._get_files(metadata)
        if self.output is None and not files.image.parent.exists():
            # The fallback directory is created only on success, so probe the current directory instead.
            self.save_options.check_image(Path(files.image.name), metadata, size, force=True)
        else:
            self.save_options.check_image(files.image, metadata, size, inputs, self.force)
        files.check_side_outputs(metadata, size, inputs, force=self.force)

    def prepare_files(self, metadata: BurstMetadata) -> OutputFiles:
        """Return the files to write, first creating the fallback directory if the image is in it."""
        files = self._get_files(metadata)
        if self.output is None:
            files.image.parent.mkdir(exist_ok=True)
        return files

    def _get_files(self, metadata: BurstMetadata) -> OutputFiles:
        """Return the files to write for a burst with `metadata`."""
        return OutputFiles(
            self._get_image_path(metadata), self.reports, self.extras, self.save_options, self.map_names
        )

    def _get_image_path(self, metadata: BurstMetadata) -> Path:
        """Return `output`, or by default `NAME-xSCALE` with a suffix that can hold the burst's data."""
        if self.output is not None:
            return self.output
        stem = append_scale_suffix(get_input_stem(self.sources[0]), self.scale)
        name = stem + self.save_options.get_default_suffix(metadata)
        return FALLBACK_OUTPUT_DIRECTORY / name if self._has_frames_in_current_directory() else Path(name)

    def _has_frames_in_current_directory(self) -> bool:
        """Return whether the current directory is a source, or contains one of several source files."""
        is_single_source = len(self.sources) == 1  # A single file is a complete burst, such as a video.
        directories = {path if is_single_source or path.is_dir() else path.parent for path in self.sources}
        return any(directory.samefile(".") for directory in directories)
