"""Completion of a bracket's reference where it is clipped or black.

Registration, optical flow and the robust weights all compare a frame with the reference. Where that records
nothing, the nearest exposure that does takes its role, so that a moving object is shown at one moment only.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import cv2
import numpy as np

from burstsharp.arrays import Array, FloatArray, as_float32
from burstsharp.frames import Frame
from burstsharp.imaging.filters import blur_gaussian, downsample_pyramid, resize_bilinear
from burstsharp.imaging.preview import average_channels, demosaic_frame
from burstsharp.pipeline.bracket.conversion import Bracket

# All values are chosen.
_TOLERATED_RATIO = 2.0  # by which a donor's radiance may contradict the reference
_BRIGHTNESS_SIGMA_LR, _BRIGHTNESS_FLOOR = 1.0, np.float32(0.002)  # the floor is a fraction of full scale
_MIN_OBJECT_SIDE_LR, _OBJECT_MARGIN_LR = 3, 2  # a thinner contradiction is aliasing or misregistration
_MAX_INPAINTING_SIDE = 512  # pixels


def complete_reference(
    bracket: Bracket, stored_reference: Frame, read_frames: Callable[[Sequence[int]], Iterable[Frame]]
) -> Frame:
    """Return the converted reference, with clipped samples from darker frames and black from brighter.

    Args:
        bracket: The conversion.
        stored_reference: The reference before that conversion.
        read_frames: Yields the frames at these indices before that conversion.
    """
    reference, exposures = bracket.convert_frame(stored_reference), bracket.exposures
    is_clipped, is_black = bracket.find_unusable_samples(stored_reference)
    if reference.cfa_pattern is not None:  # unclipped neighbors keep the outline of a moving object
        is_clipped = cv2.erode(is_clipped.astype(np.uint8), np.ones((3, 3))) > 0

    def read_donors(sign: int) -> Iterator[Frame]:
        indices = [index for index, exposure in exposures.items() if sign * np.log2(exposure) > 0]
        indices.sort(key=lambda i: (round(sign * np.log2(exposures[i])), abs(i - reference.index)))
        return (bracket.convert_frame(frame) for index in indices for frame in read_frames([index]))

    def measure_brightness(pixels: Array) -> FloatArray:
        gray = average_channels(replace(reference, pixels=_sample_colors(pixels, reference)).get_values())
        encoding = replace(bracket.encoding, gains=np.ones(1, np.float32))
        return np.maximum(encoding.decode(blur_gaussian(gray, _BRIGHTNESS_SIGMA_LR)), 0) + _BRIGHTNESS_FLOOR

    def matches_shadows(pixels: Array) -> Array:
        ratios = measure_brightness(pixels) / measure_brightness(reference.pixels)
        return (ratios < _TOLERATED_RATIO) & (ratios > 1 / _TOLERATED_RATIO)

    def matches_highlights(pixels: Array) -> Array:
        return np.asarray(
            np.logical_or.reduce([pixels[..., i] > int(level) for i, level in enumerate(bound)])
        )

    bound = reference.black + bracket.encoding.encode(1 / _TOLERATED_RATIO) * (
        reference.white - reference.black
    )
    _fill_samples(reference, is_black, read_donors(1), matches_shadows, inpaints=False)
    _fill_samples(reference, is_clipped, read_donors(-1), matches_highlights, inpaints=True)
    return replace(reference, valid=stored_reference.valid)


def _fill_samples(
    reference: Frame,
    is_missing: Array,
    donors: Iterable[Frame],
    check_consistency: Callable[[Array], Array],
    *,
    inpaints: bool,
) -> None:
    """Overwrite the missing pixels of `reference`, each from the first consistent one of `donors`.

    Args:
        reference: Its pixels are modified.
        is_missing: (height, width).
        donors: Converted frames, with their homographies.
        check_consistency: Maps a warped donor to a mask that is False where the reference rules its value
            out. A donor that is darker than a clipped pixel shows an object that has moved there.
        inpaints: Interpolate the pixels that no donor shows from the filled pixels around them.
    """
    if not is_missing.any():
        return
    channel_count = reference.pixels.shape[2] if reference.cfa_pattern is None else 3
    filled, is_pending = np.zeros((*is_missing.shape, channel_count), np.uint16), is_missing.copy()
    for donor in donors:
        image, is_valid = _warp_frame(donor, reference)
        is_consistent = check_consistency(image)
        is_object = _remove_thin_parts(is_pending & is_valid & ~is_consistent, _OBJECT_MARGIN_LR)
        is_taken = is_pending & is_valid & is_consistent & ~is_object
        np.copyto(filled, image, where=is_taken[..., None])
        is_pending &= ~is_taken
        if not is_pending.any():
            break
    is_filled = is_missing & ~is_pending
    if inpaints and is_filled.any() and (is_hole := _remove_thin_parts(is_pending, 0)).any():
        np.copyto(filled, _inpaint_image(filled, is_filled), where=is_hole[..., None])
        is_filled |= is_hole
    np.copyto(reference.pixels, _sample_colors(filled, reference), where=is_filled[..., None])


def _sample_colors(image: Array, frame: Frame) -> Array:
    """Keep the channels of `image` that `frame` records at each pixel: one for a mosaic, or else all."""
    if image.shape[2] == frame.pixels.shape[2]:
        return image
    return np.take_along_axis(image, frame.get_color_indices()[..., None], 2)


def _warp_frame(frame: Frame, reference: Frame) -> tuple[Array, Array]:
    """Resample `frame` onto the pixels of `reference`: uint16 (height, width, channels), and its validity."""
    assert frame.initial_homography is not None and frame.valid is not None
    image = frame.pixels
    if frame.cfa_pattern is not None:
        colors = demosaic_frame(replace(frame, black=0.0, white=1.0))
        # What the smooth colors miss of each sample is luminance.
        colors += image - _sample_colors(colors, frame)
        image = colors.clip(0, np.iinfo(np.uint16).max, out=colors).astype(np.uint16)
    to_reference = np.linalg.solve(reference.to_display, frame.initial_homography @ frame.to_display)
    size = reference.box[2:]
    warped = cv2.warpPerspective(image, to_reference, size, None, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE)
    valid = cv2.warpPerspective(frame.valid.astype(np.uint8), to_reference, size, flags=cv2.INTER_NEAREST)
    return warped.reshape(*valid.shape, -1), valid > 0


def _remove_thin_parts(mask: Array, margin: int) -> Array:
    """Open `mask` with a square of 3 pixels, and dilate it by `margin` pixels."""
    side = _MIN_OBJECT_SIDE_LR
    eroded = cv2.erode(mask.astype(np.uint8), np.ones((side, side)))
    return np.asarray(cv2.dilate(eroded, np.ones((side + 2 * margin,) * 2)) > 0)


def _inpaint_image(image: Array, is_known: Array) -> Array:
    """Interpolate a uint16 `image`, which is 0 outside `is_known`, smoothly from its known pixels."""
    height, width = is_known.shape
    stride = -(-max(height, width) // _MAX_INPAINTING_SIDE)
    weights = as_float32(is_known[::stride, ::stride, None])
    small = _interpolate_pyramid(np.dstack([as_float32(image[::stride, ::stride]), weights]))
    return np.asarray(cv2.resize(small.astype(np.uint16), (width, height))).reshape(image.shape)


def _interpolate_pyramid(weighted: FloatArray) -> FloatArray:
    """Divide (height, width, channels + 1) weighted values by the last plane, coarse to fine."""
    values, weights = weighted[..., :-1], weighted[..., -1:]
    if max(weights.shape) == 1:
        return as_float32(values / (weights + 1e-20))
    coarse = resize_bilinear(_interpolate_pyramid(downsample_pyramid(weighted)), weights.shape)
    coarse_weight = np.maximum(0.25 - weights, 0)
    return as_float32((values + coarse_weight * coarse) / (weights + coarse_weight))
