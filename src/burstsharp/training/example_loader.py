"""Generating training examples in worker processes. This module avoids torch, so that they start quickly."""

import multiprocessing
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from typing import NamedTuple

import cv2

from burstsharp.arrays import Array

_PREFETCH_PER_WORKER = 8  # examples; chosen so that one slow example does not leave the other workers idle


class Example(NamedTuple):
    """One training example. Images are (height, width, channels).

    Attributes:
        fixed_arrays: Arrays whose shapes are the same in every example.
        ragged_arrays: Arrays with a leading axis whose length varies between examples: one item per frame,
            or per group of frames.
    """

    fixed_arrays: dict[str, Array]
    ragged_arrays: dict[str, Array]

    @property
    def item_count(self) -> int:
        """The length of the leading axis of the ragged arrays."""
        return len(next(iter(self.ragged_arrays.values())))


class ExampleLoader:
    """A prefetching loader that generates examples in worker processes and yields them in index order.

    Attributes:
        example_count: The index of the next example.
    """

    def __init__(
        self, generate_example: Callable[[int], Example], first_index: int, worker_count: int
    ) -> None:
        """Create the loader. `generate_example` maps an index to its example, and must be picklable."""
        self.example_count = first_index
        self._generate_example, self._worker_count = generate_example, worker_count
        self._pending: deque[Future[Example]] = deque()
        self._executor = ProcessPoolExecutor(
            max(worker_count, 1), multiprocessing.get_context("spawn"), cv2.setNumThreads, (1,)
        )

    def iter_examples(self, min_total_count: int) -> Iterator[Example]:
        """Yield examples in index order.

        Blocks until `example_count` reaches `min_total_count`, then yields the prefetched examples that are
        already complete (at most 8 per worker). With `worker_count == 0`, generates them in this process.
        """
        while len(self._pending) < _PREFETCH_PER_WORKER * self._worker_count:
            self._submit_next()
        prefetched_count = len(self._pending)
        while self.example_count < min_total_count or (prefetched_count > 0 and self._pending[0].done()):
            if self._worker_count:
                self._submit_next()
                example = self._pending.popleft().result()
            else:
                example = self._generate_example(self.example_count)
            self.example_count += 1
            prefetched_count -= 1
            yield example

    def close(self) -> None:
        """Cancel the examples that have not started, and wait for the workers to exit."""
        self._executor.shutdown(cancel_futures=True)

    def _submit_next(self) -> None:
        """Submit the first example that is neither yielded nor pending to the workers."""
        index = self.example_count + len(self._pending)
        self._pending.append(self._executor.submit(self._generate_example, index))
