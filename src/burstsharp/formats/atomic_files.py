"""Atomic file output: a file appears complete or not at all, and never replaces an input."""

import errno
import os
import secrets
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from burstsharp.errors import InputError

_PROBE_BYTES = 2**16  # chosen: at least one allocation block on common file systems


@contextmanager
def write_atomically(
    path: str | os.PathLike[str], *, inputs: Iterable[Path] = (), force: bool = False
) -> Iterator[Path]:
    """Yield a temporary path, which is synced and renamed to `path` only if the block completes.

    Args:
        path: The destination. Its directory must exist.
        inputs: Files that must not be replaced, even through a link or with `force`.
        force: Whether an existing file at `path` may be replaced.

    Raises:
        InputError: If `path` may not be replaced, or any `OSError` occurs, including in the block.
    """
    target, inputs = Path(path), tuple(inputs)
    with _create_temporary_file(target, inputs, force) as temporary_path:
        yield temporary_path
        sync_written_file(temporary_path)
        _check_replaceable(target, inputs, force)  # Another process may have created it in the meantime.
        temporary_path.replace(target)


def check_writable(path: str | os.PathLike[str], *, inputs: Iterable[Path] = (), force: bool = False) -> None:
    """Raise the `InputError` that `write_atomically` would raise on entry with the same arguments.

    It creates and deletes a temporary file, because nothing else proves that a directory is writable.
    """
    with _create_temporary_file(Path(path), inputs, force):
        pass


def sync_written_file(path: Path) -> None:
    """Flush `path` to disk, and raise `OSError` if its last write may have failed unreported.

    `ndarray.tofile`, which astropy uses, and tifffile discard the error of their final flush. A write that
    failed for lack of space, of quota or at the file size limit leaves that resource exhausted. It is
    therefore detected, whichever library wrote the file, by appending a block and truncating it again.
    """
    with path.open("r+b") as file:
        size_bytes = file.seek(0, os.SEEK_END)
        file.write(os.urandom(_PROBE_BYTES))  # Random, as a compressing file system stores no zeros.
        file.flush()
        file.truncate(size_bytes)
        os.fsync(file.fileno())


def is_directory(path: Path) -> bool:
    """Return whether `path` is a directory. Unlike `Path.is_dir`, raise `OSError` if that is unknown."""
    try:
        return stat.S_ISDIR(path.stat().st_mode)
    except FileNotFoundError, NotADirectoryError:
        return False


@contextmanager
def _create_temporary_file(target: Path, inputs: Iterable[Path], force: bool) -> Iterator[Path]:
    """Check that `target` may be written, then yield an empty hidden file beside it, deleted on exit."""
    temporary_path = target.parent / f".burstsharp-{secrets.token_hex(6)}{target.suffix}"
    try:
        if not is_directory(target.parent):
            raise InputError(f"{target}: the directory {target.parent} does not exist; create it first")
        _check_replaceable(target, inputs, force)
        temporary_path.touch(exist_ok=False)
        try:
            yield temporary_path
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise _convert_write_error(target, error) from error


def _check_replaceable(path: Path, inputs: Iterable[Path], force: bool) -> None:
    """Raise `InputError` if `path` exists and is no regular file, is one of `inputs`, or `force` is False."""
    try:
        path.lstat()  # Unlike exists(), this raises for an invalid name.
    except FileNotFoundError:
        return
    if path.exists():
        if not path.is_file():
            raise InputError(f"{path}: it is a directory or a device; name a file")
        if any(source.exists() and path.samefile(source) for source in inputs):
            raise InputError(
                f"{path}: it is one of the inputs, which are never replaced; choose another name"
            )
    if not force:
        raise InputError(f"{path}: it already exists; choose another name or add --force")


def _convert_write_error(path: Path, error: OSError) -> InputError:
    """Return the `InputError` that reports the failure `error` to write `path`."""
    cause = error.strerror or "the disk may be full"
    remedy = "free some disk space or " if error.errno in (None, errno.ENOSPC, errno.EDQUOT) else ""
    return InputError(f"{path}: it cannot be written ({cause}); {remedy}choose another path")
