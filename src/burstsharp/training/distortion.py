"""The image loss of all networks. It measures distortion only, with no perceptual or adversarial term."""

import torch
from torch import Tensor
from torch.nn import functional

from burstsharp.networks.acceleration import compile_for_gpu_training

_BORDER_HR = 6  # pixels excluded at each edge of a crop; chosen


@compile_for_gpu_training
def compute_distortion_loss(
    prediction: Tensor, target: Tensor, saturation_level: Tensor, is_linear: Tensor
) -> Tensor:
    """Compute the batch mean of (log(MAE + 3e-3) + log(MSE + 2e-5)) / 2, with MAE and MSE per crop.

    The logarithms give easy and hard bursts equal weight.

    Args:
        prediction: Normalized intensities, (batch, 3, height, width).
        target: The ground truth, of the same shape. NaN pixels count as zero error.
        saturation_level: Where `target` reaches this level, only a prediction below the level is an error.
        is_linear: 0 or 1, (batch, 1, 1, 1). If 1, absolute errors are divided by 2 sqrt(local mean + 0.02),
            because the tone curve of RAW development amplifies errors in the shadows.
    """
    interior = ..., slice(_BORDER_HR, -_BORDER_HR), slice(_BORDER_HR, -_BORDER_HR)
    prediction, target = prediction[interior], target[interior]
    is_known, target = target.isfinite(), target.nan_to_num()
    saturated_error = (prediction - saturation_level).clamp(max=0)
    error = torch.where(target >= saturation_level, saturated_error, prediction - target) * is_known
    local_mean = functional.avg_pool2d(target.mean(1, keepdim=True), 5, 1, 2).clamp(min=0)
    absolute_error = (error.abs() / (2 * (local_mean + 0.02).sqrt()) ** is_linear).mean((1, 2, 3))
    return 0.5 * ((absolute_error + 3e-3).log() + (error.square().mean((1, 2, 3)) + 2e-5).log()).mean()
