"""Removal of the fine detail that the early and the late half of a burst do not both show.

Deconvolution turns noise into a maze-like pattern in flat areas. Errors of the model, such as a face that
turns while its sub-pixel phase drifts, come back as speckle and stripes. Those errors change slowly, so
interleaved halves share them. The halves are therefore split in time, unlike those of `half_sets`.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from burstsharp import parallel
from burstsharp.arrays import FloatArray, as_float32
from burstsharp.estimation.half_sets import HalfSets, build_half_data_terms
from burstsharp.estimation.image_estimation import (
    compute_average,
    compute_average_weight,
    compute_prior_weight_map,
    scale_iteration_count,
)
from burstsharp.estimation.model import BurstModel
from burstsharp.estimation.tile import Tile
from burstsharp.imaging.data_term import DataTerm
from burstsharp.imaging.filters import blur_gaussian, compute_block_means, dilate_square, resize_bilinear
from burstsharp.optimization.nu_method import solve_map

# All values are tuned.
_HALF_ITERATION_COUNT = 4  # so few that the solve is nearly linear: a prior would draw both halves alike
_DENSITY_SIGMA_LR, _GAP_RADIUS_LR = 0.7, 2.0
_MAX_BAND_SIGMA_LR = 2.1
_WINDOW_SIGMA_LR = 1.5  # of a band's energy; a wider window would retain noise around stars
_SIGNIFICANT_ENERGY_RATIO = 1.7  # of the halves' mean to its error; it is 1 on average for pure noise
_REPRODUCED_ENERGY_FACTOR = 2  # the final estimate has more contrast than the halves
_INHERITED_ENERGY_FRACTION = 0.6  # of the next coarser band's energy; a sharp edge has about this much
_MIN_TRUSTED_FRACTION = 0.85  # of a band's energy on the tile, which must pass for the rest to be kept whole
_PIXEL_PERIOD_BAND_SIGMA_LR, _PIXEL_PERIOD_NOISE_FACTOR = 0.35, 0.12
_CHANGE_SIGMA_LR = 1.0
_EPSILON = 1e-20


class _Band(NamedTuple):
    """One octave of a Laplacian stack. Energies are local means of the squared norm, on blocks of pixels."""

    sigma_hr: float
    """Of the Gaussian that removes this band and all finer ones."""
    planes: FloatArray
    """The band of the final estimate, (channels, height, width)."""
    energy: FloatArray
    reproduced_energy: FloatArray
    """How much of `energy` the halves support. It may exceed `energy`."""


def remove_unreproduced_detail(model: BurstModel, tile: Tile) -> None:
    """Shrink each band of the estimate, locally, to the energy that both halves of the burst support.

    From coarse to fine, kept = min(energy, reproduced energy + 0.6 * the coarser band's kept). The second
    term retains edges that the prior sharpened. The band is multiplied by the square of kept / energy.
    It is shrunk further if that ratio is under 0.85 for the whole tile, since parts then pass by chance.
    The coarsest band and the local mean are unchanged, and the halves cannot differ where only one of them
    has samples. The sample coordinates must be current.

    Mosaics are left unchanged: half of such a burst has too few samples of a color to confirm fine detail.
    """
    if model.is_mosaic:
        return
    data_terms = build_half_data_terms(model, tile, _split_in_time(model), compute_average_weight)
    if data_terms is None:
        return
    coarsest, *bands = reversed(list(_measure_bands(model, tile, *_compare_halves(model, tile, data_terms))))
    estimate, kept_energy = tile.estimate.copy(), np.minimum(coarsest.reproduced_energy, coarsest.energy)
    for band in bands:
        kept_energy = np.minimum(
            band.reproduced_energy + _INHERITED_ENERGY_FRACTION * kept_energy, band.energy
        )
        tile_fraction = float((kept_energy.sum() + _EPSILON) / (band.energy.sum() + _EPSILON))
        tile_gain = min(tile_fraction / _MIN_TRUSTED_FRACTION, 1)
        gain = np.square(tile_gain * (kept_energy + _EPSILON) / (band.energy + _EPSILON))
        removed = resize_bilinear(1 - gain, tile.grid.shape) * band.planes
        # Under a varying gain a band's local mean is not 0, so it is restored to conserve flux.
        estimate -= removed - _blur_planes(removed, 2 * band.sigma_hr)
    tile.estimate = estimate


def _split_in_time(model: BurstModel) -> HalfSets:
    """Partition the frames into the earlier and the later half, the reference's first."""
    order = sorted(range(len(model.frames)), key=lambda index: model.frames[index].frame.index)
    early, late = frozenset(order[: len(order) // 2]), frozenset(order[len(order) // 2 :])
    first, second = (early, late) if 0 in early else (late, early)
    return HalfSets(first, second, shares_codec_errors=model.metadata.compressed)


def _compare_halves(
    model: BurstModel, tile: Tile, data_terms: tuple[DataTerm, DataTerm]
) -> tuple[FloatArray, FloatArray]:
    """Solve each half on its own, and return their mean and a realization of that mean's error.

    With f the local share of half a in the sample weight, the mean is f a + (1 - f) b, and
    sqrt(f (1 - f)) (a - b) has the variance of its error. Both are (channels, height, width).
    """
    prior, weight_map = (
        replace(model.prior, strength=model.prior.strength / 2),
        compute_prior_weight_map(model, tile),
    )
    iteration_count = scale_iteration_count(model, tile, _HALF_ITERATION_COUNT)
    first, second = parallel.map_parallel(
        lambda term: solve_map(term, prior, weight_map, compute_average(model, tile, term), iteration_count),
        data_terms,
    )
    first_density, second_density = (
        blur_gaussian(
            np.stack([equations.density.sum(0) for equations, _ in data_term.groups]).sum(0),
            _DENSITY_SIGMA_LR * tile.grid.scale,
        )
        for data_term in data_terms
    )
    fraction, difference = first_density / (first_density + second_density + _EPSILON), first - second
    # A half interpolates across a small object on which it has no weight, and is wrong around it too.
    balance = -dilate_square(as_float32(fraction * (fraction - 1)), round(_GAP_RADIUS_LR * tile.grid.scale))
    return second + fraction * difference, np.sqrt(balance) * difference


def _measure_bands(model: BurstModel, tile: Tile, mean: FloatArray, error: FloatArray) -> Iterator[_Band]:
    """Yield the octaves of the tile's estimate, finest first, with the energy that the halves reproduce.

    With S and N the band's energies in `mean` and `error`, E that in the estimate and k = 1.7, the reproduced
    energy is 2 X + E min(X / (k N), 1), where X = max(S - k N, 0). So a band with S >= 2 k N is kept whole.
    In the bands that hold a period of one input pixel, N includes `_estimate_pixel_period_error`, except
    for linear frames, whose real detail often lies below their noise.
    """
    scale, images = tile.grid.scale, [tile.estimate, mean, error]
    block_size = 2 ** int(np.log2(scale))  # at most an input pixel, and a divisor of the grid's sides
    window_sigma = _WINDOW_SIGMA_LR * scale / block_size
    sigmas_hr = [2.0**octave for octave in range(int(np.log2(_MAX_BAND_SIGMA_LR * scale)) + 1)]
    for previous_sigma_hr, sigma_hr in pairwise([0.0, *sigmas_hr]):
        blurred = [_blur_planes(image, (sigma_hr**2 - previous_sigma_hr**2) ** 0.5) for image in images]
        bands = [image - lowpass for image, lowpass in zip(images, blurred, strict=True)]
        energy, mean_energy, error_energy = (
            blur_gaussian(compute_block_means(np.square(band).sum(0), block_size), window_sigma)
            for band in bands
        )
        if sigma_hr <= _PIXEL_PERIOD_BAND_SIGMA_LR * scale and not model.metadata.linear:
            error_energy += _estimate_pixel_period_error(model, tile, mean, error, block_size)
        threshold = _SIGNIFICANT_ENERGY_RATIO * error_energy + _EPSILON
        excess = np.maximum(mean_energy - threshold, 0)
        reproduced_energy = _REPRODUCED_ENERGY_FACTOR * excess + energy * np.minimum(excess / threshold, 1)
        yield _Band(sigma_hr, bands[0], energy, reproduced_energy)
        images = blurred


def _estimate_pixel_period_error(
    model: BurstModel, tile: Tile, mean: FloatArray, error: FloatArray, block_size: int
) -> FloatArray:
    """Estimate the energy, on blocks, of false patterns that both halves share and whose period is a pixel.

    Such a pattern adds a constant to each frame, which depends on the frame's phase. It therefore absorbs
    errors of the frames' offsets, which grow with the noise, and slow changes of the scene, which appear as
    a coarse difference between the halves.
    """
    blocks_per_pixel = tile.grid.scale / block_size
    noise_variance = np.reciprocal(model.noise.compute_precision(compute_block_means(mean[0], block_size)))
    change = blur_gaussian(compute_block_means(error[0], block_size), _CHANGE_SIGMA_LR * blocks_per_pixel)
    change_energy = blur_gaussian(np.square(change), _WINDOW_SIGMA_LR * blocks_per_pixel)
    return as_float32(_PIXEL_PERIOD_NOISE_FACTOR * noise_variance + change_energy)


def _blur_planes(planes: FloatArray, sigma_hr: float) -> FloatArray:
    """Blur each plane of (channels, height, width) by a Gaussian."""
    return np.stack(parallel.map_parallel(lambda plane: blur_gaussian(plane, sigma_hr), planes))
