"""The blur that demosaicing, denoising and lossy coding add to a simulated burst."""

from collections.abc import Sequence

import numpy as np

from burstsharp.arrays import Array
from burstsharp.imaging.psf import SHARPENING_SIGMA_LR

_CANDIDATE_SIGMAS_LR = np.linspace(0, 1, 51)  # chosen
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])  # ITU-R BT.601


def measure_processing_sigma(
    clean_images: Sequence[Array], processed_images: Sequence[Array], sharpening_amount: float
) -> float:
    """Find the sigma, in input pixels, of the Gaussian blur that best explains the processing.

    With X and Y the luma spectra of a clean and a processed frame, G the Gaussian's transfer function and U
    the unsharp mask's, it minimizes the sum of |f|^2 |Y - G U X|^2 over frames and frequencies f. The factor
    |f|^2 whitens the spectrum of a photograph. Noise is uncorrelated with X, so it does not bias the result.

    Args:
        clean_images: The noise-free display values of each frame, (height, width, 1 or 3).
        processed_images: The decoded frames, in the same units.
        sharpening_amount: The amount of the camera's unsharp mask.
    """
    clean, processed = _compute_luma_spectra(clean_images), _compute_luma_spectra(processed_images)
    height, width = clean_images[0].shape[:2]
    squared_frequency = np.fft.fftfreq(height)[:, None] ** 2 + np.fft.rfftfreq(width) ** 2
    exponent = -2 * np.pi**2 * squared_frequency
    unsharp_mask = 1 + sharpening_amount * (1 - np.exp(exponent * SHARPENING_SIGMA_LR**2))
    transfer = unsharp_mask * np.exp(exponent * _CANDIDATE_SIGMAS_LR[:, None, None] ** 2)
    power, cross_power = np.square(np.abs(clean)).sum(0), (processed * clean.conj()).real.sum(0)
    errors = (squared_frequency * transfer * (transfer * power - 2 * cross_power)).sum((1, 2))
    return float(_CANDIDATE_SIGMAS_LR[errors.argmin()])


def _compute_luma_spectra(images: Sequence[Array]) -> Array:
    """Compute the real FFT of each image's zero-mean luma under a Hann window."""
    stack = np.asarray(images)
    luma = stack @ _LUMA_WEIGHTS if stack.shape[-1] == 3 else stack[..., 0]
    window = np.outer(np.hanning(luma.shape[1]), np.hanning(luma.shape[2]))
    return np.fft.rfft2((luma - luma.mean((1, 2), keepdims=True)) * window)
