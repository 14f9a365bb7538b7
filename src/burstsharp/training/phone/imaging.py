"""Graphs that turn a burst into the crops to merge, and the merged region into displayable images.

Images are uint8 RGBA, as in a canvas. Positions, shifts and sizes are (x, y) in input pixels. Each public
function is one graph, and the keys that it returns are the graph's output names, which must not change.
"""

import torch
from torch import Tensor
from torch.nn import functional

from burstsharp.mobile.graphs import (
    CROP_SIDE_LR,
    HALO_LR,
    REGION_SIDE_LR,
    SCALE,
    SEARCH_MARGIN_LR,
    WINDOW_SIDE_LR,
)
from burstsharp.pipeline.diagnostics import (
    MAX_MOTION_BLUR_LR,
    MAX_NIGHT_MOTION_BLUR_LR,
    NIGHT_EXPOSURE_SECONDS,
)
from burstsharp.pipeline.frame_subset import GOOD_FRAME_QUANTILE, MIN_SCORE_FRACTION, MIN_SHARPNESS_FRACTION
from burstsharp.training.phone.alignment import align_windows, compute_lower_quantile
from burstsharp.training.phone.filters import crop_region, upsample_bicubic

_GREEN_CHANNEL = 1  # Used in place of luminance.
# These are chosen.
_THUMBNAIL_OVERSAMPLING = 3  # Point samples per thumbnail pixel, along each axis.
_MIN_THUMBNAIL_CORRELATION = 0.7  # An absolute value, unlike the relative threshold of frame selection.
_DEFAULT_EXPOSURE_SECONDS = 1 / 120  # Assumed when the browser reports none.
_MIN_SUBPIXEL_SHIFT_LR = 0.1  # If no frame is further from a whole-pixel shift, the advice is "still".


def compute_thumbnail(frame: Tensor) -> dict[str, Tensor]:
    """Resize the green channel of `frame`, (height, width, 4), to "thumbnail", (176, 176) uint8.

    Each pixel averages 3x3 point samples, since converting the whole frame to float would exhaust memory.
    """
    sample_count = _THUMBNAIL_OVERSAMPLING * WINDOW_SIDE_LR
    rows, columns = (
        (2 * torch.arange(sample_count) + 1) * length // (2 * sample_count) for length in frame.shape[:2]
    )
    green = frame.flatten()[4 * (rows[:, None] * frame.shape[1] + columns) + _GREEN_CHANNEL]
    thumbnail = functional.avg_pool2d(green[None, None].float(), _THUMBNAIL_OVERSAMPLING)[0, 0]
    return {"thumbnail": thumbnail.round().byte()}


def estimate_global_shifts(thumbnails: Tensor, frame_size: Tensor) -> dict[str, Tensor]:
    """Estimate each frame's translation from frame 0 by aligning `thumbnails`, (frames, 176, 176).

    Returns:
        "drifts": the translations in whole input pixels, (frames, 2) int32. "match": each thumbnail's
        normalized cross-correlation with thumbnail 0, (frames,).
    """
    shifts, correlation, _ = align_windows(thumbnails)
    return {"drifts": (shifts * frame_size / WINDOW_SIDE_LR).round().int(), "match": correlation}


def locate_crops(
    center: Tensor, frame_size: Tensor, global_shifts: Tensor, reference_index: Tensor
) -> dict[str, Tensor]:
    """Locate the region around the reference's pixel `center`, and its search window in every frame.

    Returns:
        "order": the frame indices, rotated so that the reference is first, (frames,). "box": the region's
        top-left corner, clamped into the reference, (2,). "corners": each window's top-left corner, which
        follows `global_shifts` and may lie outside its frame, (frames, 2), in the order of "order".
    """
    frame_order = (torch.arange(global_shifts.shape[0]) + reference_index) % global_shifts.shape[0]
    region_corner = torch.minimum((center - REGION_SIDE_LR // 2).clamp(min=0), frame_size - REGION_SIDE_LR)
    return {
        "order": frame_order.int(),
        "box": region_corner,
        "corners": (
            region_corner - SEARCH_MARGIN_LR + global_shifts[frame_order] - global_shifts[frame_order[:1]]
        ),
    }


def assess_burst(
    windows: Tensor,
    global_shifts: Tensor,
    thumbnail_correlation: Tensor,
    times: Tensor,
    exposure_seconds: Tensor,
) -> dict[str, Tensor]:
    """Select the reference frame, and classify the burst's camera motion for the retake advice.

    Args:
        windows: Each frame's central search window, in capture order, (frames, 176, 176, 4).
        global_shifts: The "drifts" of `estimate_global_shifts`, (frames, 2).
        thumbnail_correlation: Its "match", (frames,).
        times: Capture times in seconds, (frames,).
        exposure_seconds: Exposure time, or 0 if unknown, (1,).

    Returns:
        "reference": the index of the sharpest frame that matches frame 0, (1,). "advice": an index into
        `ADVICE_CODES`, (1,). It is "shaken" ("dark" for a long exposure) if the median motion blur is too
        long or at least half of the frames are unusable, or else "still" if there is no sub-pixel motion.
    """
    shifts, _, sharpness = align_windows(windows[..., _GREEN_CHANNEL])
    is_matched = thumbnail_correlation > _MIN_THUMBNAIL_CORRELATION
    is_usable = is_matched & (sharpness >= MIN_SHARPNESS_FRACTION)
    trajectory = global_shifts + shifts
    exposure_seconds = torch.where(exposure_seconds > 0, exposure_seconds, _DEFAULT_EXPOSURE_SECONDS)
    # Motion between frames gives only a lower bound on the blur, since tremor can reverse in between.
    displacements, intervals = (
        values - torch.cat([values[:1], values[:-1]]) for values in (trajectory, times)
    )
    motion_blur_lr = (
        _compute_norms(displacements)
        * (exposure_seconds / intervals.clamp(min=1e-6)).clamp(max=1)
        * (intervals > 0)
    )
    is_night = exposure_seconds >= NIGHT_EXPOSURE_SECONDS
    median_blur_lr = compute_lower_quantile(motion_blur_lr, 0.5)
    is_blurred = median_blur_lr > torch.where(is_night, MAX_NIGHT_MOTION_BLUR_LR, MAX_MOTION_BLUR_LR)
    is_shaken = is_blurred | (is_usable.float().mean() <= 0.5)
    has_subpixel_motion = _compute_norms(trajectory - trajectory.round()).amax(0) > _MIN_SUBPIXEL_SHIFT_LR
    # 0 is "none", 1 "shaken", 2 "dark" and 3 "still".
    advice_index = torch.where(is_shaken, 1 + is_night.int(), 3 * (~has_subpixel_motion).int())
    return {"reference": (sharpness * is_matched).argmax(0, keepdim=True).int(), "advice": advice_index.int()}


def select_frames(windows: Tensor, window_corners: Tensor, frame_size: Tensor) -> dict[str, Tensor]:
    """Select the sharp frames that match the reference, and crop them around the region.

    Args:
        windows: Search windows, the reference first, (frames, 176, 176, 4).
        window_corners: Their top-left corners in their frames, (frames, 2).
        frame_size: (width, height).

    Returns:
        "chosen": increasing indices into `windows`, starting with 0, (selected,).
        "crops": their regions with the halo, aligned to whole pixels, RGB in [0, 1], (selected, 3, 120, 120).
        "present": 1 where a pixel lies inside its frame and its window, (selected, 1, 120, 120).
        "shifts": the remaining sub-pixel shifts from the reference, (selected, 2).
        "values": the reference's region without the halo, (1, 3, 112, 112).
    """
    shifts, correlation, sharpness = align_windows(windows[..., _GREEN_CHANNEL])
    indices = torch.arange(windows.shape[0])
    # The threshold is relative, since noise lowers every correlation and flat regions still need denoising.
    is_matched = correlation >= MIN_SCORE_FRACTION * compute_lower_quantile(correlation, GOOD_FRAME_QUANTILE)
    is_usable = is_matched & (sharpness >= MIN_SHARPNESS_FRACTION) & (shifts.abs().amax(1) < SEARCH_MARGIN_LR)
    selected = (is_usable | (indices == 0)).nonzero()[:, 0]

    shifts, integer_shifts = shifts[selected], shifts[selected].round()
    # (selected, 2, 120): the x and the y coordinates of each crop in its window.
    coordinates = integer_shifts.long()[..., None] + (torch.arange(CROP_SIDE_LR) + SEARCH_MARGIN_LR - HALO_LR)
    clamped = coordinates.clamp(0, WINDOW_SIDE_LR - 1)
    row_indices = selected[:, None, None] * WINDOW_SIDE_LR + clamped[:, 1, :, None]
    pixel_indices = row_indices * WINDOW_SIDE_LR + clamped[:, 0, None]
    crops = windows.reshape(-1, 4)[pixel_indices].permute(0, 3, 1, 2)[:, :3].float() / 255
    frame_coordinates = coordinates + window_corners[selected][..., None]
    is_in_frame = (frame_coordinates >= 0) & (frame_coordinates < frame_size[:, None])
    is_inside = (is_in_frame & (coordinates == clamped)).float()
    return {
        "chosen": selected.int(),
        "crops": crops,
        "present": is_inside[:, 1:, :, None] * is_inside[:, :1, None],
        "shifts": shifts - integer_shifts,
        "values": crop_region(crops[:1]),
    }


def render_rgba(merged: Tensor, values: Tensor) -> dict[str, Tensor]:
    """Render the before and after images, each (448, 448, 4) uint8.

    Args:
        merged: The merged region, (1, 3, 448, 448), which becomes "after".
        values: Regions, (count, 3, 112, 112). The first, upsampled bicubically, is "before".
    """
    upsampled = upsample_bicubic(values[:1], SCALE)
    return {"before": _convert_to_rgba(upsampled), "after": _convert_to_rgba(merged)}


def _convert_to_rgba(image: Tensor) -> Tensor:
    """Clip RGB of shape (1, 3, height, width) to [0, 1] and convert it to opaque (height, width, 4) uint8."""
    rgba = torch.cat([image[0], 0 * image[0, :1] + 1])
    return (255 * rgba.clamp(0, 1)).round().byte().permute(1, 2, 0)


def _compute_norms(vectors: Tensor) -> Tensor:
    """Compute the Euclidean norm of each row of `vectors`."""
    return (vectors * vectors).sum(1).sqrt()
