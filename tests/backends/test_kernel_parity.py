"""Every torch kernel against its CPU kernel, on torch's CPU device and also on CUDA where it is available."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from itertools import product
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import pytest

import burstsharp
from burstsharp.estimation import displacement_field, robust_weights
from burstsharp.imaging import blur, color, data_term, filters, normal_equations, sampling, splatting
from burstsharp.imaging.inference import get_shipped_model_path
from burstsharp.networks import onnx_prior
from burstsharp.networks.inputs import Conditioning
from burstsharp.networks.unrolled import StageInputs, StaticInputs
from burstsharp.optimization import huber, nu_method
from burstsharp.registration import gauss_newton

torch = pytest.importorskip("torch")
from burstsharp.backends.device_array import DeviceArray  # noqa: E402
from burstsharp.backends.gpu import Gpu  # noqa: E402

# No side is a multiple of a block size, so that partial blocks are covered.
GRID_SHAPE, SAMPLE_SHAPE = (23, 29), (13, 17)
CELL_SHAPE = tuple(-(-side // gauss_newton.CELL_SIZE) for side in SAMPLE_SHAPE)
GAIN, OFFSET, SCALE = np.float32([1.2, 0.05, 2])
MAX_RELATIVE_ERROR = 1e-4  # of an array's largest magnitude


class ArrayFactory:
    """Creates reproducible float32 kernel arguments, on the host or on a device."""

    def __init__(self, to_device):
        self.random, self.to_device = np.random.default_rng(0), to_device

    def make_host_uniform(self, *shape, low=0.0, high=1.0):
        return self.random.uniform(low, high, shape).astype(np.float32)

    def make_uniform(self, *shape, low=0.0, high=1.0):
        return self.to_device(self.make_host_uniform(*shape, low=low, high=high))

    def make_zeros(self, *shape):
        return self.to_device(np.zeros(shape, np.float32))

    def make_coordinates(self):
        """Return x and y of samples on the grid and up to 2 pixels outside it."""
        return [self.make_uniform(*SAMPLE_SHAPE, low=-2, high=side + 1) for side in GRID_SHAPE[::-1]]

    def make_color_indices(self, is_mosaic):
        return self.to_device(self.random.integers(0, 3 if is_mosaic else 1, SAMPLE_SHAPE, np.uint8))

    def make_sample_values(self, is_mosaic):
        return self.make_uniform(*SAMPLE_SHAPE, 1 if is_mosaic else 3)

    def make_sample_weights(self):
        """Return weights of which about a fifth are 0."""
        return self.to_device(self.make_host_uniform(*SAMPLE_SHAPE, low=-0.25).clip(0))

    def make_blur(self):
        """Return an asymmetric, non-separable blur with a different size in each channel."""
        return blur.Blur.from_kernels([self.random.random(shape) / 9 for shape in ((3, 5), (5, 3), (3, 3))])

    def make_normal_equations(self, is_mosaic):
        """Return (rhs, stencil), accumulated by the CPU kernel."""
        arguments = make_accumulation_arguments(ArrayFactory(np.asarray), is_mosaic)
        normal_equations.accumulate_samples(*arguments)
        return [self.to_device(planes) for planes in arguments[-2:]]


class ParityCase(NamedTuple):
    kernel: Callable
    make_arguments: Callable[[ArrayFactory], tuple]
    scratch_index: int | None
    """The index of an argument whose contents are unspecified after the call."""


CASES: dict[str, ParityCase] = {}


def register_cases(kernel, scratch_index=None, **parameter_values):
    """Register the decorated argument builder for `kernel`, once for each combination of parameter values."""

    def register(make_arguments):
        for values in product(*parameter_values.values()):
            parameters = dict(zip(parameter_values, values, strict=True))
            case_id = "-".join([kernel.__name__, *(f"{name}={value}" for name, value in parameters.items())])
            CASES[case_id] = ParityCase(kernel, partial(make_arguments, **parameters), scratch_index)
        return make_arguments

    return register


@register_cases(
    filters.filter_gaussian,
    shape=[GRID_SHAPE, (3, 9, 2)],
    border_mode=[cv2.BORDER_CONSTANT, cv2.BORDER_REFLECT, cv2.BORDER_REFLECT_101],
)
def make_gaussian_arguments(factory, shape, border_mode):
    return factory.make_uniform(*shape), 1.5, 4, border_mode


@register_cases(filters.compute_laplacian)
@register_cases(filters.downsample_pyramid)
def make_plane_argument(factory):
    return (factory.make_uniform(*GRID_SHAPE),)


@register_cases(filters.dilate_square, size=[1, 3])
@register_cases(filters.compute_block_means, size=[1, 2, 4])
def make_window_arguments(factory, size):
    return factory.make_uniform(*GRID_SHAPE, low=-1), size


@register_cases(filters.resize_bilinear, shape=[(46, 58), (31, 20)])
def make_resize_arguments(factory, shape):
    return factory.make_uniform(*GRID_SHAPE), shape


@register_cases(filters.sample_bilinear, shape=[GRID_SHAPE, (*GRID_SHAPE, 4)])
def make_interpolation_arguments(factory, shape):
    return factory.make_uniform(*shape), *factory.make_coordinates()


@register_cases(sampling.write_projected_coordinates)
def make_projection_arguments(factory):
    homography = np.float32([[2, 0.1, 3], [-0.2, 1.9, -1], [2e-3, -1e-3, 1]])
    return *factory.make_coordinates(), homography


@register_cases(splatting.splat_samples)
def make_splatting_arguments(factory):
    samples = *factory.make_coordinates(), factory.make_uniform(*SAMPLE_SHAPE), factory.make_sample_weights()
    return *samples, factory.make_uniform(*GRID_SHAPE, 2)


@register_cases(sampling.write_prediction, is_mosaic=[False, True])
def make_prediction_arguments(factory, is_mosaic):
    outputs = [factory.make_sample_values(is_mosaic) for _ in range(3)]
    planes = factory.make_uniform(3, *GRID_SHAPE)
    return planes, *factory.make_coordinates(), factory.make_color_indices(is_mosaic), *outputs


@register_cases(gauss_newton.write_cell_moments, is_mosaic=[False, True])
def make_moment_arguments(factory, is_mosaic):
    sample_arrays = [factory.make_sample_values(is_mosaic) for _ in range(4)]
    out = factory.make_zeros(*CELL_SHAPE, 5, 5)
    return *sample_arrays, factory.make_sample_weights(), GAIN, OFFSET, SCALE, gauss_newton.CELL_SIZE, out


@register_cases(robust_weights.accumulate_residual_statistics, is_mosaic=[False, True], block_size=[1, 2])
def make_statistics_arguments(factory, is_mosaic, block_size):
    sample_arrays = [factory.make_sample_values(is_mosaic) for _ in range(4)]
    color_indices, precision = factory.make_color_indices(is_mosaic), factory.make_sample_weights()
    out = factory.make_uniform(*(-(-side // block_size) for side in SAMPLE_SHAPE), 6)
    return *sample_arrays, color_indices, precision, GAIN, OFFSET, SCALE, block_size, out


@register_cases(robust_weights.write_outlier_scores, block_size=[1, 2])
def make_outlier_score_arguments(factory, block_size):
    block_shape = [-(-side // block_size) for side in SAMPLE_SHAPE]
    statistics = [factory.make_uniform(*block_shape, 6) for _ in range(2)]
    grid_to_reference = np.float32([[0.6, 0, -0.3], [0, 0.5, 0.2], [0, 0, 1]]) / np.float32(block_size)
    tolerances = *np.float32([0.2, 0.7]), np.float32([1.1, 0.6, 0.5])
    out = factory.make_zeros(*block_shape)
    return *statistics, *factory.make_coordinates(), block_size, grid_to_reference, *tolerances, out


@register_cases(displacement_field.add_interpolated_field)
def make_displacement_arguments(factory):
    # The differences between cells lie on both sides of the discontinuity threshold.
    return *factory.make_coordinates(), factory.make_host_uniform(*CELL_SHAPE, 2, high=1.2), SCALE


@register_cases(displacement_field.solve_field_step, smoothness_weight=[30, 3000])
def make_field_step_arguments(factory, smoothness_weight):
    terms = factory.make_host_uniform(*CELL_SHAPE, 16, 5, low=-20, high=20)
    moments, field = factory.to_device(terms.mT @ terms), factory.make_host_uniform(*CELL_SHAPE, 2)
    return moments, field, np.float32(smoothness_weight), np.float32(0.3), 25, np.zeros_like(field)


@register_cases(normal_equations.accumulate_samples, is_mosaic=[False, True])
def make_accumulation_arguments(factory, is_mosaic):
    samples = factory.make_color_indices(is_mosaic), factory.make_sample_values(is_mosaic)
    rhs, stencil = (
        factory.make_zeros(3, *GRID_SHAPE),
        factory.make_zeros(3 if is_mosaic else 1, 4, *GRID_SHAPE),
    )
    return *factory.make_coordinates(), *samples, factory.make_sample_weights(), GAIN, OFFSET, rhs, stencil


@register_cases(normal_equations.write_residual, is_mosaic=[False, True])
def make_residual_arguments(factory, is_mosaic):
    blurred, out = (factory.make_uniform(3, *GRID_SHAPE) for _ in range(2))
    return *factory.make_normal_equations(is_mosaic), blurred, out


@register_cases(color.multiply_color_planes, channel_count=[1, 3])
def make_color_arguments(factory, channel_count):
    return factory.make_uniform(channel_count, *GRID_SHAPE), factory.make_host_uniform(3, 3, low=-1)


@register_cases(blur.apply_blur, sign=[1, -1])
def make_blur_arguments(factory, sign):
    return factory.make_uniform(3, *GRID_SHAPE), factory.make_blur(), sign


@register_cases(
    data_term.write_data_gradient_rows,
    scratch_index=10,
    is_mosaic=[False, True],
    rows=[(0, GRID_SHAPE[0]), (7, 15)],
    overwrite=[False, True],
)
def make_data_gradient_arguments(factory, is_mosaic, rows, overwrite):
    image, out = (factory.make_uniform(3, *GRID_SHAPE) for _ in range(2))
    equations, color_matrix = (
        factory.make_normal_equations(is_mosaic),
        factory.make_host_uniform(3, 3, low=-1),
    )
    scratch = np.zeros((2, *image.shape), np.float32)
    return image, *equations, *factory.make_blur(), color_matrix, *rows, overwrite, scratch, out


@register_cases(huber.add_huber_gradient_rows, rows=[(0, GRID_SHAPE[0]), (7, 15)])
def make_huber_arguments(factory, rows):
    image, out = (factory.make_uniform(3, *GRID_SHAPE) for _ in range(2))
    strength, threshold = np.float32([0.5, 1])  # the pairs' norms lie on both sides of the threshold
    return image, factory.make_uniform(*GRID_SHAPE), np.float32([1, 4, 9]), strength, threshold, *rows, out


@register_cases(nu_method.write_next_iterate, rows=[(0, GRID_SHAPE[0]), (7, 15)])
def make_iterate_arguments(factory, rows):
    current, descent, preconditioner, previous = (factory.make_uniform(3, *GRID_SHAPE) for _ in range(4))
    return current, descent, preconditioner, np.float32(1.3), np.float32(0.6), *rows, previous


@register_cases(onnx_prior.run_stage, network_name=["learned"], stage_index=[0, 1, 2])
@register_cases(onnx_prior.run_stage, network_name=["quick"], stage_index=[0])
def make_stage_arguments(factory, network_name, stage_index):
    prior, shape = onnx_prior.OnnxPrior(get_shipped_model_path(network_name)), (16, 24)
    channel_counts = (3, 3, 3, 9, 3) if prior.architecture.reads_subsets else (3, 3, 3)
    stage_inputs = StageInputs(*(factory.make_uniform(1, count, *shape, low=-1) for count in channel_counts))
    static_inputs = StaticInputs(
        *(factory.make_uniform(1, 3, *shape, low=0.1) for _ in range(3)),
        *(factory.make_uniform(1, 1, *shape, low=0.1) for _ in range(2)),
        factory.make_host_uniform(1, 1, 1, 1, low=0.5),
    )
    scalars = np.float32([2, 0.4, 1e-4, 1e-5, 0.02, 0, 1, 0, 0, 0, 0])
    inputs = stage_inputs, static_inputs, Conditioning(*scalars.reshape(-1, 1, 1, 1, 1))
    state = None
    if stage_index:
        state = factory.to_device(
            prior(0, None, *make_stage_arguments(ArrayFactory(np.asarray), network_name, 0)[-3:]).state
        )
    return stage_inputs.detail, prior, stage_index, state, *inputs


def run_case(case, to_device):
    """Return host copies of the kernel's array arguments after the call, then of the arrays it returned."""
    arguments = case.make_arguments(ArrayFactory(to_device))
    # A tensor that a kernel creates without a device then fails, as it would next to a CUDA tensor.
    with torch.device("meta"):
        result = case.kernel(*arguments)
    results = [] if result is None else result if isinstance(result, tuple) else [result]
    assert all(type(array) is type(arguments[0]) for array in results)
    return {
        f"{kind} {index}": np.asarray(value)
        for kind, values in (("argument", arguments), ("result", results))
        for index, value in enumerate(values)
        if isinstance(value, np.ndarray | DeviceArray) and (kind, index) != ("argument", case.scratch_index)
    }


@pytest.mark.parametrize("device_name", ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
@pytest.mark.parametrize("case_id", CASES)
def test_torch_kernel_matches_cpu_kernel(case_id, device_name):
    expected_arrays = run_case(CASES[case_id], np.asarray)
    device = Gpu(torch.device(device_name), memory_bytes=0)
    with device.activate():
        actual_arrays = run_case(CASES[case_id], device.to_device)
    assert actual_arrays.keys() == expected_arrays.keys()
    for name, expected in expected_arrays.items():
        tolerance = MAX_RELATIVE_ERROR * np.abs(expected).max()
        np.testing.assert_allclose(
            actual_arrays[name], expected, rtol=0, atol=tolerance, equal_nan=False, err_msg=name, strict=True
        )


@pytest.fixture(scope="module")
def dispatched_kernels():
    """Every `dispatch_by_device` function in the package, including modules that no test imports."""
    package_directory = Path(burstsharp.__file__).parent
    modules = [
        import_module(".".join(path.relative_to(package_directory.parent).with_suffix("").parts))
        for path in package_directory.rglob("*.py")
        if "dispatch_by_device" in path.read_text(encoding="utf-8")
    ]
    return {value for module in modules for value in vars(module).values() if is_dispatcher(value)}


def is_dispatcher(value):
    return callable(value) and hasattr(value, "dispatch") and hasattr(value, "registry")


def test_every_dispatched_kernel_has_a_torch_kernel(dispatched_kernels):
    assert [kernel.__name__ for kernel in dispatched_kernels if DeviceArray not in kernel.registry] == []


def test_every_dispatched_kernel_has_a_parity_case(dispatched_kernels):
    assert dispatched_kernels == {case.kernel for case in CASES.values()}
