"""Deciding which frames of a tile need a displacement field, and refining the fields against the estimate."""

from collections.abc import Sequence

import cv2
import numpy as np

from burstsharp import parallel
from burstsharp.arrays import Array, FloatArray
from burstsharp.estimation.displacement_field import (
    SMOOTHNESS_WEIGHTS,
    compute_held_out_error_without_field,
    compute_held_out_errors,
    refine_field,
)
from burstsharp.estimation.frame_samples import FrameSamples
from burstsharp.estimation.model import BurstModel
from burstsharp.estimation.sample_updates import ResidualMoments, update_samples_and_measure
from burstsharp.estimation.tile import Tile
from burstsharp.geometry import LOCAL_MOTIONS, transform_points
from burstsharp.registration.gauss_newton import CELL_SIZE, CELLS_TO_PIXELS, compute_cell_centers

# All values are tuned.
_MIN_REGISTRATION_SIGMA_LR = 0.05
_POOR_FIT_RATIO, _MAX_FIT_RATIO = 3, 20  # squared residual over what noise and registration error explain
_NOTICEABLE_DISPLACEMENT_LR = 0.1
_TIE_FRACTION, _MIN_IMPROVEMENT_FRACTION = 0.005, 0.04  # of the held-out error
_CODED_IMPROVEMENT_FRACTION = 0.25  # further improvement that is required where the codec's errors dominate
_DOMINANT_QUANTIZATION_VARIANCE = 10  # in noise variances; half of that improvement is required here
_TOLERANCE_FRACTION = 0.5  # of the calibrated tolerance, which is wider than the typical residual
_MAX_RIGID_DISPLACEMENT_LR = 1  # a larger field is never dropped
_SIGNIFICANT_FRACTION, _SIGNIFICANT_PIXEL_COUNT = 0.02, 2000


def initialize_fields_from_flow(model: BurstModel, tile: Tile) -> bool:
    """Set a frame's displacement field to its optical flow, in regions where the homography fits poorly.

    Moire moves unlike the scene and misleads any pairwise flow, but the estimate explains it, so flow in
    regions that already fit is ignored.

    Returns:
        Whether any frame received a field.
    """
    tile.update_coordinates(model)
    if (
        model.merge == "consensus"
    ):  # the flow would move every frame's passers-by to where the reference has them
        return False
    registration_variance = np.float32(max(model.registration_sigma_lr, _MIN_REGISTRATION_SIGMA_LR) ** 2)
    has_new_field = False
    for samples, prediction in zip(tile.frame_samples, tile.predict_samples(model), strict=True):
        moments = samples.compute_moments(
            model, prediction, samples.precision * samples.inside_mask.astype(np.float32)
        )
        value_count = CELL_SIZE * CELL_SIZE * samples.values.shape[2]
        gradient_energy = moments[..., 0, 0] + moments[..., 1, 1]
        explained = np.maximum(
            value_count + registration_variance * gradient_energy,
            _TOLERANCE_FRACTION
            * value_count
            * model.tolerance.compute_variance(gradient_energy / value_count),
        )
        fit_ratio = np.asarray(moments[..., 4, 4] / explained).clip(max=_MAX_FIT_RATIO)
        if (
            cv2.blur(fit_ratio, (3, 3)).max() < _POOR_FIT_RATIO
            or (field := _sample_flow(model, samples)) is None
        ):
            continue
        is_moving = field.any(2)
        labels = np.asarray(cv2.connectedComponents(np.asarray(is_moving, np.uint8))[1], np.int32)
        areas = np.maximum(np.bincount(labels.ravel()), 1)
        component_ratios = np.bincount(labels.ravel(), fit_ratio.ravel()) / areas
        is_accepted = is_moving & (component_ratios[labels] > _POOR_FIT_RATIO)
        if is_accepted.any():
            samples.displacement_field = field * is_accepted[..., None]
            samples.smoothness_weight = SMOOTHNESS_WEIGHTS[2]
            has_new_field = True
    if has_new_field:
        tile.update_coordinates(model)
    return has_new_field


def _sample_flow(model: BurstModel, samples: FrameSamples) -> FloatArray | None:
    """Read the frame's optical flow at the cell centers, (cell rows, cell columns, 2), or None if it is 0."""
    if (flow := samples.get_frame(model).get_flow()) is None:
        return None
    positions = transform_points(flow.from_frame @ samples.to_display, compute_cell_centers(samples.shape))
    vectors = flow.sample_vectors(positions.astype(np.float32))
    return vectors if vectors.any() else None


def is_significant_area(mask: Array, pixels_per_element: float = 1) -> bool:
    """Return whether `mask` is set on more than 2% of its elements, or on more than 2000 input pixels.

    The second limit keeps a small subject from being lost in a GPU's large tile.
    """
    threshold = min(_SIGNIFICANT_FRACTION * mask.size, _SIGNIFICANT_PIXEL_COUNT / pixels_per_element)
    return bool(mask.sum() > threshold)


def has_significant_displacement(field: FloatArray, threshold_lr: float) -> bool:
    """Return whether the field's components exceed `threshold_lr` input pixels on a significant area."""
    return is_significant_area(np.abs(field) > threshold_lr, CELL_SIZE**2 / 2)


def may_need_fields(model: BurstModel, tile: Tile) -> bool:
    """Return False if trial fields for the two frames with the largest misfit are negligible.

    The test runs only under a profile that defers local motion, and needs current robust weights.
    """
    if not tile.profile.defers_local_motion or model.motion != "auto":
        return True
    ranked = sorted(tile.frame_samples[1:], key=lambda s: 0 if s.misfit is None else -float(s.misfit.mean()))
    fits = update_samples_and_measure(model, tile, subset=[tile.reference, *ranked[:2]])[1:]
    trial_fields = [
        refine_field(_limit_cell_influence(fit).moments, _get_field(fit), SMOOTHNESS_WEIGHTS[1])
        for fit in fits
    ]
    return any(has_significant_displacement(field, _NOTICEABLE_DISPLACEMENT_LR) for field in trial_fields)


def refine_fields(model: BurstModel, fits: Sequence[ResidualMoments], *, selects_smoothness: bool) -> None:
    """Take one Gauss-Newton step on each displacement field of a tile, relative to the reference's step.

    Args:
        model: The current parameters. Nothing happens unless its `motion` allows local motion.
        fits: The moments of the tile's frames, the reference first.
        selects_smoothness: First choose each field's smoothness weight, or drop it, by held-out error.
    """
    if model.motion not in LOCAL_MOTIONS:
        return
    reference, *others = map(_limit_cell_influence, fits)
    if selects_smoothness:
        parallel.map_parallel(lambda fit: _select_smoothness_weight(model, fit), others)
    nonrigid = [fit for fit in others if fit.samples.smoothness_weight is not None]
    if not nonrigid:
        return
    median_weight = float(np.median([fit.samples.smoothness_weight or 0 for fit in nonrigid]))
    zero_field = np.zeros((*reference.moments.shape[:2], 2), np.float32)
    reference_step = refine_field(reference.moments, zero_field, median_weight)
    to_reference_cells = np.linalg.inv(reference.samples.get_to_reference(model) @ CELLS_TO_PIXELS)

    def step_field(fit: ResidualMoments) -> None:
        samples = fit.samples
        positions = transform_points(samples.get_to_reference(model), compute_cell_centers(samples.shape))
        if samples.displacement_field is not None:
            positions = positions + samples.displacement_field
        cells = transform_points(to_reference_cells, positions).astype(np.float32)
        shared_step = cv2.remap(
            reference_step, cells, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
        )
        field = refine_field(fit.moments, _get_field(fit), samples.smoothness_weight or 0)
        samples.displacement_field = field - shared_step

    parallel.map_parallel(step_field, nonrigid)


def _limit_cell_influence(fit: ResidualMoments) -> ResidualMoments:
    """Divide each cell's moments by its reduced chi-square, where that exceeds 1."""
    value_count = CELL_SIZE * CELL_SIZE * fit.samples.values.shape[2]
    return fit._replace(moments=fit.moments / np.maximum(1, fit.moments[..., 4:, 4:] / value_count))


def _get_field(fit: ResidualMoments) -> FloatArray:
    """Return the frame's displacement field, or zeros if it has none."""
    field = fit.samples.displacement_field
    return np.zeros((*fit.moments.shape[:2], 2), np.float32) if field is None else field


def _select_smoothness_weight(model: BurstModel, fit: ResidualMoments) -> None:
    """Set the largest smoothness weight that ties for the lowest held-out error, or drop a useless field."""
    samples, field = fit.samples, _get_field(fit)
    errors = np.array(compute_held_out_errors(fit.moments, field))
    may_be_rigid = model.motion == "auto" and np.abs(field).max() < _MAX_RIGID_DISPLACEMENT_LR
    # A codec moves whole blocks, so its errors are shared by neighboring cells and pass for local motion.
    codec_fraction = model.quantization_variance / (
        model.quantization_variance + _DOMINANT_QUANTIZATION_VARIANCE
    )
    max_rigid_error = errors.min() * (
        1 + _MIN_IMPROVEMENT_FRACTION + _CODED_IMPROVEMENT_FRACTION * codec_fraction
    )
    if may_be_rigid and compute_held_out_error_without_field(fit.moments, field) <= max_rigid_error:
        samples.displacement_field = samples.smoothness_weight = None
    else:
        samples.smoothness_weight = SMOOTHNESS_WEIGHTS[
            int(np.argmax(errors <= errors.min() * (1 + _TIE_FRACTION)))
        ]
