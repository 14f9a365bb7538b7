"""The high-resolution grid on which the estimate is defined."""

from dataclasses import dataclass

import numpy as np

from burstsharp.arrays import Array
from burstsharp.geometry import Box


@dataclass(frozen=True)
class Grid:
    """A rectangular window on the reference frame upsampled by `scale`."""

    scale: float
    """Grid pixels per display pixel of the reference."""
    anchor: tuple[int, int]
    """The display pixel (x, y) whose top-left corner is also that of upsampled pixel (0, 0)."""
    window: Box
    """In upsampled pixels."""

    @property
    def shape(self) -> tuple[int, int]:
        """The window's (height, width) in grid pixels."""
        return self.window.height, self.window.width

    @property
    def from_reference(self) -> Array:
        """The 3x3 transform from the reference's display coordinates to coordinates in the window."""
        offset_x, offset_y = (0.5 - np.array(self.anchor)) * self.scale - 0.5 - self.window[:2]
        return np.array([[self.scale, 0, offset_x], [0, self.scale, offset_y], [0, 0, 1]])

    @property
    def footprint(self) -> Box:
        """The window's bounding box in the reference's display pixels."""
        return Box.from_points((self.window.corners + 0.5) / self.scale - 0.5 + self.anchor)
