"""Detection of faint, fine changes of the scene, such as a segment of a display.

The robust weights tolerate large residuals on fine texture, where aliasing and registration errors cause
them, so the estimate could absorb such a change as sub-pixel detail. Those causes scatter the frames'
residuals, though.
Where most frames agree closely, a much smaller difference from the reference is a real change.
"""

from functools import partial

import cv2
import numpy as np

from burstsharp import parallel
from burstsharp.arrays import Array, FloatArray, as_float32
from burstsharp.estimation.frame_samples import FrameSamples
from burstsharp.estimation.image_estimation import set_average_estimate
from burstsharp.estimation.model import BurstModel
from burstsharp.estimation.tile import Tile
from burstsharp.imaging.filters import blur_gaussian, dilate_square, sample_bilinear
from burstsharp.imaging.preview import average_channels
from burstsharp.imaging.psf import BlurGeometry
from burstsharp.imaging.splatting import WeightedSums
from burstsharp.imaging.statistics import MAD_TO_SIGMA, compute_finite_median

_CHI_SQUARE_UPPER_QUARTILE = 1.323  # for one degree of freedom
# All values below are tuned.
_WINDOW_SIGMA_LR, _SPREAD_WINDOW_SIGMA_LR = 1.0, 1.5
_MIN_VOTER_COUNT, _MAX_VOTER_COUNT = 5, 24
_MIN_VOTER_WEIGHT, _MIN_WINDOW_FRACTION = (
    0.4,
    0.7,
)  # a frame votes where that much of the window has that weight
_Z_SCORE, _NEAR_CHANGE_Z_SCORE, _HYSTERESIS_RADIUS_LR = 5, 3, 8
_MIN_CHANGE, _MIN_CHANGE_LR = 0.015, 0.15  # in normalized intensity, and as a shift of the texture
_MARGIN_LR = 2  # around a change, whose border is too faint to detect
# The variance of a local mean of unit white noise. Bilinear accumulation adds 1/6 to the window's variance.
_WINDOW_NOISE_GAIN = 1 / (4 * np.pi * (_WINDOW_SIGMA_LR**2 + 1 / 6))


def exclude_scene_changes(model: BurstModel, tile: Tile) -> bool:
    """Exclude samples whose local mean residual differs from the reference's far beyond the frames' scatter.

    The scatter is the median absolute deviation over the frames, and at least what the noise and the
    calibrated degradation explain. The reference's own influence on the estimate cancels in the difference.
    Where samples are excluded, the estimate is reset to the average of the rest.

    Returns:
        Whether any sample was excluded.
    """
    if len(tile.frame_samples) <= _MIN_VOTER_COUNT or model.merge == "consensus":
        return False
    tile.update_coordinates(model)
    blurred = tile.blur_estimate(model)
    to_reference = np.linalg.inv(tile.grid.from_reference @ tile.reference.get_to_reference(model)).astype(
        np.float32
    )
    # Only the mean of the channels is compared, and sampling is linear, so one plane is enough.
    gray = {
        key: np.concatenate(list(planes)) if model.is_mosaic else planes.mean(0)
        for key, planes in blurred.items()
    }
    measure_residual = partial(_measure_mean_residual, model, tile, gray, to_reference)
    reference_residual, *residuals = parallel.map_parallel(measure_residual, tile.frame_samples)
    median, variance = _summarize_votes(np.array(residuals[:: -(-len(residuals) // _MAX_VOTER_COUNT)]))
    explained_variance, min_visible = _compute_change_limits(model, tile, blurred)
    variance, squared_change = (
        np.maximum(variance, explained_variance),
        np.square(median - reference_residual),
    )
    # A reference that differs all over is blurred or damaged, so a change must stand out from that too.
    squared_z_scores = (squared_change / variance)[
        np.isfinite(variance + squared_change) & (min_visible >= np.median(min_visible))
    ]
    if squared_z_scores.size:
        variance *= max(float(np.quantile(squared_z_scores, 0.75)) / _CHI_SQUARE_UPPER_QUARTILE, 1)
    threshold = np.maximum(_Z_SCORE**2 * variance, min_visible)
    # Hysteresis: next to a certain change, a fainter one is likely too.
    is_near_change = dilate_square(as_float32(squared_change > threshold), _HYSTERESIS_RADIUS_LR) > 0
    reference_differs = is_near_change & (squared_change > _NEAR_CHANGE_Z_SCORE**2 * variance)

    any_changed = np.zeros(tile.reference.shape, np.float32)
    for samples, residual in zip(tile.frame_samples[1:], residuals, strict=True):
        squared_difference = np.square(residual - reference_residual)
        # A single frame is noisier than the median, so by itself it must differ by more.
        is_changed = (squared_difference > 2 * threshold) | (
            reference_differs & (squared_difference > np.square(residual - median))
        )
        if is_changed.any():
            changed = dilate_square(as_float32(is_changed), _MARGIN_LR)
            x, y = map(np.asarray, _map_to_reference(samples, to_reference))
            samples.base_weight *= sample_bilinear(changed, x, y) < 0.5
            any_changed = np.maximum(any_changed, changed)
    if not any_changed.any():
        return False
    previous, flags = tile.estimate, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    set_average_estimate(model, tile)
    blend = cv2.warpAffine(any_changed, to_reference[:2], tile.grid.shape[::-1], flags=flags)
    tile.estimate = previous + (tile.estimate - previous) * blend
    return True


def _map_to_reference(samples: FrameSamples, to_reference: Array) -> list[FloatArray]:
    """Map a frame's grid coordinates to x and y in the reference's sample arrays, by scale and shift."""
    return [to_reference[axis, axis] * samples.coordinates[axis] + to_reference[axis, 2] for axis in range(2)]


def _measure_mean_residual(
    model: BurstModel,
    tile: Tile,
    gray: dict[BlurGeometry, FloatArray],
    to_reference: Array,
    samples: FrameSamples,
) -> FloatArray:
    """Measure a frame's local mean residual / gain at the reference's samples; NaN where it has no vote.

    `gray` holds the blurred estimate's mean over the channels or, for a mosaic, its colors one below another.
    """
    frame, reference_pitch = samples.get_frame(model), model.reference.frame.pitch
    x, y, color_indices = samples.coordinates
    if model.is_mosaic:
        y = y + as_float32(color_indices) * tile.grid.shape[0]
    observed = (average_channels(samples.values) - np.float32(frame.offset)) / np.float32(frame.gain)
    residual = observed - sample_bilinear(gray[frame.blur_geometry], x, y)
    totals, is_voter = WeightedSums(tile.reference.shape, residual), samples.robust_weight > _MIN_VOTER_WEIGHT
    x, y = _map_to_reference(samples, to_reference)
    totals.add_samples(x, y, residual, samples.valid_mask & is_voter)
    total, density = map(np.asarray, totals.compute_blurred(_WINDOW_SIGMA_LR))
    relative_pixel_size = np.divide(frame.blur_geometry.pixel_size, model.metadata.pixel_size)
    full_density = 1 / float(np.prod(relative_pixel_size * frame.frame.pitch / reference_pitch))
    return as_float32(
        np.where(density > _MIN_WINDOW_FRACTION * full_density, total / (density + 1e-12), np.nan)
    )


def _summarize_votes(votes: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Compute the median of (frames, height, width) and the locally averaged robust variance about it.

    The variance is infinite where fewer than five frames vote.
    """
    median, has_quorum = compute_finite_median(votes, 0), np.isfinite(votes).sum(0) >= _MIN_VOTER_COUNT
    variance = np.square(MAD_TO_SIGMA * compute_finite_median(np.abs(votes - median), 0))
    total, weight = (
        blur_gaussian(as_float32(plane), _SPREAD_WINDOW_SIGMA_LR)
        for plane in (np.where(has_quorum, variance, 0), has_quorum)
    )
    return median, as_float32(np.where(has_quorum, total / (weight + 1e-6), np.inf))


def _compute_change_limits(
    model: BurstModel, tile: Tile, blurred: dict[BlurGeometry, FloatArray]
) -> tuple[FloatArray, FloatArray]:
    """Compute two limits on a squared difference of local means, on the reference's samples.

    Returns:
        The variance that noise and the calibrated degradation explain, and the smallest difference that is
        visible against the local contrast. Below that, the consensus beats the reference alone.
    """
    prediction = tile.reference.predict(blurred[model.reference.blur_geometry])
    squares = average_channels(np.square(prediction.gradient_x) + np.square(prediction.gradient_y))
    squared_gradient = np.asarray(blur_gaussian(squares, _WINDOW_SIGMA_LR)) * tile.grid.scale**2
    precision = np.asarray(tile.reference.precision)
    variance = _WINDOW_NOISE_GAIN * model.tolerance.compute_variance(squared_gradient * precision) / precision
    return as_float32(variance), as_float32(_MIN_CHANGE_LR**2 * squared_gradient + _MIN_CHANGE**2)
