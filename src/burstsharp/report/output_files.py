"""The files of one run: the image, its reports, and the extra outputs.

The command line and `batch` both check and write them through `OutputFiles`. A new kind of extra
output needs an entry in `EXTRA_OUTPUTS`, and an option of that name in both commands and in `resolve_batch`.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

from burstsharp.errors import InputError
from burstsharp.formats import check_writable
from burstsharp.formats.uncertainty_maps import get_map_paths
from burstsharp.formats.writing import SaveOptions
from burstsharp.frames import BurstMetadata
from burstsharp.report import check_report_suffix, write_reports
from burstsharp.report.aligned_files import ALIGNED_FRAME_NAME, check_aligned_directory, write_aligned_frames
from burstsharp.report.side_by_side import check_comparison, write_comparison
from burstsharp.result import Result


class ExtraOutput(NamedTuple):
    """A kind of file, or directory of files, that a run can write beside its image."""

    batch_suffix: str
    """What a batch appends to a burst's output stem to name it."""
    check: Callable[[Path, BurstMetadata, tuple[int, int], Sequence[Path], bool], None]
    """Given its path, the metadata, the image's size, the inputs and `force`, raises what `write` would."""
    write: Callable[[Result, Path, bool], Sequence[Path]]
    """Given the result, its path and `force`, writes it and returns the paths of its files."""
    result_extras: tuple[str, ...] = ()
    """The `extras` of `super_resolve` that it reads."""


EXTRA_OUTPUTS = {
    "compare": ExtraOutput("-compare.png", check_comparison, write_comparison),
    "save_aligned": ExtraOutput("-aligned", check_aligned_directory, write_aligned_frames, ("aligned",)),
}
"""By the name of its option."""


def list_result_extras(option_names: Iterable[str]) -> list[str]:
    """List the `extras` of `super_resolve` that these extra outputs need."""
    return [extra for name in option_names for extra in EXTRA_OUTPUTS[name].result_extras]


@dataclass(frozen=True)
class OutputFiles:
    """The paths of a run's outputs, and the options with which its images are saved."""

    image: Path
    reports: Sequence[Path]
    extras: Mapping[str, Path]
    """By key of `EXTRA_OUTPUTS`."""
    save_options: SaveOptions
    map_names: Sequence[str] = ()
    """The uncertainty maps that the result will have."""

    @property
    def _map_paths(self) -> list[Path]:
        """The files of those maps, which `Result.save` writes."""
        return list(get_map_paths(self.image, self.map_names).values())

    @property
    def paths(self) -> list[Path]:
        """The path of each output, the image's first."""
        return [self.image, *self._map_paths, *self.extras.values(), *self.reports]

    def check_side_outputs(
        self, metadata: BurstMetadata, size: tuple[int, int], inputs: Sequence[Path], *, force: bool
    ) -> None:
        """Raise InputError unless every output but the image can be written, each to its own path.

        Args:
            metadata: The burst's metadata, which the formats must be able to hold.
            size: The image's (width, height).
            inputs: The input files, which no output may replace.
            force: Whether other existing files may be replaced.
        """
        for path in self.reports:
            check_report_suffix(path)
            check_writable(path, inputs=inputs, force=force)
        # The image's own check covers a directory that is created later.
        for path in self._map_paths if self.image.parent.exists() else ():
            check_writable(path, inputs=inputs, force=force)
        for name, path in self.extras.items():
            EXTRA_OUTPUTS[name].check(path, metadata, size, inputs, force)
        real_paths = [Path(os.path.realpath(path)) for path in self.paths]
        for index, (path, real_path) in enumerate(zip(self.paths, real_paths, strict=True)):
            is_frame = real_path.parent in real_paths and ALIGNED_FRAME_NAME.fullmatch(real_path.name)
            if is_frame or real_path in real_paths[:index]:
                raise InputError(f"{path}: two outputs have this path; give each its own name")

    def write(
        self,
        result: Result,
        *,
        sources: Sequence[Path],
        force: bool,
        get_final_path: Callable[[Path], Path] = Path,
    ) -> list[Path]:
        """Write every output of `result`, and return the paths of the files, the image's first.

        Args:
            result: The run.
            sources: Its directory or files, as the user named them.
            force: Replace existing files, except inputs.
            get_final_path: If the files are staged, returns the path that one of them will have.
        """
        result.save(self.image, force=force, **asdict(self.save_options))
        extra_paths = self._map_paths + [
            written
            for name, path in self.extras.items()
            for written in EXTRA_OUTPUTS[name].write(result, path, force)
        ]
        write_reports(
            result,
            *self.reports,
            force=force,
            sources=sources,
            output=self.image,
            save_options=asdict(self.save_options),
            extra_outputs=extra_paths,
            get_final_path=get_final_path,
        )
        return [self.image, *extra_paths, *self.reports]
