"""Translational alignment of search windows to the first, with a correlation and a sharpness for each."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from burstsharp.mobile.graphs import REGION_SIDE_LR, SEARCH_MARGIN_LR, WINDOW_SIDE_LR
from burstsharp.training.phone.filters import compute_gaussian_weights

UPPER_QUARTILE = 0.75
"""The quantile over frames that represents the good frames of a burst. Chosen."""

# These are chosen, unless a derivation is given.
_COARSE_STRIDE_LR = 4  # Grid spacing of the exhaustive search, in pixels.
_DISTANCE_PENALTY = 0.01  # Correlation subtracted per grid step of shift.
_ITERATION_SIGMAS_LR = (2.5, 1.6, 1.2, 1.2)  # Blur of each iteration; the last still suppresses aliasing.
_DETAIL_SIGMA_LR = 0.7  # The narrower Gaussian of the sharpness band-pass.
_VARIANCE_EPSILON = 1e-6  # About (0.25 / 255)^2: a quarter of a gray level counts as no texture.
_STEP_RELAXATION = 0.85  # Factor on each Gauss-Newton step.
_MAX_STEP_LR = 2  # Bound on each component of a step, in pixels.


class Alignment(NamedTuple):
    """Each window's alignment to window 0.

    Attributes:
        shifts: (dx, dy) from a point in window 0 to the same point in each window, in pixels, (frames, 2).
        correlation: Normalized cross-correlation with window 0 after alignment, (frames,). It is 1 for
            two textureless windows.
        sharpness: RMS fine detail relative to the frames' upper quartile, along the worse axis, (frames,).
    """

    shifts: Tensor
    correlation: Tensor
    sharpness: Tensor


def align_windows(windows: Tensor) -> Alignment:
    """Align the central 112x112 pixels of each window to window 0, by grid search and Lucas-Kanade.

    Args:
        windows: Single-channel uint8 images, (frames, 176, 176).
    """
    gray = windows.float() / 255
    shifts = _search_coarse_shifts(gray)
    for sigma in _ITERATION_SIGMAS_LR:
        shifts = shifts + _compute_lucas_kanade_step(_sample_regions(gray, shifts, sigma, sigma))
        shifts = shifts.clamp(-SEARCH_MARGIN_LR, SEARCH_MARGIN_LR)
    final_sigma = _ITERATION_SIGMAS_LR[-1]
    blurred = _subtract_mean(_sample_regions(gray, shifts, final_sigma, final_sigma))
    variance = _compute_mean(blurred * blurred) + _VARIANCE_EPSILON
    covariance = _compute_mean(blurred * blurred[:1]) + _VARIANCE_EPSILON
    correlation = covariance / (variance * variance[:1]).sqrt()
    # A difference of Gaussians along x and another along y, since motion blur may affect one axis only.
    detail_power = torch.stack(
        [
            _compute_mean((_subtract_mean(_sample_regions(gray, shifts, sigma_x, sigma_y)) - blurred) ** 2)
            for sigma_x, sigma_y in ((_DETAIL_SIGMA_LR, final_sigma), (final_sigma, _DETAIL_SIGMA_LR))
        ],
        1,
    )
    relative_power = (detail_power + _VARIANCE_EPSILON) / (
        compute_lower_quantile(detail_power, UPPER_QUARTILE) + _VARIANCE_EPSILON
    )
    return Alignment(shifts, correlation, relative_power.amin(1).sqrt())


def compute_lower_quantile(values: Tensor, fraction: float) -> Tensor:
    """Return the sorted element floor(fraction * (count - 1)) along axis 0, without interpolation.

    Rounding down keeps the second of two frames from being compared with frame 0's correlation of 1.
    """
    last_index = torch.arange(values.shape[0])[-1]
    return values.sort(0).values[(fraction * last_index).long()]


def _search_coarse_shifts(gray: Tensor) -> Tensor:
    """Find each window's shift from window 0 on a 4-pixel grid, by normalized cross-correlation.

    Args:
        gray: Intensities in [0, 1], (frames, 176, 176).

    Returns:
        (dx, dy) in pixels, (frames, 2).
    """
    coarse = functional.avg_pool2d(functional.avg_pool2d(gray[:, None], 2), 4, 2, 1, count_include_pad=False)
    radius, side_length = SEARCH_MARGIN_LR // _COARSE_STRIDE_LR, REGION_SIDE_LR // _COARSE_STRIDE_LR
    template = _subtract_mean(coarse[:1, 0, radius:-radius, radius:-radius])
    coarse = coarse - coarse.mean((2, 3), keepdim=True)
    local_mean, local_mean_square = (
        functional.avg_pool2d(functional.avg_pool2d(images, (side_length, 1), 1), (1, side_length), 1)
        for images in (coarse, coarse * coarse)
    )
    local_variance = (local_mean_square - local_mean * local_mean).relu() + _VARIANCE_EPSILON
    variance_product = local_variance * (_compute_mean(template * template) + _VARIANCE_EPSILON)
    scores = functional.conv2d(coarse, template[None]) / side_length**2 / variance_product.sqrt()
    offsets = torch.arange(-radius, radius + 1.0)
    candidates = torch.stack(torch.meshgrid(offsets, offsets, indexing="ij")[::-1], 2).reshape(-1, 2)
    # On periodic or textureless content many shifts tie; the penalty selects the smallest.
    scores = scores.flatten(1) - _DISTANCE_PENALTY * (candidates * candidates).sum(1).sqrt()
    return _COARSE_STRIDE_LR * candidates[scores.argmax(1)]


def _sample_regions(gray: Tensor, shifts: Tensor, sigma_x: float, sigma_y: float) -> Tensor:
    """Sample each window's shifted central region at a stride of 2 pixels, with a Gaussian kernel.

    Unlike bilinear interpolation, a Gaussian blurs equally at every sub-pixel phase.

    Args:
        gray: Intensities, (frames, 176, 176).
        shifts: (dx, dy) added to the sample positions, in pixels, (frames, 2).
        sigma_x: The kernel's horizontal sigma, in pixels.
        sigma_y: Its vertical sigma.

    Returns:
        Samples, (frames, 56, 56).
    """
    pixel_positions = torch.arange(float(WINDOW_SIDE_LR))
    sample_positions = torch.arange(SEARCH_MARGIN_LR + 0.5, SEARCH_MARGIN_LR + REGION_SIDE_LR, 2)

    def compute_weights(axis_shifts: Tensor, sigma: float) -> Tensor:
        distance = pixel_positions - (sample_positions + axis_shifts[:, None])[..., None]
        return compute_gaussian_weights(distance, sigma)

    sampled_rows = compute_weights(shifts[:, 1], sigma_y) @ gray
    return sampled_rows @ compute_weights(shifts[:, 0], sigma_x).transpose(1, 2)


def _compute_lucas_kanade_step(regions: Tensor) -> Tensor:
    """Compute one damped Gauss-Newton update of each region's translation towards region 0.

    Each region's mean and variance are first matched to region 0's. With g the gradient of region 0,
    step = 0.85 * (mean(g g') + damping I)^-1 mean(g (region 0 - region)), clipped to 2 pixels.

    Args:
        regions: Samples at a stride of 2 pixels, (frames, 56, 56).

    Returns:
        (dx, dy) in pixels, (frames, 2).
    """
    regions = _subtract_mean(regions)
    variance = _compute_mean(regions * regions) + _VARIANCE_EPSILON
    regions = regions * (variance[:1] / variance).sqrt()[:, None, None]
    reference = regions[:1]
    # A five-point stencil: the central difference underestimates the gradient, so steps would overshoot.
    dx, dy = (
        (8 * (image[:, 2:-2, 3:-1] - image[:, 2:-2, 1:-3]) - image[:, 2:-2, 4:] + image[:, 2:-2, :-4]) / 24
        for image in (reference, reference.transpose(1, 2))
    )
    dy, residual = dy.transpose(1, 2), (reference - regions)[:, 2:-2, 2:-2]
    damping = 0.25 * _VARIANCE_EPSILON
    xx, xy, yy = _compute_mean(dx * dx) + damping, _compute_mean(dx * dy), _compute_mean(dy * dy) + damping
    rhs_x, rhs_y = _compute_mean(dx * residual), _compute_mean(dy * residual)
    numerator = torch.stack([yy * rhs_x - xy * rhs_y, xx * rhs_y - xy * rhs_x], 1)
    return (_STEP_RELAXATION * numerator / (xx * yy - xy * xy)).clamp(-_MAX_STEP_LR, _MAX_STEP_LR)


def _compute_mean(images: Tensor) -> Tensor:
    """Compute the mean of each image: (frames, height, width) to (frames,)."""
    return images.mean((1, 2))


def _subtract_mean(images: Tensor) -> Tensor:
    """Subtract from each of `images`, (frames, height, width), its own mean."""
    return images - images.mean((1, 2), keepdim=True)
