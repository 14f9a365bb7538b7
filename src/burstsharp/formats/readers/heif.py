"""HEIC and HEIF, through pillow-heif.

The library always applies the container's rotation, which the EXIF Orientation tag repeats. Headers and
frames are transformed back by that tag, so that they describe the stored pixels as other formats' do.
"""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from PIL.ExifTags import Base

from burstsharp.formats.errors import import_extra
from burstsharp.formats.exif import parse_capture_time, parse_exif_block
from burstsharp.formats.orientation import Orientation
from burstsharp.formats.profiles import build_color_tags
from burstsharp.formats.samples import build_frame
from burstsharp.formats.stills import StillHeader
from burstsharp.frames import BurstMetadata, Frame

# Code points of ITU-T H.273.
_UNSPECIFIED = 2
_IDENTITY_MATRIX = 0
_CHROMA_STEPS = {420: (2, 2), 422: (2, 1)}


def _open_file(path: Path) -> Any:
    """Open a HEIF file so that samples keep their stored bit depth."""
    return import_extra("pillow_heif", "heic").open_heif(path, convert_hdr_to_8bit=False, hdr_to_16bit=False)


def _decode_image(path: Path, image_index: int, to_stored: Orientation) -> Frame:
    """Decode one image of a file, and transform it from upright to its stored orientation."""
    image = _open_file(path)[image_index]
    samples = to_stored.transform_array(np.array(image))
    return build_frame(samples, white_level=2 ** image.info["bit_depth"] - 1, has_alpha=image.has_alpha)


def _read_orientation(exif_bytes: bytes | None) -> Orientation:
    """Return the transform of the EXIF Orientation tag, or the identity if the block is absent or damaged."""
    exif = Image.Exif()
    try:
        exif.load(exif_bytes or b"")
        return Orientation.from_exif(exif.get(Base.Orientation))
    except Exception:  # Damaged metadata does not affect the pixels.
        return Orientation()


def _build_header(path: Path, image_index: int, image: Any) -> StillHeader:
    """Build the header of one pillow-heif image, without decoding it."""
    info, is_rgb = image.info, image.mode.startswith("RGB")
    nclx = info.get("nclx_profile") or {}
    primaries = nclx.get("color_primaries", _UNSPECIFIED)
    tags = build_color_tags(primaries, nclx.get("transfer_characteristics", _UNSPECIFIED), is_rgb)
    tags["exif"] = parse_exif_block(info.get("exif"))
    if info.get("icc_profile") and "hdr" not in tags:
        tags["icc"] = info["icc_profile"]
    upright_metadata = BurstMetadata(
        image.size,
        3 if is_rgb else 1,
        np.dtype(np.uint8 if info["bit_depth"] == 8 else np.uint16),
        rgb=is_rgb,
        chroma_step=_CHROMA_STEPS.get(info.get("chroma"), (1, 1)),
        compressed=nclx.get("matrix_coefficients") != _IDENTITY_MATRIX,  # Only lossless files code RGB.
        tags=tags,
    )
    orientation = _read_orientation(info.get("exif"))
    to_stored = orientation.invert()
    load = partial(_decode_image, path, image_index, to_stored)
    return StillHeader(
        to_stored.transform_metadata(upright_metadata), load, orientation, parse_capture_time(tags["exif"])
    )


def read_image_headers(path: Path) -> list[StillHeader]:
    """Read the headers of the primary image and of all others that have its size and color mode."""
    file = _open_file(path)
    return [
        _build_header(path, image_index, image)
        for image_index, image in enumerate(file)
        if (image.size, image.mode) == (file.size, file.mode)
    ]
