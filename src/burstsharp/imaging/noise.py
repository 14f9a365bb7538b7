"""The shot and read noise model, and its estimation from local variances."""

from dataclasses import dataclass

import numpy as np

from burstsharp.arrays import Array, FloatArray, as_float32
from burstsharp.frames import Frame

_MIN_SAMPLES_PER_BIN, _MAX_BIN_COUNT = 32, 12  # intensity bins of the fit; chosen
_READ_NOISE_FRACTIONS = np.geomspace(0.02, 1, 24)  # candidates, of the median level's variance; chosen

_BLOCK_SIZE = 8  # pixels per side; chosen
_MAX_BLOCK_COUNT = 20_000  # per plane, approximately; chosen
_BLOCK_QUANTILE = 0.2  # selects the blocks with the least texture; chosen
_BLOCK_QUANTILE_BIAS = 0.65  # that quantile of the block variances over the true variance, for pure noise
_SECOND_DIFFERENCE_NORM = 6  # the L2 norm of outer([1, -2, 1], [1, -2, 1])
_MAX_MEAN_TO_MEDIAN = 8  # of a block's squared differences; chosen, against about 2.2 for Gaussian noise


@dataclass(frozen=True)
class NoiseModel:
    """A sample's noise variance as a function of its intensity: shot * level + read."""

    shot: float
    """Variance per unit of intensity."""
    read: float
    """Variance at intensity 0."""

    def compute_variance(self, level: Array | np.floating) -> FloatArray:
        """Compute shot * max(level, 0) + read, elementwise."""
        return as_float32(np.float32(self.shot) * np.maximum(level, 0) + np.float32(self.read))

    def compute_precision(self, level: Array) -> FloatArray:
        """Compute the reciprocal of the variance at each intensity in `level`."""
        return np.reciprocal(self.compute_variance(level))

    def scale_variance(self, factor: float) -> NoiseModel:
        """Return a model whose variance is `factor` times this one's at every intensity."""
        return NoiseModel(self.shot * factor, self.read * factor)


def fit_noise_model(levels: Array, variances: Array, linear: bool, quantile: float) -> NoiseModel:
    """Fit shot * level + read to a quantile of local variances per intensity bin, by L1 error in log space.

    Args:
        levels: (count,): the local mean intensities.
        variances: (count,): the local variances.
        linear: Whether intensities are proportional to light. If not, or with too few samples for two bins,
            `shot` is 0 and `read` is the quantile of all variances.
        quantile: In [0, 1]. Texture and motion only increase a variance, so a low quantile rejects them.
    """
    if not linear or len(levels) < 2 * _MIN_SAMPLES_PER_BIN:
        return NoiseModel(0.0, float(np.quantile(variances, quantile)))
    bins = np.array_split(np.argsort(levels), min(_MAX_BIN_COUNT, len(levels) // _MIN_SAMPLES_PER_BIN))
    bin_levels = np.maximum([levels[indices].mean() for indices in bins], 0)
    bin_variances = np.array([np.quantile(variances[indices], quantile) for indices in bins]) + 1e-20
    # A grid search over the read noise fraction, because least squares can give a negative coefficient.
    median_level = max(float(np.median(bin_levels)), 1e-9)
    fractions = _READ_NOISE_FRACTIONS[:, None]
    log_ratios = np.log(bin_variances / (fractions + (1 - fractions) * bin_levels / median_level))
    log_variances = np.median(log_ratios, 1)
    best_index = int(np.abs(log_ratios - log_variances[:, None]).sum(1).argmin())
    variance_at_median = float(np.exp(log_variances[best_index]))
    read_fraction = float(_READ_NOISE_FRACTIONS[best_index])
    return NoiseModel(
        variance_at_median * (1 - read_fraction) / median_level, variance_at_median * read_fraction
    )


def compute_rounding_variance(frame: Frame) -> float:
    """Compute step^2 / 12 for integer pixels, in squared units of full scale. It is 0 for floats."""
    if frame.pixels.dtype.kind not in "ui":
        return 0.0
    return (1 / float(np.min(np.subtract(frame.white, frame.black)))) ** 2 / 12


def estimate_single_frame_noise(frame: Frame, linear: bool) -> NoiseModel:
    """Estimate noise, in units of full scale, from second differences in a frame's least textured blocks.

    A mosaic is split into planes of one CFA position each. A frame without variation gives a zero model.
    """
    values = frame.get_values()
    period = 1 if frame.cfa_pattern is None else len(frame.cfa_pattern)
    planes = [values[y::period, x::period] for y in range(min(period, 2)) for x in range(min(period, 2))]
    levels, variances = np.concatenate([_compute_block_statistics(plane) for plane in planes], 1)
    has_noise = variances > 0  # excludes clipped and constant blocks
    if not has_noise.any():
        return NoiseModel(0.0, 0.0)
    model = fit_noise_model(levels[has_noise], variances[has_noise], linear, _BLOCK_QUANTILE)
    return model.scale_variance(1 / _BLOCK_QUANTILE_BIAS)


def _compute_block_statistics(image: FloatArray) -> Array:
    """Compute the mean and the noise variance of 8x8 blocks of `image` (height, width, channels).

    The variance is the mean square of the normalized 3x3 second difference (Immerkaer 1996).

    Returns:
        (2, block_count * channels): the means, then the variances. A large image's blocks are subsampled.
    """
    row_count, column_count = image.shape[0] // _BLOCK_SIZE, image.shape[1] // _BLOCK_SIZE
    if row_count * column_count == 0:
        return np.zeros((2, 0))
    stride = int(np.sqrt(row_count * column_count / _MAX_BLOCK_COUNT)) + 1
    cropped = image[: row_count * _BLOCK_SIZE, : column_count * _BLOCK_SIZE]
    blocks = cropped.reshape(row_count, _BLOCK_SIZE, column_count, _BLOCK_SIZE, -1)
    blocks = blocks[::stride, :, ::stride].astype(np.float64)
    squares = np.square(np.diff(np.diff(blocks, 2, 1), 2, 3) / _SECOND_DIFFERENCE_NORM)
    # An edge raises the mean but not the median, whereas noise raises both.
    variances = np.minimum(squares.mean((1, 3)), _MAX_MEAN_TO_MEDIAN * np.median(squares, (1, 3)) + 1e-12)
    return np.stack([blocks.mean((1, 3)).ravel(), variances.ravel()])
