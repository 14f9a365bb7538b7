"""Linear estimates of a small textured patch of a solved tile, from subsets of the frames.

They use the tile's motion and robust weights but not its estimate, because an edge-preserving or learned
prior would draw the same edges from any subset. They are therefore comparable between methods.
"""

from copy import copy
from math import ceil
from typing import NamedTuple

import cv2
import numpy as np

from burstsharp.arrays import Array, FloatArray, as_float32
from burstsharp.estimation.frame_samples import FrameSamples
from burstsharp.estimation.half_sets import split_frames
from burstsharp.estimation.model import BurstModel
from burstsharp.estimation.tile import Tile
from burstsharp.geometry import Box
from burstsharp.imaging.blur import Blur
from burstsharp.imaging.data_term import DataTerm
from burstsharp.imaging.filters import blur_gaussian
from burstsharp.imaging.grid import Grid
from burstsharp.imaging.normal_equations import NormalEquations
from burstsharp.imaging.psf import BlurGeometry, Psf
from burstsharp.imaging.sampling import SampleCoordinates
from burstsharp.optimization.huber import Huber
from burstsharp.optimization.nu_method import solve_map

# Chosen to bound the time: the patch's area in input pixels, and its grid pixels per input pixel.
_MAX_AREA_LR = 64 * 64
_MIN_SCALE, _MAX_SCALE = 2, 4
_HALO_LR = 3  # covers the support of `_PSF`
_SEARCH_STRIDE = 4  # samples; chosen
# A ring correlation is invariant to isotropic blur, so the PSF only sets how fast the assumed spectrum falls.
# A narrow one converges quickly. Tuned, as are the prior and the iteration count.
_PSF = Psf("gaussian", 0.35)
_PRIOR_STRENGTH = 0.002  # relative to the sample weight per input pixel
_CHROMA_WEIGHT = 3.0
_QUADRATIC_THRESHOLD = 1e3  # normalized intensity; no difference reaches it, so the Huber prior is quadratic
_ITERATION_COUNT = 12
_AVERAGE_SIGMA_LR = 0.45
_SUPPORT_SIGMA_LR = 1.5
_FULL_SUPPORT_FRACTION = 0.3  # of a half's weight without outliers; chosen


class PatchEquations(NamedTuple):
    """The data terms of one patch, on a grid of whole scale. Unless it is a mosaic, they hold only luma."""

    box: Box
    """In the reference's display pixels."""
    scale: int
    halves: tuple[DataTerm, DataTerm]
    reference: DataTerm
    """The reference frame alone, which is also part of the first half."""


class PatchEstimates(NamedTuple):
    """The luma of one patch in normalized intensity. Arrays are (scale * box height, scale * box width)."""

    box: Box
    scale: int
    halves: tuple[FloatArray, FloatArray]
    reference: FloatArray
    support: FloatArray
    """From 0 to 1; low where one half has almost no samples."""


class _CroppedSamples(NamedTuple):
    """One frame's samples on a patch, as the arguments of `NormalEquations.accumulate`."""

    coordinates: SampleCoordinates
    values: FloatArray
    weight: FloatArray
    gain: float
    offset: float


def build_patch_equations(model: BurstModel, tile: Tile, search_box: Box) -> PatchEquations | None:
    """Accumulate the most textured patch of `search_box`, which is in the reference's display pixels.

    Returns:
        The equations, or None if one half or the reference has no weight on the patch.
    """
    box = _select_textured_box(tile, search_box)
    scale = int(np.clip(ceil(tile.grid.scale), _MIN_SCALE, _MAX_SCALE))
    patch_tile = copy(tile)
    patch_tile.grid = Grid(
        scale, box[:2], Box(0, 0, scale * box.width, scale * box.height).pad(scale * _HALO_LR)
    )
    blurs = patch_tile.get_blurs(model.replace_psf(_PSF))
    if not model.is_mosaic:
        blurs = {geometry: blur.select_first_channel() for geometry, blur in blurs.items()}
    color_matrix = tile.color_matrix if model.is_mosaic else np.ones((1, 1), np.float32)
    crops = {
        samples.model_index: _crop_samples(
            model, tile, samples, patch_tile.grid, blurs[samples.get_frame(model).blur_geometry]
        )
        for samples in tile.frame_samples
    }
    crops_by_index = {index: crop for index, crop in crops.items() if crop}
    if 0 not in crops_by_index:
        return None
    frame_weights = np.zeros(len(model.frames))
    frame_weights[list(crops_by_index)] = [crop.weight.sum() for crop in crops_by_index.values()]
    half_sets = split_frames(model, frame_weights)
    if half_sets.second.isdisjoint(crops_by_index):
        return None

    def build_data_term(model_indices: frozenset[int]) -> DataTerm:
        groups: dict[BlurGeometry, NormalEquations] = {}
        for index in sorted(model_indices.intersection(crops_by_index)):
            if (geometry := model.frames[index].blur_geometry) not in groups:
                groups[geometry] = NormalEquations.allocate(
                    len(color_matrix), model.is_mosaic, patch_tile.grid.shape
                )
            groups[geometry].accumulate(*crops_by_index[index])
        return DataTerm(
            [(equations, blurs[geometry]) for geometry, equations in groups.items()], color_matrix
        )

    first, second, reference = map(build_data_term, (half_sets.first, half_sets.second, frozenset({0})))
    return PatchEquations(box, scale, (first, second), reference)


def estimate_patch(equations: PatchEquations) -> PatchEstimates:
    """Solve each half and the reference alone."""
    scale = equations.scale
    first, second, reference = (
        solve_linear(data_term, scale) for data_term in (*equations.halves, equations.reference)
    )
    densities = [blur_gaussian(_sum_density(half), _SUPPORT_SIGMA_LR * scale) for half in equations.halves]
    support = np.minimum(*(density / (_FULL_SUPPORT_FRACTION * density.max()) for density in densities))
    return PatchEstimates(
        equations.box, scale, (first, second), reference, _crop_halo(support.clip(0, 1), scale)
    )


def solve_linear(data_term: DataTerm, scale: int) -> FloatArray:
    """Compute the luma of a patch, without its halo, by a fixed number of steps under a quadratic prior."""
    density = _sum_density(data_term)
    prior = Huber(_PRIOR_STRENGTH * float(density.mean()) * scale**2, _QUADRATIC_THRESHOLD, _CHROMA_WEIGHT)
    start = data_term.compute_average_image(_AVERAGE_SIGMA_LR * scale)
    return _crop_halo(solve_map(data_term, prior, np.ones_like(density), start, _ITERATION_COUNT)[0], scale)


def _sum_density(data_term: DataTerm) -> FloatArray:
    """Sum the sample weight on each grid pixel over the groups and the colors."""
    return as_float32(np.sum([equations.density.sum(0) for equations, _ in data_term.groups], 0))


def _crop_halo(plane: FloatArray, scale: int) -> FloatArray:
    """Remove the halo from a plane of a patch's grid."""
    return plane[scale * _HALO_LR : -scale * _HALO_LR, scale * _HALO_LR : -scale * _HALO_LR]


def _select_textured_box(tile: Tile, search_box: Box) -> Box:
    """Select the part of `search_box`, of up to 4096 pixels, in which the estimate has the most texture."""
    side = round(_MAX_AREA_LR**0.5)
    width = min(search_box.width, _MAX_AREA_LR // min(search_box.height, side))
    height = min(search_box.height, _MAX_AREA_LR // width)
    to_grid = tile.grid.from_reference @ np.array([[1, 0, search_box.x], [0, 1, search_box.y], [0, 0, 1]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    luma = as_float32(cv2.warpAffine(np.asarray(tile.estimate[0]), to_grid[:2], search_box[2:], flags=flags))
    sums = cv2.integral(np.abs(luma - blur_gaussian(luma, 1.5)))
    scores = sums[height:, width:] - sums[height:, :-width] - sums[:-height, width:] + sums[:-height, :-width]
    y, x = np.unravel_index(scores.argmax(), scores.shape)
    return Box(search_box.x + int(x), search_box.y + int(y), width, height)


def _crop_samples(
    model: BurstModel, tile: Tile, samples: FrameSamples, grid: Grid, blur: Blur
) -> _CroppedSamples | None:
    """Copy a frame's samples on `grid` to the host, or return None if none of them has weight."""
    to_patch = grid.from_reference @ np.linalg.inv(tile.grid.from_reference)
    height, width = grid.shape

    def get_positions(slices: tuple[slice, slice], margin_hr: int) -> tuple[FloatArray, FloatArray, Array]:
        x, y = (
            as_float32(
                np.asarray(samples.coordinates[axis][slices]) * to_patch[axis, axis] + to_patch[axis, 2]
            )
            for axis in (0, 1)
        )
        return x, y, (np.minimum(x, width - 1 - x) > margin_hr) & (np.minimum(y, height - 1 - y) > margin_hr)

    rows, columns = np.nonzero(get_positions(np.s_[::_SEARCH_STRIDE, ::_SEARCH_STRIDE], 0)[2])
    if not len(rows):
        return None
    source_box = Box.from_points(_SEARCH_STRIDE * np.column_stack([columns, rows])).pad(_SEARCH_STRIDE)
    slices = source_box.intersect(Box(0, 0, samples.shape[1], samples.shape[0])).slices
    x, y, is_inside = get_positions(slices, int(blur.radii.max()))
    # The edge weight and the variation of the precision would imprint the estimate on both halves.
    precision = np.asarray(samples.precision[slices])
    weight = np.asarray(samples.compute_weight()[slices] / samples.edge_weight[slices])
    weight *= is_inside * (precision.mean() / precision)
    if not weight.any():
        return None
    frame, values = samples.get_frame(model), np.asarray(samples.values[slices])
    offset = frame.offset
    if not model.is_mosaic:
        to_luma = np.linalg.inv(tile.color_matrix)[0]
        values, offset = (values @ to_luma)[..., None], offset * float(to_luma.sum())
    coordinates = SampleCoordinates(x, y, np.ascontiguousarray(np.asarray(samples.color_indices[slices])))
    return _CroppedSamples(
        coordinates, np.ascontiguousarray(values, np.float32), as_float32(weight), frame.gain, offset
    )
