"""A change of the solver's coordinates by a homography, so that a tile's grid shows a plane square-on.

The samples are never resampled. Their coordinates, and the footprint of the PSF, are mapped to the new grid.
"""

from copy import copy
from dataclasses import replace
from functools import partial
from math import ceil

import cv2
import numpy as np

from burstsharp.arrays import Array, FloatArray, ToDevice, as_float32
from burstsharp.estimation.cross_validation import clear_validation_mask
from burstsharp.estimation.image_estimation import run_map_round
from burstsharp.estimation.model import BurstModel
from burstsharp.estimation.tile import Tile
from burstsharp.geometry import Box, MotionBasis, transform_points
from burstsharp.imaging.grid import Grid
from burstsharp.imaging.psf import BlurGeometry
from burstsharp.registration.registered_frame import ParameterPosterior, RegisteredFrame

_PARAMETER_STEP_LR = 1e-3  # of a finite difference; chosen
# The learned prior sizes its steps for an isotropic blur at the frames' pixel size, and diverges if the true
# blur is much wider along some direction. The ratio that it tolerates falls with the PSF's sigma. Tuned.
_PSF_SIGMA_RANGE_LR, _TOLERATED_STRETCHES = (0.45, 0.8), (1.45, 1.1)


def compute_jacobians(homography: Array, points: Array) -> Array:
    """Compute the derivative of `homography` at points of shape (..., 2), as (..., 2, 2)."""
    depths = points @ homography[2, :2] + homography[2, 2]
    mapped = transform_points(homography, points)
    return np.asarray((homography[:2, :2] - mapped[..., None] * homography[2, :2]) / depths[..., None, None])


def warp_planes(planes: Array, homography: Array, size: tuple[int, int], interpolation: int) -> FloatArray:
    """Warp (channels, height, width) by `homography` to `size` (width, height), replicating the border."""
    warp = partial(
        cv2.warpPerspective, M=homography, dsize=size, flags=interpolation, borderMode=cv2.BORDER_REPLICATE
    )
    return as_float32(np.stack([warp(plane) for plane in planes]))


def transform_blur_geometry(geometry: BlurGeometry, jacobian: Array, enlargement: float = 1) -> BlurGeometry:
    """Express an upright `geometry` in coordinates that are `jacobian` times the reference's.

    The factor `enlargement` is moved from the Jacobian to the pixel size, which gives the same blur.
    """
    pixel_size, motion_blur_vector = (
        (enlargement * x, enlargement * y) for x, y in (geometry.pixel_size, geometry.motion_blur_vector)
    )
    first_row, second_row = map(tuple, (jacobian / enlargement).tolist())
    return BlurGeometry(pixel_size, motion_blur_vector, (first_row, second_row))


class RectifiedCoordinates:
    """The display coordinates of one tile of a rectified image.

    Their unit is the grid scale's number of output pixels, so every method works at its calibrated scale.

    Attributes:
        model: The calibrated model in these coordinates. Its region is the whole rectified image.
    """

    def __init__(
        self, model: BurstModel, grid_scale: float, to_grid: Array, grid_box: Box, tile_box: Box
    ) -> None:
        """Convert `model`.

        Args:
            model: The calibrated model, in the reference's display coordinates.
            grid_scale: The scale at which it was calibrated.
            to_grid: 3x3, from those coordinates to the pixels of the rectified grid.
            grid_box: The whole rectified image on that grid.
            tile_box: The part of it to solve.
        """
        center = transform_points(np.linalg.inv(to_grid), tile_box.center)
        self._jacobian = compute_jacobians(to_grid, center) / grid_scale
        tolerated_stretch = np.interp(model.psf.sigma, _PSF_SIGMA_RANGE_LR, _TOLERATED_STRETCHES)
        self._pixel_enlargement = max(float(np.linalg.norm(self._jacobian, 2) / tolerated_stretch), 1)
        # Chromatic aberration is radial about the image center, so the linearized map must fix that point.
        image_center = Box(0, 0, *model.metadata.size).center
        anchor = image_center - self._jacobian @ (image_center - center) - tile_box.center / grid_scale
        region = Box(
            *np.rint(anchor).astype(int).tolist(), *(ceil(side / grid_scale) for side in grid_box[2:])
        )
        from_display = Grid(grid_scale, region[:2], grid_box).from_reference
        self._from_reference = np.linalg.solve(from_display, to_grid)
        parameter_map = self._compute_parameter_map(MotionBasis(model.region), MotionBasis(region))
        # On a finer grid the same scene has smaller differences, and the same sum of their squares.
        threshold = model.prior.threshold / float(np.sqrt(np.linalg.det(self._jacobian)))
        self.model = replace(
            model,
            frames=tuple(self._convert_frame(frame, parameter_map) for frame in model.frames),
            region=region,
            prior=replace(model.prior, threshold=threshold),
        )

    def convert_tile(self, source: Tile, grid: Grid, to_device: ToDevice) -> Tile:
        """Return a tile on `grid` with the samples, weights and local motion of `source`, which is unchanged.

        The source's estimate is only the starting point of a round of MAP iterations on those samples.
        """
        tile = copy(source)
        tile.grid, tile.frame_samples = grid, [copy(samples) for samples in source.frame_samples]
        for samples in tile.frame_samples:
            samples.grid = grid
            # Beyond the source's grid, no sample was tested for outliers.
            samples.base_weight = samples.base_weight * samples.inside_mask
            if (field := samples.displacement_field) is not None:
                components = [a * field[..., 0] + b * field[..., 1] for a, b in self._jacobian.tolist()]
                samples.displacement_field = as_float32(np.stack(components, 2))
        clear_validation_mask(tile)
        warp = grid.from_reference @ self._from_reference @ np.linalg.inv(source.grid.from_reference)
        tile.estimate = to_device(
            warp_planes(np.asarray(source.estimate), warp, grid.window[2:], cv2.INTER_LANCZOS4)
        )
        run_map_round(self.model, tile)
        return tile

    def _compute_parameter_map(self, source: MotionBasis, target: MotionBasis) -> Array:
        """Compute the 10x10 derivative of a frame's parameters in `target` by those in `source`."""
        parameter_map, to_reference = np.eye(10), np.linalg.inv(self._from_reference)
        for index, step in enumerate(_PARAMETER_STEP_LR * np.eye(8)):
            change = self._from_reference @ source.build_homography(step) @ to_reference
            parameter_map[:8, index] = target.extract_parameters(change) / _PARAMETER_STEP_LR
        return parameter_map

    def _convert_frame(self, frame: RegisteredFrame, parameter_map: Array) -> RegisteredFrame:
        """Return `frame` with its geometry in these coordinates."""
        mean, covariance = frame.posterior
        return replace(
            frame,
            homography=self._from_reference @ frame.homography,
            get_flow=lambda: None,  # the displacement fields already hold it
            blur_geometry=transform_blur_geometry(
                frame.blur_geometry, self._jacobian, self._pixel_enlargement
            ),
            posterior=ParameterPosterior(parameter_map @ mean, parameter_map @ covariance @ parameter_map.T),
        )
