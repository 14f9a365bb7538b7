"""The parameters that all tiles of an image share."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from burstsharp.arrays import Array
from burstsharp.findings import Finding
from burstsharp.frames import BurstMetadata
from burstsharp.geometry import Box
from burstsharp.imaging.intensity_scale import MID_GRAY, IntensityScale
from burstsharp.imaging.noise import NoiseModel
from burstsharp.imaging.psf import Psf
from burstsharp.imaging.psf_regression import DEFAULT_PSF
from burstsharp.optimization.huber import Huber
from burstsharp.registration.overlay import Overlay
from burstsharp.registration.registered_frame import RegisteredFrame

MERGE_MODES = ("auto", "reference", "consensus")
"""Whether the reference is outvoted where it is damaged, never, or wherever most frames differ from it."""

_SHARP_FRAME_QUANTILE = 0.75  # chosen
_MIN_BEST_FRAME_COUNT = 3  # video frames that share the largest weight, so one keyframe cannot decide; tuned
_MIN_REFERENCE_WEIGHT = 0.3  # tuned
_SHARPNESS_RANGE, _SHARPNESS_EXPONENT = (0.7, 1.15), 4  # relative to the median frame's; tuned
_QUANTIZATION_VARIANCE_FRACTION = 0.05  # of the squared step; tuned
_ASSUMED_QUANTIZER_STEP = 16 / 255  # for lossy frames that state none; H.264's at QP 28
_MIN_UNBLURRED_SHARPNESS = 0.88  # relative to the reference; tuned


class MotionOptimizerState(NamedTuple):
    """The memory of one frame's Gauss-Newton iteration, which carries over between calibration stages."""

    relaxation: float = 0.8
    """The multiple of the last step that was taken."""
    last_step: Array = np.zeros(8)
    """The last step on the eight motion parameters, in pixels."""


class DegradationTolerance(NamedTuple):
    """The error variance that the outlier test tolerates, in units of the noise variance, by texture."""

    flat: float = 1.0
    textured: float = 0.0
    knee: float = 1.0

    def compute_variance(self, texture: Array) -> Array:
        """Compute flat + textured * texture / (texture + knee); texture is |gradient|^2 / noise variance."""
        return self.flat + self.textured * texture / (texture + self.knee)


@dataclass(frozen=True, eq=False)
class BurstModel:
    """The forward model of a burst, and its prior. Intensities are normalized by `intensity_scale`."""

    frames: tuple[RegisteredFrame, ...]
    """The reference comes first. A *model index* is an index into this tuple."""
    metadata: BurstMetadata
    region: Box
    """The part of the reference that is reconstructed, in its display pixels."""
    intensity_scale: IntensityScale
    motion: str
    """The value of `--motion`."""
    noise: NoiseModel
    min_noise: NoiseModel
    """The lower bound of `noise`: the file's noise profile, or its quantization."""
    single_frame_noise: NoiseModel
    """The noise as estimated from the reference alone, which M3Cam's networks were trained on."""
    merge: str = "auto"
    """The value of `--merge`: one of `MERGE_MODES`."""
    overlay: Overlay | None = None
    registration_sigma_lr: float = 0.05
    """The residual on edges beyond the noise, as the shift in input pixels that would cause it."""
    tolerance: DegradationTolerance = DegradationTolerance()  # noqa: RUF009
    channel_magnification: Array = field(default_factory=lambda: np.zeros(3))
    """Lateral chromatic aberration: each CFA color's magnification about the image center, minus 1."""
    gyro_residual_lr: float | None = None
    """The RMS distance, in input pixels, between the gyroscope's motion and the pairwise registration."""
    psf: Psf = DEFAULT_PSF
    """Assigned only by `replace_psf`."""
    is_psf_known: bool = False
    """The user gave `psf`, so no stage estimates it."""
    findings: tuple[Finding, ...] = ()
    """The degradations that this model accounts for, other than those that the files state."""
    prior: Huber = field(default_factory=lambda: Huber(1, 1))
    motion_optimizer: Mapping[int, MotionOptimizerState] = field(default_factory=dict)
    """By model index. A frame that has taken no step yet has no entry."""

    @property
    def reference(self) -> RegisteredFrame:
        """The frame whose geometry and moment the image shows."""
        return self.frames[0]

    @property
    def is_mosaic(self) -> bool:
        """Whether each pixel of a frame records one color of a CFA."""
        return self.reference.frame.cfa_pattern is not None

    @property
    def is_bracket(self) -> bool:
        """Whether the frames were converted from several exposures, of which each records only some tones."""
        return self.reference.frame.noise_curve is not None

    @cached_property
    def unblurred_sharpness(self) -> float:
        """The `sharpness` of a frame without motion blur. It may be under 1, since warping softens."""
        sharpness = np.quantile([frame.sharpness for frame in self.frames], _SHARP_FRAME_QUANTILE)
        return max(float(sharpness), _MIN_UNBLURRED_SHARPNESS)

    @cached_property
    def coding_weights(self) -> Array:
        """The weight of each frame for its coding quality and, if it is lossy, for its sharpness.

        A codec removes more detail from some frames than from others. A video frame's quality is capped at
        that of the third best. The weights add up to their effective count, sum(w)^2 / sum(w^2). The
        reference keeps a minimum, since it must stand alone where the scene differs.
        """
        qualities = np.array([registered.frame.quality for registered in self.frames], float)
        is_video_frame = [registered.frame.picture_type is not None for registered in self.frames]
        max_video_quality = np.sort(qualities)[-_MIN_BEST_FRAME_COUNT:][0]
        weights = np.where(is_video_frame, np.minimum(qualities, max_video_quality), qualities)
        # A Motion Photo's still has another processing chain, so its sharpness is not comparable.
        if self.metadata.compressed and len(set(is_video_frame)) == 1:
            sharpness = np.array([self.compute_pixel_sharpness(frame) for frame in self.frames]) + 1e-9
            weights *= np.clip(sharpness / np.median(sharpness), *_SHARPNESS_RANGE) ** _SHARPNESS_EXPONENT
        weights *= weights.sum() / np.square(weights).sum()
        weights[0] = max(weights[0], _MIN_REFERENCE_WEIGHT)
        return np.asarray(weights)

    @cached_property
    def quantization_variance(self) -> float:
        """The largest error variance that the codec explains between the reference and a typical frame.

        It is 0.05 * the mean of their squared quantizer steps, in units of the noise variance at mid-gray.
        """
        if not self.metadata.compressed:
            return 0.0
        steps = np.array(
            [registered.frame.quantizer_step or _ASSUMED_QUANTIZER_STEP for registered in self.frames]
        )
        squared_step = (steps[0] ** 2 + np.median(steps**2)) / 2 / self.intensity_scale.span**2
        return float(
            _QUANTIZATION_VARIANCE_FRACTION * squared_step / self.noise.compute_variance(np.array(MID_GRAY))
        )

    def compute_pixel_sharpness(self, frame: RegisteredFrame) -> float:
        """Compute a frame's `sharpness` at the scale of its own pixels, so that a zoom does not change it."""
        return frame.sharpness * max(frame.blur_geometry.pixel_size) / max(self.metadata.pixel_size)

    def replace_psf(self, psf: Psf, *, is_known: bool = False) -> BurstModel:
        """Return a copy with another PSF. With `is_known`, calibration keeps it."""
        return replace(self, psf=psf, is_psf_known=is_known)

    def replace_frames(self, changed_frames: Mapping[int, RegisteredFrame]) -> BurstModel:
        """Return a copy in which the frames at these model indices are replaced."""
        frames = tuple(changed_frames.get(index, frame) for index, frame in enumerate(self.frames))
        return replace(self, frames=frames)
