"""The training loop, which runs for a given duration and can be resumed from its checkpoint."""

import copy
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from burstsharp.errors import InputError
from burstsharp.networks.weights import get_stored_state_dict, load_stored_state_dict
from burstsharp.training.cuda_graph import CudaGraphStep
from burstsharp.training.example_loader import Example, ExampleLoader
from burstsharp.training.optimizer import MuonAdam
from burstsharp.training.replay_buffer import BatchIndices, ReplayBuffer
from burstsharp.training.run_directory import CHECKPOINT_FILE, Checkpoint, read_checkpoint, write_checkpoint
from burstsharp.training.sampling import create_rng

# All chosen.
_WARMUP_STEPS = 150  # over which the learning rate rises linearly
_DECAY_FRACTION = 0.75  # of the duration, over which the learning rate falls linearly to 0
_CHECKPOINT_INTERVAL_SECONDS = 60
_CPU_BUFFER_BYTES = 4e9
_GPU_BUFFER_FRACTION = 0.3  # of the GPU's total memory

ProgressCallback = Callable[[int, float, dict[str, float]], None]
"""Called after each step with the step count, the elapsed fraction of the run and each network's loss."""


@dataclass(frozen=True)
class TrainingTask:
    """Networks that are trained on the same examples, with their example generator and loss function.

    Attributes:
        networks: The networks by name.
        generate_example: Maps an index to its example. It must be picklable.
        compute_losses: Returns one loss per network, in the order of `networks`.
        items_per_example: Slightly more than the mean `Example.item_count`. It sizes buffers and batches.
    """

    networks: nn.ModuleDict
    generate_example: Callable[[int], Example]
    compute_losses: Callable[[nn.ModuleDict, ReplayBuffer, BatchIndices], Tensor]
    items_per_example: float


@dataclass(frozen=True)
class TrainingConfig:
    """The hyperparameters and resources of a run.

    Attributes:
        duration_seconds: The total training time, summed over all resumptions.
        seed: Seeds batch sampling and augmentation.
        batch_size: Crops per step.
        learning_rate: The peak of the learning rate schedule.
        max_crops_per_example: The loop waits for new examples rather than exceed this ratio.
        device: The device of the networks and of the replay buffer.
        worker_count: Processes that generate examples; 0 generates them in the training process.
    """

    duration_seconds: float
    seed: int
    batch_size: int
    learning_rate: float
    max_crops_per_example: int
    device: torch.device
    worker_count: int


def compute_validation_losses(task: TrainingTask, examples: Sequence[Example]) -> dict[str, float]:
    """Compute each network's mean loss on the CPU, over deterministic crops of `examples`."""
    mean_item_count = sum(example.item_count for example in examples) / len(examples)
    device = torch.device("cpu")
    buffer = ReplayBuffer(examples[0], mean_item_count + 1, _CPU_BUFFER_BYTES, device)
    for example in examples:
        buffer.add(example)
    with torch.no_grad(), torch.random.fork_rng([]):
        torch.manual_seed(0)
        networks = copy.deepcopy(task.networks).to(device).eval()
        losses = [
            task.compute_losses(networks, buffer, buffer.sample_batch(2, None, create_rng(seed)))
            for seed in range(len(examples))
        ]
    return dict(zip(networks, torch.stack(losses).mean(0).tolist(), strict=True))


def train_networks(
    task: TrainingTask, config: TrainingConfig, run_directory: Path, report_progress: ProgressCallback
) -> None:
    """Train `task.networks` in place until the run's total time reaches `config.duration_seconds`.

    Resumes from the checkpoint in `run_directory` if there is one. Saves every minute and at the end.

    Raises:
        InputError: The checkpoint is corrupt, or holds other networks.
    """
    networks, device, is_cuda = task.networks, config.device, config.device.type == "cuda"
    networks.train().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    learning_rate = torch.zeros((), device=device)
    optimizer = MuonAdam(networks, learning_rate)
    step, elapsed_seconds, first_example_index = 0, 0.0, 0
    run_directory.mkdir(parents=True, exist_ok=True)
    if (run_directory / CHECKPOINT_FILE).exists():
        checkpoint = restore_checkpoint(run_directory, networks, optimizer, device)
        step, elapsed_seconds = checkpoint.step, checkpoint.elapsed_seconds
        first_example_index = checkpoint.example_count
    torch.manual_seed(create_rng(config.seed, step).integers(2**62))

    def save_checkpoint() -> None:
        weights = {name: get_stored_state_dict(network) for name, network in networks.items()}
        write_checkpoint(
            run_directory,
            Checkpoint(weights, optimizer.state_dict(), loader.example_count, step, elapsed_seconds),
        )

    def run_eager_step(indices: BatchIndices) -> Tensor:
        assert buffer is not None
        networks.zero_grad()
        losses = task.compute_losses(networks, buffer, indices)
        losses.sum().backward()
        optimizer.step()
        return losses.detach()

    buffer: ReplayBuffer | None = None
    buffer_bytes = _GPU_BUFFER_FRACTION * torch.cuda.mem_get_info()[1] if is_cuda else _CPU_BUFFER_BYTES
    slot_count = round(task.items_per_example * config.batch_size) if is_cuda else None
    run_step = CudaGraphStep(run_eager_step) if is_cuda else run_eager_step
    start_time, last_save_seconds, first_step = time.monotonic() - elapsed_seconds, elapsed_seconds, step
    loader = ExampleLoader(task.generate_example, first_example_index, config.worker_count)
    with _enable_fast_arithmetic(), closing(loader):
        while elapsed_seconds < config.duration_seconds:
            crop_count = (step - first_step) * config.batch_size
            new_example_count = config.batch_size + crop_count // config.max_crops_per_example
            for example in loader.iter_examples(first_example_index + new_example_count):
                buffer = buffer or ReplayBuffer(example, task.items_per_example, buffer_bytes, device)
                buffer.add(example)
            assert buffer is not None
            step += 1
            decay = (1 - elapsed_seconds / config.duration_seconds) / _DECAY_FRACTION
            learning_rate.fill_(config.learning_rate * min(step / _WARMUP_STEPS, 1, decay))
            indices = buffer.sample_batch(config.batch_size, slot_count, create_rng(config.seed, step, 1))
            losses = dict(zip(networks, run_step(indices).tolist(), strict=True))
            elapsed_seconds = time.monotonic() - start_time
            report_progress(step, min(elapsed_seconds / config.duration_seconds, 1), losses)
            if elapsed_seconds > last_save_seconds + _CHECKPOINT_INTERVAL_SECONDS:
                last_save_seconds = elapsed_seconds
                save_checkpoint()
        save_checkpoint()


def restore_checkpoint(
    run_directory: Path, networks: nn.ModuleDict, optimizer: MuonAdam, device: torch.device
) -> Checkpoint:
    """Load the checkpoint in `run_directory` into `networks` and `optimizer`, and return it.

    Raises:
        InputError: The checkpoint is absent or corrupt, or holds other networks.
    """
    checkpoint = read_checkpoint(run_directory, device)
    if list(checkpoint.weights) != list(networks):
        raise InputError(
            f"{run_directory}: its checkpoint holds the networks {', '.join(checkpoint.weights)}; "
            "name those with --networks, or use a new directory"
        )
    for name, network in networks.items():
        load_stored_state_dict(network, checkpoint.weights[name])
    optimizer.load_state_dict(checkpoint.optimizer_state)
    return checkpoint


@contextmanager
def _enable_fast_arithmetic() -> Iterator[None]:
    """Flush denormals, which are slow on a CPU, within the context, and turn on cuDNN's kernel autotuning."""
    torch.set_flush_denormal(True)
    torch.backends.cudnn.benchmark = True
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
