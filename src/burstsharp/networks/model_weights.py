"""Reading the weights of an exported model, without running its graph."""

from functools import lru_cache
from pathlib import Path

from burstsharp.arrays import Array
from burstsharp.imaging.inference import KIND_METADATA_KEY, ModelFile

ONNX_WEIGHT_PREFIX, ONNX_FLOAT16_SUFFIX = "network.", "/half"
"""An ONNX initializer is named `[scope/]network.STORED_KEY/half`."""


class ModelWeights(ModelFile):
    """A validated ONNX file, as named arrays."""

    def get_arrays(self) -> dict[str, Array]:
        """Return the weights by stored key. They are cached, and read-only."""
        return _read_model(*self.file)[1]

    def _read_kind(self) -> str:
        """Read the kind from the file's metadata."""
        return _read_model(*self.file)[0]


@lru_cache(4)
def _read_model(path: Path, mtime_ns: int) -> tuple[str, dict[str, Array]]:
    """Read a file's kind and weights. `mtime_ns` only invalidates the cache when the file changes."""
    import onnx

    model = onnx.load(path, format="protobuf", load_external_data=False)
    kind = {entry.key: entry.value for entry in model.metadata_props}[KIND_METADATA_KEY]
    graphs, arrays = [model.graph], dict[str, Array]()
    for graph in graphs:
        graphs += [attribute.g for node in graph.node if node.op_type == "If" for attribute in node.attribute]
        arrays |= {
            initializer.name.removesuffix(ONNX_FLOAT16_SUFFIX): onnx.numpy_helper.to_array(initializer)
            for initializer in graph.initializer
        }
        # torch's exporter replaces duplicate initializers with Identity nodes.
        aliases = [node for node in graph.node if node.op_type == "Identity" and node.input[0] in arrays]
        arrays |= {node.output[0]: arrays[node.input[0]] for node in aliases}
    return kind, {name.partition(ONNX_WEIGHT_PREFIX)[2]: array for name, array in arrays.items()}
