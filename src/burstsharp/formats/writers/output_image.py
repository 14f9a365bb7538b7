"""The image that a writer receives, and its conversions to stored samples."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from burstsharp.arrays import Array
from burstsharp.develop.render import (
    DisplayTransform,
    apply_shading_only,
    build_display_transform,
    render_image,
    render_strips,
)
from burstsharp.develop.tags import MICROMETERS_PER_INCH, Tags, get_tags
from burstsharp.formats.samples import get_full_scale
from burstsharp.frames import BurstMetadata
from burstsharp.geometry import Box

DEFAULT_DPI = 72, 72
"""The (x, y) resolution, in pixels per inch, that EXIF prescribes when the pixel size is unknown."""
_DTYPE_BY_BIT_DEPTH: dict[int, DTypeLike] = {8: np.uint8, 16: np.uint16, 32: np.float32}


@dataclass(frozen=True, eq=False)
class OutputImage:
    """A reconstructed image, with everything that is needed to encode it.

    Attributes:
        image: Fractions of full scale, (height, width) or (height, width, channels).
        metadata: The burst's metadata, with the tags to write.
        region: The part of the reference frame that `image` shows, in input pixels.
        scale: Output pixels per input pixel.
        bayer: Whether a DNG is written as a Bayer mosaic.
        display_transform: The transform for display formats, or None to fit one to `image`.
        bit_depth: The requested bits per sample, or None for the format's default.
        maps: The result of `render_maps`, for a format that stores them with the image.
    """

    image: Array
    metadata: BurstMetadata
    region: Box
    scale: float
    bayer: bool = False
    display_transform: DisplayTransform | None = None
    bit_depth: int | None = None
    maps: Mapping[str, Array] = field(default_factory=dict)

    @property
    def tags(self) -> Tags:
        """The tags to write."""
        return get_tags(self.metadata)

    @property
    def is_raw(self) -> bool:
        """Whether the values are linear camera RAW data, which must be developed for display."""
        return "camera_from_xyz" in self.tags

    @property
    def sample_dtype(self) -> np.dtype[Any]:
        """The type that `bit_depth` selects. It is the input's by default, and for its own integer depth."""
        dtype = self.metadata.dtype
        if self.bit_depth is None or (self.bit_depth == 8 * dtype.itemsize and get_full_scale(dtype)):
            return dtype
        return np.dtype(_DTYPE_BY_BIT_DEPTH[self.bit_depth])

    @property
    def _levels(self) -> tuple[float, float]:
        """The (black, white) sample values of the input, which correspond to 0 and 1 in `image`."""
        return self.tags.get("levels", (0.0, get_full_scale(self.metadata.dtype) or 1.0))

    def render_counts(self, dtype: DTypeLike) -> Array:
        """Render the image in the input's sample units, as (height, width, channels) of `dtype`.

        sample = black + image * (white - black), rounded and clipped for an integer `dtype`. If that has
        another width than the input's type, black and white are the ends of its range.
        """
        levels = self._levels
        if np.dtype(dtype).kind != "f" and np.dtype(dtype).itemsize != self.metadata.dtype.itemsize:
            levels = 0, np.iinfo(np.dtype(dtype).str).max
        return render_image(self.image, self.metadata, self.region, apply_shading_only, dtype, levels)

    def render_fractions(self) -> Array:
        """Render the image as float32 fractions of full scale, unclipped, (height, width, channels)."""
        return render_image(self.image, self.metadata, self.region, apply_shading_only, np.float32, (0, 1))

    def iter_count_strips(self, dtype: DTypeLike) -> Iterator[Array]:
        """Yield the result of `render_counts` in strips from the top, each starting on an even row."""
        return render_strips(self.image, self.metadata, self.region, apply_shading_only, dtype, self._levels)

    def render_for_display(self, dtype: type[np.uint8 | np.uint16]) -> Array:
        """Render the image developed, tone-mapped or stretched to the range of `dtype`.

        Returns:
            Display values, (height, width, channels).
        """
        transform = self.display_transform or build_display_transform(
            self.image, self.metadata, self.region, stretch=not self.metadata.video
        )
        return render_image(
            self.image, self.metadata, self.region, transform, dtype, (0, np.iinfo(dtype).max)
        )

    def encode_exif(self) -> bytes:
        """Encode the EXIF tags as the TIFF structure that JPEG and PNG embed; empty if there are none."""
        if not any(self.tags.get("exif", {}).values()):
            return b""
        from burstsharp.formats.exif import encode_exif_block

        size = self.image.shape[1], self.image.shape[0]
        dpi = self.compute_resolution(MICROMETERS_PER_INCH) or DEFAULT_DPI
        return encode_exif_block(self.tags["exif"], size, "icc" in self.tags, dpi)

    def compute_resolution(self, unit_micrometers: float) -> tuple[float, float] | None:
        """Compute the (x, y) pixels per length `unit_micrometers`, or None if the pixel size is unknown."""
        pixel_size = self.tags.get("micrometres")
        return (unit_micrometers / pixel_size[0], unit_micrometers / pixel_size[1]) if pixel_size else None
