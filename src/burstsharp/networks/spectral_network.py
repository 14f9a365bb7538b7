"""The network that weights the candidates of `spectral_inputs`, as a torch module."""

from torch import Tensor, nn

from burstsharp.networks.spectral_inputs import CANDIDATE_COUNT, FEATURE_COUNT

_HIDDEN_COUNT = 32  # tuned


class SpectralNetwork(nn.Module):
    """A perceptron with two hidden layers, which is applied to each frequency of each patch."""

    def __init__(self) -> None:
        """Create the layers, with outputs near 0."""
        super().__init__()
        self.input_projection = nn.Linear(FEATURE_COUNT, _HIDDEN_COUNT)
        self.bottleneck = nn.Sequential(nn.ReLU(), nn.Linear(_HIDDEN_COUNT, _HIDDEN_COUNT), nn.ReLU())
        self.output_projection = nn.Linear(_HIDDEN_COUNT, CANDIDATE_COUNT)
        for parameter in self.output_projection.parameters():
            parameter.data *= 0.02

    def forward(self, features: Tensor) -> Tensor:
        """Map (count, FEATURE_COUNT) features to (count, CANDIDATE_COUNT) gains."""
        gains: Tensor = self.output_projection(self.bottleneck(self.input_projection(features)))
        return gains
