"""TIFF output, in the OME or ImageJ dialect if the input used one."""

from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from burstsharp.arrays import Array
from burstsharp.develop.render import render_radiance
from burstsharp.develop.tags import MICROMETERS_PER_INCH
from burstsharp.formats.exif import build_color_space_tags
from burstsharp.formats.profiles import build_hdr_profile, build_linear_profile
from burstsharp.formats.writers.output_image import DEFAULT_DPI, OutputImage
from burstsharp.formats.writers.tiff_exif import write_tiff

_MAX_CLASSIC_TIFF_PIXEL_BYTES = 2**32 - 2**28  # the range of 32-bit offsets, less 256 MiB for the tags
_IMAGEJ_GRAY_DTYPES = "uint8", "uint16", "float32"
_IMAGEJ_RGB_DTYPES = ("uint8",)


def write(path: Path, output: OutputImage) -> None:
    """Write `output` as an uncompressed TIFF."""
    metadata, tags = output.metadata, output.tags
    pixels = _render_pixels(output)
    if metadata.rgb:
        axes = "YXS"
    elif metadata.channels == 1:
        axes, pixels = "YX", pixels[..., 0]
    else:
        axes, pixels = "CYX", np.moveaxis(pixels, 2, 0)
    profile = build_hdr_profile(tags, metadata.rgb) if "hdr" in tags else tags.get("icc")
    if "radiance_range" in tags and pixels.dtype.kind == "f":
        profile = build_linear_profile(tags, metadata.rgb)
    exif = tags.get("exif", {})
    if exif.get("photo"):
        exif = exif | {"photo": exif["photo"] | build_color_space_tags(bool(profile))}

    # tifffile only reserves the space for the pixels. It would write them with ndarray.tofile, which does
    # not report a failure of its last block.
    write_tiff(
        path,
        None,
        exif,
        shape=pixels.shape,
        dtype=pixels.dtype,
        photometric="rgb" if metadata.rgb else "minisblack",
        iccprofile=profile,
        **_build_dialect_options(output, pixels, axes),
    )
    with tifffile.TiffFile(path, _multifile=False) as tiff:
        data_offset = tiff.pages.first.dataoffsets[0]
    with path.open("r+b") as file:
        file.seek(data_offset)
        file.write(np.ascontiguousarray(pixels, pixels.dtype.newbyteorder("<")).data)


def _render_pixels(output: OutputImage) -> Array:
    """Render (height, width, channels) samples. By default RAW is developed, and other data keeps its units.

    Floats that are made from integers are fractions of full scale, and linear for RAW or a bracket. Integers
    of another depth than the input's are display values, except that HDR keeps its signal.
    """
    dtype, is_converted = output.sample_dtype, output.sample_dtype != output.metadata.dtype
    if dtype.kind == "f" and "radiance_range" in output.tags:
        return render_radiance(output.image, output.metadata, output.region)
    if dtype.kind == "f" and is_converted:
        return output.render_fractions()
    if (output.is_raw and output.bit_depth != 32) or (is_converted and "hdr" not in output.tags):
        return output.render_for_display(np.uint8 if output.bit_depth == 8 else np.uint16)
    return output.render_counts(dtype)


def _build_dialect_options(output: OutputImage, pixels: Array, axes: str) -> dict[str, Any]:
    """Build the `tifffile.imwrite` keywords that select BigTIFF, ImageJ or OME, and state the pixel size.

    ImageJ input stays ImageJ if that can store `pixels`. Otherwise ImageJ input, OME input and separate
    channels become OME. `axes` is the axis order of `pixels`: "YX", "YXS" or "CYX".
    """
    tags, is_rgb = output.tags, output.metadata.rgb
    is_bigtiff = pixels.nbytes > _MAX_CLASSIC_TIFF_PIXEL_BYTES
    options: dict[str, Any] = {
        "metadata": None,
        "resolution": output.compute_resolution(MICROMETERS_PER_INCH) or DEFAULT_DPI,
        "resolutionunit": "inch" if "micrometres" in tags else "none",
        "bigtiff": is_bigtiff,
        "ome": False,
    }
    imagej_dtypes = _IMAGEJ_RGB_DTYPES if is_rgb else _IMAGEJ_GRAY_DTYPES
    if tags.get("flavour") == "imagej" and pixels.dtype.name in imagej_dtypes and not is_bigtiff:
        options |= {"imagej": True, "metadata": {"axes": axes}}
        if "micrometres" in tags:
            options |= {"resolution": output.compute_resolution(1), "resolutionunit": "none"}
            options["metadata"]["unit"] = "um"
    elif "flavour" in tags or axes == "CYX":
        options |= {"ome": True, "metadata": {"axes": axes}}
        if "micrometres" in tags:
            pixel_width, pixel_height = tags["micrometres"]
            options["metadata"] |= {"PhysicalSizeX": pixel_width, "PhysicalSizeY": pixel_height}
        if "channel_names" in tags and not is_rgb:
            options["metadata"]["Channel"] = {"Name": tags["channel_names"]}
    return options
