"""Rejection of the samples that the median of the frames contradicts: cosmic rays, trails and hot pixels.

Clipping at a multiple of the noise would cut the peaks of undersampled stars, and so lose their flux. The
test on single samples therefore tolerates much near any structure. The test on local flux then covers that
structure, since neither the sub-pixel phase nor the seeing changes a star's flux.
"""

import numpy as np

from burstsharp.arrays import FloatArray, as_float32
from burstsharp.estimation.aligned_images import (
    SMOOTH_SIGMA_LR,
    SMOOTH_STRIDE_LR,
    align_frames,
    get_coarse_coordinates,
    match_exposure,
)
from burstsharp.estimation.model import BurstModel
from burstsharp.estimation.tile import Tile
from burstsharp.geometry import transform_points
from burstsharp.imaging.filters import blur_gaussian, dilate_square, sample_bilinear
from burstsharp.imaging.sampling import predict_samples
from burstsharp.imaging.statistics import MAD_TO_SIGMA, compute_finite_median

_MIN_FRAME_COUNT = 3  # that see a point; fewer have no majority
_LARGE_VALUE = 1e20  # beyond any intensity, and safe to add in float32
# The other values are chosen.
_Z_SCORE = 5
# Of the median's kernel. The second bridges the gaps of a mosaic or a field.
_SIGMA_LR, _SPARSE_SIGMA_LR = 0.5, 1.1
# A point source's sample exceeds the median by up to this multiple of the median's height over its neighbors.
_HEIGHT_FACTOR, _SPARSE_HEIGHT_FACTOR = 6, 15
_NOISE_HEIGHT_FACTOR = 1.5  # the height that noise alone gives the median, in standard errors of the mean
_MIN_HOT_FRACTION = 0.2  # of the frames
_FLUX_RANGE_FACTOR = 0.5  # divided by the frame count, since the spread of few frames is unreliable


def reject_outliers(model: BurstModel, tile: Tile) -> None:
    """Set the robust weight of each sample to 0 if it is an outlier, and to 1 otherwise.

    With `--merge reference`, the reference keeps all its samples.
    """
    tile.update_coordinates(model)
    for samples in tile.frame_samples:
        samples.robust_weight = np.ones_like(samples.base_weight)
    if len(tile.frame_samples) < _MIN_FRAME_COUNT:
        return
    _reject_single_samples(model, tile)
    _reject_hot_pixels(tile)
    _reject_local_flux(model, tile)
    if model.merge == "reference":
        tile.reference.robust_weight[:] = 1


def _reject_single_samples(model: BurstModel, tile: Tile) -> None:
    """Reject a sample over median + 5 sigma + 6 * (median - local minimum), or likewise under the median."""
    is_sparse = model.is_mosaic or model.reference.frame.pitch != model.metadata.pixel_size
    images = align_frames(model, tile, _SPARSE_SIGMA_LR if is_sparse else _SIGMA_LR).images
    median, count = compute_finite_median(images, 0), np.isfinite(images).sum(0, np.float32)
    noise_height = _NOISE_HEIGHT_FACTOR * np.sqrt(model.noise.compute_variance(median) / np.maximum(count, 1))
    factor = _SPARSE_HEIGHT_FACTOR if is_sparse else _HEIGHT_FACTOR
    minimum, maximum = _compute_local_extrema(median)
    # No sample is an outlier next to a point that too few frames see.
    bounds = [
        np.where(
            count < _MIN_FRAME_COUNT,
            np.float32(sign * _LARGE_VALUE),
            median + sign * factor * np.maximum(height - noise_height, 0),
        )
        for sign, height in ((-1, maximum - median), (1, median - minimum))
    ]
    planes = np.nan_to_num(median), *bounds
    for samples in tile.frame_samples:
        frame, coordinates = samples.get_frame(model), get_coarse_coordinates(samples)
        expected, low, high = (
            predict_samples(plane, coordinates, samples.values.shape[2]).value for plane in planes
        )
        margin = (
            _Z_SCORE
            / frame.gain
            * np.sqrt(model.noise.compute_variance(frame.gain * expected + frame.offset))
        )
        values = match_exposure(model, samples)
        samples.robust_weight[((values < low - margin) | (values > high + margin)).any(2)] = 0


def _reject_hot_pixels(tile: Tile) -> None:
    """Reject in all frames each sensor pixel that is an outlier in many, since a star hides it in others."""
    positions = []
    for samples in tile.frame_samples:
        rows, columns = np.nonzero(samples.robust_weight == 0)
        positions.append(transform_points(samples.to_display, np.column_stack([columns, rows])).round(2))
    outliers, counts = np.unique(np.concatenate(positions), axis=0, return_counts=True)
    hot_pixels = outliers[counts >= max(_MIN_FRAME_COUNT, _MIN_HOT_FRACTION * len(positions))]
    for samples in tile.frame_samples:
        pixels = transform_points(np.linalg.inv(samples.to_display), hot_pixels).round(1)
        is_sampled = ((pixels % 1 == 0) & (pixels >= 0) & (pixels < samples.shape[::-1])).all(1)
        samples.robust_weight[*pixels[is_sampled].astype(int).T[::-1]] = 0


def _reject_local_flux(model: BurstModel, tile: Tile) -> None:
    """Reject where a frame's smoothed image leaves the median of all by more than their spread explains.

    This finds faint trails, the borders of bright ones, and cosmic rays on stars. It rejects an area that
    holds the whole star, which keeps the flux of the remaining frames unbiased.
    """
    images, density, _ = align_frames(model, tile, SMOOTH_SIGMA_LR, SMOOTH_STRIDE_LR)
    median = compute_finite_median(images, 0)
    errors = np.abs(images - median)
    spread = MAD_TO_SIGMA * np.nan_to_num(compute_finite_median(errors, 0))
    # The maximum with the local mean steadies an estimate from few frames.
    spread = np.maximum(spread, np.stack([blur_gaussian(plane, 1) for plane in spread]))
    count = np.isfinite(images).sum(0, np.float32)
    minimum, maximum = _compute_local_extrema(median)
    tolerance = _FLUX_RANGE_FACTOR * (maximum - minimum) / np.maximum(count, 1)
    for samples, error, frame_density in zip(tile.frame_samples, errors, density, strict=True):
        frame = samples.get_frame(model)
        sample_count = 4 * np.pi * SMOOTH_SIGMA_LR**2 * frame_density + 1e-6  # effective, under a Gaussian
        variance = model.noise.compute_variance(frame.gain * median + frame.offset) / frame.gain**2
        limit = np.hypot(_Z_SCORE * np.maximum(np.sqrt(variance / sample_count), spread), tolerance)
        if (is_outlier := ((error > limit) & (count >= _MIN_FRAME_COUNT)).any(0)).any():
            x, y = (as_float32(axis / SMOOTH_STRIDE_LR) for axis in get_coarse_coordinates(samples)[:2])
            mask = dilate_square(as_float32(is_outlier), 1)
            samples.robust_weight *= sample_bilinear(mask, x, y) < 0.5


def _compute_local_extrema(planes: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Compute the minimum and the maximum of each 3x3 neighborhood of `planes`, ignoring NaN."""
    negative_minimum, maximum = (
        np.stack([dilate_square(plane, 1) for plane in np.nan_to_num(signed, nan=-_LARGE_VALUE)])
        for signed in (-planes, planes)
    )
    return -negative_minimum, maximum
