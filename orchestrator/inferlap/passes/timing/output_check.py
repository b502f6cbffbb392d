"""The output check: a case that is fast but wrong must not win. It compares real values, whatever their encoding."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inferlap.examples import matching
from inferlap.graph import Graph, InputSpec, Quantisation
from inferlap.target.trial import inputs, reals
from inferlap.target.trial.outputs import ArraySample, FirstOutputs

FLOAT_TOLERANCE = 1e-3
"""Of an output's largest magnitude. Another order of summation moves float32 by far less."""
COARSE_TOLERANCE = 0.05
"""Where values pass through 8 or 16 bits: kernels round differently, and later layers amplify it."""
VARIANT_TOLERANCE = 0.3
"""For a quantised variant, the error's norm over the output's. Quantising moves single values much further than 5%."""
_NEAR_ZERO = 1e-6


@dataclass(frozen=True)
class _Output:
    sample: ArraySample
    quantisation: Quantisation | None

    @property
    def real(self) -> NDArray[Any]:
        return reals.dequantised(self.sample.values, self.quantisation)

    @property
    def slack(self) -> float:
        """The error that a narrow integer may have whatever its values are, as a real value."""
        dtype = self.sample.values.dtype
        steps = COARSE_TOLERANCE * 256**dtype.itemsize if dtype.kind in "iu" and dtype.itemsize <= 2 else 0
        return float(steps * (self.quantisation.scale if self.quantisation else 1))


@dataclass(frozen=True)
class FirstInference:
    """A case's first outputs, with the graph that tells what they stand for."""

    first: FirstOutputs
    graph: Graph | None = None

    def spec(self, name: str) -> InputSpec:
        """The graph's word on an input. Without one, the trial knew only its type and its shape."""
        specs, fed = self.graph.input_specs if self.graph else (), self.first.inputs[name]
        return next((each for each in specs if each.name == name), InputSpec(name, str(fed.values.dtype), fed.shape))

    def outputs(self) -> dict[str, _Output]:
        names = list(self.first.outputs)
        quantisations = self.graph.quantisations_of(names) if self.graph else [None] * len(names)
        return dict(zip(names, map(_Output, self.first.outputs.values(), quantisations), strict=True))


@dataclass(frozen=True)
class Difference:
    largest: float | None
    """None where it is no number: the sizes differ, or only one side is finite."""
    matches: bool


_UNLIKE = Difference(None, False)


def why_incomparable(baseline: FirstInference, other: FirstInference) -> str | None:
    """Why the two cases' outputs need not agree, or None if they got the same real values."""
    ours, theirs = list(baseline.first.inputs), list(other.first.inputs)
    if not baseline.first.outputs or not other.first.outputs:
        return "the backend gives no outputs"
    if baseline.first.context_tokens != other.first.context_tokens:
        return "their caches hold different numbers of tokens"
    if len(ours) != len(theirs):
        return "the models differ in their number of inputs"
    for name, their_name in zip(ours, ours if set(ours) == set(theirs) else theirs, strict=True):
        pair = baseline.spec(name), baseline.first.inputs[name], other.spec(their_name), other.first.inputs[their_name]
        if why := _why_unlike(*pair):
            return why
    return None


def _why_unlike(spec: InputSpec, ours: ArraySample, their_spec: InputSpec, theirs: ArraySample) -> str | None:
    shapes = reals.real_shape(spec, ours.shape), reals.real_shape(their_spec, theirs.shape)
    if len(ours.shape) != len(theirs.shape):
        shapes = _squeezed(shapes[0]), _squeezed(shapes[1])
    if shapes[0] != shapes[1]:
        return f"their inputs differ in {'layout' if ours.shape == theirs.shape else 'shape'}"
    encodings = [(each.dtype, each.quantisation, reals.has_channels_first(each)) for each in (spec, their_spec)]
    if encodings[0] == encodings[1]:
        return None if ours.checksum == theirs.checksum else "their inputs differ in value"
    a, b = (
        reals.dequantised(reals.channels_last(each, sample.values), each.quantisation).ravel()
        for each, sample in ((spec, ours), (their_spec, theirs))
    )
    if a.dtype.kind == b.dtype.kind == "f":
        is_exact = ours.values.dtype == theirs.values.dtype and spec.quantisation == their_spec.quantisation
        same = np.allclose(a, b, 0, 0 if is_exact else inputs.MOST_ROUNDING * max(1, np.abs(a).max(initial=0)))
    else:
        same = a.tolist() == b.tolist()
    if not same and spec.quantisation != their_spec.quantisation:
        return "a quantised input did not get the other's values (`quality.reference=MODEL` compares such models)"
    return None if same else "their inputs differ in value"


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)


def difference(baseline: FirstInference, other: FirstInference, *, coarse: bool, variants: bool = False) -> Difference:
    """How far the outputs of two cases differ that got the same real values.

    `coarse` tells that one computes in less than float32. `variants` tells that the models are two files, so that a
    converter may have renamed, reordered and transposed the outputs.
    """
    ours, theirs = baseline.outputs(), other.outputs()
    expected, got = ({name: each.real for name, each in side.items()} for side in (ours, theirs))
    pairs = matching.pairs(expected, got, variants=variants)
    if not pairs or any(math.prod(ours[a].sample.shape) != math.prod(theirs[b].sample.shape) for a, b, _ in pairs):
        return _UNLIKE
    found = [
        _one(
            expected[each.name].ravel(),
            each.lined_up(got),
            max(ours[each.name].slack, theirs[each.partner].slack),
            coarse,
            variants,
        )
        for each in pairs
    ]
    numbers = [each.largest for each in found if each.largest is not None]
    return Difference(max(numbers) if len(numbers) == len(found) else None, all(each.matches for each in found))


def _one(expected: NDArray[Any], got: NDArray[Any], slack: float, coarse: bool, variants: bool) -> Difference:
    if expected.dtype.kind in "OSU" or got.dtype.kind in "OSU":
        return Difference(0.0, True) if expected.tolist() == got.tolist() else _UNLIKE
    a, b = expected.astype(np.complex128), got.astype(np.complex128)
    finite = np.isfinite(a)
    if not np.isfinite(b[finite]).all() or not np.array_equal(a[~finite], b[~finite], equal_nan=True):
        return _UNLIKE
    signal, error = np.abs(a[finite]), np.abs(a[finite] - b[finite])
    largest = float(error.max(initial=0))
    if expected.dtype.kind in "iub":
        return Difference(largest, largest <= slack)
    coarse = coarse or min(expected.itemsize, got.itemsize) < 4
    allowed = (COARSE_TOLERANCE if coarse else FLOAT_TOLERANCE) * float(signal.max(initial=0)) + _NEAR_ZERO
    is_alike = coarse and variants and bool(np.linalg.norm(error) <= VARIANT_TOLERANCE * np.linalg.norm(signal))
    return Difference(largest, largest <= max(allowed, slack) or is_alike)
