"""The conversion of the files' frames to those that are solved, and of the results back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from burstsharp.arrays import FloatArray, as_float32
from burstsharp.degradation.sampling import Sampling, estimate_sampling
from burstsharp.findings import DegradationOptions
from burstsharp.frames import BurstMetadata, Frame
from burstsharp.geometry import Box, make_translation
from burstsharp.pipeline.bracket.conversion import Bracket
from burstsharp.pipeline.native_coordinates import NativeCoordinates
from burstsharp.pipeline.tiling import compute_output_size, resample_lanczos
from burstsharp.result import Result

_MOSAIC_LUMINANCE_WEIGHTS = np.array([0.25, 0.5, 0.25], np.float32)  # the colors' shares of a Bayer tile


def get_output_metadata(metadata: BurstMetadata, options: DegradationOptions) -> BurstMetadata:
    """Return the output's metadata for files that state `metadata`. A named CFA pattern makes gray RGB."""
    if options.cfa in ("auto", "off") or metadata.rgb:
        return metadata
    tags = {key: value for key, value in metadata.tags.items() if key != "icc"}  # the profile is a gray one
    return replace(metadata, channels=3, rgb=True, tags=tags)


@dataclass(frozen=True)
class FrameConversion:
    """The hypotheses that precede registration, and the coordinates that they imply. By default none."""

    sampling: Sampling = Sampling()  # noqa: RUF009
    coordinates: NativeCoordinates | None = None
    """None if the solver uses the file's display coordinates."""
    gray_channel_count: int = 0
    """If the colors of a mosaic are unknown, the file's channel count, each of which gets the luminance."""
    bracket: Bracket | None = None
    """None unless the frames are solved as encoded radiance."""

    @property
    def alters_reference(self) -> bool:
        """Whether the solved reference lacks some of the file's pixels or values."""
        return bool(self.coordinates or self.sampling.enlargement or self.bracket)

    @classmethod
    def estimate(
        cls,
        probes: Sequence[Sequence[Frame]],
        metadata: BurstMetadata,
        region: Box,
        options: DegradationOptions,
    ) -> FrameConversion:
        """Test the hypotheses. The arguments are those of `estimate_sampling`."""
        if not probes:
            return cls()
        sampling = estimate_sampling(probes, metadata, region, options)
        frame = min(sampling.convert_frames(probes[0]), key=lambda field: field.origin)
        return cls(
            sampling,
            NativeCoordinates.from_frame(frame, sampling.convert_metadata(metadata)),
            metadata.channels if sampling.mosaic and sampling.mosaic.alternatives else 0,
        )

    def convert_metadata(self, metadata: BurstMetadata) -> BurstMetadata:
        """Convert the files' metadata to the solver's."""
        metadata = self.sampling.convert_metadata(metadata)
        if self.coordinates is None:
            return metadata
        return replace(metadata, size=self.coordinates.size, pixel_size=(1.0, 1.0))

    def convert_frames(self, stored_frames: Sequence[Frame]) -> Sequence[Frame]:
        """Convert a decoded frame, or its two fields, to the frame or the fields that are solved."""
        frames = self.sampling.convert_frames(stored_frames)
        frames = list(map(self.coordinates.convert_frame, frames)) if self.coordinates else frames
        return list(map(self.bracket.convert_frame, frames)) if self.bracket else frames

    def convert_box(self, box: Box) -> Box:
        """Return the solver's display pixels that cover the file's `box`."""
        return self.coordinates.convert_box(box) if self.coordinates else box

    def restore_image(
        self, image: FloatArray, solved_region: Box, solved_scale: float, box: Box, scale: float
    ) -> FloatArray:
        """Convert a reconstruction to the file's `box` at `scale`, in the output's channels.

        `image` is `convert_box(box)`, on the grid of `solved_scale` that starts at `solved_region`. Its units
        are unchanged.
        """
        if self.coordinates is None:
            return self.restore_channels(image)
        size, region_corner = compute_output_size(box, scale), np.array(solved_region[:2])
        # The size is rounded, so the far edges are not exactly those of `box`.
        low = self.coordinates.convert_bounds(box)[0] + 0.5 - region_corner
        bounds = np.array([low, low + np.divide(size, scale * self.coordinates.pitch)]) * solved_scale
        image_corner = np.rint((self.convert_box(box)[:2] - region_corner) * solved_scale)
        return self.restore_channels(resample_lanczos(image, bounds - image_corner, size))

    def restore_frame_values(self, image: FloatArray) -> FloatArray:
        """Convert an image of one frame, with the values of its file, to the output's channels and units."""
        return self.restore_channels(self.bracket.response.linearize_values(image) if self.bracket else image)

    def restore_units(self, image: FloatArray) -> FloatArray:
        """Convert a solved image, (height, width, channels), to the output's units: a bracket to radiance."""
        return self.bracket.encoding.decode(image) if self.bracket else image

    def restore_channels(self, image: FloatArray) -> FloatArray:
        """Replace the colors of a mosaic whose pattern is unknown by their luminance."""
        if not self.gray_channel_count:
            return image
        return as_float32(np.repeat(image @ _MOSAIC_LUMINANCE_WEIGHTS[:, None], self.gray_channel_count, 2))

    def restore_frames(
        self, frames: Sequence[Frame], metadata: BurstMetadata
    ) -> tuple[list[Frame], BurstMetadata]:
        """Return solved frames and their metadata for storage, given the files' `metadata`.

        They keep their native samples and their fields, in the file's display. A mosaic is gray again, so
        that its pattern can be named later.
        """
        if self.sampling.mosaic:
            gray_frames = [
                replace(frame, pixels=np.repeat(frame.pixels, metadata.channels, 2), cfa_pattern=None)
                for frame in frames
            ]
            return gray_frames, metadata
        restored = map(self.coordinates.restore_frame, frames) if self.coordinates else frames
        return list(restored), self.sampling.convert_metadata(metadata)

    def restore_result(self, result: Result) -> Result:
        """Convert the metadata and the diagnostics of `result` from the solver's terms to the output's."""
        return self._restore_geometry(self.bracket.restore_result(result) if self.bracket else result)

    def _restore_geometry(self, result: Result) -> Result:
        """Convert the coverage, the motion and the halves' region of `result` to the file's coordinates."""
        if (coordinates := self.coordinates) is None:
            return result
        region, solved_region = result.region, coordinates.convert_box(result.region)
        to_solved = np.linalg.solve(
            coordinates.to_file @ make_translation(*solved_region[:2]), make_translation(*region[:2])
        )
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        coverage = cv2.warpAffine(
            result.coverage, to_solved[:2], region[2:], flags=flags, borderMode=cv2.BORDER_REPLICATE
        )
        pitch, mean_pitch = coordinates.pitch, float(coordinates.pitch.mean())
        frames = tuple(
            replace(
                frame,
                homography=coordinates.restore_homography(frame.homography),
                predicted=coordinates.restore_homography(frame.predicted),
                uncertainty=frame.uncertainty and frame.uncertainty * mean_pitch,
            )
            for frame in result.frames
        )
        halves, gyro = result.halves, result.gyro
        if gyro and gyro.gains is not None and gyro.drift is not None:
            residual = gyro.residual and gyro.residual * mean_pitch
            gyro = replace(gyro, residual=residual, gains=gyro.gains * pitch, drift=gyro.drift * pitch)
        return replace(
            result,
            coverage=as_float32(coverage),
            frames=frames,
            halves=halves and replace(halves, region=coordinates.restore_box(halves.region)),
            gyro=gyro,
        )
