"""The model of an enlargement along one axis, y = U x, and its least-squares inverse.

x are the native samples, y the stored pixels, and row j of U holds the kernel's weights for pixel j.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from math import ceil, floor
from typing import NamedTuple

import numpy as np

from burstsharp.arrays import Array, FloatArray, as_float32

_KERNEL_RADIUS = 4  # native pixels; that of the widest kernel
# The inverse decays exponentially, so it is solved in overlapping blocks. In native pixels; chosen.
_BLOCK_LENGTH, _BLOCK_MARGIN = 64, 8
_SMOOTHNESS_WEIGHT = 1e-3  # determines the samples beyond a block's ends, which no pixel does; chosen


def _evaluate_triangle(distance: Array) -> Array:
    """Evaluate the linear kernel."""
    return np.asarray(np.maximum(1 - distance, 0))


def _evaluate_cubic(distance: Array, slope: float) -> Array:
    """Evaluate Keys' cubic kernel, whose derivative at distance 1 is `slope`."""
    inner = ((slope + 2) * distance - slope - 3) * distance**2 + 1
    outer = slope * (distance - 1) * np.minimum(distance - 2, 0) ** 2
    return np.asarray(np.where(distance < 1, inner, outer))


def _evaluate_lanczos(distance: Array, radius: int) -> Array:
    """Evaluate the Lanczos kernel of `radius` lobes."""
    return np.asarray(np.sinc(distance) * np.sinc(distance / radius) * (distance < radius))


class Kernel(NamedTuple):
    """An interpolation kernel."""

    name: str
    evaluate: Callable[[Array], Array]
    """Maps distances in native pixels, which are not negative, to weights."""


NEAREST_NEIGHBOR = Kernel("nearest-neighbor", _evaluate_triangle)
"""For pixels whose positions are whole numbers."""
BILINEAR = Kernel("bilinear", _evaluate_triangle)
CATMULL_ROM = Kernel("bicubic", partial(_evaluate_cubic, slope=-0.5))  # Pillow
SMOOTH_KERNELS = (
    BILINEAR,
    CATMULL_ROM,
    Kernel("bicubic", partial(_evaluate_cubic, slope=-0.6)),  # FFmpeg
    Kernel("bicubic", partial(_evaluate_cubic, slope=-0.75)),  # OpenCV
    Kernel("Lanczos", partial(_evaluate_lanczos, radius=3)),  # Pillow and FFmpeg
    Kernel("Lanczos", partial(_evaluate_lanczos, radius=4)),  # OpenCV
)


class Lattice(NamedTuple):
    """The positions of the native samples along one axis: origin + pitch * index, in stored pixels."""

    pitch: float
    origin: float

    @classmethod
    def from_phase(cls, pitch: float, position: float) -> Lattice:
        """Return the lattice with a sample at `position`, whose sample 0 is the first inside the image."""
        return cls(pitch, (position + 0.5) % pitch - 0.5)

    def count_samples(self, length: int) -> int:
        """Count the samples whose centers lie within `length` stored pixels."""
        return ceil((length - 0.5 - self.origin) / self.pitch - 1e-6)

    def snap_to_uncropped(self, length: int, tolerance: float) -> Lattice:
        """Return the lattice that exactly spans `length` pixels, if both ends are within `tolerance` pixels.

        Otherwise return this one.
        """
        count = round(length / self.pitch)
        pitch = length / count
        first_error = ((pitch - 1) / 2 - self.origin + pitch / 2) % pitch - pitch / 2
        last_error = first_error + (count - 1) * (pitch - self.pitch)
        return Lattice(pitch, (pitch - 1) / 2) if max(abs(first_error), abs(last_error)) < tolerance else self


class Block(NamedTuple):
    """The least-squares problem of some consecutive native samples."""

    pixels: slice
    """The stored pixels that it reads."""
    weights: FloatArray
    """U: (pixels, unknowns)."""
    inverse: FloatArray
    """(U'U + smoothness weight * D'D)^-1 U' for first differences D: (unknowns, pixels)."""
    samples: slice
    """The unknowns that are the block's own samples, and not its margin."""


class Interpolation(NamedTuple):
    """The enlargement of one axis."""

    lattice: Lattice
    kernel: Kernel
    positions: Array
    """Each stored pixel's position in native pixels, in ascending order."""

    @classmethod
    def from_lattice(cls, lattice: Lattice, kernel: Kernel, length: int) -> Interpolation:
        """Return the interpolation of `lattice` at `length` evenly spaced stored pixels."""
        return cls(lattice, kernel, (np.arange(length) - lattice.origin) / lattice.pitch)

    def split_samples(self) -> list[range]:
        """Partition the indices of the native samples into blocks."""
        count = self.lattice.count_samples(len(self.positions))
        bounds = np.linspace(0, count, ceil(count / _BLOCK_LENGTH) + 1).astype(int).tolist()
        return [range(start, stop) for start, stop in pairwise(bounds)]

    def build_block(self, indices: range) -> Block:
        """Build the problem of the native samples `indices`."""
        bounds = indices.start - _BLOCK_MARGIN, indices.stop + _BLOCK_MARGIN
        pixels = slice(*np.searchsorted(self.positions, bounds).tolist())
        positions = self.positions[pixels]
        first = floor(positions[0]) - _KERNEL_RADIUS
        distances = np.abs(positions[:, None] - np.arange(first, positions[-1] + _KERNEL_RADIUS))
        weights = self.kernel.evaluate(distances)
        weights /= weights.sum(1, keepdims=True)
        differences = np.diff(np.eye(weights.shape[1]), axis=0)
        inverse = np.linalg.solve(
            weights.T @ weights + _SMOOTHNESS_WEIGHT * differences.T @ differences, weights.T
        )
        samples = slice(indices.start - first, indices.stop - first)
        return Block(pixels, as_float32(weights), as_float32(inverse), samples)


class AxisInverse:
    """Recovers the native samples along one axis."""

    def __init__(self, interpolation: Interpolation) -> None:
        blocks = map(interpolation.build_block, interpolation.split_samples())
        self._matrices = [(block.pixels, block.inverse[block.samples].copy()) for block in blocks]

    def apply(self, image: Array, axis: int, *, is_absolute: bool = False) -> FloatArray:
        """Recover the samples along array axis `axis`. `is_absolute` uses the magnitudes of the weights."""
        lines = np.moveaxis(image, axis, 0)
        parts = [
            np.tensordot(np.abs(matrix) if is_absolute else matrix, lines[pixels].astype(np.float32), 1)
            for pixels, matrix in self._matrices
        ]
        return np.moveaxis(np.concatenate(parts), 0, axis)
