"""Reconstruction of the registered samples at 4x: the luma in full, and the chroma at 2x along its edges."""

import torch
from torch import Tensor
from torch.nn import functional

from burstsharp.imaging.psf import SHARPENING_SIGMA_LR
from burstsharp.mobile.graphs import CROP_SIDE_LR, SCALE
from burstsharp.training.phone import filters
from burstsharp.training.phone.learned_prior import apply_learned_prior
from burstsharp.training.phone.normal_equations import NormalEquations, accumulate_samples
from burstsharp.training.phone.psf_estimation import PsfEstimate
from burstsharp.training.phone.registration import INTERPOLATION_SCALE, Samples
from burstsharp.training.phone.robust_weights import NoiseEstimate
from burstsharp.training.phone.solver import Blur, SmoothHuber, compute_forward_differences, solve_map

# All values are tuned.
_LUMA_ITERATION_COUNT, _CHROMA_ITERATION_COUNT, _UNSHARPENING_ITERATION_COUNT = 17, 10, 2
_LUMA_RADIUS_HR, _CHROMA_RADIUS_HR = 9, 6  # The PSF's truncation.
# For a typical gradient g per input pixel, the luma prior's threshold is 0.6 g, and its strength is
# 0.5 * noise variance / g^2.
_THRESHOLD_FACTOR, _STRENGTH_FACTOR = 0.6, 0.5
_GRADIENT_SIGMA_LR, _MIN_GRADIENT = 0.5, 4e-4
_CHROMA_CONTRAST = 0.25  # The size of the chroma's differences relative to the luma's.
# Compressed frames share errors that their residuals do not show, most of all in the chroma.
_CHROMA_STRENGTH_FACTOR, _COMPRESSED_LUMA_FACTOR, _COMPRESSED_CHROMA_FACTOR = 16, 2, 4
_SUBSAMPLING_SIGMA_LR = 0.8  # The further blur of 4:2:0 chroma.


def reconstruct_image(
    samples: Samples, equations: NormalEquations, blurred: Tensor, psf: PsfEstimate, noise: NoiseEstimate
) -> Tensor:
    """Estimate the image in solved channels, (1, 3, 480, 480). All intensities are normalized.

    Args:
        samples: The registered crops.
        equations: Their normal equations at `INTERPOLATION_SCALE`.
        blurred: Their linear interpolation on that grid, which is the initial estimate.
        psf: The camera's blur.
        noise: Its noise.
    """
    dx, dy = filters.compute_gradients(
        filters.resample_gaussian(blurred[:, :1], CROP_SIDE_LR, _GRADIENT_SIGMA_LR)
    )
    typical_gradient = (dx * dx + dy * dy).sqrt().mean() + _MIN_GRADIENT
    strength = _STRENGTH_FACTOR * noise.variance / typical_gradient**2
    strength = strength * _COMPRESSED_LUMA_FACTOR**noise.is_compressed
    prior = SmoothHuber(strength, _THRESHOLD_FACTOR * typical_gradient)

    values = _remove_sharpening(samples.values[:, :1], psf.sharpening_amount)
    luma_equations = accumulate_samples(values, samples.positions, samples.weights, SCALE)
    blur = Blur.from_sigma(psf.sigma_lr, SCALE, _LUMA_RADIUS_HR)
    luma = solve_map(luma_equations, blur, prior, _upsample_images(blurred[:, :1]), _LUMA_ITERATION_COUNT)
    luma = apply_learned_prior(luma_equations, blur, luma, psf.sigma_lr, noise)

    step = SCALE // INTERPOLATION_SCALE
    dx, dy = compute_forward_differences(_CHROMA_CONTRAST * functional.avg_pool2d(luma, step))
    chroma_prior = SmoothHuber(
        strength=prior.strength * _CHROMA_STRENGTH_FACTOR * _COMPRESSED_CHROMA_FACTOR**noise.is_compressed,
        threshold=prior.threshold * step * _CHROMA_CONTRAST,
        guide=dx * dx + dy * dy,
    )
    chroma_sigma_lr = (psf.sigma_lr**2 + noise.is_compressed * _SUBSAMPLING_SIGMA_LR**2).sqrt()
    chroma = solve_map(
        equations.select_channels(slice(1, 3)),
        Blur.from_sigma(chroma_sigma_lr, INTERPOLATION_SCALE, _CHROMA_RADIUS_HR),
        chroma_prior,
        blurred[:, 1:],
        _CHROMA_ITERATION_COUNT,
    )
    return torch.cat([luma, _upsample_images(chroma)], 1)


def _remove_sharpening(sharpened: Tensor, amount: Tensor) -> Tensor:
    """Invert the unsharp mask y = x + amount * (x - G x) iteratively, so that the PSF stays separable."""
    values = sharpened
    for _ in range(_UNSHARPENING_ITERATION_COUNT):
        low_pass = filters.resample_gaussian(values, CROP_SIDE_LR, SHARPENING_SIGMA_LR)
        values = (sharpened + amount * low_pass) / (1 + amount)
    return values


def _upsample_images(images: Tensor) -> Tensor:
    """Resize `images` bicubically from `INTERPOLATION_SCALE` to the output's scale."""
    return filters.upsample_bicubic(images, SCALE // INTERPOLATION_SCALE)
