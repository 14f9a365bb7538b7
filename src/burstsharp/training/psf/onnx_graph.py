"""The PSF network as an ONNX graph."""

import onnx
import torch
from torch import Tensor, nn

from burstsharp.networks.psf_network import PLANE_COUNT, SETTING_COUNT
from burstsharp.training.onnx_export import ExportWrapper, trace_graph


class _PsfWrapper(ExportWrapper):
    """The PSF network, with its stored weight names."""

    def forward(self, planes: Tensor, settings: Tensor) -> Tensor:
        """Run the network."""
        outputs: Tensor = self.network(planes, settings)
        return outputs


def build_psf_graph(network: nn.Module) -> onnx.GraphProto:
    """Convert a `PsfNetwork` to a graph with the inputs `planes` and `settings`."""
    inputs = {"planes": torch.ones(1, PLANE_COUNT, 64, 64), "settings": torch.ones(1, SETTING_COUNT)}
    return trace_graph(_PsfWrapper(network), inputs)
