"""The methods whose homographies are refined against the average image only, and then fixed.

Noise, robust weights and local motion are estimated against a MAP image, since the average fits no frame.
"""

from collections.abc import Sequence

from burstsharp.estimation.cross_validation import clear_validation_mask, cross_validate_prior
from burstsharp.estimation.image_estimation import (
    run_map_round,
    run_ml_iterations,
    scale_iteration_count,
    set_average_estimate,
)
from burstsharp.estimation.model import BurstModel
from burstsharp.estimation.motion_refinement import refine_model
from burstsharp.estimation.psf_estimation import estimate_psf
from burstsharp.estimation.tile import Tile
from burstsharp.imaging.psf import SHARPENING_SIGMA_LR, Psf
from burstsharp.methods import stages
from burstsharp.methods.method import Method

_MIN_PSF_VARIANCE_LR = 1 / 12  # that of a full pixel
_ML_ITERATION_COUNT = 8  # stops before the noise takes over; tuned


def register_globally(model: BurstModel, tiles: Sequence[Tile]) -> BurstModel:
    """Refine the homographies against the average image, then estimate the noise against a MAP image."""
    model = stages.register_to_average(model, tiles, max_round_count=3)
    for _ in range(2):
        stages.update_tiles(run_map_round, model, tiles)
        model = refine_model(model, tiles, updates_weights=False, updates_motion=False).model
    return model


def register_with_local_motion(model: BurstModel, tiles: Sequence[Tile]) -> BurstModel:
    """Estimate displacement fields and robust weights for three rounds, under fixed homographies."""
    return stages.register_locally(model, tiles, round_count=3, refines_model=False)


def reconstruct_average(model: BurstModel, tile: Tile) -> None:
    """Set the estimate to the average image of all samples (eq. 13)."""
    clear_validation_mask(tile)
    if amount := model.psf.sharpening_amount:  # an unsharp mask subtracts from the PSF's variance
        variance = max(model.psf.sigma**2 - amount * SHARPENING_SIGMA_LR**2, _MIN_PSF_VARIANCE_LR)
        model = model.replace_psf(Psf("pixel", variance**0.5))
    set_average_estimate(model, tile)


def reconstruct_ml_estimate(model: BurstModel, tile: Tile) -> None:
    """Run a few bounded maximum-likelihood iterations from the average image."""
    reconstruct_average(model, tile)
    run_ml_iterations(model, tile, scale_iteration_count(model, tile, _ML_ITERATION_COUNT))


_CALIBRATION_STAGES = (
    stages.initialize_estimates,
    register_globally,
    register_with_local_motion,
    stages.refine_noise_and_weights,
    stages.calibrate_motion_blur,
    estimate_psf,
    stages.separate_scene_changes,
)

MAP = Method(
    calibration_stages=(*_CALIBRATION_STAGES, cross_validate_prior),
    initialize_tile=stages.initialize_tile,
    reconstruct_tile=stages.reconstruct_map_estimate,
    reports_prior=True,
)
"""The Huber MAP estimate under fixed motion."""
MAXIMUM_LIKELIHOOD = Method(
    calibration_stages=_CALIBRATION_STAGES,
    initialize_tile=stages.initialize_tile,
    reconstruct_tile=reconstruct_ml_estimate,
)
"""Bounded maximum likelihood under fixed motion, with no prior."""
AVERAGE = Method(
    calibration_stages=_CALIBRATION_STAGES,
    initialize_tile=stages.initialize_tile,
    reconstruct_tile=reconstruct_average,
    deconvolves=False,
)
"""The weighted average of the aligned frames, with no deblurring."""
