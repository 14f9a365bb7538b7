"""The directory of `--save-aligned`: one image for each frame of the merge."""

import os
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from burstsharp.develop.render import build_frame_transform
from burstsharp.errors import InputError
from burstsharp.formats import check_writable, write_image
from burstsharp.formats.naming import get_default_suffix
from burstsharp.formats.provenance import is_own_output
from burstsharp.formats.staging import commit_outputs, create_staging_directory
from burstsharp.frames import BurstMetadata
from burstsharp.parallel import use_thread_pool
from burstsharp.result import Result

ALIGNED_FRAME_NAME = re.compile(r"aligned-\d{4,}b?\.(png|tif)")
"""The name of a frame's file: its index, and `b` for the later of two fields."""


def check_aligned_directory(
    directory: Path, _metadata: BurstMetadata, _size: tuple[int, int], inputs: Sequence[Path], force: bool
) -> None:
    """Raise InputError unless `directory` can be written, and the aligned frames in it replaced."""
    with create_staging_directory(directory):
        local_inputs = _select_local_inputs(directory, inputs)
        for path in _list_frame_files(directory):
            check_writable(path, inputs=local_inputs, force=force)


def write_aligned_frames(
    result: Result, directory: str | os.PathLike[str], force: bool = False
) -> list[Path]:
    """Write `result.aligned_frames` to `directory`, all or none, and return their paths.

    They are PNG files in the input's depth, or TIFF for data that PNG cannot store. RAW frames are all
    developed like the result, except that a bracket's are not tone-mapped.

    Args:
        result: A run with `extras=["aligned"]`.
        directory: It is created if necessary.
        force: Replace the aligned frames of an earlier run, and delete those that this run lacks.

    Raises:
        InputError: The run kept no aligned frames, or a file cannot be written or replaced.
    """
    if not result.aligned_frames:
        raise InputError('this result has no aligned frames; run with extras=["aligned"]')
    directory, metadata, targets = Path(directory), result.metadata, {}
    check_aligned_directory(directory, metadata, metadata.size, result.inputs, force)
    transform = build_frame_transform(result.image, metadata, result.region, stretch=not metadata.video)
    # These describe the reference's exposure and moment, and not each frame's.
    tags = {key: value for key, value in metadata.tags.items() if key not in ("exif", "fits")}
    with create_staging_directory(directory) as staging_directory, use_thread_pool(None):
        for frame in result.aligned_frames:
            name = f"aligned-{frame.number:04d}{'b' * frame.field}{get_default_suffix(metadata, bayer=False)}"
            targets[staging_directory / name] = directory / name
            write_image(
                staging_directory / name,
                frame.render(),
                replace(metadata, tags=tags),
                scale=1,
                region=result.region,
                display_transform=transform,
            )
        commit_outputs(targets, inputs=_select_local_inputs(directory, result.inputs), force=force)
    remove_stale_frames(targets.values(), result.inputs)
    return list(targets.values())


def remove_stale_frames(written_paths: Collection[Path], inputs: Sequence[Path]) -> None:
    """Delete an earlier run's aligned frames from each directory in which `written_paths` has new ones."""
    for directory in {path.parent for path in written_paths if ALIGNED_FRAME_NAME.fullmatch(path.name)}:
        input_names = {path.name for path in _select_local_inputs(directory, inputs)}
        for path in set(_list_frame_files(directory)).difference(written_paths):
            if path.name not in input_names and is_own_output(path):
                with suppress(OSError):
                    path.unlink()


def _list_frame_files(directory: Path) -> list[Path]:
    """List the entries of `directory` that are named like aligned frames."""
    return sorted(path for path in directory.glob("aligned-*") if ALIGNED_FRAME_NAME.fullmatch(path.name))


def _select_local_inputs(directory: Path, inputs: Sequence[Path]) -> list[Path]:
    """List the inputs, and their links' targets, that a frame in `directory` could replace.

    Checking each frame against all inputs would take quadratic time.
    """
    candidates = (path for source in inputs for path in (source, Path(os.path.realpath(source))))
    return [
        path
        for path in candidates
        if ALIGNED_FRAME_NAME.fullmatch(path.name.lower()) and path.parent.resolve() == directory.resolve()
    ]
