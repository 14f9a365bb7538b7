"""The reader of proprietary camera RAW formats: pixels and color from LibRaw, EXIF tags from Exiv2."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import rawpy
from PIL.ExifTags import Base

from burstsharp.arrays import Array
from burstsharp.develop.color import SRGB, compute_xyz_from_rgb
from burstsharp.formats.errors import FileError
from burstsharp.formats.exif import EXIF_DATE_FORMAT, Exif, parse_capture_time
from burstsharp.formats.orientation import Orientation
from burstsharp.formats.readers.raw_exif import read_raw_exif
from burstsharp.formats.samples import apply_pixel_aspect_ratio
from burstsharp.formats.sensor import (
    NON_RGB_FILTER_MESSAGE,
    add_color_metadata,
    build_raw_metadata,
    build_sensor_frame,
)
from burstsharp.formats.stills import StillHeader
from burstsharp.frames import BurstMetadata, Frame
from burstsharp.geometry import Box

# The most images that are looked for in one file. Chosen to exceed the length of a Canon RAW burst.
_MAX_SHOT_COUNT = 256
# Two images in one of these files are one exposure: Canon's Dual Pixel RAW, or Fujifilm's paired photosites.
_DUAL_PIXEL_SUFFIXES = ".cr2", ".cr3", ".raf"
# These formats store the camera's clock as Unix time, which the libraries convert to this computer's zone.
_UNIX_TIME_SUFFIXES = ".crw", ".x3f"
# The (row, column) sensor shifts of the exposures in a Sony ARQ file, in pixels.
_ARQ_SHIFTS = (0, 0), (0, 1), (1, 1), (1, 0)
# LibRaw's channel index at each site of an RGGB tile; 3 is the second green.
_ARQ_CHANNELS = np.array([[0, 1], [3, 2]])

# A sensor that saturates below its stated white level is detected from every fifth row and column: the peak
# exceeds 75% of that level, and more than 0.1% of the samples are within 0.2% of the peak. All are chosen.
_SATURATION_STRIDE = 5
_MIN_SATURATION_LEVEL_FRACTION = 0.75
_MIN_SATURATED_SAMPLE_FRACTION = 1e-3
_NEAR_PEAK_FRACTION = 0.998


@contextmanager
def open_libraw(path: Path, shot_index: int = 0) -> Iterator[Any]:
    """Open image `shot_index` of a file as a `rawpy.RawPy`, which decodes it on first access to its pixels.

    Raises:
        FileError: LibRaw does not recognize the file.
        OSError: Any other LibRaw error, also from inside the `with` block.
    """
    try:
        with rawpy.RawPy() as raw:
            # LibRaw selects the image while it parses the header, so this must precede opening.
            raw.set_unpack_params(shot_select=shot_index)
            # LibRaw accepts only paths that encode as UTF-8.
            if str(path).isprintable():
                raw.open_file(str(path))
            else:
                raw.open_buffer(io.BytesIO(path.read_bytes()))
            yield raw
    except rawpy.LibRawFileUnsupportedError:
        raise FileError("it is damaged, or LibRaw does not support this camera; convert it to DNG") from None
    except rawpy.LibRawError as error:
        raise OSError(error.args[0].decode() if isinstance(error.args[0], bytes) else error) from None


def _count_shots(path: Path) -> int:
    """Return LibRaw's `raw_count`, the number of images in the file, which rawpy does not expose.

    LibRaw rejects an index beyond the count before it decodes anything, so a descending search decodes at
    most one image, and none of a single-image file.
    """
    with open_libraw(path) as raw:
        for shot_index in range(_MAX_SHOT_COUNT - 1, 0, -1):
            raw.set_unpack_params(shot_select=shot_index)
            try:
                raw.unpack()
            except rawpy.LibRawRequestForNonexistentImageError:
                continue
            except rawpy.LibRawError:
                pass  # The image exists but is damaged, which loading it will report.
            return shot_index + 1
    return 1


def _is_mosaic(path: Path, shot_index: int) -> bool:
    """Return whether an image has one sample per pixel. One that cannot be decoded counts as a mosaic."""
    try:
        with open_libraw(path, shot_index) as raw:
            return bool(raw.raw_image.ndim == 2)
    except OSError:
        return True


def _list_exposure_shots(path: Path) -> Sequence[int]:
    """List the LibRaw image indices that are separate exposures."""
    shot_count = _count_shots(path)
    if shot_count == 1 or (shot_count == 2 and path.suffix.lower() in _DUAL_PIXEL_SUFFIXES):
        return [0]
    # In Hasselblad and Sinar multi-shot files, image 0 is a full-color composite of the mosaics that follow.
    has_composite = not _is_mosaic(path, 0) and _is_mosaic(path, 1)
    return range(int(has_composite), shot_count)


def _get_default_crop(sizes: Any) -> Box:
    """Return the camera's crop relative to the visible area, or that whole area if the crop is invalid."""
    visible_area = Box(0, 0, sizes.width, sizes.height)
    corner = sizes.crop_left_margin - sizes.left_margin, sizes.crop_top_margin - sizes.top_margin
    crop = Box(*corner, sizes.crop_width, sizes.crop_height)
    return crop if crop.area and crop.intersect(visible_area) == crop else visible_area


def _estimate_white_level(raw: Any) -> float:
    """Estimate the sample value at which the sensor saturates.

    This is the camera's stated level if it is plausible, otherwise LibRaw's. If many samples cluster at a
    peak slightly below that level, it is the peak.
    """
    camera_level = min(raw.camera_white_level_per_channel or [0])
    white = camera_level if raw.white_level / 2 < camera_level < raw.white_level else raw.white_level
    samples = raw.raw_image_visible[::_SATURATION_STRIDE, ::_SATURATION_STRIDE]
    peak = int(samples.max())
    saturates_at_peak = (
        _MIN_SATURATION_LEVEL_FRACTION * white < peak < white
        and np.mean(samples >= _NEAR_PEAK_FRACTION * peak) > _MIN_SATURATED_SAMPLE_FRACTION
    )
    return float(peak if saturates_at_peak else white)


def _build_frame(raw: Any, samples: Array, color_indices: Array | None) -> Frame:
    """Build a frame of the visible area from `samples`, (height, width, planes), with the levels of `raw`.

    `color_indices` is the repeating tile of indices into `raw.color_desc`, or None if not a mosaic.
    """
    black_levels, cfa_pattern = np.array(raw.black_level_per_channel, float), None
    if color_indices is None:
        black = black_levels[None, None, : samples.shape[2]]
    else:
        cfa_pattern = np.array(["RGB".find(chr(letter)) for letter in raw.color_desc])[color_indices]
        if cfa_pattern.min() < 0:
            raise FileError(NON_RGB_FILTER_MESSAGE)
        black = black_levels[color_indices][..., None]
    return build_sensor_frame(samples, black, np.array([_estimate_white_level(raw)]), cfa_pattern)


def _load_frame(path: Path, shot_index: int) -> Frame:
    """Decode one image as a linear frame of the camera's crop, in the sensor's orientation."""
    with open_libraw(path, shot_index) as raw:
        samples = np.atleast_3d(raw.raw_image_visible)
        if samples.shape[:2] != (raw.sizes.height, raw.sizes.width):
            raise FileError("its sensor's pixels lie on a diagonal grid; convert it to linear DNG")
        color_indices = None
        if raw.raw_image_visible.ndim == 2 and raw.num_colors > 1:
            row_count, column_count = raw.raw_pattern.shape
            color_indices = raw.raw_colors_visible[:row_count, :column_count]
        # The samples are a view of LibRaw's buffer, which is freed on closing.
        frame = _build_frame(raw, samples[..., : min(raw.num_colors, 3)].copy(), color_indices)
        return replace(frame.crop(_get_default_crop(raw.sizes)), origin=(0.0, 0.0))


def _load_arq_frame(path: Path, exposure_index: int) -> Frame:
    """Recover the Bayer mosaic of one of the four pixel-shift exposures in a Sony ARQ file.

    The file aligns the exposures, so that each scene point has a red, a blue and two green samples. In the
    exposure with shift s, sensor pixel p recorded its own color of scene point p - s. Pixels whose scene
    point is outside the file are marked invalid.
    """
    row_shift, column_shift = _ARQ_SHIFTS[exposure_index]
    with open_libraw(path) as raw:
        samples = raw.raw_image_visible
        if samples.shape[2:] != (4,):
            raise FileError("it does not hold the four channels of an ARQ file; correct its suffix")
        height, width = samples.shape[:2]
        mosaic = np.empty((height, width, 1), samples.dtype)
        for (row, column), channel in np.ndenumerate(_ARQ_CHANNELS):
            scene_rows = (np.arange(row, height, 2) - row_shift).clip(0)
            scene_columns = (np.arange(column, width, 2) - column_shift).clip(0)
            mosaic[row::2, column::2, 0] = samples[scene_rows[:, None], scene_columns, channel]
        is_valid = np.outer(np.arange(height) >= row_shift, np.arange(width) >= column_shift)
        frame = replace(_build_frame(raw, mosaic, _ARQ_CHANNELS), valid=is_valid)
        return replace(frame.crop(_get_default_crop(raw.sizes)), origin=(0.0, 0.0))


def _get_camera_from_xyz(raw: Any) -> Array:
    """Return the (3, 3) matrix from CIE XYZ to camera RGB.

    Depending on the format, LibRaw provides either this matrix or the one from white-balanced camera RGB to
    sRGB, which is then inverted.
    """
    if raw.rgb_xyz_matrix[:3].any():
        return np.array(raw.rgb_xyz_matrix[:3], float)
    srgb_from_camera = raw.color_matrix[:, :3] if raw.color_matrix.any() else np.eye(3)
    daylight_gains = np.array(raw.daylight_whitebalance[:3])
    return np.linalg.inv(
        compute_xyz_from_rgb(SRGB)
        @ srgb_from_camera
        * (daylight_gains / daylight_gains[1] if daylight_gains.all() else 1)
    )


def _read_full_metadata(path: Path, shot_index: int, metadata: BurstMetadata) -> BurstMetadata:
    """Return `metadata` with the color matrix, the white balance and any exposure tags that EXIF lacks."""
    with open_libraw(path, shot_index) as raw:
        camera_from_xyz, exposure = _get_camera_from_xyz(raw), raw.other
        exposure_tags = {
            Base.ISOSpeedRatings: round(exposure.iso_speed),
            Base.ExposureTime: exposure.shutter_speed,
            Base.FNumber: exposure.aperture,
            Base.FocalLength: exposure.focal_length,
            Base.LensModel: raw.lens.model,
        }
        gains = np.array(raw.camera_whitebalance[:3])
        if not gains.all() and metadata.rgb:
            # Without an as-shot white balance (Sigma X3F), LibRaw's development estimates one from the image.
            raw.postprocess(use_camera_wb=True, half_size=True)
            gains = np.array(raw.auto_whitebalance[:3])
    metadata = add_color_metadata(metadata, camera_from_xyz, 1 / gains if gains.all() else None)
    exif = {"main": {}, "photo": {}} | metadata.tags["exif"]
    exif["photo"] = {code: value for code, value in exposure_tags.items() if value} | exif["photo"]
    return replace(metadata, tags={**metadata.tags, "exif": exif})


def _read_dated_exif(path: Path) -> Exif:
    """Read the EXIF tags, with DateTimeOriginal as the camera's clock showed it, if the file has a date."""
    exif = read_raw_exif(path)
    photo_tags, code = exif["photo"], int(Base.DateTimeOriginal)
    if code not in photo_tags:
        # Exiv2 does not parse X3F. LibRaw is the second choice because rawpy decodes the image for this.
        with open_libraw(path) as raw:
            captured_at = raw.other.timestamp
        if captured_at == datetime.fromtimestamp(0):  # LibRaw's value for an unknown date.
            return exif
        photo_tags[code] = captured_at.strftime(EXIF_DATE_FORMAT)
    if path.suffix.lower() in _UNIX_TIME_SUFFIXES:
        local_time = datetime.strptime(photo_tags[code], EXIF_DATE_FORMAT)
        camera_time = datetime.fromtimestamp(local_time.timestamp(), UTC)
        # Exiv2's other tags are dropped: LibRaw's exposure values, added later, are the nominal ones.
        exif["photo"] = {code: camera_time.strftime(EXIF_DATE_FORMAT)}
    return exif


def read_image_headers(path: Path) -> list[StillHeader]:
    """Read the header of every exposure in a camera RAW file.

    The file's capture time is given only to a single exposure, since it cannot be the time of several.
    """
    with open_libraw(path) as raw:
        sizes, channel_count = raw.sizes, min(raw.num_colors, 3)
    exif = _read_dated_exif(path)
    metadata = build_raw_metadata(_get_default_crop(sizes), channel_count, exif)
    metadata = apply_pixel_aspect_ratio(metadata, sizes.pixel_aspect)
    orientation = Orientation(bool(sizes.flip & 1), bool(sizes.flip & 2), bool(sizes.flip & 4))
    if path.suffix.lower() == ".arq":
        loaders = [(partial(_load_arq_frame, path, index), 0) for index in range(len(_ARQ_SHIFTS))]
    else:
        loaders = [(partial(_load_frame, path, index), index) for index in _list_exposure_shots(path)]
    capture_time = parse_capture_time(exif) if len(loaders) == 1 else None
    return [
        StillHeader(
            metadata,
            load,
            orientation,
            capture_time,
            partial(_read_full_metadata, path, shot_index, metadata),
        )
        for load, shot_index in loaders
    ]
