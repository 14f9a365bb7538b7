"""Images that parameterize a run: an exclusion mask, and a measured point-spread function (PSF)."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from burstsharp.arrays import Array, FloatArray
from burstsharp.errors import InputError
from burstsharp.formats.calibration import average_frames, read_all_frames
from burstsharp.formats.opening import open_auxiliary_source
from burstsharp.formats.sources import Source
from burstsharp.frames import Burst, Frame
from burstsharp.imaging.statistics import MAD_TO_SIGMA

_DETECTION_SIGMAS = 3
"""A PSF pixel must exceed the background by this many noise sigmas. Chosen."""
_MIN_SIDE_WITH_BACKGROUND = 5
"""In pixels. A smaller PSF image is taken to have no background. Chosen."""
_RADIUS_TOLERANCE = 1e-3
"""In pixels. Keeps rounding error in the centroid from enlarging the kernel. Chosen."""


def _compute_mean_frame(burst: Burst, frame_indices: Sequence[int] | None = None) -> Frame:
    """Average these frames, or all, as fractions of full scale; for interlaced video, the first fields."""
    return next(iter(average_frames(read_all_frames(burst, frame_indices)).values()))


def read_mask(source: Source, size: tuple[int, int]) -> NDArray[np.bool_]:
    """Read one exclusion mask for all frames of upright `size` (width, height), as `decode_mask` does.

    Raises:
        InputError: If the mask has another size, or excludes every pixel.
    """
    burst = open_auxiliary_source(source)
    is_excluded = decode_mask(burst, size)
    if is_excluded.all():
        raise InputError(
            f"{burst.name}: the mask excludes every pixel; paint black where the frames are valid"
        )
    return is_excluded


def decode_mask(
    burst: Burst, size: tuple[int, int], page_indices: Sequence[int] | None = None
) -> NDArray[np.bool_]:
    """Decode the mean of these pages of `burst`, or of all, as a mask of `size` (width, height).

    Returns:
        (height, width), true at the pixels to exclude: those that are neither black nor transparent. In a
        lossy file, black is anything up to half of the maximum.

    Raises:
        InputError: If the mask has another size.
    """
    frame = _compute_mean_frame(burst, page_indices)
    height, width = frame.pixels.shape[:2]
    if (width, height) != tuple(size):
        raise InputError(
            f"{burst.name}: the mask is {width}x{height} and the frames are {size[0]}x{size[1]}; "
            "paint it at their size"
        )
    intensity = frame.pixels.max(2)
    is_excluded = np.asarray(intensity > intensity.max() / 2 if burst.metadata.compressed else intensity != 0)
    if frame.valid is not None:
        is_excluded &= frame.valid
    return is_excluded


def read_psf(source: Source) -> FloatArray:
    """Read an image of a point source as a convolution kernel.

    Returns:
        A non-negative square kernel with an odd side, no background, its centroid at the center and sum 1,
        sampled on the image's own pixels.

    Raises:
        InputError: If the image is a CFA mosaic, or has nothing above its background.
    """
    burst = open_auxiliary_source(source)
    frame = _compute_mean_frame(burst)
    if frame.cfa_pattern is not None:
        raise InputError(f"{burst.name}: the PSF is a color mosaic; convert it to a grayscale image")
    spot = frame.pixels.mean(2)
    if min(spot.shape) >= _MIN_SIDE_WITH_BACKGROUND:
        spot = _remove_background(spot)
    spot = spot.clip(0)
    if not spot.any():
        raise InputError(f"{burst.name}: the PSF shows no bright spot; give an image of one point source")
    return _center_kernel(spot)


def _remove_background(image: Array) -> Array:
    """Subtract the median of the border from a (height, width) image, and zero all but the brightest spot.

    The spot is the connected component above the noise that contains the maximum, dilated by one pixel to
    retain its faint tail.
    """
    import cv2

    border = np.concatenate([image[0], image[-1], image[1:-1, 0], image[1:-1, -1]])
    background = np.median(border)
    signal = image - background
    noise_sigma = MAD_TO_SIGMA * np.median(np.abs(border - background))
    _, labels = cv2.connectedComponents((signal > _DETECTION_SIGMAS * noise_sigma).astype(np.uint8))
    is_spot = (labels == labels.flat[signal.argmax()]) & (labels > 0)
    return np.asarray(signal * cv2.dilate(is_spot.astype(np.uint8), np.ones((3, 3), np.uint8)))


def _center_kernel(spot: Array) -> FloatArray:
    """Resample a non-negative spot onto the smallest odd square centered on its centroid, with sum 1."""
    import cv2

    rows, columns = np.nonzero(spot)
    center_x, center_y = (np.average(axis, weights=spot[rows, columns]) for axis in (columns, rows))
    extent = max(np.abs(columns - center_x).max(), np.abs(rows - center_y).max())
    radius = int(np.ceil(extent - _RADIUS_TOLERANCE))
    translation = np.array([[1, 0, radius - center_x], [0, 1, radius - center_y]])
    # Bilinear interpolation would widen the kernel.
    kernel = cv2.warpAffine(spot, translation, (2 * radius + 1,) * 2, flags=cv2.INTER_LANCZOS4).clip(0)
    return np.asarray(kernel / kernel.sum(), np.float32)
