"""Writes the built-in models as .tflite files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from numpy.typing import NDArray

from inferlap.graph.builtin import INPUT, OUTPUT, Layer, network
from inferlap.graph.inputs import Shape
from inferlap.graph.tflite.schema import (
    OPERATOR_TYPES,
    TENSOR_TYPES,
    BufferField,
    CodeField,
    ModelField,
    OperatorField,
    PortField,
    SignatureField,
    SubgraphField,
    TensorField,
)

Fields = Mapping[int, tuple[str, float]]
"""A table's fields by their place in schema.fbs: the builder's name for the type, and the value."""

_TABLE = "UOffsetTRelative"
_ACTIVATIONS = {None: 0, "relu": 1, "relu6": 3}
_KERNEL_AXES = {"conv": (3, 0, 1, 2), "depthwise": (3, 0, 1, 2), "dense": (1, 0)}
_WEIGHT_ALIGNMENT = 16


def _operator(layer: Layer) -> tuple[str, int, Fields]:
    """The operator, its options' place in the union BuiltinOptions, and those options."""
    activation = ("Int8", _ACTIVATIONS[layer.activation])
    strides = {1: ("Int32", layer.stride), 2: ("Int32", layer.stride)}
    operators: dict[str, tuple[str, int, Fields]] = {
        "conv": ("CONV_2D", 1, {**strides, 3: activation}),
        "depthwise": ("DEPTHWISE_CONV_2D", 2, {**strides, 3: ("Int32", 1), 4: activation}),
        "dense": ("FULLY_CONNECTED", 8, {0: activation}),
        "softmax": ("SOFTMAX", 9, {0: ("Float32", 1.0)}),
        "mean": ("MEAN", 27, {}),
    }
    return operators[layer.kind]


def _constants(layer: Layer) -> dict[str, NDArray[Any]]:
    if layer.kind == "mean":
        return {"axes": np.array([1, 2], np.int32)}
    if not layer.weights:
        return {}
    kernel, bias = layer.weights
    return {"kernel": kernel.transpose(_KERNEL_AXES[layer.kind]), "bias": bias}


class _File:
    """A flatbuffer under construction. Its methods return offsets, or places in `tensors`."""

    def __init__(self) -> None:
        self.builder = flatbuffers.Builder(1 << 20)
        self.tensors: list[int] = []
        self.buffers = [self.table({})]  # Tensors without data point at buffer 0.

    def table(self, fields: Fields) -> int:
        self.builder.StartObject(max(fields, default=0) + 1)
        for slot, (kind, value) in fields.items():
            getattr(self.builder, f"Prepend{kind}Slot")(slot, value, 0)
        return int(self.builder.EndObject())

    def tables(self, offsets: Sequence[int]) -> tuple[str, int]:
        self.builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self.builder.PrependUOffsetTRelative(offset)
        return _TABLE, self.builder.EndVector()

    def ints(self, values: Sequence[int]) -> tuple[str, int]:
        return _TABLE, self.builder.CreateNumpyVector(np.array(values, np.int32))

    def text(self, value: str) -> tuple[str, int]:
        return _TABLE, self.builder.CreateString(value)

    def ports(self, name: str, tensor: int) -> tuple[str, int]:
        return self.tables([self.table({PortField.NAME: self.text(name), PortField.TENSOR: ("Uint32", tensor)})])

    def code(self, number: int) -> int:
        return self.table({CodeField.OLD_BUILTIN: ("Int8", number), CodeField.BUILTIN: ("Int32", number)})

    def activation(self, name: str, shape: Shape) -> int:
        fields = {
            TensorField.SHAPE: self.ints((1, *shape)),
            TensorField.NAME: self.text(name),
            TensorField.SHAPE_SIGNATURE: self.ints((-1, *shape)),
        }
        self.tensors.append(self.table(fields))
        return len(self.tensors) - 1

    def constant(self, name: str, array: NDArray[Any]) -> int:
        self.builder.Prep(_WEIGHT_ALIGNMENT, array.nbytes)
        self.buffers.append(self.table({BufferField.DATA: (_TABLE, self.builder.CreateByteVector(array.tobytes()))}))
        fields = {
            TensorField.SHAPE: self.ints(array.shape),
            TensorField.TYPE: ("Int8", TENSOR_TYPES.index(array.dtype.name)),
            TensorField.BUFFER: ("Uint32", len(self.buffers) - 1),
            TensorField.NAME: self.text(name),
        }
        self.tensors.append(self.table(fields))
        return len(self.tensors) - 1


def write_builtin(name: str, path: Path) -> None:
    model, file = network(name), _File()
    first = last = file.activation(INPUT, model.input_shape)
    codes: dict[int, int] = {}
    operators = []
    for layer in model.layers:
        op_type, options_type, options = _operator(layer)
        inputs = [last, *(file.constant(f"{layer.name}/{part}", array) for part, array in _constants(layer).items())]
        last = file.activation(layer.name, layer.shape)
        fields = {
            OperatorField.CODE: ("Uint32", codes.setdefault(OPERATOR_TYPES.index(op_type), len(codes))),
            OperatorField.INPUTS: file.ints(inputs),
            OperatorField.OUTPUTS: file.ints([last]),
            OperatorField.OPTIONS_TYPE: ("Uint8", options_type),
            OperatorField.OPTIONS: (_TABLE, file.table(options)),
        }
        operators.append(file.table(fields))
    subgraph = {
        SubgraphField.TENSORS: file.tables(file.tensors),
        SubgraphField.INPUTS: file.ints([first]),
        SubgraphField.OUTPUTS: file.ints([last]),
        SubgraphField.OPERATORS: file.tables(operators),
    }
    signature = {
        SignatureField.INPUTS: file.ports(INPUT, first),
        SignatureField.OUTPUTS: file.ports(OUTPUT, last),
        SignatureField.KEY: file.text("serving_default"),
    }
    root = {
        ModelField.VERSION: ("Uint32", 3),
        ModelField.OPERATOR_CODES: file.tables(list(map(file.code, codes))),
        ModelField.SUBGRAPHS: file.tables([file.table(subgraph)]),
        ModelField.BUFFERS: file.tables(file.buffers),
        ModelField.SIGNATURES: file.tables([file.table(signature)]),
    }
    file.builder.Finish(file.table(root), file_identifier=b"TFL3")
    path.write_bytes(file.builder.Output())
