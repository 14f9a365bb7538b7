"""Rendering the irradiance of each frame from a layered scene, a camera path and a PSF.

Scene pixels are output grid pixels (`_hr`). The parameters of the random distributions were chosen.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from burstsharp.arrays import Array, FloatArray
from burstsharp.imaging.psf import Psf, build_motion_blur_kernel
from burstsharp.training.sampling import sample_bernoulli, sample_log_uniform, sample_log_uniform_mixture

MARGIN_HR = 24
"""Scene pixels on each side of the reference frame's field of view; chosen."""
_PSF_SUPERSAMPLING = 5  # PSF samples per scene pixel; chosen
_PSF_LOG_SIGMA_ERROR = 0.08  # standard deviation; about the error of the PSF network (see its model card)
_MIN_MODELED_BLUR_LR, _MIN_MODELED_LOG_ZOOM = 0.8, 0.11  # about the solver's thresholds


@dataclass(frozen=True)
class SceneLayer:
    """One depth layer of a scene.

    Attributes:
        irradiance: (size, size, channels + 1): the irradiance premultiplied by alpha, then alpha.
        shifts_hr: The layer's own (x, y) motion in each frame, (frames, 2).
        parallax: The layer moves by 1 + `parallax` times the camera's translation.
    """

    irradiance: FloatArray
    shifts_hr: Array
    parallax: float = 0.0


class RenderedFrame(NamedTuple):
    """One frame before the sensor.

    Attributes:
        irradiance: (size, size, channels).
        layer_positions: For each layer, the (x, y) in it that each pixel observes, (size, size, 2).
        layer_alphas: For each layer, its opacity at each pixel, (size, size).
        has_reference_blur: Whether its magnification and motion blur are too near the reference's to be
            modeled separately.
    """

    irradiance: FloatArray
    layer_positions: list[FloatArray]
    layer_alphas: list[FloatArray]
    has_reference_blur: bool


def perturb_psf(psf: Psf, rng: Generator) -> Psf:
    """Simulate an estimate of `psf`: a `pixel` PSF with log-normal errors in sigma and sharpening amount.

    With probability 0.15, the sharpening amount is 0.
    """
    log_errors = rng.normal(0, (_PSF_LOG_SIGMA_ERROR, 0.3)) * rng.choice([0.5, 1, 1.5])
    sigma, sharpening_amount = (psf.sigma, psf.sharpening_amount) * np.exp(log_errors)
    return Psf(
        "pixel",
        float(sigma),
        sharpening_amount=float(sharpening_amount) if sample_bernoulli(rng, 0.85) else 0.0,
    )


def sample_psf(scale: float, rng: Generator) -> Psf:
    """Sample a PSF with a sigma between 0.5 / `scale` and 1.2 input pixels.

    Most model a full-fill pixel behind a good lens. The rest model a soft lens, a line-skipping sensor, or
    downscaling without a low-pass filter.
    """
    sigma = sample_log_uniform_mixture(
        rng,
        (0.65, 0.31, 0.52),
        (0.12, 0.5, 0.75),
        (0.05, 0.75, 1.2),
        (0.1, 0.5 / scale, 0.31),
        (0.08, 0.5 / scale, 0.7 / scale),
    )
    if sigma > 0.5 and sample_bernoulli(rng, 0.25):
        return Psf("disk", 2 * sigma)
    return Psf("pixel" if sample_bernoulli(rng, 0.8) else "gaussian", sigma)


def sample_defocus_psf(max_radius_lr: float, rng: Generator) -> Psf:
    """Sample a disk (65%) or a line, on top of a typical PSF, with a radius of up to `max_radius_lr`."""
    radius_lr, base_sigma = sample_log_uniform(rng, 1.2, max_radius_lr), rng.uniform(0.3, 0.5)
    if sample_bernoulli(rng, 0.65):
        return Psf("disk", radius_lr, base_sigma=base_sigma)
    return Psf("line", 2 * radius_lr, angle_degrees=rng.uniform(0, 180), base_sigma=base_sigma)


def sample_layers(
    sample_texture: Callable[[], FloatArray], frame_count: int, scale: float, rng: Generator
) -> list[SceneLayer]:
    """Sample an opaque background and up to two foreground layers, with parallax or a constant velocity.

    `sample_texture` returns a new (size, size, channels) irradiance for each layer.
    """
    background = sample_texture()
    size = len(background)
    layers = [
        SceneLayer(np.dstack([background, np.ones((size, size), np.float32)]), np.zeros((frame_count, 2)))
    ]
    for _ in range(rng.choice(3, p=[0.68, 0.2, 0.12])):
        level_set = sample_smooth_noise(size, int(rng.integers(3, 7)), rng)[..., 0]
        gradient_magnitude = np.hypot(*np.gradient(level_set)) + 1e-6
        threshold = np.quantile(level_set, rng.uniform(0.65, 0.92))
        alpha = np.clip((level_set - threshold) / gradient_magnitude + 0.5, 0, 1)
        has_parallax = sample_bernoulli(rng, 0.5)
        velocity_hr = (
            np.zeros(2) if has_parallax else rng.normal(0, sample_log_uniform(rng, 0.1, 4), 2) * scale
        )
        irradiance = np.dstack([sample_texture() * alpha[..., None], alpha]).astype(np.float32)
        shifts_hr = np.arange(frame_count)[:, None] * velocity_hr
        layers.append(SceneLayer(irradiance, shifts_hr, rng.uniform(0.05, 0.8) * has_parallax))
    return layers


def composite_layers(layers: list[FloatArray]) -> FloatArray:
    """Composite premultiplied (size, size, channels + 1) layers back to front, and drop the alpha channel."""
    irradiance = layers[0][..., :-1]
    for layer in layers[1:]:
        irradiance = irradiance * (1 - layer[..., -1:]) + layer[..., :-1]
    return irradiance


def render_frames(
    layers: list[SceneLayer],
    camera_path_lr: Array,
    size_lr: int,
    scale: float,
    psf: Psf,
    reference_index: int,
    rng: Generator,
    allow_large_zoom: bool = True,
    shake_sigma_lr: float = 0.0,
    allows_deformation: bool = True,
) -> Iterator[RenderedFrame]:
    """Yield each frame: the layers blurred by the PSF, warped to the frame's pixels and composited.

    The reference frame observes the scene inside `MARGIN_HR`, unwarped. Other frames add random zoom, roll,
    tilt, rolling-shutter wobble, non-rigid deformation and motion blur to the camera's translation.

    Args:
        layers: The scene, back to front.
        camera_path_lr: The (x, y) translation of each frame, (frames, 2).
        size_lr: The side length of a frame.
        scale: Scene pixels per pixel of the reference frame.
        psf: The camera's PSF.
        reference_index: The index of the reference frame.
        rng: Is drawn from lazily, as frames are consumed.
        allow_large_zoom: If False, the zoom over the burst is limited to about 4%.
        shake_sigma_lr: The standard deviation of each component of a further motion blur vector, which every
            frame gets, the reference included. It adds a mean of `shake_sigma_lr`^2 / 12 to the variance.
        allows_deformation: If False, there is neither wobble nor non-rigid deformation.
    """
    frame_count = len(camera_path_lr)
    translations_hr = (camera_path_lr - camera_path_lr[reference_index]) * scale
    times = (np.arange(frame_count) - reference_index) / max(frame_count - 1, 1)
    log_zoom = sample_log_uniform_mixture(rng, (0.75, 1e-4, 0.02), (0.25, 0.05, 0.7))
    log_zoom = log_zoom * int(rng.choice([-1, 1])) * sample_bernoulli(rng, 0.5)
    log_zoom = log_zoom if allow_large_zoom else float(np.clip(log_zoom, -0.04, 0.04))
    roll_sigma = sample_log_uniform(rng, 3e-4, 0.02)
    wobble_sigma_lr = sample_log_uniform(rng, 0.05, 0.7) * sample_bernoulli(rng, 0.25) * allows_deformation
    deformations_lr = _sample_deformations(size_lr, frame_count, rng) * allows_deformation
    motion_blur_probability = sample_bernoulli(rng, 0.1) * rng.uniform(0.2, 1)
    psf_anisotropy = np.exp(rng.normal(0, 0.04) * np.array([1, -1]))
    offsets_lr = np.stack(np.meshgrid(*[np.arange(size_lr) - (size_lr - 1) / 2] * 2), -1)
    blurred_layers: dict[tuple[float, ...], list[Array]] = {}
    for index in range(frame_count):
        is_moved, pixel_size_hr = index != reference_index, float(np.exp(log_zoom * times[index])) * scale
        roll = rng.normal(0, roll_sigma) * is_moved
        tilt = rng.normal(0, roll_sigma / 3, 2) * is_moved / size_lr
        positions_lr = offsets_lr @ np.array([[1, roll], [-roll, 1]]) / (1 + offsets_lr @ tilt)[..., None]
        row_wave = np.sin(offsets_lr[..., 1:] / size_lr * rng.uniform(1, 6) + rng.uniform(0, 7))
        wobble_lr = row_wave * rng.normal(0, wobble_sigma_lr, 2) * (1, 0.4) * is_moved
        positions_lr += wobble_lr + deformations_lr[index] - deformations_lr[reference_index]
        positions_hr = positions_lr * pixel_size_hr + MARGIN_HR + size_lr * scale / 2 - 0.5
        motion_blur_hr = (
            rng.normal(0, 1.5, 2) * scale * (is_moved and sample_bernoulli(rng, motion_blur_probability))
        )
        has_reference_blur = bool(
            np.hypot(*motion_blur_hr) < _MIN_MODELED_BLUR_LR * scale
            and abs(log_zoom * times[index]) < _MIN_MODELED_LOG_ZOOM
        )
        if shake_sigma_lr:
            motion_blur_hr += rng.normal(0, shake_sigma_lr, 2) * scale
        # Frames whose zoom agrees to about 3% share one blurred copy of the scene.
        blur_key = (round(float(np.log(pixel_size_hr / scale)) * 30), *motion_blur_hr)
        if blur_key not in blurred_layers:
            taps = compute_psf_taps(psf, pixel_size_hr * psf_anisotropy, motion_blur_hr)
            blurred_layers[blur_key] = [cv2.filter2D(layer.irradiance, -1, taps) for layer in layers]
        layer_positions = [
            np.asarray(
                positions_hr
                + (1 + layer.parallax) * translations_hr[index]
                + layer.shifts_hr[index]
                - layer.shifts_hr[reference_index],
                np.float32,
            )
            for layer in layers
        ]
        warped = [
            np.asarray(
                cv2.remap(blurred, positions, None, cv2.INTER_LANCZOS4, None, cv2.BORDER_REFLECT), np.float32
            )
            for blurred, positions in zip(blurred_layers[blur_key], layer_positions, strict=True)
        ]
        layer_alphas = [layer[..., -1] for layer in warped]
        yield RenderedFrame(
            np.maximum(composite_layers(warped), 0), layer_positions, layer_alphas, has_reference_blur
        )


def sample_camera_path(frame_count: int, rng: Generator) -> Array:
    """Sample (frames, 2) translations in input pixels, of a tripod (7%), a pan (35%) or hand shake (58%)."""
    selector = rng.random()
    if selector < 0.07:
        return rng.normal(0, sample_log_uniform(rng, 0.01, 0.3), (frame_count, 2))
    if selector < 0.42:
        velocity = rng.normal(0, sample_log_uniform(rng, 0.7, 6) / frame_count, 2)
        return np.cumsum(velocity + rng.normal(0, sample_log_uniform(rng, 0.02, 0.4), (frame_count, 2)), 0)
    return rng.normal(0, rng.uniform(0.6, 2.2), (frame_count, 2))


def _sample_deformations(size: int, frame_count: int, rng: Generator) -> Array:
    """Sample smooth oscillating displacement fields, as of foliage, cloth or turbulence, in input pixels.

    Returns:
        (frames, size, size, 2) or, with probability 0.75, zeros that broadcast to that shape.
    """
    if not sample_bernoulli(rng, 0.25):
        return np.zeros((frame_count, 1, 1, 2))
    knot_count = int(sample_log_uniform(rng, 3, size / 5))
    amplitude = sample_log_uniform(rng, 0.3, 3) / np.sqrt(knot_count)
    envelope = np.clip(sample_smooth_noise(size, 3, rng)[..., :1] + 0.6, 0, 1)
    phases = np.arange(frame_count)[:, None, None, None] * sample_log_uniform(rng, 0.08, 1)
    sine_mode, cosine_mode = (sample_smooth_noise(size, knot_count, rng) for _ in range(2))
    return np.asarray(
        amplitude * envelope * (sine_mode * np.sin(phases) + cosine_mode * np.cos(0.7 * phases))
    )


def sample_appearance_changes(size: int, frame_count: int, reference_index: int, rng: Generator) -> Array:
    """Sample local gains that drift away from the reference's, as under moving light, glints or seasons.

    Returns:
        (frames, size, size, 1) or, with probability 0.85, ones that broadcast to that shape.
    """
    if not sample_bernoulli(rng, 0.15):
        return np.ones((frame_count, 1, 1, 1))
    envelope = np.clip(sample_smooth_noise(size, 3, rng)[..., :1] + 0.6, 0, 1)
    modes = envelope * sample_smooth_noise(size, int(sample_log_uniform(rng, 4, size / 2)), rng)
    coefficients = np.cumsum(rng.normal(rng.normal(0, 1, 2), 1, (frame_count, 2)), 0)
    coefficients = (coefficients - coefficients[reference_index]) * sample_log_uniform(rng, 0.002, 0.02)
    return np.asarray(np.exp(np.einsum("yxm,fm->fyx", modes, coefficients).clip(-0.3, 0.3))[..., None])


def sample_smooth_noise(size: int, knot_count: int, rng: Generator) -> Array:
    """Interpolate a square grid of standard normal knots bicubically to (size, size, 2)."""
    return cv2.resize(
        rng.normal(size=(knot_count, knot_count, 2)), (size, size), interpolation=cv2.INTER_CUBIC
    )


def compute_psf_taps(psf: Psf, pixel_size_hr: Array, motion_blur_hr: Array) -> Array:
    """Sample `psf`, convolved with a linear motion blur, on the scene's pixels as a 2D kernel with sum 1.

    Args:
        psf: The PSF, in input pixels.
        pixel_size_hr: The (x, y) size of an input pixel.
        motion_blur_hr: The (x, y) displacement during the exposure.
    """
    radius = int(psf.radius * pixel_size_hr.max() + np.abs(motion_blur_hr).max() / 2) + 1
    offsets_hr = np.arange(-radius * _PSF_SUPERSAMPLING, radius * _PSF_SUPERSAMPLING + 1) / _PSF_SUPERSAMPLING
    supersampled = cv2.blur(
        psf.evaluate(offsets_hr / pixel_size_hr[0], offsets_hr / pixel_size_hr[1]), (3, 3)
    )
    if motion_blur_hr.any():
        supersampled = cv2.filter2D(
            supersampled, -1, build_motion_blur_kernel(motion_blur_hr * _PSF_SUPERSAMPLING)
        )
    taps = supersampled[::_PSF_SUPERSAMPLING, ::_PSF_SUPERSAMPLING]
    return np.asarray(taps / taps.sum(), np.float32)
