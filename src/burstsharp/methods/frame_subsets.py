"""What the reference, the frames near it in time and the far ones would each change in the MAP estimate.

The pooled normal equations hide which frames disagree, so a network that reads only those cannot undo a wrong
robust weight. The shipped networks were trained with the constants of this module.
"""

from collections.abc import Sequence
from functools import reduce
from operator import add

import numpy as np

from burstsharp.arrays import FloatArray, as_float32
from burstsharp.estimation.frame_samples import FrameSamples
from burstsharp.estimation.model import BurstModel
from burstsharp.estimation.tile import Tile
from burstsharp.imaging.data_term import DataTerm
from burstsharp.imaging.filters import blur_gaussian
from burstsharp.imaging.normal_equations import compute_residual

_NEAR_FRACTION = 1 / 3  # of the frames other than the reference
_CORRECTION_SIGMA_LR, _LOCAL_SIGMA_LR = 0.3, 1.2
_LOCAL_DENSITY_WEIGHT = 0.25  # fades a correction between its subset's samples
_TOTAL_DENSITY_WEIGHT = 0.005  # fades the correction of a subset that has almost no weight


def split_frames_by_time(model: BurstModel, tile: Tile) -> list[Sequence[FrameSamples]]:
    """Split the tile's frames into the reference, the nearest third of the others, and the rest."""
    reference_index = model.reference.frame.index
    others = sorted(
        tile.frame_samples[1:],
        key=lambda samples: abs(samples.get_frame(model).frame.index - reference_index),
    )
    near_count = int(np.ceil(_NEAR_FRACTION * len(others)))
    return [[tile.reference], others[:near_count], others[near_count:]]


def compute_subset_corrections(
    model: BurstModel, tile: Tile, data_terms: Sequence[DataTerm]
) -> tuple[FloatArray, FloatArray]:
    """Compute each subset's mean residual against the tile's estimate, and its share of the weight.

    Returns:
        G(b - N M B x) / (G(density) + a regularizer) for a Gaussian G of 0.3 input pixels, as (subsets,
        channels, height, width); and the fractions of the local density, (subsets, height, width).
    """
    predictions = tile.blur_estimate(model).values()

    def blur_planes(planes: FloatArray, sigma_lr: float) -> FloatArray:
        return np.stack([blur_gaussian(plane, sigma_lr * tile.grid.scale) for plane in planes])

    densities = [reduce(add, (equations.density for equations, _ in term.groups)) for term in data_terms]
    local_densities = [blur_planes(density, _LOCAL_SIGMA_LR) for density in densities]
    total_density = reduce(add, local_densities) + 1e-6
    corrections = []
    for term, density, local_density in zip(data_terms, densities, local_densities, strict=True):
        groups = zip(term.groups, predictions, strict=True)
        residual = reduce(add, (compute_residual(equations, blurred) for (equations, _), blurred in groups))
        regularizer = _LOCAL_DENSITY_WEIGHT * local_density + _TOTAL_DENSITY_WEIGHT * total_density
        corrections.append(
            blur_planes(residual, _CORRECTION_SIGMA_LR)
            / (blur_planes(density, _CORRECTION_SIGMA_LR) + regularizer)
        )
    shares = [(local_density / total_density).mean(0) for local_density in local_densities]
    return as_float32(np.stack(corrections)), as_float32(np.stack(shares))
