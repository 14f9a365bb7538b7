"""The residual block that all networks share."""

from torch import Tensor, nn
from torch.nn import functional


class ResidualBlock(nn.Module):
    """The block x + conv(relu(conv(x))), with 3x3 convolutions."""

    def __init__(self, channels: int, hidden_channels: int | None = None) -> None:
        """Initialize the block near the identity. `hidden_channels` defaults to `channels`."""
        super().__init__()
        self.first_conv = nn.Conv2d(channels, hidden_channels or channels, 3, padding=1)
        self.second_conv = nn.Conv2d(hidden_channels or channels, channels, 3, padding=1)
        self.second_conv.weight.data *= 0.1

    def forward(self, features: Tensor) -> Tensor:
        """Apply the block to (batch, channels, height, width) features, keeping their shape."""
        return features + self.second_conv.forward(functional.relu(self.first_conv(features)))
