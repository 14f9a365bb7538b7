"""Blind estimation of the PSF's width and of the camera's sharpening, by the desktop's PSF network.

The constants of its input are those of `estimation.psf_observation`, with which it was trained.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from burstsharp.estimation.psf_estimation import WINDOW_SIDE_HR
from burstsharp.mobile.graphs import CROP_SIDE_LR
from burstsharp.training.phone import filters
from burstsharp.training.phone.normal_equations import NormalEquations
from burstsharp.training.phone.shipped_networks import load_psf_network

OBSERVATION_SMOOTHNESS = 0.025
"""The `smoothness` with which the network's input must be interpolated."""

_LOCAL_SIGMA_LR, _CONTRAST_SIGMA_LR, _MIN_CONTRAST = 1.2, 2.0, 0.002
# These are tuned.
_SOFT_MINIMUM_TEMPERATURE, _CONFIDENCE_EXPONENT = 0.045, 3
# Too wide a PSF rings at sharp edges, so a smooth scene with a few edges needs a margin.
_LOG_CONTRAST_RANGE, _SIGMA_FACTORS = (-4.5, -3.6), (0.9, 0.98)
_COMPRESSED_SIGMA_FACTOR = 1.08  # The network underestimates the blur of compressed frames.
_SIGMA_RANGE_LR = 0.2, 0.9
# Removing too much sharpening would leave the result softer than the frames.
_SHARPENING_FRACTION, _MAX_SHARPENING_AMOUNT = 0.75, 0.3


class PsfEstimate(NamedTuple):
    """The scalar parameters of a `pixel` PSF."""

    sigma_lr: Tensor
    sharpening_amount: Tensor


def build_observation(luma: Tensor, density: Tensor, reference: NormalEquations) -> tuple[Tensor, Tensor]:
    """Build the network's six input planes, and the logarithm of the local contrast.

    Args:
        luma: The blurred image in normalized intensity, (1, 1, side, side).
        density: That of all frames on the same grid.
        reference: The reference's equations for `luma`.
    """
    scale = filters.get_side(luma) / CROP_SIDE_LR
    residual = reference.build_residual_map()(luma) / (reference.density + 0.1 * reference.density.mean())
    local_density = filters.blur_gaussian(density, _LOCAL_SIGMA_LR)
    detail = luma - filters.resample_gaussian(luma, filters.get_side(luma), _LOCAL_SIGMA_LR)
    contrast = (filters.blur_multiscale(detail * detail, _CONTRAST_SIGMA_LR) + _MIN_CONTRAST**2).sqrt()
    relative_residual = 2 * residual / contrast
    planes = [
        detail / contrast,
        # The inverse hyperbolic sine, which the exporter lacks.
        relative_residual.sign() * (relative_residual.abs() + (relative_residual**2 + 1).sqrt()).log(),
        0.7 * contrast.log() + 2.8,
        2 * luma.clamp(-0.5, 1.5) - 1,
        4 * density / (density + local_density + 1e-6) - 2,
        0.5 * (local_density * scale**2 + 0.05).log() - 0.8,
    ]
    return torch.cat(planes, 1), contrast.log()


def estimate_psf(
    luma: Tensor, density: Tensor, reference: NormalEquations, is_compressed: Tensor
) -> PsfEstimate:
    """Run the network on four windows of the region, and let the sharpest of the confident ones decide.

    The first three arguments are those of `build_observation`. Lossless frames count as not sharpened.
    """
    scale = filters.get_side(luma) / CROP_SIDE_LR
    planes, log_contrast = map(filters.crop_region, build_observation(luma, density, reference))
    ranges = slice(WINDOW_SIDE_HR), slice(-WINDOW_SIDE_HR, None)
    windows = torch.cat([planes[..., rows, columns] for rows in ranges for columns in ranges])
    # The scale, then whether the frames are linear, mosaics, compressed, video and subsampled.
    settings = torch.tensor([scale - 3, 0, 0, 0, 0, 0]) + is_compressed * torch.tensor([0, 0, 0, 1, 0, 1.0])
    log_sigmas, log_sharpenings, log_errors = load_psf_network()(windows, torch.stack([settings] * 4)).T
    log_confidences = (-_CONFIDENCE_EXPONENT * log_errors).log_softmax(0)
    log_terms = log_confidences - log_sigmas / _SOFT_MINIMUM_TEMPERATURE
    sigma_lr = (-_SOFT_MINIMUM_TEMPERATURE * log_terms.logsumexp(0)).exp()
    amount = (log_terms.softmax(0) * log_sharpenings).sum().exp() - 1
    (low, high), (min_factor, max_factor) = _LOG_CONTRAST_RANGE, _SIGMA_FACTORS
    factor = min_factor + (max_factor - min_factor) * ((log_contrast.mean() - low) / (high - low)).clamp(0, 1)
    factor = factor * _COMPRESSED_SIGMA_FACTOR**is_compressed
    return PsfEstimate(
        (factor * sigma_lr).clamp(*_SIGMA_RANGE_LR),
        is_compressed * (_SHARPENING_FRACTION * amount).clamp(0, _MAX_SHARPENING_AMOUNT),
    )
