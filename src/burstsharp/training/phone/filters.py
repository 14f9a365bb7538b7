"""Linear filters and reductions, built from the ONNX operators that are fast in WebAssembly.

Images are (batch, channels, side, side), and span the crop at any resolution. Only the batch size may depend
on the input: every other length is converted to `int`, which makes it a constant of the traced graph.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from burstsharp.mobile.graphs import CROP_SIDE_LR, HALO_LR

_GAUSSIAN_RADIUS_SIGMAS = 2.5  # Chosen.
_MIN_LOG_WEIGHT = -30  # Keeps the Gaussian weights from becoming denormal, which slows the products.


class _RuntimeValue(torch.autograd.Function):
    """The identity, which the exporter cannot fold. It would otherwise store every derived matrix."""

    @staticmethod
    def forward(_: object, values: Tensor) -> Tensor:
        return values.clone()

    @staticmethod
    def symbolic(graph: Any, values: Any) -> Any:
        return graph.op("Identity", values).setType(values.type())


def create_range(length: int) -> Tensor:
    """Create the floats 0 to `length` - 1, such that a graph computes what depends on them when it runs."""
    indices: Tensor = _RuntimeValue.apply(torch.arange(float(length)))
    return indices


def create_zeros(height: int, width: int) -> Tensor:
    """Create a plane of zeros that a graph does not store."""
    return (0 * create_range(height))[:, None] * create_range(width)


def get_side(images: Tensor) -> int:
    """Return the side length of `images`, in their own pixels."""
    return int(images.shape[3])


def compute_pixel_centers(side: int) -> Tensor:
    """Compute the positions in input pixels of the `side` pixels that span the crop."""
    return (create_range(side) + 0.5) * (CROP_SIDE_LR / side) - 0.5


def compute_gaussian_weights(distances: Tensor, sigma: float | Tensor) -> Tensor:
    """Evaluate a Gaussian at `distances`, normalized to a sum of 1 along the last axis."""
    return (distances * distances * (-0.5 / sigma**2)).clamp(min=_MIN_LOG_WEIGHT).softmax(-1)


def apply_separable_matrix(matrix: Tensor, images: Tensor) -> Tensor:
    """Compute matrix @ image @ matrix' for each of `images`."""
    return matrix @ (images @ matrix.T)


def resample_gaussian(images: Tensor, side: int, sigma_lr: float) -> Tensor:
    """Resize `images` to `side` pixels with a Gaussian kernel, which is renormalized at the border."""
    distances = compute_pixel_centers(side)[:, None] - compute_pixel_centers(get_side(images))
    return apply_separable_matrix(compute_gaussian_weights(distances, sigma_lr), images)


def upsample_bicubic(images: Tensor, factor: int) -> Tensor:
    """Enlarge `images` by Keys's cubic kernel with a = -0.75. ONNX's Resize takes many times as long."""
    side = get_side(images)
    distances = ((create_range(factor * side)[:, None] + 0.5) / factor - 0.5 - create_range(side)).abs()
    inner, outer = (1 - distances).relu(), (2 - distances).relu()
    kernel = 0.75 * outer * outer * (outer - 1) - 2 * inner * inner * inner
    return apply_separable_matrix(kernel / kernel.sum(1, keepdim=True), images)


def convolve_separable(images: Tensor, taps: Tensor) -> Tensor:
    """Filter `images` along both axes with the symmetric `taps`, padding with zeros. It is self-adjoint."""
    tap_count, channel_count = int(taps.shape[0]), int(images.shape[1])
    for shape in ((1, tap_count), (tap_count, 1)):
        kernel = torch.cat([taps.reshape(1, 1, *shape)] * channel_count)
        padding = shape[0] // 2, shape[1] // 2
        images = functional.conv2d(images, kernel, padding=padding, groups=channel_count)
    return images


def blur_gaussian(images: Tensor, sigma_lr: float) -> Tensor:
    """Blur `images` by a narrow Gaussian, padding with zeros."""
    sigma = sigma_lr * get_side(images) / CROP_SIDE_LR
    radius = int(_GAUSSIAN_RADIUS_SIGMAS * sigma + 1)
    return convolve_separable(images, compute_gaussian_weights(torch.arange(-radius, radius + 1.0), sigma))


def blur_multiscale(images: Tensor, sigma_lr: float) -> Tensor:
    """Blur `images` by a Gaussian of over one input pixel, by way of the input's resolution."""
    step_sigma_lr = sigma_lr / 2**0.5
    coarse = resample_gaussian(images, CROP_SIDE_LR, step_sigma_lr)
    return resample_gaussian(coarse, get_side(images), step_sigma_lr)


def crop_region(images: Tensor) -> Tensor:
    """Remove the halo from `images`."""
    halo = HALO_LR * get_side(images) // CROP_SIDE_LR
    return images[..., halo:-halo, halo:-halo]


def mix_channels(matrix: Tensor, images: Tensor) -> Tensor:
    """Multiply each pixel of `images` by `matrix`, (output channels, input channels)."""
    return functional.conv2d(images, matrix[..., None, None])


def compute_gradients(images: Tensor) -> tuple[Tensor, Tensor]:
    """Compute the x and y derivatives per input pixel by central differences, with 0 at the border."""
    dx = functional.pad(images[..., 2:] - images[..., :-2], (1, 1))
    dy = functional.pad(images[..., 2:, :] - images[..., :-2, :], (0, 0, 1, 1))
    factor = 0.5 * get_side(images) / CROP_SIDE_LR
    return factor * dx, factor * dy


def compute_differences(flat: Tensor, offset: int) -> Tensor:
    """Compute x[i + offset] - x[i] for flattened planes, in which a neighbor is a contiguous slice."""
    return flat[..., offset:] - flat[..., :-offset]


def compute_divergence(flux: Tensor, offset: int) -> Tensor:
    """Apply the negative adjoint of `compute_differences`."""
    return functional.pad(flux, (0, offset)) - functional.pad(flux, (offset, 0))


def compute_squared_norm(images: Tensor) -> Tensor:
    """Sum the squares of `images` over the channels, keeping that axis."""
    squares = images * images
    return squares if int(images.shape[1]) == 1 else squares.sum(1, keepdim=True)


def sample_bilinear(image: Tensor, positions: Tensor) -> Tensor:
    """Interpolate one image at `positions`, (frames, 2, side, side) as (x, y) in input pixels.

    Returns:
        (frames, channels, side, side). Positions outside the crop take the nearest edge's value.
    """
    side, channel_count = get_side(positions), int(image.shape[1])
    grid = ((positions + 0.5) * (2 / CROP_SIDE_LR) - 1).permute(0, 2, 3, 1).reshape(1, -1, side, 2)
    values = functional.grid_sample(image, grid, padding_mode="border", align_corners=False)
    return values.reshape(channel_count, -1, side, side).transpose(0, 1)


def compute_geometric_mean(values: Tensor, weights: Tensor, default: float = 1.0) -> Tensor:
    """Compute the weighted geometric mean of all `values`, a scale that outliers barely change.

    It tends to `default` as the sum of `weights` falls below 0.001.
    """
    log_sum = (weights * (values / default).log()).sum()
    return default * (log_sum / (weights.sum() + 1e-3)).exp()
