"""`--save-weights` and `--save-variance`: the maps that accompany an image."""

from dataclasses import dataclass, replace
from math import ceil

import numpy as np

from burstsharp import parallel
from burstsharp.arrays import FloatArray, as_float32
from burstsharp.estimation.drizzling import drizzle_tile
from burstsharp.estimation.model import BurstModel
from burstsharp.estimation.outlier_rejection import reject_outliers
from burstsharp.estimation.photometric_calibration import calibrate_noise
from burstsharp.estimation.tile import Tile
from burstsharp.geometry import Box
from burstsharp.imaging.filters import blur_gaussian, resize_bilinear
from burstsharp.imaging.intensity_scale import SATURATION_FRACTION
from burstsharp.imaging.noise import NoiseModel
from burstsharp.pipeline.config import RunConfig
from burstsharp.pipeline.frame_conversion import FrameConversion
from burstsharp.pipeline.progress import Progress, log_duration, scale_progress
from burstsharp.pipeline.reconstruction import reconstruct_region
from burstsharp.pipeline.tiling import build_tile_grid, compute_output_size, select_calibration_boxes
from burstsharp.registration.registered_frame import RegisteredFrame
from burstsharp.result import Result

# All values are chosen.
_REALIZATION_COUNT = 8
_PERTURBATION = 0.5  # of the noise's sigma; it adds little to the noise, so a denoiser acts as before
_SMOOTHING_SIGMA_LR = 0.8  # steadies a variance from so few realizations
_CORRELATED_NOISE_NOTE = "The variance assumes independent noise in each pixel, which compression breaks."


@dataclass(frozen=True)
class SolvedRun:
    """What the maps are derived from."""

    initial_model: BurstModel
    """Before calibration."""
    model: BurstModel
    config: RunConfig
    """With the scale that was solved."""
    conversion: FrameConversion


def add_uncertainty_maps(result: Result, run: SolvedRun, progress: Progress) -> Result:
    """Return `result` with the weights and the variance that the run's configuration asks for.

    Drizzle has both in closed form, unless its image is resampled or its colors are mixed afterwards.
    Otherwise the weights are the coverage, and the variance comes from repeating the solve on perturbed
    frames.
    """
    stacking, weights, variance = run.config.stacking, None, None
    if not (stacking.saves_weights or stacking.saves_variance):
        return result
    # The closed forms hold for the solver's grid and channels, and count frames only if none were stacked.
    is_converted = run.conversion.coordinates or run.conversion.gray_channel_count or stacking.keep_fraction
    if stacking.pixfrac is not None and not is_converted:
        with log_duration("compute_drizzle_maps"):
            weights, variance = _compute_drizzle_maps(run.model, run.config, stacking.pixfrac)
    if weights is None:
        weights = resize_bilinear(result.coverage, result.image.shape)
    if variance is None and stacking.saves_variance:
        with log_duration("propagate_noise"):
            variance = _propagate_noise(result, run, progress)
    has_note = stacking.saves_variance and result.metadata.compressed
    return replace(
        result,
        weights=weights if stacking.saves_weights else None,
        variance=variance.reshape(result.image.shape)
        if variance is not None and stacking.saves_variance
        else None,
        notes=(*result.notes, _CORRELATED_NOISE_NOTE) if has_note else result.notes,
    )


def _compute_drizzle_maps(
    model: BurstModel, config: RunConfig, pixfrac: float
) -> tuple[FloatArray, FloatArray]:
    """Drizzle the region again, and return its weights and its variance, (height, width, channels).

    Only a mosaic's weights differ between the channels, so any others are (height, width).
    """
    output_box = Box(0, 0, *compute_output_size(model.region, config.scale))
    side = min(
        config.tiling.max_tile_side,
        config.scale * (config.tiling.max_tile_samples / len(model.frames)) ** 0.5,
    )
    weights, variance = np.empty(
        (2, output_box.height, output_box.width, model.metadata.channels), np.float32
    )

    def write_tile_maps(box: Box) -> None:
        tile = Tile(model, build_tile_grid(model, config.scale, box), includes_flow=False)
        reject_outliers(model, tile)
        _, *maps = drizzle_tile(model, tile, pixfrac)
        for output, planes in zip((weights, variance), maps, strict=True):
            output[box.slices] = np.moveaxis(planes, 0, 2)[box.relative_to(tile.grid.window).slices]

    parallel.map_parallel(
        write_tile_maps, output_box.split(*(ceil(length / side) for length in output_box[2:]))
    )
    variance *= model.intensity_scale.span**2
    return weights if model.is_mosaic else weights[..., 0], variance


def _propagate_noise(result: Result, run: SolvedRun, progress: Progress) -> FloatArray:
    """Estimate the variance as that of f(y + e n) / e over draws of noise n.

    f is the calibration and the reconstruction, and the conversion to the output.
    """
    noise, image = _measure_noise(run.model, run.config), np.atleast_3d(result.image)
    total, squared_total = np.zeros_like(image), np.zeros_like(image)
    for index in range(_REALIZATION_COUNT):
        rng = np.random.default_rng(index)
        frames = tuple(_perturb_frame(run.model, frame, noise, rng) for frame in run.initial_model.frames)
        _, reconstruction = reconstruct_region(
            replace(run.initial_model, frames=frames),
            run.config,
            scale_progress(
                progress, index / _REALIZATION_COUNT, (index + 1) / _REALIZATION_COUNT, "Propagating noise"
            ),
        )
        perturbed = run.conversion.restore_image(
            reconstruction.image, run.model.region, run.config.scale, result.region, result.scale
        )
        total += perturbed - image
        squared_total += np.square(perturbed - image)
    variance = np.maximum(squared_total - np.square(total) / _REALIZATION_COUNT, 0)
    variance /= (_REALIZATION_COUNT - 1) * _PERTURBATION**2
    return blur_gaussian(variance, _SMOOTHING_SIGMA_LR * result.scale)


def _measure_noise(model: BurstModel, config: RunConfig) -> NoiseModel:
    """Measure the noise by the scatter between the frames. The solver's own model includes its misfit."""
    boxes = [model.region.relative_to(model.region)]
    if model.region.area > (max_pixels := config.tiling.max_untiled_samples / len(model.frames)):
        boxes = select_calibration_boxes(model, boxes[0], max_pixels)

    def create_tile(box: Box) -> Tile:
        tile = Tile(model, build_tile_grid(model, 1.0, box), includes_flow=False)
        reject_outliers(model, tile)
        return tile

    return calibrate_noise(model, parallel.map_parallel(create_tile, boxes)).noise


def _perturb_frame(
    model: BurstModel, registered: RegisteredFrame, noise: NoiseModel, rng: np.random.Generator
) -> RegisteredFrame:
    """Return the frame with a fraction of `noise` added to each of its unsaturated samples."""
    frame, intensity_scale = registered.frame, model.intensity_scale
    values = frame.get_values()
    sigma = (
        _PERTURBATION
        * intensity_scale.span
        * np.sqrt(noise.compute_variance(intensity_scale.normalize(values)))
    )
    if frame.can_saturate:
        sigma *= values < SATURATION_FRACTION
    pixels = as_float32(values + sigma * rng.standard_normal(values.shape, np.float32))
    return replace(registered, frame=replace(frame, pixels=pixels, black=0.0, white=1.0))
