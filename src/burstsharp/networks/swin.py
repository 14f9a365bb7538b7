"""Swin Transformer blocks for M3Cam's merge network."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from burstsharp.networks.acceleration import compile_for_gpu_training

_WINDOW_SIZE, _HEAD_COUNT = 8, 6  # exported models depend on both


class SwinBlock(nn.Module):
    """Self-attention within 8x8 windows with a relative position bias, followed by an MLP.

    A shifted block pads by half a window instead of rolling the image, so it needs no attention mask.
    """

    offset_selector: Tensor
    """One-hot rows that map each pair of positions along one window axis to their offset, (64, 15)."""

    def __init__(self, channels: int, is_shifted: bool) -> None:
        """Create the layers. `channels` must be a multiple of the head count."""
        super().__init__()
        self.padding, self.head_channels = is_shifted * _WINDOW_SIZE // 2, channels // _HEAD_COUNT
        self.attention_norm, self.mlp_norm = nn.LayerNorm(channels), nn.LayerNorm(channels)
        self.query, self.key, self.value, self.attention_projection = (
            nn.Linear(channels, channels) for _ in range(4)
        )
        self.mlp_input, self.mlp_output = nn.Linear(channels, 2 * channels), nn.Linear(2 * channels, channels)
        self.attention_projection.weight.data *= 0.2
        self.mlp_output.weight.data *= 0.2
        # Each head is initialized to attend to a Gaussian neighborhood of a different width.
        squared_offsets, positions = (
            torch.arange(1 - _WINDOW_SIZE, _WINDOW_SIZE) ** 2,
            torch.arange(_WINDOW_SIZE),
        )
        decay_rates = 0.6 * 0.4 ** torch.arange(_HEAD_COUNT).view(-1, 1, 1)
        self.position_bias = nn.Parameter(-(squared_offsets[:, None] + squared_offsets) * decay_rates)
        offset_selector = functional.one_hot(
            (positions[:, None] - positions + _WINDOW_SIZE - 1).flatten()
        ).float()
        self.register_buffer("offset_selector", offset_selector, persistent=False)

    @compile_for_gpu_training
    def forward(self, tokens: Tensor) -> Tensor:
        """Apply the block to (batch, height, width, channels) tokens, whose sides are multiples of 8."""
        padded, padding = self.attention_norm(tokens), self.padding
        padded = functional.pad(padded, (0, 0, padding, padding, padding, padding)) if padding else padded
        column_count, channels = padded.shape[2] // _WINDOW_SIZE, _HEAD_COUNT * self.head_channels
        windows = padded.reshape(-1, _WINDOW_SIZE, column_count, _WINDOW_SIZE * channels)
        windows = windows.transpose(1, 2).reshape(-1, channels)
        bias = self.offset_selector @ self.position_bias @ self.offset_selector.T
        bias = bias.view(_HEAD_COUNT, *[_WINDOW_SIZE] * 4).transpose(2, 3)
        query, key, value = (
            layer(windows).view(-1, _WINDOW_SIZE**2, channels).split(self.head_channels, 2)
            for layer in (self.query, self.key, self.value)
        )
        heads = []
        for head in range(_HEAD_COUNT):  # sequentially, because the scores of all heads would dominate memory
            scores = query[head] @ key[head].transpose(1, 2) * self.head_channels**-0.5
            heads.append((scores + bias[head].reshape(_WINDOW_SIZE**2, -1)).softmax(-1) @ value[head])
        attended = torch.cat(heads, 2).view(-1, column_count, _WINDOW_SIZE, _WINDOW_SIZE * channels)
        attended = attended.transpose(1, 2).reshape(padded.shape)
        attended = attended[:, padding:-padding, padding:-padding] if padding else attended
        flat = tokens.reshape(-1, channels) + self.attention_projection(attended.reshape(-1, channels))
        output: Tensor = flat + self.mlp_output(functional.relu(self.mlp_input(self.mlp_norm(flat))))
        return output.view(tokens.shape)


class SwinGroup(nn.Module):
    """A residual group: alternately unshifted and shifted Swin blocks, then a 3x3 convolution."""

    def __init__(self, channels: int, block_count: int) -> None:
        """Create the layers."""
        super().__init__()
        self.blocks = nn.Sequential(*(SwinBlock(channels, index % 2 == 1) for index in range(block_count)))
        self.convolution = nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, features: Tensor) -> Tensor:
        """Add the group's output to (batch, channels, height, width) features."""
        tokens = self.blocks(features.permute(0, 2, 3, 1).contiguous())
        return features + self.convolution.forward(tokens.permute(0, 3, 1, 2))
