"""The split of a burst into two halves with independent errors, and the normal equations of each half.

What two estimates from such halves have in common is the scene, and their difference is their error (the
"gold-standard" Fourier shell correlation of electron microscopy).
"""

from collections.abc import Callable
from copy import copy
from itertools import groupby
from typing import NamedTuple

import numpy as np

from burstsharp.arrays import Array, FloatArray
from burstsharp.estimation.frame_samples import FrameSamples
from burstsharp.estimation.model import BurstModel
from burstsharp.estimation.tile import Tile
from burstsharp.imaging.data_term import DataTerm
from burstsharp.registration.phase_selection import compute_mean_flow, get_sampling_period

# A longer group of pictures is bisected, or one half would be much noisier than the other. Chosen.
_MAX_GROUP_FRACTION = 0.67
# Consecutive frames of a long sequence have nearly the same pose, and so the same model errors, which
# interleaved halves would share. With more groups than this, the sequence is bisected in time. Chosen.
_MAX_INTERLEAVED_GROUP_COUNT = 16
# (x, y) cycles per sampling period of the aliases that the halves should cancel equally well, and the weight
# of each. The first row balances the halves' total weights. Chosen.
_HARMONICS = np.array([[0, 0, 2], [1, 0, 1], [0, 1, 1], [1, 1, 0.7], [1, -1, 0.7], [2, 0, 0.5], [0, 2, 0.5]])
_MAX_EXCHANGE_COUNT = 32  # chosen
_MIN_COST_DECREASE = 1e-6  # so that rounding errors decide no exchange


class HalfSets(NamedTuple):
    """A partition of a model's frames."""

    first: frozenset[int]
    """Model indices. It contains the reference."""
    second: frozenset[int]
    """Model indices. It is empty if the model has only one frame index."""
    shares_codec_errors: bool
    """A group of pictures was divided, so both halves repeat the errors of its I-frame."""


def split_frames(model: BurstModel, frame_weights: Array | None = None) -> HalfSets:
    """Partition the frames into two halves of similar weight and similarly spread sub-pixel phases.

    A group of pictures of inter-coded video stays in one half, unless it holds over two thirds of the weight,
    in which case it is bisected in time. So is a sequence of over 16 stills or groups. The two fields of a
    frame always stay together.

    Args:
        model: The frames.
        frame_weights: Each frame's weight, by model index, with a positive sum. By default its codec quality,
            so that the halves are the same for every tile.
    """
    if frame_weights is None:
        frame_weights = np.array(
            [0 if frame.has_excessive_blur else frame.frame.quality for frame in model.frames]
        )
    weights = frame_weights / frame_weights.mean()
    groups = _group_dependent_frames(model)
    heaviest = max(groups, key=lambda group: weights[np.concatenate(group)].sum())
    weight_fraction = weights[np.concatenate(heaviest)].sum() / weights.sum()
    shares_codec_errors = len(heaviest) > 1 and bool(weight_fraction > _MAX_GROUP_FRACTION)
    members = [
        np.concatenate(group).tolist() for group in groups if not shares_codec_errors or group is not heaviest
    ]
    if shares_codec_errors:
        members += _bisect_by_weight(heaviest, weights)
    elif len(members) > _MAX_INTERLEAVED_GROUP_COUNT:
        members = _bisect_by_weight(members, weights)
    harmonics = weights[:, None] * _compute_phase_harmonics(model)
    signs = _balance_vectors(np.array([harmonics[indices].sum(0) for indices in members]))
    positive = frozenset(
        index for indices, sign in zip(members, signs, strict=True) if sign > 0 for index in indices
    )
    negative = frozenset(range(len(model.frames))) - positive
    first, second = (positive, negative) if 0 in positive else (negative, positive)
    return HalfSets(first, second, shares_codec_errors)


def build_half_data_terms(
    model: BurstModel,
    tile: Tile,
    half_sets: HalfSets,
    compute_weight: Callable[[FrameSamples], FloatArray] = FrameSamples.compute_weight,
) -> tuple[DataTerm, DataTerm] | None:
    """Accumulate the normal equations of each half, at the cost of one `Tile.build_data_term`.

    The two terms sum to the tile's. Each has only the blur geometries of its own frames.

    Returns:
        The first and the second half's data terms, or None if no frame of one half overlaps the tile.
    """
    halves = [copy(tile), copy(tile)]
    for half, model_indices in zip(halves, (half_sets.first, half_sets.second), strict=True):
        half.frame_samples = [
            samples for samples in tile.frame_samples if samples.model_index in model_indices
        ]
    if not all(half.frame_samples for half in halves):
        return None
    return halves[0].build_data_term(model, compute_weight), halves[1].build_data_term(model, compute_weight)


def _group_dependent_frames(model: BurstModel) -> list[list[list[int]]]:
    """Group the model indices by group of pictures, and within it by frame index, in temporal order.

    A frame that is not predicted from another starts a group. An I-frame that the model lacks goes unnoticed,
    which only joins two groups.
    """

    def get_frame_index(model_index: int) -> int:
        return model.frames[model_index].frame.index

    groups: list[list[list[int]]] = []
    for _, model_indices in groupby(sorted(range(len(model.frames)), key=get_frame_index), get_frame_index):
        fields = list(model_indices)
        if not groups or model.frames[fields[0]].frame.picture_type not in ("P", "B"):
            groups.append([])
        groups[-1].append(fields)
    return groups


def _bisect_by_weight(units: list[list[int]], weights: Array) -> list[list[int]]:
    """Join two or more `units` of model indices into a prefix and a suffix of nearly equal weight."""
    cumulative_weights = np.cumsum([weights[indices].sum() for indices in units])
    middle = 1 + int(np.abs(cumulative_weights[:-1] - cumulative_weights[-1] / 2).argmin())
    return [np.concatenate(part).tolist() for part in (units[:middle], units[middle:])]


def _compute_phase_harmonics(model: BurstModel) -> Array:
    """Compute (cos, sin)(2 pi k . phase) for each frame and harmonic k, (frames, 2 * harmonics)."""
    rows = []
    for registered in model.frames:
        frame = registered.frame
        phase = (compute_mean_flow(registered.homography, model.region) + frame.origin) / get_sampling_period(
            frame
        )
        angles = 2 * np.pi * _HARMONICS[:, :2] @ phase
        rows.append((np.array([np.cos(angles), np.sin(angles)]) * _HARMONICS[:, 2]).ravel())
    return np.array(rows)


def _balance_vectors(vectors: Array) -> Array:
    """Choose a sign for each row of `vectors` so that the norm of their signed sum is small.

    The signs are assigned greedily, longest row first, and then improved by exchanging pairs.
    """
    signs, difference = np.ones(len(vectors)), np.zeros(vectors.shape[1])
    order = np.argsort(-np.linalg.norm(vectors, axis=1).round(6), kind="stable")
    for rank, index in enumerate(order):
        # The two longest rows go to different halves, so that neither half is empty.
        signs[index] = -1 if rank == 1 or vectors[index] @ difference > _MIN_COST_DECREASE else 1
        difference += signs[index] * vectors[index]
    products = vectors @ vectors.T
    squared_distances = np.diag(products)[:, None] + np.diag(products) - 2 * products
    for _ in range(_MAX_EXCHANGE_COUNT):
        # Exchanging rows p (positive) and n (negative) changes the squared norm by 4 times this.
        projections = products @ signs
        changes = squared_distances - projections[:, None] + projections
        changes[(signs[:, None] < 0) | (signs > 0)] = np.inf
        positive_index, negative_index = np.unravel_index(changes.round(6).argmin(), changes.shape)
        if changes[positive_index, negative_index] > -_MIN_COST_DECREASE:
            break
        signs[positive_index], signs[negative_index] = -1, 1
    return signs
