"""The conversion of a bracket's frames to one exposure, so that they are solved as an ordinary burst."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np

from burstsharp.arrays import Array, FloatArray, as_float32
from burstsharp.develop.radiance import RadianceEncoding
from burstsharp.develop.tags import get_tags
from burstsharp.findings import Finding
from burstsharp.frames import BurstMetadata, Frame, NoiseCurve
from burstsharp.imaging.filters import blur_gaussian, dilate_square
from burstsharp.imaging.intensity_scale import SATURATION_FRACTION
from burstsharp.pipeline.bracket.response import CameraResponse
from burstsharp.result import Result

# The uint16 values of an encoded 0 and 1. Noise reaches below 0, and a color may exceed 1. Chosen.
_STORED_BLACK, _STORED_WHITE = 4096.0, 49152.0
_CODE_COUNT = 256  # 8-bit frames are converted by a lookup table
_BAND_COUNT = 16  # bands of rows that are converted at a time, which bounds the float copies; chosen
_SHADOW_SIGMA_LR = 1.5  # of the mean that is tested against the black level, so that noise is not; chosen
_BASELINE_EXPOSURE_TAG, _SRATIONAL, _DENOMINATOR = 50730, 10, 1000  # the DNG tag and its TIFF type


class BracketFrame(NamedTuple):
    """The parameters of one frame of a bracket."""

    exposure: float
    """Relative to the reference's."""
    usable_range: tuple[float, float]
    """Recorded values outside it are invalid. It is open where no other exposure could replace them."""
    noise_curve: NoiseCurve
    homography: Array
    """3x3, to the reference's display positions."""


@dataclass(frozen=True, eq=False)
class Bracket:
    """Converts frames to encoded radiance, and results back to radiance.

    The unit of radiance is the reference's full scale.
    """

    frames: Mapping[int, BracketFrame]
    """By frame index. A frame that matches no other has no entry."""
    response: CameraResponse
    encoding: RadianceEncoding
    reference_index: int
    noise_sigma: float
    """Of the reference's recorded values at their mean, as a fraction of full scale."""
    completed_reference: Frame | None = None
    """The converted reference with the whole range: see `complete_reference`."""

    @property
    def exposures(self) -> dict[int, float]:
        """By frame index, the exposure of each frame, relative to the reference's."""
        return {index: frame.exposure for index, frame in self.frames.items()}

    @property
    def finding(self) -> Finding:
        """The report of the bracket."""
        stops = np.log2(list(self.exposures.values())).round(1) + 0.0
        description = (
            f"an exposure bracket from {stops.min():+.1f} to {stops.max():+.1f} EV; merged to its whole range"
        )
        return Finding("bracket", description, "--tone-map off")

    def convert_frame(self, frame: Frame) -> Frame:
        """Return `frame` as encoded radiance, in which its clipped and its black samples are invalid.

        A frame outside the bracket is unchanged. It has no noise curve, so registration rejects it.
        """
        if frame.index == self.reference_index and self.completed_reference is not None:
            return self.completed_reference
        if (parameters := self.frames.get(frame.index)) is None:
            return frame
        is_clipped, is_black = self.find_unusable_samples(frame)
        is_usable = ~(is_clipped | is_black)
        return replace(
            frame,
            pixels=self._encode_pixels(frame, parameters),
            black=_STORED_BLACK,
            white=_STORED_WHITE,
            valid=is_usable if frame.valid is None else is_usable & frame.valid,
            noise=None,
            quantizer_step=None,
            noise_curve=parameters.noise_curve,
            initial_homography=parameters.homography,
        )

    def find_unusable_samples(self, frame: Frame) -> tuple[Array, Array]:
        """Return the (height, width) masks of the pixels above and below the usable range of `frame`."""
        low, high = self.frames[frame.index].usable_range
        brightest = np.maximum.reduce(list(np.moveaxis(frame.get_values(), 2, 0)))
        is_black = blur_gaussian(brightest, _SHADOW_SIGMA_LR) < low
        # A mosaic's other colors are demosaiced with the clipped one.
        return dilate_square(brightest, int(frame.cfa_pattern is not None)) >= high, is_black

    def restore_result(self, result: Result) -> Result:
        """Give `result` the metadata of radiance, the reference's noise, and the exposures as gains."""
        exposures = self.exposures
        frames = tuple(
            replace(frame, gain=exposures.get(frame.number, 1.0), offset=0.0) for frame in result.frames
        )
        metadata = self.restore_metadata(result.metadata)
        return replace(result, metadata=metadata, noise_sigma=self.noise_sigma, frames=frames)

    def restore_metadata(self, metadata: BurstMetadata) -> BurstMetadata:
        """Return the output's metadata for files that state `metadata`.

        Its samples are floats. A DNG stores the darkest frame's white as its own, and its BaselineExposure
        restores the reference's brightness.
        """
        tags, peak = get_tags(metadata).copy(), self.encoding.peak
        tags["radiance_range"] = 1 / max(self.exposures.values()), peak
        tags["source_dtype"] = metadata.dtype.name
        tags.pop("levels", None)
        if "camera_from_xyz" in tags:
            tags["levels"] = 0.0, np.iinfo(np.uint16).max / peak
            copied, stops = tags.get("dng", []), np.log2(peak)
            for code, _, _, value in copied:
                if code == _BASELINE_EXPOSURE_TAG and np.size(value) == 2 and value[1]:
                    stops += value[0] / value[1]
            rational = round(stops * _DENOMINATOR), _DENOMINATOR
            tags["dng"] = [*copied, (_BASELINE_EXPOSURE_TAG, _SRATIONAL, 1, rational)]
        return replace(metadata, dtype=np.dtype(np.float32), tags=tags)

    def _encode_pixels(self, frame: Frame, parameters: BracketFrame) -> Array:
        """Compute the stored uint16 samples of the converted `frame`."""
        if frame.pixels.dtype == np.uint8 and frame.cfa_pattern is None and frame.box.area > _CODE_COUNT:
            codes = np.indices((1, _CODE_COUNT, frame.pixels.shape[2]), np.uint8)[1]
            table = self._encode_pixels(replace(frame, pixels=codes, valid=None), parameters)
            return cv2.LUT(np.ascontiguousarray(frame.pixels), table).reshape(frame.pixels.shape)
        pixels = np.empty(frame.pixels.shape, np.uint16)
        keeps_clipped = np.isinf(parameters.usable_range[1])
        for box in frame.box.split(1, min(_BAND_COUNT, frame.box.height)):
            padded_box = box.pad(3).intersect(frame.box)
            band = frame.crop(padded_box)
            color_indices = None if band.cfa_pattern is None else band.get_color_indices()[..., None]
            light = self.response.linearize_values(band.get_values())
            if keeps_clipped and np.ptp(self.encoding.gains) and light.max() >= SATURATION_FRACTION:
                light = self._neutralize_highlights(light, color_indices)
            encoded = self.encoding.encode(light / np.float32(parameters.exposure), color_indices)
            stored = encoded[box.relative_to(padded_box).slices] * (_STORED_WHITE - _STORED_BLACK)
            pixels[box.slices] = (stored + (_STORED_BLACK + 0.5)).clip(0, np.iinfo(np.uint16).max)
        return pixels

    def _neutralize_highlights(self, light: FloatArray, color_indices: Array | None) -> FloatArray:
        """Clip all colors of a RAW frame at the white-balanced level of green, around its clipped samples.

        Green clips first, which would leave a pink highlight.
        """
        gains = self.encoding.gains
        ceiling = gains.min() / (gains if color_indices is None else gains[color_indices])
        is_near_clipped = dilate_square(light.max(2), 2)[..., None] >= SATURATION_FRACTION
        return as_float32(np.where(is_near_clipped, np.minimum(light, ceiling), light))
