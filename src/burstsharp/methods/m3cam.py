"""M3Cam: a flow network, a few well-spread frames, and a Swin Transformer that merges them.

A MAP estimate supplies the robust weights. Beyond the paper, the merge is then fitted to the samples.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from burstsharp.estimation.detail_verification import verify_detail
from burstsharp.estimation.image_estimation import (
    apply_residual_correction,
    reinitialize_outlier_regions,
    run_map_round,
)
from burstsharp.estimation.model import BurstModel
from burstsharp.estimation.motion_refinement import refine_model
from burstsharp.estimation.psf_estimation import estimate_psf
from burstsharp.estimation.sample_updates import update_robust_weights
from burstsharp.estimation.tile import Tile
from burstsharp.estimation.tolerance import calibrate_tolerance
from burstsharp.geometry import LOCAL_MOTIONS
from burstsharp.imaging.color import apply_color_matrix
from burstsharp.imaging.inference import MODEL_KINDS, OnnxModel, get_shipped_model_path
from burstsharp.methods import stages
from burstsharp.methods.crop_stack import CropStack
from burstsharp.methods.method import Method
from burstsharp.networks.m3cam_inputs import (
    MERGED_FRAME_COUNT,
    SCALE,
    encode_conditioning,
    get_white_balance_gains,
)

# All values are tuned.
_HOMOGRAPHY_SIGMA_LR = 0.1  # the error of a fitted homography, as told to the flow network
_MIN_FIELD_LR = 0.25  # a flow that stays this near the homography is not worth a displacement field
# The prior's strength in the residual correction, as a multiple of the model's. Under a weak prior, errors
# of a codec or of the motion would come back as patterns.
_CORRECTION_STRENGTH, _HIGH_FIDELITY_FACTOR = 6, 0.08
_MAX_TILE_PIXELS = 300_000


def _estimate_flow(flow_path: Path, model: BurstModel, tile: Tile) -> None:
    """Run the flow network on a tile, then update its fields, robust weights and MAP estimate to match."""
    stack = CropStack(model, tile)
    for samples in stack.distorted_samples:
        samples.exclude()
    flows = stack.compute_rigid_flows()
    if len(flows) > 1 and model.motion in LOCAL_MOTIONS:
        values, recorded = stack.build_frame_stacks()[0]
        # A frame that could not be registered by its texture lies where the gyroscope put it.
        gyro_sigma_lr = model.gyro_residual_lr or _HOMOGRAPHY_SIGMA_LR
        sigmas_lr = [
            _HOMOGRAPHY_SIGMA_LR if crop.samples.get_frame(model).match_score else gyro_sigma_lr
            for crop in stack.crops[1:]
        ]
        flows[1:] = OnnxModel(flow_path, "flow")(
            values=values,
            recorded=recorded,
            settings=encode_conditioning(model.metadata, model.single_frame_noise, None)[None],
            present=stack.build_valid_masks(),
            start=flows[1:],
            doubt=np.array(sigmas_lr, np.float32).reshape(-1, 1, 1, 1),
        )[0]
        for crop, field in zip(stack.crops[1:], stack.convert_to_fields(flows), strict=True):
            crop.samples.set_displacement_field(field if np.abs(field).max() > _MIN_FIELD_LR else None)
    tile.set_dense_flows(flows)
    tile.update_coordinates(model)
    update_robust_weights(model, tile)
    reinitialize_outlier_regions(model, tile)
    run_map_round(model, tile)


def _initialize_tile(flow_path: Path, model: BurstModel, tile: Tile) -> None:
    """Give a new tile a MAP estimate, the network's flow and robust weights."""
    run_map_round(model, tile, reinitialize=True)
    _estimate_flow(flow_path, model, tile)
    update_robust_weights(model, tile)


def _merge_frames(merge_path: Path, model: BurstModel, tile: Tile) -> None:
    """Set the estimate to the merge network's output, and fit that to the samples."""
    assert tile.dense_flows is not None
    stack, flows, network = CropStack(model, tile), tile.dense_flows, OnnxModel(merge_path, "swin")
    conditioning = encode_conditioning(model.metadata, model.single_frame_noise, model.psf)[None]
    weights = stack.warp_robust_weights(flows)
    images = [
        network(values=values, recorded=recorded, settings=conditioning, flow=flows, trust=weights)[0][0]
        for values, recorded in stack.build_frame_stacks()
    ]
    planes = (
        images[0] / get_white_balance_gains(model.metadata) if model.metadata.rgb else np.array(images)[:, 0]
    )
    tile.set_estimate(apply_color_matrix(np.linalg.inv(tile.color_matrix), stack.resample_to_grid(planes)))
    strength_factor = _CORRECTION_STRENGTH * _HIGH_FIDELITY_FACTOR ** tile.compute_model_fidelity(model)
    apply_residual_correction(model, tile, strength_factor)
    verify_detail(model, tile)


def _calibrate_weights(model: BurstModel, tiles: Sequence[Tile]) -> BurstModel:
    """Renew the estimates and the robust weights, now that the noise and the PSF are known."""
    stages.update_tiles(stages.update_estimate_and_weights, model, tiles)
    return model


def _bind_models(method: Method, model_paths: Sequence[Path]) -> Method:
    """Return M3Cam with each of the user's models in place of the shipped network of its kind."""
    paths = {OnnxModel(path, "flow", "swin").kind: path for path in model_paths}
    return _build_method(
        *(paths.get(MODEL_KINDS[name], get_shipped_model_path(name)) for name in ("flow", "swin"))
    )


def _build_method(flow_path: Path, merge_path: Path) -> Method:
    """Compose M3Cam from the ONNX files of its two networks."""

    def calibrate_flow(model: BurstModel, tiles: Sequence[Tile]) -> BurstModel:
        model = stages.register_to_map_estimate(model, tiles, max_round_count=2)
        model = calibrate_tolerance(model, tiles)
        stages.update_tiles(partial(_estimate_flow, flow_path), model, tiles)
        return refine_model(model, tiles, updates_motion=False).model

    return Method(
        calibration_stages=(
            stages.initialize_estimates,
            calibrate_flow,
            estimate_psf,
            stages.release_validation_samples,
            _calibrate_weights,
        ),
        initialize_tile=partial(_initialize_tile, flow_path),
        reconstruct_tile=partial(_merge_frames, merge_path),
        min_scale=float(SCALE),
        max_scale=float(SCALE),
        max_tile_pixels=_MAX_TILE_PIXELS,
        default_keep_count=MERGED_FRAME_COUNT,
        bind_models=_bind_models,
    )


M3CAM = _build_method(get_shipped_model_path("flow"), get_shipped_model_path("swin"))
