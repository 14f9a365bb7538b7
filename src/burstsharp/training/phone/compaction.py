"""Simplification of a traced ONNX graph, which shortens its download and the creation of its session.

The app runs graphs without onnxruntime's optimizer, which would repeat this work at every start.
"""

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from burstsharp.arrays import Array

_MAX_FOLDED_SIZE = 1024  # Elements. A larger constant is computed at run time instead of stored. Chosen.


def compact_graph(graph: onnx.GraphProto, opset_version: int) -> None:
    """Fold small constants, share repeated values, drop unused ones and number the tensors, in place."""
    output_names = {value.name for value in graph.output}
    names = {value.name: value.name for value in (*graph.input, *graph.output)} | {"": ""}
    constants: dict[str, Array] = {}
    constant_names: dict[tuple[object, ...], str] = {}
    nodes: dict[bytes, onnx.NodeProto] = {}

    def add_constant(name: str, array: Array) -> None:
        key = array.dtype, array.shape, array.tobytes()
        names[name] = constant_names.setdefault(key, str(len(names)))
        constants[names[name]] = array

    for initializer in graph.initializer:
        add_constant(initializer.name, numpy_helper.to_array(initializer))
    for node in graph.node:
        node.name, node.input[:] = "", [names[name] for name in node.input]
        is_internal = output_names.isdisjoint(node.output)
        if is_internal and all(name in constants for name in node.input if name):
            arrays = _evaluate_node(node, constants, opset_version)
            if node.op_type == "Constant" or all(array.size <= _MAX_FOLDED_SIZE for array in arrays):
                for name, array in zip(node.output, arrays, strict=True):
                    add_constant(name, array)
                continue
        original_names = list(node.output)
        node.output[:] = [name if name in output_names else "" for name in original_names]
        equal_node = nodes.setdefault(node.SerializeToString(), node)
        if equal_node is node:
            node.output[:] = [names.setdefault(name, str(len(names))) for name in original_names]
        names.update(zip(original_names, equal_node.output, strict=True))

    used_names, used_nodes = set(output_names), []
    for node in reversed(nodes.values()):
        if not used_names.isdisjoint(node.output):
            used_names.update(node.input)
            used_nodes.append(node)
    initializers = [
        numpy_helper.from_array(array, name) for name, array in constants.items() if name in used_names
    ]
    graph.CopyFrom(helper.make_graph(used_nodes[::-1], graph.name, graph.input, graph.output, initializers))


def _evaluate_node(node: onnx.NodeProto, constants: dict[str, Array], opset_version: int) -> list[Array]:
    """Compute the outputs of a node whose inputs are all in `constants`."""
    if node.op_type == "Constant":
        return [numpy_helper.to_array(node.attribute[0].t)]
    evaluator = ReferenceEvaluator(node, opsets={"": opset_version})
    inputs = {name: constants[name] for name in node.input if name}
    return [np.asarray(array) for array in evaluator.run(None, inputs)]
