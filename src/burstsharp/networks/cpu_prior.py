"""Inference of `prior_network.PriorNetwork` on one tile, with the kernels of `convolution`.

Features are (cell rows, cell columns, channels). Layers are named by their stored keys.
"""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from burstsharp.arrays import Array, FloatArray
from burstsharp.imaging.filters import compute_block_means
from burstsharp.networks import prior_encoding as encoding
from burstsharp.networks.convolution import Convolution, Linear, pad_channels
from burstsharp.networks.inputs import Conditioning
from burstsharp.networks.prior_encoding import CELL_CHANNELS, CELL_SIZE_HR
from burstsharp.networks.unrolled import PriorArchitecture, StageInputs, StageOutputs, StaticInputs

_CELL_ROW = np.dtype((np.void, 4 * CELL_SIZE_HR))  # NumPy transposes these much faster than their floats


class CpuPrior:
    """The layers of all stages. Calling it runs one stage on a batch of one."""

    def __init__(self, architecture: PriorArchitecture, weights: Mapping[str, Array]) -> None:
        """Prepare `weights`, or raise `KeyError` if one of those of `architecture` is missing."""
        layers = _LayerReader(weights, "read_context")
        self._static_layers = layers.read_linear("0"), layers.read_linear("2")
        self._stages = [
            _Stage(_LayerReader(weights, f"stages.{index}"), architecture, index)
            for index in range(architecture.stage_count)
        ]

    def __call__(
        self,
        stage_index: int,
        state: FloatArray | None,
        stage_inputs: StageInputs,
        static_inputs: StaticInputs,
        conditioning: Conditioning,
    ) -> StageOutputs:
        """Run one stage, as `PriorNetwork.forward` does. Color inputs may have one channel."""
        if state is None:
            features = self._encode_static_inputs(static_inputs, conditioning)
        else:
            features = state[0].transpose(1, 2, 0).copy()
        return self._stages[stage_index](stage_inputs, features)

    def _encode_static_inputs(self, static_inputs: StaticInputs, conditioning: Conditioning) -> FloatArray:
        """Compute the state before the first stage."""
        pooled = [_average_cells(planes) for planes in encoding.list_local_features(static_inputs, np.log)]
        shape = pooled[0].shape[:2]
        constants = np.ravel(encoding.list_global_features(static_inputs, conditioning))
        features = [
            _pack_cells([encoding.encode_density(static_inputs.relative_density)]),
            *(np.broadcast_to(colors, (*shape, 3)) for colors in pooled[:2]),
            *pooled[2:],
            np.broadcast_to(constants.clip(max=encoding.MAX_GLOBAL_FEATURE), (*shape, len(constants))),
        ]
        hidden = self._static_layers[0](np.concatenate(features, 2))
        return self._static_layers[1](np.maximum(hidden, 0, out=hidden))


class _LayerReader:
    """Builds layers from the weights whose keys begin with one scope."""

    def __init__(self, weights: Mapping[str, Array], scope: str) -> None:
        self._weights, self._scope = weights, scope

    def read_array(self, key: str) -> FloatArray:
        """Return the weight with this key in the scope."""
        return self._weights[f"{self._scope}.{key}"].astype(np.float32)

    def read_linear(self, name: str, input_gains: Array | float = 1) -> Linear:
        """Build a 1x1 convolution with a bias, whose inputs are first multiplied by `input_gains`."""
        weight = self.read_array(f"{name}.weight")[..., 0, 0] * input_gains
        return Linear(weight, self.read_array(f"{name}.bias"))

    def read_convolution(self, name: str) -> Convolution:
        """Build a 3x3 convolution."""
        return Convolution(self.read_array(f"{name}.weight"), self.read_array(f"{name}.bias"))

    def read_blocks(self, *names: str) -> list[tuple[Convolution, Convolution]]:
        """Build the two convolutions of each `ResidualBlock`."""
        return [
            (self.read_convolution(f"{name}.first"), self.read_convolution(f"{name}.second"))
            for name in names
        ]


class _Stage:
    """One stage: a two-level U-Net on cells."""

    def __init__(self, layers: _LayerReader, architecture: PriorArchitecture, stage_index: int) -> None:
        self._max_step_size = encoding.get_max_step_size(stage_index, architecture.stage_count)
        self._input_projection = layers.read_linear("read", np.repeat(encoding.INPUT_GAINS, CELL_CHANNELS))
        self._encoder, self._decoder = layers.read_blocks("before"), layers.read_blocks("after")
        self._bottleneck = layers.read_blocks("middle.0", "middle.1")
        self._output_projection = layers.read_convolution("write")
        # Both resamplings act on the 2x2 cells of a coarse position, in the order (row, column, channel).
        down = layers.read_array("down.weight").transpose(0, 2, 3, 1)
        self._downsample = Linear(down.reshape(len(down), -1), layers.read_array("down.bias"))
        order = np.arange(4 * architecture.channels).reshape(-1, 4).T.ravel()
        up = pad_channels(layers.read_array("up.weight")[order, :, 0, 0], 1)
        self._upsample = Linear(up, layers.read_array("up.bias")[order])
        if architecture.reads_subsets:
            weight = layers.read_array("read_subsets.weight")[..., 0, 0]
            self._correction_projection = Linear(encoding.CORRECTION_GAIN * weight[:, :-3])
            self._share_projection = Linear(weight[:, -3:])
            self._subset_gate = Linear(layers.read_array("write_subsets.weight")[..., 0, 0])

    def __call__(self, stage_inputs: StageInputs, state: FloatArray) -> StageOutputs:
        """Compute the stage's outputs. `state` is overwritten."""
        self._input_projection(_pack_cells(stage_inputs[:3]), state)
        if (corrections := stage_inputs.subset_corrections) is not None:
            self._correction_projection(_pack_cells(np.split(corrections, 3, 1)), state)
            self._share_projection(encoding.encode_shares(_average_cells(stage_inputs.subset_shares)), state)
        row_count, column_count, _ = state.shape
        quads = state.reshape(row_count // 2, 2, column_count // 2, -1).swapaxes(1, 2)
        _apply_blocks(self._encoder, state)
        coarse = self._downsample(np.ascontiguousarray(quads).reshape(*quads.shape[:2], -1))
        _apply_blocks(self._bottleneck, coarse)
        quads += self._upsample(coarse).reshape(quads.shape)
        _apply_blocks(self._decoder, state)
        outputs = self._output_projection(state)
        change = _unpack_cells(outputs[..., :CELL_CHANNELS])
        change *= encoding.CHANGE_GAIN
        if corrections is not None:
            limit = encoding.MAX_SUBSET_STEP_SIZE
            steps = _repeat_cells(_view_as_planes(self._subset_gate(state))[:, :3].clip(-limit, limit))
            for step, correction in zip(steps[0], np.split(corrections, 3, 1), strict=True):
                change += step * correction
        gates = encoding.decode_gates(_view_as_planes(outputs), self._max_step_size)
        return StageOutputs(_view_as_planes(state), change, *map(_repeat_cells, gates))


def _apply_blocks(blocks: Sequence[tuple[Convolution, Convolution]], features: FloatArray) -> None:
    """Apply residual blocks to `features`, in place."""
    for first, second in blocks:
        second(first(features, applies_relu=True), features)


def _view_as_planes(features: FloatArray) -> FloatArray:
    """View features as (1, channels, cell rows, cell columns)."""
    return features.transpose(2, 0, 1)[None]


def _pack_cells(images: Sequence[FloatArray]) -> FloatArray:
    """Convert images of (1, 3 or 1, height, width) to 48 features each, in the order (color, row, column)."""
    row_count, column_count = (side // CELL_SIZE_HR for side in images[0].shape[2:])
    cells = np.empty((row_count, column_count, len(images), 3, CELL_SIZE_HR), _CELL_ROW)
    for index, image in enumerate(images):
        rows = np.ascontiguousarray(image).view(_CELL_ROW).reshape(-1, row_count, CELL_SIZE_HR, column_count)
        cells[:, :, index] = rows.transpose(1, 3, 0, 2)
    return cells.reshape(row_count, column_count, -1).view(np.float32)


def _unpack_cells(features: FloatArray) -> FloatArray:
    """Convert 48 features back to an image of (1, 3, height, width)."""
    row_count, column_count, _ = features.shape
    rows = features.view(_CELL_ROW).reshape(row_count, column_count, 3, CELL_SIZE_HR).transpose(2, 0, 3, 1)
    return np.ascontiguousarray(rows).reshape(1, 3, -1, column_count).view(np.float32)


def _average_cells(planes: FloatArray) -> FloatArray:
    """Compute the mean of each cell of (1, channels, height, width), as features."""
    return np.stack([compute_block_means(plane, CELL_SIZE_HR) for plane in planes[0]], 2)


def _repeat_cells(cells: FloatArray) -> FloatArray:
    """Enlarge (1, channels, cell rows, cell columns) to the grid, by repeating each value over its cell."""
    _, channel_count, _, column_count = cells.shape
    rows = np.ascontiguousarray(cells).reshape(-1, column_count)
    wide_rows = cv2.resize(rows, None, fx=CELL_SIZE_HR, fy=1, interpolation=cv2.INTER_NEAREST)
    return np.asarray(wide_rows.repeat(CELL_SIZE_HR, 0).reshape(1, channel_count, -1, wide_rows.shape[1]))
