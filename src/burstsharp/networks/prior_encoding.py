"""The scaling of the learned prior's inputs and outputs, for both NumPy arrays and torch tensors.

The gains and offsets bring them to about unit size. They were chosen before training, and every exported
model depends on them.
"""

from collections.abc import Callable

from burstsharp.networks.inputs import Conditioning
from burstsharp.networks.unrolled import Planes, StaticInputs

CELL_SIZE_HR = 4
"""Side length, in output grid pixels, of the cell that the convolutions treat as one position."""
CELL_CHANNELS = 3 * CELL_SIZE_HR**2
"""The values in one cell of a 3-channel image."""
STATIC_CHANNELS = 20
"""The channels of `list_local_features` and `list_global_features` together."""
INPUT_GAINS, CORRECTION_GAIN, CHANGE_GAIN = (1, 8, 3), 8, 0.5
"""Of the first three `StageInputs`, of the subsets' corrections, and of the update."""
MAX_GLOBAL_FEATURE, MAX_SUBSET_STEP_SIZE = 5, 2


def get_max_step_size(stage_index: int, stage_count: int) -> int:
    """Return the bound on a stage's second data step, which is larger for the first of several stages."""
    return 3 if stage_index or stage_count == 1 else 6


def encode_density(relative_density: Planes) -> Planes:
    """Scale `StaticInputs.relative_density`."""
    return 3 * relative_density - 1.2


def encode_shares(shares: Planes) -> Planes:
    """Scale the cell means of `StageInputs.subset_shares`."""
    return 3 * shares - 1


def list_local_features(static_inputs: StaticInputs, log: Callable[[Planes], Planes]) -> list[Planes]:
    """List the features that are averaged over each cell, with 3, 3, 1, 1, 1 and 1 channels.

    The first two have one channel if the inputs do.
    """
    coverage, noise_sigma = static_inputs.coverage.clip(0.05, 64), static_inputs.noise_sigma
    green_coverage = coverage[:, -2:][:, :1]
    return [
        0.3 * static_inputs.level - 1,
        0.5 * log(coverage),
        0.5 * log(noise_sigma + 0.01) + 1,
        2 * noise_sigma,
        4 * noise_sigma / (green_coverage**0.5).clip(0.5),
        log(static_inputs.misfit.clip(0.1, 100)),
    ]


def list_global_features(static_inputs: StaticInputs, conditioning: Conditioning) -> list[Planes]:
    """List the ten features that are constant over a tile, before `MAX_GLOBAL_FEATURE` bounds them."""
    return [
        static_inputs.psf_sigma_hr - 1.3,
        5 * conditioning.psf_sigma_lr - 2.3,
        conditioning.scale - 3,
        2 * conditioning.is_linear - 1,
        10 * conditioning.registration_sigma_lr,
        2 * conditioning.sharpening_amount,
        conditioning.is_mosaic,
        conditioning.is_gray,
        conditioning.is_compressed,
        conditioning.is_chroma_subsampled,
    ]


def decode_gates(outputs: Planes, max_step_size: float) -> tuple[Planes, Planes, Planes]:
    """Compute each cell's last three `StageOutputs` from the channels that follow the update's."""
    post_step_size, pre_step_size, map_blend = (
        outputs[:, start : start + 3] for start in range(CELL_CHANNELS, CELL_CHANNELS + 9, 3)
    )
    # Unclipped, the gates would grow with the contrast, and the steps would diverge where it is high.
    return (
        (0.5 * map_blend).clip(-0.3, 1.2),
        (2 * pre_step_size).clip(-2, 2),
        (1 + post_step_size).clip(-2, max_step_size),
    )
