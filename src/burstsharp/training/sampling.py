"""The random distributions of the burst simulator.

An example is determined by its seed and by the order of the draws: adding, removing or reordering a draw
changes every value after it.
"""

import math

import numpy as np
from numpy.random import Generator


def create_rng(*seeds: int) -> Generator:
    """Create a PCG64 generator whose stream is determined by the sequence `seeds`."""
    return Generator(np.random.PCG64(seeds))


def sample_bernoulli(rng: Generator, probability: float) -> bool:
    """Return True with the given probability."""
    return rng.random() < probability


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    """Sample a value between `low` and `high` whose logarithm is uniformly distributed."""
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def sample_log_uniform_mixture(rng: Generator, *components: tuple[float, float, float]) -> float:
    """Choose one of the (probability, low, high) components, and sample log-uniformly from its range."""
    _, low, high = components[
        rng.choice(len(components), p=[probability for probability, _, _ in components])
    ]
    return sample_log_uniform(rng, low, high)
