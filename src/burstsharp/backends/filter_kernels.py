"""Torch kernels for the OpenCV filters of `imaging.filters`, with the same taps and border modes."""

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from burstsharp.arrays import Array
from burstsharp.backends.device_array import register_torch_kernel, to_tensor
from burstsharp.imaging import filters

_NUMPY_PAD_MODES = {cv2.BORDER_REFLECT: "symmetric", cv2.BORDER_REFLECT_101: "reflect"}


def correlate_separable(image: Tensor, taps_y: Array, taps_x: Array, border_mode: int) -> Tensor:
    """Correlate (height, width) or (height, width, channels) with a separable filter, keeping the shape.

    Args:
        image: The input.
        taps_y: The centered vertical taps, of odd length.
        taps_x: The centered horizontal taps, of odd length.
        border_mode: OpenCV's `BORDER_CONSTANT` (zeros), `BORDER_REFLECT` or `BORDER_REFLECT_101`.
    """
    planes = image.reshape(*image.shape[:2], -1).permute(2, 0, 1)[:, None]
    for axis, taps in ((2, taps_y), (3, taps_x)):
        radius, zero_padding = len(taps) // 2, [0, 0]
        if border_mode == cv2.BORDER_CONSTANT:
            zero_padding[axis - 2] = radius
        else:
            # torch's own reflection has no symmetric mode, and needs a radius below the image's side.
            pad_mode = _NUMPY_PAD_MODES[border_mode]
            indices = np.pad(np.arange(planes.shape[axis]), radius, pad_mode)  # type: ignore[call-overload]
            planes = planes.index_select(axis, to_tensor(indices, image.device))
        weight = to_tensor(taps, image.device).view(1, 1, 1, -1).transpose(axis, 3)
        planes = functional.conv2d(planes, weight, padding=zero_padding)
    return planes[:, 0].permute(1, 2, 0).reshape(image.shape).contiguous()


@register_torch_kernel(filters.filter_gaussian)
def filter_gaussian(image: Tensor, sigma: float, radius: int, border_mode: int) -> Tensor:
    """Blur the first two axes by a Gaussian of `sigma` pixels, truncated at `radius` pixels."""
    taps = cv2.getGaussianKernel(2 * radius + 1, sigma)[:, 0]
    return correlate_separable(image, taps, taps, border_mode)


@register_torch_kernel(filters.compute_laplacian)
def compute_laplacian(plane: Tensor) -> Tensor:
    """Compute the five-point Laplacian of (height, width), with reflected borders."""
    second_difference, identity = np.array([1.0, -2, 1]), np.ones(1)
    vertical = correlate_separable(plane, second_difference, identity, cv2.BORDER_REFLECT_101)
    return vertical + correlate_separable(plane, identity, second_difference, cv2.BORDER_REFLECT_101)


@register_torch_kernel(filters.dilate_square)
def dilate_square(plane: Tensor, radius: int) -> Tensor:
    """Compute the maximum of (height, width) over a square window of side 2 * radius + 1."""
    return functional.max_pool2d(plane[None], 2 * radius + 1, 1, radius)[0]


@register_torch_kernel(filters.downsample_pyramid)
def downsample_pyramid(image: Tensor) -> Tensor:
    """Apply the 5x5 binomial filter and keep every second row and column, as `cv2.pyrDown` does."""
    taps = np.array([1, 4, 6, 4, 1]) / 16
    return correlate_separable(image, taps, taps, cv2.BORDER_REFLECT_101)[::2, ::2]


@register_torch_kernel(filters.resize_bilinear)
def resize_bilinear(plane: Tensor, shape: tuple[int, int]) -> Tensor:
    """Resize (height, width) to `shape` bilinearly. Unlike the CPU kernel, this takes no channel axis."""
    resized: Tensor = functional.interpolate(plane[None, None], shape, mode="bilinear")
    return resized[0, 0]


@register_torch_kernel(filters.compute_block_means)
def compute_block_means(plane: Tensor, block_size: int) -> Tensor:
    """Average (height, width) over square blocks, padding partial blocks by replicating the edge."""
    padding_y, padding_x = (-length % block_size for length in plane.shape)
    padded = functional.pad(plane[None], (0, padding_x, 0, padding_y), "replicate")
    return functional.avg_pool2d(padded, block_size)[0]


@register_torch_kernel(filters.sample_bilinear)
def sample_bilinear(image: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Interpolate `image` bilinearly at 2-D arrays of pixel coordinates, clamped to the image.

    The result has the shape of `x`, followed by the channel axis of `image` if it has one.
    """
    height, width = image.shape[:2]
    normalized_coordinates = torch.stack([(2 * x + 1) / width - 1, (2 * y + 1) / height - 1], 2)
    planes = image.reshape(1, height, width, -1).permute(0, 3, 1, 2)
    sampled = functional.grid_sample(
        planes, normalized_coordinates[None], padding_mode="border", align_corners=False
    )
    return sampled[0].permute(1, 2, 0).reshape(*x.shape, *image.shape[2:])
