"""Turns a pruned TensorFlow graph into inferlap's operator graph."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

from inferlap.backend import ModelError
from inferlap.graph import Graph, InputRequest, InputSpec, Operator, Shape, Tensor, batches, formulas, guesses
from inferlap.graph.formulas import total
from inferlap.graph.model import Access
from inferlap_backends.tensorflow.graphdef import branches, costs, native, protos, shapes
from inferlap_backends.tensorflow.graphdef.nodes import FlatNode, Port, no_such_output
from inferlap_backends.tensorflow.graphdef.pruning import VARIABLES, PrunedGraph, downstream
from inferlap_backends.tensorflow.graphdef.specs import FedInputs

_STORED = ("Const", *VARIABLES)
_READS = ("Identity", "ReadVariableOp")
_REARRANGES = ("Transpose", "Reshape", "ExpandDims", "Squeeze", "Cast", *_READS)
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

    def graph_at(sizes: Mapping[str, Shape]) -> Graph | None:
        with suppress(ModelError):
            return _graph(pruned, inputs.declared, inputs.feeds(sizes))
        return None

    specs = inputs.with_uses(batches.judged(inputs.declared, request, graph_at))
    sizes = request.shapes(specs)
    try:
        return _graph(pruned, specs, inputs.feeds(sizes, specs))
    except native.GraphRejected as error:
        given = ", ".join(f"{name}: {{shape: {list(shape)}}}" for name, shape in sizes.items())
        guessed = "".join(f"\n{each}" for each in guesses.warnings(specs, request).values())
        raise ModelError(
            f"The graph does not fit its inputs' shapes: {error} Give other shapes, in place of:\n"
            f"  inputs: {{{given}}}{guessed}"
        ) from None


def _graph(pruned: PrunedGraph, specs: Sequence[InputSpec], fed: shapes.Feeds) -> Graph:
    path = branches.follow(pruned, fed)
    tensors = _TensorTable(pruned, path.inferred)
    input_places = tensors.places(*pruned.feeds.values())
    work = _work(pruned, path)
    operators = [
        tensors.operator(node, *work[node.name])
        for node in pruned.nodes.values()
        if not tensors.is_weight(node) and node.op != "NoOp"
    ]
    outputs = tensors.places(*(pruned.graph.resolve(port, pruned.fed) for port in pruned.fetches.values()))
    return Graph(tuple(specs), tuple(tensors.listed), tuple(operators), input_places, outputs)


def _work(pruned: PrunedGraph, path: branches.TakenPath) -> dict[str, tuple[int | None, int | None]]:
    """Each node's MACs and FLOPs. An `If` with a known condition has those of the side that it takes."""
    skipped, unsure = path.skipped(), path.unsure()

    def of(node: FlatNode) -> tuple[int | None, int | None]:
        if node.name in skipped or node.op in _STORED:
            return 0, 0
        *read, written = (_sizes(path.inferred.get(port)) for port in (*node.inputs, Port(node.name)))
        return costs.work(costs.ShapedNode(node, read, written), runs_once=node.name not in unsure)

    work = {name: of(node) for name, node in (dict(pruned.nodes) | dict(path.nodes)).items()}
    for name in path.conditions.keys() - path.nodes.keys():
        inner = [work[each] for each in path.nodes if each.startswith(f"{name}/") and each not in pruned.nodes]
        work[name] = total([macs for macs, _ in inner]), total([flops for _, flops in inner])
    return work


def _sizes(tensor: native.TensorType | None) -> Shape | None:
    """A tensor's shape, if all of it is known."""
    if tensor is None or tensor.shape is None or None in tensor.shape:
        return None
    return tuple(size or 0 for size in tensor.shape)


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
        self._forms: dict[Port, Port] = {}
        self._text_bytes: dict[Port, int] = {}
        for node in pruned.nodes.values():
            if node.op == "Const":
                self._text_bytes[Port(node.name)] = sum(map(len, node.source.attr["value"].tensor.string_val))
            if node.op in _STORED:
                self._stores[Port(node.name)] = Port(node.name)
            elif node.op in _READS and node.inputs[0] in self._stores:
                self._stores[Port(node.name)] = self._stores[node.inputs[0]]
            if node.op in _REARRANGES:
                self._forms[Port(node.name)] = self._forms.get(node.inputs[0], node.inputs[0])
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
        dtype, shape = protos.data_type(self._inferred[port].dtype), _sizes(self._inferred[port])
        constant = port not in self._fed and port.node not in self._varying
        size_bytes = self._text_bytes.get(port) if dtype == "string" else formulas.size_bytes(dtype, shape)
        return Tensor(
            port.short,
            dtype,
            shape,
            size_bytes,
            constant,
            storage=str(self._forms.get(port, port)) if constant else None,
        )

    def operator(self, node: FlatNode, macs: int | None, flops: int | None) -> Operator:
        count = next(place for place in range(len(self._inferred) + 1) if Port(node.name, place) not in self._inferred)
        # The others are statistics for training.
        count = 1 if node.op.startswith("FusedBatchNorm") else count
        inputs, outputs = self.places(*node.inputs), self.places(*(Port(node.name, place) for place in range(count)))
        first = self.listed[outputs[0]] if outputs else None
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
