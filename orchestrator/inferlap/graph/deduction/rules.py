"""The parts that operators' rules are built from: shapes, costs and uses of the kinds that all formats have.

Each format's table picks a kind for an operator, and says where the kind finds its arguments.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, reduce
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np

from inferlap.graph import formulas, uses
from inferlap.graph.deduction.nodes import Deduced, OpCall, OpRule, Origins, Undeducible
from inferlap.graph.formulas import Cost
from inferlap.graph.inputs import Shape, Use

Shapes = Callable[[OpCall], Deduced | list[Deduced]]

_broadcast = lru_cache(maxsize=1024)(np.broadcast_shapes)
"""numpy makes an array for each shape, which is slow, and a model repeats the same few shapes."""


def table(families: Mapping[str, OpRule]) -> dict[str, OpRule]:
    """The rule for each operator, from a mapping whose keys each list the operators that share a rule."""
    return {op_type: rule for op_types, rule in families.items() for op_type in op_types.split()}


def free(_: OpCall) -> Cost:
    return Cost()


def per_output(flops_each: int = 1) -> Callable[[OpCall], Cost]:
    return lambda call: formulas.elementwise(call.output(), flops_each)


def per_input(flops_each: int = 1) -> Callable[[OpCall], Cost]:
    return lambda call: formulas.elementwise(call.shape(), flops_each)


def finishing(call: OpCall, bias: int | None = None) -> Cost:
    """The work of the bias at that place and of a fused activation, where the operator has them."""
    biased = bias is not None and call.has(bias)
    return formulas.elementwise(call.output(), biased + bool(call.attr("activation")))


def carried(*places: int) -> Callable[[OpCall], Origins]:
    """The `origins` of an operator whose outputs hold values of these inputs; by default, of all."""
    return lambda call: frozenset().union(*(call.input(place).origins for place in places or call.places))


def typed(*dtypes: str | int) -> Callable[[OpCall], Sequence[str]]:
    """The `dtypes` of an operator. Each is a type's name, or the place of the input that has the type."""
    return lambda call: [each if isinstance(each, str) else call.input(each).dtype for each in dtypes]


def needs(place: int, use: Use) -> Callable[[OpCall], Mapping[int, Use]]:
    """The `uses` of an operator that always has the same need of one input."""
    return lambda _: {place: use}


def indexes(call: OpCall, place: int, axes: Iterable[int]) -> Use:
    """The use of an index into these axes of the input at `place`."""
    with suppress(Undeducible):
        return uses.index(min(call.shape(place)[axis] for axis in axes))
    return uses.index(1)


def indexes_axis(call: OpCall) -> Mapping[int, Use]:
    return {1: indexes(call, 0, [call.attr("axis", 0)])}


def indexes_nd(call: OpCall) -> Mapping[int, Use]:
    first = call.attr("batch_dims", 0)
    return {1: indexes(call, 0, range(first, first + call.shape(1)[-1]))}


def one_hot(call: OpCall) -> Mapping[int, Use]:
    return {0: uses.index(call.ints(1)[0])}


def reshapes(call: OpCall) -> Mapping[int, Use]:
    """The `uses` of a reshape, whose second input becomes the first's own shape if the rank allows, else a flat one."""
    with suppress(Undeducible):
        source, (rank,) = call.shape(), call.shape(1)
        return {1: uses.shape(list(source) if len(source) == rank else [*[1] * (rank - 1), prod(source)])}
    return {1: uses.shape(1)}


def slices(_: OpCall) -> Mapping[int, Use]:
    """The `uses` of a slice, whose second input is a start, and whose third is an end or a size."""
    return {1: uses.shape(0), 2: uses.shape(1)}


def suppresses(_: OpCall) -> Mapping[int, Use]:
    """The `uses` of non-maximum suppression: the most boxes to keep, and the limits on overlap and score."""
    return {2: uses.COUNT, 3: uses.THRESHOLD, 4: uses.THRESHOLD}


def measuring(shapes: Shapes, **others: Any) -> OpRule:
    """An operator that tells something of its input's shape."""
    return OpRule(shapes, free, access="none", reads_values=False, **others)


def moving(shapes: Shapes, **others: Any) -> OpRule:
    """An operator that does no arithmetic. Unless `origins` is given, its outputs hold its first input's values."""
    return OpRule(shapes, free, **{"origins": carried(0), **others})


def viewing(shapes: Shapes, **others: Any) -> OpRule:
    """An operator whose output can share its input's memory."""
    return moving(shapes, access="none", **others)


def picking(shapes: Shapes, **others: Any) -> OpRule:
    """An operator that copies a part of its input."""
    return moving(shapes, access="part", **others)


def multiplying(shapes: Shapes | None, cost: Callable[[OpCall], Cost], **others: Any) -> OpRule:
    return OpRule(shapes, cost, multiplies=True, **others)


def drawing(rule: OpRule) -> OpRule:
    """The rule, for an operator that always draws random numbers."""
    return replace(rule, varies=True, draws=lambda _: True)


def same_shape(call: OpCall) -> Shape:
    return call.shape()


def unchanged(call: OpCall) -> Deduced:
    return call.view(np.asarray)


def unary(flops_each: int = 1, **others: Any) -> OpRule:
    """An operator whose output has its first input's shape."""
    return OpRule(same_shape, per_input(flops_each), **others)


def pointwise(compute: Callable[..., Any] | None = None, **others: Any) -> OpRule:
    """An operator whose inputs broadcast. Give `compute` for one that takes part in arithmetic on shapes."""

    def shapes(call: OpCall) -> Deduced:
        shape = _broadcast(*map(call.shape, call.places))
        return call.fold(shape, compute) if compute else shape

    return OpRule(shapes, lambda call: formulas.elementwise(call.output()) + finishing(call), **others)


def variadic(pair: Callable[[Any, Any], Any], **others: Any) -> OpRule:
    rule = pointwise(lambda *arrays: reduce(pair, arrays), **others)
    return replace(rule, cost=lambda call: formulas.elementwise(call.output(), len(call.inputs) - 1))


def reduced(call: OpCall, axes: Sequence[int], keep: bool, compute: Callable[..., Any] | None = None) -> Deduced:
    """The output of a reduction over these axes. With `keep`, each stays with a size of 1."""
    source = call.shape()
    gone = {range(len(source))[axis] for axis in axes}
    shape = tuple(1 if axis in gone else size for axis, size in enumerate(source) if keep or axis not in gone)
    return call.fold(shape, lambda data: compute(data, axis=tuple(gone), keepdims=keep), 0) if compute else shape


def with_size(shape: Shape, axis: int, *sizes: int) -> Shape:
    """The shape with that axis replaced by any number of others."""
    axis = range(len(shape))[axis]
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def concatenated(call: OpCall, axis: int, places: Sequence[int]) -> Deduced:
    shapes = [call.shape(place) for place in places]
    if len({with_size(shape, axis) for shape in shapes}) != 1:
        raise Undeducible
    shape = with_size(shapes[0], axis, sum(shape[axis] for shape in shapes))
    return call.fold(shape, lambda *arrays: np.concatenate(arrays, axis), *places)


def split(call: OpCall, place: int, axis: int, sizes: Sequence[int]) -> list[Deduced]:
    def part(size: int, end: int) -> Deduced:
        shape = with_size(call.shape(place), axis, size)
        return call.fold(shape, lambda data: data.take(range(end - size, end), axis), place)

    if sum(sizes) != call.shape(place)[axis]:
        raise Undeducible
    return list(map(part, sizes, accumulate(sizes)))


def blocks_to_depth(channel_axis: int, *, inverse: bool = False) -> OpRule:
    """An operator that turns square blocks of an image's pixels into channels, or the reverse."""

    def shapes(call: OpCall) -> Shape:
        (batch, *sides), block = with_size(call.shape(), channel_axis), call.attr("blocksize")
        channels = call.shape()[channel_axis]
        shape = [batch, *(side * block if inverse else side // block for side in sides)]
        shape.insert(channel_axis, channels // block**2 if inverse else channels * block**2)
        return tuple(shape)

    return moving(shapes)


def multiplied(left: Shape, right: Shape) -> Shape:
    """The shape of numpy's `matmul`."""
    if left[-1] != right[-2 if len(right) > 1 else 0]:
        raise Undeducible
    return (*_broadcast(left[:-2], right[:-2]), *left[-2:-1], *(right[-1:] if len(right) > 1 else ()))


def matmul(operands: Callable[[OpCall], tuple[Shape, Shape]], bias: int | None = None, **others: Any) -> OpRule:
    def cost(call: OpCall) -> Cost:
        return formulas.matrix_product(call.output(), operands(call)[0][-1]) + finishing(call, bias)

    return multiplying(lambda call: multiplied(*operands(call)), cost, **others)


def convolution(shapes: Shapes, kernel: int, output_axis: int, bias: int | None, **others: Any) -> OpRule:
    """The rule for a convolution.

    `kernel` and `bias` are places of inputs. `output_axis` locates the output channels in the kernel's shape.
    """

    def cost(call: OpCall) -> Cost:
        weights = call.shape(kernel)
        return formulas.convolution(call.output(), weights, weights[output_axis]) + finishing(call, bias)

    return multiplying(shapes, cost, **others)


def transposed_convolution(shapes: Shapes, source: int, channel_axis: int, bias: int) -> OpRule:
    """A transposed convolution. `source` and `bias` are places of inputs, and the kernel is the second input."""

    def cost(call: OpCall) -> Cost:
        image = call.shape(source)
        return formulas.transposed_convolution(image, call.shape(1), image[channel_axis]) + finishing(call, bias)

    return multiplying(shapes, cost)


def pooling(shapes: Shapes, window: Callable[[OpCall], Sequence[int]], **others: Any) -> OpRule:
    return OpRule(
        shapes, lambda call: formulas.elementwise(call.output(), prod(window(call))) + finishing(call), **others
    )


def flipped(shape: Shape, flip: bool) -> Shape:
    return (*shape[:-2], shape[-1], shape[-2]) if flip else shape


def windows(size: int, kernel: int, stride: int, dilation: int, padding: int | None) -> int:
    """How many places a window takes along one axis. `padding` is of both ends together; None pads as SAME does."""
    return -(-size // stride) if padding is None else (size + padding - (kernel - 1) * dilation - 1) // stride + 1


DIVIDES = needs(1, uses.POSITIVE)
OPAQUE = OpRule(multiplies=True, varies=True)
"""The rule for an operator of which nothing is known."""
