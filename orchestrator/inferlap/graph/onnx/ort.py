"""Reads an .ort file, ONNX Runtime's own format, by rewriting its graph as ONNX without the large weights.

The numbers in this module are the slots of the fields in the runtime's schema, ort.fbs.
"""

import struct
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import onnx

from inferlap.graph.deduction.nodes import MAX_VALUES, check_nesting, check_node_count
from inferlap.graph.files import ORT_TITLE, Corrupt, mapped
from inferlap.graph.inputs import InputRequest
from inferlap.graph.model import Graph
from inferlap.graph.onnx import reader
from inferlap.graph.tflite.flatbuffer import FlatTable

_SMALL_BYTES = 8 * MAX_VALUES
_TENSOR_TYPE, _FIXED_DIMENSION = 1, 1


def read(path: Path, request: InputRequest) -> Graph:
    with mapped(path, ORT_TITLE) as content:
        model = _required(FlatTable(content), 1)
        opsets = [onnx.helper.make_opsetid(each.text(0), each.number(1, "q")) for each in model.tables(1)]
        try:
            graph = _GraphRewriter().graph(_required(model, 7), 0)
        except (CycleError, ValueError) as error:
            raise Corrupt(str(error.args[0])) from None
    with TemporaryDirectory() as folder:
        rewritten = Path(folder, path.name)
        rewritten.write_bytes(onnx.helper.make_model(graph, opset_imports=opsets).SerializeToString())
        return reader.read(rewritten, request)


class _GraphRewriter:
    """Rewrites a graph and the bodies in it. A damaged file may share them without bound, so nodes are counted."""

    def __init__(self) -> None:
        self._nodes = 0

    def graph(self, graph: FlatTable, depth: int) -> onnx.GraphProto:
        check_nesting(depth)
        declared = {each.text(0): _declaration(each) for each in graph.tables(1)}
        inputs, outputs = (
            [declared.get(name, onnx.ValueInfoProto(name=name)) for name in graph.texts(slot)] for slot in (5, 6)
        )
        return onnx.GraphProto(
            node=[self._node(each, depth) for each in _in_order(graph)],
            initializer=map(_tensor, graph.tables(0)),
            sparse_initializer=[
                onnx.SparseTensorProto(values=_tensor(_required(each, 0)), dims=each.numbers(2, "q"))
                for each in graph.tables(7)
            ],
            input=inputs,
            output=outputs,
            value_info=declared.values(),
        )

    def _node(self, node: FlatTable, depth: int) -> onnx.NodeProto:
        self._nodes += 1
        check_node_count(self._nodes)
        return onnx.NodeProto(
            name=node.text(0),
            domain=node.text(2),
            op_type=node.text(5),
            input=node.texts(8),
            output=node.texts(9),
            attribute=[self._attribute(each, depth) for each in node.tables(10)],
        )

    def _attribute(self, attribute: FlatTable, depth: int) -> onnx.AttributeProto:
        kinds, kind = onnx.AttributeProto, attribute.number(2, "i")
        fields: dict[str, Any] = {}
        match kind:
            case kinds.FLOAT:
                fields["f"] = struct.unpack("f", struct.pack("I", attribute.number(3, "I")))[0]
            case kinds.INT:
                fields["i"] = attribute.number(4, "q")
            case kinds.STRING:
                fields["s"] = attribute.content[attribute.blob(5)]
            case kinds.TENSOR:
                fields["t"] = _tensor(_required(attribute, 6))
            case kinds.GRAPH:
                fields["g"] = self.graph(_required(attribute, 7), depth + 1)
            case kinds.FLOATS:
                fields["floats"] = memoryview(attribute.content[attribute.blob(8, 4)]).cast("f")
            case kinds.INTS:
                fields["ints"] = memoryview(attribute.content[attribute.blob(9, 8)]).cast("q")
        return onnx.AttributeProto(name=attribute.text(0), **fields, type=kind)  # type: ignore[arg-type]


def _in_order(graph: FlatTable) -> list[FlatTable]:
    """The nodes, each after those whose outputs it reads. The file has the nodes that the optimiser made last."""
    nodes = graph.tables(2)
    makers = {name: place for place, node in enumerate(nodes) for name in node.texts(9) if name}
    needs = {
        place: [makers[name] for name in (*node.texts(8), *node.texts(12)) if name in makers]
        for place, node in enumerate(nodes)
    }
    return [nodes[place] for place in TopologicalSorter(needs).static_order()]


def _tensor(tensor: FlatTable) -> onnx.TensorProto:
    values = tensor.blob(4)
    return onnx.TensorProto(
        name=tensor.text(0),
        dims=tensor.numbers(2, "q"),
        data_type=tensor.number(3, "i"),
        raw_data=tensor.content[values] if values.stop - values.start <= _SMALL_BYTES else None,
    )


def _declaration(value: FlatTable) -> onnx.ValueInfoProto:
    kind = value.table(2)
    if kind is None or kind.number(1, "B") != _TENSOR_TYPE:
        return onnx.ValueInfoProto(name=value.text(0))
    tensor = _required(kind, 2)
    dims = [_dimension(each.table(0)) for each in shape.tables(0)] if (shape := tensor.table(1)) else None
    return onnx.helper.make_tensor_value_info(value.text(0), tensor.number(0, "i"), dims)


def _dimension(dim: FlatTable | None) -> int | str | None:
    if dim is None:
        return None
    return dim.number(1, "q") if dim.number(0, "b") == _FIXED_DIMENSION else dim.text(2) or None


def _required(table: FlatTable, slot: int) -> FlatTable:
    if (found := table.table(slot)) is None:
        raise Corrupt("a part of its graph is missing")
    return found
