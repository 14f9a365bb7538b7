"""M3Cam's merge network (section 3.5 of the paper): encode each frame, align, fuse, and upsample by 4.

The numeric gains and offsets were chosen before training, and every exported model depends on them.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from burstsharp.networks.acceleration import autocast_for_training, compile_for_gpu_training
from burstsharp.networks.layers import ResidualBlock
from burstsharp.networks.m3cam_encoding import (
    DETAIL_GAIN,
    ENCODED_CHANNELS,
    create_pixel_grid,
    decode_image,
    encode_frames,
)
from burstsharp.networks.m3cam_inputs import CONDITIONING_COUNT, SCALE
from burstsharp.networks.swin import SwinGroup

_FULL_SIZE_CHANNELS = 96
_BLOCKS_PER_GROUP = (4, 12, 2)  # 18 blocks as in the paper, with the fewest at the highest resolution


class _FrameFusion(nn.Module):
    """A weighted mean of aligned features, which takes any number of frames in any order.

    Interpolation would blur the sub-pixel information of each frame. Features are therefore taken from the
    nearest pixel, and modulated by the remaining offset.
    """

    def __init__(self, in_channels: int, out_channels: int) -> None:
        """Create the layers."""
        super().__init__()
        self.offset_projection = nn.Linear(5, in_channels)
        self.mismatch_projection = nn.Linear(5, out_channels)
        self.frame_projection = nn.Linear(in_channels, out_channels)
        self.similarity_projection = nn.Linear(out_channels, 16)
        self.weight_head = nn.Linear(16, 1)
        self.mean_projection = nn.Linear(out_channels, out_channels)
        self.reference_projection = nn.Linear(out_channels, out_channels)
        self.count_projection = nn.Linear(1, out_channels)
        self.offset_projection.weight.data *= 3

    @compile_for_gpu_training
    def forward(
        self, features: Tensor, low_pass: Tensor, flow: Tensor, robust_weight: Tensor, membership: Tensor
    ) -> Tensor:
        """Align (frames, in_channels, height, width) features by `flow`, and average them for each burst.

        A frame's weight is its learned similarity to the reference times `robust_weight`, and 0 out of view.
        `low_pass` is from `encode_frames`. The other arguments are those of `MergeNetwork.forward`.

        Returns:
            (bursts, out_channels, height, width).
        """
        pixel_indices, offset, in_view = _find_nearest_pixels(flow)
        reference_indices, burst_count = membership.argmax(0), membership.shape[0]
        features, low_pass = (
            planes.permute(0, 2, 3, 1).flatten(0, 2)[pixel_indices] for planes in (features, low_pass)
        )
        offset_terms = torch.cat([offset, offset.square() - 0.33, offset[..., :1] * offset[..., 1:]], 3)
        mismatch = torch.cat([2 * DETAIL_GAIN * (low_pass - low_pass[reference_indices]), offset], 3)
        aligned = self.frame_projection(features * (1 + self.offset_projection(offset_terms)))
        aligned = functional.leaky_relu(aligned + self.mismatch_projection(mismatch), 0.1)
        embedding = self.similarity_projection(aligned)
        similarity = (2 + self.weight_head((embedding - embedding[reference_indices]).abs())).sigmoid()
        weight = similarity * in_view * robust_weight.permute(0, 2, 3, 1)
        weighted_sum, total_weight = (
            (membership @ planes.flatten(1)).view(burst_count, *planes.shape[1:])
            for planes in (weight * aligned, weight)
        )
        fused = 2 * self.mean_projection(weighted_sum / (total_weight + 0.05))
        fused = fused + self.reference_projection(aligned[:burst_count])
        output: Tensor = fused + self.count_projection((total_weight + 0.05).log() - 1)
        return output.permute(0, 3, 1, 2)


def _find_nearest_pixels(flow: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Round the positions to which a (frames, 2, height, width) flow points to the nearest pixel.

    Returns:
        That pixel's index in the flattened frames, (frames, height, width); twice the (x, y) remainder,
        clamped to [-1, 1], (frames, height, width, 2); and 1 where the position is inside the frame,
        (frames, height, width, 1).
    """
    frame_count, _, height, width = flow.shape
    grid = create_pixel_grid(flow).permute(1, 2, 0)
    positions = grid + flow.permute(0, 2, 3, 1)
    nearest = torch.minimum((positions + 0.5).floor().clamp(min=0), grid[-1, -1])
    first_rows = torch.arange(frame_count, device=flow.device).view(-1, 1, 1) * height
    pixel_indices = (first_rows + nearest[..., 1].long()) * width + nearest[..., 0].long()
    offset = 2 * (positions - nearest)
    return pixel_indices, offset.clamp(-1, 1), (offset.abs().amax(3, keepdim=True) < 1.001).float()


class MergeNetwork(nn.Module):
    """A network that merges frames with known flow into one image at four times their size."""

    def __init__(
        self,
        stem_channels: int,
        encoder: nn.Module,
        fusion: _FrameFusion,
        decoder: nn.Module,
        output_projection: nn.Conv2d,
    ) -> None:
        """Assemble the network. `encoder` takes `stem_channels` channels at half size, and upsamples by 2."""
        super().__init__()
        # Each 2x2 block is one position, as in the paper's packing of RGGB.
        self.input_projection = nn.Conv2d(4 * ENCODED_CHANNELS, stem_channels, 3, padding=1)
        self.encoder_conditioning = nn.Conv2d(CONDITIONING_COUNT, stem_channels, 1)
        self.decoder_conditioning = nn.Conv2d(CONDITIONING_COUNT, fusion.mean_projection.out_features, 1)
        self.encoder, self.fusion, self.decoder = encoder, fusion, decoder
        self.output_projection = output_projection
        for parameter in output_projection.parameters():
            parameter.data *= 0.1

    def forward(
        self,
        values: Tensor,
        sample_mask: Tensor,
        conditioning: Tensor,
        flow: Tensor,
        robust_weight: Tensor,
        membership: Tensor,
    ) -> Tensor:
        """Merge the frames of each burst. The references of all bursts come first among the frames.

        Args:
            values: Normalized intensities, (frames, 3, height, width).
            sample_mask: 1 where a value was recorded, of the same shape.
            conditioning: Properties of each frame's burst, (frames or 1, 9, 1, 1).
            flow: The (x, y) flow in pixels from the reference to each frame, (frames, 2, height, width).
            robust_weight: Each frame's weight at the reference's pixels, (frames, 1, height, width).
            membership: 1 where a frame belongs to a burst, (bursts, frames).

        Returns:
            Normalized intensities, (bursts, 3, 4 * height, 4 * width).
        """
        encoded, low_pass = encode_frames(values, sample_mask, conditioning)
        burst_count = membership.shape[0]
        with autocast_for_training(values, self.training):
            packed = functional.pixel_unshuffle(encoded, 2).contiguous(memory_format=torch.channels_last)
            features = self.encoder(self.input_projection(packed) + self.encoder_conditioning(conditioning))
            fused = self.fusion(features, low_pass, flow, robust_weight, membership)
            fused = fused + self.decoder_conditioning(conditioning[:burst_count])
            detail = self.output_projection(self.decoder(fused)).float()
        detail = functional.pixel_shuffle(detail, round((self.output_projection.out_channels / 3) ** 0.5))
        low_pass = functional.interpolate(low_pass[:burst_count], scale_factor=SCALE, mode="bilinear")
        return decode_image(low_pass + detail / DETAIL_GAIN, conditioning[:burst_count])


def _build_upsampler(in_channels: int, out_channels: int, kernel_size: int = 1) -> nn.Module:
    """Build a sub-pixel convolution that doubles the height and the width."""
    convolution = nn.Conv2d(in_channels, 4 * out_channels, kernel_size, padding=kernel_size // 2)
    return nn.Sequential(convolution, nn.PixelShuffle(2))


def _build_full_size_merge(build_group: Callable[[int, int], nn.Module]) -> MergeNetwork:
    """Build a merge network of the paper's size from three calls of `build_group(channels, block_count)`."""
    channels = _FULL_SIZE_CHANNELS
    first, second, third = (build_group(channels, block_count) for block_count in _BLOCKS_PER_GROUP)
    encoder = nn.Sequential(first, _build_upsampler(channels, channels, 3))
    decoder = nn.Sequential(
        second, _build_upsampler(channels, channels), third, _build_upsampler(channels, 16), nn.LeakyReLU(0.1)
    )
    return MergeNetwork(
        channels, encoder, _FrameFusion(channels, channels), decoder, nn.Conv2d(16, 3, 3, padding=1)
    )


def build_swin_merge() -> MergeNetwork:
    """Build the paper's merge network, with 18 Swin Transformer blocks."""
    return _build_full_size_merge(SwinGroup)


def build_resnet_merge() -> MergeNetwork:
    """Build the baseline of the paper's table 4, with residual convolutions in place of the Swin blocks."""
    return _build_full_size_merge(
        lambda channels, count: _build_residual_stack(channels, count + 1, channels // 2)
    )


def build_small_merge() -> MergeNetwork:
    """Build a convolutional merge network that is small enough for a phone's browser."""
    encoder = nn.Sequential(ResidualBlock(48, 24), _build_upsampler(48, 32))
    decoder = nn.Sequential(ResidualBlock(48), _HalfResolutionBlock(48, 96), ResidualBlock(48))
    return MergeNetwork(48, encoder, _FrameFusion(32, 48), decoder, nn.Conv2d(48, 3 * SCALE**2, 3, padding=1))


def _build_residual_stack(channels: int, block_count: int, hidden_channels: int | None = None) -> nn.Module:
    """Build a sequence of `block_count` residual blocks."""
    return nn.Sequential(*(ResidualBlock(channels, hidden_channels) for _ in range(block_count)))


class _HalfResolutionBlock(nn.Module):
    """A residual branch of four blocks at half resolution, where a convolution costs a quarter as much."""

    def __init__(self, channels: int, branch_channels: int) -> None:
        """Create the layers."""
        super().__init__()
        self.branch = nn.Sequential(
            nn.Conv2d(channels, branch_channels, 2, 2),
            _build_residual_stack(branch_channels, 4),
            _build_upsampler(branch_channels, channels),
        )

    def forward(self, features: Tensor) -> Tensor:
        """Add the branch's output to (batch, channels, height, width) features."""
        update: Tensor = self.branch(features)
        return features + update
