"""The verdict on a run and the cause that limits its resolution, from measurements on the solved tiles."""

from typing import NamedTuple

import numpy as np

from burstsharp import parallel
from burstsharp.estimation.linear_patch import PatchEstimates, estimate_patch
from burstsharp.estimation.model import BurstModel
from burstsharp.estimation.resolution import NYQUIST_FREQUENCY, Resolution, measure_resolution
from burstsharp.imaging.intensity_scale import MID_GRAY
from burstsharp.pipeline.tile_outputs import Reconstruction
from burstsharp.result import HalfImages, LimitingFactor, Verdict

# All values are tuned, most on benchmarks/resolution_gain.py. Frequencies are in cycles per input pixel.
_MIN_EFFECTIVE_FRAME_COUNT = 1.3
# Errors that the halves share reach up to about these values.
_MIN_DETAIL_GAIN, _MIN_DETAIL_CUTOFF = 1.25, 0.6
_PIXEL_CUTOFF = 1.0  # the first zero of a square pixel's response
_UNLIMITED_CUTOFF_FRACTION = (
    0.8  # of the highest frequency that the scale, the frame count and the pixels allow
)
_MIN_PHASE_SPREAD, _MAX_REPLICA_FRACTION = 0.2, 0.5
_MIN_MATCHED_FRACTION = 0.5  # the mean robust weight
_MAX_SINGLE_FRAME_NOISE_RATIO, _MAX_NOISE_PER_CONTRAST = 1.5, 0.5
# The losses of signal-to-noise power are relative to a sharp, clean camera with these values.
_NOMINAL_BLUR_ATTENUATION, _NOMINAL_NOISE_PER_CONTRAST = 1.4, 0.1
_NOMINAL_REGISTRATION_SIGMA_LR = 0.05
# The RMS coding error per step / sqrt(12). It is under 1, since most coefficients are far under the step.
_CODING_ERROR_FACTOR = 0.5


class Assessment(NamedTuple):
    """The measured fields of `Result`."""

    verdict: Verdict
    resolution_gain: float
    effective_frame_count: float
    limited_by: LimitingFactor
    halves: HalfImages | None


def assess_reconstruction(model: BurstModel, reconstruction: Reconstruction, scale: float) -> Assessment:
    """Measure the resolution on the patches of `reconstruction`, and classify an output of `scale`.

    The verdict is `detail` if the halves agree well beyond the reference's cutoff and Nyquist frequency.
    """
    frame_count = float(reconstruction.coverage.mean())
    is_single_frame = frame_count < _MIN_EFFECTIVE_FRAME_COUNT
    if is_single_frame or not reconstruction.patches:
        verdict: Verdict = "single-frame" if is_single_frame else "denoised"
        return Assessment(verdict, 1.0, frame_count, _explain_missing_frames(model), None)
    patches = parallel.map_parallel(estimate_patch, reconstruction.patches)
    max_frequency = NYQUIST_FREQUENCY * min(scale, patches[0].scale)
    resolution = measure_resolution(patches, max_frequency)
    limited_by = _find_limiting_factor(model, reconstruction, resolution, max_frequency)
    has_detail = resolution.gain >= _MIN_DETAIL_GAIN and resolution.cutoff >= _MIN_DETAIL_CUTOFF
    halves = _convert_halves(model, max(patches, key=lambda patch: float(np.std(patch.reference))))
    return Assessment(
        "detail" if has_detail else "denoised", resolution.gain, frame_count, limited_by, halves
    )


def _explain_missing_frames(model: BurstModel) -> LimitingFactor:
    """Name the cause when no second half has weight: other frames are absent, blurred or different."""
    if len({registered.frame.index for registered in model.frames}) == 1:
        return "no-motion"
    return "blur" if all(frame.has_excessive_blur for frame in model.frames[1:]) else "scene-motion"


def _find_limiting_factor(
    model: BurstModel, reconstruction: Reconstruction, resolution: Resolution, max_frequency: float
) -> LimitingFactor:
    """Name what keeps the cutoff from its bound.

    Missing motion and mismatched frames are tested first. Otherwise it is the largest loss of signal-to-noise
    power against a nominal camera.
    """
    tiles = reconstruction.tile_statistics
    phase_spread = np.average([tile.phase_spread for tile in tiles], weights=[tile.area for tile in tiles])
    contributions = [
        contribution
        for tile in tiles
        for model_index, contribution in tile.contributions.items()
        if not model.frames[model_index].has_excessive_blur
    ]
    visible_area, weighted_area, local_motion_count = np.sum(contributions, 0)
    is_matched = weighted_area >= _MIN_MATCHED_FRACTION * visible_area
    noise_factor, noise_sigma = _find_dominant_noise(model)
    noise_loss = (noise_sigma / (_NOMINAL_NOISE_PER_CONTRAST * resolution.contrast)) ** 2
    if phase_spread < _MIN_PHASE_SPREAD:  # it is weighted, so frames that do not match also leave it low
        return "no-motion" if is_matched else "scene-motion"
    if resolution.replica_fraction > _MAX_REPLICA_FRACTION:
        # The frames move, but are interpolated from one frame: by a codec's prediction, or by an editor.
        return "compression" if noise_factor == "compression" and noise_loss > 1 else "no-motion"
    # A half of n frames resolves sqrt(n) times the Nyquist frequency.
    sampling_bound = NYQUIST_FREQUENCY * np.sqrt(len(model.frames) / 2)
    if resolution.cutoff >= _UNLIMITED_CUTOFF_FRACTION * min(max_frequency, sampling_bound, _PIXEL_CUTOFF):
        return "none"
    if not is_matched or _has_unmodeled_motion(model, resolution.contrast):
        return "scene-motion"
    relative_registration_sigma = model.registration_sigma_lr / _NOMINAL_REGISTRATION_SIGMA_LR
    losses: dict[LimitingFactor, float] = {
        # The PSF includes the pixel, which limits a burst that has no other fault.
        "blur": max(resolution.blur_attenuation / _NOMINAL_BLUR_ATTENUATION, 1),
        noise_factor: noise_loss,
        "scene-motion": local_motion_count / len(contributions) * relative_registration_sigma**2,
    }
    return max(losses, key=losses.__getitem__)


def _has_unmodeled_motion(model: BurstModel, contrast: float) -> bool:
    """Return whether the residual is too large to be noise, given one frame's noise and `contrast`.

    Motion that no displacement field follows, such as ripples, inflates the noise model instead of lowering
    the robust weights. Lossy stills are exempt: their noise is correlated, which one frame does not show.
    """
    factor, residual_sigma = _find_dominant_noise(model)
    single_frame_sigma = float(np.sqrt(model.single_frame_noise.compute_variance(np.array(MID_GRAY))))
    max_sigma = max(_MAX_SINGLE_FRAME_NOISE_RATIO * single_frame_sigma, _MAX_NOISE_PER_CONTRAST * contrast)
    return (
        factor == "noise"
        and (model.metadata.video or not model.metadata.compressed)
        and residual_sigma > max_sigma
    )


def _find_dominant_noise(model: BurstModel) -> tuple[LimitingFactor, float]:
    """Return `compression` or `noise`, and the standard deviation of that error in normalized intensity.

    Predicted frames repeat their coding errors, so the residuals miss them and the quantizer must tell. Lossy
    video that states no quantizer counts as compressed.
    """
    noise_sigma = float(np.sqrt(model.noise.compute_variance(np.array(MID_GRAY))))
    steps = [step for registered in model.frames if (step := registered.frame.quantizer_step)]
    if not steps:
        return "compression" if model.metadata.video and model.metadata.compressed else "noise", noise_sigma
    quantization_sigma = float(np.median(steps) / np.sqrt(12)) / model.intensity_scale.span
    sigma = max(noise_sigma, _CODING_ERROR_FACTOR * quantization_sigma)
    return "compression" if quantization_sigma > noise_sigma else "noise", sigma


def _convert_halves(model: BurstModel, patch: PatchEstimates) -> HalfImages:
    """Convert the half estimates of `patch` to the input's units."""
    first, second = map(model.intensity_scale.denormalize, patch.halves)
    return HalfImages(patch.box, first, second)
