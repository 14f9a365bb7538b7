"""The picklable job that reconstructs one burst of a batch, in any process or on any machine."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from burstsharp.errors import InputError
from burstsharp.formats.uncertainty_maps import list_map_names
from burstsharp.formats.writing import SaveOptions
from burstsharp.frames import BurstMetadata
from burstsharp.parallel import use_thread_pool
from burstsharp.pipeline.run import super_resolve
from burstsharp.report.output_files import EXTRA_OUTPUTS, OutputFiles, list_result_extras


class StagedResult(NamedTuple):
    """The files that a job wrote to the staging directory, and a summary of its reconstruction.

    Attributes:
        targets: The final path of each staged file. The image is last, so that its presence implies that
            the other files were committed too.
        inputs: The files that were read, which must not be replaced.
        verdict: The classification of the result.
        frame_counts: The number of frames used, and the total.
        warnings: The warnings of the reconstruction.
        seconds: The job's wall-clock time.
    """

    targets: dict[Path, Path]
    inputs: Sequence[Path]
    verdict: str
    frame_counts: tuple[int, int]
    warnings: Sequence[str]
    seconds: float


type JobResult = StagedResult | str
"""A job's output, or the error message that explains why it has none."""
type JobFunction = Callable[[int], JobResult]
"""A job, as a function of its thread count."""


class Job(NamedTuple):
    """The parameters for one burst. A job writes only staged files, so it can be killed or retried safely.

    Attributes:
        sources: The burst's directory or files.
        output_stem: The final path of the outputs, without a suffix.
        staging_stem: The path at which the job writes them, without a suffix.
        image_suffix: The image's suffix, or None for the default that suits the burst.
        report_suffixes: The suffix of each report to write.
        extra_outputs: The key in `EXTRA_OUTPUTS` of each extra output to write.
        settings: Keywords for `super_resolve`.
        save_options: Keywords for `Result.save`.
    """

    sources: Sequence[Path]
    output_stem: Path
    staging_stem: Path
    image_suffix: str | None
    report_suffixes: Sequence[str]
    extra_outputs: Sequence[str]
    settings: Mapping[str, Any]
    save_options: SaveOptions

    def run(self, thread_count: int) -> JobResult:
        """Reconstruct the burst and stage its outputs. Return an error message instead of raising."""
        try:
            return self._stage_outputs(thread_count)
        except InputError as error:
            return str(error).replace(str(self.staging_stem), str(self.output_stem))
        except MemoryError:
            return "out of memory; lower --jobs or --scale"
        except Exception as error:  # A bug that one burst triggers must not abort the others.
            return f"{type(error).__name__}: {error}"

    def _stage_outputs(self, thread_count: int) -> StagedResult:
        """Reconstruct the burst on `thread_count` threads, and write its outputs to staging."""
        start_time = time.perf_counter()
        self._check_staging_directory()
        result = super_resolve(
            self.sources,
            **self.settings,
            extras=list_result_extras(self.extra_outputs),
            renderable=False,
            threads=thread_count,
            progress=self._check_staging_directory,
            check=self._check_output,
        )
        files = self._get_staged_files(result.metadata)
        with use_thread_pool(thread_count):
            paths = files.write(result, sources=self.sources, force=True, get_final_path=self._get_target)
        targets = {path: self._get_target(path) for path in reversed(paths)}
        frame_counts = sum(frame.used for frame in result.frames), len(result.frames)
        seconds = time.perf_counter() - start_time
        return StagedResult(targets, result.inputs, result.verdict, frame_counts, result.warnings, seconds)

    def _get_staged_files(self, metadata: BurstMetadata) -> OutputFiles:
        """Return the files to stage for a burst with `metadata`."""
        image_suffix = self.image_suffix or self.save_options.get_default_suffix(metadata)
        return OutputFiles(
            Path(f"{self.staging_stem}{image_suffix}"),
            [Path(f"{self.staging_stem}{suffix}") for suffix in self.report_suffixes],
            {
                name: Path(f"{self.staging_stem}{EXTRA_OUTPUTS[name].batch_suffix}")
                for name in self.extra_outputs
            },
            self.save_options,
            list_map_names(self.settings),
        )

    def _get_target(self, staged_path: Path) -> Path:
        """Return the final path of a staged file."""
        return Path(f"{self.output_stem}{str(staged_path).removeprefix(str(self.staging_stem))}")

    def _check_output(self, metadata: BurstMetadata, size: tuple[int, int], inputs: Sequence[Path]) -> None:
        """Raise `InputError` if the outputs for an image of `size`, (width, height), could not be staged."""
        files = self._get_staged_files(metadata)
        self.save_options.check_image(files.image, metadata, size, force=True)
        files.check_side_outputs(metadata, size, inputs, force=True)

    def _check_staging_directory(self, *_: object) -> None:
        """Raise `InputError` unless the staging directory exists and is writable.

        An interrupted batch deletes that directory, so as a progress callback this cancels cluster jobs.
        """
        if not os.access(self.staging_stem.parent, os.W_OK):
            raise InputError(
                f"{self.output_stem.parent}: the worker cannot write there; "
                "run it as the same user, with the input and output directories at the same paths"
            )
