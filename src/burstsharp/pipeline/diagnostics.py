"""The report on each frame, and the advice for the whole run. All their messages are here."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from burstsharp.estimation.model import BurstModel
from burstsharp.geometry import MotionBasis, transform_points
from burstsharp.pipeline.registration import Registration
from burstsharp.pipeline.tile_outputs import Reconstruction
from burstsharp.pipeline.verdict import Assessment
from burstsharp.registration.registered_frame import RegisteredFrame, RejectedFrame, RejectionReason
from burstsharp.result import FrameFate, LimitingFactor

# All values are tuned.
_MIN_USED_WEIGHT = 0.03  # a frame with a lower mean robust weight counts as unused
_LOW_WEIGHT = 0.6  # below this, the report explains a frame's weight
NIGHT_EXPOSURE_SECONDS = 1 / 16
MAX_NIGHT_MOTION_BLUR_LR, MAX_MOTION_BLUR_LR = 1.0, 2.5  # they equal Gaussian sigmas of 0.3 and 0.7
_MAX_LOST_VIEW_FRACTION = 0.25

_REJECTION_MESSAGES = {
    RejectionReason.EXCLUDED: "excluded on request",
    RejectionReason.UNREADABLE: "{detail}",
    RejectionReason.DUPLICATE: "a duplicate of {detail}",
    RejectionReason.BLANK: "blank",
    RejectionReason.UNMATCHED: "does not match the reference",
    RejectionReason.OUT_OF_VIEW: "the region is out of its view",
    RejectionReason.SUBJECT_ABSENT: "the subject is hidden or has left",
    RejectionReason.TOO_DISTANT: "shows the region too small",
    RejectionReason.BLURRED: "blurred",
    RejectionReason.NOT_KEPT_BLURRED: "not kept: it is blurred",
    RejectionReason.NOT_KEPT_POOR_MATCH: "not kept: it registers less surely than the others",
    RejectionReason.NOT_KEPT_REDUNDANT: "not kept: it adds least to the {detail} chosen",
}
_SHAKE_REASONS = frozenset(
    {
        RejectionReason.BLURRED,
        RejectionReason.NOT_KEPT_BLURRED,
        RejectionReason.UNMATCHED,
        RejectionReason.OUT_OF_VIEW,
    }
)

_RETAKE_ADVICE = (
    "Too much shake: most frames are blurred or far off. Retake, braced and with a shorter exposure."
)
_NIGHT_ADVICE = (
    "Low light: long exposures smeared the frames. Retake in night mode: on a tripod, with the night tone."
)
_NIGHT_TRIPOD_ADVICE = (
    "The frames sample the same spots, so only noise was removed. Nudge the tripod, or play the night tone."
)
_ONE_FRAME_ADVICE = "One frame holds no hidden detail. Give it a burst of eight or more."
_NO_MATCH_ADVICE = (
    "No other frame adds to the reference. Use frames of one scene, or mark the subject with --roi."
)
_DETAIL_SUMMARY = "The frames fill in between each other's pixels."
_BRACKET_SUMMARY = "The exposures were merged into one range."
_BRACKET_REMEDY = "For finer detail too, shoot the bracket several times, handheld."
_STILL_ADVICE = "The still sets the detail, and its video adds little. For more, shoot a burst of stills."
_DENOISED_SUMMARY = "No detail finer than a pixel was reproduced."
_REMEDIES: dict[LimitingFactor, str] = {
    "compression": "Compression limits it: use the original file, a higher bitrate or stills.",
    "noise": "Noise limits it: use more frames or more light.",
    "blur": "Blur limits it: focus better or get closer.",
    "no-motion": "The frames repeat the same samples: shoot handheld, or nudge the tripod.",
    "scene-motion": "Motion in the scene limits it: mark one rigid subject with --roi, or use fewer frames.",
    "none": "Where coverage is low, expect one frame's detail.",
}
_SAMPLING_REMEDY = "Merge more frames, at a scale of 2 or more."


class Diagnostics(NamedTuple):
    """The fields of `Result` that describe how the run went."""

    frames: tuple[FrameFate, ...]
    advice: str


class _FrameAssessment(NamedTuple):
    """A frame's report, with the structured cause that the advice is based on."""

    report: FrameFate
    rejection: RejectionReason | None
    has_motion_blur: bool = False


def diagnose_run(
    model: BurstModel, registration: Registration, reconstruction: Reconstruction, assessment: Assessment
) -> Diagnostics:
    """Report on every frame in index order, and choose the advice. `model` is the calibrated one."""
    frames = [_assess_solved_frame(model, index, reconstruction) for index in range(len(model.frames))]
    frames += [_assess_rejected_frame(model, rejected) for rejected in registration.rejected_frames]
    reports = sorted((frame.report for frame in frames), key=lambda report: report.number)
    candidates = [frame for frame in frames if frame.rejection is not RejectionReason.EXCLUDED]
    advice = _explain_assessment(model, registration, assessment, len(candidates))

    is_bracket = any(finding.kind == "bracket" for finding in model.findings)
    if is_bracket and sum(report.used for report in reports) > 1:
        has_detail = assessment.verdict == "detail"
        advice = f"{_BRACKET_SUMMARY} {_DETAIL_SUMMARY if has_detail else _BRACKET_REMEDY}"
    elif model.reference.frame.index == model.metadata.still_index:
        return Diagnostics(tuple(reports), _STILL_ADVICE)  # the phone has dealt with the shake

    shake = registration.shake
    is_night = shake.exposure_seconds >= NIGHT_EXPOSURE_SECONDS
    shaken_count = sum(
        candidate.has_motion_blur or candidate.rejection in _SHAKE_REASONS for candidate in candidates
    )
    if (
        shaken_count >= max(1, len(candidates) / 2)
        or shake.lost_view_fraction > _MAX_LOST_VIEW_FRACTION
        or shake.motion_blur_lr > (MAX_NIGHT_MOTION_BLUR_LR if is_night else MAX_MOTION_BLUR_LR)
    ):
        advice = _NIGHT_ADVICE if is_night else _RETAKE_ADVICE
    return Diagnostics(tuple(reports), advice)


def _explain_assessment(
    model: BurstModel, registration: Registration, assessment: Assessment, candidate_count: int
) -> str:
    """Return the advice for the verdict and the limiting factor."""
    if assessment.verdict == "single-frame":
        kept_one = len(model.frames) == 1 and any(frame.registered for frame in registration.rejected_frames)
        return _ONE_FRAME_ADVICE if candidate_count == 1 or kept_one else _NO_MATCH_ADVICE
    if assessment.verdict == "detail":
        return f"{_DETAIL_SUMMARY} {_REMEDIES[assessment.limited_by]}"
    if assessment.limited_by == "no-motion" and registration.shake.exposure_seconds >= NIGHT_EXPOSURE_SECONDS:
        return _NIGHT_TRIPOD_ADVICE
    remedy = _SAMPLING_REMEDY if assessment.limited_by == "none" else _REMEDIES[assessment.limited_by]
    return f"{_DENOISED_SUMMARY} {remedy}"


def _assess_solved_frame(
    model: BurstModel, model_index: int, reconstruction: Reconstruction
) -> _FrameAssessment:
    """Report on a frame that took part in the solve.

    It counts as used unless its mean weight is negligible.
    """
    frame = model.frames[model_index]
    contributions = [
        tile.contributions[model_index]
        for tile in reconstruction.tile_statistics
        if model_index in tile.contributions
    ]
    weight = sum(part.weighted_area for part in contributions) / (
        sum(part.visible_area for part in contributions) + 1e-9
    )
    blur_length_lr = float(np.hypot(*frame.blur_geometry.motion_blur_vector))
    rejection, messages = None, []
    if model_index and weight < _MIN_USED_WEIGHT:
        rejection = RejectionReason.BLURRED if frame.has_excessive_blur else RejectionReason.UNMATCHED
        messages.append(_REJECTION_MESSAGES[rejection])
    else:
        if blur_length_lr:
            messages.append(f"blurred by {blur_length_lr:.1f} pixels of shake, which was modeled")
        if model_index and weight < _LOW_WEIGHT:
            messages.append(f"{1 - weight:.0%} of it is clipped, masked or unlike the reference")
    report = replace(
        _report_parameters(model, frame, "; ".join(messages)),
        used=rejection is None,
        weight=min(weight, 1.0) * frame.frame.quality,
        local_motion=any(part.has_local_motion for part in contributions),
        uncertainty=MotionBasis(model.region).compute_rms_displacement(frame.covariance),
    )
    return _FrameAssessment(report, rejection, blur_length_lr > 0)


def _assess_rejected_frame(model: BurstModel, rejected: RejectedFrame) -> _FrameAssessment:
    """Report on a frame that was left out before the solve, with its parameters if it was registered."""
    message = _REJECTION_MESSAGES[rejected.reason].format(detail=rejected.detail)
    if rejected.registered is None:
        return _FrameAssessment(
            FrameFate(rejected.name, rejected.frame_index, False, message), rejected.reason
        )
    return _FrameAssessment(_report_parameters(model, rejected.registered, message), rejected.reason)


def _report_parameters(model: BurstModel, frame: RegisteredFrame, message: str) -> FrameFate:
    """Build an unused frame's report: its homography, sub-pixel phase, and exposure in full scale."""
    gain, offset = (frame.gain, frame.offset) if frame.photometric.curve is None else frame.photometric[:2]
    center, intensity_scale = model.region.center, model.intensity_scale
    homography = frame.homography if frame.from_file is None else frame.homography @ frame.from_file
    x, y = np.mod(np.round(center - transform_points(np.linalg.inv(homography), center), 6), 1).tolist()
    return FrameFate(
        name=frame.frame.name,
        number=frame.frame.index,
        used=False,
        reason=message,
        homography=homography,
        gain=gain,
        offset=offset * intensity_scale.span + intensity_scale.low * (1 - gain),
        phase=(x, y),
        predicted=frame.gyro_homography,
        divergence=frame.divergence,
    )
