"""`--roi` in a video: how far the subject is followed, and which of its views are merged."""

from collections.abc import Sequence

import numpy as np

from burstsharp.arrays import Array
from burstsharp.geometry import Box
from burstsharp.registration.phase_selection import compute_mean_flow, get_sampling_period
from burstsharp.registration.registered_frame import RegisteredFrame, RejectionReason
from burstsharp.registration.tracking import compute_magnification

# All values are chosen.
MAX_TRACK_RADIUS = 300
"""The most frames that are followed on each side of the reference."""
_LOST_REASONS = frozenset(
    {
        RejectionReason.UNMATCHED,
        RejectionReason.OUT_OF_VIEW,
        RejectionReason.TOO_DISTANT,
        RejectionReason.SUBJECT_ABSENT,
    }
)
"""The rejections that mean that the subject was not found."""
_MAX_LOST_FRAME_COUNT = 20  # consecutive; a shorter occlusion does not end the track
_TREND_LENGTH = 30  # frames, whose later half is compared with the earlier half
_MIN_MAGNIFICATION_TREND, _MIN_RESOLUTION_TREND = 0.015, 0.1  # differences of logarithms
_CODEC_EXPONENT = 0.5  # of the quantizer step, in a view's quality
# A view is too poor to merge below this fraction of the resolution that this many views reach.
_MIN_RESOLUTION_FRACTION, _GOOD_VIEW_COUNT = 0.6, 8
_SAME_SIZE_RATIO = 1.15  # of two magnifications
_PHASE_PENALTY = 0.25  # on the logarithm of the quality, for the phase that all selected views have


class TrackExtent:
    """Decides where the track ends on one side of the reference, from the outcomes of successive frames."""

    def __init__(self, window: range, region: Box) -> None:
        """Follow `region` through the frame indices of `window`, and beyond while its views improve."""
        self._window, self._region = window, region
        self._lost_indices: set[int] = set()
        self._history: list[tuple[int, float, float]] = []  # frame index, magnification, resolution

    @property
    def lost_indices(self) -> frozenset[int]:
        """The frames since the subject was last found."""
        return frozenset(self._lost_indices)

    @property
    def is_lost(self) -> bool:
        """Whether the subject has been missing for too long to be taken for the same one again."""
        return len(self._lost_indices) >= _MAX_LOST_FRAME_COUNT

    def add_outcome(self, frame_index: int, outcome: RegisteredFrame | RejectionReason) -> None:
        """Record the registration of the next frame."""
        if isinstance(outcome, RegisteredFrame):
            self._lost_indices.clear()
            magnification = compute_magnification(outcome.homography, self._region)
            self._history.append((frame_index, magnification, _estimate_resolution(outcome, self._region)))
        elif outcome in _LOST_REASONS:
            self._lost_indices.add(frame_index)

    def includes_frame(self, frame_index: int) -> bool:
        """Return whether the track continues to this next frame."""
        if self.is_lost or frame_index in self._window:
            return not self.is_lost
        # An occlusion is bridged with the trend from before it.
        max_distance = _TREND_LENGTH + len(self._lost_indices)
        recent = [values for index, *values in self._history if abs(index - frame_index) <= max_distance]
        if len(recent) < 2:
            return False
        earlier, later = (np.median(half, 0) for half in np.array_split(np.log(recent), 2))
        return bool((later - earlier > (_MIN_MAGNIFICATION_TREND, _MIN_RESOLUTION_TREND)).any())


def compute_view_qualities(frames: Sequence[RegisteredFrame], region: Box) -> Array:
    """Compute the logarithm of each frame's resolution of `region` over the root of its quantizer step.

    `frames` starts with the reference.
    """
    steps = get_relative_steps(
        [frame.frame.quantizer_step for frame in frames], [f.frame.quality for f in frames]
    )
    return np.asarray(np.log(_estimate_resolutions(frames, region)) - _CODEC_EXPONENT * np.log(steps))


def get_relative_steps(quantizer_steps: Sequence[float | None], codec_qualities: Sequence[float]) -> Array:
    """Return the frames' quantizer steps or, unless all state one, the proportional 1 / `quality`."""
    return np.array(quantizer_steps) if all(quantizer_steps) else 1 / np.array(codec_qualities)


def select_views(frames: Sequence[RegisteredFrame], region: Box, count: int) -> list[RegisteredFrame]:
    """Select the reference, which is the first of `frames`, and the best others: at most `count`, in order.

    The selection is greedy. A view's quality is reduced by the mean cosine between its sub-pixel phase and
    those of the selected views, so that among similar views the phases are spread. Views with far less
    resolution than the good ones are left out, even if fewer than `count` remain.
    """
    is_candidate = ~_find_poor_views(frames, region)
    count = min(count, int(is_candidate.sum()))
    qualities = compute_view_qualities(frames, region)
    flows = np.array([compute_mean_flow(frame.homography, region) + frame.frame.origin for frame in frames])
    phasors = np.exp(2j * np.pi * flows / get_sampling_period(frames[0].frame))
    is_selected = np.arange(len(frames)) == 0
    for _ in range(count - 1):
        similarity = (phasors * phasors[is_selected].mean(0).conj()).real.mean(1)
        is_selected[
            np.where(is_selected | ~is_candidate, -np.inf, qualities - _PHASE_PENALTY * similarity).argmax()
        ] = True
    return [frame for frame, is_kept in zip(frames, is_selected, strict=True) if is_kept]


def find_best_view(frames: Sequence[RegisteredFrame], region: Box) -> RegisteredFrame:
    """Return the frame with the best view of `region`. `frames` starts with the reference."""
    return frames[int(compute_view_qualities(frames, region).argmax())]


def describe_best_view(best: RegisteredFrame, reference_index: int, region: Box) -> str:
    """Return the note that names `best` as the best view of `region`."""
    if best.frame.index == reference_index:
        return f"The best single view of the region is the reference, frame {best.frame.index}."
    return (
        f"The best single view of the region is frame {best.frame.index}, at "
        f"{compute_magnification(best.homography, region):.1f} times its size in the reference."
    )


def _find_poor_views(frames: Sequence[RegisteredFrame], region: Box) -> Array:
    """Flag the views that have both another size and far less resolution than the good ones.

    At the same size, a lower match score is usually independent noise, which is worth averaging. The
    reference, which is the first of `frames`, is never flagged.
    """
    resolutions = _estimate_resolutions(frames, region)
    log_sizes = np.log([compute_magnification(frame.homography, region) for frame in frames])
    good_indices = np.argsort(-resolutions)[:_GOOD_VIEW_COUNT]
    is_poor = resolutions < _MIN_RESOLUTION_FRACTION * resolutions[good_indices].min()
    is_poor &= np.abs(log_sizes - np.median(log_sizes[good_indices])) > np.log(_SAME_SIZE_RATIO)
    is_poor[0] = False
    return np.asarray(is_poor)


def _estimate_resolutions(frames: Sequence[RegisteredFrame], region: Box) -> Array:
    """Estimate the resolution of each of `frames`, which starts with the reference."""
    resolutions = np.array([_estimate_resolution(frame, region) for frame in frames])
    # The reference's match score is 1 only because its noise correlates with itself.
    resolutions[0] *= max((frame.match_score for frame in frames[1:]), default=1) or 1
    return resolutions


def _estimate_resolution(frame: RegisteredFrame, region: Box) -> float:
    """Estimate the detail that a frame has of the reference's view: magnification * sharpness * match score.

    The match score falls as a solid subject turns, so a near view from another side does not count as better.
    """
    return compute_magnification(frame.homography, region) * frame.sharpness * frame.match_score + 1e-6
