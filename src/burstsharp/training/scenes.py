"""The scenes that the simulated camera observes: random crops of photographs, and synthetic drawings."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.random import Generator
from PIL import Image

from burstsharp.arrays import Array, FloatArray, as_float32
from burstsharp.errors import InputError
from burstsharp.imaging.filters import blur_gaussian
from burstsharp.training.drawings import (
    draw_dead_leaves,
    draw_diagram,
    draw_star_field,
    overlay_grating,
    overlay_sky,
    overlay_text,
)
from burstsharp.training.sampling import sample_bernoulli, sample_log_uniform

MIN_PHOTO_SIZE = 160
"""Pixels along the shorter side; chosen."""
_PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".webp")


def find_photos(directory: Path) -> list[Path]:
    """List the 8-bit images under `directory` that are at least `MIN_PHOTO_SIZE` pixels wide and high.

    Raises:
        InputError: An image is unreadable, or none qualifies.
    """
    photos = []
    for path in sorted(directory.rglob("[!.]*")):
        if path.suffix.lower() in _PHOTO_SUFFIXES:
            try:
                with Image.open(path) as photo:
                    if min(photo.size) >= MIN_PHOTO_SIZE and photo.mode[0] not in "IF":
                        photos.append(path)
            except OSError as error:
                raise InputError(f"{path}: cannot be read ({error}); remove it from the directory") from None
    if not photos:
        raise InputError(
            f"{directory}: holds no 8-bit photographs of {MIN_PHOTO_SIZE} pixels or more; name another one"
        )
    return photos


def sample_scene(photos: Sequence[Path], size: int, rng: Generator) -> FloatArray:
    """Sample a (size, size, 3) scene of display values in [0, 1].

    It is a crop of a photograph (87%), a dead-leaves drawing (5%), a diagram (5%) or a star field (3%). Some
    scenes also get permuted channels, reduced saturation, a grating, an empty sky or text.
    """
    selector = rng.random()
    if selector < 0.03:
        return draw_star_field(size, rng)
    if selector < 0.13:
        scene = draw_diagram(size, rng) if selector < 0.08 else draw_dead_leaves(size, rng)
    else:
        scene = _sample_photo_scene(photos, size, rng)
    if sample_bernoulli(rng, 0.25):
        scene = scene[..., rng.permutation(3)]
    if sample_bernoulli(rng, 0.15):
        scene = scene + np.float32(rng.uniform(0.3, 1)) * (scene.mean(2, keepdims=True) - scene)
    if selector > 0.94:
        scene = overlay_grating(scene, rng)
    elif selector > 0.9:
        scene = overlay_sky(scene, rng)
    return np.ascontiguousarray(
        overlay_text(scene, rng) if sample_bernoulli(rng, 0.13) else scene, np.float32
    )


def sample_band_limit(size: int, rng: Generator) -> Array:
    """Sample a steep low-pass response on the frequencies of a (size, size) scene's real FFT.

    A scene can lack fine detail that no PSF explains: a print, a screen, or a picture that was filtered or
    coded before. The response is a Butterworth filter's, with a round or square passband and an optional
    peak below its cutoff.
    """
    cutoff_x, cutoff_y = rng.uniform(0.2, 0.48) * rng.lognormal(0, 0.15, 2)  # cycles per scene pixel
    x, y = np.fft.rfftfreq(size) / cutoff_x, np.fft.fftfreq(size) / cutoff_y
    norm_order = rng.choice([2, 6])
    radii = (x**norm_order + y[:, None] ** norm_order) ** (1 / norm_order)
    peak = rng.uniform(0, 0.8) * sample_bernoulli(rng, 0.4) * np.minimum(radii, 1) ** 2
    return np.asarray((1 + peak) / (1 + radii ** sample_log_uniform(rng, 4, 16)))


def filter_scene(scene: FloatArray, response: Array) -> FloatArray:
    """Multiply the real FFT of a (size, size, 3) scene by `response`, and clip the result to [0, 1]."""
    spectrum = np.fft.rfft2(scene, axes=(0, 1)) * response[..., None]
    return as_float32(np.fft.irfft2(spectrum, scene.shape[:2], (0, 1)).clip(0, 1))


def _sample_photo_scene(photos: Sequence[Path], size: int, rng: Generator) -> FloatArray:
    """Sample the most textured of up to four crops of a photograph, and sharpen 30% of them.

    Many crops hold little but sky or defocused background. A network that mostly sees those learns to
    distrust fine detail, which is where a textured scene has most of its error.
    """
    path = photos[int(rng.integers(len(photos)))]
    try:
        with Image.open(path) as file:
            photo = file.convert("RGB")
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error}); remove it from the directory") from None
    crops = [_sample_photo_crop(photo, size, rng) for _ in range(rng.integers(1, 5))]
    details = [crop - blur_gaussian(crop, 1) for crop in crops]
    index = int(np.argmax([np.abs(detail).mean() for detail in details]))
    sharpening_amount = rng.uniform(0.2, 0.9) * sample_bernoulli(rng, 0.3)
    return as_float32((crops[index] + sharpening_amount * details[index]).clip(0, 1))


def _sample_photo_crop(photo: Image.Image, size: int, rng: Generator) -> FloatArray:
    """Crop, downscale, flip and rotate `photo` at random to (size, size, 3), padding a small one."""
    shorter_side = min(photo.size)
    # Downscaling removes the blur and compression artifacts of camera files. Small images need less.
    shrink_factor = max(1, shorter_side / 1000) * (1 if sample_bernoulli(rng, 0.5) else rng.uniform(1.1, 1.7))
    crop_size = min(round(size * shrink_factor), shorter_side)
    x, y = (int(rng.integers(length - crop_size + 1)) for length in photo.size)
    resampling = Image.Resampling.LANCZOS if sample_bernoulli(rng, 0.7) else Image.Resampling.HAMMING
    crop = photo.crop((x, y, x + crop_size, y + crop_size))
    pixels = np.asarray(crop.resize((min(size, crop_size),) * 2, resampling))
    pixels = np.pad(pixels, [(0, size - len(pixels))] * 2 + [(0, 0)], "reflect")
    pixels = np.rot90(pixels[::-1] if sample_bernoulli(rng, 0.5) else pixels, int(rng.integers(4)))
    return np.ascontiguousarray(pixels / np.float32(255), np.float32)
