"""A generative model of a patch's power spectrum under a disk, a line or neither, and its robust fit.

    power(f) = scene(f) * (|H(f)|^2 + a * envelope(f)) + b * noise_power(f) + c * white noise

The logarithm of `scene` is a smooth function of frequency and direction, which also absorbs any Gaussian blur
and sharpening. A disk or a line can therefore win only by the zeros of its transfer function H. The envelope
is |H|^2 averaged over its oscillation, and the *leakage* `a` is the energy that a tone curve or a codec puts
into the zeros.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from burstsharp.arrays import Array
from burstsharp.degradation.patch_spectra import PATCH_SIDE, PatchSpectrum

# All values are tuned. Frequencies are in cycles per sensor pixel.
_MIN_FREQUENCY, _MAX_FREQUENCY = 0.03, 0.48
_HARMONIC_ORDERS = 2, 4, 6, 8
_MIN_NOISE_FACTOR = 0.5  # the least `b`: frames that disagree cannot show a zero in their mean
# Each start is a, b above its minimum, and c relative to the quantile below.
_INITIAL_FACTORS = (0.2, 0.5, 0.3), (0.2, 0.3, 0.02), (0.05, 2.0, 1.0)
_WHITE_NOISE_QUANTILE, _MIN_INITIAL_SIGNAL_FRACTION = 0.1, 0.3
_TYPICAL_SCENE_SLOPE = -2.8
_DIRECTION_EXPONENT = 16  # of the cosine, which then falls to a half at 17 degrees
_LOSS_THRESHOLD = 0.4  # of the log residual, where the loss turns from quadratic to linear
_MIN_DAMPING, _DAMPING_FACTOR, _MAX_LOG_STEP = 0.05, 20, 2.5
_MAX_ITERATION_COUNT, _TOLERANCE = 20, 2e-4
_CHUNK_LENGTH = 32  # templates that are held at a time, to stay in the cache
_SCORE_LEAKAGE = 0.3  # the `a` that the score test assumes
# The tables of H cover size * frequency up to 18 * 0.71.
_MAX_CYCLES, _TABLE_STEPS_PER_CYCLE, _CHORD_COUNT = 13, 100, 48

_FREQUENCIES = np.stack(np.meshgrid(np.fft.rfftfreq(PATCH_SIDE), np.fft.fftfreq(PATCH_SIDE)), 2)


class SpectrumFit(NamedTuple):
    """The best smooth scene spectrum and noise floor under one PSF."""

    misfit: float
    """The mean pseudo-Huber loss of the log residuals."""
    coefficients: Array
    """Of the logarithm of the scene's spectrum."""
    log_factors: Array
    """The logarithms of a, of b above its minimum, and of c."""
    residuals: Array
    """(frequency_count,): the logarithm of the measured over the modeled power."""
    weights: Array
    """(frequency_count,): the loss's derivative divided by the residual."""
    jacobian: Array
    """(frequency_count, parameter_count), of the log power. Column 0 is the scene's share of the power."""


class SpectrumModel:
    """Fits one spectrum under different PSFs."""

    def __init__(
        self, spectrum: PatchSpectrum, nyquist_frequencies: Array, *, absorbs_smooth_blur: bool
    ) -> None:
        """Select the band, and build the basis of the scene's log spectrum.

        Args:
            spectrum: The measurement.
            nyquist_frequencies: The (x, y) semi-axes of the ellipse that holds the band; lower for a field.
            absorbs_smooth_blur: If False, the scene's spectrum is a typical photograph's power law, and is
                not elongated in any direction.
        """
        self._band = (np.linalg.norm(_FREQUENCIES, axis=2) > _MIN_FREQUENCY) & (
            np.linalg.norm(_FREQUENCIES / nyquist_frequencies, axis=2) < 2 * _MAX_FREQUENCY
        )
        x, y = _FREQUENCIES[self._band].T
        self._lag_window = np.outer(*map(_compute_circular_autocorrelation, spectrum.windows))
        mean_power = spectrum.power[self._band].mean() + 1e-30
        self._power = spectrum.power[self._band] / mean_power + 1e-9
        laplacian_power = (4 - 2 * np.cos(2 * np.pi * x) - 2 * np.cos(2 * np.pi * y)) ** 2
        self._fixed_gain = laplacian_power.copy()
        white_level = np.quantile(self._power / laplacian_power, _WHITE_NOISE_QUANTILE)
        noise_power = self._smooth_power(spectrum.noise_power) / mean_power + 1e-12
        self._floors = np.stack([noise_power, white_level * laplacian_power])
        self._measured_floor_factors = 1 - _MIN_NOISE_FACTOR, 0 if spectrum.noise_power.any() else np.inf
        radii, angles = 2 * np.hypot(x, y), np.arctan2(y, x)
        waves = [wave(order * angles) for order in _HARMONIC_ORDERS for wave in (np.cos, np.sin)]
        gaussian_terms = [radii**2, radii**2 * waves[0], radii**2 * waves[1]]
        # Analog video and resampling filters cut off steeply along one axis.
        blur_terms = [radii, *gaussian_terms, (2 * x) ** 4, (2 * y) ** 4]
        if absorbs_smooth_blur:
            self._basis = np.stack([np.ones_like(x), np.log(2 * radii), *waves, *blur_terms], 1)
        else:
            self._basis = np.stack([np.ones_like(x), *waves[2:]], 1)
            self._fixed_gain *= radii**_TYPICAL_SCENE_SLOPE

    def _smooth_power(self, power: Array) -> Array:
        """Convolve power spectra in `rfft2` layout with the window's, and return their band."""
        return np.asarray(np.abs(np.fft.rfft2(np.fft.irfft2(power) * self._lag_window).real[..., self._band]))

    def fit(
        self,
        kind: str | None = None,
        vector: Array | None = None,
        leakage_range: tuple[float, float] = (0, np.inf),
        *,
        fits_floor: bool = True,
        restarts: bool = False,
    ) -> SpectrumFit:
        """Minimize the misfit by iteratively reweighted Levenberg-Marquardt steps.

        Args:
            kind: `disk`, `line`, or None for H = 1.
            vector: The extent (x, y) of a line, or (radius, 0) for a disk, in sensor pixels.
            leakage_range: The bounds of `a`.
            fits_floor: If False, the noise floor is at most the measured one, given two frames or more.
            restarts: Also start from a low and from a high noise floor, since the misfit has local minima.
        """
        gains = np.stack([self._fixed_gain, np.zeros_like(self._power)])
        if kind is not None and vector is not None:
            indices = _compute_table_indices(kind, vector[None], _FREQUENCIES.reshape(-1, 2))
            tables = np.take(_tabulate_transfer_function(kind), indices.reshape(self._band.shape), 1)
            gains = self._fixed_gain * self._smooth_power(tables)
        max_floor_factors = (np.inf, np.inf) if fits_floor else self._measured_floor_factors
        factor_bounds = np.array([(leakage_range[0], 0, 0), (leakage_range[1], *max_floor_factors)])
        bounds = np.log(factor_bounds + 1e-12)
        starts = np.log(_INITIAL_FACTORS if restarts else _INITIAL_FACTORS[:1]).clip(*bounds)
        return min(
            (self._minimize_cost(gains, start, bounds) for start in starts), key=lambda fit: fit.misfit
        )

    def _minimize_cost(self, gains: Array, log_factors: Array, bounds: Array) -> SpectrumFit:
        """Find a local minimum from `log_factors`, within `bounds`, which is (2, 3): lower and upper."""
        floor = (np.exp(log_factors[1:]) + np.array([_MIN_NOISE_FACTOR, 0])) @ self._floors
        signal = np.maximum(self._power - floor, _MIN_INITIAL_SIGNAL_FRACTION * floor)
        log_scene = np.log(signal / (gains[0] + np.exp(log_factors[0]) * gains[1]))
        coefficients = _solve_weighted(self._basis, log_scene, (signal / (signal + floor)) ** 2)
        best, damping = self._evaluate_fit(gains, coefficients, log_factors, bounds), _MIN_DAMPING
        for _ in range(_MAX_ITERATION_COUNT):
            step = _solve_weighted(best.jacobian, best.residuals, best.weights, damping)
            scene_step, factor_step = np.split(step / max(1, np.abs(step[-3:]).max() / _MAX_LOG_STEP), [-3])
            log_factors = (best.log_factors + factor_step).clip(*bounds)
            trial = self._evaluate_fit(gains, best.coefficients + scene_step, log_factors, bounds)
            decrease = best.misfit - trial.misfit
            best, damping = (trial, _MIN_DAMPING) if decrease > 0 else (best, _DAMPING_FACTOR * damping)
            if abs(decrease) < _TOLERANCE:
                break
        return best

    def _evaluate_fit(
        self, gains: Array, coefficients: Array, log_factors: Array, bounds: Array
    ) -> SpectrumFit:
        """Linearize the model at these parameters. `gains` holds |H|^2 and its envelope, in the band."""
        signal, envelope = np.exp((self._basis @ coefficients).clip(-50, 50)) * gains
        terms = np.vstack([envelope, self._floors]) * np.exp(log_factors)[:, None]
        total = signal + terms.sum(0) + _MIN_NOISE_FACTOR * self._floors[0]
        residuals, signal_fraction = np.log(self._power / total), (signal + terms[0]) / total
        weights = (residuals**2 + _LOSS_THRESHOLD**2) ** -0.5
        # A factor at a bound is held there while the gradient points outward.
        factor_columns = terms / total
        is_rising = factor_columns @ (weights * residuals) > 0
        factor_columns[np.where(is_rising, log_factors >= bounds[1], log_factors <= bounds[0])] = 0
        jacobian = np.hstack([self._basis * signal_fraction[:, None], factor_columns.T])
        misfit = float(np.mean(1 / weights)) - _LOSS_THRESHOLD
        return SpectrumFit(misfit, coefficients, log_factors, residuals, weights, jacobian)

    def compute_scene_slope(self, fit: SpectrumFit, direction: Array | None = None) -> float:
        """Compute the exponent of the power law nearest to the scene's spectrum above the noise.

        Each octave counts equally. With `direction` (x, y), only frequencies near that direction count.
        """
        frequencies = _FREQUENCIES[self._band]
        radii = np.hypot(*frequencies.T)
        weights = (fit.jacobian[:, 0] / (4 * radii)) ** 2
        if direction is not None:
            weights *= (frequencies @ direction / (radii * np.hypot(*direction))) ** _DIRECTION_EXPONENT
        return float(_solve_weighted(self._basis[:, :2], self._basis @ fit.coefficients, weights)[1])

    def compute_scores(self, null_fit: SpectrumFit, kind: str, vectors: Array) -> Array:
        """Compute Rao's score statistic, at `null_fit`, for the zeros of many disks or lines at once.

        It is the correlation of the loss's gradient with the part of log(|H|^2 / envelope) that the null
        model's parameters cannot absorb. `vectors` is (count, 2), each as for `fit`.
        """
        squared, envelope = _tabulate_transfer_function(kind)
        table = np.log(squared / envelope + _SCORE_LEAKAGE).astype(np.float32)
        share, frequencies = null_fit.jacobian[:, 0].astype(np.float32), _FREQUENCIES[self._band]
        basis = np.linalg.qr(null_fit.jacobian)[0].astype(np.float32)
        gradient = (null_fit.weights * null_fit.residuals).astype(np.float32)
        gradient -= basis @ (gradient @ basis)
        scores = []
        for start in range(0, len(vectors), _CHUNK_LENGTH):
            indices = _compute_table_indices(kind, vectors[start : start + _CHUNK_LENGTH], frequencies)
            templates = table.take(indices) * share
            squared_norms = np.vecdot(templates, templates) - np.square(templates @ basis).sum(1)
            scores.append(templates @ gradient / np.sqrt(np.maximum(squared_norms, 0) + 1))
        return np.concatenate(scores)


def _solve_weighted(matrix: Array, targets: Array, weights: Array, ridge: float = _MIN_DAMPING) -> Array:
    """Solve a weighted linear least squares problem with a ridge penalty."""
    weighted = matrix.T * weights
    return np.linalg.solve(weighted @ matrix + ridge * np.eye(len(weighted)), weighted @ targets)


def _compute_circular_autocorrelation(window: Array) -> Array:
    """Compute the autocorrelation of `window`, zero-padded to `PATCH_SIDE`, normalized to 1 at lag 0."""
    return np.asarray(np.fft.irfft(np.abs(np.fft.rfft(window, PATCH_SIDE)) ** 2) / (window @ window))


def _compute_table_indices(kind: str, vectors: Array, frequencies: Array) -> Array:
    """Compute the indices into the tables of H, as (len(vectors), len(frequencies))."""
    vectors, frequencies = (
        (_TABLE_STEPS_PER_CYCLE * vectors).astype(np.float32),
        frequencies.astype(np.float32),
    )
    steps = np.outer(vectors[:, 0], np.hypot(*frequencies.T)) if kind == "disk" else vectors @ frequencies.T
    return np.asarray(np.rint(np.abs(steps, out=steps), out=steps).astype(np.intp))


@cache
def _tabulate_transfer_function(kind: str) -> tuple[Array, Array]:
    """Tabulate |H|^2 and its envelope against size * frequency, for a `disk` or a `line`.

    A line has H = sin(z) / z at z = pi * length * frequency. A disk has H = 2 J1(z) / z at z = 2 pi * radius
    * frequency, which is computed by Gauss-Chebyshev quadrature over its chords.
    """
    cycles = np.arange(_MAX_CYCLES * _TABLE_STEPS_PER_CYCLE) / _TABLE_STEPS_PER_CYCLE
    if kind == "line":
        return np.sinc(cycles) ** 2, (1 + 4 * (np.pi * cycles) ** 4) ** -0.5
    phases, angles = 2 * np.pi * cycles, np.pi * np.arange(1, _CHORD_COUNT + 1) / (_CHORD_COUNT + 1)
    values = np.cos(phases[:, None] * np.cos(angles)) @ np.sin(angles) ** 2
    return (values / values[0]) ** 2, (1 + (np.pi / 4 * phases**3) ** 2) ** -0.5
