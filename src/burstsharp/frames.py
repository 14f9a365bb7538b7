"""Frames as the sensor or codec recorded them, and the metadata that their files state.

Conventions for the whole project: arrays are indexed [row, column], positions are (x, y), and pixel j is
centered on position j. *Display* positions are those of the upright image with square pixels.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from burstsharp.arrays import Array, FloatArray, allocate_zeros, as_float32
from burstsharp.geometry import Box


class NoiseCurve(NamedTuple):
    """A frame's noise variance relative to the burst's noise model, as a function of the value."""

    levels: FloatArray
    """(channels, knots): increasing fractions of full scale."""
    factors: FloatArray
    """(channels, knots): the factor on the variance at each level."""

    def compute_factors(self, values: FloatArray, color_indices: Array) -> FloatArray:
        """Compute each pixel's factor, (height, width), as the mean over (height, width, depth) `values`.

        `color_indices` gives the channel of each pixel of a mosaic.
        """
        depth, total = values.shape[2], allocate_zeros(values, values.shape[:2])
        for channel, curve in enumerate(zip(self.levels, self.factors, strict=True)):
            factors = as_float32(np.interp(values[..., channel % depth], *curve))
            total += factors / depth if depth > 1 else factors * (color_indices == channel)
        return as_float32(total)


@dataclass(frozen=True, eq=False)
class Frame:
    """One exposure, upright but never resampled: an image, a mosaic, or one field of interlaced video."""

    name: str
    index: int
    """As `--reference` and `--frames` count. The two fields of a video frame share it."""
    pixels: Array
    """(height, width, channels) in a compact native-endian type, all finite. A mosaic has one channel."""
    black: float | FloatArray = 0.0
    white: float | FloatArray = 1.0
    """The stored values of zero and of full scale: one number, or one for each color."""
    can_saturate: bool = True
    """Whether values at full scale are saturated. For floats, only if many of them equal 1."""
    cfa_pattern: Array | None = None
    """A mosaic's repeating tile of color indices (0 red, 1 green, 2 blue), starting at pixel (0, 0)."""
    valid: NDArray[np.bool_] | None = None
    """(height, width), False where nothing was recorded: transparent, NaN, hot or masked pixels."""
    pitch: tuple[float, float] = (1.0, 1.0)
    origin: tuple[float, float] = (0.0, 0.0)
    """Pixel (x, y) lies at display position origin + pitch * (x, y). A field's vertical pitch is 2."""
    noise: tuple[float, float] | None = None
    """The file's noise profile (shot, read): variance = shot * value + read, in units of full scale."""
    noise_curve: NoiseCurve | None = None
    """Its noise relative to the other frames', if it has another exposure or comes from another encoder."""
    time: float | None = None
    """The start of the exposure, in seconds from any origin."""
    quality: float = 1.0
    """How well the codec preserved this frame, in (0, 1]. It scales the weight of its samples."""
    quantizer_step: float | None = None
    """The codec's step for low-frequency luma coefficients of an orthonormal DCT, in units of full scale.
    None if the coding is lossless or does not state it."""
    picture_type: str | None = None
    """The letter I, P or B for a frame of inter-coded video, and otherwise None."""
    initial_homography: Array | None = None
    """A homography that is known already, as from a pack: from its display positions to the reference's."""
    gyro_homography: Array | None = None
    """A pack's homography from the gyroscope alone."""
    orientation: tuple[bool, bool, bool] = (False, False, False)
    """The (flip x, flip y, transpose) that was applied to the stored pixels."""

    @property
    def box(self) -> Box:
        """The box of all stored pixels."""
        return Box(0, 0, self.pixels.shape[1], self.pixels.shape[0])

    @property
    def to_display(self) -> Array:
        """The 3x3 affine map from stored pixels to display positions."""
        return np.array([[self.pitch[0], 0, self.origin[0]], [0, self.pitch[1], self.origin[1]], [0, 0, 1]])

    def get_color_indices(self) -> NDArray[np.uint8]:
        """Return the CFA color of each pixel of a mosaic, (height, width)."""
        assert self.cfa_pattern is not None
        height, width = self.pixels.shape[:2]
        repeat_counts = -(-height // self.cfa_pattern.shape[0]), -(-width // self.cfa_pattern.shape[1])
        return np.ascontiguousarray(
            np.tile(self.cfa_pattern.astype(np.uint8), repeat_counts)[:height, :width]
        )

    def get_values(self) -> FloatArray:
        """Return (pixels - black) / (white - black): fractions of full scale, in a new array."""
        black, white = np.asarray(self.black, np.float32), np.asarray(self.white, np.float32)
        if self.cfa_pattern is not None and (black.ndim or white.ndim):
            color_indices = self.get_color_indices()[..., None]
            black, white = np.broadcast_to(black, 3)[color_indices], np.broadcast_to(white, 3)[color_indices]
        values: FloatArray = self.pixels.astype(np.float32, order="C")
        values -= black
        values /= white - black
        return values

    def crop(self, box: Box) -> Frame:
        """Return a view of the stored pixels in `box`, which keep their display positions and colors."""
        return replace(
            self,
            pixels=self.pixels[box.slices],
            valid=None if self.valid is None else self.valid[box.slices],
            cfa_pattern=None
            if self.cfa_pattern is None
            else np.roll(self.cfa_pattern, (-box.y, -box.x), (0, 1)),
            origin=(self.origin[0] + self.pitch[0] * box.x, self.origin[1] + self.pitch[1] * box.y),
        )


class UnreadableFrame(NamedTuple):
    """A frame that could not be read, or whose size or type differs from the others'."""

    name: str
    index: int  # type: ignore[assignment]  # named as in Frame, at the cost of tuple.index
    reason: str


@dataclass(frozen=True, eq=False)
class BurstMetadata:
    """The properties that all frames of a burst share, and the tags that carry over to the output."""

    size: tuple[int, int]
    """Width and height in display pixels."""
    channels: int
    """The channel count of the result: 3 for a mosaic."""
    dtype: np.dtype[Any]
    """The bit depth that the output keeps."""
    rgb: bool = False
    """The channels are red, green and blue, rather than gray or unrelated bands."""
    linear: bool = False
    """The values are a RAW sensor's, whose noise grows with the signal."""
    white_balance: tuple[float, float, float] = (1.0, 1.0, 1.0)
    """Gains that make a neutral subject equal in all colors, green's being 1."""
    chroma_step: tuple[int, int] = (1, 1)
    """Upright (x, y) pixels per stored chroma sample: (2, 2) for 4:2:0."""
    compressed: bool = False
    """The coding was lossy, so the errors of neighboring pixels are correlated."""
    pixel_size: tuple[float, float] = (1.0, 1.0)
    """A pixel's width and height in display pixels: unequal when anamorphic, and unchanged by interlacing."""
    video: bool = False
    tags: Mapping[str, Any] = field(default_factory=dict)
    pack_reference_index: int | None = None
    """For a pack, the frame that its homographies were fitted to. None for any other source."""
    still_index: int | None = None
    """For a Motion or Live Photo, the index of its still, whose size and rendition are its own."""


class Burst(Protocol):
    """A sequence of frames that are decoded on demand."""

    @property
    def name(self) -> str:
        """The name of the whole input in messages."""

    @property
    def metadata(self) -> BurstMetadata:
        """The properties that its frames share."""

    @property
    def paths(self) -> Sequence[Path]:
        """Every file that is read."""

    def __len__(self) -> int:
        """Return the number of frame indices."""

    def read(self, frame_indices: Sequence[int], /) -> Iterator[Frame | UnreadableFrame]:
        """Yield these frames in this order, ascending or descending, with only a few in memory at a time."""
