"""Derivative-free minimization of a smooth, expensive function of a few variables."""

from collections.abc import Callable

import numpy as np

from burstsharp import parallel
from burstsharp.arrays import Array

LatticePoint = tuple[int, ...]

_MAX_STEPS_PER_AXIS = 5  # chosen


def minimize_on_lattice(
    cost: Callable[[LatticePoint], float], dimension_count: int
) -> tuple[Array, LatticePoint]:
    """Minimize `cost` over integer points by one pass of coordinate descent from the origin.

    Each axis takes at most five unit steps. `cost` is called once per point, possibly from several threads.

    Returns:
        The minimizer refined by parabolic interpolation along each axis on which a minimum was bracketed,
        and the best integer point evaluated.
    """
    costs: dict[LatticePoint, float] = {}
    center, fractional_offsets = (0,) * dimension_count, np.zeros(dimension_count)
    for axis in range(dimension_count):
        for _ in range(_MAX_STEPS_PER_AXIS):
            points = [(*center[:axis], center[axis] + step, *center[axis + 1 :]) for step in (0, -1, 1)]
            new_points = [point for point in points if point not in costs]
            costs.update(zip(new_points, parallel.map_parallel(cost, new_points), strict=True))
            center_cost, left_cost, right_cost = (costs[point] for point in points)
            if center_cost <= min(left_cost, right_cost):
                curvature = left_cost + right_cost - 2 * center_cost
                fractional_offsets[axis] = (left_cost - right_cost) / (2 * curvature + 1e-30)
                break
            center = points[1 if left_cost < right_cost else 2]
    return center + fractional_offsets, center
