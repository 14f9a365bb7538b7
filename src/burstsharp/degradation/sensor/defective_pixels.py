"""Hot and dead pixels: isolated extrema at the same sensor position in every frame.

Two kinds of evidence distinguish one from a star or a glint. A point of the scene moves with its
surroundings, and the PSF spreads it into the adjacent pixels.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import cv2
import numpy as np

from burstsharp import parallel
from burstsharp.arrays import Array, FloatArray
from burstsharp.degradation.sensor.masks import get_ring_radius, list_window_offsets, read_clipped
from burstsharp.degradation.sensor.views import SensorView, get_cfa_period, get_full_scale
from burstsharp.frames import Frame
from burstsharp.imaging.intensity_scale import IntensityScale
from burstsharp.imaging.noise import NoiseModel

# All values are chosen.
_MIN_Z_SCORE = 5  # of a contrast, against the noise and against the prediction error of its surroundings
_MIN_ISOLATION = 0.5  # the contrast against the ring's most extreme pixel, over that against its median
_MAX_CANDIDATE_COUNT = 50_000  # of each sign, strongest first; bounds the cost
# The PSF spreads more than this fraction of a point's contrast into each adjacent pixel.
_MAX_SPREAD_FRACTION = 0.04
# Without motion, the brighter of a pixel and its 24 neighbors must exceed the darker by this ratio, and by
# this margin in normalized intensity.
_STATIC_RATIO, _STATIC_MARGIN = 1.5, 0.02
_PARTNER_QUANTILE = 0.75  # of the distances to the other frames; the farthest may be misregistered
_MIN_MOVED_COUNT, _MIN_PAIR_COUNT = 3, 2  # pairs of frames in which a scene point moves, and stays in view
_MIN_UNEXPLAINED_FRACTION = 0.6  # of the contrast, after that of the same scene point in the partner frame
_TRIMMED_NEIGHBOR_COUNT = 2  # of 24; they may be defective too
# The error of the surroundings under the registered motion, over that under none.
_MAX_MOVING_ERROR_RATIO, _MIN_STATIC_ERROR_RATIO = 0.8, 1.2
_RINGING_FRACTION = 0.03  # of a defect's contrast, which a codec leaves in its surroundings
# A candidate is a dot of an overlay if this many pixels within this radius are fixed to the sensor too, each
# with this fraction of its contrast.
_MIN_OVERLAY_PIXEL_COUNT, _OVERLAY_RADIUS, _OVERLAY_CONTRAST_FRACTION = 10, 8, 0.4
_MORPHOLOGY_DTYPES = (np.uint8, np.uint16, np.int16, np.float32)  # those that OpenCV supports

_CENTER, _AXIAL_OFFSETS = np.zeros((1, 2), int), np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])
_ADJACENT_OFFSETS, _WINDOW_OFFSETS = list_window_offsets(1), list_window_offsets(2)


class DefectivePixels(NamedTuple):
    """The outcome of `find_defective_pixels`."""

    positions: Array
    """(n, 2): the (x, y) sensor positions to mask, with the neighbors into which a defect has spread."""
    hot_count: int = 0
    dead_count: int = 0
    static_count: int = 0
    """The number of candidates that were accepted without evidence from motion."""


class _Candidates(NamedTuple):
    """n extrema in the frames of one box."""

    intensity_scale: IntensityScale
    positions: Array
    """(n, 2): (x, y) in the box."""
    channels: Array
    signs: Array
    """1 for a maximum, and -1 for a minimum."""

    def select(self, is_selected: Array) -> _Candidates:
        """Return the candidates at which `is_selected` is True."""
        parts = self.positions, self.channels, self.signs
        return _Candidates(self.intensity_scale, *(part[is_selected] for part in parts))

    def read(self, frame: Frame, offsets: Array) -> FloatArray:
        """Read sign * normalized intensity, (n, m), at the (x, y) `offsets`: (m, 2), or (n, m, 2)."""
        x, y = (self.positions[:, axis, None] + offsets[..., axis] for axis in (0, 1))
        stored = read_clipped(frame, x, y, self.channels[:, None]).astype(np.float32)
        values = (stored - np.float32(np.max(frame.black))) / np.float32(get_full_scale(frame))
        return self.intensity_scale.normalize(values) * self.signs[:, None].astype(np.float32)

    def read_all(self, views: Sequence[SensorView], offsets: Array) -> FloatArray:
        """Call `read` for every view, (frames, n, m)."""
        return np.stack(parallel.map_parallel(lambda view: self.read(view.frame, offsets), views))


class _Comparison(NamedTuple):
    """Each of k frames against a distant one, at n candidates and m neighbors of each."""

    has_moved: Array
    """(k, n): the scene moves by at least the ring's radius."""
    is_usable: Array
    """(k, n): it also stays in view."""
    unexplained_contrasts: FloatArray
    """(k, n): the contrast that the other frame lacks at the same scene point."""
    errors: FloatArray
    """(2, n, m): each neighbor's absolute difference under the registered motion and under none, as a mean
    over the usable frames."""


def find_defective_pixels(
    views: Sequence[SensorView], intensity_scale: IntensityScale, noise: NoiseModel, *, accepts_static: bool
) -> DefectivePixels:
    """Find the extrema that stay on the sensor while the scene moves.

    Args:
        views: Two or more frames of one box.
        intensity_scale: The normalization of `noise`.
        noise: Of one frame.
        accepts_static: Also accept, without motion, a strong extremum that is confined to one pixel.
    """
    frames, no_pixels = [view.frame for view in views], DefectivePixels(np.empty((0, 2), int))
    threshold = float(_MIN_Z_SCORE * np.sqrt(noise.read) * intensity_scale.span * get_full_scale(frames[0]))
    table = np.concatenate(
        parallel.map_parallel(lambda sign: _find_extrema(frames, sign, threshold), (1, -1))
    )
    candidates = _Candidates(intensity_scale, table[:, :2], table[:, 2], table[:, 3])
    if not len(table):
        return no_pixels
    centers = candidates.read_all(views, _CENTER)[..., 0]
    rings = np.sort(candidates.read_all(views, get_ring_radius(frames[0]) * _ADJACENT_OFFSETS), 2)
    levels = (rings[..., 3] + rings[..., 4]) / 2
    contrasts, sigmas = centers - levels, np.sqrt(noise.compute_variance(candidates.signs * levels.mean(0)))
    is_isolated = (centers - rings[..., -1]).mean(0) > _MIN_ISOLATION * contrasts.mean(0)
    if not (is_isolated := is_isolated & (contrasts.min(0) > _MIN_Z_SCORE * sigmas)).any():
        return no_pixels
    candidates, contrasts, sigmas = (
        candidates.select(is_isolated),
        contrasts[:, is_isolated],
        sigmas[is_isolated],
    )

    # Pixels 2 apart along a row or a column of a Bayer mosaic have the same color.
    spreads = candidates.read_all(views, _AXIAL_OFFSETS) - candidates.read_all(views, 3 * _AXIAL_OFFSETS)
    excess_spreads = spreads.mean((0, 2)) - _MAX_SPREAD_FRACTION * contrasts.mean(0)
    is_spread = excess_spreads > sigmas
    is_defective = _test_motion(candidates, views, contrasts, sigmas, is_spread)
    is_static = accepts_static & ~is_defective & (excess_spreads < 0)
    is_static[is_static] = _test_strength(candidates.select(is_static), views)
    is_defective |= is_static

    positions = candidates.positions + views[0].box[:2]
    # Demosaicing or a codec spreads a defect over 3x3 pixels.
    neighbors = (positions[is_defective & is_spread, None] + _ADJACENT_OFFSETS).reshape(-1, 2)
    return DefectivePixels(
        np.concatenate([positions[is_defective], neighbors]),
        hot_count=_count_clusters(positions[is_defective & (candidates.signs > 0)]),
        dead_count=_count_clusters(positions[is_defective & (candidates.signs < 0)]),
        static_count=int(is_static.sum()),
    )


def _find_extrema(frames: Sequence[Frame], sign: int, threshold: float) -> Array:
    """Find the valid pixels that exceed a square outline by `threshold` stored units in the frames' minimum.

    The outline passes through the ring. For a `sign` of -1, the pixels lie below it in the frames' maximum.

    Returns:
        (n, 4): x, y, channel and `sign`.
    """
    persistent = reduce(np.minimum if sign > 0 else np.maximum, (frame.pixels for frame in frames))
    dtype = persistent.dtype if persistent.dtype in _MORPHOLOGY_DTYPES else np.float32
    persistent, period = np.ascontiguousarray(persistent, dtype), get_cfa_period(frames[0])
    outline = np.zeros((2 * get_ring_radius(frames[0]) + 1,) * 2, np.uint8)
    outline[::period, ::period] = 1
    outline[1:-1, 1:-1] = 0
    if sign > 0:
        contrasts = cv2.subtract(
            persistent, cv2.dilate(persistent, outline).reshape(persistent.shape)
        ).ravel()
    else:
        contrasts = cv2.subtract(cv2.erode(persistent, outline).reshape(persistent.shape), persistent).ravel()
    indices = np.flatnonzero(contrasts > (threshold if contrasts.dtype.kind == "f" else int(threshold)))
    indices = indices[np.argsort(contrasts[indices])[-_MAX_CANDIDATE_COUNT:]]
    y, x, channels = np.unravel_index(indices, persistent.shape)
    table = np.column_stack([x, y, channels, np.full(len(x), sign)])
    return table if frames[0].valid is None else table[frames[0].valid[y, x]]


def _test_strength(candidates: _Candidates, views: Sequence[SensorView]) -> Array:
    """Return whether each candidate differs from all 24 neighbors by 50% and 0.02, in every frame."""
    center = candidates.read_all(views, _CENTER)[..., 0]
    neighbor = candidates.read_all(views, _WINDOW_OFFSETS).max(2)
    darker = np.where(candidates.signs > 0, neighbor, -center)
    return np.asarray((center - neighbor > (_STATIC_RATIO - 1) * darker + _STATIC_MARGIN).all(0))


def _test_motion(
    candidates: _Candidates, views: Sequence[SensorView], contrasts: Array, sigmas: Array, is_spread: Array
) -> Array:
    """Return whether each candidate stays on the sensor while its surroundings follow the registration.

    The surroundings of an overlay or of a static background refute the registered motion. Flat ones neither
    confirm nor refute it. A spread candidate there may be a static star, so it is accepted only if more of
    the other candidates are confirmed than refuted.

    Args:
        candidates: n extrema.
        views: The frames.
        contrasts: (frames, n): each candidate minus the median of its ring.
        sigmas: (n,): the noise at each candidate.
        is_spread: (n,): the adjacent pixels share the extremum.
    """
    has_moved, is_usable, unexplained, errors = _compare_frames(
        candidates, views, get_ring_radius(views[0].frame) * _WINDOW_OFFSETS
    )
    pair_counts = is_usable.sum(0)
    is_unexplained = (
        2 * (is_usable & (unexplained > _MIN_UNEXPLAINED_FRACTION * contrasts)).sum(0) > pair_counts
    )
    is_unexplained &= (pair_counts >= _MIN_PAIR_COUNT) & (
        has_moved.sum(0) >= max(_MIN_MOVED_COUNT, len(views) / 2)
    )
    moving_error, static_error = np.sort(errors, 2)[..., :-_TRIMMED_NEIGHBOR_COUNT].mean(2)
    tolerance = sigmas / 2 + _RINGING_FRACTION * contrasts.mean(0)
    is_refuted = is_unexplained & (moving_error > _MIN_STATIC_ERROR_RATIO * static_error + tolerance)
    is_significant = is_unexplained & ~is_refuted & (contrasts.mean(0) > _MIN_Z_SCORE * moving_error)
    is_confirmed = is_significant & (moving_error < _MAX_MOVING_ERROR_RATIO * static_error)
    is_fixed = is_significant & (is_confirmed | ~is_spread | (is_confirmed.sum() > is_refuted.sum()))
    if views[0].frame.cfa_pattern is None and is_fixed.any():
        is_fixed[is_fixed] = ~_test_overlay(candidates.select(is_fixed), views, contrasts.mean(0)[is_fixed])
    return np.asarray(is_fixed)


def _test_overlay(candidates: _Candidates, views: Sequence[SensorView], contrasts: Array) -> Array:
    """Return whether each candidate is a dot of burned-in text: one of many similar static pixels."""
    offsets = list_window_offsets(_OVERLAY_RADIUS)
    offsets = offsets[np.abs(offsets).max(1) > 1]
    moving_errors, static_errors = _compare_frames(candidates, views, offsets).errors
    is_static = moving_errors > 2 * static_errors + _OVERLAY_CONTRAST_FRACTION * contrasts[:, None]
    return np.asarray(is_static.sum(1) >= _MIN_OVERLAY_PIXEL_COUNT)


def _compare_frames(candidates: _Candidates, views: Sequence[SensorView], offsets: Array) -> _Comparison:
    """Compare each frame with a distant one, at each candidate and at the m (x, y) `offsets` from it.

    The motion is rounded to whole CFA periods, and each difference is taken relative to its patch's median.
    """
    box, period, radius = views[0].box, get_cfa_period(views[0].frame), get_ring_radius(views[0].frame)
    centers = np.array([views[0].compute_displacements(view, box.center) for view in views])
    ranks = np.argsort(np.linalg.norm(centers[:, None] - centers, axis=2), 1)
    partners = [views[index] for index in ranks[:, max(round(_PARTNER_QUANTILE * (len(views) - 1)), 1)]]
    has_moved, is_usable = np.zeros((2, len(views), len(candidates.positions)), bool)
    unexplained = np.zeros(is_usable.shape, np.float32)
    errors = np.zeros((2, len(candidates.positions), len(offsets)), np.float32)
    patch_offsets = np.concatenate([_CENTER, offsets])
    for index, (view, partner) in enumerate(zip(views, partners, strict=True)):
        displacements = view.compute_displacements(partner, candidates.positions + box[:2])
        shifts = period * np.rint(displacements / period).astype(int)
        targets = candidates.positions + shifts
        has_moved[index] = np.abs(shifts).max(1) >= radius
        is_usable[index] = has_moved[index] & ((targets >= 0) & (targets < box[2:])).all(1)
        if not is_usable[index].any():
            continue
        differences = candidates.read(view.frame, patch_offsets) - np.stack(
            [
                candidates.read(partner.frame, part)
                for part in (shifts[:, None] + patch_offsets, patch_offsets)
            ]
        )
        differences -= np.sort(differences, 2)[..., len(patch_offsets) // 2, None]
        unexplained[index] = differences[0, :, 0]
        errors += np.abs(differences[..., 1:]) * is_usable[index, :, None]
    errors /= np.maximum(is_usable.sum(0), 1)[:, None]
    return _Comparison(has_moved, is_usable, unexplained, errors)


def _count_clusters(positions: Array) -> int:
    """Count the distinct (x, y) `positions` that have no adjacent one earlier in raster order."""
    distinct = set(map(tuple, positions.tolist()))
    return sum(
        distinct.isdisjoint(((x - 1, y), (x - 1, y - 1), (x, y - 1), (x + 1, y - 1))) for x, y in distinct
    )
