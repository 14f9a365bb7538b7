"""The data term of a batch in torch operations, for training on a GPU.

For each group of frames, N and b are its normal equations, B is its blur and C is the color matrix from
solved to recorded channels. The residual of an image x is r = b - N C B C^-1 x, and its back-projection is
C D' C^-1 r, where D is B normalized to unit peak gain. Both are summed over the groups of each crop.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from burstsharp.backends.solver_kernels import compute_stencil_residual
from burstsharp.networks.acceleration import compile_for_gpu_training
from burstsharp.training.learned.examples import KERNEL_RADIUS_HR

# The FFT filters are causal, so the valid part of their output starts one kernel diameter in.
_VALID_START = 2 * KERNEL_RADIUS_HR


class FrameGroups(NamedTuple):
    """The normal equations and blurs of a batch, with one row per group of frames that share a blur.

    Attributes:
        rhs: b, (groups, 3, size, size).
        density: The row sums of N, of the same shape.
        coupling_x: The entries of N between horizontal neighbors, with one column fewer.
        coupling_y: Those between vertical neighbors, with one row fewer.
        coupling_diagonal: Those between diagonal neighbors, with one row and one column fewer.
        kernels: The impulse response of B in each solved channel, (groups, 3, 33, 33).
        normalized_kernels: That of D.
        color_matrix: C, (groups, 3, 3).
        inverse_color_matrix: C^-1.
        example_indices: The index within the batch of each group's crop, (groups,).
    """

    rhs: Tensor
    density: Tensor
    coupling_x: Tensor
    coupling_y: Tensor
    coupling_diagonal: Tensor
    kernels: Tensor
    normalized_kernels: Tensor
    color_matrix: Tensor
    inverse_color_matrix: Tensor
    example_indices: Tensor

    def sum_per_example(self, planes: Tensor, batch_size: int) -> Tensor:
        """Sum (groups, ...) `planes` over the groups of each example, giving (batch_size, ...)."""
        return planes.new_zeros(batch_size, *planes.shape[1:]).index_add(0, self.example_indices, planes)


class TorchDataTerm:
    """The differentiable data term of a batch, with the blurs computed by FFT."""

    def __init__(self, groups: FrameGroups) -> None:
        """Precompute the spectra of B and D' for each group."""
        self._groups, padded_shape = groups, (groups.rhs.shape[-1] + 2 * KERNEL_RADIUS_HR,) * 2
        self._blur_spectrum, self._adjoint_spectrum = (
            torch.fft.rfft2(kernels, padded_shape, norm="forward")
            for kernels in (groups.kernels, groups.normalized_kernels.flip(-2, -1))
        )

    def __call__(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Compute the residual of a (batch, 3, size, size) image and its back-projection."""
        blurred = _convolve_fft(_prepare_blur_input(self._groups, image), self._blur_spectrum)
        residual, group_residuals = _compute_residuals(self._groups, len(image), blurred)
        back_projections = _convolve_fft(group_residuals, self._adjoint_spectrum)
        return residual, _sum_back_projections(self._groups, len(image), back_projections)


def _convolve_fft(planes: Tensor, spectrum: Tensor) -> Tensor:
    """Convolve `planes` circularly with the kernel whose forward-normalized real FFT is `spectrum`."""
    convolved: Tensor = torch.fft.irfft2(torch.fft.rfft2(planes) * spectrum, norm="forward")
    return convolved


def _multiply_channels(matrices: Tensor, planes: Tensor) -> Tensor:
    """Multiply each pixel of (count, 3, height, width) `planes` by its row's matrix in (count, 3, 3)."""
    first, second, third = (matrices[:, :, index, None, None] * planes[:, index, None] for index in range(3))
    return first + second + third


@compile_for_gpu_training
def _prepare_blur_input(groups: FrameGroups, image: Tensor) -> Tensor:
    """Compute C^-1 x for each group, with the edges replicated by the kernel radius."""
    solved = _multiply_channels(groups.inverse_color_matrix, image[groups.example_indices])
    return functional.pad(solved, (KERNEL_RADIUS_HR,) * 4, "replicate")


@compile_for_gpu_training
def _compute_residuals(groups: FrameGroups, batch_size: int, blurred: Tensor) -> tuple[Tensor, Tensor]:
    """Compute r = b - N C `blurred`; return its sum per example, and the zero-padded C^-1 r per group."""
    prediction = _multiply_channels(groups.color_matrix, blurred[..., _VALID_START:, _VALID_START:])
    residuals = compute_stencil_residual(prediction, *groups[:5])
    solved = _multiply_channels(groups.inverse_color_matrix, residuals)
    return groups.sum_per_example(residuals, batch_size), functional.pad(solved, (KERNEL_RADIUS_HR,) * 4)


@compile_for_gpu_training
def _sum_back_projections(groups: FrameGroups, batch_size: int, back_projections: Tensor) -> Tensor:
    """Crop the padding from each group's D' C^-1 r, multiply it by C, and sum per example."""
    recorded = _multiply_channels(groups.color_matrix, back_projections[..., _VALID_START:, _VALID_START:])
    return groups.sum_per_example(recorded, batch_size)
