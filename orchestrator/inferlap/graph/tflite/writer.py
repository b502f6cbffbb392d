"""Writes the built-in models as .tflite files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from numpy.typing import NDArray

from inferlap.graph.builtin import INPUT, OUTPUT, BuiltinLayer, network
from inferlap.graph.files import TFLITE_MAGIC
from inferlap.graph.inputs import Shape
from inferlap.graph.tflite.schema import (
    OPERATOR_TYPES,
    TENSOR_TYPES,
    BufferSlot,
    CodeSlot,
    ModelSlot,
    OperatorSlot,
    PortSlot,
    SignatureSlot,
    SubgraphSlot,
    TensorSlot,
)

Fields = Mapping[int, tuple[str, float]]
"""A table's fields by their place in schema.fbs: the builder's name for the type, and the value."""

_TABLE = "UOffsetTRelative"
_ACTIVATIONS = {None: 0, "relu": 1, "relu6": 3}
_KERNEL_AXES = {"conv": (3, 0, 1, 2), "depthwise": (3, 0, 1, 2), "dense": (1, 0)}
_WEIGHT_ALIGNMENT = 16


def _operator(layer: BuiltinLayer) -> tuple[str, int, Fields]:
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


def _constants(layer: BuiltinLayer) -> dict[str, NDArray[Any]]:
    if layer.kind == "mean":
        return {"axes": np.array([1, 2], np.int32)}
    if not layer.weights:
        return {}
    kernel, bias = layer.weights
    return {"kernel": kernel.transpose(_KERNEL_AXES[layer.kind]), "bias": bias}


class _TFLiteBuilder:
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
        return self.tables([self.table({PortSlot.NAME: self.text(name), PortSlot.TENSOR: ("Uint32", tensor)})])

    def code(self, number: int) -> int:
        return self.table({CodeSlot.OLD_BUILTIN: ("Int8", number), CodeSlot.BUILTIN: ("Int32", number)})

    def activation(self, name: str, shape: Shape) -> int:
        fields = {
            TensorSlot.SHAPE: self.ints((1, *shape)),
            TensorSlot.NAME: self.text(name),
            TensorSlot.SHAPE_SIGNATURE: self.ints((-1, *shape)),
        }
        self.tensors.append(self.table(fields))
        return len(self.tensors) - 1

    def constant(self, name: str, array: NDArray[Any]) -> int:
        self.builder.Prep(_WEIGHT_ALIGNMENT, array.nbytes)
        self.buffers.append(self.table({BufferSlot.DATA: (_TABLE, self.builder.CreateByteVector(array.tobytes()))}))
        fields = {
            TensorSlot.SHAPE: self.ints(array.shape),
            TensorSlot.TYPE: ("Int8", TENSOR_TYPES.index(array.dtype.name)),
            TensorSlot.BUFFER: ("Uint32", len(self.buffers) - 1),
            TensorSlot.NAME: self.text(name),
        }
        self.tensors.append(self.table(fields))
        return len(self.tensors) - 1


def write_builtin(name: str, path: Path) -> None:
    model, file = network(name), _TFLiteBuilder()
    first = last = file.activation(INPUT, model.input_shape)
    codes: dict[int, int] = {}
    operators = []
    for layer in model.layers:
        op_type, options_type, options = _operator(layer)
        inputs = [last, *(file.constant(f"{layer.name}/{part}", array) for part, array in _constants(layer).items())]
        last = file.activation(layer.name, layer.shape)
        fields = {
            OperatorSlot.CODE: ("Uint32", codes.setdefault(OPERATOR_TYPES.index(op_type), len(codes))),
            OperatorSlot.INPUTS: file.ints(inputs),
            OperatorSlot.OUTPUTS: file.ints([last]),
            OperatorSlot.OPTIONS_TYPE: ("Uint8", options_type),
            OperatorSlot.OPTIONS: (_TABLE, file.table(options)),
        }
        operators.append(file.table(fields))
    subgraph = {
        SubgraphSlot.TENSORS: file.tables(file.tensors),
        SubgraphSlot.INPUTS: file.ints([first]),
        SubgraphSlot.OUTPUTS: file.ints([last]),
        SubgraphSlot.OPERATORS: file.tables(operators),
    }
    signature = {
        SignatureSlot.INPUTS: file.ports(INPUT, first),
        SignatureSlot.OUTPUTS: file.ports(OUTPUT, last),
        SignatureSlot.KEY: file.text("serving_default"),
    }
    root = {
        ModelSlot.VERSION: ("Uint32", 3),
        ModelSlot.OPERATOR_CODES: file.tables(list(map(file.code, codes))),
        ModelSlot.SUBGRAPHS: file.tables([file.table(subgraph)]),
        ModelSlot.BUFFERS: file.tables(file.buffers),
        ModelSlot.SIGNATURES: file.tables([file.table(signature)]),
    }
    file.builder.Finish(file.table(root), file_identifier=TFLITE_MAGIC)
    path.write_bytes(file.builder.Output())
