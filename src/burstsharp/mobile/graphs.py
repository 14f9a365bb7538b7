"""The phone app's ONNX graphs: their fixed tensor sizes, their directory, and how to run one.

`burstsharp.training.phone` defines the graphs and exports them.
"""

from functools import cache
from typing import Any

from burstsharp.arrays import Array
from burstsharp.imaging.inference import get_shipped_model_path
from burstsharp.result import Verdict

SCALE = 4
"""Output pixels per input pixel, along each axis."""
REGION_SIDE_LR = 112
"""Side length of the region that one request resolves, in input pixels, as in M3Cam."""
SEARCH_MARGIN_LR = 32
"""Largest shift that alignment searches along each axis, in input pixels. Chosen."""
HALO_LR = 4
"""Margin around the region that a tap also solves, for the PSF and the frames' rotation. Chosen."""
CROP_SIDE_LR = REGION_SIDE_LR + 2 * HALO_LR
"""Side length of a crop (the region and its halo), in input pixels."""
WINDOW_SIDE_LR = REGION_SIDE_LR + 2 * SEARCH_MARGIN_LR
"""Side length of a search window (the region and its margin) and of a thumbnail, in pixels."""
ADVICE_CODES = ("none", "shaken", "dark", "still")
"""Indexed by the `advice` output of the "judge" graph. Stored in constants.json."""
VERDICTS: tuple[Verdict, ...] = ("single-frame", "denoised", "detail")
"""Indexed by the `verdict` output of the "merge" graph. Stored in constants.json."""
GRAPH_DIRECTORY = get_shipped_model_path("quick").with_name("phone")
"""The package directory that holds the graphs and constants.json."""


def run_graph(graph_name: str, /, **tensors: Array) -> dict[str, Array]:
    """Run the bundled `graph_name`.onnx and return its outputs by name.

    Entries of `tensors` that are not inputs of the graph are ignored.
    """
    session = _load_session(graph_name)
    values = session.run(None, {node.name: tensors[node.name] for node in session.get_inputs()})
    return {node.name: value for node, value in zip(session.get_outputs(), values, strict=True)}


@cache
def _load_session(graph_name: str) -> Any:
    """Create the onnxruntime CPU session of the bundled `graph_name`.onnx, once per process."""
    import onnxruntime

    path = GRAPH_DIRECTORY / f"{graph_name}.onnx"
    options = onnxruntime.SessionOptions()
    # On the thousands of nodes of "merge", these two would take much longer than a run.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_mem_reuse = False
    options.intra_op_num_threads = 1  # The tensors are too small to gain from threads.
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
