"""The distance of each frame of a burst from the temporal median, measured on thumbnails."""

from collections.abc import Sequence

import cv2
import numpy as np

from burstsharp.arrays import Array
from burstsharp.geometry import make_translation
from burstsharp.imaging.filters import blur_gaussian
from burstsharp.imaging.statistics import compute_finite_median
from burstsharp.registration.pyramid import RegistrationImage

# All values are chosen.
_SMOOTHING_SIGMA = 1.5  # thumbnail pixels; makes a misalignment of up to a pixel nearly linear
_BORDER_WIDTH = 3  # thumbnail pixels, on which the smoothing depends on what is out of view
_MIN_FRAME_COUNT = 3  # at a pixel, for its median to be a majority
_MIN_PIXEL_COUNT = 64  # for the fit of eleven parameters
_FIT_ITERATIONS = 3
_CAUCHY_SCALE = 3.5  # in median absolute residuals: 2.385 sigma, for 95% efficiency on Gaussian noise


def measure_consensus_distances(thumbnails: Sequence[RegistrationImage], shifts: Array) -> Array:
    """Measure how far each thumbnail is from the per-pixel median of all, relative to the median's contrast.

    Exposure, blur and a small affine motion do not count. Clouds, haze and occlusions do.

    Args:
        thumbnails: Images of equal shape.
        shifts: (count, 2): the integer (x, y) that maps each thumbnail's pixels to a common grid.

    Returns:
        (count,): the RMS residual over the standard deviation of the median. NaN where a thumbnail has too
        few pixels in common with the others.
    """
    stack = np.stack([_align_thumbnail(*pair) for pair in zip(thumbnails, shifts, strict=True)])
    distances = np.full(len(stack), np.nan)
    is_covered = np.isfinite(stack).sum(0) >= _MIN_FRAME_COUNT
    if is_covered.sum() < _MIN_PIXEL_COUNT or min(is_covered.shape) < _MIN_FRAME_COUNT:
        return distances
    # The median of frames with different exposures would be the middle exposure alone.
    for image in stack:
        if (values := image[np.isfinite(image)]).size:
            low, median, high = np.quantile(values, [0.25, 0.5, 0.75])
            image[:] = (image - median) / (high - low + 0.1 * values.std() + 1e-9)
    consensus = np.full(is_covered.shape, np.nan, np.float32)
    consensus[is_covered] = compute_finite_median(stack[:, is_covered], 0)
    regressors, contrast = _build_regressors(consensus), float(np.nanstd(consensus))
    has_regressors = np.isfinite(regressors).all(2)
    for index, image in enumerate(stack):
        is_used = has_regressors & np.isfinite(image)
        if is_used.sum() >= _MIN_PIXEL_COUNT:
            residual, gain = _fit_robustly(regressors[is_used], image[is_used])
            distances[index] = np.sqrt(np.mean(np.square(residual))) / (max(gain, 0) * contrast + 1e-6)
    return distances


def _align_thumbnail(thumbnail: RegistrationImage, shift: Array) -> Array:
    """Smooth and shift the gray values, (height, width), with NaN where they are invalid or out of view."""
    coverage = blur_gaussian(thumbnail.valid, _SMOOTHING_SIGMA)
    smoothed = blur_gaussian(thumbnail.gray * thumbnail.valid, _SMOOTHING_SIGMA) / (coverage + 1e-6)
    interior = np.zeros_like(thumbnail.valid)
    inner = (slice(_BORDER_WIDTH, -_BORDER_WIDTH),) * 2
    interior[inner] = thumbnail.valid[inner]
    gray, valid = (
        cv2.warpAffine(plane, make_translation(*shift)[:2], thumbnail.box[2:], flags=cv2.INTER_NEAREST)
        for plane in (smoothed, interior)
    )
    return np.where(valid > 0, gray, np.float32(np.nan))


def _build_regressors(consensus: Array) -> Array:
    """Return (height, width, 11): the derivatives by gain, offset, blur and affine motion."""
    dy, dx = np.gradient(consensus)
    y, x = np.meshgrid(*(np.linspace(-1, 1, length) for length in consensus.shape), indexing="ij")
    blur = [cv2.Sobel(consensus, cv2.CV_32F, 2 - y_order, y_order) for y_order in range(3)]
    motion = [gradient * factor for gradient in (dx, dy) for factor in (1, x, y)]
    return np.stack([consensus, np.ones_like(consensus), *blur, *motion], 2)


def _fit_robustly(regressors: Array, values: Array) -> tuple[Array, float]:
    """Fit `values` by iteratively reweighted least squares. Return the residuals and the gain."""
    weights = np.ones(len(values))
    for _ in range(_FIT_ITERATIONS):
        weighted = regressors.T * weights
        coefficients = np.linalg.lstsq(weighted @ regressors, weighted @ values)[0]
        residual = values - regressors @ coefficients
        weights = 1 / (1 + np.square(residual / (_CAUCHY_SCALE * np.median(np.abs(residual)) + 1e-9)))
    return residual, float(coefficients[0])
