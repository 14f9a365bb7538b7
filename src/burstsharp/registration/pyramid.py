"""Demosaiced, downsampled images of frames and their band-pass pyramids, for the initial registration."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from burstsharp.arrays import Array, FloatArray
from burstsharp.frames import BurstMetadata, Frame
from burstsharp.geometry import Box, compute_pixel_size, transform_points
from burstsharp.imaging.filters import blur_gaussian
from burstsharp.imaging.intensity_scale import IntensityScale
from burstsharp.imaging.preview import (
    average_channels,
    build_preview_to_display,
    compute_valid_fraction,
    render_preview,
)

_SECOND_DIFFERENCE = np.array([1, -2, 1], np.float32)
_SECOND_DIFFERENCE_NOISE_GAIN = 6  # the norm of that filter applied along both axes

# All values below are tuned. Lengths are in pixels of the image or level.
NOISE_RATIO_PER_LEVEL = 0.6
"""The noise sigma of a pyramid level, relative to that of the next finer one."""
_MIN_LONGER_SIDE, _MIN_SHORTER_SIDE = 48, 16  # of a downsampled level
_MIN_VALID_FRACTION = 0.7  # of the frame pixels under a valid image pixel
_MAX_UNFILTERED_REDUCTION, _ANTIALIAS_SIGMA = 1.2, 0.45
_SQRT_OFFSET = np.float32(1e-3)  # normalized intensity; bounds the slope of the square root at black
_FFT_PADDING_FACTOR = 1.6  # a shift of up to half the image must not wrap around
_BORDER_WIDTH = 2  # pixels of a fixed level that are not sampled
_FLAT_QUANTILE = 0.1  # of the local high-pass energy; the noise variance is taken as twice this quantile
_FINE_SIGMA, _COARSE_SIGMA = 0.9, 3  # of the difference of Gaussians
_NOISE_FLOOR_FRACTION = 0.6  # of the noise sigma
_WEIGHT_FLOOR_FRACTION, _CONTRAST_FLOOR_FRACTION = 1e-4, 0.05  # of the mean band-pass energy


@dataclass(frozen=True, eq=False)
class PyramidLevel:
    """One level of a band-pass pyramid. Each array is (height, width)."""

    bandpass: FloatArray
    """A difference of Gaussians over its local RMS, so that texture counts by area and not by contrast."""
    weight: FloatArray
    """In [0, 1]: near 0 where there is only noise or no valid pixel."""
    valid: FloatArray
    """1 inside the valid area, falling to 0 at its boundary."""

    @property
    def fft_shape(self) -> list[int]:
        """The padded height and width of `spectra`, before the real transform halves the width."""
        return [cv2.getOptimalDFTSize(int(_FFT_PADDING_FACTOR * length) + 1) for length in self.valid.shape]

    @cached_property
    def spectra(self) -> Array:
        """The Fourier transforms of the weighted band-pass image, of its square, and of `valid`."""
        weighted = self.bandpass * self.weight
        return np.fft.rfft2(np.stack([weighted, weighted**2, self.valid]), self.fft_shape)

    @cached_property
    def sampling_mask(self) -> FloatArray:
        """`valid`, with 0 on a border of 2 pixels."""
        mask, inner = np.zeros_like(self.valid), slice(_BORDER_WIDTH, -_BORDER_WIDTH)
        mask[inner, inner] = self.valid[inner, inner]
        return mask


@dataclass(frozen=True, eq=False)
class RegistrationImage:
    """Part of a frame, demosaiced and possibly downsampled, with what registration needs to know about it."""

    color: FloatArray
    """(height, width, channels), in normalized intensity."""
    valid: FloatArray
    """(height, width): 1 where the frame has data, and 0 elsewhere."""
    to_display: Array
    """3x3, from its pixels to display positions."""
    linear: bool
    """`color` is proportional to light."""
    noise_sigma: float
    """The standard deviation of the noise in `gray`."""

    @classmethod
    def from_frame(
        cls,
        frame: Frame,
        metadata: BurstMetadata,
        box: Box,
        shrink_factor: int,
        intensity_scale: IntensityScale | None,
    ) -> RegistrationImage:
        """Render the display `box` of `frame`, `shrink_factor` times smaller, and estimate its noise.

        If `intensity_scale` is None, the values are normalized by a scale derived from themselves.
        """
        color = render_preview(frame, box, shrink_factor)
        color = (intensity_scale or IntensityScale.from_values(color, metadata.linear)).normalize(color)
        valid = np.ones(color.shape[:2], np.float32)
        if frame.valid is not None:
            valid *= compute_valid_fraction(frame, box, shrink_factor) > _MIN_VALID_FRACTION
        is_interpolated = frame.cfa_pattern is not None and shrink_factor == 1
        noise_sigma = _estimate_noise_sigma(_convert_to_gray(color, metadata.linear), is_interpolated)
        return cls(color, valid, build_preview_to_display(box, shrink_factor), metadata.linear, noise_sigma)

    @cached_property
    def gray(self) -> FloatArray:
        """The (height, width) mean of the channels, or its square root if `linear`."""
        return _convert_to_gray(self.color, self.linear)

    @property
    def box(self) -> Box:
        """The extent of the image, in its own pixels."""
        return Box(0, 0, self.valid.shape[1], self.valid.shape[0])

    @cached_property
    def levels(self) -> list[PyramidLevel]:
        """The band-pass pyramid, finest first. Pixel j of a level lies at pixel 2j of the one before."""
        masked_gray, valid, noise_sigma = self.gray * self.valid, self.valid, self.noise_sigma
        levels = [_build_level(masked_gray, valid, noise_sigma)]
        while max(valid.shape) >= 2 * _MIN_LONGER_SIDE and min(valid.shape) >= 2 * _MIN_SHORTER_SIDE:
            masked_gray, valid = np.asarray(cv2.pyrDown(masked_gray)), np.asarray(cv2.pyrDown(valid))
            noise_sigma = noise_sigma * NOISE_RATIO_PER_LEVEL
            levels.append(_build_level(masked_gray, valid, noise_sigma))
        return levels

    def warp_onto(self, homography: Array, target: RegistrationImage) -> RegistrationImage:
        """Resample this image onto the pixels of `target`, with an antialiasing blur if that reduces it.

        `homography` maps this image's display positions to those of `target`.
        """
        target_to_source = np.linalg.solve(homography @ self.to_display, target.to_display)
        color: Array = self.color
        noise_sigma = self.noise_sigma
        reduction = min(compute_pixel_size(target_to_source, target.box.center))
        if reduction > _MAX_UNFILTERED_REDUCTION:
            color = blur_gaussian(color, _ANTIALIAS_SIGMA * np.sqrt(reduction**2 - 1))
            noise_sigma = noise_sigma / reduction
        size, inverse = target.box[2:], cv2.WARP_INVERSE_MAP
        # OpenCV's bicubic warp takes at most four channels.
        flags = inverse | (cv2.INTER_CUBIC if color.shape[2] <= 4 else cv2.INTER_LINEAR)
        color = cv2.warpPerspective(
            color, target_to_source, size, flags=flags, borderMode=cv2.BORDER_REPLICATE
        )
        valid = cv2.warpPerspective(self.valid, target_to_source, size, flags=inverse | cv2.INTER_NEAREST)
        color = np.asarray(color, np.float32).reshape(*valid.shape, -1)
        return RegistrationImage(
            color, np.asarray(valid, np.float32), target.to_display, self.linear, noise_sigma
        )


def get_display_box(frame: Frame, metadata: BurstMetadata) -> Box:
    """Return the box of display pixels that a frame, or a crop of one, covers."""
    display_box = Box.from_points(transform_points(frame.to_display, frame.box.corners))
    return display_box.intersect(Box(0, 0, *metadata.size))


def get_stored_box(frame: Frame, display_box: Box) -> Box:
    """Return the box of the frame's stored pixels that covers `display_box`, clipped to the frame."""
    corners = transform_points(np.linalg.inv(frame.to_display), display_box.corners)
    return Box.from_points(corners).intersect(frame.box)


def _convert_to_gray(color: FloatArray, linear: bool) -> FloatArray:
    """Average the channels and, if `linear`, take the square root, which makes the shot noise uniform."""
    gray = average_channels(color)
    return np.sqrt(np.maximum(gray, 0) + _SQRT_OFFSET) if linear else np.ascontiguousarray(gray)


def _estimate_noise_sigma(gray: FloatArray, is_interpolated: bool) -> float:
    """Estimate the noise sigma of `gray` from the second differences in its flattest parts.

    `is_interpolated` means that demosaicing has smoothed the noise. Then every second pixel is used, and the
    result is doubled.
    """
    stride = 2 if is_interpolated else 1
    highpass = cv2.sepFilter2D(gray[::stride, ::stride], -1, _SECOND_DIFFERENCE, _SECOND_DIFFERENCE)
    energies = blur_gaussian(np.square(highpass / _SECOND_DIFFERENCE_NOISE_GAIN), 2)[::3, ::3]
    energies = energies[energies > 0]  # clipped and masked areas have no noise
    return float(np.sqrt(np.quantile(energies, _FLAT_QUANTILE) * 2)) * stride if energies.size else 0.0


def _build_level(masked_gray: FloatArray, valid: FloatArray, noise_sigma: float) -> PyramidLevel:
    """Build a contrast-normalized band-pass level from `masked_gray`, which is gray * `valid`.

    Each blur is divided by the same blur of `valid` (normalized convolution), to exclude invalid pixels.
    """
    fine_coverage = blur_gaussian(valid, _FINE_SIGMA) + np.float32(1e-6)
    coarse_coverage = blur_gaussian(valid, _COARSE_SIGMA) + np.float32(1e-6)
    interior = np.clip(5 * fine_coverage - 4, 0, 1)  # rises from 0 to 1 between 80% and 100% coverage
    fine = blur_gaussian(masked_gray, _FINE_SIGMA) / fine_coverage
    coarse = blur_gaussian(masked_gray, _COARSE_SIGMA) / coarse_coverage
    bandpass = (fine - coarse) * interior
    energy = blur_gaussian(bandpass * bandpass, _COARSE_SIGMA) / coarse_coverage
    noise_floor = np.float32(
        (_NOISE_FLOOR_FRACTION * noise_sigma) ** 2 + _WEIGHT_FLOOR_FRACTION * energy.mean() + 1e-12
    )
    local_rms = np.sqrt(energy + noise_floor + np.float32(_CONTRAST_FLOOR_FRACTION * energy.mean()))
    return PyramidLevel(bandpass / local_rms, np.square(energy / (energy + noise_floor)) * interior, interior)
