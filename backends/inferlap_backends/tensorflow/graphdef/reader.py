"""Turns a pruned TensorFlow graph into inferlap's operator graph."""

import re
from collections.abc import Mapping

from inferlap.backend import ModelError
from inferlap.graph import Graph, InputRequest, Operator, Shape, Tensor, formulas
from inferlap.graph.model import Access
from inferlap_backends.tensorflow.graphdef import costs, native, protos, shapes
from inferlap_backends.tensorflow.graphdef.nodes import FlatNode, Port, no_such_output
from inferlap_backends.tensorflow.graphdef.pruning import VARIABLES, PrunedGraph, downstream
from inferlap_backends.tensorflow.graphdef.specs import FedInputs

_STORED = ("Const", *VARIABLES)
_READS = ("Identity", "ReadVariableOp")
_BRANCHES = ("If", "StatelessIf", "Case", "StatelessCase", "While", "StatelessWhile", "Switch")
_RANDOM = re.compile(
    "(Stateful)?(Random|Multinomial|(Parameterized)?TruncatedNormal|StandardNormal|Uniform(Full)?(Int)?$)"
)
"""The operators that draw random numbers. The stateless ones are left out: they are functions of their seed."""
_ACCESS: dict[str, Access] = {
    **dict.fromkeys(("Identity", "Reshape", "Squeeze", "ExpandDims", "StopGradient", "Shape", "Size", "Rank"), "none"),
    **dict.fromkeys(("Gather", "GatherV2", "GatherNd", "ResourceGather", "Slice", "StridedSlice"), "part"),
}


def read(pruned: PrunedGraph, request: InputRequest) -> Graph:
    """The operator graph at the requested shapes. Constants and variables become weights, not operators."""
    inputs = FedInputs(pruned, request)
    fed = inputs.sized()
    try:
        inferred = shapes.infer(pruned.graph.graph_def, pruned.nodes, fed)
    except native.GraphRejected as error:
        given = ", ".join(f"{name}: {{shape: {list(fed[port].shape or ())}}}" for name, port in pruned.feeds.items())
        raise ModelError(
            f"The graph does not fit its inputs' shapes: {error} Give other shapes, in place of:\n  inputs: {{{given}}}"
        ) from None
    tensors = _TensorTable(pruned, inferred)
    input_places = tensors.places(*pruned.feeds.values())
    unsure = _in_loops_or_branches(pruned.nodes)
    operators = [
        tensors.operator(node, runs_once=node.name not in unsure)
        for node in pruned.nodes.values()
        if not tensors.is_weight(node) and node.op != "NoOp"
    ]
    outputs = tensors.places(*(pruned.graph.resolve(port, pruned.fed) for port in pruned.fetches.values()))
    return Graph(tuple(inputs.specs), tuple(tensors.listed), tuple(operators), input_places, outputs)


def _in_loops_or_branches(nodes: Mapping[str, FlatNode]) -> set[str]:
    """The nodes in TensorFlow 1's loops and branches, which are no nodes themselves, but lie between markers."""
    starts = [Port(node.name, place) for node in nodes.values() if node.op in ("Switch", "Enter") for place in (0, 1)]
    return downstream({name: node for name, node in nodes.items() if node.op not in ("Merge", "Exit")}, starts)


class _TensorTable:
    """Lists the graph's tensors as they are met. A weight is one tensor, however many nodes read it from its store."""

    def __init__(self, pruned: PrunedGraph, inferred: Mapping[Port, native.TensorType]) -> None:
        self.listed: list[Tensor] = []
        self._inferred, self._fed = dict(inferred), pruned.fed
        self._graph = pruned.graph
        drawing = [node.name for node in pruned.nodes.values() if _RANDOM.match(node.op)]
        self._varying = {*drawing, *downstream(pruned.nodes, [*pruned.fed, *map(Port, drawing)])}
        self._places: dict[Port, int] = {}
        self._stores: dict[Port, Port] = {}
        self._text_bytes: dict[Port, int] = {}
        for node in pruned.nodes.values():
            if node.op == "Const":
                self._text_bytes[Port(node.name)] = sum(map(len, node.source.attr["value"].tensor.string_val))
            if node.op in _STORED:
                self._stores[Port(node.name)] = Port(node.name)
            elif node.op in _READS and node.inputs[0] in self._stores:
                self._stores[Port(node.name)] = self._stores[node.inputs[0]]
            if node.op == "VarHandleOp":
                declared = node.source.attr
                held = native.TensorType(declared["dtype"].type, protos.dimensions(declared["shape"].shape))
                self._inferred[Port(node.name)] = held

    def is_weight(self, node: FlatNode) -> bool:
        return Port(node.name) in self._stores

    def places(self, *ports: Port) -> tuple[int, ...]:
        stored = [self._stores.get(port, port) for port in ports]
        for port in stored:
            if port not in self._places:
                self._places[port] = len(self.listed)
                self.listed.append(self._tensor(port))
        return tuple(self._places[port] for port in stored)

    def _tensor(self, port: Port) -> Tensor:
        if port not in self._inferred:
            raise no_such_output(port)
        dtype, sizes = protos.data_type(self._inferred[port].dtype), self._inferred[port].shape
        known: Shape = tuple(size for size in sizes or () if size is not None)
        shape = known if sizes is not None and len(known) == len(sizes) else None
        constant = port not in self._fed and port.node not in self._varying
        size_bytes = self._text_bytes.get(port) if dtype == "string" else formulas.size_bytes(dtype, shape)
        return Tensor(port.short, dtype, shape, size_bytes, constant)

    def operator(self, node: FlatNode, *, runs_once: bool) -> Operator:
        count = next(place for place in range(len(self._inferred) + 1) if Port(node.name, place) not in self._inferred)
        # The others are statistics for training.
        count = 1 if node.op.startswith("FusedBatchNorm") else count
        inputs, outputs = self.places(*node.inputs), self.places(*(Port(node.name, place) for place in range(count)))
        first = self.listed[outputs[0]] if outputs else None
        shaped = costs.ShapedNode(node, [self.listed[place].shape for place in inputs], first.shape if first else None)
        macs, flops = costs.work(shaped, runs_once=runs_once)
        integer = first is None or not ("float" in first.dtype or "complex" in first.dtype)
        return Operator(
            node.name,
            node.op,
            inputs,
            outputs,
            macs,
            flops,
            integer,
            node.op in _BRANCHES,
            _ACCESS.get(node.op, "all"),
            random_types=tuple(filter(_RANDOM.match, self._graph.types_within(node))),
        )
