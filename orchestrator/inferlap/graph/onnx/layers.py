"""The rules for ONNX's convolutions, matrix products, pools, recurrent layers and attention. Images are NCHW."""

from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any

from inferlap.graph import formulas, uses
from inferlap.graph.deduction import rules
from inferlap.graph.deduction.nodes import Deduced, OpCall, OpRule, Undeducible
from inferlap.graph.deduction.rules import typed
from inferlap.graph.formulas import Cost
from inferlap.graph.inputs import Shape, Use


def _geometry(call: OpCall, rank: int) -> list[tuple[int, int, int, int]]:
    """For each spatial axis: the stride, the dilation, and the padding before and after."""
    ones, pads = [1] * rank, call.attr("pads") or [0] * 2 * rank
    return list(
        zip(call.attr("strides") or ones, call.attr("dilations") or ones, pads[:rank], pads[rank:], strict=True)
    )


def _pads_same(call: OpCall) -> bool:
    return str(call.attr("auto_pad")).startswith("SAME")


def _windowed(call: OpCall, kernel: Sequence[int]) -> list[int]:
    source, sides = call.shape()[1:-1] if call.attr("channels_last") else call.shape()[2:], []
    for side, reach, geometry in zip(source, kernel, _geometry(call, len(kernel)), strict=True):
        stride, dilation, before, after = geometry
        padding = before + after + (stride - 1) * call.attr("ceil_mode", 0)
        count = rules.windows(side, reach, stride, dilation, None if _pads_same(call) else padding)
        # Rounding up adds no window that would start beyond the input.
        sides.append(count - bool(call.attr("ceil_mode") and (count - 1) * stride >= side + before))
    return sides


def convolution(kernel: int, bias: int | None, **others: Any) -> OpRule:
    """The rule for a convolution whose kernel and bias are the inputs at these places."""

    def shapes(call: OpCall) -> Shape:
        channels, _, *window = call.shape(kernel)
        return (call.shape()[0], channels, *_windowed(call, window))

    return rules.convolution(shapes, kernel, output_axis=0, bias=bias, **others)


def _transposed_shape(call: OpCall) -> Shape:
    (batch, _, *sides), (_, per_group, *kernel) = call.shape(), call.shape(1)
    extras = call.attr("output_padding") or [0] * len(sides)
    grown = [
        side * stride if _pads_same(call) else (side - 1) * stride + (reach - 1) * dilation + 1 + extra - before - after
        for side, reach, extra, (stride, dilation, before, after) in zip(
            sides, kernel, extras, _geometry(call, len(sides)), strict=True
        )
    ]
    return (batch, per_group * call.attr("group", 1), *call.attr("output_shape", grown)[-len(sides) :])


def _pooled(call: OpCall) -> list[Deduced]:
    shape, sides = call.shape(), _windowed(call, call.attr("kernel_shape"))
    return [(shape[0], *sides, shape[-1]) if call.attr("channels_last") else (*shape[:2], *sides)] * 2


def _pooled_globally(call: OpCall) -> Deduced:
    first = 1 if call.attr("channels_last") else 2
    return rules.reduced(call, range(first, first + len(call.shape()) - 2), keep=True)


def matmul(right: int = 1, bias: int | None = None, **others: Any) -> OpRule:
    """The rule for a product of the first input and the one at `right`, with the bias at `bias`."""

    def operands(call: OpCall) -> tuple[Shape, Shape]:
        if call.attr("transBatchA") or call.attr("transBatchB"):
            raise Undeducible
        return rules.flipped(call.shape(), call.attr("transA")), rules.flipped(call.shape(right), call.attr("transB"))

    return rules.matmul(operands, bias, **others)


def _einsum(call: OpCall) -> tuple[Shape, Cost]:
    return formulas.einsum(str(call.attr("equation")), list(map(call.shape, call.places)))


def recurrent(flops_each: int) -> OpRule:
    def shapes(call: OpCall) -> list[Deduced]:
        (first, second, _), directions = call.shape(), call.shape(2)[0]
        units = call.attr("hidden_size") or call.shape(2)[-1]
        if call.attr("layout"):
            return [(first, second, directions, units), *[(first, directions, units)] * 2]
        return [(first, directions, second, units), *[(directions, second, units)] * 2]

    def cost(call: OpCall) -> Cost:
        units = call.shape(2)[0] * (call.attr("hidden_size") or call.shape(2)[-1])
        return formulas.recurrent(prod(call.shape()[:2]), [call.shape(1), call.shape(2)], units, flops_each)

    def lengths(call: OpCall) -> Mapping[int, Use]:
        return {4: uses.length(call.shape()[call.attr("layout", 0)])}

    return rules.multiplying(shapes, cost, uses=lengths)


def by_head(shape: Shape, heads: int | None) -> Shape:
    """The shape as [batch, heads, tokens, width], also for a tensor that is [batch, tokens, heads × width]."""
    if len(shape) == 4:
        return shape
    batch, tokens, hidden = shape
    if not heads:
        raise Undeducible
    return batch, heads, tokens, hidden // heads


def _attention(call: OpCall) -> tuple[list[Deduced], Cost]:
    batch, heads, queries, key_width = by_head(call.shape(), call.attr("q_num_heads"))
    _, value_heads, keys, value_width = by_head(call.shape(2), call.attr("kv_num_heads"))
    keys += call.shape(4)[2] if call.has(4) else 0
    result = (batch, heads, queries, value_width) if len(call.shape()) == 4 else (batch, queries, heads * value_width)
    caches = [(batch, value_heads, keys, width) for width in (key_width, value_width)]
    cost = formulas.attention(batch * queries, keys, heads, key_width, value_width)
    return [result, *caches, (batch, heads, queries, keys)], cost


def solved(solve: Callable[[OpCall], tuple[Deduced | list[Deduced], Cost]], **others: Any) -> OpRule:
    """The rule for an operator whose shapes and work come from one calculation."""
    return rules.multiplying(lambda call: solve(call)[0], lambda call: solve(call)[1], **others)


POOL = rules.pooling(_pooled, lambda call: call.attr("kernel_shape"), dtypes=typed(0, "int64"))
GLOBAL_POOL = OpRule(_pooled_globally, rules.per_input())

LAYERS = {
    "Conv": convolution(1, 2),
    "DeformConv": convolution(1, 3),
    "ConvInteger": convolution(1, None, dtypes=typed("int32")),
    "QLinearConv": convolution(3, 8, dtypes=typed(7)),
    "ConvTranspose": rules.transposed_convolution(_transposed_shape, 0, channel_axis=1, bias=2),
    "MatMul": matmul(),
    "Gemm": matmul(bias=2),
    "MatMulInteger": matmul(dtypes=typed("int32")),
    "QLinearMatMul": matmul(right=3, dtypes=typed(7)),
    "Einsum": solved(_einsum),
    "LSTM": recurrent(formulas.LSTM_FLOPS),
    "GRU": recurrent(formulas.GRU_FLOPS),
    "RNN": recurrent(formulas.RNN_FLOPS),
    "Attention": solved(_attention, uses=rules.needs(3, uses.MASK)),
    "MaxPool AveragePool LpPool": POOL,
    "GlobalAveragePool GlobalMaxPool GlobalLpPool": GLOBAL_POOL,
}
