"""Metadata of scientific TIFF stacks (OME and ImageJ): axes, physical pixel size and channel names."""

from typing import Any
from xml.etree import ElementTree

import numpy as np
from tifffile import RESUNIT

from burstsharp.arrays import Array
from burstsharp.develop.tags import MICROMETERS_PER_INCH, Tags
from burstsharp.formats.errors import FileError
from burstsharp.formats.limits import check_frame_count

_MICROMETERS_PER_UNIT = {
    **{
        "pm": 1e-6,
        "Å": 1e-4,
        "nm": 1e-3,
        "mm": 1e3,
        "cm": 1e4,
        "m": 1e6,
        "inch": MICROMETERS_PER_INCH,
        "in": MICROMETERS_PER_INCH,
    },
    **dict.fromkeys(("um", "µm", "\u03bcm", "\\u00B5m", "micron", "microns"), 1),
}
_RESOLUTION_UNIT_NAMES = {RESUNIT.INCH: "inch", RESUNIT.CENTIMETER: "cm"}
# The resolutions that programs write when the physical size is unknown.
_PLACEHOLDER_RESOLUTIONS = ("inch", 1), ("inch", 72)
# tifffile's axis codes that index frames: time, generic sequence, and unlabeled.
_FRAME_AXES = "TIQ"


def _parse_ome_tags(xml: str) -> Tags:
    """Parse the physical pixel size and the channel names of the first image in OME-XML."""
    tags: Tags = {"flavour": "ome"}
    pixels_element = next(ElementTree.fromstring(xml).iterfind(".//{*}Pixels"))
    width_um, height_um = (
        float(pixels_element.get(f"PhysicalSize{axis}", 0))
        * _MICROMETERS_PER_UNIT.get(pixels_element.get(f"PhysicalSize{axis}Unit", "um"), 0)
        for axis in "XY"
    )
    if width_um > 0:
        tags["micrometres"] = width_um, height_um or width_um
    channel_names = [channel.get("Name", "") for channel in pixels_element.iterfind("{*}Channel")]
    if channel_names and all(channel_names):
        tags["channel_names"] = channel_names
    return tags


def read_stack_tags(tiff: Any) -> Tags:
    """Read the dialect, physical pixel size and channel names of a `tifffile.TiffFile`, where stated."""
    tags: Tags = {}
    page = tiff.pages.first
    unit, (x_resolution, y_resolution) = _RESOLUTION_UNIT_NAMES.get(page.resolutionunit), page.resolution
    if tiff.is_imagej:
        tags["flavour"], unit = "imagej", tiff.imagej_metadata.get("unit", unit)
    if (
        unit in _MICROMETERS_PER_UNIT
        and min(x_resolution, y_resolution) > 0
        and (unit, x_resolution) not in _PLACEHOLDER_RESOLUTIONS
    ):
        unit_um = _MICROMETERS_PER_UNIT[unit]
        tags["micrometres"] = unit_um / x_resolution, unit_um / y_resolution
    return tags | _parse_ome_tags(tiff.ome_metadata) if tiff.is_ome else tags


def compute_plane_indices(series: Any) -> Array:
    """Compute which plane (page) of a tifffile series holds each channel of each frame.

    Returns:
        Plane indices, (frame_count, channel_count). Without a C axis, channel_count is 1.

    Raises:
        FileError: The series is a z-stack, has no unique time axis, or has too many planes.
    """
    outer_axis_count = series.ndim - len(series.keyframe.shape)
    axis_sizes = [
        (axis, size)
        for axis, size in zip(series.axes[:outer_axis_count], series.shape, strict=False)
        if size > 1
    ]
    axes, shape = "".join(axis for axis, _ in axis_sizes), [size for _, size in axis_sizes]
    if "Z" in axes:
        raise FileError(
            f"it is a z-stack of {shape[axes.index('Z')]} slices, not views of one plane; save one slice "
            "over time or, if the slices are time points, relabel them (in Fiji: Image > Properties)"
        )
    if axes.replace("C", "") not in ("", *_FRAME_AXES):
        raise FileError(f"its axes {series.axes} do not say which is time; save it with the axes TYX or TCYX")
    plane_count = int(np.prod(shape))
    check_frame_count(plane_count)
    plane_indices = np.arange(plane_count)
    if "C" not in axes:
        return plane_indices[:, None]
    channel_axis = axes.index("C")
    return np.moveaxis(plane_indices.reshape(shape), channel_axis, -1).reshape(-1, shape[channel_axis])
