"""Choosing the prior by how well it predicts samples that no fit has used (Pickup et al., section 3.3)."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from burstsharp import parallel
from burstsharp.arrays import Array, FloatArray, as_float32
from burstsharp.estimation.frame_samples import FrameSamples
from burstsharp.estimation.image_estimation import compute_prior_weight_map, scale_iteration_count
from burstsharp.estimation.model import BurstModel
from burstsharp.estimation.tile import Tile
from burstsharp.imaging.preview import average_channels
from burstsharp.imaging.psf import BlurGeometry
from burstsharp.imaging.sampling import SampleCoordinates, predict_samples
from burstsharp.optimization.coordinate_search import LatticePoint, minimize_on_lattice
from burstsharp.optimization.huber import Huber
from burstsharp.optimization.nu_method import solve_map

# All values are tuned. Penalties are in units of the cost, the logarithm of the RMS validation error.
_VALIDATION_FRACTION = 0.08
_VALIDATION_BLOCK_RANGE_LR = (4, 16)
_MIN_VALIDATION_COUNT = 50  # samples
_ITERATION_COUNT = 14
_LATTICE_SPACING = np.array([0.8, 1.0])  # in the logarithms of the prior's slope and threshold
_INITIAL_VALUE_PENALTY = np.array([0.001, 0.004])  # decides where the error is flat
_WEAK_PRIOR_PENALTY = 0.012  # under too wide an estimated PSF, a weak prior predicts well, and rings
_REFERENCE_MISFIT_PENALTY, _MIN_TOLERATED_MISFIT = 0.2, 1.2
# Validation samples are blurred, so they barely show the model's own errors, which a weak prior amplifies.
_STRENGTH_BIAS = 0.012


def create_validation_mask(model: BurstModel, tile: Tile) -> None:
    """Hold out a random 8% of each frame's samples. The reference keeps all, since it defines the image."""
    rng = np.random.default_rng(0)
    for samples in tile.frame_samples[1:]:
        height, width = samples.shape
        # Errors in processed frames are correlated, so the neighbors of a single pixel would predict them.
        side = (
            1 if model.metadata.linear else int(np.clip(min(height, width) // 8, *_VALIDATION_BLOCK_RANGE_LR))
        )
        blocks = rng.random((-(-height // side), -(-width // side))) < _VALIDATION_FRACTION
        samples.validation_mask = blocks.repeat(side, 0).repeat(side, 1)[:height, :width]


def clear_validation_mask(tile: Tile) -> None:
    """Return the held-out samples to the data term."""
    for samples in tile.frame_samples:
        samples.validation_mask = None


class ValidationResult(NamedTuple):
    """One fit to a tile's training samples."""

    estimate: FloatArray
    validation_error: float
    """The weighted sum of the squared errors on the held-out samples."""
    reference_misfit: float
    """The mean weighted squared residual of the reference: about 1 if only noise is left."""


class _ValidationSet(NamedTuple):
    """One frame's held-out samples, with the gain and offset removed from `targets`."""

    blur_geometry: BlurGeometry
    coordinates: SampleCoordinates
    targets: FloatArray
    weights: FloatArray


class ValidationProblem:
    """A tile's training and validation samples under one model, ready to be fitted with different priors."""

    def __init__(self, model: BurstModel, tile: Tile, weight_exponent: float = 1) -> None:
        """Split the samples at their current coordinates, which must be up to date for `model`.

        The robust and edge weights are raised to `weight_exponent`, so a value under 1 evens them out.
        """

        def compute_weight(samples: FrameSamples) -> FloatArray:
            adaptive_weight = samples.robust_weight * samples.edge_weight + np.float32(1e-12)
            return np.asarray(
                samples.compute_weight() * adaptive_weight ** np.float32(weight_exponent - 1), np.float32
            )

        self._model, self._tile, self._weight_map = model, tile, compute_prior_weight_map(model, tile)
        self._data_term = tile.build_data_term(model, compute_weight)
        self._reference_weight = compute_weight(tile.reference)
        self._validation_sets = [
            _extract_validation_set(model, samples, weight_exponent) for samples in tile.frame_samples[1:]
        ]

    @property
    def validation_count(self) -> int:
        """The number of held-out samples."""
        return sum(len(validation_set.weights) for validation_set in self._validation_sets)

    def evaluate_prior(self, prior: Huber) -> ValidationResult:
        """Run a few MAP iterations from the tile's estimate, which stays unchanged, and score the result."""
        model, tile = self._model, self._tile
        iteration_count = scale_iteration_count(model, tile, _ITERATION_COUNT)
        estimate = solve_map(self._data_term, prior, self._weight_map, tile.estimate, iteration_count)
        blurred, error = tile.blur_estimate(model, estimate), 0.0
        for geometry, coordinates, targets, weights in self._validation_sets:
            predicted = predict_samples(blurred[geometry], coordinates, targets.shape[1]).value[0]
            error += float(
                np.sum(weights * average_channels(np.square(predicted - targets)), dtype=np.float64)
            )
        reference = tile.reference
        residuals = reference.compute_residuals(
            model, reference.predict(blurred[model.reference.blur_geometry])
        )
        weighted_squares = average_channels(np.square(residuals)) * self._reference_weight
        return ValidationResult(
            estimate, error, float(np.sum(weighted_squares) / (reference.valid_mask.sum() + 1))
        )


def _extract_validation_set(
    model: BurstModel, samples: FrameSamples, weight_exponent: float
) -> _ValidationSet:
    """Copy a frame's valid held-out samples, with the weights of their squared errors."""
    assert samples.validation_mask is not None
    frame, mask = samples.get_frame(model), samples.validation_mask & samples.valid_mask
    # The root of the robust weight caps what a sample's squared error can add, which makes the sum robust.
    adaptive_weight = (samples.edge_weight[mask] * np.sqrt(samples.robust_weight[mask])) ** weight_exponent
    return _ValidationSet(
        frame.blur_geometry,
        SampleCoordinates(*(part[mask][None] for part in samples.coordinates)),
        (samples.values[mask] - np.float32(frame.offset)) / np.float32(frame.gain),
        as_float32((samples.base_weight * samples.precision)[mask] * adaptive_weight * frame.gain**2),
    )


def cross_validate_prior(model: BurstModel, tiles: Sequence[Tile]) -> BurstModel:
    """Search for the Huber slope and threshold with the lowest penalized validation error.

    The search starts from `model.prior`, and leaves each tile with its estimate from the best trial.

    Returns:
        The model with the chosen prior, or unchanged if fewer than 50 samples are held out.
    """
    for tile in tiles:
        tile.update_coordinates(model)
    problems = [ValidationProblem(model, tile) for tile in tiles]
    validation_count = sum(problem.validation_count for problem in problems)
    if validation_count < _MIN_VALIDATION_COUNT:
        return model

    def build_prior(log_ratios: Array) -> Huber:
        slope, threshold = (np.exp(log_ratios) * (model.prior.slope, model.prior.threshold)).tolist()
        return replace(model.prior, strength=slope / threshold, threshold=threshold)

    @cache
    def evaluate_point(point: LatticePoint) -> tuple[Sequence[FloatArray], float, float]:
        prior = build_prior(_LATTICE_SPACING * np.array(point))
        estimates, errors, misfits = zip(
            *parallel.map_parallel(lambda problem: problem.evaluate_prior(prior), problems), strict=True
        )
        return estimates, sum(errors), float(np.mean(misfits))

    def compute_cost(point: LatticePoint) -> float:
        log_ratios, (_, error, misfit) = _LATTICE_SPACING * np.array(point), evaluate_point(point)
        weakness = min(log_ratios[0], 0) ** 2 + 0.5 * max(log_ratios[1], 0) ** 2
        return float(
            0.5 * np.log(error + 1e-20)
            + (not model.is_psf_known) * _WEAK_PRIOR_PENALTY * weakness
            # Where the subject changes, a blur predicts the other frames best. It must still fit
            # the reference.
            + _REFERENCE_MISFIT_PENALTY * np.log(max(misfit / tolerated_misfit, 1))
            - model_error * _STRENGTH_BIAS * log_ratios[0]
            + (_INITIAL_VALUE_PENALTY * (model_error, 1) + 2 / validation_count) @ log_ratios**2
        )

    model_error = 1 - float(np.mean([tile.compute_model_fidelity(model) for tile in tiles]))
    tolerated_misfit = max(_MIN_TOLERATED_MISFIT, evaluate_point((0, 0))[2])
    minimum, best_point = minimize_on_lattice(compute_cost, 2)
    for tile, estimate in zip(tiles, evaluate_point(best_point)[0], strict=True):
        tile.estimate = estimate
    return replace(model, prior=build_prior(minimum * _LATTICE_SPACING))
