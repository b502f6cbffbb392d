"""Turns a function's results into arrays under the model's names."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import tvm_ffi
from numpy.typing import NDArray

from inferlap.backend import Setup
from inferlap_backends.common import requested_outputs


def results(value: Any) -> Iterator[NDArray[Any]]:
    """Yields the arrays in what a function returned, in order. A cache object holds none that can be read."""
    if isinstance(value, tvm_ffi.Tensor):
        yield value.numpy()
    elif isinstance(value, tvm_ffi.Shape):
        yield np.array(value, np.int64)
    elif isinstance(value, Sequence) and not isinstance(value, str):
        for each in value:
            yield from results(each)


def requested(setup: Setup, names: Sequence[str], arrays: Iterable[NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """Returns the outputs that the case names, or all of them. The whole model is computed either way."""
    named = dict(zip(names, arrays, strict=True))
    return {name: named[name] for name in requested_outputs(setup, named)} or named
