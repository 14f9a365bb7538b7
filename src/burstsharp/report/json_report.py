"""The JSON report: the results of a run, and the settings and checksums that reproduce it.

docs/report.md specifies the keys. They are explicit strings here, so that renaming a field of a dataclass
cannot change the format.
"""

import hashlib
import json
import math
import os
import platform
import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import numpy as np

from burstsharp.imaging.inference import get_shipped_model_path
from burstsharp.result import FrameFate, GyroReport, Result

# The distributions whose code decodes, computes or encodes pixels.
_LIBRARIES = (
    *("av", "imagecodecs", "pillow", "pillow-heif", "rawpy", "tifffile", "astropy"),
    *("numpy", "numba", "onnxruntime", "opencv-python-headless", "torch"),
)
MODEL_DIRECTORY = get_shipped_model_path("learned").parent
"""Holds the shipped networks, and the coefficients of the PSF's regression."""


def build_report(
    result: Result,
    *,
    sources: Sequence[Path] = (),
    output: Path | None = None,
    save_options: Mapping[str, Any] | None = None,
    extra_outputs: Sequence[Path] = (),
    get_final_path: Callable[[Path], Path] = Path,
) -> dict[str, Any]:
    """Build the report of `result` as a dictionary of JSON values, reading each file for its SHA-256.

    The keywords are those of `write_reports`.
    """

    def serialize_output(path: Path) -> dict[str, Any]:
        return serialize_file(path) | {"path": get_final_path(path)}

    options = {name: value for name, value in (save_options or {}).items() if value}
    output_file = serialize_output(output) if output else dict.fromkeys(("path", "bytes", "sha256"))
    height, width = result.image.shape[:2]
    region = result.region
    report = {
        "version": version("burstsharp"),
        "versions": collect_versions(),
        "models": hash_models(),
        "method": result.method,
        "scale": result.scale,
        "reference": result.reference,
        "region": {"x": region.x, "y": region.y, "width": region.width, "height": region.height},
        "output": output_file | {"width": width, "height": height, "options": options},
        "extra_outputs": [serialize_output(path) for path in extra_outputs],
        "psf_sigma": result.psf_sigma,
        "noise_sigma": result.noise_sigma,
        "prior": result.prior,
        "seconds": result.seconds,
        "verdict": result.verdict,
        "advice": result.advice,
        "resolution_gain": result.resolution_gain,
        "effective_frame_count": result.effective_frame_count,
        "limited_by": result.limited_by,
        "findings": [asdict(finding) for finding in result.findings],
        "notes": result.notes,
        "warnings": result.warnings,
        "coverage": {
            "least": result.coverage.min(),
            "mean": result.coverage.mean(),
            "most": result.coverage.max(),
        },
        "settings": result.settings,
        "command": format_command_line(sources, result.settings | options) if sources else None,
        "inputs": [serialize_file(path) for path in result.inputs],
        "frames": [_serialize_frame(frame) for frame in result.frames],
    }
    if result.gyro is not None:
        report["gyro"] = _serialize_gyro(result.gyro)
    return {key: _convert_to_json_value(value) for key, value in report.items()}


def collect_versions() -> dict[str, str]:
    """Collect the versions of Python, of the platform, and of the installed libraries that affect pixels."""
    versions = {"python": platform.python_version(), "platform": f"{platform.system()} {platform.machine()}"}
    for name in ("burstsharp", *_LIBRARIES):
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions


def hash_models() -> dict[str, str | None]:
    """Compute the SHA-256 of each shipped model, by file name. The user's own models are inputs."""
    paths = sorted(path for path in MODEL_DIRECTORY.iterdir() if path.suffix in (".onnx", ".json"))
    return {path.name: serialize_file(path)["sha256"] for path in paths}


def locate_directories(report: Mapping[str, Any], report_directory: Path) -> dict[str, str]:
    """Map the directory of each file in `report`, as it is written there, to its path from the report's.

    With it, `verify` finds the files from any working directory, and after they were moved with the report.
    """
    files = *report["inputs"], report["output"], *report["extra_outputs"]
    directories = {}
    for directory in dict.fromkeys(Path(file["path"]).parent for file in files if file["path"]):
        with suppress(ValueError):  # on another Windows drive
            relative_path = os.path.relpath(directory.resolve(), report_directory.resolve())
            directories[str(directory)] = _convert_to_json_value(Path(relative_path).as_posix())
    return directories


def format_json(report: Mapping[str, Any]) -> str:
    """Format `report` as indented, strict JSON text that ends in a newline."""
    return json.dumps(report, indent=2, ensure_ascii=False, allow_nan=False) + "\n"


def format_command_line(sources: Sequence[Path], settings: Mapping[str, Any]) -> str:
    """Format the `burstsharp` command that runs on `sources` with `settings`, quoted for a POSIX shell.

    Each setting becomes `--name=value`. Sequences are joined by commas, True is a flag, and None is omitted.
    """
    # The ./ prefix keeps a file named demo or -x from being parsed as a command or an option.
    arguments = ["burstsharp", *(str(path) if path.is_absolute() else f"./{path}" for path in sources)]
    for name, value in settings.items():
        if value is True:
            arguments.append(f"--{name.replace('_', '-')}")
        elif value is not None:
            text = ",".join(map(str, value)) if isinstance(value, list | tuple) else value
            arguments.append(f"--{name.replace('_', '-')}={text}")
    return shlex.join(arguments)


def _serialize_frame(frame: FrameFate) -> dict[str, Any]:
    """Return one entry of the report's `frames`."""
    return {
        "name": frame.name,
        "number": frame.number,
        "used": frame.used,
        "reason": frame.reason,
        "homography": frame.homography,
        "gain": frame.gain,
        "offset": frame.offset,
        "weight": frame.weight,
        "phase": frame.phase,
        "local_motion": frame.local_motion,
        "uncertainty": frame.uncertainty,
        "predicted": frame.predicted,
        "divergence": frame.divergence,
        "time": frame.time,
        "picture_type": frame.picture_type,
        "quantizer": frame.quantizer,
    }


def _serialize_gyro(gyro: GyroReport) -> dict[str, Any]:
    """Return the report's `gyro` object."""
    return {
        "used": gyro.used,
        "reason": gyro.reason,
        "residual": gyro.residual,
        "clock_offset": gyro.clock_offset,
        "gains": gyro.gains,
        "drift": gyro.drift,
    }


def serialize_file(path: Path) -> dict[str, Any]:
    """Return the file's path, size in bytes and SHA-256. The last two are None if it cannot be read."""
    # An unreadable input did not stop the run, so it must not stop the report. A pipe would block.
    if path.is_file():
        with suppress(OSError), path.open("rb") as file:
            checksum = hashlib.file_digest(file, "sha256").hexdigest()
            return {"path": path, "bytes": file.tell(), "sha256": checksum}
    return {"path": path, "bytes": None, "sha256": None}


def _convert_to_json_value(value: Any) -> Any:
    """Convert `value` recursively to types that strict JSON can hold.

    NumPy values become lists and scalars, NaN and infinity become None, paths become strings, and the
    undecodable bytes of a file name become backslash escapes.
    """
    match value:
        case np.ndarray() | np.generic():
            return _convert_to_json_value(value.tolist())
        case float() if not math.isfinite(value):
            return None
        case str() | Path():
            return str(value).encode(errors="backslashreplace").decode()
        case dict():
            return {key: _convert_to_json_value(item) for key, item in value.items()}
        case list() | tuple():
            return [_convert_to_json_value(item) for item in value]
    return value
