"""The scale on which a run is solved, and the division of its output into tiles."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil

import numpy as np

from burstsharp.estimation.model import BurstModel
from burstsharp.estimation.profile import FAST_PROFILE, SolverProfile
from burstsharp.geometry import Box
from burstsharp.pipeline.config import RunConfig
from burstsharp.pipeline.native_coordinates import NativeCoordinates
from burstsharp.pipeline.tiling import (
    compute_output_size,
)

_MIN_TILE_SIDE_IN_BLEND_RADII = 6  # so that the ramps of opposite sides never meet


@dataclass(frozen=True)
class Layout:
    """How the output of a run is divided and solved."""

    grid_scale: float
    """The scale that is solved, which is resized if it differs from the requested one."""
    output_box: Box
    """The whole region, in grid pixels."""
    samples_per_pixel: float
    calibration_pixels: float
    is_single_tile: bool
    tile_profile: SolverProfile
    blend_radius: int
    """Half the overlap of neighboring tiles, in grid pixels."""


def plan_layout(model: BurstModel, config: RunConfig, is_interactive: bool) -> Layout:
    """Derive the grid scale, the calibration budget and the tiles' profile from the limits of `config`."""
    method, tiling = config.method, config.tiling
    pixel_sizes = [frame.blur_geometry.pixel_size for frame in model.frames]
    typical_pixel_size = min(1, float(np.median([min(size) for size in pixel_sizes])))
    grid_scale = float(np.clip(config.scale, method.min_scale, method.max_scale / typical_pixel_size))
    output_box = Box(0, 0, *compute_output_size(model.region, grid_scale))
    samples_per_pixel = float(sum(1 / np.prod(size) for size in pixel_sizes)) / grid_scale**2
    is_fast = method.allows_fast_profile and (
        is_interactive or output_box.area > tiling.max_full_profile_pixels
    )
    return Layout(
        grid_scale=grid_scale,
        output_box=output_box,
        samples_per_pixel=samples_per_pixel,
        calibration_pixels=min(
            tiling.max_calibration_pixels, tiling.max_calibration_samples / samples_per_pixel
        ),
        is_single_tile=output_box.area
        <= min(method.max_tile_pixels, tiling.max_untiled_samples / samples_per_pixel),
        tile_profile=FAST_PROFILE if is_fast else method.profile,
        blend_radius=ceil(tiling.blend_radius_lr * grid_scale),
    )


def convert_config(config: RunConfig, model: BurstModel, coordinates: NativeCoordinates | None) -> RunConfig:
    """Return `config` for a model in `coordinates`, with the scale per native pixel that the method solves.

    The image is then resampled only once, by `FrameConversion.restore_image`.
    """
    if coordinates is None:
        return config
    requested = replace(config, scale=config.scale * float(coordinates.pitch.max()))
    return replace(config, scale=plan_layout(model, requested, is_interactive=False).grid_scale)


def split_into_tiles(
    layout: Layout, config: RunConfig, output_box: Box, min_counts: Sequence[int] = (1, 1)
) -> list[Box]:
    """Cover `output_box` with overlapping boxes within the method's and the device's memory limits.

    There are at least `min_counts` (columns, rows), as far as the overlap allows.
    """
    tiling, device, samples_per_pixel = config.tiling, config.device, layout.samples_per_pixel
    if device:  # each operation has a fixed cost there, so tiles are as large as they can be
        bytes_per_pixel = tiling.device_bytes_per_pixel + tiling.device_bytes_per_sample * samples_per_pixel
        side = min(tiling.max_device_tile_side, int(np.sqrt(device.tile_bytes / bytes_per_pixel)))
    else:
        max_pixels = min(config.method.max_tile_pixels, tiling.max_tile_samples / samples_per_pixel)
        side = min(tiling.max_tile_side, int(np.sqrt(max_pixels)))
    min_side = _MIN_TILE_SIDE_IN_BLEND_RADII * layout.blend_radius
    column_count, row_count = (
        max(ceil(length / max(side, min_side)), min(min_count, ceil(length / min_side)))
        for length, min_count in zip(output_box[2:], min_counts, strict=True)
    )
    cores = output_box.split(column_count, row_count)
    return [core.pad(layout.blend_radius).intersect(output_box) for core in cores]
