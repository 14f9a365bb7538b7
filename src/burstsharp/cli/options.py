"""Annotated parameter types for the options that several commands share."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import CoercionError, Parameter, Token

from burstsharp.methods.registry import METHODS


def _parse_integer(_type: object, tokens: Sequence[Token]) -> int:
    """Convert the option's token to an int, rejecting a fraction, which cyclopts would round."""
    if not tokens[0].value.removeprefix("-").isdecimal():
        raise CoercionError(msg=f"{tokens[0].value} is not a whole number.", token=tokens[0], target_type=int)
    return int(tokens[0].value)


INTEGER_PARAMETER = Parameter(metavar="N", converter=_parse_integer)
Force = Annotated[
    bool, Parameter(help="Replace earlier output. An input is never replaced.", show_default=False)
]
Quiet = Annotated[bool, Parameter(alias="-q", help="Print only warnings and errors.", show_default=False)]
Verbose = Annotated[
    bool, Parameter(help="Log each stage and its duration to standard error.", show_default=False)
]


def _define_option(metavar: str, help_text: str) -> Parameter:
    """Return the cyclopts settings of an option with this value placeholder and help text."""
    return Parameter(metavar=metavar, help=help_text)


Scale = Annotated[
    float, _define_option("NUMBER", "The magnification of the width and the height, from 1 to 8.")
]
Method = Annotated[
    str,
    _define_option("NAME", f"One of {', '.join(METHODS)}."),
]
Model = Annotated[
    tuple[Path, ...],
    _define_option(
        "FILE", "Weights from 'burstsharp export', or a shipped network's name. For m3cam it may be repeated."
    ),
    Parameter(show_default=False),
]
Reference = Annotated[
    int | None,
    INTEGER_PARAMETER,
    _define_option("N", "Index of the reference frame, from 0. By default chosen automatically."),
]
Frames = Annotated[
    str | None,
    _define_option(
        "A:B[:STEP]",
        "The frames to use, B excluded, or times in a video such as 1:02.5-1:03.5.",
    ),
]
Exclude = Annotated[str | None, _define_option("N,N,A:B", "Indices or ranges of the frames to exclude.")]
Keep = Annotated[
    str | None,
    _define_option(
        "N",
        "Merge only N frames, chosen for sharpness and distinct sub-pixel phases. A share such as 20% stacks "
        "the sharpest frames for each part of the image (lucky imaging).",
    ),
]
Pixfrac = Annotated[
    float | None, _define_option("NUMBER", "For drizzle, a drop's side in pixels, up to 1. By default 1.")
]
SaveWeights = Annotated[
    bool, Parameter(help="Also write the weights: a FITS extension, or NAME-weights.tif.", show_default=False)
]
SaveVariance = Annotated[
    bool,
    Parameter(
        help="For drizzle, the variance too: a FITS extension, or NAME-variance.tif.", show_default=False
    ),
]
Roi = Annotated[
    str | None,
    _define_option("X,Y,W,H", "Resolve only this region of the reference, tracked through the frames."),
]
Rectify = Annotated[
    str | None,
    _define_option(
        "X1,Y1,...,X4,Y4",
        "Show a flat subject square-on: its four corners in the reference, in order from its top left. It is "
        "tracked like --roi.",
    ),
]
Aspect = Annotated[
    str | None,
    _define_option("W:H", "The rectified subject's true proportions, such as 520:110. By default estimated."),
]
Sharpness = Annotated[
    float, _define_option("NUMBER", "From 0, which leaves the frames' blur, to 4. Over 1 sharpens more.")
]
Denoise = Annotated[
    float,
    _define_option(
        "NUMBER", "From 0, which keeps the noise that the merge leaves, to 4. Over 1 smooths more."
    ),
]
BitDepth = Annotated[
    int | None,
    INTEGER_PARAMETER,
    _define_option(
        "8|16|32", "The image's bits per sample; 32 is float TIFF or FITS. By default the input's."
    ),
]
Psf = Annotated[
    str,
    _define_option(
        "PSF",
        "The blur, in input pixels: auto, a family (gaussian, disk or line), a Gaussian's sigma (0.45), "
        "a radius (disk:1.4), a length and an angle (line:5,30), or a file.",
    ),
]
Motion = Annotated[str, _define_option("MODEL", "auto, shift, affine, homography or local.")]
Merge = Annotated[
    str,
    _define_option(
        "MODE",
        "auto outvotes the reference only where it is damaged; reference never does; consensus also removes "
        "passers-by and clouds.",
    ),
]
Interlace = Annotated[
    str,
    _define_option("MODE", "auto tests for interlacing; off forbids it; tff or bff gives the field order."),
]
NativeScale = Annotated[
    str, _define_option("RATIO", "How many times the frames were enlarged on export; or auto or off.")
]
Cfa = Annotated[
    str, _define_option("PATTERN", "The Bayer pattern of gray frames, such as RGGB; or auto or off.")
]
SensorDefects = Annotated[
    str, _define_option("MODE", "Correct hot pixels, line offsets and fixed-pattern noise: auto, on or off.")
]
PsfVariation = Annotated[str, _define_option("MODE", "Let the PSF vary over a large image: auto, on or off.")]
ToneMap = Annotated[
    str, _define_option("MODE", "Merge an exposure bracket to its whole range: auto, on or off.")
]
Mask = Annotated[
    Path | None,
    _define_option(
        "PATH",
        "An image of the frame's size: white at pixels to ignore, black elsewhere. Or a directory with one "
        "for each frame.",
    ),
]
Dark = Annotated[Path | None, _define_option("FILE", "A dark frame to subtract.")]
Flat = Annotated[Path | None, _define_option("FILE", "A flat field to divide by.")]
Device = Annotated[str, _define_option("NAME", "cpu, or cuda to solve on a GPU.")]
Bayer = Annotated[bool, Parameter(help="Write the DNG as a Bayer mosaic.", show_default=False)]
KeepLocation = Annotated[bool, Parameter(help="Copy the GPS position to the output.", show_default=False)]
Inputs = Annotated[
    str, Parameter(name="INPUT", help="A directory of frames, frame files, a video, or a multi-page file.")
]
FrameTimes = Annotated[
    Path | None,
    _define_option("FILE", "The start of each exposure, as frame,t. By default from the video or from EXIF."),
]
Threads = Annotated[
    int | None, INTEGER_PARAMETER, _define_option("N", "The thread count. By default one per core.")
]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class SharedSettings:
    """The keywords of `super_resolve` that both the default command and `batch` take as options."""

    scale: Scale = 2.0
    method: Method = "learned"
    model: Model = ()
    reference: Reference = None
    frames: Frames = None
    exclude: Exclude = None
    keep: Keep = None
    pixfrac: Pixfrac = None
    roi: Roi = None
    rectify: Rectify = None
    aspect: Aspect = None
    sharpness: Sharpness = 1.0
    denoise: Denoise = 1.0
    psf: Psf = "auto"
    motion: Motion = "auto"
    merge: Merge = "auto"
    interlace: Interlace = "auto"
    native_scale: NativeScale = "auto"
    cfa: Cfa = "auto"
    sensor_defects: SensorDefects = "auto"
    psf_variation: PsfVariation = "auto"
    tone_map: ToneMap = "auto"
    mask: Mask = None
    dark: Dark = None
    flat: Flat = None
    save_weights: SaveWeights = False
    save_variance: SaveVariance = False
    device: Device = "cpu"


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class SharedSaveOptions:
    """The keywords of `Result.save` that both the default command and `batch` take as options."""

    bit_depth: BitDepth = None
    bayer: Bayer = False
    keep_location: KeepLocation = False


DEFAULT_SETTINGS, DEFAULT_SAVE_OPTIONS = SharedSettings(), SharedSaveOptions()
