"""Flicker bands: a rolling shutter under mains lighting gives each row of each frame its own gain."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import cv2
import numpy as np

from burstsharp import parallel
from burstsharp.arrays import Array, FloatArray
from burstsharp.frames import BurstMetadata
from burstsharp.geometry import Box, transform_points
from burstsharp.imaging.intensity_scale import IntensityScale
from burstsharp.imaging.preview import average_channels, build_preview_to_display, render_preview
from burstsharp.imaging.statistics import compute_finite_median
from burstsharp.registration.photometric import PhotometricModel
from burstsharp.registration.pyramid import get_display_box
from burstsharp.registration.registered_frame import LineGains, RegisteredFrame

_CHUNK_LENGTH = 128  # frames, which bounds the temporary arrays of a long burst; chosen

# All values below are tuned.
_THUMBNAIL_SIDE = 128  # pixels; enough for about 20 bands across the region
_MIN_FRAME_COUNT, _MIN_SIDE = 4, 16
_PROFILE_SIGMA = 1.0  # thumbnail pixels
_MIN_LEVEL_FRACTION = 0.05  # of the mean intensity; darker pixels have no reliable ratio
_MIN_DEPTH = 0.01  # the RMS log gain below which bands are invisible
_MAX_ERROR_RATIO = 0.7  # held-out error with the bands, over that without


def estimate_flicker_bands(
    frames: Sequence[RegisteredFrame], metadata: BurstMetadata, region: Box, intensity_scale: IntensityScale
) -> tuple[RegisteredFrame, ...]:
    """Return the frames with `line_gains` relative to their mean light, or unchanged if they have no bands.

    The bands run along the rows or, in a rotated image, along the columns. They are accepted if, in most
    frames, the gains that one half of each line gives predict the other half.
    """
    shrink_factor = -(-max(region[2:]) // _THUMBNAIL_SIDE)
    if len(frames) < _MIN_FRAME_COUNT or min(region[2:]) < _MIN_SIDE * shrink_factor:
        return tuple(frames)
    to_display = build_preview_to_display(region, shrink_factor)
    size = region.width // shrink_factor, region.height // shrink_factor

    def measure_log_ratios(scale: IntensityScale | None) -> tuple[FloatArray, FloatArray]:
        render = partial(
            _render_log_thumbnail, metadata=metadata, to_display=to_display, size=size, intensity_scale=scale
        )
        logs = np.array(parallel.map_parallel(render, frames))
        log_gains = np.nan_to_num(_map_chunks(lambda chunk: _compute_frame_medians(chunk - logs[0]), logs))
        logs -= log_gains[:, None, None]
        logs -= compute_finite_median(logs, 0)
        return logs, log_gains

    # On a brightness gradient, an offset or a tone curve would look like bands, so the test excludes them.
    log_ratios, _ = measure_log_ratios(intensity_scale)
    error_ratio, axis = min(
        (np.median(_map_chunks(_compute_held_out_error_ratios, lines)), axis)
        for axis, lines in enumerate((log_ratios.mT, log_ratios))
    )
    if not error_ratio < _MAX_ERROR_RATIO:
        return tuple(frames)
    log_ratios, log_gains = measure_log_ratios(None)
    profiles = _fit_profiles(log_ratios if axis else log_ratios.mT)
    profiles -= profiles.mean(0)
    if np.median(profiles.std(1)) < _MIN_DEPTH:
        return tuple(frames)
    line_positions = to_display[axis, axis] * np.arange(profiles.shape[1]) + to_display[axis, 2]
    points = np.tile(region.center, (len(line_positions), 1))
    points[:, axis] = line_positions
    log_gains += profiles.mean(1) - profiles[0].mean()
    profiles -= profiles.mean(1, keepdims=True)
    banded_frames = []
    for frame, profile, gain in zip(frames, profiles, np.exp(log_gains).tolist(), strict=True):
        positions = transform_points(np.linalg.inv(frame.homography), points)[:, axis]
        order = np.argsort(positions)
        line_gains = LineGains(axis, positions[order], np.exp(profile[order]))
        # The bands biased the pairwise photometric fit, so the gain that was measured with them replaces it.
        offset = (gain - 1) * intensity_scale.low / intensity_scale.span
        photometric = PhotometricModel(gain, offset)
        banded_frames.append(
            replace(frame, line_gains=line_gains, photometric=photometric, gain=gain, offset=offset)
        )
    return tuple(banded_frames)


def _render_log_thumbnail(
    registered: RegisteredFrame,
    metadata: BurstMetadata,
    to_display: Array,
    size: tuple[int, int],
    intensity_scale: IntensityScale | None,
) -> FloatArray:
    """Render the logarithm of a frame's brightness on the reference's thumbnail; NaN if dark or unseen.

    With `intensity_scale`, the frame is first mapped to the reference's exposure by its photometric model.
    """
    frame, shrink_factor = registered.frame, int(to_display[0, 0])
    box = get_display_box(frame, metadata)
    preview = render_preview(frame, box, shrink_factor)
    if intensity_scale is not None:
        preview = intensity_scale.denormalize(
            registered.photometric.apply_inverse(intensity_scale.normalize(preview))
        )
    gray = average_channels(preview)
    to_source = np.linalg.solve(
        registered.homography @ build_preview_to_display(box, shrink_factor), to_display
    )
    warped = cv2.warpPerspective(
        gray, to_source, size, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, borderValue=np.nan
    )
    return np.log(
        np.where(warped > _MIN_LEVEL_FRACTION * np.abs(gray).mean(), warped, np.nan), dtype=np.float32
    )


def _fit_profiles(log_ratios: FloatArray) -> FloatArray:
    """Fit a smooth log gain to each line of (frames, lines, positions), interpolating empty lines."""
    profiles, lines = compute_finite_median(log_ratios, 2), np.arange(log_ratios.shape[1])
    for profile in profiles:
        is_known = np.isfinite(profile)
        profile[:] = np.interp(lines, lines[is_known], profile[is_known]) if is_known.any() else 0
    return np.asarray(
        cv2.GaussianBlur(profiles, (7, 1), _PROFILE_SIGMA, borderType=cv2.BORDER_REPLICATE), np.float32
    )


def _map_chunks(function: Callable[[FloatArray], FloatArray], stack: FloatArray) -> FloatArray:
    """Apply `function`, which treats each frame of `stack` separately, to a few frames at a time."""
    return np.concatenate(
        [function(stack[i : i + _CHUNK_LENGTH]) for i in range(0, len(stack), _CHUNK_LENGTH)]
    )


def _compute_frame_medians(stack: FloatArray) -> FloatArray:
    """Compute the median of each frame of (frames, lines, positions), ignoring NaN."""
    return compute_finite_median(stack.reshape(len(stack), -1), 1)


def _compute_held_out_error_ratios(log_ratios: FloatArray) -> FloatArray:
    """Compute the ratio of each frame's error after removing the other half's profile to that before."""
    halves = np.array_split(log_ratios, 2, 2)
    corrected = np.concatenate(
        [half - _fit_profiles(other)[..., None] for half, other in (halves, halves[::-1])], 2
    )
    after, before = (_compute_frame_medians(np.abs(errors)) for errors in (corrected, log_ratios))
    return np.nan_to_num((after + 1e-6) / (before + 1e-6), nan=1)
