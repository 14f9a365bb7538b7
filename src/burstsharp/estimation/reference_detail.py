"""Restoration of the reference's own detail where the scene never holds still, as on rippling water.

There the other frames have low weights, but their sum still dilutes the reference, and a prior that was
calibrated on their disagreement smooths it further. The result would be worse than an interpolation.
"""

import numpy as np

from burstsharp.arrays import FloatArray, as_float32
from burstsharp.estimation.image_estimation import compute_average
from burstsharp.estimation.model import BurstModel
from burstsharp.estimation.tile import Tile
from burstsharp.imaging.color import apply_color_matrix_in_place
from burstsharp.imaging.data_term import DataTerm
from burstsharp.imaging.filters import blur_gaussian, sample_bilinear
from burstsharp.imaging.intensity_scale import MID_GRAY
from burstsharp.imaging.normal_equations import NormalEquations
from burstsharp.imaging.preview import average_channels
from burstsharp.imaging.sampling import Prediction
from burstsharp.imaging.splatting import WeightedSums
from burstsharp.optimization.huber import Huber
from burstsharp.optimization.nu_method import solve_map

# All values are tuned.
_BLOCK_SIZE_LR, _PADDING_BLOCKS = 2, 2  # the padding is what accumulation drops at the border
_AGREEMENT_SIGMA_BLOCKS = 1.0
# The mean robust weight of the other frames from which a scene counts as static. Codec errors lower it.
_STATIC_AGREEMENT, _COMPRESSED_STATIC_AGREEMENT = 0.9, 0.6
_AGREEMENT_RAMP_WIDTH = 0.25
# The tolerance in flat areas over which the restoration of lossless frames fades out. Frames that differ even
# there are each degraded, as by haze between a satellite's passes, and the reference is no exception.
_DEGRADED_TOLERANCE_RANGE = (1.4, 2.0)
_RESIDUAL_SIGMA_LR, _TEXTURE_SIGMA_LR = 1.5, 1.0
_SINGLE_FRAME_NOISE_FRACTION = 0.6  # the rest of that estimate is typically texture
_MAX_BURST_NOISE_RATIO = 3.5  # to the single-frame estimate; any more is the scene's motion
_DEGRADATION_FRACTION = 0.3  # of the tolerated error variance, which covers two frames and a margin
_QUANTIZATION_FRACTION = 1 / 48  # of the squared step: a quarter of the coefficients are quantized uniformly
_CORRECTION_PRIOR = Huber(strength=0.01, threshold=1.0)  # only keeps the step finite between the samples
_ITERATION_COUNT, _COMPRESSED_ITERATION_COUNT = 2, 1  # more would amplify noise and codec errors
_EPSILON = 1e-20


def restore_reference_detail(model: BurstModel, tile: Tile) -> None:
    """Add the reference's residual to the estimate where it exceeds the noise and other frames differ.

    The residual r is multiplied by the Wiener gain max(1 - error variance / local mean of r^2, 0), by the
    reference's robust weight and by `_compute_motion_weight`. It is then interpolated onto the grid, and
    sharpened by a few iterations. The sample coordinates must be current.
    """
    if len(model.frames) == 1 or model.merge == "consensus":
        return
    motion_weight = _compute_motion_weight(model, tile)
    if float(np.square(motion_weight).sum()) <= tile.profile.max_unrestored_area:
        return
    reference, blur = tile.reference, tile.get_blur(model, model.reference.blur_geometry)
    prediction = reference.predict(apply_color_matrix_in_place(tile.color_matrix, blur(tile.estimate)))
    valid = as_float32(reference.valid_mask)
    residuals = reference.compute_residuals(model, prediction) * valid[..., None]
    variance = blur_gaussian(average_channels(np.square(residuals)), _RESIDUAL_SIGMA_LR) + _EPSILON
    gain = np.maximum(variance - _compute_error_variance(model, tile, prediction), 0) / variance
    residuals *= (gain * motion_weight * reference.robust_weight)[..., None]
    equations = NormalEquations.allocate(len(tile.estimate), model.is_mosaic, tile.grid.shape, tile.estimate)
    equations.accumulate(reference.coordinates, residuals, valid)
    data_term = DataTerm([(equations, blur)], tile.color_matrix)
    interpolated = compute_average(model, tile, data_term)
    iteration_count = _COMPRESSED_ITERATION_COUNT if model.metadata.compressed else _ITERATION_COUNT
    correction = solve_map(
        data_term, _CORRECTION_PRIOR, np.ones_like(interpolated[0]), interpolated, iteration_count
    )
    if model.is_mosaic:  # one mosaic's fine residual would show as colored fringes
        correction[1:] = 0
    tile.estimate = tile.estimate + correction


def _compute_motion_weight(model: BurstModel, tile: Tile) -> FloatArray:
    """Compute a weight for each sample of the reference: 0 where the other frames agree, 1 where few do.

    It is a ramp on the local mean of their robust weights, in which an excluded sample counts as 0.
    """
    block_size_hr = _BLOCK_SIZE_LR * tile.grid.scale
    row_count, column_count = (
        int(side / block_size_hr) + 2 * _PADDING_BLOCKS + 1 for side in tile.grid.shape
    )
    totals = WeightedSums((row_count, column_count), tile.estimate)

    def convert_to_blocks(positions_hr: FloatArray) -> FloatArray:
        return as_float32(positions_hr / block_size_hr + _PADDING_BLOCKS)

    blocks = np.s_[::_BLOCK_SIZE_LR, ::_BLOCK_SIZE_LR]
    for samples in tile.frame_samples[1:]:
        if samples.get_frame(model).has_excessive_blur:
            continue
        x, y = (convert_to_blocks(positions[blocks]) for positions in samples.coordinates[:2])
        disagreement = 1 - samples.robust_weight[blocks] * (samples.base_weight[blocks] > 0)
        totals.add_samples(x, y, disagreement, samples.inside_mask[blocks])
    total, density = totals.compute_blurred(_AGREEMENT_SIGMA_BLOCKS)
    static_agreement = _COMPRESSED_STATIC_AGREEMENT if model.metadata.compressed else _STATIC_AGREEMENT
    agreement = 1 - total / (density + _EPSILON)
    weight = np.clip((static_agreement - agreement) / _AGREEMENT_RAMP_WIDTH, 0, 1)
    burst_variance, single_frame_variance = (
        noise.compute_variance(np.array(MID_GRAY)) for noise in (model.noise, model.single_frame_noise)
    )
    if not model.metadata.compressed and burst_variance < _MAX_BURST_NOISE_RATIO * single_frame_variance:
        weight *= float(np.interp(model.tolerance.flat, _DEGRADED_TOLERANCE_RANGE, (1, 0)))
    return sample_bilinear(weight, *map(convert_to_blocks, tile.reference.coordinates[:2]))


def _compute_error_variance(model: BurstModel, tile: Tile, prediction: Prediction) -> FloatArray:
    """Compute the variance of the reference's noise and codec errors at each of its samples.

    The noise estimate from the residuals includes the scene's motion, and the one from the reference alone
    includes its texture, so the lower one is used.
    """
    reference = tile.reference
    burst_variance = np.reciprocal(reference.precision)
    single_frame_variance = np.reciprocal(
        model.single_frame_noise.compute_precision(average_channels(prediction.value))
    )
    squared_gradient = average_channels(np.square(prediction.gradient_x) + np.square(prediction.gradient_y))
    texture = blur_gaussian(squared_gradient * reference.precision, _TEXTURE_SIGMA_LR) * tile.grid.scale**2
    noise_variance = np.minimum(burst_variance, _SINGLE_FRAME_NOISE_FRACTION * single_frame_variance)
    if not model.metadata.compressed:  # a codec removes the noise that the single-frame estimate measures
        burst_variance = np.minimum(burst_variance, _MAX_BURST_NOISE_RATIO * single_frame_variance)
    degradation_variance = (model.tolerance.compute_variance(texture) - 1) * burst_variance
    step = (model.reference.frame.quantizer_step or 0) / model.intensity_scale.span
    codec_variance = np.maximum(
        _DEGRADATION_FRACTION * degradation_variance, _QUANTIZATION_FRACTION * step**2
    )
    return as_float32(noise_variance + codec_variance)
