"""Estimation of a straight motion blur for each frame that is softer than the others."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from burstsharp import parallel
from burstsharp.arrays import Array, FloatArray
from burstsharp.estimation.frame_samples import FrameSamples
from burstsharp.estimation.model import BurstModel
from burstsharp.estimation.tile import Tile
from burstsharp.imaging.sampling import SampleCoordinates, predict_samples

# All values are tuned.
_SOFT_FRACTION = 0.95  # of the unblurred sharpness. Blur also hides misregistration, so it must show first.
_MAX_ERROR_RATIO = 0.88  # held-out error with the blur, over that without
_COARSE_LENGTHS_LR = (1.5, 2.5, 4.0, 6.0)
_REFINEMENT_FRACTIONS = (0.3, 0.15, 0.07)  # of the vector's length
_MIN_LENGTH_LR, _MAX_LENGTH_LR = 1.0, 8.0
_SHARED_VECTOR_FRACTION = 0.2  # frames whose vectors differ by less, relative to their length, share one
_MAX_VECTOR_COUNT = 5  # each adds a term to every iteration of the solver
_SAMPLE_COUNT, _EDGE_QUANTILE = 2500, 0.6
_VALIDATION_BLOCK_SIZE = 8  # input pixels
_TAPS_PER_PIXEL = 1.5


class _EdgeSamples:
    """A subset of one frame's samples on edges, split by a checkerboard into training and validation."""

    def __init__(self, model: BurstModel, samples: FrameSamples, blurred: FloatArray, max_count: int) -> None:
        frame, prediction = samples.get_frame(model), samples.predict(blurred)
        squared_gradient = (prediction.gradient_x**2 + prediction.gradient_y**2).sum(2) * samples.valid_mask
        edges = np.argwhere(squared_gradient > np.quantile(squared_gradient[::3, ::3], _EDGE_QUANTILE))
        rows, columns = edges[:: len(edges) // max_count + 1].T
        self._blurred, self._scale = blurred, samples.grid.scale
        self._coordinates = SampleCoordinates(*(part[rows, columns][None] for part in samples.coordinates))
        self._targets = (samples.values[rows, columns] - frame.offset) / frame.gain
        self._is_validation = (rows // _VALIDATION_BLOCK_SIZE + columns // _VALIDATION_BLOCK_SIZE) % 2 == 1

    def compute_errors(self, blur_vector_lr: Array) -> Array:
        """Compute the (training, validation) L1 errors of the estimate averaged along an (x, y) vector."""
        tap_count = int(np.hypot(*blur_vector_lr) * _TAPS_PER_PIXEL) + 2
        offsets = ((np.arange(tap_count, dtype=np.float32) + 0.5) / tap_count - 0.5)[:, None] * self._scale
        (x, y, color_index), (dx, dy) = self._coordinates, blur_vector_lr.tolist()
        taps = SampleCoordinates(x + offsets * dx, y + offsets * dy, color_index.repeat(tap_count, 0))
        predicted = predict_samples(self._blurred, taps, self._targets.shape[1]).value.mean(0)
        return np.bincount(self._is_validation, np.abs(predicted - self._targets).sum(1), 2)


def estimate_motion_blur(model: BurstModel, tiles: Sequence[Tile]) -> BurstModel | None:
    """Give each soft frame a motion blur vector, if that lowers its held-out error.

    A frame whose blur is too long, or does not fit among the five vectors, is excluded from the tiles. The
    tiles' estimates must be near their MAP solution.

    Returns:
        The model with those vectors, or None if no frame has motion blur.
    """
    # A distant view is soft too, but its own blur geometry already accounts for that.
    soft_indices = [
        index
        for index, frame in enumerate(model.frames)
        if frame.sharpness < _SOFT_FRACTION * model.unblurred_sharpness
        and frame.blur_geometry == model.reference.blur_geometry
    ]
    if not soft_indices:
        return None
    blurred_estimates = [tile.blur_estimate(model)[model.reference.blur_geometry] for tile in tiles]

    def fit_frame(model_index: int) -> Array | None:
        return _fit_blur_vector(
            [
                _EdgeSamples(model, samples, blurred, _SAMPLE_COUNT // len(tiles))
                for tile, blurred in zip(tiles, blurred_estimates, strict=True)
                for samples in tile.frame_samples
                if samples.model_index == model_index
            ]
        )

    fitted = zip(soft_indices, parallel.map_parallel(fit_frame, soft_indices), strict=True)
    if not (vectors := {index: vector for index, vector in fitted if vector is not None}):
        return None
    blurred_model = _assign_blur_vectors(model, vectors)
    for samples in (samples for tile in tiles for samples in tile.frame_samples):
        if samples.get_frame(blurred_model).has_excessive_blur:
            samples.exclude()
    return blurred_model


def _assign_blur_vectors(model: BurstModel, vectors: dict[int, Array]) -> BurstModel:
    """Cluster the fitted vectors, by model index, into at most five, and store them in the model."""
    shared_vectors: list[Array] = []
    frames = {}
    # The reference comes first, since the others are compared with it. Then the least blurred frames follow.
    for index, vector in sorted(vectors.items(), key=lambda item: (item[0] != 0, np.hypot(*item[1]))):
        frame, length_lr = model.frames[index], np.hypot(*vector)
        matches = [
            shared
            for shared in shared_vectors
            if _compute_distance(shared, vector) < _SHARED_VECTOR_FRACTION * length_lr
        ]
        if not matches and len(shared_vectors) < _MAX_VECTOR_COUNT and length_lr <= _MAX_LENGTH_LR:
            shared_vectors.append(vector)
            matches = [vector]
        if matches:
            geometry = replace(frame.blur_geometry, motion_blur_vector=tuple(matches[0].tolist()))
            frames[index] = replace(frame, blur_geometry=geometry)
        elif index and length_lr > 2 * _MIN_LENGTH_LR:
            frames[index] = replace(frame, has_excessive_blur=True)
    return model.replace_frames(frames)


def _compute_distance(first: Array, second: Array) -> float:
    """Compute the Euclidean distance between two blur vectors, whose signs do not matter."""
    return float(min(np.hypot(*(first - second)), np.hypot(*(first + second))))


def _fit_blur_vector(edge_samples: Sequence[_EdgeSamples]) -> Array | None:
    """Search for the (x, y) blur vector, in input pixels, with the lowest training error.

    Returns:
        The vector, or None if it is under a pixel long or lowers the validation error by less than 12%.
    """

    def compute_errors(vector: Array) -> Array:
        return sum((samples.compute_errors(vector) for samples in edge_samples), np.zeros(2))

    directions = [np.array([np.cos(angle), np.sin(angle)]) for angle in np.arange(4) * np.pi / 4]
    candidates = [length * direction for length in _COARSE_LENGTHS_LR for direction in directions]
    best = min(candidates, key=lambda vector: compute_errors(vector)[0])
    for fraction in _REFINEMENT_FRACTIONS:
        step = fraction * np.hypot(*best)
        candidates = [best + step * np.array(offset) for offset in ((0, 0), (1, 0), (-1, 0), (0, 1), (0, -1))]
        best = min(candidates, key=lambda vector: compute_errors(vector)[0])
    is_improvement = compute_errors(best)[1] < _MAX_ERROR_RATIO * compute_errors(np.zeros(2))[1]
    return best if is_improvement and np.hypot(*best) >= _MIN_LENGTH_LR else None
