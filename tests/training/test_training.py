"""The learned prior's training code against the solver's, and a short run from photographs to an image."""

import json
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scenes.synthetic import BurstSimulator, compute_psnr_gain, make_dead_leaves

from burstsharp import InputError, super_resolve
from burstsharp.cli import main
from burstsharp.geometry import Box
from burstsharp.imaging.inference import OnnxModel, get_shipped_model_path
from burstsharp.networks.array_problem import ArrayProblem
from burstsharp.networks.onnx_prior import OnnxPrior
from burstsharp.networks.unrolled import run_unrolled_network
from burstsharp.training.data_sources import DataSources
from burstsharp.training.learned.examples import EXAMPLE_SIZE_HR, pack_example, simulate_and_solve
from burstsharp.training.sampling import create_rng
from burstsharp.training.scenes import find_photos

torch = pytest.importorskip("torch")

from burstsharp.training.learned.batches import Batch  # noqa: E402
from burstsharp.training.learned.numba_data_term import NumbaDataTerm  # noqa: E402
from burstsharp.training.learned.onnx_graph import ONNX_SUBSET_INPUTS, ONNX_TENSOR_INPUTS, build_prior_graph  # noqa: E402
from burstsharp.training.learned.psf_regression import fit_psf_regression  # noqa: E402
from burstsharp.training.learned.torch_data_term import TorchDataTerm  # noqa: E402
from burstsharp.training.onnx_export import serialize_model  # noqa: E402
from burstsharp.training.replay_buffer import BatchIndices, ReplayBuffer  # noqa: E402
from burstsharp.training.runs import load_network  # noqa: E402


@pytest.fixture(scope="module")
def photo_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("photos")
    for seed in range(2):
        pixels = np.rint(255 * make_dead_leaves((300, 280), seed)).astype(np.uint8)
        Image.fromarray(pixels).save(directory / f"{seed}.png")
    return directory


def solve_burst(photo_directory, index):
    return simulate_and_solve(DataSources(find_photos(photo_directory)), create_rng(0, index))


@pytest.fixture(scope="module")
def solved_bursts(photo_directory):
    return [solve_burst(photo_directory, index) for index in range(3)]


def build_batch(solved_bursts, crop_size, flips=(False, False, False), padding_count=0):
    """Build a batch with one crop per burst, at (x, y) = (40, 48)."""
    examples = [pack_example(solved, Box(0, 0, EXAMPLE_SIZE_HR, EXAMPLE_SIZE_HR)) for solved in solved_bursts]
    buffer = ReplayBuffer(examples[0], 4, 1e8, torch.device("cpu"))
    for example in examples:
        buffer.add(example)
    example_indices = [index for index, example in enumerate(examples) for _ in range(example.item_count)]
    slots = [(row, index, 1) for row, index in enumerate(example_indices)] + [(0, 0, 0)] * padding_count
    batch_size = len(examples)
    indices = BatchIndices(torch.arange(batch_size), *torch.tensor(slots).T)
    corners, flips = torch.tensor([[40, 48]] * batch_size), torch.tensor([flips] * batch_size)
    return Batch(buffer, indices, crop_size, corners, flips, torch.ones(batch_size, 1, 1, 1))


def test_simulation_is_determined_by_its_seed(photo_directory, solved_bursts):
    np.testing.assert_array_equal(solve_burst(photo_directory, 1).ground_truth, solved_bursts[1].ground_truth)


def test_ground_truth_is_aligned_with_map_estimate(solved_bursts):
    # The estimate from low-bitrate video can be too poor to show a shift of one grid pixel.
    lossless = [solved for solved in solved_bursts if not solved.network_inputs.conditioning.is_compressed]
    assert len(lossless) >= 2
    for solved in lossless:
        errors = [
            np.nanmean(
                np.square(np.roll(solved.ground_truth, shift, (1, 2)) - solved.network_inputs.map_estimate)
            )
            for shift in ((0, 0), (0, 1), (0, -1), (1, 0), (-1, 0))
        ]
        assert np.argmin(errors) == 0


@pytest.mark.parametrize("flips", [(False, False, False), (True, False, True), (True, True, False)])
def test_data_term_of_crop_matches_solver_data_term(solved_bursts, flips):
    batch = build_batch(solved_bursts, 112, flips, padding_count=2)
    crop_outputs = batch.compute_residuals(batch.map_estimate * 0.9)
    for index, solved in enumerate(solved_bursts):
        problem = ArrayProblem(solved.network_inputs)
        solver_outputs = problem.compute_residuals(problem.map_estimate * np.float32(0.9))
        for actual, uncropped in zip(crop_outputs, solver_outputs, strict=True):
            expected = np.flip(uncropped[0, :, 48:160, 40:152], [axis for axis in (2, 1) if flips[2 - axis]])
            difference = actual[index].numpy() - (expected.swapaxes(1, 2) if flips[2] else expected)
            assert np.abs(difference[:, 34:-34, 34:-34]).max() < 0.03 * np.abs(expected).max()


def test_numba_data_term_and_its_gradient_match_torch(solved_bursts):
    groups = build_batch(solved_bursts, 64, (True, False, True), padding_count=1).groups
    torch.manual_seed(0)
    image, *output_gradients = torch.rand(3, len(solved_bursts), 3, 64, 64)
    image.requires_grad_()
    results = []
    for data_term in (NumbaDataTerm(groups), TorchDataTerm(groups)):
        outputs = data_term(image)
        results.append([*outputs, *torch.autograd.grad(outputs, image, output_gradients)])
    for actual, expected in zip(*results, strict=True):
        assert (actual - expected).abs().max() < 2e-3 * expected.abs().max()


@pytest.mark.parametrize("name", ["learned", "quick"])
def test_shipped_and_reexported_onnx_models_match_torch_network(name, solved_bursts, tmp_path):
    prior = load_network(name, get_shipped_model_path(name)).eval()
    (tmp_path / "reexported.onnx").write_bytes(serialize_model(build_prior_graph(prior), prior.kind))
    batch = build_batch(solved_bursts, 72)
    with torch.no_grad():
        expected = run_unrolled_network(batch, prior, prior.architecture)

    def run_graph(path, stage_index, state, stage_inputs, static_inputs, conditioning):
        state = np.zeros((1, 1, 1, 1), np.float32) if state is None else state
        values = state, *stage_inputs[:3], *static_inputs, np.concatenate(conditioning, 1), *stage_inputs[3:]
        feed = zip(ONNX_TENSOR_INPUTS + ONNX_SUBSET_INPUTS, values, strict=True)
        inputs = {key: value for key, value in feed if value is not None}
        return OnnxModel(path, name)(stage=np.array(stage_index), **inputs)

    def run_cpu_kernels(path, stage_index, state, *input_groups):
        outputs = [
            OnnxPrior(path)(
                stage_index,
                None if state is None else state[[index]],
                *(
                    type(group)(*(each[[index]] for each in group if each is not None))
                    for group in input_groups
                ),
            )
            for index in range(len(solved_bursts))
        ]
        return map(np.concatenate, zip(*outputs, strict=True))

    paths = get_shipped_model_path(name), tmp_path / "reexported.onnx"
    for path, run_arrays in product(paths, (run_graph, run_cpu_kernels)):

        def run_stage(stage_index, state, *input_groups, path=path, run_arrays=run_arrays):
            arrays = [
                type(group)(*(tensor.numpy() for tensor in group if tensor is not None))
                for group in input_groups
            ]
            outputs = run_arrays(path, stage_index, None if state is None else state.numpy(), *arrays)
            return map(torch.from_numpy, outputs)

        actual = run_unrolled_network(batch, run_stage, prior.architecture)
        np.testing.assert_allclose(actual, expected, atol=2e-4)


def test_psf_regression_recovers_known_function():
    features = np.random.default_rng(0).uniform(-1, 1, (1200, 5))
    targets = np.c_[0.5 * features[:, 0] - 1, np.abs(features[:, 1])]
    regression = fit_psf_regression(np.c_[features, targets][:1000])
    assert np.abs(regression(features[1000:]) - targets[1000:]).mean() < 0.05


def test_train_resume_export_and_resolve(photo_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_train_command(minutes):
        options = f"-o run --networks learned,quick --seed 1 --threads 1 --batch 2 --minutes {minutes}"
        main(["train", str(photo_directory), *options.split()])
        return torch.load("run/checkpoint.pt")

    first_checkpoint = run_train_command(0.001)
    second_checkpoint = run_train_command(first_checkpoint["spent"] / 60 + 0.02)
    assert second_checkpoint["step"] > first_checkpoint["step"] == 1
    main(["export", "run", "-o", "custom.onnx", "--gauge", "psf.json"])
    assert json.loads(Path("psf.json").read_text()).keys() == {"low", "high", "direct", "hidden", "output"}

    simulator = BurstSimulator((40, 40), count=6)
    sharp_frames = simulator.render_views(simulator.make_scene())
    frames = simulator.render_frames(sharp_frames)
    shipped_result = super_resolve(frames, reference=0)
    for file_name in ("custom-learned.onnx", "custom-quick.onnx"):
        result = super_resolve(frames, reference=0, model=file_name)
        assert result.settings["model"] == file_name
        assert compute_psnr_gain(result, sharp_frames[0]) > 3
        assert np.abs(result.image - shipped_result.image).max() > 1e-5


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["train", "."], "no 8-bit photographs"),
        (["train", ".", "-o", "."], "holds other files"),
        (["train", ".", "--minutes", "0"], "--minutes"),
        (["train", ".", "--teacher", "small"], "--teacher small: teacher and student must both be"),
        (["train", ".", "--networks", "psf,learned"], "choose a list from"),
        (["train", "--bursts", ".", "--networks", "psf"], "photographs only"),
        (["export", "."], "holds no checkpoint.pt"),
        (["notes.txt", "--model", "notes.txt"], "not a burstsharp model"),
        (["notes.txt", "--model", "absent.onnx"], "cannot be read"),
    ],
)
def test_invalid_arguments_exit_without_writing_files(
    arguments, expected_message, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    Path("notes.txt").write_text("unrelated")
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert expected_message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_method_without_network_rejects_model():
    with pytest.raises(InputError, match="uses no model"):
        super_resolve(np.zeros((2, 16, 16)), method="joint", model=get_shipped_model_path("learned"))


def test_super_resolve_does_not_import_torch():
    code = "import sys, numpy, burstsharp; burstsharp.super_resolve([numpy.eye(16)])"
    code += "; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
