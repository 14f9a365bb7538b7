"""Robust weights: how far each sample is believed, from its residual against the estimate.

Frames cannot be compared directly, since aliasing makes them differ, and aliasing is the signal. Their
residuals can: a sample is an outlier where its frame's residuals differ from the reference's. That holds the
image to the reference even where all the other frames agree on something else, unless the difference is
within the burst's calibrated degradation (see `tolerance`). Under `--merge consensus`, each frame, the
reference too, is scored against the estimate instead.
"""

from typing import Any

import numpy as np

from burstsharp.arrays import Array, FloatArray, allocate_zeros, as_float32
from burstsharp.estimation.frame_samples import MISFIT_BLOCK_SIZE, FrameSamples
from burstsharp.estimation.model import BurstModel
from burstsharp.estimation.tile import Tile
from burstsharp.imaging.compilation import compile_inline, compile_kernel, dispatch_by_device
from burstsharp.imaging.filters import (
    blur_gaussian,
    compute_block_means,
    compute_laplacian,
    resize_bilinear,
    sample_bilinear,
)
from burstsharp.imaging.preview import average_channels
from burstsharp.imaging.sampling import Prediction

# Planes of the residual statistics. One mean residual for each channel follows from `_RESIDUALS` on.
_ENERGY, _GRADIENT, _PRECISION, _RESIDUALS = 0, 1, 2, 3
# All values below are tuned.
_WINDOW_SIGMA_LR = 1.2  # of the local means
_SMOOTHING_TOLERANCE = 0.07  # squared input pixels of excess blur; twice that at full model fidelity
_LOCAL_MOTION_SMOOTHING_FRACTION = 0.15  # of that tolerance, for a frame with a displacement field
_REGISTRATION_SIGMA_FRACTION, _MIN_REGISTRATION_SIGMA_LR = 0.75, 0.05
# The size of each statistic, in units of the tolerated variance, that gives an outlier score of 1.
_UNIT_DISAGREEMENT, _UNIT_EXCESS_ENERGY = 0.7, 3.0
_SPREAD_SIGMA_LR, _MAX_SPREAD_SCORE, _MAX_SCORE = 1.5, 10, 1e4
_SPARSE_SPACING, _NARROW_PSF_SIGMA_LR = 1.5, 0.3  # beyond either, samples leave gaps between them
_COMB_WINDOW_SIGMA_LR, _MIN_COMB_CONTRAST = 0.8, 0.01


class RobustWeightEstimator:
    """Holds the reference's residual statistics on one tile, and scores the other frames against them."""

    def __init__(self, model: BurstModel, tile: Tile, prediction: Prediction, blurred: FloatArray) -> None:
        """Summarize the reference's residuals, and update its `misfit`.

        Args:
            model: The current parameters.
            tile: The tile whose frames will be scored.
            prediction: The estimate at the reference's samples.
            blurred: The estimate under the reference's blur, (channels, grid height, grid width).
        """
        self._model, self._reference, self._block_size = model, tile.reference, tile.profile.weight_block_size
        self._reference_statistics = statistics = self._update_statistics(tile.reference, prediction)
        if model.merge == "consensus":  # an ideal frame, which fits the estimate to within the noise
            statistics[..., _ENERGY], statistics[..., _RESIDUALS:] = 1, 0
        # The reference's gradient is never read, so its plane holds the smoothing tolerance.
        statistics[..., _GRADIENT] = (
            self._compute_smoothing_tolerance(blurred, tile.compute_model_fidelity(model))
            * statistics[..., _PRECISION]
        )
        to_grid = tile.grid.from_reference @ tile.reference.get_to_reference(model)
        self._grid_to_reference = np.linalg.inv(to_grid).astype(np.float32)
        sigma_lr = max(_REGISTRATION_SIGMA_FRACTION * model.registration_sigma_lr, _MIN_REGISTRATION_SIGMA_LR)
        self._registration_variance = np.float32(sigma_lr**2)

    def update_weights(self, samples: FrameSamples, prediction: Prediction) -> None:
        """Set the frame's `robust_weight` to 1 / (1 + outlier_score^2), and update its `misfit`."""
        block_size, statistics = self._block_size, self._update_statistics(samples, prediction)
        scores = np.empty_like(statistics[..., 0])
        # Under local motion, fine stripes in the estimate may be the misregistered samples themselves.
        smoothing_fraction = 1 if samples.displacement_field is None else _LOCAL_MOTION_SMOOTHING_FRACTION
        write_outlier_scores(
            statistics,
            self._reference_statistics,
            samples.coordinates.x,
            samples.coordinates.y,
            block_size,
            self._grid_to_reference / np.float32(block_size),
            self._registration_variance,
            np.float32(smoothing_fraction),
            np.array(self._model.tolerance, np.float32),
            scores,
        )
        if self._has_sampling_gaps(samples):
            scores += compute_block_means(self._compute_comb_score(samples), block_size)
        # The score spreads a little, since the border of a mismatch is faint but still wrong.
        spread = blur_gaussian(
            np.minimum(scores, np.float32(_MAX_SPREAD_SCORE)), _SPREAD_SIGMA_LR / block_size
        )
        weights = 1 / (1 + np.square(np.minimum(np.maximum(scores, spread), np.float32(_MAX_SCORE))))
        height, width = samples.shape
        padded_shape = block_size * len(weights), block_size * weights.shape[1]
        samples.robust_weight = resize_bilinear(weights, padded_shape)[:height, :width].copy()

    def measure_disagreement(self, samples: FrameSamples, prediction: Prediction) -> Array:
        """Measure rows of (texture, outlier score under no tolerance) on a sparse lattice of valid blocks."""
        block_size, statistics = self._block_size, self._update_statistics(samples, prediction)
        scores, zero = np.empty_like(statistics[..., 0]), np.float32(0)
        x, y, _ = samples.coordinates
        to_blocks, no_tolerance = (
            self._grid_to_reference / np.float32(block_size),
            np.array([1, 0, 1], np.float32),
        )
        write_outlier_scores(
            statistics,
            self._reference_statistics,
            x,
            y,
            block_size,
            to_blocks,
            zero,
            zero,
            no_tolerance,
            scores,
        )
        is_valid = (samples.valid_mask[::block_size, ::block_size] & (scores > 0))[::2, ::2]
        return np.stack([statistics[::2, ::2, _GRADIENT], scores[::2, ::2]], 2)[is_valid]

    def _has_sampling_gaps(self, samples: FrameSamples) -> bool:
        """Return whether the samples lie far apart for their PSF, as the lines of an interlaced field do."""
        model = self._model
        spacing = np.max(np.divide(samples.get_frame(model).frame.pitch, model.metadata.pixel_size))
        return not model.is_mosaic and bool(
            spacing > _SPARSE_SPACING or model.psf.sigma < _NARROW_PSF_SIGMA_LR
        )

    def _compute_comb_score(self, samples: FrameSamples) -> FloatArray:
        """Compute (local mean - the reference's)^2 / (local variance + noise variance), (height, width).

        Where a frame's samples lie between the reference's, the estimate could fit both with a comb pattern,
        and the residuals would show nothing.
        """
        statistics = []
        for source in (samples, self._reference):
            frame = source.get_frame(self._model)
            values = (source.values - np.float32(frame.offset)) / np.float32(frame.gain)
            mean = blur_gaussian(values, _COMB_WINDOW_SIGMA_LR)
            variance = blur_gaussian(np.square(values), _COMB_WINDOW_SIGMA_LR) - np.square(mean)
            statistics.append(np.dstack([mean, average_channels(variance)]))
        matrix = self._grid_to_reference
        x, y = (matrix[axis, axis] * samples.coordinates[axis] + matrix[axis, 2] for axis in range(2))
        frame_statistics, reference_statistics = statistics[0], sample_bilinear(statistics[1], x, y)
        squared_difference = average_channels(np.square(frame_statistics - reference_statistics)[..., :-1])
        mean_variance = 0.5 * (frame_statistics + reference_statistics)[..., -1]
        return as_float32(
            squared_difference / (mean_variance + 1 / samples.precision + _MIN_COMB_CONTRAST**2)
        )

    def _compute_smoothing_tolerance(self, blurred: FloatArray, model_fidelity: float) -> FloatArray:
        """Compute the squared residual that a slightly too smooth estimate leaves, on the reference's blocks.

        It is the local mean of (tolerance * Laplacian)^2. The prior flattens stripes that are finer than the
        pixels. If that lowered the weights, it would flatten them further, until they were gone.
        """
        scale, coordinates = self._reference.grid.scale, self._reference.coordinates
        energy = blur_gaussian(np.square(compute_laplacian(blurred.mean(0))), _WINDOW_SIGMA_LR * scale)
        block_energy = compute_block_means(
            sample_bilinear(energy, coordinates.x, coordinates.y), self._block_size
        )
        return block_energy * np.float32(_SMOOTHING_TOLERANCE * (1 + model_fidelity) * scale**2) ** 2

    def _update_statistics(self, samples: FrameSamples, prediction: Prediction) -> FloatArray:
        """Compute the local means of `accumulate_residual_statistics`, and store the frame's `misfit`."""
        frame, block_size = samples.get_frame(self._model), self._block_size
        row_count, column_count = (-(-side // block_size) for side in samples.shape)
        plane_count = _RESIDUALS + self._model.metadata.channels
        block_means = allocate_zeros(samples.values, (row_count, column_count, plane_count))
        gain, offset, scale = np.array([frame.gain, frame.offset, samples.grid.scale], np.float32)
        precision = samples.precision * samples.valid_mask
        accumulate_residual_statistics(
            *prediction,
            samples.values,
            samples.color_indices,
            precision,
            gain,
            offset,
            scale,
            block_size,
            block_means,
        )
        # Averaging a block already contributes (block_size^2 - 1) / 12 to the window's variance.
        window_sigma = (_WINDOW_SIGMA_LR**2 - (block_size**2 - 1) / 12) ** 0.5 / block_size
        means = blur_gaussian(block_means, window_sigma)
        samples.misfit = compute_block_means(means[..., _ENERGY].copy(), MISFIT_BLOCK_SIZE // block_size)
        return means


@dispatch_by_device
@compile_kernel
def accumulate_residual_statistics(
    predicted: FloatArray,
    gradient_x: FloatArray,
    gradient_y: FloatArray,
    values: FloatArray,
    color_indices: Array,
    precision: FloatArray,
    gain: np.float32,
    offset: np.float32,
    scale: np.float32,
    block_size: int,
    out: FloatArray,
) -> None:
    """Add the block means of the residual statistics to `out`, (block rows, block columns, 3 + channels).

    With r = values - gain * predicted - offset, the planes are: precision * mean(r^2); precision *
    mean(|gain * scale * gradient|^2); precision * gain^2; and r / gain for each color. Samples of zero
    precision are skipped. `block_size` is 1 or 2.
    """
    height, width, depth = values.shape
    plane_count, shift = np.uint64(out.shape[2]), np.uint64(block_size - 1)
    fraction = np.float32(1 / block_size**2)
    residual_factor, gradient_factor = fraction / gain, (gain * scale) ** 2
    for i in range(height):
        out_row, value_row = out[i // block_size].reshape(-1), values[i].reshape(-1)
        predicted_row = predicted[i].reshape(-1)
        dx_row, dy_row = gradient_x[i].reshape(-1), gradient_y[i].reshape(-1)
        for j in range(np.uint64(width)):
            if precision[i, j] == 0:
                continue
            energy = squared_gradient = np.float32(0)
            source, target = j * np.uint64(depth), (j >> shift) * plane_count
            residual_target = target + np.uint64(_RESIDUALS + color_indices[i, j])
            for c in range(np.uint64(depth)):
                residual = value_row[source + c] - gain * predicted_row[source + c] - offset
                energy += residual * residual
                squared_gradient += dx_row[source + c] ** 2 + dy_row[source + c] ** 2
                out_row[residual_target + c] += residual * residual_factor
            weight = precision[i, j] * (fraction / np.float32(depth))
            out_row[target + np.uint64(_ENERGY)] += weight * energy
            out_row[target + np.uint64(_GRADIENT)] += weight * squared_gradient * gradient_factor
            out_row[target + np.uint64(_PRECISION)] += precision[i, j] * (fraction * gain * gain)


@dispatch_by_device
@compile_kernel
def write_outlier_scores(
    statistics: FloatArray,
    reference_statistics: FloatArray,
    xs: FloatArray,
    ys: FloatArray,
    block_size: int,
    grid_to_reference: FloatArray,
    registration_variance: np.float32,
    smoothing_fraction: np.float32,
    degradation: FloatArray,
    out: FloatArray,
) -> None:
    """Write `compute_outlier_score` for each block of a frame to `out`, (block rows, block columns).

    The reference's statistics are interpolated bilinearly at each block's first sample (`xs`, `ys`, in grid
    pixels), which `grid_to_reference` maps to the reference's blocks. The tolerance is the larger of what
    registration error and smoothing explain, and of `degradation`, which holds a `DegradationTolerance`.
    """
    height, width, plane_count = reference_statistics.shape
    reference, zero, one = np.empty(plane_count, np.float32), np.float32(0), np.float32(1)
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            x = grid_to_reference[0, 0] * xs[i * block_size, j * block_size] + grid_to_reference[0, 2]
            y = grid_to_reference[1, 1] * ys[i * block_size, j * block_size] + grid_to_reference[1, 2]
            x, y = min(max(x, zero), np.float32(width - 1)), min(max(y, zero), np.float32(height - 1))
            left, top = int(x), int(y)
            right, bottom = min(left + 1, width - 1), min(top + 1, height - 1)
            fx, fy = x - np.float32(left), y - np.float32(top)
            for p in range(plane_count):
                upper = (one - fx) * reference_statistics[top, left, p] + fx * reference_statistics[
                    top, right, p
                ]
                lower = (one - fx) * reference_statistics[bottom, left, p] + fx * reference_statistics[
                    bottom, right, p
                ]
                reference[p] = (one - fy) * upper + fy * lower
            disagreement = zero
            for p in range(_RESIDUALS, plane_count):
                disagreement += (statistics[i, j, p] - reference[p]) ** 2
            excess_energy = max(statistics[i, j, _ENERGY] - reference[_ENERGY], zero)
            tolerance = (
                registration_variance * statistics[i, j, _GRADIENT]
                + smoothing_fraction * reference[_GRADIENT]
            )
            texture = statistics[i, j, _GRADIENT]
            tolerance = max(
                tolerance, degradation[0] + degradation[1] * texture / (texture + degradation[2]) - one
            )
            disagreement /= np.float32(plane_count - _RESIDUALS)
            out[i, j] = compute_outlier_score(
                disagreement, statistics[i, j, _PRECISION], reference[_PRECISION], excess_energy, tolerance
            )


@compile_inline
def compute_outlier_score(
    disagreement: Any, precision: Any, reference_precision: Any, excess_energy: Any, tolerance: Any
) -> Any:
    """Compute (disagreement * harmonic mean of the precisions / 0.7 + excess_energy / 3) / (1 + tolerance).

    Args:
        disagreement: The squared difference between the frame's and the reference's local mean residuals.
        precision: The frame's reciprocal noise variance.
        reference_precision: The reference's. Where it is 0, so is the harmonic mean.
        excess_energy: The frame's mean squared residual beyond the reference's, in noise variances.
        tolerance: The squared residual that registration error and smoothing explain, in noise variances.
    """
    shared_precision = 2 * precision * reference_precision / (precision + reference_precision + 1e-20)
    return (disagreement * shared_precision / _UNIT_DISAGREEMENT + excess_energy / _UNIT_EXCESS_ENERGY) / (
        1 + tolerance
    )
