"""Finds out which side of each branch runs, where the inputs' shapes and values decide that."""

from collections.abc import Mapping
from dataclasses import dataclass

from inferlap_backends.tensorflow.graphdef import shapes
from inferlap_backends.tensorflow.graphdef.native import TensorType
from inferlap_backends.tensorflow.graphdef.nodes import IFS, FlatGraph, FlatNode, Port
from inferlap_backends.tensorflow.graphdef.pruning import PrunedGraph, downstream


@dataclass(frozen=True)
class TakenPath:
    """A graph in which each `If` with a known condition is replaced by the nodes of the side that it takes."""

    nodes: Mapping[str, FlatNode]
    inferred: Mapping[Port, TensorType]
    """The tensors of these nodes, and of the replaced ones."""
    conditions: Mapping[str, bool]
    """The known conditions, by the name of their `If` or `Switch`."""

    def skipped(self) -> set[str]:
        """The nodes that do not run. TensorFlow 1's branches are no nodes themselves, but lie behind a `Switch`."""
        unused = {Port(name, int(not taken)) for name, taken in self.conditions.items()}
        skipped: set[str] = set()
        for node in self.nodes.values():
            missing = [port in unused or port.node in skipped for port in node.inputs]
            if all(missing) if node.op == "Merge" else any(missing) or skipped.intersection(node.after):
                skipped.add(node.name)
        return skipped

    def unsure(self) -> set[str]:
        """The nodes in TensorFlow 1's loops, and in its branches whose condition is not known."""
        markers = [name for name, node in self.nodes.items() if node.op in ("Switch", "Enter")]
        starts = [Port(name, place) for name in markers if name not in self.conditions for place in (0, 1)]
        return downstream({name: node for name, node in self.nodes.items() if node.op not in ("Merge", "Exit")}, starts)


def follow(pruned: PrunedGraph, fed: shapes.Feeds) -> TakenPath:
    """Infers the graph's tensors, and again inside each branch that turns out to be taken."""
    graph, nodes = pruned.graph, pruned.nodes
    inferred: dict[Port, TensorType] = {}
    conditions: dict[str, bool] = {}
    while True:
        asked = {node.name: node.inputs[node.op == "Switch"] for node in nodes.values() if node.op in (*IFS, "Switch")}
        found, truths = shapes.infer(graph.graph_def, nodes, fed, list(asked.values()))
        inferred |= found
        conditions |= {name: truths[port] for name, port in asked.items() if port in truths}
        if not any(nodes[name].op in IFS for name in asked if name in conditions):
            break
        graph = FlatGraph(graph.graph_def, conditions)
        nodes = graph.needed(pruned.fetches.values(), pruned.targets, pruned.fed)
    replaced = [port for port in inferred if port.node in conditions and port.node not in nodes]
    inferred |= {port: inferred.get(graph.resolve(port, pruned.fed), inferred[port]) for port in replaced}
    return TakenPath(nodes, inferred, conditions)
