"""One pass over a tile's samples that renews all that depends on the estimate."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from burstsharp import parallel
from burstsharp.arrays import Array, FloatArray, as_float32
from burstsharp.estimation.frame_samples import FrameSamples
from burstsharp.estimation.model import BurstModel
from burstsharp.estimation.noise_estimation import measure_cell_residuals
from burstsharp.estimation.robust_weights import RobustWeightEstimator
from burstsharp.estimation.spikes import exclude_reference_spikes
from burstsharp.estimation.tile import Tile
from burstsharp.imaging.sampling import Prediction

_HIGHLIGHT_SUPPRESSION = 0.99  # of the weight on the motion; the rest serves a scene with no other edges


class ResidualMoments(NamedTuple):
    """The fit of one frame's samples to the estimate."""

    samples: FrameSamples
    moments: FloatArray
    """Gauss-Newton moments, (cell rows, cell columns, 5, 5)."""
    cell_residuals: Array | None
    """The rows of `measure_cell_residuals`, if they were requested."""


def update_robust_weights(model: BurstModel, tile: Tile) -> None:
    """Renew each frame's robust weights, edge weights and saturated values against the tile's estimate."""
    _update_samples(model, tile, tile.frame_samples, True, False, lambda samples, prediction: None)


def update_samples_and_measure(
    model: BurstModel,
    tile: Tile,
    *,
    updates_weights: bool = False,
    measures_noise: bool = False,
    subset: Sequence[FrameSamples] | None = None,
) -> list[ResidualMoments]:
    """Renew each frame's saturated values against the tile's estimate, and compute its residual moments.

    Args:
        model: The current parameters.
        tile: The samples and the estimate.
        updates_weights: Also renew the robust weights and the edge weights.
        measures_noise: Also renew the precision and the edge weights, and fill in `cell_residuals`.
        subset: Process only these frames, of which the reference must be the first.
    """

    def measure_frame(samples: FrameSamples, prediction: Prediction) -> ResidualMoments:
        # Edges and outliers keep more weight here, since a misregistered sample must still drive the motion.
        weight = (
            samples.compute_weight()
            / samples.edge_weight
            / np.sqrt(samples.robust_weight + np.float32(1e-12))
        )
        # In linear light, a highlight's edge shifts with the level that clips it.
        if model.metadata.linear and samples.has_saturation:
            weight *= 1 - np.float32(_HIGHLIGHT_SUPPRESSION) * samples.compute_highlight_mask()
        cell_residuals = measure_cell_residuals(model, samples, prediction) if measures_noise else None
        return ResidualMoments(
            samples, samples.compute_moments(model, prediction, as_float32(weight)), cell_residuals
        )

    return _update_samples(
        model, tile, subset or tile.frame_samples, updates_weights, measures_noise, measure_frame
    )


def measure_disagreement(model: BurstModel, tile: Tile, model_indices: Collection[int]) -> dict[int, Array]:
    """Map those of `model_indices` that overlap the tile to `RobustWeightEstimator.measure_disagreement`."""
    tile.update_coordinates(model)
    blurred, reference = tile.blur_estimate(model), tile.reference
    reference_blurred = blurred[model.reference.blur_geometry]
    estimator = RobustWeightEstimator(model, tile, reference.predict(reference_blurred), reference_blurred)
    subset = [samples for samples in tile.frame_samples if samples.model_index in model_indices]

    def measure_frame(samples: FrameSamples) -> tuple[int, Array]:
        prediction = samples.predict(blurred[samples.get_frame(model).blur_geometry])
        return samples.model_index, estimator.measure_disagreement(samples, prediction)

    return dict(parallel.map_parallel(measure_frame, subset))


def _update_samples[Measurement](
    model: BurstModel,
    tile: Tile,
    frame_samples: Sequence[FrameSamples],
    updates_weights: bool,
    measures_noise: bool,
    measure_frame: Callable[[FrameSamples, Prediction], Measurement],
) -> list[Measurement]:
    """Predict each frame, update its mutable state, and return `measure_frame` of it.

    Each frame goes through all steps in turn, while its samples are in the CPU cache.
    """
    blurred = tile.blur_estimate(model)

    def predict_and_update(samples: FrameSamples) -> Prediction:
        prediction = samples.predict(blurred[samples.get_frame(model).blur_geometry])
        samples.impute_saturated_values(model, prediction)
        if model.metadata.linear or measures_noise or samples.get_frame(model).frame.noise_curve:
            samples.update_precision(model, prediction)
        if (updates_weights or measures_noise) and tile.profile.uses_edge_weights:
            samples.update_edge_weight(model, prediction)
        return prediction

    reference_prediction, estimator = predict_and_update(tile.reference), None
    if updates_weights:
        exclude_reference_spikes(model, tile, reference_prediction)
        estimator = RobustWeightEstimator(
            model, tile, reference_prediction, blurred[model.reference.blur_geometry]
        )

    def process_frame(samples: FrameSamples) -> Measurement:
        prediction = reference_prediction if samples.is_reference else predict_and_update(samples)
        if estimator and (not samples.is_reference or model.merge == "consensus"):
            estimator.update_weights(samples, prediction)
        return measure_frame(samples, prediction)

    return parallel.map_parallel(process_frame, frame_samples)
