"""The registered frames, each resampled once onto the pixels of `Result.before`."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from burstsharp.arrays import Array, FloatArray, as_float32
from burstsharp.estimation.model import BurstModel
from burstsharp.estimation.tile import Tile
from burstsharp.geometry import Box, transform_points
from burstsharp.imaging.filters import sample_bilinear
from burstsharp.imaging.preview import demosaic_frame
from burstsharp.registration.gauss_newton import CELL_SIZE, CELLS_TO_PIXELS, compute_cell_centers
from burstsharp.registration.registered_frame import RegisteredFrame
from burstsharp.result import AlignedFrame

_FIELD_INVERSION_ITERATION_COUNT = 3  # fixed-point iterations; chosen
_BLOCK_SIDE = 512  # output pixels that are resampled at a time; chosen
_SOURCE_MARGIN = 8  # stored pixels; covers the Lanczos and demosaicing filters


class FieldPatch(NamedTuple):
    """The cells of one frame's displacement field that fall on one tile."""

    model_index: int
    cells: Array
    """(count, 2): the (column, row) of each among the frame's cells."""
    vectors: FloatArray
    """(count, 2), in the reference's pixels."""


def extract_field_patches(model: BurstModel, tile: Tile, box: Box) -> list[FieldPatch]:
    """Copy the cells of the tile's displacement fields that land on `box`, in the reference's pixels."""
    patches, (low, high) = [], box.pad(CELL_SIZE).corners[::2]
    for samples in tile.frame_samples:
        if samples.displacement_field is None:
            continue
        field, centers = np.asarray(samples.displacement_field), compute_cell_centers(samples.shape)
        positions = transform_points(samples.get_to_reference(model), centers) + field
        is_inside = ((positions >= low) & (positions <= high)).all(2)
        to_cells = np.linalg.solve(
            samples.get_frame(model).frame.to_display @ CELLS_TO_PIXELS, samples.to_display
        )
        cells = np.rint(transform_points(to_cells, centers[is_inside])).astype(np.int32)
        patches.append(FieldPatch(samples.model_index, cells, field[is_inside]))
    return patches


def list_aligned_frames(
    model: BurstModel,
    field_patches: Sequence[FieldPatch],
    to_reference: Array,
    size: tuple[int, int],
    convert_channels: Callable[[FloatArray], FloatArray],
) -> tuple[AlignedFrame, ...]:
    """List the model's frames in the order of their recording. Each is resampled only when it is rendered.

    Args:
        model: The calibrated model.
        field_patches: Those of all tiles.
        to_reference: 3x3, from the aligned images' pixels to the model's display positions.
        size: Their (width, height).
        convert_channels: Converts an image from the frames' channels and units to the output's.
    """
    patches_by_index = defaultdict(list)
    for patch in field_patches:
        patches_by_index[patch.model_index].append(patch)

    def render_frame(model_index: int) -> FloatArray:
        registered = model.frames[model_index]
        field = _assemble_field(registered, patches_by_index[model_index])
        image = np.zeros((size[1], size[0], model.metadata.channels), np.float32)
        for block in Box(0, 0, *size).split(*(-(-side // _BLOCK_SIDE) for side in size)):
            pixels = np.moveaxis(np.mgrid[block.slices][::-1], 0, 2)
            image[block.slices] = _resample_frame(registered, field, transform_points(to_reference, pixels))
        return convert_channels(image)

    frames, field_counts, aligned = [each.frame for each in model.frames], Counter[int](), []
    for model_index in sorted(range(len(frames)), key=lambda i: (frames[i].index, frames[i].time or 0)):
        name, index = frames[model_index].name, frames[model_index].index
        aligned.append(AlignedFrame(name, index, field_counts[index], partial(render_frame, model_index)))
        field_counts[index] += 1
    return tuple(aligned)


def _assemble_field(registered: RegisteredFrame, patches: Sequence[FieldPatch]) -> FloatArray | None:
    """Join `patches` into the whole frame's field, (cell rows, cell columns, 2), or None without any."""
    if not patches:
        return None
    field = np.zeros((*(side // CELL_SIZE + 1 for side in registered.frame.pixels.shape[:2]), 2), np.float32)
    for _, cells, vectors in patches:
        field[cells[:, 1], cells[:, 0]] = vectors
    return field


def _resample_frame(registered: RegisteredFrame, field: FloatArray | None, positions: Array) -> FloatArray:
    """Interpolate a frame at the reference's `positions`, (height, width, 2). It is 0 beyond its border."""
    frame, to_stored = registered.frame, np.linalg.inv(registered.stored_to_reference)
    stored = transform_points(to_stored, positions)
    if field is not None:
        for _ in range(_FIELD_INVERSION_ITERATION_COUNT):
            cells = as_float32(transform_points(np.linalg.inv(CELLS_TO_PIXELS), stored))
            stored = transform_points(
                to_stored, positions - sample_bilinear(field, *cells.transpose(2, 0, 1).copy())
            )
    is_visible = ((stored >= -0.5) & (stored <= np.array(frame.box[2:]) - 0.5)).all(2)
    if not is_visible.any():
        return np.zeros((1, 1, 1), np.float32)
    source_box = Box.from_points(stored[is_visible]).pad(_SOURCE_MARGIN).intersect(frame.box)
    source_positions = as_float32(stored - source_box[:2])
    planes = [
        cv2.remap(plane, source_positions, None, cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REPLICATE)
        for plane in np.moveaxis(demosaic_frame(frame.crop(source_box)), 2, 0)
    ]
    return as_float32(np.stack(planes, 2) * is_visible[..., None])
