"""Tipping and Bishop (2003), with Pickup et al.'s lighting terms: the image is marginalized, not the motion.

Under a Gaussian prior on the image, the samples are jointly Gaussian. The shifts and the lighting maximize
their likelihood on a small central patch, since its covariance is dense. The image is the posterior mean.
"""

import numpy as np
from scipy import linalg, ndimage, optimize
from scipy.sparse.linalg import LinearOperator, cg
from setups import FRAME_SIDE_LR, PSF_SIGMA_LR, SCALE, Registration, Trial, build_translations

PATCH_SIDE_LR = 9
PRIOR_VARIANCE = 0.04
"""The prior's covariance is PRIOR_VARIANCE * exp(-(distance / radius_hr)^2), in output pixels."""
REFERENCE_PARAMETERS = 0, 0, 1, 0  # dx, dy, gain, offset


def compute_negative_log_likelihood(
    parameters: np.ndarray, patches: np.ndarray, noise_sigma: float, radius_hr: float
) -> tuple[float, np.ndarray]:
    """Compute the patches' negative log marginal likelihood, up to a constant, and its gradient.

    Args:
        parameters: (dx, dy, gain, offset) of each frame after the first, flattened.
        patches: (frames, height, width) intensities minus 0.5.
        noise_sigma: The standard deviation of a sample's noise.
        radius_hr: The correlation length of the prior, in output pixels.
    """
    frame_parameters = np.vstack([REFERENCE_PARAMETERS, parameters.reshape(-1, 4)])
    shift_x, shift_y, gain, offset = np.repeat(frame_parameters, patches[0].size, 0).T
    rows, columns = np.tile(np.indices(patches[0].shape).reshape(2, -1), len(patches))
    dx, dy = (np.subtract.outer(position, position) for position in (columns + shift_x, rows + shift_y))
    # Blurring both arguments of a Gaussian covariance with a Gaussian PSF gives a wider Gaussian.
    squared_radius_lr = (radius_hr / SCALE) ** 2 + 4 * PSF_SIGMA_LR**2
    sample_variance = PRIOR_VARIANCE * (radius_hr / SCALE) ** 2 / squared_radius_lr
    signal_covariance = sample_variance * np.exp(-(dx**2 + dy**2) / squared_radius_lr) * np.outer(gain, gain)
    cholesky, _ = linalg.cho_factor(signal_covariance + noise_sigma**2 * np.eye(len(gain)), lower=True)
    precision = np.tril(linalg.lapack.dpotri(cholesky, lower=True)[0])
    precision += np.tril(precision, -1).T
    residuals = patches.ravel() - offset
    weights = precision @ residuals
    gradient_terms = (precision - np.outer(weights, weights)) * signal_covariance
    sample_gradients = [
        -2 * (gradient_terms * dx).sum(1) / squared_radius_lr,
        -2 * (gradient_terms * dy).sum(1) / squared_radius_lr,
        gradient_terms.sum(1) / gain,
        -weights,
    ]
    gradient = np.stack(sample_gradients, 1).reshape(len(patches), -1, 4).sum(1)[1:]
    return 0.5 * residuals @ weights + np.log(np.diag(cholesky)).sum(), gradient.ravel()


def refine_registration(trial: Trial, initial: Registration, radius_hr: float) -> Registration:
    """Maximize the central patches' marginal likelihood over the shifts and the lighting, by L-BFGS-B."""
    center = np.s_[(FRAME_SIDE_LR - PATCH_SIDE_LR) // 2 : (FRAME_SIDE_LR + PATCH_SIDE_LR) // 2]
    patches = np.array(trial.burst.frames, float)[:, center, center] - 0.5
    centered_offsets = initial.offsets + (initial.gains - 1) / 2
    initial_parameters = np.c_[initial.homographies[:, :2, 2], initial.gains, centered_offsets][1:].ravel()
    arguments = patches, trial.noise_sigma, radius_hr
    solution = optimize.minimize(
        compute_negative_log_likelihood,
        initial_parameters,
        arguments,
        "L-BFGS-B",
        jac=True,
        options={"maxfun": 25},
    )
    parameters = np.vstack([REFERENCE_PARAMETERS, solution.x.reshape(-1, 4)])
    gains = parameters[:, 2]
    return Registration(build_translations(parameters[:, :2]), gains, parameters[:, 3] - (gains - 1) / 2)


def compute_posterior_mean(trial: Trial, registration: Registration, radius_hr: float) -> np.ndarray:
    """Compute m + C W' (W C W' + noise^2 I)^-1 (y - W m), for the prior's covariance C and mean m = 0.5."""
    problem = trial.build_problem(registration)
    operator, prior_mean = problem.operator(), np.full(np.prod(problem.shape), 0.5)

    def apply_prior_covariance(x: np.ndarray) -> np.ndarray:
        blurred = ndimage.gaussian_filter(
            x.reshape(problem.shape[1:]), radius_hr / np.sqrt(2), mode="constant"
        )
        return PRIOR_VARIANCE * np.pi * radius_hr**2 * blurred.ravel()

    def apply_sample_covariance(y: np.ndarray) -> np.ndarray:
        return operator @ apply_prior_covariance(operator.T @ y) + trial.noise_sigma**2 * y

    sample_covariance = LinearOperator((operator.shape[0],) * 2, apply_sample_covariance, dtype=float)
    weights, _ = cg(sample_covariance, problem.samples() - operator @ prior_mean, rtol=1e-4, maxiter=300)
    return problem.image_of(prior_mean + apply_prior_covariance(operator.T @ weights))
