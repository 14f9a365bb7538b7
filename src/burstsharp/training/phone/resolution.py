"""The verdict on a merge, from the Fourier ring correlation of two halves of the frames.

`estimation.resolution` explains the measurement, and this module computes it with ONNX operators, for a grid
of scale 2. Frequencies are in cycles per input pixel.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from burstsharp.estimation.resolution import NYQUIST_FREQUENCY
from burstsharp.mobile.graphs import REGION_SIDE_LR
from burstsharp.training.phone import filters
from burstsharp.training.phone.normal_equations import NormalEquations
from burstsharp.training.phone.solver import interpolate_samples

SUBSET_COUNT = 3
"""The subsets of `split_frames`: the reference, the rest of its half, and the second half."""

_SCALE = 2
_SIDE = _SCALE * REGION_SIDE_LR
_SMOOTHNESS, _ITERATION_COUNT = 0.008, 8  # Of the linear estimates. Tuned.
# These have the values of `estimation.linear_patch`, `estimation.resolution` and `pipeline.verdict`.
_SUPPORT_SIGMA_LR, _FULL_SUPPORT_FRACTION, _TAPER_LR = 1.5, 0.3, 8
_RINGS_PER_CYCLE, _MIN_CUTOFF, _CURVE_SAMPLE_COUNT = 32, 0.1, 181
_COHERENCE_WINDOW_BINS, _WHITENING_WINDOW_BINS = 9, 5
_MIN_EFFECTIVE_FRAME_COUNT, _MIN_DETAIL_GAIN, _MIN_DETAIL_CUTOFF = 1.3, 1.25, 0.6
_EPSILON = 1e-12


def split_frames(frame_indices: Tensor, frame_weights: Tensor) -> Tensor:
    """Bisect the frames in time by weight, since neighbors share the errors of a codec or a temporal filter.

    Args:
        frame_indices: Each frame's position in the burst, the reference first, (frames,).
        frame_weights: Each frame's mean robust weight, (frames,).

    Returns:
        Each frame's subset index as a float, (frames,).
    """
    preceding_weights = ((frame_indices[:, None] > frame_indices).float() * frame_weights).sum(1)
    is_late = (2 * preceding_weights + frame_weights > frame_weights.sum()).float()
    return (frame_indices != frame_indices[:1]).float() + (is_late - is_late[:1]).abs()


def assess_merge(subsets: NormalEquations, effective_frame_count: Tensor) -> tuple[Tensor, Tensor]:
    """Classify the merge of the luma equations of the three `subsets`.

    Returns:
        An index into `VERDICTS`, (1,) int32, and the resolution gain, (1,).
    """
    equations = subsets.combine_subsets((0, 1), (2,), (0,))
    estimates = filters.crop_region(interpolate_samples(equations, _SMOOTHNESS, _ITERATION_COUNT))
    densities = filters.crop_region(filters.blur_multiscale(equations.density[:2], _SUPPORT_SIGMA_LR))
    support = densities / (_FULL_SUPPORT_FRACTION * densities.amax((2, 3), keepdim=True) + _EPSILON)
    cutoff, single_frame_cutoff = measure_cutoffs(estimates[:, 0], support.amin((0, 1)).clamp(max=1))
    is_merged = effective_frame_count >= _MIN_EFFECTIVE_FRAME_COUNT
    gain = torch.where(is_merged, cutoff / single_frame_cutoff, 1)
    has_detail = (gain >= _MIN_DETAIL_GAIN) & (cutoff >= _MIN_DETAIL_CUTOFF)
    return is_merged.int() + has_detail.int(), gain


def measure_cutoffs(estimates: Tensor, support: Tensor) -> tuple[Tensor, Tensor]:
    """Measure the cutoffs of all frames and of the reference alone, each (1,).

    Args:
        estimates: The first half's, the second half's and the reference's, (3, 224, 224).
        support: From 0 to 1, low where one half has almost no samples, (224, 224).
    """
    frequencies = (filters.create_range(_SIDE) - _SIDE // 2) / REGION_SIDE_LR
    first, second, reference = _compute_spectra(estimates, support, frequencies)
    merged = (first + second) / 2
    cross_power = _multiply_spectra(first, second)
    powers = (
        cross_power,
        cross_power * (1 - _compute_replica_coherence(merged, frequencies)),
        _multiply_spectra(merged, merged),
        _multiply_spectra(reference, second),
        _multiply_spectra(reference, reference),
    )
    ring_indices = ((frequencies**2 + frequencies[:, None] ** 2).sqrt() * _RINGS_PER_CYCLE).round().long()
    ring_sums = torch.stack(
        [
            torch.zeros(2 * _RINGS_PER_CYCLE).scatter_add(0, ring_indices.flatten(), p.flatten())
            for p in powers
        ]
    )
    padded = functional.pad(ring_sums[:, : _RINGS_PER_CYCLE + 1], (1, 1))
    cross, signal, merged_power, reference_cross, reference_power = (
        padded[:, :-2] + 2 * padded[:, 1:-1] + padded[:, 2:]
    )
    cutoff = _find_cutoff(signal / (merged_power + _EPSILON), _SCALE * NYQUIST_FREQUENCY)
    reference_fraction = (reference_cross.relu() / (cross.abs() + _EPSILON)) ** 2 * (
        signal / (reference_power + _EPSILON)
    )
    return cutoff, _find_cutoff(reference_fraction, cutoff)


def _compute_spectra(estimates: Tensor, support: Tensor, frequencies: Tensor) -> Tensor:
    """Compute the centered DFTs of the windowed Laplacians, (3, 2, 224, 224) as (real, imaginary)."""
    stencil = torch.tensor([[[[0.0, 1, 0], [1, -4, 1], [0, 1, 0]]]])
    laplacians = functional.conv2d(functional.pad(estimates[:, None], (1, 1, 1, 1), "reflect"), stencil)
    positions = (filters.create_range(_SIDE) + 0.5) / _SCALE
    ramp = (torch.minimum(positions, REGION_SIDE_LR - positions) / _TAPER_LR).clamp(max=1)
    taper = (math.pi / 2 * ramp).sin() ** 2
    windowed = laplacians * (taper * taper[:, None] * support)
    angles = 2 * math.pi * frequencies[:, None] * positions
    cosines, sines = angles.cos(), angles.sin()
    even, odd = windowed @ cosines.T, windowed @ sines.T
    return torch.cat([cosines @ even - sines @ odd, sines @ even + cosines @ odd], 1)


def _multiply_spectra(first: Tensor, second: Tensor) -> Tensor:
    """Compute Re(first * conj(second)) from (2, 224, 224) each."""
    return first[0] * second[0] + first[1] * second[1]


def _compute_replica_coherence(spectrum: Tensor, frequencies: Tensor) -> Tensor:
    """Compute the local squared coherence of each frequency beyond the Nyquist limit with its alias.

    It is 1 for frames that sample the same positions, or that a codec interpolated from one frame.
    """
    box_taps = torch.ones(_WHITENING_WINDOW_BINS)
    local_power = filters.convolve_separable(_multiply_spectra(spectrum, spectrum)[None, None], box_taps)
    whitened = spectrum / (local_power[0] + _EPSILON).sqrt()
    orders, bins = frequencies.round(), filters.create_range(_SIDE)
    alias_indices = (bins - REGION_SIDE_LR * orders).long()
    alias = whitened[:, alias_indices][:, :, alias_indices]
    products = [
        _multiply_spectra(whitened, alias),
        whitened[1] * alias[0] - whitened[0] * alias[1],
        _multiply_spectra(whitened, whitened),
        _multiply_spectra(alias, alias),
    ]
    is_in_window = ((bins[:, None] - bins).abs() < _COHERENCE_WINDOW_BINS / 2) & (orders[:, None] == orders)
    real, imaginary, power, alias_power = filters.apply_separable_matrix(
        is_in_window.float(), torch.stack(products)
    )
    is_aliased = (orders.abs() + orders[:, None].abs() > 0).float()
    coherence: Tensor = (real**2 + imaginary**2) / (power * alias_power + _EPSILON)
    return is_aliased * coherence


def _find_cutoff(signal_fraction: Tensor, max_frequency: Tensor | float) -> Tensor:
    """Find the frequency up to which the integral of (the rings' `signal_fraction` - 1/2) is largest."""
    steps = torch.arange(float(_CURVE_SAMPLE_COUNT)) / (_CURVE_SAMPLE_COUNT - 1)
    frequencies = _MIN_CUTOFF + steps * (max_frequency - _MIN_CUTOFF)
    distances = frequencies[:, None] * _RINGS_PER_CYCLE - torch.arange(_RINGS_PER_CYCLE + 1.0)
    curve = ((1 - distances.abs()).relu() * signal_fraction.clamp(0, 1)).sum(1)
    return frequencies[(curve - 0.5).cumsum(0).argmax(0, keepdim=True)]
