"""Job functions that reconstruct a region for display."""

import math
from collections.abc import Callable

from burstsharp import InputError, Result
from burstsharp.frames import BurstMetadata
from burstsharp.web.jobs import JsonObject, ProgressCallback
from burstsharp.web.presentation import serialize_images, serialize_result
from burstsharp.web.schemas import ResolveRequest
from burstsharp.web.session import CachedResult, Session

MAX_DISPLAY_PIXELS = 16_000_000
"""Largest result, in output pixels, that is sent to the page instead of being exported; chosen."""
_DRAFT_FRAME_COUNT = 5  # Chosen.


def resolve_draft(session: Session, request: ResolveRequest, progress: ProgressCallback) -> JsonObject:
    """Run the `draft` method on the five frames nearest the reference, as a preview of `resolve_region`.

    The gyroscope log and the frame times are not used.

    Returns:
        The fields of `serialize_images`.
    """
    reference, frames = session.burst.plan(**request.build_plan_options(), progress=progress)
    centered_start = frames.index(reference) - _DRAFT_FRAME_COUNT // 2
    start = max(0, min(centered_start, len(frames) - _DRAFT_FRAME_COUNT))
    nearest_frames = frames[start : start + _DRAFT_FRAME_COUNT]
    file_ids = {
        option: file_id
        for option, file_id in request.auxiliary_file_ids.items()
        if option not in ("gyro", "frame_times")
    }
    draft_request = request.model_copy(
        update={
            "method": "draft",
            "reference": reference,
            "frames": (nearest_frames.start, nearest_frames.stop, nearest_frames.step),
            "auxiliary_file_ids": file_ids,
        }
    )
    return serialize_images(run_reconstruction(session, draft_request, progress, _check_display_size))


def resolve_region(session: Session, request: ResolveRequest, progress: ProgressCallback) -> JsonObject:
    """Reconstruct the requested region, cache the result in `session`, and return it serialized."""
    result = run_reconstruction(session, request, progress, _check_display_size, renderable=True)
    session.cached_result = CachedResult(request, result)
    return serialize_result(session, request, result)


def render_region(session: Session, request: ResolveRequest, progress: ProgressCallback) -> JsonObject:
    """Return what `resolve_region` would, without a solve if the cached result can be rendered instead."""
    if result := session.render_cached_result(request):
        return serialize_result(session, request, result)
    return resolve_region(session, request, progress)


def run_reconstruction(
    session: Session,
    request: ResolveRequest,
    progress: ProgressCallback,
    check_output: Callable[[BurstMetadata, tuple[int, int]], None],
    *,
    renderable: bool = False,
) -> Result:
    """Run `OpenedBurst.resolve`. `check_output` first receives the output's metadata and (width, height)."""
    return session.burst.resolve(
        **request.build_resolve_options() | session.get_auxiliary_paths(request),
        renderable=renderable,
        progress=progress,
        check=lambda metadata, size, _input_paths: check_output(metadata, size),
    )


def _check_display_size(_metadata: BurstMetadata, size: tuple[int, int]) -> None:
    """Raise `InputError` if an output of (width, height) `size` exceeds `MAX_DISPLAY_PIXELS`."""
    if math.prod(size) > MAX_DISPLAY_PIXELS:
        raise InputError(
            f"{size[0]}x{size[1]} exceeds the display limit of {MAX_DISPLAY_PIXELS // 10**6} megapixels; "
            "draw a smaller box, lower the scale, or export it"
        )
