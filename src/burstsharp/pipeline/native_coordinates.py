"""The display coordinates in which enlarged frames are solved, and their relation to the file's."""

from dataclasses import dataclass, replace

import numpy as np

from burstsharp.arrays import Array
from burstsharp.degradation.interpolation import Lattice
from burstsharp.frames import BurstMetadata, Frame
from burstsharp.geometry import Box
from burstsharp.options import MIN_SIDE_LENGTH_LR

_POSITION_DECIMALS = 6  # so that rounding errors leave a native sample on a whole position
_CORNER_TO_EDGE = np.array([[-0.5], [0.5]])  # from the centers of a box's first and last pixels
_MARGIN_LR = 1  # around a region, for the filter that resamples the output; chosen


@dataclass(frozen=True, eq=False)
class NativeCoordinates:
    """Display coordinates whose unit is one native pixel.

    Every length in the solver is in display pixels. In these coordinates its grid, windows and limits, and
    therefore its time and memory, are those of frames that were never enlarged.
    """

    to_file: Array
    """3x3, from these coordinates to the file's display positions. It scales and shifts each axis."""
    size: tuple[int, int]
    """The width and height of a frame."""

    @classmethod
    def from_frame(cls, frame: Frame, metadata: BurstMetadata) -> NativeCoordinates | None:
        """Return the coordinates of native samples in the file's display, or None if those serve as well.

        They do if the pixels are larger than a display pixel along at most one axis, as anamorphic ones are.
        """
        if min(metadata.pixel_size) <= 1:
            return None
        x, y = map(Lattice.from_phase, metadata.pixel_size, frame.origin, strict=True)
        to_file = np.array([[x.pitch, 0, x.origin], [0, y.pitch, y.origin], [0, 0, 1]])
        return cls(to_file, (x.count_samples(metadata.size[0]), y.count_samples(metadata.size[1])))

    @property
    def pitch(self) -> Array:
        """The (x, y) size of a native pixel in the file's display pixels."""
        return self.to_file.diagonal()[:2]

    def convert_frame(self, frame: Frame) -> Frame:
        """Return `frame`, whose geometry is in the file's display, in these coordinates."""
        return transform_frame(frame, np.linalg.inv(self.to_file))

    def restore_frame(self, frame: Frame) -> Frame:
        """Return `frame` with its geometry in the file's display: the inverse of `convert_frame`."""
        return transform_frame(frame, self.to_file)

    def restore_homography(self, homography: Array | None) -> Array | None:
        """Express a homography between two frames in the file's display positions."""
        return _conjugate_homography(homography, self.to_file)

    def convert_bounds(self, box: Box) -> Array:
        """Return the outer edges of the file's `box` in these coordinates: ((left, top), (right, bottom))."""
        return np.asarray((box.corners[::2] + _CORNER_TO_EDGE - self.to_file[:2, 2]) / self.pitch)

    def convert_box(self, box: Box) -> Box:
        """Return the native pixels that are solved for the file's `box`: at least 8 along each side."""
        covering = Box.from_points(np.rint(self.convert_bounds(box) - 1e-6 * _CORNER_TO_EDGE)).pad(_MARGIN_LR)
        sides = np.minimum(np.maximum(covering[2:], MIN_SIDE_LENGTH_LR), self.size)
        corner = np.clip(covering[:2] - (sides - covering[2:]) // 2, 0, self.size - sides)
        return Box(*corner.tolist(), *sides.tolist())

    def restore_box(self, box: Box) -> Box:
        """Return the file's display pixels that the native `box` covers, to the nearest pixel."""
        low, high = np.rint((box.corners[::2] + _CORNER_TO_EDGE) * self.pitch + self.to_file[:2, 2] + 0.5)
        return Box(*low.astype(int).tolist(), *(high - low).astype(int).tolist())


def transform_frame(frame: Frame, transform: Array) -> Frame:
    """Apply a change of display coordinates, which scales and shifts each axis, to a frame's geometry."""
    (pitch_x, _, x), (_, pitch_y, y), _ = (transform @ frame.to_display).round(_POSITION_DECIMALS).tolist()
    return replace(
        frame,
        pitch=(pitch_x, pitch_y),
        origin=(x, y),
        initial_homography=_conjugate_homography(frame.initial_homography, transform),
        gyro_homography=_conjugate_homography(frame.gyro_homography, transform),
    )


def _conjugate_homography(homography: Array | None, transform: Array) -> Array | None:
    """Compute T H T^-1, which is `homography` after the change of coordinates T."""
    return None if homography is None else np.asarray(transform @ homography @ np.linalg.inv(transform))
