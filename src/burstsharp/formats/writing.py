"""Validation and writing of an output image, in the format that its suffix selects."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from importlib import import_module
from os import PathLike
from pathlib import Path

from burstsharp.arrays import Array
from burstsharp.develop.render import DisplayTransform
from burstsharp.develop.tags import Tags, copy_output_tags
from burstsharp.errors import InputError
from burstsharp.formats.atomic_files import check_writable, write_atomically
from burstsharp.formats.errors import FileError, import_extra
from burstsharp.formats.limits import check_output_size
from burstsharp.formats.naming import get_default_suffix
from burstsharp.formats.provenance import FITS_SOFTWARE_KEYWORD, SOFTWARE_NAME
from burstsharp.formats.samples import get_full_scale
from burstsharp.formats.uncertainty_maps import build_map_output, get_map_paths, render_maps
from burstsharp.formats.writers.output_image import OutputImage
from burstsharp.frames import BurstMetadata
from burstsharp.geometry import Box
from burstsharp.options import check_bit_depth

# Each value is the name of a module in `burstsharp.formats.writers`.
_FORMAT_BY_SUFFIX = {
    ".png": "png",
    ".tif": "tiff",
    ".tiff": "tiff",
    ".jpg": "jpeg",
    ".jpeg": "jpeg",
    ".dng": "dng",
    ".fits": "fits",
    ".fit": "fits",
}
_FLOAT_BIT_DEPTH = 32
# The values of `bit_depth` for the formats that cannot store all three.
_BIT_DEPTHS_BY_FORMAT = {"png": (8, 16), "jpeg": (8,), "dng": (16,)}
_MAX_JPEG_SIDE = 65500  # pixels; libjpeg's JPEG_MAX_DIMENSION
_MAX_DNG_PIXEL_BYTES = 2**32 - 2**20  # the range of 32-bit TIFF offsets, less 1 MiB for the tags
_DNG_SAMPLE_BYTES = 2  # uint16
_ICC_COLOR_SPACE_FIELD = slice(16, 20)  # bytes of an ICC profile's header


@dataclass(frozen=True, kw_only=True)
class SaveOptions:
    """The keywords of `Result.save` that decide what the file holds."""

    bayer: bool = False
    keep_location: bool = False
    bit_depth: int | None = None

    def __post_init__(self) -> None:
        check_bit_depth(self.bit_depth)

    def get_default_suffix(self, metadata: BurstMetadata) -> str:
        """Return the suffix of an image that the user did not name, for a burst with `metadata`."""
        is_float = self.bit_depth == _FLOAT_BIT_DEPTH and not self.bayer
        return ".tif" if is_float else get_default_suffix(metadata, self.bayer)

    def check_image(
        self,
        path: Path,
        metadata: BurstMetadata | None = None,
        size: tuple[int, int] | None = None,
        inputs: Iterable[Path] = (),
        force: bool = False,
    ) -> None:
        """Call `check_output_image` with these options."""
        check_output_image(
            path,
            inputs=inputs,
            force=force,
            metadata=metadata,
            size=size,
            bayer=self.bayer,
            bit_depth=self.bit_depth,
        )


def check_output_image(
    path: str | PathLike[str],
    *,
    inputs: Iterable[Path] = (),
    force: bool = False,
    metadata: BurstMetadata | None = None,
    size: tuple[int, int] | None = None,
    bayer: bool = False,
    bit_depth: int | None = None,
) -> None:
    """Raise, before the reconstruction, the `InputError` that `write_image` would raise after it.

    Args:
        path: The output file.
        inputs: Files that must not be replaced.
        force: Whether another existing file may be replaced.
        metadata: The burst's metadata. If None, the checks that need it are skipped.
        size: The output's (width, height) in pixels. If None, the size checks are skipped.
        bayer: Whether the output is to be a Bayer mosaic.
        bit_depth: The bits per sample, or None for the default.
    """
    check_bit_depth(bit_depth)
    format_name = _FORMAT_BY_SUFFIX.get(Path(path).suffix.lower())
    try:
        _check_format(format_name, metadata, size, bayer)
        if format_name and bit_depth:
            _check_format_depth(format_name, metadata, bit_depth)
    except FileError as error:
        raise InputError(f"{path}: {error}") from None
    check_writable(path, inputs=inputs, force=force)


def write_image(
    path: str | PathLike[str],
    image: Array,
    metadata: BurstMetadata,
    *,
    scale: float,
    region: Box,
    inputs: Iterable[Path] = (),
    force: bool = False,
    keep_location: bool = False,
    bayer: bool = False,
    bit_depth: int | None = None,
    display_transform: DisplayTransform | None = None,
    maps: Mapping[str, Array] | None = None,
) -> None:
    """Write `image` atomically to `path`, with the burst's tags, in the format that the suffix selects.

    Args:
        path: A .png, .tif, .jpg, .dng or .fits file.
        image: Fractions of full scale, (height, width) or (height, width, channels).
        metadata: The burst's metadata, which determines the sample type and the tags.
        scale: Output pixels per input pixel.
        region: The part of the reference frame that `image` shows, in input pixels.
        inputs: Files that must not be replaced.
        force: Whether another existing file may be replaced.
        keep_location: Whether to keep the GPS and observatory position tags.
        bayer: Whether to write a DNG as a Bayer mosaic.
        bit_depth: 8 or 16 for integers, or 32 for floats. Default: the input's, as far as the format allows.
        display_transform: The display transform, for a format that needs one. Default: fitted to `image`.
        maps: The `weights` and the `variance` of `image`, to write as extensions or as files beside it.

    Raises:
        InputError: If the format cannot store the image, or the file cannot be written.
    """
    inputs, size = tuple(inputs), (image.shape[1], image.shape[0])
    check_output_image(
        path, inputs=inputs, force=force, metadata=metadata, size=size, bayer=bayer, bit_depth=bit_depth
    )
    tags = _build_output_tags(metadata, scale, keep_location)
    output = OutputImage(
        image, replace(metadata, tags=tags), region, scale, bayer, display_transform, bit_depth
    )
    output = replace(output, maps=render_maps(output, maps or {}, path))
    outputs = {
        map_path: build_map_output(output, output.maps[name])
        for name, map_path in get_map_paths(path, output.maps).items()
    }
    for map_path in outputs:
        check_writable(map_path, inputs=inputs, force=force)
    for file_path, file_output in (outputs | {Path(path): output}).items():
        writer = import_module(f"burstsharp.formats.writers.{_FORMAT_BY_SUFFIX[file_path.suffix.lower()]}")
        with write_atomically(file_path, inputs=inputs, force=force) as temporary_path:
            writer.write(temporary_path, file_output)


def _build_output_tags(metadata: BurstMetadata, scale: float, keep_location: bool) -> Tags:
    """Return the burst's tags for an output: pixel size divided by `scale`, and with the FITS marker."""
    tags = copy_output_tags(metadata, keep_location)
    # A palette image with only gray entries may have an RGB profile, which is invalid in a gray image.
    if "icc" in tags and tags["icc"][_ICC_COLOR_SPACE_FIELD] != (b"RGB " if metadata.rgb else b"GRAY"):
        del tags["icc"]
    if "micrometres" in tags:
        tags["micrometres"] = tags["micrometres"][0] / scale, tags["micrometres"][1] / scale
    # Arrays are stored top row first, which a FITS file made from another format must state.
    tags["fits"] = {**tags.get("fits", {"ROWORDER": "TOP-DOWN"}), FITS_SOFTWARE_KEYWORD: SOFTWARE_NAME}
    return tags


def _check_format_depth(format_name: str, metadata: BurstMetadata | None, bit_depth: int) -> None:
    """Raise `FileError` if `format_name` cannot store the burst's values in `bit_depth` bits."""
    bit_depths = _BIT_DEPTHS_BY_FORMAT.get(format_name)
    if bit_depths and bit_depth not in bit_depths:
        raise FileError(
            f"a {format_name.upper()} has {' or '.join(map(str, bit_depths))} bits per sample; "
            f"write a .tif for --bit-depth {bit_depth}"
        )
    has_arbitrary_units = metadata is not None and get_full_scale(metadata.dtype) is None
    if format_name == "fits" and has_arbitrary_units and bit_depth != _FLOAT_BIT_DEPTH:
        raise FileError(
            f"--bit-depth {bit_depth} would lose the data's units, which FITS keeps; omit it, or write a .tif"
        )


def _check_format(
    format_name: str | None, metadata: BurstMetadata | None, size: tuple[int, int] | None, bayer: bool
) -> None:
    """Raise `FileError` if `format_name` is None or unavailable, or cannot store the described image."""
    if bayer and metadata and not (metadata.rgb and "camera_from_xyz" in metadata.tags):
        raise FileError("--bayer needs color RAW frames; omit it")
    if bayer and format_name != "dng":
        raise FileError("--bayer writes a DNG; name a .dng, or omit it")
    if format_name is None:
        raise FileError("the suffix names no output format; use .png, .tif, .jpg, .dng or .fits")
    if format_name == "fits":
        import_extra("astropy.io.fits", "fits")
    if metadata and format_name in ("png", "jpeg") and metadata.channels != 1 and not metadata.rgb:
        raise FileError(
            f"{format_name.upper()} cannot store {metadata.channels} separate channels; write a .tif"
        )
    if metadata and format_name == "dng" and "camera_from_xyz" not in metadata.tags:
        raise FileError("a DNG can only be made from camera RAW frames; write a .tif or .png")
    if size:
        channel_count = metadata.channels if metadata else 1
        check_output_size(size, channel_count)
        if format_name == "jpeg" and max(size) > _MAX_JPEG_SIDE:
            raise FileError(f"a JPEG's sides cannot exceed {_MAX_JPEG_SIDE} pixels; write a .tif or .png")
        pixel_bytes = size[0] * size[1] * channel_count * _DNG_SAMPLE_BYTES
        if format_name == "dng" and pixel_bytes > _MAX_DNG_PIXEL_BYTES:
            raise FileError("a DNG cannot exceed 4 GB; lower --scale or write a .tif")
