"""Writes the built-in models as .tflite files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from numpy.typing import NDArray

from inferlap.graph.builtin import INPUT, OUTPUT, Layer, network
from inferlap.graph.inputs import Shape
from inferlap.graph.tflite.schema import OPERATOR_TYPES, TENSOR_TYPES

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

    def activation(self, name: str, shape: Shape) -> int:
        fields = {0: self.ints((1, *shape)), 3: self.text(name), 7: self.ints((-1, *shape))}
        self.tensors.append(self.table(fields))
        return len(self.tensors) - 1

    def constant(self, name: str, array: NDArray[Any]) -> int:
        self.builder.Prep(_WEIGHT_ALIGNMENT, array.nbytes)
        self.buffers.append(self.table({0: (_TABLE, self.builder.CreateByteVector(array.tobytes()))}))
        fields = {
            0: self.ints(array.shape),
            1: ("Int8", TENSOR_TYPES.index(array.dtype.name)),
            2: ("Uint32", len(self.buffers) - 1),
            3: self.text(name),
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
            0: ("Uint32", codes.setdefault(OPERATOR_TYPES.index(op_type), len(codes))),
            1: file.ints(inputs),
            2: file.ints([last]),
            3: ("Uint8", options_type),
            4: (_TABLE, file.table(options)),
        }
        operators.append(file.table(fields))
    subgraph = {0: file.tables(file.tensors), 1: file.ints([first]), 2: file.ints([last]), 3: file.tables(operators)}
    signature = {
        0: file.tables([file.table({0: file.text(INPUT), 1: ("Uint32", first)})]),
        1: file.tables([file.table({0: file.text(OUTPUT), 1: ("Uint32", last)})]),
        2: file.text("serving_default"),
    }
    root = {
        0: ("Uint32", 3),
        1: file.tables([file.table({0: ("Int8", code), 3: ("Int32", code)}) for code in codes]),
        2: file.tables([file.table(subgraph)]),
        4: file.tables(file.buffers),
        7: file.tables([file.table(signature)]),
    }
    file.builder.Finish(file.table(root), file_identifier=b"TFL3")
    path.write_bytes(file.builder.Output())
