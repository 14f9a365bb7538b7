"""Inference with the spectral network, which restores detail that the prior leaves in the residual."""

import numpy as np

from burstsharp import parallel
from burstsharp.arrays import Array, FloatArray, as_float32
from burstsharp.imaging.inference import OnnxModel, get_shipped_model_path
from burstsharp.networks.array_problem import ArrayProblem
from burstsharp.networks.spectral_inputs import FEATURE_COUNT, PatchSpectra, synthesize_plane
from burstsharp.networks.unrolled import correct_low_frequencies


def refine_spectra(problem: ArrayProblem, estimate: FloatArray) -> FloatArray:
    """Add a luma correction to `estimate`, (1, 3, height, width).

    Each frequency of each patch gets a real combination of that frequency in the candidates, so the
    correction cannot create a pattern that none of them holds.
    """
    spectra = PatchSpectra(problem, estimate)

    def correct_row(row: int) -> Array:
        features, candidates = spectra.encode_row(row)
        network = OnnxModel(get_shipped_model_path("spectral"), "spectral")
        (gains,) = network(features=features.reshape(FEATURE_COUNT, -1))
        return np.asarray((gains.reshape(candidates.shape) * candidates).sum(0))

    rows = parallel.map_parallel(correct_row, range(spectra.row_count))
    correction = synthesize_plane(np.stack(rows), estimate.shape[2:])
    return as_float32(correct_low_frequencies(problem, estimate + correction))
