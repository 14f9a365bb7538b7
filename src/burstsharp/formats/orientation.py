"""The eight EXIF orientations, applied by flips and transposes without resampling."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from burstsharp.arrays import Array
from burstsharp.develop.tags import get_tags
from burstsharp.frames import BurstMetadata, Frame


class Orientation(NamedTuple):
    """An orientation transform: the flips are applied first, then the transpose. The default is identity."""

    flip_x: bool = False
    """Reverse the order of the columns."""
    flip_y: bool = False
    """Reverse the order of the rows."""
    transpose: bool = False
    """Exchange the x and y axes."""

    @classmethod
    def from_exif(cls, orientation: object) -> Orientation:
        """Return the stored-to-upright transform of an EXIF Orientation (1 to 8), or else the identity."""
        return cls(orientation in (2, 3, 7, 8), orientation in (3, 4, 6, 7), orientation in (5, 6, 7, 8))

    def invert(self) -> Orientation:
        """Return the transform that undoes this one."""
        return Orientation(*self.transform_pair((self.flip_x, self.flip_y)), self.transpose)

    def compose(self, second: Orientation) -> Orientation:
        """Return the transform that applies this one and then `second`."""
        flip_x, flip_y = self.transform_pair((second.flip_x, second.flip_y))
        return Orientation(self.flip_x != flip_x, self.flip_y != flip_y, self.transpose != second.transpose)

    def transform_pair[Item](self, xy: tuple[Item, Item]) -> tuple[Item, Item]:
        """Return an (x, y) pair, such as a size, with its items exchanged if this transform transposes."""
        return (xy[1], xy[0]) if self.transpose else xy

    def transform_array(self, array: Array) -> Array:
        """Flip and transpose the first two axes of a (height, width, ...) array. The result is contiguous."""
        flipped = array[:: -1 if self.flip_y else 1, :: -1 if self.flip_x else 1]
        return np.ascontiguousarray(flipped.swapaxes(0, 1) if self.transpose else flipped)

    def transform_metadata(self, metadata: BurstMetadata) -> BurstMetadata:
        """Transform the size, chroma step, pixel sizes and lens-shading map of `metadata`."""
        tags = get_tags(metadata).copy()
        if "shading" in tags:
            tags["shading"] = self.transform_array(tags["shading"])
        if "micrometres" in tags:
            tags["micrometres"] = self.transform_pair(tags["micrometres"])
        return replace(
            metadata,
            size=self.transform_pair(metadata.size),
            chroma_step=self.transform_pair(metadata.chroma_step),
            pixel_size=self.transform_pair(metadata.pixel_size),
            tags=tags,
        )

    def transform_frame(self, frame: Frame, display_size: tuple[int, int]) -> Frame:
        """Transform a frame's pixels, validity mask, CFA pattern and display geometry.

        Args:
            frame: Its `orientation` is composed with this transform in the result.
            display_size: (width, height) in display pixels, before the transform.
        """
        height, width = frame.pixels.shape[:2]
        origin_x, origin_y = frame.origin
        if self.flip_x:
            origin_x = display_size[0] - 1 - origin_x - frame.pitch[0] * (width - 1)
        if self.flip_y:
            origin_y = display_size[1] - 1 - origin_y - frame.pitch[1] * (height - 1)
        cfa_tile = frame.cfa_pattern
        if cfa_tile is not None:
            # After a flip, the tile starts at what was the last row or column.
            cfa_tile = self.transform_array(
                np.roll(cfa_tile, (-height * self.flip_y, -width * self.flip_x), (0, 1))
            )
        return replace(
            frame,
            pixels=self.transform_array(frame.pixels),
            valid=None if frame.valid is None else self.transform_array(frame.valid),
            cfa_pattern=cfa_tile,
            pitch=self.transform_pair(frame.pitch),
            origin=self.transform_pair((origin_x, origin_y)),
            orientation=Orientation(*frame.orientation).compose(self),
        )
