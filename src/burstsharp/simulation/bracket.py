"""A handheld exposure bracket of a room with a bright window, with its true radiance."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from burstsharp.arrays import Array, FloatArray, as_float32
from burstsharp.simulation.camera import BayerOrder, simulate_burst
from burstsharp.simulation.shake import sample_homographies

# All values are chosen. Radiance is in units of the full scale at 0 EV.
_SCALE = 2
_SHADOW_RADIANCE, _ROOM_RADIANCE, _WINDOW_RADIANCE, _OBJECT_RADIANCE = 0.02, 0.3, 3.6, 0.08
_MIN_REFLECTANCE = 0.35
_READ_NOISE, _SHOT_NOISE = 5e-4, 5e-5  # a sigma, and a variance per unit of signal
_BORDER_FRACTION = 0.06  # of the image's sides: the margin inside each mask


class SimulatedBracket(NamedTuple):
    """Linear frames, and the ground truth at twice their size, in the geometry of frame 0."""

    frames: list[FloatArray]
    """In fractions of full scale, clipped to [0, 1] but not rounded."""
    radiance: FloatArray
    """(height, width, 3), in units of the full scale at 0 EV."""
    highlights: Array
    shadows: Array
    """(height, width) masks: the inside of the window, and of the room's dark side."""
    ghosts: Array
    """(height, width): where the moving object is in some other frame, but not in frame 0."""


def simulate_bracket(
    texture: Array,
    stops: Sequence[float] = (0, -2, 2),
    *,
    has_moving_object: bool = False,
    mosaic: BayerOrder | None = None,
    sensitivities: Sequence[float] | Array = (1, 1, 1),
    shake: float = 3.0,
    seed: int = 0,
) -> SimulatedBracket:
    """Simulate one frame for each of `stops`, of a room that is dark on the left with a window on the right.

    Args:
        texture: The reflectance of every surface, (height, width, 3) in [0, 1], at twice the frames' size.
        stops: Each frame's exposure in EV.
        has_moving_object: Add a dark disk that is at another position in each frame, first in the window.
        mosaic: The Bayer order in which to keep one color of each pixel. None keeps all channels.
        sensitivities: The camera's response to white in each channel, which the radiance includes.
        shake: The maximum shift, in frame pixels.
        seed: The seed of the motion and the noise.
    """
    height, width = texture.shape[:2]
    y, x = np.indices((height, width)) / np.array([height, width])[:, None, None]

    def select_box(left: float, top: float, right: float, bottom: float, margin: float = 0) -> Array:
        return np.asarray(
            (x > left + margin) & (x < right - margin) & (y > top + margin) & (y < bottom - margin)
        )

    window, dark_side = (0.5, 0.08, 0.94, 0.7), (0, 0, 0.3, 1)
    light = np.exp(np.interp(x, (dark_side[2], window[0]), np.log([_SHADOW_RADIANCE, _ROOM_RADIANCE])))
    light[select_box(*window)] = _WINDOW_RADIANCE
    scene = as_float32(light[..., None] * (_MIN_REFLECTANCE + (1 - _MIN_REFLECTANCE) * texture))
    centers = [(0.62, 0.5), (0.8, 0.3), (0.6, 0.86), (0.8, 0.85)]
    disks = [
        has_moving_object & (np.hypot((x - center_x) * width / height, y - center_y) < 0.08)
        for center_x, center_y in (centers[index % len(centers)] for index in range(len(stops)))
    ]
    views = [np.where(disk[..., None], np.float32(_OBJECT_RADIANCE), scene) for disk in disks]
    views = [as_float32(view * np.asarray(sensitivities)) for view in views]
    rng, frame_size = np.random.default_rng(seed), (width // _SCALE, height // _SCALE)
    homographies = sample_homographies(len(stops), frame_size, "homography", shake, rng)
    frames = [
        simulate_burst(
            view * 2.0**stop,
            scale=_SCALE,
            psf=0.5,
            homographies=[homography],
            noise=_READ_NOISE,
            shot_noise=_SHOT_NOISE,
            mosaic=mosaic,
            seed=int(rng.integers(2**31)),
        )
        .frames[0]
        .clip(0, 1)
        for view, stop, homography in zip(views, stops, homographies, strict=True)
    ]
    return SimulatedBracket(
        frames,
        views[0],
        select_box(*window, _BORDER_FRACTION) & ~disks[0],
        select_box(*dark_side, _BORDER_FRACTION),
        np.any(disks, 0) & ~disks[0],
    )
