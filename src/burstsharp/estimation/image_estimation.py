"""Updates of a tile's estimate under fixed motion and weights: average, maximum likelihood and MAP."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from burstsharp.arrays import FloatArray, allocate_zeros, as_float32
from burstsharp.estimation.frame_samples import FrameSamples
from burstsharp.estimation.model import BurstModel
from burstsharp.estimation.tile import Tile
from burstsharp.imaging.data_term import DataTerm
from burstsharp.imaging.filters import blur_gaussian, dilate_square
from burstsharp.imaging.intensity_scale import MID_GRAY
from burstsharp.imaging.normal_equations import compute_residual
from burstsharp.imaging.splatting import WeightedSums
from burstsharp.optimization.huber import Huber
from burstsharp.optimization.nu_method import Prior, solve_map, solve_ml

# All values are tuned.
_NOMINAL_PSF_SIGMA_HR, _ITERATION_EXPONENT = 1.2, 0.8
_MIN_AVERAGE_SIGMA_LR = 0.35
_MAX_INITIAL_ML_ITERATION_COUNT = 6  # with momentum, more would overfit
_FINAL_ITERATION_COUNT, _HIGH_FIDELITY_EXTRA_ITERATION_COUNT = 25, 20
# Where the model fits, the prior's own smoothing would be taken for a mismatch of the frames. Where it does
# not, a weak prior would explain the mismatch by patterns finer than the pixels.
_HIGH_FIDELITY_PRIOR_FRACTION = 0.2
_OUTLIER_FREE_MEAN_WEIGHT = 0.97
_OUTLIER_BLEND_SLOPE, _OUTLIER_BLEND_OFFSET = 3, 0.3
_MAX_MEAN_SHIFT, _MIN_LOST_WEIGHT, _SHIFT_MARGIN_LR = 0.04, 0.02, 3
_CORRECTION_ITERATION_COUNT, _CORRECTION_THRESHOLD_FACTOR = 16, 3
_SHADOW_LEVEL, _LEVEL_SIGMA_LR = 0.02, 1.5
_CHROMA_WEIGHT = 4.0  # color differences are about this much smoother than luma
_SALIENT_MEDIAN_FACTOR, _SALIENT_GRADIENT_DIVISOR = 4, 8
_PRIOR_SLOPE_FACTOR, _PRIOR_THRESHOLD_FACTOR = 0.6, 2.5
_MAX_UNFLATTENED_SIGMA_LR, _FLATTENING_EXPONENT = 0.8, 1.5


def scale_iteration_count(model: BurstModel, tile: Tile, nominal_count: int) -> int:
    """Compute nominal_count * max(1, PSF sigma in grid pixels / 1.2)^0.8: a wide PSF converges slowly."""
    relative_sigma = model.psf.sigma * tile.grid.scale / _NOMINAL_PSF_SIGMA_HR
    return round(nominal_count * math.pow(max(1.0, relative_sigma), _ITERATION_EXPONENT))


def compute_final_iteration_count(model: BurstModel, tile: Tile) -> int:
    """Compute 25 + 20 * model fidelity.

    Only a good fit gains from the finest detail, which converges last.
    """
    return round(
        _FINAL_ITERATION_COUNT + _HIGH_FIDELITY_EXTRA_ITERATION_COUNT * tile.compute_model_fidelity(model)
    )


def set_average_estimate(model: BurstModel, tile: Tile) -> None:
    """Set the estimate to the PSF-weighted average of the samples (Pickup et al., eq. 13)."""
    tile.update_coordinates(model)
    tile.estimate = compute_average(model, tile, tile.build_data_term(model, compute_average_weight))


def compute_average_weight(samples: FrameSamples) -> FloatArray:
    """Compute sample weights without the edge weights, under which a peak would lose flux in an average."""
    return as_float32(samples.compute_weight() / samples.edge_weight)


def compute_average(model: BurstModel, tile: Tile, data_term: DataTerm) -> FloatArray:
    """Compute the average image of `data_term` under a Gaussian as wide as the PSF."""
    return data_term.compute_average_image(max(model.psf.sigma, _MIN_AVERAGE_SIGMA_LR) * tile.grid.scale)


def reinitialize_outlier_regions(model: BurstModel, tile: Tile) -> None:
    """Blend the estimate towards the average image where samples have low robust weights.

    The traces of those samples would take many iterations to fade. That holds where they had much of the
    weight, and where one frame differed so grossly that it shifted the local mean.
    """
    previous = tile.estimate
    if min(samples.robust_weight.mean() for samples in tile.frame_samples) > _OUTLIER_FREE_MEAN_WEIGHT:
        return
    lost_weight = WeightedSums(tile.grid.shape, previous)
    for samples in tile.frame_samples:
        lost_weight.add_samples(*samples.coordinates[:2], 1 - samples.robust_weight, samples.valid_mask)
    total, density = lost_weight.compute_blurred(tile.grid.scale)
    set_average_estimate(model, tile)
    blend = np.clip(_OUTLIER_BLEND_SLOPE * total / (density + 1e-6) - _OUTLIER_BLEND_OFFSET, 0, 1)
    mean_shift = np.abs(blur_gaussian(tile.estimate[0] - previous[0], _LEVEL_SIGMA_LR * tile.grid.scale))
    is_shifted = as_float32((mean_shift > _MAX_MEAN_SHIFT) & (total > _MIN_LOST_WEIGHT * density))
    shifted = dilate_square(is_shifted, round(_SHIFT_MARGIN_LR * tile.grid.scale))
    tile.estimate = previous + np.maximum(blend, shifted) * (tile.estimate - previous)


def run_ml_iterations(model: BurstModel, tile: Tile, iteration_count: int) -> None:
    """Update the estimate on the data term alone, bounded by black and white if the frames can saturate."""
    black, white = model.intensity_scale.normalize(np.array([0, 1], np.float32)).tolist()
    bounds = (black, white) if model.reference.frame.can_saturate else (-np.inf, np.inf)
    tile.update_coordinates(model)
    tile.estimate = solve_ml(tile.build_data_term(model), tile.estimate, iteration_count, bounds)


def run_initial_ml_iterations(model: BurstModel, tile: Tile) -> None:
    """Run the paper's K / 4 maximum-likelihood iterations for K frames (section 3.2), but at most 6."""
    run_ml_iterations(model, tile, min(-(-len(tile.frame_samples) // 4), _MAX_INITIAL_ML_ITERATION_COUNT))


def run_map_iterations(
    model: BurstModel,
    tile: Tile,
    nominal_count: int,
    prior: Prior | None = None,
    *,
    reinitialize: bool = False,
    scales_count: bool = True,
) -> None:
    """Update the estimate on the MAP cost (eq. 6), under `prior` or by default the model's.

    With `scales_count`, `nominal_count` goes through `scale_iteration_count`. With `reinitialize`, the
    iterations start from the average image instead of the current estimate.
    """
    tile.update_coordinates(model)
    data_term = tile.build_data_term(model)
    if reinitialize:
        tile.estimate = compute_average(model, tile, data_term)
    iteration_count = scale_iteration_count(model, tile, nominal_count) if scales_count else nominal_count
    weight_map = compute_prior_weight_map(model, tile)
    tile.estimate = solve_map(
        data_term, prior or model.prior, weight_map, tile.estimate, iteration_count, tile.profile.step_rule
    )


def run_map_round(model: BurstModel, tile: Tile, *, reinitialize: bool = False) -> None:
    """Run the few MAP iterations that precede an update of the motion or the weights.

    The prior's strength is multiplied by 0.2 ^ model fidelity. A disk or a line gets no extra iterations: the
    update reads only the blurred estimate, to which the slowly converging side lobes add little.
    """
    strength = _HIGH_FIDELITY_PRIOR_FRACTION ** tile.compute_model_fidelity(model) * model.prior.strength
    prior = replace(model.prior, strength=strength)
    run_map_iterations(
        model,
        tile,
        tile.profile.round_iteration_count,
        prior,
        reinitialize=reinitialize,
        scales_count=not model.psf.has_zeros,
    )


def apply_residual_correction(model: BurstModel, tile: Tile, strength_factor: float) -> None:
    """Add the MAP solution for the estimate's residual, which restores detail that a network missed.

    The prior acts on the correction alone, with `strength_factor` times the model's strength.
    """
    tile.update_coordinates(model)
    data_term = tile.build_data_term(model)
    for (equations, _), blurred in zip(data_term.groups, tile.blur_estimate(model).values(), strict=True):
        equations.rhs[:] = compute_residual(equations, blurred)
    prior = replace(
        model.prior,
        strength=strength_factor * model.prior.strength,
        threshold=_CORRECTION_THRESHOLD_FACTOR * model.prior.threshold,
    )
    iteration_count = scale_iteration_count(model, tile, _CORRECTION_ITERATION_COUNT)
    weight_map = compute_prior_weight_map(model, tile)
    tile.estimate += solve_map(
        data_term, prior, weight_map, allocate_zeros(tile.estimate), iteration_count, tile.profile.step_rule
    )


def compute_prior_weight_map(model: BurstModel, tile: Tile) -> FloatArray:
    """Compute the factor on the prior's squared differences at each grid pixel, (height, width).

    It is 1 for display-encoded frames. In linear light the same texture has smaller differences in the
    shadows, so it is 0.25 / (local level + 0.02).
    """
    if not model.metadata.linear:
        return as_float32(np.ones_like(tile.estimate[0]))
    level = np.maximum(blur_gaussian(tile.estimate[0], _LEVEL_SIGMA_LR * tile.grid.scale), 0)
    return as_float32(np.float32(MID_GRAY) / (level + np.float32(_SHADOW_LEVEL)))


def estimate_initial_prior(model: BurstModel, tiles: Sequence[Tile]) -> Huber:
    """Derive a Huber prior from g, the typical gradient magnitude of the estimates per grid pixel.

    threshold = 2.5 g, and strength * threshold = 0.6 / (g * scale^1.5). A disk or a line has flattened
    the gradients that g measures, so its strength is divided by max(PSF sigma / 0.8, 1)^1.5.
    """
    scale = tiles[0].grid.scale
    magnitudes = [
        np.hypot(*np.gradient(blur_gaussian(tile.estimate[0], 0.5 * scale)))
        * np.sqrt(compute_prior_weight_map(model, tile))
        for tile in tiles
    ]
    gradients = np.concatenate([magnitude[::2, ::2].ravel() for magnitude in magnitudes])
    # A small subject on an empty sky is lost in the mean, so the gradients that stand out count too.
    salience = np.maximum(gradients - _SALIENT_MEDIAN_FACTOR * np.median(gradients), 0) + 1e-20
    salient_gradient = np.average(gradients, weights=salience) / _SALIENT_GRADIENT_DIVISOR
    typical_gradient = float(max(gradients.mean(), salient_gradient)) + 1e-6
    slope = _PRIOR_SLOPE_FACTOR / (typical_gradient * scale**1.5)
    if model.psf.has_zeros:
        slope /= max(model.psf.sigma / _MAX_UNFLATTENED_SIGMA_LR, 1) ** _FLATTENING_EXPONENT
    threshold = _PRIOR_THRESHOLD_FACTOR * typical_gradient
    return Huber(slope / threshold, threshold, _CHROMA_WEIGHT if model.metadata.rgb else 1.0)
