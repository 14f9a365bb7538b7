"""The hypothesis that alternate lines show the scene at different positions.

Both fields of a tile are low-pass filtered onto the same rows, as images a and b. The null model is b = a,
and the hypothesis is b(p) = a(p + v). Motion gives each tile a displacement v of its own. A bidirectional
scan or a slow pan gives all tiles one, which can be far smaller. Columns are tested on transposed frames, so
"row" means a line of a field here.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import cv2
import numpy as np

from burstsharp.arrays import Array, FloatArray, as_float32
from burstsharp.degradation.probes import (
    TILE_SIDE,
    build_hann_window,
    convert_to_luma,
    extract_tiles,
    select_tile_corners,
)
from burstsharp.frames import Frame
from burstsharp.geometry import Box

# All values are chosen. Lengths are in pixels.
_MAX_TILE_COUNT, _MAX_CANDIDATE_COUNT = 192, 12
_SEARCH_RADIUS, _MIN_COMPARED_SIDE = 24, 8
_LOW_PASS_TAPS = as_float32(np.array([1, 7, 21, 35, 35, 21, 7, 1]) / 64)  # binomial; each parity sums to 1
_COMPARISON_FREQUENCY = 0.5 - 3 / TILE_SIDE  # cycles per row: outside the window's main lobe around 0.5
_BAND_ROW_COUNT = 3  # filtered rows in one term of the shared displacement's significance
# All values are tuned on interlaced and progressive clips.
_MIN_COMB_RATIO = 2.5  # the energy at 0.5 cycles per row over that at the comparison frequency
_MIN_COMB_AMPLITUDE = 0.01  # of the image's standard deviation; a codec's rounding leaves less
_MAX_RESIDUAL_FRACTION = 0.2  # of the null model's squared error
_MIN_DISPLACED_COUNT = 3  # tiles
_MIN_SHIFT_ALONG_ROWS, _MIN_SHIFT_ACROSS_ROWS = 0.12, 0.4  # a codec's blocks mimic up to 0.2 across rows
_MIN_T_SCORE, _MIN_BAND_COUNT = 6.0, 16
_MIN_ORDER_RATIO, _MIN_PROGRESSIVE_RATIO = 1.3, 2.0


class FieldComparison:
    """Compares the two fields of consecutive whole frames, on tiles of their stored `box`."""

    def __init__(self, frames: Sequence[Frame], box: Box, axis: int) -> None:
        """Sample the frames, whose lines alternate along `axis`: 1 (y) for rows, and 0 (x) for columns."""
        if axis == 0:
            frames = [replace(frame, pixels=frame.pixels.swapaxes(0, 1)) for frame in frames]
            box = Box(box.y, box.x, box.height, box.width)
        self._frames, self._corners = frames, select_tile_corners(box, _MAX_TILE_COUNT)
        tiles = extract_tiles(frames, self._corners)
        # An offset of a whole row is a fault of the sensor or the lighting, and not a displacement.
        self._tiles = tiles - tiles.mean(-1, keepdims=True)
        self._min_comb_energy = TILE_SIDE * (_MIN_COMB_AMPLITUDE * float(tiles.std())) ** 2
        self._even, self._odd = _filter_fields(self._tiles)

    @cached_property
    def has_displaced_fields(self) -> bool:
        """Whether a displacement between the fields wins, on a few tiles or on all together."""
        return self._has_shared_displacement() or self._has_displaced_tiles()

    def estimate_first_parity(self) -> int | None:
        """Return 0 if the even rows were recorded first, 1 if the odd ones were, or None if unclear.

        A frame's second field is one field period before the next frame's first. The other pair is three.
        """
        log_ratios = np.log(self._differences[0] / self._differences[1])
        if len(np.unique(np.sign(log_ratios))) != 1 or abs(log_ratios.mean()) < np.log(_MIN_ORDER_RATIO):
            return None
        return int(log_ratios[0] > 0)

    def is_progressive(self) -> bool:
        """Return whether the scene changes between frames, and not between the fields of one frame."""
        if_even_first, if_odd_first, within_frame = self._differences.sum(1)
        has_motion = min(if_even_first, if_odd_first) > _MIN_PROGRESSIVE_RATIO * within_frame
        return bool(has_motion) and not self.has_displaced_fields

    @cached_property
    def _differences(self) -> Array:
        """(3, frames - 1): the squared differences of odd and next even, even and next odd, even and odd."""
        even, odd = self._even, self._odd
        pairs = (odd[:-1], even[1:]), (even[:-1], odd[1:]), (even[:-1], odd[:-1])
        return np.array([np.square(first - second).sum((1, 2, 3), float) + 1e-30 for first, second in pairs])

    def _has_shared_displacement(self) -> bool:
        """Test the regression b - a = v * gradient((a + b) / 2) in each frame, for one v in all its tiles.

        Its significance is the t-score of the correlations in separate bands of rows.
        """
        total, difference = self._even + self._odd, (self._odd - self._even)[..., 1:-1, 1:-1]
        band_starts = np.arange(0, difference.shape[2], _BAND_ROW_COUNT)
        if (band_count := len(band_starts) * len(self._corners)) < _MIN_BAND_COUNT:
            return False

        def sum_bands(first: Array, second: Array) -> Array:
            sums = np.einsum("ftyx,ftyx->fty", first, second).astype(float)
            return np.add.reduceat(sums, band_starts, 2).reshape(len(sums), band_count)

        along = (total[..., 1:-1, 2:] - total[..., 1:-1, :-2]) / 4
        across = (total[..., 2:, 1:-1] - total[..., :-2, 1:-1]) / 8
        difference_energies = sum_bands(difference, difference)
        for gradient, min_displacement in ((along, _MIN_SHIFT_ALONG_ROWS), (across, _MIN_SHIFT_ACROSS_ROWS)):
            products, energies = sum_bands(gradient, difference), sum_bands(gradient, gradient)
            correlations = products / (np.sqrt(energies * difference_energies) + 1e-30)
            is_significant = (
                np.abs(correlations.mean(1)) > _MIN_T_SCORE * correlations.std(1) / band_count**0.5
            )
            is_displaced = is_significant & (np.abs(products.sum(1)) > min_displacement * energies.sum(1))
            # At one sub-pixel phase, fine lines along the rows alias into a displacement across them.
            if is_displaced.sum() >= min(2 if gradient is across else 1, len(is_displaced)):
                return True
        return False

    def _has_displaced_tiles(self) -> bool:
        """Return whether displacements explain several of the tiles with the most combing.

        Combing is a peak of the spectrum at half a cycle per row, where a scene's spectrum is lowest.
        """
        phases = 2 * np.pi * np.arange(TILE_SIDE)
        waves = (
            np.cos(phases / 2),
            np.cos(phases * _COMPARISON_FREQUENCY),
            np.sin(phases * _COMPARISON_FREQUENCY),
        )
        energies = np.square(as_float32(np.array(waves) * build_hann_window(TILE_SIDE)) @ self._tiles).sum(-1)
        excess = energies[..., 0] - _MIN_COMB_RATIO * energies[..., 1:].sum(-1)
        order = np.argsort(-excess, axis=None)[
            : min(_MAX_CANDIDATE_COUNT, np.count_nonzero(excess > self._min_comb_energy))
        ]
        displaced = [
            tile_index
            for frame_index, tile_index in zip(*np.unravel_index(order, excess.shape), strict=True)
            if _compute_residual_fraction(self._frames[frame_index], self._corners[tile_index])
            < _MAX_RESIDUAL_FRACTION
        ]
        # Frames that repeat each other repeat a coincidence too, so one position is not enough.
        return len(displaced) >= _MIN_DISPLACED_COUNT and len(set(displaced)) > 1


def _filter_fields(image: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Low-pass the even and the odd rows of (..., height, width), each onto the rows 3.5 + 2 k."""
    height = image.shape[-2]
    matrix = np.zeros(((height - len(_LOW_PASS_TAPS)) // 2 + 1, height), np.float32)
    for index, row in enumerate(matrix):
        row[2 * index : 2 * index + len(_LOW_PASS_TAPS)] = _LOW_PASS_TAPS
    is_odd = np.arange(height) % 2 == 1
    return (matrix * ~is_odd) @ image, (matrix * is_odd) @ image


def _compute_residual_fraction(frame: Frame, corner: Array) -> float:
    """Fit a displacement between the fields of the tile at `corner`; return its error over the null model's.

    A fine periodic pattern aliases with opposite signs in the two fields, which half its period fits in
    either direction. The null model is therefore the better of no displacement and the opposite one.
    """
    tile = Box(int(corner[0]), int(corner[1]), TILE_SIDE, TILE_SIDE)
    window = tile.pad(_SEARCH_RADIUS).intersect(frame.box)
    even, odd = _filter_fields(convert_to_luma(frame.pixels[window.slices]))
    x, y, *_ = tile.relative_to(window)
    box = Box(x, y // 2, TILE_SIDE, (TILE_SIDE - len(_LOW_PASS_TAPS)) // 2 + 1)
    best_corner = cv2.minMaxLoc(cv2.matchTemplate(even, odd[box.slices], cv2.TM_SQDIFF))[2]
    dx, dy = best_corner[0] - box.x, best_corner[1] - box.y
    # The comparison covers the part of the tile that both displacements keep in the window.
    box = box.intersect(Box(dx, dy, even.shape[1], even.shape[0]))
    if min(box[2:]) < _MIN_COMPARED_SIDE:
        return 1.0
    shifted = (even[box._replace(x=box.x + sign * dx, y=box.y + sign * dy).slices] for sign in (1, 0, -1))
    target, moved, *null_models = (part - part.mean(1, keepdims=True) for part in (odd[box.slices], *shifted))
    # One Lucas-Kanade step finds the sub-pixel part.
    gradients: Array = np.reshape(np.gradient(moved + target), (2, -1)).T
    difference = (target - moved).ravel()
    residual = difference - gradients @ np.linalg.lstsq(gradients, difference)[0]
    null_error = min(float(np.square(target - model).sum()) for model in null_models)
    return float(residual @ residual) / (null_error + 1e-30)
