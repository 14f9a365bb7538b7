"""The PSFs of images that software downscaled, whose kernels have negative lobes."""

from functools import cache
from itertools import product

import numpy as np

from burstsharp.arrays import Array
from burstsharp.imaging.psf import SHARPENING_SIGMA_LR, Psf

RESAMPLING_KERNELS = "catmull-rom", "sharp-cubic", "lanczos"
_SPACING_LR = 0.25  # of the kernel's samples; chosen
_CUBIC_SLOPES = {"catmull-rom": -0.5, "sharp-cubic": -0.75}  # Keys's parameter a
_LANCZOS_LOBE_COUNT = 3


@cache
def build_resampling_psfs(kernel_name: str) -> tuple[Psf, Psf]:
    """Build a kernel's exact PSF, and the sharpened Gaussian-like one that the solver can estimate for it.

    The second minimizes the squared difference of the frequency responses up to one cycle per pixel.
    """
    radius = 2 if kernel_name in _CUBIC_SLOPES else _LANCZOS_LOBE_COUNT
    offsets = np.arange(-radius, radius + _SPACING_LR / 2, _SPACING_LR)
    taps = _evaluate_kernel(kernel_name, np.abs(offsets))
    frequencies = np.linspace(0, 1, 21)
    response = np.cos(2 * np.pi * frequencies[:, None] * offsets) @ taps / taps.sum()
    exponent = -2 * (np.pi * frequencies) ** 2

    def compute_misfit(parameters: tuple[float, float]) -> float:
        sigma, amount = parameters
        fitted = np.exp(exponent * sigma**2) * (1 + amount * (1 - np.exp(exponent * SHARPENING_SIGMA_LR**2)))
        return float(np.square(fitted - response).sum())

    sigma, amount = min(product(np.linspace(0.3, 0.6, 31), np.linspace(0, 1, 21)), key=compute_misfit)
    return (
        Psf("measured", _SPACING_LR, np.outer(taps, taps)),
        Psf("pixel", float(sigma), sharpening_amount=float(amount)),
    )


def _evaluate_kernel(kernel_name: str, distances: Array) -> Array:
    """Evaluate an interpolation kernel at `distances`, in pixels, within its support."""
    if kernel_name not in _CUBIC_SLOPES:
        return np.asarray(np.sinc(distances) * np.sinc(distances / _LANCZOS_LOBE_COUNT))
    slope = _CUBIC_SLOPES[kernel_name]
    inner = (slope + 2) * distances**3 - (slope + 3) * distances**2 + 1
    return np.asarray(np.where(distances <= 1, inner, slope * (distances - 1) * (distances - 2) ** 2))
