"""OIS captures with their ground truth, and the quality metrics of an image against it."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import Image

from burstsharp import Result, super_resolve
from burstsharp.arrays import Array
from burstsharp.simulation import Phone, simulate_ois_burst
from burstsharp.simulation.recording import (
    GYRO_FILE,
    TIMES_FILE,
    convert_srgb_to_camera_rgb,
    record_ois_burst,
)

FRAME_SIDE_LR, SCALE = 112, 4  # as in the paper
BORDER_HR = 32  # excluded from every metric
_FLOW_INVERSION_ITERATION_COUNT = 3


class Capture(NamedTuple):
    """The files of one RAW burst with a gyroscope log, and its ground truth."""

    frames_directory: Path
    gyro_path: Path
    frame_times_path: Path
    truth: Array
    """In linear camera RGB."""
    get_true_flow: Callable[[int], Array]
    """Returns the flow from the reference to the frame of this index, (height, width, 2) pixels."""

    @property
    def input_options(self) -> dict[str, Any]:
        """The keywords of `super_resolve` that select the reference and name the logs."""
        return {"reference": 0, "gyro": self.gyro_path, "frame_times": self.frame_times_path}

    def resolve_burst(self, **overrides: Any) -> Result:
        """Run `super_resolve` at scale 4, with `m3cam` and the logs unless `overrides` replaces them."""
        options = self.input_options | {"scale": SCALE, "method": "m3cam"} | overrides
        return super_resolve(self.frames_directory, **options)


def simulate_capture(photo_path: Path, output_directory: Path, seed: int, interference: float = 0) -> Capture:
    """Write 20 DNG frames of the photograph's center, with the tone, hand shake and a rolling shutter."""
    pixels, side_hr = (
        np.asarray(Image.open(photo_path).convert("RGB")) / np.float32(255),
        FRAME_SIDE_LR * SCALE,
    )
    top, left = (np.array(pixels.shape[:2]) - side_hr) // 2
    scene = convert_srgb_to_camera_rgb(pixels[top : top + side_hr, left : left + side_hr])
    phone = Phone(interference=interference)
    ois_burst = simulate_ois_burst(scene, phone, seed=seed, mosaic="RGGB", noise=0.001, shot_noise=3e-4)
    output_directory.mkdir()
    record_ois_burst(ois_burst, output_directory, "dng", {"seed": seed})

    def invert_flow(frame_index: int) -> Array:
        """Iterate forward(p) = -backward(p + forward(p)), where backward is the flow to the reference."""
        backward, flags = ois_burst.flow(frame_index), cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP
        forward = np.zeros_like(backward)
        for _ in range(_FLOW_INVERSION_ITERATION_COUNT):
            forward = -cv2.remap(backward, forward, None, flags, None, cv2.BORDER_REPLICATE)
        return forward

    log_paths = output_directory / GYRO_FILE, output_directory / TIMES_FILE
    return Capture(output_directory, *log_paths, scene, invert_flow)


def load_harness_capture(case_directory: Path) -> Capture:
    """Load a case of the test harness's ois4 suite, whose motion is pure translation."""
    shifts = np.array(json.loads((case_directory / "case.json").read_text())["centre_shifts"], np.float32)
    return Capture(
        case_directory / "frames",
        case_directory / "gyro.csv",
        case_directory / "frame_times.csv",
        np.load(case_directory / "truth.npy"),
        lambda frame_index: np.tile(-shifts[frame_index], (FRAME_SIDE_LR, FRAME_SIDE_LR, 1)),
    )


def crop_border(image: Array) -> Array:
    """Remove `BORDER_HR` pixels from each side."""
    return image[BORDER_HR:-BORDER_HR, BORDER_HR:-BORDER_HR]


def compute_psnr(image: Array, truth: Array) -> float:
    """Compute the PSNR in dB without the border, in linear camera RGB with a peak of 1."""
    return float(-10 * np.log10(np.mean(np.square(crop_border(image.clip(0, 1) - truth.clip(0, 1))))))


def compute_ssim(image: Array, truth: Array) -> float:
    """Compute the mean SSIM without the border, with the window and the constants of Wang et al. (2004)."""
    x, y = (values.clip(0, 1).astype(np.float64) for values in (image, truth))
    mean_x, mean_y, mean_xx, mean_yy, mean_xy = (
        cv2.GaussianBlur(values, (11, 11), 1.5) for values in (x, y, x * x, y * y, x * y)
    )
    luminance = (2 * mean_x * mean_y + 1e-4) / (mean_x**2 + mean_y**2 + 1e-4)
    structure = (2 * (mean_xy - mean_x * mean_y) + 9e-4) / (mean_xx + mean_yy - mean_x**2 - mean_y**2 + 9e-4)
    return float(crop_border(luminance * structure).mean())
