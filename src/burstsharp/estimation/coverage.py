"""How many frames contribute to each part of a tile, and at which sub-pixel phases."""

from typing import NamedTuple

import cv2
import numpy as np

from burstsharp.arrays import Array, FloatArray, allocate_zeros, as_float32
from burstsharp.estimation.model import BurstModel
from burstsharp.estimation.tile import Tile
from burstsharp.geometry import Box, compute_pixel_size, make_translation, transform_points
from burstsharp.imaging.filters import compute_block_means
from burstsharp.imaging.normal_equations import NormalEquations
from burstsharp.imaging.sampling import SampleCoordinates
from burstsharp.registration.gauss_newton import CELL_SIZE, CELLS_TO_PIXELS
from burstsharp.registration.phase_selection import get_sampling_period

_PADDING_CELLS = 3  # accumulation drops the outermost two, and interpolation reads one more


class FrameContribution(NamedTuple):
    """One frame's part in a tile. Areas are in the reference's pixels."""

    visible_area: float
    weighted_area: float
    """The visible area, weighted by validity and by the robust weights."""
    has_local_motion: bool


class CoverageStatistics(NamedTuple):
    """The summary of one tile's coverage, from which the diagnostics are built."""

    area: int
    """In the reference's pixels."""
    contributions: dict[int, FrameContribution]
    """By model index."""
    phase_spread: float
    """0 if all frames sample the same positions, and near 1 if their phases are uniform along some axis."""


def compute_coverage(model: BurstModel, tile: Tile, box: Box) -> tuple[FloatArray, CoverageStatistics]:
    """Compute the sum of the frames' robust weights on `box`, which is in the reference's display pixels.

    Returns:
        That effective frame count, (box height, box width), and its statistics.
    """
    shape = tuple(side // CELL_SIZE + 2 * _PADDING_CELLS + 1 for side in (box.height, box.width))
    # Cells are accumulated like samples: the density is the coverage, and the rhs sums the phases
    # as unit vectors.
    totals, contributions = NormalEquations.allocate(4, False, (shape[0], shape[1]), tile.estimate), {}
    for samples in tile.frame_samples:
        frame, field = samples.get_frame(model).frame, samples.displacement_field
        to_reference = samples.get_to_reference(model)
        center = transform_points(np.linalg.inv(to_reference), box.center)
        pixel_area = float(np.prod(compute_pixel_size(to_reference, center)))
        weights = compute_block_means(samples.robust_weight * samples.valid_mask, CELL_SIZE) * np.float32(
            pixel_area
        )
        color_indices = allocate_zeros(weights, dtype=np.uint8)
        cells_to_box = make_translation(-box.x, -box.y) @ to_reference @ CELLS_TO_PIXELS
        x, y, _ = SampleCoordinates.from_homography(cells_to_box, weights.shape, color_indices)
        if field is not None:
            x, y = x + field[..., 0], y + field[..., 1]
        lattice_origin = np.mod(frame.origin, np.array(frame.pitch)) * -1 - box[:2]
        lattice = SampleCoordinates.from_homography(
            make_translation(*lattice_origin) @ samples.to_display @ CELLS_TO_PIXELS,
            weights.shape,
            color_indices,
        )
        periods = np.broadcast_to(get_sampling_period(frame), 2)
        angles = [
            (position - unmoved_position) * np.float32(2 * np.pi / period)
            for position, unmoved_position, period in zip((x, y), lattice[:2], periods, strict=True)
        ]
        phase_vectors = np.stack([function(angle) for function in (np.cos, np.sin) for angle in angles], 2)
        cell_x, cell_y = (as_float32(position / CELL_SIZE + _PADDING_CELLS) for position in (x, y))
        totals.accumulate(SampleCoordinates(cell_x, cell_y, color_indices), phase_vectors, weights)
        is_inside = (x >= -0.5) & (y >= -0.5) & (x < box.width - 0.5) & (y < box.height - 0.5)
        visible: Array = is_inside
        if model.is_bracket:  # each frame shows only some of the tones
            visible = is_inside * compute_block_means(as_float32(samples.valid_mask), CELL_SIZE)
        contributions[samples.model_index] = FrameContribution(
            float(visible.sum() * pixel_area) * CELL_SIZE**2,
            float((weights * is_inside).sum()) * CELL_SIZE**2,
            field is not None,
        )
    totals = NormalEquations(*map(np.asarray, totals))
    to_cells = np.array([[1 / CELL_SIZE, 0, _PADDING_CELLS], [0, 1 / CELL_SIZE, _PADDING_CELLS]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    coverage = np.asarray(cv2.warpAffine(totals.density[0], to_cells, box[2:], flags=flags), np.float32)
    resultant_lengths = np.hypot(totals.rhs[:2], totals.rhs[2:]).sum((1, 2)) / (totals.density.sum() + 1e-9)
    return coverage, CoverageStatistics(box.area, contributions, float(1 - resultant_lengths.min()))
