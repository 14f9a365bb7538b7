"""The network of the learned prior, as torch modules. `cpu_prior` mirrors its layers."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from burstsharp.imaging.inference import MODEL_KINDS
from burstsharp.networks import prior_encoding as encoding
from burstsharp.networks.acceleration import autocast_for_training, compile_for_gpu_training
from burstsharp.networks.inputs import Conditioning
from burstsharp.networks.layers import ResidualBlock
from burstsharp.networks.prior_encoding import CELL_CHANNELS, CELL_SIZE_HR, STATIC_CHANNELS
from burstsharp.networks.unrolled import PRIOR_ARCHITECTURES, StageInputs, StageOutputs, StaticInputs


class _PriorStage(nn.Module):
    """One unrolled stage: a two-level U-Net on cells."""

    def __init__(self, channels: int, max_step_size: float, reads_subsets: bool) -> None:
        """Create a stage with `channels` state channels. `max_step_size` bounds its second data step."""
        super().__init__()
        self.max_step_size, bottleneck_channels = max_step_size, channels * 3 // 2
        self.input_projection = nn.Conv2d(3 * CELL_CHANNELS, channels, 1)
        self.encoder_block, self.decoder_block = ResidualBlock(channels), ResidualBlock(channels)
        self.downsample = nn.Conv2d(channels, bottleneck_channels, 2, 2)
        self.bottleneck = nn.Sequential(
            ResidualBlock(bottleneck_channels), ResidualBlock(bottleneck_channels)
        )
        self.upsample = nn.Conv2d(bottleneck_channels, 4 * channels, 1)
        # 57 outputs are used. GPU convolutions are much faster at a multiple of 8.
        self.output_projection = nn.Conv2d(channels, 64, 3, padding=1)
        for parameter in self.output_projection.parameters():
            parameter.data *= 0.05
        if reads_subsets:  # zero at first, so that they can be added to a trained network
            self.subset_projection = nn.Conv2d(3 * CELL_CHANNELS + 3, channels, 1, bias=False)
            self.subset_gate = nn.Conv2d(channels, 8, 1, bias=False)  # 3 outputs are used
            self.subset_projection.weight.data *= 0
            self.subset_gate.weight.data *= 0

    @compile_for_gpu_training
    def forward(self, stage_inputs: StageInputs, state: Tensor) -> StageOutputs:
        """Compute the next state, the image update, the blend toward the MAP estimate and two step sizes.

        Args:
            stage_inputs: Its first three are (batch, 3, height, width), as is each output but the state.
            state: Hidden features, (batch, channels, height / 4, width / 4).
        """
        weights = self.input_projection.weight.split(CELL_CHANNELS, 1)
        for planes, gain, weight in zip(stage_inputs[:3], encoding.INPUT_GAINS, weights, strict=True):
            state = state + _project_cells(planes, gain * weight)
        corrections, shares = stage_inputs.subset_corrections, stage_inputs.subset_shares
        if corrections is not None:
            correction_weight, share_weight = self.subset_projection.weight.split(3 * CELL_CHANNELS, 1)
            state = state + _project_cells(corrections, encoding.CORRECTION_GAIN * correction_weight)
            state = state + functional.conv2d(
                encoding.encode_shares(functional.avg_pool2d(shares, CELL_SIZE_HR)), share_weight
            )
        assert self.input_projection.bias is not None
        state = self.encoder_block(state + self.input_projection.bias.view(-1, 1, 1))
        coarse = self.bottleneck(self.downsample(state))
        state = self.decoder_block(state + functional.pixel_shuffle(self.upsample(coarse), 2))
        outputs = self.output_projection(state).float()
        cell_gates = encoding.decode_gates(outputs, self.max_step_size)
        gates = (functional.interpolate(gate, scale_factor=CELL_SIZE_HR) for gate in cell_gates)
        change = functional.pixel_shuffle(encoding.CHANGE_GAIN * outputs[:, :CELL_CHANNELS], CELL_SIZE_HR)
        if corrections is not None:
            limit = encoding.MAX_SUBSET_STEP_SIZE
            cell_steps = self.subset_gate(state).float()[:, :3].clamp(-limit, limit)
            steps = functional.interpolate(cell_steps, scale_factor=CELL_SIZE_HR)
            for step, correction in zip(steps.split(1, 1), corrections.split(3, 1), strict=True):
                change = change + step * correction
        return StageOutputs(state, change, *gates)


class PriorNetwork(nn.Module):
    """The stages of the unrolled prior. They share no weights, and each call runs one."""

    def __init__(self, kind: str) -> None:
        """Create the stages of the architecture that the model kind `kind` names."""
        super().__init__()
        self.kind, self.architecture = kind, PRIOR_ARCHITECTURES[kind]
        channels, stage_count, reads_subsets = self.architecture
        self.static_projection = nn.Sequential(
            nn.Conv2d(CELL_CHANNELS + STATIC_CHANNELS, channels, 1),
            nn.ReLU(),
            nn.Conv2d(channels, channels, 1),
        )
        self.stages = nn.ModuleList(
            _PriorStage(channels, encoding.get_max_step_size(index, stage_count), reads_subsets)
            for index in range(stage_count)
        )

    def forward(
        self,
        stage_index: int,
        state: Tensor | None,
        stage_inputs: StageInputs,
        static_inputs: StaticInputs,
        conditioning: Conditioning,
    ) -> StageOutputs:
        """Run one stage.

        Stage 0 ignores `state` and initializes it from `static_inputs` and `conditioning`. Later stages take
        the previous stage's state, and ignore those two.
        """
        with autocast_for_training(stage_inputs.detail, self.training):
            if stage_index == 0:
                first_conv = self.static_projection[0]
                assert isinstance(first_conv, nn.Conv2d)
                density_weight, static_weight = first_conv.weight.split([CELL_CHANNELS, STATIC_CHANNELS], 1)
                static_features = _encode_static_inputs(static_inputs, conditioning)
                state = functional.conv2d(static_features, static_weight, first_conv.bias)
                state = state + _project_cells(
                    encoding.encode_density(static_inputs.relative_density), density_weight
                )
                state = self.static_projection[1:](state)
            outputs: StageOutputs = self.stages[stage_index](stage_inputs, state)
        return outputs


def build_prior(name: str, stored_weights: Mapping[str, Tensor] | None = None) -> PriorNetwork:
    """Build the untrained prior `name`: in its current architecture, or in the one of `stored_weights`."""
    is_first_version = (
        name == "learned" and stored_weights and not any("subsets" in key for key in stored_weights)
    )
    return PriorNetwork("learned 1" if is_first_version else MODEL_KINDS[name])


def _project_cells(planes: Tensor, weight: Tensor) -> Tensor:
    """Apply a linear map to each cell, giving (batch, outputs, height / 4, width / 4).

    This equals `pixel_unshuffle` followed by a 1x1 convolution with `weight`, but is faster in onnxruntime.
    """
    return functional.conv2d(
        planes, weight.reshape(len(weight), -1, CELL_SIZE_HR, CELL_SIZE_HR), stride=CELL_SIZE_HR
    )


def _encode_static_inputs(static_inputs: StaticInputs, conditioning: Conditioning) -> Tensor:
    """Normalize the static inputs, and average them over each cell.

    Returns:
        (batch, 20, height / 4, width / 4): ten spatially varying features, then ten that are constant.
    """
    local_features = encoding.list_local_features(static_inputs, torch.log)
    pooled = functional.avg_pool2d(torch.cat(local_features, 1), CELL_SIZE_HR)
    constants = torch.cat(encoding.list_global_features(static_inputs, conditioning), 1)
    broadcast = constants.clamp(max=encoding.MAX_GLOBAL_FEATURE) + torch.zeros_like(pooled[:, :1])
    return torch.cat([pooled, broadcast], 1)
