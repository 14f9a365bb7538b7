"""Bursts from a phone whose optical image stabilizer (OIS) is driven by a tone, with their gyroscope logs."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import cv2
import numpy as np

from burstsharp.arrays import Array, FloatArray
from burstsharp.simulation.camera import (
    MAX_FRAME_COUNT,
    SimulatedBurst,
    compute_frame_size,
    simulate_burst,
    validate_range,
)
from burstsharp.simulation.stabilizer import OisTrajectory, Phone, SimulatedGyroLog, simulate_trajectory

# All values are chosen.
_MOTION_BLUR_STEP_LR = 0.15  # the distance between the views that are averaged over one exposure
_MAX_VIEW_COUNT = 15  # per exposure
_PATH_SAMPLE_COUNT = 9  # for measuring the path length during an exposure
_ROW_SAMPLE_COUNT = 97  # over three frame heights, for interpolating the motion between rows
_FIXED_POINT_ITERATION_COUNT = 4
_FIT_GRID_SIDE = 9  # points along each side of the frame, for fitting a homography


@dataclass(frozen=True, eq=False)
class RollingShutter:
    """The exposure time of each row of each frame, and the resulting map to the reference."""

    phone: Phone
    trajectory: OisTrajectory
    frame_size: tuple[int, int]
    """(width, height) in pixels."""

    def compute_view_times(self, frame_index: int) -> Array:
        """Compute evenly spaced times in the exposure of a frame's first row, enough to render its blur."""
        start_seconds = frame_index * self.phone.frame_interval
        path = self._interpolate_shifts(
            start_seconds + np.linspace(0, self.phone.exposure, _PATH_SAMPLE_COUNT)
        )
        path_length_lr = np.linalg.norm(np.diff(path, axis=0), axis=1).sum()
        view_count = min(int(path_length_lr / _MOTION_BLUR_STEP_LR) + 1, _MAX_VIEW_COUNT)
        return start_seconds + self.phone.exposure * (np.arange(view_count) + 0.5) / view_count

    def map_to_reference(self, time_seconds: float, points: Array) -> Array:
        """Map (..., 2) points (x, y) to frame 0, from a view whose first row is exposed at `time_seconds`."""
        scene_points = points + self._compute_displacement([time_seconds], points)
        reference_points, reference_times = points, self.compute_view_times(0)
        # The reference's displacement depends on the row that is being solved for, so iterate.
        for _ in range(_FIXED_POINT_ITERATION_COUNT):
            displacement = self._compute_displacement(reference_times.tolist(), reference_points)
            reference_points = scene_points - displacement
        return np.asarray(reference_points)

    def compute_flow(self, frame_index: int, points: Array) -> Array:
        """Compute the (dx, dy) from a frame's (..., 2) points to frame 0, averaged over its exposure."""
        view_times = self.compute_view_times(frame_index).tolist()
        return np.asarray(np.mean([self.map_to_reference(time, points) for time in view_times], 0) - points)

    def _interpolate_shifts(self, times: Array) -> Array:
        """Interpolate the trajectory's (x, y) shift linearly, giving (*times.shape, 2) pixels."""
        trajectory = self.trajectory
        return np.stack([np.interp(times, trajectory.times, axis) for axis in trajectory.shifts.T], -1)

    def _compute_displacement(self, first_row_times: list[float], points: Array) -> Array:
        """Compute the shift plus roll of each (..., 2) point at its row's time, averaged over the views."""
        height = self.frame_size[1]
        rows = np.linspace(-height, 2 * height, _ROW_SAMPLE_COUNT)
        row_times = np.add.outer(first_row_times, self.phone.readout * rows / height)
        row_rolls = np.interp(row_times, self.trajectory.times, self.trajectory.rolls).mean(0)
        row_shifts = self._interpolate_shifts(row_times).mean(0)
        dx, dy, roll = (np.interp(points[..., 1], rows, values) for values in (*row_shifts.T, row_rolls))
        x, y = np.moveaxis(points - (np.array(self.frame_size) - 1) / 2, -1, 0)
        return np.stack([dx - roll * y, dy + roll * x], -1)


@dataclass(frozen=True, eq=False)
class OisBurst:
    """A simulated OIS burst, with its gyroscope log, frame times and ground-truth flow."""

    burst: SimulatedBurst
    """Its homographies are least-squares fits to `flow`."""
    shutter: RollingShutter

    @property
    def log(self) -> SimulatedGyroLog:
        """The gyroscope's log, with its noise, bias, gain error and clock offset."""
        return self.shutter.trajectory.log

    @property
    def frame_times(self) -> Array:
        """The start of the exposure of each frame's first row, in seconds."""
        return np.arange(len(self.burst.frames)) * self.shutter.phone.frame_interval

    def flow(self, frame_index: int) -> FloatArray:
        """Compute the (dx, dy) from each pixel of a frame to its position in frame 0, (height, width, 2)."""
        pixel_positions = np.moveaxis(np.indices(self.shutter.frame_size[::-1], float)[::-1], 0, -1)
        return self.shutter.compute_flow(frame_index, pixel_positions).astype(np.float32)


def simulate_ois_burst(
    image: Array,
    phone: Phone | None = None,
    *,
    frames: int = 20,
    scale: float = 4.0,
    seed: int = 0,
    **camera_options: Any,
) -> OisBurst:
    """Simulate a burst of `image` with a tone-driven lens, hand shake, motion blur and a rolling shutter.

    Args:
        image: As for `simulate_burst`.
        phone: The parameters of the tone, the stabilizer and the gyroscope. By default `Phone()`.
        frames: The frame count.
        scale: The width of a frame pixel in pixels of `image`, from 1 to 8.
        seed: The seed of the motion, the lighting and the noise.
        **camera_options: The PSF, lighting, noise, mosaic and progress keywords of `simulate_burst`.

    Raises:
        InputError: A setting is out of range.
    """
    phone, frame_size = phone or Phone(), compute_frame_size(image, scale)
    validate_range("frames", frames, 1, MAX_FRAME_COUNT)
    validate_range("seed", seed, 0, math.inf)
    validate_range("tone", phone.tone, 15_000, 23_500)
    validate_range("shake", phone.shake, 0, max(frame_size) / 2)
    validate_range("interference", phone.interference, 0, 100)
    duration_seconds = (frames - 1) * phone.frame_interval + phone.exposure + phone.readout
    trajectory = simulate_trajectory(phone, duration_seconds, np.random.default_rng(seed))
    shutter = RollingShutter(phone, trajectory, frame_size)
    warps = [
        [partial(shutter.map_to_reference, time) for time in shutter.compute_view_times(frame_index).tolist()]
        for frame_index in range(frames)
    ]
    burst = simulate_burst(image, scale=scale, warps=warps, seed=seed, **camera_options)

    grid_axes = (np.linspace(0, side - 1, _FIT_GRID_SIDE) for side in frame_size)
    points = np.stack(np.meshgrid(*grid_axes), -1).reshape(-1, 2)
    fitted_homographies = [
        cv2.findHomography(points, points + shutter.compute_flow(frame_index, points))[0]
        for frame_index in range(1, frames)
    ]
    return OisBurst(replace(burst, homographies=np.array([np.eye(3), *fitted_homographies])), shutter)
