"""What the files state about each frame, for the reports."""

from typing import NamedTuple

from burstsharp.frames import BurstMetadata, Frame

# The 8-bit levels from black to white: in video (ITU-R BT.601) and in JPEG.
_VIDEO_LEVEL_COUNT, _STILL_LEVEL_COUNT = 219, 255


class FrameProperties(NamedTuple):
    """The fields of `FrameFate` with these names."""

    time: float | None = None
    picture_type: str | None = None
    quantizer: float | None = None

    @classmethod
    def from_frame(cls, frame: Frame, metadata: BurstMetadata) -> FrameProperties:
        """Read the properties of a decoded frame."""
        level_count = _VIDEO_LEVEL_COUNT if metadata.video else _STILL_LEVEL_COUNT
        return cls(
            frame.time, frame.picture_type, frame.quantizer_step and frame.quantizer_step * level_count
        )
