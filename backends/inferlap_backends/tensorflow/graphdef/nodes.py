"""Flattens a GraphDef into one list of nodes, with function calls inlined under the names that TensorFlow gives."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from inferlap.backend import ModelError
from inferlap_backends.tensorflow.graphdef import native
from inferlap_backends.tensorflow.graphdef.protos import Proto

IFS = ("If", "StatelessIf")
_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_MAX_CALL_DEPTH = 100


class Port(NamedTuple):
    """One output of a node."""

    node: str
    output: int = 0

    @classmethod
    def named(cls, text: str) -> "Port":
        node, _, output = text.rpartition(":")
        return cls(node, int(output)) if node and output.isdecimal() else cls(text)

    def __str__(self) -> str:
        return f"{self.node}:{self.output}"

    @property
    def short(self) -> str:
        return str(self) if self.output else self.node


def no_such_output(port: Port) -> ModelError:
    return ModelError(f"The node {port.node} has no output {port.output}.")


@dataclass(frozen=True)
class FlatNode:
    """A node under its full name, which for one inside a function starts with the names of the calls."""

    name: str
    op: str
    inputs: tuple[Port, ...]
    after: tuple[str, ...]
    """The nodes that must run first, though it reads none of their outputs."""
    source: Proto
    """The NodeDef, whose name and inputs may be those inside a function."""

    def attr(self, name: str) -> Proto | None:
        return self.source.attr[name] if name in self.source.attr else None  # noqa: SIM401

    def flag(self, name: str) -> bool:
        return (value := self.attr(name)) is not None and bool(value.b)


class FlatGraph:
    """A GraphDef whose function calls are inlined as they are reached."""

    def __init__(self, graph_def: Proto, conditions: Mapping[str, bool] | None = None) -> None:
        """An `If` whose name is in `conditions` counts as a call of the side that it takes."""
        self.graph_def, self._conditions = graph_def, dict(conditions or {})
        self._functions = {each.signature.name: each for each in graph_def.library.function}
        self._top = {source.name: _top_node(source) for source in graph_def.node}
        self._nodes = dict(self._top)
        self._results: dict[Port, Port] = {}
        self._effects: dict[str, tuple[str, ...]] = {}

    @property
    def top(self) -> Mapping[str, FlatNode]:
        """The nodes outside functions: the only ones that a session can feed or fetch."""
        return self._top

    def resolve(self, port: Port, fed: Container[Port] = ()) -> Port:
        """The port that really makes this value, behind any calls."""
        while port not in fed and self._inline(port.node):
            if port not in self._results:
                raise no_such_output(port)
            port = self._results[port]
        return port

    def needed(self, fetched: Iterable[Port], targets: Iterable[str], fed: Container[Port]) -> dict[str, FlatNode]:
        """The nodes that a run executes, each after its inputs apart from a loop's back edge."""
        roots = [port.node for each in fetched if (port := self.resolve(each, fed)) not in fed]
        stack: list[str | FlatNode] = [*reversed([*roots, *self._runners(targets)])]
        seen: set[str] = set()
        ordered = {}
        while stack:
            item = stack.pop()
            if isinstance(item, FlatNode):
                ordered[item.name] = item
            elif item not in seen:
                seen.add(item)
                node = self._nodes[item]
                inputs = tuple(self.resolve(port, fed) for port in node.inputs)
                after = tuple(name for name in self._runners(node.after) if Port(name) not in fed)
                stack.append(replace(node, inputs=inputs, after=after))
                stack += reversed([*(port.node for port in inputs if port not in fed), *after])
        return ordered

    def _runners(self, names: Iterable[str]) -> list[str]:
        """The names, with each call replaced by the nodes in it that have side effects."""
        return [
            each for name in names for each in (self._runners(self._effects[name]) if self._inline(name) else [name])
        ]

    def _inline(self, name: str) -> bool:
        """Inlines the node if it is a call, and tells whether it is one.

        Only the functions that are reached are opened, because a SavedModel has hundreds.
        """
        if name in self._effects:
            return True
        if (call := self._nodes.get(name)) is None:
            raise ModelError(f"The graph reads a node {name} that it does not hold, so the file is damaged.")
        called, given = call.source.attr["f"].func.name if call.op in _CALLS else call.op, call.inputs
        if call.op in IFS and name in self._conditions:
            called = call.source.attr["then_branch" if self._conditions[name] else "else_branch"].func.name
            given = given[1:]
        if (function := self._functions.get(called)) is None:
            return False
        if name.count("/") > _MAX_CALL_DEPTH:
            raise ModelError(f"The function {function.signature.name} calls itself, which cannot be followed.")
        body = {source.name: source for source in function.node_def}
        arguments: dict[str, Port] = dict(zip((arg.name for arg in function.signature.input_arg), given, strict=False))

        def port(text: str) -> Port:
            if text in arguments:
                return arguments[text]
            node, output, place = text.split(":")
            return Port(f"{name}/{node}", self._first_output(body[node], output) + int(place))

        for source in body.values():
            inputs = tuple(port(text) for text in source.input if not text.startswith("^"))
            after = tuple(f"{name}/{text[1:]}" for text in source.input if text.startswith("^") and text[1:] in body)
            self._nodes[f"{name}/{source.name}"] = FlatNode(f"{name}/{source.name}", source.op, inputs, after, source)
        for place, arg in enumerate(function.signature.output_arg):
            self._results[Port(name, place)] = port(function.ret[arg.name])
        self._effects[name] = tuple(f"{name}/{each}" for each in sorted(function.control_ret.values()))
        return True

    def _first_output(self, source: Proto, argument: str) -> int:
        """The number of an output argument's first tensor. A function names outputs, where a graph numbers them."""
        definition = self._functions[source.op].signature if source.op in self._functions else native.op_def(source.op)
        place = 0
        for arg in definition.output_arg:
            if arg.name == argument:
                break
            if arg.number_attr:
                place += source.attr[arg.number_attr].i
            else:
                place += len(source.attr[arg.type_list_attr].list.type) if arg.type_list_attr else 1
        return place

    def types_within(self, node: FlatNode) -> set[str]:
        """The node's type, and the types of all nodes in the functions that it runs as branches or loops."""
        found, stack = set(), [node.source]
        opened: set[str] = set()
        while stack:
            source = stack.pop()
            found.add(source.op)
            named = {each.name for value in source.attr.values() for each in (value.func, *value.list.func)}
            for name in ({source.op, *named} & self._functions.keys()) - opened:
                opened.add(name)
                stack += self._functions[name].node_def
        return found

    def has_outputs(self, node: FlatNode) -> bool:
        if node.op in _CALLS:
            return bool(node.source.attr["Tout"].list.type)
        return node.op in self._functions or bool(native.op_def(node.op).output_arg)


def _top_node(source: Proto) -> FlatNode:
    inputs = tuple(Port.named(text) for text in source.input if not text.startswith("^"))
    return FlatNode(source.name, source.op, inputs, tuple(t[1:] for t in source.input if t.startswith("^")), source)
