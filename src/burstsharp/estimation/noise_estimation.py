"""Estimation of the noise and of the registration error from the residuals."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from burstsharp.arrays import Array, FloatArray
from burstsharp.estimation.frame_samples import FrameSamples
from burstsharp.estimation.model import BurstModel
from burstsharp.imaging.filters import compute_block_means
from burstsharp.imaging.noise import NoiseModel, fit_noise_model
from burstsharp.imaging.sampling import Prediction
from burstsharp.registration.gauss_newton import CELL_SIZE, compute_cell_moments

# All values are tuned.
_FLAT_CELL_QUANTILE, _STEEP_CELL_QUANTILE = 0.4, 0.85  # of the squared gradient
_VARIANCE_QUANTILE, _VARIANCE_QUANTILE_BIAS = 0.4, 1.1  # that quantile times the bias estimates the mean
_MIN_VARIANCE_FRACTION = 0.05  # of the minimum noise; below it, a cell is blank or saturated
_MIN_CELL_COUNT = 8
_MAX_NOISE_FACTOR = 4  # a noisier cell says little about the frames that decide the image
_MAX_REGISTRATION_SIGMA_LR = 0.2  # a worse fit is a mismatch, which must not raise its own tolerance


def measure_cell_residuals(model: BurstModel, samples: FrameSamples, prediction: Prediction) -> Array:
    """Measure each fully valid cell inside the region.

    Returns:
        (cells, 3): the mean predicted intensity, the mean squared residual that is attributed to noise, and
        the mean squared gradient per input pixel.
    """
    frame, valid, depth = (
        samples.get_frame(model),
        samples.valid_mask.astype(np.float32),
        samples.values.shape[2],
    )
    moments = channel_moments = samples.compute_moments(model, prediction, valid)
    if depth > 1:
        *planes, values = (
            np.ascontiguousarray(part[..., depth // 2, None]) for part in (*prediction, samples.values)
        )
        channel_moments = compute_cell_moments(
            Prediction(*planes), values, valid, frame.gain, frame.offset, 1
        )
    is_selected = samples.get_roi_cell_mask(model) & (channel_moments[..., 3, 3] > CELL_SIZE**2 - 0.5)
    means = moments[is_selected] / (CELL_SIZE**2 * depth)
    noise_fraction = _compute_noise_fraction(channel_moments[is_selected] / CELL_SIZE**2)
    variances = means[:, 4, 4] * np.minimum(2 * noise_fraction, 1)
    rows = np.stack([means[:, 2, 3], variances, means[:, 0, 0] + means[:, 1, 1]], 1)
    if isinstance(samples.noise_factor, float):
        return rows
    factors = compute_block_means(samples.noise_factor, CELL_SIZE)[is_selected]
    rows[:, 1:] /= factors[:, None]
    return rows[factors < _MAX_NOISE_FACTOR]


def _compute_noise_fraction(mean_moments: Array) -> FloatArray:
    """Compute 1 - max(correlation(residual, prediction), 0)^2 for each cell, from (cells, 5, 5) moments.

    A residual that follows the estimate's texture is contrast that the prior removed. Counted as noise, it
    would strengthen the prior further, until fine stripes were gone.
    """
    texture_variance = np.abs(mean_moments[:, 2, 2] - mean_moments[:, 2, 3] ** 2) + 1e-7
    covariance = np.maximum(mean_moments[:, 2, 4] - mean_moments[:, 2, 3] * mean_moments[:, 3, 4], 0)
    return np.asarray(np.abs(1 - covariance**2 / (texture_variance * mean_moments[:, 4, 4] + 1e-20)))


def estimate_noise(model: BurstModel, cell_residuals: Sequence[Array]) -> BurstModel:
    """Fit the noise to the flattest cells, and `registration_sigma_lr` to the excess on the steepest.

    registration_sigma_lr^2 = median((squared residual - noise variance) / squared gradient).

    Args:
        model: The current parameters.
        cell_residuals: The outputs of `measure_cell_residuals`, for all frames and tiles.

    Returns:
        The model with both estimates, or unchanged if there is one frame or too few noisy cells.
    """
    frame_count, min_noise = len(model.frames), model.min_noise
    level, variance, squared_gradient = np.concatenate(cell_residuals).T
    is_noisy = variance > _MIN_VARIANCE_FRACTION * min_noise.compute_variance(level)
    if frame_count < 2 or is_noisy.sum() < _MIN_CELL_COUNT:
        return model
    level, squared_gradient = level[is_noisy], squared_gradient[is_noisy]
    variance = variance[is_noisy] * frame_count / (frame_count - 1)  # the estimate absorbs 1 / K of the noise
    steepness = squared_gradient / model.noise.compute_variance(level)
    is_flat = steepness <= np.quantile(steepness, _FLAT_CELL_QUANTILE)
    fitted = fit_noise_model(level[is_flat], variance[is_flat], model.metadata.linear, _VARIANCE_QUANTILE)
    fitted = fitted.scale_variance(_VARIANCE_QUANTILE_BIAS)
    noise = NoiseModel(max(fitted.shot, min_noise.shot), max(fitted.read, min_noise.read))
    is_steep = squared_gradient >= np.quantile(squared_gradient, _STEEP_CELL_QUANTILE)
    squared_shifts = (variance - noise.compute_variance(level))[is_steep] / (
        squared_gradient[is_steep] + 1e-20
    )
    sigma_lr = min(float(np.sqrt(max(np.median(squared_shifts), 0))), _MAX_REGISTRATION_SIGMA_LR)
    return replace(model, noise=noise, registration_sigma_lr=sigma_lr)
