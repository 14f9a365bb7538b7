"""Regenerate the phone app's bundled ONNX graphs and constants.json."""

from burstsharp.mobile.graphs import GRAPH_DIRECTORY
from burstsharp.training.phone.export import export_graphs

export_graphs(GRAPH_DIRECTORY)
print(f"Wrote {GRAPH_DIRECTORY}")
