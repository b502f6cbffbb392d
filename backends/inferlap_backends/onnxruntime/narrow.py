"""Binds and reads tensors of the types that numpy lacks, such as bfloat16 and int4, which the runtime's API refuses."""

import ctypes
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inferlap.graph.formulas import size_bytes
from inferlap.graph.onnx.schema import DTYPES
from inferlap_backends.packing import packed, unpacked

NARROW_TYPES = {name.replace("_", ""): name for name in DTYPES[DTYPES.index("bfloat16") :]}
"""numpy's name for each such type, by the runtime's."""


def bind_narrow(binding: Any, name: str, array: NDArray[Any]) -> None:
    """Binds an input by the address of its values."""
    stored = packed(array)
    binding.bind_input(name, "cpu", 0, DTYPES.index(array.dtype.name), array.shape, stored.ctypes.data)
    weakref.finalize(binding, id, stored)  # This keeps the values alive for as long as the binding.


def read_output(value: Any) -> NDArray[Any]:
    """Returns a copy of an output. One of a narrow type is widened to float32, which holds all its values."""
    dtype, shape = DTYPES[value.element_type()], tuple(value.shape())
    if dtype not in NARROW_TYPES.values():
        return np.array(value.numpy())
    content = ctypes.string_at(value.data_ptr(), size_bytes(dtype, shape) or 0)
    return unpacked(content, dtype, shape).astype(np.float32)
