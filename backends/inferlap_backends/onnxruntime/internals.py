"""Registers an operator of our own, which the Python API cannot. Only this module uses the runtime's private parts.

The wheel holds the same build twice, as the Python module and as a library with the C API (`onnxruntime_c_api.h`). The
library adds the operator to the C object inside the module's `SessionOptions`.
"""

import ctypes
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_size_t, c_uint32, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

import onnxruntime as ort

from inferlap.backend import Unsupported

DOMAIN, OP_TYPE = "inferlap", "Marker"

_API_VERSION = 8
"""The C API only ever grows, so an old version serves every later runtime."""
_SET_THREADS, _CREATE_DOMAIN, _ADD_OPERATOR, _ADD_DOMAIN = 24, 26, 27, 28
"""Places in `OrtApi`."""
_ANY_TENSOR, _OPTIONAL = 0, 1

_Answer, _Action = CFUNCTYPE(c_size_t), CFUNCTYPE(None)
_NAME = ctypes.create_string_buffer(OP_TYPE.encode())
_kept: list[object] = []
"""A session calls its operators' functions until it is destroyed, which may be as late as the interpreter's exit."""


class _CustomOp(ctypes.Structure):
    _fields_ = (
        ("version", c_uint32),
        ("create_kernel", _Answer),
        ("name", _Answer),
        ("provider", _Answer),
        ("input_type", _Answer),
        ("input_count", _Answer),
        ("output_type", _Answer),
        ("output_count", _Answer),
        ("compute", _Action),
        ("destroy_kernel", _Action),
        ("input_kind", _Answer),
        ("output_kind", _Answer),
    )


@cache
def _api() -> Any:
    library = Path(ort.__file__).parent / "capi" / f"libonnxruntime.so.{ort.__version__}"
    if not library.exists():
        raise Unsupported("this build of onnxruntime has no library with the C API")
    get_base = ctypes.CDLL(str(library)).OrtGetApiBase
    get_base.restype = POINTER(CFUNCTYPE(POINTER(c_void_p), c_uint32))
    return get_base()[0](_API_VERSION)


def _call(place: int, *arguments: Any) -> None:
    if CFUNCTYPE(c_void_p, *map(type, arguments))(_api()[place])(*arguments):
        raise Unsupported("onnxruntime's C API refused the marker")


def _native(options: Any) -> c_void_p:
    """Returns the `OrtSessionOptions` inside the Python object, which pybind11 points to right after its header."""
    if type(type(options)).__name__ != "pybind11_type":
        raise Unsupported("this build of onnxruntime wraps its options in a way that inferlap does not know")
    native, threads = c_void_p.from_address(id(options) + object.__basicsize__), options.intra_op_num_threads
    _call(_SET_THREADS, native, ctypes.c_int(threads + 1))
    agrees, options.intra_op_num_threads = options.intra_op_num_threads == threads + 1, threads
    if not agrees:
        raise Unsupported("onnxruntime's library and its Python module lay out their options differently")
    return native


def add_marker(options: Any, compute: Callable[[], object] | int, state: int) -> None:
    """Lets sessions with these options run `OP_TYPE`, which may read a tensor, writes none, and calls `compute`.

    That is a Python function, or the address of a C function that takes `state`.
    """
    answers = {
        "create_kernel": state,
        "name": ctypes.addressof(_NAME),
        "provider": 0,
        "input_type": _ANY_TENSOR,
        "input_count": 1,
        "output_type": _ANY_TENSOR,
        "output_count": 0,
        "input_kind": _OPTIONAL,
        "output_kind": _OPTIONAL,
    }
    functions = {name: _Answer(answer.__index__) for name, answer in answers.items()}
    operator = _CustomOp(version=_API_VERSION, compute=_Action(compute), destroy_kernel=_Action(int), **functions)
    _kept.append(operator)
    domain = c_void_p()
    _call(_CREATE_DOMAIN, c_char_p(DOMAIN.encode()), ctypes.pointer(domain))
    _call(_ADD_OPERATOR, domain, ctypes.pointer(operator))
    _call(_ADD_DOMAIN, _native(options), domain)
