"""The options `rectify` and `aspect`: a quadrilateral of the reference, and the rectangle that it becomes."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from burstsharp import options
from burstsharp.arrays import Array, FloatArray
from burstsharp.develop.camera import interpolate_shading
from burstsharp.errors import InputError
from burstsharp.estimation.rectified_tile import compute_jacobians, warp_planes
from burstsharp.frames import BurstMetadata
from burstsharp.geometry import Box, make_translation, transform_points

type CornersOption = str | Sequence[float] | Sequence[Sequence[float]] | Array

# All values are chosen.
_MIN_SIDE_LR = 4
_MIN_CORNER_ANGLE_DEGREES = 10
_MAX_STRETCH = 8  # the largest magnification within the quadrilateral, over the smallest
_CORNER_SIGMA_LR = 0.5  # the error of a corner that the user picked
_FOCAL_LENGTH_LOG_SIGMA = 0.7  # around the image's diagonal, which is a normal lens's focal length
_RIGHT_ANGLE_COSINE_SIGMA = 0.02
_MAX_ASPECT_CORRECTION = 3  # the foreshortening at 70 degrees
_MAX_TILE_DISTORTION = 0.25  # the variation of the magnification over a tile, which has one PSF
_SIZE_TAGS = "fits", "micrometres"  # sky coordinates and the pixel size describe the reference's pixels


@dataclass(frozen=True, eq=False)
class Quadrilateral:
    """A validated `rectify` option."""

    corners: Array
    """(4, 2) display positions of the reference, clockwise from the output's top left."""
    aspect: float | None
    """The subject's width over its height, or None to estimate it."""

    @property
    def bounding_box(self) -> Box:
        """The region to track, of at least 8x8 pixels. It lies in every frame that holds the corners."""
        low = np.maximum(np.floor(self.corners.min(0) + 0.5), 0).astype(int)
        high = np.ceil(self.corners.max(0)).astype(int)
        low = np.maximum(np.minimum(low, high - options.MIN_SIDE_LENGTH_LR), 0)
        return Box(*low.tolist(), *np.maximum(high - low, options.MIN_SIDE_LENGTH_LR).tolist())

    def build_rectification(self, frame_size: tuple[int, int], scale: float) -> Rectification:
        """Size the output so that no side of the quadrilateral is enlarged by less than `scale`.

        Raises:
            InputError: Some part or direction would be stretched over 8 times as much as another.
        """
        aspect = self.aspect or estimate_aspect(self.corners, frame_size)
        top, right, bottom, left = _compute_side_lengths(self.corners)
        height = scale * max(left, right, top / aspect, bottom / aspect)
        rectification = Rectification(self.corners, (max(round(height * aspect), 1), max(round(height), 1)))
        stretches = np.linalg.svdvals(compute_jacobians(rectification.from_reference, self.corners))
        if stretches.max() > _MAX_STRETCH * stretches.min():
            raise InputError(
                f"it would stretch one part {stretches.max() / stretches.min():.0f} times as much as "
                f"another, and the limit is {_MAX_STRETCH}; check the corners and --aspect",
                option="rectify",
                value=self.format_corners(),
            )
        return rectification

    def format_corners(self) -> str:
        """Format the corners as the option's value, without loss."""
        return ",".join(repr(value).removesuffix(".0") for value in self.corners.ravel().tolist())


@dataclass(frozen=True, eq=False)
class Rectification:
    """The homography that takes a quadrilateral's corners to the outer corners of an image."""

    corners: Array
    """As in `Quadrilateral`."""
    size: tuple[int, int]
    """The image's (width, height)."""

    @property
    def from_reference(self) -> Array:
        """3x3, from the reference's display positions to the image's pixels."""
        to_pixels = np.array([[self.size[0], 0, -0.5], [0, self.size[1], -0.5], [0, 0, 1]])
        return np.asarray(to_pixels @ np.linalg.inv(_fit_unit_square(self.corners)))

    @property
    def scale(self) -> float:
        """The least enlargement among the four sides."""
        return float((np.tile(self.size, 2) / _compute_side_lengths(self.corners)).min())

    def resize(self, factor: float) -> Rectification:
        """Return the rectification of the same corners to an image `factor` times the size."""
        width, height = (max(round(side * factor), 1) for side in self.size)
        return replace(self, size=(width, height))

    def limit_stretch(self, position: Array, max_stretch: float) -> Rectification:
        """Shrink each axis until no direction is enlarged over `max_stretch` times at the image's `position`.

        Return `self` if none is.
        """
        source = transform_points(np.linalg.inv(self.from_reference), position)
        jacobian = compute_jacobians(self.from_reference, source) / max_stretch
        if np.linalg.norm(jacobian, 2) <= 1:
            return self
        factors = 1 / np.maximum(np.linalg.norm(jacobian, axis=1), 1)
        factors /= max(float(np.linalg.norm(factors[:, None] * jacobian, 2)), 1)  # along a diagonal
        width, height = np.maximum(factors * self.size, 1).astype(int).tolist()
        return replace(self, size=(width, height))

    def count_uniform_tiles(self) -> list[int]:
        """Count the (columns, rows) of tiles over each of which the magnification is nearly uniform."""
        jacobians = compute_jacobians(self.from_reference, self.corners)
        # From the top-left and bottom-right corners to their horizontal neighbors, then to the vertical ones.
        changes = jacobians[[[1, 3], [3, 1]]] @ np.linalg.inv(jacobians[[0, 2]])
        distortions = np.abs(np.log(np.linalg.svdvals(changes))).max((1, 2))
        return [math.ceil(distortion / _MAX_TILE_DISTORTION) for distortion in distortions]

    def warp_image(self, image: FloatArray, region: Box, interpolation: int) -> FloatArray:
        """Rectify `image`, (height, width, channels), which shows `region` of the reference at scale 1."""
        matrix = self.from_reference @ make_translation(*region[:2])
        planes = warp_planes(np.moveaxis(image, 2, 0), matrix, self.size, interpolation)
        return np.ascontiguousarray(np.moveaxis(planes, 0, 2))

    def convert_metadata(self, metadata: BurstMetadata, region: Box) -> BurstMetadata:
        """Return the rectified image's metadata: without a pixel size or FITS cards, and with its shading.

        The writers take an image to cover `region` linearly, so each cell of the lens-shading table gets the
        gain at the position that the image shows there.
        """
        tags = {key: value for key, value in metadata.tags.items() if key not in _SIZE_TAGS}
        if (table := tags.get("shading")) is not None:
            cells = (np.indices(table.shape[:2])[::-1].reshape(2, -1).T + 0.5) / table.shape[1::-1]
            fractions = ((cells * metadata.size - region[:2]) / region[2:]).clip(0, 1)
            positions = transform_points(_fit_unit_square(self.corners), fractions)
            gains = [interpolate_shading(metadata, position[:1], position[1:]) for position in positions]
            tags["shading"] = np.array(gains).reshape(table.shape)
        return replace(metadata, tags=tags)


def parse_quadrilateral(rectify: CornersOption | None, aspect: str | float | None) -> Quadrilateral | None:
    """Validate both options, and order the corners clockwise from the first, so that nothing is mirrored.

    Raises:
        InputError: The corners are not those of a convex quadrilateral, or `aspect` is invalid or alone.
    """
    if rectify is None:
        if aspect is not None:
            raise InputError("it applies only with --rectify; omit it", option="aspect", value=aspect)
        return None

    def build_error(detail: str) -> InputError:
        return InputError(detail, option="rectify", value=" ".join(str(rectify).split()))

    try:
        corners = np.array(rectify.split(",") if isinstance(rectify, str) else rectify, float).reshape(4, 2)
    except TypeError, ValueError:
        raise build_error("not eight numbers; write X1,Y1,X2,Y2,X3,Y3,X4,Y4, from the top left") from None
    if not ((corners >= -0.5) & (corners < 2**31)).all():
        raise build_error("a corner lies outside the frame; give positions in the reference's upright pixels")
    lengths = _compute_side_lengths(corners)
    if lengths.min() < _MIN_SIDE_LR:
        raise build_error(f"too small; make each side {_MIN_SIDE_LR} pixels or longer")
    directions = (np.roll(corners, -1, 0) - corners) / lengths[:, None]
    sines = np.linalg.det(np.stack([directions, np.roll(directions, -1, 0)], 1))
    if np.abs(sines).min() < math.sin(math.radians(_MIN_CORNER_ANGLE_DEGREES)):
        raise build_error("three corners lie almost on a line; give the four corners of a flat subject")
    if sines.min() < 0 < sines.max():
        raise build_error("the outline crosses itself or is concave; list the corners in order around it")
    return Quadrilateral(corners if sines[0] > 0 else corners[[0, 3, 2, 1]], _parse_aspect(aspect))


def _parse_aspect(aspect: str | float | None) -> float | None:
    """Convert `WIDTH:HEIGHT` or one number to a positive ratio. None stays None."""
    if aspect is None:
        return None
    options.reject_comma(aspect, option="aspect")
    width, *heights = map(options.parse_float_or_nan, re.split("[:x/]", str(aspect), maxsplit=1))
    height = heights[0] if heights else 1.0
    if not (width > 0 and height > 0 and 1e-4 < width / height < 1e4):
        detail = "not a ratio; write WIDTH:HEIGHT, such as 520:110, or one number"
        raise InputError(detail, option="aspect", value=aspect)
    return width / height


def estimate_aspect(corners: Array, frame_size: tuple[int, int]) -> float:
    """Estimate the width over the height of the rectangle that a pinhole camera shows at `corners`.

    The first two columns of the homography from the unit square are its sides in space, once their third
    components are multiplied by the focal length. That length is the one which makes them perpendicular,
    under a log-normal prior for the views that do not determine it. The third components measure how the
    sides converge, and are shrunk toward 0 as far as the corners' errors could explain them.
    """
    sides = _fit_unit_square(corners - corners.mean(0))[:, :2]
    top, right, bottom, left = _compute_side_lengths(corners)
    convergence_variances = (4 * _CORNER_SIGMA_LR / np.array([left + right, top + bottom])) ** 2
    convergences = sides[2] ** 3 / (sides[2] ** 2 + convergence_variances)
    offset = corners.mean(0) - Box(0, 0, *frame_size).center  # from the principal point
    lateral = sides[:2] + np.outer(offset, convergences)
    log_factors = np.linspace(-3, 3, 241) * _FOCAL_LENGTH_LOG_SIGMA
    depths = np.outer(np.hypot(*frame_size) * np.exp(log_factors), convergences)
    lengths = np.sqrt(np.square(lateral).sum(0) + np.square(depths))
    cosines = (lateral[:, 0] @ lateral[:, 1] + depths.prod(1)) / lengths.prod(1)
    cosine_sigma = np.hypot(_RIGHT_ANGLE_COSINE_SIGMA, 2 * _CORNER_SIGMA_LR / min(left, top))
    costs = np.square(cosines / cosine_sigma) + np.square(log_factors / _FOCAL_LENGTH_LOG_SIGMA)
    width, height = lengths[costs.argmin()]
    apparent = (top + bottom) / (left + right)
    return float(
        np.clip(width / height, apparent / _MAX_ASPECT_CORRECTION, apparent * _MAX_ASPECT_CORRECTION)
    )


def _fit_unit_square(corners: Array) -> Array:
    """Compute the 3x3 homography from the unit square to `corners`, with a last element of 1."""
    homogeneous = np.column_stack([corners, np.ones(4)])
    first, second, third, fourth = homogeneous
    # The depths at which the four rays form a parallelogram.
    depths = np.linalg.solve(np.column_stack([second, -third, fourth]), first)
    return np.column_stack([depths[0] * second - first, depths[2] * fourth - first, first])


def _compute_side_lengths(corners: Array) -> Array:
    """Compute the lengths of the top, right, bottom and left sides."""
    return np.asarray(np.linalg.norm(np.roll(corners, -1, 0) - corners, axis=1))
