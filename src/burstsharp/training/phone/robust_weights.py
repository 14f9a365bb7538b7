"""Robust weights from the residuals of all three channels, and the noise against which they are scored.

As in `estimation.robust_weights`, a sample is an outlier where its frame's residuals differ from the
reference's. That keeps the reference's moment even where all the other frames agree on something else.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from burstsharp.mobile.graphs import CROP_SIDE_LR
from burstsharp.training.phone import filters

BLOCK_COUNT = CROP_SIDE_LR // 2
"""The side of the grid of 2x2-pixel blocks on which the residuals are scored."""

# All values are tuned. Variances are in squared fractions of full scale, per solved channel.
_WINDOW_SIGMA_LR = 1.2  # Of the local means.
_MIN_VARIANCE, _DEFAULT_VARIANCE, _MAX_VARIANCE = ((sigma / 255) ** 2 for sigma in (0.5, 1.5, 20))
_MIN_REGISTRATION_SIGMA_LR, _MAX_REGISTRATION_SIGMA_LR = 0.05, 0.2
_REGISTRATION_TOLERANCE = 0.5  # The fraction of the registration variance that counts as noise.
# The size of each statistic, in units of the tolerated variance, that gives an outlier score of 1. Correlated
# noise raises the first, to this multiple of its typical value.
_UNIT_DISAGREEMENT_RANGE, _TYPICAL_DISAGREEMENT_FACTOR, _UNIT_EXCESS_ENERGY = (0.7, 4), 2, 3
_SPREAD_SIGMA_LR, _MAX_SPREAD_SCORE, _INTERPOLATION_SIGMA_LR = 1.5, 10, 0.8
# Of the chroma residual's squared local mean over its local energy: 0.016 for white noise.
_MIN_SUBSAMPLED_CORRELATION = 0.05


class NoiseEstimate(NamedTuple):
    """What the residuals show about the camera. Each field is a scalar."""

    variance: Tensor
    """Of one sample's noise in a solved channel."""
    registration_variance: Tensor
    """The residual on edges beyond the noise, as a squared shift in input pixels."""
    is_compressed: Tensor
    """1 if the chroma noise is correlated, as after 4:2:0 subsampling, or cannot be measured; otherwise 0."""


def compute_robust_weights(
    residuals: Tensor, squared_gradient: Tensor, previous_weights: Tensor, block_positions: Tensor
) -> tuple[Tensor, NoiseEstimate]:
    """Compute each sample's weight 1 / (1 + outlier score^2), which is 1 for the reference, and the noise.

    Args:
        residuals: The samples minus their predictions, in solved channels, (frames, 3, 120, 120).
        squared_gradient: Of the predicted luma, (frames, 1, 120, 120).
        previous_weights: With that shape. They keep known outliers out of the noise estimate.
        block_positions: Each block's position in the reference, (frames, 2, 60, 60).
    """
    means, texture = _compute_local_means(residuals), _compute_local_means(squared_gradient)
    energy = _compute_local_means(filters.compute_squared_norm(residuals)) / 3
    reference = filters.sample_bilinear(torch.cat([means[:1], energy[:1]], 1), block_positions)
    disagreement = filters.compute_squared_norm(means - reference[:, :3]) / 3
    excess_energy = (energy - reference[:, 3:]).relu()

    is_other_frame = (torch.arange(residuals.shape[0]) > 0).float().reshape(-1, 1, 1, 1)
    # Saturated and repeated blocks have no residual, and say nothing about the noise.
    evidence = previous_weights[..., ::2, ::2] * is_other_frame * energy / (energy + 0.1 * _MIN_VARIANCE)
    typical_texture = filters.compute_geometric_mean(texture + _MIN_VARIANCE, evidence, _MIN_VARIANCE)
    flatness = typical_texture / (typical_texture + texture)
    flat_weights, steep_weights = evidence * flatness**2, evidence * (((1 - flatness) ** 2) ** 2) ** 2
    variance = filters.compute_geometric_mean(energy + _MIN_VARIANCE, flat_weights, _DEFAULT_VARIANCE)
    variance = variance.clamp(max=_MAX_VARIANCE)
    squared_shifts = (energy - variance).relu() / (texture + _MIN_VARIANCE) + _MIN_REGISTRATION_SIGMA_LR**2
    registration_variance = filters.compute_geometric_mean(
        squared_shifts, steep_weights, _MIN_REGISTRATION_SIGMA_LR**2
    ).clamp(max=_MAX_REGISTRATION_SIGMA_LR**2)
    chroma_ratios = (means[:, 1:2] ** 2 + 1e-12) / (_compute_local_means(residuals[:, 1:2] ** 2) + 1e-12)
    is_compressed = filters.compute_geometric_mean(chroma_ratios, flat_weights) > _MIN_SUBSAMPLED_CORRELATION

    typical_disagreement = filters.compute_geometric_mean(
        disagreement + 0.1 * _MIN_VARIANCE, flat_weights, _MIN_VARIANCE
    )
    unit_disagreement = (_TYPICAL_DISAGREEMENT_FACTOR * typical_disagreement / variance).clamp(
        *_UNIT_DISAGREEMENT_RANGE
    )
    tolerance = variance + _REGISTRATION_TOLERANCE * registration_variance * texture
    scores = (disagreement / unit_disagreement + excess_energy / _UNIT_EXCESS_ENERGY) / tolerance
    # The score spreads a little, since the border of a mismatch is faint but still wrong.
    spread = filters.blur_gaussian(scores.clamp(max=_MAX_SPREAD_SCORE), _SPREAD_SIGMA_LR)
    block_weights = 1 / (1 + is_other_frame * torch.maximum(scores, spread) ** 2)
    weights = filters.resample_gaussian(block_weights, CROP_SIDE_LR, _INTERPOLATION_SIGMA_LR)
    return weights, NoiseEstimate(variance, registration_variance, is_compressed.float())


def _compute_local_means(planes: Tensor) -> Tensor:
    """Compute the Gaussian-weighted mean of `planes` around each block."""
    return filters.resample_gaussian(planes, BLOCK_COUNT, _WINDOW_SIGMA_LR)
