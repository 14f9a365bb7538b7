"""M3Cam's frame filtering (section 3.4): selection of a few frames with complementary sampling phases.

A frame's phase is its (x, y) shift from the reference, in sampling periods. Phases that differ by whole
periods are equal, so they lie on a torus.
"""

from types import ModuleType

import cv2
import numpy as np

from burstsharp.arrays import Array, FloatArray
from burstsharp.frames import Frame
from burstsharp.geometry import Box, transform_points

_MAX_INITIALIZATIONS, _MAX_LLOYD_ITERATIONS, _EXCHANGE_ROUNDS = 16, 30, 3  # chosen
_TOLERANCE = 1e-9  # costs are rounded to multiples of this, so that rounding errors do not break ties
# Rows of (cycles per period along x, along y, weight). The weights are from a regression of PSNR on simulated
# mosaics.
_ALIASES = np.array(
    [[1, 0, 0.9], [0, 1, 0.9], [1, 1, 0.7], [1, -1, 0.7], [2, 0, 0.5], [0, 2, 0.5], [2, 2, 0.3], [2, -2, 0.3]]
)
_HISTOGRAM_BIN_COUNT = 32  # along each axis; chosen


def get_sampling_period(frame: Frame) -> Array:
    """Return the (x, y) shift, in display pixels, after which the frame's sampling pattern repeats."""
    # The green pixels of the 6x6 X-Trans pattern repeat every three pixels.
    pixel_count = 1 if frame.cfa_pattern is None else 2 if len(frame.cfa_pattern) == 2 else 3
    return np.asarray(np.multiply(pixel_count, frame.pitch), float)


def compute_mean_flow(homography: Array, region: Box) -> Array:
    """Compute the mean (x, y) displacement from a frame to the reference, in pixels: eq. 7 before its modulo.

    The mean is over four points halfway between the center and the corners of `region`.
    """
    points = region.center + (region.corners - region.center) / 2
    return np.asarray((points - transform_points(np.linalg.inv(homography), points)).mean(0))


def select_by_phase(flows: Array, count: int, period: float | Array) -> list[int]:
    """Select `count` frames with complementary phases, and return their indices in ascending order.

    Args:
        flows: (frames, 2): each frame's mean flow, in pixels. Frame 0, the reference, is always selected.
        count: All frames are selected if there are no more than this.
        period: The sampling period, in pixels: one value, or (x, y).
    """
    if count >= len(flows):
        return list(range(len(flows)))
    return sorted(np.stack(select_cluster_members(flows, count, period, np)).tolist())


def select_cluster_members(flows: Array, count: int, period: float | Array, xp: ModuleType) -> list[Array]:
    """Cluster the phases by k-means on the torus, and return one scalar frame index for each cluster.

    The arguments are those of `select_by_phase`. With fewer than `count` frames, some indices repeat.
    `xp` is numpy, or torch when this is traced into the phone's graph, so nothing may branch on the data.
    """
    phases, frame_count = (flows - flows[0]) / period, flows.shape[0]
    frame_indices = xp.arange(frame_count)
    stride = (frame_count + _MAX_INITIALIZATIONS - 1) // _MAX_INITIALIZATIONS
    seed_indices = xp.arange(1, frame_count + 1, stride).clip(max=frame_indices[-1])
    centers = _run_lloyd_iterations(phases, _initialize_farthest_points(phases, seed_indices, count, xp), xp)
    inertias = xp.amin(_compute_squared_distances(phases, centers), -1).sum(1)
    squared_distances = _compute_squared_distances(phases, centers[(inertias / _TOLERANCE).round().argmin()])
    selected = [frame_indices[0]]
    for cluster_index in range(1, count):
        is_selected = (frame_indices[:, None] == xp.stack(selected)).any(1)
        selected.append(xp.where(is_selected, np.inf, squared_distances[:, cluster_index]).argmin())
    return _minimize_aliasing(phases, selected, squared_distances.argmin(1), xp)


def compute_divergence(first: FloatArray, second: FloatArray) -> float:
    """Compute the Kullback-Leibler divergence of two gray images' joint histograms (eq. 6), in nats.

    Both are scaled by the range of `first`. The value barely depends on a sub-pixel shift, so it is only
    reported, and selects nothing.
    """
    low, high = np.quantile(first, [0.001, 0.999])
    p, q = (_compute_joint_histogram((gray - low) / (high - low + 1e-12)) for gray in (first, second))
    return float(np.sum(p * np.log(p / q)))


def _compute_joint_histogram(gray: Array) -> Array:
    """Compute the flattened joint distribution of a pixel's value, in [0, 1], and its 3x3 mean.

    Half a count is added to each bin, which keeps the divergence finite.
    """
    bin_count = _HISTOGRAM_BIN_COUNT
    value_bins, mean_bins = (
        np.clip(values * bin_count, 0, bin_count - 1).astype(int) for values in (gray, cv2.blur(gray, (3, 3)))
    )
    counts = np.bincount((value_bins * bin_count + mean_bins).ravel(), minlength=bin_count**2) + 0.5
    return np.asarray(counts / counts.sum())


def _minimize_aliasing(phases: Array, selected: list[Array], labels: Array, xp: ModuleType) -> list[Array]:
    """Replace each selected frame but the first by the member of its cluster that leaves the least aliasing.

    The cost is the sum over `_ALIASES` of weight * |sum over frames of exp(2 pi i frequency . phase)|^2.
    The paper takes the frame nearest each center. In a mosaic those lie whole pixels apart, which adds color
    but no finer detail. `labels` holds each frame's cluster index, and `selected` is modified in place.
    """
    frame_indices, aliases = xp.arange(phases.shape[0]), xp.asarray(_ALIASES)
    angles = 2 * np.pi * phases @ aliases[:, :2].T
    phasors = xp.stack([xp.cos(angles), xp.sin(angles)], 1)
    for _ in range(_EXCHANGE_ROUNDS):
        for cluster_index in range(1, len(selected)):
            current, selected_indices = selected[cluster_index], xp.stack(selected)
            is_candidate = (labels == cluster_index) & ~(frame_indices[:, None] == selected_indices).any(1)
            sums = phasors[selected_indices].sum(0) - phasors[current] + phasors
            costs = (((sums * sums).sum(1) * aliases[:, 2]).sum(1) / _TOLERANCE).round()
            # The current frame wins a tie.
            costs = xp.where(frame_indices == current, costs - 0.5, xp.where(is_candidate, costs, np.inf))
            selected[cluster_index] = costs.argmin()
    return selected


def _compute_wrapped_offsets(phases: Array, centers: Array) -> Array:
    """Compute phase - center, wrapped into [-0.5, 0.5]: (..., frames, centers, 2)."""
    offsets: Array = phases[:, None] - centers[..., None, :, :]
    return offsets - offsets.round()


def _compute_squared_distances(phases: Array, centers: Array) -> Array:
    """Compute the squared distance on the torus from each phase to each center: (..., frames, centers)."""
    squared_distances: Array = (_compute_wrapped_offsets(phases, centers) ** 2).sum(-1)
    return squared_distances


def _initialize_farthest_points(phases: Array, seed_indices: Array, count: int, xp: ModuleType) -> Array:
    """Choose (seeds, count, 2) initial centers: the reference, the seed, then always the farthest phase."""
    indices = [0 * seed_indices, seed_indices][:count]
    while len(indices) < count:
        squared_distances = _compute_squared_distances(phases, phases[xp.stack(indices, 1)])
        indices.append(xp.amin(squared_distances, -1).argmax(1))
    centers: Array = phases[xp.stack(indices, 1)]
    return centers


def _run_lloyd_iterations(phases: Array, centers: Array, xp: ModuleType) -> Array:
    """Move the (seeds, count, 2) `centers` to the means of their clusters on the torus, repeatedly.

    Center 0 stays on the reference, which represents its cluster in any case.
    """
    cluster_indices = xp.arange(centers.shape[1])
    for _ in range(_MAX_LLOYD_ITERATIONS):
        offsets = _compute_wrapped_offsets(phases, centers)
        labels = (offsets**2).sum(3).argmin(2)
        is_member = ((labels[..., None] == cluster_indices) & (cluster_indices > 0))[..., None]
        steps = (offsets * is_member).sum(1) / is_member.sum(1).clip(min=1)
        if xp is np and np.abs(steps).max() < _TOLERANCE:
            break
        centers = centers + steps
    return centers
