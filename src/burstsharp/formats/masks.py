"""The option `--mask`: one exclusion mask for all frames, or one for each frame."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from burstsharp.errors import InputError
from burstsharp.formats import directories
from burstsharp.formats.arrays import is_single_image
from burstsharp.formats.auxiliary_inputs import decode_mask, read_mask
from burstsharp.formats.opening import open_auxiliary_source
from burstsharp.formats.reference import get_still_burst
from burstsharp.formats.sources import Source, expand_wildcards
from burstsharp.frames import Burst


class FrameMasks(NamedTuple):
    """The exclusion masks of a burst. Per-frame masks are decoded on demand."""

    read: Callable[[int], NDArray[np.bool_]]
    """Returns the mask of a frame index: (height, width) in display pixels, true at the pixels to exclude."""
    paths: tuple[Path, ...]
    """Every mask file."""


def open_masks(source: Source, burst: Burst, size: tuple[int, int]) -> FrameMasks:
    """Open the masks of `burst`, whose frames have the upright `size` (width, height).

    Args:
        source: One image for all frames, or one for each frame: a directory, a wildcard pattern, a list of
            paths or arrays, an array of (frames, height, width), or a file with as many pages as frames.
        burst: The frames, as `open_burst` returns them.
        size: The size that every mask must have.

    Raises:
        InputError: If the masks cannot be matched to the frames. `FrameMasks.read` raises it for a per-frame
            mask that is unreadable or has another size.
    """
    items = _list_masks(source)
    if len(items) > 1:
        matched = _match_masks(items, burst, str(source) if isinstance(source, str | os.PathLike) else "mask")
        return FrameMasks(
            lambda index: decode_mask(open_auxiliary_source(matched[index]), size),
            tuple(item for item in items if isinstance(item, Path)),
        )
    source = items[0] if items else source
    pages = open_auxiliary_source(source)
    if len(pages) == len(burst) > 1:
        return FrameMasks(lambda index: decode_mask(pages, size, [index]), tuple(pages.paths))
    shared_mask = read_mask(source, size)
    return FrameMasks(lambda index: shared_mask, tuple(pages.paths))


def _list_masks(source: Source) -> list[Source]:
    """List the files or arrays of `source`. Files from a directory or a pattern are in natural order."""
    if isinstance(source, str | os.PathLike):
        paths = expand_wildcards(source)
        if len(paths) == 1 and paths[0].is_dir():
            paths = directories.list_media_files(paths[0])
        return list(directories.sort_naturally(paths))
    if isinstance(source, np.ndarray):
        return [source] if source.ndim < 2 or is_single_image(source) else list(source)
    if not isinstance(source, Sequence):
        return [source]
    return [Path(item) if isinstance(item, str | os.PathLike) else np.asarray(item) for item in source]


def _match_masks(items: list[Source], burst: Burst, name: str) -> list[Source]:
    """Return the mask of each frame index: by file stem if every frame has one, and otherwise by order.

    Raises:
        InputError: If a frame has no mask with its stem, and the counts differ.
    """
    still_burst, detail = get_still_burst(burst), ""
    if still_burst is not None and burst.paths and all(isinstance(item, Path) for item in items):
        masks_by_stem = {path.stem.casefold(): path for path in cast(list[Path], items)}
        stems = [Path(frame_name).stem.casefold() for frame_name in still_burst.frame_names]
        if len(set(stems)) == len(stems) and len(masks_by_stem) == len(items):
            missing = [index for index, stem in enumerate(stems) if stem not in masks_by_stem]
            if not missing:
                return [masks_by_stem[stem] for stem in stems]
            detail = f", and none is named like {still_burst.frame_names[missing[0]]}"
    if len(items) != len(burst):
        raise InputError(
            f"{name}: there are {len(items)} masks for the {len(burst)} frames of {burst.name}{detail}; "
            "give one mask for each frame, or a single mask for all"
        )
    return items
