"""The two passes of lucky imaging over the frames: one measures each, and one stacks their sharpest parts.

Neither holds more than a few frames. Lengths are in lattice pixels unless they are named otherwise.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import cv2
import numpy as np

from burstsharp import parallel
from burstsharp.arrays import Array, FloatArray, as_float32
from burstsharp.estimation.phase_stack import PhaseStack
from burstsharp.frames import Frame
from burstsharp.geometry import Box
from burstsharp.imaging.filters import blur_gaussian, resize_bilinear, sample_bilinear
from burstsharp.imaging.intensity_scale import IntensityScale
from burstsharp.imaging.preview import render_preview
from burstsharp.pipeline.duplicates import DuplicateDetector
from burstsharp.pipeline.inputs import BurstInputs
from burstsharp.pipeline.progress import Progress
from burstsharp.registration.lattice_windows import MARGIN, Lattice, Window
from burstsharp.registration.pairwise import find_candidate_shifts
from burstsharp.registration.pyramid import PyramidLevel, RegistrationImage
from burstsharp.registration.seeing import (
    NODE_SPACING,
    SeeingMeasurement,
    SeeingTemplate,
    get_halving_count,
    get_size_multiple,
)

# All values are chosen.
_THUMBNAIL_SIDE = 80  # pixels
_MIN_SHIFT_SCORE = 0.2  # under this correlation a thumbnail has nothing to register by
_MIN_MATCH_SCORE, _MIN_MATCH_FRACTION, _GOOD_FRAME_QUANTILE = 0.1, 0.5, 0.9
_MAX_WARP_SAMPLE_COUNT = 16  # frames from which the randomness of the warp is judged
_MIN_RANDOM_WARP = 0.08  # rigid frames reach 0.06 under heavy noise
_MAX_MEAN_OFFSET = MARGIN - 4  # a reference further from the mean position was moved by the mount
_INVERSION_ITERATION_COUNT = 4
_FEATHER_SIGMA = 1.0  # nodes
_MIN_WEIGHT = 0.02  # a frame is not worth resampling for less
_SUPPORT = np.ones((5, 5), np.uint8)  # the pixels that interpolation may read around a position


class MeasuredFrame(NamedTuple):
    """What the first pass keeps of a frame, or of a field."""

    name: str
    frame_index: int
    origin: tuple[float, float]
    shift: Array
    """Its display position p + shift shows the reference's p, as far as a thumbnail tells."""
    seeing: SeeingMeasurement


class StackGeometry(NamedTuple):
    """The view that a stack shows."""

    displacement: FloatArray
    """(rows, columns, 2): the stack's node p shows the template's p + displacement."""
    is_mean: bool
    """It is the frames' mean view, and not the reference's."""


class FrameStream:
    """Reads, measures and stacks the frames of a run.

    Attributes:
        lattice: Defines the windows, and the grid of the stacks.
        rejections: By frame index, the name of each frame that the last `measure_frames` left out, and why.
    """

    def __init__(self, inputs: BurstInputs, reference: Frame) -> None:
        self._inputs, self._reference = inputs, reference
        self.lattice = Lattice(reference, inputs.region, get_size_multiple(inputs.region))
        self.rejections: dict[int, tuple[str, str]] = {}
        self._frame_box = Box(0, 0, *inputs.metadata.size)
        # Half a thumbnail pixel must be within the reach of the warp's coarsest level.
        self._shrink_factor = min(
            -(-max(inputs.metadata.size) // _THUMBNAIL_SIDE), 2 ** (get_halving_count(inputs.region) + 1)
        )
        preview = render_preview(reference, self._frame_box, self._shrink_factor)
        self._intensity_scale = IntensityScale.from_values(preview, inputs.metadata.linear)
        self._thumbnail = self._build_thumbnail(reference)
        self._coordinates = _get_coordinates(self.lattice.shape)

    def measure_frames(
        self, frame_indices: Sequence[int], template: SeeingTemplate, progress: Progress
    ) -> list[MeasuredFrame]:
        """Measure the frames against `template`, and return those that match it and repeat no other."""
        self.rejections = {}
        duplicates = DuplicateDetector(self._reference, is_lossy_video=False)

        def iter_original_frames() -> Iterator[Frame]:
            for frame in self._read_frames(frame_indices, progress, "Registering"):
                if frame.index != self._reference.index and (name := duplicates.find_original(frame)):
                    self.rejections[frame.index] = frame.name, f"a duplicate of {name}"
                else:
                    yield frame

        def measure_frame(frame: Frame) -> MeasuredFrame:
            shift = self._find_shift(frame)
            seeing = template.measure_window(self.lattice.cut_window(frame, shift))
            return MeasuredFrame(frame.name, frame.index, frame.origin, shift, seeing)

        frames = list(parallel.imap_parallel(measure_frame, iter_original_frames()))
        good_score = np.quantile([frame.seeing.match_score for frame in frames], _GOOD_FRAME_QUANTILE)
        matched = []
        for frame in frames:
            min_score = max(_MIN_MATCH_FRACTION * float(good_score), _MIN_MATCH_SCORE)
            if frame.seeing.match_score >= min_score or frame.frame_index == self._reference.index:
                matched.append(frame)
            else:
                self.rejections[frame.frame_index] = frame.name, "does not match the reference"
        return matched

    def select_geometry(
        self, frames: Sequence[MeasuredFrame], template: SeeingTemplate, *, keeps_position: bool = False
    ) -> StackGeometry:
        """Choose the frames' mean geometry if they warp at random, and otherwise the reference's.

        They do if the typical frame differs from their mean by a coherent warp beyond a homography.
        With `keeps_position`, the mean leaves out their global shifts.
        """
        reference = next(frame for frame in frames if frame.frame_index == self._reference.index)
        reference_warp = as_float32(reference.seeing.warp)
        mean_warp = sum((frame.seeing.warp for frame in frames), np.zeros_like(reference_warp)) / len(frames)
        samples = frames[:: -(-len(frames) // _MAX_WARP_SAMPLE_COUNT)]
        random_warp = np.median(
            [template.measure_nonrigid_warp(frame.seeing.warp - mean_warp) for frame in samples]
        )
        if random_warp < _MIN_RANDOM_WARP:
            return StackGeometry(_invert_warp(reference_warp), is_mean=False)
        mean_shift = np.mean([frame.shift for frame in frames], 0) / self.lattice.pitch
        if not keeps_position and np.abs(mean_shift).max() < _MAX_MEAN_OFFSET:
            mean_warp += mean_shift
        return StackGeometry(_invert_warp(as_float32(mean_warp)), is_mean=True)

    def stack_frames(
        self,
        frames: Sequence[MeasuredFrame],
        geometry: StackGeometry,
        keep_count: int,
        stack: PhaseStack,
        progress: Progress,
    ) -> list[float]:
        """Add the `keep_count` sharpest frames at each node to `stack`, blending between the nodes.

        The exposure is the median frame's. Returns the mean weight of each of `frames`.
        """
        thresholds = _find_thresholds([frame.seeing.sharpness for frame in frames], keep_count)
        gain, offset = np.median([(frame.seeing.gain, frame.seeing.offset) for frame in frames], 0).tolist()
        sample_nodes = _build_node_sampler(geometry.displacement)

        is_seen = reduce(np.logical_or, (np.isfinite(frame.seeing.sharpness) for frame in frames))
        seen_fraction = blur_gaussian(as_float32(is_seen), _FEATHER_SIGMA) + np.float32(1e-6)

        def compute_node_weights(frame: MeasuredFrame) -> FloatArray:
            is_kept = as_float32(frame.seeing.sharpness >= thresholds)
            weights = sample_nodes(blur_gaussian(is_kept, _FEATHER_SIGMA) / seen_fraction)
            return as_float32(weights * (weights >= _MIN_WEIGHT))

        def prepare_frame(frame: Frame) -> tuple[FloatArray, FloatArray, FloatArray]:
            measured = kept_frames[frame.index, frame.origin]
            window, seeing = self.lattice.cut_window(frame, measured.shift), measured.seeing
            warp = geometry.displacement + sample_nodes(as_float32(seeing.warp)) + as_float32(window.offset)
            positions = self._coordinates + resize_bilinear(warp, self.lattice.shape)
            weight = resize_bilinear(compute_node_weights(measured), self.lattice.shape)
            weight *= cv2.remap(_find_interpolable(window, frame), positions, None, cv2.INTER_NEAREST)
            factor = gain / seeing.gain
            return (
                window.values * np.float32(factor) + np.float32(offset - factor * seeing.offset),
                positions,
                weight,
            )

        interior_nodes = Box.from_points(self.lattice.interior.corners // NODE_SPACING).slices
        mean_weights = [float(compute_node_weights(frame)[interior_nodes].mean()) for frame in frames]
        kept_frames = {
            (frame.frame_index, frame.origin): frame
            for frame, mean_weight in zip(frames, mean_weights, strict=True)
            if mean_weight > 0
        }
        decoded = self._read_frames(sorted({index for index, _ in kept_frames}), progress, "Stacking")
        kept = (frame for frame in decoded if (frame.index, frame.origin) in kept_frames)
        for arguments in parallel.imap_parallel(prepare_frame, kept):
            stack.accumulate(*arguments)
        return mean_weights

    def _read_frames(self, frame_indices: Sequence[int], progress: Progress, stage: str) -> Iterator[Frame]:
        """Yield the usable frames at the ascending `frame_indices`, and report the progress."""
        for frame in self._inputs.loader.read(frame_indices):
            progress(stage, (frame.index - frame_indices[0]) / (frame_indices[-1] - frame_indices[0] + 1))
            yield frame

    def _build_thumbnail(self, frame: Frame) -> PyramidLevel:
        """Downsample and band-pass the whole frame, for the search of its shift."""
        return RegistrationImage.from_frame(
            frame, self._inputs.metadata, self._frame_box, self._shrink_factor, self._intensity_scale
        ).levels[0]

    def _find_shift(self, frame: Frame) -> Array:
        """Find the display shift of the whole frame from the reference; 0 if it has too little texture."""
        shift, score = find_candidate_shifts(self._build_thumbnail(frame), self._thumbnail)[0]
        return -shift * self._shrink_factor if score >= _MIN_SHIFT_SCORE else np.zeros(2)


def _get_coordinates(shape: tuple[int, ...]) -> FloatArray:
    """Return the (x, y) of each element of an array of `shape`, (height, width, 2)."""
    return as_float32(np.stack(np.meshgrid(np.arange(shape[1]), np.arange(shape[0])), 2))


def _build_node_sampler(displacement: FloatArray) -> Callable[[FloatArray], FloatArray]:
    """Return a function that interpolates a map at each node's position plus `displacement`."""
    x, y = np.moveaxis(_get_coordinates(displacement.shape) + displacement / NODE_SPACING, 2, 0).copy()
    return lambda nodes: sample_bilinear(nodes, x, y)


def _invert_warp(warp: FloatArray) -> FloatArray:
    """Solve d(p) = -warp(p + d(p)) at each node, by fixed-point iteration."""
    displacement = -warp
    for _ in range(_INVERSION_ITERATION_COUNT):
        displacement = -_build_node_sampler(displacement)(warp)
    return displacement


def _find_thresholds(sharpness_maps: Sequence[FloatArray], keep_count: int) -> FloatArray:
    """Find each node's `keep_count`-th highest sharpness, row by row to save memory. It is finite."""
    rows = [
        np.partition([sharpness[row] for sharpness in sharpness_maps], -keep_count, 0)[-keep_count].copy()
        for row in range(len(sharpness_maps[0]))
    ]
    return as_float32(np.nan_to_num(np.stack(rows)))


def _find_interpolable(window: Window, frame: Frame) -> Array:
    """Return the window's mask of positions at which interpolation reads no invalid pixel of `frame`.

    The frame's replicated border is harmless, so a frame without a mask keeps its outermost pixels.
    """
    return window.valid if frame.valid is None else cv2.erode(window.valid, _SUPPORT)
