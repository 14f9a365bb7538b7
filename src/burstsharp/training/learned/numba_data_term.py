"""The data term of a batch on the solver's Numba kernels, which are many times faster than torch on a CPU.

It computes the same residual and back-projection as `torch_data_term`, which defines them.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from burstsharp.arrays import FloatArray
from burstsharp.imaging.blur import Blur
from burstsharp.imaging.color import apply_color_matrix
from burstsharp.imaging.normal_equations import NormalEquations, compute_residual
from burstsharp.networks.inputs import ResidualOperator
from burstsharp.training.learned.torch_data_term import FrameGroups

_PADDING_HR = 12  # pixels by which the image's edges are replicated; chosen
_INTERIOR = np.s_[..., _PADDING_HR:-_PADDING_HR, _PADDING_HR:-_PADDING_HR]


class NumbaDataTerm:
    """The differentiable data term of a batch of CPU tensors."""

    def __init__(self, groups: FrameGroups) -> None:
        """Build the solver's residual operator for each crop, on a zero-padded grid."""
        size = groups.rhs.shape[-1]

        def pad_to_grid(planes: Tensor) -> FloatArray:
            right, bottom = (_PADDING_HR + size - planes.shape[axis] for axis in (-1, -2))
            return functional.pad(planes, (_PADDING_HR, right, _PADDING_HR, bottom)).numpy()

        rhs, stencils = pad_to_grid(groups.rhs), np.stack([pad_to_grid(planes) for planes in groups[1:5]], 2)
        groups_by_example: dict[int, list[tuple[NormalEquations, Blur]]] = {}
        for row, example_index in enumerate(groups.example_indices.tolist()):
            blur = Blur.from_kernels(list(groups.kernels[row].numpy()))
            groups_by_example.setdefault(example_index, []).append(
                (NormalEquations(rhs[row], stencils[row]), blur)
            )
        self._operators = [
            ResidualOperator(example_groups, groups.color_matrix[index].numpy())
            for index, example_groups in groups_by_example.items()
        ]

    def __call__(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Compute the residual of a (batch, 3, size, size) image and its back-projection."""
        padded = functional.pad(image, (_PADDING_HR,) * 4, "replicate")
        outputs: tuple[Tensor, Tensor] = _ResidualFunction.apply(padded, self._operators)
        return outputs


def _backpropagate_crop(
    operator: ResidualOperator, residual_gradient: FloatArray, back_projection_gradient: FloatArray
) -> FloatArray:
    """Compute the gradient with respect to a crop's image from those of the two outputs of `operator`.

    The operator is affine, so this is the adjoint of its linear part, in which b = 0. All arrays are
    (3, height, width).
    """
    solved_gradient = apply_color_matrix(operator.color_matrix.T, back_projection_gradient)
    zero_rhs, image_gradient = np.zeros((2, *solved_gradient.shape), np.float32)
    for equations, blur, normalized_blur in operator.groups:
        group_gradient = (
            apply_color_matrix(operator.inverse_color_matrix.T, normalized_blur(solved_gradient))
            + residual_gradient
        )
        prediction_gradient = compute_residual(NormalEquations(zero_rhs, equations.stencil), group_gradient)
        image_gradient += blur(
            apply_color_matrix(operator.color_matrix.T, prediction_gradient), transpose=True
        )
    return apply_color_matrix(operator.inverse_color_matrix.T, image_gradient)


class _ResidualFunction(torch.autograd.Function):
    """The solver's residual operators as an autograd function."""

    @staticmethod
    def forward(context: Any, padded: Tensor, operators: Sequence[ResidualOperator]) -> tuple[Tensor, Tensor]:
        """Apply each operator to its padded image; return the residuals and back-projections, unpadded."""
        context.operators = operators
        outputs = [
            operator(image) for operator, image in zip(operators, padded.detach().numpy(), strict=True)
        ]
        residuals, back_projections = (
            np.stack([planes[_INTERIOR] for planes in output]) for output in zip(*outputs, strict=True)
        )
        return torch.from_numpy(residuals), torch.from_numpy(back_projections)

    @staticmethod
    def backward(context: Any, *output_gradients: Tensor) -> tuple[Tensor, None]:
        """Compute the gradient with respect to the padded images."""
        padded = (
            functional.pad(gradient, (_PADDING_HR,) * 4).contiguous().numpy() for gradient in output_gradients
        )
        gradients = list(map(_backpropagate_crop, context.operators, *padded, strict=True))
        return torch.from_numpy(np.stack(gradients)), None
