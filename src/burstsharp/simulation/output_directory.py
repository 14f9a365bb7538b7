"""The output directory of `simulate`: it is staged, and replaces only a simulated burst."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from burstsharp.errors import InputError
from burstsharp.formats.atomic_files import is_directory
from burstsharp.simulation.recording import FILE_PATTERNS, GROUND_TRUTH_DIRECTORY, MOTION_FILE


def validate_output_directory(directory: Path, image_path: Path, *, force: bool) -> None:
    """Raise InputError unless a burst may be written to `directory`.

    The directory must be new or empty or, with `force`, contain only a simulated burst. Its parent must
    exist, and it must contain neither the current directory nor the input image, `image_path`.
    """
    with _convert_os_errors(directory):
        if not is_directory(directory.resolve().parent):
            raise InputError(
                f"{directory}: its parent directory does not exist; create it, or choose another"
            )
        if Path.cwd().is_relative_to(directory.resolve()):
            raise InputError(f"{directory}: contains the current directory; name a new directory")
        if not directory.exists() or not any(directory.iterdir()):
            return
        patterns = GROUND_TRUTH_DIRECTORY, *FILE_PATTERNS
        burst_paths = {path for pattern in patterns for path in directory.glob(pattern)}
        if not (directory / MOTION_FILE).exists() or not burst_paths.issuperset(directory.rglob("*")):
            raise InputError(f"{directory}: contains other files; name a new or empty directory")
        if image_path.resolve().is_relative_to(directory.resolve()):
            raise InputError(f"{directory}: contains the input image; name another directory")
        if not force:
            raise InputError(f"{directory}: already contains a burst; name another directory, or add --force")


@contextmanager
def stage_output_directory(directory: Path, image_path: Path, *, force: bool) -> Iterator[Path]:
    """Yield an empty staging directory, which replaces `directory` if the block succeeds.

    Raises:
        InputError: A write fails, or `directory` may no longer be replaced when the block ends.
    """
    target = directory.resolve()
    with (
        _convert_os_errors(directory),
        tempfile.TemporaryDirectory(prefix=".burstsharp-", dir=target.parent) as temporary_directory,
    ):
        staging_directory = Path(temporary_directory, "staged")
        staging_directory.mkdir()
        yield staging_directory
        validate_output_directory(directory, image_path, force=force)
        if target.exists():
            target.rename(Path(temporary_directory, "replaced"))
        staging_directory.rename(target)


@contextmanager
def _convert_os_errors(directory: Path) -> Iterator[None]:
    """Convert an OSError in the block to an InputError that names `directory`."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"{directory}: cannot be written ({error.strerror}); choose another directory"
        ) from None
