"""The graph that OpenVINO compiled, and which of the file's operators each of its nodes stands for."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from math import prod
from typing import Any

from inferlap.graph import Graph, Operator
from inferlap_backends.openvino import models
from inferlap_backends.openvino.reader import RANDOM, products

_PRODUCTS = ("Convolution", "FullyConnected", "MatMul", "RNNCell", "RNNSeq", "ScaledDotProductAttention")


@dataclass(eq=False)
class CompiledNode:
    """One node of the compiled graph."""

    name: str
    layer_type: str
    precision: str
    """The type of its first input. OpenVINO's own `runtimePrecision` may be that in which the weights are stored."""
    origins: Sequence[str]
    """The names of the operators that were fused into it, as far as OpenVINO kept them."""
    constant: bool
    size: int | None
    """How many values it writes."""
    macs: int
    readers: list["CompiledNode"] = field(default_factory=list)

    @property
    def may_multiply(self) -> bool:
        """Whether it can stand for a product. OpenVINO compiles small ones into a `Subgraph`, which hides its work."""
        return bool(self.macs) or self.layer_type in (*_PRODUCTS, "Subgraph")


def compiled_nodes(compiled: Any) -> list[CompiledNode]:
    """The nodes in an order in which they can run. There are none for a device that does not describe them."""
    nodes: dict[int, CompiledNode] = {}
    for op in compiled.get_runtime_model().get_ordered_ops():
        facts = {name: str(value.value) for name, value in op.get_rt_info().items()}
        if "layerType" not in facts or not op.outputs():
            continue
        layer_type, shapes = facts["layerType"], [models.shape(port) for port in (*op.input_values(), op.output(0))]
        sources = [nodes[key] for port in op.input_values() if (key := port.node.get_instance_id()) in nodes]
        cost = None if None in shapes else products(layer_type, [shape or () for shape in shapes])
        node = nodes[op.get_instance_id()] = CompiledNode(
            op.friendly_name,
            layer_type,
            op.get_input_element_type(0).get_type_name() if sources else "",
            [op.friendly_name, *facts.get("originalLayersNames", "").split(",")],
            layer_type == "Const"
            or (bool(sources) and layer_type not in RANDOM and all(each.constant for each in sources)),
            None if shapes[-1] is None else prod(shapes[-1]),
            cost.macs if cost else 0,
        )
        for source in sources:
            source.readers.append(node)
    return list(nodes.values())


def tie(nodes: Sequence[CompiledNode], timed: Sequence[CompiledNode], graph: Graph) -> dict[int, CompiledNode]:
    """For each of the graph's operators that runs, by its place, the one of the `timed` nodes that does its work.

    Names decide where they can, but fusion loses many, and the reader of .tflite files nearly all. Then a product is
    known by its work. Any other operator belongs to the next free node that fits it, or else to the node before it.
    """
    running = {
        place: each
        for place, each in enumerate(graph.operators)
        if not all(graph.tensors[output].constant for output in each.outputs)
    }
    by_name = {name.removesuffix("/WithoutBiases"): node for node in timed for name in node.origins if name}
    tied: dict[int, CompiledNode] = {}
    by_work: dict[tuple[int, int | None], list[int]] = {}
    for place, operator in running.items():
        names = (operator.name, *(graph.tensors[output].name for output in operator.outputs))
        named = [by_name[name] for name in names if name in by_name]
        # A product's name may have passed to the node that adds its bias.
        if named and not (operator.macs and named[0].layer_type == "Eltwise"):
            tied[place] = named[0]
        elif operator.macs:
            by_work.setdefault((operator.macs, _size(operator, graph)), []).append(place)
    claimed = {node for place, node in tied.items() if running[place].macs}
    for work, places in by_work.items():
        if len(alike := [node for node in timed if (node.macs, node.size) == work and node not in claimed]) == len(
            places
        ):
            tied |= zip(places, alike, strict=True)

    passable = {node for node in nodes if not node.macs} - set(tied.values())
    working = {node for node in timed if node.layer_type != "Reorder"}
    free = working & passable
    order = {node: rank for rank, node in enumerate(nodes)}
    starts = [node for node in nodes if node.layer_type == "Input"]
    writers = {output: place for place, each in running.items() for output in each.outputs}
    for place, operator in running.items():
        if place not in tied:
            earlier = [tied[writers[each]] for each in operator.inputs if writers.get(each) in tied]
            before = max(earlier, key=order.__getitem__, default=None)
            reached = _downstream([before] if before else starts, passable)
            fitting = [each for each in reached if each in working and _fits(each, operator, graph)]
            # A product that joined any node before it would make that node seem to do more work than it does.
            shared = fitting if operator.macs else [before]
            if found := next(chain((each for each in fitting if each in free), shared), None):
                tied[place] = found
                passable.discard(found)
                free.discard(found)
    return tied


def _fits(node: CompiledNode, operator: Operator, graph: Graph) -> bool:
    if operator.macs:
        return not node.macs and node.may_multiply
    return node.layer_type not in _PRODUCTS and operator.access != "none" and node.size == _size(operator, graph)


def _size(operator: Operator, graph: Graph) -> int | None:
    shape = graph.tensors[operator.outputs[0]].shape
    return None if shape is None else prod(shape)


def _downstream(starts: Sequence[CompiledNode], passable: set[CompiledNode]) -> list[CompiledNode]:
    """These nodes, and those that can be reached from them through passable ones, nearest first."""
    reached, seen = list(starts), set(starts)
    for node in reached:
        if node in passable or node in starts:
            reached += [each for each in node.readers if each not in seen]
            seen.update(node.readers)
    return reached
