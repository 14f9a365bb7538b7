"""The inputs of the learned prior: normal equations, a MAP estimate, and scalars that describe the burst."""

from collections.abc import Callable
from functools import partial, reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from burstsharp.arrays import FloatArray, as_float32
from burstsharp.imaging.blur import Blur
from burstsharp.imaging.color import apply_color_matrix, apply_color_matrix_in_place
from burstsharp.imaging.normal_equations import NormalEquations, compute_residual


class Conditioning(NamedTuple):
    """Scalars or, in a batch, one array or tensor each. Exported models depend on the order of the fields."""

    scale: Any
    """Grid pixels per pixel of a typical frame."""
    psf_sigma_lr: Any
    shot_noise: Any
    read_noise: Any
    """The noise variance is shot_noise * intensity + read_noise, in normalized intensities."""
    registration_sigma_lr: Any
    sharpening_amount: Any
    is_linear: Any
    is_mosaic: Any
    is_gray: Any
    is_compressed: Any
    is_chroma_subsampled: Any


class NetworkInputs(NamedTuple):
    """One tile, with one or three channels."""

    groups: list[tuple[NormalEquations, Blur]]
    """One for each blur geometry. A sample of the reference has weight 1."""
    color_matrix: FloatArray
    map_estimate: FloatArray
    """The estimate under the Huber prior, in recorded channels."""
    misfit: FloatArray
    """(height, width): the local squared residual of that estimate, over the noise variance."""
    conditioning: Conditioning
    subset_corrections: FloatArray | None = None
    """(3, channels, height, width): the mean residual of that estimate for the reference, the frames near it
    in time, and the far ones. None for a network that does not read them."""
    subset_shares: FloatArray | None = None
    """(3, height, width): each of those subsets' fraction of the local weight."""


class ResidualOperator:
    """Computes `UnrolledProblem.compute_residuals` for one example with the compiled kernels."""

    def __init__(self, groups: list[tuple[NormalEquations, Blur]], color_matrix: FloatArray) -> None:
        self.groups = [(equations, blur, blur.normalize_peak_gain()) for equations, blur in groups]
        self.color_matrix, self.inverse_color_matrix = color_matrix, np.linalg.inv(color_matrix)
        self._to_solved: Callable[[FloatArray], FloatArray] = as_float32
        self._to_recorded: Callable[[FloatArray], FloatArray] = as_float32
        # A blur that is the same in all channels commutes with the color matrix.
        if not all(blur.has_equal_channels for _, blur in groups):
            self._to_solved = partial(apply_color_matrix, self.inverse_color_matrix)
            self._to_recorded = partial(apply_color_matrix_in_place, color_matrix)

    def __call__(self, estimate: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Compute b - N B x and its back-projection B'(b - N B x), each summed over the groups.

        `estimate` is (3, height, width) in recorded channels. If one channel was recorded, x is their mean.
        """
        solved = self._to_solved(estimate if len(self.color_matrix) == 3 else estimate.mean(0)[None].copy())
        residuals = [
            compute_residual(equations, self._to_recorded(blur(solved))) for equations, blur, _ in self.groups
        ]
        back_projections = [
            normalized_blur(self._to_solved(residual), transpose=True)
            for residual, (_, _, normalized_blur) in zip(residuals, self.groups, strict=True)
        ]
        return reduce(add, residuals), self._to_recorded(reduce(add, back_projections))
