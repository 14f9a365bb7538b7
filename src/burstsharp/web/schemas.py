"""Request body schemas.

No field is passed on as a file path. Options that accept paths on the command line, such as `--psf` and
`--mask`, take a number or the ID of an uploaded file here.
"""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt

AuxiliaryOption = Literal["mask", "dark", "flat", "gyro", "frame_times", "psf"]
ExportFormat = Literal["png", "tif", "jpg", "dng", "bayer.dng", "fits"]
BitDepth = Literal[8, 16, 32]
PsfShape = Literal["gaussian", "disk", "pixel"]
Point = tuple[float, float]

# The fields of `ResolveRequest` that are keywords of `super_resolve` as they are.
_ADJUSTMENT_OPTIONS = {"sharpness", "denoise"}
_DIRECT_OPTIONS = {"roi", "rectify", "aspect", "scale", "method", "motion", "merge", "keep"}


class _StrictModel(BaseModel):
    """Base schema that rejects unknown fields, infinities and NaN."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class CreateSessionRequest(_StrictModel):
    """Request for a new session.

    Attributes:
        source_type: Where the burst comes from: uploads, the INPUT of `burstsharp serve`, or the demo.
        directory_name: Name of the uploaded directory, or None if individual files are uploaded.
    """

    source_type: Literal["upload", "command-line", "demo"]
    directory_name: str | None = None


class PlanRequest(_StrictModel):
    """Frame selection options.

    Attributes:
        reference: Index of the reference frame, or None to select it automatically.
        frames: Frame range as (start, stop, step), or None for the default range.
        exclude: Indices of the frames to exclude.
    """

    reference: int | None = None
    frames: tuple[NonNegativeInt, NonNegativeInt, PositiveInt] | None = None
    exclude: list[int] = []

    def build_plan_options(self) -> dict[str, Any]:
        """Return the keyword arguments for `OpenedBurst.plan`."""
        frames = None if self.frames is None else range(*self.frames)
        return {"reference": self.reference, "frames": frames, "exclude": self.exclude}


class ResolveRequest(PlanRequest):
    """Reconstruction options. Those that are not listed here are as for `super_resolve`.

    Attributes:
        psf_shape: Shape of the parametric PSF. Ignored if `psf_size` is None.
        psf_size: Size of the PSF in input pixels, or None to estimate the PSF.
        auxiliary_file_ids: ID of the uploaded file for each file-valued option.
    """

    roi: tuple[int, int, int, int] | None = None
    rectify: tuple[Point, Point, Point, Point] | None = None
    aspect: Annotated[str, Field(max_length=64)] | None = None
    scale: float = 2.0
    method: str = "learned"
    motion: str = "auto"
    merge: str = "auto"
    sharpness: float = 1.0
    denoise: float = 1.0
    keep: int | None = None
    psf_shape: PsfShape = "gaussian"
    psf_size: float | None = None
    auxiliary_file_ids: dict[AuxiliaryOption, Annotated[str, Field(max_length=64)]] = {}

    def build_resolve_options(self) -> dict[str, Any]:
        """Return the keyword arguments for `OpenedBurst.resolve`, except the auxiliary files."""
        psf = "auto" if self.psf_size is None else f"{self.psf_shape}:{self.psf_size}"
        direct_options = self.model_dump(include=_DIRECT_OPTIONS | _ADJUSTMENT_OPTIONS)
        return self.build_plan_options() | direct_options | {"psf": psf}

    def has_same_solve(self, other: ResolveRequest) -> bool:
        """Return whether the two requests differ at most in `sharpness` and `denoise`."""
        return self.model_dump(exclude=_ADJUSTMENT_OPTIONS) == other.model_dump(exclude=_ADJUSTMENT_OPTIONS)


class ExportRequest(_StrictModel):
    """Request to write a result to a file.

    Attributes:
        settings: The reconstruction to export.
        format: Extension of the output file.
        keep_location: Whether to copy the GPS position into the output.
        bit_depth: Bits per sample, or None for the input's.
    """

    settings: ResolveRequest
    format: ExportFormat = "png"
    keep_location: bool = False
    bit_depth: BitDepth | None = None
