"""M3Cam's networks as ONNX graphs for a single burst, whose first frame is the reference.

The input names are a released format (kinds `flow 1` and `merge 1`): never edit the strings.
"""

import onnx
import torch
from torch import Tensor, nn

from burstsharp.networks.m3cam_inputs import CONDITIONING_COUNT
from burstsharp.training.onnx_export import ExportWrapper, trace_graph

_TRACE_SHAPE = 32, 48  # height and width of the example inputs; both axes are dynamic in the graph


class _FlowWrapper(ExportWrapper):
    """A `FlowNetwork` for a single burst."""

    def forward(
        self,
        values: Tensor,
        sample_mask: Tensor,
        conditioning: Tensor,
        valid_mask: Tensor,
        initial_flow: Tensor,
        initial_flow_sigma: Tensor,
    ) -> Tensor:
        """Return the final flow from frame 0 to each other frame."""
        reference_indices = torch.zeros_like(initial_flow[:, 0, 0, 0], dtype=torch.long)
        flows: list[Tensor] = self.network(
            values, sample_mask, conditioning, valid_mask, initial_flow, initial_flow_sigma, reference_indices
        )
        return flows[-1]


class _MergeWrapper(ExportWrapper):
    """A `MergeNetwork` for a single burst."""

    def forward(
        self, values: Tensor, sample_mask: Tensor, conditioning: Tensor, flow: Tensor, robust_weight: Tensor
    ) -> Tensor:
        """Merge all frames into one image."""
        membership = torch.ones_like(flow[None, :, 0, 0, 0])
        image: Tensor = self.network(values, sample_mask, conditioning, flow, robust_weight, membership)
        return image


def _create_frame_inputs() -> dict[str, Tensor]:
    """Create example values, for three frames, of the ONNX inputs that both networks share."""
    values, sample_mask = torch.ones(2, 3, 3, *_TRACE_SHAPE)
    return {"values": values, "recorded": sample_mask, "settings": torch.zeros(1, CONDITIONING_COUNT, 1, 1)}


def build_flow_graph(network: nn.Module) -> onnx.GraphProto:
    """Trace a `FlowNetwork` into an ONNX graph."""
    inputs = _create_frame_inputs() | {
        "present": torch.ones(3, 1, *_TRACE_SHAPE),
        "start": torch.zeros(2, 2, *_TRACE_SHAPE),
        "doubt": torch.ones(2, 1, 1, 1),
    }
    return trace_graph(_FlowWrapper(network), inputs)


def build_merge_graph(network: nn.Module) -> onnx.GraphProto:
    """Trace a `MergeNetwork` into an ONNX graph."""
    inputs = _create_frame_inputs() | {
        "flow": torch.zeros(3, 2, *_TRACE_SHAPE),
        "trust": torch.ones(3, 1, *_TRACE_SHAPE),
    }
    return trace_graph(_MergeWrapper(network), inputs)
