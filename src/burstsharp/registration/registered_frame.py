"""The outcome of registering one frame: its parameters, or the reason for its rejection."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from burstsharp.arrays import Array, FloatArray
from burstsharp.frames import Frame
from burstsharp.imaging.psf import BlurGeometry
from burstsharp.registration.optical_flow import OpticalFlow
from burstsharp.registration.photometric import PhotometricModel


class ParameterPosterior(NamedTuple):
    """A Gaussian over the changes to a frame's parameters, given the image."""

    mean: Array
    covariance: Array


class LineGains(NamedTuple):
    """Flicker bands: the gain of a frame's lines, at increasing display positions along `axis` (0 is x)."""

    axis: int
    positions: Array
    gains: Array

    def compute_gains(self, frame: Frame) -> FloatArray:
        """Interpolate the gain of each stored line of `frame`, shaped to broadcast against its pixels."""
        lines = np.arange(frame.pixels.shape[1 - self.axis])
        gains = np.interp(
            frame.origin[self.axis] + frame.pitch[self.axis] * lines, self.positions, self.gains
        )
        return gains.astype(np.float32).reshape((-1, 1, 1) if self.axis else (1, -1, 1))


@dataclass(frozen=True, eq=False)
class RegisteredFrame:
    """A frame with its geometric and photometric parameters. It shows `gain` * reference + `offset`."""

    frame: Frame
    """Cropped to the pixels that the region needs."""
    homography: Array = field(default_factory=lambda: np.eye(3))
    """3x3, from the frame's display positions to the reference's."""
    photometric: PhotometricModel = field(default_factory=PhotometricModel)
    """The pairwise fit. If it has a tone curve, `gain` and `offset` act on the mapped values."""
    gain: float = 1.0
    offset: float = 0.0
    """In normalized intensity."""
    get_flow: Callable[[], OpticalFlow | None] = lambda: None
    """Returns the optical flow left after `homography`, or None if there is none. The first call is slow."""
    blur_geometry: BlurGeometry = field(default_factory=BlurGeometry)
    sharpness: float = 1.0
    """The amplitude of its fine detail, relative to the reference's."""
    match_score: float = 1.0
    """The correlation of its texture with the reference's. 0 if it had no texture to register."""
    gyro_homography: Array | None = None
    """The homography that the fitted gyroscope log predicts."""
    divergence: float | None = None
    """M3Cam's eq. 6 between the reference and this frame, in nats. It is measured only with `--keep`."""
    line_gains: LineGains | None = None
    """The flicker bands that are divided out of its values, if the burst has any."""
    from_file: Array | None = None
    """3x3, from the file's display positions to the frame's, if those differ."""
    has_excessive_blur: bool = False
    """Its motion blur could not be modeled, so its samples have zero weight."""
    covariance: Array = field(default_factory=lambda: np.zeros((10, 10)))
    """Of the errors in its eight motion parameters, gain and offset."""
    posterior: ParameterPosterior = field(
        default_factory=lambda: ParameterPosterior(np.zeros(10), np.zeros((10, 10)))
    )
    """What marginalization integrates over, for the same ten parameters. Zero fixes them."""

    @property
    def stored_to_reference(self) -> Array:
        """3x3, from the stored pixels of `frame` to the reference's display positions."""
        return np.asarray(self.homography @ self.frame.to_display)


class RejectionReason(Enum):
    """Why a frame does not contribute to the image. `pipeline.diagnostics` holds the messages."""

    EXCLUDED = auto()
    UNREADABLE = auto()
    DUPLICATE = auto()
    BLANK = auto()
    UNMATCHED = auto()
    OUT_OF_VIEW = auto()
    SUBJECT_ABSENT = auto()
    TOO_DISTANT = auto()
    BLURRED = auto()
    NOT_KEPT_BLURRED = auto()
    NOT_KEPT_POOR_MATCH = auto()
    NOT_KEPT_REDUNDANT = auto()


class RejectedFrame(NamedTuple):
    """A frame that is left out before the solve."""

    name: str
    frame_index: int
    reason: RejectionReason
    detail: str = ""
    """The read error, the name of the duplicated frame, or the number of frames kept."""
    registered: RegisteredFrame | None = None
    """Its parameters, if it was registered before it was left out."""
