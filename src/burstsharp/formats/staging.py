"""Staging of output that consists of many files, or is written by other processes, until it is complete."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryDirectory

from burstsharp.errors import InputError
from burstsharp.formats.atomic_files import check_writable, sync_written_file


@contextmanager
def create_staging_directory(output_directory: Path) -> Iterator[Path]:
    """Yield an empty hidden directory inside `output_directory`, and delete it with its contents on exit.

    `output_directory` and its missing ancestors are created, and removed again if they are empty on exit.

    Raises:
        InputError: If a directory cannot be created.
    """
    with ExitStack() as stack:
        with _convert_write_errors(output_directory):
            ancestry = output_directory, *output_directory.parents
            for missing_directory in reversed([*takewhile(lambda path: not path.exists(), ancestry)]):
                missing_directory.mkdir(exist_ok=True)
                stack.callback(_remove_if_empty, missing_directory)
            parent = TemporaryDirectory(
                prefix=".burstsharp-", dir=output_directory, ignore_cleanup_errors=True
            )
            staging_directory = Path(stack.enter_context(parent), "staging")
            staging_directory.mkdir()
        stack.callback(_rename_before_deletion, staging_directory)
        yield staging_directory


def commit_outputs(targets: Mapping[Path, Path], *, inputs: Sequence[Path], force: bool) -> None:
    """Rename staged files to their final paths, in order, after checking that every one can be renamed.

    Args:
        targets: The final path of each staged file. Missing parent directories are created.
        inputs: Files that must not be replaced.
        force: Whether other existing files may be replaced.

    Raises:
        InputError: If a staged file may be incomplete, or a target cannot be written or replaced.
    """
    for staged_path, target in targets.items():
        with _convert_write_errors(target.parent):
            sync_written_file(staged_path)
            target.parent.mkdir(parents=True, exist_ok=True)
        check_writable(target, inputs=inputs, force=force)
    for staged_path, target in targets.items():
        with _convert_write_errors(target.parent):
            staged_path.replace(target)


@contextmanager
def _convert_write_errors(directory: Path) -> Iterator[None]:
    """Convert an `OSError` in the block to an `InputError` that names `directory`."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"{directory}: cannot write there ({error.strerror}); choose another directory"
        ) from error


def _rename_before_deletion(staging_directory: Path) -> None:
    """Rename `staging_directory`, so that a running worker cannot add files while it is being deleted."""
    with suppress(OSError):
        staging_directory.rename(staging_directory.with_name("deleted"))


def _remove_if_empty(directory: Path) -> None:
    """Remove `directory` if it is empty, ignoring any failure."""
    with suppress(OSError):
        directory.rmdir()
