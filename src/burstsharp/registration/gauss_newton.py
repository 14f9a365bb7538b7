"""Analytic derivatives of a frame's residual (eq. 17, corrected), accumulated for Gauss-Newton steps.

A sample is modeled as gain * u(x, y) + offset, where u is the predicted image. Its Jacobian row, extended by
its residual e, is (gain * du/dx, gain * du/dy, u, 1, e). The weighted outer products of these rows, summed
over small square cells, are the cell moments. The normal equations of the homography, of the gain and offset,
and of the displacement field are all built from them.
"""

import numpy as np

from burstsharp.arrays import Array, FloatArray
from burstsharp.imaging.compilation import compile_kernel, dispatch_by_device
from burstsharp.imaging.sampling import Prediction
from burstsharp.imaging.simd import get_lane, pack_vector, store_vector

CELL_SIZE = 4
"""The side length of a cell, in frame pixels. Chosen."""
CELLS_TO_PIXELS = np.array(
    [[CELL_SIZE, 0, (CELL_SIZE - 1) / 2], [0, CELL_SIZE, (CELL_SIZE - 1) / 2], [0, 0, 1]]
)
"""3x3, from a cell's (column, row) to the pixel position of its center."""
STEP_PRIOR_PRECISION = np.r_[np.ones(8), 100, 100]
"""The paper's prior as 1 / sigma^2: sigma is 1 pixel for each motion parameter, 0.1 for gain and offset."""

# All values are tuned.
_GRADIENT_FLOOR_FRACTION = 0.25  # of the mean gradient energy; keeps the misfit of a flat cell finite
_MAX_MEDIAN_CELLS = 4000  # more cells are subsampled for the median
_OUTLIER_MISFIT_FACTOR = 4  # a cell with this multiple of the median misfit has weight 1/2


def compute_cell_moments(
    prediction: Prediction,
    values: FloatArray,
    weight: FloatArray,
    gain: float,
    offset: float,
    scale: float,
    cell_size: int = CELL_SIZE,
) -> FloatArray:
    """Sum weight * r r' over the pixels and channels of each cell, into (cell rows, cell columns, 5, 5).

    r = (gain * scale * du/dx, gain * scale * du/dy, u, 1, values - gain * u - offset).

    Args:
        prediction: u and its gradient at the samples, each (height, width, channels).
        values: The observed samples, of the same shape.
        weight: The weight of each pixel, (height, width).
        gain: The frame's gain.
        offset: The frame's offset.
        scale: Pixels of the predicted image per pixel of motion.
        cell_size: The side length of a cell, in pixels. The last row and column of cells may be partial.
    """
    shape = (-(-weight.shape[0] // cell_size), -(-weight.shape[1] // cell_size), 5, 5)
    moments = np.zeros(shape, prediction.value.dtype, like=prediction.value)
    gradient_gain = np.float32(gain * scale)
    write_cell_moments(
        *prediction, values, weight, np.float32(gain), np.float32(offset), gradient_gain, cell_size, moments
    )
    return moments


def compute_cell_centers(shape: tuple[int, ...], cell_size: int = CELL_SIZE) -> Array:
    """Compute the (x, y) pixel position of each cell's center, (cell rows, cell columns, 2).

    `shape` begins with the frame's (height, width).
    """
    centers = np.empty((-(-shape[0] // cell_size), -(-shape[1] // cell_size), 2))
    centers[..., 0] = np.arange(centers.shape[1]) * cell_size + (cell_size - 1) / 2
    centers[..., 1] = np.arange(centers.shape[0])[:, None] * cell_size + (cell_size - 1) / 2
    return centers


def compute_cell_weights(moments: FloatArray) -> FloatArray:
    """Compute a robust weight in (0, 1] for each cell, low where it moves unlike most of the texture.

    The weight is 1 / (1 + (misfit / (4 * median misfit))^2). A cell's misfit is its squared residual over its
    gradient energy: roughly the squared shift, in pixels, that would explain the residual. The median is
    weighted by gradient magnitude.
    """
    weight_sum = moments[..., 3, 3] + np.float32(1e-20)
    gradient_energy = (moments[..., 0, 0] + moments[..., 1, 1]) / weight_sum
    energy_floor = np.float32(_GRADIENT_FLOOR_FRACTION * gradient_energy.mean() + 1e-20)
    misfit = moments[..., 4, 4] / weight_sum / (gradient_energy + energy_floor)
    stride = misfit.size // _MAX_MEDIAN_CELLS + 1
    median_weights = (weight_sum * np.sqrt(gradient_energy)).ravel()[::stride] + 1e-30
    sampled_misfit = misfit.ravel()[::stride]
    # np.quantile takes many times longer for a weighted median of so few values.
    order = sampled_misfit.argsort()
    cumulative_weights = median_weights[order].cumsum()
    median_misfit = sampled_misfit[order[cumulative_weights.searchsorted(cumulative_weights[-1] / 2)]]
    outlier_score = np.minimum(misfit / (_OUTLIER_MISFIT_FACTOR * median_misfit + 1e-12), 1e6)
    return np.asarray(1 / (1 + outlier_score**2), np.float32)


def build_motion_equations(
    moments: FloatArray, cell_weights: FloatArray, to_normalized: Array, cell_size: int = CELL_SIZE
) -> Array:
    """Build the 11x11 normal equations [J e]' W [J e] of the eight motion parameters, gain and offset.

    Row and column 10 belong to the residual e. The motion Jacobian is evaluated at the center of each cell.

    Args:
        moments: The result of `compute_cell_moments`.
        cell_weights: A further weight for each cell, (cell rows, cell columns).
        to_normalized: 3x3, from the frame's pixels to the normalized positions of a `MotionBasis`.
        cell_size: The side length of the cells of `moments`, in pixels.
    """
    equations = np.zeros((11, 11))
    _write_motion_equations(moments, cell_weights, np.ascontiguousarray(to_normalized), cell_size, equations)
    return equations


def solve_motion_step(
    equations: Array, dof_count: int, prior_precision: Array, current_parameters: Array
) -> tuple[Array, Array]:
    """Solve for the Gauss-Newton step of ten parameters, with a zero-mean prior on their new values.

    The step is (J'WJ + P)^-1 (J'We - P * current_parameters), where P = diag(prior_precision).

    Args:
        equations: The result of `build_motion_equations`.
        dof_count: The number of leading motion parameters that are free. Gain and offset always are.
        prior_precision: 1 / sigma^2 of each of the ten parameters.
        current_parameters: Their values before the step.

    Returns:
        The (10,) step and its (10, 10) covariance, which are both 0 for the fixed parameters.
    """
    # A fixed parameter keeps only its diagonal element, which decouples it from the free ones.
    free_mask = np.ones((10, 10))
    free_mask[dof_count:8] = free_mask[:, dof_count:8] = 0
    hessian = equations[:10, :10] * free_mask
    hessian.flat[::11] = (equations.diagonal()[:10] + prior_precision) * (1 + 1e-9) + 1e-12
    covariance = np.linalg.inv(hessian) * free_mask
    return covariance @ (equations[:10, 10] - prior_precision * current_parameters), covariance


@dispatch_by_device
@compile_kernel
def write_cell_moments(
    predicted: FloatArray,
    gradient_x: FloatArray,
    gradient_y: FloatArray,
    values: FloatArray,
    weight: FloatArray,
    gain: np.float32,
    offset: np.float32,
    gradient_gain: np.float32,
    cell_size: int,
    out: FloatArray,
) -> None:
    """Write the moments of `compute_cell_moments` into `out`, which must be zero on entry."""
    height, width, channel_count = values.shape
    us, xs, ys, observed = predicted.ravel(), gradient_x.ravel(), gradient_y.ravel(), values.ravel()
    weights, gains = weight.ravel(), pack_vector((out.dtype.type(gradient_gain), gradient_gain, 1, 1))
    for row in range(out.shape[0]):
        for column in range(out.shape[1]):
            # Each sum is that of the vector (x, y, u, e), times the factor that it is named after.
            # Starting from an element of `out` gives the sums its floating-point type.
            weight_sum = out[row, column, 0, 0]
            sum_x = sum_y = sum_u = sum_1 = sum_e = pack_vector((weight_sum, 0, 0, 0))
            for i in range(row * cell_size, min(row * cell_size + cell_size, height)):
                for j in range(column * cell_size, min(column * cell_size + cell_size, width)):
                    pixel = np.uint64(i * width + j)
                    w = weights[pixel]
                    weight_sum += w
                    for index in range(
                        pixel * np.uint64(channel_count), (pixel + np.uint64(1)) * np.uint64(channel_count)
                    ):
                        x, y, u = xs[index], ys[index], us[index]
                        e = observed[index] - gain * u - offset
                        terms = w * pack_vector((x, y, u, e))
                        sum_x, sum_y, sum_u = sum_x + x * terms, sum_y + y * terms, sum_u + u * terms
                        sum_1, sum_e = sum_1 + terms, sum_e + e * terms
            start = (row * out.shape[1] + column) * 25
            for first, sums in enumerate((gradient_gain * sum_x, gradient_gain * sum_y, sum_u, sum_1, sum_e)):
                store_vector(out, start + 5 * first, sums * gains)
                out[row, column, first, 4] = get_lane(sums, 3)
            for first in range(3):
                out[row, column, first, 3] = out[row, column, 3, first]
            out[row, column, 3, 3], out[row, column, 4, 3] = (
                weight_sum * channel_count,
                out[row, column, 3, 4],
            )


@compile_kernel
def _write_motion_equations(
    moments: FloatArray, cell_weights: FloatArray, to_normalized: Array, cell_size: int, out: Array
) -> None:
    """Write the matrix of `build_motion_equations` into `out`, which must be zero on entry."""
    for row in range(moments.shape[0]):
        for column in range(moments.shape[1]):
            cell, weight = moments[row, column], cell_weights[row, column]
            if cell[3, 3] == 0:
                continue
            x, y = column * cell_size + (cell_size - 1) / 2, row * cell_size + (cell_size - 1) / 2
            depth = to_normalized[2, 0] * x + to_normalized[2, 1] * y + to_normalized[2, 2]
            # `MotionBasis.compute_jacobian` at the normalized position (a, b), written out.
            a = (to_normalized[0, 0] * x + to_normalized[0, 1] * y + to_normalized[0, 2]) / depth
            b = (to_normalized[1, 0] * x + to_normalized[1, 1] * y + to_normalized[1, 2]) / depth
            jacobian_x = (1.0, 0.0, -b, a, a, b, a * a, a * b)
            jacobian_y = (0.0, 1.0, a, b, -b, a, a * b, b * b)
            for p in range(8):
                dx, dy = weight * jacobian_x[p], weight * jacobian_y[p]
                product_x, product_y = dx * cell[0, 0] + dy * cell[1, 0], dx * cell[0, 1] + dy * cell[1, 1]
                for q in range(p, 8):
                    out[p, q] += product_x * jacobian_x[q] + product_y * jacobian_y[q]
                for q in range(2, 5):
                    out[p, q + 6] += dx * cell[0, q] + dy * cell[1, q]
            for p in range(2, 5):
                for q in range(p, 5):
                    out[p + 6, q + 6] += weight * cell[p, q]
    for p in range(11):
        for q in range(p):
            out[p, q] = out[q, p]
