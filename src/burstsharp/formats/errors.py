"""Errors that make a file unusable, and their conversion to one-line messages."""

import importlib
import logging
import warnings
from typing import Any

# These libraries log about malformed files, which would add lines to the one-line error message.
for _library_name in ("tifffile", "imagecodecs"):
    logging.getLogger(_library_name).addHandler(logging.NullHandler())
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.TiffImagePlugin")

TRUNCATED_FILE_MESSAGE = "the file is truncated; copy it again from its source"
_MAX_DETAIL_LENGTH = 120
"""Characters of a decoder's own message that are quoted. Chosen."""


class FileError(Exception):
    """A problem with one file. The message gives the cause and the remedy; the handler adds the file name."""


def describe_read_error(error: Exception) -> str:
    """Describe any failure to read a file in one line: the cause and the remedy, without the file name.

    Decoders raise arbitrary exception types for damaged files, so unknown types are reported as damage.

    Raises:
        MemoryError: If `error` is one, since that is not a fault of the file.
    """
    if isinstance(error, FileError):
        return str(error)
    if isinstance(error, MemoryError):
        raise error
    if isinstance(error, PermissionError):
        return "permission to read it is denied; change its permissions"
    message = " ".join(str(getattr(error, "strerror", None) or error).split())
    detail = message[:_MAX_DETAIL_LENGTH] or type(error).__name__
    return f"it is damaged or truncated ({detail}); copy it again from its source"


def import_extra(module_name: str, extra_name: str) -> Any:
    """Import an optional dependency, raising FileError with the install command for its package extra."""
    try:
        return importlib.import_module(module_name)
    except ImportError:
        command = f"pip install 'burstsharp[{extra_name}]'"
        raise FileError(f"{extra_name.upper()} files need an extra; install it with: {command}") from None
