"""Opens an ONNX model's file, and lists the other files that hold its weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from inferlap.errors import ModelError
from inferlap.graph.files import ONNX_TITLE, TFLITE_MAGIC, TFLITE_TITLE, Corrupt, mapped
from inferlap.graph.onnx.schema import (
    AttributeField,
    FunctionField,
    GraphField,
    ModelField,
    NodeField,
    PairField,
    SparseField,
    TensorField,
    TypeField,
)
from inferlap.graph.onnx.wire import Message

_LOCATION = b"location"
"""The key that names a tensor's external file. A node or a tensor without these bytes refers to none."""


@contextmanager
def open_model(path: Path) -> Iterator[Message]:
    """The file's `ModelProto`, which can be read until the block ends."""
    with mapped(path, ONNX_TITLE) as content:
        if content[4:8] == TFLITE_MAGIC:
            raise ModelError(f"{path.name} is {TFLITE_TITLE}, not {ONNX_TITLE}. Use backend=litert.")
        model = Message(content, 0, len(content))
        if ModelField.GRAPH not in model:
            raise Corrupt("it holds no graph")
        yield model


def external_data(tensor: Message) -> dict[str, str]:
    """The `location`, `offset` and `length` of a tensor that is stored in another file."""
    return {entry.text(PairField.KEY): entry.text(PairField.VALUE) for entry in tensor.messages(TensorField.EXTERNAL)}


def _node_tensors(nodes: Iterator[Message]) -> Iterator[Message]:
    for node in nodes:
        for attribute in node.messages(NodeField.ATTRIBUTES):
            yield from attribute.messages(AttributeField.TENSOR)
            for graph in attribute.messages(AttributeField.GRAPH):
                yield from _graph_tensors(graph)


def _graph_tensors(graph: Message) -> Iterator[Message]:
    yield from graph.messages(GraphField.INITIALIZERS, _LOCATION)
    for sparse in graph.messages(GraphField.SPARSE_INITIALIZERS):
        yield from (sparse.message(SparseField.VALUES), sparse.message(SparseField.INDICES))
    yield from _node_tensors(graph.messages(GraphField.NODES, _LOCATION))


def without_declared_shapes(content: bytes) -> bytes:
    """A model's bytes without the shapes that it declares for its inner tensors and its outputs."""

    def value_type(message: Message) -> bytes:
        return message.edited({TypeField.TENSOR: lambda tensor: tensor.edited({TypeField.SHAPE: None})})

    def attribute(message: Message) -> bytes:
        return message.edited({AttributeField.GRAPH: graph}) if AttributeField.GRAPH in message else bytes(message)

    def graph(message: Message) -> bytes:
        return message.edited(
            {
                GraphField.VALUE_INFOS: None,
                GraphField.OUTPUTS: lambda output: output.edited({PairField.VALUE: value_type}),
                GraphField.NODES: lambda node: node.edited({NodeField.ATTRIBUTES: attribute}),
            }
        )

    return Message(content, 0, len(content)).edited({ModelField.GRAPH: graph})


def leaves_folder(location: str) -> bool:
    parsed = PurePosixPath(location)
    return parsed.is_absolute() or ".." in parsed.parts


def external_files(path: Path) -> list[str]:
    """The files that hold the model's weights, relative to its folder."""
    with open_model(path) as model:
        tensors = list(_graph_tensors(model.message(ModelField.GRAPH)))
        for function in model.messages(ModelField.FUNCTIONS):
            tensors += _node_tensors(function.messages(FunctionField.NODES, _LOCATION))
        locations = {location for tensor in tensors if (location := external_data(tensor).get("location"))}
    for location in filter(leaves_folder, locations):
        raise ModelError(
            f"{path.name} keeps weights in {location}, outside its folder, which ONNX forbids. "
            "Save it again with its data beside it."
        )
    return sorted({str(PurePosixPath(location)) for location in locations})
