"""Acoustic injection into an optical image stabilizer (M3Cam, sections 2 and 3.2).

A tone excites the gyroscope's proof mass near its resonance. Sampling aliases that oscillation to a slow
spurious rate, and the lens moves to compensate for the whole measured rate. The image therefore moves by the
spurious rotation plus the uncompensated part of the hand tremor.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from burstsharp.arrays import Array

# All values are chosen.
_AXIS_COUPLING = np.array([1.0, 0.7 * np.exp(1.2j), 0.1j])  # the gain and phase of each axis's response
_ROTATION_TO_SHIFT = np.array([[0.0, -1.0], [1.0, 0.0], [0.0, 0.0]])  # a rotation about x shifts along y
_TREMOR_SINE_COUNT, _MIN_TREMOR_HZ, _MAX_TREMOR_HZ = 12, 0.5, 10.0
# The band of `capture.tone.SWEEP_BAND_HZ`, which the import layers keep this package from importing.
_SWEEP_START_HZ, _SWEEP_SPAN_HZ = 18_000.0, 4_000.0
_SWEEP_PEAK_RATE = 0.05  # rad/s, at the resonance
_INTERFERENCE_PERIOD_SECONDS = 1.0
_LOG_MARGIN_SECONDS = 0.5  # logged before and after the burst


@dataclass(frozen=True)
class Phone:
    """The parameters of a simulated phone's tone, stabilizer, shutter and gyroscope.

    Times are in seconds, frequencies in Hz, angular rates in rad/s and distances in frame pixels.
    The field names are also the keys of `phone` in motion.json.
    """

    tone: float = 19_602.0
    """The frequency of the tone."""
    resonance: float = 19_610.0
    """The resonant frequency of the gyroscope."""
    half_width: float = 15.0
    """The offset from `resonance` at which the response falls to half power."""
    sample_rate: float = 400.0
    """The sample rate of the gyroscope."""
    swing: float = 2.0
    """The amplitude of the lens motion that the tone causes. `tone_amplitude` is derived from it."""
    shake: float = 0.3
    """The RMS hand tremor along each axis, before the lens compensates for it."""
    interference: float = 0.0
    """The amplitude of another phone's 18 to 22 kHz sweep, relative to the tone's."""
    focal_length: float = 3000.0
    follow: float = 0.9
    """The compensation gain: the fraction of the measured rotation that the lens cancels."""
    lens_lag: float = 0.004
    """The time constant of the lens's first-order response."""
    frame_interval: float = 1 / 30
    exposure: float = 1 / 250
    readout: float = 0.008
    """The delay from the first row's exposure to the last row's."""
    gyro_noise: float = 0.0004
    """The sigma of each logged rate's noise."""
    gyro_bias: float = 0.002
    """The sigma of each axis's constant bias."""
    gain_error: float = 0.03
    """The sigma of each axis's relative gain error."""
    clock_offset: float = 0.012
    """The log's clock minus the frames' clock."""

    def compute_resonance_response(self, phase_cycles: Array, frequency_hz: Array | float) -> Array:
        """Compute the (samples, 3) spurious rates that a sound causes, for an x amplitude of 1 at resonance.

        rate = Re(axis coupling * exp(2 pi i phase_cycles) / (1 + i (frequency_hz - resonance) / half_width)).
        """
        phasor = np.exp(2j * np.pi * phase_cycles)
        response = phasor / (1 + 1j * (frequency_hz - self.resonance) / self.half_width)
        return np.asarray(np.outer(response, _AXIS_COUPLING).real)

    @property
    def alias_frequency_hz(self) -> float:
        """The lens motion's frequency: the tone's distance from the nearest multiple of `sample_rate`."""
        return abs(self.tone - round(self.tone / self.sample_rate) * self.sample_rate)

    @property
    def tone_amplitude(self) -> float:
        """The tone level that moves the lens by `swing`, as the rate that it would cause at resonance."""
        required_rate = 2 * np.pi * self.alias_frequency_hz * self.swing / (self.focal_length * self.follow)
        return float(required_rate * np.hypot(1, (self.tone - self.resonance) / self.half_width))


NIGHT = Phone(tone=19_600.2, shake=0.0, frame_interval=0.25, exposure=0.2)
"""A phone on a tripod, with long exposures and a lens period of five seconds."""


class SimulatedGyroLog(NamedTuple):
    """The samples that a gyroscope logs."""

    times: Array
    """(samples,) seconds, on the log's clock."""
    rates: Array
    """(samples, 3) rad/s."""


class OisTrajectory(NamedTuple):
    """The true motion at each gyroscope sample, and the log of it."""

    times: Array
    """(samples,) seconds, on the frames' clock."""
    lens_shifts: Array
    """(samples, 2) pixels."""
    shifts: Array
    """(samples, 2) pixels by which the view has moved over the scene: the hand's shift minus the lens's."""
    rolls: Array
    """(samples,) radians about the optical axis, for which a lens cannot compensate."""
    log: SimulatedGyroLog


def simulate_trajectory(phone: Phone, duration_seconds: float, rng: np.random.Generator) -> OisTrajectory:
    """Simulate the hand, the gyroscope and the lens from 0.5 s before time 0 to 0.5 s after the duration."""
    times = np.arange(-_LOG_MARGIN_SECONDS, duration_seconds + _LOG_MARGIN_SECONDS, 1 / phone.sample_rate)
    tone_phase, sweep_phase = rng.random(2)
    spurious_rates = phone.compute_resonance_response(phone.tone * times + tone_phase, phone.tone)
    period_seconds = _INTERFERENCE_PERIOD_SECONDS
    sweep_times = (times + sweep_phase * period_seconds) % period_seconds
    spurious_rates += phone.interference * _compute_sweep_response(phone, sweep_times, period_seconds)
    hand_rates = _sample_tremor_rates(times, rng) * phone.shake / phone.focal_length
    measured_rates = hand_rates + phone.tone_amplitude * spurious_rates

    measured_angles = _integrate_rates(measured_rates, phone.sample_rate)
    lens_shifts = phone.follow * measured_angles @ _ROTATION_TO_SHIFT * phone.focal_length
    # A first-order low-pass filter, in place. The epsilon allows a `lens_lag` of 0.
    decay = np.exp(-1 / (phone.sample_rate * phone.lens_lag + 1e-9))
    for index in range(1, len(lens_shifts)):
        lens_shifts[index] += decay * (lens_shifts[index - 1] - lens_shifts[index])
    hand_angles = _integrate_rates(hand_rates, phone.sample_rate)
    shifts = hand_angles @ _ROTATION_TO_SHIFT * phone.focal_length - lens_shifts
    log = _add_log_errors(phone, times, measured_rates, rng)
    return OisTrajectory(times, lens_shifts, shifts, hand_angles[:, 2], log)


def simulate_sweep_log(
    phone: Phone, rng: np.random.Generator, duration_seconds: float = 60.0, start_seconds: float = 1.0
) -> SimulatedGyroLog:
    """Simulate the log of a stationary phone that plays an 18 to 22 kHz sweep from `start_seconds` on."""
    times = np.arange(0, start_seconds + duration_seconds + 1, 1 / phone.sample_rate)
    is_playing = (times >= start_seconds) & (times <= start_seconds + duration_seconds)
    response = _compute_sweep_response(phone, times - start_seconds, duration_seconds)
    return _add_log_errors(phone, times, _SWEEP_PEAK_RATE * response * is_playing[:, None], rng)


def _compute_sweep_response(phone: Phone, elapsed_seconds: Array, duration_seconds: float) -> Array:
    """Compute the (samples, 3) spurious rates for a linear chirp of unit amplitude across the sweep band."""
    offset_hz = _SWEEP_SPAN_HZ * elapsed_seconds / duration_seconds
    return phone.compute_resonance_response(
        (_SWEEP_START_HZ + offset_hz / 2) * elapsed_seconds, _SWEEP_START_HZ + offset_hz
    )


def _sample_tremor_rates(times: Array, rng: np.random.Generator) -> Array:
    """Sample (samples, 3) rates whose angles are sums of sines with 1/f amplitudes and a mean square of 1."""
    log_band = np.log(_MIN_TREMOR_HZ), np.log(_MAX_TREMOR_HZ)
    frequencies_hz = np.exp(rng.uniform(*log_band, (3, _TREMOR_SINE_COUNT)))
    amplitudes = np.sqrt(2 / np.sum(frequencies_hz**-2, 1, keepdims=True)) / frequencies_hz
    phases = 2 * np.pi * (frequencies_hz * times[:, None, None] + rng.random(frequencies_hz.shape))
    return np.asarray((2 * np.pi * frequencies_hz * amplitudes * np.cos(phases)).sum(2))


def _integrate_rates(rates: Array, sample_rate_hz: float) -> Array:
    """Integrate (samples, 3) angular rates to angles, by the trapezoidal rule."""
    return np.asarray((np.cumsum(rates, 0) - rates / 2) / sample_rate_hz)


def _add_log_errors(phone: Phone, times: Array, rates: Array, rng: np.random.Generator) -> SimulatedGyroLog:
    """Return the log of `rates`, with the phone's clock offset and random gain errors, biases and noise."""
    gains, biases = 1 + rng.normal(0, phone.gain_error, 3), rng.normal(0, phone.gyro_bias, 3)
    return SimulatedGyroLog(times + phone.clock_offset, rng.normal(gains * rates + biases, phone.gyro_noise))
