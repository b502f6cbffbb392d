"""The work and the size of an operation, from shapes alone. Every format's reader counts with these."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import prod

from inferlap.graph.inputs import Shape

# FLOPs per element. Any one function of an element, `exp` or a comparison alike, is 1.
SOFTMAX_FLOPS = 3
SCALE_SHIFT_FLOPS = 2
"""For batch normalisation at inference, and for quantisation and its inverse."""
NORMALISE_FLOPS = 7
"""For layer normalisation: the mean (1), the variance (3), then a division, a scale and a shift."""
RMS_NORMALISE_FLOPS = 4
INTERPOLATE_FLOPS = 7
"""For a weighted sum of four neighbours."""
ROTATE_FLOPS = 3
LSTM_FLOPS, GRU_FLOPS, RNN_FLOPS = 13, 11, 2
"""Per unit and step: the biases, the activations and the state's update."""

_BITS = {
    2: "int2 uint2",
    4: "int4 uint4 float4_e2m1fn",
    8: "bool int8 uint8 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu",
    16: "int16 uint16 float16 bfloat16",
    32: "int32 uint32 float32",
    64: "int64 uint64 float64 complex64",
    128: "complex128",
}
DTYPE_BITS = {dtype: bits for bits, dtypes in _BITS.items() for dtype in dtypes.split()}


def size_bytes(dtype: str, shape: Shape | None) -> int | None:
    """A tensor's size. None for an unknown shape, and for strings and other types without a fixed size."""
    return None if shape is None or dtype not in DTYPE_BITS else -(-prod(shape) * DTYPE_BITS[dtype] // 8)


def total(counts: Sequence[int | None]) -> int | None:
    """The sum of these counts, or None if one is unknown."""
    return None if None in counts else sum(filter(None, counts))


@dataclass(slots=True)
class Cost:
    """The work of an operation: its multiply-accumulates, and its floating-point operations with those included."""

    macs: int = 0
    flops: int = 0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.macs + other.macs, self.flops + other.flops)


def products(macs: int) -> Cost:
    return Cost(macs, 2 * macs)


def elementwise(shape: Shape, flops_each: int = 1) -> Cost:
    return Cost(0, prod(shape) * flops_each)


def convolution(output: Shape, kernel: Shape, out_channels: int) -> Cost:
    """A convolution of any rank, grouping and layout: each output element uses its channel's share of the kernel."""
    return products(prod(output) * (prod(kernel) // out_channels))


def transposed_convolution(source: Shape, kernel: Shape, in_channels: int) -> Cost:
    """A transposed convolution: each input element meets its channel's share of the kernel.

    The zeros between the input elements are no work.
    """
    return convolution(source, kernel, in_channels)


def matrix_product(output: Shape, inner: int) -> Cost:
    return products(prod(output) * inner)


def recurrent(steps: int, matrices: Iterable[Shape], units: int, flops_each: int) -> Cost:
    """A recurrent layer. `steps` is counted over the whole batch, and `units` over all directions."""
    return products(steps * sum(map(prod, matrices))) + elementwise((steps, units), flops_each)


def attention(queries: int, keys: int, heads: int, key_width: int, value_width: int) -> Cost:
    """Scaled dot-product attention, where a causal mask saves nothing.

    `queries` is counted over the whole batch, and the widths are one head's.
    """
    scores = (queries, heads, keys)
    return matrix_product(scores, key_width + value_width) + elementwise(scores, 1 + SOFTMAX_FLOPS)


def fourier(output: Shape, points: int) -> Cost:
    """The customary 5 n log2 n of a complex transform, for each transform of that many points."""
    return elementwise(output, 5 * (points - 1).bit_length())


def _labels(term: str, rank: int) -> list[str]:
    """A term's letters, with an ellipsis spelt out as numbers that count from the right, as broadcasting does."""
    before, dots, after = term.partition("...")
    hidden = rank - len(before) - len(after) if dots else 0
    return [*before, *map(str, range(hidden, 0, -1)), *after]


def einsum(equation: str, shapes: Sequence[Shape]) -> tuple[Shape, Cost]:
    """The result's shape, and the work of contracting the operands from left to right."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = [_labels(term, len(shape)) for term, shape in zip(left.split(","), shapes, strict=True)]
    sizes: dict[str, int] = {}
    for term, shape in zip(terms, shapes, strict=True):
        for label, size in zip(term, shape, strict=True):
            sizes[label] = size if sizes.get(label, 1) == 1 else sizes[label]
    if not arrow:
        right = "..." + "".join(sorted(label for label in sizes if label.isalpha() and left.count(label) == 1))
    result = _labels(right, len(right.replace("...", "")) + sum(label.isdigit() for label in sizes))

    held = set(terms[0])
    cost = elementwise(shapes[0]) if len(terms) == 1 and held != set(result) else Cost()
    for place, term in enumerate(terms[1:], 1):
        kept = (held | set(term)) & set(result).union(*terms[place + 1 :])
        summed = (held & set(term)) - kept
        count = prod(sizes[label] for label in kept | summed)
        outer = held - set(term) and set(term) - held
        cost += products(count) if summed or outer else elementwise((count,))
        held = kept
    return tuple(sizes[label] for label in result), cost
