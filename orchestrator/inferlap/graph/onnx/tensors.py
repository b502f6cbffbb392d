"""Decodes ONNX's stored tensors, declared types and attributes."""

from contextlib import suppress
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from inferlap.graph.deduction.nodes import MAX_RANK, NUMPY_DTYPES, DeclaredTensor, KnownTensor, Values, is_small
from inferlap.graph.files import Corrupt
from inferlap.graph.onnx.files import external_data, leaves_folder
from inferlap.graph.onnx.schema import DTYPES, AttributeField, PairField, SparseField, TensorField, TypeField
from inferlap.graph.onnx.wire import Message

_FLOAT, _INT, _FLOATS, _INTS = 1, 2, 6, 7
"""Members of the enumeration `AttributeProto.AttributeType`."""


def dtype_name(number: int) -> str:
    return DTYPES[number] if 0 <= number < len(DTYPES) else "unknown"


def declaration(value_info: Message) -> DeclaredTensor:
    kind = value_info.message(PairField.VALUE)
    if TypeField.OPTIONAL in kind:
        kind = kind.message(TypeField.OPTIONAL).message(TypeField.ELEMENT)
    tensor = kind.message(TypeField.TENSOR)
    dtype = dtype_name(tensor.integer(TypeField.ELEMENT)) if TypeField.ELEMENT in tensor else None
    dims = tuple(map(_dimension, tensor.message(TypeField.SHAPE).messages(TypeField.DIMS)))
    return DeclaredTensor(value_info.text(PairField.KEY), dtype, dims if TypeField.SHAPE in tensor else None)


def _dimension(dim: Message) -> int | str | None:
    size = dim.integer(TypeField.DIM_SIZE)
    # Some exporters write -1 for a free dimension.
    return size if TypeField.DIM_SIZE in dim and size >= 0 else dim.text(TypeField.DIM_NAME) or None


def _shape(message: Message, number: int, name: str) -> tuple[int, ...]:
    shape = tuple(message.integers(number))
    if len(shape) > MAX_RANK or min(shape, default=0) < 0:
        raise Corrupt(f"the tensor {name} has an impossible shape")
    return shape


def stored(tensor: Message, folder: Path) -> KnownTensor:
    """A weight, with its values if it is small. `folder` is where external data lies."""
    name, dtype = tensor.text(TensorField.NAME), dtype_name(tensor.integer(TensorField.TYPE))
    shape, data = _shape(tensor, TensorField.DIMS, name), None
    if dtype in NUMPY_DTYPES and is_small(shape):
        # Values that cannot be had only leave some shapes unknown. The runtime reports them.
        with suppress(ValueError, OverflowError, OSError):
            data = _values(tensor, np.dtype(dtype), prod(shape), folder).reshape(shape)
    text_bytes = len(tensor.raw(TensorField.STRINGS)) if dtype == "string" else None
    return KnownTensor(name, dtype, shape, data, constant=True, stored_bytes=text_bytes)


def sparse(tensor: Message) -> KnownTensor:
    """A sparse weight, described as if it were dense."""
    values = tensor.message(SparseField.VALUES)
    name = values.text(TensorField.NAME)
    return KnownTensor(
        name, dtype_name(values.integer(TensorField.TYPE)), _shape(tensor, SparseField.DIMS, name), constant=True
    )


def _values(tensor: Message, dtype: np.dtype[Any], count: int, folder: Path) -> Values:
    external = external_data(tensor) if TensorField.EXTERNAL in tensor else {}
    if "location" in external and not leaves_folder(external["location"]):
        return np.fromfile(folder / external["location"], dtype, count, offset=int(external.get("offset", 0)))
    for field in (TensorField.RAW, TensorField.FLOATS, TensorField.DOUBLES):
        if field in tensor:
            return np.frombuffer(tensor.raw(field), dtype)
    fields = TensorField.INT32S, TensorField.INT64S, TensorField.UINT64S
    numbers = np.array([number for field in fields for number in tensor.integers(field)], np.int64)
    return numbers.astype(np.uint16).view(dtype) if dtype == np.float16 else numbers.astype(dtype)


def attribute_value(attribute: Message, folder: Path) -> Any:
    """An attribute's value. None for a graph, and for the kinds that no rule reads."""
    kind = attribute.integer(AttributeField.TYPE)
    if AttributeField.TENSOR in attribute:
        return stored(attribute.message(AttributeField.TENSOR), folder)
    if AttributeField.SPARSE in attribute:
        return sparse(attribute.message(AttributeField.SPARSE))
    # A zero or an empty list need not be written, and then only the kind tells what it is.
    if AttributeField.INTS in attribute or kind == _INTS:
        return attribute.integers(AttributeField.INTS)
    if AttributeField.FLOATS in attribute or kind == _FLOATS:
        return _floats(attribute.raw(AttributeField.FLOATS))
    if AttributeField.INT in attribute or kind == _INT:
        return attribute.integer(AttributeField.INT)
    if AttributeField.FLOAT in attribute or kind == _FLOAT:
        return (_floats(attribute.raw(AttributeField.FLOAT)) or [0.0])[-1]
    return attribute.text(AttributeField.TEXT) if AttributeField.TEXT in attribute else None


def _floats(packed: bytes) -> list[float]:
    return list(np.frombuffer(packed, np.float32, len(packed) // 4).tolist())
