"""Infers the type and shape of every tensor of a graph, with TensorFlow's own shape functions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import prod

from inferlap.graph.deduction.nodes import Values
from inferlap_backends.tensorflow.graphdef import native, protos
from inferlap_backends.tensorflow.graphdef.native import TensorType
from inferlap_backends.tensorflow.graphdef.nodes import FlatNode, Port

_WEIGHT_ELEMENTS = 1024
"""A larger constant is taken for a weight: no shape depends on its values, so they are not copied."""


@dataclass(frozen=True)
class Feeds:
    """The tensors that are fed: the types of all, and the values of those on which shapes may depend."""

    types: Mapping[Port, TensorType] = field(default_factory=dict)
    values: Mapping[Port, Values] = field(default_factory=dict)


def infer(
    graph_def: protos.Proto, nodes: Mapping[str, FlatNode], fed: Feeds, conditions: Sequence[Port] = ()
) -> tuple[dict[Port, TensorType], dict[Port, bool]]:
    """The type of each output of these nodes, and the truth of those `conditions` that need no run."""
    flat = protos.GraphDef(versions={"producer": max(graph_def.versions.producer, protos.SCALAR_PLACEHOLDERS_VERSION)})
    stand_ins = {port: f"inferlap_feed_{place}" for place, port in enumerate(fed.types)}
    for port, name in stand_ins.items():
        if (value := fed.values.get(port)) is not None:
            protos.add_constant(flat, name, fed.types[port].dtype, value.shape, value.tobytes())
        else:
            protos.add_placeholder(flat, name, fed.types[port].dtype, fed.types[port].shape)
    for node in nodes.values():
        native.op_def(node.op)
        if (weight := _weight(node)) is not None:
            protos.add_placeholder(flat, node.name, weight.dtype, weight.shape)
            continue
        copy = flat.node.add()
        copy.MergeFromString(node.source.SerializeToString())
        copy.name, copy.device = node.name, ""
        copy.input[:] = [stand_ins.get(port, str(port)) for port in node.inputs]
        # It names nodes to be placed with, which may be gone.
        if "_class" in copy.attr:
            del copy.attr["_class"]
    if any(value.func.name or value.list.func for node in flat.node for value in node.attr.values()):
        flat.library.MergeFromString(graph_def.library.SerializeToString())
    outputs = _inferred(flat)
    types = {Port(name, place): each for name in nodes for place, each in enumerate(outputs[name])} | dict(fed.types)
    lone = {port for port in conditions if types[port].shape in ((), (1,))}
    gauges = {port: _add_gauge(flat, stand_ins.get(port, str(port)), types[port].dtype) for port in lone}
    gauged = native.infer(flat) if gauges else {}
    lengths = {port: gauged[name][0].shape for port, name in gauges.items()}
    return types, {port: length == (1,) for port, length in lengths.items() if length in ((0,), (1,))}


def _inferred(flat: protos.Proto) -> dict[str, list[TensorType]]:
    try:
        return native.infer(flat)
    except native.GraphRejected:
        # The shapes that were recorded at the export are stale if an input's dimension was freed later.
        recorded = [node for node in flat.node if node.input and "_output_shapes" in node.attr]
        if not recorded:
            raise
        for node in recorded:
            del node.attr["_output_shapes"]
        return native.infer(flat)


def _add_gauge(flat: protos.Proto, condition: str, dtype: int) -> str:
    """Adds a vector whose length is a condition's truth, and gives its name.

    Shape inference computes what it can of the values that a shape needs, but tells only shapes.
    """
    name = f"inferlap_gauge_{len(flat.node)}"

    def add(step: str, op: str, inputs: Sequence[str], **types: int) -> str:
        node = flat.node.add(name=name + step, op=op, input=inputs)
        for key, number in types.items():
            node.attr[key].type = number
        return name + step

    protos.add_constant(flat, one := f"{name}/one", protos.INT32, (1,), (1).to_bytes(4, "little"))
    protos.add_constant(flat, zero := f"{name}/zero", protos.INT32, (), bytes(4))
    truth = add("/truth", "Cast", [condition], SrcT=dtype, DstT=protos.BOOL)
    vector = add("/vector", "Reshape", [truth, one], T=protos.BOOL)
    length = add("/length", "Cast", [vector], SrcT=protos.BOOL, DstT=protos.INT32)
    return add("", "Fill", [length, zero], T=protos.INT32)


def _weight(node: FlatNode) -> TensorType | None:
    if node.op != "Const":
        return None
    tensor = node.source.attr["value"].tensor
    shape = tuple(dim.size for dim in tensor.tensor_shape.dim)
    return TensorType(tensor.dtype, shape) if prod(shape) > _WEIGHT_ELEMENTS else None
