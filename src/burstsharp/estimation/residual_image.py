"""The part of the samples that a tile's estimate does not explain, as an image."""

import numpy as np

from burstsharp.arrays import FloatArray
from burstsharp.estimation.image_estimation import compute_average_weight
from burstsharp.estimation.model import BurstModel
from burstsharp.estimation.tile import Tile
from burstsharp.imaging.normal_equations import compute_residual

# Chosen: about the narrowest Gaussians that interpolate one frame's samples, and one color's of a mosaic.
_SIGMA_LR, _MOSAIC_SIGMA_LR = 0.35, 0.5


def compute_residual_image(model: BurstModel, tile: Tile) -> FloatArray:
    """Interpolate the samples' residuals y - S M B x on the grid, (channels, height, width), solved channels.

    It holds what the prior removed: the noise of the frames' mean, and any detail that was taken for noise.
    Outliers keep their low weights. The sample coordinates must be current.
    """
    data_term = tile.build_data_term(model, compute_average_weight)
    for (equations, _), blurred in zip(data_term.groups, tile.blur_estimate(model).values(), strict=True):
        equations.rhs[:] = compute_residual(equations, blurred)
    pixel_size = float(np.sqrt(np.prod(model.reference.blur_geometry.pixel_size)))
    sigma_lr = _MOSAIC_SIGMA_LR if model.is_mosaic else _SIGMA_LR
    return data_term.compute_average_image(sigma_lr * pixel_size * tile.grid.scale)
