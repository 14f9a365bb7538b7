"""The encoding of frames and burst parameters as inputs of M3Cam's flow and merge networks."""

import numpy as np

from burstsharp.arrays import Array, FloatArray
from burstsharp.frames import BurstMetadata
from burstsharp.imaging.noise import NoiseModel
from burstsharp.imaging.psf import Psf

SCALE = 4
"""The merge network's fixed upsampling factor."""
MERGED_FRAME_COUNT = 4
"""The number of frames that the M3Cam paper merges."""
SIZE_MULTIPLE = 16
"""The height and width, in input pixels, must be multiples of this."""
UNKNOWN_FLOW_SIGMA_LR = 8.0
"""The uncertainty assigned to a zero initial flow when the motion is unknown; chosen."""
CONDITIONING_COUNT = 9
"""The length of the vector that `encode_conditioning` returns."""

# Chosen so that the conditioning values are of order 1. The shipped networks were trained with them.
_NOISE_PROBE_LEVELS = 0.03, 0.5  # a dark and a bright intensity
_LOG_NOISE_SIGMA_OFFSET = 4.5
_NEUTRAL_PSF_SIGMA_LR, _LOG_PSF_SIGMA_GAIN = 0.4, 2.5
_SHARPENING_GAIN = 2
_MAX_CONDITIONING_MAGNITUDE = 4


def expand_cfa(
    values: FloatArray, color_indices: Array | None, valid_mask: Array | None
) -> tuple[FloatArray, FloatArray]:
    """Convert a frame to sparse RGB planes, with zeros where a channel has no valid sample.

    Args:
        values: (height, width, 1 or 3). A gray frame fills all three planes.
        color_indices: (height, width): each pixel's CFA color, or None if the frame is not a mosaic.
        valid_mask: (height, width), or None if all pixels are valid.

    Returns:
        The planes, and a mask that is 1 at their samples and otherwise 0, each (3, height, width).
    """
    sample_mask = np.ones((3, *values.shape[:2]), np.float32)
    if color_indices is not None:
        sample_mask *= color_indices == np.arange(3)[:, None, None]
    if valid_mask is not None:
        sample_mask *= valid_mask
    return sample_mask * values.transpose(2, 0, 1), sample_mask


def get_white_balance_gains(metadata: BurstMetadata) -> FloatArray:
    """Return the (3, 1, 1) RGB multipliers that give a neutral surface equal values in all channels."""
    return np.array(metadata.white_balance, np.float32)[:, None, None]


def encode_conditioning(metadata: BurstMetadata, noise: NoiseModel | None, psf: Psf | None) -> Array:
    """Encode a burst's parameters as a (CONDITIONING_COUNT, 1, 1) float32 array, clipped to [-4, 4].

    In order: is linear, is compressed, is not RGB; has a noise model, log(noise sigma) + 4.5 at intensities
    0.03 and 0.5; has a PSF, 2.5 log(PSF sigma / 0.4), 2 * sharpening amount. If `noise` or `psf` is None, its
    three values are 0.
    """
    noise_values: tuple[float, ...] = (0, 0, 0)
    psf_values: tuple[float, ...] = (0, 0, 0)
    if noise is not None:
        variances = noise.compute_variance(np.array(_NOISE_PROBE_LEVELS))
        noise_values = (1, *(0.5 * np.log(variances) + _LOG_NOISE_SIGMA_OFFSET))
    if psf is not None:
        encoded_sigma = _LOG_PSF_SIGMA_GAIN * np.log(psf.sigma / _NEUTRAL_PSF_SIGMA_LR)
        psf_values = (1, encoded_sigma, _SHARPENING_GAIN * psf.sharpening_amount)
    values = [metadata.linear, metadata.compressed, not metadata.rgb, *noise_values, *psf_values]
    limit = _MAX_CONDITIONING_MAGNITUDE
    return np.array(values, np.float32).clip(-limit, limit)[:, None, None]
