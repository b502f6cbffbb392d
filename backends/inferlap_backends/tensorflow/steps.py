"""Maps the nodes that ran, after TensorFlow's optimiser, back to the graph's own operators."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from inferlap.backend import Step
from inferlap.graph import Graph

BOOKKEEPING = frozenset(
    {"_Arg", "_Retval", "_Send", "_Recv", "_HostSend", "_HostRecv", "NoOp", "Identity", "IdentityN"}
    | {"Const", "HostConst", "VarHandleOp", "VariableV2", "ReadVariableOp"}
)
"""Nodes that only hand a tensor on. A model has hundreds, so those of one type form one step."""

_REWRITTEN = re.compile(r"ArithmeticOptimizer/[A-Za-z0-9]+_|ConstantFolding/")


def assign(nodes: Sequence[Step], graph: Graph | None) -> tuple[list[Step], dict[str, int]]:
    """Groups the nodes into steps, one for all nodes made from an operator. Gives each node's step by name too."""
    owners = _owners(nodes, graph) if graph else {}
    groups: dict[int | tuple[str, str | None], list[Step]] = {}
    for node in nodes:
        unowned = (node.op_type if node.op_type in BOOKKEEPING else node.name, node.ran_on)
        groups.setdefault(owners.get(node.name, unowned), []).append(node)
    steps = [
        _operator_step(graph, key, each) if graph and isinstance(key, int) else _own_step(each)
        for key, each in groups.items()
    ]
    places = {node.name: place for place, group in enumerate(groups.values()) for node in group}
    return _FusionFinder(graph, steps).steps() if graph else steps, places


def _owners(nodes: Sequence[Step], graph: Graph) -> dict[str, int]:
    places = {operator.name: place for place, operator in enumerate(graph.operators)}
    owners = {}
    # A folded operator leaves a constant under its name, which does none of its work.
    for node in (node for node in nodes if node.op_type != "Const"):
        # A kernel's `Conv2D/ReadVariableOp` is named after the convolution, but is no part of it.
        names = [node.name] if node.op_type in BOOKKEEPING else _origins(node.name)
        if (place := next((places[name] for name in names if name in places), None)) is not None:
            owners[node.name] = place
    return owners


def _origins(name: str) -> Iterator[str]:
    """The names that a node may have had, likeliest first: a rewrite or a loop's body adds to the name it came from."""
    yield name
    name = _REWRITTEN.sub("", name)
    while name:
        yield name
        name = name.rpartition("/")[0]


def _operator_step(graph: Graph, place: int, nodes: Sequence[Step]) -> Step:
    operator = graph.operators[place]
    same_name = (node for node in nodes if node.name == operator.name)
    renamed = nodes[0] if len(nodes) == 1 else replace(nodes[0], name=operator.name, op_type=operator.op_type)
    return replace(next(same_name, renamed), operators=(place,))


def _own_step(nodes: Sequence[Step]) -> Step:
    if len(nodes) == 1:
        return nodes[0]
    return Step(f"{len(nodes)} {nodes[0].op_type} nodes", nodes[0].op_type, ran_on=nodes[0].ran_on)


class _FusionFinder:
    """Finds the operators that a fused node stands for.

    The node has the name of one of them. The others are neighbours that left no node of their own.
    """

    def __init__(self, graph: Graph, steps: Sequence[Step]) -> None:
        self._graph, self._steps = graph, steps
        self._taken = {place for step in steps for place in step.operators}
        self._makers = {tensor: place for place, op in enumerate(graph.operators) for tensor in op.outputs}
        self._readers = {tensor: place for place, op in enumerate(graph.operators) for tensor in op.inputs}

    def steps(self) -> list[Step]:
        followed = [self._with_activation(step) if "BatchNormEx" in step.op_type else step for step in self._steps]
        return [self._with_earlier(step) if re.match("_.*Fused", step.op_type) else step for step in followed]

    def _with_activation(self, step: Step) -> Step:
        """Adds the Relu that follows: oneDNN names a fused batch normalisation after its first operator."""
        written = (tensor for place in step.operators for tensor in self._graph.operators[place].outputs)
        later = {self._readers[tensor] for tensor in written if tensor in self._readers} - self._taken
        later = {place for place in later if self._graph.operators[place].op_type == "Relu"}
        self._taken |= later
        return replace(step, operators=(*step.operators, *later))

    def _with_earlier(self, step: Step) -> Step:
        """Adds the operators that come before: most fused nodes are named after their last operator."""
        found = list(step.operators)
        for place in found:
            operator = self._graph.operators[place]
            # A chain begins at its convolution or product, but for the padding.
            makers = (
                self._makers.get(tensor) for tensor in operator.inputs if not self._graph.tensors[tensor].constant
            )
            for maker in makers:
                if maker is None or maker in self._taken:
                    continue
                if not operator.macs or self._graph.operators[maker].op_type == "Pad":
                    self._taken.add(maker)
                    found.append(maker)
        return replace(step, operators=tuple(sorted(found)))
