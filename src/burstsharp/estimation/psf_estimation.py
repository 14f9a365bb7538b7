"""Blind estimation of the PSF's width and of the camera's sharpening from the calibration tiles.

A network reads each tile. It is trained on bursts that skip the solver, so a small regression, which is
fitted to solved bursts, then corrects its outputs for what the solver's fit reveals.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from burstsharp import parallel
from burstsharp.arrays import Array, FloatArray, as_float32
from burstsharp.estimation.frame_samples import FrameSamples
from burstsharp.estimation.model import BurstModel
from burstsharp.estimation.psf_observation import (
    SCALE_RANGE,
    PsfObservation,
    WeightedSamples,
    build_psf_observation,
)
from burstsharp.estimation.tile import Tile
from burstsharp.imaging.inference import OnnxModel, get_shipped_model_path
from burstsharp.imaging.psf import BlurGeometry, Psf
from burstsharp.imaging.psf_regression import predict_psf
from burstsharp.imaging.sampling import SampleCoordinates

WINDOW_SIDE_HR = 136
"""The side of the network's input, in grid pixels; chosen."""

_WINDOW_STRIDE_HR = 80  # chosen
_SOFT_MINIMUM_TEMPERATURE, _CONFIDENCE_EXPONENT = 0.045, 3  # tuned
_LOG_CONTRAST_RANGE, _CONTRAST_FACTORS = (-4.5, -3.6), (0.84, 1)  # tuned
_MEAN_WEIGHT_RANGE, _LOW_SCALE_FACTORS, _HIGH_SCALE_FACTOR = (0.77, 0.85), (0.88, 1.05), 0.97  # tuned
_QUANTIZATION_RANGE, _CODEC_FACTORS = (4, 10), (1, 0.9)  # tuned; the first is in noise variances
_MIN_PEAKEDNESS = 1.38  # chosen
# Any less is within the estimate's error. Cameras that store lossless frames seldom sharpen them. Chosen.
_MIN_SHARPENING_AMOUNT, _MIN_LOSSLESS_SHARPENING_AMOUNT = 0.1, 0.35
_MIN_SIDE_HR, _MAX_SIDE_HR = 32, 512  # of an observation: the network's minimum, and a bound on the time


class FitStatistics(NamedTuple):
    """The last inputs of the shipped regression, in its order."""

    registration_sigma_lr: float
    rigid_fraction: float
    mean_robust_weight: float
    relative_noise: float
    """The noise of the frames' mean over that of one frame."""


def estimate_psf(model: BurstModel, tiles: Sequence[Tile]) -> BurstModel:
    """Return the model with an estimated PSF, or unchanged if that is known or cannot be seen."""
    if model.is_psf_known:
        return model
    observations = parallel.map_parallel(partial(observe_psf, model), tiles)
    # Blur changes only the amplitude of a sinusoid, so such an image says nothing about the PSF.
    if max(observation.peakedness for observation in observations) < _MIN_PEAKEDNESS:
        return model
    fit = measure_fit(model, tiles)
    features = extract_psf_features(observations, fit)
    psf = predict_psf(features, _compute_sigma_factor(model, observations, fit))
    min_amount = _MIN_SHARPENING_AMOUNT if model.metadata.compressed else _MIN_LOSSLESS_SHARPENING_AMOUNT
    return model.replace_psf(psf if psf.sharpening_amount > min_amount else Psf("pixel", psf.size))


def _compute_sigma_factor(
    model: BurstModel, observations: Sequence[PsfObservation], fit: FitStatistics
) -> float:
    """Compute the factor from the likeliest sigma to the one with the least expected error.

    Too wide a PSF rings at sharp edges, and too narrow a one softens texture. So a smooth scene with a few
    edges needs a margin. At a low scale the PSF spans so few grid pixels that motion errors pass for it, so
    frames that disagree need one too. A coarse quantizer blurs texture more than edges, which would ring.
    """
    log_contrast = np.mean([observation.mean_log_contrast for observation in observations])
    # In lossy stills, low weights come mostly from denoising and shake, and not from motion errors.
    is_lossy_still = model.metadata.compressed and not model.metadata.video
    low_scale_factor = np.interp(
        1 if is_lossy_still else fit.mean_robust_weight, _MEAN_WEIGHT_RANGE, _LOW_SCALE_FACTORS
    )
    return float(
        np.interp(log_contrast, _LOG_CONTRAST_RANGE, _CONTRAST_FACTORS)
        * np.interp(model.quantization_variance * model.metadata.video, _QUANTIZATION_RANGE, _CODEC_FACTORS)
        * np.interp(observations[0].scale, SCALE_RANGE, (low_scale_factor, _HIGH_SCALE_FACTOR))
    )


def observe_psf(model: BurstModel, tile: Tile) -> PsfObservation:
    """Build the network's input from the middle of a tile, with the frames that share the commonest blur.

    Frames with a modeled motion blur are used only if all have one.
    """
    tile.update_coordinates(model)
    groups: dict[BlurGeometry, list[FrameSamples]] = {}
    for samples in tile.frame_samples:
        groups.setdefault(samples.get_frame(model).blur_geometry, []).append(samples)
    geometry = max(groups, key=lambda key: (not any(key.motion_blur_vector), len(groups[key])))
    # The observation has its own grid, on which the frames' pixels are square.
    pixel_size_hr = tile.grid.scale * np.array(geometry.pixel_size)
    scale = float(np.clip(pixel_size_hr.min(), *SCALE_RANGE))
    zoom = scale / pixel_size_hr
    full_size = np.array(tile.grid.shape[::-1]) * zoom
    size = np.clip(full_size, _MIN_SIDE_HR, _MAX_SIDE_HR).astype(int)
    shift = (0.5 * zoom - 0.5 - (full_size - size) // 2).astype(np.float32)
    frames = []
    for samples in groups[geometry]:
        frame, (x, y, color_indices) = samples.get_frame(model), samples.coordinates
        coordinates = SampleCoordinates(
            x * np.float32(zoom[0]) + shift[0], y * np.float32(zoom[1]) + shift[1], color_indices
        )
        # Too wide a PSF has lowered the robust weights on the very edges that would refute it.
        weight = samples.base_weight * np.sqrt(samples.robust_weight)
        values = (samples.values - np.float32(frame.offset)) / np.float32(frame.gain)
        frames.append(WeightedSamples(coordinates, values, as_float32(weight)))
    return build_psf_observation(frames, (size[1], size[0]), scale, model.metadata, model.is_mosaic)


def extract_psf_features(observations: Sequence[PsfObservation], fit: FitStatistics) -> Array:
    """Compute the regression's input: the result of `pool_estimates`, then `fit`."""
    estimates = parallel.map_parallel(estimate_windows, observations)
    return np.asarray(np.r_[pool_estimates(np.concatenate(estimates)), fit])


def estimate_windows(observation: PsfObservation) -> FloatArray:
    """Run the network on overlapping windows of the size that it was trained on, giving (windows, 3)."""
    sides = [min(side, WINDOW_SIDE_HR) for side in observation.planes.shape[1:]]
    tops, lefts = (
        np.linspace(0, length - side, 1 + round((length - side) / _WINDOW_STRIDE_HR)).astype(int)
        for length, side in zip(observation.planes.shape[1:], sides, strict=True)
    )
    windows = np.stack(
        [
            observation.planes[:, top : top + sides[0], left : left + sides[1]]
            for top in tops
            for left in lefts
        ]
    )
    network = OnnxModel(get_shipped_model_path("psf"), "psf")
    return network(planes=windows, settings=np.tile(observation.settings, (len(windows), 1)))[0]


def pool_estimates(estimates: Array) -> Array:
    """Pool the network's outputs for several windows, with a soft minimum over log(sigma).

    Soft content can only widen an estimate, so the sharpest of the confident windows decide. The result is
    -t log(weighted mean of exp(-log(sigma) / t)), then the other two outputs under those terms' weights.
    """
    log_sigmas, confidences = estimates[:, 0].astype(float), np.exp(-_CONFIDENCE_EXPONENT * estimates[:, 2])
    terms = confidences * np.exp(-log_sigmas / _SOFT_MINIMUM_TEMPERATURE)
    log_sigma = -_SOFT_MINIMUM_TEMPERATURE * np.log(terms.sum() / confidences.sum())
    return np.asarray(np.r_[log_sigma, np.average(estimates[:, 1:], 0, terms)])


def measure_fit(model: BurstModel, tiles: Sequence[Tile]) -> FitStatistics:
    """Measure how well the frames fit the solver's estimate on `tiles`."""
    weights = [samples.robust_weight.mean() for tile in tiles for samples in tile.frame_samples]
    return FitStatistics(
        registration_sigma_lr=model.registration_sigma_lr,
        rigid_fraction=float(np.mean([tile.rigid_fraction for tile in tiles])),
        mean_robust_weight=float(np.mean(weights)),
        relative_noise=len(model.frames) ** -0.5,
    )
