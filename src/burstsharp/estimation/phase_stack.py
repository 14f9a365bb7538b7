"""The running sums of lucky imaging: a few sub-stacks that sample the scene at different sub-pixel phases.

At each pixel, a frame joins the sub-stack whose position is nearest to one of its own samples. So it is
hardly interpolated, the aliasing that super-resolution needs survives, and the sub-stacks have independent
noise. They then stand for the frames in the rest of the pipeline.
"""

import numpy as np

from burstsharp.arrays import Array, FloatArray, as_float32
from burstsharp.imaging.compilation import compile_inline, compile_kernel

# (x, y) in lattice pixels. Each phase occurs twice, so that the burst has two complete halves.
_PHASES = np.array([(0, 0), (0.5, 0.5), (0.5, 0), (0, 0.5)] * 2, np.float32)
MAX_SUB_STACK_COUNT = len(_PHASES)

# A sub-stack takes no frame while its weight exceeds the lightest one's by this ratio. That keeps all
# equally noisy and leaves none empty, even if the frames never move. Chosen.
_MAX_WEIGHT_RATIO = np.float32(1.5)
_BALANCE_COST = np.float32(1e-3)  # squared pixels; decides between sub-stacks of one phase


class PhaseStack:
    """Weighted sums of resampled frames, whose size does not depend on the frame count.

    Attributes:
        phases: (sub-stacks, 2). Pixel p of a sub-stack shows position p + phase.
        weights: The sum of the frames' weights, (height, width, sub-stacks).
    """

    def __init__(self, shape: tuple[int, int], channel_count: int, sub_stack_count: int) -> None:
        self.phases = _PHASES[:sub_stack_count]
        self.weights = np.zeros((*shape, sub_stack_count), np.float32)
        self._sums = np.zeros((*shape, sub_stack_count, channel_count), np.float32)

    def accumulate(self, values: FloatArray, positions: FloatArray, weight: FloatArray) -> None:
        """Add a frame's `values`, (rows, columns, channels), interpolated by Catmull-Rom splines.

        `positions`, (height, width, 2), is where each pixel of the stack lies in `values`, and `weight`,
        (height, width), is how much the frame counts there.
        """
        _accumulate_frame(values, positions, weight, self.phases, self._sums, self.weights)

    def compute_mean(self, index: int) -> FloatArray:
        """Compute sub-stack `index`, (height, width, channels). It is 0 where it has no weight."""
        return as_float32(self._sums[:, :, index] / np.maximum(self.weights[:, :, index, None], 1e-20))


@compile_inline
def _compute_cubic_weights(t: np.float32) -> tuple[np.float32, np.float32, np.float32, np.float32]:
    """Return the Catmull-Rom weights of the samples at -1, 0, 1 and 2 for position `t` in [0, 1]."""
    half, s = np.float32(0.5), np.float32(1) - t
    first, last = -half * t * s * s, -half * s * t * t
    return first, s - first - first + last, t - last - last + first, last


@compile_kernel
def _accumulate_frame(
    values: FloatArray,
    positions: FloatArray,
    weight: FloatArray,
    phases: Array,
    sums: FloatArray,
    weights: FloatArray,
) -> None:
    """Add each pixel to its nearest sub-stack that is not too heavy; the kernel of `accumulate`."""
    row_count, column_count, channel_count = values.shape
    for i in range(weight.shape[0]):
        for j in range(weight.shape[1]):
            if not weight[i, j] > 0:
                continue
            min_weight = weights[i, j, 0]
            for index in range(1, len(phases)):
                min_weight = min(min_weight, weights[i, j, index])
            best_index, best_cost = 0, np.float32(1e9)
            for index in range(len(phases)):
                x, y = positions[i, j, 0] + phases[index, 0], positions[i, j, 1] + phases[index, 1]
                dx, dy = x - np.rint(x), y - np.rint(y)
                cost = dx * dx + dy * dy + _BALANCE_COST * (weights[i, j, index] - min_weight)
                if cost < best_cost and weights[i, j, index] <= _MAX_WEIGHT_RATIO * min_weight:
                    best_index, best_cost = index, cost
            x = min(max(positions[i, j, 0] + phases[best_index, 0], 1), column_count - 2.001)
            y = min(max(positions[i, j, 1] + phases[best_index, 1], 1), row_count - 2.001)
            column, row = int(x), int(y)
            w0, w1, w2, w3 = _compute_cubic_weights(np.float32(x - column))
            row_weights = _compute_cubic_weights(np.float32(y - row))
            weights[i, j, best_index] += weight[i, j]
            for channel in range(channel_count):
                value = np.float32(0)
                for offset in range(4):
                    line = row + offset - 1
                    value += row_weights[offset] * (
                        w0 * values[line, column - 1, channel]
                        + w1 * values[line, column, channel]
                        + w2 * values[line, column + 1, channel]
                        + w3 * values[line, column + 2, channel]
                    )
                sums[i, j, best_index, channel] += weight[i, j] * value
