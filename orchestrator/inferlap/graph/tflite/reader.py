"""Reads a .tflite file into a graph. Weights stay on disk."""

import struct
from collections import Counter
from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from inferlap.errors import ModelError, nearest
from inferlap.graph.assembly import assemble
from inferlap.graph.files import Corrupt, mapped
from inferlap.graph.formats import TFLITE
from inferlap.graph.inputs import InputRequest, InputSpec
from inferlap.graph.model import Graph
from inferlap.graph.program import (
    MAX_RANK,
    NUMPY_DTYPES,
    Body,
    Declaration,
    Flow,
    Key,
    Known,
    Node,
    check_nesting,
    is_small,
)
from inferlap.graph.rules import OPAQUE
from inferlap.graph.tflite.flatbuffer import Table, span
from inferlap.graph.tflite.layers import BASIC_LSTM
from inferlap.graph.tflite.operators import RULES
from inferlap.graph.tflite.schema import (
    OPERATOR_TYPES,
    OPTIONS,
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

Item = TypeVar("Item")


def read(path: Path, request: InputRequest) -> Graph:
    with mapped(path, TFLITE.title) as content:
        if content[4:8] != b"TFL3":
            raise Corrupt("its header lacks the mark TFL3")
        file = _File(Table(content))
        signature = file.signature(request.signature, path)
        number = signature.number(SignatureField.SUBGRAPH, "I") if signature else 0
        return assemble(file.body(number), file.specs(number, signature), request)


def _item(items: Sequence[Item], place: int, what: str) -> Item:
    if not 0 <= place < len(items):
        raise Corrupt(f"it refers to {what} {place}, but has {len(items)}")
    return items[place]


def _op_type(code: Table) -> str:
    number = max(code.number(CodeField.OLD_BUILTIN, "b"), code.number(CodeField.BUILTIN, "i"))
    name = OPERATOR_TYPES[number] if 0 <= number < len(OPERATOR_TYPES) else f"BUILTIN_{number}"
    return code.text(CodeField.CUSTOM) if name == "CUSTOM" else name


def _declaration(tensor: Table, is_input: bool = False) -> Declaration:
    number = tensor.number(TensorField.TYPE, "B")
    dtype = TENSOR_TYPES[number] if number < len(TENSOR_TYPES) else "unknown"
    stored = tensor.numbers(TensorField.SHAPE, limit=MAX_RANK)
    dims = tensor.numbers(TensorField.SHAPE_SIGNATURE, limit=MAX_RANK) or stored
    if min(stored, default=0) < -1 or len(dims) != len(stored):
        raise Corrupt(f"the tensor {tensor.text(TensorField.NAME)} has the shape {list(stored)}")
    # Older converters write a scalar and an unknown rank alike.
    ranked = dims or is_input or tensor.number(TensorField.HAS_RANK, "B")
    shape = tuple(None if dim < 0 else dim for dim in dims) if ranked else None
    return Declaration(tensor.text(TensorField.NAME), dtype, shape)


def _detection_limits(packed: bytes) -> dict[str, int]:
    from flatbuffers import flexbuffers

    try:
        options = flexbuffers.GetRoot(packed).AsMap
        return {name: options[name].AsInt for name in ("max_detections", "max_classes_per_detection")}
    except (ValueError, LookupError, TypeError, ArithmeticError, struct.error):
        return {}  # The shapes stay unknown, and the runtime reports the damage.


def _attributes(op_type: str, operator: Table) -> dict[str, Any]:
    if op_type == "TFLite_Detection_PostProcess":
        return _detection_limits(operator.content[operator.blob(OperatorField.CUSTOM_OPTIONS)])
    if op_type == "Convolution2DTransposeBias":
        # MediaPipe stores TensorFlow Lite's C struct, in which VALID is 2.
        packed = operator.content[operator.blob(OperatorField.CUSTOM_OPTIONS)][:12].ljust(12, b"\0")
        padding, stride_w, stride_h = struct.unpack("<3i", packed)
        return {"valid": padding == 2, "stride_w": stride_w, "stride_h": stride_h}
    options = operator.table(OperatorField.OPTIONS) or operator.table(OperatorField.OPTIONS_2)
    attributes: dict[str, Any] = {}
    for slot, field in enumerate(OPTIONS.get(op_type, ())):
        name, _, code = field.partition(":")
        if code and options and slot in options:
            attributes[name] = options.numbers(slot, code[1]) if code[0] == "[" else options.number(slot, code)
    return attributes


class _File:
    def __init__(self, model: Table) -> None:
        self._model = model
        self._op_types = [_op_type(code) for code in model.tables(ModelField.OPERATOR_CODES)]
        self._subgraphs = model.tables(ModelField.SUBGRAPHS)
        self._buffers = model.tables(ModelField.BUFFERS)
        self._bodies: dict[int, Body] = {}

    def signature(self, key: str | None, path: Path) -> Table | None:
        """Without a key, the one for the first subgraph, which is what the runtime runs."""
        signatures = {each.text(SignatureField.KEY): each for each in self._model.tables(ModelField.SIGNATURES)}
        if key is None:
            return next((each for each in signatures.values() if not each.number(SignatureField.SUBGRAPH, "I")), None)
        if key not in signatures:
            raise ModelError(f"{path.name} has no signature {key}. {nearest(key, signatures)}")
        return signatures[key]

    def specs(self, number: int, signature: Table | None) -> list[InputSpec]:
        subgraph = self._subgraphs[number]
        tensors = subgraph.tables(SubgraphField.TENSORS)
        ports = signature.tables(SignatureField.INPUTS) if signature else ()
        inputs = {
            place: _declaration(tensors[place], is_input=True) for place in subgraph.numbers(SubgraphField.INPUTS)
        }
        namesakes, specs = Counter(each.name for each in inputs.values()), []
        for place in subgraph.numbers(SubgraphField.INPUTS):
            declared = inputs[place]
            # Tools that shrink a model strip its names, or make them all alike. The backend names these the same way.
            name = declared.name if declared.name and namesakes[declared.name] == 1 else f"tensor_{place}"
            default = tuple(1 if size < 0 else size for size in tensors[place].numbers(TensorField.SHAPE))
            names = [port.text(PortField.NAME) for port in ports if port.number(PortField.TENSOR, "I") == place]
            aliases = tuple(alias for alias in names if alias != name)
            specs.append(InputSpec(name, declared.dtype or "unknown", declared.shape, default, aliases))
        return specs

    def body(self, number: int, depth: int = 0) -> Body:
        check_nesting(depth)
        if number not in self._bodies:
            self._bodies[number] = self._read_body(number, depth)
        return self._bodies[number]

    def _read_body(self, number: int, depth: int) -> Body:
        subgraph = _item(self._subgraphs, number, "subgraph")
        tensors = subgraph.tables(SubgraphField.TENSORS)
        keys: list[Key] = [(number, place) for place in range(len(tensors))]
        inputs, outputs = (
            [_item(keys, place, "tensor") for place in subgraph.numbers(slot)]
            for slot in (SubgraphField.INPUTS, SubgraphField.OUTPUTS)
        )
        nodes = [self._node(operator, keys, depth) for operator in subgraph.tables(SubgraphField.OPERATORS)]
        declared = dict(zip(keys, map(_declaration, tensors), strict=True))
        computed = {*inputs, *(key for node in nodes for key in node.outputs)}
        stored = {
            key: self._stored(tensor, declared[key])
            for key, tensor in zip(keys, tensors, strict=True)
            if key not in computed
        }
        return Body(inputs, outputs, nodes, stored, declared)

    def _stored(self, tensor: Table, declared: Declaration) -> Known:
        """A weight, or with no data, state that is kept between runs."""
        buffer, content = _item(self._buffers, tensor.number(TensorField.BUFFER, "I"), "buffer"), tensor.content
        where = buffer.blob(BufferField.DATA)
        # A file over 2 GB keeps its weights after the flatbuffer. An offset of 1 is a placeholder.
        if (offset := buffer.number(BufferField.OFFSET, "Q")) > 1:
            where = span(content, offset, buffer.number(BufferField.SIZE, "Q"))
        dtype, shape = declared.dtype or "unknown", tuple(map(abs, tensor.numbers(TensorField.SHAPE)))
        size_bytes, data = where.stop - where.start, None
        if dtype in NUMPY_DTYPES and is_small(shape) and size_bytes == prod(shape) * np.dtype(dtype).itemsize:
            data = None if TensorField.SPARSITY in tensor else np.frombuffer(content[where], dtype).reshape(shape)
        constant = bool(size_bytes or not prod(shape) or tensor.number(TensorField.EXTERNAL_BUFFER, "I"))
        return Known(declared.name, dtype, shape, data, constant, size_bytes if dtype == "string" else None)

    def _node(self, operator: Table, keys: Sequence[Key], depth: int) -> Node:
        op_type = _item(self._op_types, operator.number(OperatorField.CODE, "I"), "operator code")
        inputs, outputs = (
            [None if place == -1 else _item(keys, place, "tensor") for place in operator.numbers(slot)]
            for slot in (OperatorField.INPUTS, OperatorField.OUTPUTS)
        )
        attributes, flow = _attributes(op_type, operator), None
        if op_type in ("IF", "WHILE"):
            bodies = [self.body(attributes.get(name, 0), depth + 1) for name in ("first_body", "second_body")]
            flow = Flow("branch" if op_type == "IF" else "loop", bodies)
        elif op_type == "STABLEHLO_COMPOSITE":
            flow = Flow("call", [self.body(attributes.get("first_body", 0), depth + 1)])
        elif op_type in ("STABLEHLO_WHILE", "STABLEHLO_CASE"):
            flow = Flow("other", [])
        rule = BASIC_LSTM if attributes.get("basic_kernel") else RULES.get(op_type, OPAQUE)
        return Node("", op_type, inputs, outputs, rule, attributes, flow)
