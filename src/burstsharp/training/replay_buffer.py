"""A ring buffer of recent examples on the training device, and cropping batches from it."""

from collections import deque
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from burstsharp.arrays import Array
from burstsharp.training.example_loader import Example

_MAX_RESAMPLE_COUNT = 20  # attempts to fit a batch into its slots before it is truncated; chosen


class BatchIndices(NamedTuple):
    """The buffer rows of one batch.

    Each ragged item occupies a slot. The first item of every example comes first, then the remaining items,
    then padding.

    Attributes:
        fixed_rows: Rows of the fixed arrays, (batch,).
        ragged_rows: Rows of the ragged arrays, (slots,).
        example_indices: The index within the batch of each slot's example, (slots,).
        valid_mask: 0 for padding and otherwise 1, (slots,).
    """

    fixed_rows: Tensor
    ragged_rows: Tensor
    example_indices: Tensor
    valid_mask: Tensor


class ReplayBuffer:
    """Ring buffers of fixed and ragged arrays, in which new examples overwrite the oldest."""

    def __init__(
        self, template: Example, items_per_example: float, size_bytes: float, device: torch.device
    ) -> None:
        """Allocate `size_bytes` for examples shaped like `template`, with `items_per_example` on average."""
        item = {name: array[0] for name, array in template.ragged_arrays.items()}
        fixed_bytes = sum(array.nbytes for array in template.fixed_arrays.values())
        item_bytes = sum(array.nbytes for array in item.values())
        self._example_capacity = int(size_bytes / (fixed_bytes + items_per_example * item_bytes))
        self._item_capacity = int(items_per_example * self._example_capacity)
        self.fixed_arrays = _allocate_rows(template.fixed_arrays, self._example_capacity, device)
        self.ragged_arrays = _allocate_rows(item, self._item_capacity, device)
        # For each stored example: its fixed row, and its ragged rows before they wrap around.
        self._entries: deque[tuple[int, range]] = deque(maxlen=self._example_capacity)
        self._example_count = self._item_count = 0

    def add(self, example: Example) -> None:
        """Copy `example` to the device, and evict the examples that it overwrites."""
        fixed_row = self._example_count % self._example_capacity
        ragged_rows = range(self._item_count, self._item_count + example.item_count)
        for name, array in example.fixed_arrays.items():
            self.fixed_arrays[name][fixed_row] = torch.from_numpy(array)
        wrapped_rows = torch.arange(ragged_rows.start, ragged_rows.stop) % self._item_capacity
        for name, array in example.ragged_arrays.items():
            ring = self.ragged_arrays[name]
            ring[wrapped_rows] = torch.from_numpy(array).to(ring.device)
        self._example_count, self._item_count = self._example_count + 1, ragged_rows.stop
        self._entries.append((fixed_row, ragged_rows))
        while self._entries[0][1].start < ragged_rows.stop - self._item_capacity:
            self._entries.popleft()

    def sample_batch(self, batch_size: int, slot_count: int | None, rng: Generator) -> BatchIndices:
        """Sample `batch_size` examples uniformly with replacement, and return their rows as CPU tensors.

        If `slot_count` is given, the batch is padded or truncated to that many slots, as a CUDA graph needs.
        To avoid truncation, the example with the most items is first resampled, up to 20 times.
        """
        entries = [self._entries[index] for index in rng.integers(len(self._entries), size=batch_size)]
        for _ in range(_MAX_RESAMPLE_COUNT if slot_count else 0):
            item_counts = [len(rows) for _, rows in entries]
            if sum(item_counts) <= (slot_count or 0):
                break
            entries[int(np.argmax(item_counts))] = self._entries[rng.integers(len(self._entries))]
        slots = [(rows[0], index, 1) for index, (_, rows) in enumerate(entries)]
        slots += [(row, index, 1) for index, (_, rows) in enumerate(entries) for row in rows[1:]]
        slots = (slots + [(slots[0][0], 0, 0)] * (slot_count or 0))[:slot_count]
        ragged_rows, example_indices, valid_mask = torch.tensor(slots).T.contiguous()
        fixed_rows = torch.tensor([row for row, _ in entries])
        return BatchIndices(
            fixed_rows, ragged_rows % self._item_capacity, example_indices, valid_mask.float()
        )


def _allocate_rows(arrays: dict[str, Array], row_count: int, device: torch.device) -> dict[str, Tensor]:
    """Allocate an uninitialized (row_count, *array.shape) tensor for each array, with its dtype."""
    return {
        name: torch.empty(row_count, *array.shape, dtype=torch.from_numpy(array).dtype, device=device)
        for name, array in arrays.items()
    }


def gather_crops(images: Tensor, rows: Tensor, pixel_indices: Tensor) -> Tensor:
    """Gather one crop from `images[row]` for each of `rows`.

    Args:
        images: (image_count, height, width, channels).
        rows: Indices into `images`, (count,).
        pixel_indices: The index y * width + x of each crop pixel, (count, crop_height, crop_width).

    Returns:
        (count, channels, crop_height, crop_width), float32.
    """
    _, height, width, channels = images.shape
    crops = images.reshape(-1, channels)[rows[:, None, None] * (height * width) + pixel_indices]
    return crops.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format)


def compute_crop_indices(corners: Tensor, crop_size: int, image_width: int) -> Tensor:
    """Compute y * image_width + x for each pixel of the square crops with top-left (x, y) `corners`.

    Returns:
        (count, crop_size, crop_size), for `corners` of shape (count, 2).
    """
    offsets = torch.arange(crop_size, device=corners.device)
    return (corners[:, 1, None, None] + offsets[:, None]) * image_width + corners[:, 0, None, None] + offsets


def apply_dihedral_transform(squares: Tensor, flips: Tensor) -> Tensor:
    """Flip each of the (count, size, size) `squares` in x, then in y, then transpose it.

    `flips` is a (count, 3) boolean tensor that enables each of these three operations.
    """
    flip_x, flip_y, transpose = flips.T[..., None, None]
    squares = torch.where(flip_x, squares.flip(2), squares)
    squares = torch.where(flip_y, squares.flip(1), squares)
    return torch.where(transpose, squares.mT, squares)
