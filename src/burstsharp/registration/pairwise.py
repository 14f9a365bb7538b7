"""Registration of one image to another: a search for a start, then Gauss-Newton from coarse to fine.

A start is an initial homography. Like the result, it maps the moving image's display positions to the fixed
image's. A correction is a homography in the fixed image's pixels, applied after the start.
"""

from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import NamedTuple

import cv2
import numpy as np

from burstsharp.arrays import Array
from burstsharp.geometry import (
    MOTION_DOF_COUNTS,
    Box,
    MotionBasis,
    compute_max_corner_distance,
    is_plausible_homography,
    make_translation,
    transform_points,
)
from burstsharp.imaging.sampling import SampleCoordinates, predict_samples
from burstsharp.registration.gauss_newton import (
    build_motion_equations,
    compute_cell_moments,
    compute_cell_weights,
    solve_motion_step,
)
from burstsharp.registration.pyramid import NOISE_RATIO_PER_LEVEL, PyramidLevel, RegistrationImage

_SHIFT_DOF_COUNT = MOTION_DOF_COUNTS["shift"]
_FAILED_SCORE = -1.0

# All values below are tuned. Scores are correlations.
_CERTAIN_SCORE = 0.8  # always ends the search
_MIN_SCORE_IMPROVEMENT = 0.04  # by which a less likely start must win; a repeating pattern gives ties
_MIN_START_DISTANCE = 1  # display pixels; a start that is closer to an earlier one is skipped
_SEARCH_ZOOMS = (1, 0.87, 1.15)
_SEARCH_ROLLS_DEGREES = (0, -7, 7, -14, 14, -21, 21)

_MAX_KEYPOINT_AREA = 400_000  # pixels; a larger image is halved for SIFT
_MAX_KEYPOINT_COUNT, _MIN_MATCH_COUNT, _MIN_INLIER_COUNT = 800, 6, 5
_MAX_DESCRIPTOR_DISTANCE_RATIO = 0.8  # Lowe's ratio test
_RANSAC_THRESHOLD = 3  # pixels of the fixed image

_OVERLAP_ENERGY_FLOOR = 0.15  # fraction of the largest overlap's energy
_PEAK_SHIFT_PENALTY, _REFINED_SHIFT_PENALTY = 0.1, 0.15  # score per shift of one image side
_PEAK_SCORE_TOLERANCE, _MAX_PEAK_COUNT = 0.15, 4

_MAX_SAMPLE_COUNT = 150_000  # a larger level is subsampled
_MAX_ITERATIONS, _SHIFT_ONLY_ITERATIONS = 14, 2
# In units of the image's radius. Roll and zoom are more likely than stretch, shear and tilt.
_MOTION_PRIOR_SIGMAS = np.array([9, 9, 0.2, 0.2, 0.04, 0.04, 0.03, 0.03])
_MIN_OVERLAP_FRACTION, _MIN_OVERLAP_PIXELS = 0.02, 4  # their sum is the minimum
_CORRELATED_SAMPLE_COUNT = 8  # adjacent residuals are correlated, so this many count as one
_RELAXATION = 1.3
_MAX_STEP, _CONVERGED_STEP = 1.5, 0.02  # pixels of the level
_MIN_GAIN, _MAX_GAIN = 0.5, 2


class Match(NamedTuple):
    """The result of registering a pair of images."""

    homography: Array
    """3x3, from the moving image's display positions to the fixed image's."""
    score: float
    """The correlation of their band-pass images: 1 if identical, near 0 if unrelated, and -1 on failure."""


def register_pair(
    moving: RegistrationImage,
    fixed: RegistrationImage,
    starts: Iterable[Array],
    dof_count: int,
    good_score: float = 1,
) -> Match:
    """Register `moving` to `fixed` from each start in turn, then from a search over rotation and zoom.

    Args:
        moving: The image whose motion is estimated.
        fixed: The image that it is registered to.
        starts: Initial homographies, most likely first. Each may be off by up to half the image.
        dof_count: The number of leading motion parameters to estimate. With 2, only `starts` are tried.
        good_score: The first match that reaches this score, or 0.8, ends the search.
    """
    good_score = min(good_score, _CERTAIN_SCORE)
    best = Match(np.eye(3), _FAILED_SCORE)
    for start in _iter_starts(moving, fixed, starts, dof_count):
        match = _register_from_start(moving, fixed, start, dof_count)
        if match.score > best.score + _MIN_SCORE_IMPROVEMENT:
            best = match
        if best.score >= good_score:
            break
    return best


def refine_pair(moving: RegistrationImage, fixed: RegistrationImage, start: Array, dof_count: int) -> Match:
    """Refine a `start` that is within a few pixels, by Gauss-Newton on the two finest pyramid levels.

    There is no search, which could move to another period of a repeating pattern.
    """
    correction, score = np.eye(3), _FAILED_SCORE
    level_pairs = list(zip(moving.warp_onto(start, fixed).levels, fixed.levels, strict=True))[:2]
    for level_index in reversed(range(len(level_pairs))):
        correction, score = _refine_on_level(
            *level_pairs[level_index], level_index, correction, dof_count, fits_shift_first=True
        )
    return _build_match(fixed, start, correction, score)


def find_candidate_shifts(moving: PyramidLevel, fixed: PyramidLevel) -> list[tuple[Array, float]]:
    """Find the integer shifts at the peaks of the normalized cross-correlation of two levels of equal shape.

    Returns:
        One to four (shift, score) pairs, best first. The shift is (x, y) from `moving` to `fixed`, in pixels
        of the level, and at most half its size. The score is the correlation, reduced for small overlaps and
        long shifts.
    """
    height, width = fixed.bandpass.shape
    ys, xs = (np.arange(-(length // 2), length // 2 + 1) for length in (height, width))
    # For each shift: the product of the two images, and the energy of each within the overlap.
    cross_spectra = moving.spectra.conj() * fixed.spectra[[0, 2, 1]]
    product, moving_energy, fixed_energy = np.fft.irfft2(cross_spectra, fixed.fft_shape)[:, ys][:, :, xs]
    energy = np.sqrt(np.maximum(moving_energy * fixed_energy, 0))
    # Small overlaps correlate by chance, and long shifts are less likely.
    correlations = product / (energy + _OVERLAP_ENERGY_FLOOR * energy.max() + 1e-9)
    scores = correlations - _PEAK_SHIFT_PENALTY * np.hypot(xs / width, ys[:, None] / height)
    is_local_maximum = scores == cv2.dilate(scores, np.ones((3, 3)))
    peaks = np.argwhere(is_local_maximum & (scores >= scores.max() - _PEAK_SCORE_TOLERANCE))
    peaks = peaks[np.argsort(-scores[*peaks.T])[:_MAX_PEAK_COUNT]]
    return [(np.array([xs[column], ys[row]], float), float(scores[row, column])) for row, column in peaks]


def _iter_starts(
    moving: RegistrationImage, fixed: RegistrationImage, starts: Iterable[Array], dof_count: int
) -> Iterator[Array]:
    """Yield the distinct, plausible `starts`, then a keypoint match, then the best of a grid search.

    The grid rotates and zooms the first start, and scores each result on the coarsest pyramid level.
    """
    display_box = _get_display_box(fixed)
    tried_starts: list[Array] = []
    for start in starts:
        if is_plausible_homography(start, display_box) and all(
            compute_max_corner_distance(start, tried, display_box) > _MIN_START_DISTANCE
            for tried in tried_starts
        ):
            tried_starts.append(start)
            yield start
    if dof_count == _SHIFT_DOF_COUNT or not tried_starts:
        return
    similarity = _estimate_similarity_from_keypoints(moving, fixed)
    if similarity is not None and is_plausible_homography(similarity, display_box):
        yield similarity
    basis = MotionBasis(display_box)
    coarse_moving, coarse_fixed = (
        _downsample_image(image, len(fixed.levels) - 1) for image in (moving, fixed)
    )

    def score_start(roll_degrees: float, zoom: float) -> tuple[float, Array]:
        roll = np.radians(roll_degrees)
        parameters = np.array([0, 0, zoom * np.sin(roll), zoom * np.cos(roll) - 1, 0, 0, 0, 0])
        start = basis.build_homography(parameters * basis.radius) @ tried_starts[0]
        warped = coarse_moving.warp_onto(start, coarse_fixed)
        return find_candidate_shifts(warped.levels[0], coarse_fixed.levels[0])[0][1], start

    unrotated, *rolled = (score_start(roll, zoom) for zoom in _SEARCH_ZOOMS for roll in _SEARCH_ROLLS_DEGREES)
    best_roll = max(rolled, key=itemgetter(0))
    # Star fields have too few distinct keypoints for SIFT, and a meridian flip rotates them by 180 degrees.
    best_quarter_turn = max((score_start(roll, 1) for roll in (90, 180, 270)), key=itemgetter(0))
    if best_quarter_turn[0] > max(best_roll[0], unrotated[0]):
        yield best_quarter_turn[1]
    yield best_roll[1]


def _get_display_box(image: RegistrationImage) -> Box:
    """Return the box of display pixels that encloses the pixel centers of `image`."""
    return Box.from_points(transform_points(image.to_display, image.box.corners))


def _downsample_image(image: RegistrationImage, halving_count: int) -> RegistrationImage:
    """Return the gray channel of `image`, reduced by 2^`halving_count` with a Gaussian pyramid."""
    gray, valid = image.gray, image.valid
    for _ in range(halving_count):
        gray, valid = np.asarray(cv2.pyrDown(gray)), np.asarray(cv2.pyrDown(valid))
    to_display = image.to_display @ np.diag([2**halving_count, 2**halving_count, 1])
    noise_sigma = image.noise_sigma * NOISE_RATIO_PER_LEVEL**halving_count
    return RegistrationImage(gray[..., None], valid, to_display, linear=False, noise_sigma=noise_sigma)


def _estimate_similarity_from_keypoints(moving: RegistrationImage, fixed: RegistrationImage) -> Array | None:
    """Fit a similarity (shift, rotation and uniform scale) to SIFT keypoint matches by RANSAC.

    It finds rotations and zooms beyond the range of the grid search.

    Returns:
        3x3, from the display positions of `moving` to those of `fixed`, in display pixels. None with fewer
        than 6 matches or 5 inliers.
    """
    features = []
    for image in (moving, fixed):
        reduced = _downsample_image(image, int(image.box.area > _MAX_KEYPOINT_AREA))
        low, high = np.quantile(reduced.gray, [0.001, 0.999])
        gray = (255 * np.clip((reduced.gray - low) / (high - low + 1e-9), 0, 1)).astype(np.uint8)
        mask = (reduced.valid > 0.9).astype(np.uint8)
        keypoints, descriptors = cv2.SIFT.create(_MAX_KEYPOINT_COUNT).detectAndCompute(gray, mask)
        if len(keypoints) < _MIN_MATCH_COUNT:
            return None
        positions = transform_points(reduced.to_display, np.array([keypoint.pt for keypoint in keypoints]))
        features.append((positions, descriptors))
    (moving_positions, moving_descriptors), (fixed_positions, fixed_descriptors) = features
    matches = [
        nearest
        for nearest, second_nearest in cv2.BFMatcher().knnMatch(moving_descriptors, fixed_descriptors, 2)
        if nearest.distance < _MAX_DESCRIPTOR_DISTANCE_RATIO * second_nearest.distance
    ]
    if len(matches) < _MIN_MATCH_COUNT:
        return None
    similarity, inliers = cv2.estimateAffinePartial2D(
        moving_positions[[match.queryIdx for match in matches]],
        fixed_positions[[match.trainIdx for match in matches]],
        ransacReprojThreshold=_RANSAC_THRESHOLD * fixed.to_display[0, 0],
    )
    if similarity is None or inliers.sum() < _MIN_INLIER_COUNT:
        return None
    return np.vstack([similarity, [0, 0, 1]])


def _register_from_start(
    moving: RegistrationImage, fixed: RegistrationImage, start: Array, dof_count: int
) -> Match:
    """Register `moving` to `fixed` from the initial homography `start`.

    Each shift from `find_candidate_shifts` is refined on the two coarsest pyramid levels, and the one with
    the best score on all finer levels.
    """
    level_pairs = list(zip(moving.warp_onto(start, fixed).levels, fixed.levels, strict=True))
    coarsest_index = len(level_pairs) - 1
    selection_index = max(coarsest_index - 1, 0)
    coarsest_side = max(fixed.levels[-1].bandpass.shape)
    best_correction, best_score = np.eye(3), _FAILED_SCORE
    for shift, _ in find_candidate_shifts(*level_pairs[coarsest_index]):
        correction = make_translation(*shift * 2**coarsest_index)
        for index in range(coarsest_index, selection_index - 1, -1):
            correction, score = _refine_on_level(
                *level_pairs[index], index, correction, dof_count, fits_shift_first=index == coarsest_index
            )
        score -= _REFINED_SHIFT_PENALTY * np.linalg.norm(shift) / coarsest_side
        if score > best_score:
            best_correction, best_score = correction, score
    for index in range(selection_index - 1, -1, -1):
        best_correction, best_score = _refine_on_level(
            *level_pairs[index], index, best_correction, dof_count, fits_shift_first=False
        )
    return _build_match(fixed, start, best_correction, best_score)


def _build_match(fixed: RegistrationImage, start: Array, correction: Array, score: float) -> Match:
    """Apply `correction` to `start`. If the result is implausible, return `start` with a score of -1."""
    homography = fixed.to_display @ correction @ np.linalg.solve(fixed.to_display, start)
    if not is_plausible_homography(homography, _get_display_box(fixed)):
        return Match(start, _FAILED_SCORE)
    return Match(homography / homography[2, 2], float(score))


def _refine_on_level(
    moving: PyramidLevel,
    fixed: PyramidLevel,
    level_index: int,
    correction: Array,
    dof_count: int,
    *,
    fits_shift_first: bool,
) -> tuple[Array, float]:
    """Refine `correction` by robust Gauss-Newton steps on the band-pass images of one pyramid level.

    Args:
        moving: A level of the moving image, already warped by the start.
        fixed: The same level of the fixed image.
        level_index: The number of halvings from the finest level.
        correction: 3x3, from `moving` to `fixed`, in pixels of the finest level.
        dof_count: The number of leading motion parameters to estimate.
        fits_shift_first: Estimate only the shift in the first two iterations.

    Returns:
        The new correction and the correlation before its last step, or `correction` and -1 if the images
        barely overlap.
    """
    height, width = fixed.bandpass.shape
    box, to_finest = Box(0, 0, width, height), np.diag([2.0**level_index, 2.0**level_index, 1])
    basis, homography = MotionBasis(box), np.linalg.solve(to_finest, correction @ to_finest)
    stride = int(np.sqrt(box.area / _MAX_SAMPLE_COUNT)) + 1
    samples_to_level = np.diag([stride, stride, 1.0])
    values = np.ascontiguousarray(moving.bandpass[::stride, ::stride, None])
    moving_weight = moving.weight[::stride, ::stride]
    planes = fixed.bandpass[None]
    prior_precision, parameters = np.zeros((2, 10))
    prior_precision[:8] = 1 / (_MOTION_PRIOR_SIGMAS * basis.radius) ** 2
    min_weight_sum = _MIN_OVERLAP_FRACTION * moving_weight.sum() + _MIN_OVERLAP_PIXELS
    score, gain = 0.0, 1.0
    for iteration in range(_MAX_ITERATIONS):
        coordinates = SampleCoordinates.from_homography(homography @ samples_to_level, moving_weight.shape)
        weight = moving_weight * cv2.remap(fixed.sampling_mask, *coordinates[:2], cv2.INTER_LINEAR)
        moments = compute_cell_moments(predict_samples(planes, coordinates, 1), values, weight, gain, 0, 1)
        totals = moments.sum((0, 1), dtype=np.float64)
        weight_sum, fixed_energy, residual_energy = totals[3, 3], totals[2, 2], totals[4, 4]
        if weight_sum < min_weight_sum:
            return correction, _FAILED_SCORE
        # These two follow from moving = gain * fixed + residual.
        product = totals[2, 4] + gain * fixed_energy
        moving_energy = residual_energy + 2 * gain * product - gain**2 * fixed_energy
        score = product / np.sqrt(moving_energy * fixed_energy + 1e-20)
        equations = build_motion_equations(
            moments, compute_cell_weights(moments), basis.to_normalized @ homography @ samples_to_level
        )
        equations /= _CORRELATED_SAMPLE_COUNT * residual_energy / weight_sum + 1e-6
        free_count = (
            _SHIFT_DOF_COUNT if fits_shift_first and iteration < _SHIFT_ONLY_ITERATIONS else dof_count
        )
        if free_count != _SHIFT_DOF_COUNT:
            parameters[:8] = basis.extract_parameters(homography)
        step, _ = solve_motion_step(equations, free_count, prior_precision, parameters)
        step_length = np.abs(step[:8]).max()
        step_factor = min(_RELAXATION, _MAX_STEP / (step_length + 1e-9))
        homography = basis.build_homography(step * step_factor) @ homography
        gain = min(max(gain + float(step[8]), _MIN_GAIN), _MAX_GAIN)
        if free_count == dof_count and step_length < _CONVERGED_STEP:
            break
    return to_finest @ homography @ np.linalg.inv(to_finest), float(score)
