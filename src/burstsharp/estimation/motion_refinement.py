"""One Gauss-Newton step on the homographies, gains and offsets: step 2c of Pickup et al.'s Algorithm 1.

Every frame takes a step towards the estimate, the reference too, and the reference's step is then subtracted
from all of them. That pins the reference without leaving it to drag the estimate back on its own.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from burstsharp import parallel
from burstsharp.arrays import Array, FloatArray
from burstsharp.estimation.model import BurstModel, MotionOptimizerState
from burstsharp.estimation.noise_estimation import estimate_noise
from burstsharp.estimation.sample_updates import ResidualMoments, update_samples_and_measure
from burstsharp.estimation.tile import Tile
from burstsharp.geometry import MOTION_DOF_COUNTS, MotionBasis
from burstsharp.registration.gauss_newton import (
    STEP_PRIOR_PRECISION,
    build_motion_equations,
    compute_cell_weights,
    solve_motion_step,
)

# All values are tuned.
_STEP_RATIO_RANGE, _RELAXATION_RANGE = (-2, 0.25), (0.3, 1.5)
_MAX_GAIN_DRIFT = 0.05  # relative to the pairwise gain
_VARIANCE_INFLATION = 3  # the Gauss-Newton covariance ignores correlated errors
_MIN_PRIOR_VARIANCE_FRACTION = 0.1  # of the typical noise variance of a parameter


class Refinement(NamedTuple):
    """The outcome of `refine_model`."""

    model: BurstModel
    tile_moments: list[list[ResidualMoments]]
    """For each tile, the moments of its frames, measured before the step."""
    max_step_lr: float
    """The largest change of a motion parameter, in input pixels."""


def refine_model(
    model: BurstModel,
    tiles: Sequence[Tile],
    *,
    updates_weights: bool = True,
    updates_noise: bool = True,
    updates_motion: bool = True,
) -> Refinement:
    """Compare all tiles with their estimates once, and update the selected shared parameters.

    Args:
        model: The current parameters.
        tiles: Their samples are updated in place.
        updates_weights: Renew the tiles' robust weights.
        updates_noise: Estimate the noise and the registration error.
        updates_motion: Take one Gauss-Newton step on each frame's homography, gain and offset.
    """
    tile_moments = parallel.map_parallel(
        lambda tile: update_samples_and_measure(
            model, tile, updates_weights=updates_weights, measures_noise=updates_noise
        ),
        tiles,
    )
    fits = [fit for tile_fits in tile_moments for fit in tile_fits]
    refined, max_step_lr = model, 0.0
    if updates_noise:
        refined = estimate_noise(
            model, [fit.cell_residuals for fit in fits if fit.cell_residuals is not None]
        )
    if updates_motion and len(model.frames) > 1:
        nonrigid = {fit.samples.model_index for fit in fits if fit.samples.displacement_field is not None}
        refined, max_step_lr = _step_frames(refined, _sum_frame_equations(model, fits), nonrigid)
    return Refinement(refined, tile_moments, max_step_lr)


def _sum_frame_equations(model: BurstModel, fits: Sequence[ResidualMoments]) -> Array:
    """Sum the robustly weighted Gauss-Newton equations of each frame over the tiles: (frames, 11, 11)."""
    to_normalized = MotionBasis(model.region).to_normalized
    equations, sample_counts = np.zeros((len(model.frames), 11, 11)), np.zeros(len(model.frames))
    for samples, all_moments, _ in fits:
        moments = _restrict_gain_to_cell_means(
            all_moments * samples.get_roi_cell_mask(model)[..., None, None]
        )
        equations[samples.model_index] += build_motion_equations(
            moments, compute_cell_weights(moments), to_normalized @ samples.get_to_reference(model)
        )
        sample_counts[samples.model_index] += moments[..., 3, 3].sum() / samples.precision.mean()
    # Where the reduced chi-square exceeds 1, the samples carry that much less information.
    return np.asarray(equations / np.maximum(1, equations[:, 10, 10] / (sample_counts + 1))[:, None, None])


def _restrict_gain_to_cell_means(moments: FloatArray) -> FloatArray:
    """Replace the gain's regressor by its cell mean, in place, so that a softer frame looks no dimmer."""
    means = moments[..., 2, 3:4] / (moments[..., 3, 3:4] + np.float32(1e-20))
    moments[..., 2, :] = moments[..., :, 2] = means * moments[..., 3, :]
    return moments


def _step_frames(model: BurstModel, equations: Array, nonrigid_indices: set[int]) -> tuple[BurstModel, float]:
    """Apply one relaxed Gauss-Newton step, of at most a pixel, to every frame but the reference.

    Frames in `nonrigid_indices` keep their homography, since their displacement fields build on it.

    Returns:
        The new model, and the largest change of a motion parameter in input pixels.
    """
    basis, dof_count = MotionBasis(model.region), MOTION_DOF_COUNTS[model.motion]
    solutions = [
        solve_motion_step(matrix, dof_count, STEP_PRIOR_PRECISION, np.zeros(10)) for matrix in equations
    ]
    free_steps, covariances = (np.array(part) for part in zip(*solutions, strict=True))
    steps, reference_gain_step, reference_offset_step = free_steps[1:] - free_steps[0], *free_steps[0, 8:]
    optimizer = {}
    for index, step in enumerate(steps, 1):
        optimizer[index] = _adapt_relaxation(
            model.motion_optimizer.get(index, MotionOptimizerState()), step[:8]
        )
        step[:8] *= optimizer[index].relaxation
    variances = np.diagonal(covariances, 0, 1, 2)[1:, :8]
    steps[:, :dof_count] = _shrink_towards_prior(model, basis, steps[:, :8], variances)[:, :dof_count]

    frames, max_step_lr = [model.reference], 0.0
    for index, step in enumerate(steps, 1):
        frame = replace(model.frames[index], covariance=covariances[index] + covariances[0])
        step /= max(1, np.abs(step[:8]).max())
        if index not in nonrigid_indices:
            homography = basis.build_homography(step) @ frame.homography
            frame = replace(frame, homography=homography / homography[2, 2])
            max_step_lr = max(max_step_lr, float(np.abs(step[:8]).max()))
        gain_step, offset_step = step[8:] + free_steps[0, 8:]
        gain = (frame.gain + gain_step) / (1 + reference_gain_step)
        # A frame that is soft or shows something else would otherwise fade its contrast away.
        drift = abs(gain / (1 if frame.photometric.curve else frame.photometric.gain) - 1)
        if drift < _MAX_GAIN_DRIFT and not model.is_bracket:  # whose values are not linear in the exposure
            offset = frame.offset + offset_step - gain * reference_offset_step
            frame = replace(frame, gain=float(gain), offset=float(offset))
        frames.append(frame)
    return replace(model, frames=tuple(frames), motion_optimizer=optimizer), max_step_lr


def _adapt_relaxation(state: MotionOptimizerState, step: Array) -> MotionOptimizerState:
    """Return the state after `step`: relaxation /= 1 - clip(step_ratio, -2, 0.25), bounded to [0.3, 1.5].

    step_ratio is the projection of `step` on the previous one. The estimate was fitted to this frame too, so
    Gauss-Newton underestimates the step; an over-smoothed estimate overestimates it.
    """
    step_ratio = float(step @ state.last_step) / (float(state.last_step @ state.last_step) + 1e-12)
    relaxation = np.clip(state.relaxation / (1 - np.clip(step_ratio, *_STEP_RATIO_RANGE)), *_RELAXATION_RANGE)
    return MotionOptimizerState(float(relaxation), step.copy())


def _shrink_towards_prior(model: BurstModel, basis: MotionBasis, steps: Array, variances: Array) -> Array:
    """Adjust the steps, (frames - 1, 8), by empirical-Bayes shrinkage of the resulting motion parameters.

    A parameter's prior mean is 0 (for the last six, under `--motion auto`) or the gyroscope's prediction,
    whichever lies closer. The prior variance is the spread over the frames that their noise does not explain.
    """
    frames = model.frames[1:]
    targets = np.array([basis.extract_parameters(frame.homography) for frame in frames]) + steps
    noise_variances = _VARIANCE_INFLATION * variances + 1e-12
    prior_means, spread = np.zeros_like(targets), np.full(8, np.inf)
    if model.motion == "auto" and len(frames) > 3:
        spread[2:] = np.square(targets).mean(0)[2:]
    gyro_homographies = [frame.gyro_homography for frame in frames if frame.gyro_homography is not None]
    if len(gyro_homographies) == len(frames) > 2:
        gyro_parameters = np.array([basis.extract_parameters(matrix) for matrix in gyro_homographies])
        gyro_spread = np.square(targets - gyro_parameters).mean(0)
        prior_means, spread = (
            np.where(gyro_spread < spread, gyro_parameters, 0),
            np.minimum(gyro_spread, spread),
        )
    typical_variance = np.median(noise_variances, 0)
    prior_variance = np.maximum(spread - typical_variance, _MIN_PRIOR_VARIANCE_FRACTION * typical_variance)
    shrinkage = noise_variances / (noise_variances + prior_variance)
    return np.asarray(steps - shrinkage * (targets - prior_means))
