"""The highest frequency that independent frames reproduce, by Fourier ring correlation (FRC).

The *signal fraction* of an estimate is its squared correlation with the scene on one ring of frequencies. Its
*cutoff* is where that falls to 1/2, so that the error is as strong as the signal. The scene is unknown, but
the cross-power of two independent halves estimates its power. Frequencies are in cycles per input pixel.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from burstsharp.arrays import Array
from burstsharp.estimation.linear_patch import PatchEstimates
from burstsharp.imaging.filters import compute_laplacian

NYQUIST_FREQUENCY = 0.5
"""Of one frame, in cycles per input pixel."""

_RING_WIDTH = 1 / 32  # two bins of a 64-pixel patch; chosen
_CUTOFF_SIGNAL_FRACTION = 0.5
_MIN_CUTOFF = 0.1  # a patch has too few lower frequencies to measure; chosen
_LOW_RINGS, _HIGH_RINGS, _ALIASED_RINGS = slice(3, 6), slice(9, 13), slice(20, 26)  # see `Resolution`
_EPSILON = 1e-30
_TAPER_LR = 8  # the width of the window's border; chosen
_RING_KERNEL = np.array([1, 2, 1]) / 4  # smooths across rings; chosen
_COHERENCE_WINDOW_BINS = 9  # per side; unrelated spectra then have a coherence of about 0.02
_WHITENING_WINDOW_BINS = 5  # chosen
_CURVE_SAMPLE_COUNT = 400


class Resolution(NamedTuple):
    """The outcome of the measurement, pooled over the patches."""

    cutoff: float
    """Of the estimate from all frames."""
    single_frame_cutoff: float
    """Of the reference alone; at most `cutoff`."""
    contrast: float
    """The RMS normalized intensity of the scene in the octave around 1/8 cycle per pixel."""
    blur_attenuation: float
    """How many times weaker the scene's power is near 1/3 cycle per pixel than 1 / f^2 predicts from 1/8."""
    replica_fraction: float
    """The part of the merged power at 0.6 to 0.8 cycles per pixel that only repeats lower frequencies."""

    @property
    def gain(self) -> float:
        """The ratio of the two cutoffs."""
        return self.cutoff / self.single_frame_cutoff


def measure_resolution(patches: Sequence[PatchEstimates], max_frequency: float) -> Resolution:
    """Measure the cutoffs of the merged frames and of the reference, up to `max_frequency`.

    With the halves' spectra A and B, the reference's R, and <.> a ring's sum of products over all patches:
    the merged signal fraction is (<A, B> - replica power) / <M, M> with M = (A + B) / 2, and the reference's
    is <R, B>^2 / (<R, R> <A, B>) times (1 - replica power / <A, B>). B does not contain the reference.
    """
    cross, replica, merged, reference_cross, reference = np.sum(
        [_sum_ring_powers(patch) for patch in patches], 0
    )
    merged_fraction = (cross - replica) / (merged + _EPSILON)
    reference_fraction = (
        np.maximum(reference_cross, 0) ** 2 * (cross - replica) / (reference * cross**2 + _EPSILON)
    )
    cutoff = find_cutoff(merged_fraction, max_frequency)
    single_frame_cutoff = find_cutoff(reference_fraction, cutoff)
    # Under a 1 / f^2 spectrum, a ring's power divided by the Laplacian's gain and times f is constant.
    frequencies = _RING_WIDTH * np.arange(len(cross)).clip(1)
    octave_power = (
        cross / (2 * np.pi * frequencies) ** 4 * frequencies * np.log(2) / (_RING_WIDTH * len(patches))
    )
    low_power, high_power = (
        max(float(octave_power[rings].mean()), _EPSILON) for rings in (_LOW_RINGS, _HIGH_RINGS)
    )
    return Resolution(
        cutoff=cutoff,
        single_frame_cutoff=single_frame_cutoff,
        contrast=low_power**0.5,
        blur_attenuation=low_power / high_power,
        replica_fraction=float(np.mean((replica / (merged + _EPSILON))[_ALIASED_RINGS])),
    )


def find_cutoff(signal_fraction: Array, max_frequency: float) -> float:
    """Find the step that best separates the rings whose `signal_fraction` is over 1/2 from the others.

    It maximizes the integral of (fraction - 1/2) from 0, so one deviating ring does not decide it.
    """
    frequencies = np.linspace(min(_MIN_CUTOFF, max_frequency), max_frequency, _CURVE_SAMPLE_COUNT)
    curve = np.interp(frequencies, _RING_WIDTH * np.arange(len(signal_fraction)), signal_fraction.clip(0, 1))
    return float(frequencies[np.cumsum(curve - _CUTOFF_SIGNAL_FRACTION).argmax()])


def compute_spectrum(plane: Array, patch: PatchEstimates) -> Array:
    """Compute the DFT of an image of `patch`, windowed by its support, with frequency 0 at the center.

    The Laplacian is taken first, so that strong low frequencies do not leak into the weak high ones.
    """
    positions = [np.arange(length) + 0.5 for length in plane.shape]
    ramps = [np.minimum(axis, axis[::-1]) / (_TAPER_LR * patch.scale) for axis in positions]
    tapers = [np.sin(np.pi / 2 * ramp.clip(0, 1)) ** 2 for ramp in ramps]
    window = (np.outer(*tapers) * patch.support).astype(np.float32)
    detail = compute_laplacian(np.ascontiguousarray(plane, np.float32)) * window
    return np.fft.fftshift(
        np.fft.fft2(detail * np.float32(patch.scale**2 / (np.linalg.norm(window) + _EPSILON)), norm="ortho")
    )


def sum_rings(power: Array, scale: int) -> Array:
    """Sum a centered `power` spectrum over rings of `_RING_WIDTH` up to the grid's Nyquist frequency."""
    radii = np.hypot(*_get_frequencies(power.shape, scale))
    ring_count = round(scale * NYQUIST_FREQUENCY / _RING_WIDTH) + 1
    return np.bincount(np.rint(radii / _RING_WIDTH).astype(int).ravel(), power.ravel(), ring_count)[
        :ring_count
    ]


def _get_frequencies(shape: tuple[int, ...], scale: int) -> tuple[Array, Array]:
    """Return the x and y frequencies of a centered spectrum, as a row and a column."""
    y, x = (np.fft.fftshift(np.fft.fftfreq(length, 1 / scale)) for length in shape)
    return x[None], y[:, None]


def _sum_ring_powers(patch: PatchEstimates) -> Array:
    """Compute the five smoothed ring sums of `measure_resolution` for one patch, (5, rings)."""
    first, second, reference = (compute_spectrum(plane, patch) for plane in (*patch.halves, patch.reference))
    powers = (
        (first * second.conj()).real,
        _compute_replica_power(first, second, patch),
        np.abs((first + second) / 2) ** 2,
        (reference * second.conj()).real,
        np.abs(reference) ** 2,
    )
    return np.array([np.convolve(sum_rings(power, patch.scale), _RING_KERNEL, "same") for power in powers])


def _compute_replica_power(first: Array, second: Array, patch: PatchEstimates) -> Array:
    """Compute the halves' common power that is a replica of the frequencies under the Nyquist limit.

    Frames that sample the same positions, or that were interpolated from one frame, agree at a frequency f
    beyond the limit because they repeat its alias g = f - round(f). A scene has no such correlation. The
    replica's power is Re(A B*) times the local squared coherence between M(f) and M(g), with M = A + B.
    """

    def smooth(values: Array) -> Array:
        return cv2.blur(np.ascontiguousarray(values), (_COHERENCE_WINDOW_BINS,) * 2)

    # The estimator's gain varies quickly with f, which would lower the coherence.
    whitened = first + second
    whitened /= np.sqrt(cv2.blur(np.abs(whitened) ** 2, (_WHITENING_WINDOW_BINS,) * 2).clip(_EPSILON))
    x_orders, y_orders = (
        np.rint(axis).astype(int).ravel() for axis in _get_frequencies(first.shape, patch.scale)
    )
    coherence = np.zeros(first.shape, np.float32)
    for x_order, y_order in product(np.unique(x_orders), np.unique(y_orders)):
        if x_order or y_order:
            rows, columns = np.flatnonzero(y_orders == y_order)[:, None], np.flatnonzero(x_orders == x_order)
            replica = whitened[rows, columns]
            alias = whitened[rows - y_order * patch.box.height, columns - x_order * patch.box.width]
            cross = replica * alias.conj()
            coherence[rows, columns] = (smooth(cross.real) ** 2 + smooth(cross.imag) ** 2) / (
                smooth(np.abs(replica) ** 2) * smooth(np.abs(alias) ** 2)
            ).clip(_EPSILON)
    return np.asarray(coherence * (first * second.conj()).real)
