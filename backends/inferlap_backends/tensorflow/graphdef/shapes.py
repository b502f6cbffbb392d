"""Infers the type and shape of every tensor of a graph, with TensorFlow's own shape functions."""

from collections.abc import Mapping
from math import prod

from inferlap_backends.tensorflow.graphdef import native, protos
from inferlap_backends.tensorflow.graphdef.native import TensorType
from inferlap_backends.tensorflow.graphdef.nodes import FlatNode, Port

_WEIGHT_ELEMENTS = 1024
"""A larger constant is taken for a weight: no shape depends on its values, so they are not copied."""


def infer(
    graph_def: protos.Proto, nodes: Mapping[str, FlatNode], fed: Mapping[Port, TensorType]
) -> dict[Port, TensorType]:
    """The type of each output of these nodes, when the ports in `fed` are given those types."""
    flat = protos.GraphDef(versions={"producer": max(graph_def.versions.producer, protos.SCALAR_PLACEHOLDERS_VERSION)})
    stand_ins = {port: f"inferlap_feed_{place}" for place, port in enumerate(fed)}
    for port, name in stand_ins.items():
        protos.add_placeholder(flat, name, fed[port].dtype, fed[port].shape)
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
    outputs = native.infer(flat)
    return {Port(name, place): each for name in nodes for place, each in enumerate(outputs[name])} | dict(fed)


def _weight(node: FlatNode) -> TensorType | None:
    if node.op != "Const":
        return None
    tensor = node.source.attr["value"].tensor
    shape = tuple(dim.size for dim in tensor.tensor_shape.dim)
    return TensorType(tensor.dtype, shape) if prod(shape) > _WEIGHT_ELEMENTS else None
