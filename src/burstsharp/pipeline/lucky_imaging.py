"""`--keep 20%`: a registration step that streams any number of frames into a few sub-stacks.

Each part of the image takes its own sharpest frames. The method then solves the sub-stacks like a burst.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from burstsharp.arrays import FloatArray, as_float32
from burstsharp.errors import InputError
from burstsharp.estimation.model import BurstModel
from burstsharp.estimation.phase_stack import MAX_SUB_STACK_COUNT, PhaseStack
from burstsharp.estimation.seeing_psf import estimate_seeing_psf
from burstsharp.formats.limits import get_memory_limit_bytes
from burstsharp.geometry import Box, make_translation
from burstsharp.imaging.intensity_scale import MID_GRAY
from burstsharp.imaging.noise import NoiseModel
from burstsharp.pipeline.config import RunConfig
from burstsharp.pipeline.frame_streaming import FrameStream, MeasuredFrame, StackGeometry
from burstsharp.pipeline.frame_subset import select_neighbors
from burstsharp.pipeline.initial_model import MIN_NOISE_SIGMA
from burstsharp.pipeline.inputs import BurstInputs
from burstsharp.pipeline.progress import Progress, ignore_progress, log_duration, scale_progress
from burstsharp.pipeline.registration import Registration, register_burst
from burstsharp.pipeline.tiling import select_calibration_boxes
from burstsharp.registration.lattice_windows import Lattice, Window
from burstsharp.registration.registered_frame import RegisteredFrame
from burstsharp.registration.seeing import NODE_SPACING, SeeingTemplate
from burstsharp.result import FrameFate, Result

# All values are chosen.
_TEMPLATE_FRAME_COUNT, _TEMPLATE_KEEP_FRACTION = 48, 0.4
_MAX_PSF_PIXELS = 320_000  # bounds the time of the PSF's estimation
_BYTES_PER_NODE = 8  # of a frame's warp and sharpness
_MAX_MEMORY_FRACTION = 0.5
_MEASURING_TIME_FRACTION = 0.65  # progress bar only


class LuckyStack(NamedTuple):
    """The outcome of `stack_sharpest_parts`."""

    registration: Registration
    """Its model's frames are the sub-stacks."""
    reference_model: BurstModel
    """The model of the reference alone, with that frame's pixels and noise."""
    frames: tuple[FrameFate, ...]
    """A report on each frame that was read."""
    coverage: FloatArray
    """The sum of the frames' weights at each pixel of the region."""

    def list_frames(self, solved_frames: Sequence[FrameFate]) -> tuple[FrameFate, ...]:
        """Replace the sub-stacks among the reports `solved_frames` by the frames that they consist of."""
        unread_frames = [frame for frame in solved_frames if frame.homography is None]
        return tuple(sorted((*self.frames, *unread_frames), key=lambda frame: frame.number))

    def restore_coverage(self, result: Result) -> Result:
        """Return `result`, whose coverage counts sub-stacks, with one that counts frames."""
        coverage = self.coverage * result.coverage / np.float32(len(self.registration.model.frames))
        return replace(result, coverage=coverage, effective_frame_count=float(coverage.mean()))


def stack_sharpest_parts(
    inputs: BurstInputs, config: RunConfig, progress: Progress = ignore_progress
) -> LuckyStack:
    """Stack the sharpest `config.stacking.keep_fraction` of the frames at each point, without their warp.

    The frames near the reference give a template. All frames are measured against it in one pass, and are
    stacked in a second.

    Raises:
        InputError: The reference cannot be read, or the frames' maps would not fit in memory.
    """
    keep_fraction = config.stacking.keep_fraction
    assert keep_fraction is not None
    reference_inputs = inputs._replace(
        frame_indices=range(inputs.reference_index, inputs.reference_index + 1)
    )
    reference_model = register_burst(reference_inputs, config).model
    stream = FrameStream(inputs, next(inputs.loader.read([inputs.reference_index])))
    _check_memory(stream.lattice, len(inputs.frame_indices))
    with log_duration("build_template"):
        template, channel_count = _build_template(inputs, stream, reference_model)
    with log_duration("measure_frames"):
        frames = stream.measure_frames(
            inputs.frame_indices, template, scale_progress(progress, 0, _MEASURING_TIME_FRACTION)
        )
    geometry, keep_count = (
        stream.select_geometry(frames, template),
        max(1, round(keep_fraction * len(frames))),
    )
    stack = PhaseStack(stream.lattice.shape, channel_count, min(keep_count, MAX_SUB_STACK_COUNT))
    with log_duration("stack_frames"):
        weights = stream.stack_frames(
            frames, geometry, keep_count, stack, scale_progress(progress, _MEASURING_TIME_FRACTION, 1)
        )
    model = _build_model(reference_model, stream.lattice, stack, keep_count)
    note = f"Kept the sharpest {keep_count} of {len(frames)} frames for each part of the image"
    if geometry.is_mean:
        note += ", in their mean geometry, since they warp at random"
        if config.psf is None and config.psf_family in ("auto", "gaussian"):
            with log_duration("estimate_seeing_psf"):
                model = estimate_seeing_psf(model, _select_psf_boxes(model))
    # The rejections and warnings include the frames that the loader skipped in both passes.
    registration = register_burst(reference_inputs, config)._replace(model=model, notes=(f"{note}.",))
    reports = [
        *(_report_frame(*pair, stream.lattice, geometry) for pair in zip(frames, weights, strict=True)),
        *(FrameFate(name, index, False, reason) for index, (name, reason) in stream.rejections.items()),
    ]
    to_lattice = np.linalg.solve(stream.lattice.to_display, make_translation(*inputs.region[:2]))
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    coverage = cv2.warpAffine(stack.weights.sum(2), to_lattice[:2], inputs.region[2:], flags=flags)
    return LuckyStack(registration, reference_model, tuple(reports), as_float32(coverage))


def _check_memory(lattice: Lattice, frame_count: int) -> None:
    """Raise InputError if the warp and sharpness maps of all frames would take over half of the memory."""
    frame_bytes = _BYTES_PER_NODE * lattice.shape[0] * lattice.shape[1] / NODE_SPACING**2
    if frame_count > (max_count := _MAX_MEMORY_FRACTION * get_memory_limit_bytes() / frame_bytes):
        raise InputError(
            f"the memory holds the maps of {int(max_count)} such frames, not {frame_count}; "
            "choose fewer --frames or a smaller --roi",
            option="keep",
        )


def _build_template(
    inputs: BurstInputs, stream: FrameStream, reference_model: BurstModel
) -> tuple[SeeingTemplate, int]:
    """Stack the sharpest parts of the frames around the reference, measured against the reference itself.

    Returns:
        The template, and the channel count of a window.
    """
    window = stream.lattice.cut_window(reference_model.reference.frame, np.zeros(2))
    channel_count = window.values.shape[2]
    noise_variance = reference_model.noise.compute_variance(np.array(MID_GRAY))
    if not reference_model.metadata.compressed:  # a codec's errors are common to the channels
        noise_variance /= channel_count
    noise_sigma = reference_model.intensity_scale.span * float(np.sqrt(noise_variance))
    template = SeeingTemplate(window, inputs.region, noise_sigma)
    indices = select_neighbors(inputs.frame_indices, inputs.reference_index, _TEMPLATE_FRAME_COUNT)
    frames, stack = (
        stream.measure_frames(indices, template, ignore_progress),
        PhaseStack(stream.lattice.shape, channel_count, 1),
    )
    keep_count = int(np.ceil(_TEMPLATE_KEEP_FRACTION * len(frames)))
    stream.stack_frames(
        frames,
        stream.select_geometry(frames, template, keeps_position=True),
        keep_count,
        stack,
        ignore_progress,
    )
    has_weight = stack.weights > 0
    values = np.where(has_weight, stack.compute_mean(0), window.values)
    return SeeingTemplate(
        Window(values, has_weight[..., 0].astype(np.uint8), np.zeros(2)), inputs.region, noise_sigma
    ), channel_count


def _build_model(
    reference_model: BurstModel, lattice: Lattice, stack: PhaseStack, keep_count: int
) -> BurstModel:
    """Build the initial model whose frames are the sub-stacks, at their known shifts."""
    frames, interior = [], lattice.interior.slices
    for index, phase in enumerate(stack.phases):
        frame = lattice.build_frame(
            stack.compute_mean(index)[interior], stack.weights[..., index][interior] > 0
        )
        frames.append(
            RegisteredFrame(
                replace(frame, index=index),
                make_translation(*phase * lattice.pitch),
                blur_geometry=reference_model.reference.blur_geometry,
            )
        )

    def reduce_noise(noise: NoiseModel) -> NoiseModel:
        reduced = noise.scale_variance(len(frames) / keep_count)
        return NoiseModel(reduced.shot, max(reduced.read, MIN_NOISE_SIGMA**2))

    return replace(
        reference_model,
        frames=tuple(frames),
        metadata=replace(reference_model.metadata, video=False),
        motion="shift",
        merge="consensus",
        noise=reduce_noise(reference_model.noise),
        min_noise=reduce_noise(reference_model.min_noise),
        single_frame_noise=reduce_noise(reference_model.single_frame_noise),
    )


def _select_psf_boxes(model: BurstModel) -> list[Box]:
    """Return the region or, if it is large, its most textured parts."""
    region = model.region
    if region.area <= _MAX_PSF_PIXELS:
        return [region]
    boxes = select_calibration_boxes(model, region.relative_to(region), _MAX_PSF_PIXELS)
    return [box._replace(x=box.x + region.x, y=box.y + region.y) for box in boxes]


def _report_frame(
    frame: MeasuredFrame, weight: float, lattice: Lattice, geometry: StackGeometry
) -> FrameFate:
    """Report a frame's mean shift from the stack, its exposure, and its mean weight."""
    mean_warp = (frame.seeing.warp + geometry.displacement).mean((0, 1))
    shift = frame.shift + mean_warp * lattice.pitch
    return FrameFate(
        name=frame.name,
        number=frame.frame_index,
        used=weight > 0,
        reason="" if weight > 0 else "not kept: it is among the sharpest nowhere",
        homography=make_translation(*-shift),
        gain=frame.seeing.gain,
        offset=frame.seeing.offset,
        weight=weight,
        phase=tuple(np.mod(-shift, 1).tolist()),
        local_motion=True,
    )
