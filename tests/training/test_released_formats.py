"""Models and run directories that version 0.1.0 wrote remain usable.

`fixtures/released/write_training_fixtures.py` describes the archive.
"""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from burstsharp.cli import main
from burstsharp.imaging.inference import OnnxModel
from burstsharp.networks.inputs import Conditioning
from burstsharp.networks.onnx_prior import OnnxPrior
from burstsharp.networks.unrolled import PRIOR_NAMES, StageInputs, StaticInputs
from burstsharp.training.captures import extract_clips, sample_clip_frames
from burstsharp.training.drawings import draw_dead_leaves
from burstsharp.training.sampling import create_rng

torch = pytest.importorskip("torch")
onnx = pytest.importorskip("onnx")

from burstsharp.networks.weights import get_stored_state_dict  # noqa: E402
from burstsharp.training.loop import restore_checkpoint  # noqa: E402
from burstsharp.training.optimizer import MuonAdam  # noqa: E402
from burstsharp.training.runs import load_network  # noqa: E402

RUNS = {"prior-run": ("learned", "quick"), "m3cam-run": ("flow", "swin", "small", "resnet")}
RUN_BY_NETWORK = {name: run for run, names in RUNS.items() for name in names}


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    directory = tmp_path_factory.mktemp("released")
    with tarfile.open(Path(__file__).parents[1] / "fixtures/released/training.tar.xz") as archive:
        archive.extractall(directory)
    return directory


def run_model(path, name, released):
    """Run the model at `path` on the recorded inputs, through the classes that the methods use."""
    group = "prior" if name in PRIOR_NAMES else "flow" if name == "flow" else "merge"
    with np.load(released / "inputs.npz") as arrays:
        inputs = {key.partition("/")[2]: arrays[key] for key in arrays if key.startswith(group)}
    if group != "prior":
        return OnnxModel(path, name)(**inputs)[0]
    # Keywords tie each field to its stored name or channel, so that reordering the fields fails.
    stage_inputs = StageInputs(
        detail=inputs["detail"], residuals=inputs["errors"], map_difference=inputs["dissent"]
    )
    static_inputs = StaticInputs(
        relative_density=inputs["evenness"],
        level=inputs["level"],
        coverage=inputs["frames"],
        noise_sigma=inputs["deviation"],
        misfit=inputs["misfit"],
        psf_sigma_hr=inputs["sigma"],
    )
    channels = np.split(inputs["settings"], 11, 1)
    conditioning = Conditioning(
        scale=channels[0],
        psf_sigma_lr=channels[1],
        shot_noise=channels[2],
        read_noise=channels[3],
        registration_sigma_lr=channels[4],
        sharpening_amount=channels[5],
        is_linear=channels[6],
        is_mosaic=channels[7],
        is_gray=channels[8],
        is_compressed=channels[9],
        is_chroma_subsampled=channels[10],
    )
    prior, state = OnnxPrior(path), None
    for stage_index in range(prior.architecture.stage_count):
        outputs = prior(stage_index, state, stage_inputs, static_inputs, conditioning)
        state = outputs.state
    return np.concatenate(
        [outputs.change, outputs.map_blend, outputs.pre_step_size, outputs.post_step_size], 1
    )


def assert_released_output(path, name, released):
    with np.load(released / "outputs.npz") as outputs:
        np.testing.assert_allclose(run_model(path, name, released), outputs[name], rtol=1e-4, atol=1e-4)


def read_schema(path):
    """Return the metadata, the input names and the weight names of an ONNX file."""
    model = onnx.load(path)
    graphs = [model.graph]
    for graph in graphs:
        graphs += [attribute.g for node in graph.node if node.op_type == "If" for attribute in node.attribute]
    return (
        {entry.key: entry.value for entry in model.metadata_props},
        [value.name for value in model.graph.input],
        {initializer.name for graph in graphs for initializer in graph.initializer},
    )


@pytest.mark.parametrize("name", RUN_BY_NETWORK)
def test_released_model_gives_released_output(name, released):
    assert_released_output(released / f"model-{name}.onnx", name, released)


@pytest.mark.parametrize("name", RUN_BY_NETWORK)
def test_released_model_loads_as_initial_weights(name, released):
    network = load_network(name, released / f"model-{name}.onnx")
    expected = torch.load(released / RUN_BY_NETWORK[name] / "checkpoint.pt")["networks"][name]
    actual = get_stored_state_dict(network)
    assert list(actual) == list(expected)
    for key, tensor in expected.items():
        assert torch.equal(actual[key], tensor.half().float()), key


@pytest.mark.parametrize("run", RUNS)
def test_export_of_released_run_matches_released_models(run, released, tmp_path):
    main(["export", str(released / run), "-o", str(tmp_path / "model.onnx")])
    for name in RUNS[run]:
        path = tmp_path / f"model-{name}.onnx"
        assert read_schema(path) == read_schema(released / path.name)
        assert_released_output(path, name, released)


@pytest.mark.parametrize("run", RUNS)
def test_optimizer_step_from_released_checkpoint_matches_released_step(run, released):
    networks = torch.nn.ModuleDict(
        {name: load_network(name, released / f"model-{name}.onnx") for name in RUNS[run]}
    )
    optimizer = MuonAdam(networks, torch.tensor(0.01))
    checkpoint = restore_checkpoint(released / run, networks, optimizer, torch.device("cpu"))
    for parameter in networks.parameters():
        parameter.grad = 1e-3 * parameter.detach()
    optimizer.step()
    expected_norms = json.loads((released / "updates.json").read_text())
    for name, network in networks.items():
        update_norms = {
            key: float((tensor - checkpoint.weights[name][key]).norm())
            for key, tensor in get_stored_state_dict(network).items()
        }
        assert update_norms == pytest.approx(expected_norms[name], rel=2e-3)


def test_released_run_resumes_and_keeps_its_checkpoint_format(released, tmp_path):
    run = shutil.copytree(released / "prior-run", tmp_path / "run")
    (photos := tmp_path / "photos").mkdir()
    Image.fromarray(np.uint8(255 * draw_dead_leaves(320, create_rng(0)))).save(photos / "photo.png")
    before = torch.load(run / "checkpoint.pt")
    options = f"--networks learned,quick --batch 1 --threads 1 --minutes {before['spent'] / 60 + 1e-4}"
    main(["train", str(photos), "-o", str(run), *options.split()])
    after = torch.load(run / "checkpoint.pt")
    assert (after["step"], after["made"]) == (before["step"] + 1, before["made"] + 1)
    assert after.keys() == before.keys()
    assert after["optimiser"].keys() == before["optimiser"].keys()
    for name, weights in before["networks"].items():
        # The learning rate is almost 0 at the end of a run.
        torch.testing.assert_close(after["networks"][name], dict(weights), atol=1e-4, rtol=0)


def test_released_blur_features_export_with_released_json_keys(released, tmp_path):
    path = tmp_path / "psf.json"
    main(["export", str(released / "prior-run"), "-o", str(tmp_path / "model.onnx"), "--gauge", str(path)])
    regression = json.loads(path.read_text())
    assert list(regression) == ["low", "high", "direct", "hidden", "output"]
    assert len(regression["low"]) == 42


def test_released_clips_are_reused_with_their_split(released):
    training_clips, validation_clips = extract_clips(released / "absent", released / "m3cam-run" / "pieces")
    assert [path.name for path in training_clips] == ["taught-0-0.npy", "taught-0-1.npy"]
    assert [path.name for path in validation_clips] == ["held-out-1-0.npy", "held-out-1-1.npy"]
    assert sample_clip_frames(training_clips, 1, create_rng(0))[0].shape == (304, 304, 3)
