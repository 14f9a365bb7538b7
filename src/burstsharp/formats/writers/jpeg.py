"""JPEG output, at a quality and chroma resolution that preserve the recovered detail."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

from burstsharp.develop.tags import MICROMETERS_PER_INCH
from burstsharp.formats.provenance import SOFTWARE_NAME
from burstsharp.formats.writers.output_image import OutputImage

_QUALITY = 95  # chosen, on libjpeg's scale from 0 to 100
_DPI_LIMIT = 2**16 - 1  # JFIF stores the density in 16 bits


def write(path: Path, output: OutputImage) -> None:
    """Write `output` as an 8-bit JPEG of display values, without chroma subsampling."""
    pixels = output.render_for_display(np.uint8)
    exif, dpi = output.encode_exif(), output.compute_resolution(MICROMETERS_PER_INCH)
    # When Pillow writes to a file itself, it does not report a short write of the last block.
    encoded = io.BytesIO()
    Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(
        encoded,
        "JPEG",
        quality=_QUALITY,
        subsampling="4:4:4",
        comment=SOFTWARE_NAME,
        icc_profile=output.tags.get("icc"),
        exif=b"Exif\0\0" + exif if exif else b"",
        dpi=dpi if dpi and max(dpi) < _DPI_LIMIT else (0, 0),
    )
    path.write_bytes(encoded.getbuffer())
