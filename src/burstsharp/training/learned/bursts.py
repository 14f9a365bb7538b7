"""Random bursts for the learned prior. The parameters of the random distributions were chosen."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from burstsharp.arrays import Array, FloatArray, as_float32
from burstsharp.imaging.psf import DEFAULT_BASE_SIGMA_LR, Psf
from burstsharp.training.cameras import IspCamera, RawCamera
from burstsharp.training.captures import downscale_image, sample_clip_frames
from burstsharp.training.data_sources import DataSources
from burstsharp.training.degraded_cameras import LowBitrateCamera, LowLightCamera
from burstsharp.training.effective_blur import measure_processing_sigma
from burstsharp.training.memory_burst import InMemoryBurst
from burstsharp.training.rendering import (
    MARGIN_HR,
    RenderedFrame,
    composite_layers,
    perturb_psf,
    render_frames,
    sample_appearance_changes,
    sample_camera_path,
    sample_defocus_psf,
    sample_layers,
    sample_psf,
)
from burstsharp.training.resampling import RESAMPLING_KERNELS, build_resampling_psfs
from burstsharp.training.sampling import sample_bernoulli, sample_log_uniform, sample_log_uniform_mixture
from burstsharp.training.scenes import filter_scene, sample_band_limit, sample_scene
from burstsharp.training.spikes import add_spikes

_CAMERA_PROBABILITIES = {RawCamera: 0.26, IspCamera: 0.48, LowBitrateCamera: 0.14, LowLightCamera: 0.12}
# Independent faults leave few bursts with none, so these are drawn separately: lossless frames, rigid layers.
_CLEAN_PROBABILITY, _CLEAN_RAW_PROBABILITY = 0.4, 0.4
# Likewise, few would have enough frames, phases and optical bandwidth to record fine detail.
_WELL_POSED_PROBABILITY, _GOOD_LENS_SIGMAS_LR = 0.6, (0.31, 0.52)
_MAX_DEFOCUS_RADIUS_HR = 11  # with its base PSF, it fits the kernels that an example stores
_MIN_SPIKE_FRAME_COUNT = 3  # with fewer frames, no majority distinguishes a spike from the scene


class SimulatedBurst(NamedTuple):
    """A square burst with its ground truth.

    Attributes:
        burst: The frames.
        reference_index: The frame with which `ground_truth` is aligned.
        scale: Output grid pixels per input pixel.
        ground_truth: The sharp scene on the output grid, including `MARGIN_HR`, (size, size, channels).
        psf: The effective PSF: that of the optics, widened by shake and by a degraded camera's processing.
        optical_sigma_lr: The sigma of the optics alone.
        gains: The factor on each frame's recorded values, relative to the reference's.
        rendered_frames: The true geometry of each frame. Empty for a burst that was downscaled from a clip.
    """

    burst: InMemoryBurst
    reference_index: int
    scale: float
    ground_truth: FloatArray
    psf: Psf
    optical_sigma_lr: float
    gains: Array
    rendered_frames: list[RenderedFrame]


def simulate_burst(
    sources: DataSources,
    rng: Generator,
    size_hr: int,
    *,
    max_frame_count: int = 63,
    allows_defocus: bool = True,
) -> SimulatedBurst:
    """Simulate a burst with a random scale, camera, PSF and frame count, from a photograph or a clip.

    The reference covers at least `size_hr` grid pixels on each side.
    """
    scale = round(sample_log_uniform_mixture(rng, (0.4, 2, 2), (0.42, 4, 4), (0.18, 2, 4)), 2)
    size_lr = 2 * math.ceil(size_hr / scale / 2)
    is_clean = sample_bernoulli(rng, _CLEAN_PROBABILITY)
    camera = _sample_camera(is_clean, rng)
    is_degraded = isinstance(camera, LowBitrateCamera | LowLightCamera)
    is_well_posed = sample_bernoulli(rng, _WELL_POSED_PROBABILITY)
    psf, estimable_psf = _sample_psfs(scale, isinstance(camera, RawCamera), allows_defocus, rng)
    frame_count = _sample_frame_count(isinstance(camera, LowBitrateCamera), rng)
    if is_well_posed:
        frame_count = max(frame_count, int(rng.integers(8, 21)))
        if not psf.base_sigma and psf.sigma > _GOOD_LENS_SIGMAS_LR[1]:
            psf = estimable_psf = Psf("pixel", rng.uniform(*_GOOD_LENS_SIGMAS_LR))
    frame_count = min(frame_count, max_frame_count)
    shake_sigma_lr = 0.0
    if sources.should_use_clip(rng):
        clip = [
            camera.compute_irradiance(frame) for frame in sample_clip_frames(sources.clips, frame_count, rng)
        ]
        irradiances = [np.maximum(downscale_image(frame, size_lr, scale, psf), 0) for frame in clip]
        reference_index, sharp_irradiance, gains, frames = 0, clip[0], np.ones(len(clip)), []
    else:
        reference_index = int(rng.integers(frame_count)) if sample_bernoulli(rng, 0.6) else 0
        scene_size = int(size_lr * scale) + 2 * MARGIN_HR + 1
        band_limit = sample_band_limit(scene_size, rng) if sample_bernoulli(rng, 0.1) else None

        def sample_texture() -> FloatArray:
            scene = sample_scene(sources.photos, scene_size, rng)
            return camera.compute_irradiance(scene if band_limit is None else filter_scene(scene, band_limit))

        layers = sample_layers(sample_texture, frame_count, scale, rng)
        if is_well_posed and sample_bernoulli(rng, 0.5):
            del layers[1:]
        log_gains = rng.normal(0, sample_log_uniform(rng, 0.002, 0.06), frame_count)
        gains = np.exp(log_gains * (np.arange(frame_count) != reference_index))
        if not is_clean and sample_bernoulli(rng, 0.4 if is_degraded else 0.08):
            shake_sigma_lr = sample_log_uniform(rng, 0.25, 1.1)
        path = sample_camera_path(frame_count, rng)
        if is_well_posed:
            path += rng.normal(0, 0.7, path.shape)
        frames = list(
            render_frames(
                layers,
                path,
                size_lr,
                scale,
                psf,
                reference_index,
                rng,
                not (is_clean or is_well_posed),
                shake_sigma_lr,
                not is_clean,
            )
        )
        local_gains = sample_appearance_changes(size_lr, frame_count, reference_index, rng) ** (not is_clean)
        irradiances = [
            as_float32(frame.irradiance * (gain * local_gain))
            for frame, gain, local_gain in zip(frames, gains, local_gains, strict=True)
        ]
        sharp_irradiance = composite_layers([layer.irradiance for layer in layers])
    has_spikes = len(irradiances) >= _MIN_SPIKE_FRAME_COUNT and sample_bernoulli(rng, 0.06)
    burst = camera.capture_burst(add_spikes(irradiances, reference_index, rng) if has_spikes else irradiances)
    extra_variance_lr = shake_sigma_lr**2 / 12
    if is_degraded:
        clean_images = [camera.apply_response(irradiance).clip(0, 1) for irradiance in irradiances]
        decoded_images = [frame.get_values() for frame in burst.frames]
        extra_variance_lr += (
            measure_processing_sigma(clean_images, decoded_images, camera.sharpening_amount) ** 2
        )
    sharpening_amount = (1 + camera.sharpening_amount) * (1 + estimable_psf.sharpening_amount) - 1
    effective_psf = _widen_psf(replace(estimable_psf, sharpening_amount=sharpening_amount), extra_variance_lr)
    return SimulatedBurst(
        burst,
        reference_index,
        scale,
        camera.apply_response(sharp_irradiance),
        effective_psf,
        estimable_psf.sigma,
        camera.apply_response(as_float32(gains)),
        frames,
    )


def _sample_camera(is_clean: bool, rng: Generator) -> RawCamera | IspCamera:
    """Sample a camera, which stores lossless frames if `is_clean`."""
    if is_clean:
        return (
            RawCamera(rng) if sample_bernoulli(rng, _CLEAN_RAW_PROBABILITY) else IspCamera(rng, codec="none")
        )
    camera_types, probabilities = zip(*_CAMERA_PROBABILITIES.items(), strict=True)
    camera: RawCamera | IspCamera = camera_types[rng.choice(len(camera_types), p=probabilities)](rng)
    return camera


def _sample_psfs(scale: float, is_raw: bool, allows_defocus: bool, rng: Generator) -> tuple[Psf, Psf]:
    """Sample the PSF to render with, and return it with the nearest one that the solver can estimate."""
    if allows_defocus and sample_bernoulli(rng, 0.1):
        psf = sample_defocus_psf(_MAX_DEFOCUS_RADIUS_HR / scale, rng)
        return psf, psf
    if not is_raw and sample_bernoulli(rng, 0.15):
        return build_resampling_psfs(str(rng.choice(RESAMPLING_KERNELS)))
    psf = sample_psf(scale, rng)
    return psf, Psf("pixel", psf.sigma)


def _widen_psf(psf: Psf, extra_variance_lr: float) -> Psf:
    """Add a variance to a `pixel` PSF, or to the base PSF of a disk or a line."""
    if psf.kind == "pixel":
        return replace(psf, size=math.sqrt(psf.size**2 + extra_variance_lr))
    return replace(psf, base_sigma=math.sqrt(psf.base_sigma**2 + extra_variance_lr))


def sample_assumed_psf(simulated: SimulatedBurst, rng: Generator) -> Psf:
    """Simulate the estimate of the burst's PSF, which may miss up to 50% of the log of its widening.

    The zeros of a disk's or a line's spectrum give its size within a few percent.
    """
    psf = simulated.psf
    if psf.kind != "pixel":
        size, angle_degrees = psf.size * rng.lognormal(0, 0.02), psf.angle_degrees + rng.normal(0, 2)
        return Psf(psf.kind, size, angle_degrees=angle_degrees, base_sigma=DEFAULT_BASE_SIGMA_LR)
    narrowing_factor = (simulated.optical_sigma_lr / psf.sigma) ** (0.5 * rng.random() ** 2)
    return perturb_psf(replace(psf, size=psf.size * narrowing_factor), rng)


def _sample_frame_count(is_low_bitrate: bool, rng: Generator) -> int:
    """Sample a frame count from 1 to 63. Low-bitrate clips are longer, as such footage is."""
    if is_low_bitrate:
        return int(sample_log_uniform_mixture(rng, (0.1, 2, 10), (0.9, 10, 64)))
    return int(
        sample_log_uniform_mixture(
            rng, (0.04, 1, 2), (0.12, 2, 6), (0.62, 7, 17), (0.19, 17, 30), (0.03, 30, 64)
        )
    )
