"""The torch kernel for a stage of the learned prior, which runs an exported model's weights on a GPU."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import torch

from burstsharp.backends.device_array import DeviceArray, register_torch_kernel, to_tensor
from burstsharp.networks import onnx_prior
from burstsharp.networks.inputs import Conditioning
from burstsharp.networks.onnx_prior import OnnxPrior
from burstsharp.networks.prior_network import PriorNetwork
from burstsharp.networks.unrolled import StageInputs, StageOutputs, StaticInputs
from burstsharp.networks.weights import load_onnx_network


@lru_cache(4)
def _load_prior(kind: str, path: Path, mtime_ns: int, device: torch.device) -> PriorNetwork:
    """Build a torch `PriorNetwork` in evaluation mode, with the weights of an ONNX file.

    The four most recently used networks are cached.

    Args:
        kind: The file's model kind, whose first word is the network's name.
        path: The ONNX file.
        mtime_ns: The file's modification time. It is only a cache key, so that a changed file is reloaded.
        device: The device that holds the weights.
    """
    with device:
        return load_onnx_network(lambda _: PriorNetwork(kind), kind.split()[0], path).eval()


@register_torch_kernel(onnx_prior.run_stage)
def run_stage(
    detail: torch.Tensor, prior: OnnxPrior, stage_index: int, state: Any, *input_groups: tuple[Any, ...]
) -> StageOutputs:
    """Run one stage of `prior` in torch on the device of `detail`, and leave the outputs on that device.

    `detail` only selects the device. `state` is the previous stage's hidden features, or None for stage 0.
    `input_groups` are the `StageInputs`, the `StaticInputs` and the `Conditioning`.
    """
    stage_inputs, static_inputs, conditioning = (
        [to_tensor(value, detail.device) for value in group if value is not None] for group in input_groups
    )
    for group in (stage_inputs, static_inputs):
        group[:3] = (planes.expand(-1, 3, -1, -1) for planes in group[:3])
    network = _load_prior(prior.model.kind, *prior.model.file, detail.device)
    with torch.no_grad():
        outputs = network(
            stage_index,
            state,
            StageInputs(*stage_inputs),
            StaticInputs(*static_inputs),
            Conditioning(*conditioning),
        )
    return StageOutputs(*map(DeviceArray, outputs))
