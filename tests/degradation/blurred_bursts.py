"""Bursts with a planted blur, and their models after pairwise registration."""

import cv2
import numpy as np

from burstsharp.pipeline.config import parse_run_config
from burstsharp.pipeline.inputs import InputOptions, open_inputs
from burstsharp.pipeline.registration import register_burst

_SUPERSAMPLING = 4


def apply_disk_blur(scene, radius_lr):
    """Convolve a scene of scale 2 with a disk."""
    return _apply_kernel(scene, lambda x, y: np.hypot(x, y) <= radius_lr)


def apply_line_blur(scene, length_lr, degrees):
    """Convolve a scene of scale 2 with a line at `degrees` counterclockwise from horizontal."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return _apply_kernel(
        scene, lambda x, y: (abs(x * cos - y * sin) <= length_lr / 2) & (abs(x * sin + y * cos) < 0.15)
    )


def _apply_kernel(scene, is_inside):
    """Convolve `scene` with the shape for which `is_inside(x, y)` holds, at offsets in input pixels."""
    side = 35 * _SUPERSAMPLING
    y, x = (np.indices((side, side)) - (side - 1) / 2) / (2 * _SUPERSAMPLING)
    kernel = cv2.resize(is_inside(x, y).astype(np.float32), (35, 35), interpolation=cv2.INTER_AREA)
    return cv2.filter2D(scene, -1, kernel / kernel.sum())


def register_frames(source, roi=None):
    """Return the model that calibration starts from."""
    return register_burst(open_inputs(source, InputOptions(reference=0, roi=roi)), parse_run_config()).model
