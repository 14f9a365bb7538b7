"""The stored names of network parameters, and loading weights from checkpoints and ONNX files."""

from collections.abc import Callable, Mapping
from pathlib import Path

import torch
from torch import Tensor, nn

from burstsharp.errors import InputError
from burstsharp.networks.model_weights import ModelWeights

# Module attribute -> its name in checkpoints and ONNX files. The values are a released format: never edit
# one. Every attribute is listed, so that renaming one without updating its key here raises KeyError.
_STORED_NAMES = {
    # Shared by several networks.
    "weight": "weight",
    "bias": "bias",
    "first_conv": "first",
    "second_conv": "second",
    "input_projection": "read",
    "output_projection": "write",
    "encoder_block": "before",
    "decoder_block": "after",
    "downsample": "down",
    "bottleneck": "middle",
    "upsample": "up",
    "encoder": "encoder",
    # PriorNetwork.
    "static_projection": "read_context",
    "stages": "stages",
    "subset_projection": "read_subsets",
    "subset_gate": "write_subsets",
    # FlowNetwork.
    "full_resolution_head": "fine",
    "pyramid": "scales",
    "global_projection": "whole",
    "gyro_encoder": "gyroscope",
    "context_projection": "context",
    "visual_projection": "visual",
    "correlation_decoder": "correction",
    # MergeNetwork. FlowNetwork has a `fusion` too.
    "fusion": "fusion",
    "decoder": "decoder",
    "encoder_conditioning": "read_settings",
    "decoder_conditioning": "read_again",
    "offset_projection": "read_offset",
    "mismatch_projection": "read_mismatch",
    "frame_projection": "own",
    "similarity_projection": "compare",
    "weight_head": "write_weight",
    "mean_projection": "mean",
    "reference_projection": "reference",
    "count_projection": "read_count",
    "branch": "way",
    # SwinGroup.
    "blocks": "blocks",
    "convolution": "convolution",
    "attention_norm": "first_norm",
    "mlp_norm": "second_norm",
    "query": "query",
    "key": "key",
    "value": "value",
    "attention_projection": "project",
    "mlp_input": "expand",
    "mlp_output": "contract",
    "position_bias": "position",
    "offset_selector": "pick",
}


def get_stored_key(key: str) -> str:
    """Translate a state-dict key to its name in files: `input_projection.bias` to `read.bias`."""
    return ".".join(name if name.isdigit() else _STORED_NAMES[name] for name in key.split("."))


def get_stored_state_dict(network: nn.Module) -> dict[str, Tensor]:
    """Return the state dict of `network`, under the keys that files use."""
    return {get_stored_key(key): tensor for key, tensor in network.state_dict().items()}


def load_stored_state_dict(network: nn.Module, stored: Mapping[str, Tensor]) -> None:
    """Copy tensors with stored keys into `network`, ignoring entries that it has no parameter for.

    Raises:
        KeyError: A parameter is missing from `stored`.
        RuntimeError: A tensor has the wrong shape.
    """
    network.load_state_dict({key: stored[get_stored_key(key)] for key in network.state_dict()})


def load_onnx_network[Network: nn.Module](
    build_network: Callable[[Mapping[str, Tensor]], Network], network_name: str, path: Path
) -> Network:
    """Build a network for the weights of the exported model at `path`, and copy them into it.

    Raises:
        InputError: The file is unreadable, or is not an export of the network `network_name`.
    """
    arrays = ModelWeights(path, network_name).get_arrays()
    stored = {key: torch.from_numpy(array.copy()) for key, array in arrays.items()}
    network = build_network(stored)
    try:
        load_stored_state_dict(network, stored)
    except KeyError, RuntimeError:
        raise InputError(
            f"{path}: its weights do not match the {network_name} network; export it again"
        ) from None
    return network
