"""The automatic choice of the reference frame."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from burstsharp import parallel
from burstsharp.arrays import Array
from burstsharp.errors import InputError
from burstsharp.frames import BurstMetadata, Frame
from burstsharp.geometry import Box
from burstsharp.imaging.filters import blur_gaussian
from burstsharp.imaging.intensity_scale import SATURATION_FRACTION, IntensityScale
from burstsharp.imaging.preview import render_preview
from burstsharp.pipeline.consensus import measure_consensus_distances
from burstsharp.pipeline.frame_loader import FrameLoader
from burstsharp.pipeline.frame_subset import select_neighbors
from burstsharp.pipeline.progress import Progress, ignore_progress, log_duration
from burstsharp.pipeline.subject_track import get_relative_steps
from burstsharp.registration.pairwise import find_candidate_shifts
from burstsharp.registration.pyramid import PyramidLevel, RegistrationImage, get_stored_box

# All values are tuned.
_MAX_CANDIDATE_COUNT = 128  # no fewer than a video's default window
_THUMBNAIL_SIDE, _SHARPNESS_CROP_SIDE = 96, 768  # pixels
_SHARPNESS_SIGMAS_LR = (0.9, 1.8, 5)  # the edges of the fine and the coarse band
_HIGHLIGHT_MARGIN, _LINEAR_SHADOW_LEVEL, _DISPLAY_SHADOW_LEVEL = 0.02, 0.004, 0.06  # of full scale
_MIN_EXPOSURE_SCORE = 0.05
_VIDEO_END_PENALTY = 0.03  # on the logarithm of the score, for the first and last frames
_MIN_SIMILARITY_FRACTION, _DISSIMILAR_FACTOR = 0.6, 0.01  # of the median similarity, and on the score
_INVALID_PENALTY = 8.0  # on the logarithm of the score, per fraction of masked pixels
_TYPICAL_QUANTILE = 0.1  # of the distances from the consensus; a larger distance is penalized
_MIN_DISTANCE_TOLERANCE = 0.05  # of the scene's contrast; blur and aliasing alone cause up to this much
_DISTANCE_EXPONENT, _QUANTIZER_EXPONENT = 2.0, 0.25  # the score falls by these powers
_NOISE_PENALTY = 0.5  # on the logarithm of the score, per fraction of the fine band's energy that is noise
_FINE_BAND_NOISE_GAIN = 0.044  # derived: the variance that white noise of variance 1 has in the fine band


class _FrameQuality(NamedTuple):
    """The measurements of one candidate."""

    frame_index: int
    thumbnail: RegistrationImage
    sharpness: float
    exposure_score: float
    valid_fraction: float
    noise_fraction: float
    """The fraction of the fine band's energy that is noise."""
    quantizer_step: float | None
    codec_quality: float


def select_reference(
    loader: FrameLoader, frame_indices: Sequence[int], progress: Progress = ignore_progress
) -> int:
    """Return the index of a frame that is sharp, well exposed, typical of the burst and central in it.

    The whole frame is measured even for a region, so that a region picked from a full result does not move.
    A pack's own reference takes precedence. Of a long burst, only the 128 frames in the middle compete,
    unless none of those is usable.
    """
    pack_reference = [index for index in frame_indices if index == loader.metadata.pack_reference_index]
    if frame := next(loader.read(pack_reference), None):
        return frame.index
    candidates: list[_FrameQuality] = []
    middle_indices = select_neighbors(
        frame_indices, frame_indices[len(frame_indices) // 2], _MAX_CANDIDATE_COUNT
    )
    with log_duration("select_reference"):
        for indices in (middle_indices, frame_indices):
            for quality in parallel.imap_parallel(
                lambda frame: _measure_quality(frame, loader.metadata), loader.read(indices)
            ):
                candidates.append(quality)
                progress("Reading", len(candidates) / len(indices))
            if candidates:
                break
    if not candidates:
        name, _, reason = next(iter(loader.unreadable_frames.values()))
        raise InputError(f"{loader.name}: no usable frames ({name}: {reason}); give it whole, readable files")
    return candidates[int(_score_candidates(candidates, loader.metadata.video).argmax())].frame_index


def _score_candidates(candidates: Sequence[_FrameQuality], is_video: bool) -> Array:
    """Return the logarithm of each candidate's sharpness, less penalties for what makes it a poor reference.

    Clouds, noise and codec artifacts all raise the measured sharpness, so each has a penalty that outweighs
    that. The penalties are relative to the burst, and vanish on clean frames.
    """
    levels = [candidate.thumbnail.levels[0] for candidate in candidates]
    positions, similarity = _chain_shifts(levels)
    offsets = np.linalg.norm(positions - np.median(positions, 0), axis=1) / max(levels[0].bandpass.shape)
    is_similar = similarity >= _MIN_SIMILARITY_FRACTION * np.median(similarity)
    scores = np.log([candidate.sharpness * candidate.exposure_score + 1e-12 for candidate in candidates])
    scores -= offsets + _VIDEO_END_PENALTY * np.abs(np.linspace(-1, 1, len(candidates))) * is_video
    scores += np.where(is_similar, 0, np.log(_DISSIMILAR_FACTOR))
    scores -= _INVALID_PENALTY * np.array([1 - candidate.valid_fraction for candidate in candidates])

    # Chained integer shifts drift, so each thumbnail is aligned to the most central one directly.
    anchor = levels[int(np.lexsort((-similarity, offsets, ~is_similar))[0])]
    shifts = np.array([find_candidate_shifts(level, anchor)[0][0] for level in levels])
    distances = measure_consensus_distances([candidate.thumbnail for candidate in candidates], shifts)
    if np.isfinite(distances).any():
        distances = np.nan_to_num(distances, nan=np.nanmax(distances))
        tolerance = max(np.quantile(distances, _TYPICAL_QUANTILE), _MIN_DISTANCE_TOLERANCE)
        scores -= _DISTANCE_EXPONENT * np.log(np.maximum(distances / tolerance, 1))

    scores -= _NOISE_PENALTY * np.array([candidate.noise_fraction for candidate in candidates])
    steps = get_relative_steps(
        [candidate.quantizer_step for candidate in candidates],
        [candidate.codec_quality for candidate in candidates],
    )
    return np.asarray(scores - _QUANTIZER_EXPONENT * np.log(steps))


def _measure_quality(frame: Frame, metadata: BurstMetadata) -> _FrameQuality:
    """Measure a frame's well-exposed fraction, its noise and its sharpness.

    The sharpness is the L4 norm of a fine band divided by that of a coarse band.
    """
    image_box, shrink_factor = Box(0, 0, *metadata.size), -(-max(metadata.size) // _THUMBNAIL_SIDE)
    preview = render_preview(frame, image_box, shrink_factor)
    intensity_scale = IntensityScale.from_values(preview, metadata.linear)
    thumbnail = RegistrationImage.from_frame(frame, metadata, image_box, shrink_factor, intensity_scale)
    exposure_score = 1.0
    if frame.can_saturate:
        # 16-bit instruments use a small part of their range, where a brighter frame is often a hazier one.
        is_deep = metadata.linear or metadata.dtype != np.uint8
        brightness, shadow_level = preview.max(2), _LINEAR_SHADOW_LEVEL if is_deep else _DISPLAY_SHADOW_LEVEL
        is_exposed = (brightness < SATURATION_FRACTION - _HIGHLIGHT_MARGIN) & (brightness > shadow_level)
        exposure_score = _MIN_EXPOSURE_SCORE + float(np.mean(is_exposed))
    crop = Box.from_points(image_box.center[None]).pad(_SHARPNESS_CROP_SIDE // 2).intersect(image_box)
    detail = RegistrationImage.from_frame(
        frame.crop(get_stored_box(frame, crop)), metadata, crop, 1, intensity_scale
    )
    gray = detail.gray
    if frame.valid is None:
        fine, medium, coarse = (blur_gaussian(gray, sigma) for sigma in _SHARPNESS_SIGMAS_LR)
    else:  # normalized convolution, so that neither masked content nor its outline counts as detail
        fine, medium, coarse = (
            detail.valid
            * blur_gaussian(gray * detail.valid, sigma)
            / (blur_gaussian(detail.valid, sigma) + 1e-6)
            for sigma in _SHARPNESS_SIGMAS_LR
        )
    # Fourth powers weigh edges above noise, which would otherwise pass for detail.
    fine_energy, coarse_energy = (
        np.mean(np.square(np.square(band))) for band in (fine - medium, medium - coarse)
    )
    return _FrameQuality(
        frame.index,
        thumbnail,
        float((fine_energy / (coarse_energy + 1e-20)) ** 0.25),
        exposure_score,
        1.0 if frame.valid is None else float(frame.valid.mean()),
        min(1.0, _FINE_BAND_NOISE_GAIN * detail.noise_sigma**2 / (float(np.var(fine - medium)) + 1e-20)),
        frame.quantizer_step,
        frame.quality,
    )


def _chain_shifts(thumbnails: Sequence[PyramidLevel]) -> tuple[Array, Array]:
    """Register each thumbnail to the better of its two predecessors, by a shift.

    Returns:
        Each frame's (x, y) position relative to the first, in thumbnail pixels, and its best correlation
        with a frame that it was chained to.
    """
    positions, similarity = np.zeros((len(thumbnails), 2)), np.zeros(len(thumbnails))
    for index in range(1, len(thumbnails)):
        predecessors = range(index - 1, max(index - 3, -1), -1)
        (shift, score), predecessor = max(
            (
                (find_candidate_shifts(thumbnails[index], thumbnails[other])[0], other)
                for other in predecessors
            ),
            key=lambda candidate: candidate[0][1],
        )
        positions[index] = positions[predecessor] + shift
        similarity[[index, predecessor]] = np.maximum(similarity[[index, predecessor]], score)
    return positions, similarity
