"""The DNG reader.

It reads the tags with tifffile, because LibRaw truncates black levels and does not expose the noise profile
or the opcode lists.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, DATATYPE, FILETYPE, PHOTOMETRIC

from burstsharp.arrays import Array
from burstsharp.develop.color import convert_xy_to_xyz
from burstsharp.formats.dng_opcodes import (
    Opcode,
    apply_value_opcode,
    check_mandatory_opcodes,
    compute_shading_grid,
    compute_valid_mask,
    parse_opcode_list,
)
from burstsharp.formats.errors import FileError
from burstsharp.formats.exif import parse_capture_time, read_tiff_exif
from burstsharp.formats.orientation import Orientation
from burstsharp.formats.readers.tiff_pages import check_page_complete
from burstsharp.formats.samples import apply_pixel_aspect_ratio
from burstsharp.formats.sensor import (
    NON_RGB_FILTER_MESSAGE,
    RESCALED_BLACK,
    RESCALED_WHITE,
    add_color_metadata,
    build_raw_metadata,
    build_sensor_frame,
    check_levels,
    repeat_tile,
)
from burstsharp.formats.stills import StillHeader
from burstsharp.frames import BurstMetadata, Frame
from burstsharp.geometry import Box

# Tag codes from the DNG 1.7 specification.
_OPCODE_LIST_TAGS = 51008, 51009, 51022
_ROW_INTERLEAVE_TAG, _COLUMN_INTERLEAVE_TAG = 50975, 52547
_NOISE_PROFILE_TAG, _JPEG_XL_DISTANCE_TAG = 51041, 52553
# The tags that a converter needs to render the output in the input's colors: the camera's name, color and
# forward matrices, calibrations and their signatures, analog balance, baseline exposure and illuminants.
_COPIED_TAGS = 50708, 50721, 50722, 50723, 50724, 50727, 50730, 50778, 50779, 50931, 50932, 50964, 50965
# EXIF LightSource values of daylight, ordered by closeness to D65.
_DAYLIGHT_ILLUMINANTS = 21, 22, 20, 1, 9, 4, 10, 23
# Opcodes are applied to this many rows at a time. Chosen so that no float copy of the image is held.
_STRIP_ROW_COUNT = 64


class _RawImage:
    """One RAW image of an open DNG file, with its geometry.

    Attributes:
        page: The tifffile page that holds the samples.
        active_area: The pixels that received light, in stored coordinates.
        crop: The default crop, relative to `active_area`.
        cfa_pattern: The tile of color indices from the corner of `active_area`, or None if not a mosaic.
        channel_count: The number of output channels: 1 or 3.
        opcode_lists: OpcodeList1, OpcodeList2 and OpcodeList3.
    """

    def __init__(self, page: Any, parent_pages: tuple[Any, ...]) -> None:
        """Read the geometry of `page`. Tags that it lacks are looked up in `parent_pages`, in order."""
        self.page, self._tag_pages = page, (page, *parent_pages)
        if page.samplesperpixel not in (1, 3):
            raise FileError(NON_RGB_FILTER_MESSAGE)
        height, width = page.imagelength, page.imagewidth
        top, left, bottom, right = self.get_numbers("ActiveArea", [0, 0, height, width]).astype(int).tolist()
        self.active_area = Box(left, top, right - left, bottom - top).intersect(Box(0, 0, width, height))
        active_size = self.active_area.width, self.active_area.height
        crop = [
            *self.get_numbers("DefaultCropOrigin", [0, 0]),
            *self.get_numbers("DefaultCropSize", active_size),
        ]
        self.crop = Box(*np.rint(crop).astype(int).tolist()).intersect(Box(0, 0, *active_size))
        self.cfa_pattern = self._read_cfa_pattern() if page.photometric == PHOTOMETRIC.CFA else None
        self.channel_count = page.samplesperpixel if self.cfa_pattern is None else 3
        self.opcode_lists = [
            parse_opcode_list(bytes(tag.value)) if tag else [] for tag in map(self.get_tag, _OPCODE_LIST_TAGS)
        ]

    def get_tag(self, key: str | int) -> Any:
        """Return the tag with this name or code, or None. Writers differ on which IFD holds which tag."""
        return next((tag for page in self._tag_pages if (tag := page.tags.get(key))), None)

    def get_numbers(self, key: str | int, default: Any = ()) -> Array:
        """Return a tag's values as a flat float array (a rational n/0 is 0), or `default` if it is absent."""
        tag = self.get_tag(key)
        if tag is None:
            return np.array(default, float)
        values = np.array(list(tag.value) if isinstance(tag.value, bytes) else tag.value, float).ravel()
        if tag.dtype in (DATATYPE.RATIONAL, DATATYPE.SRATIONAL):
            values = values[::2] / np.where(values[1::2], values[1::2], np.inf)
        return values

    def get_value_opcodes(self, list_number: int) -> list[Opcode]:
        """Return the opcodes of OpcodeList1, 2 or 3 that change sample values."""
        return [opcode for opcode in self.opcode_lists[list_number - 1] if opcode.changes_values]

    def _read_cfa_pattern(self) -> Array:
        """Read the CFA tile (0 red, 1 green, 2 blue). Raise FileError for other filters or layouts."""
        plane_colors = self.get_numbers("CFAPlaneColor", [0, 1, 2]).tolist()
        cfa_pattern = self.get_numbers("CFAPattern").astype(np.uint8)
        if plane_colors != [0, 1, 2] or set(cfa_pattern.tolist()) != {0, 1, 2}:
            raise FileError(NON_RGB_FILTER_MESSAGE)
        if (layout := self.get_numbers("CFALayout", [1])[0]) != 1:
            raise FileError(
                f"its pixels lie on a staggered grid (CFALayout {layout:g}); convert it to linear DNG"
            )
        return cfa_pattern.reshape(self.get_numbers("CFARepeatPatternDim", [2, 2]).astype(int))

    def read_color_calibration(self) -> tuple[Array | None, Array | None]:
        """Read the XYZ-to-camera matrix of the illuminant closest to D65, and the as-shot neutral.

        Returns:
            AnalogBalance * CameraCalibration * ColorMatrix, (3, 3), and the camera RGB of a neutral subject,
            (3,). Either is None if the file does not state it.
        """
        if self.channel_count == 1:
            return None, None
        neutral = self.get_numbers("AsShotNeutral") if self.get_tag("AsShotNeutral") else None
        suffixes = [suffix for suffix in "12" if self.get_tag("ColorMatrix" + suffix)]
        if not suffixes:
            return None, neutral

        def rank_illuminant(suffix: str) -> int:
            illuminant = self.get_numbers("CalibrationIlluminant" + suffix, [0])[0]
            return (*_DAYLIGHT_ILLUMINANTS, illuminant).index(illuminant)

        suffix = min(suffixes, key=rank_illuminant)
        calibration = self.get_numbers("CameraCalibration" + suffix, np.eye(3)).reshape(3, 3)
        analog_balance = self.get_numbers("AnalogBalance", [1, 1, 1])[:, None]
        color_matrix = self.get_numbers("ColorMatrix" + suffix).reshape(3, 3)
        camera_from_xyz = analog_balance * calibration @ color_matrix
        if neutral is None and self.get_tag("AsShotWhiteXY"):
            neutral = camera_from_xyz @ convert_xy_to_xyz(*self.get_numbers("AsShotWhiteXY"))
        return camera_from_xyz, neutral

    def read_black_levels(self) -> Array:
        """Read the (rows, columns, planes) tile of black levels that repeats over the active area.

        With BlackLevelDeltaH or BlackLevelDeltaV, the tile is as large as the active area.
        """
        row_count, column_count = self.get_numbers("BlackLevelRepeatDim", [1, 1]).astype(int)
        levels = self.get_numbers("BlackLevel", [0])
        tile = np.resize(levels, (row_count, column_count, self.page.samplesperpixel))
        column_deltas = self.get_numbers("BlackLevelDeltaH", [0])
        row_deltas = self.get_numbers("BlackLevelDeltaV", [0])
        if column_deltas.any() or row_deltas.any():
            tile = repeat_tile(tile, self.active_area.height, self.active_area.width)
            return np.asarray(tile + column_deltas[:, None] + row_deltas[:, None, None])
        return tile

    def read_white_levels(self) -> Array:
        """Read the white levels, (1,) or (planes,). The default is 2^bits - 1, or 1 for floats."""
        default = 1 if self.page.dtype.kind == "f" else 2**self.page.bitspersample - 1
        return self.get_numbers("WhiteLevel", [default])

    def read_noise_profile(self) -> tuple[float, float] | None:
        """Read the (shot, read) noise parameters, averaged over the planes; None if absent or implausible."""
        values = self.get_numbers(_NOISE_PROFILE_TAG)
        if len(values) not in (2, 6, 8):
            return None
        shot, read = values.reshape(-1, 2).mean(0).tolist()
        return (shot, max(read, 0.0)) if 0 <= shot < 1 and read < 1 and max(shot, read) > 0 else None


def _find_raw_pages(tiff: Any) -> list[tuple[Any, tuple[Any, ...]]]:
    """Find the page of every exposure, each with the pages that it inherits tags from.

    An exposure is a RAW page of the same subfile type, shape and photometric interpretation as the main RAW
    image, which excludes previews and enhanced copies.
    """
    first_page = tiff.pages.first
    candidates = [
        (page, (parent, first_page))
        for parent in (top_level.aspage() for top_level in tiff.pages)
        for page in (parent, *(parent.pages or ()))
        if page.photometric in (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
    ]
    if not candidates:
        raise FileError("it holds no RAW image; copy it again from its source")
    signatures = [
        (int(page.subfiletype) & ~int(FILETYPE.PAGE), page.shape, page.photometric) for page, _ in candidates
    ]
    main_signature = min(signatures, key=lambda signature: signature[0])
    return [
        entry for entry, signature in zip(candidates, signatures, strict=True) if signature == main_signature
    ]


def _deinterleave_axis(samples: Array, factor: int, axis: int) -> Array:
    """Restore the image order along `axis` of samples that are stored as `factor` consecutive fields.

    Field k holds the indices k, k + factor, k + 2 * factor and so on.
    """
    if factor <= 1:
        return samples
    image_indices = np.argsort(np.arange(samples.shape[axis]) % factor, kind="stable")
    return np.asarray(samples.take(np.argsort(image_indices), axis))


def _decode_samples(path: Path, image: _RawImage, exposure_index: int) -> Array:
    """Decode and deinterleave the whole stored image, (height, width, planes).

    Lossless JPEG comes from LibRaw, which also applies the LinearizationTable. Other codecs do not.
    """
    page = image.page
    check_page_complete(page)
    height, width = page.imagelength, page.imagewidth
    if page.compression == COMPRESSION.JPEG:
        # Only RAW decoders know the component layouts of these tiles. The import is slow, so it is deferred.
        from burstsharp.formats.readers.raw import open_libraw

        with open_libraw(path, exposure_index) as raw:
            samples = np.atleast_3d(raw.raw_image[:height, :width])[..., : page.samplesperpixel].copy()
    else:
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        samples = np.moveaxis(planes, 0, 2).reshape(height, width, -1)
        if samples.dtype.kind == "f":
            samples = np.nan_to_num(samples.astype(np.float32))
    for axis, tag_code in enumerate((_ROW_INTERLEAVE_TAG, _COLUMN_INTERLEAVE_TAG)):
        samples = _deinterleave_axis(samples, int(image.get_numbers(tag_code, [1])[0]), axis)
    return np.asarray(samples)


def _linearize_samples(samples: Array, image: _RawImage) -> Array:
    """Apply the value opcodes of OpcodeList1, then the LinearizationTable, to decoded samples."""
    is_float = samples.dtype.kind == "f"
    table = image.get_numbers("LinearizationTable").astype(np.uint16)
    needs_table = len(table) > 0 and not is_float
    opcodes = image.get_value_opcodes(1)
    if needs_table and image.page.compression == COMPRESSION.JPEG:
        if not opcodes:
            return samples
        # LibRaw has applied the table already, but OpcodeList1 is defined on the values before it.
        samples = np.searchsorted(table, np.arange(2**16)).astype(np.uint16)[samples]
    if opcodes:
        # The list's range is that of a 16-bit integer also for samples of fewer bits.
        samples = samples.astype(np.promote_types(samples.dtype, np.uint16))
        full_scale = 1 if is_float else np.iinfo(samples.dtype).max
        for first_row in range(0, len(samples), _STRIP_ROW_COUNT):
            rows = slice(first_row, first_row + _STRIP_ROW_COUNT)
            strip = samples[rows].astype(np.float32)
            for opcode in opcodes:
                apply_value_opcode(opcode, strip, first_row, full_scale)
                if not is_float:
                    np.rint(strip.clip(0, out=strip), out=strip)
            samples[rows] = strip
    return np.asarray(table.take(samples, mode="clip")) if needs_table else samples


def _apply_normalized_opcodes(samples: Array, black: Array, white: Array, image: _RawImage) -> Array:
    """Apply the value opcodes of OpcodeList2 and OpcodeList3 to (samples - black) / (white - black).

    A mosaic is never demosaiced, so OpcodeList3 treats each of its samples as the plane of its color.

    Returns:
        The active area as uint16 with the levels RESCALED_BLACK and RESCALED_WHITE, shaped like `samples`.
    """
    check_levels(black, white)
    output = np.empty(samples.shape, np.uint16)
    for first_row in range(0, len(samples), _STRIP_ROW_COUNT):
        rows = slice(first_row, first_row + _STRIP_ROW_COUNT)
        height, width = samples[rows].shape[:2]
        strip_black = repeat_tile(black, height, width, first_row)
        strip = ((samples[rows] - strip_black) / (white - strip_black)).astype(np.float32)
        for opcode in image.get_value_opcodes(2):
            apply_value_opcode(opcode, strip, first_row, 1)
        for opcode in image.get_value_opcodes(3):
            colors = (
                None
                if image.cfa_pattern is None
                else repeat_tile(image.cfa_pattern, height, width, first_row)
            )
            apply_value_opcode(opcode, strip, first_row, 1, colors)
        counts = np.rint(strip * (RESCALED_WHITE - RESCALED_BLACK) + RESCALED_BLACK)
        output[rows] = counts.clip(0, RESCALED_WHITE)
    return output


def _load_frame(path: Path, exposure_index: int) -> Frame:
    """Decode one exposure as a linear frame of the default crop, in the sensor's orientation."""
    with tifffile.TiffFile(path) as tiff:
        image = _RawImage(*_find_raw_pages(tiff)[exposure_index])
        active_slices = image.active_area.slices
        samples = _decode_samples(path, image, exposure_index)
        is_valid = compute_valid_mask(image.opcode_lists[0], samples)
        samples = _linearize_samples(samples, image)[active_slices]
        black, white = image.read_black_levels(), image.read_white_levels()
        if image.get_value_opcodes(2) or image.get_value_opcodes(3):
            samples = _apply_normalized_opcodes(samples, black, white, image)
            black, white = np.full((1, 1, 1), RESCALED_BLACK), np.array([RESCALED_WHITE])
        frame = replace(
            build_sensor_frame(samples, black, white, image.cfa_pattern),
            valid=None if is_valid is None else is_valid[active_slices],
            noise=image.read_noise_profile(),
        )
        return replace(frame.crop(image.crop), origin=(0.0, 0.0))


def _is_writable_tag(tag: Any) -> bool:
    """Return False for a tag with a zero denominator or with text that is not ASCII."""
    if tag.dtype in (DATATYPE.RATIONAL, DATATYPE.SRATIONAL):
        return all(tag.value[1::2])
    return not isinstance(tag.value, str) or tag.value.isascii()


def _read_full_metadata(path: Path, exposure_index: int, metadata: BurstMetadata) -> BurstMetadata:
    """Return `metadata` with one exposure's color calibration, lens shading and tags to copy."""
    with tifffile.TiffFile(path) as tiff:
        image = _RawImage(*_find_raw_pages(tiff)[exposure_index])
        metadata = add_color_metadata(metadata, *image.read_color_calibration())
        copied_tags = [tag for tag in map(image.get_tag, _COPIED_TAGS) if tag and _is_writable_tag(tag)]
        tags = {**metadata.tags, "dng": [(tag.code, tag.dtype, tag.count, tag.value) for tag in copied_tags]}
    shading = compute_shading_grid(
        image.opcode_lists, image.active_area, image.crop, image.cfa_pattern, image.channel_count
    )
    return replace(metadata, tags=tags if shading is None else tags | {"shading": shading})


def _read_header_metadata(image: _RawImage, exif: dict[str, dict[int, Any]]) -> BurstMetadata:
    """Read an exposure's size, pixel aspect and lossiness, with a note of any skipped mandatory opcodes."""
    width_scale, height_scale = image.get_numbers("DefaultScale", [1, 1])
    metadata = build_raw_metadata(image.crop, image.channel_count, exif)
    metadata = apply_pixel_aspect_ratio(metadata, width_scale / height_scale)
    if skipped_names := check_mandatory_opcodes(image.opcode_lists):
        note = f"These mandatory DNG opcodes were not applied: {', '.join(skipped_names)}."
        metadata = replace(metadata, tags={**metadata.tags, "notes": (note,)})
    has_jpeg_xl_loss = bool(image.get_numbers(_JPEG_XL_DISTANCE_TAG).any())
    return replace(metadata, compressed=image.page.compression == COMPRESSION.JPEG_LOSSY or has_jpeg_xl_loss)


def read_image_headers(path: Path) -> list[StillHeader]:
    """Read the header of every exposure in a DNG file, without decoding pixels.

    The file's capture time is given only to a single exposure, since it cannot be the time of several.
    """
    with path.open("rb") as file:
        exif = read_tiff_exif(file)
    with tifffile.TiffFile(path) as tiff:
        exposure_metadata = [
            _read_header_metadata(_RawImage(*entry), exif) for entry in _find_raw_pages(tiff)
        ]
        orientation = Orientation.from_exif(tiff.pages.first.tags.valueof("Orientation"))
    capture_time = parse_capture_time(exif) if len(exposure_metadata) == 1 else None
    return [
        StillHeader(
            metadata,
            partial(_load_frame, path, index),
            orientation,
            capture_time,
            partial(_read_full_metadata, path, index, metadata),
        )
        for index, metadata in enumerate(exposure_metadata)
    ]
