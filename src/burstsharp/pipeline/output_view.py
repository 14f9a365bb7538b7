"""The view that an output shows, a region or a rectified quadrilateral, and the layers of its image."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import cv2
import numpy as np

from burstsharp.arrays import Array, FloatArray
from burstsharp.errors import InputError
from burstsharp.estimation.model import BurstModel
from burstsharp.estimation.rectified_tile import compute_jacobians, transform_blur_geometry
from burstsharp.frames import BurstMetadata
from burstsharp.geometry import Box, make_translation, transform_points
from burstsharp.imaging.adjustment import ImageLayers
from burstsharp.imaging.blur import Blur
from burstsharp.imaging.psf import BlurGeometry, compute_grid_taps
from burstsharp.pipeline.aligned_frames import list_aligned_frames
from burstsharp.pipeline.config import RunConfig
from burstsharp.pipeline.frame_conversion import FrameConversion
from burstsharp.pipeline.frame_loader import FrameLoader
from burstsharp.pipeline.rectification import Rectification
from burstsharp.pipeline.tile_outputs import Reconstruction
from burstsharp.pipeline.tiling import compute_output_size
from burstsharp.result import AlignedFrame, Result


def get_tracked_roi(config: RunConfig, roi: str | Sequence[int] | None) -> str | Sequence[int] | None:
    """Return `roi`, or the one that `rectify` implies. Raise InputError if both are given."""
    if config.quadrilateral is None:
        return roi
    if roi is not None:
        raise InputError("--rectify already selects the region; omit one of them", option="roi", value=roi)
    return config.quadrilateral.bounding_box


@contextmanager
def rename_roi_errors(config: RunConfig) -> Iterator[None]:
    """Attribute an error about the implied `roi` to `rectify`, which the user gave."""
    try:
        yield
    except InputError as error:
        if config.quadrilateral is None or error.option != "roi":
            raise
        raise InputError(
            error.detail, option="rectify", value=config.quadrilateral.format_corners()
        ) from None


def get_residual_extras(config: RunConfig, is_required: bool) -> set[str]:
    """Return the extras that `denoise` under 1 needs, or none unless `is_required`."""
    return {"residual"} if is_required and config.method.deconvolves else set()


@dataclass(frozen=True, eq=False)
class OutputView:
    """The geometry of an output, in the display pixels of the reference's file."""

    region: Box
    config: RunConfig
    rectification: Rectification | None

    @classmethod
    def from_config(cls, config: RunConfig, region: Box, frame_size: tuple[int, int]) -> OutputView:
        """Return the view of `region`, or of the quadrilateral in it, in frames of `frame_size`."""
        if config.quadrilateral is None:
            return cls(region, config, None)
        return cls(region, config, config.quadrilateral.build_rectification(frame_size, config.scale))

    @property
    def size(self) -> tuple[int, int]:
        """The output's (width, height)."""
        return (
            self.rectification.size
            if self.rectification
            else compute_output_size(self.region, self.config.scale)
        )

    def get_solved_rectification(self, conversion: FrameConversion) -> Rectification | None:
        """Return `rectification` with its corners in the solver's display positions."""
        if self.rectification is None:
            return None
        corners = transform_points(np.linalg.inv(_get_to_file(conversion)), self.rectification.corners)
        return replace(self.rectification, corners=corners)

    def build_blur(
        self, model: BurstModel, conversion: FrameConversion, channel_count: int
    ) -> tuple[Blur, float]:
        """Return the PSF at the view's center, on its pixels, and its pixels per input pixel there.

        In-camera sharpening is left out, so that a lower `sharpness` always softens.
        """
        jacobian = self.config.scale * np.eye(2)
        if self.rectification:
            jacobian = compute_jacobians(
                self.rectification.from_reference, self.rectification.corners.mean(0)
            )
        jacobian = jacobian @ _get_to_file(conversion)[:2, :2]
        pixel_scale = float(np.sqrt(np.linalg.det(jacobian)))
        geometry = BlurGeometry(model.metadata.pixel_size)
        if not np.allclose(jacobian, pixel_scale * np.eye(2)):
            geometry = transform_blur_geometry(geometry, jacobian / pixel_scale)
        taps = compute_grid_taps(replace(model.psf, sharpening_amount=0.0), geometry, pixel_scale)
        return Blur.from_kernels([taps] * channel_count), pixel_scale

    def build_layers(
        self,
        model: BurstModel,
        reconstruction: Reconstruction,
        conversion: FrameConversion,
        solved_scale: float,
    ) -> ImageLayers:
        """Convert the images of `reconstruction`, which has `solved_scale`, to this view's layers."""

        def restore_image(image: Array) -> FloatArray:
            if self.rectification:
                return conversion.restore_channels(image)
            return conversion.restore_image(image, model.region, solved_scale, self.region, self.config.scale)

        image, residual = restore_image(reconstruction.image), reconstruction.residual
        blur, scale = self.build_blur(model, conversion, image.shape[2])
        return ImageLayers(
            image=image,
            residual=None if residual is None else restore_image(residual).astype(np.float16, copy=False),
            blur=blur,
            is_deconvolved=self.config.method.deconvolves,
            noise=model.noise,
            intensity_scale=model.intensity_scale,
            scale=scale,
            restore_units=conversion.restore_units,
        )

    def list_aligned_frames(
        self, model: BurstModel, reconstruction: Reconstruction, loader: FrameLoader
    ) -> tuple[AlignedFrame, ...]:
        """List the model's frames, aligned to this view at scale 1."""
        conversion = loader.conversion
        if conversion.bracket:  # its solved reference holds samples of the other frames
            frames = (replace(each, frame=loader.read_own_exposure(each.frame)) for each in model.frames)
            model = replace(model, frames=tuple(frames))
        to_file, size = make_translation(*self.region[:2]), self.region[2:]
        if self.rectification:
            unscaled = self.rectification.resize(1 / self.config.scale)
            to_file, size = np.linalg.inv(unscaled.from_reference), unscaled.size
        to_reference = np.linalg.solve(_get_to_file(conversion), to_file)
        return list_aligned_frames(
            model, reconstruction.field_patches, to_reference, size, conversion.restore_frame_values
        )

    def convert_metadata(self, metadata: BurstMetadata) -> BurstMetadata:
        """Convert the metadata of an output in the reference's view to this one."""
        return self.rectification.convert_metadata(metadata, self.region) if self.rectification else metadata

    def rectify_diagnostics(self, result: Result) -> Result:
        """Convert `before`, `coverage` and `metadata` of `result` from the region's view to this one."""
        if self.rectification is None:
            return result
        unscaled, (width, height) = self.rectification.resize(1 / self.config.scale), self.size
        before = unscaled.warp_image(np.atleast_3d(result.before), self.region, cv2.INTER_LANCZOS4)
        coverage = unscaled.warp_image(result.coverage[..., None], self.region, cv2.INTER_LINEAR)[..., 0]
        notes = result.notes
        if self.config.quadrilateral and self.config.quadrilateral.aspect is None:
            notes += (f"Estimated an aspect ratio of {width / height:.3g}; --aspect gives the true one.",)
        return replace(
            result,
            before=before.reshape(*coverage.shape, *result.before.shape[2:]),
            coverage=coverage,
            effective_frame_count=float(coverage.mean()),
            metadata=self.convert_metadata(result.metadata),
            notes=notes,
        )


def _get_to_file(conversion: FrameConversion) -> Array:
    """Return the 3x3 map from the solver's display positions to the file's."""
    return conversion.coordinates.to_file if conversion.coordinates else np.eye(3)
