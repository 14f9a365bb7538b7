"""The search for the lattice of native samples along one axis, by carrier recovery.

Interpolating samples of pitch r mirrors their spectrum about the native Nyquist frequency 1 / (2 r), whatever
the kernel. After whitening, the analytic signal z(t) of a band centered there is therefore a real signal
times exp(i pi (t - origin) / r), and z^2 is a pure tone at 1 / r whose phase gives the origin. That band is
the strongest part of the replica, so it survives lossy coding. Frequencies are in cycles per stored pixel.
"""

from typing import NamedTuple

import cv2
import numpy as np

from burstsharp.arrays import Array, FloatArray, as_float32
from burstsharp.degradation.interpolation import NEAREST_NEIGHBOR, Interpolation, Lattice

# All values are chosen.
_RELATIVE_HALF_WIDTH = 0.4  # of a band, relative to its center
_BAND_SPACING = 0.5  # between the centers of adjacent bands, in half widths
_BAND_OVERSAMPLING, _PEAK_OVERSAMPLING = 1.3, 16
_TAPER_LENGTH = 8  # pixels at each end of a line
_MIN_HALF_WIDTH_BINS = 2
_AMBIGUOUS_END_RADIUS = 0.22  # pixels; under the 0.25 by which consistent rounding displaces an end
_RUN_WINDOW_LENGTH = 9  # changes; holds the end of a run at any pitch up to 8
_MAX_REPEAT_FRACTION = 0.2  # a change below this fraction of its window's largest is a repeated pixel
_RUN_PITCH_TOLERANCE = 0.05
_RUN_SNAP_TOLERANCE = 0.3  # pixels; whole runs locate their samples no better


class Carrier(NamedTuple):
    """The strongest tone of a squared band."""

    lattice: Lattice
    coherence: float
    """The fraction of z^2 that is the tone: 1 for an exact enlargement, and near 0 without one."""
    significance: float
    """The tone's power over its expected power if the phases at different positions were independent."""


class LineSpectra:
    """The whitened spectra of image lines."""

    def __init__(self, lines: FloatArray) -> None:
        """Transform `lines`, (count, length)."""
        differences = np.diff(lines, 2, axis=1)
        positions = np.arange(differences.shape[1])
        edge_distances = np.minimum(positions, positions[::-1])
        taper = as_float32(np.sin(np.pi / 2 * np.minimum((edge_distances + 0.5) / _TAPER_LENGTH, 1)) ** 2)
        self._size = cv2.getOptimalDFTSize(lines.shape[1])
        spectra = np.fft.rfft(differences * taper, self._size)
        # Whitening each bin by itself also flattens the peaks of a periodic scene.
        amplitudes = np.sqrt(np.square(np.abs(spectra)).mean(0))
        self._spectra = spectra / (amplitudes + np.float32(1e-6 * amplitudes.max() + 1e-30))

    def scan_carriers(self, min_pitch: float, max_pitch: float) -> list[Carrier]:
        """Find the carrier of each of the overlapping bands that cover these pitches, the largest first."""
        carriers, center = [], 0.5 / max_pitch
        while True:
            step = _BAND_SPACING * _get_half_width(center)
            if carrier := self.find_carrier(0.5 / center, 0.6 * step / center):
                carriers.append(carrier)
            if center + step / 2 >= 0.5 / min_pitch:
                return carriers
            center += step

    def find_carrier(self, pitch: float, tolerance: float) -> Carrier | None:
        """Find the carrier within the fraction `tolerance` of `pitch`, or None if the lines are too short."""
        center, half_width = 0.5 / pitch * self._size, _get_half_width(0.5 / pitch) * self._size
        if half_width < _MIN_HALF_WIDTH_BINS:
            return None
        bins = np.arange(int(center - half_width) + 1, int(center + half_width) + 1)
        window = as_float32(np.cos(np.pi / 2 * (bins - center) / half_width))
        count = cv2.getOptimalDFTSize(int(_BAND_OVERSAMPLING * len(bins)) + 1)
        squares = np.square(np.fft.ifft(self._spectra[:, bins[0] : bins[-1] + 1] * window, count))
        powers = np.abs(squares)
        # Soft limiting keeps a few strong edges from deciding, and flat areas from diluting the result.
        weights = np.reciprocal(powers + np.float32(powers.mean() + 1e-30))
        profile, total = (squares * weights).sum(0), float((powers * weights).sum()) + 1e-30

        padded_count = _PEAK_OVERSAMPLING * count
        tones = np.fft.fft(profile, padded_count)
        expected = 2 * (center - bins[0]) * _PEAK_OVERSAMPLING
        radius = 2 * center * tolerance * _PEAK_OVERSAMPLING
        candidates = np.arange(int(expected - radius), int(expected + radius) + 2)
        peak = float(candidates[np.abs(tones[candidates % padded_count]).argmax()])
        peak += _interpolate_peak(np.abs(tones[(int(peak) + np.arange(-1, 2)) % padded_count]))
        tone = profile @ np.exp(-2j * np.pi * peak / padded_count * np.arange(count))
        found_pitch = self._size / (2 * int(bins[0]) + peak / _PEAK_OVERSAMPLING)
        # The second difference at index 0 is centered on pixel 1.
        lattice = Lattice.from_phase(found_pitch, 1 - float(np.angle(tone)) / (2 * np.pi) * found_pitch)
        null_power = float(np.square(np.abs(profile)).sum()) + 1e-30
        return Carrier(lattice, float(abs(tone)) / total, float(abs(tone)) ** 2 / null_power)


def estimate_run_pitch(lines: FloatArray, min_pitch: float, max_pitch: float) -> float | None:
    """Return the pitch of runs of equal pixels in `lines`, or None if it is outside these bounds.

    At a small fractional pitch, nearest-neighbor interpolation may have no carrier at all.
    """
    changes = _measure_changes(lines)
    maxima = cv2.dilate(changes[None], np.ones((1, _RUN_WINDOW_LENGTH), np.uint8))[0]
    run_count = int(np.count_nonzero(changes > _MAX_REPEAT_FRACTION * maxima))
    pitch = int(np.count_nonzero(maxima)) / max(run_count, 1)
    if not min_pitch <= pitch <= max_pitch * (1 + _RUN_PITCH_TOLERANCE):
        return None
    return fit_nearest_neighbor(lines, pitch, _RUN_PITCH_TOLERANCE).lattice.pitch


def fit_nearest_neighbor(lines: FloatArray, pitch: float, tolerance: float) -> Interpolation:
    """Fit runs of equal pixels to `lines`, (count, length), within the fraction `tolerance` of `pitch`.

    At a fractional pitch the kernel's aliasing displaces the carrier, so the lattice is taken from the tone
    of the changes between pixels. Rounding decides where a run ends, so an end near a pixel's center goes to
    the larger of the two adjacent changes.
    """
    changes, length = _measure_changes(lines), lines.shape[1]
    size = _PEAK_OVERSAMPLING * cv2.getOptimalDFTSize(length + length % 2)
    bins = np.arange(int(size / pitch * (1 - tolerance)), int(size / pitch * (1 + tolerance)) + 2)
    tones = np.fft.fft(changes - changes.mean(), size)[bins]
    pitch = size / int(bins[np.abs(tones).argmax()])
    # Change j lies at position j + 0.5, and a sample half a pitch after a run's end.
    phase = -float(np.angle(tones[np.abs(tones).argmax()])) / (2 * np.pi)
    lattice = Lattice.from_phase(pitch, (phase + 0.5) * pitch + 0.5)
    ends = lattice.origin + pitch * (np.arange(-1, length / pitch + 1) + 0.5)
    left = np.floor(ends - 0.5).astype(int)
    padded = np.pad(changes, 1, constant_values=changes.mean())
    is_right = padded.take(left + 2, mode="clip") > padded.take(left + 1, mode="clip")
    offsets = ends - (left + 1)  # from the center of the pixel between the two changes
    is_right = np.where(np.abs(offsets) < _AMBIGUOUS_END_RADIUS, is_right, offsets > 0)
    positions = np.searchsorted(left + is_right, np.arange(length)) - 1.0
    snapped = lattice.snap_to_uncropped(length, _RUN_SNAP_TOLERANCE)
    return Interpolation(
        snapped, NEAREST_NEIGHBOR, positions + round((lattice.origin - snapped.origin) / pitch)
    )


def _measure_changes(lines: FloatArray) -> FloatArray:
    """Measure the change between adjacent pixels as sqrt(mean |difference|), of shape (length - 1,)."""
    return as_float32(np.sqrt(np.abs(np.diff(lines, axis=1)).mean(0)))


def _get_half_width(center: float) -> float:
    """Return the half width of the band at frequency `center`, which stays under the Nyquist frequency."""
    return min(_RELATIVE_HALF_WIDTH * center, 0.5 - center)


def _interpolate_peak(values: Array) -> float:
    """Return the offset of the maximum of the parabola through three `values`, or 0 if it is no peak."""
    left, middle, right = values.tolist()
    return float((right - left) / (2 * (2 * middle - left - right))) if middle > max(left, right) else 0.0
