"""Local motion: one (x, y) displacement for each cell of a frame, added to the motion of its homography.

A field is (cell rows, cell columns, 2), in input pixels. It minimizes the linearized data term plus
w * |difference|^2 between adjacent cells, where w = smoothness_weight / (1 + |difference|^2 / edge_scale^2)
is evaluated before each step. So w is low where cells already differ, which keeps object boundaries sharp.
"""

import numpy as np

from burstsharp.arrays import Array, FloatArray
from burstsharp.imaging.compilation import compile_kernel, dispatch_by_device
from burstsharp.imaging.sampling import SampleCoordinates
from burstsharp.registration.gauss_newton import CELL_SIZE

# All values are tuned.
SMOOTHNESS_WEIGHTS = (3e4, 3e3, 3e2, 3e1)
"""The candidates, smoothest first: 1 / (expected difference between adjacent cells, in input pixels)^2."""
DISCONTINUITY_THRESHOLD_LR = 0.7
"""Cells whose displacements differ by this many input pixels or more belong to different objects."""
_EDGE_SCALE_LR = 0.3  # the difference between adjacent cells at which the smoothness weight is halved
_MAX_STEP_LR = 1  # along each axis
_MAX_CG_ITERATIONS = 25


def add_displacement(coordinates: SampleCoordinates, field: FloatArray, scale: float) -> None:
    """Add `scale` * `field`, interpolated from cells to pixels, to `coordinates` in place.

    `scale` is the number of grid pixels per input pixel.
    """
    add_interpolated_field(coordinates.x, coordinates.y, field, np.float32(scale))


def refine_field(moments: FloatArray, field: FloatArray, smoothness_weight: float) -> FloatArray:
    """Return `field` after one Gauss-Newton step, which is clipped to 1 input pixel along each axis.

    `moments` are the frame's cell moments, measured with `field` applied.
    """
    step = np.zeros_like(field)
    solve_field_step(
        moments, field, np.float32(smoothness_weight), np.float32(_EDGE_SCALE_LR), _MAX_CG_ITERATIONS, step
    )
    return np.asarray(field + step.clip(-_MAX_STEP_LR, _MAX_STEP_LR))


def compute_held_out_errors(moments: FloatArray, field: FloatArray) -> list[float]:
    """Cross-validate each of `SMOOTHNESS_WEIGHTS`: fit a step to half of the cells, and test it on the rest.

    Returns:
        For each smoothness weight, the linearized sum of weighted squared residuals of the held-out cells.
    """
    is_held_out = _make_checkerboard_mask(field)
    training_moments, held_out_moments = moments * ~is_held_out[..., None, None], moments[is_held_out]
    steps = (refine_field(training_moments, field, weight) - field for weight in SMOOTHNESS_WEIGHTS)
    return [_compute_error_after_step(held_out_moments, step[is_held_out]) for step in steps]


def compute_held_out_error_without_field(moments: FloatArray, field: FloatArray) -> float:
    """Compute the error of `compute_held_out_errors` for the step that sets `field` to zero."""
    is_held_out = _make_checkerboard_mask(field)
    return _compute_error_after_step(moments[is_held_out], -field[is_held_out])


def _make_checkerboard_mask(field: FloatArray) -> Array:
    """Return a (cell rows, cell columns) mask that is True on alternate squares of 2x2 cells."""
    rows, columns = np.indices(field.shape[:2]) // 2
    return np.asarray((rows + columns) % 2 == 1)


def _compute_error_after_step(moments: FloatArray, step: FloatArray) -> float:
    """Compute sum(weight * (residual - gradient . step)^2) from (n, 5, 5) moments and (n, 2) steps."""
    x, y = step.T
    quadratic = x * x * moments[:, 0, 0] + 2 * x * y * moments[:, 0, 1] + y * y * moments[:, 1, 1]
    return float((moments[:, 4, 4] - 2 * (x * moments[:, 0, 4] + y * moments[:, 1, 4]) + quadratic).sum())


@dispatch_by_device
@compile_kernel
def add_interpolated_field(xs: FloatArray, ys: FloatArray, field: FloatArray, scale: np.float32) -> None:
    """Add `scale` times the bilinearly interpolated `field` to the (height, width) coordinates, in place.

    A cell that differs from the pixel's cell by `DISCONTINUITY_THRESHOLD_LR` or more takes its value.
    """
    row_count, column_count = field.shape[:2]
    zero, one = np.float32(0), np.float32(1)
    cell_size, first_center = np.float32(CELL_SIZE), np.float32((CELL_SIZE - 1) / 2)
    for i in range(xs.shape[0]):
        cell_y = min(max((np.float32(i) - first_center) / cell_size, zero), np.float32(row_count - 1))
        top, fraction_y = int(cell_y), cell_y - np.float32(int(cell_y))
        bottom = min(top + 1, row_count - 1)
        for j in range(xs.shape[1]):
            cell_x = min(max((np.float32(j) - first_center) / cell_size, zero), np.float32(column_count - 1))
            left, fraction_x = int(cell_x), cell_x - np.float32(int(cell_x))
            right = min(left + 1, column_count - 1)
            nearest_x = field[i // CELL_SIZE, j // CELL_SIZE, 0]
            nearest_y = field[i // CELL_SIZE, j // CELL_SIZE, 1]
            x, y = nearest_x, nearest_y
            for row, weight_y in ((top, one - fraction_y), (bottom, fraction_y)):
                for column, weight_x in ((left, one - fraction_x), (right, fraction_x)):
                    dx, dy = field[row, column, 0] - nearest_x, field[row, column, 1] - nearest_y
                    if dx * dx + dy * dy < DISCONTINUITY_THRESHOLD_LR * DISCONTINUITY_THRESHOLD_LR:
                        x, y = x + weight_x * weight_y * dx, y + weight_x * weight_y * dy
            xs[i, j] += scale * x
            ys[i, j] += scale * y


@dispatch_by_device
@compile_kernel
def solve_field_step(
    moments: FloatArray,
    field: FloatArray,
    smoothness_weight: np.float32,
    edge_scale_lr: np.float32,
    max_iterations: int,
    out: FloatArray,
) -> None:
    """Solve (H + I + L) step = g - L field by preconditioned conjugate gradients, into `out`.

    H is each cell's 2x2 block `moments[:2, :2]`, g is its `moments[:2, 4]`, I damps the step, and L is the
    graph Laplacian with the edge weights w of the module's docstring. The preconditioner is block Jacobi.
    """
    row_count, column_count = field.shape[:2]
    # The cells are flattened, with a row of padding at each end, so that the inner loops have no branches.
    size = (row_count + 2) * column_count
    buffer = np.zeros((18, size), np.float32)
    edge_weights, residual, direction = buffer[:2], buffer[2:4], buffer[4:6]
    product, step, preconditioned = buffer[6:8], buffer[8:10], buffer[10:12]
    xx, xy, yy = buffer[12], buffer[13], buffer[14]
    inverse_xx, inverse_xy, inverse_yy = buffer[15], buffer[16], buffer[17]
    negated_field = preconditioned  # shares its memory until the iterations begin
    for i in range(row_count):
        for j in range(column_count):
            index = (i + 1) * column_count + j
            for axis, (row, column) in enumerate(((i, j + 1), (i + 1, j))):
                if row < row_count and column < column_count:
                    dx, dy = field[row, column, 0] - field[i, j, 0], field[row, column, 1] - field[i, j, 1]
                    relative_difference = (dx**2 + dy**2) / (edge_scale_lr * edge_scale_lr)
                    edge_weights[axis, index] = smoothness_weight / (1 + relative_difference)
            xx[index], yy[index] = moments[i, j, 0, 0] + 1, moments[i, j, 1, 1] + 1
            xy[index] = moments[i, j, 0, 1]
            degree = (
                edge_weights[0, index]
                + edge_weights[0, index - 1]
                + edge_weights[1, index]
                + edge_weights[1, index - column_count]
            )
            a, b, c = np.float64(xx[index] + degree), np.float64(xy[index]), np.float64(yy[index] + degree)
            determinant = max(a * c - b * b, 1e-6 * a * c)
            inverse_xx[index] = c / determinant
            inverse_xy[index] = -b / determinant
            inverse_yy[index] = a / determinant
            for axis in range(2):
                residual[axis, index], negated_field[axis, index] = moments[i, j, axis, 4], -field[i, j, axis]
    for axis in range(2):
        _add_laplacian(edge_weights, column_count, negated_field[axis], residual[axis])
    previous_dot = np.float32(1)
    for _ in range(max_iterations):
        residual_dot = _multiply_blocks(inverse_xx, inverse_xy, inverse_yy, residual, preconditioned)
        if residual_dot < 1e-6:
            break
        for axis in range(2):
            for index in range(size):
                direction[axis, index] = (
                    preconditioned[axis, index] + residual_dot / previous_dot * direction[axis, index]
                )
        _multiply_blocks(xx, xy, yy, direction, product)
        curvature, previous_dot = np.float32(1e-20), residual_dot
        for axis in range(2):
            _add_laplacian(edge_weights, column_count, direction[axis], product[axis])
            for index in range(size):
                curvature += direction[axis, index] * product[axis, index]
        for axis in range(2):
            for index in range(size):
                step[axis, index] += residual_dot / curvature * direction[axis, index]
                residual[axis, index] -= residual_dot / curvature * product[axis, index]
    for i in range(row_count):
        for j in range(column_count):
            index = (i + 1) * column_count + j
            out[i, j, 0], out[i, j, 1] = step[0, index], step[1, index]


@compile_kernel
def _add_laplacian(edge_weights: FloatArray, column_count: int, vector: FloatArray, out: FloatArray) -> None:
    """Add the weighted graph Laplacian of `vector`, one component of a field, to `out`.

    All arrays hold flattened cells with a row of padding at each end. `edge_weights` is (2, size): the
    weights of the edges from each cell to the right and downward.
    """
    # Unsigned indices spare numba its check for negative ones.
    row_stride, one = np.uint64(column_count), np.uint64(1)
    horizontal, vertical = edge_weights[0], edge_weights[1]
    for above in range(np.uint64(len(out) - 2 * column_count)):
        index = above + row_stride
        center = vector[index]
        out[index] += (
            horizontal[index] * (center - vector[index + one])
            + horizontal[index - one] * (center - vector[index - one])
            + vertical[index] * (center - vector[index + row_stride])
            + vertical[above] * (center - vector[above])
        )


@compile_kernel
def _multiply_blocks(
    xx: FloatArray, xy: FloatArray, yy: FloatArray, vector: FloatArray, out: FloatArray
) -> np.float32:
    """Write [[xx, xy], [xy, yy]] @ `vector` of each cell to the (2, size) `out`, and return vector . out."""
    dot_product, xs, ys, out_x, out_y = np.float32(0), vector[0], vector[1], out[0], out[1]
    for index in range(len(xx)):
        x, y = xx[index] * xs[index] + xy[index] * ys[index], xy[index] * xs[index] + yy[index] * ys[index]
        dot_product += xs[index] * x + ys[index] * y
        out_x[index], out_y[index] = x, y
    return dot_product
