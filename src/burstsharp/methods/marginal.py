"""The methods that integrate the registration out (Pickup et al., eq. 27)."""

from collections.abc import Sequence
from dataclasses import replace

from burstsharp.estimation.detail_verification import verify_detail
from burstsharp.estimation.image_estimation import compute_final_iteration_count
from burstsharp.estimation.marginalization import marginalize_registration, run_marginal_iterations
from burstsharp.estimation.model import BurstModel
from burstsharp.estimation.tile import Tile
from burstsharp.methods import stages
from burstsharp.methods.fixed_registration import MAP
from burstsharp.methods.joint import JOINT

# Of the final MAP iteration count. With momentum their squares add up, here to about 1.
_PASS_ITERATION_FRACTIONS = (0.3, 0.95)


def calibrate_posteriors(model: BurstModel, tiles: Sequence[Tile]) -> BurstModel:
    """Estimate each frame's posterior over its ten parameters. The tiles' estimates stay as they are."""
    stages.release_validation_samples(model, tiles)
    estimates = [tile.estimate for tile in tiles]
    model = marginalize_registration(model, tiles, model.prior)
    # The prior was validated on short runs, and the many iterations of the passes would admit more noise.
    for tile, estimate in zip(tiles, estimates, strict=True):
        tile.set_estimate(estimate)
    return model


def reconstruct_marginal_estimate(model: BurstModel, tile: Tile) -> None:
    """Minimize eq. 27 over the tile's estimate in two passes, under the calibrated posteriors."""
    tile.update_coordinates(model)
    for fraction in _PASS_ITERATION_FRACTIONS:
        nominal_count = round(fraction * compute_final_iteration_count(model, tile))
        run_marginal_iterations(model, tile, model.prior, nominal_count)
    verify_detail(model, tile)


MARGINAL = replace(
    MAP,
    calibration_stages=(*MAP.calibration_stages, calibrate_posteriors),
    reconstruct_tile=reconstruct_marginal_estimate,
)
"""The MAP estimate with the uncertainty of the motion integrated out."""
JOINT_MARGINAL = replace(
    MARGINAL,
    calibration_stages=(*JOINT.calibration_stages, calibrate_posteriors),
)
"""Marginalization that starts from the joint estimate, as the paper's conclusion proposes."""
