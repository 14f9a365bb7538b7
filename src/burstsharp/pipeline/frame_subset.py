"""Subsets of the frames: the few of `--keep N`, whose phases complement each other, and runs of a stream."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from burstsharp.arrays import FloatArray
from burstsharp.estimation.model import BurstModel
from burstsharp.geometry import Box, transform_points
from burstsharp.imaging.preview import average_channels, render_preview
from burstsharp.registration.phase_selection import (
    compute_divergence,
    compute_mean_flow,
    get_sampling_period,
    select_by_phase,
)
from burstsharp.registration.pyramid import get_stored_box
from burstsharp.registration.registered_frame import RegisteredFrame, RejectedFrame, RejectionReason

# All values are tuned.
GOOD_FRAME_QUANTILE = 0.75
MIN_SHARPNESS_FRACTION = 0.8  # of a good frame's; aliasing alone costs up to a tenth
MIN_SCORE_FRACTION = 0.7  # of a good frame's match score
_DIVERGENCE_CROP_SIDE, _MIN_CROP_SIDE = 256, 4  # pixels
_CANDIDATE_COUNT = 24  # frames


def select_frame_subset(model: BurstModel, keep_count: int) -> tuple[BurstModel, list[RejectedFrame]]:
    """Keep the reference and up to `keep_count` - 1 sharp, well-matched frames, spread in sub-pixel phase.

    Returns:
        The model with only those frames, and the others with the reason for their rejection.
    """
    others = model.frames[1:]
    if keep_count > len(others):
        return model, []
    good_sharpness, good_score = np.quantile(
        [(f.sharpness, f.match_score) for f in others], GOOD_FRAME_QUANTILE, axis=0
    )
    reasons = {}
    for frame in others:
        if frame.sharpness < MIN_SHARPNESS_FRACTION * good_sharpness:
            reasons[frame] = RejectionReason.NOT_KEPT_BLURRED
        elif frame.match_score < MIN_SCORE_FRACTION * good_score:
            reasons[frame] = RejectionReason.NOT_KEPT_POOR_MATCH
    candidates = [frame for frame in model.frames if frame not in reasons]
    # The two fields of a video frame sample different rows without any motion.
    flows = np.array(
        [
            compute_mean_flow(f.homography, model.region) + np.mod(f.frame.origin, f.frame.pitch)
            for f in candidates
        ]
    )
    period = get_sampling_period(model.reference.frame)
    kept = tuple(candidates[index] for index in select_by_phase(flows, keep_count, period))
    rejected = [
        RejectedFrame(
            f.frame.name, f.frame.index, reasons.get(f, RejectionReason.NOT_KEPT_REDUNDANT), str(len(kept)), f
        )
        for f in others
        if f not in kept
    ]
    return replace(model, frames=kept), rejected


def select_neighbors(frame_indices: Sequence[int], center_index: int, count: int) -> Sequence[int]:
    """Return up to `count` consecutive elements of `frame_indices` around its element `center_index`."""
    start = max(min(frame_indices.index(center_index) - count // 2, len(frame_indices) - count), 0)
    return frame_indices[start : start + count]


def select_candidates(frame_indices: Sequence[int]) -> Sequence[int]:
    """Return the frames in the middle of a stream, among which its reference is chosen."""
    return select_neighbors(frame_indices, frame_indices[len(frame_indices) // 2], _CANDIDATE_COUNT)


def measure_divergences(model: BurstModel) -> BurstModel:
    """Return the model with each frame's `divergence` from the reference, over the middle of the region."""
    box = Box.from_points(model.region.center[None]).pad(_DIVERGENCE_CROP_SIDE // 2).intersect(model.region)
    if (reference_gray := _render_gray_crop(model, model.reference, box)) is None:
        return model
    return model.replace_frames(
        {
            index: replace(frame, divergence=compute_divergence(reference_gray, gray))
            for index, frame in enumerate(model.frames)
            if (gray := _render_gray_crop(model, frame, box)) is not None
        }
    )


def _render_gray_crop(model: BurstModel, registered: RegisteredFrame, box: Box) -> FloatArray | None:
    """Render the frame's own pixels where it shows a box of the reference, or return None if too few do."""
    shift = transform_points(np.linalg.inv(registered.homography), box.center) - box.center
    dx, dy = np.rint(shift).astype(int).tolist()
    frame_box = box._replace(x=box.x + dx, y=box.y + dy).intersect(Box(0, 0, *model.metadata.size))
    if min(frame_box[2:]) < _MIN_CROP_SIDE:
        return None
    stored_box = get_stored_box(registered.frame, frame_box)
    if min(stored_box[2:]) < _MIN_CROP_SIDE:
        return None
    return average_channels(
        model.intensity_scale.normalize(render_preview(registered.frame.crop(stored_box), frame_box))
    )
