"""Export of the phone app's graphs and constants, which the package bundles and the app's build copies.

The file names, the tensor names and the keys of constants.json are a public interface, used by the web app
and by native apps. They are explicit strings, independent of the Python identifiers.
"""

import io
import json
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import onnx
import torch
from torch import Tensor, nn

from burstsharp.capture.tone import AUDIO_SAMPLE_RATE_HZ, DEFAULT_SWEEP_SECONDS, SWEEP_BAND_HZ
from burstsharp.mobile.graphs import (
    ADVICE_CODES,
    CROP_SIDE_LR,
    REGION_SIDE_LR,
    SCALE,
    VERDICTS,
    WINDOW_SIDE_LR,
)
from burstsharp.training.phone import calibration, imaging, merging
from burstsharp.training.phone.compaction import compact_graph

type GraphFunction = Callable[..., dict[str, Tensor]]


class GraphSpec(NamedTuple):
    """The source of one ONNX graph.

    Attributes:
        function: The function to trace. The keys that it returns are the graph's output names.
        input_names: The graph's input names, in the order of the function's parameters.
    """

    function: GraphFunction
    input_names: tuple[str, ...]


GRAPH_SPECS = {
    "thumbnail": GraphSpec(imaging.compute_thumbnail, ("frame",)),
    "track": GraphSpec(imaging.estimate_global_shifts, ("thumbnails", "size")),
    "place": GraphSpec(imaging.locate_crops, ("point", "size", "drifts", "reference")),
    "judge": GraphSpec(imaging.assess_burst, ("windows", "drifts", "match", "times", "exposure")),
    "select": GraphSpec(imaging.select_frames, ("windows", "corners", "size")),
    "merge": GraphSpec(merging.merge_crops, ("crops", "present", "shifts", "chosen", "order")),
    "show": GraphSpec(imaging.render_rgba, ("merged", "values")),
    "sound": GraphSpec(calibration.synthesize_audio, ("sound", "second")),
    "resonance": GraphSpec(calibration.find_resonance, ("sound", "log")),
    "tones": GraphSpec(calibration.find_drive_tones, ("sound", "log")),
}
"""Every graph, by its file name without the extension."""
APP_CONSTANTS = {
    "tapSide": REGION_SIDE_LR,
    "windowSide": WINDOW_SIDE_LR,
    "scale": SCALE,
    "advice": ADVICE_CODES,
    "sampleRate": AUDIO_SAMPLE_RATE_HZ,
    "sweep": (*SWEEP_BAND_HZ, DEFAULT_SWEEP_SECONDS),
    "verdicts": VERDICTS,
}
"""The contents of constants.json."""
# The dtype and shape of each input name. A string names a dynamic axis.
_INPUT_TYPES: dict[str, tuple[torch.dtype, tuple[int | str, ...]]] = {
    "frame": (torch.uint8, ("height", "width", 4)),
    "thumbnails": (torch.uint8, ("frames", WINDOW_SIDE_LR, WINDOW_SIDE_LR)),
    "windows": (torch.uint8, ("frames", WINDOW_SIDE_LR, WINDOW_SIDE_LR, 4)),
    "size": (torch.int32, (2,)),
    "point": (torch.int32, (2,)),
    "reference": (torch.int32, (1,)),
    "drifts": (torch.int32, ("frames", 2)),
    "corners": (torch.int32, ("frames", 2)),
    "match": (torch.float32, ("frames",)),
    "times": (torch.float32, ("frames",)),
    "exposure": (torch.float32, (1,)),
    "order": (torch.int32, ("frames",)),
    "chosen": (torch.int32, ("selected",)),
    "crops": (torch.float32, ("selected", 3, CROP_SIDE_LR, CROP_SIDE_LR)),
    "present": (torch.float32, ("selected", 1, CROP_SIDE_LR, CROP_SIDE_LR)),
    "shifts": (torch.float32, ("selected", 2)),
    "values": (torch.float32, ("kept", 3, REGION_SIDE_LR, REGION_SIDE_LR)),
    "merged": (torch.float32, (1, 3, SCALE * REGION_SIDE_LR, SCALE * REGION_SIDE_LR)),
    "sound": (torch.float64, (3,)),
    "second": (torch.int32, (1,)),
    "log": (torch.float64, ("readings", 4)),
}
_OPSET_VERSION = 18
_EXAMPLE_AXIS_LENGTH = 7  # Length of every dynamic axis during tracing. Arbitrary.


class _FunctionModule(nn.Module):
    """Adapter from a graph function to the module interface that `torch.onnx.export` requires."""

    def __init__(self, function: GraphFunction) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        """Call the function and return its outputs in order, without their names."""
        return tuple(self.function(*inputs).values())


def export_graphs(output_directory: Path) -> None:
    """Write every graph as NAME.onnx, and constants.json, replacing those in `output_directory`."""
    output_directory.mkdir(exist_ok=True)
    for graph_name, spec in GRAPH_SPECS.items():
        (output_directory / f"{graph_name}.onnx").write_bytes(_trace_graph(spec))
    (output_directory / "constants.json").write_text(json.dumps(APP_CONSTANTS) + "\n")


def _trace_graph(spec: GraphSpec) -> bytes:
    """Trace `spec.function` on inputs of ones, and return the serialized ONNX model."""
    example_inputs, dynamic_axes = [], {}
    for name in spec.input_names:
        dtype, shape = _INPUT_TYPES[name]
        example_shape = [_EXAMPLE_AXIS_LENGTH if isinstance(length, str) else length for length in shape]
        example_inputs.append(torch.ones(example_shape, dtype=dtype))
        dynamic_axes[name] = {axis: length for axis, length in enumerate(shape) if isinstance(length, str)}
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            _FunctionModule(spec.function),
            tuple(example_inputs),
            buffer,  # type: ignore[arg-type]
            input_names=list(spec.input_names),
            output_names=list(spec.function(*example_inputs)),
            dynamic_axes=dynamic_axes,
            opset_version=_OPSET_VERSION,
            do_constant_folding=False,  # Folding would store coordinate grids that are cheap to compute.
            dynamo=False,
        )
    model = onnx.load_from_string(buffer.getvalue())
    compact_graph(model.graph, _OPSET_VERSION)
    return bytes(model.SerializeToString())
