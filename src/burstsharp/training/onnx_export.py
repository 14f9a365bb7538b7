"""Exporting torch networks to ONNX. Weights are stored as float16, and cast to float32 by the graph."""

import io
import warnings
from collections.abc import Iterable

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from burstsharp.imaging.inference import KIND_METADATA_KEY
from burstsharp.networks.model_weights import ONNX_FLOAT16_SUFFIX, ONNX_WEIGHT_PREFIX
from burstsharp.networks.weights import get_stored_key

_OPSET_VERSION, _IR_VERSION = 18, 9  # as in the shipped models


class ExportWrapper(nn.Module):
    """Base class of the adapters whose `forward` gives a network the signature of its ONNX graph."""

    def __init__(self, network: nn.Module) -> None:
        """Wrap `network`, which holds all the weights."""
        super().__init__()
        self.network = network


def declare_4d_tensors(names: Iterable[str]) -> list[onnx.ValueInfoProto]:
    """Declare a float32 graph input or output with four dynamic axes for each name."""
    return [helper.make_tensor_value_info(name, TensorProto.FLOAT, [None] * 4) for name in names]


def trace_graph(wrapper: ExportWrapper, inputs: dict[str, Tensor], prefix: str = "") -> onnx.GraphProto:
    """Trace `wrapper` into an ONNX graph whose weights are float16 and have their stored names.

    Args:
        wrapper: The module to trace.
        inputs: Example inputs by ONNX name, in the order of `wrapper.forward`. Every axis but the channel
            axis is dynamic in the graph.
        prefix: Prepended to every name but those of the inputs, so that graphs can be combined.
    """
    file = io.BytesIO()
    dynamic_axes = {
        name: {axis: f"{name}{axis}" for axis in range(value.ndim) if axis != 1 or value.ndim == 2}
        for name, value in inputs.items()
    }
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            wrapper.eval(),
            tuple(inputs.values()),
            file,  # type: ignore[arg-type]
            input_names=list(inputs),
            dynamic_axes=dynamic_axes,
            opset_version=_OPSET_VERSION,
            do_constant_folding=False,  # it would rename the weights
            dynamo=False,
        )
    graph = onnx.load_from_string(file.getvalue()).graph
    _apply_stored_names(graph, wrapper)
    graph = onnx.compose.add_prefix_graph(graph, prefix, rename_inputs=False)
    casts = []
    for initializer in graph.initializer:
        float16_name = initializer.name + ONNX_FLOAT16_SUFFIX
        casts.append(helper.make_node("Cast", [float16_name], [initializer.name], to=TensorProto.FLOAT))
        float16_values = numpy_helper.to_array(initializer).astype(np.float16)
        initializer.CopyFrom(numpy_helper.from_array(float16_values, float16_name))
    for node in graph.node:
        node.name = ""
    return helper.make_graph([*casts, *graph.node], "graph", graph.input, graph.output, graph.initializer)


def _apply_stored_names(graph: onnx.GraphProto, wrapper: ExportWrapper) -> None:
    """Rename the weights in `graph`, in place, from attribute paths of `wrapper` to stored names."""
    stored_names = {
        path: ONNX_WEIGHT_PREFIX + get_stored_key(path.partition(".")[2])
        for path, _ in (*wrapper.named_parameters(), *wrapper.named_buffers())
    }
    for initializer in graph.initializer:
        initializer.name = stored_names.get(initializer.name, initializer.name)
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [stored_names.get(name, name) for name in names]


def serialize_model(graph: onnx.GraphProto, kind: str) -> bytes:
    """Serialize `graph` as an ONNX file whose metadata records the model kind `kind`."""
    opsets = [helper.make_opsetid("", _OPSET_VERSION)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
    helper.set_model_props(model, {KIND_METADATA_KEY: kind})
    return bytes(model.SerializeToString())
