"""The geometry of tiles: their limits, their grids, the calibration samples, blending and resizing."""

from dataclasses import dataclass
from math import ceil

import cv2
import numpy as np
from PIL import Image

from burstsharp.arrays import Array, FloatArray
from burstsharp.estimation.model import BurstModel
from burstsharp.geometry import Box
from burstsharp.imaging.color import get_chroma_sigma
from burstsharp.imaging.filters import blur_gaussian
from burstsharp.imaging.grid import Grid
from burstsharp.imaging.preview import average_channels, render_preview
from burstsharp.imaging.psf import compute_support_radius
from burstsharp.networks.unrolled import SIZE_MULTIPLE

# All values are chosen.
_MIN_HALO_LR = 4
_CALIBRATION_TILE_COUNT, _MIN_CALIBRATION_TILE_SIDE = 8, 32
_TEXTURE_MAP_PIXELS = 250_000
_CANDIDATE_COUNT = 16  # positions along each axis of a sector


@dataclass(frozen=True)
class TilingConfig:
    """The limits that bound time and memory.

    Pixels are the output grid's, and samples are summed over frames.
    """

    max_untiled_samples: float = 4_000_000
    """The most that is calibrated and solved as a single tile."""
    max_full_profile_pixels: float = 4_000_000
    """A larger output uses the fast profile, if the method allows it."""
    max_tile_side: int = 640
    max_tile_samples: float = 3_000_000
    max_calibration_pixels: float = 600_000
    max_calibration_samples: float = 2_000_000
    """The totals over the sample tiles on which a large output is calibrated."""
    max_group_frame_count: int = 500
    """A longer burst is solved in groups of at most about this many frames."""
    blend_radius_lr: int = 3
    """Neighboring tiles overlap by twice this."""
    max_device_tile_side: int = 3000
    device_bytes_per_pixel: int = 800
    device_bytes_per_sample: int = 100


def compute_output_size(region: Box, scale: float) -> tuple[int, int]:
    """Compute the (width, height) of `region` at `scale`, each rounded to the nearest pixel."""
    return int(region.width * scale + 0.5), int(region.height * scale + 0.5)


def build_tile_grid(model: BurstModel, grid_scale: float, box: Box) -> Grid:
    """Build the grid that covers `box`, in pixels of the enlarged region, plus the PSF's halo."""
    chroma_sigma = get_chroma_sigma(model.metadata)
    support_radius = compute_support_radius(
        model.psf, model.reference.blur_geometry, grid_scale, chroma_sigma
    )
    halo = max(support_radius + ceil(grid_scale), ceil(_MIN_HALO_LR * grid_scale)) + 2
    # All tiles lie on one lattice, so that the network's strides fall alike in neighboring tiles.
    low, high = np.floor(box.pad(halo).corners[::2] / SIZE_MULTIPLE).astype(int) * SIZE_MULTIPLE
    return Grid(grid_scale, model.region[:2], Box.from_points(np.array([low, high + SIZE_MULTIPLE - 1])))


def select_calibration_boxes(model: BurstModel, output_box: Box, total_pixels: float) -> list[Box]:
    """Select the most textured square in each of up to 8 sectors of `output_box`, `total_pixels` in all.

    Their spread over the image is what determines the homographies.
    """
    count = _CALIBRATION_TILE_COUNT
    column_count = int(np.clip(round(np.sqrt(count * output_box.width / output_box.height)), 1, count))
    sectors = output_box.split(column_count, max(1, count // column_count))
    shrink_factor = max(1, int(np.sqrt(model.region.area / _TEXTURE_MAP_PIXELS)))
    preview = render_preview(model.reference.frame, model.region, shrink_factor)
    gray = average_channels(model.intensity_scale.normalize(preview))
    map_scale = output_box.width / gray.shape[1]
    side = max(int(np.sqrt(total_pixels / len(sectors))), _MIN_CALIBRATION_TILE_SIDE)
    texture = cv2.blur(np.sqrt(np.abs(gray - blur_gaussian(gray, 1.5))), (ceil(side / map_scale),) * 2)
    boxes = []
    for sector in sectors:
        width, height = min(side, sector.width), min(side, sector.height)
        xs = np.linspace(sector.x, sector.x + sector.width - width, _CANDIDATE_COUNT).astype(int)
        ys = np.linspace(sector.y, sector.y + sector.height - height, _CANDIDATE_COUNT).astype(int)
        rows = np.minimum((ys + height / 2) / map_scale, len(texture) - 1).astype(int)
        scores = texture[rows][:, ((xs + width / 2) / map_scale).astype(int)]
        row, column = np.unravel_index(scores.argmax(), scores.shape)
        boxes.append(Box(int(xs[column]), int(ys[row]), width, height))
    return boxes


def blend_tile(output: Array, tile_image: FloatArray, box: Box, overlap: int) -> None:
    """Add `tile_image` to `box` of `output`, with linear ramps of `overlap` pixels on its interior sides.

    Both images are (height, width, channels), and both are modified.
    """
    ramp = (np.arange(overlap, dtype=np.float32)[:, None, None] + 0.5) / overlap
    for lines, start, total in zip(
        (tile_image.swapaxes(0, 1), tile_image), box[:2], output.shape[1::-1], strict=True
    ):
        if start > 0:
            lines[:overlap] *= ramp
        if start + len(lines) < total:
            lines[-overlap:] *= ramp[::-1]
    output[box.slices] += tile_image


def resample_lanczos(image: Array, bounds: Array, size: tuple[int, int]) -> FloatArray:
    """Resample part of `image`, (height, width, channels), to `size`, replicating its border as needed.

    `bounds` is ((left, top), (right, bottom)), where the whole image is ((0, 0), (width, height)).
    """
    margin = max(0, ceil(max(-bounds[0].min(), (bounds[1] - image.shape[1::-1]).max())))
    left, top, right, bottom = (bounds + margin).ravel().tolist()
    resized = np.empty((size[1], size[0], image.shape[2]), np.float32)
    for channel in range(image.shape[2]):
        plane = Image.fromarray(np.pad(image[..., channel].astype(np.float32, copy=False), margin, "edge"))
        resized[..., channel] = np.asarray(
            plane.resize(size, Image.Resampling.LANCZOS, (left, top, right, bottom))
        )
    return resized
