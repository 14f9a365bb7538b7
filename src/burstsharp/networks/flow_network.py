"""M3Cam's multimodal optical flow network (section 3.3 of the paper).

An encoder and a correlation volume correct an initial flow, such as the gyroscope's. A U-Net then refines the
correction. It does not regress the flow directly: it predicts the weights, pooling scales and damping of
Lucas-Kanade normal equations on learned features, which reaches hundredths of a pixel with few parameters.

The numeric gains and offsets were chosen before training, and every exported model depends on them.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from burstsharp.networks.acceleration import autocast_for_training
from burstsharp.networks.layers import ResidualBlock
from burstsharp.networks.m3cam_encoding import ENCODED_CHANNELS, create_pixel_grid, encode_frames
from burstsharp.networks.m3cam_inputs import CONDITIONING_COUNT

_CELL_SIZE_LR = 4  # pixels per side of a cell, which has one flow correction
_CORRELATION_RADIUS = 2  # in pixels of the 1/8-size features
_POOLING_LEVEL_COUNT = 4  # returned by _pool_equations
_REFINEMENT_STRIDES = (
    2,
    1,
    1,
)  # for each refinement iteration, the stride in pixels of the features it reads


class _FeatureEncoder(nn.Module):
    """A convolutional feature pyramid, applied to each frame separately."""

    def __init__(self) -> None:
        """Create the layers."""
        super().__init__()
        self.input_projection = nn.Conv2d(ENCODED_CHANNELS, 16, 3, padding=1)
        self.full_resolution_head = nn.Conv2d(16, 8, 3, padding=1)
        self.pyramid = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(in_channels, channels, 2, 2), ResidualBlock(channels), ResidualBlock(channels)
            )
            for in_channels, channels in ((16, 16), (16, 24), (24, 32))
        )

    def forward(self, encoded: Tensor) -> list[Tensor]:
        """Compute float32 features at strides 1, 2, 4 and 8, with 8, 16, 24 and 32 channels."""
        features = [functional.leaky_relu(self.input_projection(encoded), 0.3)]
        for level in self.pyramid:
            features.append(level(features[-1]))
        return [self.full_resolution_head(features[0]).float(), *(planes.float() for planes in features[1:])]


class _RefinementUNet(nn.Module):
    """The recurrent two-level U-Net that predicts the parameters of one refinement iteration."""

    def __init__(self) -> None:
        """Create the layers."""
        super().__init__()
        self.input_projection = nn.Conv2d(8 + 2 * _POOLING_LEVEL_COUNT, 32, 1)
        self.encoder_block, self.decoder_block = ResidualBlock(32, 16), ResidualBlock(32, 16)
        self.downsample, self.bottleneck = nn.Conv2d(32, 40, 2, 2), ResidualBlock(40, 24)
        self.global_projection, self.upsample = nn.Conv2d(40, 40, 1), nn.Conv2d(40, 32, 1)
        self.output_projection = nn.Conv2d(32, 4 + _POOLING_LEVEL_COUNT, 1)
        self.output_projection.weight.data *= 0.1

    def forward(self, state: Tensor, equation_features: Tensor) -> tuple[Tensor, Tensor]:
        """Update the 32-channel `state` of each cell, and return it with 8 output channels.

        The outputs are the equations' weight and damping and four pooling gates, all before their activation
        functions, and an (x, y) flow residual.
        """
        state = self.encoder_block(state + self.input_projection(equation_features))
        coarse = self.downsample(state)
        coarse = self.bottleneck(coarse + self.global_projection(coarse.relu().mean((2, 3), keepdim=True)))
        state = self.decoder_block(state + functional.interpolate(self.upsample(coarse), scale_factor=2))
        return state, self.output_projection(state).float()


class FlowNetwork(nn.Module):
    """A network that refines an initial optical flow from the reference to each other frame."""

    def __init__(self) -> None:
        """Create the layers."""
        super().__init__()
        self.encoder, self.fusion = _FeatureEncoder(), _RefinementUNet()
        self.gyro_encoder = nn.Sequential(
            nn.Conv2d(CONDITIONING_COUNT + 3, 16, 1), nn.ReLU(), nn.Conv2d(16, 32, 1)
        )
        self.context_projection, self.visual_projection = nn.Conv2d(24, 32, 1), nn.Conv2d(32, 32, 1)
        self.correlation_decoder = nn.Sequential(
            nn.Conv2d((2 * _CORRELATION_RADIUS + 1) ** 2 + 64, 32, 1), ResidualBlock(32, 24)
        )
        self.output_projection = nn.Conv2d(32, 2, 3, padding=1)
        self.output_projection.weight.data *= 0.1

    def forward(
        self,
        values: Tensor,
        sample_mask: Tensor,
        conditioning: Tensor,
        valid_mask: Tensor,
        initial_flow: Tensor,
        initial_flow_sigma: Tensor,
        reference_indices: Tensor,
    ) -> list[Tensor]:
        """Estimate the flow of each (reference, other frame) pair. The references are the first frames.

        Args:
            values: Normalized intensities, (frames, 3, height, width).
            sample_mask: 1 where a value was recorded, of the same shape.
            conditioning: Properties of each frame's burst, (frames or 1, 9, 1, 1).
            valid_mask: 0 where a frame is padding and otherwise 1, (frames, 1, height, width).
            initial_flow: The (x, y) flow in pixels to each non-reference frame, (pairs, 2, height, width).
            initial_flow_sigma: Its standard error in pixels, (pairs, 1, 1, 1).
            reference_indices: The frame index of each pair's reference, (pairs,).

        Returns:
            Four flows shaped like `initial_flow`: after the correlation step, and after each refinement.
        """
        encoded = encode_frames(values, sample_mask, conditioning)[0]
        reference_count = values.shape[0] - initial_flow.shape[0]
        cell_flow = functional.avg_pool2d(initial_flow, _CELL_SIZE_LR)
        pair_conditioning = torch.cat(
            [conditioning[reference_indices], 0.6 * initial_flow_sigma.log() + 0.5], 1
        )
        pair_conditioning = pair_conditioning + 0 * cell_flow[:, :1]  # broadcast over the cells
        with autocast_for_training(values, self.training):
            features = self.encoder(encoded.contiguous(memory_format=torch.channels_last))
        features[:2] = (
            torch.cat([features[0], valid_mask], 1),
            torch.cat([features[1], functional.avg_pool2d(valid_mask, 2)], 1),
        )
        pairs = [(planes.index_select(0, reference_indices), planes[reference_count:]) for planes in features]
        correlation = _sample_correlation_volume(*pairs[3], functional.avg_pool2d(cell_flow, 2) / 8)
        gyro_features = self.gyro_encoder(torch.cat([pair_conditioning, 0.2 * cell_flow], 1))
        visual_features = self.correlation_decoder(
            torch.cat([correlation, pairs[3][0], functional.avg_pool2d(gyro_features, 2)], 1)
        )
        correction = _upsample_bilinear(4 * self.output_projection(visual_features), 2)
        state = gyro_features + self.context_projection(pairs[2][0])
        state = state + _upsample_bilinear(self.visual_projection(visual_features), 2)
        flows = [initial_flow + _upsample_bilinear(correction, _CELL_SIZE_LR)]
        for stride in _REFINEMENT_STRIDES:
            correction = correction.detach()
            equations, misfit = _build_flow_equations(*pairs[stride - 1], initial_flow, correction, stride)
            with autocast_for_training(values, self.training):
                state, outputs = self.fusion(state, _extract_equation_features(equations, misfit, correction))
            weight_logit, log_damping, log_gates, flow_residual = outputs.split(
                [1, 1, _POOLING_LEVEL_COUNT, 2], 1
            )
            levels = _pool_equations(equations * (2 * weight_logit).sigmoid())
            gates = (2 * log_gates).clamp(-8, 8).exp().split(1, 1)
            pooled = torch.stack([gate * level for gate, level in zip(gates, levels, strict=True)]).sum(0)
            damping = 1e-5 * (2 * log_damping).clamp(-8, 8).exp() / initial_flow_sigma.square()
            correction = _solve_flow_equations(pooled, damping) + 0.2 * flow_residual
            flows.append(initial_flow + _upsample_bilinear(correction, _CELL_SIZE_LR))
        return flows


def _upsample_bilinear(planes: Tensor, factor: int) -> Tensor:
    """Multiply the height and the width of `planes` by `factor`, with bilinear interpolation."""
    return functional.interpolate(planes, scale_factor=factor, mode="bilinear")


def _sample_planes(planes: Tensor, positions: Tensor, padding_mode: str) -> Tensor:
    """Sample `planes` bilinearly at (count, 2, height, width) `positions`, which are (x, y) in pixels."""
    size = create_pixel_grid(planes)[:, -1, -1] + 1
    grid = (2 * positions.permute(0, 2, 3, 1) + 1) / size - 1
    return functional.grid_sample(planes, grid, padding_mode=padding_mode, align_corners=False)


def _sample_correlation_volume(reference: Tensor, frame: Tensor, flow: Tensor) -> Tensor:
    """Sample the all-pairs cosine similarity of two feature maps (eq. 3) in a 5x5 window around `flow`.

    Returns:
        Three times the similarity, (pairs, 25, height, width).
    """
    pair_count, _, height, width = reference.shape
    unit_reference, unit_frame = (
        functional.normalize(planes.flatten(2), dim=1) for planes in (reference, frame)
    )
    volume = (unit_reference.transpose(1, 2) @ unit_frame).reshape(-1, 1, height, width)
    centers = (create_pixel_grid(flow) + flow).permute(0, 2, 3, 1).reshape(-1, 2, 1, 1)
    window_size = 2 * _CORRELATION_RADIUS + 1
    offsets = create_pixel_grid(flow.new_zeros(window_size, window_size)) - _CORRELATION_RADIUS
    windows = _sample_planes(volume, centers + offsets, "zeros")
    return 3 * windows.reshape(pair_count, height, width, -1).permute(0, 3, 1, 2)


def _build_flow_equations(
    reference: Tensor, frame: Tensor, initial_flow: Tensor, correction: Tensor, stride: int
) -> tuple[Tensor, Tensor]:
    """Build each cell's Lucas-Kanade normal equations for the total correction, linearized at `correction`.

    Args:
        reference: Features with the given `stride`. The last channel is the valid mask.
        frame: The other frame's features, likewise.
        initial_flow: In pixels, at full resolution.
        correction: The current correction of `initial_flow` in pixels, per cell.
        stride: Input pixels per feature pixel.

    Returns:
        Per cell, five channels (xx, xy, yy, x, y) of the system [[xx, xy], [xy, yy]] d = [x, y], and one
        channel with the mean squared feature difference.
    """
    correction = _upsample_bilinear(correction, _CELL_SIZE_LR // stride)
    positions = (
        create_pixel_grid(reference) + (functional.avg_pool2d(initial_flow, stride) + correction) / stride
    )
    warped = _sample_planes(frame, positions, "border")
    max_position = create_pixel_grid(reference)[:, -1:, -1:]
    in_view = (torch.minimum(positions, max_position - positions) + 0.5).clamp(0, 1).amin(1, keepdim=True)
    weight, reference, warped = (
        in_view * reference[:, -1:] * warped[:, -1:],
        reference[:, :-1],
        warped[:, :-1],
    )
    # Central differences of the mean of both feature maps, per input pixel.
    padded = functional.pad(reference + warped, (1, 1, 1, 1), "replicate") / (4 * stride)
    dx, dy = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2], padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
    error = reference - warped
    target = error + dx * correction[:, :1] + dy * correction[:, 1:]
    factors = (dx, dx), (dx, dy), (dy, dy), (dx, target), (dy, target), (error, error)
    moments = torch.cat([(first * second).mean(1, keepdim=True) for first, second in factors], 1)
    cell_moments = functional.avg_pool2d(moments * weight, _CELL_SIZE_LR // stride)
    return cell_moments[:, :5], cell_moments[:, 5:]


def _pool_equations(equations: Tensor) -> list[Tensor]:
    """Average per-cell equations over 1 cell, 3x3 cells, 13x13 cells and the image, with fixed gains."""
    narrow = functional.avg_pool2d(equations, 3, 1, 1)
    wide = functional.avg_pool2d(functional.avg_pool2d(narrow, 5, 1, 2), 7, 1, 3)
    return [0.1 * equations, narrow, 3 * wide, 5 * equations.mean((2, 3), keepdim=True)]


def _solve_flow_equations(equations: Tensor, damping: Tensor | float) -> Tensor:
    """Solve ([[xx, xy], [xy, yy]] + damping I) d = [x, y] in each cell, and clamp d to 40 pixels per axis."""
    xx, xy, yy, x, y = torch.split(equations, 1, 1)
    # Normalized to a trace of 1, then regularized, because the matrix is singular along a straight edge.
    trace = xx + yy + 2 * damping + 1e-12
    xx, yy, xy = (xx + damping) / trace + 1e-4, (yy + damping) / trace + 1e-4, xy / trace
    return (torch.cat([yy * x - xy * y, xx * y - xy * x], 1) / (trace * (xx * yy - xy * xy))).clamp(-40, 40)


def _extract_equation_features(equations: Tensor, misfit: Tensor, correction: Tensor) -> Tensor:
    """Compute the U-Net's 16 input channels per cell.

    They encode the trace of the equations, the misfit, the anisotropy, the step that each pooling level
    would take, and the current correction.
    """
    xx, xy, yy = equations[:, :3].split(1, 1)
    trace = xx + yy + 1e-6
    # The damping is centered on `correction`, so that the step is 0 where there is no texture.
    steps = [
        _solve_flow_equations(torch.cat([level[:, :3] + 0 * xx, level[:, 3:] + 1e-4 * correction], 1), 1e-4)
        - correction
        for level in _pool_equations(equations.detach())
    ]
    vectors = torch.cat([*steps, correction], 1)
    log_magnitudes = 0.4 * torch.cat([trace, misfit + 1e-6], 1).log() + 2
    anisotropy = [(xx - yy) / trace, 2 * xy / trace]
    return torch.cat([log_magnitudes, *anisotropy, 2 * vectors / (vectors.abs() + 0.3), 0.2 * correction], 1)
