"""A quick preview: the learned prior on rigid motion, under the default PSF unless one is given."""

from collections.abc import Sequence
from dataclasses import replace

from burstsharp.estimation.image_estimation import reinitialize_outlier_regions
from burstsharp.estimation.model import BurstModel
from burstsharp.estimation.profile import FAST_PROFILE
from burstsharp.estimation.tile import Tile
from burstsharp.estimation.tolerance import calibrate_tolerance
from burstsharp.methods import stages
from burstsharp.methods.learned import LEARNED
from burstsharp.optimization.nu_method import DAMPED_STEPS


def _calibrate_motion_and_weights(model: BurstModel, tiles: Sequence[Tile]) -> BurstModel:
    """Take one joint step on the homographies and the noise, then compute the robust weights."""
    model = stages.register_to_map_estimate(model, tiles, max_round_count=1)
    model = calibrate_tolerance(model, tiles)
    stages.update_tiles(stages.update_estimate_and_weights, model, tiles)
    stages.update_tiles(reinitialize_outlier_regions, model, tiles)
    return model


def _initialize_rigid_tile(model: BurstModel, tile: Tile) -> None:
    """Give a new tile a MAP estimate and robust weights, with no local motion."""
    stages.update_estimate_and_weights(model, tile, reinitialize=True)
    reinitialize_outlier_regions(model, tile)


DRAFT = replace(
    LEARNED,
    calibration_stages=(
        stages.initialize_estimates,
        stages.release_validation_samples,
        _calibrate_motion_and_weights,
    ),
    initialize_tile=_initialize_rigid_tile,
    # Its prior is not calibrated, so more iterations would fit the noise of dark frames. Tuned.
    profile=replace(
        FAST_PROFILE,
        step_rule=DAMPED_STEPS,
        round_iteration_count=6,
        final_iteration_count=10,
    ),
)
"""A quick preview, with no local motion and no estimate of the PSF."""
