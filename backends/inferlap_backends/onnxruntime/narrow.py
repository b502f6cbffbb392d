"""Binds and reads tensors of the types that numpy lacks, such as bfloat16 and int4, which the runtime's API refuses.

numpy gets them from ml_dtypes, with a byte or two for each element. The runtime packs the smallest ones into bytes.
"""

import ctypes
import weakref
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inferlap.graph.formulas import DTYPE_BITS
from inferlap.graph.onnx.schema import DTYPES

NARROW_TYPES = {name.replace("_", ""): name for name in DTYPES[DTYPES.index("bfloat16") :]}
"""numpy's name for each such type, by the runtime's."""


def bind_narrow(binding: Any, name: str, array: NDArray[Any]) -> None:
    """Binds an input by the address of its values."""
    stored, bits = np.ascontiguousarray(array), DTYPE_BITS[array.dtype.name]
    if bits < 8:
        each_bits = np.unpackbits(stored.reshape(-1, 1).view(np.uint8), axis=1, count=bits, bitorder="little")
        stored = np.packbits(each_bits, bitorder="little")
    binding.bind_input(name, "cpu", 0, DTYPES.index(array.dtype.name), array.shape, stored.ctypes.data)
    weakref.finalize(binding, id, stored)  # This keeps the values alive for as long as the binding.


def read_output(value: Any) -> NDArray[Any]:
    """Returns a copy of an output. One of a narrow type is widened to float32, which holds all its values."""
    name, count = DTYPES[value.element_type()], prod(value.shape())
    if name not in NARROW_TYPES.values():
        return np.array(value.numpy())
    import ml_dtypes

    bits = DTYPE_BITS[name]
    stored = np.frombuffer(ctypes.string_at(value.data_ptr(), -(-count * bits // 8)), np.uint8)
    if bits < 8:
        each_bits = np.unpackbits(stored, count=count * bits, bitorder="little").reshape(count, bits)
        stored = np.packbits(each_bits, axis=1, bitorder="little")
    return stored.view(getattr(ml_dtypes, name)).astype(np.float32).reshape(value.shape())
