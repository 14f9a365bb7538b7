"""Point spread function (PSF) models, and their discretization on the high-resolution grid."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import cv2
import numpy as np

from burstsharp.arrays import Array

SHARPENING_SIGMA_LR = 0.9
"""The Gaussian sigma of the unsharp mask that models in-camera sharpening; chosen."""

DEFAULT_BASE_SIGMA_LR = 0.36
"""The `base_sigma` of a typical camera in focus: its pixel aperture and a small lens blur; chosen."""

_LINE_POINTS_PER_SIGMA = 2  # midpoint rule along a line, per `base_sigma` of its length; chosen
_PIXEL_VARIANCE = 1 / 12  # squared pixels: the variance of a uniform distribution of width 1
_MAX_APERTURE_VARIANCE_FRACTION = 0.8  # of a `pixel` PSF's variance; the lens has the rest; chosen
_GAUSSIAN_RADIUS_SIGMAS = 3.5  # truncation of the PSF; chosen
_EXTRA_BLUR_RADIUS_SIGMAS = 3  # truncation of the base PSF, the chroma blur or the unsharp mask; chosen
# A disk has the variance size^2 / 4 on each axis; a line has size^2 / 12 along it and 0 across it.
_SIGMA_PER_SIZE = {"disk": 0.5, "line": 24**-0.5}
_RADIUS_PER_SIZE = {"disk": 1.0, "line": 0.5}
_OVERSAMPLING = 7  # PSF evaluations per grid pixel and axis; chosen
_LANCZOS_RADIUS = 4  # samples of a measured PSF; chosen
_MIN_RELATIVE_TAP = 3e-3  # outer taps below this fraction of the largest are trimmed; chosen
_MIN_RELATIVE_SINGULAR_VALUE = 1e-2  # separable terms below this fraction of the largest are dropped; chosen


class RadialVariation(NamedTuple):
    """The growth of a PSF's variance from the center of the image to its corners."""

    corner_variance: float
    """In squared input pixels."""
    exponent: float

    def compute_variance(self, radius: Array) -> Array:
        """Compute the variance that is added at `radius`, which is 0 at the center and 1 in the corners."""
        return np.asarray(self.corner_variance * radius**self.exponent)


@dataclass(frozen=True, eq=False)
class Psf:
    """A camera's point spread function, with lengths in input pixels.

    Attributes:
        kind: The shape. `pixel` is a square pixel aperture convolved with a Gaussian lens blur. `line` is a
            uniform linear motion blur.
        size: The sigma of a `gaussian`, the radius of a `disk`, the length of a `line`, the total sigma of a
            `pixel`, or the sample spacing of a `measured` PSF.
        image: The 2-D samples of a `measured` PSF, otherwise None.
        sharpening_amount: The amount of in-camera sharpening, as an unsharp mask of `SHARPENING_SIGMA_LR`.
        angle_degrees: The direction of a `line`, counterclockwise from horizontal as the image is displayed.
        base_sigma: The sigma of a `pixel` PSF with which a `disk` or a `line` is convolved. It must be
            positive for a `line`; 0 leaves a `disk` with a hard edge.
        variation: If not None, the other attributes describe the image center; see `localize_psf`.
    """

    kind: Literal["gaussian", "disk", "line", "pixel", "measured"]
    size: float
    image: Array | None = None
    sharpening_amount: float = 0.0
    angle_degrees: float = 0.0
    base_sigma: float = 0.0
    variation: RadialVariation | None = None

    @property
    def sigma(self) -> float:
        """The root of the mean variance of the two axes, in input pixels, without sharpening."""
        if self.image is not None:
            moments = cv2.moments(self.image.astype(np.float64))
            variance = (moments["mu20"] + moments["mu02"]) / (2 * moments["m00"])
            return self.size * float(np.sqrt(max(variance, _PIXEL_VARIANCE)))
        return float(np.hypot(self.size * _SIGMA_PER_SIZE.get(self.kind, 1), self.base_sigma))

    @property
    def has_zeros(self) -> bool:
        """Whether it is a disk or a line, whose transfer function has zeros and weak side lobes."""
        return self.kind in _RADIUS_PER_SIZE

    @property
    def radius(self) -> float:
        """The support radius, in input pixels, without sharpening."""
        if self.image is not None:
            return self.size * ((int(max(self.image.shape)) - 1) / 2 + _LANCZOS_RADIUS)
        radius_per_size = _RADIUS_PER_SIZE.get(self.kind, _GAUSSIAN_RADIUS_SIGMAS)
        return radius_per_size * self.size + _EXTRA_BLUR_RADIUS_SIGMAS * self.base_sigma

    def evaluate(self, x: Array, y: Array) -> Array:
        """Evaluate the unnormalized PSF, without sharpening, as a (len(y), len(x)) array.

        `x` and `y` are evenly spaced 1-D offsets from the center, in input pixels.
        """
        if self.image is not None:
            weights_y, weights_x = (
                _compute_lanczos_weights(offsets / self.size, np.arange(length) - (length - 1) / 2)
                for offsets, length in zip((y, x), self.image.shape, strict=True)
            )
            return np.asarray(weights_y.T @ self.image @ weights_x)
        if self.kind == "disk":
            return self._evaluate_disk(x, y)
        if self.kind == "line":
            return self._evaluate_line(x, y)
        has_aperture = self.kind == "pixel"
        return np.outer(*(_evaluate_profile(offsets, self.size, has_aperture) for offsets in (y, x)))

    def _evaluate_disk(self, x: Array, y: Array) -> Array:
        """Evaluate an antialiased disk, and filter it with the base PSF. `x` and `y` must cover the disk."""
        disk = np.clip((self.size - np.hypot(x, y[:, None])) / (x[1] - x[0]) + 0.5, 0, 1)
        if not self.base_sigma:
            return np.asarray(disk)
        base_taps = []
        for step in (x[1] - x[0], y[1] - y[0]):
            tap_radius = int(_GAUSSIAN_RADIUS_SIGMAS * self.base_sigma / step)
            base_taps.append(
                _evaluate_profile(np.arange(-tap_radius, tap_radius + 1) * step, self.base_sigma)
            )
        return cv2.sepFilter2D(disk, -1, base_taps[0], base_taps[1], borderType=cv2.BORDER_CONSTANT)

    def _evaluate_line(self, x: Array, y: Array) -> Array:
        """Sum copies of the base PSF at evenly spaced points of the line."""
        point_count = int(_LINE_POINTS_PER_SIGMA * self.size / self.base_sigma) + 1
        distances = ((np.arange(point_count) + 0.5) / point_count - 0.5) * self.size
        angle = np.radians(self.angle_degrees)
        profiles_x = _evaluate_profile(x[:, None] - distances * np.cos(angle), self.base_sigma)
        profiles_y = _evaluate_profile(y[:, None] + distances * np.sin(angle), self.base_sigma)
        return np.asarray(profiles_y @ profiles_x.T)


def _evaluate_profile(offsets_lr: Array, sigma_lr: float, has_aperture: bool = True) -> Array:
    """Evaluate the unnormalized 1-D factor of a `pixel` PSF, or of a `gaussian` without `has_aperture`."""
    # The aperture shrinks for a narrow PSF, so that the lens keeps a positive variance.
    aperture_variance = has_aperture * min(_PIXEL_VARIANCE, _MAX_APERTURE_VARIANCE_FRACTION * sigma_lr**2)
    # The midpoint rule with 16 points, over a box of half-width sqrt(3 * variance).
    aperture_points = np.linspace(-15 / 16, 15 / 16, 16) * np.sqrt(3 * aperture_variance)
    lens_variance = sigma_lr**2 - aperture_variance
    return np.asarray(np.exp(-0.5 * (offsets_lr[..., None] - aperture_points) ** 2 / lens_variance).sum(-1))


@dataclass(frozen=True)
class BlurGeometry:
    """The pixel size and motion blur of a group of frames, in the reference's display pixels."""

    pixel_size: tuple[float, float] = (1.0, 1.0)
    """The width and height of one frame pixel; smaller for frames with a higher magnification."""
    motion_blur_vector: tuple[float, float] = (0.0, 0.0)
    """The image displacement (x, y) during the exposure."""
    jacobian: tuple[tuple[float, float], tuple[float, float]] | None = None
    """For a rectified view: the 2x2 map, by rows, from the reference's display to the view's."""


def _compute_linear_weights(positions: Array, centers: Array) -> Array:
    """Compute the linear interpolation weights max(1 - |position - center|, 0), as (centers, positions)."""
    return np.asarray(np.maximum(1 - np.abs(positions - centers[:, None]), 0))


def _compute_lanczos_weights(positions: Array, centers: Array) -> Array:
    """Compute the Lanczos-4 interpolation weights, as (centers, positions).

    Linear weights would widen a measured PSF and attenuate its response near the Nyquist frequency.
    """
    distances = np.minimum(np.abs(positions - centers[:, None]), _LANCZOS_RADIUS)
    return np.asarray(np.sinc(distances) * np.sinc(distances / _LANCZOS_RADIUS))


def compute_support_radius(
    psf: Psf, geometry: BlurGeometry, scale: float, chroma_sigma_lr: tuple[float, float] = (0, 0)
) -> int:
    """Compute the radius, in grid pixels, of the kernel that `compute_grid_taps` returns."""
    extra_sigma_lr = max(*chroma_sigma_lr, SHARPENING_SIGMA_LR if psf.sharpening_amount else 0)
    radius = (
        np.hypot(psf.radius, _EXTRA_BLUR_RADIUS_SIGMAS * extra_sigma_lr) * max(geometry.pixel_size)
        + np.abs(geometry.motion_blur_vector).max() / 2
    )
    if geometry.jacobian:
        radius *= max(np.linalg.norm(geometry.jacobian, np.inf), 1)
    return int(np.ceil(radius * scale + 0.5))


def compute_grid_taps(
    psf: Psf, geometry: BlurGeometry, scale: float, chroma_sigma_lr: tuple[float, float] = (0, 0)
) -> Array:
    """Discretize a PSF, with its sharpening and motion blur, as a square kernel on the grid that sums to 1.

    The blurred estimate is sampled bilinearly, so the taps are those whose bilinear interpolant is the least
    squares fit to the continuous PSF.

    Args:
        psf: The PSF, in input pixels.
        geometry: The frames' pixel size and motion blur.
        scale: Grid pixels per display pixel of the reference.
        chroma_sigma_lr: The sigma (x, y) of an additional Gaussian blur. If nonzero, sharpening is omitted,
            because cameras sharpen only luma.
    """
    radius_hr = compute_support_radius(psf, geometry, scale, chroma_sigma_lr)
    extent = (radius_hr + 1) * _OVERSAMPLING
    offsets_hr = np.arange(-extent, extent + 1) / _OVERSAMPLING
    pixel_size_hr = scale * np.array(geometry.pixel_size)
    oversampled = psf.evaluate(offsets_hr / pixel_size_hr[0], offsets_hr / pixel_size_hr[1])

    def blur_oversampled(image: Array, sigma_lr: tuple[float, float]) -> Array:
        """Blur an oversampled PSF with a Gaussian of `sigma_lr` (x, y)."""
        sigma_x, sigma_y = np.maximum(np.array(sigma_lr) * pixel_size_hr * _OVERSAMPLING, 1e-3)
        return cv2.GaussianBlur(image, (0, 0), sigma_x, sigmaY=sigma_y, borderType=cv2.BORDER_CONSTANT)

    if any(chroma_sigma_lr):
        oversampled = blur_oversampled(oversampled, chroma_sigma_lr)
    elif psf.sharpening_amount:
        low_pass = blur_oversampled(oversampled, (SHARPENING_SIGMA_LR, SHARPENING_SIGMA_LR))
        oversampled = oversampled + psf.sharpening_amount * (oversampled - low_pass)
    if any(geometry.motion_blur_vector):
        kernel = build_motion_blur_kernel(np.array(geometry.motion_blur_vector) * scale * _OVERSAMPLING)
        oversampled = cv2.filter2D(oversampled, -1, kernel, borderType=cv2.BORDER_CONSTANT)
    if geometry.jacobian:
        about_center = np.column_stack([geometry.jacobian, extent * (1 - np.sum(geometry.jacobian, 1))])
        oversampled = cv2.warpAffine(oversampled, about_center, oversampled.shape)
    basis = _compute_linear_weights(offsets_hr, np.arange(-radius_hr, radius_hr + 1))
    projection = np.linalg.solve(basis @ basis.T, basis)
    taps = projection @ oversampled @ projection.T
    return np.asarray(taps / taps.sum())


def build_motion_blur_kernel(displacement: Array) -> Array:
    """Rasterize a centered line segment of extent `displacement` (x, y) pixels as a kernel that sums to 1."""
    radius = int(np.abs(displacement).max() / 2) + 1
    times, centers = np.linspace(-0.5, 0.5, 8 * radius + 1), np.arange(-radius, radius + 1)
    weights_y = _compute_linear_weights(times * displacement[1], centers)
    weights_x = _compute_linear_weights(times * displacement[0], centers)
    kernel = weights_y @ weights_x.T
    return np.asarray(kernel / kernel.sum())


def decompose_separable(kernel: Array) -> list[tuple[Array, Array]]:
    """Approximate a 2-D kernel by truncated SVD, as pairs of centered (vertical, horizontal) 1-D taps.

    The sum of the pairs' outer products approximates `kernel`, rescaled so that its elements sum to 1.
    """
    left_vectors, singular_values, right_vectors = np.linalg.svd(kernel)
    rank = int((singular_values > _MIN_RELATIVE_SINGULAR_VALUE * singular_values[0]).sum())
    pairs = [
        (_trim_taps(left_vectors[:, index] * singular_values[index]), _trim_taps(right_vectors[index]))
        for index in range(rank)
    ]
    total = sum(taps_y.sum() * taps_x.sum() for taps_y, taps_x in pairs)
    return [(taps_y / total, taps_x) for taps_y, taps_x in pairs]


def _trim_taps(taps: Array) -> Array:
    """Remove equally many negligible taps from both ends, so that the filter stays centered."""
    is_significant = np.abs(taps) > _MIN_RELATIVE_TAP * np.abs(taps).max()
    trim_count = int((is_significant | is_significant[::-1]).argmax())
    return taps[trim_count : len(taps) - trim_count]
