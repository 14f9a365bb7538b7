"""The offset pattern under a moving scene: the held-out test of each class, and the estimate."""

from collections.abc import Sequence
from math import ceil
from typing import NamedTuple

import numpy as np

from burstsharp import parallel
from burstsharp.arrays import Array, FloatArray, as_float32
from burstsharp.degradation.sensor.joint_fit import JointFit, SceneTile, load_scene_tile
from burstsharp.degradation.sensor.offsets import ClassVariances, OffsetClass
from burstsharp.degradation.sensor.views import SensorView, get_central_box, sample_evenly
from burstsharp.geometry import Box
from burstsharp.imaging.filters import blur_gaussian, compute_block_means
from burstsharp.imaging.intensity_scale import IntensityScale
from burstsharp.imaging.preview import average_channels

MIN_FRAME_COUNT = 4
"""The held-out test needs three frames to fit and one to predict."""

# All values are chosen.
_TEST_FRAME_COUNT, _TEST_SIDE = 12, 80  # bound the test's cost
_HELD_OUT_STRIDE = 4  # frames
_BLOCK_SIZE, _MIN_BLOCK_COUNT = 16, 4
_MIN_WINNING_FRACTION, _MAX_MEDIAN_ERROR_RATIO = 0.75, 0.98
_MAX_FRAME_COUNT, _MAX_SAMPLE_COUNT, _MIN_SAMPLED_FRAME_COUNT = 48, 2e6, 12  # bound the estimate's cost
_TILE_SIDE, _TILE_MARGIN = 128, 6
# Pixel offsets on a large image get fewer iterations, which leaves more of their low frequencies.
_ITERATION_COUNT, _LARGE_ITERATION_COUNT, _MAX_SMALL_AREA = 18, 7, 500_000
_BACKFIT_ROUND_COUNT = 2
_MAX_PIXEL_Z_SCORE = 4  # a larger offset is a defective pixel, an overlay or a static object
_HIGH_PASS_SIGMA_LR = 24  # motion does not separate smoother offsets from the scene


class MovingBurst(NamedTuple):
    """The views of one lattice, over which the scene moves. The first defines the scene's coordinates."""

    views: Sequence[SensorView]
    intensity_scale: IntensityScale
    noise_variance: float
    """Of the temporal noise, in squared normalized intensity."""


def select_classes(burst: MovingBurst, candidates: ClassVariances) -> ClassVariances:
    """Return the candidates that improve the prediction of held-out frames, by forward selection.

    A class must lower the error in 75% of the blocks of the sensor, and by 2% in the median one. A static
    background or an overlay is fixed to the sensor too, but lowers the error only where it lies.
    """
    anchor = burst.views[0]
    views = sample_evenly(burst.views, _TEST_FRAME_COUNT)
    tile = load_scene_tile(views, anchor, get_central_box(anchor.box, _TEST_SIDE), burst.intensity_scale)
    selected: dict[OffsetClass, float] = {}
    if len(tile.samples) < MIN_FRAME_COUNT:
        return selected
    errors = _measure_held_out_errors(tile, selected, burst.noise_variance)
    if len(errors) < _MIN_BLOCK_COUNT:
        return selected
    # Pixel offsets can imitate lines, so the lines are tested first, the stronger class before the weaker.
    for offset_class in sorted(candidates, key=lambda key: (key is OffsetClass.PIXEL, -candidates[key])):
        extended = selected | {offset_class: candidates[offset_class]}
        new_errors = _measure_held_out_errors(tile, extended, burst.noise_variance)
        ratios = new_errors / (errors + 1e-20)
        if np.mean(ratios < 1) >= _MIN_WINNING_FRACTION and np.median(ratios) < _MAX_MEDIAN_ERROR_RATIO:
            selected, errors = extended, new_errors
    return selected


def _measure_held_out_errors(tile: SceneTile, variances: ClassVariances, noise_variance: float) -> Array:
    """Fit three of every four frames, and sum the others' absolute errors in each well-covered block."""
    held_out = tile.samples[1::_HELD_OUT_STRIDE]
    training = [samples for index, samples in enumerate(tile.samples) if index % _HELD_OUT_STRIDE != 1]
    fit = JointFit(tile._replace(samples=training), variances, noise_variance, _ITERATION_COUNT)
    totals = np.zeros((2, tile.sensor_box.height, tile.sensor_box.width), np.float32)
    for samples in held_out:
        errors, counts = totals[:, *samples.box.relative_to(tile.sensor_box).slices]
        errors += average_channels(np.abs(fit.compute_residuals(samples)))
        counts += samples.is_valid
    errors, counts = (compute_block_means(plane, _BLOCK_SIZE) for plane in totals)
    return np.asarray(errors[2 * counts > counts.max()])


def estimate_moving_pattern(
    burst: MovingBurst, variances: ClassVariances
) -> tuple[Box, dict[OffsetClass, FloatArray]]:
    """Estimate the classes in `variances` on the first view's box.

    The scene and the pattern are fitted tile by tile. A sensor pixel may see several tiles, so the samples'
    residuals against the scene are then pooled by sensor position, and the pattern is fitted to those.

    Returns:
        That box, and each class's offsets in normalized intensity.
    """
    anchor = burst.views[0]
    box = anchor.box
    frame_count = int(np.clip(_MAX_SAMPLE_COUNT / box.area, _MIN_SAMPLED_FRAME_COUNT, _MAX_FRAME_COUNT))
    views = [anchor, *sample_evenly(burst.views[1:], frame_count - 1)]
    is_large = OffsetClass.PIXEL in variances and box.area > _MAX_SMALL_AREA
    iteration_count = _LARGE_ITERATION_COUNT if is_large else _ITERATION_COUNT

    def fit_tile(core: Box) -> tuple[Box, FloatArray, FloatArray]:
        tile = load_scene_tile(views, anchor, core.pad(_TILE_MARGIN), burst.intensity_scale)
        fit = JointFit(tile, variances, burst.noise_variance, iteration_count)
        return tile.sensor_box, *_pool_residuals(tile, fit)

    residual_sums = np.zeros((box.height, box.width, anchor.frame.pixels.shape[2]), np.float32)
    weight_sums = np.zeros((box.height, box.width, 1), np.float32)
    cores = _list_tile_cores(box, covers_all_pixels=OffsetClass.PIXEL in variances)
    for tile_box, *tile_sums in parallel.imap_parallel(fit_tile, cores):
        common = tile_box.intersect(box)
        for total, tile_sum in zip((residual_sums, weight_sums), tile_sums, strict=True):
            total[common.relative_to(box).slices] += tile_sum[common.relative_to(tile_box).slices]
    return box, _fit_components(residual_sums, weight_sums, variances, burst.noise_variance)


def _list_tile_cores(box: Box, *, covers_all_pixels: bool) -> list[Box]:
    """Partition `box` into tiles. Line offsets need only diagonals that cross each line at least twice."""
    column_count, row_count = (ceil(side / _TILE_SIDE) for side in box[2:])
    stride = 1 if covers_all_pixels else max(min(column_count, row_count) // 2, 1)
    return [
        core
        for index, core in enumerate(box.split(column_count, row_count))
        if sum(divmod(index, column_count)) % stride == 0
    ]


def _pool_residuals(tile: SceneTile, fit: JointFit) -> tuple[FloatArray, FloatArray]:
    """Sum w (y - gain * S x) and w on the tile's sensor box, without the samples in its margin."""
    residual_sums, weight_sums = np.zeros_like(fit.pattern), np.zeros_like(fit.pattern[..., :1])
    for samples, weight in zip(tile.samples, fit.weights, strict=True):
        core_weight = (weight * tile.compute_interior_mask(samples, _TILE_MARGIN))[..., None]
        slices = samples.box.relative_to(tile.sensor_box).slices
        residual_sums[slices] += core_weight * (fit.compute_residuals(samples) + fit.pattern[slices])
        weight_sums[slices] += core_weight
    return residual_sums, weight_sums


def _fit_components(
    residual_sums: FloatArray, weight_sums: FloatArray, variances: ClassVariances, noise_variance: float
) -> dict[OffsetClass, FloatArray]:
    """Compute the posterior mean of each class from the pooled residuals, which are overwritten.

    A pixel's mean residual has the variance noise_variance / weight. The lines are fitted in alternation,
    with the pixel offsets as further noise. The pixel offsets are the shrunken remainder.
    """
    pixel_variance = variances.get(OffsetClass.PIXEL, 0)
    precisions = as_float32(weight_sums / (noise_variance + pixel_variance * weight_sums))
    remainder = np.divide(residual_sums, weight_sums + np.float32(1e-12), out=residual_sums)
    components: dict[OffsetClass, FloatArray] = {
        key: key.reduce_sum(remainder) * 0 for key in variances if key is not OffsetClass.PIXEL
    }
    for _ in range(_BACKFIT_ROUND_COUNT):
        for key, offsets in components.items():
            remainder += offsets
            offsets[:] = key.reduce_sum(precisions * remainder) / (
                key.reduce_sum(precisions) + 1 / variances[key]
            )
            remainder -= offsets
    if pixel_variance:
        remainder *= np.float32(pixel_variance) * precisions
        limit = _MAX_PIXEL_Z_SCORE * pixel_variance**0.5
        components[OffsetClass.PIXEL] = remainder.clip(-limit, limit, out=remainder)
    for offsets in components.values():
        offsets -= blur_gaussian(offsets, _HIGH_PASS_SIGMA_LR)
    return components
