"""The input of the PSF network: a de-aliased image that the camera's PSF still blurs.

Blur commutes with translation, so the frames alone cannot separate the PSF from a smooth scene. Most scenes
contain some step edges, however, and those show the PSF's width and the camera's sharpening. The shipped
network was trained with the constants of this module.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from burstsharp.arrays import FloatArray, as_float32
from burstsharp.frames import BurstMetadata
from burstsharp.imaging.blur import Blur
from burstsharp.imaging.color import apply_color_matrix, build_color_matrix
from burstsharp.imaging.data_term import DataTerm
from burstsharp.imaging.filters import blur_gaussian
from burstsharp.imaging.normal_equations import NormalEquations, compute_residual
from burstsharp.imaging.psf import BlurGeometry, Psf, compute_grid_taps
from burstsharp.imaging.sampling import SampleCoordinates
from burstsharp.optimization.huber import Huber
from burstsharp.optimization.nu_method import solve_map

SCALE_RANGE = 2.0, 4.0
"""The grid pixels per input pixel of an observation."""

_INTERPOLATION_PSF = Psf("gaussian", 0.18)  # narrower than a camera's, so that the image is free to be sharp
_ITERATION_COUNT, _AVERAGE_SIGMA_LR = 8, 0.35
_SMOOTHNESS, _CHROMA_WEIGHT = 0.025, 4.0  # of a quadratic prior, relative to the mean density
_LOCAL_SIGMA_LR, _CONTRAST_SIGMA_LR = 1.2, 2.0
_LOG_CONTRAST_GAIN, _LOG_CONTRAST_OFFSET = 0.7, 2.8
_BAND_SIGMAS_LR = 0.5, 3.0
_MIN_CONTRAST = 0.002  # normalized intensity


class WeightedSamples(NamedTuple):
    """One frame's samples on the grid of an observation."""

    coordinates: SampleCoordinates
    values: FloatArray
    """Normalized intensities at the reference's exposure, (height, width, depth)."""
    weight: FloatArray
    """From 0 to 1, (height, width)."""


class PsfObservation(NamedTuple):
    """The inputs of the PSF network, without a batch axis."""

    planes: FloatArray
    """(6, height, width): the luma's detail and the first frame's residual, each over the local contrast; the
    logarithm of that contrast; the luma; the relative density; and the logarithm of the coverage."""
    settings: FloatArray
    """(6,): scale - 3, and whether the frames are linear, mosaics, compressed, video and subsampled."""

    @property
    def scale(self) -> float:
        """Grid pixels per input pixel."""
        return float(self.settings[0]) + 3

    @property
    def peakedness(self) -> float:
        """mean(d^4)^(1/4) / mean(|d|) of the band-pass luma d: 1.23 for a sinusoid, 1.65 for noise."""
        fine, coarse = (blur_gaussian(self.planes[3], sigma * self.scale) for sigma in _BAND_SIGMAS_LR)
        border = int(min(2 * _BAND_SIGMAS_LR[1] * self.scale, min(fine.shape) / 4))
        band = np.abs(fine - coarse)[border:-border, border:-border].astype(float) + 1e-12
        return float(np.mean(band**4) ** 0.25 / band.mean())

    @property
    def mean_log_contrast(self) -> float:
        """The mean logarithm of the local contrast, in normalized intensity: low for a smooth scene."""
        return (float(self.planes[2].mean()) - _LOG_CONTRAST_OFFSET) / _LOG_CONTRAST_GAIN


def build_psf_observation(
    frames: Sequence[WeightedSamples],
    shape: tuple[int, int],
    scale: float,
    metadata: BurstMetadata,
    is_mosaic: bool,
) -> PsfObservation:
    """Fit an image of `shape` to `frames`, at `scale` grid pixels per input pixel, and encode it.

    Motion errors blur that image but not a single frame, so the first frame's residual tells them apart.
    """
    first, equations = (NormalEquations.allocate(metadata.channels, is_mosaic, shape) for _ in range(2))
    first.accumulate(*frames[0])
    for frame in frames:
        equations.accumulate(*frame)
    blur, color_matrix = _build_blur(scale, metadata.channels), build_color_matrix(metadata)
    data_term = DataTerm([(equations, blur)], color_matrix)
    strength = _SMOOTHNESS * float(equations.density.mean() * np.square(color_matrix[:, 0]).sum()) + 1e-9
    image = blur(
        solve_map(
            data_term,
            Huber(strength, 1e3, _CHROMA_WEIGHT if metadata.rgb else 1),
            np.ones(shape, np.float32),
            data_term.compute_average_image(_AVERAGE_SIGMA_LR * scale),
            _ITERATION_COUNT,
        )
    )
    residuals = compute_residual(first, apply_color_matrix(color_matrix, image))
    if metadata.rgb:
        luma, residual = image[0], (residuals / color_matrix[:, :1, None]).mean(0)
    else:
        luma, residual = image.mean(0), residuals.mean(0)
    first_density, density = first.density.mean(0), equations.density.mean(0)
    residual /= first_density + 0.1 * first_density.mean() + 1e-9
    local_density = blur_gaussian(density, _LOCAL_SIGMA_LR * scale)
    detail = luma - blur_gaussian(luma, _LOCAL_SIGMA_LR * scale)
    contrast = np.sqrt(blur_gaussian(np.square(detail), _CONTRAST_SIGMA_LR * scale) + _MIN_CONTRAST**2)
    planes = [
        detail / contrast,
        np.arcsinh(2 * residual / contrast),
        _LOG_CONTRAST_GAIN * np.log(contrast) + _LOG_CONTRAST_OFFSET,
        2 * luma.clip(-0.5, 1.5) - 1,
        4 * density / (density + local_density + 1e-6) - 2,
        0.5 * np.log(local_density * scale**2 + 0.05) - 0.8,
    ]
    flags = metadata.linear, is_mosaic, metadata.compressed, metadata.video, metadata.chroma_step != (1, 1)
    return PsfObservation(as_float32(np.stack(planes)), np.array([scale - 3, *flags], np.float32))


@lru_cache(8)
def _build_blur(scale: float, channel_count: int) -> Blur:
    """Build the blur of `_INTERPOLATION_PSF` for each channel."""
    return Blur.from_kernels([compute_grid_taps(_INTERPOLATION_PSF, BlurGeometry(), scale)] * channel_count)
