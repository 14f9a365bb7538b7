"""The files from which training examples are generated."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from numpy.random import Generator

from burstsharp.training.sampling import sample_bernoulli


class DataSources(NamedTuple):
    """Photographs to simulate bursts from, and clips (crops of real bursts) to downscale."""

    photos: Sequence[Path] = ()
    clips: Sequence[Path] = ()

    def should_use_clip(self, rng: Generator) -> bool:
        """Decide whether the next example comes from a clip: with probability 0.5 if both sources exist."""
        return bool(self.clips) and (not self.photos or sample_bernoulli(rng, 0.5))
