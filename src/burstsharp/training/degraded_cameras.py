"""Simulated cameras whose processing removes detail: low-bitrate video, and a phone in low light.

The parameters of the random distributions were chosen.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from burstsharp.arrays import Array, FloatArray, as_float32
from burstsharp.imaging.filters import blur_gaussian
from burstsharp.simulation.camera import quantize
from burstsharp.training.cameras import BAYER_PATTERN, IspCamera
from burstsharp.training.compression import round_trip_video, sample_low_bitrate_encoding
from burstsharp.training.memory_burst import InMemoryBurst
from burstsharp.training.sampling import sample_bernoulli, sample_log_uniform

# OpenCV demosaics only integers. Irradiances from -1 to 3 fit in 16 bits, so negative noise is preserved.
_COUNTS_PER_UNIT = 16384


class LowBitrateCamera(IspCamera):
    """A camera that stores inter-coded video at a low bitrate, which may vary over the clip."""

    def __init__(self, rng: Generator) -> None:
        """Sample the camera's parameters."""
        super().__init__(rng, codec="video")

    def _encode_images(self, images: Sequence[Array]) -> InMemoryBurst:
        """Quantize display values to 8 bits, and pass them through a random low-bitrate encoding."""
        encoding = sample_low_bitrate_encoding(len(images), self._rng)
        return round_trip_video([quantize(image) for image in images], encoding)


class LowLightCamera(IspCamera):
    """A phone at a high gain: Bayer noise, demosaicing, denoising, sharpening, then JPEG (85%) or H.264."""

    def __init__(self, rng: Generator) -> None:
        """Sample the camera's parameters."""
        super().__init__(rng, codec="jpeg" if sample_bernoulli(rng, 0.85) else "video")
        self._is_gray, self._gamma = False, rng.uniform(1.8, 2.4)
        self.sharpening_amount = sample_log_uniform(rng, 0.2, 1.5) * sample_bernoulli(rng, 0.85)
        self._shot_noise = sample_log_uniform(rng, 5e-4, 0.03)
        self._read_noise = self._shot_noise**2 * sample_log_uniform(rng, 0.2, 4)
        self._white_balance = rng.uniform([1, 1, 1], [2.2, 1, 2.4])
        # OpenCV names a pattern by its second row, so its BG is RGGB.
        self._demosaicing = int(rng.choice([cv2.COLOR_BayerBG2RGB, cv2.COLOR_BayerBG2RGB_EA]))
        # The noise sigma of display values is about half the root of the shot coefficient, at any level.
        self._denoising_threshold = 0.5 * self._shot_noise**0.5 * sample_log_uniform(rng, 0.6, 3.5)
        self._has_nonlocal_means = sample_bernoulli(rng, 0.35)
        self._luma_sigma_lr, self._chroma_sigma_lr = rng.uniform(0.8, 2.5), sample_log_uniform(rng, 0.7, 3)
        self._denoised_fraction = min(rng.uniform(0.6, 1.3), 1)

    def _develop_images(self, irradiances: Sequence[FloatArray]) -> list[Array]:
        """Return the display values of each irradiance after the sensor, the response and denoising."""
        return [self._denoise_image(self.apply_response(self._sense_and_demosaic(x))) for x in irradiances]

    def _sense_and_demosaic(self, irradiance: FloatArray) -> FloatArray:
        """Sample `irradiance` on an RGGB mosaic with white-balanced noise, and demosaic it into [0, 1]."""
        rows, columns = np.indices(irradiance.shape[:2])
        color_indices = BAYER_PATTERN[rows % 2, columns % 2]
        mosaic, gains = irradiance[rows, columns, color_indices], self._white_balance[color_indices]
        noisy = self._rng.normal(
            mosaic, np.sqrt(gains * (self._shot_noise * mosaic + gains * self._read_noise))
        )
        counts = np.rint((noisy + 1) * _COUNTS_PER_UNIT).clip(0, 65535).astype(np.uint16)
        # OpenCV replicates the outermost pixels, so they are padding.
        demosaiced = cv2.cvtColor(np.pad(counts, 2, "reflect"), self._demosaicing)[2:-2, 2:-2]
        return as_float32(np.clip(demosaiced / _COUNTS_PER_UNIT - 1, 0, 1))

    def _denoise_image(self, image: FloatArray) -> Array:
        """Filter luma with a bilateral filter or non-local means, and chroma with a Gaussian."""
        planes = cv2.cvtColor(image, cv2.COLOR_RGB2YCrCb)
        luma = planes[..., 0].copy()
        if self._has_nonlocal_means:
            strength = 0.5 * 255 * self._denoising_threshold
            denoised: Array = cv2.fastNlMeansDenoising(quantize(luma), None, strength, 5, 7) / np.float32(255)
        else:
            denoised = cv2.bilateralFilter(luma, 7, self._denoising_threshold, self._luma_sigma_lr)
        planes = blur_gaussian(as_float32(planes), self._chroma_sigma_lr)
        planes[..., 0] = luma + self._denoised_fraction * (denoised - luma)
        return cv2.cvtColor(planes, cv2.COLOR_YCrCb2RGB)
