"""The use of a gyroscope log in a run: a prediction for each frame, and a second start for doubtful ones."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from burstsharp.frames import Frame
from burstsharp.pipeline.timing import get_timestamps
from burstsharp.registration.gyro import GyroFit, IntegratedGyro
from burstsharp.registration.gyro_fitting import compute_inlier_rms, fit_gyro
from burstsharp.registration.registered_frame import RegisteredFrame
from burstsharp.registration.tracking import RegistrationReference, Tracker
from burstsharp.result import GyroReport

# All values are tuned.
_MIN_OUTLIER_ERROR_LR = 0.5  # the joint refinement corrects a smaller error by itself
_OUTLIER_RESIDUAL_FACTOR = 4
_SCORE_TOLERANCE = 0.15  # aliasing changes the match score this much between the periods of a pattern


class GyroRegistration:
    """Fits a gyroscope log to one run's registered frames.

    Attributes:
        fit: None until `fit_to_frames` succeeds.
        failure_reason: Why there is no fit; otherwise empty.
        residual_lr: The RMS distance, in input pixels, between the log's motion and the images'.
    """

    def __init__(self, gyro: IntegratedGyro, reference: RegistrationReference) -> None:
        self._gyro, self._reference = gyro, reference
        self.fit: GyroFit | None = None
        self.failure_reason = ""
        self.residual_lr: float | None = None

    def build_report(self) -> GyroReport:
        """Return the outcome of the fit, as `Result.gyro` shows it."""
        if (fit := self.fit) is None:
            return GyroReport(False, self.failure_reason)
        return GyroReport(True, "", self.residual_lr, fit.clock_offset, fit.gains, fit.drift)

    def fit_to_frames(self, frames: Sequence[RegisteredFrame]) -> None:
        """Fit the log to the frames that have a time and were registered by texture.

        A failure keeps an earlier fit.
        """
        if frames[0].frame.time is None:
            self.failure_reason = "the reference states no time"
            return
        measured = [frame for frame in frames if frame.match_score > 0 and frame.frame.time is not None]
        timestamps, homographies = get_timestamps(measured), [frame.homography for frame in measured]
        outcome = fit_gyro(self._gyro, timestamps, homographies, self._reference.region)
        if isinstance(outcome, str):
            self.failure_reason = "" if self.fit else outcome
        else:
            self.fit = outcome
        if self.fit is not None:
            self.residual_lr = compute_inlier_rms(
                self.fit.compute_reprojection_errors(timestamps, homographies)[1:]
            )

    def is_doubtful(self, frame: RegisteredFrame) -> bool:
        """Return whether the frame had no texture, or was registered far from the log's prediction."""
        max_error_lr = max(_MIN_OUTLIER_ERROR_LR, _OUTLIER_RESIDUAL_FACTOR * (self.residual_lr or 0))
        return frame.match_score == 0 or self._compute_error(frame) > max_error_lr

    def retry_registration(self, frame: Frame, earlier: RegisteredFrame | None) -> RegisteredFrame | None:
        """Register `frame` from the log's prediction, and return the result if it improves on `earlier`."""
        assert self.fit is not None
        predicted_homography = self.fit.predict_homographies(np.array([frame.time]))[0]
        outcome = Tracker(self._reference).register_frame(frame, predicted_homography)
        if not isinstance(outcome, RegisteredFrame):
            return None
        if earlier is None or earlier.match_score == 0:
            return outcome
        matches_as_well = outcome.match_score > earlier.match_score - _SCORE_TOLERANCE
        return (
            outcome
            if matches_as_well and self._compute_error(outcome) < self._compute_error(earlier) / 2
            else None
        )

    def add_predictions(self, frames: Sequence[RegisteredFrame]) -> list[RegisteredFrame]:
        """Return the frames, with `gyro_homography` set on those that have a time, if there is a fit."""
        if self.fit is None:
            return list(frames)
        timed = [frame for frame in frames if frame.frame.time is not None]
        predictions = dict(zip(timed, self.fit.predict_homographies(get_timestamps(timed)), strict=True))
        return [replace(frame, gyro_homography=predictions.get(frame)) for frame in frames]

    def _compute_error(self, frame: RegisteredFrame) -> float:
        """Compute the RMS distance, in input pixels, from a frame's homography to the log's prediction."""
        assert self.fit is not None
        return float(self.fit.compute_reprojection_errors(get_timestamps([frame]), [frame.homography])[0])
