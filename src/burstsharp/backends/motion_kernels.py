"""Torch kernels for sample coordinates, predictions, residual statistics and displacement fields.

Shapes and units are those of the CPU kernels of the same names.
"""

import torch
from torch import Tensor
from torch.nn import functional

from burstsharp.arrays import Array
from burstsharp.backends.device_array import register_torch_kernel, to_tensor
from burstsharp.backends.filter_kernels import sample_bilinear
from burstsharp.estimation import displacement_field, robust_weights
from burstsharp.imaging import sampling
from burstsharp.registration import gauss_newton

# All values equal those in the CPU kernels.
_MIN_HOMOGENEOUS_DEPTH = 1e-3
_FAR_EDGE_MARGIN = 2.01  # grid pixels; keeps the central differences of all four neighbors on the grid
_MIN_DETERMINANT_FRACTION = 1e-6  # of the product of a 2x2 block's diagonal
_DIVISION_EPSILON = 1e-20


def _build_pixel_indices(plane: Tensor) -> tuple[Tensor, Tensor]:
    """Build the row indices, (height, 1), and the column indices, (width,), of `plane`."""
    rows, columns = (torch.arange(side, device=plane.device) for side in plane.shape)
    return rows[:, None], columns


def _sum_blocks(image: Tensor, block_size: int) -> Tensor:
    """Sum each channel of (height, width, channels) over square blocks, padding partial blocks with zeros."""
    padding_y, padding_x = (-length % block_size for length in image.shape[:2])
    padded: Tensor = functional.pad(image, (0, 0, 0, padding_x, 0, padding_y))
    return padded.reshape(len(padded) // block_size, block_size, -1, block_size, image.shape[2]).sum((1, 3))


@register_torch_kernel(sampling.write_projected_coordinates)
def write_projected_coordinates(xs: Tensor, ys: Tensor, homography: Array) -> None:
    """Write the image of each pixel's (column, row) under the 3x3 `homography` to `xs` and `ys`."""
    rows, columns = _build_pixel_indices(xs)
    x, y, depth = (a * columns + b * rows + c for a, b, c in homography.tolist())
    depth = depth.clamp(min=_MIN_HOMOGENEOUS_DEPTH)
    xs[:], ys[:] = x / depth, y / depth


@register_torch_kernel(sampling.write_prediction)
def write_prediction(planes: Tensor, xs: Tensor, ys: Tensor, color_indices: Tensor, *outputs: Tensor) -> None:
    """Interpolate `planes` and their central differences bilinearly at the grid coordinates (`xs`, `ys`).

    `outputs` are the value, the x gradient and the y gradient, each (sample rows, sample columns, depth). A
    sample reads `depth` consecutive planes, starting at its color index.
    """
    height, width = planes.shape[1:]
    xs = xs.clamp(1, width - _FAR_EDGE_MARGIN)[..., None]
    ys = ys.clamp(1, height - _FAR_EDGE_MARGIN)[..., None]
    channels = color_indices[..., None].long() + torch.arange(outputs[0].shape[2], device=planes.device)
    top_left, fx, fy = (channels * height + ys.long()) * width + xs.long(), xs.frac(), ys.frac()
    for source, output in zip((planes, *torch.gradient(planes, dim=(2, 1))), outputs, strict=True):
        upper, lower = (
            source.take(left).lerp(source.take(left + 1), fx) for left in (top_left, top_left + width)
        )
        output[:] = upper.lerp(lower, fy)


@register_torch_kernel(gauss_newton.write_cell_moments)
def write_cell_moments(
    predicted: Tensor,
    gradient_x: Tensor,
    gradient_y: Tensor,
    values: Tensor,
    weight: Tensor,
    gain: float,
    offset: float,
    gradient_gain: float,
    cell_size: int,
    out: Tensor,
) -> None:
    """Write the sum of weight * v v' over each cell's samples to `out`, (cell rows, cell columns, 5, 5).

    v = (gradient_gain * gradient_x, gradient_gain * gradient_y, predicted, 1, residual), where
    residual = values - gain * predicted - offset.
    """
    terms = (
        gradient_gain * gradient_x,
        gradient_gain * gradient_y,
        predicted,
        torch.ones_like(predicted),
        values - gain * predicted - offset,
    )
    for row, term in enumerate(terms):
        weighted_term = weight[..., None] * term
        for column in range(row, len(terms)):
            moment = _sum_blocks(weighted_term * terms[column], cell_size).sum(2)
            out[..., row, column] = out[..., column, row] = moment


@register_torch_kernel(robust_weights.accumulate_residual_statistics)
def accumulate_residual_statistics(
    predicted: Tensor,
    gradient_x: Tensor,
    gradient_y: Tensor,
    values: Tensor,
    color_indices: Tensor,
    precision: Tensor,
    gain: float,
    offset: float,
    scale: float,
    block_size: int,
    out: Tensor,
) -> None:
    """Add the block means of the residual statistics to `out`, (block rows, block columns, 3 + channels).

    With r = values - gain * predicted - offset, the planes are: precision * mean(r^2); precision *
    mean(|gain * scale * gradient|^2); precision * gain^2; and r / gain for each color. Samples of zero
    precision contribute nothing.
    """
    residuals = values - gain * predicted - offset
    squared_gradient = (gradient_x**2 + gradient_y**2).mean(2) * (gain * scale) ** 2
    planes = [precision * residuals.square().mean(2), precision * squared_gradient, precision * gain**2]
    channel_count = out.shape[2] - len(planes)
    if values.shape[2] < channel_count:  # a mosaic sample contributes to the plane of its own color only
        residuals = residuals * (color_indices[..., None] == torch.arange(channel_count, device=out.device))
    statistics = torch.dstack([*planes, residuals * (precision != 0)[..., None] / gain])
    out += _sum_blocks(statistics, block_size) / block_size**2


@register_torch_kernel(robust_weights.write_outlier_scores)
def write_outlier_scores(
    statistics: Tensor,
    reference_statistics: Tensor,
    xs: Tensor,
    ys: Tensor,
    block_size: int,
    grid_to_reference: Array,
    registration_variance: float,
    smoothing_fraction: float,
    degradation: Array,
    out: Tensor,
) -> None:
    """Write `compute_outlier_score` for each block of a frame to `out`, (block rows, block columns).

    The reference's statistics are interpolated bilinearly at each block's first sample (`xs`, `ys`, in grid
    pixels), which `grid_to_reference` maps to the reference's blocks.
    """
    (scale_x, _, shift_x), (_, scale_y, shift_y), _ = grid_to_reference.tolist()
    reference = sample_bilinear(
        reference_statistics,
        scale_x * xs[::block_size, ::block_size] + shift_x,
        scale_y * ys[::block_size, ::block_size] + shift_y,
    )
    energy, squared_gradient, precision = statistics[..., :3].unbind(2)
    reference_energy, smoothing_tolerance, reference_precision = reference[..., :3].unbind(2)
    disagreement = (statistics - reference)[..., 3:].square().mean(2)
    flat, textured, knee = degradation.tolist()
    tolerance = torch.maximum(
        registration_variance * squared_gradient + smoothing_fraction * smoothing_tolerance,
        flat + textured * squared_gradient / (squared_gradient + knee) - 1,
    )
    out[:] = robust_weights.compute_outlier_score.py_func(  # type: ignore[attr-defined]
        disagreement,
        precision,
        reference_precision,
        (energy - reference_energy).clamp(min=0),
        tolerance,
    )


def _find_neighbor_cells(pixel_indices: Tensor, cell_count: int) -> list[tuple[Tensor, Tensor]]:
    """Return (cell indices, linear weights) of the cell centers before and after each pixel, on one axis."""
    cell_size = gauss_newton.CELL_SIZE
    position = ((pixel_indices - (cell_size - 1) / 2) / cell_size).clamp(0, cell_count - 1)
    index, fraction = position.long(), position.frac()
    return [(index, 1 - fraction), ((index + 1).clamp(max=cell_count - 1), fraction)]


@register_torch_kernel(displacement_field.add_interpolated_field)
def add_interpolated_field(xs: Tensor, ys: Tensor, host_field: Array, scale: float) -> None:
    """Add `scale` times the bilinearly interpolated field, (cell rows, cell columns, 2), to `xs` and `ys`.

    A neighboring cell that differs from the sample's own by the discontinuity threshold or more is replaced
    by the sample's own, which keeps motion boundaries sharp.
    """
    field = to_tensor(host_field, xs.device)
    rows, columns = _build_pixel_indices(xs)
    cell_vectors = field[rows // gauss_newton.CELL_SIZE, columns // gauss_newton.CELL_SIZE]
    displacement = cell_vectors.clone()
    for cell_rows, weight_y in _find_neighbor_cells(rows, field.shape[0]):
        for cell_columns, weight_x in _find_neighbor_cells(columns, field.shape[1]):
            difference = field[cell_rows, cell_columns] - cell_vectors
            is_continuous = difference.square().sum(2) < displacement_field.DISCONTINUITY_THRESHOLD_LR**2
            displacement += difference * (weight_y * weight_x * is_continuous)[..., None]
    xs += scale * displacement[..., 0]
    ys += scale * displacement[..., 1]


@register_torch_kernel(displacement_field.solve_field_step)
def solve_field_step(
    moments: Tensor,
    host_field: Array,
    smoothness_weight: float,
    edge_scale_lr: float,
    iteration_count: int,
    out: Array,
) -> None:
    """Write the Gauss-Newton step of a displacement field to the host array `out`, (rows, columns, 2).

    It solves (H + I - L) step = g + L field by conjugate gradients, preconditioned by each cell's 2x2 block.
    H and g come from `moments`. L is the Laplacian on the cell grid, with edge weights smoothness_weight /
    (1 + |field difference|^2 / edge_scale_lr^2). Unlike the CPU kernel, this never stops early, since a
    convergence test would synchronize with the device.
    """
    field = to_tensor(host_field, moments.device).permute(2, 0, 1)
    weights_y, weights_x = (
        smoothness_weight / (1 + field.diff(dim=axis).square().sum(0) / edge_scale_lr**2) for axis in (1, 2)
    )
    padded_y, padded_x = functional.pad(weights_y, (0, 0, 1, 1)), functional.pad(weights_x, (1, 1))
    weight_sums = padded_y[1:] + padded_y[:-1] + padded_x[:, 1:] + padded_x[:, :-1]

    def apply_laplacian(vectors: Tensor) -> Tensor:
        vertical = functional.pad(weights_y * vectors.diff(dim=1), (0, 0, 1, 1)).diff(dim=1)
        return vertical + functional.pad(weights_x * vectors.diff(dim=2), (1, 1)).diff(dim=2)

    diagonal, off_diagonal = torch.stack([moments[..., 0, 0], moments[..., 1, 1]]) + 1, moments[..., 0, 1]
    block_diagonal = diagonal + weight_sums
    xx, yy = block_diagonal
    determinant = torch.maximum(xx * yy - off_diagonal**2, _MIN_DETERMINANT_FRACTION * xx * yy)
    inverse_diagonal, inverse_off_diagonal = block_diagonal.flip(0) / determinant, -off_diagonal / determinant
    residual = moments[..., :2, 4].permute(2, 0, 1) + apply_laplacian(field)
    step, direction = torch.zeros_like(residual), torch.zeros_like(residual)
    previous_squared_norm = residual.new_ones(())
    for _ in range(iteration_count):
        preconditioned = inverse_diagonal * residual + inverse_off_diagonal * residual.flip(0)
        squared_norm = (residual * preconditioned).sum() + _DIVISION_EPSILON
        direction = preconditioned + squared_norm / previous_squared_norm * direction
        previous_squared_norm = squared_norm
        product = diagonal * direction + off_diagonal * direction.flip(0) - apply_laplacian(direction)
        step_size = squared_norm / ((direction * product).sum() + _DIVISION_EPSILON)
        step, residual = step + step_size * direction, residual - step_size * product
    out[:] = step.permute(1, 2, 0).cpu().numpy()
