"""Gains, offsets and noise from the frames' smoothed images, to the accuracy that photometry needs.

The solver's own estimates compare samples with a deblurred image. On undersampled stars that biases the gains
by percents, and hides the shot noise under the misfit.
"""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from burstsharp.arrays import Array, FloatArray, as_float32
from burstsharp.estimation.aligned_images import (
    SMOOTH_SIGMA_LR,
    SMOOTH_STRIDE_LR,
    align_frames,
    get_coarse_coordinates,
)
from burstsharp.estimation.model import BurstModel
from burstsharp.estimation.tile import Tile
from burstsharp.imaging.filters import compute_laplacian, dilate_square
from burstsharp.imaging.noise import NoiseModel, estimate_single_frame_noise
from burstsharp.imaging.statistics import compute_finite_median

# All values are chosen.
_MIN_COVERAGE = 0.97  # with less, missing samples distort the smoothed image
_APERTURE_RADIUS = 3  # strides
_MIN_POINT_COUNT = 16
_MAX_GAIN_CHANGE = 0.3  # a larger correction shows that the scene does not determine the gain
_MAX_FIT_POINT_COUNT = 10_000  # of the brightest points, and of the others
_FIT_ITERATION_COUNT = 300
_MAX_VARIANCE_Z_SCORE = 5
_NOISE_FRACTION_EXPONENT = 4
_MIN_READ_VARIANCE = 1e-12  # squared normalized intensity; about the rounding error of float32 sums


def calibrate_exposures(model: BurstModel, tiles: Sequence[Tile]) -> BurstModel:
    """Return the model with the gains and offsets that give all frames the reference's flux.

    With a frame's smoothed image y and the median m of all, gain = cov(z, y) / cov(z, m). The instrument z is
    the local maximum of m. It is constant over a star, so this is aperture photometry, which the seeing does
    not affect. Gains that differ by no more than their noise are shrunk toward each other (empirical Bayes).
    """
    points: dict[int, list[Array]] = {}
    for tile in tiles:
        images, _, coverage = align_frames(model, tile, SMOOTH_SIGMA_LR, SMOOTH_STRIDE_LR)
        median = np.nan_to_num(compute_finite_median(images, 0))
        instrument = np.stack([dilate_square(plane, _APERTURE_RADIUS) for plane in median])
        is_unsaturated = ~_find_saturated_points(model, tile, median.shape[1:])
        for samples, image, frame_coverage in zip(tile.frame_samples, images, coverage, strict=True):
            is_valid = (frame_coverage > _MIN_COVERAGE) & is_unsaturated
            frame = samples.get_frame(model)
            recorded = frame.gain * image[is_valid] + frame.offset
            points.setdefault(samples.model_index, []).append(
                np.stack([instrument[is_valid], median[is_valid], recorded]).astype(float)
            )
    all_points = {index: np.concatenate(parts, 1) for index, parts in points.items()}
    fitted = {index: rows for index, rows in all_points.items() if rows.shape[1] >= _MIN_POINT_COUNT}
    if 0 not in fitted:
        return model
    log_gains, variances = np.array([_fit_gain(model, *item) for item in fitted.items()]).T
    deviations = log_gains - np.median(log_gains)
    # Each gain is judged on its own deviation too, so that one cloudy frame is not shrunk with the rest.
    prior_variances = np.maximum(np.median(deviations**2) - variances, deviations**2 - 4 * variances).clip(0)
    gains = np.exp(
        np.median(log_gains) + deviations * prior_variances / (prior_variances + variances + 1e-20)
    )
    offsets = np.array([_fit_offset(*item) for item in zip(fitted.values(), gains, strict=True)])
    gains /= gains[0]
    offsets -= gains * offsets[0]
    return model.replace_frames(
        {
            index: replace(model.frames[index], gain=float(gain), offset=float(offset))
            for index, gain, offset in zip(fitted, gains, offsets, strict=True)
        }
    )


def _fit_gain(model: BurstModel, model_index: int, points: Array) -> tuple[float, float]:
    """Return the logarithm of a frame's gain over the median, and its variance.

    The rows of `points` are the instrument, the median, and the frame as recorded.
    """
    instrument, median, recorded = points
    instrument = instrument - instrument.mean()
    covariance, initial_gain = instrument @ median + 1e-20, model.frames[model_index].gain
    gain = instrument @ recorded / covariance
    if not abs(gain / initial_gain - 1) < _MAX_GAIN_CHANGE:
        return np.log(initial_gain), 0.0
    variance = instrument**2 @ model.noise.compute_variance(recorded)
    return np.log(gain), variance / (SMOOTH_STRIDE_LR * gain * covariance) ** 2


def _fit_offset(points: Array, gain: float) -> float:
    """Fit a frame's offset on the darker half of `points`, where an error of `gain` matters least."""
    instrument, median, recorded = points
    return float(np.median((recorded - gain * median)[instrument <= np.median(instrument)]))


def _find_saturated_points(model: BurstModel, tile: Tile, shape: tuple[int, ...]) -> Array:
    """Return the mask, on the smoothed images' grid, of the apertures with a saturated sample."""
    mask = np.zeros(shape, np.float32)
    for samples in tile.frame_samples if model.reference.frame.can_saturate else ():
        is_saturated = (samples.values >= model.intensity_scale.saturation_level).any(2)
        is_saturated &= samples.robust_weight > 0
        rows, columns = (
            np.rint(positions[is_saturated] / SMOOTH_STRIDE_LR).astype(int).clip(0, length - 1)
            for positions, length in zip(get_coarse_coordinates(samples)[1::-1], shape, strict=True)
        )
        mask[rows, columns] = 1
    return dilate_square(mask, _APERTURE_RADIUS) > 0


def calibrate_noise(model: BurstModel, tiles: Sequence[Tile]) -> BurstModel:
    """Return the model with the read and shot noise that explain the scatter between the frames.

    The variance of the smoothed images across the frames is fitted as read * a + shot * b + c * |gradient|^2
    + d * laplacian^2, where a and b follow from the kernel. The last two terms absorb errors of registration,
    aliasing and changes of the seeing. On a star those exceed the shot noise, so the means over wide
    apertures are fitted too. The noise of neighboring pixels must be independent.
    """
    points = np.concatenate([_measure_scatter(model, tile) for tile in tiles], 1)
    if points.shape[1] < _MIN_POINT_COUNT:
        noise, span = estimate_single_frame_noise(model.reference.frame, True), model.intensity_scale.span
        read = float(noise.compute_variance(np.float32(model.intensity_scale.low)))
        return replace(model, noise=NoiseModel(noise.shot / span, read / span**2 + _MIN_READ_VARIANCE))
    order = np.argsort(-points[3] / points[2])
    rest = order[_MAX_FIT_POINT_COUNT:]
    points = points[:, np.r_[order[:_MAX_FIT_POINT_COUNT], rest[:: len(rest) // _MAX_FIT_POINT_COUNT + 1]]]
    read, shot = _fit_variances(points[0], points[1], points[2:])
    return replace(model, noise=NoiseModel(shot, read + _MIN_READ_VARIANCE))


def _measure_scatter(model: BurstModel, tile: Tile) -> Array:
    """Return (6, points): the variance across the frames, its degrees of freedom, and the four regressors."""
    images, density, coverage = align_frames(model, tile, SMOOTH_SIGMA_LR, SMOOTH_STRIDE_LR)
    # A variance sums the samples' under the squared kernel, which is narrower than the kernel.
    narrow_images = align_frames(model, tile, SMOOTH_SIGMA_LR / np.sqrt(2), SMOOTH_STRIDE_LR).images
    levels = np.nan_to_num(compute_finite_median(narrow_images, 0))
    is_complete = (coverage > _MIN_COVERAGE) & ~_find_saturated_points(model, tile, levels.shape[1:])
    frames = [samples.get_frame(model) for samples in tile.frame_samples]
    gains, offsets = np.array([(frame.gain, frame.offset) for frame in frames], np.float32).T[
        ..., None, None, None
    ]
    points = []
    for radius in (0, _APERTURE_RADIUS):
        # 1 / sum(kernel^2) along an axis. Smoothing the box's edges adds sigma / sqrt(pi) for each.
        side_lr = (2 * radius + 1) * SMOOTH_STRIDE_LR
        edge_lr = 2 * SMOOTH_SIGMA_LR / np.sqrt(np.pi)
        length_lr = side_lr**2 / (side_lr - edge_lr) if radius else np.pi * edge_lr
        means = _average_apertures(np.nan_to_num(images), radius)
        is_valid = _average_apertures(as_float32(is_complete), radius) > 1 - 1e-3
        count, median = is_valid.sum(0), compute_finite_median(np.where(is_valid, means, np.nan), 0)
        shares = is_valid / np.maximum(count, 1).astype(np.float32)
        noise_gains = shares / (length_lr**2 * (density + 1e-6) * gains**2)
        aperture_levels = _average_apertures(levels, radius)
        if radius:  # what stands out from the aperture's edge has the kernel's full weight
            inner_levels = _average_apertures(levels, radius - 1)
            edge_levels = aperture_levels + (aperture_levels - inner_levels) * (2 * radius - 1) ** 2 / (
                8 * radius
            )
            aperture_levels += (aperture_levels - edge_levels) * ((length_lr / side_lr) ** 2 - 1)
        curvature = np.square([compute_laplacian(plane) for plane in median])
        if not radius:  # a change of the seeing reaches further into a star's wings than its Laplacian
            curvature += np.stack([dilate_square(plane, 1) for plane in np.nan_to_num(curvature)])
        rows = [
            (shares * np.square(means - (shares * means).sum(0))).sum(0) * count / np.maximum(count - 1, 1),
            count - 1,
            noise_gains.sum(0),
            (noise_gains * np.maximum(gains * aperture_levels + offsets, 0)).sum(0),
            np.square(np.gradient(median, axis=(1, 2))).sum(0),
            curvature,
        ]
        points.append(np.array(rows, float)[:, (count >= 2) & np.isfinite(rows).all(0)])
    return np.concatenate(points, 1)


def _average_apertures(planes: FloatArray, radius: int) -> FloatArray:
    """Compute the mean over squares of 2 * radius + 1 points in the last two axes, with zeros outside."""
    size = (2 * radius + 1,) * 2
    flat_planes = planes.reshape(-1, *planes.shape[-2:])
    means = [cv2.blur(plane, size, borderType=cv2.BORDER_CONSTANT) for plane in flat_planes]
    return as_float32(np.reshape(means, planes.shape))


def _fit_variances(variances: Array, dof_counts: Array, regressors: Array) -> tuple[float, float]:
    """Fit chi-square distributed `variances` to `regressors`, (4, points), and return (read, shot).

    The multiplicative updates maximize the likelihood under non-negative coefficients. Read and shot noise
    rely on the points that they dominate, since the other terms are only rough. Variances far over the
    fit are clipped, so that a moving object has little influence.
    """
    coefficients = np.median(variances) / (len(regressors) * regressors.mean(1) + 1e-30)
    max_ratios = 1 + _MAX_VARIANCE_Z_SCORE * np.sqrt(2 / dof_counts)
    for _ in range(_FIT_ITERATION_COUNT):
        noise = coefficients[:2] @ regressors[:2]
        expected = noise + coefficients[2:] @ regressors[2:] + 1e-30
        ratios = np.minimum(variances / expected, max_ratios)
        weights = regressors * (dof_counts / expected)
        weights[:2] *= (noise / expected) ** _NOISE_FRACTION_EXPONENT
        coefficients *= weights @ ratios / (weights.sum(1) + 1e-30)
    return float(coefficients[0]), float(coefficients[1])
