"""Demosaiced, downsampled images of single frames, for registration and display but not the data term."""

from dataclasses import replace

import cv2
import numpy as np

from burstsharp.arrays import Array, FloatArray, as_float32
from burstsharp.frames import Frame
from burstsharp.geometry import Box
from burstsharp.imaging.filters import blur_gaussian

_BAYER_DEMOSAIC_SIGMA_LR = 0.7  # for 2x2 CFA patterns; chosen
_LARGE_CFA_DEMOSAIC_SIGMA_LR = 0.9  # for larger patterns, such as X-Trans; chosen
_MAX_RESIZE_CHANNELS = 4  # cv2.resize rejects more at some INTER_AREA ratios, such as 49


def average_channels(image: FloatArray) -> FloatArray:
    """Compute the mean over the last axis of `image`; for a single channel, return a view of it."""
    channel_count = image.shape[-1]
    if channel_count <= 1:
        return image[..., 0]
    # A matrix product is much faster than a reduction over a short last axis.
    return as_float32(image @ np.full(channel_count, 1 / channel_count, np.float32))


def demosaic_frame(frame: Frame) -> FloatArray:
    """Return a frame's values as (height, width, channels), demosaiced to RGB if it has a CFA pattern.

    Each color is interpolated by normalized convolution with a Gaussian.
    """
    values = frame.get_values()
    if frame.cfa_pattern is None:
        return values
    color_indices = frame.get_color_indices()
    sigma_lr = _BAYER_DEMOSAIC_SIGMA_LR if len(frame.cfa_pattern) == 2 else _LARGE_CFA_DEMOSAIC_SIGMA_LR
    masks = [(color_indices == color).astype(np.float32) for color in range(3)]
    planes = [
        blur_gaussian(values[..., 0] * mask, sigma_lr) / (blur_gaussian(mask, sigma_lr) + 1e-12)
        for mask in masks
    ]
    return np.stack(planes, 2)


def render_preview(frame: Frame, box: Box, shrink_factor: int = 1) -> FloatArray:
    """Render the display region `box` of a frame, demosaiced and downsampled by `shrink_factor`.

    Returns:
        (box.height // shrink_factor, box.width // shrink_factor, channels), at least one pixel per side.
    """
    binned = _bin_frame(frame, shrink_factor)
    return _resample_to_preview(demosaic_frame(binned), binned, box, shrink_factor)


def compute_valid_fraction(frame: Frame, box: Box, shrink_factor: int) -> FloatArray:
    """Compute the fraction of valid frame pixels in each pixel of `render_preview`, as (height, width)."""
    valid_mask = np.ones(frame.pixels.shape[:2], bool) if frame.valid is None else frame.valid
    mask_frame = replace(frame, pixels=valid_mask[..., None] * np.uint8(255), cfa_pattern=None)
    binned = _bin_frame(mask_frame, shrink_factor)
    return _resample_to_preview(binned.pixels / np.float32(255), binned, box, shrink_factor)[..., 0]


def build_preview_to_display(box: Box, shrink_factor: float) -> Array:
    """Build the 3x3 transform from the pixel coordinates of a preview of `box` to display coordinates."""
    center_offset = (shrink_factor - 1) / 2
    return np.array(
        [[shrink_factor, 0, box.x + center_offset], [0, shrink_factor, box.y + center_offset], [0, 0, 1]]
    )


def _bin_frame(frame: Frame, shrink_factor: int) -> Frame:
    """Downsample a frame by averaging square blocks of at most `shrink_factor` stored pixels per side.

    A mosaic's blocks span whole CFA periods and yield RGB pixels. The result has no validity mask. If no
    block of at least 2 pixels per side is possible, `frame` itself is returned.
    """
    period = 1 if frame.cfa_pattern is None else len(frame.cfa_pattern)
    stored_factor = int(shrink_factor / np.median([*frame.pitch, 1]))  # for a frame of another magnification
    block_size = min(stored_factor, *frame.pixels.shape[:2]) // period * period
    if block_size < 2:
        return frame
    width, height = frame.box.width // block_size, frame.box.height // block_size
    pixels = frame.pixels[: height * block_size, : width * block_size]

    def resize_area(image: Array) -> Array:
        """Resize `image` to (height, width, channels) by area averaging."""
        image = image if image.dtype in (np.uint8, np.uint16) else image.astype(np.float32)
        return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA).reshape(height, width, -1)

    if frame.cfa_pattern is None:
        starts = range(0, pixels.shape[2], _MAX_RESIZE_CHANNELS)
        pixels = np.dstack(
            [resize_area(pixels[..., start : start + _MAX_RESIZE_CHANNELS]) for start in starts]
        )
    else:
        offsets_by_color = [np.argwhere(frame.cfa_pattern == color) for color in range(3)]
        planes = [
            np.mean([resize_area(pixels[y::period, x::period]) for y, x in offsets], 0)
            for offsets in offsets_by_color
        ]
        pixels = np.concatenate(planes, 2)
    (origin_x, origin_y), (pitch_x, pitch_y) = frame.origin, frame.pitch
    origin = origin_x + pitch_x * (block_size - 1) / 2, origin_y + pitch_y * (block_size - 1) / 2
    pitch = pitch_x * block_size, pitch_y * block_size
    return replace(frame, pixels=pixels, cfa_pattern=None, valid=None, pitch=pitch, origin=origin)


def _resample_to_preview(image: Array, frame: Frame, box: Box, shrink_factor: int) -> FloatArray:
    """Resample `image` bilinearly from the stored pixel grid of `frame` to the preview grid of `box`."""
    preview_to_frame = np.linalg.solve(frame.to_display, build_preview_to_display(box, shrink_factor))[:2]
    width, height = max(box.width // shrink_factor, 1), max(box.height // shrink_factor, 1)
    if (height, width) == image.shape[:2] and np.allclose(preview_to_frame, np.eye(2, 3)):
        return image
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    resampled = cv2.warpAffine(
        image, preview_to_frame, (width, height), flags=flags, borderMode=cv2.BORDER_REPLICATE
    )
    return np.asarray(resampled, np.float32).reshape(height, width, -1)
