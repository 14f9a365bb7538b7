"""Each frame of a tile as a low-pass image on one common grid, for comparisons between frames.

The low-pass filter has the same centroid and variance at every sub-pixel phase. So an undersampled star looks
alike in all frames, although its brightest sample does not.
"""

from typing import NamedTuple

import numpy as np

from burstsharp.arrays import Array, FloatArray, as_float32
from burstsharp.estimation.frame_samples import FrameSamples
from burstsharp.estimation.model import BurstModel
from burstsharp.estimation.tile import Tile
from burstsharp.imaging.compilation import compile_inline, compile_kernel
from burstsharp.imaging.filters import blur_gaussian
from burstsharp.imaging.sampling import SampleCoordinates

SMOOTH_SIGMA_LR = 1.6
"""The filter that makes a star's image depend on its flux, and hardly on its width; chosen."""
SMOOTH_STRIDE_LR = 2
"""The spacing at which that filter's output is sampled."""

_SPLINE_VARIANCE_LR = 0.25  # squared input pixels, of the quadratic B-spline that spreads a sample
_BORDER_LR = 2  # keeps the spline of a sample on the tile's edge inside the grid
_MIN_COVERAGE = 0.5  # of a frame's typical density; less counts as no data; chosen


class AlignedImages(NamedTuple):
    """All frames of a tile. Each array is (frames, channels, height, width)."""

    images: FloatArray
    """Normalized intensities at the reference's exposure; NaN where the frame has no data."""
    density: FloatArray
    """The samples that count, per input pixel."""
    coverage: FloatArray
    """`density` relative to that of a frame with no invalid or rejected sample."""


def get_coarse_coordinates(samples: FrameSamples) -> SampleCoordinates:
    """Return the samples' positions on the grid of `align_frames` at a stride of 1."""
    x, y, color_index = samples.coordinates
    scale = np.float32(samples.grid.scale)
    return SampleCoordinates(x / scale + _BORDER_LR, y / scale + _BORDER_LR, color_index)


def match_exposure(model: BurstModel, samples: FrameSamples) -> FloatArray:
    """Compute (values - offset) / gain: the samples at the reference's exposure."""
    frame = samples.get_frame(model)
    return (samples.values - np.float32(frame.offset)) / np.float32(frame.gain)


def align_frames(model: BurstModel, tile: Tile, sigma_lr: float, stride_lr: int = 1) -> AlignedImages:
    """Compute each frame's weighted mean under a kernel of `sigma_lr`, at every `stride_lr` input pixels.

    Samples with a base weight or a robust weight of 0 are left out. The coordinates must be current.
    """
    shape = [int(side / tile.grid.scale) + 2 * _BORDER_LR + 1 for side in tile.grid.shape]
    blur_sigma = max(sigma_lr**2 - _SPLINE_VARIANCE_LR, 0) ** 0.5
    images, densities, coverages = [], [], []
    for samples in tile.frame_samples:
        sums = np.zeros((2, model.metadata.channels, *shape), np.float32)
        is_used = (samples.base_weight > 0) & (samples.robust_weight > 0)
        _accumulate_splines(*get_coarse_coordinates(samples), match_exposure(model, samples), is_used, *sums)
        total, density = (
            np.stack([blur_gaussian(plane, blur_sigma)[::stride_lr, ::stride_lr] for plane in planes])
            for planes in sums
        )
        coverage = density / _compute_full_density(model, samples)
        images.append(np.where(coverage > _MIN_COVERAGE, total / (density + np.float32(1e-12)), np.nan))
        densities.append(density)
        coverages.append(coverage)
    return AlignedImages(np.stack(images), np.stack(densities), np.stack(coverages))


def _compute_full_density(model: BurstModel, samples: FrameSamples) -> FloatArray:
    """Compute a frame's samples of each color per reference pixel, broadcastable to (channels, 1, 1)."""
    pattern = samples.get_frame(model).frame.cfa_pattern
    fractions = np.ones(1) if pattern is None else np.bincount(pattern.ravel()) / pattern.size
    to_reference = samples.get_to_reference(model)
    center = np.array([samples.shape[1] / 2, samples.shape[0] / 2, 1])
    pixel_area = abs(np.linalg.det(to_reference) / (to_reference[2] @ center) ** 3)
    return as_float32(fractions[:, None, None] / pixel_area)


@compile_inline
def _compute_spline_weights(offset: float) -> tuple[float, float, float]:
    """Return the quadratic B-spline's three weights for an `offset` from the middle one, in [-0.5, 0.5]."""
    return 0.5 * (0.5 - offset) ** 2, 0.75 - offset**2, 0.5 * (0.5 + offset) ** 2


@compile_kernel
def _accumulate_splines(
    sample_x: FloatArray,
    sample_y: FloatArray,
    color_index: Array,
    values: FloatArray,
    is_used: Array,
    total: FloatArray,
    density: FloatArray,
) -> None:
    """Spread each used sample over 3x3 pixels of `total`, and a 1 over those of `density`."""
    height, width = total.shape[1:]
    for i in range(sample_x.shape[0]):
        for j in range(sample_x.shape[1]):
            x, y = sample_x[i, j], sample_y[i, j]
            if not (is_used[i, j] and 1 <= x < width - 2 and 1 <= y < height - 2):
                continue
            column, row = int(x + 0.5), int(y + 0.5)
            weights_x, weights_y = _compute_spline_weights(x - column), _compute_spline_weights(y - row)
            for channel in range(values.shape[2]):
                plane, value = color_index[i, j] + channel, values[i, j, channel]
                for dy in range(3):
                    for dx in range(3):
                        weight = weights_y[dy] * weights_x[dx]
                        total[plane, row + dy - 1, column + dx - 1] += weight * value
                        density[plane, row + dy - 1, column + dx - 1] += weight
