"""Job functions that open a burst, select its frames and report what is wrong with them."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

import numpy as np
import tifffile

from burstsharp.estimation.model import MERGE_MODES
from burstsharp.formats.detection import STILL_SUFFIXES, VIDEO_SUFFIXES
from burstsharp.geometry import MOTION_DOF_COUNTS
from burstsharp.methods.registry import METHODS
from burstsharp.options import get_psf_size_range
from burstsharp.report.text import escape_control_characters
from burstsharp.simulation.demo import simulate_demo_frames
from burstsharp.web.descriptions import MERGE_DESCRIPTIONS, METHOD_DESCRIPTIONS
from burstsharp.web.export import list_export_formats
from burstsharp.web.jobs import JsonObject, ProgressCallback
from burstsharp.web.schemas import PlanRequest, PsfShape
from burstsharp.web.session import Session
from burstsharp.web.session_store import SessionStore


def get_config(input_paths: Sequence[Path], store: SessionStore) -> JsonObject:
    """Return the option choices, accepted file suffixes and limits that the page needs at startup."""
    return {
        "methods": {name: METHOD_DESCRIPTIONS[name] for name in METHODS},
        "merge_modes": {name: MERGE_DESCRIPTIONS[name] for name in MERGE_MODES},
        "motion_models": list(MOTION_DOF_COUNTS),
        "psf_size_ranges": {shape: get_psf_size_range(shape) for shape in get_args(PsfShape)},
        "suffixes": sorted(STILL_SUFFIXES | VIDEO_SUFFIXES),
        "max_upload_bytes": store.max_upload_bytes,
        "retention_seconds": store.retention_seconds,
        "has_command_line_input": bool(input_paths),
    }


def open_session_burst(session: Session, progress: ProgressCallback) -> JsonObject:
    """Open the session's burst unless it is open, and return its metadata. The demo is generated first."""
    progress("Opening", 0)
    if session.is_demo and not session.sources:
        demo_path = session.create_subdirectory() / "demo.tif"
        session.sources = [demo_path]
        tifffile.imwrite(demo_path, np.array(simulate_demo_frames()), photometric="rgb", metadata=None)
    session.open_burst()
    burst = session.burst
    timestamps = np.asarray(burst.times, float)
    return {
        "name": escape_control_characters(session.strip_session_paths(burst.name)),
        "size": burst.facts.size,
        "frame_count": len(burst),
        "media_type": "video" if burst.facts.video else "raw" if burst.facts.linear else "stills",
        "timestamps_seconds": (timestamps - timestamps[0]).round(3).tolist() if burst.facts.video else None,
        "export_formats": list_export_formats(session),
        "demo_download": session.register_download(session.sources[0]) if session.is_demo else None,
    }


def plan_frames(session: Session, request: PlanRequest, progress: ProgressCallback) -> JsonObject:
    """Return the reference's index and the [start, stop, step] that `request` selects, and the `faults`."""
    reference, frames = session.burst.plan(**request.build_plan_options(), progress=progress)
    plan = {"reference": reference, "frames": [frames.start, frames.stop, frames.step]}
    return {"plan": plan, "faults": _describe_faults(session)}


def preload_frames(session: Session, request: PlanRequest, progress: ProgressCallback) -> JsonObject:
    """Decode the selected frames until the cache is full; return their names by index, and the `faults`."""
    plan = session.burst.plan(**request.build_plan_options(), progress=progress)
    frame_names = session.burst.preload(plan, progress)
    return {
        "frame_names": {
            frame_index: escape_control_characters(name) for frame_index, name in frame_names.items()
        },
        "faults": _describe_faults(session),
    }


def _describe_faults(session: Session) -> JsonObject:
    """Return the `warnings` about the burst, and by index the `reasons` of its known unreadable frames."""
    burst, unreadable_frames = session.burst, session.burst.unreadable_frames
    warnings = []
    if len(burst) - len(unreadable_frames) == 1:
        subject = "There is only one frame" if len(burst) == 1 else "Only one frame can be used"
        warnings.append(f"{subject}, so nothing can be merged. Open a video, or several photos of one size")
    if burst.is_truncated:
        warnings.append(f"The video is truncated: it breaks off after {len(burst)} frames")
    names_by_reason = defaultdict(list)
    for frame in unreadable_frames:
        names_by_reason[frame.reason].append(frame.name)
    for reason, (name, *other_names) in names_by_reason.items():
        subject = f"{name} and {len(other_names)} more" if other_names else name
        warnings.append(f"{subject} cannot be used: {reason}")
    return {
        "warnings": [session.format_message(warning) for warning in warnings],
        "reasons": {frame.index: session.format_message(frame.reason) for frame in unreadable_frames},
    }
