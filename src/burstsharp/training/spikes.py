"""Outliers that arise on the sensor, behind the lens, such as cosmic rays.

The parameters of the random distributions were chosen.
"""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from burstsharp.arrays import FloatArray
from burstsharp.training.sampling import sample_bernoulli, sample_log_uniform


def add_spikes(irradiances: Sequence[FloatArray], reference_index: int, rng: Generator) -> list[FloatArray]:
    """Return copies of the frames with bright single pixels and tracks of up to three, in new positions.

    The reference always gets some. In half of the bursts the other frames do too.
    """
    spike_count, affects_all_frames = round(sample_log_uniform(rng, 2, 25)), sample_bernoulli(rng, 0.5)
    frames = [irradiance.copy() for irradiance in irradiances]
    for frame in frames if affects_all_frames else [frames[reference_index]]:
        for _ in range(spike_count):
            start, step = rng.integers(frame.shape[:2]), rng.integers(-1, 2, 2)
            offsets = np.arange(rng.choice([1, 2, 3], p=[0.75, 0.15, 0.1]))[:, None] * step
            rows, columns = ((start + offsets) % frame.shape[:2]).T
            frame[rows, columns] += sample_log_uniform(rng, 0.08, 1)
    return frames
