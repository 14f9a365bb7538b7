"""Conservation of the flux of point sources that deconvolution raises above full scale."""

import numpy as np

from burstsharp.arrays import FloatArray, as_float32
from burstsharp.estimation.model import BurstModel
from burstsharp.estimation.tile import Tile
from burstsharp.imaging.color import apply_color_matrix
from burstsharp.imaging.filters import blur_gaussian, blur_gaussian_multiscale, dilate_square

# All values are chosen.
_BACKGROUND_SIGMA_LR, _MAX_BACKGROUND_FRACTION = 2.0, 0.4  # of white; a brighter area is no point source
_SATURATION_RADIUS_LR = 2
_DIFFUSION_SIGMA_LR, _DIFFUSION_STEP_COUNT = 0.45, 5


def spread_clipped_peaks(model: BurstModel, tile: Tile) -> None:
    """Diffuse the part of an isolated peak that exceeds white into its neighbors.

    An unsaturated star becomes narrower and higher in the estimate, so an integer file would clip it and
    lose flux. A peak that is saturated in the frames is unchanged, and so is linear RGB, which is developed.
    """
    metadata = model.metadata
    if not model.reference.frame.can_saturate or (metadata.linear and metadata.rgb):
        return
    white = model.intensity_scale.saturation_level
    planes = apply_color_matrix(tile.color_matrix, tile.estimate)
    for plane, column in zip(planes, np.linalg.inv(tile.color_matrix).T, strict=True):
        if (spread := _spread_plane(plane, white, model.psf.sigma, tile.grid.scale)) is not plane:
            tile.estimate = tile.estimate + column[:, None, None] * (spread - plane)


def _spread_plane(plane: FloatArray, white: float, psf_sigma_lr: float, scale: float) -> FloatArray:
    """Return a (height, width) plane with the excess of its isolated, unsaturated peaks diffused.

    Without such peaks, that is `plane` itself.
    """
    if plane.max() <= white:
        return plane
    is_isolated = (
        blur_gaussian_multiscale(plane, _BACKGROUND_SIGMA_LR * scale) < _MAX_BACKGROUND_FRACTION * white
    )
    if not (is_isolated & (plane > white)).any():
        return plane
    recorded_peak = dilate_square(
        blur_gaussian(plane, psf_sigma_lr * scale), round(_SATURATION_RADIUS_LR * scale)
    )
    mask = as_float32(is_isolated & (recorded_peak < white))
    for _ in range(_DIFFUSION_STEP_COUNT):
        excess = np.maximum(plane - white, 0) * mask
        plane = plane - excess + blur_gaussian(excess, _DIFFUSION_SIGMA_LR * scale)
    return plane
