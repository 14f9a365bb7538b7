"""The learned prior as one ONNX graph, whose `stage` input selects a branch.

The names and their order are a released format (the kinds of `PRIOR_ARCHITECTURES`): never edit them. They
are matched to the fields of the input and output tuples by position, as are the channels of `settings`.
"""

import onnx
import torch
from onnx import TensorProto, helper
from torch import Tensor, nn

from burstsharp.networks.inputs import Conditioning
from burstsharp.networks.prior_encoding import CELL_SIZE_HR
from burstsharp.networks.prior_network import PriorNetwork
from burstsharp.networks.unrolled import StageInputs, StaticInputs
from burstsharp.training.onnx_export import ExportWrapper, declare_4d_tensors, trace_graph

ONNX_STAGE_INPUT = "stage"
"""The int64 scalar that selects the stage."""
ONNX_TENSOR_INPUTS = (
    "state",
    *("detail", "errors", "dissent"),  # the stage inputs
    *("evenness", "level", "frames", "deviation", "misfit", "sigma"),  # the static inputs
    "settings",  # the conditioning scalars, one per channel
)
ONNX_SUBSET_INPUTS = ("subset_corrections", "subset_shares")
"""These follow, in a model that reads them."""
ONNX_OUTPUTS = ("next_state", "change", "borrow", "early", "late")


class _StageWrapper(ExportWrapper):
    """One stage of a prior, with flat tensor arguments."""

    def __init__(self, network: nn.Module, stage_index: int) -> None:
        """Wrap stage `stage_index` of `network`."""
        super().__init__(network)
        self.stage_index = stage_index

    def forward(self, state: Tensor, *inputs: Tensor) -> tuple[Tensor, ...]:
        """Map tensors in the order of `_list_input_names` to tensors in the order of `ONNX_OUTPUTS`."""
        stage_inputs, static_inputs = StageInputs(*inputs[:3], *inputs[10:]), StaticInputs(*inputs[3:9])
        conditioning = Conditioning(*torch.split(inputs[9], 1, 1))
        return tuple(self.network(self.stage_index, state, stage_inputs, static_inputs, conditioning))


def build_prior_graph(prior: nn.Module) -> onnx.GraphProto:
    """Convert a `PriorNetwork` to a graph with one `If` branch per stage, nested in stage order."""
    assert isinstance(prior, PriorNetwork)
    last_stage_weights: list[TensorProto] = []

    def build_dispatch_nodes(index: int, output_names: tuple[str, ...]) -> list[onnx.NodeProto]:
        """Build nodes that run stage `index` if it is selected, and otherwise a later stage."""
        stage = _trace_stage(prior, index)
        if index + 1 == len(prior.stages):
            last_stage_weights.extend(stage.initializer)
            outputs = zip(stage.output, output_names, strict=True)
            return [
                *stage.node,
                *(helper.make_node("Identity", [output.name], [name]) for output, name in outputs),
            ]
        scope = f"from{index + 1}"
        later_names = tuple(f"{scope}/{name}" for name in ONNX_OUTPUTS)
        later_nodes = build_dispatch_nodes(index + 1, later_names)
        later_stages = helper.make_graph(later_nodes, scope, [], declare_4d_tensors(later_names))
        return [
            helper.make_node("Constant", [], [f"index{index}"], value_int=index),
            helper.make_node("Equal", [ONNX_STAGE_INPUT, f"index{index}"], [f"is{index}"]),
            helper.make_node("If", [f"is{index}"], output_names, then_branch=stage, else_branch=later_stages),
        ]

    nodes = build_dispatch_nodes(0, ONNX_OUTPUTS)
    stage_input = helper.make_tensor_value_info(ONNX_STAGE_INPUT, TensorProto.INT64, [])
    inputs = [stage_input, *declare_4d_tensors(_list_input_names(prior))]
    return helper.make_graph(nodes, "learned", inputs, declare_4d_tensors(ONNX_OUTPUTS), last_stage_weights)


def _list_input_names(prior: PriorNetwork) -> tuple[str, ...]:
    """List the names of the graph's tensor inputs."""
    return ONNX_TENSOR_INPUTS + (ONNX_SUBSET_INPUTS if prior.architecture.reads_subsets else ())


def _trace_stage(prior: PriorNetwork, stage_index: int) -> onnx.GraphProto:
    """Trace one stage into a subgraph that takes its inputs from the enclosing graph."""
    size = 4 * CELL_SIZE_HR
    shapes = {
        "subset_corrections": (9, size, size),
        "state": (prior.architecture.channels, 4, 4),
        "deviation": (1, size, size),
        "misfit": (1, size, size),
        "sigma": (1, 1, 1),
        "settings": (len(Conditioning._fields), 1, 1),
    }
    inputs = {name: torch.ones(1, *shapes.get(name, (3, size, size))) for name in _list_input_names(prior)}
    graph = trace_graph(_StageWrapper(prior, stage_index), inputs, f"stage{stage_index}/")
    outputs = declare_4d_tensors(output.name for output in graph.output)
    return helper.make_graph(graph.node, f"stage{stage_index}", [], outputs, graph.initializer)
