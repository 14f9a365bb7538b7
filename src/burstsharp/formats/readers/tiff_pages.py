"""Validation of TIFF pages, shared by the TIFF and DNG readers."""

from typing import Any

import numpy as np

from burstsharp.formats.errors import TRUNCATED_FILE_MESSAGE, FileError


def check_page_complete(page: Any) -> None:
    """Raise FileError if a tifffile page has no strips or tiles, or one of them ends beyond the file."""
    end_offsets = np.add(page.dataoffsets, page.databytecounts)
    if not len(end_offsets) or end_offsets.max() > page.parent.filehandle.size:
        raise FileError(TRUNCATED_FILE_MESSAGE)
