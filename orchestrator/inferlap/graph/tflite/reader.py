"""Reads a .tflite file into a graph. Weights stay on disk."""

import struct
from collections import Counter
from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from inferlap.errors import ModelError, nearest
from inferlap.graph.deduction.assembly import assemble
from inferlap.graph.deduction.nodes import (
    MAX_RANK,
    NUMPY_DTYPES,
    BodyFlow,
    DeclaredTensor,
    FileNode,
    FunctionBody,
    KnownTensor,
    TensorKey,
    check_nesting,
    is_small,
)
from inferlap.graph.deduction.rules import OPAQUE
from inferlap.graph.files import TFLITE_MAGIC, TFLITE_TITLE, Corrupt, mapped
from inferlap.graph.inputs import InputRequest, InputSpec, Quantisation
from inferlap.graph.model import Graph
from inferlap.graph.tflite.flatbuffer import FlatTable, span
from inferlap.graph.tflite.layers import BASIC_LSTM
from inferlap.graph.tflite.operators import RULES
from inferlap.graph.tflite.schema import (
    OPERATOR_TYPES,
    OPTIONS,
    TENSOR_TYPES,
    BufferSlot,
    CodeSlot,
    ModelSlot,
    OperatorSlot,
    PortSlot,
    QuantisationSlot,
    SignatureSlot,
    SubgraphSlot,
    TensorSlot,
)

Item = TypeVar("Item")


def read(path: Path, request: InputRequest) -> Graph:
    with mapped(path, TFLITE_TITLE) as content:
        if content[4:8] != TFLITE_MAGIC:
            raise Corrupt("its header lacks the mark TFL3")
        file = _TFLiteReader(FlatTable(content))
        signature = file.signature(request, path)
        number = signature.number(SignatureSlot.SUBGRAPH, "I") if signature else 0
        return assemble(file.body(number), file.specs(number, signature), request)


def _item(items: Sequence[Item], place: int, what: str) -> Item:
    if not 0 <= place < len(items):
        raise Corrupt(f"it refers to {what} {place}, but has {len(items)}")
    return items[place]


def _operands(keys: Sequence[TensorKey], places: Sequence[int]) -> list[TensorKey | None]:
    return [None if place == -1 else _item(keys, place, "tensor") for place in places]


def _op_type(code: FlatTable) -> str:
    number = max(code.number(CodeSlot.OLD_BUILTIN, "b"), code.number(CodeSlot.BUILTIN, "i"))
    name = OPERATOR_TYPES[number] if 0 <= number < len(OPERATOR_TYPES) else f"BUILTIN_{number}"
    return code.text(CodeSlot.CUSTOM) if name == "CUSTOM" else name


def _declaration(tensor: FlatTable, is_input: bool = False) -> DeclaredTensor:
    number = tensor.number(TensorSlot.TYPE, "B")
    dtype = TENSOR_TYPES[number] if number < len(TENSOR_TYPES) else "unknown"
    stored = tensor.numbers(TensorSlot.SHAPE, limit=MAX_RANK)
    dims = tensor.numbers(TensorSlot.SHAPE_SIGNATURE, limit=MAX_RANK) or stored
    if (stored and min(stored) < -1) or len(dims) != len(stored):
        raise Corrupt(f"the tensor {tensor.text(TensorSlot.NAME)} has the shape {list(stored)}")
    # Older converters write a scalar and an unknown rank alike.
    ranked = dims or is_input or tensor.number(TensorSlot.HAS_RANK, "B")
    shape = tuple([None if dim < 0 else dim for dim in dims]) if ranked else None
    return DeclaredTensor(tensor.text(TensorSlot.NAME), dtype, shape)


def _quantisation(tensor: FlatTable) -> Quantisation | None:
    """The tensor's, if one scale holds for all of it."""
    table = tensor.table(TensorSlot.QUANTISATION)
    if table is None or len(scales := table.content[table.blob(QuantisationSlot.SCALES, 4)]) != 4:
        return None
    return Quantisation(struct.unpack("<f", scales)[0], *table.numbers(QuantisationSlot.ZERO_POINTS, "q")[:1])


def _detection_limits(packed: bytes) -> dict[str, int]:
    from flatbuffers import flexbuffers

    try:
        options = flexbuffers.GetRoot(packed).AsMap
        return {name: options[name].AsInt for name in ("max_detections", "max_classes_per_detection")}
    except (ValueError, LookupError, TypeError, ArithmeticError, struct.error):
        return {}  # The shapes stay unknown, and the runtime reports the damage.


def _attributes(op_type: str, operator: FlatTable) -> dict[str, Any]:
    if op_type == "TFLite_Detection_PostProcess":
        return _detection_limits(operator.content[operator.blob(OperatorSlot.CUSTOM_OPTIONS)])
    if op_type == "Convolution2DTransposeBias":
        # MediaPipe stores TensorFlow Lite's C struct, in which VALID is 2.
        packed = operator.content[operator.blob(OperatorSlot.CUSTOM_OPTIONS)][:12].ljust(12, b"\0")
        padding, stride_w, stride_h = struct.unpack("<3i", packed)
        return {"valid": padding == 2, "stride_w": stride_w, "stride_h": stride_h}
    options = operator.table(OperatorSlot.OPTIONS) or operator.table(OperatorSlot.OPTIONS_2)
    attributes: dict[str, Any] = {}
    for slot, field in enumerate(OPTIONS.get(op_type, ())):
        name, _, code = field.partition(":")
        if code and options and slot in options:
            attributes[name] = options.numbers(slot, code[1]) if code[0] == "[" else options.number(slot, code)
    return attributes


class _TFLiteReader:
    """Turns a model's subgraphs into bodies of nodes, each node with its rule."""

    def __init__(self, model: FlatTable) -> None:
        self._model = model
        self._op_types = [_op_type(code) for code in model.tables(ModelSlot.OPERATOR_CODES)]
        self._subgraphs = model.tables(ModelSlot.SUBGRAPHS)
        self._buffers = model.tables(ModelSlot.BUFFERS)
        self._tensors: dict[int, Sequence[FlatTable]] = {}
        self._bodies: dict[int, FunctionBody] = {}

    def signature(self, request: InputRequest, path: Path) -> FlatTable | None:
        """The requested signature; without one, that of the first subgraph, which is what the runtime runs."""
        signatures = {each.text(SignatureSlot.KEY): each for each in self._model.tables(ModelSlot.SIGNATURES)}
        if (key := request.signature_among(signatures)) is None:
            return next((each for each in signatures.values() if not each.number(SignatureSlot.SUBGRAPH, "I")), None)
        if key not in signatures:
            raise ModelError(f"{path.name} has no signature {key}. {nearest(key, signatures)}")
        return signatures[key]

    def specs(self, number: int, signature: FlatTable | None) -> list[InputSpec]:
        """The inputs of a subgraph whose `body` has been read."""
        subgraph, tensors = self._subgraphs[number], self._tensors[number]
        ports = signature.tables(SignatureSlot.INPUTS) if signature else ()
        inputs = {place: _declaration(tensors[place], is_input=True) for place in subgraph.numbers(SubgraphSlot.INPUTS)}
        namesakes, specs = Counter(each.name for each in inputs.values()), []
        for place in subgraph.numbers(SubgraphSlot.INPUTS):
            declared = inputs[place]
            # Tools that shrink a model strip its names, or make them all alike. The backend names these the same way.
            name = declared.name if declared.name and namesakes[declared.name] == 1 else f"tensor_{place}"
            default = tuple(1 if size < 0 else size for size in tensors[place].numbers(TensorSlot.SHAPE))
            names = [port.text(PortSlot.NAME) for port in ports if port.number(PortSlot.TENSOR, "I") == place]
            aliases = tuple(alias for alias in names if alias != name)
            specs.append(InputSpec(name, declared.dtype or "unknown", declared.shape, default, aliases))
        return specs

    def body(self, number: int, depth: int = 0) -> FunctionBody:
        check_nesting(depth)
        if number not in self._bodies:
            self._bodies[number] = self._read_body(number, depth)
        return self._bodies[number]

    def _read_body(self, number: int, depth: int) -> FunctionBody:
        subgraph = _item(self._subgraphs, number, "subgraph")
        tensors = self._tensors[number] = subgraph.tables(SubgraphSlot.TENSORS)
        keys: list[TensorKey] = [(number, place) for place in range(len(tensors))]
        inputs, outputs = (
            [_item(keys, place, "tensor") for place in subgraph.numbers(slot)]
            for slot in (SubgraphSlot.INPUTS, SubgraphSlot.OUTPUTS)
        )
        nodes = [self._node(operator, keys, depth) for operator in subgraph.tables(SubgraphSlot.OPERATORS)]
        declared = dict(zip(keys, map(_declaration, tensors), strict=True))
        for place in (*subgraph.numbers(SubgraphSlot.INPUTS), *subgraph.numbers(SubgraphSlot.OUTPUTS)):
            declared[keys[place]].quantisation = _quantisation(tensors[place])
        computed = {*inputs, *(key for node in nodes for key in node.outputs)}
        stored = {
            key: self._stored(tensor, declared[key])
            for key, tensor in zip(keys, tensors, strict=True)
            if key not in computed
        }
        return FunctionBody(inputs, outputs, nodes, stored, declared)

    def _stored(self, tensor: FlatTable, declared: DeclaredTensor) -> KnownTensor:
        """A tensor that no node writes: a weight or, if it has no data, state that is kept between runs."""
        buffer, content = _item(self._buffers, tensor.number(TensorSlot.BUFFER, "I"), "buffer"), tensor.content
        where = buffer.blob(BufferSlot.DATA)
        # A file over 2 GB keeps its weights after the flatbuffer. An offset of 1 is a placeholder.
        if (offset := buffer.number(BufferSlot.OFFSET, "Q")) > 1:
            where = span(content, offset, buffer.number(BufferSlot.SIZE, "Q"))
        dtype, shape = declared.dtype or "unknown", tuple(map(abs, tensor.numbers(TensorSlot.SHAPE)))
        size_bytes, data = where.stop - where.start, None
        if dtype in NUMPY_DTYPES and is_small(shape) and size_bytes == prod(shape) * np.dtype(dtype).itemsize:
            data = None if TensorSlot.SPARSITY in tensor else np.frombuffer(content[where], dtype).reshape(shape)
        constant = bool(size_bytes or not prod(shape) or tensor.number(TensorSlot.EXTERNAL_BUFFER, "I"))
        text_bytes = size_bytes if dtype == "string" else None
        # Tensors may share a buffer, as tied weights do.
        return KnownTensor(declared.name, dtype, shape, data, constant, text_bytes, storage=size_bytes and where.start)

    def _node(self, operator: FlatTable, keys: Sequence[TensorKey], depth: int) -> FileNode:
        op_type = _item(self._op_types, operator.number(OperatorSlot.CODE, "I"), "operator code")
        inputs = _operands(keys, operator.numbers(OperatorSlot.INPUTS))
        outputs = _operands(keys, operator.numbers(OperatorSlot.OUTPUTS))
        attributes, flow = _attributes(op_type, operator), None
        if op_type in ("IF", "WHILE"):
            bodies = [self.body(attributes.get(name, 0), depth + 1) for name in ("first_body", "second_body")]
            flow = BodyFlow("branch" if op_type == "IF" else "loop", bodies)
        elif op_type == "STABLEHLO_COMPOSITE":
            flow = BodyFlow("call", [self.body(attributes.get("first_body", 0), depth + 1)])
        elif op_type in ("STABLEHLO_WHILE", "STABLEHLO_CASE"):
            flow = BodyFlow("other", [])
        rule = BASIC_LSTM if attributes.get("basic_kernel") else RULES.get(op_type, OPAQUE)
        return FileNode("", op_type, inputs, outputs, rule, attributes, flow)
