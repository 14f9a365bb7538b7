"""The hypothesis that gray frames are a Bayer mosaic whose file does not say so.

A *site* is one of the four positions in a 2x2 tile of pixels. In a gray image the local means of the sites
differ only by aliasing and noise, and equally along both diagonals. In a mosaic the two green sites, on one
diagonal, still do, and the others differ from them by the scene's color. That difference is fixed to the
sensor, whereas that of a fine pattern in the scene changes with the pattern's phase.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from burstsharp.arrays import Array, FloatArray
from burstsharp.degradation.probes import TILE_SIDE, build_hann_window, extract_tiles, select_tile_corners
from burstsharp.findings import Finding
from burstsharp.frames import BurstMetadata, Frame

_MAX_TILE_COUNT = 64  # chosen
_MAX_GAIN = 4.0  # of the white balance; chosen
# All values are tuned on mosaics, gray images and fine patterns. Each applies to the median over the tiles.
_MIN_COLOR_RATIO = 4.0  # the color difference over the greens' difference, in amplitude
_MIN_COLOR_FRACTION = 0.05  # the color difference over the standard deviation within a tile
_MAX_DRIFT_FRACTION = 0.25  # the change of the mean color between frames, over the color difference
_GREEN_OFF_DIAGONAL, _GREEN_ON_DIAGONAL = ("RGGB", "BGGR"), ("GRBG", "GBRG")


class Mosaic(NamedTuple):
    """A Bayer pattern under which gray frames are solved."""

    pattern: str
    """The colors of the top-left 2x2 pixels in reading order, such as `RGGB`."""
    white_balance: tuple[float, float, float]
    alternatives: tuple[str, ...] = ()
    """The patterns that fit the data equally well, including `pattern`. Empty if the user named it."""

    @property
    def finding(self) -> Finding:
        """The report of this mosaic."""
        if not self.alternatives:
            return Finding("mosaic", f"the frames were solved as a Bayer mosaic, {self.pattern}", "--cfa off")
        choices = " or ".join(f"--cfa {pattern}" for pattern in self.alternatives)
        description = (
            "the gray frames are a Bayer mosaic, but do not tell red from blue; the result is its "
            f"luminance, and {choices} gives color"
        )
        return Finding("mosaic", description, "--cfa off")

    def convert_metadata(self, metadata: BurstMetadata) -> BurstMetadata:
        """Return the metadata under which the mosaic is solved."""
        return replace(
            metadata, channels=3, rgb=True, linear=True, white_balance=self.white_balance, chroma_step=(1, 1)
        )

    def convert_frame(self, frame: Frame) -> Frame:
        """Return `frame` as a mosaic. A gray frame may be stored as three equal channels."""
        pixels = np.ascontiguousarray(frame.pixels[..., :1])
        return replace(frame, pixels=pixels, cfa_pattern=_get_color_indices(self.pattern).reshape(2, 2))


def is_gray(frames: Sequence[Frame]) -> bool:
    """Return whether the frames have one channel, or three that are equal on a sample of their rows."""
    samples = (frame.pixels[:: max(1, len(frame.pixels) // TILE_SIDE)] for frame in frames)
    return all(rows.shape[2] in (1, 3) and bool((rows[..., 1:] == rows[..., :1]).all()) for rows in samples)


def detect_mosaic(frames: Sequence[Frame]) -> Mosaic | None:
    """Return the mosaic that gray probe frames show, or None."""
    if min(frames[0].box[2:]) < TILE_SIDE:
        return None
    tiles = extract_tiles(frames, select_tile_corners(frames[0].box, _MAX_TILE_COUNT))
    contrasts = tiles.std((2, 3))
    if not (is_varied := contrasts.min(0) > 0).any():  # clipped tiles have no color
        return None
    means, contrasts = _compute_site_means(tiles[:, is_varied]), contrasts[:, is_varied]
    # (frames, tiles, 3): the differences along each diagonal, and that between the diagonals.
    differences = means @ np.array([[1, 0, 0, -1], [0, 1, -1, 0], [0.5, -0.5, -0.5, 0.5]]).T
    energies = np.square(differences).mean(0)
    green_index = int(np.median(energies[:, 1] - energies[:, 0]) < 0)
    colors = np.sqrt(energies.sum(1) - energies[:, green_index])
    drift = np.linalg.norm(np.ptp((differences / contrasts[..., None]).mean(1), axis=0))
    relative_color = np.median(colors / contrasts.mean(0))
    if (
        np.median(colors - _MIN_COLOR_RATIO * np.sqrt(energies[:, green_index])) <= 0
        or relative_color < _MIN_COLOR_FRACTION
        or drift > _MAX_DRIFT_FRACTION * relative_color
    ):
        return None
    alternatives = _GREEN_OFF_DIAGONAL if green_index else _GREEN_ON_DIAGONAL
    return fit_mosaic(frames[0], alternatives[0])._replace(alternatives=alternatives)


def fit_mosaic(frame: Frame, pattern: str) -> Mosaic:
    """Return the mosaic of `pattern`, with the gains that give each color of `frame` the contrast of green.

    The solver's prior expects detail to be neutral. Contrast, unlike the mean, ignores a black level.
    """
    stride = 2 * max(1, max(frame.box[2:]) // (8 * TILE_SIDE))
    deviations = np.array(
        [frame.pixels[y::stride, x::stride, 0].std(dtype=float) for y in (0, 1) for x in (0, 1)]
    )
    red, green, blue = (deviations[_get_color_indices(pattern) == color].mean() + 1e-30 for color in range(3))
    red_gain, blue_gain = np.clip([green / red, green / blue], 1 / _MAX_GAIN, _MAX_GAIN).tolist()
    return Mosaic(pattern, (red_gain, 1.0, blue_gain))


def _get_color_indices(pattern: str) -> Array:
    """Return the color index of each of the four sites."""
    return np.array(["RGB".index(letter) for letter in pattern], np.uint8)


def _compute_site_means(tiles: FloatArray) -> Array:
    """Compute the Hann-weighted mean of each site in (..., 32, 32), as (..., 4).

    All sites share one window, so a gradient of the scene does not make them differ.
    """
    windows = 2 * build_hann_window(TILE_SIDE) * (np.arange(TILE_SIDE) % 2 == np.arange(2)[:, None])
    centered = tiles - tiles.mean((-2, -1), keepdims=True)
    return np.asarray((windows @ centered @ windows.T).reshape(*tiles.shape[:-2], 4))
