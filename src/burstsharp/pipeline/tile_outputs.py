"""What a solved tile contributes to a `Reconstruction`: its images and its measurements."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from burstsharp.arrays import Array, FloatArray
from burstsharp.estimation.coverage import CoverageStatistics, compute_coverage
from burstsharp.estimation.linear_patch import PatchEquations, build_patch_equations
from burstsharp.estimation.model import BurstModel
from burstsharp.estimation.residual_image import compute_residual_image
from burstsharp.estimation.tile import Tile
from burstsharp.geometry import Box
from burstsharp.imaging.color import apply_color_matrix
from burstsharp.pipeline.aligned_frames import FieldPatch, extract_field_patches
from burstsharp.pipeline.tiling import (
    resample_lanczos,
)

_MAX_RESIDUAL = 1e4  # normalized intensity; keeps the blended sum within the range of float16


class Reconstruction(NamedTuple):
    """The image of a box, and how well the frames covered it."""

    image: FloatArray
    """(height, width, channels), in the input's units."""
    coverage: FloatArray
    """The effective frame count at each of the box's pixels in the reference."""
    tile_statistics: list[CoverageStatistics]
    patches: list[PatchEquations]
    """The equations from which the resolution is measured. Empty unless `collects_patches` was given."""
    residual: Array | None = None
    """With the extra `residual`: that of `compute_residual_image`, in the recorded channels, like `image`."""
    field_patches: Sequence[FieldPatch] = ()
    """With the extra `aligned`: the frames' displacement fields."""


class TileImages(NamedTuple):
    """One tile's part of the images of a `Reconstruction`, each (height, width, channels)."""

    image: FloatArray
    residual: FloatArray | None


class TileMeasurement(NamedTuple):
    """One tile's part of the other fields of a `Reconstruction`."""

    coverage: FloatArray
    coverage_box: Box
    """Relative to the requested box, in the reference's pixels."""
    statistics: CoverageStatistics
    patch: PatchEquations | None
    field_patches: Sequence[FieldPatch]


type TileSolver = Callable[[Box, bool], tuple[TileImages, TileMeasurement]]
"""Solves a box of the output. The second argument tells whether to measure a patch on it."""


def resize_images(reconstruction: Reconstruction, extent: Array, size: tuple[int, int]) -> Reconstruction:
    """Resample the images of `reconstruction`, from their top-left corner to `extent` (x, y), to `size`."""
    bounds, residual = np.array([(0, 0), extent]), reconstruction.residual
    return reconstruction._replace(
        residual=None if residual is None else resample_lanczos(residual, bounds, size).astype(np.float16),
        image=resample_lanczos(reconstruction.image, bounds, size),
    )


def extract_images(model: BurstModel, tile: Tile, tile_box: Box, extras: Collection[str]) -> TileImages:
    """Crop a solved tile to `tile_box`, and convert it to the input's channels and units."""

    def crop_planes(planes: FloatArray) -> FloatArray:
        return apply_color_matrix(
            tile.color_matrix, planes[:, *tile_box.relative_to(tile.grid.window).slices]
        )

    image = np.asarray(np.stack(list(model.intensity_scale.denormalize(crop_planes(tile.estimate))), 2))
    if "residual" not in extras:
        return TileImages(image, None)
    residual = np.asarray(np.stack(list(crop_planes(compute_residual_image(model, tile))), 2))
    return TileImages(image, residual.clip(-_MAX_RESIDUAL, _MAX_RESIDUAL))


def measure_tile(
    model: BurstModel,
    tile: Tile,
    tile_box: Box,
    requested_box: Box,
    includes_patch: bool,
    extras: Collection[str],
) -> TileMeasurement:
    """Measure the coverage of `tile_box`. With `includes_patch`, also accumulate the equations of a patch."""
    low, high = (
        np.floor(tile_box.corners[0] / tile.grid.scale),
        np.ceil((tile_box.corners[2] + 1) / tile.grid.scale),
    )
    box_lr = Box(*low.astype(int).tolist(), *(high - low).astype(int).tolist()).intersect(requested_box)
    display_box = box_lr._replace(x=box_lr.x + model.region.x, y=box_lr.y + model.region.y)
    coverage, statistics = compute_coverage(model, tile, display_box)
    patch = build_patch_equations(model, tile, display_box) if includes_patch else None
    field_patches = extract_field_patches(model, tile, display_box) if "aligned" in extras else ()
    return TileMeasurement(coverage, box_lr.relative_to(requested_box), statistics, patch, field_patches)
