"""Reads an .onnx file into a graph. Weights stay on disk."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from inferlap.errors import ModelError
from inferlap.graph.deduction.assembly import assemble
from inferlap.graph.deduction.nodes import (
    BodyFlow,
    DeclaredTensor,
    FileNode,
    FunctionBody,
    KnownTensor,
    TensorKey,
    check_nesting,
    check_node_count,
)
from inferlap.graph.deduction.rules import OPAQUE
from inferlap.graph.files import Corrupt
from inferlap.graph.inputs import InputRequest, InputSpec
from inferlap.graph.model import Graph
from inferlap.graph.onnx import tensors
from inferlap.graph.onnx.caches import with_cache_widths
from inferlap.graph.onnx.contrib import CONTRIB_RULES
from inferlap.graph.onnx.files import open_model
from inferlap.graph.onnx.inference import infer
from inferlap.graph.onnx.modules import module_of
from inferlap.graph.onnx.operators import RULES
from inferlap.graph.onnx.schema import AttributeField, FunctionField, GraphField, ModelField, NodeField, PairField
from inferlap.graph.onnx.wire import Message

_STANDARD_DOMAINS = ("", "ai.onnx")
_RULES_BY_DOMAIN = {
    **dict.fromkeys(_STANDARD_DOMAINS, RULES),
    "com.microsoft": CONTRIB_RULES,
}


def read(path: Path, request: InputRequest) -> Graph:
    if request.signature is not None:
        raise ModelError(f"{path.name} is an ONNX model, and those have no signatures. Remove `signature`.")
    with open_model(path) as model:
        body = _OnnxReader(model, path.parent).graph(model.message(ModelField.GRAPH), _CallSite())
        if not body.outputs:
            raise Corrupt("its graph has no outputs")
        declared = [body.declared[key] for key in body.inputs]
        specs = [InputSpec(each.name, each.dtype or "unknown", each.shape) for each in declared]
        graph = assemble(body, specs, request)
        sized = with_cache_widths(specs, [body.declared[key].shape for key in body.outputs], graph, request)
        return graph if sized == specs else assemble(body, sized, request)


@dataclass(frozen=True)
class _CallSite:
    """What the nodes of a function take from the node that calls it."""

    attributes: Mapping[str, Any] = field(default_factory=dict)
    left_out: frozenset[str] = frozenset()
    depth: int = 0


class _OnnxReader:
    """Turns a model's graphs and functions into bodies of nodes, each node with its rule."""

    def __init__(self, model: Message, folder: Path) -> None:
        self._folder, self._nodes = folder, 0
        versions = {
            opset.text(PairField.KEY): opset.integer(PairField.VALUE) for opset in model.messages(ModelField.OPSETS)
        }
        # The list of opsets follows the graph, so this also finds a file that was cut right between them.
        if not versions and model.integer(ModelField.IR_VERSION) >= 3:
            raise Corrupt("it names no opset")
        self._opset = max(versions.get(domain, 1) for domain in _STANDARD_DOMAINS)
        self._functions = {
            (each.text(FunctionField.DOMAIN), each.text(FunctionField.NAME), each.text(FunctionField.OVERLOAD)): each
            for each in model.messages(ModelField.FUNCTIONS)
        }

    def graph(self, graph: Message, caller: _CallSite) -> FunctionBody:
        weights = [tensors.stored(each, self._folder) for each in graph.messages(GraphField.INITIALIZERS)]
        weights += map(tensors.sparse, graph.messages(GraphField.SPARSE_INITIALIZERS))
        stored: dict[TensorKey, KnownTensor] = {each.name: each for each in weights}
        inner, outputs, inputs = (
            list(map(tensors.declaration, graph.messages(number)))
            for number in (GraphField.VALUE_INFOS, GraphField.OUTPUTS, GraphField.INPUTS)
        )
        declared: dict[TensorKey, DeclaredTensor] = {each.name: each for each in (*inner, *outputs, *inputs)}
        return FunctionBody(
            # Up to IR version 3, every initialiser had to be listed as an input too.
            [each.name for each in inputs if each.name not in stored],
            [each.name for each in outputs],
            [self._node(node, caller) for node in graph.messages(GraphField.NODES)],
            stored,
            declared,
        )

    def _function(self, function: Message, node: FileNode, depth: int) -> FunctionBody:
        check_nesting(depth)
        formal = function.texts(FunctionField.INPUTS)
        given = {name for name, key in zip(formal, node.inputs, strict=False) if key is not None}
        defaults = self._attributes(list(function.messages(FunctionField.DEFAULTS)), _CallSite())
        caller = _CallSite({**defaults, **node.attributes}, frozenset(formal) - given, depth)
        nodes = [self._node(each, caller) for each in function.messages(FunctionField.NODES)]
        return FunctionBody(formal, function.texts(FunctionField.OUTPUTS), nodes, {}, {})

    def _attributes(self, attributes: Sequence[Message], caller: _CallSite) -> dict[str, Any]:
        values = {
            each.text(AttributeField.NAME): caller.attributes.get(each.text(AttributeField.REFERENCE))
            if each.text(AttributeField.REFERENCE)
            else tensors.attribute_value(each, self._folder)
            for each in attributes
        }
        return {name: value for name, value in values.items() if value is not None}

    def _node(self, message: Message, caller: _CallSite) -> FileNode:
        self._nodes += 1
        check_node_count(self._nodes)
        domain, op_type = message.text(NodeField.DOMAIN), message.text(NodeField.OP_TYPE)
        attributes = list(message.messages(NodeField.ATTRIBUTES))
        node = FileNode(
            node_name := message.text(NodeField.NAME),
            op_type,
            [name if name and name not in caller.left_out else None for name in message.texts(NodeField.INPUTS)],
            [name or None for name in message.texts(NodeField.OUTPUTS)],
            _RULES_BY_DOMAIN.get(domain, {}).get(op_type, OPAQUE),
            self._attributes(attributes, caller) if attributes else {},
            module=module_of(message, node_name),
        )
        if function := self._functions.get((domain, op_type, message.text(NodeField.OVERLOAD))):
            return replace(node, rule=OPAQUE, flow=BodyFlow("call", [self._function(function, node, caller.depth + 1)]))
        if graphs := [each for each in attributes if AttributeField.GRAPH in each]:
            inside = replace(caller, depth=caller.depth + 1)
            bodies = {
                each.text(AttributeField.NAME): self.graph(each.message(AttributeField.GRAPH), inside)
                for each in graphs
            }
            return replace(node, flow=_flow(op_type, bodies))
        if node.rule.shapes is None and domain in _STANDARD_DOMAINS:
            return replace(node, last_resort=partial(infer, message, self._opset))
        return node


def _flow(op_type: str, bodies: Mapping[str, FunctionBody]) -> BodyFlow:
    if op_type == "If" and bodies.keys() == {"then_branch", "else_branch"}:
        return BodyFlow("branch", [bodies["then_branch"], bodies["else_branch"]])
    if op_type == "Loop" and "body" in bodies:
        # The body's first output is the condition, and the node's first two inputs are the count and the condition.
        return BodyFlow("loop", [replace(bodies["body"], outputs=bodies["body"].outputs[1:])], state_from=2)
    return BodyFlow("other", list(bodies.values()))
