"""A Motion Photo: a JPEG still with an appended H.264 video that is smaller, cropped and graded."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from PIL import Image

from burstsharp.arrays import Array, FloatArray
from burstsharp.geometry import Box
from burstsharp.simulation.camera import quantize, simulate_burst
from burstsharp.simulation.recording import write_video
from burstsharp.simulation.shake import sample_homographies

# All values are chosen.
_STILL_SCALE = 2  # scene pixels per pixel of the still
_VIDEO_CROP_FRACTION = 0.9  # of each side, which stabilization leaves
_PSF_SIGMA_LR, _VIDEO_NOISE, _SHAKE_LR = 0.5, 0.01, 2.0
_VIDEO_GAMMA, _VIDEO_VIGNETTING = 1.25, 0.15
_VIDEO_COLOR_MATRIX = np.array([[0.9, 0.1, 0], [0.05, 0.9, 0.05], [0, 0.15, 0.8]], np.float32)
_JPEG_QUALITY, _CRF = 95, 20


class MotionPhotoTruth(NamedTuple):
    """What a perfect camera would show."""

    still: FloatArray
    """The still's view at twice its size, (height, width, 3)."""
    video: FloatArray
    """The view of the video's frame 0 with the video's colors, at the scene's resolution."""


def record_motion_photo(
    scene: FloatArray,
    path: Path,
    *,
    magnification: int = 2,
    frame_count: int = 12,
    still_noise: float = 0.005,
    seed: int = 0,
) -> MotionPhotoTruth:
    """Write a Motion Photo of `scene`, (height, width, 3) in [0, 1], to the JPEG file `path`.

    The still has half the scene's size, and `magnification` pixels for each of the video's. `still_noise` is
    its noise sigma, as a fraction of full scale.
    """
    still = simulate_burst(
        scene, frames=1, scale=_STILL_SCALE, psf=_PSF_SIGMA_LR, noise=still_noise, seed=seed
    )
    Image.fromarray(quantize(still.frames[0])).save(
        path, quality=_JPEG_QUALITY, xmp=b'GCamera:MotionPhoto="1"'
    )

    scale, (height, width) = _STILL_SCALE * magnification, scene.shape[:2]
    size = [2 * int(_VIDEO_CROP_FRACTION * side / scale / 2) for side in (width, height)]
    crop = Box(
        (width - size[0] * scale) // 2, (height - size[1] * scale) // 2, size[0] * scale, size[1] * scale
    )
    view = _grade_view(scene[crop.slices])
    homographies = sample_homographies(
        frame_count, (size[0], size[1]), "homography", _SHAKE_LR, np.random.default_rng(seed)
    )
    video = simulate_burst(
        view, scale=scale, psf=_PSF_SIGMA_LR, homographies=homographies, noise=_VIDEO_NOISE, seed=seed + 1
    )
    with TemporaryDirectory() as directory, path.open("ab") as file:
        write_video(video_path := Path(directory, "video.mp4"), video.quantize_frames(), _CRF)
        file.write(video_path.read_bytes())
    return MotionPhotoTruth(still.truth, video.truth)


def _grade_view(view: Array) -> FloatArray:
    """Apply the video's color matrix, tone curve and vignetting to a (height, width, 3) view."""
    y, x = np.meshgrid(*(np.linspace(-1, 1, side) for side in view.shape[:2]), indexing="ij")
    falloff = 1 - _VIDEO_VIGNETTING * (x**2 + y**2) / 2
    return np.asarray((view @ _VIDEO_COLOR_MATRIX.T) ** _VIDEO_GAMMA * falloff[..., None], np.float32)
