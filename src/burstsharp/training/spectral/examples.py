"""Examples for the spectral network: frequencies of patches, sampled from the shipped prior's results."""

import numpy as np
from numpy.random import Generator

from burstsharp.arrays import Array, FloatArray, as_float32
from burstsharp.imaging.inference import get_shipped_model_path
from burstsharp.networks.array_problem import ArrayProblem, estimate_with_network
from burstsharp.networks.onnx_prior import OnnxPrior
from burstsharp.networks.spectral_inputs import (
    PATCH_SIZE,
    PatchSpectra,
    pad_to_patches,
    split_into_patches,
    transform_patches,
)
from burstsharp.training.data_sources import DataSources
from burstsharp.training.example_loader import Example
from burstsharp.training.learned.examples import simulate_and_solve
from burstsharp.training.sampling import create_rng

FREQUENCY_COUNT = 4096
"""Of an example; chosen."""
_MIN_SQUARED_ERROR = 2e-5  # as in the distortion loss
# Of the fit of the PSF's error; chosen.
_PASSBAND_POWER, _MIN_POWER, _DAMPING, _MAX_COEFFICIENT = 0.25, 0.05, 0.1, 1.5


def generate_example(sources: DataSources, seed: int, index: int) -> Example:
    """Simulate and solve the burst that `seed` and `index` determine, and sample its frequencies."""
    rng = create_rng(seed, index)
    solved = simulate_and_solve(sources, rng)
    problem = ArrayProblem(solved.network_inputs)
    estimate = estimate_with_network(problem, OnnxPrior(get_shipped_model_path("learned")))
    return pack_example(problem, estimate, solved.ground_truth, solved.saturation_level, rng)


def pack_example(
    problem: ArrayProblem,
    estimate: FloatArray,
    ground_truth: FloatArray,
    saturation_level: float,
    rng: Generator,
) -> Example:
    """Sample frequencies in proportion to their candidates' energy, from the patches with a ground truth.

    Returns:
        `features`, and `spectra`: the real and imaginary parts of the luma's error, then of each candidate.
        They are scaled so that a mean of squares over the example estimates a fraction of the image's MSE.
    """
    errors = np.where(
        ground_truth >= saturation_level, (saturation_level - estimate[0]).clip(0), ground_truth - estimate[0]
    )
    error_spectra = transform_patches(split_into_patches(pad_to_patches(errors.mean(0)[None])))
    is_known = np.isfinite(error_spectra).all((0, 3, 4))
    spectra = PatchSpectra(problem, estimate)
    features, candidates = (
        np.stack(rows, 1) for rows in zip(*map(spectra.encode_row, range(spectra.row_count)), strict=True)
    )
    features, errors_and_candidates = (
        array[:, is_known].reshape(len(array), -1).T
        for array in (features, np.concatenate([error_spectra, candidates]))
    )
    energies = np.square(np.abs(errors_and_candidates[:, 1:]), dtype=float).sum(1) + 1e-20
    indices = rng.choice(len(energies), FREQUENCY_COUNT, p=energies / energies.sum())
    # The window's squares sum to PATCH_SIZE^2 / 4.
    mean_error_energy = (np.nanmean(errors**2) + _MIN_SQUARED_ERROR) * PATCH_SIZE**2 / 4
    factors = np.sqrt(energies.mean() / (energies[indices, None] * mean_error_energy))
    scaled = factors * errors_and_candidates[indices]
    scaled[:, 0] -= fit_psf_error(
        scaled[:, 0], scaled[:, 1], spectra.power.ravel()[indices % spectra.power.size]
    )
    return Example(
        {"features": features[indices].astype(np.float16)},
        {"spectra": as_float32(np.stack([scaled.real, scaled.imag], 2)[None])},
    )


def fit_psf_error(errors: Array, details: Array, power: FloatArray) -> Array:
    """Estimate the part of `errors` that a wrong PSF width causes: a multiple of -log(power) * `details`.

    The multiple is fitted in the passband, where the prior has no influence. No feature reveals it, and it is
    shared by a whole burst, so a network would memorize it from the few thousand bursts of a run.
    """
    regressor = -np.log(power.clip(_MIN_POWER)) * details
    passband = regressor * (power > _PASSBAND_POWER)
    coefficient = np.vdot(passband, errors).real / ((1 + _DAMPING) * np.vdot(passband, passband).real + 1e-9)
    return np.asarray(np.clip(coefficient, -_MAX_COEFFICIENT, _MAX_COEFFICIENT) * regressor)
