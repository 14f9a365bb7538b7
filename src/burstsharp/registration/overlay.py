"""Detection of content that is fixed on the sensor while the scene moves: a timestamp, a logo or dust."""

from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from burstsharp.arrays import Array, FloatArray
from burstsharp.imaging.filters import blur_gaussian
from burstsharp.registration.pyramid import RegistrationImage

# All values are tuned. Lengths are in pixels of the registration image.
_MAX_STATIC_SHIFT, _MIN_MOVING_SHIFT = 0.2, 0.6
_MAX_STATIC_FRACTION = 0.45  # of the static and moving pixels; above it, the scene itself is static
_PREFILTER_SIGMA, _WINDOW_SIGMA = 0.7, 2
_DILATION_SIZE = 7


class Overlay(NamedTuple):
    """The pixels of content that is fixed on the sensor."""

    mask: FloatArray
    """1 on the overlay and 0 elsewhere, on the pixels of a registration image."""
    from_display: Array
    """3x3, from display positions to the pixels of `mask`."""

    def sample_mask(self, to_display: Array, shape: tuple[int, ...]) -> FloatArray:
        """Resample `mask` by nearest neighbor onto a grid of `shape`, whose pixels `to_display` maps."""
        flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
        resampled = cv2.warpPerspective(self.mask, self.from_display @ to_display, shape[1::-1], flags=flags)
        return np.asarray(resampled, np.float32)

    def mask_image(self, image: RegistrationImage) -> RegistrationImage:
        """Return `image` with the overlay's pixels marked invalid."""
        return replace(image, valid=image.valid * (1 - self.sample_mask(image.to_display, image.valid.shape)))


def find_overlay(moving: RegistrationImage, fixed: RegistrationImage) -> Overlay | None:
    """Find the texture that has the same display position in two unregistered images.

    A pixel's apparent shift is sqrt(squared difference / gradient energy), both averaged over a window.

    Returns:
        The dilated mask on the pixels of `fixed`, or None if no texture is static or too much of it is.
    """
    unregistered = moving.warp_onto(np.eye(3), fixed)
    moving_gray, fixed_gray = (blur_gaussian(image.gray, _PREFILTER_SIGMA) for image in (unregistered, fixed))
    dx, dy = (cv2.Sobel(fixed_gray, -1, *order, scale=1 / 8) for order in ((1, 0), (0, 1)))
    xx, xy, yy = (blur_gaussian(product, _WINDOW_SIGMA) for product in (dx * dx, dx * dy, dy * dy))
    squared_difference = blur_gaussian(np.square(moving_gray - fixed_gray), _WINDOW_SIGMA)
    gradient_energy = xx + yy
    is_textured = (gradient_energy > fixed.noise_sigma**2) & (unregistered.valid * fixed.valid > 0)
    is_static = is_textured & (squared_difference < _MAX_STATIC_SHIFT**2 * gradient_energy)
    # A straight edge that slides along itself looks static too, so each component must hold a static corner.
    corner_energy = gradient_energy - np.hypot(xx - yy, 2 * xy)  # twice the smaller eigenvalue
    is_static_corner = is_static & (squared_difference < _MAX_STATIC_SHIFT**2 * corner_energy)
    labels = cv2.connectedComponents(is_static.astype(np.uint8))[1]
    is_static &= np.isin(labels, np.unique(labels[is_static_corner]))
    is_moving = is_textured & (squared_difference > _MIN_MOVING_SHIFT**2 * gradient_energy / 2)
    if not 0 < is_static.sum() < _MAX_STATIC_FRACTION * (is_static.sum() + is_moving.sum()):
        return None
    mask = cv2.dilate(is_static.astype(np.uint8), np.ones((_DILATION_SIZE, _DILATION_SIZE)))
    return Overlay(np.asarray(mask, np.float32), np.linalg.inv(fixed.to_display))
