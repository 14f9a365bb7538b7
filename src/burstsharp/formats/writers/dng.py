"""The writer of linear and Bayer DNG: camera RGB at the input's exposure, without white balance.

Lens shading is corrected. The samples are uncompressed 16-bit integers, the only form that LibRaw, darktable
and RawTherapee all open.
"""

from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL.ExifTags import Base

from burstsharp.arrays import Array
from burstsharp.formats.writers.output_image import OutputImage
from burstsharp.formats.writers.tiff_exif import write_tiff

# Values from the DNG specification: a PhotometricInterpretation, an EXIF LightSource and a TIFF/EP tag code.
_LINEAR_RAW = 34892
_D65_ILLUMINANT = 21
_CFA_PATTERN_TAG = 33422
_RGGB_PATTERN = 0, 1, 1, 2
_WHITE_LEVEL = 65535
# Chosen: five decimals, one more than cameras' color matrices usually have.
_RATIONAL_DENOMINATOR = 100_000


def _sample_rggb_mosaic(pixels: Array) -> Array:
    """Sample (height, width, 3) RGB pixels through an RGGB filter, giving (height, width, 1)."""
    mosaic = np.empty_like(pixels[..., :1])
    for (row, column), color in zip(np.ndindex(2, 2), _RGGB_PATTERN, strict=True):
        mosaic[row::2, column::2, 0] = pixels[row::2, column::2, color]
    return mosaic


def _encode_rationals(values: Array) -> list[int]:
    """Encode `values` as the flat list of numerators and denominators that tifffile expects."""
    return [
        term
        for value in values.ravel()
        for term in (round(value * _RATIONAL_DENOMINATOR), _RATIONAL_DENOMINATOR)
    ]


def _build_dng_tags(output: OutputImage, camera_name: str, plane_count: int) -> list[Any]:
    """Build the DNG's version, level, color and CFA tags, in the format of tifffile's `extratags`."""
    tags: list[tuple[int, Any, int, Any]] = [
        (Base.Orientation, "H", 1, 1),
        (Base.DNGVersion, "B", 4, (1, 4, 0, 0)),
        (Base.DNGBackwardVersion, "B", 4, (1, 2, 0, 0)),
        (Base.UniqueCameraModel, "s", 0, camera_name.encode("ascii", "replace")),
        (Base.BlackLevel, "H", plane_count, (0,) * plane_count),
        (Base.WhiteLevel, "H", plane_count, (_WHITE_LEVEL,) * plane_count),
    ]
    if output.metadata.channels == 3:
        tags += [
            (Base.ColorMatrix1, "2i", 9, _encode_rationals(output.tags["camera_from_xyz"])),
            (Base.CalibrationIlluminant1, "H", 1, _D65_ILLUMINANT),
            (Base.AsShotNeutral, "2I", 3, _encode_rationals(1 / np.array(output.metadata.white_balance))),
        ]
    if output.bayer:
        tags += [(Base.CFARepeatPatternDim, "H", 2, (2, 2)), (_CFA_PATTERN_TAG, "B", 4, _RGGB_PATTERN)]
    # The color tags of a DNG input replace the derived ones.
    tags_by_code = {
        int(tag[0]): (int(tag[0]), *tag[1:], True) for tag in (*tags, *output.tags.get("dng", ()))
    }
    return list(tags_by_code.values())


def write(path: Path, output: OutputImage) -> None:
    """Write `output` to `path` as a linear DNG or, if `output.bayer`, as an RGGB mosaic DNG."""
    channel_count = output.metadata.channels
    plane_count = 1 if output.bayer else channel_count
    exif = output.tags.get("exif", {})
    camera_tags: dict[int, Any] = {Base.Make: "Unknown", Base.Model: "Camera"}
    camera_tags |= exif.get("main", {})
    camera_name = f"{camera_tags[Base.Make]} {camera_tags[Base.Model]}".replace("\0", "")
    write_tiff(
        path,
        None,
        exif | {"main": camera_tags},
        _build_dng_tags(output, camera_name, plane_count),
        shape=output.image.shape[: 3 if plane_count == 3 else 2],
        dtype=np.uint16,
        photometric="cfa" if output.bayer else _LINEAR_RAW if channel_count == 3 else "minisblack",
        planarconfig="contig" if plane_count == 3 else None,
        subfiletype=0,
        metadata=None,
        bigtiff=False,
    )
    with tifffile.TiffFile(path, mode="r+") as tiff:
        page = tiff.pages.first
        if channel_count == 1:  # tifffile accepts LinearRaw only with three samples per pixel.
            page.tags["PhotometricInterpretation"].overwrite(_LINEAR_RAW)
        tiff.filehandle.seek(page.dataoffsets[0])
        for strip in output.iter_count_strips("<u2"):
            tiff.filehandle.write((_sample_rggb_mosaic(strip) if output.bayer else strip).tobytes())
