"""Fitting a gyroscope log's axes, gains, bias and clock offset to the frames' homographies.

The shift of the region's center is linear in the rotation angles (M3Cam, eq. 2), plus a constant drift for
the bias. The fit uses steps, the differences between consecutive frames, so a frame that was registered one
period off on a repeating pattern corrupts two steps, not the whole fit. Roll, keystone and rolling shutter
(the warp terms) are then regressed on the fitted motion. Times are in seconds, angles in radians, and shifts
in display pixels. The clock offset is the log's time minus the frames' time.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, permutations
from operator import attrgetter, itemgetter
from typing import NamedTuple

import numpy as np

from burstsharp.arrays import Array
from burstsharp.geometry import Box, MotionBasis
from burstsharp.registration.gyro import WARP_TERM_COUNT, GyroFit, IntegratedGyro

# All values are tuned, unless they state another origin.
_MIN_FRAME_COUNT = 6
_MAX_SHARED_CLOCK_OFFSET_SECONDS = 0.25  # between two clocks with the same origin
_COVERAGE_TOLERANCE_SECONDS = 0.02  # by which the frames may extend past either end of the log
_LONG_SEARCH_SECONDS = 1.2
_MIN_LONG_SEARCH_FRAME_COUNT = 14  # the motion of fewer frames recurs by chance in a few seconds of any log
_SEARCH_STEP_SECONDS = 0.004  # hand tremor is below 25 Hz
_FINE_OFFSET_COUNT = 33  # within one search step on either side of the best offset
_SEARCH_BATCH_SIZE = 200_000  # offsets times frames; bounds the memory
_MAX_SHORTLISTED_OFFSETS = 320
_IRLS_ITERATIONS, _SCREENING_IRLS_ITERATIONS, _WARP_IRLS_ITERATIONS = 8, 2, 4
_MAX_UNEXPLAINED_FRACTION = 0.4  # of the RMS error that a constant drift leaves
_MAX_FALSE_MATCH_PROBABILITY = 1e-4
_MIN_ERROR_LR = 0.01  # no registration is more accurate
_MAX_GAIN_RATIO = 1.25  # between two image directions; a rigid camera with square pixels has 1
_EXTRA_AXIS_PENALTY = 0.3  # each further axis must lower the logarithm of the error by this much
_OUTLIER_FACTOR = 5.0  # times the median error
_TIME_COLUMN = 3  # of a design matrix, after the three angles

type _AxisAssignment = tuple[tuple[int, ...], tuple[int, ...]]
"""The gyroscope axes that shift the image along x, and those that shift it along y."""
_AXIS_ASSIGNMENTS: list[_AxisAssignment] = [
    *(((x,), (y,)) for x, y in permutations(range(3), 2)),  # aligned with the image
    *((axes, axes) for count in (2, 3) for axes in combinations(range(3), count)),  # oblique to it
]
_ALL_AXES = _AXIS_ASSIGNMENTS[-1]


class _Candidate(NamedTuple):
    """The fit of the steps between frames, for one clock offset and one axis assignment."""

    cost: float
    """The logarithm of the clipped RMS error, plus a penalty for each extra axis."""
    clock_offset: float
    axes: _AxisAssignment
    coefficients: Array
    """(4, 2): three rows of gains in pixels per radian, then the drift in pixels per second."""
    errors: Array
    """The error of each step, in pixels."""


def fit_gyro(
    gyro: IntegratedGyro, timestamps: Array, homographies: Sequence[Array], region: Box
) -> GyroFit | str:
    """Fit the log's clock offset, gains, drift and warp terms to registered frames.

    Args:
        gyro: The log.
        timestamps: The start of each frame's exposure, in seconds on the frames' clock, the reference first.
        homographies: From each frame to the reference, as measured on the images.
        region: The part of the reference that the homographies were fitted to.

    Returns:
        The fit, or the reason why there is none, as a clause in which "it" is the log.
    """
    if len(np.unique(timestamps)) < _MIN_FRAME_COUNT:
        return f"fitting it takes {_MIN_FRAME_COUNT} frames that can be registered without it"
    parameters = np.array([MotionBasis(region).extract_parameters(homography) for homography in homographies])
    order = np.argsort(timestamps, kind="stable")
    sorted_times, shifts = timestamps[order], parameters[order, :2]
    reason = "it is shorter than the burst"
    for clock_offsets in _iter_clock_offset_ranges(gyro, sorted_times):
        is_long_search = len(clock_offsets) * _SEARCH_STEP_SECONDS > _LONG_SEARCH_SECONDS
        if is_long_search and len(timestamps) < _MIN_LONG_SEARCH_FRAME_COUNT:
            return (
                "it does not match at the frames' times, "
                f"and a search for the clock offset takes {_MIN_LONG_SEARCH_FRAME_COUNT} frames"
            )
        reason = "it does not match the motion in the frames"
        best = _search_clock_offsets(gyro, sorted_times, shifts, clock_offsets)
        if not _is_significant(best, sorted_times, shifts, len(clock_offsets)):
            continue
        step_error, coefficients = _compute_median_error(best.errors), best.coefficients
        if (best.errors < _OUTLIER_FACTOR * step_error).all():
            # Without outliers, the shifts determine the gains and the drift better than their steps do.
            coefficients = _fit_absolute_shifts(gyro, sorted_times, shifts, best)
        gains, drift = coefficients[:_TIME_COLUMN], coefficients[_TIME_COLUMN]
        fit = GyroFit(gyro, region, float(timestamps[0]), best.clock_offset, gains, drift, step_error)
        return _fit_warp_terms(fit, timestamps, parameters)
    return reason


def compute_inlier_rms(errors: Array) -> float:
    """Compute the RMS of those `errors`, in pixels, that are at most 5 times their median."""
    is_inlier = errors <= _OUTLIER_FACTOR * _compute_median_error(errors)
    return float(np.sqrt(np.square(errors[is_inlier]).mean()))


def _compute_median_error(errors: Array) -> float:
    """Compute the median of `errors`, in pixels, with a floor of `_MIN_ERROR_LR`."""
    return max(float(np.median(errors)), _MIN_ERROR_LR)


def _compute_clipped_rms(errors: Array) -> Array:
    """Compute the RMS along the last axis, with each error clipped to 5 times the median."""
    max_error = _OUTLIER_FACTOR * np.maximum(np.median(errors, -1, keepdims=True), _MIN_ERROR_LR)
    return np.asarray(np.sqrt(np.square(np.minimum(errors, max_error)).mean(-1) + 1e-12))


def _iter_clock_offset_ranges(gyro: IntegratedGyro, sorted_times: Array) -> Iterator[Array]:
    """Yield arrays of clock offsets, 4 ms apart, at which the log covers the frames.

    The first holds those within 0.25 s of 0, if any. The second holds all, if there are others.
    """
    first = gyro.timestamps[0] - sorted_times[0] - _COVERAGE_TOLERANCE_SECONDS
    last = gyro.timestamps[-1] - sorted_times[-1] - gyro.exposure_seconds + _COVERAGE_TOLERANCE_SECONDS
    all_offsets = np.arange(first, max(first, last), _SEARCH_STEP_SECONDS)
    small_offsets = all_offsets[np.abs(all_offsets) <= _MAX_SHARED_CLOCK_OFFSET_SECONDS]
    if len(small_offsets):
        yield small_offsets
    if len(all_offsets) > len(small_offsets):
        yield all_offsets


def _build_design_matrices(gyro: IntegratedGyro, sorted_times: Array, clock_offsets: Array) -> Array:
    """Build the (offsets, frames, 4) regressors for each of `clock_offsets`.

    They are the three mean angles over the exposure, in radians, and the seconds since the first frame.
    """
    angles = gyro.compute_mean_angles(sorted_times + clock_offsets[:, None])
    elapsed_seconds = np.broadcast_to((sorted_times - sorted_times[0])[:, None], (*angles.shape[:2], 1))
    return np.concatenate([angles, elapsed_seconds], 2)


def _solve_irls(
    design: Array, observations: Array, axes: _AxisAssignment, iteration_count: int
) -> tuple[Array, Array]:
    """Regress image shifts on angles and time at each clock offset, by iteratively reweighted least squares.

    A row is one frame, or one step (the difference between two consecutive frames). The first weights are
    min(1.5 * median rotation / rotation, 1)^4, where rotation is the norm of the row's angles. Later ones are
    Geman-McClure: 1 / (1 + (error / (2 * median error + 0.01))^2)^2. Each iteration's gains pass through
    `_limit_gain_anisotropy`.

    Args:
        design: (offsets, rows, 4): the angles about the three gyroscope axes in radians, then seconds.
        observations: (rows, 2): the (x, y) shifts, in pixels.
        axes: The angles that enter the regression of x and of y; the others get a gain of 0. The time
            always enters.
        iteration_count: With 1, all rows have the same weight.

    Returns:
        The (offsets, 4, 2) coefficients: three rows of gains in pixels per radian, then the drift in pixels
        per second. And the (offsets, rows) errors: the lengths of the residuals, in pixels.
    """
    angles, times = design[..., :_TIME_COLUMN], design[..., _TIME_COLUMN]
    row_weights = np.ones(design.shape[:2])
    if iteration_count > 1:
        # Registration fails most often at a sudden rotation, which also has the highest leverage.
        rotations = np.linalg.norm(angles, axis=2)
        max_rotation = 1.5 * np.median(rotations, 1, keepdims=True) + 1e-12
        row_weights = np.minimum(max_rotation / (rotations + 1e-12), 1) ** 4
    coefficients = np.zeros((len(design), 4, 2))
    for _ in range(iteration_count):
        for direction, gyro_axes in enumerate(axes):
            columns = [*gyro_axes, _TIME_COLUMN]
            regressors = design[..., columns]
            weighted = (regressors * row_weights[..., None]).transpose(0, 2, 1)
            normal_matrix = weighted @ regressors
            normal_matrix += (1e-9 * normal_matrix + 1e-30) * np.eye(len(columns))
            solution = np.linalg.solve(normal_matrix, weighted @ observations[:, [direction]])
            coefficients[:, columns, direction] = solution[..., 0]
        if axes[0]:
            coefficients[:, :_TIME_COLUMN] = _limit_gain_anisotropy(coefficients[:, :_TIME_COLUMN], angles)
            # The gains have changed, so the drift is fitted again.
            remainder, weighted_times = (
                observations - angles @ coefficients[:, :_TIME_COLUMN],
                times * row_weights,
            )
            time_energy = (weighted_times * times).sum(1)[:, None]
            coefficients[:, _TIME_COLUMN] = (weighted_times[:, None] @ remainder)[:, 0] / time_energy
        errors = np.linalg.norm(design @ coefficients - observations, axis=2)
        error_scale = 2 * np.median(errors, 1, keepdims=True) + _MIN_ERROR_LR
        row_weights = 1 / (1 + np.square(errors / error_scale)) ** 2  # Geman-McClure
    return coefficients, errors


def _limit_gain_anisotropy(gains: Array, angles: Array) -> Array:
    """Clip the two singular values of each (3, 2) gain matrix to within `_MAX_GAIN_RATIO` of each other.

    Unconstrained gains can fit any smooth motion to any log. The direction in which the (offsets, rows, 3)
    `angles` shift the image most keeps its singular value, because the other one may be only noise.
    """
    left, singular_values, right = np.linalg.svd(gains, full_matrices=False)
    dominant_index = (np.ptp(angles @ left, axis=1) * singular_values).argmax(1)[:, None]
    dominant = np.take_along_axis(singular_values, dominant_index, 1)
    clipped = np.clip(singular_values, dominant / _MAX_GAIN_RATIO, dominant * _MAX_GAIN_RATIO)
    return np.asarray(left * clipped[:, None] @ right)


def _search_clock_offsets(
    gyro: IntegratedGyro, sorted_times: Array, shifts: Array, clock_offsets: Array
) -> _Candidate:
    """Find the clock offset and axis assignment at which the log best predicts the frame-to-frame motion.

    The steps, which are the differences between consecutive `shifts`, are regressed on those of the angles
    and times. The best fit minimizes log(clipped RMS error) + 0.3 * (axes per image direction - 1). Its
    offset is then refined within 4 ms on either side.

    Args:
        gyro: The log.
        sorted_times: The exposure starts in ascending order, in seconds on the frames' clock.
        shifts: (frames, 2): each frame's (x, y) shift to the reference, in pixels, in the same order.
        clock_offsets: The candidates for the log's time minus the frames' time, in seconds. Of more than
            320, a cheaper fit on all three axes selects the best 320.
    """
    steps = np.diff(shifts, axis=0)

    def fit_steps(offsets: Array, axes: _AxisAssignment, iteration_count: int) -> tuple[Array, Array]:
        design = np.diff(_build_design_matrices(gyro, sorted_times, offsets), axis=1)
        return _solve_irls(design, steps, axes, iteration_count)

    def find_best_offset(offsets: Array, axes: _AxisAssignment) -> _Candidate:
        coefficients, errors = fit_steps(offsets, axes, _IRLS_ITERATIONS)
        costs = np.log(_compute_clipped_rms(errors)) + _EXTRA_AXIS_PENALTY * (len(axes[0]) - 1)
        best = int(costs.argmin())
        return _Candidate(costs[best], float(offsets[best]), axes, coefficients[best], errors[best])

    if len(clock_offsets) > _MAX_SHORTLISTED_OFFSETS:
        batch_count = len(clock_offsets) * len(sorted_times) // _SEARCH_BATCH_SIZE + 1
        screening_errors = [
            _compute_clipped_rms(fit_steps(batch, _ALL_AXES, _SCREENING_IRLS_ITERATIONS)[1])
            for batch in np.array_split(clock_offsets, batch_count)
        ]
        clock_offsets = clock_offsets[np.argsort(np.concatenate(screening_errors))[:_MAX_SHORTLISTED_OFFSETS]]
    # At least half of the steps must remain as residual degrees of freedom.
    assignments = [axes for axes in _AXIS_ASSIGNMENTS if 2 * (len(axes[0]) + 1) <= len(steps)]
    coarse = min((find_best_offset(clock_offsets, axes) for axes in assignments), key=attrgetter("cost"))
    fine_offsets = coarse.clock_offset + _SEARCH_STEP_SECONDS * np.linspace(-1, 1, _FINE_OFFSET_COUNT)
    return find_best_offset(fine_offsets, coarse.axes)


def _is_significant(candidate: _Candidate, sorted_times: Array, shifts: Array, offset_count: int) -> bool:
    """Return whether the candidate fits far better than a constant drift, and better than chance would allow.

    With r the ratio of the two fits' RMS errors per degree of freedom, the probability of a false match is
    taken as r^(2 * residual degrees of freedom) times the number of offsets and axis assignments tried.
    """
    drift_design = np.diff(np.c_[np.zeros((len(sorted_times), 3)), sorted_times], axis=0)[None]
    drift_errors = _solve_irls(drift_design, np.diff(shifts, axis=0), ((), ()), _IRLS_ITERATIONS)[1][0]
    step_count = len(candidate.errors)
    dof_count = step_count - len(candidate.axes[0]) - 1
    rms_ratio = _compute_clipped_rms(candidate.errors) / _compute_clipped_rms(drift_errors)
    unexplained_fraction = float(rms_ratio * np.sqrt((step_count - 1) / dof_count))
    trial_count = offset_count * len(_AXIS_ASSIGNMENTS)
    return (
        unexplained_fraction < _MAX_UNEXPLAINED_FRACTION
        and trial_count * unexplained_fraction ** (2 * dof_count) < _MAX_FALSE_MATCH_PROBABILITY
    )


def _fit_absolute_shifts(
    gyro: IntegratedGyro, sorted_times: Array, shifts: Array, candidate: _Candidate
) -> Array:
    """Fit the gains and drift to `shifts` minus their mean, at the candidate's clock offset and axes.

    Returns:
        (4, 2): three rows of gains in pixels per radian, then the drift in pixels per second.
    """
    design = _build_design_matrices(gyro, sorted_times, np.array([candidate.clock_offset]))
    coefficients, _ = _solve_irls(
        design - design.mean(1, keepdims=True), shifts - shifts.mean(0), candidate.axes, 1
    )
    return np.asarray(coefficients[0])


def _fit_warp_terms(fit: GyroFit, timestamps: Array, parameters: Array) -> GyroFit:
    """Return `fit` with the roll axis and warp coefficients that best explain the non-shift `parameters`.

    `parameters` holds the (frames, 8) measured motion parameters, in pixels. Each of the three axes is tried
    as the roll axis in a Cauchy-weighted regression, and the least sum of absolute errors is selected.
    """
    observations, results = parameters[:, 2:].ravel(), []
    for axis in range(3):
        design = replace(fit, roll_axis=axis).build_warp_terms(timestamps)[:, 2:].reshape(-1, WARP_TERM_COUNT)
        column_norms, row_weights = np.linalg.norm(design, axis=0) + 1e-30, np.ones(len(observations))
        for _ in range(_WARP_IRLS_ITERATIONS):
            weighted = design / column_norms * row_weights[:, None]
            coefficients = np.linalg.lstsq(weighted, observations * row_weights, rcond=1e-3)[0] / column_norms
            errors = np.abs(design @ coefficients - observations)
            row_weights = 1 / np.hypot(
                1, errors / (3 * _compute_median_error(errors))
            )  # Cauchy, once squared
        warped_fit = replace(fit, roll_axis=axis, warp_coefficients=tuple(coefficients.tolist()))
        results.append((float(errors.sum()), warped_fit))
    return min(results, key=itemgetter(0))[1]
