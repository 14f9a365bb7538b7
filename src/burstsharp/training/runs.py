"""The `train` and `export` operations: from options to a run directory, and from there to ONNX models."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from burstsharp.errors import InputError
from burstsharp.formats.atomic_files import check_writable, write_atomically
from burstsharp.imaging.inference import MODEL_KINDS, get_shipped_model_path
from burstsharp.networks.flow_network import FlowNetwork
from burstsharp.networks.merge_network import build_resnet_merge, build_small_merge, build_swin_merge
from burstsharp.networks.prior_network import PriorNetwork, build_prior
from burstsharp.networks.psf_network import PsfNetwork
from burstsharp.networks.spectral_network import SpectralNetwork
from burstsharp.networks.unrolled import PRIOR_NAMES
from burstsharp.networks.weights import load_onnx_network, load_stored_state_dict
from burstsharp.parallel import get_core_count
from burstsharp.training.captures import extract_clips
from burstsharp.training.data_sources import DataSources
from burstsharp.training.learned import batches as learned_batches
from burstsharp.training.learned import examples as learned_examples
from burstsharp.training.learned.onnx_graph import build_prior_graph
from burstsharp.training.learned.psf_regression import fit_psf_regression, serialize_psf_regression
from burstsharp.training.loop import (
    ProgressCallback,
    TrainingConfig,
    TrainingTask,
    compute_validation_losses,
    train_networks,
)
from burstsharp.training.m3cam import batches as m3cam_batches
from burstsharp.training.m3cam import examples as m3cam_examples
from burstsharp.training.m3cam.onnx_graph import build_flow_graph, build_merge_graph
from burstsharp.training.onnx_export import serialize_model
from burstsharp.training.psf import batches as psf_batches
from burstsharp.training.psf import examples as psf_examples
from burstsharp.training.psf.onnx_graph import build_psf_graph
from burstsharp.training.run_directory import (
    CHECKPOINT_FILE,
    CLIPS_DIRECTORY,
    PSF_FEATURES_DIRECTORY,
    check_run_directory,
    read_checkpoint,
)
from burstsharp.training.scenes import find_photos
from burstsharp.training.spectral import batches as spectral_batches
from burstsharp.training.spectral import examples as spectral_examples
from burstsharp.training.spectral.onnx_graph import build_spectral_graph

_VALIDATION_EXAMPLE_COUNT = 12  # chosen
_TEACHER_NAMES = "small", "swin"  # the merge networks with shipped weights
_M3CAM_NAMES = "flow", "swin", "small", "resnet"
# For each family of networks that share their examples: (default batch size, maximum crops per example), by
# whether the device is a GPU; chosen.
_BATCHING: dict[tuple[str, ...], dict[bool, tuple[int, int]]] = {
    PRIOR_NAMES: {False: (8, 48), True: (64, 600)},
    ("spectral",): {False: (256, 400), True: (256, 400)},
    ("psf",): {False: (32, 16), True: (256, 200)},
    _M3CAM_NAMES: {False: (2, 3), True: (20, 30)},
}


class NetworkSpec(NamedTuple):
    """The functions that construct a network and convert it to an ONNX graph."""

    build_network: Callable[[], nn.Module]
    build_graph: Callable[[nn.Module], onnx.GraphProto]


NETWORKS = {
    **{name: NetworkSpec(partial(build_prior, name), build_prior_graph) for name in PRIOR_NAMES},
    "spectral": NetworkSpec(SpectralNetwork, build_spectral_graph),
    "psf": NetworkSpec(PsfNetwork, build_psf_graph),
    "flow": NetworkSpec(FlowNetwork, build_flow_graph),
    "swin": NetworkSpec(build_swin_merge, build_merge_graph),
    "small": NetworkSpec(build_small_merge, build_merge_graph),
    "resnet": NetworkSpec(build_resnet_merge, build_merge_graph),
}
"""The trainable networks. Checkpoints store these names, in this order."""


def run_training(
    photo_directory: Path | None,
    run_directory: Path,
    *,
    burst_directory: Path | None = None,
    teacher: str | None = None,
    networks: str,
    duration_seconds: float,
    start: str,
    seed: int,
    batch_size: int | None,
    learning_rate: float,
    device: str,
    thread_count: int | None,
    report_progress: ProgressCallback,
) -> dict[str, tuple[float, float]]:
    """Start or resume the run in `run_directory`. The arguments are the options of `burstsharp train`.

    Returns:
        Each network's validation loss with the `start` weights and with the trained weights. Empty unless
        `burst_directory` has held-out scenes.

    Raises:
        InputError: An option or input is invalid, or `run_directory` cannot be written.
    """
    names = _parse_network_names(networks)
    is_prior, is_psf = names[0] in PRIOR_NAMES, names == ["psf"]
    if device == "cuda" and not torch.cuda.is_available():
        raise InputError("torch finds no CUDA device; use --device cpu", option="device", value=device)
    if teacher is not None and (teacher not in _TEACHER_NAMES or names[0] not in _M3CAM_NAMES):
        raise InputError(
            f"teacher and student must both be M3Cam merge networks; choose {' or '.join(_TEACHER_NAMES)}",
            option="teacher",
            value=teacher,
        )
    if is_psf and burst_directory is not None:
        raise InputError("the psf network trains on photographs only; omit it", option="bursts")
    is_cuda, core_count = device != "cpu" and torch.cuda.is_available(), thread_count or get_core_count()
    check_run_directory(run_directory)
    photos = [] if photo_directory is None else find_photos(photo_directory)
    torch.manual_seed(seed)
    modules = nn.ModuleDict({name: _initialize_network(name, start) for name in names})
    if (run_directory / CHECKPOINT_FILE).exists():  # the run keeps the architectures that it started with
        stored = read_checkpoint(run_directory, torch.device("cpu")).weights
        modules.update(
            {name: _build_network(name, stored[name]) for name in names if name in stored and is_prior}
        )
    # The bottleneck is the network on a CPU, and example generation on a GPU.
    worker_count = core_count - 1 if is_cuda else core_count // 6
    torch.set_num_threads(core_count - worker_count)
    batching = next(_BATCHING[family] for family in _BATCHING if names[0] in family)
    default_batch_size, max_crops_per_example = batching[is_cuda]
    config = TrainingConfig(
        duration_seconds=duration_seconds,
        seed=seed,
        batch_size=batch_size or default_batch_size,
        learning_rate=learning_rate,
        max_crops_per_example=max_crops_per_example,
        device=torch.device("cuda" if is_cuda else "cpu"),
        worker_count=worker_count,
    )
    try:
        training_clips, validation_clips = (
            ([], [])
            if burst_directory is None
            else extract_clips(burst_directory, run_directory / CLIPS_DIRECTORY)
        )
        features_directory = run_directory / PSF_FEATURES_DIRECTORY
        (features_directory if is_prior else run_directory).mkdir(parents=True, exist_ok=True)
        task = _build_task(modules, DataSources(photos, training_clips), seed, features_directory)
        if teacher is not None:
            teacher_network = _initialize_network(teacher, "shipped").eval()
            task = replace(
                task, compute_losses=partial(m3cam_batches.compute_losses, teacher=teacher_network)
            )
        validation_task = _build_task(modules, DataSources(clips=validation_clips), 0, None)
        validation_count = _VALIDATION_EXAMPLE_COUNT if validation_clips else 0
        examples = [validation_task.generate_example(index) for index in range(validation_count)]
        initial_losses = compute_validation_losses(validation_task, examples) if examples else {}
        train_networks(task, config, run_directory, report_progress)
    except OSError as error:
        raise InputError(
            f"{run_directory}: cannot be written ({error.strerror}); free disk space or choose another"
        ) from None
    final_losses = compute_validation_losses(validation_task, examples) if examples else {}
    return {name: (initial_losses[name], final_losses[name]) for name in initial_losses}


def _build_task(
    networks: nn.ModuleDict, sources: DataSources, seed: int, features_directory: Path | None
) -> TrainingTask:
    """Pair `networks` with the example generator and loss of their family."""
    if "psf" in networks:
        generate = partial(psf_examples.generate_example, sources, seed)
        return TrainingTask(networks, generate, psf_batches.compute_losses, items_per_example=1)
    if "spectral" in networks:
        generate = partial(spectral_examples.generate_example, sources, seed)
        return TrainingTask(networks, generate, spectral_batches.compute_losses, items_per_example=1)
    if networks.keys() & PRIOR_NAMES:
        fast_fraction = ("quick" in networks) / len(networks)
        generate = partial(
            learned_examples.generate_example, sources, seed, features_directory, fast_fraction
        )
        return TrainingTask(networks, generate, learned_batches.compute_losses, items_per_example=1.9)
    generate = partial(m3cam_examples.generate_example, sources, seed)
    return TrainingTask(networks, generate, m3cam_batches.compute_losses, items_per_example=4.6)


def _parse_network_names(text: str) -> list[str]:
    """Parse `--networks` into names in the order of `NETWORKS`, rejecting a mix of families."""
    requested = {name.strip() for name in text.lower().replace("m3cam", "flow,swin").split(",")}
    if not any(requested <= set(family) for family in _BATCHING):
        raise InputError(
            f"choose a list from {', '.join(PRIOR_NAMES)}; spectral; psf; m3cam; "
            f"or a list from {', '.join(_M3CAM_NAMES)}",
            option="networks",
            value=text,
        )
    return [name for name in NETWORKS if name in requested]


def _initialize_network(name: str, start: str) -> nn.Module:
    """Build the network `name` with the weights that `start` selects: `scratch`, `shipped` or a model path.

    For the path `STEM.onnx`, `STEM-NAME.onnx` takes precedence if it exists.
    """
    if start == "scratch":
        return NETWORKS[name].build_network()
    if start == "shipped":
        if not (path := get_shipped_model_path(name)).exists():
            raise InputError(
                "no weights are shipped for it; add --start scratch", option="networks", value=name
            )
    elif not (path := _append_network_name(Path(start), name)).exists():
        path = Path(start)
    return load_network(name, path)


def load_network(name: str, path: Path) -> nn.Module:
    """Build the network `name` with the weights of the exported model at `path`."""
    return load_onnx_network(partial(_build_network, name), name, path)


def _build_network(name: str, stored_weights: Mapping[str, Tensor]) -> nn.Module:
    """Build the untrained network `name`, in the architecture that `stored_weights` belong to."""
    return build_prior(name, stored_weights) if name in PRIOR_NAMES else NETWORKS[name].build_network()


def _append_network_name(path: Path, name: str) -> Path:
    """Turn `STEM.onnx` into `STEM-NAME.onnx`, the path of one of several exported networks."""
    return path.parent / f"{path.stem}-{name}{path.suffix}"


def export_run(
    run_directory: Path, output_path: Path, regression_path: Path | None, force: bool
) -> Sequence[Path]:
    """Export each network of a run as an ONNX file, and return the paths written.

    Args:
        run_directory: Holds the checkpoint.
        output_path: The model file. If the run has several networks, each one's name is appended to the stem.
        regression_path: If given, the JSON file for a PSF regression fitted to the run's examples.
        force: Whether existing files may be overwritten.
    """
    weights = read_checkpoint(run_directory, torch.device("cpu")).weights
    model_paths = {
        name: output_path if len(weights) == 1 else _append_network_name(output_path, name)
        for name in weights
    }
    input_paths = [run_directory / CHECKPOINT_FILE]
    output_paths = [*model_paths.values(), *([regression_path] if regression_path else [])]
    for path in output_paths:
        check_writable(path, inputs=input_paths, force=force)
    feature_paths = sorted((run_directory / PSF_FEATURES_DIRECTORY).glob("*.npy"))
    if regression_path and not feature_paths:
        raise InputError(
            f"{run_directory}: holds no PSF features for --gauge; train 'learned', or omit --gauge"
        )

    def write_output(path: Path, data: bytes) -> None:
        with write_atomically(path, inputs=input_paths, force=force) as temporary_path:
            temporary_path.write_bytes(data)

    for name, path in model_paths.items():
        network = _build_network(name, weights[name])
        load_stored_state_dict(network, weights[name])
        kind = network.kind if isinstance(network, PriorNetwork) else MODEL_KINDS[name]
        write_output(path, serialize_model(NETWORKS[name].build_graph(network), kind))
    if regression_path:
        rows = [np.load(path) for path in feature_paths]
        # A run that was resumed in a later version holds rows of two feature sets. The last is current.
        regression = fit_psf_regression(np.array([row for row in rows if len(row) == len(rows[-1])]))
        write_output(regression_path, serialize_psf_regression(regression).encode())
    return output_paths
