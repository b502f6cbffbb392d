"""The fields of TensorFlow's protocol buffers that are read or written here.

TensorFlow's own classes come only with its whole Python package, which takes seconds to import. Protocol buffers never
renumber a field, and the ones left out here survive a round trip.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Proto = Any
"""A message of one of the classes made here, or of TensorFlow's own class for it."""

# Each field is (number, type); [T] is repeated, and {T} is a map from strings.
_SCHEMA: dict[str, dict[str, tuple[int, Any]]] = {
    "SavedModel": {"meta_graphs": (2, ["MetaGraphDef"])},
    "MetaGraphDef": {
        "meta_info_def": (1, "MetaInfo"),
        "graph_def": (2, "GraphDef"),
        "signature_def": (5, {"Signature"}),
    },
    "MetaInfo": {"tags": (4, ["string"])},
    "Signature": {"inputs": (1, {"TensorInfo"}), "outputs": (2, {"TensorInfo"})},
    "TensorInfo": {"name": (1, "string")},
    "GraphDef": {"node": (1, ["NodeDef"]), "library": (2, "Library"), "versions": (4, "Versions")},
    "Versions": {"producer": (1, "int32")},
    "Library": {"function": (1, ["FunctionDef"])},
    "FunctionDef": {
        "signature": (1, "OpDef"),
        "node_def": (3, ["NodeDef"]),
        "ret": (4, {"string"}),
        "control_ret": (6, {"string"}),
    },
    "OpDef": {"name": (1, "string"), "input_arg": (2, ["ArgDef"]), "output_arg": (3, ["ArgDef"])},
    "ArgDef": {"name": (1, "string"), "number_attr": (5, "string"), "type_list_attr": (6, "string")},
    "NodeDef": {
        "name": (1, "string"),
        "op": (2, "string"),
        "input": (3, ["string"]),
        "device": (4, "string"),
        "attr": (5, {"AttrValue"}),
    },
    "AttrValue": {
        "list": (1, "ListValue"),
        "s": (2, "bytes"),
        "i": (3, "int64"),
        "b": (5, "bool"),
        "type": (6, "int32"),
        "shape": (7, "TensorShape"),
        "tensor": (8, "Tensor"),
        "func": (10, "Function"),
    },
    "ListValue": {"i": (3, ["int64"]), "type": (6, ["int32"]), "func": (9, ["Function"])},
    "Function": {"name": (1, "string")},
    "Tensor": {
        "dtype": (1, "int32"),
        "tensor_shape": (2, "TensorShape"),
        "tensor_content": (4, "bytes"),
        "int_val": (7, ["int32"]),
        "string_val": (8, ["bytes"]),
        "int64_val": (10, ["int64"]),
    },
    "TensorShape": {"dim": (2, ["Dim"]), "unknown_rank": (3, "bool")},
    "Dim": {"size": (1, "int64")},
}

# The enumeration DataType, by numpy's names. Quantised types count as the integers that hold them.
_TYPES = """unknown float32 float64 int32 uint8 int16 int8 string complex64 int64 bool int8 uint8 int32 bfloat16 int16
    uint16 uint16 complex128 float16 resource variant uint32 uint64 float8_e5m2 float8_e4m3fn float8_e4m3fnuz unknown
    float8_e5m2fnuz int4 uint4 int2 uint2""".split()  # noqa: SIM905
FLOAT32, INT32, BOOL = 1, 3, 10
SCALAR_PLACEHOLDERS_VERSION = 22
"""Older graphs write a placeholder's unknown shape as a scalar's."""
_REFERENCE = 100
"""What TensorFlow 1 adds to the type of a variable."""


def data_type(number: int) -> str:
    return _TYPES[place if (place := number % _REFERENCE) < len(_TYPES) else 0]


def dimensions(shape: Proto) -> tuple[int | None, ...] | None:
    return None if shape.unknown_rank else tuple(dim.size if dim.size >= 0 else None for dim in shape.dim)


def set_dimensions(shape: Proto, sizes: tuple[int | None, ...] | None) -> None:
    shape.unknown_rank = sizes is None
    for size in sizes or ():
        shape.dim.add(size=-1 if size is None else size)


def add_placeholder(graph: Proto, name: str, dtype: int, shape: tuple[int | None, ...] | None) -> None:
    node = graph.node.add(name=name, op="Placeholder")
    node.attr["dtype"].type = dtype
    set_dimensions(node.attr["shape"].shape, shape)


def add_constant(graph: Proto, name: str, dtype: int, shape: tuple[int, ...], content: bytes) -> None:
    node = graph.node.add(name=name, op="Const")
    tensor = node.attr["value"].tensor
    node.attr["dtype"].type = tensor.dtype = dtype
    set_dimensions(tensor.tensor_shape, shape)
    tensor.tensor_content = content


def _declare(message: Proto, name: str, number: int, kind: Any) -> None:
    kinds = descriptor_pb2.FieldDescriptorProto
    label = kinds.LABEL_OPTIONAL if isinstance(kind, str) else kinds.LABEL_REPEATED
    field = message.field.add(name=name, number=number, label=label)
    (element,) = [kind] if isinstance(kind, str) else kind
    if isinstance(kind, set):
        entry = message.nested_type.add(name=f"{name.title().replace('_', '')}Entry", options={"map_entry": True})
        _declare(entry, "key", 1, "string")
        _declare(entry, "value", 2, element)
        field.type, field.type_name = kinds.TYPE_MESSAGE, f".{message.name}.{entry.name}"
    elif element in _SCHEMA:
        field.type, field.type_name = kinds.TYPE_MESSAGE, f".{element}"
    else:
        field.type = kinds.Type.Value(f"TYPE_{element.upper()}")


def _classes(*names: str) -> list[Any]:
    # proto2 writes a zero that was set, which an attribute's value needs.
    file = descriptor_pb2.FileDescriptorProto(name="tensorflow.proto", syntax="proto2")
    for title, fields in _SCHEMA.items():
        message = file.message_type.add(name=title)
        for name, (number, kind) in fields.items():
            _declare(message, name, number, kind)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return [message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in names]


GraphDef, SavedModel, OpDef = _classes("GraphDef", "SavedModel", "OpDef")
