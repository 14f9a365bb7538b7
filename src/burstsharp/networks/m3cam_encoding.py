"""The input encoding that M3Cam's networks share, and its inverse.

The constants were chosen before training, and every exported model depends on them.
"""

import torch
from torch import Tensor
from torch.nn import functional

ENCODED_CHANNELS = 9
DETAIL_GAIN = 6.0
"""Multiplies the high-pass channels, to bring them to about unit size."""
_SQRT_OFFSET = 0.02  # normalized intensity; added before the square root, to limit its slope at black


def encode_frames(values: Tensor, sample_mask: Tensor, conditioning: Tensor) -> tuple[Tensor, Tensor]:
    """Interpolate missing samples, take the square root of linear data, and split the frequency bands.

    Args:
        values: Normalized intensities, (frames, 3, height, width).
        sample_mask: 1 where a value was recorded and otherwise 0, of the same shape.
        conditioning: (frames or 1, 9, 1, 1). Channel 0 is 1 for linear data.

    Returns:
        The network input, (frames, 9, height, width), of about unit size: the high-pass image, the low-pass
        image and the mask. Then the low-pass image without its scaling, (frames, 3, height, width).
    """
    stacked = torch.cat([values * sample_mask, sample_mask], 1)
    weighted_sums, weights = (_blur_box(stacked, 3) + 0.02 * _blur_box(stacked, 5)).split(3, 1)
    filled = torch.where(sample_mask > 0.5, values, weighted_sums / (weights + 1e-6))
    companded = torch.where(conditioning[:, :1] > 0.5, (filled + _SQRT_OFFSET).clamp(min=1e-3).sqrt(), filled)
    low_pass = _blur_box(_blur_box(companded, 5), 3)
    return torch.cat([DETAIL_GAIN * (companded - low_pass), 2 * low_pass - 1, sample_mask - 0.7], 1), low_pass


def decode_image(companded: Tensor, conditioning: Tensor) -> Tensor:
    """Invert the square root of `encode_frames` for linear data, and average the channels of gray data."""
    image = torch.where(conditioning[:, :1] > 0.5, companded * companded.abs() - _SQRT_OFFSET, companded)
    return image + conditioning[:, 2:3] * (image.mean(1, keepdim=True) - image)


def create_pixel_grid(image: Tensor) -> Tensor:
    """Return the (x, y) coordinates of the pixels of a (..., height, width) tensor, as (2, height, width)."""
    y, x = (torch.arange(length, device=image.device).float() for length in image.shape[-2:])
    return torch.stack([x + 0 * y[:, None], y[:, None] + 0 * x])


def _blur_box(planes: Tensor, size: int) -> Tensor:
    """Average over a `size` x `size` window, counting only pixels inside the image."""
    return functional.avg_pool2d(planes, size, 1, size // 2, count_include_pad=False)
