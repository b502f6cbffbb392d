"""The kinds of operator that all formats have. Each format's table says where a kind finds its arguments."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np

from inferlap.graph import formulas, uses
from inferlap.graph.formulas import Cost
from inferlap.graph.inputs import Shape, Use
from inferlap.graph.program import Call, Found, Origins, Rule, Unknown

Shapes = Callable[[Call], Found | list[Found]]


def words(text: str) -> list[str]:
    return text.split()


def table(families: Mapping[str, Rule]) -> dict[str, Rule]:
    """Each key lists the operators that share its rule."""
    return {op_type: rule for op_types, rule in families.items() for op_type in op_types.split()}


def free(_: Call) -> Cost:
    return Cost()


def per_output(flops_each: int = 1) -> Callable[[Call], Cost]:
    return lambda call: formulas.elementwise(call.output(), flops_each)


def per_input(flops_each: int = 1) -> Callable[[Call], Cost]:
    return lambda call: formulas.elementwise(call.shape(), flops_each)


def carried(*places: int) -> Callable[[Call], Origins]:
    """The outputs hold values of these inputs; by default, of all."""
    return lambda call: frozenset().union(*(call.input(place).origins for place in places or call.places))


def shifted(sign: int) -> Callable[[Call], Origins]:
    """For a sum or a difference with one constant, as models use to skip a table's reserved rows."""

    def origins(call: Call) -> Origins:
        varying, fixed = (1, 0) if sign > 0 and call.input(0).constant else (0, 1)
        if not call.input(fixed).constant or call.data(fixed).size != 1:
            raise Unknown
        step = sign * float(call.data(fixed).item())
        return frozenset((source, offset + step) for source, offset in call.input(varying).origins)

    return origins


def needs(place: int, use: Use) -> Callable[[Call], Mapping[int, Use]]:
    return lambda _: {place: use}


def indexes(call: Call, place: int, axes: Iterable[int]) -> Use:
    """The use of an index into these axes of the input at `place`."""
    with suppress(Unknown):
        return uses.index(min(call.shape(place)[axis] for axis in axes))
    return uses.index(1)


def reshapes(call: Call) -> Mapping[int, Use]:
    """The second input is a shape for the first: its own if the rank allows, else a flat one."""
    with suppress(Unknown):
        source, (rank,) = call.shape(), call.shape(1)
        return {1: uses.shape(list(source) if len(source) == rank else [*[1] * (rank - 1), prod(source)])}
    return {1: uses.shape(1)}


def slices(_: Call) -> Mapping[int, Use]:
    """The second and third inputs are a start, and an end or a size."""
    return {1: uses.shape(0), 2: uses.shape(1)}


def compares(call: Call) -> Mapping[int, Use]:
    """A lone number that is tested against a constant selects a branch, as a sample rate does."""
    fixed = 0 if call.input(0).constant else 1
    if prod(call.shape(1 - fixed)) != 1 or not call.input(fixed).constant:
        return {}
    return {1 - fixed: uses.choice(call.data(fixed).item())}


def moving(shapes: Shapes | None, **others: Any) -> Rule:
    """An operator that does no arithmetic. Unless `origins` is given, its outputs hold its first input's values."""
    return Rule(shapes, free, **{"origins": carried(0), **others})


def viewing(shapes: Shapes, **others: Any) -> Rule:
    """An operator whose output can share its input's memory."""
    return moving(shapes, access="none", **others)


def picking(shapes: Shapes, **others: Any) -> Rule:
    """An operator that copies a part of its input."""
    return moving(shapes, access="part", **others)


def multiplying(shapes: Shapes | None, cost: Callable[[Call], Cost], **others: Any) -> Rule:
    return Rule(shapes, cost, multiplies=True, **others)


def same_shape(call: Call) -> Shape:
    return call.shape()


def unchanged(call: Call) -> Found:
    return call.view(np.asarray)


def unary(flops_each: int = 1, **others: Any) -> Rule:
    """Its output has its first input's shape."""
    return Rule(same_shape, per_input(flops_each), **others)


def pointwise(compute: Callable[..., Any] | None = None, **others: Any) -> Rule:
    """Its inputs broadcast. `compute` is given for those that take part in arithmetic on shapes."""

    def shapes(call: Call) -> Found:
        shape = np.broadcast_shapes(*map(call.shape, call.places))
        return call.fold(shape, compute) if compute else shape

    def cost(call: Call) -> Cost:
        return formulas.elementwise(call.output(), 1 + bool(call.attr("fused_activation")))

    return Rule(shapes, cost, **others)


def variadic(pair: Callable[[Any, Any], Any], **others: Any) -> Rule:
    rule = pointwise(lambda *arrays: reduce(pair, arrays), **others)
    return replace(rule, cost=lambda call: formulas.elementwise(call.output(), len(call.inputs) - 1))


def reduced(call: Call, axes: Sequence[int], keep: bool, compute: Callable[..., Any] | None = None) -> Found:
    source = call.shape()
    gone = {range(len(source))[axis] for axis in axes}
    shape = tuple(1 if axis in gone else size for axis, size in enumerate(source) if keep or axis not in gone)
    return call.fold(shape, lambda data: compute(data, axis=tuple(gone), keepdims=keep), 0) if compute else shape


def with_size(shape: Shape, axis: int, *sizes: int) -> Shape:
    """The shape with that axis replaced by any number of others."""
    axis = range(len(shape))[axis]
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def concatenated(call: Call, axis: int, places: Sequence[int]) -> Found:
    shapes = [call.shape(place) for place in places]
    if len({with_size(shape, axis) for shape in shapes}) != 1:
        raise Unknown
    shape = with_size(shapes[0], axis, sum(shape[axis] for shape in shapes))
    return call.fold(shape, lambda *arrays: np.concatenate(arrays, axis), *places)


def split(call: Call, place: int, axis: int, sizes: Sequence[int]) -> list[Found]:
    def part(size: int, end: int) -> Found:
        shape = with_size(call.shape(place), axis, size)
        return call.fold(shape, lambda data: data.take(range(end - size, end), axis), place)

    if sum(sizes) != call.shape(place)[axis]:
        raise Unknown
    return list(map(part, sizes, accumulate(sizes)))


def gathered(call: Call, axis: int, batch_dims: int = 0) -> Found:
    shape = with_size(call.shape(), axis, *call.shape(1)[batch_dims:])
    return shape if batch_dims else call.fold(shape, lambda data, indices: data.take(indices, axis), 0, 1)


def gathered_nd(call: Call) -> Shape:
    *outer, depth = call.shape(1)
    return (*outer, *call.shape()[call.attr("batch_dims", 0) + depth :])


def indexes_nd(call: Call) -> Mapping[int, Use]:
    first = call.attr("batch_dims", 0)
    return {1: indexes(call, 0, range(first, first + call.shape(1)[-1]))}


def tiled(call: Call) -> Found:
    return call.fold([size * times for size, times in zip(call.shape(), call.ints(1), strict=True)], np.tile)


def expanded(call: Call) -> Found:
    shape = np.broadcast_shapes(call.shape(), tuple(call.ints(1)))
    return call.fold(shape, lambda data: np.broadcast_to(data, shape), 0)


def counted_up(call: Call) -> Found:
    start, limit, step = (call.data(place).item() for place in range(3))
    return call.fold([max(0, -int((start - limit) // step))], lambda *_: np.arange(start, limit, step))


def multiplied(left: Shape, right: Shape) -> Shape:
    """The shape of numpy's `matmul`."""
    if left[-1] != right[-2 if len(right) > 1 else 0]:
        raise Unknown
    return (*np.broadcast_shapes(left[:-2], right[:-2]), *left[-2:-1], *(right[-1:] if len(right) > 1 else ()))


def matmul(operands: Callable[[Call], tuple[Shape, Shape]], added: Callable[[Call], int], **others: Any) -> Rule:
    """`added` counts the element-wise steps that follow the product, such as a bias."""

    def cost(call: Call) -> Cost:
        product = formulas.matrix_product(call.output(), operands(call)[0][-1])
        return product + formulas.elementwise(call.output(), added(call))

    return multiplying(lambda call: multiplied(*operands(call)), cost, **others)


def flipped(shape: Shape, flip: bool) -> Shape:
    return (*shape[:-2], shape[-1], shape[-2]) if flip else shape


def windows(size: int, kernel: int, stride: int, dilation: int, padding: int | None) -> int:
    """How many places a window takes along one axis. `padding` is of both ends together; None pads as SAME does."""
    return -(-size // stride) if padding is None else (size + padding - (kernel - 1) * dilation - 1) // stride + 1


def fourier(shape: Shape, points: int) -> Cost:
    """The customary 5 n log2 n of a complex transform, for each transform of that many points."""
    return formulas.elementwise(shape, 5 * (points - 1).bit_length())


DEQUANTIZE = unary(formulas.SCALE_SHIFT_FLOPS, dequantizes=True)
TILE = moving(tiled, uses=needs(1, uses.shape(1)))
EXPAND = moving(expanded, uses=needs(1, uses.shape(1)))
GATHER_ND = picking(gathered_nd, uses=indexes_nd)
RANGE = Rule(counted_up, free, uses=lambda _: {0: uses.shape(0), 1: uses.COUNT, 2: uses.shape(1)})
ADD = pointwise(np.add, origins=shifted(1))
SUBTRACT = pointwise(np.subtract, origins=shifted(-1))
SELECT = pointwise(np.where, origins=carried(1, 2))
DIVIDES = needs(1, uses.POSITIVE)
TAKES_POSITIVE = needs(0, uses.POSITIVE)
OPAQUE = Rule(multiplies=True, varies=True)
"""For an operator of which nothing is known."""
