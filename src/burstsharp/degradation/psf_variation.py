"""A PSF that widens toward the corners of the image: sigma^2 = center sigma^2 + k r^p.

r is the distance from the image center relative to the corners', and p is 2, or 4 as under field curvature.
Soft content can only widen an edge, so each patch of a lattice either shows the model's variance, or is an
outlier above it. A single patch well below the model therefore counts heavily against it.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import cv2
import numpy as np

from burstsharp.arrays import Array, FloatArray
from burstsharp.degradation.patch_spectra import render_gray_patch
from burstsharp.estimation.model import BurstModel
from burstsharp.findings import Finding
from burstsharp.geometry import Box
from burstsharp.imaging.filters import dilate_square, filter_gaussian
from burstsharp.imaging.psf import RadialVariation
from burstsharp.imaging.psf_regression import DEFAULT_PSF

# Lengths are in sensor pixels, and all values are tuned.
_PATCH_SIDE_RANGE, _PATCH_SIDE_FRACTION, _PATCHES_PER_AXIS = (96, 160), 1 / 7, 9
_MIN_IMAGE_SIDE = 384
_SIGMAS = np.array([0.7, 1.4, 2.4])
_MIN_GRADIENT_PER_NOISE_SIGMA, _RIDGE_FRACTION = 1.0, 0.85
_MAX_ORDER_ERROR = 0.12  # of the logarithm of the coarsest squared gradient, from a step edge's
_MIN_EDGE_COUNT, _EDGE_QUANTILE = 12, 0.25
# A patch's error is Student's t in log(variance + offset), unless its content is soft.
_VARIANCE_OFFSET, _LOG_VARIANCE_SIGMA, _DEGREES_OF_FREEDOM = 0.6, 0.1, 5
_SOFT_PATCH_DENSITY = 0.12  # relative to the peak of that distribution
_EXPONENTS, _CORNER_VARIANCES = (2, 4), np.arange(0, 3.01, 0.1)
_CENTER_VARIANCES = np.arange(0, 2.01, 0.05)
_DEPTH_VARIANCES, _STEP_RADII = np.geomspace(0.25, 4, 17), np.arange(0.3, 0.8, 0.1)
_RAMP_STARTS, _RAMP_DIRECTION_COUNT = (-0.6, -0.2, 0.3), 8
_LENS_CORNER_VARIANCE_RANGE = 0.25, 2.5  # less gains nothing, and more is likelier to be depth of field
# The least log likelihood ratios to a uniform PSF: in all, in each half, and in each quadrant of the image.
_MIN_LOG_RATIO, _MIN_HALF_LOG_RATIO, _MIN_QUADRANT_LOG_RATIO = 10.0, 2.0, -2.5
_CALIBRATION_TILE_QUANTILE = 0.2


def estimate_psf_variation(model: BurstModel, mode: str, calibration_boxes: Sequence[Box]) -> BurstModel:
    """Return the model with the PSF of the image center, its variation and a finding, or else unchanged.

    Args:
        model: After calibration. Only a `gaussian` or a `pixel` PSF can vary.
        mode: The value of `--psf-variation`. `auto` keeps a known PSF, and `on` takes it for the center's.
        calibration_boxes: Where an unknown PSF was estimated, in the reference's display pixels.
    """
    psf = model.psf
    if (
        mode == "off"
        or (mode == "auto" and model.is_psf_known)
        or psf.kind not in ("gaussian", "pixel")
        or psf.variation is not None
        or min(model.region[2:]) < _MIN_IMAGE_SIDE
    ):
        return model
    offsets, variances = _measure_edge_variances(model)
    if not len(variances):
        return model
    variation, is_winner = _fit_variation(offsets, variances)
    if not variation.corner_variance or (mode == "auto" and not is_winner):
        return model
    center_sigma = psf.size
    if not model.is_psf_known:
        radii = np.array([np.hypot(*_normalize_position(model, box.center)) for box in calibration_boxes])
        # The estimate follows the sharpest edges of the calibration tiles.
        included_variance = np.quantile(variation.compute_variance(radii), _CALIBRATION_TILE_QUANTILE)
        center_sigma = max(psf.size**2 - included_variance, min(psf.size, DEFAULT_PSF.sigma) ** 2) ** 0.5
    corner_sigma = (center_sigma**2 + variation.corner_variance) ** 0.5
    description = (
        f"a PSF sigma that grows from {center_sigma:.2f} pixels at the center to {corner_sigma:.2f} in the "
        "corners, deconvolved tile by tile"
    )
    return replace(
        model.replace_psf(
            replace(psf, size=float(center_sigma), variation=variation), is_known=model.is_psf_known
        ),
        findings=(*model.findings, Finding("psf-variation", description, "--psf-variation off")),
    )


def localize_psf(model: BurstModel, position: Array) -> BurstModel:
    """Return the model with the uniform PSF that applies at the display position `position` (x, y)."""
    if (variation := model.psf.variation) is None:
        return model
    variance = variation.compute_variance(np.hypot(*_normalize_position(model, position)))
    psf = replace(model.psf, size=float(np.sqrt(model.psf.size**2 + variance)), variation=None)
    return model.replace_psf(psf, is_known=model.is_psf_known)


def _normalize_position(model: BurstModel, position: Array) -> Array:
    """Convert a display position to its offset from the image center, in units of half the diagonal."""
    size = model.metadata.size
    return np.asarray((position - Box(0, 0, *size).center) / (np.hypot(*size) / 2))


def _measure_edge_variances(model: BurstModel) -> tuple[Array, Array]:
    """Return the offsets, (count, 2), and the edge variances of up to 9x9 patches of the reference."""
    pixel_size = np.array(model.metadata.pixel_size)
    area = Box.from_points(model.region.corners / pixel_size)
    side = min(*area[2:], int(np.clip(_PATCH_SIDE_FRACTION * min(area[2:]), *_PATCH_SIDE_RANGE)))
    xs, ys = (
        np.linspace(start, start + length - side, _PATCHES_PER_AXIS).astype(int).tolist()
        for start, length in zip(area[:2], area[2:], strict=True)
    )
    offsets, variances = [], []
    for box in (Box(x, y, side, side) for x, y in product(xs, ys)):
        if (
            variance := _measure_edge_variance(model, render_gray_patch(model, model.reference, box))
        ) is not None:
            offsets.append(_normalize_position(model, box.center * pixel_size))
            variances.append(variance)
    return np.array(offsets), np.array(variances)


def _measure_edge_variance(model: BurstModel, gray: FloatArray) -> float | None:
    """Estimate the variance v of the blur of the sharper edges in `gray`, or return None if it has too few.

    After a Gaussian of sigma s, the squared gradient on a step edge is proportional to 1 / (v + s^2), so its
    ratio at two scales gives v. A third scale rejects lines and texture, on which it falls faster. The
    gradient filter and the demosaicing add a constant to v.
    """
    gradients = np.stack([_compute_squared_gradient(gray, sigma) for sigma in _SIGMAS])
    scale = model.intensity_scale
    noise_variance = model.noise.compute_variance(np.nan_to_num(scale.normalize(gray)).mean()) * scale.span**2
    is_ridge = (
        (gradients[1] > _MIN_GRADIENT_PER_NOISE_SIGMA**2 * noise_variance)
        & (gradients[0] > np.maximum(gradients[1], _RIDGE_FRACTION * dilate_square(gradients[0], 1)))
        & (gradients[2] > 0)
    )
    (fine, medium, coarse), squared_sigmas = gradients[:, is_ridge], _SIGMAS**2
    variances = (medium * squared_sigmas[1] - fine * squared_sigmas[0]) / (fine - medium)
    expected_coarse = medium * (variances + squared_sigmas[1]) / (variances + squared_sigmas[2])
    variances = variances[np.abs(np.log(coarse / expected_coarse)) < _MAX_ORDER_ERROR]
    return (
        max(float(np.quantile(variances, _EDGE_QUANTILE)), 0) if len(variances) >= _MIN_EDGE_COUNT else None
    )


def _compute_squared_gradient(gray: FloatArray, sigma: float) -> FloatArray:
    """Compute the squared gradient magnitude after a Gaussian of `sigma`. It is 0 near a NaN."""
    blurred = filter_gaussian(gray, sigma, round(3 * sigma), cv2.BORDER_REFLECT)
    x, y = (cv2.Sobel(blurred, -1, order, 1 - order, scale=1 / 8) for order in (1, 0))
    return np.asarray(np.fmax(x * x + y * y, 0), np.float32)


def _compute_log_likelihoods(variances: Array, modeled_variances: Array) -> Array:
    """Compute each patch's log likelihood, up to a constant. The arguments broadcast."""
    errors = (
        np.log((variances + _VARIANCE_OFFSET) / (modeled_variances + _VARIANCE_OFFSET)) / _LOG_VARIANCE_SIGMA
    )
    density = (1 + errors**2 / _DEGREES_OF_FREEDOM) ** (-(_DEGREES_OF_FREEDOM + 1) / 2)
    return np.asarray(np.log(density + _SOFT_PATCH_DENSITY * (1 + np.tanh(errors)) / 2))


def _fit_profiles(variances: Array, added_variances: Array) -> tuple[int, Array]:
    """Select the likeliest row of `added_variances`, (profile_count, patch_count), and center variance.

    Returns:
        The row's index, and each patch's log likelihood.
    """
    log_likelihoods = _compute_log_likelihoods(
        variances, added_variances[:, None] + _CENTER_VARIANCES[:, None]
    )
    row, column = np.unravel_index(log_likelihoods.sum(2).argmax(), log_likelihoods.shape[:2])
    return int(row), log_likelihoods[row, column]


def _fit_variation(offsets: Array, variances: Array) -> tuple[RadialVariation, bool]:
    """Return the likeliest variation, and whether it wins.

    It must beat a uniform PSF in each half of the image, be refuted in no quadrant, and beat depth of field.
    """
    radii = np.hypot(*offsets.T)
    candidates = [RadialVariation(k, p) for k, p in product(_CORNER_VARIANCES.tolist(), _EXPONENTS)]
    profiles = np.array([candidate.compute_variance(radii) for candidate in candidates])
    index, log_likelihoods = _fit_profiles(variances, profiles)
    log_ratios = log_likelihoods - _fit_profiles(variances, np.zeros((1, len(radii))))[1]
    quadrant_log_ratios = np.bincount((offsets > 0) @ (1, 2), log_ratios, 4).reshape(2, 2)
    min_variance, max_variance = _LENS_CORNER_VARIANCE_RANGE
    is_winner = (
        min_variance <= candidates[index].corner_variance <= max_variance
        and log_ratios.sum() > _MIN_LOG_RATIO
        and min(quadrant_log_ratios.sum(axis).min() for axis in (0, 1)) > _MIN_HALF_LOG_RATIO
        and quadrant_log_ratios.min() > _MIN_QUADRANT_LOG_RATIO
        and log_likelihoods.sum() > _fit_profiles(variances, _list_depth_profiles(offsets))[1].sum()
    )
    return candidates[index], bool(is_winner)


def _list_depth_profiles(offsets: Array) -> Array:
    """List the variances that depth of field may add at `offsets`, as (profile_count, patch_count).

    A step in the radius is a sharp subject before a defocused background, and a ramp is a tilted plane.
    """
    angles = 2 * np.pi * np.arange(_RAMP_DIRECTION_COUNT) / _RAMP_DIRECTION_COUNT
    distances = np.stack([np.cos(angles), np.sin(angles)], 1) @ offsets.T
    ramps = [np.maximum(distances - start, 0) for start in _RAMP_STARTS]
    shapes = np.vstack([np.hypot(*offsets.T) > _STEP_RADII[:, None], *ramps])
    return np.vstack([variance * shapes for variance in _DEPTH_VARIANCES])
