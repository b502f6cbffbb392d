"""Describes an operator as its author knows it: by its output's shape, its kernel and its groups."""

from typing import Any, NamedTuple

from inferlap.graph import Graph, Operator


class _Convolution(NamedTuple):
    """Where a kind of convolution has its weights, and how they are laid out."""

    weights: int
    kernel: slice
    channels: int | None
    """The axis of the channels in its data. None where the shapes do not tell the groups."""
    per_group: int | None = None
    """The weights' axis that counts one group's channels. None where each channel is a group."""
    transposed: bool = False


_CHANNELS_FIRST = _Convolution(1, slice(2, None), 1, 1)
_CONVOLUTIONS = {
    **dict.fromkeys(("Conv", "ConvInteger", "FusedConv"), _CHANNELS_FIRST),
    "QLinearConv": _CHANNELS_FIRST._replace(weights=3),
    "ConvTranspose": _CHANNELS_FIRST._replace(transposed=True),
    "convolution": _CHANNELS_FIRST._replace(channels=None),
    "CONV_2D": _Convolution(1, slice(1, 3), -1, -1),
    "DEPTHWISE_CONV_2D": _Convolution(1, slice(1, 3), -1),
    "TRANSPOSE_CONV": _Convolution(1, slice(1, 3), None),
    "CONV_3D": _Convolution(1, slice(0, 3), None),
    "Conv2D": _Convolution(1, slice(0, 2), None),
    "DepthwiseConv2dNative": _Convolution(1, slice(0, 2), -1),
}


def described(graph: Graph, operator: Operator) -> dict[str, Any]:
    """Returns the columns of `ops` that tell which layer an operator is."""
    shape = graph.tensors[operator.outputs[0]].shape if operator.outputs else None
    kernel_size, groups = _convolution(graph, operator, shape)
    return {
        "module": operator.module,
        "output_shape": None if shape is None else list(shape),
        "kernel_size": kernel_size,
        "groups": groups,
    }


def _convolution(
    graph: Graph, operator: Operator, output: tuple[int, ...] | None
) -> tuple[list[int] | None, int | None]:
    kind = _CONVOLUTIONS.get(operator.op_type)
    if kind is None or len(operator.inputs) <= kind.weights:
        return None, None
    weights = graph.tensors[operator.inputs[kind.weights]].shape
    data = output if kind.transposed else graph.tensors[operator.inputs[0]].shape
    if not weights or len(weights) < 3 or 0 in weights:
        return None, None
    if kind.channels is None or not data or len(data) != len(weights):
        return list(weights[kind.kernel]), None
    return list(weights[kind.kernel]), data[kind.channels] // (1 if kind.per_group is None else weights[kind.per_group])
