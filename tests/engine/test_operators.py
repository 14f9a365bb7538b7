"""Tests of the compiled operators and solvers against dense matrices and analytic results."""

import numpy as np
import pytest
from scipy import optimize, signal

from burstsharp.imaging.blur import Blur
from burstsharp.imaging.data_term import DataTerm
from burstsharp.imaging.normal_equations import NormalEquations
from burstsharp.imaging.psf import BlurGeometry, Psf, compute_grid_taps
from burstsharp.imaging.sampling import SampleCoordinates, predict_samples
from burstsharp.imaging.splatting import WeightedSums
from burstsharp.imaging.statistics import compute_finite_median
from burstsharp.optimization.huber import Huber
from burstsharp.optimization.nu_method import DAMPED_STEPS, LONG_STEPS, solve_map, solve_ml
from burstsharp.parallel import use_thread_pool

HEIGHT, WIDTH = 13, 16
CHANNEL_COUNTS = {"gray": 1, "multispectral": 2, "rgb": 3, "mosaic": 3}
GRATING_FREQUENCY_LR = 0.3  # cycles per input pixel


def as_contiguous_float32(array):
    return np.ascontiguousarray(array, np.float32)


def build_blur_matrix(kernel):
    """Build the dense matrix of a zero-padded correlation with `kernel` on the flattened grid."""
    impulses = np.eye(HEIGHT * WIDTH).reshape(-1, HEIGHT, WIDTH)
    return np.stack([signal.correlate2d(impulse, kernel, "same").ravel() for impulse in impulses], 1)


def build_sampling_matrix(x, y):
    """Build the dense matrix that interpolates the flattened grid bilinearly at (x, y)."""
    weights_x = np.maximum(1 - np.abs(x.reshape(-1, 1, 1) - np.arange(WIDTH)), 0)
    weights_y = np.maximum(1 - np.abs(y.reshape(-1, 1, 1) - np.arange(HEIGHT)[:, None]), 0)
    return (weights_x * weights_y).reshape(x.size, -1)


class RandomProblem:
    """Two blur groups of random samples, as a `DataTerm` and as a dense weighted least-squares system."""

    def __init__(self, layout):
        rng = np.random.default_rng(0)
        channel_count, is_mosaic = CHANNEL_COUNTS[layout], layout == "mosaic"
        color_matrix = np.eye(channel_count) + (0.3 * rng.normal(size=(3, 3)) if channel_count == 3 else 0)
        groups, matrix_blocks, observation_blocks = [], [], []
        for gain, offset in ((1.0, 0.0), (1.3, -0.1)):
            # Asymmetric and of rank 2, so that a missing flip or separable term changes the result.
            kernels = [
                np.array([[1, 0], [1, 1], [0, 2]]) @ rng.uniform(0.2, 1, (2, 5)) for _ in range(channel_count)
            ]
            kernels = [kernel / kernel.sum() for kernel in kernels]
            x, y = (
                as_contiguous_float32(rng.uniform(1, length - 2.02, (20, 21))) for length in (WIDTH, HEIGHT)
            )
            x[0], y[1] = np.floor(x[0]), np.floor(y[1])  # include integer coordinates
            color_index = rng.integers(3 if is_mosaic else 1, size=x.shape).astype(np.uint8)
            values = as_contiguous_float32(rng.random((*x.shape, 1 if is_mosaic else channel_count)))
            weight = as_contiguous_float32(rng.random(x.shape) * (rng.random(x.shape) > 0.1))
            equations = NormalEquations.allocate(channel_count, is_mosaic, (HEIGHT, WIDTH))
            equations.accumulate(SampleCoordinates(x, y, color_index), values, weight, gain, offset)
            groups.append((equations, Blur.from_kernels(kernels)))

            channel_matrices = [build_sampling_matrix(x, y) @ build_blur_matrix(kernel) for kernel in kernels]
            sqrt_weight = np.sqrt(weight.ravel())
            for value_index in range(values.shape[2]):
                color_rows = color_matrix[color_index.ravel() + value_index]
                block = np.hstack(
                    [color_rows[:, [channel]] * matrix for channel, matrix in enumerate(channel_matrices)]
                )
                matrix_blocks.append(gain * sqrt_weight[:, None] * block)
                observation_blocks.append(sqrt_weight * (values[..., value_index].ravel() - offset))
        self.data_term = DataTerm(groups, as_contiguous_float32(color_matrix))
        self.matrix, self.observations = np.vstack(matrix_blocks), np.concatenate(observation_blocks)
        self.estimate = as_contiguous_float32(rng.random((channel_count, HEIGHT, WIDTH)))

    def compute_residuals(self, estimate):
        return self.observations - self.matrix @ estimate.ravel()


def compute_huber_cost(image, prior, weight_map):
    """Evaluate eqs. 3 and 4 of Pickup et al. directly, over the four directions of neighboring pixels."""
    channel_factors = np.array([1] + [prior.chroma] * (len(image) - 1))[:, None, None]
    total = 0.0
    for differences, pair_weights in (
        (image[:, :, 1:] - image[:, :, :-1], weight_map[:, :-1]),
        (image[:, 1:] - image[:, :-1], weight_map[:-1]),
        ((image[:, 1:, 1:] - image[:, :-1, :-1]) / np.sqrt(2), weight_map[:-1, :-1]),
        ((image[:, 1:, :-1] - image[:, :-1, 1:]) / np.sqrt(2), weight_map[:-1, 1:]),
    ):
        norms, alpha = np.sqrt(pair_weights * ((channel_factors * differences) ** 2).sum(0)), prior.threshold
        total += np.where(norms < alpha, norms**2, 2 * alpha * norms - alpha**2).sum()
    return prior.strength * total


@pytest.mark.parametrize("layout", CHANNEL_COUNTS)
def test_data_gradient_computed_in_row_bands_matches_dense_gradient(layout):
    problem = RandomProblem(layout)
    expected = problem.matrix.T @ problem.compute_residuals(problem.estimate)
    actual = np.full_like(problem.estimate, np.nan)
    for row_start, row_stop in ((0, 1), (1, 6), (6, HEIGHT)):
        scratch = np.full((2, *actual.shape), np.nan, np.float32)
        problem.data_term.write_negative_half_gradient(problem.estimate, row_start, row_stop, scratch, actual)
    np.testing.assert_allclose(actual.ravel(), expected, atol=1e-4)


@pytest.mark.parametrize("rule", [DAMPED_STEPS, LONG_STEPS])
@pytest.mark.parametrize("layout", CHANNEL_COUNTS)
def test_curvature_bound_dominates_normal_matrix(layout, rule):
    problem = RandomProblem(layout)
    bound = np.diag(problem.data_term.compute_curvature_bound(rule.luma_share).ravel())
    assert np.linalg.eigvalsh(bound - problem.matrix.T @ problem.matrix).min() > -1e-4


@pytest.mark.parametrize(
    "psf", [Psf("gaussian", 0.5), Psf("disk", 1.1), Psf("pixel", 0.4, sharpening_amount=1.0)]
)
def test_transposed_blur_is_adjoint_of_blur(psf):
    blur = Blur.from_kernels([compute_grid_taps(psf, BlurGeometry(motion_blur_vector=(1.5, -0.7)), 2.5)])
    x, y = as_contiguous_float32(np.random.default_rng(1).normal(size=(2, 1, 31, 45)))
    assert np.vdot(blur(x), y) == pytest.approx(np.vdot(x, blur(y, transpose=True)), rel=1e-4)


@pytest.mark.parametrize("width", [47, 48, 49, 96, 131])
def test_blur_matches_direct_correlation_around_the_vector_run_length(width):
    rng = np.random.default_rng(6)
    kernel = np.array([[1, 0], [1, 1], [0, 2]]) @ rng.uniform(0.2, 1, (2, 7))  # of rank 2
    image = as_contiguous_float32(rng.random((1, 5, width)))
    expected = signal.correlate2d(image[0], kernel / kernel.sum(), "same")
    np.testing.assert_allclose(Blur.from_kernels([kernel])(image)[0], expected, atol=1e-5)


def test_weighted_sums_match_transposed_sampling_matrix():
    rng = np.random.default_rng(7)
    x, y = (as_contiguous_float32(rng.uniform(1, length - 2.02, (6, 7))) for length in (WIDTH, HEIGHT))
    values, weight = as_contiguous_float32(rng.random((2, 6, 7)))
    totals = WeightedSums((HEIGHT, WIDTH), values)
    totals.add_samples(x, y, values, weight)
    totals.add_samples(x + WIDTH, y, values, weight)  # off the grid
    expected = build_sampling_matrix(x, y).T @ np.stack([weight * values, weight], 2).reshape(-1, 2)
    np.testing.assert_allclose(totals.sums.reshape(-1, 2), expected, atol=1e-5)


@pytest.mark.filterwarnings("ignore:All-NaN slice")
def test_finite_median_matches_nanmedian_for_every_stack_length():
    rng = np.random.default_rng(8)
    for length in range(1, 27):
        values = as_contiguous_float32(rng.normal(size=(40, length, 30)))
        values[rng.random(values.shape) < 0.3] = np.nan
        np.testing.assert_allclose(compute_finite_median(values, 1), np.nanmedian(values, 1), atol=1e-6)


def test_accumulation_is_adjoint_of_sampling():
    rng = np.random.default_rng(2)
    coordinates = SampleCoordinates(
        *as_contiguous_float32(rng.uniform(1, 10, (2, 9, 9))), rng.integers(3, size=(9, 9)).astype(np.uint8)
    )
    image = as_contiguous_float32(rng.normal(size=(3, HEIGHT, WIDTH)))
    values = as_contiguous_float32(rng.normal(size=(9, 9, 1)))
    equations = NormalEquations.allocate(3, True, (HEIGHT, WIDTH))
    equations.accumulate(coordinates, values, np.ones((9, 9), np.float32))
    assert np.vdot(predict_samples(image, coordinates, 1).value, values) == pytest.approx(
        np.vdot(image, equations.rhs), rel=1e-4
    )


@pytest.mark.parametrize("scale", [2, 3.3, 8])
@pytest.mark.parametrize(
    ("psf", "expected_response"),
    [
        (Psf("gaussian", 0.45), np.exp(-2 * (np.pi * 0.45 * GRATING_FREQUENCY_LR) ** 2)),
        (
            Psf("pixel", 0.4),
            np.sinc(GRATING_FREQUENCY_LR)
            * np.exp(-2 * (0.4**2 - 1 / 12) * (np.pi * GRATING_FREQUENCY_LR) ** 2),
        ),
        (Psf("disk", 1.0), 0.6172),  # 2 J1(z) / z at z = 2 pi * radius * frequency = 0.6 pi
    ],
)
def test_sampled_grating_amplitude_matches_analytic_mtf(psf, expected_response, scale):
    angular_frequency_hr = 2 * np.pi * GRATING_FREQUENCY_LR / scale
    grating = as_contiguous_float32(np.cos(angular_frequency_hr * np.arange(200)) * np.ones((1, 60, 1)))
    positions = np.random.default_rng(3).uniform((30, 28), (170, 32), (1, 2000, 2))
    x, y = as_contiguous_float32(positions.transpose(2, 0, 1))
    blurred = Blur.from_kernels([compute_grid_taps(psf, BlurGeometry(), scale)])(grating)
    samples = predict_samples(blurred, SampleCoordinates(x, y, np.zeros(x.shape, np.uint8)), 1).value.ravel()
    unblurred = np.cos(angular_frequency_hr * x.ravel())
    assert samples @ unblurred / (unblurred @ unblurred) == pytest.approx(expected_response, abs=0.012)


@pytest.mark.parametrize("channel_count", [1, 3])
def test_huber_gradient_matches_finite_differences(channel_count):
    rng = np.random.default_rng(4)
    image = as_contiguous_float32(rng.random((channel_count, 6, 7)))
    weight_map = as_contiguous_float32(rng.uniform(0.5, 2, (6, 7)))
    prior = Huber(0.7, 0.3 * channel_count, 2.0)
    actual = np.zeros_like(image)
    prior.add_negative_half_gradient(image, weight_map, 0, 2, actual)
    prior.add_negative_half_gradient(image, weight_map, 2, 6, actual)
    gradient = optimize.approx_fprime(
        image.ravel().astype(float),
        lambda flat: compute_huber_cost(flat.reshape(image.shape), prior, weight_map),
    )
    np.testing.assert_allclose(actual.ravel(), -gradient / 2, atol=2e-4)


# The gradient falls as iteration_count ** (-2 * nu).
@pytest.mark.parametrize(("rule", "iteration_count"), [(DAMPED_STEPS, 600), (LONG_STEPS, 5000)])
@pytest.mark.parametrize("layout", ["gray", "mosaic"])
def test_solve_map_converges_to_stationary_point(layout, rule, iteration_count):
    problem, prior = RandomProblem(layout), Huber(0.1, 0.05, 1.5)
    weight_map = np.ones((HEIGHT, WIDTH), np.float32)

    def compute_cost(flat):
        residuals = problem.compute_residuals(flat)
        return residuals @ residuals + compute_huber_cost(
            flat.reshape(problem.estimate.shape), prior, weight_map
        )

    solution = solve_map(problem.data_term, prior, weight_map, problem.estimate, iteration_count, rule)
    initial_gradient_norm, final_gradient_norm = (
        np.abs(optimize.approx_fprime(estimate.ravel().astype(float), compute_cost)).max()
        for estimate in (problem.estimate, solution)
    )
    assert final_gradient_norm < 1e-3 * initial_gradient_norm


def test_solve_ml_matches_bounded_least_squares():
    problem = RandomProblem("gray")
    solution = solve_ml(problem.data_term, problem.estimate, 200, (0.3, 0.6))
    expected = optimize.lsq_linear(problem.matrix, problem.observations, (0.3, 0.6))
    assert solution.min() >= 0.3 - 1e-6 and solution.max() <= 0.6 + 1e-6
    assert np.sum(problem.compute_residuals(solution) ** 2) == pytest.approx(2 * expected.cost, rel=1e-3)


def test_average_image_of_constant_samples_is_constant_including_gaps():
    equations = NormalEquations.allocate(1, False, (60, 90))
    coordinates = SampleCoordinates.from_homography(np.array([[2.0, 0, 3], [0, 2, 3], [0, 0, 1]]), (8, 8))
    equations.accumulate(
        coordinates, np.full((8, 8, 1), 0.9, np.float32), np.ones((8, 8), np.float32), gain=2, offset=0.1
    )
    data_term = DataTerm([(equations, Blur.from_kernels([np.ones((1, 1))]))], np.eye(1, dtype=np.float32))
    np.testing.assert_allclose(data_term.compute_average_image(0.8), 0.4, atol=1e-4)


def test_solve_map_result_is_independent_of_thread_count():
    values = as_contiguous_float32(np.random.default_rng(5).random((200, 200, 1)))
    equations = NormalEquations.allocate(1, False, (450, 450))
    homography = np.array([[2.1, 0, 3], [0, 2.1, 3], [0, 0, 1]])
    coordinates = SampleCoordinates.from_homography(homography, (200, 200))
    equations.accumulate(coordinates, values, np.ones((200, 200), np.float32))
    blur = Blur.from_kernels([compute_grid_taps(Psf("gaussian", 0.4), BlurGeometry(), 2.1)])
    data_term = DataTerm([(equations, blur)], np.eye(1, dtype=np.float32))
    weight_map = np.ones((450, 450), np.float32)
    arguments = data_term, Huber(0.01, 0.1), weight_map, data_term.compute_average_image(1), 5
    with use_thread_pool(3):
        multithreaded_solution = solve_map(*arguments)
    np.testing.assert_array_equal(multithreaded_solution, solve_map(*arguments))
