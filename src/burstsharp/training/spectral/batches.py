"""The loss of the spectral network."""

import torch
from torch import Tensor, nn

from burstsharp.training.replay_buffer import BatchIndices, ReplayBuffer
from burstsharp.training.spectral.examples import FREQUENCY_COUNT

_CROP_LENGTH = 64  # frequencies of an example in one batch; chosen


def compute_losses(networks: nn.ModuleDict, buffer: ReplayBuffer, indices: BatchIndices) -> Tensor:
    """Compute the mean relative change of the examples' squared errors, compressed by arcsinh.

    By Parseval's theorem, the squared error of the patches' spectra bounds that of the image.
    """
    columns = torch.randint(FREQUENCY_COUNT, (_CROP_LENGTH,), device=indices.fixed_rows.device)
    features = buffer.fixed_arrays["features"][indices.fixed_rows[:, None], columns].float()
    spectra = buffer.ragged_arrays["spectra"][indices.ragged_rows[:, None], columns]
    corrections = (networks["spectral"](features)[..., None] * spectra[:, :, 1:]).sum(2)
    changes: Tensor = (corrections * (corrections - 2 * spectra[:, :, 0])).sum(2).mean(1)
    return changes.asinh().mean()[None]
