"""The `Burst` implementation for simulated frames."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from burstsharp.frames import BurstMetadata, Frame


@dataclass(frozen=True)
class InMemoryBurst:
    """A burst whose frames are already decoded."""

    frames: Sequence[Frame]
    metadata: BurstMetadata
    name: str = "simulated"
    paths: Sequence[Path] = ()

    def __len__(self) -> int:
        return len(self.frames)

    def read(self, frame_indices: Sequence[int]) -> Iterator[Frame]:
        """Yield the frames at `frame_indices`, in that order."""
        return (self.frames[index] for index in frame_indices)
