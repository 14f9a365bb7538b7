"""The last two steps of a run: calibration of the shared parameters, and reconstruction tile by tile."""

from collections.abc import Collection, Sequence
from contextlib import nullcontext
from functools import partial
from math import ceil

import numpy as np

from burstsharp import parallel
from burstsharp.allocator import release_freed_memory
from burstsharp.arrays import Array, ToDevice
from burstsharp.degradation.psf_family import select_psf_family
from burstsharp.degradation.psf_variation import estimate_psf_variation, localize_psf
from burstsharp.estimation.model import BurstModel
from burstsharp.estimation.profile import FAST_PROFILE
from burstsharp.estimation.rectified_tile import RectifiedCoordinates
from burstsharp.estimation.tile import Tile
from burstsharp.geometry import Box, transform_points
from burstsharp.imaging.grid import Grid
from burstsharp.pipeline.aligned_frames import FieldPatch
from burstsharp.pipeline.config import RunConfig
from burstsharp.pipeline.progress import Progress, ignore_progress, log_duration, scale_progress
from burstsharp.pipeline.rectification import Rectification
from burstsharp.pipeline.tile_layout import Layout, plan_layout, split_into_tiles
from burstsharp.pipeline.tile_outputs import (
    Reconstruction,
    TileImages,
    TileMeasurement,
    TileSolver,
    extract_images,
    measure_tile,
    resize_images,
)
from burstsharp.pipeline.tiling import (
    blend_tile,
    build_tile_grid,
    compute_output_size,
    resample_lanczos,
    select_calibration_boxes,
)

# Progress bar only: calibration's part of an untiled run, and its cost per pixel relative to a tile's.
_UNTILED_CALIBRATION_FRACTION = 0.85
_CALIBRATION_COST, _CALIBRATION_COST_IF_FAST = 2, 8
_MAX_PATCH_COUNT = 6  # tiles on which the resolution is measured; chosen
# Relative to the grid scale. A tile that is stretched more is solved on a coarser rectified grid, which holds
# all its detail, and stays near the scales that the networks were trained for. Chosen.
_MAX_GRID_STRETCH = 1.6
_LANCZOS_RADIUS = 3  # of `resample_lanczos`, in source pixels
_SCALE_TOLERANCE = 0.07  # covers the rounding of a rectified side of 8 pixels


def calibrate(
    model: BurstModel,
    config: RunConfig,
    progress: Progress = ignore_progress,
    *,
    is_interactive: bool = False,
) -> Reconstructor:
    """Estimate the parameters that all tiles share: homographies, gains, offsets, noise, PSF and prior.

    The method's stages run on one tile that covers the output or, for a large output, on up to 8 samples
    of it.

    Args:
        model: Initial values, from `register_burst`.
        config: The method and the limits. Its PSF, if any, is kept instead of estimated.
        progress: Told the completed fraction of the calibration.
        is_interactive: Prepare for many requests, each solved quickly and independently of the others.
    """
    if config.psf is not None:
        model = model.replace_psf(config.psf, is_known=True)
    else:
        with log_duration("select_psf_family"):
            model = select_psf_family(model, config.psf_family)
    layout, method = plan_layout(model, config, is_interactive), config.method
    with log_duration("load_calibration_tiles"):
        boxes = [layout.output_box]
        if not layout.is_single_tile:
            boxes = select_calibration_boxes(model, layout.output_box, layout.calibration_pixels)
        tiles = parallel.map_parallel(
            lambda box: Tile(model, build_tile_grid(model, layout.grid_scale, box), method.profile), boxes
        )
    for completed_count, stage in enumerate(method.calibration_stages, 1):
        with log_duration(getattr(stage, "func", stage).__name__.lstrip("_")):
            model = stage(model, tiles)
        progress(
            "Solving" if layout.is_single_tile else "Calibrating",
            completed_count / len(method.calibration_stages),
        )
    if not layout.is_single_tile:
        with log_duration("estimate_psf_variation"):
            footprints = [tile.grid.footprint for tile in tiles]
            model = estimate_psf_variation(model, config.degradation.psf_variation, footprints)
    return Reconstructor(
        model, config, layout, tiles[0] if layout.is_single_tile and not is_interactive else None
    )


def reconstruct_region(
    model: BurstModel,
    config: RunConfig,
    progress: Progress = ignore_progress,
    *,
    collects_patches: bool = False,
    extras: Collection[str] = (),
    rectification: Rectification | None = None,
) -> tuple[BurstModel, Reconstruction]:
    """Calibrate, then reconstruct the model's whole region, or its `rectification`.

    Return the calibrated model and the reconstruction. The keywords are those of `Reconstructor`'s methods.
    """
    layout = plan_layout(model, config, is_interactive=False)
    cost = layout.calibration_pixels * (
        _CALIBRATION_COST_IF_FAST if layout.tile_profile is FAST_PROFILE else _CALIBRATION_COST
    )
    fraction = (
        _UNTILED_CALIBRATION_FRACTION if layout.is_single_tile else cost / (cost + layout.output_box.area)
    )
    reconstructor = calibrate(model, config, scale_progress(progress, 0, fraction))
    return reconstructor.model, reconstructor.reconstruct_view(
        rectification, scale_progress(progress, fraction, 1), collects_patches=collects_patches, extras=extras
    )


class Reconstructor:
    """Reconstructs any part of the region under a calibrated model. Threads may share an interactive one."""

    def __init__(
        self, model: BurstModel, config: RunConfig, layout: Layout, calibration_tile: Tile | None
    ) -> None:
        """Store the outcome of `calibrate`.

        The first request for the whole region continues `calibration_tile`.
        """
        self.model, self.config, self._layout = model, config, layout
        self._calibration_tile = calibration_tile

    @property
    def is_single_tile(self) -> bool:
        """Whether the region is one tile, whose solve is mostly serial."""
        return self._layout.is_single_tile

    def reconstruct_view(
        self,
        rectification: Rectification | None,
        progress: Progress = ignore_progress,
        *,
        collects_patches: bool = False,
        extras: Collection[str] = (),
    ) -> Reconstruction:
        """Reconstruct the model's whole region, or its `rectification`. The keywords are `reconstruct`'s."""
        if rectification:
            return self.reconstruct_rectified(
                rectification, progress, collects_patches=collects_patches, extras=extras
            )
        region = Box(0, 0, *self.model.region[2:])
        return self.reconstruct(region, progress, collects_patches=collects_patches, extras=extras)

    def reconstruct(
        self,
        box: Box,
        progress: Progress = ignore_progress,
        *,
        collects_patches: bool = False,
        extras: Collection[str] = (),
    ) -> Reconstruction:
        """Reconstruct `box`, which is in the reference's pixels and relative to the model's region.

        With `collects_patches`, up to 6 evenly spaced tiles also contribute to `Reconstruction.patches`.
        `extras` names the other optional fields to compute: `residual` and `aligned`.
        """
        model, scale, grid_scale = self.model, self.config.scale, self._layout.grid_scale
        output_box = Box(
            round(box.x * grid_scale), round(box.y * grid_scale), *compute_output_size(box, grid_scale)
        )
        calibration_tile = self._take_calibration_tile(output_box)

        def solve_tile(tile_box: Box, includes_patch: bool) -> tuple[TileImages, TileMeasurement]:
            tile_model = localize_psf(model, model.region[:2] + tile_box.center / grid_scale)
            tile = calibration_tile or self._create_tile(tile_model, tile_box)
            self.config.method.reconstruct_tile(tile_model, tile)
            measurement = measure_tile(tile_model, tile, tile_box, box, includes_patch, extras)
            return extract_images(tile_model, tile, tile_box, extras), measurement

        tile_boxes = (
            [output_box] if calibration_tile else split_into_tiles(self._layout, self.config, output_box)
        )
        reconstruction = self._solve_tiles(
            solve_tile, tile_boxes, output_box, box, progress, collects_patches
        )
        if grid_scale == scale:
            return reconstruction
        size = compute_output_size(box, scale)
        return resize_images(reconstruction, np.array(size) * grid_scale / scale, size)

    def reconstruct_rectified(
        self,
        rectification: Rectification,
        progress: Progress = ignore_progress,
        *,
        collects_patches: bool = False,
        extras: Collection[str] = (),
    ) -> Reconstruction:
        """Reconstruct on the grid of `rectification`, whose corners must lie in the model's region.

        Each tile takes its weights and local motion from a tile in the reference's view. The images are
        rectified, and the other fields describe the region in that view. The keywords are `reconstruct`'s.
        """
        model, layout, method = self.model, self._layout, self.config.method
        # Within the method's range of scales, the grid's pixels are the output's.
        scale = rectification.scale
        is_in_range = abs(scale / layout.grid_scale - 1) < _SCALE_TOLERANCE
        gridded = rectification if is_in_range else rectification.resize(layout.grid_scale / scale)
        output_box, region = Box(0, 0, *gridded.size), Box(0, 0, *model.region[2:])
        source_grid = Grid(layout.grid_scale, model.region[:2], layout.output_box)
        to_source = source_grid.from_reference @ np.linalg.inv(gridded.from_reference)
        calibration_tile = self._take_calibration_tile(layout.output_box)

        def solve_tile(tile_box: Box, includes_patch: bool) -> tuple[TileImages, TileMeasurement]:
            source_box = Box.from_points(transform_points(to_source, tile_box.corners))
            source_box = source_box.intersect(layout.output_box)
            source_model = localize_psf(model, model.region[:2] + source_box.center / layout.grid_scale)
            source = calibration_tile or self._create_tile(source_model, source_box)
            measurement = measure_tile(source_model, source, source_box, region, includes_patch, extras)
            solved = gridded.limit_stretch(tile_box.center, _MAX_GRID_STRETCH * layout.grid_scale)
            # The edges of `tile_box` on the solved grid, and the pixels that the resampling filter reads.
            bounds = np.add(tile_box.corners[::2], [[0], [1]]) * solved.size / gridded.size
            solved_box = tile_box if solved is gridded else Box.from_points(bounds).pad(_LANCZOS_RADIUS)
            coordinates = RectifiedCoordinates(
                source_model, layout.grid_scale, solved.from_reference, Box(0, 0, *solved.size), solved_box
            )
            grid = build_tile_grid(coordinates.model, layout.grid_scale, solved_box)
            tile = coordinates.convert_tile(source, grid, self._to_device)
            method.reconstruct_tile(coordinates.model, tile)
            image, residual = extract_images(coordinates.model, tile, solved_box, extras)
            if solved is not gridded:
                resample = partial(resample_lanczos, bounds=bounds - solved_box[:2], size=tile_box[2:])
                image, residual = resample(image), None if residual is None else resample(residual)
            return TileImages(image, residual), measurement

        tile_boxes = split_into_tiles(layout, self.config, output_box, gridded.count_uniform_tiles())
        reconstruction = self._solve_tiles(
            solve_tile, tile_boxes, output_box, region, progress, collects_patches
        )
        if gridded.size == rectification.size:
            return reconstruction
        return resize_images(reconstruction, np.array(gridded.size), rectification.size)

    @property
    def _to_device(self) -> ToDevice:
        """The transfer of an array to the device on which the tiles are solved."""
        return self.config.device.to_device if self.config.device else np.asarray

    def _take_calibration_tile(self, output_box: Box) -> Tile | None:
        """Release the calibration tile, and return it on the device if `output_box` is the whole region."""
        tile = self._calibration_tile if output_box == self._layout.output_box else None
        self._calibration_tile = None
        if tile and (device := self.config.device):
            with device.activate():
                tile.transfer(device.to_device)
        return tile

    def _solve_tiles(
        self,
        solve_tile: TileSolver,
        tile_boxes: Sequence[Box],
        output_box: Box,
        box: Box,
        progress: Progress,
        collects_patches: bool,
    ) -> Reconstruction:
        """Solve `tile_boxes`, which cover `output_box`, and blend them. The coverage is that of `box`."""
        model, device = self.model, self.config.device
        image = np.zeros((output_box.height, output_box.width, model.metadata.channels), np.float32)
        residual: Array | None = None
        coverage, tile_statistics = np.full((box.height, box.width), np.nan, np.float32), []
        stride = ceil(len(tile_boxes) / _MAX_PATCH_COUNT)
        measured_boxes = tile_boxes[stride // 2 :: stride] if collects_patches else []
        patches, field_patches = [], list[FieldPatch]()
        # A single tile stays on this thread, where its own work can be spread over the pool.
        map_tiles = parallel.imap_parallel if len(tile_boxes) > 1 else map
        with (
            log_duration(f"reconstruct ({len(tile_boxes)} tiles)"),
            device.activate() if device else nullcontext(),
        ):
            outputs = map_tiles(lambda tile_box: solve_tile(tile_box, tile_box in measured_boxes), tile_boxes)
            for tile_box, (images, measurement) in zip(tile_boxes, outputs, strict=True):
                target_box, overlap = tile_box.relative_to(output_box), 2 * self._layout.blend_radius
                blend_tile(image, images.image, target_box, overlap)
                if images.residual is not None:
                    residual = np.zeros(image.shape, np.float16) if residual is None else residual
                    blend_tile(residual, images.residual, target_box, overlap)
                coverage[measurement.coverage_box.slices] = measurement.coverage
                tile_statistics.append(measurement.statistics)
                field_patches += measurement.field_patches
                if measurement.patch:
                    patches.append(measurement.patch)
                progress("Solving", len(tile_statistics) / len(tile_boxes))
        if len(tile_boxes) > 1:
            release_freed_memory()
        if (is_unsolved := np.isnan(coverage)).any():  # around a rectified quadrilateral
            coverage[is_unsolved] = coverage[~is_unsolved].mean()
        np.minimum(coverage, len(model.frames), out=coverage)  # a magnified view counts for more than one
        return Reconstruction(image, coverage, tile_statistics, patches, residual, field_patches)

    def _create_tile(self, model: BurstModel, tile_box: Box) -> Tile:
        """Load the tile that covers `tile_box` onto the device, and run the method's initialization on it."""
        profile = self._layout.tile_profile
        grid = build_tile_grid(model, self._layout.grid_scale, tile_box)
        tile = Tile(model, grid, profile, self._to_device, includes_flow=not profile.defers_local_motion)
        self.config.method.initialize_tile(model, tile)
        return tile
