"""The types that name an input, and the expansion of wildcards in paths."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path

from burstsharp.arrays import Array

type PathName = str | os.PathLike[str]
type Source = PathName | Sequence[PathName] | Sequence[Array] | Array


def expand_wildcards(path: PathName) -> list[Path]:
    """Return the paths that match a shell pattern, for shells that pass patterns through (Windows).

    A path that exists is never treated as a pattern. Brackets are matched literally first
    (`shoot [1]/*.dng`), and as a character class only if that matches nothing (`frame[0-4].png`).

    Returns:
        The matches in sorted order, or `[path]` if it exists or nothing matches.
    """
    pattern = os.fspath(path)
    if os.path.lexists(pattern):
        return [Path(pattern)]
    matches = glob.glob(pattern.replace("[", "[[]")) or glob.glob(pattern)  # noqa: PTH207
    return [Path(match) for match in sorted(matches) or [pattern]]
