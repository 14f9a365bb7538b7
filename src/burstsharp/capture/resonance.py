"""Estimation of a gyroscope's acoustic resonance from a log recorded during the sweep.

The gyroscope samples an oscillation near 20 kHz at a few hundred hertz, so the log holds only its alias: the
distance of the frequency from a multiple of the sample rate. The alias has the sweep's chirp rate.
Demodulation by the known chirp therefore rejects impacts and hand motion, and yields the sweep's start time
more accurately than the user can state it.
"""

from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple

import numpy as np

from burstsharp.arrays import Array
from burstsharp.capture.tone import Chirp
from burstsharp.errors import InputError
from burstsharp.formats.gyro import GyroLog

DAY_PERIOD_SECONDS, NIGHT_PERIOD_SECONDS = 0.5, 5.0
"""Period of the lens motion under the day and night tones (M3Cam, sections 3.2 and 4.3)."""

# These are chosen, unless a derivation is given.
_WINDOW_SECONDS = 0.12  # Length of the Hann window of the low-pass filter.
_MIN_ALIAS_HZ = 6.0  # Lower alias frequencies are masked by hand motion.
_MIN_COHERENCE = 30.0  # Peak over median power. The maximum of a million noise bins is about 8.
_MIN_EXPLAINED_VARIANCE = 0.6  # Fraction of the power curve's variance that the fit must explain.
_TAIL_WIDTH_HZ = 80.0  # Half-width of the band that locates a peak, and of the search for its center.
_FIT_RANGE_HZ = 400.0  # Half-width of the band that a peak is fitted to.
_CENTER_STEP_HZ = 0.5  # Grid spacing of the search for the center.
_HALF_WIDTHS_HZ = np.geomspace(2, 400, 48)  # Grid of the search for the half-width.
_MIN_SAMPLE_COUNT = 100  # Sample intervals in a log.
_MIN_SAMPLE_RATE_HZ = 40
_MIN_FIT_POINT_COUNT = 9  # Points of the response curve.
_JITTER_ALLOWANCE = 0.2  # Sample periods, taken off each interval so that jitter does not count as a drop.


class ResonancePeak(NamedTuple):
    """A Lorentzian resonance.

    Attributes:
        frequency_hz: Center frequency.
        half_width_hz: Distance from the center at which the power is halved.
        amplitude: Amplitude of the spurious angular rate at the center, in radians per second.
    """

    frequency_hz: float
    half_width_hz: float
    amplitude: float

    def compute_amplitude(self, frequency_hz: Array | float) -> Array:
        """Compute the response in rad/s: amplitude / sqrt(1 + ((f - center) / half_width)^2)."""
        detuning = (frequency_hz - self.frequency_hz) / self.half_width_hz
        return np.asarray(self.amplitude / np.hypot(1, detuning))


@dataclass(frozen=True, eq=False)
class FrequencyResponse:
    """A gyroscope's measured response to a sweep.

    Attributes:
        sweep: The chirp that was played.
        sample_rate_hz: The gyroscope's sample rate, estimated from the log.
        frequencies_hz: Increasing sound frequencies, (points,).
        amplitudes: Amplitude of the spurious angular rate at each, in radians per second, (points,).
        peak: The fitted resonance, or None if none was detected.
    """

    sweep: Chirp
    sample_rate_hz: float
    frequencies_hz: Array
    amplitudes: Array
    peak: ResonancePeak | None

    def compute_tone_frequency(self, period_seconds: float) -> float:
        """Compute the frequency in hertz, nearest `peak`, whose alias has the period `period_seconds`.

        It lies 1 / period_seconds from the nearest multiple of the sample rate, towards the peak.
        """
        assert self.peak is not None
        zero_alias_hz = round(self.peak.frequency_hz / self.sample_rate_hz) * self.sample_rate_hz
        return zero_alias_hz + float(np.copysign(1 / period_seconds, self.peak.frequency_hz - zero_alias_hz))


def measure_response(log: GyroLog, sweep: Chirp, start_seconds: float, log_name: str) -> FrequencyResponse:
    """Measure a gyroscope's amplitude response by demodulating `log` with `sweep`, and fit its resonance.

    amplitude(t) = 2 * |lowpass(rates * exp(-2 pi i phase(t)))|, with the norm taken over the three axes.

    Args:
        log: Angular rates recorded while the sweep played.
        sweep: The chirp that was played.
        start_seconds: Approximate start of the sweep after the log's first sample. It is refined.
        log_name: The log's file name, for error messages.

    Raises:
        InputError: The log has too few samples, or covers less than half of the sweep.
    """
    sample_rate_hz, rates = _resample_uniformly(log, log_name)
    times = np.arange(len(rates)) / sample_rate_hz
    _check_sweep_overlap(times[-1], sweep, start_seconds, log_name)
    window = np.hanning(max(round(_WINDOW_SECONDS * sample_rate_hz), 4) + 2)[1:-1]
    window /= window.sum()
    rates = rates - np.median(rates, 0)
    highpass = rates - _convolve_columns(rates, window)
    # Normalize by the local RMS, so that an impact is weighted by its duration and not by its energy.
    highpass /= np.sqrt(_convolve_columns(np.square(highpass).sum(1, keepdims=True), window)) + 1e-12
    delay_seconds, coherence = _estimate_sweep_delay(
        highpass, sweep.compute_phase_cycles(times - start_seconds), sample_rate_hz, sweep.chirp_rate
    )
    is_coherent = coherence >= _MIN_COHERENCE
    sweep_times = times - start_seconds - (delay_seconds if is_coherent else 0)

    carrier = np.exp(-2j * np.pi * sweep.compute_phase_cycles(sweep_times))
    baseband = _convolve_columns(rates * carrier[:, None], window)
    frequencies_hz = sweep.start_hz + sweep.chirp_rate * sweep_times
    # Near odd multiples of the Nyquist frequency too, the alias is inseparable from its mirror image.
    nyquist_hz = sample_rate_hz / 2
    is_separable = np.abs((frequencies_hz + nyquist_hz / 2) % nyquist_hz - nyquist_hz / 2) > _MIN_ALIAS_HZ
    is_in_sweep = (sweep_times >= 0) & (sweep_times <= sweep.duration_seconds)
    indices = np.flatnonzero(is_separable & is_in_sweep)[:: max(len(window) // 4, 1)]
    frequencies_hz, amplitudes = frequencies_hz[indices], 2 * np.linalg.norm(baseband[indices], axis=1)
    can_fit = is_coherent and len(indices) >= _MIN_FIT_POINT_COUNT
    peak = _fit_peak(frequencies_hz, amplitudes) if can_fit else None
    return FrequencyResponse(sweep, sample_rate_hz, frequencies_hz, amplitudes, peak)


def _check_sweep_overlap(log_seconds: float, sweep: Chirp, start_seconds: float, log_name: str) -> None:
    """Raise InputError unless a log lasting `log_seconds` covers at least half of the sweep."""
    sweep_seconds = sweep.duration_seconds
    if not -sweep_seconds < start_seconds < log_seconds:
        raise InputError(
            f"{log_name} lasts only {log_seconds:.1f} s; give a time within it",
            option="start",
            value=f"{start_seconds:g}",
        )
    if min(log_seconds, start_seconds + sweep_seconds) - max(start_seconds, 0) < sweep_seconds / 2:
        raise InputError(
            f"{log_name}: its {log_seconds:.1f} s cover less than half of the {sweep_seconds:g} s sweep; "
            "log the whole sweep, or set --seconds and --start"
        )


def _resample_uniformly(log: GyroLog, log_name: str) -> tuple[float, Array]:
    """Put the samples of `log` on the sensor's uniform time grid, removing timestamp jitter.

    Returns:
        The sample rate in hertz, and the rates, (samples, 3). Dropped samples get the median of each axis.

    Raises:
        InputError: The log is too short or too slow, or over half of its samples were dropped.
    """
    times, intervals = log.times - log.times[0], np.diff(log.times)
    median_interval = np.median(intervals)
    is_regular = np.abs(intervals - median_interval) <= median_interval / 2
    period_seconds = float(intervals[is_regular].mean()) if len(intervals) > 2 else 1.0
    if (
        len(intervals) < _MIN_SAMPLE_COUNT
        or period_seconds > 1 / _MIN_SAMPLE_RATE_HZ
        or times[-1] / period_seconds > 2 * len(times)
    ):
        raise InputError(
            f"{log_name}: too few samples ({len(times)} in {times[-1]:.1f} s); "
            "log the whole sweep without pauses, at 100 Hz or more"
        )
    index_steps = np.maximum(np.round(intervals / period_seconds - _JITTER_ALLOWANCE), 1)
    sample_indices = np.r_[0, np.cumsum(index_steps)].astype(int)
    rates = np.tile(np.median(log.rates, 0), (sample_indices[-1] + 1, 1))
    rates[sample_indices] = log.rates
    return 1 / float(np.polyfit(sample_indices, times, 1)[0]), rates


def _convolve_columns(values: Array, window: Array) -> Array:
    """Convolve each column of `values`, (samples, axes), with `window`, zero-padded to keep the shape."""
    return np.stack([np.convolve(column, window, "same") for column in values.T], 1)


def _estimate_sweep_delay(
    rates: Array, phase_cycles: Array, sample_rate_hz: float, chirp_rate: float
) -> tuple[float, float]:
    """Estimate how much later than assumed the sweep began, from the spectrum of the dechirped rates.

    A delay d leaves a constant frequency of -chirp_rate * d, modulo the sample rate.

    Args:
        rates: Uniformly sampled angular rates, (samples, 3).
        phase_cycles: The sweep's assumed phase at each sample, (samples,).
        sample_rate_hz: The sample rate of `rates`.
        chirp_rate: The sweep's slope, in hertz per second.

    Returns:
        The delay in seconds, and the coherence: the spectrum's peak power divided by its median power.
    """
    fft_size = 2 * len(rates)
    spectrum = np.fft.fft(rates * np.exp(-2j * np.pi * phase_cycles)[:, None], fft_size, 0)
    power = np.square(np.abs(spectrum)).sum(1)
    peak_bin = int(power.argmax())
    delay_seconds = float(-np.fft.fftfreq(fft_size, 1 / sample_rate_hz)[peak_bin] / chirp_rate)
    return delay_seconds, power[peak_bin] / (np.median(power) + 1e-30)


def _fit_peak(frequencies_hz: Array, amplitudes: Array) -> ResonancePeak | None:
    """Fit a Lorentzian around the band of highest median amplitude; return None if it fits poorly."""
    # A resonance has wide tails and an impact does not, so a median over the band rejects impacts.
    candidates_hz = np.arange(frequencies_hz[0], frequencies_hz[-1], _TAIL_WIDTH_HZ / 4)
    bands = [amplitudes[np.abs(frequencies_hz - candidate) < _TAIL_WIDTH_HZ] for candidate in candidates_hz]
    initial_center_hz = candidates_hz[np.argmax([np.median(band) if len(band) else 0 for band in bands])]
    fit = fit_lorentzian(frequencies_hz, np.square(amplitudes), initial_center_hz, np)
    if not fit.is_valid:
        return None
    return ResonancePeak(float(fit.center_hz), float(fit.half_width_hz), float(fit.amplitude))


class LorentzianFit(NamedTuple):
    """The result of `fit_lorentzian`, as scalars or one-element arrays, so that it can be traced.

    Attributes:
        center_hz: Center frequency.
        half_width_hz: Half-width at half power.
        amplitude: Square root of the peak's power above the floor.
        is_valid: Whether the fit explains over 60% of the power's variance.
    """

    center_hz: Array
    half_width_hz: Array
    amplitude: Array
    is_valid: Array


def fit_lorentzian(
    frequencies_hz: Array, power: Array, initial_center_hz: Array, xp: ModuleType
) -> LorentzianFit:
    """Fit power = floor + amplitude^2 / (1 + ((f - center) / half_width)^2) by least squares.

    The center and the half-width are searched on a grid; the floor and the amplitude have a closed form.

    Args:
        frequencies_hz: Frequencies f, (points,). Only those within 400 Hz of `initial_center_hz` are used.
        power: Squared amplitudes, (points,).
        initial_center_hz: The center is searched within 80 Hz of this.
        xp: numpy, or torch when this is traced into the phone's graph.
    """
    is_in_range = xp.abs(frequencies_hz - initial_center_hz) < _FIT_RANGE_HZ
    frequencies_hz, power = frequencies_hz[is_in_range], power[is_in_range] - power[is_in_range].mean()
    centers_hz = initial_center_hz + xp.asarray(np.arange(-_TAIL_WIDTH_HZ, _TAIL_WIDTH_HZ, _CENTER_STEP_HZ))
    squared_offsets = (frequencies_hz - centers_hz[:, None]) ** 2
    inner_products = []
    for half_width_hz in _HALF_WIDTHS_HZ.tolist():
        templates = 1 / (1 + squared_offsets / half_width_hz**2)
        templates = templates - templates.mean(1)[:, None]
        inner_products.append(xp.stack([templates @ power, (templates * templates).sum(1)]))
    projections, squared_norms = xp.stack(inner_products, 1).reshape(2, -1)
    peak_powers = projections.clip(min=0) / (squared_norms + 1e-30)
    explained_variances = peak_powers * projections
    best_index, center_count = explained_variances.argmax(), centers_hz.shape[0]
    is_valid = explained_variances[best_index] > _MIN_EXPLAINED_VARIANCE * (power * power).sum()
    return LorentzianFit(
        center_hz=centers_hz[best_index % center_count],
        half_width_hz=xp.asarray(_HALF_WIDTHS_HZ)[best_index // center_count],
        amplitude=xp.sqrt(peak_powers[best_index]),
        is_valid=is_valid,
    )
