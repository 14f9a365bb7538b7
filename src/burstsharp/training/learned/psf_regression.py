"""Fitting the regression behind `--psf auto` to the PSF features of a run's examples."""

import json

import numpy as np
import torch
from numpy.random import Generator
from torch.nn import functional

from burstsharp.arrays import Array
from burstsharp.imaging.psf_regression import REGRESSION_JSON_KEYS, PsfRegression

_ENSEMBLE_SIZE, _HIDDEN_UNITS_PER_MEMBER = 12, 16  # chosen
_WEIGHT_DECAY = 6.0  # chosen; relative to the summed loss, so its effect shrinks as examples are added


def fit_psf_regression(rows: Array) -> PsfRegression:
    """Fit the regression from PSF features to corrections, as the mean of 12 bootstrap fits.

    A single fit has high variance on unusual bursts.

    Args:
        rows: (example_count, feature_count + 2): the features, then the corrections of log(sigma) and of
            log(1 + sharpening amount).
    """
    low, high = np.quantile(rows[:, :-2], [0.005, 0.995], axis=0)
    high = high + 1e-6
    normalizer, rng = PsfRegression(low, high, *np.zeros((3, 0))), np.random.default_rng(0)
    members = [_fit_member(normalizer, rng.choice(rows, len(rows)), rng) for _ in range(_ENSEMBLE_SIZE)]
    linear, hidden, output = zip(*members, strict=True)
    return PsfRegression(low, high, np.mean(linear, 0), np.hstack(hidden), np.vstack(output) / _ENSEMBLE_SIZE)


def _fit_member(normalizer: PsfRegression, rows: Array, rng: Generator) -> list[Array]:
    """Fit y = x A + tanh(x H) O by L-BFGS with a smooth L1 loss and weight decay, and return [A, H, O].

    x holds the features of `rows`, normalized by `normalizer`, and y their last two columns.
    """
    inputs, targets = (
        torch.from_numpy(normalizer.normalize_features(rows[:, :-2])),
        torch.from_numpy(rows[:, -2:]),
    )
    shapes = (inputs.shape[1], 2), (inputs.shape[1], _HIDDEN_UNITS_PER_MEMBER), (_HIDDEN_UNITS_PER_MEMBER, 2)
    linear, hidden, output = weights = [
        torch.tensor(rng.normal(0, 0.1, shape), requires_grad=True) for shape in shapes
    ]
    optimizer = torch.optim.LBFGS(weights, max_iter=200, line_search_fn="strong_wolfe")

    def evaluate_loss() -> torch.Tensor:
        optimizer.zero_grad()
        predictions = inputs @ linear + (inputs @ hidden).tanh() @ output
        loss = functional.smooth_l1_loss(predictions, targets, reduction="sum", beta=0.1)
        # The last row of `linear` is the intercept, which is not penalized.
        loss = loss + _WEIGHT_DECAY * (
            linear[:-1].square().sum() + hidden.square().sum() + output.square().sum()
        )
        loss.backward()
        return loss

    optimizer.step(evaluate_loss)
    return [weight.detach().numpy() for weight in weights]


def serialize_psf_regression(regression: PsfRegression) -> str:
    """Serialize `regression` in the JSON format of `psf-gauge.json`, rounded to five decimals."""
    arrays = {
        key: array.round(5).tolist() for key, array in zip(REGRESSION_JSON_KEYS, regression, strict=True)
    }
    return json.dumps(arrays) + "\n"
