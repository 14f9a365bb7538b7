"""Synthesis of the drive tone and of the calibration sweep, and their output as WAV files."""

import wave
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import numpy as np

from burstsharp.arrays import Array
from burstsharp.errors import InputError
from burstsharp.formats.atomic_files import write_atomically

SWEEP_BAND_HZ = (18_000.0, 22_000.0)
"""Start and end frequency of the sweep. Chosen to bracket gyroscope resonances near 20 kHz."""
DEFAULT_SWEEP_SECONDS, DEFAULT_TONE_SECONDS = 60.0, 10.0
"""Default durations. Chosen."""
AUDIO_SAMPLE_RATE_HZ = 48_000
"""A standard audio rate whose Nyquist frequency is above every tone."""
DEFAULT_LEVEL = 0.3
"""Peak amplitude, as a fraction of full scale. Chosen."""
_MIN_TONE_HZ, _MAX_TONE_HZ = 15_000, 23_500  # Chosen; the maximum is just below the Nyquist frequency.
_MIN_DURATION_SECONDS, _MAX_DURATION_SECONDS = 1, 600  # Chosen.
_FADE_SECONDS = 0.1  # Chosen. Without a fade, each end would be an audible broadband click.
_INT16_FULL_SCALE = 32_767


@dataclass(frozen=True)
class Chirp:
    """A sine whose frequency changes linearly from `start_hz` to `end_hz`. In a tone they are equal."""

    start_hz: float
    end_hz: float
    duration_seconds: float

    @classmethod
    def create_tone(cls, frequency_hz: float, duration_seconds: float | None = None) -> Chirp:
        """Create a constant-frequency drive tone, 10 s long by default.

        Raises:
            InputError: `frequency_hz` is outside 15000 to 23500, or `duration_seconds` outside 1 to 600.
        """
        if not _MIN_TONE_HZ <= frequency_hz <= _MAX_TONE_HZ:
            raise InputError(
                f"{frequency_hz:g} Hz: not a drive tone frequency; give {_MIN_TONE_HZ} to {_MAX_TONE_HZ}, "
                "as 'burstsharp resonance' proposes"
            )
        return cls(frequency_hz, frequency_hz, _validate_duration(duration_seconds, DEFAULT_TONE_SECONDS))

    @classmethod
    def create_sweep(cls, duration_seconds: float | None = None) -> Chirp:
        """Create the calibration sweep from 18 to 22 kHz, 60 s long by default.

        Raises:
            InputError: `duration_seconds` is outside 1 to 600.
        """
        return cls(*SWEEP_BAND_HZ, _validate_duration(duration_seconds, DEFAULT_SWEEP_SECONDS))

    @property
    def chirp_rate(self) -> float:
        """Rate of change of the frequency, in hertz per second."""
        return (self.end_hz - self.start_hz) / self.duration_seconds

    def compute_phase_cycles(self, times: Array) -> Array:
        """Compute the phase in cycles, start_hz * t + chirp_rate * t^2 / 2, at `times` in seconds."""
        return times * (self.start_hz + self.chirp_rate * times / 2)

    def compute_samples(self, times: Array, xp: ModuleType = np) -> Array:
        """Compute the waveform sin(2 pi phase), with a raised-cosine fade of 0.1 s at each end.

        Args:
            times: Seconds since the start of the chirp.
            xp: numpy, or torch when this is traced into the phone's graph.

        Returns:
            Samples in [-1, 1], with the shape of `times`.
        """
        fade_fraction = (xp.minimum(times, self.duration_seconds - times) / _FADE_SECONDS).clip(0, 1)
        envelope = xp.sin(np.pi / 2 * fade_fraction) ** 2
        samples: Array = envelope * xp.sin(2 * np.pi * (self.compute_phase_cycles(times) % 1))
        return samples


def write_wav(path: Path, chirp: Chirp, level: float, *, force: bool = False) -> None:
    """Write `chirp` atomically as a 16-bit mono WAV file at 48 kHz.

    Args:
        path: The output file, ending in .wav.
        chirp: The signal to synthesize.
        level: Peak amplitude, as a fraction of full scale in (0, 1].
        force: Whether to overwrite an existing file.
    """
    if path.suffix.lower() != ".wav":
        raise InputError(f"{path}: the output is a WAV file; use the extension .wav")
    if not 0 < level <= 1:
        raise InputError(
            "out of range; give a fraction of full scale, such as 0.3", option="level", value=f"{level:g}"
        )
    sample_count = round(chirp.duration_seconds * AUDIO_SAMPLE_RATE_HZ)
    with write_atomically(path, force=force) as temporary_path, wave.open(str(temporary_path), "wb") as file:
        file.setparams((1, 2, AUDIO_SAMPLE_RATE_HZ, sample_count, "NONE", ""))
        for block_start in range(0, sample_count, AUDIO_SAMPLE_RATE_HZ):
            block_end = min(block_start + AUDIO_SAMPLE_RATE_HZ, sample_count)
            samples = chirp.compute_samples(np.arange(block_start, block_end) / AUDIO_SAMPLE_RATE_HZ)
            file.writeframes(np.rint(_INT16_FULL_SCALE * level * samples).astype(np.int16).tobytes())


def _validate_duration(duration_seconds: float | None, default_seconds: float) -> float:
    """Return `duration_seconds`, or `default_seconds` for None; raise InputError outside 1 to 600 s."""
    if duration_seconds is None:
        return default_seconds
    if not _MIN_DURATION_SECONDS <= duration_seconds <= _MAX_DURATION_SECONDS:
        raise InputError(
            f"out of range; give {_MIN_DURATION_SECONDS} to {_MAX_DURATION_SECONDS}",
            option="seconds",
            value=f"{duration_seconds:g}",
        )
    return duration_seconds
