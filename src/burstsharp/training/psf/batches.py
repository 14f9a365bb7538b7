"""The loss of the PSF network: the absolute errors of log(sigma) and of the log frequency response."""

import math

import torch
from torch import Tensor, nn

from burstsharp.estimation.psf_estimation import WINDOW_SIDE_HR
from burstsharp.imaging.psf import SHARPENING_SIGMA_LR
from burstsharp.training.psf.examples import EXAMPLE_SIZE_HR
from burstsharp.training.replay_buffer import (
    BatchIndices,
    ReplayBuffer,
    apply_dihedral_transform,
    compute_crop_indices,
    gather_crops,
)

# All values are chosen.
_RESPONSE_FREQUENCY = 0.25  # cycles per input pixel, around which a wrong response costs most
_UNCERTAINTY_LOSS_WEIGHT = 0.03


def _compute_log_response(log_parameters: Tensor) -> Tensor:
    """Compute the log of the frequency response from rows of (log(sigma), log(1 + sharpening amount))."""
    exponent = -2 * (math.pi * _RESPONSE_FREQUENCY) ** 2
    unsharp_gain = 1 - math.exp(exponent * SHARPENING_SIGMA_LR**2)
    return exponent * (2 * log_parameters[:, 0]).exp() + (unsharp_gain * log_parameters[:, 1].expm1()).log1p()


def compute_losses(networks: nn.ModuleDict, buffer: ReplayBuffer, indices: BatchIndices) -> Tensor:
    """Compute the loss on random flipped crops, with a Laplace likelihood for the uncertainty.

    Sharpening can offset a wider sigma, so the response term keeps the two estimates consistent.
    """
    batch_size, device = len(indices.fixed_rows), indices.fixed_rows.device
    corners = torch.randint(EXAMPLE_SIZE_HR - WINDOW_SIDE_HR + 1, (batch_size, 2), device=device)
    pixel_indices = apply_dihedral_transform(
        compute_crop_indices(corners, WINDOW_SIDE_HR, EXAMPLE_SIZE_HR),
        torch.rand(batch_size, 3, device=device) < 0.5,
    )
    planes = gather_crops(buffer.fixed_arrays["planes"], indices.fixed_rows, pixel_indices)
    outputs = networks["psf"](planes, buffer.fixed_arrays["settings"][indices.fixed_rows])
    sigma, sharpening_amount = buffer.ragged_arrays["psf"][indices.ragged_rows].T
    targets = torch.stack([sigma.log(), sharpening_amount.log1p()], 1)
    errors = (outputs[:, 0] - targets[:, 0]).abs()
    losses: Tensor = (
        errors
        + (_compute_log_response(outputs) - _compute_log_response(targets)).abs()
        + _UNCERTAINTY_LOSS_WEIGHT * (errors.detach() * (-outputs[:, 2]).exp() + outputs[:, 2])
    )
    return losses.mean()[None]
