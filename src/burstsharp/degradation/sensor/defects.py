"""The choice among the hypotheses about the sensor, the correction of a frame, and the findings."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import permutations
from typing import NamedTuple

import numpy as np

from burstsharp.arrays import Array
from burstsharp.degradation.sensor import moving_pattern
from burstsharp.degradation.sensor.defective_lines import find_persistent_lines, has_motion_across
from burstsharp.degradation.sensor.defective_pixels import DefectivePixels, find_defective_pixels
from burstsharp.degradation.sensor.floor import HalfMeans
from burstsharp.degradation.sensor.masks import invalidate_pixels, mask_pixels
from burstsharp.degradation.sensor.moving_pattern import MovingBurst
from burstsharp.degradation.sensor.offsets import ClassVariances, OffsetClass, OffsetPattern
from burstsharp.degradation.sensor.static_pattern import estimate_static_pattern
from burstsharp.degradation.sensor.views import (
    Lattice,
    SensorView,
    crop_to_common_box,
    get_full_scale,
    locate_on_sensor,
    sample_evenly,
)
from burstsharp.findings import Finding, FindingKind
from burstsharp.frames import Frame
from burstsharp.imaging.intensity_scale import MID_GRAY, IntensityScale
from burstsharp.imaging.noise import NoiseModel, compute_rounding_variance

_LINE_CLASSES = OffsetClass.COLUMN, OffsetClass.ROW

# All values are chosen.
_MIN_MOTION_SIGMA_LR = 0.5  # less motion across a class's lines does not separate it from the scene
# The floor, over the temporal noise variance, under which a class is invisible. Lines are visible sooner.
_MIN_VARIANCE_RATIOS = {OffsetClass.COLUMN: 0.02, OffsetClass.ROW: 0.02, OffsetClass.PIXEL: 0.25}
_MIN_ROUNDING_VARIANCE_RATIO = 2  # the rounding error of a noise-free static scene is a fixed pattern too
_MIN_VARIANCE = 1e-10  # squared normalized intensity; keeps noise-free floating-point frames well-posed
_MAX_SEARCHED_FRAME_COUNT = 8  # for defective pixels and lines
_OVERRIDE = "--sensor-defects off"


class SensorContext(NamedTuple):
    """What the estimation needs to know about a run."""

    intensity_scale: IntensityScale
    single_frame_noise: NoiseModel
    """In normalized intensity."""
    is_forced: bool
    """The value of `--sensor-defects` is `on`."""


class _LatticeDefects(NamedTuple):
    """The defects of the photosites of one lattice."""

    patterns: tuple[OffsetPattern, ...]
    pixels: DefectivePixels
    lines: Mapping[OffsetClass, Array]
    """The sensor x of each defective column, and the y of each defective row. No array is empty."""
    is_provisional: bool

    def correct_frame(self, frame: Frame) -> Frame:
        """Return `frame` without the patterns, and with the defective pixels and lines masked."""
        frame, (x, y, width, height) = _subtract_patterns(frame, self.patterns), locate_on_sensor(frame)[1]
        positions = [self.pixels.positions]
        for offset_class, indices in self.lines.items():
            coordinates = [np.arange(x, x + width), np.arange(y, y + height)]
            coordinates[1 - offset_class.value[0]] = indices
            positions.append(np.stack(np.meshgrid(*coordinates), 2).reshape(-1, 2))
        return mask_pixels(frame, np.concatenate(positions)) if any(map(len, positions)) else frame


def _subtract_patterns(frame: Frame, patterns: Iterable[OffsetPattern]) -> Frame:
    """Return `frame` without each of `patterns`."""
    for pattern in patterns:
        frame = pattern.subtract_from(frame)
    return frame


class SensorDefects(NamedTuple):
    """The defects that a burst's frames show."""

    by_lattice: Mapping[Lattice, _LatticeDefects]

    @property
    def is_provisional(self) -> bool:
        """Whether some pixels are masked only to test if the scene moves once registration ignores them."""
        return any(defects.is_provisional for defects in self.by_lattice.values())

    def correct_frame(self, frame: Frame) -> Frame:
        """Return a corrected copy of a frame or of a crop, or `frame` itself if its lattice has no defect."""
        defects = self.by_lattice.get(locate_on_sensor(frame)[0])
        return frame if defects is None else defects.correct_frame(frame)

    def list_findings(self) -> tuple[Finding, ...]:
        """Describe the masked pixels and lines of all lattices, and each class on the first that has it."""
        lattices = self.by_lattice.values()
        pixel_counts = {
            "hot pixel": sum(defects.pixels.hot_count for defects in lattices),
            "dead pixel": sum(defects.pixels.dead_count for defects in lattices),
        }
        line_counts = {
            f"defective {key.name.lower()}": max(len(defects.lines.get(key, ())) for defects in lattices)
            for key in _LINE_CLASSES
        }
        findings = [
            *_describe_masked("hot-pixels", pixel_counts),
            *_describe_masked("line-offsets", line_counts),
        ]
        patterns = [pattern for defects in lattices for pattern in defects.patterns]
        for offset_class in OffsetClass:
            if pattern := next((each for each in patterns if offset_class in each.components), None):
                findings.append(_describe_class(pattern, offset_class))
        return tuple(findings)


def _describe_masked(kind: FindingKind, counts: Mapping[str, int]) -> list[Finding]:
    """Return one finding that lists the nonzero `counts` by their singular noun, or none if all are 0."""
    phrases = [f"{count} {noun}{'s' * (count > 1)}" for noun, count in counts.items() if count]
    return [Finding(kind, f"{' and '.join(phrases)}, masked", _OVERRIDE)] if phrases else []


def _describe_class(pattern: OffsetPattern, offset_class: OffsetClass) -> Finding:
    """Return the finding for one class of `pattern`."""
    kind: FindingKind = "fixed-pattern" if offset_class is OffsetClass.PIXEL else "line-offsets"
    name = "fixed-pattern noise" if kind == "fixed-pattern" else f"{offset_class.name.lower()} offsets"
    rms_percent = np.format_float_positional(
        100 * float(pattern.components[offset_class].std()), 2, fractional=False, trim="-"
    )
    action = "subtracted" if pattern.is_separated else "attenuated, as too little motion separates the scene"
    return Finding(kind, f"{name} of {rms_percent}% of full scale, {action}", _OVERRIDE)


def estimate_sensor_defects(
    views: Iterable[SensorView], context: SensorContext, *, allows_provisional: bool = False
) -> SensorDefects | None:
    """Test each hypothesis about the sensor, and estimate those that win.

    Args:
        views: The uncorrected frames with their registration, the reference first.
        context: The run's properties.
        allows_provisional: Also mask the single pixels and lines that are extrema of a burst that seems
            static. Defects can hold the registration at zero motion, so only another registration can tell.

    Returns:
        None if no hypothesis wins.
    """
    groups: dict[Lattice, list[SensorView]] = {}
    for view in views:
        groups.setdefault(locate_on_sensor(view.frame)[0], []).append(view)
    by_lattice = {
        lattice: defects
        for lattice, group in groups.items()
        if (defects := _estimate_lattice_defects(group, context, allows_provisional=allows_provisional))
    }
    return SensorDefects(by_lattice) if by_lattice else None


def _estimate_lattice_defects(
    views: Sequence[SensorView], context: SensorContext, *, allows_provisional: bool
) -> _LatticeDefects | None:
    """Estimate the defective pixels, the patterns and the defective lines of one lattice."""
    if len(common := crop_to_common_box(views)) < 2:
        return None
    scale, noise, first_frame = context.intensity_scale, context.single_frame_noise, views[0].frame
    # A mosaic is as the sensor recorded it. Any other frame may have been reduced or drawn, which can
    # confine a star to one pixel.
    accepts_static = context.is_forced or first_frame.cfa_pattern is not None
    find_pixels = partial(
        find_defective_pixels,
        intensity_scale=scale,
        noise=noise,
        accepts_static=accepts_static or allows_provisional,
    )
    searched = sample_evenly(common, _MAX_SEARCHED_FRAME_COUNT)
    # Defective pixels would pass for a pattern, and a pattern hides some of them, so the search runs twice.
    if len((pixels := find_pixels(searched)).positions):
        views = [view._replace(frame=invalidate_pixels(view.frame, pixels.positions)) for view in views]
    if patterns := tuple(_estimate_patterns(views, context)):
        searched = [view._replace(frame=_subtract_patterns(view.frame, patterns)) for view in searched]
        pixels = find_pixels(searched)
    sigma = (
        float(np.sqrt(noise.compute_variance(np.array(MID_GRAY)))) * scale.span * get_full_scale(first_frame)
    )
    is_provisional, lines = pixels.static_count > 0 and not accepts_static, {}
    for key, other_key in permutations(_LINE_CLASSES):
        if len(indices := find_persistent_lines(searched, key, sigma)):
            is_defective = context.is_forced or has_motion_across(common, key)
            # A defective line holds the registration only across itself.
            if is_defective or (allows_provisional and has_motion_across(common, other_key)):
                lines[key] = indices
                is_provisional |= not is_defective
    if not (patterns or len(pixels.positions) or lines):
        return None
    return _LatticeDefects(patterns, pixels, lines, is_provisional)


def _estimate_patterns(views: Sequence[SensorView], context: SensorContext) -> Iterator[OffsetPattern]:
    """Yield the pattern of the classes that motion separates from the scene, then that of the others.

    A class whose floor is visible must predict held-out frames if the scene moves across it, and must be
    white otherwise.
    """
    scale, common = context.intensity_scale, crop_to_common_box(views)
    halves = HalfMeans.from_views(common, scale)
    rounding_variance = compute_rounding_variance(views[0].frame) / scale.span**2
    noise_variance = max(halves.measure_temporal_variance(), rounding_variance, _MIN_VARIANCE)
    floors = {key: halves.measure_floor(key) for key in OffsetClass}
    thresholds = {key: ratio * noise_variance for key, ratio in _MIN_VARIANCE_RATIOS.items()}
    if context.is_forced:
        candidates = {key: max(floors[key], thresholds[key]) for key in OffsetClass}
    else:
        min_floor = _MIN_ROUNDING_VARIANCE_RATIO * rounding_variance
        candidates = {key: floor for key, floor in floors.items() if floor > max(thresholds[key], min_floor)}
    if not candidates:
        return
    motion_sigmas = _measure_motion_sigmas(views)
    moving: ClassVariances = {
        key: variance
        for key, variance in candidates.items()
        if len(views) >= moving_pattern.MIN_FRAME_COUNT
        and np.linalg.norm(motion_sigmas[list(key.value)]) >= _MIN_MOTION_SIGMA_LR
    }
    static = {
        key: variance
        for key, variance in candidates.items()
        if key not in moving and (context.is_forced or halves.is_white_noise(key))
    }
    burst = MovingBurst(views, scale, noise_variance)
    if moving and not context.is_forced:
        moving = moving_pattern.select_classes(burst, moving)
    if moving:
        box, components = moving_pattern.estimate_moving_pattern(burst, moving)
        yield (pattern := OffsetPattern.from_normalized(box, components, scale, is_separated=True))
        if static:
            common = [view._replace(frame=pattern.subtract_from(view.frame)) for view in common]
    if static:
        components = estimate_static_pattern(common, scale, static)
        yield OffsetPattern.from_normalized(common[0].box, components, scale, is_separated=False)


def _measure_motion_sigmas(views: Sequence[SensorView]) -> Array:
    """Measure the scene's motion over the sensor along the array axes (y, x), in pixels.

    It is the standard deviation over the frames, as a root mean square over the corners of the first view.
    """
    displacements = [views[0].compute_displacements(view, views[0].box.corners) for view in views]
    return np.asarray(np.sqrt(np.var(displacements, 0).mean(0))[::-1])
