"""Algorithm 1 of Pickup et al. (2007), implemented as the paper describes it, for grayscale bursts.

It is the baseline that `against_paper.py` times: an explicit sparse W, conjugate gradients over image, motion
and lighting together, and motion derivatives by central differences. It minimizes eq. 6 divided by beta:

    F = sum_k |gain_k W(theta_k) x + offset_k - y_k|^2 + nu sum_z huber(z, alpha) + a weak motion prior

Where the paper is unspecific or wrong, the choice here is the one that favors the baseline:
- The prior's gradient has the correct sign and factor (eq. 15 has neither).
- The reference's motion and lighting are fixed. Otherwise the prior lowers the contrast while the gains grow.
- Validation pixels are excluded from every fit until the prior has been selected.
- Motion and lighting are preconditioned by their curvature, so that one step length suits them and the image.
- Line searches use the linearized model, so that W and its perturbations are evaluated once per step.
- Rounds stop as soon as one lowers the validation error by less than 1%.
- W is float32, and frames are processed on a thread pool.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from scipy import sparse

ECC_BORDER_LR = 5
PSF_CUTOFF_SIGMAS = 3.5
FINITE_DIFFERENCE_STEP_LR = 0.01
PARAMETER_PRIOR_SIGMAS = np.array([0.35] * 8 + [0.1] * 2)  # motion in frame pixels, then gain and offset
VALIDATION_FRACTION, VALIDATION_BORDER_LR = 0.05, 3
MAX_ROUND_COUNT, VALIDATION_STEP_COUNT, JOINT_STEP_COUNT = 5, 15, 8
MIN_ROUND_IMPROVEMENT, MIN_PRIOR_IMPROVEMENT = 0.01, 2e-4  # fractions of the validation error
CHUNK_ROW_COUNT = 1024  # rows of W that are computed together, to stay in the CPU cache


class Registration(NamedTuple):
    """A frame's homography to the reference's pixels. The frame shows gain * reference + offset."""

    homography: np.ndarray
    gain: float = 1.0
    offset: float = 0.0


def register_frames(frames: Sequence[np.ndarray], pool: Executor) -> list[Registration]:
    """Register each frame to frame 0 (section 3.2): phase correlation, ECC, and a linear fit of the lighting.

    ECC was most accurate on frames without their borders, blurred by one pixel to suppress aliasing.
    """
    reference, *moving_frames = (cv2.GaussianBlur(frame, (0, 0), 1) for frame in frames)
    window = cv2.createHanningWindow(reference.shape[::-1], cv2.CV_32F)
    criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 50, 1e-6)
    crop_to_frame = np.array([[1, 0, ECC_BORDER_LR], [0, 1, ECC_BORDER_LR], [0, 0, 1]])

    def register_frame(frame: np.ndarray) -> Registration:
        shift, _ = cv2.phaseCorrelate(frame - frame.mean(), reference - reference.mean(), window)
        warp = crop_to_frame.astype(np.float32)
        warp[:2, 2] += shift
        crop = frame[ECC_BORDER_LR:-ECC_BORDER_LR, ECC_BORDER_LR:-ECC_BORDER_LR].copy()
        _, warp[:2] = cv2.findTransformECC(crop, reference, warp[:2], cv2.MOTION_EUCLIDEAN, criteria, None, 1)
        _, warp = cv2.findTransformECC(crop, reference, warp, cv2.MOTION_HOMOGRAPHY, criteria, None, 1)

        flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
        prediction = cv2.warpPerspective(reference, warp, crop.shape[::-1], None, flags, cv2.BORDER_REPLICATE)
        gain, offset = np.polyfit(prediction.ravel(), crop.ravel(), 1)
        return Registration(warp @ np.linalg.inv(crop_to_frame), gain, offset)

    return [Registration(np.eye(3)), *pool.map(register_frame, moving_frames)]


@dataclass(frozen=True)
class Huber:
    """The prior nu * sum of rho(z, alpha) over pixel differences z in four directions (eqs. 3 and 4)."""

    alpha: float = 0.01
    nu: float = 0.1

    # (minuend pixels, subtrahend pixels, 1 / their distance)
    DIRECTIONS = (
        (np.s_[:, 1:], np.s_[:, :-1], 1.0),
        (np.s_[1:], np.s_[:-1], 1.0),
        (np.s_[1:, 1:], np.s_[:-1, :-1], 0.5**0.5),
        (np.s_[1:, :-1], np.s_[:-1, 1:], 0.5**0.5),
    )

    def scale_parameters(self, alpha_factor: float, nu_factor: float) -> Huber:
        """Return a prior with alpha and nu multiplied by these factors."""
        return Huber(self.alpha * float(alpha_factor), self.nu * float(nu_factor))

    def compute_differences(self, image: np.ndarray) -> list[np.ndarray]:
        """Compute z in each direction: the differences of neighboring pixels, divided by their distance."""
        return [weight * (image[first] - image[second]) for first, second, weight in self.DIRECTIONS]

    def compute_half_gradient(self, image: np.ndarray) -> np.ndarray:
        """Compute half of the prior's gradient with respect to `image`."""
        gradient = np.zeros_like(image)
        for (first, second, weight), z in zip(self.DIRECTIONS, self.compute_differences(image), strict=True):
            gradient_term = self.nu * weight * np.clip(z, -self.alpha, self.alpha)
            gradient[first] += gradient_term
            gradient[second] -= gradient_term
        return gradient

    def search_line(self, image: np.ndarray, direction: np.ndarray, slope: float, curvature: float) -> float:
        """Find the t that minimizes prior(image + t * direction) + 2 * slope * t + curvature * t^2.

        The result is approximate: it takes two iterations of reweighted least squares.
        """
        pairs = list(zip(self.compute_differences(image), self.compute_differences(direction), strict=True))
        step_length = 0.0
        for _ in range(2):
            total_slope, total_curvature = slope, curvature
            for z, dz in pairs:
                weighted_dz = dz * (self.nu * self.alpha) / np.maximum(abs(z + step_length * dz), self.alpha)
                total_slope += compute_dot(weighted_dz, z)
                total_curvature += compute_dot(weighted_dz, dz)
            step_length = -total_slope / total_curvature
        return step_length


def compute_dot(first: np.ndarray, second: np.ndarray) -> float:
    """Compute the flattened arrays' dot product without BLAS, whose spinning threads would slow the pool."""
    return float(np.einsum("i,i", first.ravel(), second.ravel()))


class FrameOperator:
    """One frame's W: a Gaussian PSF in the frame's pixels, mapped to the image by the homography's Jacobian.

    Attributes:
        matrix: W, sparse, (frame pixels, image pixels). Each row sums to 1.
        initial_homography: From the frame's pixels to the image's, before the correction `theta`.
    """

    def __init__(self, homography: np.ndarray, frame_shape: tuple, image_shape: tuple, psf_sigma_lr: float):
        self.initial_homography, self.image_shape, self.psf_sigma_lr = homography, image_shape, psf_sigma_lr
        y, x = np.indices(frame_shape).reshape(2, -1)
        self.homogeneous_pixels = np.stack([x, y, np.ones_like(x)]).astype(float)
        self.radius_lr = radius_lr = max(frame_shape) / 2
        self.normalized_to_frame = np.array([[radius_lr, 0, x.mean()], [0, radius_lr, y.mean()], [0, 0, 1]])
        self.row_chunks = [
            np.s_[start : start + CHUNK_ROW_COUNT] for start in range(0, x.size, CHUNK_ROW_COUNT)
        ]
        self.set_motion(np.zeros(8))

    def set_motion(self, theta: np.ndarray) -> None:
        """Rebuild W for eight projective corrections, each in pixels of displacement at the frame's edge."""
        self.theta = theta
        centers, jacobians = self._project_pixels(theta)
        max_magnification = np.hypot(*jacobians.swapaxes(0, 1)).max()
        radius_hr = int(np.ceil(PSF_CUTOFF_SIGMAS * self.psf_sigma_lr * max_magnification))
        dy, dx = np.mgrid[1 - radius_hr : radius_hr + 1, 1 - radius_hr : radius_hr + 1].reshape(2, -1)
        self.monomials = np.stack([dx * dx, dx * dy, dy * dy, dx, dy, np.ones_like(dx)]).astype(np.float32)
        self.anchors = np.floor(centers)
        width = self.image_shape[1]
        anchor_indices = (self.anchors[1] * width + self.anchors[0]).astype(np.int32)
        self.column_indices = anchor_indices[:, None] + (dy * width + dx).astype(np.int32)

        coefficients = self._compute_exponent_coefficients(theta)
        weights = np.concatenate([self._compute_tap_weights(coefficients[rows]) for rows in self.row_chunks])
        weights /= weights.sum(1, keepdims=True)
        row_starts = np.arange(len(weights) + 1, dtype=np.int32) * dx.size
        shape = len(weights), int(np.prod(self.image_shape))
        self.matrix = sparse.csr_array((weights.ravel(), self.column_indices.flatten(), row_starts), shape)
        self.matrix.eliminate_zeros()

    def compute_motion_derivatives(self, image: np.ndarray) -> np.ndarray:
        """Compute (dW / dtheta) x, (8, frame pixels), by central differences, row normalization included."""
        steps = FINITE_DIFFERENCE_STEP_LR * np.vstack([np.eye(8), -np.eye(8)])
        perturbed_coefficients = [self._compute_exponent_coefficients(self.theta + step) for step in steps]
        predictions = np.empty((len(steps), len(self.column_indices)), np.float32)
        for rows in self.row_chunks:
            patches = image.take(self.column_indices[rows])
            for prediction, coefficients in zip(predictions, perturbed_coefficients, strict=True):
                weights = self._compute_tap_weights(coefficients[rows])
                prediction[rows] = np.einsum("ij,ij->i", weights, patches) / np.einsum("ij->i", weights)
        return (predictions[:8] - predictions[8:]) / (2 * FINITE_DIFFERENCE_STEP_LR)

    def _project_pixels(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Compute each pixel's center in the image, (2, pixels), and the Jacobian there, (2, 2, pixels)."""
        correction = np.eye(3) + np.append(theta, 0).reshape(3, 3) / self.radius_lr
        to_frame = self.normalized_to_frame
        homography = self.initial_homography @ to_frame @ correction @ np.linalg.inv(to_frame)
        mapped = homography @ self.homogeneous_pixels
        centers = mapped[:2] / mapped[2]
        return centers, (homography[:2, :2, None] - centers[:, None] * homography[2, :2, None]) / mapped[2]

    def _compute_exponent_coefficients(self, theta: np.ndarray) -> np.ndarray:
        """Compute each Gaussian's exponent, (pixels, 6), as a quadratic in a tap's offset from its anchor."""
        centers, ((a, b), (c, d)) = self._project_pixels(theta)
        factor = -0.5 / (self.psf_sigma_lr * (a * d - b * c)) ** 2
        xx, xy, yy = factor * (c * c + d * d), -factor * (a * c + b * d), factor * (a * a + b * b)
        u, v = centers - self.anchors
        linear_x, linear_y = xx * u + xy * v, xy * u + yy * v
        terms = [xx, 2 * xy, yy, -2 * linear_x, -2 * linear_y, u * linear_x + v * linear_y]
        return np.stack(terms, 1, dtype=np.float32)

    def _compute_tap_weights(self, coefficients: np.ndarray) -> np.ndarray:
        """Evaluate the Gaussians minus their value at the cutoff, which keeps F continuous in the motion."""
        weights = coefficients @ self.monomials
        np.exp(weights, out=weights)
        weights -= np.float32(np.exp(-0.5 * PSF_CUTOFF_SIGMAS**2))
        return np.maximum(weights, 0, out=weights)


class PaperSolver:
    """Algorithm 1 for float32 frames in [0, 1]. Internally, values lie in [-1/2, 1/2], as in the paper."""

    def __init__(
        self,
        frames: Sequence[np.ndarray],
        registrations: Sequence[Registration],
        scale: float,
        psf_sigma_lr: float,
        pool: Executor,
    ):
        self.pool, self.frame_shape = pool, frames[0].shape
        self.samples = np.stack([frame.ravel() - 0.5 for frame in frames])
        self.training_mask = np.ones_like(self.samples)
        self.initial_lighting = np.array(
            [(gain, offset + (gain - 1) / 2) for _, gain, offset in registrations]
        )
        self.corrections = np.zeros((len(frames), 10))

        # The margin keeps every pixel's PSF inside the image, with one frame pixel for the corrections.
        height, width = self.frame_shape
        corners = np.array([[[0, 0], [width - 1, 0], [0, height - 1], [width - 1, height - 1]]], float)
        homographies = [registration.homography for registration in registrations]
        max_shift_lr = max(abs(cv2.perspectiveTransform(corners, h) - corners).max() for h in homographies)
        margin_hr = int(np.ceil((max_shift_lr + PSF_CUTOFF_SIGMAS * psf_sigma_lr + 1) * scale)) + 1
        self.output_slices = np.s_[margin_hr:-margin_hr, margin_hr:-margin_hr]
        self.image_shape = round(height * scale) + 2 * margin_hr, round(width * scale) + 2 * margin_hr
        origin = margin_hr + (scale - 1) / 2
        to_image = np.array([[scale, 0, origin], [0, scale, origin], [0, 0, 1]])

        def build_operator(homography: np.ndarray) -> FrameOperator:
            return FrameOperator(to_image @ homography, self.frame_shape, self.image_shape, psf_sigma_lr)

        self.operators = list(pool.map(build_operator, homographies))
        self.max_curvature = len(frames) / scale**2

    def solve(self, on_round: Callable[[np.ndarray], None] = lambda image: None) -> np.ndarray:
        """Run Algorithm 1 and return the image. `on_round` is called with the estimate after every round."""
        ml_step_count = max(len(self.operators) // 4, 1)
        image = self.minimize_cost(self.compute_average_image(), Huber(nu=0), ml_step_count).clip(-0.5, 0.5)

        interior_shape = np.subtract(self.frame_shape, 2 * VALIDATION_BORDER_LR)
        is_interior = np.pad(np.ones(interior_shape, bool), VALIDATION_BORDER_LR).ravel()
        validation_mask = (
            np.random.default_rng(0).random(self.samples.shape) < VALIDATION_FRACTION
        ) & is_interior
        self.training_mask[validation_mask] = 0
        prior, error = Huber(), np.inf
        for _ in range(MAX_ROUND_COUNT):
            prior, image = self.cross_validate_prior(image, prior, validation_mask)
            image = self.minimize_cost(image, prior, JOINT_STEP_COUNT, is_joint=True)
            on_round(image[self.output_slices] + 0.5)
            previous_error, error = error, self.compute_validation_error(image, validation_mask)
            if error > previous_error * (1 - MIN_ROUND_IMPROVEMENT):
                break

        self.training_mask[validation_mask] = 1
        return self.minimize_cost(image, prior, 2 * VALIDATION_STEP_COUNT)[self.output_slices] + 0.5

    def apply_forward(self, image: np.ndarray) -> np.ndarray:
        """Compute W_k x for each frame k, (frames, frame pixels)."""
        return np.stack(list(self.pool.map(lambda operator: operator.matrix @ image.ravel(), self.operators)))

    def apply_adjoint(self, samples: np.ndarray) -> np.ndarray:
        """Compute the sum over frames of W_k' y_k, in the image's shape."""
        terms = self.pool.map(lambda operator, y: operator.matrix.T @ y, self.operators, samples)
        return sum(terms).reshape(self.image_shape)

    def get_gains_and_offsets(self) -> np.ndarray:
        """Return the current gains and offsets, each (frames, 1)."""
        return (self.initial_lighting + self.corrections[:, 8:]).T[..., None].astype(np.float32)

    def compute_average_image(self) -> np.ndarray:
        """Compute eq. 13. A pixel that no frame covers takes the value of the nearest covered pixel."""
        gains, offsets = self.get_gains_and_offsets()
        column_sums = self.apply_adjoint(np.ones_like(self.samples))
        is_covered = column_sums != 0
        average = self.apply_adjoint((self.samples - offsets) / gains)[is_covered] / column_sums[is_covered]
        _, nearest_labels = cv2.distanceTransformWithLabels(
            (~is_covered).astype(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
        )
        return average[nearest_labels - 1]

    def compute_validation_error(self, image: np.ndarray, validation_mask: np.ndarray) -> float:
        """Compute the mean absolute residual of the validation samples."""
        gains, offsets = self.get_gains_and_offsets()
        return abs(gains * self.apply_forward(image) + offsets - self.samples)[validation_mask].mean()

    def cross_validate_prior(
        self, image: np.ndarray, prior: Huber, validation_mask: np.ndarray
    ) -> tuple[Huber, np.ndarray]:
        """Select a prior by coordinate search in (log alpha, log nu) on the validation error (section 3.3).

        Returns:
            The prior, and the image that was fitted with it.
        """

        def evaluate_prior(candidate: Huber) -> PriorScore:
            estimate = self.minimize_cost(image, candidate, VALIDATION_STEP_COUNT)
            return PriorScore(self.compute_validation_error(estimate, validation_mask), candidate, estimate)

        best = evaluate_prior(prior)
        # The error varies little along constant nu * alpha, so the second search axis follows that curve.
        for axis in ((1, 1 / 2), (3, 1 / 3)):
            initial = best
            for factors in (np.array(axis), 1 / np.array(axis)):
                neighbor = evaluate_prior(best.prior.scale_parameters(*factors))
                while neighbor.error < best.error * (1 - MIN_PRIOR_IMPROVEMENT):
                    best = neighbor
                    neighbor = evaluate_prior(best.prior.scale_parameters(*factors))
                if best is not initial:
                    break
        return best.prior, best.image

    def minimize_cost(
        self, image: np.ndarray, prior: Huber, step_count: int, *, is_joint: bool = False
    ) -> np.ndarray:
        """Run preconditioned Polak-Ribiere conjugate gradients on F / 2 from `image`, and return the result.

        With `is_joint`, the motion and the lighting in `corrections` are optimized too, in place.
        """
        image_preconditioner = 1 / (self.max_curvature + 4 * prior.nu)
        projection = self.apply_forward(image)
        direction = previous_gradient = previous_gradient_dot = None
        for step_index in range(step_count):
            gains, offsets = self.get_gains_and_offsets()
            residuals = self.training_mask * (gains * projection + offsets - self.samples)
            gradient = (self.apply_adjoint(gains * residuals) + prior.compute_half_gradient(image)).ravel()
            preconditioned = image_preconditioner * gradient
            if is_joint:
                jacobians = self.compute_jacobians(image, projection)
                if step_index == 0:
                    prior_weights = residuals.var() / PARAMETER_PRIOR_SIGMAS**2
                    inverse_hessians = np.linalg.inv(jacobians @ jacobians.mT + np.diag(prior_weights))
                parameter_gradients = (jacobians @ residuals[..., None])[
                    ..., 0
                ] + prior_weights * self.corrections
                newton_steps = inverse_hessians @ parameter_gradients[..., None]
                gradient = np.append(gradient, parameter_gradients.astype(np.float32))
                preconditioned = np.append(preconditioned, newton_steps.astype(np.float32))

            gradient_dot = compute_dot(preconditioned, gradient)
            if step_index == 0:
                direction = -preconditioned
            else:
                beta = (
                    max(gradient_dot - compute_dot(preconditioned, previous_gradient), 0)
                    / previous_gradient_dot
                )
                direction = beta * direction - preconditioned
            previous_gradient, previous_gradient_dot = gradient, gradient_dot

            image_direction = direction[: image.size].reshape(image.shape)
            projected_direction = self.apply_forward(image_direction)
            residual_change, slope, curvature = gains * projected_direction, 0.0, 0.0
            if is_joint:
                parameter_direction = direction[image.size :].reshape(-1, 10)
                residual_change += (parameter_direction[:, None] @ jacobians)[:, 0]
                slope = compute_dot(prior_weights * parameter_direction, self.corrections)
                curvature = compute_dot(prior_weights * parameter_direction, parameter_direction)
            slope += compute_dot(residual_change, residuals)
            curvature += compute_dot(residual_change, self.training_mask * residual_change)
            step_length = prior.search_line(image, image_direction, slope, curvature)

            image = image + step_length * image_direction
            if is_joint:
                self.corrections += step_length * parameter_direction
                list(
                    self.pool.map(
                        FrameOperator.set_motion, self.operators[1:], self.corrections[1:, :8].copy()
                    )
                )
                projection = self.apply_forward(image)
            else:
                projection += step_length * projected_direction
        return image

    def compute_jacobians(self, image: np.ndarray, projection: np.ndarray) -> np.ndarray:
        """Compute each prediction's derivatives by motion, gain and offset (eq. 17), (frames, 10, pixels).

        `projection` is `apply_forward(image)`. The reference's derivatives are 0, which fixes its parameters.
        """
        jacobians = np.zeros((len(self.operators), 10, projection.shape[1]), np.float32)
        derivatives = self.pool.map(lambda each: each.compute_motion_derivatives(image), self.operators[1:])
        jacobians[1:, :8] = self.get_gains_and_offsets()[0, 1:, None] * np.stack(list(derivatives))
        jacobians[1:, 8], jacobians[1:, 9] = projection[1:], 1
        return jacobians


class PriorScore(NamedTuple):
    """The validation error of a prior, and the image that was fitted with it."""

    error: float
    prior: Huber
    image: np.ndarray
