"""The drizzled image of a tile, with its weights and its variance."""

from typing import NamedTuple

import numpy as np

from burstsharp.arrays import Array, FloatArray, as_float32
from burstsharp.estimation.aligned_images import match_exposure
from burstsharp.estimation.model import BurstModel
from burstsharp.estimation.tile import Tile
from burstsharp.imaging.color import apply_color_matrix
from burstsharp.imaging.drops import DropSums
from burstsharp.imaging.filters import dilate_square, sample_bilinear

_FILL_DROP_SIZE = 3.0  # sample spacings; every 3x3 block of a Bayer or X-Trans mosaic has all colors


class DrizzledTile(NamedTuple):
    """Planes in the recorded channels, each (channels, height, width)."""

    image: FloatArray
    """The surface brightness, in normalized intensity."""
    weights: FloatArray
    """The weighted count of samples per pixel of the reference. It is 0 where `image` was filled in."""
    variance: FloatArray
    """Of `image`, from the model's noise. It is infinite where no frame has a sample nearby."""


def drizzle_tile(model: BurstModel, tile: Tile, pixfrac: float) -> DrizzledTile:
    """Compute image = sum(a y) / sum(a), and its variance sum(a^2 var(y)) / sum(a)^2, on the tile's grid.

    y is a sample at the reference's exposure. a is the fraction of its drop in the grid pixel, times its base
    weight, robust weight and gain, none of which depends on the signal. A drop's side is `pixfrac` of its
    pixel's. A grid pixel that no drop reaches gets the same mean with drops of 3 pixels, or else the tile's
    median. The coordinates must be current.
    """
    pixel_size = np.divide(model.metadata.pixel_size, model.reference.frame.pitch)
    sums = _sum_drops(model, tile, *(pixfrac * pixel_size).tolist())
    pixel_area_hr = tile.grid.scale**2 * float(np.prod(model.metadata.pixel_size))
    weights, is_empty = as_float32(sums.weight * pixel_area_hr), sums.weight == 0
    halo = int(_FILL_DROP_SIZE * tile.grid.scale)
    if is_empty[:, halo:-halo, halo:-halo].any():
        fill_sums = _sum_drops(model, tile, _FILL_DROP_SIZE, _FILL_DROP_SIZE, is_empty.any(0))
        sums = DropSums(*np.where(is_empty, fill_sums, sums))
    with np.errstate(divide="ignore", invalid="ignore"):
        image, variance = sums.weighted_value / sums.weight, sums.weighted_variance / np.square(sums.weight)
    for plane, has_weight in zip(image, sums.weight > 0, strict=True):
        plane[~has_weight] = np.median(plane[has_weight]) if has_weight.any() else 0
    return DrizzledTile(image, weights, np.nan_to_num(variance, nan=np.inf, posinf=np.inf))


def set_drizzled_estimate(model: BurstModel, tile: Tile, pixfrac: float) -> None:
    """Set the tile's estimate to the image of `drizzle_tile`."""
    image = drizzle_tile(model, tile, pixfrac).image
    tile.estimate = apply_color_matrix(np.linalg.inv(tile.color_matrix), image)


def _sum_drops(
    model: BurstModel, tile: Tile, drop_width: float, drop_height: float, required_mask: Array | None = None
) -> DropSums:
    """Accumulate all frames' drops of this size, in stored pixels.

    With `required_mask`, (height, width), samples too far from it to matter are skipped.
    """
    sums = DropSums.allocate(model.metadata.channels, tile.grid.shape)
    if required_mask is not None:
        radius_hr = _FILL_DROP_SIZE * tile.grid.scale * max(model.reference.frame.pitch)
        required_mask = dilate_square(as_float32(required_mask), round(radius_hr))
    for samples in tile.frame_samples:
        gain = np.float32(samples.get_frame(model).gain)
        weight = samples.base_weight * samples.robust_weight * gain
        if required_mask is not None:
            weight *= sample_bilinear(required_mask, *samples.coordinates[:2]) > 0
        sums.accumulate(
            samples.coordinates,
            tile.grid.from_reference @ samples.get_to_reference(model),
            (drop_width, drop_height),
            match_exposure(model, samples),
            model.noise.compute_variance(samples.values) / np.square(gain),
            weight,
        )
    return sums
