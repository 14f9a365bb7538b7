"""Short exposures through a telescope and a moving layer of Kolmogorov turbulence.

The layer is high, so each direction sees it through another part of the phase screen. The mean phase gradient
over that part displaces the image, and the rest of the phase blurs it. Both vary over the image and in time.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from burstsharp.arrays import Array, FloatArray, as_float32

_PUPIL_SAMPLE_COUNT = 12  # across the aperture; chosen
_KOLMOGOROV_COEFFICIENT = 0.023  # the phase spectrum is 0.023 r0^(-5/3) f^(-11/3) (Noll, 1976)
_OUTER_SCALE = 6  # aperture diameters; chosen
_SCREEN_SIDE = 256  # pupil samples; chosen
_FRAMES_PER_SCREEN = 25  # each screen has its own Fried parameter; chosen
_WIND = np.array([7, 3])  # pupil samples per frame, (x, y); chosen
_PSF_SPACING_LR = 16  # pixels between the directions whose PSF is computed; chosen


class TurbulentFrame(NamedTuple):
    """One exposure."""

    image: FloatArray
    """(height, width), with noise."""
    displacement: FloatArray
    """(height, width, 2): pixel p shows the scene at p + displacement, in pixels."""


@dataclass(frozen=True)
class Turbulence:
    """The seeing and the camera."""

    aperture_ratio: float = 3.0
    """D / r0: the aperture's diameter over the median Fried parameter."""
    seeing_log_sigma: float = 0.3
    """The standard deviation of log(r0) over time."""
    diffraction_width_lr: float = 1.6
    """Wavelength / D, in pixels. Under 2, the frames are undersampled."""
    decorrelation_lr: float = 64.0
    """The distance in pixels over which two directions' beams cease to overlap at the layer."""
    noise_sigma: float = 0.02

    def iter_frames(self, scene: Array, scale: int, count: int, seed: int = 0) -> Iterator[TurbulentFrame]:
        """Yield `count` frames of the gray `scene`, which has `scale` pixels per frame pixel."""
        rng = np.random.default_rng(seed)
        for index in range(count):
            if not index % _FRAMES_PER_SCREEN:
                screen = self._draw_screen(rng)
            moved_screen = np.roll(screen, index * _WIND, (1, 0))
            image, displacement = self._image_scene(scene.astype(np.float32), scale, moved_screen)
            yield TurbulentFrame(
                image + self.noise_sigma * rng.standard_normal(image.shape, np.float32), displacement
            )

    def _draw_screen(self, rng: np.random.Generator) -> Array:
        """Draw a periodic von Karman phase screen, in radians."""
        fried_parameter = _PUPIL_SAMPLE_COUNT / self.aperture_ratio * rng.lognormal(0, self.seeing_log_sigma)
        frequencies = np.fft.fftfreq(_SCREEN_SIDE)
        squares = frequencies**2 + frequencies[:, None] ** 2 + (_OUTER_SCALE * _PUPIL_SAMPLE_COUNT) ** -2
        spectrum = _KOLMOGOROV_COEFFICIENT * fried_parameter ** (-5 / 3) * squares ** (-11 / 6)
        white_noise = np.fft.fft2(rng.standard_normal(spectrum.shape))
        return np.fft.ifft2(white_noise * np.sqrt(spectrum)).real

    def _image_scene(self, scene: FloatArray, scale: int, screen: Array) -> tuple[FloatArray, FloatArray]:
        """Blur `scene` by each direction's PSF, warp it by the tilts, and integrate over the pixels."""
        spacing = _PSF_SPACING_LR * scale
        rows, columns = (-(-side // spacing) + 1 for side in scene.shape)
        stride = max(1, round(_PUPIL_SAMPLE_COUNT * _PSF_SPACING_LR / self.decorrelation_lr))
        screen = np.pad(screen, (0, stride * max(rows, columns)), "wrap")
        phases = sliding_window_view(screen, (_PUPIL_SAMPLE_COUNT,) * 2)[::stride, ::stride][:rows, :columns]
        offsets = np.indices(phases.shape[2:])[::-1] - (_PUPIL_SAMPLE_COUNT - 1) / 2
        pupil = np.hypot(*offsets) <= _PUPIL_SAMPLE_COUNT / 2
        slopes = np.einsum("rcij,aij->rca", phases, offsets * pupil) / (offsets[0] ** 2 * pupil).sum()
        fields = pupil * np.exp(1j * (phases - np.tensordot(slopes, offsets, 1)))
        side = round(_PUPIL_SAMPLE_COUNT * self.diffraction_width_lr * scale) | 1
        psfs = np.fft.fftshift(np.abs(np.fft.fft2(fields.astype(np.complex64), (side, side))) ** 2, (2, 3))
        psfs /= psfs.sum((2, 3), keepdims=True)

        # Each PSF blurs the scene around its node, and triangular windows blend the results.
        reach = spacing + side // 2
        padded = np.pad(scene, (reach, reach + spacing), "reflect")
        ramp = np.bartlett(2 * spacing + 1)[:-1].astype(np.float32)
        blurred = np.zeros(((rows + 1) * spacing, (columns + 1) * spacing), np.float32)
        for row, column in np.ndindex(rows, columns):
            top, left = row * spacing, column * spacing
            patch = padded[top : top + 2 * reach, left : left + 2 * reach]
            patch = as_float32(cv2.matchTemplate(patch, psfs[row, column], cv2.TM_CCORR))
            blurred[top : top + 2 * spacing, left : left + 2 * spacing] += patch * ramp * ramp[:, None]
        blurred = blurred[spacing:, spacing:][: scene.shape[0], : scene.shape[1]]

        y, x = map(np.asarray, np.indices(scene.shape, np.float32))
        tilts = (slopes * side / (2 * np.pi)).astype(np.float32)
        tilts = cv2.remap(tilts, x / spacing, y / spacing, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT_101)
        warped = cv2.remap(
            blurred, x + tilts[..., 0], y + tilts[..., 1], cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT
        )
        image, displacement = (
            cv2.resize(array, None, fx=1 / scale, fy=1 / scale, interpolation=cv2.INTER_AREA).astype(
                np.float32
            )
            for array in (warped, tilts / scale)
        )
        return image, displacement
