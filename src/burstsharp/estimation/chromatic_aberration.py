"""Lateral chromatic aberration: a lens images red and blue at a slightly different size from green."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from burstsharp.arrays import Array, FloatArray
from burstsharp.estimation.model import BurstModel
from burstsharp.estimation.tile import Tile
from burstsharp.geometry import Box, transform_points
from burstsharp.imaging.color import apply_color_matrix
from burstsharp.imaging.filters import blur_gaussian

# All values are tuned.
_MIN_CORNER_SHIFT_LR = 0.2
_MIN_Z_SCORE = 4  # standard errors
_BLOCK_SIZE_LR = 8  # the side of an area that counts as one independent measurement
_CORRELATION_EXPONENT = 4
_BAND_SIGMAS_LR, _CONTRAST_SIGMA_LR, _CONTRAST_FLOOR_FRACTION = (0.7, 2), 3, 0.1


def refine_channel_magnification(model: BurstModel, tiles: Sequence[Tile]) -> BurstModel | None:
    """Take one Gauss-Newton step on the magnification of red and blue, measured on average images.

    Returns:
        The updated model, or None if the frames are no mosaics or neither step is significant.
    """
    if not model.is_mosaic:
        return None
    corner_radius_lr = float(np.hypot(*model.metadata.size)) / 2
    equations = np.concatenate([_build_block_equations(model, tile) for tile in tiles], 2)
    magnification, has_changed = model.channel_magnification.copy(), False
    for color, (rhs, hessian) in zip((0, 2), equations, strict=True):
        step = rhs.sum() / (hessian.sum() + 1e-20)
        standard_error = np.linalg.norm(rhs - step * hessian) / (hessian.sum() + 1e-20)
        is_visible = magnification[color] or abs(step) * corner_radius_lr > _MIN_CORNER_SHIFT_LR
        if abs(step) > _MIN_Z_SCORE * standard_error and is_visible:
            magnification[color] += step
            has_changed = True
    return replace(model, channel_magnification=magnification) if has_changed else None


def _build_block_equations(model: BurstModel, tile: Tile) -> Array:
    """Build the scalar Gauss-Newton equation of each block: (red and blue, rhs and Hessian, blocks)."""
    scale = tile.grid.scale
    red, green, blue = (
        _extract_texture(plane, scale) for plane in apply_color_matrix(tile.color_matrix, tile.estimate)
    )
    center = transform_points(tile.grid.from_reference, Box(0, 0, *model.metadata.size).center)
    y, x = np.indices(green.shape, np.float32) - center[::-1, None, None].astype(np.float32)
    block_counts = [max(1, round(side / (_BLOCK_SIZE_LR * scale))) for side in green.shape[::-1]]

    def average_blocks(image: Array) -> Array:
        return cv2.resize(image, block_counts, interpolation=cv2.INTER_AREA).astype(np.float64).ravel()

    equations = []
    for channel in (red, blue):
        gradient_y, gradient_x = np.gradient((channel + green) / 2)
        radial_gradient = x * gradient_x + y * gradient_y
        # Where the channels' textures differ, the subject is colored and says nothing about the lens.
        norm = np.sqrt(average_blocks(channel**2) * average_blocks(green**2) + 1e-20)
        weight = np.clip(average_blocks(channel * green) / norm, 0, 1) ** _CORRELATION_EXPONENT
        rhs, hessian = average_blocks(radial_gradient * (channel - green)), average_blocks(radial_gradient**2)
        equations.append([weight * rhs, weight * hessian])
    return np.array(equations)


def _extract_texture(plane: FloatArray, scale: float) -> FloatArray:
    """Band-pass one channel of the estimate, and divide it by its local RMS amplitude."""
    bandpass = blur_gaussian(plane, _BAND_SIGMAS_LR[0] * scale) - blur_gaussian(
        plane, _BAND_SIGMAS_LR[1] * scale
    )
    energy = blur_gaussian(bandpass * bandpass, _CONTRAST_SIGMA_LR * scale)
    return np.asarray(
        bandpass / np.sqrt(energy + np.float32(_CONTRAST_FLOOR_FRACTION * energy.mean() + 1e-20))
    )
