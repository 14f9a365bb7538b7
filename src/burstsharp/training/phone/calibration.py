"""Graphs that synthesize the drive tone and find its frequency with a browser's gyroscope.

A browser delivers about 60 of the sensor's samples per second, timestamped on delivery. That is too coarse
for `measure_response`, which needs the oscillation's phase and the sensor's own sample rate. Instead, a
wide sweep locates the resonance from power alone, and a slow sweep across it locates the zero-alias
frequency, a multiple of the sensor's sample rate.

A chirp is a float64 tensor (start_hz, end_hz, duration_seconds). A log is a float64 tensor (samples, 4)
with rows (seconds since the chirp began, gx, gy, gz), in radians per second. Each public function is one
graph, and the keys that it returns are the graph's output names, which must not change.
"""

import math
from typing import Any

import torch
from torch import Tensor

from burstsharp.capture.resonance import DAY_PERIOD_SECONDS, NIGHT_PERIOD_SECONDS, fit_lorentzian
from burstsharp.capture.tone import AUDIO_SAMPLE_RATE_HZ, DEFAULT_LEVEL, DEFAULT_TONE_SECONDS, Chirp

# These are chosen.
_MEAN_FILTER_LENGTH = 5  # Samples; 1/12 s at 60 Hz.
_MEDIAN_FILTER_LENGTH = 61  # Samples; 1 s at 60 Hz.
_SLOW_SWEEP_HALF_SPAN_HZ = 40.0  # On each side of the resonance.
_SLOW_SWEEP_SECONDS = 16.0
_MIN_PEAK_TO_MEAN_RATIO = 2.0  # Of the median-filtered power over the sweep.
_SEARCH_STEP_HZ = 0.02  # A tenth of the night tone's alias frequency.
_MAX_ALIAS_HZ = 12.0  # Timestamp jitter randomizes the phase of faster aliases.
_MIN_COHERENCE = 25.0  # Matched-filter power over its expected value for uncorrelated samples.


def synthesize_audio(chirp: Tensor, second_index: Tensor) -> dict[str, Tensor]:
    """Synthesize one second of `chirp`, starting `second_index` seconds into it.

    Returns:
        "samples": (48000,) float32, with a peak amplitude of `DEFAULT_LEVEL`.
    """
    first_sample: Any = AUDIO_SAMPLE_RATE_HZ * second_index[0].long()
    times = torch.arange(first_sample, first_sample + AUDIO_SAMPLE_RATE_HZ).double() / AUDIO_SAMPLE_RATE_HZ
    return {"samples": (DEFAULT_LEVEL * _unpack_chirp(chirp).compute_samples(times, torch)).float()}


def find_resonance(sweep: Tensor, log: Tensor) -> dict[str, Tensor]:
    """Find the resonance frequency by fitting a Lorentzian to the power of `log` during the wide `sweep`.

    Returns:
        "found": whether a resonance was detected. "hertz": its frequency. "slow": the chirp to play
        next, 16 s from 40 Hz below it to 40 Hz above.
    """
    frequencies_hz = sweep[:1] + _unpack_chirp(sweep).chirp_rate * log[:, 0]
    power = _gather_neighborhoods((_remove_bias(log) ** 2).sum(1), _MEAN_FILTER_LENGTH).mean(1)
    # A resonance has wide tails and an impact does not, so a median filter rejects impacts.
    sorted_neighborhoods = _gather_neighborhoods(power, _MEDIAN_FILTER_LENGTH).sort(1).values
    median_power = sorted_neighborhoods[:, _MEDIAN_FILTER_LENGTH // 2]
    fit_tensors: Any = fit_lorentzian  # It is annotated for numpy arrays.
    fit = fit_tensors(
        frequencies_hz[::2], power[::2].double(), frequencies_hz[median_power.argmax(0, keepdim=True)], torch
    )
    is_found = fit.is_valid & (median_power.amax(0) > _MIN_PEAK_TO_MEAN_RATIO * median_power.mean())
    slow_sweep = torch.stack(
        [
            fit.center_hz - _SLOW_SWEEP_HALF_SPAN_HZ,
            fit.center_hz + _SLOW_SWEEP_HALF_SPAN_HZ,
            0 * fit.center_hz + _SLOW_SWEEP_SECONDS,
        ]
    ).double()
    return {"found": is_found, "hertz": fit.center_hz, "slow": slow_sweep}


def find_drive_tones(slow_sweep: Tensor, log: Tensor) -> dict[str, Tensor]:
    """Find the zero-alias frequency in `slow_sweep` by matched filtering, and derive the drive tones.

    If the sweep passes that frequency at time t0, the phase of `log` is pi * chirp_rate * (t - t0)^2.

    Returns:
        "found": whether the frequency was detected. "day" and "night": constant-frequency chirps,
        2 Hz and 0.2 Hz from it towards the resonance at the sweep's center.
    """
    chirp_rate, times, rates = _unpack_chirp(slow_sweep).chirp_rate, log[:, 0].float(), _remove_bias(log)
    offsets_hz = torch.arange(0, 2 * _SLOW_SWEEP_HALF_SPAN_HZ, _SEARCH_STEP_HZ)
    relative_times = times - (offsets_hz / chirp_rate.float())[:, None]
    alias_hz = chirp_rate.float() * relative_times
    mask, phase = (alias_hz.abs() < _MAX_ALIAS_HZ).float(), math.pi * alias_hz * relative_times
    power = ((mask * torch.stack([phase.cos(), phase.sin()]) @ rates) ** 2).sum((0, 2))
    noise_power = mask @ (rates * rates).sum(1) + 1e-20
    best_index = torch.argmax(power * (power > _MIN_COHERENCE * noise_power))
    is_found = power[best_index] > _MIN_COHERENCE * noise_power[best_index]
    zero_alias_hz = slow_sweep[:1] + offsets_hz[best_index].double()
    direction = torch.where(offsets_hz[best_index] < _SLOW_SWEEP_HALF_SPAN_HZ, 1.0, -1.0).double()
    day_hz, night_hz = (
        zero_alias_hz + direction / period_seconds
        for period_seconds in (DAY_PERIOD_SECONDS, NIGHT_PERIOD_SECONDS)
    )
    duration_seconds = 0 * zero_alias_hz + DEFAULT_TONE_SECONDS
    return {
        "found": is_found,
        "day": torch.cat([day_hz, day_hz, duration_seconds]),
        "night": torch.cat([night_hz, night_hz, duration_seconds]),
    }


def _unpack_chirp(chirp: Any) -> Any:
    """Convert a chirp tensor to a `Chirp` of (1,) tensors; the exporter would round scalars to float32."""
    return Chirp(chirp[:1], chirp[1:2], chirp[2:])


def _remove_bias(log: Tensor) -> Tensor:
    """Return the angular rates of `log` minus each axis's mean, (samples, 3) float32."""
    return (log[:, 1:] - log[:, 1:].mean(0)).float()


def _gather_neighborhoods(values: Tensor, length: int) -> Tensor:
    """Return the `length` values centered on each of `values`, as (samples, length).

    The sequence is reflected at its start, and its last value is replicated at its end.
    """
    indices = torch.arange(values.shape[0])
    return values[torch.minimum((indices[:, None] + torch.arange(length) - length // 2).abs(), indices[-1])]
