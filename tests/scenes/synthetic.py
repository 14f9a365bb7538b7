"""Synthetic scenes and bursts with a known ground truth, rendered independently of the solver.

A *scene* is a high-resolution image with a margin. A *view* is the part of it that one frame covers, still at
high resolution. A *frame* is a view after blur, downsampling, noise and quantization.
"""

import cv2
import numpy as np

from burstsharp.simulation import draw_chart

_SUPERSAMPLING = 3
_PIXELS_PER_SHAPE = 45
_DISK_PROBABILITY = 0.7
_PIXEL_VARIANCE_LR = 1 / 12  # of a box filter that is one input pixel wide
_INTERIOR = np.s_[8:-8, 8:-8]


def make_dead_leaves(size, seed=0, grey=False):
    """Render overlapping disks and bars with power-law sizes, which approximate natural image statistics.

    Returns:
        float32 in [0, 1] for `size` = (width, height): (height, width, 3), or (height, width) if `grey`.
    """
    rng, (width, height) = np.random.default_rng(seed), size
    canvas = np.full((_SUPERSAMPLING * height, _SUPERSAMPLING * width, 3), 128, np.uint8)
    radii = 7 / np.sqrt(rng.uniform(0.003, 1, width * height // _PIXELS_PER_SHAPE))
    for radius in np.sort(radii)[::-1] * rng.uniform(0.9, 1):
        x, y = (rng.random(2) * canvas.shape[1::-1]).astype(int).tolist()
        color = (rng.uniform(45, 205) + rng.normal(0, 12, 3)).tolist()
        if rng.random() < _DISK_PROBABILITY:
            cv2.circle(canvas, (x, y), int(radius), color, -1)
        else:
            dx, dy = (rng.normal(0, 2, 2) * radius).astype(int).tolist()
            cv2.line(canvas, (x, y), (x + dx, y + dy), color, int(radius / 2) + 1)
    image = cv2.resize(canvas, size, interpolation=cv2.INTER_AREA) / np.float32(255)
    return image.mean(2) if grey else image


def draw_lettering(size):
    """Return the top left quarter of a grayscale test chart, with `size` = (width, height), as float32."""
    width, height = size
    return draw_chart((2 * width, 2 * height), grey=True)[:height, :width].astype(np.float32)


class BurstSimulator:
    """Renders `count` frames of `size` = (width, height) from views with `scale` times their resolution.

    `shake` is the maximum shift and `psf` the total blur sigma, both in input pixels. `noise` is the noise
    sigma as a fraction of full scale.

    Attributes:
        shifts: Each frame's (dx, dy) in high-resolution pixels, (count, 2). Frame 0 has none.
        size_hr: The (width, height) of a view.
        x: The column index of each pixel of a view. `y` is the row index.
        random: The generator of the shifts and the noise.
    """

    def __init__(self, size=(64, 64), scale=2, count=10, shake=2.0, noise=0.006, psf=0.4, seed=0):
        self.size, self.scale, self.noise, self.psf = size, scale, noise, psf
        self.random = np.random.default_rng(seed)
        self.shifts = self.random.uniform(-shake, shake, (count, 2)) * scale
        self.shifts[0] = 0
        self.size_hr = size[0] * scale, size[1] * scale
        self.y, self.x = np.indices(self.size_hr[::-1], np.float32)

    def make_scene(self, seed=0, grey=False, margin=24):
        """Render a dead-leaves scene that exceeds a view by `margin` high-resolution pixels on each side."""
        return make_dead_leaves((self.size_hr[0] + 2 * margin, self.size_hr[1] + 2 * margin), seed, grey)

    def render_view(self, scene, dx, dy):
        """Sample the center of `scene`, displaced by `dx`, `dy` (scalars or arrays, in its pixels)."""
        left, top = (np.array(scene.shape[1::-1]) - self.size_hr) // 2
        x, y = (self.x + dx + left).astype(np.float32), (self.y + dy + top).astype(np.float32)
        return cv2.remap(scene, x, y, cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REFLECT)

    def render_views(self, scene):
        """Render one view of `scene` for each row of `shifts`."""
        return [self.render_view(scene, *shift) for shift in self.shifts]

    def render_rotated_view(self, scene, degrees, zoom=1.0, shift=(0, 0)):
        """Render a view that is rotated and magnified about its center, then displaced by `shift`."""
        u, v = self.x - (self.size_hr[0] - 1) / 2, self.y - (self.size_hr[1] - 1) / 2
        cos, sin = np.cos(np.radians(degrees)) / zoom, np.sin(np.radians(degrees)) / zoom
        return self.render_view(scene, cos * u - sin * v - u + shift[0], sin * u + cos * v - v + shift[1])

    def downsample_view(self, view):
        """Blur `view` by the lens and average it over each input pixel, for a total sigma of `psf`."""
        lens_sigma_hr = self.scale * np.sqrt(self.psf**2 - _PIXEL_VARIANCE_LR)
        blurred = cv2.GaussianBlur(view, (0, 0), lens_sigma_hr)
        return cv2.resize(blurred, self.size, interpolation=cv2.INTER_AREA)

    def render_frames(self, views):
        """Downsample each view, add Gaussian noise and quantize to uint8."""
        noisy_frames = [self.random.normal(self.downsample_view(view), self.noise) for view in views]
        return [np.rint(255 * frame.clip(0, 1)).astype(np.uint8) for frame in noisy_frames]


def composite(background, foreground, alpha):
    """Blend `foreground` over `background`. `alpha` is (height, width), and is clipped to [0, 1]."""
    alpha = np.clip(alpha, 0, 1).astype(np.float32)
    return background + (alpha[..., None] if background.ndim == 3 else alpha) * (foreground - background)


def compute_psnr(image, truth, where=_INTERIOR):
    """Compute the PSNR in dB over the slices or boolean mask `where`, with both images clipped to [0, 1]."""
    return -10 * np.log10(np.mean(np.square(image.clip(0, 1) - truth.clip(0, 1))[where]))


def upsample_bicubic(result):
    """Resize the reference frame of `result` to the size of its output image."""
    return cv2.resize(result.before, result.image.shape[1::-1], interpolation=cv2.INTER_CUBIC)


def compute_psnr_gain(result, truth, where=_INTERIOR):
    """Compute the PSNR of `result.image` minus that of the bicubically upsampled reference, in dB."""
    return compute_psnr(result.image, truth, where) - compute_psnr(upsample_bicubic(result), truth, where)


def apply_homography(homography, point):
    """Map `point` = (x, y) through a 3x3 `homography`, and return the resulting (x, y)."""
    x, y, w = homography @ [*point, 1]
    return np.array([x / w, y / w])
