"""The second step of a run: pairwise registration of all frames, which yields the initial model."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby, takewhile
from typing import NamedTuple

import numpy as np

from burstsharp import parallel
from burstsharp.degradation.sensor.defects import SensorContext, SensorDefects, estimate_sensor_defects
from burstsharp.degradation.sensor.views import SensorView
from burstsharp.errors import InputError
from burstsharp.estimation.model import BurstModel
from burstsharp.findings import Finding
from burstsharp.frames import Frame
from burstsharp.geometry import Box, compute_max_corner_distance
from burstsharp.pipeline.config import RunConfig
from burstsharp.pipeline.duplicates import DuplicateDetector
from burstsharp.pipeline.frame_subset import measure_divergences, select_frame_subset
from burstsharp.pipeline.gyroscope import GyroRegistration
from burstsharp.pipeline.initial_model import build_initial_model, estimate_initial_noise
from burstsharp.pipeline.inputs import BurstInputs
from burstsharp.pipeline.progress import Progress, ignore_progress, log_duration
from burstsharp.pipeline.shake_metrics import ShakeMetrics, measure_shake
from burstsharp.pipeline.still_pairing import StillPairing
from burstsharp.pipeline.subject_track import TrackExtent, describe_best_view, find_best_view, select_views
from burstsharp.pipeline.timing import get_exposure_seconds
from burstsharp.registration.flicker import estimate_flicker_bands
from burstsharp.registration.gyro import IntegratedGyro
from burstsharp.registration.registered_frame import RegisteredFrame, RejectedFrame, RejectionReason
from burstsharp.registration.rendition import (
    absorb_placement,
    attach_noise_factor,
    limit_magnification,
    match_rendition,
    measure_noise_factor,
)
from burstsharp.registration.tracking import PreparedPair, RegistrationReference, Tracker, attach_flows
from burstsharp.result import GyroReport

# Predicted video frames repeat their errors, so their residuals understate those of a still. Tuned.
_STILL_NOISE_FACTOR = 4.0
_MAX_HELD_WINDOW_COUNT = 2  # a track holds at most this many windows of views at a time; chosen
_MAX_CORRECTION_ROUND_COUNT = 4  # registrations of corrected frames; chosen
_CONVERGED_MOTION_LR = 0.15  # the median change at the region's corners that ends those rounds; chosen

type _FrameKey = tuple[int, float | None, tuple[float, float]]
type _Outcomes = dict[_FrameKey, RegisteredFrame | RejectedFrame]
type _ReadFrames = Callable[[Sequence[int]], Iterator[Frame]]


class _Tracking(NamedTuple):
    """One pairwise registration of all frames."""

    reference: RegistrationReference
    outcomes: _Outcomes
    read_frames: _ReadFrames
    """Yields the frames at these indices as they were registered: with or without a correction."""


class Registration(NamedTuple):
    """The outcome of `register_burst`."""

    model: BurstModel
    rejected_frames: list[RejectedFrame]
    shake: ShakeMetrics
    gyro_report: GyroReport | None
    """None without a gyroscope log."""
    warnings: tuple[str, ...]
    """One line for each file that could not be used."""
    notes: tuple[str, ...] = ()
    """For a region of a video: the extent of its track, and its best view."""
    best_view_index: int | None = None
    """The frame index of that view."""


def register_burst(
    inputs: BurstInputs, config: RunConfig, progress: Progress = ignore_progress
) -> Registration:
    """Register the selected frames to the reference's region, apply the gyroscope log, then apply `--keep`.

    Raises:
        InputError: The reference cannot be read.
    """
    loader, gyro = inputs.loader, None
    with log_duration("register_frames"):
        tracking = _track_frames(inputs, config, loader.read, progress)
    with log_duration("correct_sensor_defects"):
        (reference, outcomes, read_frames), findings = _correct_sensor_defects(
            inputs, config, tracking, progress
        )
    del tracking  # it holds the uncorrected frames
    notes, best_view_index = _describe_track(inputs, reference, outcomes)
    if loader.pairing:
        with log_duration("merge_still_and_video"):
            _merge_still_and_video(inputs, loader.pairing, config, reference, outcomes)
    frames = _list_registered(outcomes)
    if (log := inputs.gyro_log) is not None:
        with log_duration("apply_gyro_fit"):
            gyro = GyroRegistration(
                IntegratedGyro(log.times, log.rates, get_exposure_seconds(inputs.metadata)), reference
            )
            frames = _apply_gyro_fit(gyro, outcomes, read_frames)
    elif (reference_prediction := reference.frame.gyro_homography) is not None:  # from a pack
        frames = [
            frame
            if frame.frame.gyro_homography is None
            else replace(
                frame, gyro_homography=np.linalg.solve(reference_prediction, frame.frame.gyro_homography)
            )
            for frame in frames
        ]
    model = replace(
        build_initial_model(frames, reference, gyro.residual_lr if gyro else None), merge=config.merge
    )
    model = replace(model, findings=(*model.findings, *findings))
    if config.merge != "reference" and reference.has_uniform_frames:
        model = replace(
            model,
            frames=estimate_flicker_bands(model.frames, model.metadata, model.region, model.intensity_scale),
        )
    shake = measure_shake(model, gyro.fit if gyro else None)

    rejected = [outcome for outcome in outcomes.values() if isinstance(outcome, RejectedFrame)]
    rejected += [
        RejectedFrame(name, index, RejectionReason.EXCLUDED) for index, name in loader.excluded_names.items()
    ]
    unreadable = loader.unreadable_frames.values()
    rejected += [
        RejectedFrame(name, index, RejectionReason.UNREADABLE, reason) for name, index, reason in unreadable
    ]
    if config.keep_count is not None:
        model, not_kept = select_frame_subset(measure_divergences(model), config.keep_count)
        rejected += not_kept
    model = replace(model, findings=(*inputs.findings, *model.findings))
    warnings = [f"{name}: {reason}" for name, _, reason in unreadable]
    if gyro is not None and gyro.fit is None:
        warnings.append(f"{inputs.gyro_name}: the gyroscope's log was ignored, as {gyro.failure_reason}")
    gyro_report = gyro.build_report() if gyro else None
    return Registration(model, rejected, shake, gyro_report, tuple(warnings), notes, best_view_index)


def _merge_still_and_video(
    inputs: BurstInputs,
    pairing: StillPairing,
    config: RunConfig,
    reference: RegistrationReference,
    outcomes: _Outcomes,
) -> None:
    """Register a still that is not the reference, and adapt the other kind of frame, in `outcomes`."""
    for still in () if pairing.is_still_reference else inputs.loader.read([pairing.still_index]):
        frame = limit_magnification(still, max(config.scale, config.method.min_scale))
        outcome = Tracker(reference).register_frame(frame)
        outcomes[_get_key(frame)] = (
            RejectedFrame(frame.name, frame.index, outcome)
            if isinstance(outcome, RejectionReason)
            else outcome
        )
    noise_variance = estimate_initial_noise(reference)[0].read

    def adapt_frame(registered: RegisteredFrame) -> RegisteredFrame:
        registered, factor = match_rendition(registered, reference), _STILL_NOISE_FACTOR
        if pairing.is_still_reference:
            factor = measure_noise_factor(registered, reference, noise_variance)
        return absorb_placement(attach_noise_factor(registered, factor), pairing.placement)

    others = {
        key: outcome
        for key, outcome in outcomes.items()
        if isinstance(outcome, RegisteredFrame) and pairing.is_other_kind(key[0])
    }
    outcomes |= zip(others, parallel.map_parallel(adapt_frame, others.values()), strict=True)


def _correct_sensor_defects(
    inputs: BurstInputs, config: RunConfig, tracking: _Tracking, progress: Progress
) -> tuple[_Tracking, tuple[Finding, ...]]:
    """Return the registration of the frames without their sensor's defects, or `tracking` if there are none.

    The defects are estimated under the registered motion, which they bias toward zero. So their estimation
    alternates with the registration of the corrected frames, until the motion converges.
    """
    mode, reference = config.degradation.sensor_defects, tracking.reference
    if mode == "off" or (mode == "auto" and not reference.has_uniform_frames):
        return tracking, ()
    context = SensorContext(
        reference.intensity_scale, estimate_initial_noise(reference)[0], is_forced=mode == "on"
    )
    views = {
        key: SensorView(frame.frame, frame.homography, frame.photometric)
        for key, frame in tracking.outcomes.items()
        if isinstance(frame, RegisteredFrame)
    }
    round_count = 0
    while defects := estimate_sensor_defects(views.values(), context, allows_provisional=round_count == 0):
        round_count += 1
        corrected = _track_frames(
            inputs,
            config,
            partial(_read_corrected_frames, inputs.loader.read, defects),
            lambda stage, _: progress(stage, 1),
        )
        changes = []
        for key, view in views.items():
            if isinstance(frame := corrected.outcomes.get(key), RegisteredFrame):
                changes.append(compute_max_corner_distance(view.homography, frame.homography, inputs.region))
                views[key] = SensorView(view.frame, frame.homography, frame.photometric)
        is_converged = np.median(changes) < _CONVERGED_MOTION_LR and not defects.is_provisional
        if is_converged or round_count == _MAX_CORRECTION_ROUND_COUNT:
            return corrected, defects.list_findings()
        del corrected  # frees its frames before the next round
    return tracking, ()


def _read_corrected_frames(
    read_frames: _ReadFrames, defects: SensorDefects, frame_indices: Sequence[int]
) -> Iterator[Frame]:
    """Yield the frames at `frame_indices` without `defects`."""
    return map(defects.correct_frame, read_frames(frame_indices))


def _track_frames(
    inputs: BurstInputs, config: RunConfig, read_frames: _ReadFrames, progress: Progress
) -> _Tracking:
    """Register the frames after the reference, then those before it, each side nearest first.

    With `inputs.track_indices`, each side ends where `TrackExtent` says, and only the best views are kept.
    """
    loader, metadata, reference_index = inputs.loader, inputs.metadata, inputs.reference_index
    window, has_track = inputs.window, inputs.track_indices is not None
    later_extent, earlier_extent = (TrackExtent(window, inputs.region) for _ in range(2))
    later_frames = _read_side(inputs, read_frames, later_extent, is_later=True)
    reference_frame = next(later_frames, None)
    if reference_frame is None or reference_frame.index != reference_index:
        name, _, reason = loader.unreadable_frames[reference_index]
        raise InputError(
            f"{name}: cannot be the reference ({reason}); choose another, or leave --reference out"
        )
    reference = RegistrationReference(reference_frame, metadata, inputs.region, config.motion)
    outcomes: _Outcomes = {_get_key(reference_frame): reference.registered}
    duplicates = DuplicateDetector(reference_frame, metadata.video and metadata.compressed)
    field_count = round(np.prod(reference_frame.pitch) / np.prod(metadata.pixel_size))  # 2 if interlaced
    view_count = len(window) * field_count
    earlier_frames = _read_side(inputs, read_frames, earlier_extent, is_later=False)
    for side, extent in ((later_frames, later_extent), (earlier_frames, earlier_extent)):
        # The consensus removes what only the reference shows, even from the middle of the region.
        tracker = Tracker(reference, requires_subject=config.merge != "consensus", has_flow=not has_track)
        duplicates.reset_to_reference()
        # Where a track ends depends on each outcome, so its frames cannot be requested ahead.
        map_frames = map if has_track or not reference.covers_whole_frame else parallel.imap_parallel
        for frame, pair in map_frames(partial(_prepare_frame, tracker), side):
            original_name = duplicates.find_original(frame)
            outcome = (
                RejectionReason.DUPLICATE if original_name else tracker.register_frame(frame, prepared=pair)
            )
            outcomes[_get_key(frame)] = (
                RejectedFrame(frame.name, frame.index, outcome, original_name or "")
                if isinstance(outcome, RejectionReason)
                else outcome
            )
            if has_track:
                extent.add_outcome(frame.index, outcome)
                if len(_list_registered(outcomes)) > _MAX_HELD_WINDOW_COUNT * view_count:
                    _keep_best_views(outcomes, inputs.region, view_count)
            progress("Registering", min(1, len(outcomes) / max(len(window), 1)))
        if extent.is_lost:
            for key, lost in outcomes.items():
                if isinstance(lost, RejectedFrame) and lost.frame_index in extent.lost_indices:
                    outcomes[key] = lost._replace(reason=RejectionReason.SUBJECT_ABSENT)
    if has_track:
        _keep_best_views(outcomes, inputs.region, view_count)
        for is_later in (True, False):
            views = {
                key: outcome
                for key, outcome in list(outcomes.items())[1:]
                if isinstance(outcome, RegisteredFrame) and (key[0] >= reference_index) == is_later
            }
            outcomes |= zip(views, attach_flows(reference, views.values()), strict=True)
    return _Tracking(reference, outcomes, read_frames)


def _prepare_frame(tracker: Tracker, frame: Frame) -> tuple[Frame, PreparedPair | None]:
    """Return `frame` with the result of `tracker.prepare_pair`."""
    return frame, tracker.prepare_pair(frame)


def _read_side(
    inputs: BurstInputs, read_frames: _ReadFrames, extent: TrackExtent, *, is_later: bool
) -> Iterator[Frame]:
    """Yield the frames from the reference on, or those before it, nearest first, until the track ends."""
    window, reference_index = inputs.window, inputs.reference_index
    # A Motion Photo's still may be the reference without being in the window.
    indices = sorted({reference_index, *(inputs.track_indices or window)}, reverse=not is_later)
    indices = [index for index in indices if (index >= reference_index) == is_later]
    if inputs.track_indices is None:
        yield from read_frames(indices)
        return
    # A decoder reads ahead, so the frames beyond the window are requested only once they are needed.
    for _, group in groupby(indices, window.__contains__):
        if extent.includes_frame((part := list(group))[0]):
            yield from takewhile(lambda frame: extent.includes_frame(frame.index), read_frames(part))


def _keep_best_views(outcomes: _Outcomes, region: Box, count: int) -> None:
    """Reject all but `count` of the registered frames, updating `outcomes` in place."""
    kept = set(select_views(_list_registered(outcomes), region, count))
    for key, outcome in outcomes.items():
        if isinstance(outcome, RejectedFrame):
            if outcome.reason is RejectionReason.NOT_KEPT_REDUNDANT:
                outcomes[key] = outcome._replace(detail=str(len(kept)))
        elif outcome not in kept:
            outcomes[key] = RejectedFrame(
                outcome.frame.name, outcome.frame.index, RejectionReason.NOT_KEPT_REDUNDANT, str(len(kept))
            )


def _describe_track(
    inputs: BurstInputs, reference: RegistrationReference, outcomes: _Outcomes
) -> tuple[tuple[str, ...], int | None]:
    """Return the notes on where a video's region was found and seen best, and that best view's index."""
    frames, notes = _list_registered(outcomes), []
    if inputs.track_indices:
        found = [
            key[0]
            for key, outcome in outcomes.items()
            if isinstance(outcome, RegisteredFrame) or outcome.reason is RejectionReason.NOT_KEPT_REDUNDANT
        ]
        if (span := range(min(found), max(found) + 1)) != inputs.track_indices or len(span) > len(
            inputs.frame_indices
        ):
            notes.append(
                f"Followed the region through frames {span.start}:{span.stop}; --frames chooses others."
            )
    if inputs.metadata.video and not reference.covers_whole_frame and len(frames) > 1:
        best = find_best_view(frames, inputs.region)
        return (*notes, describe_best_view(best, inputs.reference_index, inputs.region)), best.frame.index
    return tuple(notes), None


def _get_key(frame: Frame) -> _FrameKey:
    """Return the frame's (index, time, origin). The last two tell the fields of a video frame apart."""
    return frame.index, frame.time, frame.origin


def _list_registered(outcomes: _Outcomes) -> list[RegisteredFrame]:
    """List the frames that were registered, the reference first."""
    return [outcome for outcome in outcomes.values() if isinstance(outcome, RegisteredFrame)]


def _apply_gyro_fit(
    gyro: GyroRegistration, outcomes: _Outcomes, read_frames: _ReadFrames
) -> list[RegisteredFrame]:
    """Fit the log, and register the lost and the doubtful frames again from it, updating `outcomes` in place.

    Returns:
        The registered frames, with the log's predictions if it could be fitted.
    """
    gyro.fit_to_frames(_list_registered(outcomes))
    if gyro.fit is None:
        return _list_registered(outcomes)
    retries: dict[_FrameKey, RegisteredFrame | None] = {}
    for key, outcome in outcomes.items():
        if key[1] is None:
            continue
        if isinstance(outcome, RegisteredFrame):
            if gyro.is_doubtful(outcome):
                retries[key] = outcome
        elif outcome.reason in (RejectionReason.UNMATCHED, RejectionReason.OUT_OF_VIEW):
            retries[key] = None
    for frame in read_frames(sorted({index for index, _, _ in retries})):
        if (key := _get_key(frame)) in retries and (
            registered := gyro.retry_registration(frame, retries[key])
        ):
            outcomes[key] = registered
    if retries:
        gyro.fit_to_frames(_list_registered(outcomes))
    return gyro.add_predictions(_list_registered(outcomes))
