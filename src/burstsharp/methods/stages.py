"""The stages that several methods share. Each fits `CalibrationStage` or `TileStage`, or is part of one."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from burstsharp import parallel
from burstsharp.estimation.chromatic_aberration import refine_channel_magnification
from burstsharp.estimation.cross_validation import clear_validation_mask, create_validation_mask
from burstsharp.estimation.detail_verification import verify_detail
from burstsharp.estimation.image_estimation import (
    compute_final_iteration_count,
    estimate_initial_prior,
    reinitialize_outlier_regions,
    run_map_iterations,
    run_map_round,
    set_average_estimate,
)
from burstsharp.estimation.local_motion import (
    has_significant_displacement,
    initialize_fields_from_flow,
    is_significant_area,
    may_need_fields,
    refine_fields,
)
from burstsharp.estimation.model import BurstModel, DegradationTolerance
from burstsharp.estimation.motion_blur import estimate_motion_blur
from burstsharp.estimation.motion_refinement import refine_model
from burstsharp.estimation.sample_updates import update_robust_weights, update_samples_and_measure
from burstsharp.estimation.scene_changes import exclude_scene_changes
from burstsharp.estimation.tile import Tile
from burstsharp.estimation.tolerance import calibrate_tolerance
from burstsharp.imaging.filters import compute_block_means
from burstsharp.imaging.intensity_scale import MID_GRAY
from burstsharp.methods.method import TileStage

# All values are tuned.
_CONVERGED_STEP_LR = 0.01
# A smaller step may come from aliasing. A larger one is near the limit of a pixel, so it cannot shrink yet.
_MIN_DRIFT_LR, _MAX_DRIFT_LR = 0.1, 0.9
_MAX_INITIAL_NOISE_SIGMA = 0.02  # normalized intensity
_SMALL_DISPLACEMENT_LR = 0.4
_LOW_WEIGHT = 0.3
_OUTLIER_BLOCK_SIZE_LR, _OUTLIER_BLOCK_WEIGHT = 8, 0.2


def update_tiles(stage: TileStage, model: BurstModel, tiles: Sequence[Tile]) -> None:
    """Run `stage` on all tiles, in parallel."""
    parallel.map_parallel(partial(stage, model), tiles)


def initialize_estimates(model: BurstModel, tiles: Sequence[Tile]) -> BurstModel:
    """Hold out validation samples, refine the motion against the average image, and derive a first prior.

    This is the start of section 3.2. The tiles are left with the average image as their estimate.
    """
    update_tiles(create_validation_mask, model, tiles)
    model = register_to_average(model, tiles, max_round_count=1)
    update_tiles(set_average_estimate, model, tiles)
    for _ in range(2):
        if corrected_model := refine_channel_magnification(model, tiles):
            model = corrected_model
            update_tiles(set_average_estimate, model, tiles)
    # An image with no flat parts looks noisy, and too smooth an estimate would never show otherwise.
    max_sigma = _MAX_INITIAL_NOISE_SIGMA * (1 if len(model.frames) > 1 else 2)
    variance_factor = min(1, max_sigma**2 / float(model.noise.compute_variance(np.array(MID_GRAY))))
    model = replace(model, noise=model.noise.scale_variance(variance_factor))
    for samples in (samples for tile in tiles for samples in tile.frame_samples):
        samples.reset_precision(model)
    return replace(model, prior=estimate_initial_prior(model, tiles))


def register_to_average(model: BurstModel, tiles: Sequence[Tile], max_round_count: int) -> BurstModel:
    """Alternate the average image with steps on the homographies, until a step is under 0.01 pixel."""
    for _ in range(max_round_count):
        update_tiles(set_average_estimate, model, tiles)
        model, _, max_step_lr = refine_model(model, tiles, updates_weights=False, updates_noise=False)
        if max_step_lr < _CONVERGED_STEP_LR:
            break
    return model


def register_to_map_estimate(
    model: BurstModel, tiles: Sequence[Tile], max_round_count: int, *, stops_on_drift: bool = False
) -> BurstModel:
    """Alternate MAP iterations with steps on the homographies and noise, until a step is under 0.01 pixel.

    The robust weights stay fixed. With `stops_on_drift`, the rounds also end once a step grows: things that
    move in the scene then drag the homographies along.
    """
    previous_step_lr = np.inf
    for _ in range(max_round_count):
        update_tiles(run_map_round, model, tiles)
        model, _, max_step_lr = refine_model(model, tiles, updates_weights=False)
        is_drifting = max(previous_step_lr, _MIN_DRIFT_LR) < max_step_lr < _MAX_DRIFT_LR
        if max_step_lr < _CONVERGED_STEP_LR or (stops_on_drift and is_drifting):
            break
        previous_step_lr = max_step_lr
    return model


def register_locally(
    model: BurstModel, tiles: Sequence[Tile], round_count: int, *, refines_model: bool
) -> BurstModel:
    """Initialize the displacement fields and the robust weights, and refine both for `round_count` rounds.

    With `refines_model`, each round also updates the homographies and the noise.
    """
    model = calibrate_tolerance(model, tiles)
    parallel.map_parallel(partial(initialize_fields_from_flow, model), tiles)
    update_tiles(update_robust_weights, model, tiles)
    update_tiles(reinitialize_outlier_regions, model, tiles)
    return _refine_local_motion(model, tiles, round_count, refines_model=refines_model)


def _refine_local_motion(
    model: BurstModel, tiles: Sequence[Tile], round_count: int, *, refines_model: bool
) -> BurstModel:
    """Alternate MAP iterations with updates of the robust weights and the displacement fields.

    The rounds end early once the motion is rigid and its step is under the profile's `settled_step_lr`.
    """
    for round_index in range(round_count):
        update_tiles(run_map_round, model, tiles)
        if refines_model:
            model, tile_moments, max_step_lr = refine_model(model, tiles)
        else:
            tile_moments = [update_samples_and_measure(model, tile, updates_weights=True) for tile in tiles]
            max_step_lr = np.inf
        for moments in tile_moments:
            refine_fields(model, moments, selects_smoothness=round_index % 2 == 0)
        # The side lobes of a disk or a line need the iterations of all rounds.
        is_settled = max_step_lr < tiles[0].profile.settled_step_lr and not model.psf.has_zeros
        if is_settled and all(tile.rigid_fraction == 1 for tile in tiles):
            break
    return model


def refine_noise_and_weights(model: BurstModel, tiles: Sequence[Tile]) -> BurstModel:
    """Run a round of MAP iterations, then update the noise and the robust weights under fixed motion."""
    update_tiles(run_map_round, model, tiles)
    return refine_model(model, tiles, updates_motion=False).model


def calibrate_motion_blur(model: BurstModel, tiles: Sequence[Tile]) -> BurstModel:
    """Estimate the motion blur of soft frames and, if any has some, update the noise and weights for it."""
    if (blurred_model := estimate_motion_blur(model, tiles)) is None:
        return model
    return refine_noise_and_weights(refine_noise_and_weights(blurred_model, tiles), tiles)


def separate_scene_changes(model: BurstModel, tiles: Sequence[Tile]) -> BurstModel:
    """Calibrate the tolerance under the final motion, noise and PSF, then exclude what really differs."""
    if model.tolerance != DegradationTolerance():
        model = calibrate_tolerance(model, tiles)
    update_tiles(_separate_scene_changes, model, tiles)
    return model


def _separate_scene_changes(model: BurstModel, tile: Tile) -> None:
    """Exclude a tile's samples that show a fine change of the scene, and update its estimate if any do."""
    if exclude_scene_changes(model, tile):
        run_map_round(model, tile)


def release_validation_samples(model: BurstModel, tiles: Sequence[Tile]) -> BurstModel:
    """Return the held-out samples of all tiles to the data term. The model is unchanged."""
    for tile in tiles:
        clear_validation_mask(tile)
    return model


def update_estimate_and_weights(model: BurstModel, tile: Tile, *, reinitialize: bool = False) -> None:
    """Run a round of MAP iterations, then update the robust weights.

    With `reinitialize`, the iterations start from the average image.
    """
    run_map_round(model, tile, reinitialize=reinitialize)
    update_robust_weights(model, tile)


def initialize_tile(model: BurstModel, tile: Tile) -> None:
    """Give a new tile a MAP estimate, robust weights and local motion, and exclude changes of the scene."""
    _initialize_local_motion(model, tile)
    _separate_scene_changes(model, tile)


def _initialize_local_motion(model: BurstModel, tile: Tile) -> None:
    """Give a new tile a MAP estimate, robust weights and, where it needs them, displacement fields."""
    update_estimate_and_weights(model, tile, reinitialize=True)
    if _has_outlier_block(tile):
        if tile.extend_for_flow(model):
            update_estimate_and_weights(model, tile, reinitialize=True)
        if initialize_fields_from_flow(model, tile):
            update_robust_weights(model, tile)
    # Most tiles show a static scene, for which one step on the fields is enough, if any is needed.
    if tile.rigid_fraction == 1 and not _has_low_weight_area(tile):
        if may_need_fields(model, tile):
            refine_fields(model, update_samples_and_measure(model, tile), selects_smoothness=True)
        fields = (samples.displacement_field for samples in tile.frame_samples)
        if not any(
            field is not None and has_significant_displacement(field, _SMALL_DISPLACEMENT_LR)
            for field in fields
        ):
            return
    reinitialize_outlier_regions(model, tile)
    _refine_local_motion(model, [tile], round_count=2, refines_model=False)


def _has_outlier_block(tile: Tile) -> bool:
    """Return whether any frame has an 8x8 block whose mean robust weight is under 0.2."""
    return any(
        compute_block_means(samples.robust_weight, _OUTLIER_BLOCK_SIZE_LR).min() < _OUTLIER_BLOCK_WEIGHT
        for samples in tile.frame_samples
    )


def _has_low_weight_area(tile: Tile) -> bool:
    """Return whether any frame has robust weights under 0.3 on a significant area."""
    return any(is_significant_area(samples.robust_weight < _LOW_WEIGHT) for samples in tile.frame_samples)


def reconstruct_map_estimate(model: BurstModel, tile: Tile) -> None:
    """Run the final MAP iterations (eq. 6) on all samples, under the model's prior, and verify the detail."""
    clear_validation_mask(tile)
    run_map_iterations(model, tile, compute_final_iteration_count(model, tile))
    verify_detail(model, tile)
