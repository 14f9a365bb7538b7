"""The spectral network as an ONNX graph."""

import onnx
import torch
from torch import Tensor, nn

from burstsharp.networks.spectral_inputs import FEATURE_COUNT
from burstsharp.training.onnx_export import ExportWrapper, trace_graph


class _SpectralWrapper(ExportWrapper):
    """The spectral network, with the frequencies on the last axis."""

    def forward(self, features: Tensor) -> Tensor:
        """Run the network."""
        gains: Tensor = self.network(features.T)
        return gains.T


def build_spectral_graph(network: nn.Module) -> onnx.GraphProto:
    """Convert a `SpectralNetwork` to a graph with the input `features`."""
    return trace_graph(_SpectralWrapper(network), {"features": torch.ones(FEATURE_COUNT, 8)})
