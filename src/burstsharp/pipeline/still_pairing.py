"""The relation of a Live or Motion Photo's still to its video: its moment, magnification and crop.

Until they are registered, the frames of the other kind than the reference get a pitch and an origin that
place them on the reference's display. Masks and registration then treat them as any frame.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from burstsharp.arrays import Array
from burstsharp.errors import InputError
from burstsharp.findings import DegradationOptions
from burstsharp.formats import ReferencedBurst
from burstsharp.frames import Burst, BurstMetadata, Frame
from burstsharp.geometry import MOTION_DOF_COUNTS, Box, compute_pixel_size, transform_points
from burstsharp.pipeline.frame_selection import select_default_window
from burstsharp.pipeline.native_coordinates import transform_frame
from burstsharp.registration.pairwise import register_pair
from burstsharp.registration.pyramid import RegistrationImage
from burstsharp.registration.tracking import MIN_MAGNIFICATION

# All values are chosen.
_THUMBNAIL_SIDE = 320  # pixels
_MIN_CROP_FRACTION = 0.7  # of the still's side that the video shows
_CANDIDATE_COUNT = 7  # evenly spaced video frames, among which the still's moment is sought
_GOOD_SCORE, _MIN_SCORE = 0.6, 0.25
_OFF_CENTER_PENALTY = 0.02  # on the score of the first and the last candidate, since a static scene ties
# The video frames that are merged into the still: as many as have this many pixels, within the range.
_WINDOW_PIXELS, _WINDOW_LENGTH_RANGE = 12e6, (6, 30)


@dataclass(frozen=True, eq=False)
class StillPairing:
    """How a run combines a still with the frames of its video."""

    still_index: int
    is_still_reference: bool
    video_indices: range
    """The video's frames to merge."""
    placement: Array
    """3x3, a scale and a shift from the display positions of the other kind of frame to the reference's."""
    channel_count: int
    """The reference's."""
    note: str

    def is_other_kind(self, frame_index: int) -> bool:
        """Return whether the frame is the video's while the still is the reference, or the reverse."""
        return (frame_index == self.still_index) != self.is_still_reference

    def place_frame(self, frame: Frame) -> Frame:
        """Return `frame` on the reference's display, and with its channel count."""
        if not self.is_other_kind(frame.index):
            return frame
        if frame.pixels.shape[2] != self.channel_count:
            gray = frame.get_values().mean(2, keepdims=True)
            frame = replace(frame, pixels=np.repeat(gray, self.channel_count, 2), black=0.0, white=1.0)
        return transform_frame(frame, self.placement)

    def check_hypotheses(self, options: DegradationOptions) -> None:
        """Raise InputError if the still is the reference, and `options` forces one lattice on all frames."""
        for name in ("interlace", "native_scale", "cfa", "sensor_defects"):
            if self.is_still_reference and (value := getattr(options, name)) not in ("auto", "off"):
                detail = "it does not apply to a Motion Photo's still; name a video frame with --reference"
                raise InputError(detail, option=name, value=value)


def pair_still(
    burst: Burst,
    video_indices: range,
    reference_index: int,
    excluded_indices: Collection[int],
) -> StillPairing:
    """Place the still on the video, and choose the window of `video_indices` to merge.

    Args:
        burst: The video, with the still as its last frame.
        video_indices: The video's frames that may be merged.
        reference_index: The still's index, or one of `video_indices`.
        excluded_indices: The frames that `--exclude` leaves out.
    """
    video_metadata, still_index = burst.metadata, len(burst) - 1
    still_metadata = ReferencedBurst(burst, still_index).metadata
    is_still_reference = reference_index == still_index
    # Either may be cropped along one axis, so the first guess fits the video inside the still.
    ratio = float(np.min(np.divide(still_metadata.size, video_metadata.size)))
    centers = (Box(0, 0, *metadata.size).center for metadata in (video_metadata, still_metadata))
    to_still = _build_placement(ratio, *centers)
    candidates = [reference_index]
    if is_still_reference and ratio * _MIN_CROP_FRACTION * MIN_MAGNIFICATION > 1:
        candidates = []
    elif is_still_reference:
        included = [index for index in video_indices if index not in excluded_indices]
        positions = np.unique(np.linspace(0, len(included) - 1, _CANDIDATE_COUNT).round().astype(int))
        candidates = [included[position] for position in positions if included]
    to_still, moment_index = _match_still(burst, still_metadata, candidates, to_still)

    if is_still_reference:
        length = int(np.clip(_WINDOW_PIXELS / np.prod(video_metadata.size), *_WINDOW_LENGTH_RANGE))
    else:
        moment_index = reference_index
        length = len(select_default_window(len(video_indices), None, video_metadata))
    note = "The {}x{} still of this Motion or Live Photo is frame {}".format(
        *still_metadata.size, still_index
    )
    video_name = "its {}x{} video".format(*video_metadata.size)
    if is_still_reference and to_still[0, 0] * MIN_MAGNIFICATION > 1:
        window, note = video_indices[:0], f"{note}; {video_name} is too small to add to it."
    elif moment_index is None:
        window, note = video_indices[:0], f"{note}; no selected frame of {video_name} matches it."
    else:
        start = max(min(video_indices.index(moment_index) - length // 2, len(video_indices) - length), 0)
        window = video_indices[start : start + length]
        note += f", at {to_still[0, 0]:.1f} times the magnification of {video_name}"
        note += f"; used frames {window.start}:{window[-1] + 1} of that." if window != video_indices else "."
    return StillPairing(
        still_index,
        is_still_reference,
        window,
        to_still if is_still_reference else np.linalg.inv(to_still),
        (still_metadata if is_still_reference else video_metadata).channels,
        note,
    )


def _match_still(
    burst: Burst, still_metadata: BurstMetadata, candidates: Sequence[int], guess: Array
) -> tuple[Array, int | None]:
    """Find the video frame among `candidates` that matches the still best.

    Returns:
        Its placement on the still and its index, or `guess` and None if none matches.
    """
    (still,) = burst.read([len(burst) - 1])
    best: tuple[Array, int | None] = guess, None
    if not isinstance(still, Frame):
        return best
    fixed, best_score = _build_thumbnail(still, still_metadata), _MIN_SCORE
    center = Box(0, 0, *burst.metadata.size).center
    for frame in burst.read(candidates):
        if not isinstance(frame, Frame):
            continue
        thumbnail = _build_thumbnail(frame, burst.metadata)
        moving = replace(thumbnail, to_display=best[0] @ thumbnail.to_display)
        homography, score = register_pair(
            moving, fixed, [np.eye(3)], MOTION_DOF_COUNTS["affine"], _GOOD_SCORE
        )
        score -= _OFF_CENTER_PENALTY * abs(2 * frame.index / len(burst) - 1)
        if score > best_score:
            homography = homography @ best[0]
            ratio = float(np.mean(compute_pixel_size(homography, center)))
            best = _build_placement(ratio, center, transform_points(homography, center)), frame.index
            best_score = score
    return best


def _build_placement(ratio: float, source: Array, target: Array) -> Array:
    """Build the 3x3 map that magnifies by `ratio`, and takes the (x, y) `source` to `target`."""
    x, y = target - ratio * source
    return np.array([[ratio, 0, x], [0, ratio, y], [0, 0, 1]])


def _build_thumbnail(frame: Frame, metadata: BurstMetadata) -> RegistrationImage:
    """Downsample the whole frame by an integer factor, to at most `_THUMBNAIL_SIDE` pixels a side."""
    shrink_factor = -(-max(metadata.size) // _THUMBNAIL_SIDE)
    return RegistrationImage.from_frame(frame, metadata, Box(0, 0, *metadata.size), shrink_factor, None)
