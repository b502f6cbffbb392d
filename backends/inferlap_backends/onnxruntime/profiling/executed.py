"""Describes what a profiled session ran, in which order, and for which of the model's operators."""

import re
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from inferlap.backend import Metric, Step
from inferlap.graph import Graph
from inferlap.graph.onnx.files import open_model
from inferlap.graph.onnx.schema import GraphField, ModelField, NodeField, TensorField
from inferlap_backends.onnxruntime.profiling.events import ProfileSpan
from inferlap_backends.onnxruntime.profiling.mapping import OptimisedNode, operators_of


@dataclass(frozen=True)
class ExecutedGraph:
    """The nodes of the optimised main graph, in the order that they run."""

    spans: Sequence[ProfileSpan]
    nodes: Sequence[OptimisedNode]
    constants: frozenset[str]

    @classmethod
    def of(cls, spans: Sequence[ProfileSpan], optimised: Path | None) -> "ExecutedGraph":
        """Joins one inference's events with the tensors of the saved graph, if the runtime could save it."""
        tensors: dict[tuple[str, str], deque[tuple[tuple[str, ...], ...]]] = defaultdict(deque)
        constants: frozenset[str] = frozenset()
        if optimised:
            with open_model(optimised) as model:
                graph = model.message(ModelField.GRAPH)
                constants = frozenset(each.text(TensorField.NAME) for each in graph.messages(GraphField.INITIALIZERS))
                for node in graph.messages(GraphField.NODES):
                    sides = tuple(tuple(node.texts(side)) for side in (NodeField.INPUTS, NodeField.OUTPUTS))
                    tensors[node.text(NodeField.NAME), node.text(NodeField.OP_TYPE)].append(sides)
        nodes = []
        for span in spans:
            # The profile makes up a name for a node that has none. Such nodes are saved in the order that they run.
            saved = tensors[span.name, span.op_type] or tensors["", span.op_type]
            nodes.append(OptimisedNode(span.name, span.op_type, span.index, *(saved.popleft() if saved else ())))
        return cls(spans, nodes, constants)

    def steps(self, graph: Graph | None) -> list[Step]:
        """Returns a step for each node, with the model's operators that it stands for."""
        operators = operators_of(self.nodes, self.constants, graph) if graph else [()] * len(self.spans)
        return [
            Step(
                span.name,
                span.op_type,
                each,
                span.args["provider"],
                input_bytes=int(span.args["activation_size"]),
                output_bytes=int(span.args["output_size"]),
                integer=_is_integer(span.op_type),
            )
            for span, each in zip(self.spans, operators, strict=True)
        ]

    def memory(self) -> list[Metric]:
        """Returns the allocator's figures, if this version of the runtime records them."""
        figures = {"arena_bytes": "mem_arena_held", "arena_peak_bytes": "mem_in_use_peak"}
        return [
            Metric(name, max(values), "bytes")
            for name, key in figures.items()
            if (values := [int(span.args[key]) for span in self.spans if key in span.args])
        ]


def _is_integer(op_type: str) -> bool | None:
    """Tells it from the node's type after the runtime's rewrites: a QDQ layer that was not fused runs in floats."""
    if re.search("^Q[A-Z]|Integer|^DynamicQuantize(?!Linear)", op_type):
        return True
    return (
        False
        if re.fullmatch("(Fused|NhwcFused)?(Conv|ConvTranspose|Gemm|MatMul)|Attention|LSTM|GRU", op_type)
        else None
    )
