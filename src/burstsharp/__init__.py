"""Multi-frame super-resolution: reconstruct one high-resolution image from a burst or a video.

Example:
    result = burstsharp.super_resolve("burst/", scale=4)
    result.save("out.png")
"""

import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from burstsharp.errors import InputError

if TYPE_CHECKING:
    from burstsharp.batch.run import Outcome, resolve_batch
    from burstsharp.pipeline.clips import Clip, resolve_clip
    from burstsharp.pipeline.opened import OpenedBurst
    from burstsharp.pipeline.packing import pack
    from burstsharp.pipeline.run import super_resolve
    from burstsharp.pipeline.zoom import Zoom
    from burstsharp.report.aligned_files import write_aligned_frames
    from burstsharp.report.side_by_side import write_comparison
    from burstsharp.report.verification import Verification, verify_report
    from burstsharp.result import FrameFate, Result

__all__ = [
    "Clip",
    "FrameFate",
    "InputError",
    "OpenedBurst",
    "Outcome",
    "Result",
    "Verification",
    "Zoom",
    "pack",
    "resolve_batch",
    "resolve_clip",
    "super_resolve",
    "verify_report",
    "write_aligned_frames",
    "write_comparison",
]

# The submodule that defines each lazily imported name.
_EXPORT_MODULES = {
    "super_resolve": "pipeline.run",
    "resolve_batch": "batch.run",
    "Outcome": "batch.run",
    "resolve_clip": "pipeline.clips",
    "Clip": "pipeline.clips",
    "OpenedBurst": "pipeline.opened",
    "pack": "pipeline.packing",
    "Zoom": "pipeline.zoom",
    "verify_report": "report.verification",
    "Verification": "report.verification",
    "write_aligned_frames": "report.aligned_files",
    "write_comparison": "report.side_by_side",
    "Result": "result",
    "FrameFate": "result",
}


def _disable_onnxruntime_telemetry() -> None:
    """Stop onnxruntime from storing a device identifier and uploading usage events (see its Privacy.md).

    onnxruntime reads `ORT_DISABLE_TELEMETRY` once, when it initializes. If the host program has imported
    it already, only the API call remains, which suppresses later events but not the initialization event.
    """
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    if (onnxruntime := sys.modules.get("onnxruntime")) is not None:
        onnxruntime.disable_telemetry_events()


# Every entry point imports this package first, including a batch or Dask worker that unpickles a job.
_disable_onnxruntime_telemetry()


def __getattr__(name: str) -> Any:
    """Import and return the public object `name` on first use, which keeps `--help` fast."""
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module 'burstsharp' has no attribute {name!r}")
    return getattr(import_module(f"burstsharp.{_EXPORT_MODULES[name]}"), name)
