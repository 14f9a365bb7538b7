"""Simulated cameras: sensor noise, color filter arrays, in-camera processing and codecs.

The parameters of the random distributions were chosen. The model cards describe the shipped training runs.
"""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from burstsharp.arrays import Array, FloatArray
from burstsharp.frames import BurstMetadata, Frame
from burstsharp.imaging.filters import blur_gaussian
from burstsharp.imaging.psf import SHARPENING_SIGMA_LR
from burstsharp.simulation.camera import quantize
from burstsharp.training.compression import VideoEncoding, round_trip_jpeg, round_trip_video
from burstsharp.training.memory_burst import InMemoryBurst
from burstsharp.training.sampling import sample_bernoulli, sample_log_uniform, sample_log_uniform_mixture

# Color indices: 0 is red, 1 green and 2 blue.
BAYER_PATTERN = np.array([[0, 1], [1, 2]])
_XTRANS_PATTERN = np.array(
    [list(map(int, row)) for row in ["110112", "112110", "201021", "112110", "110112", "021201"]]
)
_BLACK_LEVEL, _WHITE_LEVEL = 512, 16383  # of a 14-bit sensor
_DEEP_NOISE_FACTOR = 0.25  # the noise sigma of 16-bit frames, relative to that of 8-bit ones; chosen


class RawCamera:
    """A camera with random parameters that stores linear 14-bit Bayer, X-Trans or monochrome frames."""

    sharpening_amount = 0.0

    def __init__(self, rng: Generator, force_rggb: bool = False) -> None:
        """Sample the camera's parameters. With `force_rggb`, a Bayer pattern has no random phase."""
        self._rng, self._force_rggb = rng, force_rggb
        self._white_balance = rng.uniform([1.3, 1, 1.2], [2.7, 1, 2.4])
        crosstalk = rng.uniform(0.02, 0.3, (3, 3)) * (1 - np.eye(3))
        exposure = sample_log_uniform_mixture(rng, (0.9, 0.3, 1), (0.1, 1, 2))
        self._rgb_to_sensor = (
            (crosstalk + np.diag(1 - crosstalk.sum(1))) * exposure / self._white_balance[:, None]
        )
        self._tone_curve_strength = rng.uniform(0.3, 1)
        self._is_gray = sample_bernoulli(rng, 0.05)

    def compute_irradiance(self, scene: FloatArray) -> FloatArray:
        """Convert (height, width, 3) display values to sensor irradiance, with 1 or 3 channels.

        Inverts a smoothstep tone curve, a gamma of 2.2, the color correction and the white balance.
        """
        inverse_smoothstep = 0.5 - np.sin(np.arcsin(1 - 2 * scene.clip(0, 1)) / 3)
        untoned = scene + self._tone_curve_strength * (inverse_smoothstep - scene)
        irradiance = np.maximum(untoned, 0) ** 2.2 @ self._rgb_to_sensor.T
        return np.asarray(irradiance[..., 1:2] if self._is_gray else irradiance, np.float32)

    def apply_response(self, irradiance: FloatArray) -> FloatArray:
        """Return the noise-free values that the camera records: `irradiance` itself."""
        return irradiance

    def capture_burst(self, irradiances: Sequence[FloatArray]) -> InMemoryBurst:
        """Mosaic each (height, width, channels) irradiance, add shot and read noise, and quantize it."""
        rng = self._rng
        shot_noise = sample_log_uniform_mixture(rng, (0.15, 1e-5, 1e-4), (0.85, 1e-4, 0.016))
        read_noise = shot_noise**2 * sample_log_uniform(rng, 0.3, 4) + sample_log_uniform(rng, 1e-8, 2e-6)
        cfa = np.roll(BAYER_PATTERN, tuple(rng.integers(2, size=2) * (not self._force_rggb)), (0, 1))
        if sample_bernoulli(rng, 0.07):
            cfa = np.roll(_XTRANS_PATTERN, tuple(rng.integers(6, size=2)), (0, 1))
        cfa_pattern = None if self._is_gray else cfa
        noise_profile = (shot_noise, read_noise) if sample_bernoulli(rng, 0.6) else None
        frames = []
        for index, irradiance in enumerate(irradiances):
            frame = Frame(
                str(index),
                index,
                irradiance,
                _BLACK_LEVEL,
                _WHITE_LEVEL,
                cfa_pattern=cfa_pattern,
                noise=noise_profile,
            )
            if cfa_pattern is not None:
                irradiance = np.take_along_axis(irradiance, frame.get_color_indices()[..., None], 2)
            noisy = rng.normal(irradiance, np.sqrt(shot_noise * irradiance + read_noise))
            counts = _BLACK_LEVEL + (_WHITE_LEVEL - _BLACK_LEVEL) * noisy
            frames.append(replace(frame, pixels=np.rint(counts).clip(0, _WHITE_LEVEL).astype(np.uint16)))
        red, green, blue = (1, 1, 1) if self._is_gray else self._white_balance.tolist()
        size, channel_count = irradiances[0].shape[1::-1], irradiances[0].shape[2]
        metadata = BurstMetadata(
            size, channel_count, np.dtype("u2"), channel_count == 3, True, (red, green, blue)
        )
        return InMemoryBurst(frames, metadata)


class IspCamera:
    """A camera with a random image signal processor, which stores lossless, JPEG or H.264 frames.

    Attributes:
        sharpening_amount: The amount of an unsharp mask with the PSF model's sigma that approximates this
            camera's sharpening.
    """

    def __init__(self, rng: Generator, codec: str | None = None) -> None:
        """Sample the camera's parameters. `codec` is `none`, `jpeg` or `video`, and by default random."""
        self._rng = rng
        self._codec = codec or rng.choice(["none", "jpeg", "video"], p=[0.5, 0.27, 0.23])
        self._dtype = np.uint16 if self._codec == "none" and sample_bernoulli(rng, 0.15) else np.uint8
        self._is_gray = self._codec != "video" and sample_bernoulli(rng, 0.15)
        # A lens blurs linear light, whereas resizing in software blurs display values (gamma 1).
        self._gamma = 1.0 if sample_bernoulli(rng, 0.55) else rng.uniform(1.6, 2.4)
        self._exposure = rng.uniform(1, 1.4) if sample_bernoulli(rng, 0.1) else 1.0
        self._sharpening_sigma_lr = rng.uniform(0.65, 1.3)
        has_sharpening = sample_bernoulli(rng, 0.15 if self._codec == "none" else 0.5)
        self.sharpening_amount = (
            sample_log_uniform_mixture(rng, (0.75, 0.15, 0.8), (0.25, 0.8, 2.2)) * has_sharpening
        )

    def compute_irradiance(self, scene: FloatArray) -> FloatArray:
        """Convert (height, width, 3) display values to (exposure * scene)^gamma, with 1 or 3 channels."""
        values = scene.mean(2, keepdims=True) if self._is_gray else scene
        return np.asarray((np.maximum(values, 0) * self._exposure) ** self._gamma, np.float32)

    def apply_response(self, irradiance: FloatArray) -> FloatArray:
        """Return the noise-free values that the camera records: irradiance^(1 / gamma)."""
        return np.asarray(irradiance ** (1 / self._gamma), np.float32)

    def capture_burst(self, irradiances: Sequence[FloatArray]) -> InMemoryBurst:
        """Apply the response, noise, denoising, sharpening, quantization and the codec to each irradiance."""
        unsharp_amount = self.sharpening_amount * (SHARPENING_SIGMA_LR / self._sharpening_sigma_lr) ** 1.2
        images = []
        for image in self._develop_images(irradiances):
            luma = image.mean(2, keepdims=True)
            images.append(image + unsharp_amount * (luma - blur_gaussian(luma, self._sharpening_sigma_lr)))
        return self._encode_images(images)

    def _develop_images(self, irradiances: Sequence[FloatArray]) -> list[Array]:
        """Return the display values of each irradiance after the response, noise and denoising."""
        rng = self._rng
        noise_sigma = sample_log_uniform_mixture(
            rng, (0.15, 0.0005, 0.002), (0.73, 0.002, 0.018), (0.12, 0.018, 0.06)
        )
        if self._dtype == np.uint16:
            noise_sigma *= _DEEP_NOISE_FACTOR
        chroma_fraction = rng.choice([1, 1, 0.4])
        is_noise_correlated = sample_bernoulli(rng, 0.2)
        has_denoising = self._codec != "none" and sample_bernoulli(rng, 0.2)
        images = []
        for irradiance in irradiances:
            noise = rng.standard_normal(irradiance.shape, np.float32)
            noise = chroma_fraction * noise + (1 - chroma_fraction) * noise[..., :1]
            noise = 2 * blur_gaussian(noise, 0.6) if is_noise_correlated else noise
            image: Array = (self.apply_response(irradiance) + noise_sigma * noise).astype(np.float32)
            if has_denoising:
                image = cv2.bilateralFilter(image, 5, 2.5 * noise_sigma, 1.5).reshape(irradiance.shape)
            images.append(image)
        return images

    def _encode_images(self, images: Sequence[Array]) -> InMemoryBurst:
        """Quantize display values, and pass them through the camera's codec."""
        rng, images = self._rng, [quantize(image, self._dtype) for image in images]
        if self._codec == "video":
            return round_trip_video(
                images, VideoEncoding("libx264", {"crf": str(round(rng.uniform(10, 25)))})
            )
        if self._codec == "jpeg":
            return round_trip_jpeg(images, round(100 - sample_log_uniform(rng, 3, 35)))
        size, channel_count, white = images[0].shape[1::-1], images[0].shape[2], np.iinfo(self._dtype).max
        return InMemoryBurst(
            [Frame(str(index), index, image, 0, white) for index, image in enumerate(images)],
            BurstMetadata(size, channel_count, images[0].dtype, channel_count == 3),
        )
