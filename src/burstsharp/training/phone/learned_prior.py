"""The desktop's `quick` prior, run on the luma as on a gray burst."""

import torch
from torch import Tensor

from burstsharp.mobile.graphs import SCALE
from burstsharp.networks.inputs import Conditioning
from burstsharp.networks.unrolled import StageInputs, StageOutputs, StaticInputs, run_unrolled_network
from burstsharp.training.phone import filters
from burstsharp.training.phone.normal_equations import NormalEquations
from burstsharp.training.phone.robust_weights import NoiseEstimate
from burstsharp.training.phone.shipped_networks import load_quick_prior
from burstsharp.training.phone.solver import Blur

_PSF_RADIUS_HR = 7  # Of the network's preconditioner. Chosen.


class _LumaProblem:
    """The `UnrolledProblem` of one channel. Its scale is a Python number, so that fixed blurs stay cheap."""

    def __init__(self, equations: NormalEquations, blur: Blur, estimate: Tensor, conditioning: Conditioning):
        self.rhs, self.density, self.map_estimate = equations.rhs, equations.density, estimate
        self.misfit = 0 * estimate + 1
        self.subset_corrections = self.subset_shares = None
        self.conditioning = conditioning
        self._blur, self._compute_residual = blur, equations.build_residual_map()

    def blur_planes(self, planes: Tensor, sigma_hr: Tensor | float) -> Tensor:
        """Blur by a Gaussian of `sigma_hr`: the PSF's if it is a tensor, and otherwise a wide one."""
        if not isinstance(sigma_hr, Tensor):
            return filters.blur_multiscale(planes, sigma_hr / SCALE)
        offsets = torch.arange(-_PSF_RADIUS_HR, _PSF_RADIUS_HR + 1.0)
        return filters.convolve_separable(planes, filters.compute_gaussian_weights(offsets, sigma_hr))

    def compute_residuals(self, estimate: Tensor) -> tuple[Tensor, Tensor]:
        """Compute b - N B x and B'(b - N B x)."""
        residuals = self._compute_residual(self._blur.apply_forward(estimate))
        return residuals, self._blur.apply_adjoint(residuals)


def apply_learned_prior(
    equations: NormalEquations, blur: Blur, map_estimate: Tensor, psf_sigma_lr: Tensor, noise: NoiseEstimate
) -> Tensor:
    """Refine the luma `map_estimate`, (1, 1, 480, 480). It, `equations` and `noise` are normalized."""
    conditioning = Conditioning(
        scale=SCALE,
        psf_sigma_lr=psf_sigma_lr.reshape(1),
        shot_noise=0,
        read_noise=3 * noise.variance,  # A solved channel averages three recorded ones.
        registration_sigma_lr=noise.registration_variance.sqrt(),
        sharpening_amount=0,
        is_linear=0,
        is_mosaic=0,
        is_gray=1,
        is_compressed=noise.is_compressed,
        is_chroma_subsampled=0,
    )
    problem = _LumaProblem(equations, blur, map_estimate, conditioning)
    estimate: Tensor = run_unrolled_network(problem, _run_gray_stage, load_quick_prior().architecture)
    return estimate


def _run_gray_stage(
    stage_index: int,
    state: Tensor | None,
    stage_inputs: StageInputs,
    static_inputs: StaticInputs,
    conditioning: Conditioning,
) -> StageOutputs:
    """Run one stage with the luma in all three color channels, and average its outputs over them."""
    one = torch.ones(1, 1, 1, 1)
    stage_colors, static_colors = (
        [torch.cat([planes] * 3, 1) for planes in inputs[:3]] for inputs in (stage_inputs, static_inputs)
    )
    state, *outputs = load_quick_prior()(
        stage_index,
        state,
        StageInputs(*stage_colors),
        StaticInputs._make([*static_colors, *(one * planes for planes in static_inputs[3:])]),
        Conditioning._make(one * value for value in conditioning),
    )
    return StageOutputs(state, *(planes.mean(1, keepdim=True) for planes in outputs))
