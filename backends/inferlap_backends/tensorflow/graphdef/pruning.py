"""Finds the part of a graph that a case runs: what is fed, what is fetched, and the nodes between."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from inferlap.backend import ModelError, nearest
from inferlap.graph import InputRequest
from inferlap_backends.tensorflow.graphdef.nodes import FlatGraph, FlatNode, Port
from inferlap_backends.tensorflow.graphdef.protos import Proto

PLACEHOLDERS = ("Placeholder", "PlaceholderV2")
VARIABLES = ("VarHandleOp", "VariableV2", "Variable")
_NEVER_OUTPUTS = ("Const", "PlaceholderWithDefault", "Assign", "RestoreV2", *PLACEHOLDERS, *VARIABLES)
_NAMES_SHOWN = 12


@dataclass(frozen=True)
class PrunedGraph:
    """A graph cut down to the nodes that its fetched outputs need, given its fed inputs."""

    graph: FlatGraph
    feeds: Mapping[str, Port]
    """The inputs, by the names that users see."""
    fetches: Mapping[str, Port]
    targets: tuple[str, ...]
    """Nodes that run and give no output."""
    nodes: Mapping[str, FlatNode]

    @property
    def fed(self) -> frozenset[Port]:
        return frozenset(self.feeds.values())

    @property
    def constant_outputs(self) -> list[str]:
        """The outputs that depend on no input. Constant folding would compute them once, at load time."""
        varying, fed = downstream(self.nodes, self.fed), self.fed
        ports = {name: self.graph.resolve(port, fed) for name, port in self.fetches.items()}
        return [name for name, port in ports.items() if port not in fed and port.node not in varying]


def of_graph(graph_def: Proto, request: InputRequest) -> PrunedGraph:
    """Prunes a frozen graph. Unless the request names outputs, they are the nodes that nothing reads."""
    if request.signature is not None:
        raise ModelError("A frozen graph has no signatures. Choose its outputs with `outputs: [NAME]`.")
    graph = FlatGraph(graph_def)
    pruned = _pruned(graph, {}, {} if request.outputs else _sinks(graph), request)
    if variable := next((node for node in pruned.nodes.values() if node.op in VARIABLES), None):
        raise ModelError(
            f"The graph is not frozen: the variable {variable.name} has no value in it. Freeze the graph, or export a "
            "SavedModel. If that node is only for training, name the `outputs` to run."
        )
    return pruned


def of_signature(meta_graph: Proto, request: InputRequest) -> PrunedGraph:
    """Prunes a SavedModel's graph to the requested signature, or the default one."""
    graph = FlatGraph(meta_graph.graph_def)
    # Loading runs the signatures whose names start with two underscores.
    names = sorted(name for name in meta_graph.signature_def if not name.startswith("__"))
    if not names and request.outputs:
        return _pruned(graph, {}, {}, request)
    if not names:
        raise ModelError("The SavedModel has no signature. Save it with `signatures=`, or name its `outputs`.")
    name = request.signature or ("serving_default" if "serving_default" in names or len(names) > 1 else names[0])
    if name not in names:
        raise ModelError(f"The SavedModel has no signature {name}. Give `signature:`. {nearest(name, names)}")
    signature = meta_graph.signature_def[name]
    return _pruned(graph, _ports(signature.inputs), _ports(signature.outputs), request)


def _ports(tensors: Mapping[str, Proto]) -> dict[str, Port]:
    if composite := [name for name in tensors if not tensors[name].name]:
        raise ModelError(f"{composite[0]} is a sparse or ragged tensor. Export a signature of dense tensors.")
    return {name: Port.named(tensors[name].name) for name in sorted(tensors)}


def _pruned(
    graph: FlatGraph, inputs: Mapping[str, Port], outputs: Mapping[str, Port], request: InputRequest
) -> PrunedGraph:
    names = {port: name for name, port in inputs.items()}
    named = [_find(graph, name, inputs, "input") for name in request.inputs]
    if request.outputs:
        outputs = {name: _find(graph, name, outputs, "output") for name in request.outputs}
    targets = tuple(port.node for port in outputs.values() if not graph.has_outputs(graph.top[port.node]))
    fetches = {name: port for name, port in outputs.items() if port.node not in targets}

    fed = {*inputs.values(), *named}
    nodes = graph.needed(fetches.values(), targets, fed)
    found = [Port(node.name) for node in nodes.values() if node.op in PLACEHOLDERS]
    read = {port for node in nodes.values() for port in node.inputs} | {graph.resolve(p, fed) for p in fetches.values()}
    if idle := [port for port in named if port not in read and port not in names]:
        raise ModelError(f"No output depends on {idle[0].short}, so feeding it changes nothing. Leave it out.")
    ports = [*(port for port in inputs.values() if port in read or port in named), *named, *found]
    if not ports:
        # Beside real inputs these are switches, such as a learning phase, that are best left at their defaults.
        ports = [Port(node.name) for node in nodes.values() if node.op == "PlaceholderWithDefault"]
    feeds = {names.get(port, port.short): port for port in ports}
    return PrunedGraph(graph, feeds, fetches, targets, graph.needed(fetches.values(), targets, set(ports)))


def _find(graph: FlatGraph, name: str, declared: Mapping[str, Port], role: str) -> Port:
    port = declared.get(name, Port.named(name))
    if port.node in graph.top:
        return port
    if any(port.node.startswith(f"{node.name}/") for node in graph.top.values() if node.op.endswith("PartitionedCall")):
        raise ModelError(f"{name} is inside a function, where TensorFlow can neither feed nor fetch a tensor.")
    hint = nearest(name, [*declared, *graph.top])
    if hint.startswith("Choose"):
        usual = list(declared) or (_placeholders(graph) if role == "input" else list(_sinks(graph)))
        hint = f"Its {role}s: {', '.join(usual[:_NAMES_SHOWN]) or 'none'}."
    raise ModelError(f"The model has no {role} {name}. {hint}")


def _placeholders(graph: FlatGraph) -> list[str]:
    return [node.name for node in graph.top.values() if node.op in PLACEHOLDERS]


def _sinks(graph: FlatGraph) -> dict[str, Port]:
    """The nodes whose values nothing reads, without the leftovers of freezing and saving."""
    read = {name for node in graph.top.values() for name in (*(port.node for port in node.inputs), *node.after)}
    sinks = [
        node.name
        for node in graph.top.values()
        if node.name not in read and node.op not in _NEVER_OUTPUTS and graph.has_outputs(node)
    ]
    varying = downstream(graph.top, map(Port, _placeholders(graph)))
    if not sinks:
        raise ModelError("The graph has no node that looks like an output. Name one with `outputs: [NAME]`.")
    return {name: Port(name) for name in [name for name in sinks if name in varying] or sinks}


def readers(nodes: Mapping[str, FlatNode]) -> dict[Port, list[FlatNode]]:
    """The nodes that read each port."""
    found: dict[Port, list[FlatNode]] = {}
    for node in nodes.values():
        for port in node.inputs:
            found.setdefault(port, []).append(node)
    return found


def downstream(nodes: Mapping[str, FlatNode], ports: Iterable[Port]) -> set[str]:
    """The nodes whose values depend on those ports."""
    by_port = readers(nodes)
    by_node: dict[str, list[FlatNode]] = {}
    for port, found in by_port.items():
        by_node.setdefault(port.node, []).extend(found)
    stack = [node for port in ports for node in by_port.get(port, [])]
    reached: set[str] = set()
    while stack:
        if (node := stack.pop()).name not in reached:
            reached.add(node.name)
            stack += by_node.get(node.name, [])
    return reached
