"""The options `sharpness` and `denoise`: local filters on a solved image, which need no frames.

With x the method's image, r the interpolated residual of its samples, B the PSF and s the sharpness:

    z = x smoothed, if denoise > 1, and otherwise x
    output = B z + s (z - B z) + max(1 - denoise, 0) (r + min(s, 1) (r - B r))

At sharpness 0 and denoise 0 this is B x + r, which interpolates the samples. The factor on r is the first
Van Cittert step of its deconvolution.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from burstsharp import options, parallel
from burstsharp.arrays import Array, FloatArray, as_float32
from burstsharp.geometry import Box
from burstsharp.imaging.blur import Blur
from burstsharp.imaging.filters import blur_gaussian
from burstsharp.imaging.intensity_scale import IntensityScale
from burstsharp.imaging.noise import NoiseModel

_BLOCK_SIDE_HR = 640  # bounds the working memory; chosen
_WINDOW_SIGMA_LR, _WINDOW_RADIUS_SIGMAS = 0.8, 3  # of the smoothing; chosen


class Adjustment(NamedTuple):
    """The strengths of deblurring and of smoothing, relative to the method's own."""

    sharpness: float = 1.0
    denoise: float = 1.0

    def override_strengths(self, sharpness: float | None, denoise: float | None) -> Adjustment:
        """Return a copy with the values that are not None, or raise InputError if one is out of range."""
        return Adjustment(
            self.sharpness if sharpness is None else options.parse_strength("sharpness", sharpness),
            self.denoise if denoise is None else options.parse_strength("denoise", denoise),
        )

    def update_settings(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Return `settings` with these values in place of its own. A value of 1 is omitted."""
        others = {name: value for name, value in settings.items() if name not in self._fields}
        return others | {name: value for name, value in self._asdict().items() if value != 1}


@dataclass(frozen=True, eq=False)
class ImageLayers:
    """A solved image, and what is needed to render it with any `Adjustment`."""

    image: FloatArray
    """x: (height, width, channels), in the solver's units."""
    residual: NDArray[np.float16] | None
    """r, in normalized intensity and shaped like `image`. Without it, `denoise` under 1 acts as 1."""
    blur: Blur
    """B, on the pixels of `image`."""
    is_deconvolved: bool
    """If False, `image` already has the blur B, so `sharpness` under 1 acts as 1."""
    noise: NoiseModel
    """One frame's, in normalized intensity."""
    intensity_scale: IntensityScale
    scale: float
    """Pixels of `image` per input pixel."""
    restore_units: Callable[[FloatArray], FloatArray]
    """Converts a rendered image to the output's units."""

    @property
    def box(self) -> Box:
        """The box of all pixels."""
        return Box(0, 0, self.image.shape[1], self.image.shape[0])

    def render(self, adjustment: Adjustment, box: Box | None = None) -> FloatArray:
        """Render `box` of the image, by default all of it. The default adjustment may give a view."""
        box = box or self.box
        sharpness = adjustment.sharpness if self.is_deconvolved else max(adjustment.sharpness, 1)
        denoise = max(adjustment.denoise, 1) if self.residual is None else adjustment.denoise
        if sharpness == denoise == 1:
            return self.restore_units(self.image[box.slices])
        output = np.empty((box.height, box.width, self.image.shape[2]), np.float32)

        def render_block(block: Box) -> None:
            output[block.relative_to(box).slices] = self._render_block(sharpness, denoise, block)

        blocks = box.split(ceil(box.width / _BLOCK_SIDE_HR), ceil(box.height / _BLOCK_SIDE_HR))
        parallel.map_parallel(render_block, blocks)
        return self.restore_units(output)

    def _render_block(self, sharpness: float, denoise: float, block: Box) -> FloatArray:
        """Evaluate the module's formula on `block`, (height, width, channels)."""
        padded_box = block.pad(compute_filter_radius(self.blur, self.scale))
        planes = self.intensity_scale.normalize(self._extract_planes(self.image, padded_box))
        if denoise > 1:
            planes = self._smooth_planes(planes, denoise - 1)
        direct, to_blur = sharpness * planes, (1 - sharpness) * planes
        if denoise < 1 and self.residual is not None:
            residual = (1 - denoise) * self._extract_planes(self.residual, padded_box)
            direct += (1 + min(sharpness, 1)) * residual
            to_blur -= min(sharpness, 1) * residual
        direct += self.blur(as_float32(to_blur))
        cropped = direct[:, *block.relative_to(padded_box).slices]
        return self.intensity_scale.denormalize(as_float32(np.moveaxis(cropped, 0, 2)))

    def _extract_planes(self, image: Array, box: Box) -> FloatArray:
        """Copy `box` of `image` as float32 (channels, height, width), replicating the image's border."""
        inside = box.intersect(self.box)
        x, y, width, height = inside.relative_to(box)
        padding = (0, 0), (y, box.height - y - height), (x, box.width - x - width)
        return np.pad(
            np.ascontiguousarray(np.moveaxis(image[inside.slices], 2, 0), np.float32), padding, "edge"
        )

    def _smooth_planes(self, planes: FloatArray, strength: float) -> FloatArray:
        """Compute m + v / (v + strength^2 * noise variance) * (x - m), for the local mean m and variance v.

        Each result lies between a pixel and its local mean, so no edge or pattern is created.
        """
        sigma_hr = _WINDOW_SIGMA_LR * self.scale
        means = np.stack([blur_gaussian(plane, sigma_hr) for plane in planes])
        variance = np.maximum(
            blur_gaussian(np.square(planes).mean(0), sigma_hr) - np.square(means).mean(0), 0
        )
        noise_variance = strength**2 * self.noise.compute_variance(means.mean(0))
        return as_float32(means + variance / (variance + noise_variance + 1e-30) * (planes - means))


def compute_filter_radius(blur: Blur, scale: float) -> int:
    """Compute the distance, in output pixels, from which a rendered pixel depends on the solved image."""
    return int(blur.radii.max()) + ceil(_WINDOW_RADIUS_SIGMAS * _WINDOW_SIGMA_LR * scale)
