"""Maps the nodes that ran, after the runtime's fusions and layout changes, back to the model's own operators.

The runtime keeps no record of its rewrites, but leaves traces. A node that survived keeps its index. A new node is
named after one that it replaced, or after a tensor that it writes; it may read the same weights; and it often keeps
the name of the last tensor that it writes. The operators that remain belong to a neighbour.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace

from inferlap.graph import Graph

_MOVES_DATA = frozenset({"ReorderInput", "ReorderOutput", "MemcpyFromHost", "MemcpyToHost", "Transpose", "Reshape"})
"""The runtime adds nodes of these types around its own kernels."""
_FUSES_FORWARD = frozenset({"DequantizeLinear", "Pad"})
_WIDENED = "InsertedPrecisionFreeCast_"
"""The prefix of a float16 tensor that is held in float32, and of the Cast nodes that the runtime adds for it."""
_AFFIXES = (r"_token_\d+$", r"(_bn|_mul)?_nchwc$", r"_nhwc$|_quant$", r"(/\w+(Fusion|Transformer)/?)+$", r"^fused ")


@dataclass(frozen=True)
class OptimisedNode:
    """A node of the optimised graph. Its tensors are unknown where the runtime could not save that graph."""

    name: str
    op_type: str
    index: int
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()


def operators_of(nodes: Sequence[OptimisedNode], constants: Set[str], graph: Graph) -> list[tuple[int, ...]]:
    """Returns the model's operators that each node stands for. The nodes come in the order that they ran."""
    nodes = [_with_own_names(node) for node in nodes]
    matcher = _OperatorMatcher(nodes, {name.removeprefix(_WIDENED) for name in constants}, graph)
    matcher.match_survivors()
    matcher.match_names()
    matcher.match_weights()
    matcher.match_outputs()
    matcher.match_neighbours()
    operators: list[list[int]] = [[] for _ in nodes]
    for operator, node in sorted(matcher.node_of.items()):
        operators[node].append(operator)
    _share_with_inlined(nodes, operators, graph)
    return [tuple(each) for each in operators]


def _with_own_names(node: OptimisedNode) -> OptimisedNode:
    """Returns the node with the model's names for its tensors. An added Cast has none, and so no operator."""
    if node.op_type == "Cast" and node.name.startswith(_WIDENED):
        return replace(node, inputs=(), outputs=())
    inputs, outputs = (tuple(name.removeprefix(_WIDENED) for name in side) for side in (node.inputs, node.outputs))
    return replace(node, name=node.name.removeprefix(_WIDENED), inputs=inputs, outputs=outputs)


def _share_with_inlined(nodes: Sequence[OptimisedNode], operators: list[list[int]], graph: Graph) -> None:
    """Gives a function's call to all the nodes that it became. Only the last writes a tensor of the model's."""
    reader: dict[str, int] = {}
    for place, node in reversed(list(enumerate(nodes))):
        if inner := [name for name in node.outputs if name.startswith("_inlfunc_") and name in reader]:
            later = operators[reader[inner[0]]]
            # The last node may be fused into the next operator, which is no part of the call.
            calls = [each for each in later if inner[0].startswith(f"_inlfunc_{graph.operators[each].op_type}_")]
            operators[place] = operators[place] or calls or later
        reader.update(dict.fromkeys(node.inputs, place))


class _OperatorMatcher:
    """Assigns operators to nodes. Each `match_` method tries a weaker clue on those that the earlier ones left."""

    def __init__(self, nodes: Sequence[OptimisedNode], constants: Set[str], graph: Graph) -> None:
        self.nodes, self.graph, self.operators = nodes, graph, graph.operators
        self.node_of: dict[int, int] = {}
        self.survivors: set[int] = set()
        self.writer = {graph.tensors[t].name: place for place, op in enumerate(self.operators) for t in op.outputs}
        self.computed = self._computed(constants)

    def _inputs(self, operator: int) -> list[str]:
        return [self.graph.tensors[each].name for each in self.operators[operator].inputs]

    def _computed(self, constants: Set[str]) -> set[int]:
        """Returns the operators that an output depends on, less those that the runtime folded into constants."""
        computed: set[int] = set()
        wanted = [self.graph.tensors[each].name for each in self.graph.outputs]
        while wanted:
            name = wanted.pop()
            if name in self.writer and name not in constants and (operator := self.writer[name]) not in computed:
                computed.add(operator)
                wanted += self._inputs(operator)
        return {
            operator
            for operator in computed
            if not all(self.graph.tensors[each].constant for each in self.operators[operator].outputs)
        }

    def _new_nodes(self) -> list[tuple[int, OptimisedNode]]:
        return [(place, node) for place, node in enumerate(self.nodes) if place not in self.survivors]

    def _claim(self, operator: int | None, place: int) -> bool:
        """Gives the operator to the node, unless it is taken or cannot be that node's. Returns whether it did."""
        if operator is None or operator in self.node_of:
            return False
        op_type = self.nodes[place].op_type
        if op_type in _MOVES_DATA and op_type != self.operators[operator].op_type:
            return False
        self.node_of[operator] = place
        return True

    def match_survivors(self) -> None:
        # Constant nodes become weights before the runtime numbers the rest.
        numbered = [place for place, operator in enumerate(self.operators) if operator.op_type != "Constant"]
        for place, node in enumerate(self.nodes):
            if node.index < len(numbered) and self.operators[numbered[node.index]].op_type == node.op_type:
                self.node_of[numbered[node.index]] = place
                self.survivors.add(place)

    def match_names(self) -> None:
        uses = Counter(operator.name for operator in self.operators)
        by_name = {op.name: place for place, op in enumerate(self.operators) if uses[op.name] == 1}
        by_name_or_output = by_name | self.writer
        for place, node in self._new_nodes():
            name = node.name
            known = by_name_or_output if "_nchwc" in name else by_name
            for affix in _AFFIXES:
                if name not in known:
                    name = re.sub(affix, "", name)
            if known.get(name) in self.computed:
                self._claim(known[name], place)

    def match_weights(self) -> None:
        readers: dict[str, set[int]] = defaultdict(set)
        for operator in self.computed - self.node_of.keys():
            for name in self._inputs(operator):
                # A quantised weight is read through an operator that was folded away.
                folded = name in self.writer and self.writer[name] not in self.computed
                for weight in self._inputs(self.writer[name]) if folded else [name]:
                    readers[weight].add(operator)
        only_reader = {name: min(operators) for name, operators in readers.items() if len(operators) == 1}
        matched = set(self.node_of.values())
        for place, node in enumerate(self.nodes):
            if place not in matched:
                found = (only_reader[name] for name in node.inputs if name in only_reader)
                alike = (each for each in found if node.op_type.endswith(self.operators[each].op_type))
                self._claim(next(alike, None), place)

    def match_outputs(self) -> None:
        """A node that only moves data hands its output's name back to the node that computed it."""
        renamed: dict[str, str] = {}
        matched = set(self.node_of.values())
        for place, node in reversed(self._new_nodes()):
            for name in (renamed.get(output, output) for output in node.outputs):
                if self._claim(self.writer.get(name), place):
                    matched.add(place)
                if node.op_type in _MOVES_DATA and place not in matched:
                    renamed[node.inputs[0]] = name

    def match_neighbours(self) -> None:
        """An operator whose input is never stored ran inside the node before it; any other, in the node after it."""
        stored = {name for node in self.nodes for name in (*node.inputs, *node.outputs)}
        remaining = sorted(self.computed - self.node_of.keys())
        for operator in remaining:
            # A convolution or a product starts a fused node: it is never the tail of one.
            if self.operators[operator].macs == 0 and self.operators[operator].op_type not in _FUSES_FORWARD:
                writers = [self.writer.get(name) for name in self._inputs(operator) if name not in stored]
                if before := [self.node_of[each] for each in writers if each in self.node_of]:
                    self.node_of[operator] = max(before)
        for operator in sorted(self.computed, reverse=True):
            for writer in (self.writer.get(name) for name in self._inputs(operator)):
                if writer in self.computed and operator in self.node_of:
                    self.node_of.setdefault(writer, self.node_of[operator])
