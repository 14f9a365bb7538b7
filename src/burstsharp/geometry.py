"""Plane geometry: pixel boxes, homographies, and the eight motion parameters that adjust a homography.

Positions are (x, y), and pixel j is centered on position j.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from burstsharp.arrays import Array

MOTION_DOF_COUNTS = {"shift": 2, "affine": 6, "homography": 8, "local": 8, "auto": 8}
"""The number of leading motion parameters that each `--motion` estimates."""
LOCAL_MOTIONS = ("auto", "local")
"""The values of `--motion` that allow a displacement field on top of the homography."""

_MAX_COORDINATE = 1e6  # pixels; bounds points that a homography sends towards infinity
_MAX_MAGNIFICATION = 8  # frame pixels per reference pixel; chosen
_MIN_DISTORTION_RATIO = 0.3  # shorter / longer pixel side, and nearest / farthest corner depth; chosen
# One 3x3 generator for each motion parameter: x shift, y shift, roll, zoom, stretch, shear, x tilt, y tilt.
_GENERATORS = np.array(
    [
        [[0, 0, 1], [0, 0, 0], [0, 0, 0]],
        [[0, 0, 0], [0, 0, 1], [0, 0, 0]],
        [[0, -1, 0], [1, 0, 0], [0, 0, 0]],
        [[1, 0, 0], [0, 1, 0], [0, 0, 0]],
        [[1, 0, 0], [0, -1, 0], [0, 0, 0]],
        [[0, 1, 0], [1, 0, 0], [0, 0, 0]],
        [[0, 0, 0], [0, 0, 0], [-1, 0, 0]],
        [[0, 0, 0], [0, 0, 0], [0, -1, 0]],
    ],
    float,
)
_FLAT_GENERATORS = _GENERATORS.reshape(8, 9)
# The generators are orthogonal, so these rows give a matrix's coordinates in them.
_DUAL_GENERATORS = _FLAT_GENERATORS / np.square(_FLAT_GENERATORS).sum(1, keepdims=True)
_IDENTITY = np.eye(3)


class Box(NamedTuple):
    """A rectangle of whole pixels, whose top-left pixel is (x, y)."""

    x: int
    y: int
    width: int
    height: int

    @classmethod
    def from_points(cls, points: Array) -> Box:
        """Return the smallest box whose pixel centers enclose the (x, y) rows of `points`."""
        points = points.clip(-_MAX_COORDINATE, _MAX_COORDINATE)
        low, high = np.floor(points.min(0)), np.ceil(points.max(0))
        return cls(int(low[0]), int(low[1]), int(high[0] - low[0]) + 1, int(high[1] - low[1]) + 1)

    @property
    def slices(self) -> tuple[slice, slice]:
        """The (row, column) slices that select the box from an array."""
        return slice(self.y, self.y + self.height), slice(self.x, self.x + self.width)

    @property
    def area(self) -> int:
        """The number of pixels."""
        return self.width * self.height

    @property
    def center(self) -> Array:
        """The (x, y) position of the center."""
        return np.array([self.x + (self.width - 1) / 2, self.y + (self.height - 1) / 2])

    @property
    def corners(self) -> Array:
        """The (4, 2) positions of the corner pixels, clockwise from the top left."""
        right, bottom = self.x + self.width - 1, self.y + self.height - 1
        return np.array([[self.x, self.y], [right, self.y], [right, bottom], [self.x, bottom]], float)

    def pad(self, margin: int) -> Box:
        """Return the box extended by `margin` pixels on each side."""
        return Box(self.x - margin, self.y - margin, self.width + 2 * margin, self.height + 2 * margin)

    def intersect(self, other: Box) -> Box:
        """Return the intersection with `other`, which has zero area if they are disjoint."""
        x, y = max(self.x, other.x), max(self.y, other.y)
        right = min(self.x + self.width, other.x + other.width)
        bottom = min(self.y + self.height, other.y + other.height)
        return Box(x, y, max(right - x, 0), max(bottom - y, 0))

    def split(self, column_count: int, row_count: int) -> list[Box]:
        """Partition the box into nearly equal boxes, in row-major order."""
        xs, ys = (
            np.linspace(0, side, count + 1).astype(int).tolist()
            for side, count in ((self.width, column_count), (self.height, row_count))
        )
        return [
            Box(self.x + x0, self.y + y0, x1 - x0, y1 - y0)
            for y0, y1 in pairwise(ys)
            for x0, x1 in pairwise(xs)
        ]

    def relative_to(self, other: Box) -> Box:
        """Return the box in coordinates whose origin is the top-left pixel of `other`."""
        return Box(self.x - other.x, self.y - other.y, self.width, self.height)


def transform_points(homography: Array, points: Array) -> Array:
    """Apply a 3x3 homography to points of shape (..., 2), and return the same shape."""
    mapped = points @ homography[:, :2].T + homography[:, 2]
    return np.asarray(mapped[..., :2] / mapped[..., 2:])


def make_translation(x: float, y: float) -> Array:
    """Return the 3x3 homography that adds (x, y) to a position."""
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], float)


def compute_pixel_size(homography: Array, point: Array) -> tuple[float, float]:
    """Compute the width and height that a unit square at `point` has after `homography`."""
    center, right, below = transform_points(homography, point + np.array([[0, 0], [1, 0], [0, 1]]))
    return float(np.linalg.norm(right - center)), float(np.linalg.norm(below - center))


def compute_max_corner_distance(first: Array, second: Array, box: Box) -> float:
    """Compute the largest x or y difference, in pixels, between two homographies at the corners of `box`."""
    return float(np.abs(transform_points(first, box.corners) - transform_points(second, box.corners)).max())


def is_plausible_homography(homography: Array, box: Box) -> bool:
    """Return whether a frame-to-reference homography neither mirrors, folds nor flattens `box`.

    `box` is in the reference's pixels. A magnification of 8 or more is implausible too.
    """
    if not np.isfinite(homography).all() or np.linalg.det(homography) <= 1e-6:
        return False
    inverse = np.linalg.inv(homography)
    depths = box.corners @ inverse[2, :2] + inverse[2, 2]
    width, height = compute_pixel_size(inverse, box.center)
    keeps_shape = _MIN_DISTORTION_RATIO * max(width, height) < min(width, height) < _MAX_MAGNIFICATION
    return bool(depths.min() > _MIN_DISTORTION_RATIO * depths.max() and keeps_shape)


@dataclass(frozen=True)
class MotionBasis:
    """Parameterizes homographies by eight displacements, each in pixels at the border of `box`.

    H = T^-1 (I + sum_k p_k G_k / radius) T, where T is `to_normalized` and G_k are the generators of x shift,
    y shift, roll, zoom, stretch, shear, x tilt and y tilt.
    """

    box: Box

    @property
    def radius(self) -> float:
        """Half the longer side of the box, in pixels."""
        return max(self.box.width, self.box.height) / 2

    @cached_property
    def to_normalized(self) -> Array:
        """The 3x3 similarity that maps the box into [-1, 1]."""
        (x, y), radius = self.box.center.tolist(), self.radius
        return np.array([[1 / radius, 0, -x / radius], [0, 1 / radius, -y / radius], [0, 0, 1]])

    @cached_property
    def _from_normalized(self) -> Array:
        """The inverse of `to_normalized`."""
        return np.linalg.inv(self.to_normalized)

    def build_homography(self, parameters: Array) -> Array:
        """Return the 3x3 homography of the first eight `parameters`."""
        normalized = _IDENTITY + (parameters[:8] @ _FLAT_GENERATORS).reshape(3, 3) / self.radius
        return np.asarray(self._from_normalized @ normalized @ self.to_normalized)

    def extract_parameters(self, homography: Array) -> Array:
        """Return the eight parameters of `homography`: the inverse of `build_homography`."""
        normalized = self.to_normalized @ homography @ self._from_normalized
        change = normalized / normalized[2, 2] - _IDENTITY
        return np.asarray(_DUAL_GENERATORS @ change.ravel() * self.radius)

    def compute_jacobian(self, points: Array) -> Array:
        """Compute d(position) / d(parameters) at the identity, (..., 2, 8), for points of shape (..., 2)."""
        normalized = transform_points(self.to_normalized, points)
        homogeneous = np.concatenate([normalized, np.ones_like(normalized[..., :1])], -1)
        derivatives = np.tensordot(homogeneous, _GENERATORS.T, 1)
        return np.asarray(derivatives[..., :2, :] - normalized[..., None] * derivatives[..., 2:, :])

    def compute_rms_displacement(self, covariance: Array) -> float:
        """Compute the RMS position error over the box, in pixels, for parameter errors of `covariance`.

        It is sqrt(mean(trace(J C J'))) over the four Gauss-Legendre points, with C = covariance[:8, :8].
        """
        jacobian = self.compute_jacobian(self.box.center + (self.box.corners - self.box.center) / np.sqrt(3))
        return float(np.sqrt(np.einsum("pai,ij,paj", jacobian, covariance[:8, :8], jacobian) / 4))
