"""The rules for TensorFlow Lite's convolutions, matrix products, pools and recurrent layers. Images are NHWC."""

from collections.abc import Iterable, Sequence
from math import prod

from inferlap.graph import formulas
from inferlap.graph.deduction import rules
from inferlap.graph.deduction.nodes import Deduced, OpCall, OpRule, Undeducible
from inferlap.graph.formulas import Cost
from inferlap.graph.inputs import Shape


def _windowed(call: OpCall, kernel: Sequence[int], channels: int) -> Shape:
    batch, *sides, _ = call.shape()
    padding = 0 if call.attr("valid") else None
    return (
        batch,
        *(
            rules.windows(side, reach, call.attr(f"stride_{axis}"), call.attr(f"dilation_{axis}", 1), padding)
            for side, reach, axis in zip(sides, kernel, "dhw"[-len(kernel) :], strict=True)
        ),
        channels,
    )


def _convolution(window: slice, output_axis: int) -> OpRule:
    """The rule for a convolution. The arguments locate the window and the output channels in the kernel's shape."""

    def shapes(call: OpCall) -> Shape:
        return _windowed(call, call.shape(1)[window], call.shape(1)[output_axis])

    return rules.convolution(shapes, kernel=1, output_axis=output_axis, bias=2)


def _transposed_shape(call: OpCall) -> Shape:
    # A stored output shape keeps the batch that the model was converted with.
    return (call.shape(2)[0], *call.ints(0)[1:])


def _mediapipe_transposed_shape(call: OpCall) -> Shape:
    (batch, *sides, _), (channels, *kernel, _) = call.shape(), call.shape(1)
    strides = call.attr("stride_h"), call.attr("stride_w")
    grown = (
        (side - 1) * stride + (reach if call.attr("valid") else stride)
        for side, reach, stride in zip(sides, kernel, strides, strict=True)
    )
    return (batch, *grown, channels)


def _dense_shape(call: OpCall) -> Shape:
    units, inner = call.shape(1)
    rows, rest = divmod(prod(call.shape()), inner)
    if rest:
        raise Undeducible
    return (*call.shape()[:-1], units) if call.attr("keep_dims") else (rows, units)


def _dense_cost(call: OpCall) -> Cost:
    return formulas.matrix_product(call.output(), call.shape(1)[-1]) + rules.finishing(call, bias=2)


def _operands(call: OpCall) -> tuple[Shape, Shape]:
    return rules.flipped(call.shape(), call.attr("flip_left")), rules.flipped(call.shape(1), call.attr("flip_right"))


def _dot_shape(call: OpCall) -> Shape:
    def outer(place: int, side: str) -> list[int]:
        taken = (*call.attr(f"{side}_batch", ()), *call.attr(f"{side}_inner", ()))
        return [size for axis, size in enumerate(call.shape(place)) if axis not in taken]

    return (*(call.shape()[axis] for axis in call.attr("left_batch", ())), *outer(0, "left"), *outer(1, "right"))


def _dot_cost(call: OpCall) -> Cost:
    return formulas.matrix_product(call.output(), prod(call.shape()[axis] for axis in call.attr("left_inner", ())))


def _stablehlo_convolution_cost(call: OpCall) -> Cost:
    return formulas.convolution(call.output(), call.shape(1), call.shape(1)[call.attr("kernel_output_axis", 0)])


def _filter(call: OpCall) -> tuple[int, int]:
    return call.attr("filter_h"), call.attr("filter_w")


def _pooled(call: OpCall) -> Shape:
    return _windowed(call, _filter(call), call.shape()[-1])


def _recurrent(matrices: Iterable[int], recurrences: Sequence[int], flops_each: int) -> OpRule:
    """The rule for a recurrent layer.

    The arguments are places of inputs: every weight matrix, and for each direction one that is [units, outputs].
    """

    def shapes(call: OpCall) -> list[Deduced]:
        widths = [call.shape(place)[1] for place in recurrences]
        return [(*call.shape()[:-1], width) for width in ([sum(widths)] if call.attr("merge_outputs") else widths)]

    def cost(call: OpCall) -> Cost:
        units = sum(call.shape(place)[0] for place in recurrences)
        present = [call.shape(place) for place in matrices if call.has(place)]
        return formulas.recurrent(prod(call.shape()[:-1]), present, units, flops_each)

    return rules.multiplying(shapes, cost)


_LSTM_MATRICES = (*range(1, 9), 16)
_LSTM = _recurrent(_LSTM_MATRICES, [8], formulas.LSTM_FLOPS)

BASIC_LSTM = rules.multiplying(
    lambda call: [call.shape(1), call.shape(4)],
    lambda call: formulas.recurrent(prod(call.shape()[:-1]), [call.shape(2)], call.shape(1)[-1], formulas.LSTM_FLOPS),
)
"""The rule for the older kernel of LSTM, which has all gates in one matrix."""

LAYERS = {
    "CONV_2D": _convolution(slice(1, 3), 0),
    "DEPTHWISE_CONV_2D": _convolution(slice(1, 3), 3),
    "CONV_3D": _convolution(slice(0, 3), 4),
    "TRANSPOSE_CONV CONV_3D_TRANSPOSE": rules.transposed_convolution(_transposed_shape, 2, channel_axis=-1, bias=3),
    "Convolution2DTransposeBias": rules.transposed_convolution(_mediapipe_transposed_shape, 0, channel_axis=-1, bias=2),
    "STABLEHLO_CONVOLUTION": rules.multiplying(None, _stablehlo_convolution_cost),
    "FULLY_CONNECTED": rules.multiplying(_dense_shape, _dense_cost),
    "BATCH_MATMUL": rules.matmul(_operands),
    "STABLEHLO_DOT_GENERAL": rules.multiplying(_dot_shape, _dot_cost),
    "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D": rules.pooling(_pooled, _filter),
    "LSTM UNIDIRECTIONAL_SEQUENCE_LSTM": _LSTM,
    # The forward weights, the backward ones, and those of the auxiliary input.
    "BIDIRECTIONAL_SEQUENCE_LSTM": _recurrent(
        (*_LSTM_MATRICES, *(place + 17 for place in _LSTM_MATRICES), *range(40, 48)), [8, 25], formulas.LSTM_FLOPS
    ),
    "RNN UNIDIRECTIONAL_SEQUENCE_RNN": _recurrent((1, 2), [2], formulas.RNN_FLOPS),
    "BIDIRECTIONAL_SEQUENCE_RNN": _recurrent((1, 2, 5, 6, 10, 11), [2, 6], formulas.RNN_FLOPS),
    "SVDF": rules.multiplying(
        lambda call: (call.shape()[0], call.shape(1)[0] // call.attr("rank")),
        lambda call: formulas.recurrent(
            call.shape()[0], [call.shape(1), call.shape(2)], call.output()[-1], formulas.RNN_FLOPS
        ),
    ),
}
