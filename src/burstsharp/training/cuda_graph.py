"""Running a training step as a CUDA graph."""

from collections.abc import Callable

import torch
from torch import Tensor

from burstsharp.training.replay_buffer import BatchIndices

_WARMUP_STEPS = 3  # eager steps before the capture, in which kernels are compiled and benchmarked; chosen


class CudaGraphStep:
    """A training step that is captured once and replayed, which avoids the overhead of kernel launches."""

    def __init__(self, run_step: Callable[[BatchIndices], Tensor]) -> None:
        """Wrap `run_step`, whose tensors must have the same shapes in every call."""
        self._run_step, self._call_count = run_step, 0
        self._stream, self._graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()

    def __call__(self, indices: BatchIndices) -> Tensor:
        """Run the step on `indices`, and return its losses in a tensor that the next call may overwrite."""
        if self._call_count == 0:
            self._static_indices = BatchIndices(*(tensor.cuda() for tensor in indices))
        for static_tensor, tensor in zip(self._static_indices, indices, strict=True):
            static_tensor.copy_(tensor)
        self._call_count += 1
        if self._call_count <= _WARMUP_STEPS:
            torch.cuda.synchronize()
            with torch.cuda.stream(self._stream):
                losses = self._run_step(self._static_indices)
            torch.cuda.synchronize()
            return losses
        if self._call_count == _WARMUP_STEPS + 1:
            with torch.cuda.graph(self._graph, stream=self._stream):
                self._losses = self._run_step(self._static_indices)
        self._graph.replay()
        return self._losses
