"""A frame's local warp and local sharpness against a template, fast enough for thousands of frames.

Both are linear regressions of the frame's difference from the template on derivatives of the template
(Lucas-Kanade). So noise, hot pixels and codec artifacts do not pass for sharpness, as they do in measures of
gradient energy, and all that depends on the template is computed once.
"""

from typing import NamedTuple

import cv2
import numpy as np

from burstsharp.arrays import Array, FloatArray, as_float32
from burstsharp.geometry import Box, MotionBasis
from burstsharp.imaging.filters import blur_gaussian, resize_bilinear
from burstsharp.imaging.preview import average_channels
from burstsharp.registration.lattice_windows import Window

NODE_SPACING = 8
"""The lattice pixels between the nodes of a warp or sharpness map; tuned."""

# All values are tuned. Lengths are in pixels of a pyramid level, and window sigmas in its node spacings.
_COARSE_NODE_SPACING = 4
_COARSEST_SIDE, _MIN_HALVING_COUNT, _MAX_HALVING_COUNT = 160, 2, 5
_COARSE_ITERATION_COUNT = 2
_LOW_PASS_SIGMA, _HIGH_PASS_SIDE, _SHARPNESS_SIGMA = 1.0, 15, 1.5
_WARP_WINDOW_SIGMAS, _WARP_PRIOR_SIGMA = (5.0, 1.5, 0.5), 0.4
_SHARPNESS_WINDOW_SIGMAS, _SHARPNESS_PRIOR_SIGMA = (np.inf, 5.0, 1.5), 0.25
_MIN_RELATIVE_NOISE = 0.05  # of the template's RMS detail; stands for errors of the model
_MAX_STEP = 2.0
_EXPOSURE_SIGMA = 2.0
_MIN_VISIBLE_FRACTION = 0.5
_COHERENCE_LAG = 2  # nodes


class SeeingMeasurement(NamedTuple):
    """One frame against the template. The maps have one entry for each node."""

    warp: Array
    """(rows, columns, 2) of float16: the template's p shows the same as the window's p + offset + warp."""
    sharpness: FloatArray
    """(rows, columns): the amplitude of the frame's fine detail over the template's. -inf out of its view."""
    gain: float
    offset: float
    """The frame is gain * template + offset, in fractions of full scale."""
    match_score: float
    """The correlation of the aligned frame's detail with the template's."""


def get_halving_count(region: Box) -> int:
    """Return the number of pyramid levels above the finest one."""
    count = round(float(np.log2(max(region[2:]) / _COARSEST_SIDE)))
    return int(np.clip(count, _MIN_HALVING_COUNT, _MAX_HALVING_COUNT))


def get_size_multiple(region: Box) -> int:
    """Return the number by which a window's sides must be divisible for the pyramid of `region`."""
    return int(_COARSE_NODE_SPACING * 2 ** get_halving_count(region))


class _LocalRegression:
    """Solves residual = regressors . x around each node, by ridge regressions in ever smaller windows.

    Each window refines the estimate of the larger one as far as its texture exceeds the noise.
    """

    def __init__(
        self, regressors: list[FloatArray], spacing: int, window_sigmas: tuple[float, ...], ridge: float
    ) -> None:
        """Prepare for (height, width) `regressors`. `ridge` is the noise variance over x's prior variance."""
        self._regressors, self._spacing = regressors, spacing
        self.matrices = np.stack([self._project_plane(regressor) for regressor in regressors], 2)
        self._windows = []
        for sigma in window_sigmas:
            pixel_count = min(spacing**2 * 4 * np.pi * sigma**2, regressors[0].size)
            damped = _average_nodes(self.matrices, sigma) + ridge / pixel_count * np.eye(len(regressors))
            self._windows.append((sigma, as_float32(np.linalg.inv(damped))))

    def fit_coefficients(self, residual: FloatArray, current: FloatArray | None = None) -> FloatArray:
        """Return x, (rows, columns, regressors). `residual` is what remains after the estimate `current`."""
        rhs = self._project_plane(residual)
        if current is not None:
            rhs += _multiply_nodes(self.matrices, current)
        estimate = np.zeros_like(rhs)
        for sigma, inverse in self._windows:
            remainder = _average_nodes(rhs - _multiply_nodes(self.matrices, estimate), sigma)
            estimate += _multiply_nodes(inverse, remainder)
        return estimate

    def _project_plane(self, plane: FloatArray) -> FloatArray:
        """Compute the mean of `plane` times each regressor around each node, (rows, columns, regressors)."""
        return np.stack(
            [_average_blocks(plane * regressor, self._spacing) for regressor in self._regressors], 2
        )


class _Level:
    """One level of the template's pyramid."""

    def __init__(self, gray: FloatArray, valid: FloatArray, spacing: int, noise_sigma: float) -> None:
        self.gray, self.valid = gray, valid
        self.coordinates = as_float32(np.moveaxis(np.indices(gray.shape)[::-1], 0, 2).copy())
        self.detail = _filter_band(gray) * valid
        self.noise_variance = noise_sigma**2 + _MIN_RELATIVE_NOISE**2 * float(self.detail.var()) + 1e-20
        gradients = [as_float32(-gradient * valid) for gradient in np.gradient(_filter_band(gray))[::-1]]
        self.regression = _LocalRegression(
            gradients, spacing, _WARP_WINDOW_SIGMAS, self.noise_variance / _WARP_PRIOR_SIGMA**2
        )


class SeeingTemplate:
    """A low-noise image of the region, prepared for measuring frames against it. Threads may share it."""

    def __init__(self, window: Window, region: Box, noise_sigma: float) -> None:
        """Build the pyramid of `window`. `noise_sigma` is one frame's, in the mean of its channels."""
        gray, valid, self._levels = average_channels(window.values), as_float32(window.valid), []
        for index in range(get_halving_count(region) + 1):
            self._levels.append(
                _Level(
                    _average_blocks(gray, 2**index),
                    as_float32(_average_blocks(valid, 2**index) > 0.99),
                    _COARSE_NODE_SPACING if index else NODE_SPACING,
                    noise_sigma / 2**index,
                )
            )
        finest = self._levels[0]
        fine_detail = (finest.detail - blur_gaussian(finest.detail, _SHARPNESS_SIGMA)) * finest.valid
        self._sharpness_regression = _LocalRegression(
            [fine_detail],
            NODE_SPACING,
            _SHARPNESS_WINDOW_SIGMAS,
            finest.noise_variance / _SHARPNESS_PRIOR_SIGMA**2,
        )

    def measure_window(self, window: Window) -> SeeingMeasurement:
        """Estimate the warp from coarse to fine, and then the sharpness."""
        gray = np.ascontiguousarray(average_channels(window.values))
        gain, offset = self._fit_exposure(gray, window.valid)
        pyramid = [((gray - np.float32(offset)) / np.float32(gain), window.valid * np.uint8(255))]
        while len(pyramid) < len(self._levels):
            pyramid.append((_average_blocks(pyramid[-1][0], 2), _average_blocks(pyramid[-1][1], 2)))
        total = np.full((1, 1, 2), window.offset, np.float32)
        for index, (level, (plane, valid)) in reversed(
            list(enumerate(zip(self._levels, pyramid, strict=True)))
        ):
            start = resize_bilinear(total, level.regression.matrices.shape) / np.float32(2**index)
            step = np.zeros_like(start)
            # Linear interpolation blurs by the sub-pixel phase, which would distort the sharpness.
            interpolation = cv2.INTER_LINEAR if index else cv2.INTER_CUBIC
            for iteration in range(_COARSE_ITERATION_COUNT if index else 1):
                positions = level.coordinates + resize_bilinear(start + step, plane.shape)
                aligned = cv2.remap(plane, positions, None, interpolation, borderMode=cv2.BORDER_REPLICATE)
                if not iteration:
                    is_visible = cv2.remap(valid, positions, None, cv2.INTER_NEAREST) == 255
                    weight = level.valid * is_visible
                residual = _filter_band((aligned - level.gray) * weight)
                step = level.regression.fit_coefficients(residual, step).clip(-_MAX_STEP, _MAX_STEP)
            total = (start + step) * np.float32(2**index)
        sharpness = 1 + self._sharpness_regression.fit_coefficients(residual)[..., 0]
        sharpness *= min(gain, 1)  # a frame behind a cloud is noisier
        sharpness[_average_blocks(as_float32(is_visible), NODE_SPACING) < _MIN_VISIBLE_FRACTION] = -np.inf
        expected = (level.detail * weight).ravel()
        actual = expected + (residual * weight).ravel()
        score = expected @ actual / (np.linalg.norm(expected) * np.linalg.norm(actual) + 1e-30)
        return SeeingMeasurement(
            (total - window.offset).astype(np.float16), sharpness, gain, offset, float(score)
        )

    def measure_nonrigid_warp(self, warp: Array) -> float:
        """Measure the RMS, in lattice pixels, of the coherent part of `warp` that no homography explains.

        Noise and a change of blur also displace the estimate, but differently at each node. So this is the
        root of the covariance between nodes 16 pixels apart, weighted by their texture.
        """
        matrices = self._levels[0].regression.matrices.astype(float)
        rows, columns = warp.shape[:2]
        nodes = np.moveaxis(np.indices((rows, columns))[::-1], 0, 2)
        jacobians = MotionBasis(Box(0, 0, columns, rows)).compute_jacobian(nodes)
        weighted = matrices @ jacobians
        parameters = np.linalg.lstsq(
            np.einsum("rcap,rcaq", weighted, jacobians), np.einsum("rcap,rca", weighted, warp)
        )[0]
        roots = np.sqrt(np.trace(matrices, axis1=2, axis2=3))[..., None]
        errors, lag = roots * (warp - jacobians @ parameters), _COHERENCE_LAG
        covariance, total = (
            (planes[lag:] * planes[:-lag]).sum() + (planes[:, lag:] * planes[:, :-lag]).sum()
            for planes in (errors, roots)
        )
        return float(np.sqrt(max(covariance, 0) / (2 * total + 1e-30)))

    def _fit_exposure(self, gray: FloatArray, valid: Array) -> tuple[float, float]:
        """Match the mean and the variance of a window to the template's, under a blur wider than seeing."""
        level, factor = self._levels[-1], 2 ** (len(self._levels) - 1)
        overlap = level.valid * (_average_blocks(valid * np.uint8(255), factor) == 255)
        if not overlap.any():
            return 1.0, 0.0
        coverage = blur_gaussian(overlap, _EXPOSURE_SIGMA)[overlap > 0]
        values, template_values = (
            blur_gaussian(plane * overlap, _EXPOSURE_SIGMA)[overlap > 0] / coverage
            for plane in (_average_blocks(gray, factor), level.gray)
        )
        gain = np.sqrt((values.var() + level.noise_variance) / (template_values.var() + level.noise_variance))
        return float(gain), float(values.mean() - gain * template_values.mean())


def _filter_band(plane: FloatArray) -> FloatArray:
    """Remove the finest noise, and brightness changes over more than about 15 pixels."""
    smooth = blur_gaussian(plane, _LOW_PASS_SIGMA)
    return as_float32(smooth - cv2.blur(smooth, (_HIGH_PASS_SIDE, _HIGH_PASS_SIDE)))


def _average_blocks(plane: Array, factor: int) -> Array:
    """Compute the means of blocks whose side `factor` is a power of 2. OpenCV is fastest at halving."""
    for _ in range(factor.bit_length() - 1):
        plane = cv2.resize(plane, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return plane


def _average_nodes(nodes: FloatArray, sigma: float) -> FloatArray:
    """Blur (rows, columns, ...) by a Gaussian of `sigma` nodes; an infinite one gives the global mean."""
    if np.isinf(sigma):
        return np.broadcast_to(nodes.mean((0, 1)), nodes.shape)
    return blur_gaussian(nodes.reshape(*nodes.shape[:2], -1), sigma).reshape(nodes.shape)


def _multiply_nodes(matrices: FloatArray, vectors: FloatArray) -> FloatArray:
    """Compute each node's product of a matrix of at most 2x2 and a vector."""
    return as_float32(np.einsum("...ij,...j->...i", matrices, vectors))
