"""Operator definitions and shape inference from TensorFlow's C API, which loads far sooner than its Python package.

The API is TensorFlow's stable one. That the wheel holds it under this file name is not promised, and is tested.
"""

import ctypes
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from inferlap.backend import ModelError, Unsupported
from inferlap_backends.common import stderr_to
from inferlap_backends.tensorflow.graphdef import protos
from inferlap_backends.tensorflow.installing import INSTALL_HINT

_NODE_DEFINITION = re.compile(r"'\{\{node (\S+)\}\} = .*?' (?=with input)", re.DOTALL)


@dataclass(frozen=True)
class TensorType:
    """A tensor's element type, by its number in TensorFlow's `DataType`, and as much of its shape as is known."""

    dtype: int
    shape: tuple[int | None, ...] | None


class GraphRejected(ModelError):
    """TensorFlow cannot build a graph. The message is its own explanation."""


class _TFOutput(ctypes.Structure):
    _fields_ = (("operation", c_void_p), ("index", c_int))


class _TFBuffer(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("length", c_size_t), ("deallocator", c_void_p))


_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "TF_NewStatus": (c_void_p,),
    "TF_DeleteStatus": (None, c_void_p),
    "TF_GetCode": (c_int, c_void_p),
    "TF_Message": (c_char_p, c_void_p),
    "TF_NewBuffer": (c_void_p,),
    "TF_DeleteBuffer": (None, c_void_p),
    "TF_NewGraph": (c_void_p,),
    "TF_DeleteGraph": (None, c_void_p),
    "TF_NewImportGraphDefOptions": (c_void_p,),
    "TF_DeleteImportGraphDefOptions": (None, c_void_p),
    "TF_GraphImportGraphDef": (None, c_void_p, POINTER(_TFBuffer), c_void_p, c_void_p),
    "TF_GraphGetOpDef": (None, c_void_p, c_char_p, c_void_p, c_void_p),
    "TF_GraphOperationByName": (c_void_p, c_void_p, c_char_p),
    "TF_OperationNumOutputs": (c_int, c_void_p),
    "TF_OperationOutputType": (c_int, _TFOutput),
    "TF_GraphGetTensorNumDims": (c_int, c_void_p, _TFOutput, c_void_p),
    "TF_GraphGetTensorShape": (None, c_void_p, _TFOutput, POINTER(c_int64), c_int, c_void_p),
}


@cache
def _library() -> ctypes.CDLL:
    package = find_spec("tensorflow")
    found = sorted(Path(package.origin).parent.glob("libtensorflow_cc.*")) if package and package.origin else []
    if not found:
        raise Unsupported(f"Reading a TensorFlow graph needs the package tensorflow. {INSTALL_HINT}")
    # ctypes would bind all of its functions at once, which takes half as long again.
    dlopen = ctypes.CFUNCTYPE(c_void_p, c_char_p, c_int)(("dlopen", ctypes.CDLL(None)))
    # The library greets as it loads, before any log level applies.
    with Path(os.devnull).open("wb") as null, stderr_to(null):
        library = ctypes.CDLL(str(found[0]), handle=dlopen(os.fsencode(found[0]), os.RTLD_LAZY))
    for name, (result, *arguments) in _PROTOTYPES.items():
        getattr(library, name).restype, getattr(library, name).argtypes = result, arguments
    return library


@contextmanager
def _new(kind: str) -> Iterator[int]:
    handle = getattr(_library(), f"TF_New{kind}")()
    try:
        yield handle
    finally:
        getattr(_library(), f"TF_Delete{kind}")(handle)


@cache
def op_def(op: str) -> protos.Proto:
    """TensorFlow's definition of an operator. Raises `ModelError` if it has none."""
    with _new("Graph") as graph, _new("Status") as status, _new("Buffer") as buffer:
        _library().TF_GraphGetOpDef(graph, op.encode(), buffer, status)
        if _library().TF_GetCode(status):
            raise ModelError(
                f"This TensorFlow has no operator {op}. It is a custom operator, or one from another version: "
                "export the model without it, or name `outputs` that come before it."
            )
        filled = _TFBuffer.from_address(buffer)
        return protos.OpDef.FromString(ctypes.string_at(filled.data, filled.length))


def infer(graph_def: protos.Proto) -> dict[str, list[TensorType]]:
    """The type and shape of each node's outputs."""
    library, data = _library(), graph_def.SerializeToString()
    buffer = _TFBuffer(ctypes.cast(data, c_void_p), len(data))
    with _new("Graph") as graph, _new("Status") as status, _new("ImportGraphDefOptions") as options:
        library.TF_GraphImportGraphDef(graph, buffer, options, status)
        if library.TF_GetCode(status):
            message = library.TF_Message(status).decode(errors="replace")
            raise GraphRejected(_NODE_DEFINITION.sub(r"\1 ", message))
        operations = {node.name: library.TF_GraphOperationByName(graph, node.name.encode()) for node in graph_def.node}
        return {
            name: [_inferred(graph, _TFOutput(found, i), status) for i in range(library.TF_OperationNumOutputs(found))]
            for name, found in operations.items()
        }


def _inferred(graph: int, output: _TFOutput, status: int) -> TensorType:
    library = _library()
    dtype, rank = library.TF_OperationOutputType(output), library.TF_GraphGetTensorNumDims(graph, output, status)
    if rank < 0:
        return TensorType(dtype, None)
    sizes = (c_int64 * rank)()
    library.TF_GraphGetTensorShape(graph, output, sizes, rank, status)
    return TensorType(dtype, tuple(size if size >= 0 else None for size in sizes))
