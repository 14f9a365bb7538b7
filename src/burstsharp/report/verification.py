"""`verify_report`: a check of a report's files, and a repetition of its run."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import numpy as np

from burstsharp.errors import InputError
from burstsharp.formats import open_burst
from burstsharp.frames import Frame
from burstsharp.pipeline.progress import Progress
from burstsharp.pipeline.run import super_resolve
from burstsharp.report.json_report import collect_versions, hash_models, serialize_file
from burstsharp.report.recorded_run import RecordedFile, RecordedRun, read_recorded_run

type Status = Literal["identical", "agrees", "differs", "inconclusive"]

# The largest difference of any sample that counts as rounding, as a fraction of the image's range, and in
# quantization steps. In a JPEG, a coefficient that rounds the other way changes its whole block. Chosen.
_ROUNDING_FRACTION, _ROUNDING_STEP_COUNT, _JPEG_ROUNDING_STEP_COUNT = 1 / 255, 1.5, 8.5
_MAX_LISTED_FILE_COUNT = 10  # chosen


@dataclass(frozen=True)
class Verification:
    """The outcome of `verify_report`."""

    status: Status
    """`identical` if the repeated run gives the output's samples bit for bit, and `agrees` if it does within
    rounding. `differs` if it does not, or a file is changed or missing. `inconclusive` if the report does
    not allow the comparison."""
    checks: tuple[tuple[str, str], ...]
    """A label and a finding for each step."""
    max_difference: float | None = None
    """The largest difference of a sample from the repeated run's, as a fraction of the image's range."""


def verify_report(
    path: str | PathLike[str],
    *,
    inputs: str | PathLike[str] | None = None,
    image: str | PathLike[str] | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Verification:
    """Check the files of a JSON report against their SHA-256, repeat its run, and compare the outputs.

    The run reads only files whose hashes match, and writes only to a temporary directory.

    Args:
        path: The report.
        inputs: The directory that holds the inputs, if they are not where the report says.
        image: The output image to check, if it is not where the report says.
        threads: The number of threads; by default one for each core.
        progress: As for `super_resolve`.

    Raises:
        InputError: The file is no valid report, or its run cannot be started.
    """
    run = read_recorded_run(Path(path), None if inputs is None else Path(inputs))
    if image is not None:
        recorded = run.output or RecordedFile(Path(image), None, Path(image))
        run = replace(run, output=recorded._replace(path=Path(image)))
    input_mismatches = _find_mismatches(run.inputs)
    # An extra output may be left behind, but not changed.
    output_mismatches = _find_mismatches([file for file in run.extra_outputs if file.path.is_file()])
    checks = [("Inputs", mismatch) for mismatch in input_mismatches]
    if run.inputs and not input_mismatches:
        checks.append(
            ("Inputs", f"every SHA-256 matches ({len(run.inputs)} checked, from {run.inputs[0].path})")
        )
    if run.output:
        image_mismatches = (
            _find_mismatches([run.output]) if run.output.sha256 or not run.output.path.is_file() else []
        )
        state = "matches its SHA-256" if run.output.sha256 else "has no SHA-256 in the report"
        checks += [("Output", text) for text in image_mismatches or [f"{run.output.path} {state}"]]
        checks += [("Output", mismatch) for mismatch in output_mismatches]
        output_mismatches += image_mismatches
    checks += _compare_software(run)

    if input_mismatches:
        return Verification(
            "differs", (*checks, ("Repeat", "not run, since the inputs are not the report's"))
        )
    if run.output is None or not run.is_repeatable:
        cause = "the report names no output image" if run.output is None else "an input was an array"
        status: Status = "differs" if output_mismatches else "inconclusive"
        return Verification(status, (*checks, ("Repeat", f"not run, since {cause}")))
    try:
        status, finding, max_difference = _repeat_run(run, run.output, threads, progress)
    except InputError as error:
        raise InputError(f"{path}: its run cannot be repeated: {error}") from None
    if output_mismatches:
        status = "differs"
    elif status == "differs" and not run.software:
        status = "inconclusive"
    return Verification(status, (*checks, ("Repeat", finding)), max_difference)


def _find_mismatches(files: Sequence[RecordedFile]) -> list[str]:
    """Describe each of `files` that is missing, or whose SHA-256 is not the recorded one, up to ten."""
    mismatches = []
    for file in files:
        if not file.path.is_file():
            mismatches.append(f"{file.path} is missing")
        elif serialize_file(file.path)["sha256"] != file.sha256:
            mismatches.append(f"{file.path} has changed: its SHA-256 is not the report's")
    if len(mismatches) > _MAX_LISTED_FILE_COUNT:
        mismatches[_MAX_LISTED_FILE_COUNT:] = [
            f"{len(mismatches) - _MAX_LISTED_FILE_COUNT} more are changed or missing"
        ]
    return mismatches


def _compare_software(run: RecordedRun) -> list[tuple[str, str]]:
    """Describe how the recorded versions and models differ from the installed ones."""
    if not run.software:
        return [("Software", "the report is from an earlier release, which may compute another image")]
    versions, models = collect_versions(), hash_models()
    differences = [
        f"{name} was {run.software[name]} and is {version}"
        for name, version in versions.items()
        if run.software.get(name, version) != version
    ]
    differences += [
        f"{name} has changed" for name, digest in models.items() if run.software.get(name) != digest
    ]
    return [("Software", text) for text in differences or ["the versions and the models are the report's"]]


def _repeat_run(
    run: RecordedRun, output: RecordedFile, threads: int | None, progress: Progress | None
) -> tuple[Status, str, float | None]:
    """Repeat the run, and return how its image compares with `output`: status, finding and difference."""
    sources, settings = run.build_arguments()
    with TemporaryDirectory(prefix="burstsharp-") as directory:
        repeated_path = Path(directory, f"repeated{output.recorded_path.suffix}")
        super_resolve(
            sources,
            **settings,
            renderable=False,
            threads=threads,
            progress=progress,
            check=lambda metadata, size, _: run.save_options.check_image(repeated_path, metadata, size),
        ).save(repeated_path, **asdict(run.save_options))
        digest = serialize_file(repeated_path)["sha256"]
        if digest == serialize_file(output.path)["sha256"]:
            return "identical", "it gives the same file, bit for bit", 0.0
        status, finding, max_difference = _compare_images(output.path, repeated_path)
    if digest == output.sha256:
        finding += "; the repeated image has the report's SHA-256"
    return status, finding, max_difference


def _compare_images(path: Path, repeated_path: Path) -> tuple[Status, str, float | None]:
    """Compare the samples of two image files, and return the status, the finding and the difference."""
    stored, repeated = _read_image(path), _read_image(repeated_path)
    if stored is None or repeated is None:
        return "differs", "the output cannot be read, so its samples were not compared", None
    if stored.pixels.shape != repeated.pixels.shape:
        shapes = ("x".join(map(str, frame.pixels.swapaxes(0, 1).shape)) for frame in (repeated, stored))
        return "differs", "it gives {} samples, and the output has {}".format(*shapes), None
    values, differences = repeated.get_values(), stored.get_values()
    value_range = float(np.ptp(values)) or 1.0
    differences -= values
    np.abs(differences, out=differences)
    # Transparent and NaN pixels are decoded as invalid, whatever their values.
    if stored.valid is not None:
        differences[~stored.valid] = value_range
    largest = float(differences.max())
    if not largest:
        return "identical", "it gives the same samples, bit for bit, in a file with other bytes", 0.0
    step = 0.0 if repeated.pixels.dtype.kind == "f" else 1 / float(np.max(repeated.white))
    is_jpeg = repeated_path.suffix.lower() in (".jpg", ".jpeg")
    step_count = _JPEG_ROUNDING_STEP_COUNT if is_jpeg else _ROUNDING_STEP_COUNT
    tolerance, fraction = max(_ROUNDING_FRACTION * value_range, step_count * step), largest / value_range
    if largest <= tolerance:
        return (
            "agrees",
            f"it agrees within rounding, by at most {fraction:.2%} of the image's range",
            fraction,
        )
    y, x, _ = np.unravel_index(differences.argmax(), differences.shape)
    count = int((differences > tolerance).any(2).sum())
    finding = (
        f"{count:,} pixels differ beyond rounding, by up to {fraction:.1%} of the image's range at {x},{y}"
    )
    return "differs", finding, fraction


def _read_image(path: Path) -> Frame | None:
    """Decode the file at `path`, or return None if it is not exactly one readable image."""
    try:
        if path.is_file() and len(burst := open_burst(path)) == 1:
            frame = next(burst.read([0]))
            return frame if isinstance(frame, Frame) else None
    except InputError:
        pass
    return None
