"""The camera of Pickup et al. (2007), eq. 1: frame = gain * sample(blur(warp(scene))) + offset + noise."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from burstsharp.arrays import Array, FloatArray
from burstsharp.errors import InputError
from burstsharp.simulation.shake import MotionKind, sample_homographies

PsfShape = Literal["gaussian", "disk"]
BayerOrder = Literal["RGGB", "BGGR", "GRBG", "GBRG"]
Warp = Callable[[Array], Array]
"""Maps (..., 2) points (x, y) from a frame's pixels to the reference's."""

MAX_FRAME_COUNT = 10_000  # chosen
_MIN_SUPERSAMPLING = 3  # samples per frame pixel on the grid where the PSF is applied; chosen
_GAUSSIAN_RADIUS_SIGMAS = 4  # the truncation radius of a Gaussian PSF; chosen


@dataclass(frozen=True, eq=False)
class SimulatedBurst:
    """Simulated frames, with the ground truth of the image, the motion and the lighting."""

    frames: list[FloatArray]
    """In fractions of full scale, neither clipped nor rounded. A mosaic is (height, width)."""
    truth: FloatArray
    """Frame 0's view of the scene, at `scale` times its size. Frame pixel j is at (j + 0.5) * scale - 0.5."""
    homographies: Array
    """(frames, 3, 3), from each frame's pixels to those of frame 0."""
    gains: Array
    offsets: Array
    """Frame k shows gains[k] * scene + offsets[k]."""
    scale: float
    pattern: Array | None
    """A mosaic's 2x2 tile of color indices (0 red, 1 green, 2 blue), or None without a mosaic."""

    def quantize_frames(self, dtype: type[np.uint8 | np.uint16] = np.uint8) -> list[Array]:
        """Return the frames clipped to [0, 1], scaled to the range of `dtype` and rounded."""
        return [quantize(frame, dtype) for frame in self.frames]


def quantize(values: Array, dtype: type[np.uint8 | np.uint16] = np.uint8) -> Array:
    """Clip `values` to [0, 1], scale them to the range of `dtype` and round them."""
    integers: Array = np.rint(np.clip(values, 0, 1) * np.iinfo(dtype).max).astype(dtype)
    return integers


def simulate_burst(
    image: Array,
    *,
    frames: int = 16,
    scale: float = 2.0,
    psf: float = 0.4,
    psf_shape: PsfShape = "gaussian",
    motion: MotionKind = "homography",
    shake: float = 2.0,
    homographies: Sequence[Array] | Array | None = None,
    warps: Sequence[Sequence[Warp]] | None = None,
    lighting: float = 0.0,
    noise: float = 0.005,
    shot_noise: float = 0.0,
    mosaic: BayerOrder | None = None,
    seed: int = 0,
    progress: Callable[[str, float], None] | None = None,
) -> SimulatedBurst:
    """Simulate a burst of `image`: warp, blur, downsample by `scale`, vary the lighting and add noise.

    Frame 0 is the reference. The image is reflected at its edges.

    Args:
        image: (height, width) or (height, width, channels), unsigned integers or fractions of full scale.
        frames: The frame count.
        scale: The width of a frame pixel in pixels of `image`, from 1 to 8.
        psf: The Gaussian's sigma or the disk's radius, in frame pixels.
        psf_shape: `gaussian` or `disk`.
        motion: The model of the random motion: `shift`, `affine` or `homography`.
        shake: The maximum shift, in frame pixels. Roll, shear and perspective scale with it; 0 is a tripod.
        homographies: Maps from each frame's pixels to the reference's, the first being the identity.
            They replace `frames`, `motion` and `shake`.
        warps: For motion that no homography describes: each frame's maps at times during its exposure, whose
            views are averaged. They replace `homographies`, and the result's homographies are identities.
        lighting: Gains are uniform in 1 +- lighting, and offsets in +- lighting / 4.
        noise: The sigma of the read noise. A sample's variance is noise^2 + shot_noise * value.
        shot_noise: The variance per unit of signal.
        mosaic: The Bayer order in which to keep one color of each pixel. None keeps all channels.
        seed: The seed of the motion, the lighting and the noise.
        progress: Called after each frame with the stage's name and the completed fraction.

    Raises:
        InputError: A setting is out of range, or `mosaic` is given for an image that is not RGB.
    """
    scene = image.astype(np.float32)
    if image.dtype.kind == "u":
        scene /= np.iinfo(image.dtype).max
    frame_size = compute_frame_size(image, scale)
    validate_range("frames", frames, 1, MAX_FRAME_COUNT)
    validate_range("psf", psf, 0.05, 20)
    validate_range("shake", shake, 0, max(frame_size) / 2)
    validate_range("lighting", lighting, 0, 0.9)
    validate_range("noise", noise, 0, 1)
    validate_range("shot_noise", shot_noise, 0, 1)
    validate_range("seed", seed, 0, math.inf)
    if mosaic and scene.shape[2:] != (3,):
        raise InputError(f"mosaic {mosaic}: the image of shape {scene.shape} is not RGB; use a color image")

    # Independent streams, so that changing one setting leaves the other random draws unchanged.
    motion_rng, lighting_rng, noise_rng = np.random.default_rng(seed).spawn(3)
    if warps is not None:
        homographies = [np.eye(3)] * len(warps)
    elif homographies is None:
        homographies = sample_homographies(frames, frame_size, motion, shake, motion_rng)
    matrices = np.array(homographies, float)
    lighting_changes = lighting_rng.uniform(-lighting, lighting, (len(matrices), 2))
    lighting_changes[0] = 0
    gains, offsets = 1 + lighting_changes[:, 0], lighting_changes[:, 1] / 4
    cfa_pattern = np.array(["RGB".index(color) for color in mosaic]).reshape(2, 2) if mosaic else None

    noisy_frames = []
    for frame_index, (gain, offset) in enumerate(zip(gains, offsets, strict=True)):
        motions: Sequence[Array | Warp] = [matrices[frame_index]] if warps is None else warps[frame_index]
        views = [_render_view(scene, each, frame_size, scale, psf, psf_shape) for each in motions]
        irradiance = gain * np.mean(views, 0) + offset
        if cfa_pattern is not None:
            rows, columns = np.indices(irradiance.shape[:2])
            irradiance = irradiance[rows, columns, cfa_pattern[rows % 2, columns % 2]]
        noise_sigma = np.sqrt(noise**2 + shot_noise * np.maximum(irradiance, 0))
        noisy_frames.append(noise_rng.normal(irradiance, noise_sigma).astype(np.float32))
        if progress:
            progress("Simulating", len(noisy_frames) / len(matrices))

    truth = scene[: int(frame_size[1] * scale + 0.5), : int(frame_size[0] * scale + 0.5)]
    return SimulatedBurst(noisy_frames, truth, matrices, gains, offsets, scale, cfa_pattern)


def compute_frame_size(image: Array, scale: float) -> tuple[int, int]:
    """Compute the (width, height) of `image` divided by `scale`, rounded down.

    Raises:
        InputError: `scale` is outside 1 to 8, or a side would be under 2 pixels.
    """
    validate_range("scale", scale, 1, 8)
    width, height = int(image.shape[1] / scale), int(image.shape[0] / scale)
    if min(width, height) < 2:
        raise InputError(f"scale {scale:g}: the frames would be {width}x{height} pixels; use a larger image")
    return width, height


def validate_range(name: str, value: float, minimum: float, maximum: float) -> None:
    """Raise InputError for the setting `name` unless `minimum` <= `value` <= `maximum`."""
    if not minimum <= value <= maximum:
        raise InputError(f"{name} {value:g}: out of range; choose a value from {minimum:g} to {maximum:g}")


def _render_view(
    scene: FloatArray,
    motion: Array | Warp,
    frame_size: tuple[int, int],
    scale: float,
    psf_width_lr: float,
    psf_shape: PsfShape,
) -> Array:
    """Render one noiseless frame of `frame_size` (width, height), with the channels of `scene`.

    The scene is warped onto a supersampled grid of the frame, blurred there as a lens would, and decimated.
    `motion` maps the frame's pixels to the reference's.
    """
    supersampling = max(math.ceil(scale), _MIN_SUPERSAMPLING) | 1  # odd: a sample lies on each pixel's center
    kernel = _build_psf_kernel(psf_width_lr * supersampling, psf_shape)
    radius = len(kernel) // 2
    width, height = frame_size

    grid_to_frame = np.array([[1, 0, -radius], [0, 1, -radius], [0, 0, supersampling]])
    reference_to_scene = np.array([[scale, 0, (scale - 1) / 2], [0, scale, (scale - 1) / 2], [0, 0, 1]])
    grid_size = (width - 1) * supersampling + len(kernel), (height - 1) * supersampling + len(kernel)

    planes = np.moveaxis(np.atleast_3d(scene), 2, 0)
    interpolation, border_mode = cv2.INTER_LANCZOS4, cv2.BORDER_REFLECT
    if callable(motion):
        frame_points = (np.moveaxis(np.indices(grid_size[::-1])[::-1], 0, -1) - radius) / supersampling
        scene_points = np.ascontiguousarray(motion(frame_points) * scale + (scale - 1) / 2, np.float32)
        warped_planes = (
            cv2.remap(plane, scene_points, None, interpolation, borderMode=border_mode) for plane in planes
        )
    else:
        grid_to_scene = reference_to_scene @ motion @ grid_to_frame
        flags = interpolation | cv2.WARP_INVERSE_MAP
        warped_planes = (
            cv2.warpPerspective(plane, grid_to_scene, grid_size, None, flags, border_mode) for plane in planes
        )
    pixel_centers = slice(radius, -radius, supersampling)
    if psf_shape == "gaussian":  # it is separable, which is several times faster
        taps = kernel.sum(0)
        blurred_planes = (cv2.sepFilter2D(plane, -1, taps, taps) for plane in warped_planes)
    else:
        blurred_planes = (cv2.filter2D(plane, -1, kernel) for plane in warped_planes)
    frame_planes = [plane[pixel_centers, pixel_centers] for plane in blurred_planes]
    return np.stack(frame_planes, -1).reshape(height, width, *scene.shape[2:])


def _build_psf_kernel(width: float, shape: PsfShape) -> Array:
    """Build a square kernel that sums to 1, for a Gaussian's sigma or a disk's radius `width`, in samples."""
    radius = math.ceil(_GAUSSIAN_RADIUS_SIGMAS * width if shape == "gaussian" else width + 0.5)
    distance = np.hypot(*np.ogrid[-radius : radius + 1, -radius : radius + 1])
    if shape == "gaussian":
        kernel: Array = np.exp(-0.5 * (distance / width) ** 2)
    else:
        kernel = np.clip(width + 0.5 - distance, 0, 1)  # antialiases the edge of the disk
    kernel /= kernel.sum()
    return kernel
