"""The result of a run: the image, its estimated parameters and the per-frame diagnostics."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from burstsharp import options
from burstsharp.arrays import Array, FloatArray
from burstsharp.errors import InputError
from burstsharp.findings import Finding
from burstsharp.frames import BurstMetadata
from burstsharp.geometry import Box
from burstsharp.imaging.adjustment import Adjustment, ImageLayers
from burstsharp.parallel import use_thread_pool

Verdict = Literal["detail", "denoised", "single-frame"]
LimitingFactor = Literal["compression", "noise", "blur", "no-motion", "scene-motion", "none"]


@dataclass(frozen=True, eq=False)
class HalfImages:
    """Linear estimates of one patch from two disjoint halves of the frames. Their difference is error."""

    region: Box
    """The patch, in the reference's display pixels."""
    first: FloatArray
    second: FloatArray
    """Luma in the input's units, (height, width), at 2 to 4 times the size of `region`."""


@dataclass(frozen=True, eq=False)
class FrameFate:
    """Diagnostics of one input frame: whether it was merged, and its fitted motion and photometry."""

    name: str
    number: int
    """The frame index, as `reference` and `frames` count. Both fields of an interlaced frame share it."""
    used: bool
    reason: str
    """Why the frame was rejected or down-weighted; empty if it was neither."""
    homography: Array | None = None
    """3x3, from the frame's display pixels to the reference's. None if the frame was never registered."""
    gain: float = 1.0
    offset: float = 0.0
    """The photometric model is frame = gain * reference + offset, in units of full scale."""
    weight: float = 0.0
    """The mean robust weight of the frame's samples, from 0 to 1."""
    phase: tuple[float, float] | None = None
    """The sub-pixel (x, y) shift of the frame's center from the reference's grid, each in [0, 1)."""
    local_motion: bool = False
    """Whether a displacement field was fitted in addition to the homography."""
    uncertainty: float | None = None
    """The homography's standard deviation in reference pixels, as an RMS over the region."""
    predicted: Array | None = None
    """The 3x3 homography that the fitted gyroscope log predicts."""
    divergence: float | None = None
    """With `keep`: M3Cam's Kullback-Leibler divergence between the reference and the frame, in nats."""
    time: float | None = None
    """In seconds: from a video's first frame, or a still's by the camera's clock."""
    picture_type: str | None = None
    """I, P or B for a frame of inter-coded video."""
    quantizer: float | None = None
    """The codec's mean quantizer step in 8-bit levels. H.264's QP is 4 + 6 log2(quantizer)."""


@dataclass(frozen=True, eq=False)
class AlignedFrame:
    """A frame of the merge, registered to the reference."""

    name: str
    number: int
    """The frame index."""
    field: int
    """1 for the later of an interlaced frame's two fields, and otherwise 0."""
    render: Callable[[], FloatArray]
    """Resamples it onto the pixels of `Result.before`, (height, width, channels), at its own exposure."""


@dataclass(frozen=True, eq=False)
class GyroReport:
    """Diagnostics of the fit of a gyroscope log. The numeric fields are None if the log was not used."""

    used: bool
    reason: str
    """Why the log was ignored; empty if it was used."""
    residual: float | None = None
    """The RMS distance, in pixels, between the motion that the log predicts and the registered motion."""
    clock_offset: float | None = None
    """The log's clock minus the frames' clock, in seconds."""
    gains: Array | None = None
    """(3, 2): the (x, y) shift, in pixels per radian, for a rotation about each axis of the log."""
    drift: Array | None = None
    """The remaining (x, y) velocity, in pixels per second: gyroscope bias or steady camera translation."""


@dataclass(frozen=True, eq=False)
class Result:
    """A reconstructed image, with the estimated parameters and diagnostics of the run that produced it."""

    image: FloatArray
    """(height, width) or (height, width, channels). Integer input gives fractions of full scale, float
    input keeps its units, and RAW input gives linear camera RGB."""
    before: FloatArray
    """The same region of the reference frame, at input resolution, in the same units and the same view."""
    coverage: FloatArray
    """The effective number of frames that contribute to each pixel of `before`."""
    method: str
    scale: float
    reference: int
    """The index of the reference frame."""
    region: Box
    """The reconstructed region of the reference, in its display pixels. It bounds `rectify`'s corners."""
    psf_sigma: float
    """The standard deviation of the PSF, in input pixels."""
    noise_sigma: float
    """The standard deviation of one frame's noise, as a fraction of full scale."""
    prior: dict[str, float]
    """The Huber prior's `strength` and `threshold`; empty for a method without one."""
    verdict: Verdict
    """Whether the merge added resolution, only reduced noise, or had a single usable frame."""
    advice: str
    """A one-line recommendation that explains the verdict."""
    resolution_gain: float
    """The highest frequency that two independent halves of the frames reproduce, over that of one frame."""
    effective_frame_count: float
    """The mean of `coverage`."""
    limited_by: LimitingFactor
    """What keeps `resolution_gain` from being higher; `none` if only the scale, frame count or pixel size."""
    notes: tuple[str, ...]
    """The automatic choices, such as the frame range of a long video."""
    warnings: tuple[str, ...]
    """One line for each file that could not be used."""
    frames: tuple[FrameFate, ...]
    settings: dict[str, Any]
    """The JSON-serializable keyword arguments of `super_resolve` that reproduce this run."""
    inputs: tuple[Path, ...]
    """The input files, which `save` never replaces."""
    metadata: BurstMetadata
    """The burst's metadata, which `save` carries over to the output."""
    seconds: float
    """The elapsed time of reading and reconstruction."""
    gyro: GyroReport | None = None
    """None if no gyroscope log was given."""
    halves: HalfImages | None = None
    """A patch on which `resolution_gain` was measured. None if the frames have no two halves with weight."""
    findings: tuple[Finding, ...] = ()
    """The degradations that were found in the frames and modeled, such as defocus or interlacing."""
    aligned_frames: tuple[AlignedFrame, ...] = ()
    """Empty unless `extras` named `aligned`."""
    layers: ImageLayers | None = None
    """What `render` reads. None if `renderable` was False."""
    weights: FloatArray | None = None
    """With `save_weights`: the frames' worth of samples in each pixel of `image`, (height, width). Drizzle
    gives a mosaic one plane for each color."""
    variance: FloatArray | None = None
    """With `save_variance`: the variance that the frames' noise gives each value of `image`."""
    best_view_index: int | None = None
    """For a region of a video, the index of the frame that shows it best. Otherwise None."""

    def render(self, *, sharpness: float | None = None, denoise: float | None = None) -> Result:
        """Return the result of the same run with these values. None keeps this result's value.

        Nothing is registered or solved again.

        Raises:
            InputError: A value is out of range, or the run was not `renderable`.
        """
        image = self.render_region(None, sharpness=sharpness, denoise=denoise)
        settings = self._adjustment.override_strengths(sharpness, denoise).update_settings(self.settings)
        settings.pop("save_variance", None)  # the variance is that of the solved image only
        return replace(self, image=image, settings=settings, variance=None)

    def render_region(
        self, box: str | Sequence[int] | None, *, sharpness: float | None = None, denoise: float | None = None
    ) -> FloatArray:
        """Return (x, y, width, height) of the image of `render`, in the pixels of `image`; None is all of it.

        The time is proportional to the area of `box`.
        """
        if self.layers is None:
            raise InputError("this result cannot be rendered again; run with renderable=True")
        adjustment = self._adjustment.override_strengths(sharpness, denoise)
        crop = None if box is None else options.parse_roi(box, self.layers.box[2:], "the result")
        with use_thread_pool(None):
            return squeeze_single_channel(self.layers.render(adjustment, crop))

    @property
    def _adjustment(self) -> Adjustment:
        """The values with which `image` was rendered."""
        return Adjustment().override_strengths(self.settings.get("sharpness"), self.settings.get("denoise"))

    def save(
        self,
        path: str | PathLike[str],
        *,
        force: bool = False,
        keep_location: bool = False,
        bayer: bool = False,
        bit_depth: int | None = None,
    ) -> None:
        """Write the image atomically, with the input's metadata.

        `weights` and `variance` become extensions of a FITS file, or else NAME-weights.tif and
        NAME-variance.tif.

        Args:
            path: The output file. Its suffix selects the format: .png, .tif, .jpg, .dng or .fits.
            force: Replace an existing file, unless it is an input.
            keep_location: Copy the GPS position to the output.
            bayer: Write a DNG as a Bayer mosaic.
            bit_depth: 8 or 16 for integers, or 32 for floats. By default the input's depth.

        Raises:
            InputError: The file cannot be written or replaced, or its format cannot hold the image.
        """
        from burstsharp.formats import write_image

        maps = {"weights": self.weights, "variance": self.variance}
        with use_thread_pool(None):
            write_image(
                Path(path),
                self.image,
                self.metadata,
                scale=self.scale,
                region=self.region,
                inputs=self.inputs,
                force=force,
                keep_location=keep_location,
                bayer=bayer,
                bit_depth=bit_depth,
                maps={name: values for name, values in maps.items() if values is not None},
            )


def squeeze_single_channel(image: FloatArray) -> FloatArray:
    """Return (height, width) for an image of shape (height, width, 1), and any other image as it is."""
    return image[..., 0] if image.shape[2] == 1 else image
