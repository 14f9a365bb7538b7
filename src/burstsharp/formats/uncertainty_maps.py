"""The weights and the variance of an output: their file names, and their values in the output's units."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from burstsharp.arrays import Array, as_float32
from burstsharp.develop.render import ensure_channel_axis
from burstsharp.formats.writers.output_image import OutputImage

_MAP_NAMES = "weights", "variance"  # those of the fields of `Result`
_FITS_SUFFIXES = ".fits", ".fit"


def list_map_names(settings: Mapping[str, Any]) -> list[str]:
    """List the maps that the keywords `settings` of `super_resolve` ask for."""
    return [name for name in _MAP_NAMES if settings.get(f"save_{name}")]


def get_map_paths(image_path: str | PathLike[str], names: Iterable[str]) -> dict[str, Path]:
    """Return the TIFF file of each map beside an image. A FITS image has extensions instead, so none."""
    path = Path(image_path)
    if path.suffix.lower() in _FITS_SUFFIXES:
        return {}
    return {name: path.with_name(f"{path.stem}-{name}.tif") for name in names}


def render_maps(
    output: OutputImage, maps: Mapping[str, Array], path: str | PathLike[str]
) -> dict[str, Array]:
    """Convert `maps` to (height, width, channels), with the variance in the squared units of the samples.

    A display format is not linear, so there the unit is that of a TIFF of the same depth.
    """
    rendered = {name: ensure_channel_axis(values) for name, values in maps.items()}
    if "variance" in rendered:
        white, black = (replace(output, image=np.full_like(output.image, level)) for level in (1, 0))
        dtype, is_fits = output.sample_dtype, Path(path).suffix.lower() in _FITS_SUFFIXES
        if dtype.kind != "f" and dtype.itemsize != output.metadata.dtype.itemsize:
            unit = white.render_fractions() * np.iinfo(dtype.str).max
        elif output.bit_depth and dtype.kind == "f" and not is_fits:
            unit = white.render_fractions()
        else:
            unit = white.render_counts(np.float32) - black.render_counts(np.float32)
        rendered["variance"] = as_float32(rendered["variance"] * np.square(unit))
    return rendered


def build_map_output(output: OutputImage, values: Array) -> OutputImage:
    """Return a rendered map as a float image with no tag of `output` but the pixel size."""
    channel_count = values.shape[2]
    metadata = replace(
        output.metadata,
        channels=channel_count,
        dtype=np.dtype(np.float32),
        rgb=output.metadata.rgb and channel_count > 1,
        tags={key: value for key, value in output.tags.items() if key == "micrometres"},
    )
    return OutputImage(values, metadata, output.region, output.scale)
