"""The regression behind `--psf auto`, which corrects the PSF network's outputs."""

import json
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from burstsharp.arrays import Array
from burstsharp.imaging.psf import Psf

DEFAULT_PSF = Psf("pixel", 0.38)
"""The PSF assumed until it is estimated; chosen."""
SHIPPED_REGRESSION_PATH = Path(__file__).parent.parent / "models" / "psf-gauge.json"
REGRESSION_JSON_KEYS = "low", "high", "direct", "hidden", "output"
"""The stored keys of that file, in the order of the fields of `PsfRegression`."""

_SIGMA_RANGE_LR = 0.13, 1.3  # that of the training data


class PsfRegression(NamedTuple):
    """A linear map plus one tanh hidden layer, from features to two corrections."""

    feature_min: Array
    feature_max: Array
    """(feature_count,) each: the range of the training data, to which features are clipped."""
    linear_weights: Array
    """(feature_count + 1, 2)."""
    hidden_weights: Array
    """(feature_count + 1, hidden_count)."""
    output_weights: Array
    """(hidden_count, 2)."""

    def normalize_features(self, features: Array) -> Array:
        """Map each feature's training range to [-2, 2] with clipping, and append a constant 1 as the bias."""
        scaled = np.clip((features - self.feature_min) / (self.feature_max - self.feature_min), 0, 1) * 4 - 2
        return np.concatenate([scaled, np.ones_like(scaled[..., :1])], -1)

    def __call__(self, features: Array) -> Array:
        """Predict (..., 2), log(sigma_lr) and log(1 + sharpening_amount), from (..., feature_count)."""
        inputs = self.normalize_features(features)
        return np.asarray(
            inputs @ self.linear_weights + np.tanh(inputs @ self.hidden_weights) @ self.output_weights
        )


def predict_psf(features: Array, sigma_factor: float) -> Psf:
    """Predict a `pixel` PSF from the result of `extract_psf_features`.

    The regression corrects the network's first two outputs. Sigma is then multiplied by `sigma_factor`.
    """
    log_sigma, log_sharpening = features[:2] + _load_shipped_regression()(features)
    sigma_lr = float(np.clip(sigma_factor * np.exp(log_sigma), *_SIGMA_RANGE_LR))
    return Psf("pixel", sigma_lr, sharpening_amount=max(float(np.expm1(log_sharpening)), 0))


@cache
def _load_shipped_regression() -> PsfRegression:
    """Load the regression weights that are installed with the package."""
    stored = json.loads(SHIPPED_REGRESSION_PATH.read_text())
    return PsfRegression(*(np.array(stored[key]) for key in REGRESSION_JSON_KEYS))
