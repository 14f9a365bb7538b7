"""Dense optical flow between images that a homography has already aligned: the initial local motion."""

import threading
from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from burstsharp.arrays import Array, FloatArray
from burstsharp.imaging.filters import blur_gaussian
from burstsharp.registration.pyramid import RegistrationImage

# All values are tuned. Lengths and areas are in pixels of the registration image.
_MAX_UPSAMPLED_AREA = 30_000  # a smaller image is upsampled 2x, so that the flow resolves small objects
_MAX_FULL_RESOLUTION_AREA = 250_000  # the search skips the finest level of a larger image
_MIN_SEARCH_SIDE = 48  # DIS needs room for its patches on more than one pyramid level
_BLACK_LEVEL, _LEVEL_RANGE = 10, 235  # 8-bit values that the reference's range is mapped to
_STORAGE_STRIDE = 2  # between stored vectors
_PREFILTER_SIGMA = 0.8
# Motion is evident where the cost of zero flow exceeds these multiples of the flow's cost, the noise sigma
# and the reference's range, added up.
_EVIDENT_COST_RATIO, _EVIDENT_NOISE_FRACTION, _EVIDENT_RANGE_FRACTION = 1.5, 0.5, 1e-3
_NEIGHBORHOOD_SIGMA, _MIN_EVIDENT_FRACTION = 4, 0.15
_MAX_COST_RATIO = 1.1  # of the flow's cost to that of zero flow
# The direct flow suffices if its cost is nowhere above this fraction of the local contrast and the noise.
_MAX_MATCHED_COST_FRACTION = 0.5
_CONTRAST_FLOOR_FRACTION = 0.01  # of the reference's range
_MAX_GRAY = 1000  # normalized intensity; keeps outliers finite in float16


class OpticalFlow(NamedTuple):
    """The motion of a frame that its homography leaves, on a coarse grid over the reference."""

    vectors: FloatArray
    """(rows, columns, 2): the (x, y) to add to the homography's result, in the reference's display pixels."""
    from_frame: Array
    """3x3, from the frame's display positions to (column, row)."""
    moving_positions: Array
    """(count, 2): the (column, row) of each nonzero vector."""

    def sample_vectors(self, positions: FloatArray) -> FloatArray:
        """Return the nearest vector to each (column, row) of the (height, width, 2) `positions`.

        Interpolation would blend the motions of two objects into one that suits neither.
        """
        return np.asarray(
            cv2.remap(self.vectors, positions, None, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE),
            np.float32,
        )


class _PendingFrame(NamedTuple):
    """A frame whose flow has not been computed yet. `gray` is aligned to the reference by `homography`."""

    gray: NDArray[np.float16]
    noise_sigma: float
    homography: Array


class FlowChain:
    """Computes each frame's flow to the reference: directly and, if that fails, via the previous frame.

    The flow is slow to compute and a rigid burst never needs it, so frames are queued until it is requested.
    """

    def __init__(self, reference: RegistrationImage) -> None:
        self._reference = reference
        self._gray_range = np.quantile(reference.gray, [0.001, 0.999])
        self._upsampling_factor = 2 if reference.box.area < _MAX_UPSAMPLED_AREA else 1
        self._reference_uint8 = self._build_search_image(reference.gray)
        self._blurred_reference = blur_gaussian(reference.gray, _PREFILTER_SIGMA)
        # By index, the search image and the nonzero flow of each frame whose successor has no flow yet.
        self._links: dict[int, tuple[Array, FloatArray]] = {}
        self._pixel_positions = np.ascontiguousarray(
            np.indices(reference.valid.shape, np.float32)[::-1].transpose(1, 2, 0)
        )
        self._estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
        self._estimator.setFinestScale(0 if reference.box.area < _MAX_FULL_RESOLUTION_AREA else 1)
        self._estimator.setPatchStride(2 + 2 * self._upsampling_factor)
        # Few iterations suffice, because the displacement field is later refined against the estimate.
        self._estimator.setVariationalRefinementIterations(2)
        self._estimator.setGradientDescentIterations(12)
        self._pending_frames: dict[int, _PendingFrame] = {}
        self._flows: dict[int, OpticalFlow | None] = {}
        self._frame_count = 0
        self._lock = threading.Lock()

    def add_frame(self, aligned: RegistrationImage, homography: Array) -> Callable[[], OpticalFlow | None]:
        """Queue the next frame, and return a function that gives its flow, or None if nothing in it moves.

        `aligned` is the frame warped onto the reference by `homography`, and matched to its exposure.
        """
        gray = np.where(aligned.valid > 0, aligned.gray, self._reference.gray)
        index, compact_gray = self._frame_count, gray.clip(-_MAX_GRAY, _MAX_GRAY).astype(np.float16)
        self._pending_frames[index] = _PendingFrame(compact_gray, aligned.noise_sigma, homography)
        self._frame_count += 1
        return partial(self._get_flow, index)

    def _get_flow(self, index: int) -> OpticalFlow | None:
        """Return the flow of the frame at `index` in the chain. It is the same in any order of requests."""
        with self._lock:
            if index not in self._flows:
                self._store_flow(index)
            return self._flows[index]

    def _store_flow(self, index: int) -> None:
        """Compute the flow of a pending frame, and first that of the earlier frames if it needs them."""
        frame = self._pending_frames[index]
        gray = frame.gray.astype(np.float32)
        frame_uint8, blurred = self._build_search_image(gray), blur_gaussian(gray, _PREFILTER_SIGMA)
        flow = self._estimate_dense_flow(frame_uint8, self._reference_uint8)
        cost = self._compute_matching_cost(blurred, flow)
        if (cost > _MAX_MATCHED_COST_FRACTION * (self._contrast + 2 * frame.noise_sigma)).any():
            if index - 1 in self._pending_frames:
                for earlier_index in [each for each in self._pending_frames if each < index]:
                    self._store_flow(earlier_index)
            if index - 1 in self._links:
                previous_uint8, previous_flow = self._links[index - 1]
                to_previous = self._estimate_dense_flow(frame_uint8, previous_uint8)
                chained_flow = to_previous + self._warp_image(previous_flow, to_previous, cv2.INTER_NEAREST)
                chained_cost = self._compute_matching_cost(blurred, chained_flow)
                flow = np.where((chained_cost < cost)[..., None], chained_flow, flow)
                cost = np.minimum(chained_cost, cost)
        flow = self._keep_evident_flow(blurred, frame.noise_sigma, flow, cost)
        self._flows[index] = self._subsample_flow(flow, frame.homography) if flow.any() else None
        del self._pending_frames[index]
        self._links.pop(index - 1, None)
        if self._flows[index] and index + 1 not in self._flows:
            self._links[index] = frame_uint8, flow

    @cached_property
    def _contrast(self) -> FloatArray:
        """The matching cost of replacing the reference's texture by its local mean, above a floor."""
        detail = np.abs(self._blurred_reference - blur_gaussian(self._blurred_reference, _NEIGHBORHOOD_SIGMA))
        floor = np.float32(_CONTRAST_FLOOR_FRACTION * np.ptp(self._gray_range))
        return 2 * blur_gaussian(detail, _NEIGHBORHOOD_SIGMA) + floor

    def _subsample_flow(self, flow: FloatArray, homography: Array) -> OpticalFlow:
        """Convert a frame's `flow`, on the reference's pixels, to its stored form."""
        to_display, stride = self._reference.to_display, _STORAGE_STRIDE
        from_frame = np.linalg.solve(to_display @ np.diag([stride, stride, 1]), homography)
        vectors = flow[::stride, ::stride] * np.float32(to_display[0, 0])
        return OpticalFlow(vectors, from_frame, np.argwhere(vectors.any(2))[:, ::-1])

    def _build_search_image(self, gray: FloatArray) -> Array:
        """Convert `gray` to the input of DIS: upsampled if small, quantized to uint8 and padded."""
        factor = self._upsampling_factor
        upsampled = cv2.resize(gray, None, fx=factor, fy=factor, interpolation=cv2.INTER_CUBIC)
        low, high = self._gray_range
        levels = (upsampled - low) * (_LEVEL_RANGE / (high - low + 1e-9)) + _BLACK_LEVEL
        padding = [(0, max(0, _MIN_SEARCH_SIDE - length)) for length in levels.shape]
        return np.pad(np.clip(levels, 0, 255).astype(np.uint8), padding, "edge")

    def _estimate_dense_flow(self, source: Array, target: Array) -> FloatArray:
        """Estimate the DIS flow between two search images, (height, width, 2) in the reference's pixels."""
        (height, width), factor = self._blurred_reference.shape, self._upsampling_factor
        flow = self._estimator.calc(source, target, None)  # type: ignore[call-overload]
        flow = flow[: height * factor, : width * factor]
        return np.asarray(
            cv2.resize(flow, (width, height), interpolation=cv2.INTER_AREA) / factor, np.float32
        )

    def _warp_image(
        self, image: FloatArray, flow: FloatArray, interpolation: int = cv2.INTER_LINEAR
    ) -> FloatArray:
        """Sample `image` at each pixel's position plus `flow`."""
        positions = self._pixel_positions + flow
        return np.asarray(
            cv2.remap(image, positions, None, interpolation, borderMode=cv2.BORDER_REPLICATE), np.float32
        )

    def _compute_matching_cost(self, gray: FloatArray, flow: FloatArray) -> FloatArray:
        """Compute |gray - reference warped by `flow`|, as the sum of its blurs of sigma 1.5 and 4 pixels."""
        error = np.abs(gray - self._warp_image(self._blurred_reference, flow))
        return blur_gaussian(error, 1.5) + blur_gaussian(error, 4)

    def _keep_evident_flow(
        self, gray: FloatArray, noise_sigma: float, flow: FloatArray, cost: FloatArray
    ) -> FloatArray:
        """Return `flow` where zero flow is clearly worse nearby than its matching `cost`, and 0 elsewhere."""
        zero_flow_cost = self._compute_matching_cost(gray, np.zeros_like(flow))
        is_evident = zero_flow_cost > (
            _EVIDENT_COST_RATIO * cost
            + _EVIDENT_NOISE_FRACTION * noise_sigma
            + _EVIDENT_RANGE_FRACTION * np.ptp(self._gray_range)
        )
        # The flat parts of a moving object fit any flow, so they follow the textured parts near them.
        evident_fraction = blur_gaussian(is_evident.astype(np.float32), _NEIGHBORHOOD_SIGMA)
        is_moving = (evident_fraction > _MIN_EVIDENT_FRACTION) & (cost < _MAX_COST_RATIO * zero_flow_cost)
        return np.asarray(flow * is_moving[..., None], np.float32)
