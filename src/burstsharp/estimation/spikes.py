"""Single-pixel spikes in the reference, such as cosmic rays, which the other frames outvote."""

import numpy as np

from burstsharp.arrays import FloatArray, as_float32
from burstsharp.estimation.model import BurstModel
from burstsharp.estimation.tile import Tile
from burstsharp.imaging.filters import blur_gaussian
from burstsharp.imaging.preview import average_channels
from burstsharp.imaging.sampling import Prediction
from burstsharp.imaging.splatting import WeightedSums

# All values are tuned.
_MIN_FRAME_COUNT = 3
_NOISE_Z_SCORE, _CONTRAST_Z_SCORE = 6, 3
_WINDOW_SIGMA_LR = 1.0
# The weighted squared residual around a spike: at most this fraction of its own, plus these noise variances.
_MAX_LEAKAGE, _MAX_SURROUNDING_NOISE = 0.05, 12


def exclude_reference_spikes(model: BurstModel, tile: Tile, prediction: Prediction) -> None:
    """Exclude each sample of the reference whose residual is large and confined to that one pixel.

    Anything in the scene is spread by the PSF, so such a residual arose in the sensor. It must exceed both
    the noise and the estimate's own local contrast, near which aliasing leaves isolated residuals too.
    """
    if len(model.frames) < _MIN_FRAME_COUNT or model.merge == "reference":
        return
    reference = tile.reference
    energy = (
        np.square(average_channels(reference.compute_residuals(model, prediction))) * reference.valid_mask
    )
    predicted = average_channels(prediction.value)
    contrast = blur_gaussian(
        np.square(predicted - blur_gaussian(predicted, _WINDOW_SIGMA_LR)), _WINDOW_SIGMA_LR
    )
    is_large = energy > _NOISE_Z_SCORE**2 / reference.precision + _CONTRAST_Z_SCORE**2 * contrast
    # The window weighs the central pixel by 1, its four neighbors by 0.61 each, and all others by 5.3 in sum.
    surrounding_energy = 2 * np.pi * _WINDOW_SIGMA_LR**2 * blur_gaussian(energy, _WINDOW_SIGMA_LR) - energy
    is_isolated = surrounding_energy < _MAX_LEAKAGE * energy + _MAX_SURROUNDING_NOISE / reference.precision
    if (is_spike := is_large & is_isolated).any():
        reference.base_weight *= ~is_spike
        _blur_estimate_at(tile, as_float32(is_spike))


def _blur_estimate_at(tile: Tile, reference_mask: FloatArray) -> None:
    """Blur the estimate by one input pixel around the reference's samples where `reference_mask` is 1.

    A spike has left a sharp trace there, and the solver removes fine errors much more slowly than broad ones.
    """
    reference, sigma_hr = tile.reference, _WINDOW_SIGMA_LR * tile.grid.scale
    totals = WeightedSums(tile.grid.shape, tile.estimate)
    totals.add_samples(*reference.coordinates[:2], reference_mask, reference_mask)
    # The Gaussian's peak is scaled to 3, so that the blend is complete within 1.5 sigma.
    blend = np.minimum(totals.compute_blurred(sigma_hr)[1] * (3 * 2 * np.pi * sigma_hr**2), 1)
    blurred = np.stack([blur_gaussian(plane, sigma_hr) for plane in tile.estimate])
    tile.estimate = as_float32(tile.estimate + (blurred - tile.estimate) * blend)
