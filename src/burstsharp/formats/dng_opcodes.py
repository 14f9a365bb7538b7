"""DNG opcodes: value mappings, lens shading, bad pixels (DNG specification, "Opcode List Processing").

OpcodeList1 applies to the stored samples, OpcodeList2 to the linear values of the active area, and
OpcodeList3 to the same values after demosaicing. All parameters are big-endian.
"""

import struct
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from burstsharp.arrays import Array, FloatArray
from burstsharp.formats.errors import FileError
from burstsharp.geometry import Box


class OpcodeId(IntEnum):
    """Opcode identifiers, spelled as in the specification because messages show them."""

    WarpRectilinear = 1
    WarpFisheye = 2
    FixVignetteRadial = 3
    FixBadPixelsConstant = 4
    FixBadPixelsList = 5
    TrimBounds = 6
    MapTable = 7
    MapPolynomial = 8
    GainMap = 9
    DeltaPerRow = 10
    DeltaPerColumn = 11
    ScalePerRow = 12
    ScalePerColumn = 13
    WarpRectilinear2 = 14


_GEOMETRY_IDS = {
    OpcodeId.WarpRectilinear,
    OpcodeId.WarpFisheye,
    OpcodeId.WarpRectilinear2,
    OpcodeId.TrimBounds,
}
_BAD_PIXEL_IDS = {OpcodeId.FixBadPixelsConstant, OpcodeId.FixBadPixelsList}
_SHADING_IDS = {OpcodeId.GainMap, OpcodeId.FixVignetteRadial}
_MAP_IDS = {OpcodeId.MapTable, OpcodeId.MapPolynomial}
_DELTA_IDS = {OpcodeId.DeltaPerRow, OpcodeId.DeltaPerColumn}
_VALUE_IDS = _MAP_IDS | _DELTA_IDS | {OpcodeId.ScalePerRow, OpcodeId.ScalePerColumn}

# Identifier, DNG version, flags and parameter size in bytes.
_OPCODE_HEADER = struct.Struct(">4I")
_OPTIONAL_FLAG = 1
_AREA = struct.Struct(">4i4I")
# Row and column counts, spacing and origin of the grid (as fractions of the image), and plane count.
_GAIN_GRID = struct.Struct(">2I4dI")
# MapTable indexes, and returns, 16-bit integers in every list.
_MAX_TABLE_VALUE = 65535
# Cells per side of the lens-shading grid. Chosen: shading is smooth at this resolution.
SHADING_GRID_SIZE = 128


class Opcode(NamedTuple):
    """One entry of an opcode list."""

    identifier: int
    is_optional: bool
    parameters: bytes

    @property
    def name(self) -> str:
        """The specification's name, or `number N` for an unknown identifier."""
        return OpcodeId(self.identifier).name if self.identifier in OpcodeId else f"number {self.identifier}"

    @property
    def changes_values(self) -> bool:
        """Whether `apply_value_opcode` implements this opcode."""
        return self.identifier in _VALUE_IDS


class _Area(NamedTuple):
    """The samples that an opcode affects. `bottom` and `right` are exclusive."""

    top: int
    left: int
    bottom: int
    right: int
    first_plane: int
    plane_count: int
    row_pitch: int
    column_pitch: int


def parse_opcode_list(data: bytes) -> list[Opcode]:
    """Parse the value of an OpcodeList tag. Empty `data` gives an empty list."""
    opcodes, offset = [], 4
    for _ in range(int.from_bytes(data[:4])):
        identifier, _version, flags, size_bytes = _OPCODE_HEADER.unpack_from(data, offset)
        offset += _OPCODE_HEADER.size
        opcodes.append(Opcode(identifier, bool(flags & _OPTIONAL_FLAG), data[offset : offset + size_bytes]))
        offset += size_bytes
    return opcodes


def check_mandatory_opcodes(opcode_lists: Sequence[Sequence[Opcode]]) -> list[str]:
    """Return the names of the mandatory opcodes that are skipped without making sample values wrong.

    These are lens warps and trims, which would resample or crop every frame alike, and bad-pixel repairs
    outside OpcodeList1.

    Args:
        opcode_lists: OpcodeList1, OpcodeList2 and OpcodeList3.

    Raises:
        FileError: A mandatory opcode is unknown, or is lens shading that cannot be deferred to the output.
    """
    entries = [(number, opcode) for number, opcodes in enumerate(opcode_lists, 1) for opcode in opcodes]
    skipped_names = []
    for index, (list_number, opcode) in enumerate(entries):
        if opcode.is_optional or opcode.changes_values:
            continue
        if opcode.identifier in _GEOMETRY_IDS | _BAD_PIXEL_IDS:
            if opcode.identifier in _GEOMETRY_IDS or list_number > 1:
                skipped_names.append(opcode.name)
            continue
        context = ""
        if opcode.identifier in _SHADING_IDS and list_number > 1:
            # Shading gains are applied after the merge, which is valid only if every later opcode is linear.
            nonlinear = [later for _, later in entries[index:] if later.identifier in _MAP_IDS | _DELTA_IDS]
            if not nonlinear:
                continue
            context = f" before {nonlinear[0].name}"
        raise FileError(
            f"its mandatory DNG opcode {opcode.name} in OpcodeList{list_number} is not supported{context}; "
            "convert it to a linear DNG or a 16-bit TIFF"
        )
    return list(dict.fromkeys(skipped_names))


def _map_values(opcode: Opcode, values: Array, full_scale: float) -> Array:
    """Evaluate a MapTable or MapPolynomial f at `values`, whose nominal range is [0, `full_scale`].

    Negative values (noise below the black level) use the odd extension f(x) = 2 f(0) - f(-x), as Adobe's
    DNG SDK does, so that the noise keeps its mean.
    """
    (count,) = struct.unpack_from(">I", opcode.parameters, _AREA.size)
    offset, magnitudes = _AREA.size + 4, np.abs(values)
    if opcode.identifier == OpcodeId.MapTable:
        scale = _MAX_TABLE_VALUE / full_scale
        table = (np.frombuffer(opcode.parameters, ">u2", count, offset) / scale).astype(np.float32)
        mapped, value_at_zero = table[np.rint(magnitudes * scale).clip(0, count - 1).astype(int)], table[0]
    else:  # `count` is the degree.
        coefficients = np.frombuffer(opcode.parameters, ">f8", count + 1, offset)
        mapped, value_at_zero = np.polyval(coefficients[::-1], magnitudes), coefficients[0]
    return np.asarray(np.where(values < 0, 2 * value_at_zero - mapped, mapped))


def apply_value_opcode(
    opcode: Opcode, strip: FloatArray, first_row: int, full_scale: float, color_indices: Array | None = None
) -> None:
    """Apply a MapTable, MapPolynomial, DeltaPer* or ScalePer* opcode to a strip of rows, in place.

    Only samples in the opcode's area, planes and pitch change. They are clipped to +-`full_scale`.

    Args:
        opcode: An opcode for which `changes_values` is true.
        strip: Full-width rows of the image that the opcode's list applies to, (rows, width, planes).
        first_row: The index of the strip's first row in that image.
        full_scale: The top of the list's value range: the integer maximum in OpcodeList1, otherwise 1.
        color_indices: For OpcodeList3 on a mosaic, the demosaiced plane of each sample, (rows, width).
    """
    area = _Area(*_AREA.unpack_from(opcode.parameters))
    end_row, width = first_row + len(strip), strip.shape[1]
    if area.bottom <= area.top or area.right <= area.left:  # An empty rectangle means the whole image.
        area = area._replace(top=0, left=0, bottom=end_row, right=width)
    # Rows and columns of the area that precede the strip; they also offset the per-row and per-column tables.
    skipped_rows = len(range(area.top, first_row, area.row_pitch))
    skipped_columns = len(range(area.left, 0, area.column_pitch))
    top, left = area.top + skipped_rows * area.row_pitch, area.left + skipped_columns * area.column_pitch
    window = (
        slice(top - first_row, max(area.bottom - first_row, 0), area.row_pitch),
        slice(left, max(area.right, 0), area.column_pitch),
    )
    end_plane = area.first_plane + area.plane_count
    is_selected: Array | bool
    if color_indices is None:
        values, is_selected = strip[window][..., area.first_plane : end_plane], True
    else:
        planes = color_indices[window][..., None]
        values, is_selected = strip[window], (planes >= area.first_plane) & (planes < end_plane)
    if opcode.identifier in _MAP_IDS:
        result = _map_values(opcode, values, full_scale)
    else:
        table = np.frombuffer(opcode.parameters, ">f4", offset=_AREA.size + 4)
        if opcode.identifier in (OpcodeId.DeltaPerRow, OpcodeId.ScalePerRow):
            operand = table[skipped_rows : skipped_rows + values.shape[0], None, None]
        else:
            operand = table[skipped_columns : skipped_columns + values.shape[1], None]
        result = values + operand if opcode.identifier in _DELTA_IDS else values * operand
    np.copyto(values, result.clip(-full_scale, full_scale), where=is_selected)


def _build_interpolation_matrix(positions: Array, point_count: int) -> Array:
    """Build the (len(positions), point_count) matrix of linear interpolation, constant beyond the ends."""
    distances = np.abs(positions.clip(0, point_count - 1)[:, None] - np.arange(point_count))
    return np.asarray(1 - distances).clip(0)


def _evaluate_gain_map(
    parameters: bytes, x: Array, y: Array, active_area: Box, cfa_pattern: Array | None, channel_count: int
) -> Array:
    """Interpolate a GainMap bilinearly at columns `x` and rows `y` of the active area.

    A map that covers a fraction p of a color's CFA sites contributes gain^p to that color, so the product
    of all maps is the geometric mean over the sites.

    Returns:
        Gains, (len(y), len(x), channel_count).
    """
    area = _Area(*_AREA.unpack_from(parameters))
    row_count, column_count, spacing_y, spacing_x, origin_y, origin_x, map_count = _GAIN_GRID.unpack_from(
        parameters, _AREA.size
    )
    points = np.frombuffer(
        parameters, ">f4", row_count * column_count * map_count, _AREA.size + _GAIN_GRID.size
    ).reshape(row_count, column_count, map_count)
    weights_y = _build_interpolation_matrix((y / active_area.height - origin_y) / (spacing_y or 1), row_count)
    weights_x = _build_interpolation_matrix(
        (x / active_area.width - origin_x) / (spacing_x or 1), column_count
    )
    gains = np.stack([weights_y @ points[..., index] @ weights_x.T for index in range(map_count)], 2)
    site_fraction: Array
    if cfa_pattern is None:
        map_indices = np.arange(channel_count) - area.first_plane
        site_fraction = (map_indices >= 0) & (map_indices < area.plane_count)
        gains = gains[..., map_indices.clip(0, map_count - 1)]
    else:
        rows = area.top + area.row_pitch * np.arange(cfa_pattern.shape[0])
        columns = area.left + area.column_pitch * np.arange(cfa_pattern.shape[1])
        site_colors = cfa_pattern.take(rows, 0, mode="wrap").take(columns, 1, mode="wrap")
        site_fraction = (
            np.bincount(site_colors.ravel(), minlength=3)
            / np.bincount(cfa_pattern.ravel())
            / (area.row_pitch * area.column_pitch)
        )
    is_inside = np.outer(
        (y >= area.top - area.row_pitch) & (y <= area.bottom + area.row_pitch),
        (x >= area.left - area.column_pitch) & (x <= area.right + area.column_pitch),
    )
    return np.asarray(gains ** (site_fraction * is_inside[..., None]))


def _evaluate_radial_vignette(parameters: bytes, x: Array, y: Array, active_area: Box) -> Array:
    """Evaluate FixVignetteRadial's gain 1 + k0 r^2 + ... + k4 r^10 at columns `x` and rows `y`.

    r is the distance from the optical center, and is 1 at the farthest corner of the active area.

    Returns:
        Gains, (len(y), len(x), 1).
    """
    *coefficients, center_x, center_y = struct.unpack_from(">7d", parameters)
    width, height = active_area.width, active_area.height
    center_x, center_y = center_x * width, center_y * height
    max_radius_squared = max(center_x, width - center_x) ** 2 + max(center_y, height - center_y) ** 2
    radius_squared = np.add.outer((y - center_y) ** 2, (x - center_x) ** 2) / max_radius_squared
    return np.asarray(np.polyval([*coefficients[::-1], 1], radius_squared)[..., None])


def compute_shading_grid(
    opcode_lists: Sequence[Sequence[Opcode]],
    active_area: Box,
    crop: Box,
    cfa_pattern: Array | None,
    channel_count: int,
) -> FloatArray | None:
    """Multiply the GainMap and FixVignetteRadial gains of OpcodeList2 and OpcodeList3 on a grid over `crop`.

    Returns:
        Gains at the cell centers, (SHADING_GRID_SIZE, SHADING_GRID_SIZE, channel_count); None if all are 1.
    """
    cell_centers = (np.arange(SHADING_GRID_SIZE) + 0.5) / SHADING_GRID_SIZE
    x, y = crop.x + cell_centers * crop.width, crop.y + cell_centers * crop.height
    grid = np.ones((SHADING_GRID_SIZE, SHADING_GRID_SIZE, channel_count))
    for opcodes, list_pattern in ((opcode_lists[1], cfa_pattern), (opcode_lists[2], None)):
        for opcode in opcodes:
            if opcode.identifier == OpcodeId.GainMap:
                grid *= _evaluate_gain_map(opcode.parameters, x, y, active_area, list_pattern, channel_count)
            elif opcode.identifier == OpcodeId.FixVignetteRadial:
                grid *= _evaluate_radial_vignette(opcode.parameters, x, y, active_area)
    return None if (grid == 1).all() else grid.astype(np.float32)


def compute_valid_mask(opcodes: Sequence[Opcode], stored_samples: Array) -> NDArray[np.bool_] | None:
    """Return a (height, width) mask that is False at the pixels that FixBadPixels opcodes declare bad.

    The result is None if `opcodes` has no such opcode.
    """
    opcodes = [opcode for opcode in opcodes if opcode.identifier in _BAD_PIXEL_IDS]
    if not opcodes:
        return None
    is_valid = np.ones(stored_samples.shape[:2], bool)
    for opcode in opcodes:
        fields = np.frombuffer(opcode.parameters, ">u4").astype(int)
        if opcode.identifier == OpcodeId.FixBadPixelsConstant:
            is_valid &= stored_samples[..., 0] != fields[0]
            continue
        # The fields are the Bayer phase, the point count, the rectangle count, the points and the rectangles.
        points_end = 3 + 2 * fields[1]
        points = fields[3:points_end].reshape(-1, 2)
        is_valid[tuple(points[(points < is_valid.shape).all(1)].T)] = False
        for top, left, bottom, right in fields[points_end:].reshape(-1, 4):
            is_valid[top:bottom, left:right] = False
    return is_valid
