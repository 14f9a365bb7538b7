"""Algorithm 1 of Pickup et al.: image, motion and lighting together, under a cross-validated prior."""

from collections.abc import Sequence
from functools import partial

from burstsharp.estimation.cross_validation import cross_validate_prior
from burstsharp.estimation.image_estimation import (
    run_initial_ml_iterations,
    run_map_iterations,
    run_map_round,
)
from burstsharp.estimation.local_motion import refine_fields
from burstsharp.estimation.model import BurstModel
from burstsharp.estimation.motion_refinement import refine_model
from burstsharp.estimation.psf_estimation import estimate_psf
from burstsharp.estimation.tile import Tile
from burstsharp.imaging.psf_regression import DEFAULT_PSF
from burstsharp.methods import stages
from burstsharp.methods.method import Method

# Both are tuned.
_NARROW_PSF_FRACTION = 0.75  # of the default PSF's sigma
_RESTART_ITERATION_COUNT = 14


def register_globally(model: BurstModel, tiles: Sequence[Tile]) -> BurstModel:
    """Estimate the image and each frame's homography, gain and offset in alternation (steps 1 and 2).

    A few ML iterations first sharpen the average image. Up to 8 rounds follow, which also update the noise.
    The estimates of `tiles` are updated in place, and the new model is returned.
    """
    stages.update_tiles(run_initial_ml_iterations, model, tiles)
    return stages.register_to_map_estimate(model, tiles, max_round_count=8, stops_on_drift=True)


def register_with_local_motion(model: BurstModel, tiles: Sequence[Tile]) -> BurstModel:
    """Run three more rounds on the image and the model, now with displacement fields and robust weights.

    The estimates, fields and weights of `tiles` are updated in place, and the new model is returned.
    """
    return stages.register_locally(model, tiles, round_count=3, refines_model=True)


def calibrate_psf(model: BurstModel, tiles: Sequence[Tile]) -> BurstModel:
    """Return the model with an estimated PSF, unless the PSF is known.

    If its sigma is under 0.75 times the default PSF's, the displacement fields and the robust weights of
    `tiles` are discarded, the registration is repeated, and the PSF is estimated again.
    """
    model = estimate_psf(model, tiles)
    if model.is_psf_known or model.psf.sigma >= _NARROW_PSF_FRACTION * DEFAULT_PSF.sigma:
        return model
    # Aliasing that the default PSF could not explain has so far been taken for motion or for outliers.
    for samples in (samples for tile in tiles for samples in tile.frame_samples):
        samples.reset_state(model)
    stages.update_tiles(partial(run_map_iterations, nominal_count=_RESTART_ITERATION_COUNT), model, tiles)
    model = stages.register_to_map_estimate(model, tiles, max_round_count=3)
    model = stages.register_locally(model, tiles, round_count=2, refines_model=True)
    return estimate_psf(model, tiles)


def run_final_refinement(model: BurstModel, tiles: Sequence[Tile]) -> BurstModel:
    """Run a last round on the image, the motion and the noise, under the calibrated PSF and prior.

    `tiles` are updated in place: their held-out validation samples return to the data term, their estimates
    get a round of MAP iterations, and their weights and displacement fields get one update.

    Returns:
        The model with new noise and registration sigma, after one Gauss-Newton step on the frames'
        homographies, gains and offsets. A frame with a displacement field keeps its homography.
    """
    stages.release_validation_samples(model, tiles)
    stages.update_tiles(run_map_round, model, tiles)
    model, tile_moments, _ = refine_model(model, tiles)
    for moments in tile_moments:
        refine_fields(model, moments, selects_smoothness=False)
    return model


JOINT_REGISTRATION_STAGES = (
    stages.initialize_estimates,
    register_globally,
    register_with_local_motion,
    stages.calibrate_motion_blur,
)

JOINT = Method(
    calibration_stages=(
        *JOINT_REGISTRATION_STAGES,
        calibrate_psf,
        stages.separate_scene_changes,
        cross_validate_prior,
        run_final_refinement,
    ),
    initialize_tile=stages.initialize_tile,
    reconstruct_tile=stages.reconstruct_map_estimate,
    reports_prior=True,
)
"""Image and motion estimated together, with no trained prior: for evidence and measurement."""
