"""Drizzle (Fruchter and Hook, 2002): a linear mean of shrunken pixels, after outliers are rejected."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from burstsharp import parallel
from burstsharp.estimation.drizzling import set_drizzled_estimate
from burstsharp.estimation.image_estimation import estimate_initial_prior, set_average_estimate
from burstsharp.estimation.model import BurstModel
from burstsharp.estimation.outlier_rejection import reject_outliers
from burstsharp.estimation.photometric_calibration import calibrate_exposures, calibrate_noise
from burstsharp.estimation.tile import Tile
from burstsharp.geometry import Box
from burstsharp.methods import joint, stages
from burstsharp.methods.method import Method

DEFAULT_PIXFRAC = 1.0
"""Whole pixels tile the plane, so the weights are uniform and flux is conserved under any dithering."""

# The finer grid halves the registration error on undersampled stars. The pixel count bounds its time; chosen.
_REGISTRATION_SCALE_RANGE, _MAX_REGISTRATION_PIXELS = (2, 3), 2_000_000


def refine_motion(model: BurstModel, tiles: Sequence[Tile]) -> BurstModel:
    """Refine the homographies against a MAP image, whose grid does not depend on the output's scale.

    The pairwise registration is biased by aliasing. `tiles` give only the areas, and are left unchanged.
    """
    area_lr = sum(tile.grid.footprint.area for tile in tiles)
    scale = float(np.clip(np.sqrt(_MAX_REGISTRATION_PIXELS / area_lr), *_REGISTRATION_SCALE_RANGE))

    def create_registration_tile(tile: Tile) -> Tile:
        corners = tile.grid.window.corners * scale / tile.grid.scale
        grid = replace(tile.grid, scale=scale, window=Box.from_points(corners))
        registration_tile = Tile(model, grid, includes_flow=False)
        reject_outliers(model, registration_tile)
        set_average_estimate(model, registration_tile)
        return registration_tile

    registration_tiles = parallel.map_parallel(create_registration_tile, tiles)
    refined = replace(model, prior=estimate_initial_prior(model, registration_tiles))
    return joint.register_globally(refined, registration_tiles)


def calibrate_photometry(model: BurstModel, tiles: Sequence[Tile]) -> BurstModel:
    """Estimate the gains, the offsets and the noise without the outliers, then reject those again."""
    stages.update_tiles(reject_outliers, model, tiles)
    model = calibrate_noise(calibrate_exposures(model, tiles), tiles)
    stages.update_tiles(reject_outliers, model, tiles)
    return model


def build_drizzle_method(pixfrac: float) -> Method:
    """Compose the method for drops whose side is `pixfrac` of a pixel's."""
    return Method(
        calibration_stages=(refine_motion, calibrate_photometry),
        initialize_tile=reject_outliers,
        reconstruct_tile=partial(set_drizzled_estimate, pixfrac=pixfrac),
        min_scale=1.0,
        deconvolves=False,
    )


DRIZZLE = build_drizzle_method(DEFAULT_PIXFRAC)
"""The flux-conserving mean of the frames, with no deblurring and no prior."""
