"""Real bursts as training data, after section 4.1.1 of the M3Cam paper.

The downscaled frames are the input and the full-size reference is the target, so motion, occlusions and
illumination changes are real. A clip is a crop of a burst, stored in the run directory as a uint8 array of
display values, (frames, CLIP_SIZE, CLIP_SIZE, 3).
"""

import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from burstsharp.arrays import Array, FloatArray
from burstsharp.batch.discovery import DEFAULT_GAP_SECONDS, BurstLocation, find_bursts
from burstsharp.errors import InputError
from burstsharp.formats import open_burst, render_for_display
from burstsharp.frames import Burst, BurstMetadata
from burstsharp.geometry import Box, transform_points
from burstsharp.imaging.preview import render_preview
from burstsharp.imaging.psf import Psf
from burstsharp.pipeline.config import parse_run_config
from burstsharp.pipeline.frame_loader import FrameLoader
from burstsharp.pipeline.inputs import BurstInputs
from burstsharp.pipeline.reference_selection import select_reference
from burstsharp.pipeline.registration import register_burst
from burstsharp.registration.pyramid import get_stored_box
from burstsharp.registration.registered_frame import RegisteredFrame
from burstsharp.training.rendering import MARGIN_HR, compute_psf_taps
from burstsharp.training.sampling import create_rng, sample_bernoulli

CLIP_SIZE = 256 + 2 * MARGIN_HR
"""Side length of a clip in pixels: 64 input pixels at scale 4, and the margins."""
_MAX_FRAMES_PER_BURST, _MAX_CLIPS_PER_BURST = 20, 24  # chosen
_VALIDATION_INTERVAL = 5  # one scene in this many is held out; chosen
_CROP_SHIFT_MULTIPLE = 8  # pixels: the Bayer period after downscaling by 4, so a shift keeps the CFA phase
# A clip's file is named PREFIX-SCENE-INDEX.npy. Run directories store these names: never edit them.
_TRAINING_PREFIX, _VALIDATION_PREFIX = "taught", "held-out"


class ClipSplit(NamedTuple):
    """The paths of the clips. No scene has clips in both lists."""

    training_clips: list[Path]
    validation_clips: list[Path]


def extract_clips(burst_directory: Path, clip_directory: Path) -> ClipSplit:
    """Crop the bursts in `burst_directory` into clips, unless `clip_directory` exists, and list the clips.

    The second scene and every fifth after it are held out for validation.
    """
    if not clip_directory.exists():
        scenes = _find_scenes(burst_directory, clip_directory.parent)
        shutil.rmtree(staging_directory := clip_directory.with_suffix(".part"), ignore_errors=True)
        staging_directory.mkdir(parents=True)
        for scene_index, locations in enumerate(scenes):
            prefix = _VALIDATION_PREFIX if scene_index % _VALIDATION_INTERVAL == 1 else _TRAINING_PREFIX
            for index, clip in enumerate(clip for location in locations for clip in _iter_clips(location)):
                np.save(staging_directory / f"{prefix}-{scene_index}-{index}.npy", clip)
        staging_directory.rename(clip_directory)
    return ClipSplit(
        *(sorted(clip_directory.glob(f"{prefix}-*")) for prefix in (_TRAINING_PREFIX, _VALIDATION_PREFIX))
    )


def _find_scenes(burst_directory: Path, run_directory: Path) -> list[list[BurstLocation]]:
    """Find the bursts outside `run_directory`, grouped by their top-level entry of `burst_directory`."""
    scenes = defaultdict(list)
    for location in find_bursts(burst_directory, DEFAULT_GAP_SECONDS, run_directory):
        if not location.is_single_image:
            scenes[location.sources[0].relative_to(burst_directory).parts[0]].append(location)
    if not scenes:
        raise InputError(
            f"{burst_directory}: holds no bursts; put a directory of frames or a video in it for each scene"
        )
    return [scenes[name] for name in sorted(scenes)]


def _iter_clips(location: BurstLocation) -> Iterator[Array]:
    """Yield clips at random positions of one burst, omitting frames in which the crop is out of bounds."""
    burst = open_burst(location.sources)
    bounds = Box(0, 0, *burst.metadata.size)
    if min(bounds[2:]) < CLIP_SIZE:
        raise InputError(
            f"{burst.name}: too small to downscale; use bursts of at least {CLIP_SIZE}x{CLIP_SIZE} pixels"
        )
    frames, rng = _register_burst(burst), create_rng(0)
    overview = render_preview(frames[0].frame, bounds, -(-max(bounds[2:]) // 256))
    for _ in range(min(2 * bounds.area // CLIP_SIZE**2, _MAX_CLIPS_PER_BURST)):
        x, y = (int(rng.integers(length - CLIP_SIZE + 1)) for length in bounds[2:])
        crops = [(frame, _track_box(frame, Box(x, y, CLIP_SIZE, CLIP_SIZE))) for frame in frames]
        yield np.array(
            [
                _develop_crop(frame, box, burst.metadata, overview)
                for frame, box in crops
                if box.intersect(bounds) == box
            ]
        )


def _register_burst(burst: Burst) -> Sequence[RegisteredFrame]:
    """Register the first 20 frames of `burst` with homographies, and return them with the reference first."""
    loader, frame_indices = (
        FrameLoader(burst, cache_frames=True),
        range(min(len(burst), _MAX_FRAMES_PER_BURST)),
    )
    reference_index, region = select_reference(loader, frame_indices), Box(0, 0, *burst.metadata.size)
    inputs = BurstInputs(loader, burst.metadata, frame_indices, reference_index, region)
    return register_burst(inputs, parse_run_config(motion="homography")).model.frames


def _track_box(registered: RegisteredFrame, box: Box) -> Box:
    """Shift a box of the reference to where its center lies in a frame, by a multiple of 8 pixels."""
    shift = transform_points(np.linalg.inv(registered.homography), box.center) - box.center
    x, y = (_CROP_SHIFT_MULTIPLE * np.rint(shift / _CROP_SHIFT_MULTIPLE) + box[:2]).astype(int).tolist()
    return box._replace(x=x, y=y)


def _develop_crop(
    registered: RegisteredFrame, box: Box, metadata: BurstMetadata, overview: FloatArray
) -> Array:
    """Convert `box` of a frame to 8-bit RGB, with the display transform that is fitted to `overview`."""
    crop = registered.frame.crop(get_stored_box(registered.frame, box))
    return render_for_display(render_preview(crop, box), metadata, overview, box)


def sample_clip_frames(clips: Sequence[Path], max_count: int, rng: Generator) -> list[FloatArray]:
    """Load up to `max_count` shuffled frames of a random clip, in [0, 1], with one flip and rotation."""
    clip = np.load(clips[int(rng.integers(len(clips)))], "r")
    frames = clip[rng.permutation(len(clip))[:max_count]]
    frames = np.rot90(frames[:, ::-1] if sample_bernoulli(rng, 0.5) else frames, int(rng.integers(4)), (1, 2))
    return list(np.ascontiguousarray(frames / np.float32(255), np.float32))


def downscale_image(image: FloatArray, size_lr: int, scale: float, psf: Psf) -> FloatArray:
    """Blur `image` by `psf`, and sample it every `scale` pixels inside `MARGIN_HR`.

    Returns:
        (size_lr, size_lr, channels), float32.
    """
    blurred = cv2.filter2D(image, -1, compute_psf_taps(psf, np.full(2, scale), np.zeros(2)))
    origin = MARGIN_HR + (scale - 1) / 2
    output_to_image = np.array([[scale, 0, origin], [0, scale, origin]])
    flags = cv2.INTER_LANCZOS4 | cv2.WARP_INVERSE_MAP
    sampled = cv2.warpAffine(blurred, output_to_image, (size_lr, size_lr), flags=flags)
    return np.asarray(sampled.reshape(size_lr, size_lr, -1), np.float32)


def estimate_optical_flow(reference: FloatArray, frame: FloatArray) -> FloatArray:
    """Estimate the DIS optical flow from `reference` to `frame`, both (height, width, 3) in [0, 1].

    Returns:
        (height, width, 3): the (x, y) flow in pixels, and 1 where the backward flow agrees to within 1 pixel.
    """
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    estimator.setFinestScale(0)
    grays = [np.rint(255 * image.mean(2)).astype(np.uint8) for image in (reference, frame)]
    forward, backward = (estimator.calc(*pair, None) for pair in (grays, grays[::-1]))  # type: ignore[call-overload]
    backward = cv2.remap(backward, forward, None, cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP)
    return np.dstack([forward, np.linalg.norm(forward + backward, axis=2) < 1]).astype(np.float32)
