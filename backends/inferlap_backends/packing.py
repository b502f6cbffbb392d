"""Converts between numpy's arrays and the runtimes' memory, where types of under 8 bits share their bytes.

numpy gets such types, and bfloat16, from ml_dtypes, with at least a byte for each element.
"""

from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inferlap.graph import Shape
from inferlap.graph.formulas import DTYPE_BITS


def packed(array: NDArray[Any]) -> NDArray[Any]:
    """Returns the array as a runtime stores it, with the first element in a byte's lowest bits."""
    stored, bits = np.ascontiguousarray(array), DTYPE_BITS[array.dtype.name]
    if bits >= 8:
        return stored
    each_bits = np.unpackbits(stored.reshape(-1, 1).view(np.uint8), axis=1, count=bits, bitorder="little")
    return np.packbits(each_bits, bitorder="little")


def unpacked(content: bytes, dtype: str, shape: Shape) -> NDArray[Any]:
    """Returns the array of one of ml_dtypes' types that a runtime stores as these bytes."""
    import ml_dtypes

    stored, bits, count = np.frombuffer(content, np.uint8), DTYPE_BITS[dtype], prod(shape)
    if bits < 8:
        each_bits = np.unpackbits(stored, count=count * bits, bitorder="little").reshape(count, bits)
        stored = np.packbits(each_bits, axis=1, bitorder="little")
    return np.asarray(stored.view(getattr(ml_dtypes, dtype))).reshape(shape)
