"""Torch kernels for the normal equations, the gradient of the MAP cost and the image update.

Shapes and units are those of the CPU kernels of the same names.
"""

import cv2
import torch
from torch import Tensor
from torch.nn.functional import pad

from burstsharp.arrays import Array
from burstsharp.backends.device_array import register_torch_kernel
from burstsharp.backends.filter_kernels import correlate_separable
from burstsharp.imaging import blur, color, data_term, normal_equations, splatting
from burstsharp.optimization import huber, nu_method

_DENSITY, _HORIZONTAL, _VERTICAL, _DIAGONAL = range(4)  # the planes of `NormalEquations.stencil`
_NEIGHBOR_OFFSETS = ((0, 1), (1, 0), (1, 1), (1, -1))  # (dy, dx) of the Huber prior's pixel pairs
_PAIR_SLICES = {0: (slice(None),) * 2, 1: (slice(-1), slice(1, None)), -1: (slice(1, None), slice(-1))}
"""For an offset along one axis: the slice of the pixels that have that neighbor, and of their neighbors."""


@register_torch_kernel(normal_equations.accumulate_samples)
def accumulate_samples(
    xs: Tensor,
    ys: Tensor,
    color_indices: Tensor,
    values: Tensor,
    weight: Tensor,
    gain: float,
    offset: float,
    rhs: Tensor,
    stencil: Tensor,
) -> None:
    """Add the samples at grid coordinates (`xs`, `ys`) to the normal equations `rhs` and `stencil`.

    A sample observes (value - offset) / gain through bilinear interpolation, with a weight of
    weight * gain^2. Samples that touch the grid's outermost pixels are dropped.
    """
    height, width = rhs.shape[1:]
    plane_size = height * width
    weight = weight * gain**2 * ((xs >= 1) & (xs < width - 2) & (ys >= 1) & (ys < height - 2))
    xs, ys = xs.clamp(0, width - 2), ys.clamp(0, height - 2)
    fx, fy = xs.frac(), ys.frac()
    top_left, color_offset = ys.long() * width + xs.long(), color_indices.long() * plane_size
    rhs_indices, stencil_indices = (
        (top_left + color_offset).flatten(),
        (top_left + 4 * color_offset).flatten(),
    )
    observed = (values - offset) / gain
    # The bilinear weights, by each corner's flat offset from the top-left one.
    corner_weights = {0: (1 - fx) * (1 - fy), 1: fx * (1 - fy), width: (1 - fx) * fy, width + 1: fx * fy}

    def scatter_add(planes: Tensor, plane_index: int, corner: int, indices: Tensor, terms: Tensor) -> None:
        planes.view(-1)[plane_index * plane_size + corner :].index_add_(
            0, indices, (weight * terms).flatten()
        )

    for corner, corner_weight in corner_weights.items():
        scatter_add(stencil, _DENSITY, corner, stencil_indices, corner_weight)
        for channel in range(values.shape[2]):
            scatter_add(rhs, channel, corner, rhs_indices, corner_weight * observed[..., channel])
    for plane_index, corner, neighbor in (
        (_HORIZONTAL, 0, 1),
        (_HORIZONTAL, width, width + 1),
        (_VERTICAL, 0, width),
        (_VERTICAL, 1, width + 1),
        (_DIAGONAL, 0, width + 1),
    ):
        scatter_add(
            stencil, plane_index, corner, stencil_indices, corner_weights[corner] * corner_weights[neighbor]
        )


@register_torch_kernel(splatting.splat_samples)
def splat_samples(xs: Tensor, ys: Tensor, values: Tensor, weight: Tensor, out: Tensor) -> None:
    """Add the samples' right-hand side and density to the two channels of `out`, (height, width, 2)."""
    rhs, stencil = out.new_zeros(1, *out.shape[:2]), out.new_zeros(1, 4, *out.shape[:2])
    accumulate_samples(xs, ys, torch.zeros_like(xs), values[..., None], weight, 1, 0, rhs, stencil)
    out += torch.stack([rhs[0], stencil[0, _DENSITY]], 2)


def compute_stencil_residual(
    blurred: Tensor, rhs: Tensor, density: Tensor, horizontal: Tensor, vertical: Tensor, diagonal: Tensor
) -> Tensor:
    """Compute the residual b - N u of the normal equations, differentiably and with any leading axes.

    Args:
        blurred: u, the blurred estimate, (..., height, width).
        rhs: b, of the same shape.
        density: The row sums of N, (..., height, width).
        horizontal: N's couplings between horizontal neighbors, (..., height, width - 1).
        vertical: Those between vertical neighbors, (..., height - 1, width).
        diagonal: Those along both diagonals of each 2x2 block, (..., height - 1, width - 1).
    """
    flux_x, flux_y = horizontal * blurred.diff(dim=-1), vertical * blurred.diff(dim=-2)
    flux_diagonal = diagonal * (blurred[..., 1:, 1:] - blurred[..., :-1, :-1])
    flux_antidiagonal = diagonal * (blurred[..., 1:, :-1] - blurred[..., :-1, 1:])
    residual = (
        rhs - density * blurred - pad(flux_x, (1, 1)).diff(dim=-1) - pad(flux_y, (0, 0, 1, 1)).diff(dim=-2)
    )
    residual = residual + pad(flux_diagonal, (1, 0, 1, 0)) - pad(flux_diagonal, (0, 1, 0, 1))
    return residual + pad(flux_antidiagonal, (0, 1, 1, 0)) - pad(flux_antidiagonal, (1, 0, 0, 1))


@register_torch_kernel(normal_equations.write_residual)
def write_residual(rhs: Tensor, stencil: Tensor, blurred: Tensor, out: Tensor) -> None:
    """Write b - N u to `out`, for u = `blurred`, (channels, height, width). `out` may alias `blurred`."""
    density, horizontal, vertical, diagonal = stencil.unbind(1)
    out[:] = compute_stencil_residual(
        blurred, rhs, density, horizontal[..., :-1], vertical[:, :-1], diagonal[:, :-1, :-1]
    )


@register_torch_kernel(color.multiply_color_planes)
def multiply_color_planes(planes: Tensor, matrix: Array) -> None:
    """Multiply each pixel of three planes by the 3x3 `matrix`, in place. Other plane counts are unchanged."""
    if len(planes) == 3:
        planes[:] = torch.stack(
            [a * planes[0] + b * planes[1] + c * planes[2] for a, b, c in matrix.tolist()]
        )


@register_torch_kernel(blur.apply_blur)
def apply_blur(planes: Tensor, operator: blur.Blur, sign: int) -> Tensor:
    """Apply the blur (`sign` 1) or its transpose (`sign` -1) to (channels, height, width), zero-padded."""
    blurred = torch.zeros_like(planes)
    for channel, radii, taps in zip(*operator, strict=True):
        taps_y, taps_x = (row[: 2 * radius + 1][::sign] for row, radius in zip(taps, radii, strict=True))
        blurred[channel] += correlate_separable(planes[channel], taps_y, taps_x, cv2.BORDER_CONSTANT)
    return blurred


@register_torch_kernel(data_term.write_data_gradient_rows)
def write_data_gradient_rows(
    image: Tensor,
    rhs: Tensor,
    stencil: Tensor,
    channels: Array,
    radii: Array,
    taps: Array,
    color_matrix: Array,
    top: int,
    bottom: int,
    overwrite: bool,
    scratch: Array,
    out: Tensor,
) -> None:
    """Add rows [top, bottom) of B'M'(b - N M B x) to `out`, or with `overwrite` replace them.

    This is half the negative gradient of the data term at x = `image`. B is the blur that `channels`, `radii`
    and `taps` define, and M is `color_matrix`. `scratch` is for the CPU kernel only.
    """
    operator = blur.Blur(channels, radii, taps)
    planes = apply_blur(image, operator, 1)
    multiply_color_planes(planes, color_matrix)
    write_residual(rhs, stencil, planes, planes)
    multiply_color_planes(planes, color_matrix.T)
    rows = apply_blur(planes, operator, -1)[:, top:bottom]
    out[:, top:bottom] = rows + (0 if overwrite else out[:, top:bottom])


@register_torch_kernel(huber.add_huber_gradient_rows)
def add_huber_gradient_rows(
    image: Tensor,
    weight_map: Tensor,
    channel_weights: Array,
    strength: float,
    threshold: float,
    top: int,
    bottom: int,
    out: Tensor,
) -> None:
    """Add rows [top, bottom) of half the negative gradient of strength * sum(huber(|z|)) to `out`.

    For each pair of neighboring pixels, |z|^2 = weight_map * sum(channel_weights * difference^2), halved for
    a diagonal pair.
    """
    weights, descent = image.new_tensor(channel_weights)[:, None, None], torch.zeros_like(image)
    for dy, dx in _NEIGHBOR_OFFSETS:
        pixels, neighbors = (
            (..., rows, columns) for rows, columns in zip(_PAIR_SLICES[dy], _PAIR_SLICES[dx], strict=True)
        )
        difference, pair_weight = image[neighbors] - image[pixels], weight_map[pixels] / (dy + abs(dx))
        weighted_difference = weights * difference
        clamped_norm = (pair_weight * (weighted_difference * difference).sum(0)).sqrt().clamp(min=threshold)
        pair_gradient = weighted_difference * (strength * threshold * pair_weight / clamped_norm)
        descent[pixels] += pair_gradient
        descent[neighbors] -= pair_gradient
    out[:, top:bottom] += descent[:, top:bottom]


@register_torch_kernel(nu_method.write_next_iterate)
def write_next_iterate(
    current: Tensor,
    descent: Tensor,
    preconditioner: Tensor,
    step_size: float,
    momentum: float,
    top: int,
    bottom: int,
    previous: Tensor,
) -> None:
    """Overwrite rows [top, bottom) of `previous` with the next iterate.

    It is current + momentum * (current - previous) + step_size * preconditioner * descent.
    """
    rows = slice(None), slice(top, bottom)
    previous[rows].lerp_(current[rows], 1 + momentum)
    previous[rows].addcmul_(preconditioner[rows], descent[rows], value=step_size)
