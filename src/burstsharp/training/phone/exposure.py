"""Each frame's gain and offsets against the reference, fitted so that moving objects do not bias them."""

from torch import Tensor

from burstsharp.training.phone import filters

# All values are chosen. Intensities are fractions of full scale.
_FIT_SIDE, _FIT_SIGMA_LR = 20, 2.5  # The fit reads local means, which noise and blur barely change.
_TOLERANCES = 0.03, 0.015, 0.007, 0.004  # The error that halves a local mean's weight, in each iteration.
_PRIOR_VARIANCE = 1e-4  # Holds the gain of a textureless crop at 1.
_GAIN_RANGE = 0.6, 1.7


def match_exposure(source: Tensor, target: Tensor, weights: Tensor) -> Tensor:
    """Apply to each frame of `source` the gain, and the offset per channel, that best map it to `target`.

    The fit is iteratively reweighted least squares under a Cauchy loss, on top of the samples' `weights`.
    """
    coverage = filters.resample_gaussian(weights, _FIT_SIDE, _FIT_SIGMA_LR) + 1e-6
    x, y = (
        filters.resample_gaussian(weights * images, _FIT_SIDE, _FIT_SIGMA_LR) / coverage
        for images in (source, target)
    )
    errors = x - y
    for tolerance in _TOLERANCES:
        cell_weights = coverage / (1 + filters.compute_squared_norm(errors) / tolerance**2)
        cell_weights = cell_weights / cell_weights.sum((2, 3), keepdim=True)
        x_mean, y_mean = ((cell_weights * images).sum((2, 3), keepdim=True) for images in (x, y))
        weighted_x = cell_weights * (x - x_mean)
        x_variance, covariance = (
            (weighted_x * centered).sum((1, 2, 3), keepdim=True) + _PRIOR_VARIANCE
            for centered in (x - x_mean, y - y_mean)
        )
        gain = (covariance / x_variance).clamp(*_GAIN_RANGE)
        offset = y_mean - gain * x_mean
        errors = gain * x + offset - y
    return gain * source + offset
