"""The rules for ONNX's operators that make, select or rearrange values and do no arithmetic."""

from collections.abc import Mapping
from math import prod

import numpy as np

from inferlap.graph import formulas, uses
from inferlap.graph.deduction import rules
from inferlap.graph.deduction.nodes import Deduced, KnownTensor, OpCall, OpRule, Undeducible
from inferlap.graph.deduction.rules import free, moving, needs, picking, typed, viewing
from inferlap.graph.formulas import Cost
from inferlap.graph.inputs import Shape, Use
from inferlap.graph.onnx.tensors import dtype_name


def _constant(call: OpCall) -> KnownTensor:
    (value,) = call.node.attributes.values()
    if isinstance(value, KnownTensor):
        return value
    data = np.array(value)
    dtype = {"i": "int64", "f": "float32"}.get(data.dtype.kind, "string")
    return KnownTensor("", dtype, data.shape, data)


def _filling(call: OpCall) -> KnownTensor:
    value = call.attr("value")
    return value if isinstance(value, KnownTensor) else KnownTensor("", "float32", (), np.zeros(()))


def _fill(call: OpCall) -> Deduced:
    value = _filling(call).data
    return tuple(call.ints(0)) if value is None else call.fold(call.ints(0), lambda shape: np.full(shape, value.item()))


def _reshape(call: OpCall) -> Deduced:
    sizes = call.listed("shape", 1) or []
    if not call.attr("allowzero"):
        sizes = [size or call.shape()[axis] for axis, size in enumerate(sizes)]
    return call.view(lambda data: data.reshape(sizes))


def _flatten(call: OpCall) -> Deduced:
    shape, axis = call.shape(), call.attr("axis", 1)
    return call.view(lambda data: data.reshape(prod(shape[:axis]), prod(shape[axis:])))


def _slice(call: OpCall) -> Deduced:
    starts, ends = call.listed("starts", 1) or [], call.listed("ends", 2) or []
    axes, steps = call.listed("axes", 3) or range(len(starts)), call.listed("steps", 4) or [1] * len(starts)
    index = [slice(None)] * len(call.shape())
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        index[axis] = slice(start, end, step)
    return call.view(lambda data: data[tuple(index)])


def _split(call: OpCall) -> list[Deduced]:
    axis, parts = call.attr("axis", 0), len(call.node.outputs)
    size = call.shape()[axis]
    each = -(-size // parts)
    return rules.split(call, 0, axis, call.listed("split", 1) or [*[each] * (parts - 1), size - each * (parts - 1)])


def _pad(call: OpCall) -> Shape:
    shape, pads = list(call.shape()), call.listed("pads", 1) or []
    axes = call.listed("axes", 3) or range(len(shape))
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        shape[axis] += before + after
    return tuple(shape)


def _resize(call: OpCall) -> Shape:
    shape = list(call.shape())
    axes = call.attr("axes") or range(len(shape))
    if call.attr("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise Undeducible
    if call.has(3) and call.shape(3) != (0,):
        sizes = call.ints(3)
    else:
        scales = call.attr("scales") or call.data(2 if len(call.inputs) > 2 else 1)
        sizes = [int(np.float32(shape[axis]) * np.float32(scale)) for axis, scale in zip(axes, scales, strict=True)]
    for axis, size in zip(axes, sizes, strict=True):
        shape[axis] = size
    return tuple(shape)


def _resize_cost(call: OpCall) -> Cost:
    interpolates = call.attr("mode", "nearest") != "nearest"
    return formulas.elementwise(call.output(), formulas.INTERPOLATE_FLOPS * interpolates)


def _resize_uses(call: OpCall) -> Mapping[int, Use]:
    return {2 if len(call.inputs) > 2 else 1: uses.shape(1), 3: uses.shape(list(call.shape()))}


def _is_training(call: OpCall) -> bool:
    """Whether a Dropout drops anything. It may, if its switch is known only at run time."""
    return call.has(2) and (call.input(2).data is None or bool(call.data(2).any()))


MOVEMENT = {
    "Constant": OpRule(lambda call: _constant(call).deduced, free, dtypes=lambda call: [_constant(call).dtype]),
    "ConstantOfShape": OpRule(_fill, free, dtypes=lambda call: [_filling(call).dtype], uses=needs(0, uses.shape(1))),
    "Size": rules.measuring(lambda call: np.array(prod(call.shape())), dtypes=typed("int64")),
    "Identity": viewing(rules.unchanged),
    "Dropout": viewing(lambda call: [call.shape()] * 2, dtypes=typed(0, "bool"), draws=_is_training),
    "Cast": moving(rules.unchanged, dtypes=lambda call: [dtype_name(call.attr("to"))]),
    "CastLike": moving(rules.unchanged, dtypes=typed(1)),
    "Reshape": viewing(_reshape, uses=rules.reshapes),
    "Flatten": viewing(_flatten),
    "Slice": picking(_slice, uses=rules.slices),
    "Concat": moving(lambda call: rules.concatenated(call, call.attr("axis", 1), call.places), origins=rules.carried()),
    "Split": moving(_split),
    "GatherElements": picking(lambda call: call.shape(1), uses=rules.indexes_axis),
    "Scatter ScatterElements": moving(rules.same_shape, uses=rules.indexes_axis),
    "ScatterND": moving(rules.same_shape, uses=rules.indexes_nd),
    "Trilu": moving(rules.same_shape),
    "Pad": moving(_pad, uses=needs(1, uses.shape(0))),
    "Resize Upsample": OpRule(_resize, _resize_cost, uses=_resize_uses),
    "DepthToSpace": rules.blocks_to_depth(channel_axis=1, inverse=True),
    "SpaceToDepth": rules.blocks_to_depth(channel_axis=1),
    "OneHot": OpRule(None, free, uses=rules.one_hot),
    """EyeLike BitCast CenterCropPad Col2Im MaxUnpool Optional OptionalGetElement OptionalHasElement SequenceAt
    SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength SplitToSequence ConcatFromSequence
    HannWindow HammingWindow BlackmanWindow MelWeightMatrix""": OpRule(None, free),
}
