"""Estimation of a camera's response and of its frames' exposures from the frames alone.

Two exposures of one radiance satisfy log r(bright) - log r(dark) = log exposure ratio, where r maps a
recorded value to linear light (Debevec and Malik, 1997). Any power of r satisfies that too, with the same
power of the ratios (Grossberg and Nayar, 2003), so the power comes from sRGB or from the stated exposures.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from burstsharp.arrays import Array, FloatArray, as_float32
from burstsharp.develop.color import decode_srgb

_TABLE_INPUTS = np.linspace(0, 1, 2**16)  # every 8-bit and 16-bit value is an entry
# All values below are chosen. Recorded values are fractions of full scale.
_KNOTS = np.linspace(0, 1, 21)
_SMOOTHNESS_WEIGHT, _CONSTRAINT_WEIGHT = 0.3, 100.0  # relative to an equation at mid-gray
_MIDTONES = np.array([0.25, 0.7])  # the response has sRGB's contrast between these
_MIN_SLOPE = 1e-3  # relative to sRGB's, so that the response stays invertible
_BIN_COUNT, _MIN_BIN_SAMPLE_COUNT, _FULL_WEIGHT_SAMPLE_COUNT = 48, 8, 200
_IRLS_ITERATION_COUNT, _OUTLIER_ERROR = 8, 0.05  # the error is in the natural logarithm of light
_MAX_STATED_ERROR_STOPS, _EXPONENT_RANGE = 0.25, (0.35, 2.0)
_LINEAR_QUANTILE, _MAX_LINEAR_ERROR = 0.75, 0.02  # of the same errors; under it, values count as linear


class CameraResponse(NamedTuple):
    """The map from recorded values to linear light, both as fractions of full scale."""

    table: FloatArray | None = None
    """The light at 65536 evenly spaced values from 0 to 1, or None if the values are linear."""

    def linearize_values(self, values: Array) -> FloatArray:
        """Convert recorded `values` to linear light. A table clips them to [0, 1]."""
        if self.table is None:
            return as_float32(values)
        indices = (values * (len(self.table) - 1) + 0.5).astype(np.int32)
        return as_float32(self.table.take(indices, mode="clip"))


class ValuePairs(NamedTuple):
    """The values at which two frames record equal radiances. Each array is (count,)."""

    dark: Array
    bright: Array
    weights: Array

    @classmethod
    def from_samples(cls, dark: Array, bright: Array, value_range: tuple[float, float]) -> ValuePairs:
        """Reduce corresponding samples to their medians in bins of `bright`, which ignore moving objects.

        The brighter frame is the less noisy one. Pairs with a value outside `value_range` are dropped.
        """
        low, high = value_range
        bins = np.digitize(bright, np.linspace(np.sqrt(low), np.sqrt(high), _BIN_COUNT + 1) ** 2)
        rows = [
            (np.median(dark[mask]), np.median(bright[mask]), min(count / _FULL_WEIGHT_SAMPLE_COUNT, 1) ** 0.5)
            for index in range(1, _BIN_COUNT + 1)
            if (count := (mask := bins == index).sum()) >= _MIN_BIN_SAMPLE_COUNT
        ]
        table = np.array(rows, float).reshape(-1, 3)
        return cls(*table[(table[:, 0] > low) & (table[:, 0] < high)].T)


def fit_response(pairs: Sequence[ValuePairs], *, is_linear: bool | None) -> tuple[CameraResponse, Array]:
    """Fit one response, and the natural logarithm of the exposure ratio of each of the non-empty `pairs`.

    log r is sRGB's plus a smooth, piecewise linear correction. With `is_linear`, r is the identity. If it is
    None, r is the identity where that explains the pairs.
    """
    dark, bright, weights = (np.concatenate(part) for part in zip(*pairs, strict=True))
    membership = np.repeat(np.eye(len(pairs)), [len(pair.dark) for pair in pairs], 0)
    # The error of a logarithm is inversely proportional to the darker value.
    weights = weights * np.minimum(dark / _MIDTONES[0], 1)
    if is_linear is not False:
        log_ratios, errors = _solve_robustly(
            membership, np.log(bright / dark), weights, np.zeros((0, len(pairs)))
        )
        if is_linear or np.quantile(np.abs(errors), _LINEAR_QUANTILE) < _MAX_LINEAR_ERROR:
            return CameraResponse(), log_ratios
    constraints = np.vstack(
        [
            _SMOOTHNESS_WEIGHT * np.diff(np.eye(len(_KNOTS)), 2, 0),
            _CONSTRAINT_WEIGHT * _build_interpolation_matrix(_MIDTONES),
        ]
    )
    solution, _ = _solve_robustly(
        np.hstack([_build_interpolation_matrix(dark) - _build_interpolation_matrix(bright), membership]),
        np.log(decode_srgb(bright) / decode_srgb(dark)),
        weights,
        np.pad(constraints, ((0, 0), (0, len(pairs)))),
    )
    correction, log_ratios = np.split(solution, [len(_KNOTS)])
    srgb = decode_srgb(_TABLE_INPUTS)
    table = np.maximum.accumulate(srgb * np.exp(np.interp(_TABLE_INPUTS, _KNOTS, correction)))
    table += _MIN_SLOPE * srgb
    return CameraResponse(as_float32(table / table[-1])), log_ratios


def match_stated_exposures(
    response: CameraResponse, log_exposures: Array, stated_exposures: Array
) -> tuple[CameraResponse, Array]:
    """Raise `response` and the exposures to the power that best matches `stated_exposures`.

    Both are returned unchanged if the response is linear, a stated exposure is NaN, or no plausible power
    matches every frame within a quarter of a stop.
    """
    measured, stated = (logs - logs.mean() for logs in (log_exposures, np.log(stated_exposures)))
    exponent = float(measured @ stated / (measured @ measured + 1e-12))
    is_consistent = np.abs(exponent * measured - stated).max() < _MAX_STATED_ERROR_STOPS * np.log(2)
    if response.table is None or not (is_consistent and _EXPONENT_RANGE[0] < exponent < _EXPONENT_RANGE[1]):
        return response, log_exposures
    return CameraResponse(as_float32(response.table**exponent)), exponent * log_exposures


def _build_interpolation_matrix(values: Array) -> Array:
    """Build the (values, knots) matrix of linear interpolation between the knots."""
    return np.asarray(np.maximum(1 - np.abs(values[:, None] - _KNOTS) / _KNOTS[1], 0))


def _solve_robustly(design: Array, targets: Array, weights: Array, constraints: Array) -> tuple[Array, Array]:
    """Solve design x = targets and constraints x = 0 by least squares, with Cauchy weights on the former.

    Returns:
        x, and the error of each row of `design`.
    """
    errors = np.zeros_like(targets)
    for _ in range(_IRLS_ITERATION_COUNT):
        row_weights = weights / np.hypot(1, errors / _OUTLIER_ERROR)
        solution = np.linalg.lstsq(
            np.vstack([design * row_weights[:, None], constraints]),
            np.r_[targets * row_weights, np.zeros(len(constraints))],
        )[0]
        errors = design @ solution - targets
    return solution, errors
