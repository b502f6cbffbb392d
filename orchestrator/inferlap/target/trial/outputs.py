"""The output check: a case that is fast but wrong must not win."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MOST_VALUES = 250_000
"""How many evenly spaced values of each output are kept, so that the check does not show in the peak memory."""

FLOAT_TOLERANCE = 1e-3
"""Of an output's largest magnitude. Another order of summation moves float32 by far less."""
COARSE_TOLERANCE = 0.05
"""Where values pass through 8 or 16 bits: kernels round differently, and later layers amplify it."""
_NEAR_ZERO = 1e-6


@dataclass(frozen=True)
class FirstOutputs:
    """The outputs of a model's first inference, as far as the check needs them."""

    inputs_digest: int
    outputs: Mapping[str, tuple[int, NDArray[Any]]]
    """Each one's size, and its values or a sample of them."""

    @classmethod
    def of(cls, inputs_digest: int, outputs: Mapping[str, NDArray[Any]]) -> "FirstOutputs":
        flat = {name: np.asarray(array).ravel() for name, array in outputs.items()}
        step = {name: max(1, math.ceil(array.size / _MOST_VALUES)) for name, array in flat.items()}
        return cls(inputs_digest, {name: (array.size, array[:: step[name]].copy()) for name, array in flat.items()})


@dataclass(frozen=True)
class Difference:
    largest: float | None
    """None where it is no number: the sizes differ, or only one side is finite."""
    matches: bool


def difference(baseline: FirstOutputs, other: FirstOutputs, *, coarse: bool) -> Difference | None:
    """How far two cases' outputs differ, or None if they cannot be compared.

    `coarse` tells that the model computes in less than float32.
    """
    if baseline.inputs_digest != other.inputs_digest or not baseline.outputs or not other.outputs:
        return None
    if shared := [name for name in baseline.outputs if name in other.outputs]:
        pairs = [(baseline.outputs[name], other.outputs[name]) for name in shared]
    elif len(baseline.outputs) == len(other.outputs):
        pairs = list(zip(baseline.outputs.values(), other.outputs.values(), strict=True))
    else:
        return Difference(None, False)
    found = [_one(a, b, coarse) if size == their else Difference(None, False) for (size, a), (their, b) in pairs]
    numbers = [each.largest for each in found if each.largest is not None]
    return Difference(max(numbers) if len(numbers) == len(found) else None, all(each.matches for each in found))


def _one(expected: NDArray[Any], got: NDArray[Any], coarse: bool) -> Difference:
    if expected.dtype.kind in "OSU" or got.dtype.kind in "OSU":
        return Difference(0.0, True) if expected.tolist() == got.tolist() else Difference(None, False)
    a, b = expected.astype(np.complex128), got.astype(np.complex128)
    finite = np.isfinite(a)
    if not np.isfinite(b[finite]).all() or not np.array_equal(a[~finite], b[~finite], equal_nan=True):
        return Difference(None, False)
    largest = float(np.abs(a[finite] - b[finite]).max(initial=0))
    if expected.dtype.kind in "iub":
        quantised = expected.dtype.kind != "b" and expected.itemsize <= 2
        return Difference(largest, largest <= (COARSE_TOLERANCE * 256**expected.itemsize if quantised else 0))
    tolerance = COARSE_TOLERANCE if coarse or min(expected.itemsize, got.itemsize) < 4 else FLOAT_TOLERANCE
    return Difference(largest, largest <= tolerance * float(np.abs(a[finite]).max(initial=0)) + _NEAR_ZERO)
