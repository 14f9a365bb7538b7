"""M3Cam's examples, losses and networks, and training on real bursts."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from scenes.synthetic import BurstSimulator, make_dead_leaves

from burstsharp import super_resolve
from burstsharp.cli import main
from burstsharp.imaging.inference import OnnxModel, get_shipped_model_path
from burstsharp.training.captures import extract_clips
from burstsharp.training.data_sources import DataSources
from burstsharp.training.m3cam.examples import generate_example
from burstsharp.training.sampling import create_rng

torch = pytest.importorskip("torch")

from burstsharp.training.m3cam.batches import compute_losses, compute_rank_one_deviation  # noqa: E402
from burstsharp.training.replay_buffer import ReplayBuffer  # noqa: E402
from burstsharp.training.runs import NETWORKS, load_network  # noqa: E402


@pytest.fixture(scope="module")
def burst_directory(tmp_path_factory):
    """Two bursts of a red scene, and one of a blue scene."""
    directory = tmp_path_factory.mktemp("captures")
    for seed, name in enumerate(["a/first", "a/second", "b"]):
        simulator = BurstSimulator((330, 330), 1, count=3, shake=4, seed=seed)
        tint = np.float32([0.2, 0.5, 1] if name == "b" else [1, 0.5, 0.2])
        (directory / name).mkdir(parents=True)
        for index, frame in enumerate(
            simulator.render_frames(simulator.render_views(simulator.make_scene(seed) * tint))
        ):
            Image.fromarray(frame).save(directory / name / f"{index}.png")
    return directory


@pytest.fixture
def photo_path(tmp_path):
    Image.fromarray(np.uint8(255 * make_dead_leaves((320, 320)))).save(path := tmp_path / "photo.png")
    return path


def test_clips_are_split_by_scene(burst_directory, tmp_path):
    split = extract_clips(burst_directory, tmp_path / "clips")
    dominant_channels = [[np.load(path).mean((0, 1, 2)).argmax() for path in paths] for paths in split]
    assert dominant_channels == [[0] * 4, [2] * 2]


def test_clip_extraction_skips_unrelated_and_corrupt_files(burst_directory, tmp_path):
    scene = shutil.copytree(burst_directory / "b", tmp_path / "captures" / "b")
    for name in ("answer/truth.png", ".thumbnails/0.png", ".thumbnails/1.png"):
        (scene / name).parent.mkdir(exist_ok=True)
        Image.new("L", (16, 16)).save(scene / name)
    (scene / "0.png").write_bytes(b"truncated")
    assert len(extract_clips(scene.parent, tmp_path / "run" / "clips").training_clips) == 2


@pytest.mark.parametrize("use_clips", [False, True])
def test_true_flow_aligns_frames_with_reference(use_clips, burst_directory, photo_path, tmp_path):
    if use_clips:
        sources = DataSources(clips=extract_clips(burst_directory, tmp_path / "clips").training_clips)
    else:
        sources = DataSources(photos=[photo_path])
    offsets = np.float32([(0, 0), (0.4, 0), (-0.4, 0), (0, 0.4), (0, -0.4)])
    errors = np.zeros(len(offsets))
    for example_index in range(6):
        arrays = generate_example(sources, 0, example_index).ragged_arrays
        blurred = [cv2.GaussianBlur(frame, (0, 0), 1.5) for frame in arrays["frames"].astype(np.float32)]
        greens = [frame[..., 1] / frame[..., 4] for frame in blurred]
        for green, motion in zip(greens[1:], arrays["motion"][1:], strict=True):
            for index, offset in enumerate(offsets):
                warped = cv2.remap(
                    green, motion[..., :2] + offset, None, cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP
                )
                errors[index] += np.abs((warped - greens[0]) * motion[..., 2])[12:-12, 12:-12].mean()
    assert errors.argmin() == 0


def test_rank_one_deviation_is_zero_for_scaled_shifts_including_a_static_frame():
    torch.manual_seed(0)
    shifts = torch.tensor([[0.0, 0.0], [1.5, -0.2], [-0.7, 2.0]])[..., None, None]
    flows, membership = shifts * (1 + torch.rand(8, 8)), torch.ones(1, 3)
    assert compute_rank_one_deviation(flows, membership).max() < 1e-5
    assert compute_rank_one_deviation(flows + 0.1 * torch.randn_like(flows), membership).min() > 0.02


@pytest.mark.parametrize("name", ["flow", "small", "swin"])
def test_shipped_onnx_model_matches_torch_network(name):
    path = get_shipped_model_path(name)
    network = load_network(name, path).eval()
    simulator = BurstSimulator((48, 32), count=4, shake=1)
    frames = np.array(simulator.render_frames(simulator.render_views(simulator.make_scene())))
    values = torch.tensor(frames / 255).float().permute(0, 3, 1, 2)
    flow = torch.tensor(-simulator.shifts / 2).float()[..., None, None].repeat(1, 1, 32, 48)
    ones = torch.ones(4, 1, 32, 48)
    inputs = {"values": values, "recorded": torch.ones_like(values), "settings": torch.zeros(1, 9, 1, 1)}
    with torch.no_grad():
        if name == "flow":
            inputs |= {"present": ones, "start": flow[1:] + 0.2, "doubt": torch.full((3, 1, 1, 1), 0.3)}
            expected = network(*inputs.values(), reference_indices=torch.zeros(3, dtype=torch.long))[-1]
        else:
            inputs |= {"flow": flow, "trust": ones}
            expected = network(*inputs.values(), membership=torch.ones(1, 4))
    (actual,) = OnnxModel(path, name)(**{key: tensor.numpy() for key, tensor in inputs.items()})
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_self_distillation_divides_merge_error_by_four(photo_path):
    example = generate_example(DataSources([photo_path]), 0, 0)
    buffer = ReplayBuffer(example, 20, 1e8, torch.device("cpu"))
    buffer.add(example)
    networks = torch.nn.ModuleDict({"small": NETWORKS["small"].build_network()})
    with torch.no_grad():
        plain_loss, distilled_loss = (
            compute_losses(networks, buffer, buffer.sample_batch(1, None, create_rng(0)), teacher)
            for teacher in (None, networks["small"])
        )
    # The loss is (log(MAE) + log(MSE)) / 2.
    assert float(plain_loss - distilled_loss) == pytest.approx(1.5 * np.log(4), rel=0.15)


def test_networks_trained_on_real_bursts_each_change_the_result(
    burst_directory, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    options = "--networks flow,small --minutes 0.02 --start scratch --teacher small --threads 1"
    main(["train", "--bursts", str(burst_directory), *options.split()])
    assert "Held out   loss of small" in capsys.readouterr().out
    main(["export", "burstsharp-run"])
    simulator = BurstSimulator((32, 32), count=4)
    frames = simulator.render_frames(simulator.render_views(simulator.make_scene()))
    model_lists = [[], [Path("model-small.onnx")], [Path("model-small.onnx"), Path("model-flow.onnx")]]
    images = {super_resolve(frames, method="m3cam", model=paths).image.tobytes() for paths in model_lists}
    assert len(images) == 3
