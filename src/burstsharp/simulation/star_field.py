"""Dithered exposures of point sources with known fluxes, for checks of photometry."""

import math
from typing import NamedTuple

import numpy as np

from burstsharp.arrays import Array

_STAR_SPACING = 16  # pixels between the cells that hold one star each; chosen
_FLUX_RANGE = (5e4, 5e5)  # electrons; chosen


class StarField(NamedTuple):
    """Stars on a uniform sky. Pixel j is centered on position j."""

    size: int
    """The side of a frame, in pixels."""
    positions: Array
    """(stars, 2): (x, y) in a frame with no shift."""
    fluxes: Array
    """(stars,), in electrons."""
    sky: float = 200.0
    """Electrons per pixel."""

    def render_frame(self, shift: Array, sigma: float) -> Array:
        """Integrate Gaussian stars of `sigma` pixels, moved by `shift` (x, y), over each pixel. No noise."""
        edges = np.arange(self.size + 1) - 0.5 - (self.positions + shift)[..., None]
        profiles = np.diff(np.vectorize(math.erf)(edges / (sigma * math.sqrt(2)))) / 2
        return np.asarray(self.sky + profiles[:, 1].T @ (self.fluxes[:, None] * profiles[:, 0]))

    def measure_fluxes(self, image: Array, radius: float = 5.0) -> Array:
        """Sum a surface brightness `image`, less the sky, within `radius` input pixels of each star."""
        scale = len(image) / self.size
        centers = (np.arange(len(image)) + 0.5) / scale - 0.5
        apertures = [np.hypot(centers - x, centers[:, None] - y) <= radius for x, y in self.positions]
        return np.array([(image[aperture] - self.sky).sum() / scale**2 for aperture in apertures])


def draw_star_field(size: int, rng: np.random.Generator) -> StarField:
    """Draw one star of log-uniform flux near the center of each 16x16 cell of a frame of side `size`."""
    centers = np.arange(_STAR_SPACING / 2, size - _STAR_SPACING / 2 + 1, _STAR_SPACING)
    positions = np.stack(np.meshgrid(centers, centers), -1).reshape(-1, 2)
    low, high = np.log(_FLUX_RANGE)
    fluxes = np.exp(rng.uniform(low, high, len(positions)))
    return StarField(size, positions + rng.uniform(-2.5, 1.5, positions.shape), fluxes)


def add_detector_noise(electrons: Array, rng: np.random.Generator, read_sigma: float = 5.0) -> Array:
    """Return float32 frames with Poisson noise, and Gaussian noise of `read_sigma` electrons."""
    return np.asarray(rng.poisson(electrons) + rng.normal(0, read_sigma, electrons.shape), np.float32)


def add_transients(frames: Array, rng: np.random.Generator, ray_count: int = 6) -> Array:
    """Return (frames, size, size) `frames` with cosmic rays in each, hot pixels in all, and one trail."""
    damaged, size = frames.copy(), frames.shape[1]
    for frame in damaged:
        frame[*rng.integers(0, size, (2, ray_count))] += rng.uniform(500, 20_000, ray_count)
    damaged[:, *rng.integers(0, size, (2, ray_count))] += rng.uniform(1000, 10_000, ray_count)
    y, x = np.indices((size, size))
    damaged[len(frames) // 2] += 3000 * np.exp(-0.5 * (0.8 * y - 0.6 * x - 0.13 * size) ** 2)
    return damaged
