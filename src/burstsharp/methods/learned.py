"""Joint registration followed by a learned prior, which Pickup et al. suggest in their conclusion."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from burstsharp.arrays import FloatArray, as_float32
from burstsharp.errors import InputError
from burstsharp.estimation.detail_verification import verify_detail
from burstsharp.estimation.image_estimation import run_map_iterations
from burstsharp.estimation.model import BurstModel
from burstsharp.estimation.profile import LEARNED_PROFILE
from burstsharp.estimation.tile import Tile
from burstsharp.imaging.color import apply_color_matrix
from burstsharp.imaging.filters import blur_gaussian, dilate_square
from burstsharp.imaging.inference import get_shipped_model_path
from burstsharp.methods import stages
from burstsharp.methods.joint import JOINT_REGISTRATION_STAGES, calibrate_psf, run_final_refinement
from burstsharp.methods.method import Method
from burstsharp.methods.network_inputs import build_network_inputs
from burstsharp.networks.array_problem import ArrayProblem, estimate_with_network
from burstsharp.networks.onnx_prior import OnnxPrior
from burstsharp.networks.spectral_refinement import refine_spectra

# All values are tuned.
# Beyond the PSF sigmas that it was trained on, the prior loses up to 4 dB to the MAP estimate.
_NETWORK_FADE_SIGMA_RANGE_LR = (1.2, 2.0)
_SIDE_LOBE_ITERATION_FACTOR = 2
_OUTLIER_WEIGHT = 0.02
_BLURRED_FRAME_FRACTION = 0.3
_HIGHLIGHT_RADIUS_LR, _HIGHLIGHT_FEATHER_SIGMA_LR = 4, 0.6


def update_map_estimate_for_network(model: BurstModel, tile: Tile) -> None:
    """Run the last MAP iterations before the network, unless the profile reuses a static tile's estimate."""
    iteration_count = tile.profile.final_iteration_count
    if model.psf.has_zeros:  # the side lobes converge only here, since the rounds are short
        run_map_iterations(model, tile, _SIDE_LOBE_ITERATION_FACTOR * iteration_count)
    elif not tile.profile.reuses_initial_estimate:
        run_map_iterations(model, tile, iteration_count)
    elif tile.rigid_fraction < 1 or any(
        samples.robust_weight.min() < _OUTLIER_WEIGHT for samples in tile.frame_samples
    ):
        # So few iterations would not fade the trace of even a small outlier, so they start from the average.
        run_map_iterations(model, tile, iteration_count, reinitialize=True)


def reconstruct_with_network(model: BurstModel, tile: Tile, network: OnnxPrior | None = None) -> None:
    """Set the estimate to that of `network`, by default the shipped one that the tile's profile names."""
    update_map_estimate_for_network(model, tile)
    network = network or OnnxPrior(get_shipped_model_path(tile.profile.network_name))
    refines_spectra = _should_refine_spectra(model, tile)
    network_weight = float(np.interp(model.psf.sigma, _NETWORK_FADE_SIGMA_RANGE_LR, (1, 0)))
    bands = []
    for inputs in build_network_inputs(
        model, tile, includes_subsets=network.architecture.reads_subsets or refines_spectra
    ):
        problem = ArrayProblem(inputs)
        estimate = estimate_with_network(problem, network, network_weight)
        estimate = refine_spectra(problem, estimate) if refines_spectra else estimate
        bands.append(estimate[0, : len(inputs.color_matrix)])
    change = apply_color_matrix(np.linalg.inv(tile.color_matrix), np.concatenate(bands)) - tile.estimate
    change *= _compute_unsaturated_weight(model, tile)
    change += tile.estimate
    tile.set_estimate(change)
    verify_detail(model, tile)


def _should_refine_spectra(model: BurstModel, tile: Tile) -> bool:
    """Return whether the samples are likely to hold detail that the prior's gradient steps leave out."""
    if model.metadata.compressed and not model.psf.has_zeros:  # the codec has discarded weak frequencies
        return False
    is_blurred = [
        any(samples.get_frame(model).blur_geometry.motion_blur_vector) for samples in tile.frame_samples
    ]
    return tile.profile.refines_spectra or bool(np.mean(is_blurred) > _BLURRED_FRAME_FRACTION)


def _compute_unsaturated_weight(model: BurstModel, tile: Tile) -> FloatArray | float:
    """Compute a weight that is 0 on and near saturated RAW highlights and 1 elsewhere, (height, width).

    The network would leave colored fringes there.
    """
    if not (model.metadata.linear and model.reference.frame.can_saturate):
        return 1.0
    is_saturated = (
        apply_color_matrix(tile.color_matrix, tile.estimate).max(0) >= model.intensity_scale.saturation_level
    )
    if not is_saturated.any():
        return 1.0
    highlights = dilate_square(as_float32(is_saturated), round(_HIGHLIGHT_RADIUS_LR * tile.grid.scale))
    return 1 - blur_gaussian(highlights, _HIGHLIGHT_FEATHER_SIGMA_LR * tile.grid.scale)


def _bind_model(method: Method, model_paths: Sequence[Path]) -> Method:
    """Return `method` with the network in the one file of `model_paths`."""
    if len(model_paths) > 1:
        raise InputError(
            "the learned method has one network; give one file", option="model", value=model_paths[1]
        )
    return replace(
        method, reconstruct_tile=partial(reconstruct_with_network, network=OnnxPrior(model_paths[0]))
    )


LEARNED = Method(
    calibration_stages=(
        *JOINT_REGISTRATION_STAGES,
        calibrate_psf,
        stages.separate_scene_changes,
        run_final_refinement,
    ),
    initialize_tile=stages.initialize_tile,
    reconstruct_tile=reconstruct_with_network,
    max_scale=4.0,  # the largest that the networks were trained for
    profile=LEARNED_PROFILE,
    allows_fast_profile=True,
    supports_cuda=True,
    bind_models=_bind_model,
)
"""The default: joint registration, then a small trained prior that is held to the samples."""
THOROUGH = replace(LEARNED, allows_fast_profile=False)
"""The learned method at full quality, however large the image."""
