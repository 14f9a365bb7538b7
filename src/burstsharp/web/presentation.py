"""Conversion of a `Result` to what the page shows: images, measurements and the equivalent command."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from burstsharp import Result
from burstsharp.formats.naming import append_scale_suffix, get_default_suffix
from burstsharp.report import images
from burstsharp.report.json_report import format_command_line
from burstsharp.report.summary import format_summary
from burstsharp.report.text import escape_control_characters
from burstsharp.result import FrameFate
from burstsharp.web.descriptions import LIMIT_DESCRIPTIONS
from burstsharp.web.jobs import JsonObject
from burstsharp.web.schemas import ResolveRequest
from burstsharp.web.session import Session

_MAX_STEM_LENGTH = 48  # Characters. At 4 UTF-8 bytes each, the suffixes still fit a 255-byte file name.


def serialize_images(result: Result) -> JsonObject:
    """Return the upsampled reference (`before`) and the result (`after`) as data URLs.

    `size` is their (width, height) in input pixels.
    """
    before, after = images.render_before_and_after(result)
    return {
        "before": images.encode_data_url(before),
        "after": images.encode_data_url(after),
        "size": result.coverage.shape[::-1],
    }


def serialize_assessment(session: Session, result: Result) -> JsonObject:
    """Return the verdict, the advice, the measured resolution and the warnings."""
    return {
        "verdict": result.verdict,
        "advice": session.format_message(result.advice),
        "resolution_gain": result.resolution_gain,
        "limit": LIMIT_DESCRIPTIONS[result.limited_by],
        "warnings": [session.format_message(warning) for warning in result.warnings],
    }


def serialize_result(session: Session, request: ResolveRequest, result: Result) -> JsonObject:
    """Return all that the result pane and the film strip show of `result`, which `request` produced."""
    output_name = build_export_name(session, request, get_default_suffix(result.metadata, bayer=False)[1:])
    max_coverage = max(1, sum(frame.used for frame in result.frames))
    halves = result.halves and {
        "images": images.render_half_images(result.halves, is_linear=result.metadata.linear),
        "box": [int(value) for value in result.halves.region],
    }
    return {
        **serialize_images(result),
        "assessment": serialize_assessment(session, result),
        "coverage": images.render_coverage_map(result.coverage, max_coverage),
        "legend": {"colormap": images.render_coverage_color_bar(), "max_coverage": max_coverage},
        "halves": halves,
        "reference": result.reference,
        "best_view_index": result.best_view_index,
        "summary": [(label, session.format_message(text)) for label, text in format_summary(result)],
        "frame_reports": [_serialize_frame(session, frame) for frame in result.frames],
        "command": build_equivalent_command(session, result, output_name, {}),
    }


def _serialize_frame(session: Session, frame: FrameFate) -> JsonObject:
    """Return a frame's status and, if it was registered, the homography from the reference to it."""
    from_reference = None if frame.homography is None else np.linalg.inv(frame.homography).tolist()
    return {
        "frame_index": frame.number,
        "name": escape_control_characters(frame.name),
        "is_used": bool(frame.used),
        # The page adds its own "Not used:" prefix.
        "reason": session.format_message(frame.reason.removeprefix("not kept: ")),
        "from_reference": from_reference,
    }


def strip_result_paths(session: Session, result: Result) -> Result:
    """Return a copy of `result` without session directory prefixes in its settings and warnings."""
    settings = {
        name: session.strip_session_paths(value) if isinstance(value, str) else value
        for name, value in result.settings.items()
    }
    warnings = tuple(map(session.strip_session_paths, result.warnings))
    return replace(result, settings=settings, warnings=warnings)


def build_equivalent_command(
    session: Session, result: Result, output_name: str, save_options: Mapping[str, Any]
) -> str:
    """Return the shell command that reproduces `result` when run beside the user's original files."""
    sources = [Path(session.strip_session_paths(source)) for source in session.sources]
    settings = strip_result_paths(session, result).settings | {"output": output_name}
    settings |= {name: value for name, value in save_options.items() if value}
    return format_command_line(sources, settings)


def build_export_name(session: Session, request: ResolveRequest, extension: str) -> str:
    """Return an output file name from the first source, the region and the scale: `clip-at-10-20-x4.png`."""
    source = session.sources[0].resolve()
    source_name = escape_control_characters(source.name if source.is_dir() else source.stem)
    # A backslash is a path separator on Windows, and `%d` in an output name requests an image sequence.
    stem = re.sub(r"[\\%]", "_", source_name)[:_MAX_STEM_LENGTH]
    if request.rectify:
        stem += "-rectified-at-{}-{}".format(*(round(value) for value in request.rectify[0]))
    elif request.roi:
        stem += "-at-{}-{}".format(*request.roi)
    return f"{append_scale_suffix(stem, request.scale)}.{extension}"
