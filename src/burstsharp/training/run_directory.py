"""The layout of a run directory, and its checkpoint.

The file names and checkpoint keys are a released format: never edit the strings.
"""

from pathlib import Path
from pickle import UnpicklingError
from typing import Any, NamedTuple

import torch
from torch import Tensor

from burstsharp.errors import InputError

CHECKPOINT_FILE = "checkpoint.pt"
PSF_FEATURES_DIRECTORY = "glimpses"
"""Holds one training row of the PSF regression per example: see `learned/examples.py`."""
CLIPS_DIRECTORY = "pieces"
"""Holds the crops of real bursts: see `captures.py`."""
_TEMPORARY_CHECKPOINT_FILE = "checkpoint.part"
_ENTRY_NAMES = {
    CHECKPOINT_FILE,
    _TEMPORARY_CHECKPOINT_FILE,
    PSF_FEATURES_DIRECTORY,
    CLIPS_DIRECTORY,
    f"{CLIPS_DIRECTORY}.part",
}
_CHECKPOINT_KEYS = {
    "weights": "networks",
    "optimizer_state": "optimiser",
    "example_count": "made",
    "step": "step",
    "elapsed_seconds": "spent",
}
"""Field of `Checkpoint` -> its key in the file."""


class Checkpoint(NamedTuple):
    """The state from which a run resumes.

    Attributes:
        weights: For each network name, its state dict under stored keys.
        optimizer_state: The result of `MuonAdam.state_dict`.
        example_count: The number of examples generated.
        step: The number of optimizer steps taken.
        elapsed_seconds: The training time, summed over all resumptions.
    """

    weights: dict[str, dict[str, Tensor]]
    optimizer_state: dict[str, Any]
    example_count: int
    step: int
    elapsed_seconds: float


def check_run_directory(run_directory: Path) -> None:
    """Raise `InputError` unless `run_directory` is absent, is empty or holds only the files of a run."""
    if run_directory.is_file() or {path.name for path in run_directory.glob("*")} - _ENTRY_NAMES:
        raise InputError(
            f"{run_directory}: holds other files; name a new directory, or that of an earlier run"
        )


def write_checkpoint(run_directory: Path, checkpoint: Checkpoint) -> None:
    """Replace the checkpoint in `run_directory` atomically."""
    temporary_path = run_directory / _TEMPORARY_CHECKPOINT_FILE
    torch.save(
        {_CHECKPOINT_KEYS[field]: value for field, value in checkpoint._asdict().items()}, temporary_path
    )
    temporary_path.replace(run_directory / CHECKPOINT_FILE)


def read_checkpoint(run_directory: Path, device: torch.device) -> Checkpoint:
    """Load the run's checkpoint onto `device`, or raise `InputError` if it is absent or corrupt."""
    path = run_directory / CHECKPOINT_FILE
    if not path.is_file():
        raise InputError(
            f"{run_directory}: holds no {CHECKPOINT_FILE}; name the directory that 'burstsharp train' wrote"
        )
    try:
        stored = torch.load(path, device, weights_only=True)
        return Checkpoint(**{field: stored[key] for field, key in _CHECKPOINT_KEYS.items()})
    except OSError, EOFError, KeyError, RuntimeError, UnpicklingError:
        raise InputError(f"{path}: corrupt checkpoint; start a run in a new directory") from None
