"""Measures an ONNX model's weights, and describes those inside its file as external data in that very file.

While the runtime saves an optimised graph, it keeps a further copy of every embedded weight. External data it maps.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

from inferlap.graph import Graph
from inferlap.graph.onnx.schema import AttributeField, GraphField, ModelField, NodeField, PairField, TensorField
from inferlap.graph.onnx.wire import encoded

_LARGE_BYTES = 64 * 2**10
"""Smaller tensors stay inside, where the runtime's shape inference can read them."""
_TOWARDS_TENSORS: Mapping[str, Mapping[int, str]] = {
    "model": {ModelField.GRAPH: "graph"},
    "graph": {GraphField.INITIALIZERS: "tensor", GraphField.NODES: "node"},
    "node": {NodeField.ATTRIBUTES: "attribute"},
    "attribute": {AttributeField.TENSOR: "tensor", AttributeField.GRAPH: "graph"},
    "tensor": {TensorField.RAW: "values", TensorField.FLOATS: "values"},
}
"""For each kind of message, the fields that may hold a tensor's values, and their kinds."""
_DATA_LOCATION, _IS_EXTERNAL = 14, 1
_VARINT, _FIXED_BYTES = 0, {1: 8, 5: 4}


def weight_bytes(graph: Graph) -> int:
    """Returns the size of the constants that the model stores, as opposed to those that its operators compute."""
    computed = {tensor for operator in graph.operators for tensor in operator.outputs}
    return sum(each.size_bytes or 0 for at, each in enumerate(graph.tensors) if each.constant and at not in computed)


def without_weights(path: Path) -> bytes:
    """Returns the model with each large tensor's values replaced by their place in the file, which is not read."""
    with path.open("rb") as file:
        return b"".join(_fields(file, path.stat().st_size, "model", path.name))


def _fields(file: BinaryIO, end: int, kind: str, location: str) -> Iterator[bytes]:
    """Yields the fields of the message that lies between the file's position and `end`."""
    while (start := file.tell()) < end:
        number, wire_type = divmod(_varint(file), 8)
        size = _FIXED_BYTES.get(wire_type) or _varint(file)
        offset, size = file.tell(), 0 if wire_type == _VARINT else size
        inner = _TOWARDS_TENSORS[kind].get(number) if size >= _LARGE_BYTES else None
        if inner is None:
            file.seek(start)
            field = file.read(offset + size - start)
            # It would say that the values are inside, and it comes after them.
            if (kind, number) != ("tensor", _DATA_LOCATION) or field == encoded(_DATA_LOCATION, _IS_EXTERNAL):
                yield field
        elif inner == "values":
            file.seek(offset + size)
            for key, value in {"location": location, "offset": offset, "length": size}.items():
                entry = encoded(PairField.KEY, key.encode()) + encoded(PairField.VALUE, str(value).encode())
                yield encoded(TensorField.EXTERNAL, entry)
            yield encoded(_DATA_LOCATION, _IS_EXTERNAL)
        else:
            yield encoded(number, b"".join(_fields(file, offset + size, inner, location)))


def _varint(file: BinaryIO) -> int:
    value = shift = 0
    while (byte := file.read(1)[0]) >= 0x80:
        value, shift = value | (byte & 0x7F) << shift, shift + 7
    return value | byte << shift
