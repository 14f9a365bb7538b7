"""Eq. 27 of Pickup et al. in Gauss-Newton form: each frame's ten global parameters, integrated out.

With residuals e, weights w, the Jacobian J of the prediction and the parameters' covariance C, a frame costs

    e'we - g' S^-1 g + log|S|,   where g = J'we and S = J'wJ + C^-1.

That is twice the paper's L, to match eq. 6. J is taken at the center of each cell of pixels.
"""

import numpy as np

from burstsharp.arrays import Array, FloatArray
from burstsharp.estimation.frame_samples import FrameSamples
from burstsharp.estimation.model import BurstModel
from burstsharp.geometry import MotionBasis, transform_points
from burstsharp.imaging.compilation import compile_kernel
from burstsharp.imaging.sampling import Prediction, add_sampling_adjoint
from burstsharp.registration.gauss_newton import CELL_SIZE, build_motion_equations, compute_cell_centers
from burstsharp.registration.registered_frame import ParameterPosterior


def build_frame_equations(model: BurstModel, samples: FrameSamples, prediction: Prediction) -> Array:
    """Build [J e]' w [J e], 11x11, for one frame on one tile. The matrices of a frame's tiles add up."""
    moments = samples.compute_moments(model, prediction, samples.compute_weight())
    to_normalized = MotionBasis(model.region).to_normalized @ samples.get_to_reference(model)
    return build_motion_equations(moments, np.ones(moments.shape[:2], np.float32), to_normalized)


def integrate_parameters(equations: Array, variances: Array) -> tuple[float, ParameterPosterior]:
    """Compute a frame's marginal cost, up to a constant, and the posterior N(S^-1 g, S^-1).

    Args:
        equations: [J e]' w [J e], 11x11.
        variances: The ten diagonal entries of C. A variance of 0 fixes its parameter.
    """
    sigmas = np.sqrt(variances)
    scaling = np.outer(sigmas, sigmas)
    whitened_hessian = np.eye(10) + scaling * equations[:10, :10]
    covariance = scaling * np.linalg.inv(whitened_hessian)
    mean = covariance @ equations[:10, 10]
    cost = equations[10, 10] - mean @ equations[:10, 10] + np.linalg.slogdet(whitened_hessian)[1]
    return float(cost), ParameterPosterior(mean, covariance)


def project_posterior_to_cells(
    model: BurstModel, samples: FrameSamples, posterior: ParameterPosterior
) -> ParameterPosterior:
    """Map a posterior over the ten parameters to one over each cell's (dx, dy, gain, offset).

    Returns:
        Means of shape (cell rows, cell columns, 4), and covariances of shape (cell rows, cell columns, 4, 4).
    """
    centers = transform_points(samples.get_to_reference(model), compute_cell_centers(samples.shape))
    jacobian = np.zeros((*centers.shape[:2], 4, 10))
    jacobian[..., :2, :8], jacobian[..., 2:, 8:] = (
        MotionBasis(model.region).compute_jacobian(centers),
        np.eye(2),
    )
    return ParameterPosterior(jacobian @ posterior.mean, jacobian @ posterior.covariance @ jacobian.mT)


def add_marginal_negative_half_gradient(
    model: BurstModel,
    samples: FrameSamples,
    prediction: Prediction,
    cell_posterior: ParameterPosterior,
    out: FloatArray,
) -> None:
    """Add -1/2 the gradient of a frame's marginal cost with respect to the blurred image to `out` (eq. 28).

    The gradient includes the dependence of J on the image. `out` is (channels, grid height, grid width).
    """
    frame = samples.get_frame(model)
    terms = Prediction(*np.empty((3, *prediction.value.shape), prediction.value.dtype))
    gain, offset, gradient_gain = np.array(
        [frame.gain, frame.offset, frame.gain * samples.grid.scale], np.float32
    )
    _write_gradient_terms(
        *prediction,
        samples.values,
        samples.compute_weight(),
        gain,
        offset,
        gradient_gain,
        *cell_posterior,
        *terms,
    )
    add_sampling_adjoint(terms, samples.coordinates, out)


@compile_kernel
def _write_gradient_terms(
    predicted: FloatArray,
    gradient_x: FloatArray,
    gradient_y: FloatArray,
    values: FloatArray,
    weight: FloatArray,
    gain: np.float32,
    offset: np.float32,
    gradient_gain: np.float32,
    means: Array,
    covariances: Array,
    value_term: FloatArray,
    x_term: FloatArray,
    y_term: FloatArray,
) -> None:
    """Write -1/2 the derivatives of the marginal cost by each sample's predicted value and x and y gradient.

    `means` and `covariances` are those of `project_posterior_to_cells`.
    The outputs are (height, width, depth).
    """
    for i in range(values.shape[0]):
        for j in range(values.shape[1]):
            row, column, w = i // CELL_SIZE, j // CELL_SIZE, weight[i, j]
            m, v = means[row, column], covariances[row, column]
            for c in range(values.shape[2]):
                x, y, u = (
                    gradient_gain * gradient_x[i, j, c],
                    gradient_gain * gradient_y[i, j, c],
                    predicted[i, j, c],
                )
                residual = values[i, j, c] - (gain + m[2]) * u - offset - m[3] - m[0] * x - m[1] * y
                # The terms in v come from log|S|, and resist what would make the fit sensitive to the motion.
                x_term[i, j, c] = (
                    w * gradient_gain * (residual * m[0] - v[0, 0] * x - v[0, 1] * y - v[0, 2] * u - v[0, 3])
                )
                y_term[i, j, c] = (
                    w * gradient_gain * (residual * m[1] - v[1, 0] * x - v[1, 1] * y - v[1, 2] * u - v[1, 3])
                )
                value_term[i, j, c] = w * (
                    residual * (gain + m[2]) - v[2, 0] * x - v[2, 1] * y - v[2, 2] * u - v[2, 3]
                )
