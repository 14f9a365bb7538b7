"""The export job, which writes a result and its reports for download."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

from burstsharp import InputError, Result
from burstsharp.formats import check_output_image
from burstsharp.frames import BurstMetadata
from burstsharp.report.html_report import render_html_report
from burstsharp.report.json_report import build_report, format_json
from burstsharp.web import presentation
from burstsharp.web.handlers import run_reconstruction
from burstsharp.web.jobs import JsonObject, ProgressCallback
from burstsharp.web.schemas import BitDepth, ExportFormat, ExportRequest
from burstsharp.web.session import Session

_BAYER_FORMAT = "bayer.dng"
_SOLVE_FRACTION = 0.95  # Progress reported when the reconstruction is complete; chosen.
_IMAGE_FRACTION = 0.98  # Progress reported when the image is written; chosen.


def list_export_formats(session: Session) -> dict[str, list[int]]:
    """Map the extension of each format that can store the session's results to its bit depths."""
    return {
        extension: [depth for depth in get_args(BitDepth) if _is_supported(session, extension, depth)]
        for extension in get_args(ExportFormat)
        if _is_supported(session, extension, None)
    }


def export_result(session: Session, request: ExportRequest, progress: ProgressCallback) -> JsonObject:
    """Write the result and its reports to a new export directory, reusing the cached result if it matches.

    Returns:
        The downloads `image`, `html` and `json`, the equivalent `command`, and the result's `assessment`.
    """
    settings, is_bayer = request.settings, request.format == _BAYER_FORMAT
    image_name = presentation.build_export_name(session, settings, request.format)
    image_path = session.create_export_directory() / image_name
    save_options: dict[str, Any] = {
        "keep_location": request.keep_location,
        "bayer": is_bayer,
        "bit_depth": request.bit_depth,
    }

    def check_output(metadata: BurstMetadata, size: tuple[int, int]) -> None:
        check_output_image(
            image_path, metadata=metadata, size=size, bayer=is_bayer, bit_depth=request.bit_depth
        )

    result = session.render_cached_result(settings) or run_reconstruction(
        session, settings, lambda stage, fraction: progress(stage, _SOLVE_FRACTION * fraction), check_output
    )
    progress("Writing", _SOLVE_FRACTION)
    result.save(image_path, **save_options)
    progress("Writing", _IMAGE_FRACTION)
    command = presentation.build_equivalent_command(session, result, image_name, save_options)
    paths = {"image": image_path} | _write_reports(session, result, image_path, command, save_options)
    downloads = {role: session.register_download(path) for role, path in paths.items()}
    return downloads | {"command": command, "assessment": presentation.serialize_assessment(session, result)}


def _write_reports(
    session: Session, result: Result, image_path: Path, command: str, save_options: Mapping[str, Any]
) -> dict[str, Path]:
    """Write the HTML and JSON reports beside `image_path`, and return their paths by extension."""
    result = presentation.strip_result_paths(session, result)
    report = build_report(
        result, output=image_path, save_options=save_options, get_final_path=lambda path: Path(path.name)
    )
    report["command"] = command
    report["inputs"] = [
        entry | {"path": session.strip_session_paths(entry["path"])} for entry in report["inputs"]
    ]
    paths = {name: image_path.with_name(f"{image_path.stem}-report.{name}") for name in ("html", "json")}
    paths["html"].write_text(render_html_report(result, report), "utf-8")
    paths["json"].write_text(format_json(report), "utf-8")
    return paths


def _is_supported(session: Session, extension: str, bit_depth: int | None) -> bool:
    """Return whether results of the session's burst can be written with this extension and bit depth."""
    path, is_bayer = session.directory / f"output.{extension}", extension == _BAYER_FORMAT
    try:
        check_output_image(path, metadata=session.burst.facts, bayer=is_bayer, bit_depth=bit_depth)
    except InputError:
        return False
    return True
