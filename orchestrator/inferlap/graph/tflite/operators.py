"""The rule for each TensorFlow Lite operator. Those that ONNX has too are in `deduction.shared`."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from inferlap.graph import formulas, uses
from inferlap.graph.deduction import rules
from inferlap.graph.deduction.nodes import Deduced, OpCall, OpRule
from inferlap.graph.deduction.rules import (
    free,
    moving,
    needs,
    per_input,
    per_output,
    picking,
    pointwise,
    unary,
    viewing,
)
from inferlap.graph.deduction.shared import TFLITE_SHARED
from inferlap.graph.inputs import Shape, Use
from inferlap.graph.tflite.layers import LAYERS


def _reshape(call: OpCall) -> Deduced:
    by_tensor = call.has(1) and len(call.shape(1)) == 1
    return call.view(lambda data: data.reshape(call.ints(1) if by_tensor else call.attr("new_shape", ())))


def _strided_slice(call: OpCall) -> Deduced:
    index: list[Any] = []
    for axis, (begin, end, step) in enumerate(zip(call.ints(1), call.ints(2), call.ints(3), strict=True)):
        open_begin, open_end, ellipsis, new_axis, shrink = (
            call.attr(f"{name}_mask", 0) >> axis & 1 for name in ("begin", "end", "ellipsis", "new_axis", "shrink")
        )
        if ellipsis or new_axis:
            index.append(Ellipsis if ellipsis else np.newaxis)
        elif shrink:
            index.append(0 if open_begin else begin)
        else:
            stop = end + begin if call.attr("end_is_offset") else end
            index.append(slice(None if open_begin else begin, None if open_end else stop, step))
    return call.view(lambda data: data[tuple(index)])


def _slice(call: OpCall) -> Deduced:
    if call.input(1).data is None and min(call.ints(2)) >= 0:
        return tuple(call.ints(2))
    pairs = zip(call.ints(1), call.ints(2), strict=True)
    index = tuple(slice(begin, None if size < 0 else begin + size) for begin, size in pairs)
    return call.view(lambda data: data[index])


def _pack(call: OpCall) -> Deduced:
    axis, shape = call.attr("axis", 0), list(call.shape())
    shape.insert(axis % (len(shape) + 1), len(call.inputs))
    return call.fold(shape, lambda *arrays: np.stack(arrays, axis))


def _unpack(call: OpCall) -> list[Deduced]:
    def part(place: int) -> Deduced:
        return call.view(lambda data: np.moveaxis(data, call.attr("axis", 0), 0)[place])

    return list(map(part, range(len(call.node.outputs))))


def _split_evenly(call: OpCall) -> list[Deduced]:
    (axis,), parts = call.ints(0), len(call.node.outputs)
    return rules.split(call, 1, axis, [call.shape(1)[axis] // parts] * parts)


def _split_by_sizes(call: OpCall) -> list[Deduced]:
    (axis,), sizes = call.ints(2), call.ints(1)
    rest = call.shape()[axis] - sum(size for size in sizes if size >= 0)
    return rules.split(call, 0, axis, [rest if size < 0 else size for size in sizes])


def _pad(call: OpCall) -> Shape:
    return tuple(size + int(pair.sum()) for size, pair in zip(call.shape(), call.data(1), strict=True))


def _space_to_batch(call: OpCall) -> Shape:
    (batch, *rest), blocks = call.shape(), call.ints(1)
    sides = [(size + int(pair.sum())) // block for size, pair, block in zip(rest, call.data(2), blocks, strict=False)]
    return (batch * prod(blocks), *sides, *rest[len(blocks) :])


def _batch_to_space(call: OpCall) -> Shape:
    (batch, *rest), blocks = call.shape(), call.ints(1)
    sides = [size * block - int(pair.sum()) for size, pair, block in zip(rest, call.data(2), blocks, strict=False)]
    return (batch // prod(blocks), *sides, *rest[len(blocks) :])


def _resize(call: OpCall) -> Shape:
    return (call.shape()[0], *call.ints(1), call.shape()[-1])


def _keeps_size(call: OpCall) -> Mapping[int, Use]:
    return {1: uses.shape(list(call.shape()[1:3]))}


def _one_hot(call: OpCall) -> Shape:
    shape = list(call.shape())
    shape.insert(call.attr("axis", 0) % (len(shape) + 1), call.ints(1)[0])
    return tuple(shape)


def _fill(call: OpCall) -> Deduced:
    return call.fold(call.ints(0), np.full)


def _reduction(compute: Callable[..., Any]) -> OpRule:
    return OpRule(lambda call: rules.reduced(call, call.ints(1), bool(call.attr("keep_dims")), compute), per_input())


def _loop_counts(call: OpCall) -> Mapping[int, Use]:
    """The uses of a loop's inputs: a lone integer is taken for its bound."""
    return {
        place: uses.COUNT for place in call.places if "int" in (each := call.input(place)).dtype and each.shape == ()
    }


_ARITHMETIC = {
    "FLOOR_DIV": pointwise(np.floor_divide, uses=rules.DIVIDES),
    "FLOOR_MOD": pointwise(np.mod, uses=rules.DIVIDES),
    # Its condition may hold one value for each row, which does not broadcast.
    "SELECT": OpRule(lambda call: call.fold(call.shape(1), np.where), per_output(), origins=rules.carried(1, 2)),
    """PRELU ATAN2 BITWISE_XOR RIGHT_SHIFT STABLEHLO_AND STABLEHLO_OR STABLEHLO_REMAINDER STABLEHLO_COMPARE
    STABLEHLO_CLAMP STABLEHLO_SHIFT_LEFT""": pointwise(),
    "SQUARED_DIFFERENCE": replace(pointwise(), cost=per_output(2)),
    """RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 LEAKY_RELU ELU GELU HARD_SWISH LOGISTIC TANH EXP SIN COS SQUARE CUMSUM REAL
    IMAG COMPLEX_ABS BUCKETIZE STABLEHLO_LOGISTIC STABLEHLO_COSINE STABLEHLO_EXPONENTIAL STABLEHLO_TANH
    STABLEHLO_CBRT""": unary(),
    "QUANTIZE FAKE_QUANT": unary(formulas.SCALE_SHIFT_FLOPS),
    "MEAN": _reduction(np.mean),
    "SUM": _reduction(np.sum),
    "REDUCE_PROD": _reduction(np.prod),
    "REDUCE_MAX REDUCE_ANY": _reduction(np.max),
    "REDUCE_MIN REDUCE_ALL": _reduction(np.min),
    "ARG_MAX ARG_MIN": OpRule(lambda call: rules.reduced(call, call.ints(1), keep=False), per_input()),
    "RESIZE_BILINEAR": OpRule(_resize, per_output(formulas.INTERPOLATE_FLOPS), uses=_keeps_size),
    "RFFT2D": OpRule(
        lambda call: (*call.shape()[:-2], call.ints(1)[0], call.ints(1)[1] // 2 + 1),
        lambda call: formulas.fourier(call.output(), prod(call.ints(1))),
    ),
    """SEGMENT_SUM UNSORTED_SEGMENT_SUM UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN""": OpRule(
        None, per_input(), uses=needs(1, uses.index(1))
    ),
    "REDUCE_WINDOW STABLEHLO_REDUCE STABLEHLO_REDUCE_WINDOW": OpRule(),
}

_MOVEMENT = {
    "CAST STABLEHLO_CONVERT": moving(rules.unchanged),
    "DENSIFY REVERSE_V2 MATRIX_SET_DIAG": moving(rules.same_shape),
    "RESHAPE": viewing(_reshape, uses=rules.reshapes),
    "STRIDED_SLICE": picking(_strided_slice, uses=rules.slices),
    "SLICE": picking(_slice, uses=rules.slices),
    "CONCATENATION": moving(
        lambda call: rules.concatenated(call, call.attr("axis", 0), call.places), origins=rules.carried()
    ),
    "PACK": moving(_pack, origins=rules.carried()),
    "UNPACK": moving(_unpack),
    "SPLIT": moving(_split_evenly, origins=rules.carried(1)),
    "SPLIT_V": moving(_split_by_sizes),
    "EMBEDDING_LOOKUP": OpRule(
        lambda call: (*call.shape(), *call.shape(1)[1:]),
        free,
        uses=lambda call: {0: rules.indexes(call, 1, [0])},
        access="part",
    ),
    "ONE_HOT": OpRule(_one_hot, free, uses=rules.one_hot),
    "SCATTER_ND": OpRule(
        lambda call: tuple(call.ints(2)), free, uses=lambda call: {0: uses.index(min(call.ints(2)[: call.shape()[-1]]))}
    ),
    "SPARSE_TO_DENSE": OpRule(lambda call: tuple(call.ints(1)), free, uses=needs(0, uses.index(1))),
    "PAD PADV2 MIRROR_PAD": moving(_pad, uses=needs(1, uses.shape(0))),
    "SPACE_TO_BATCH_ND": moving(_space_to_batch),
    "BATCH_TO_SPACE_ND": moving(_batch_to_space),
    "SPACE_TO_DEPTH": rules.blocks_to_depth(channel_axis=3),
    "DEPTH_TO_SPACE": rules.blocks_to_depth(channel_axis=3, inverse=True),
    "RESIZE_NEAREST_NEIGHBOR": moving(_resize, uses=_keeps_size),
    "MATRIX_DIAG": moving(lambda call: (*call.shape(), call.shape()[-1])),
    "RANK": rules.measuring(lambda call: np.array(len(call.shape()))),
    "BROADCAST_ARGS": OpRule(lambda call: np.array(np.broadcast_shapes(call.ints(0), call.ints(1))), free),
    "ZEROS_LIKE": OpRule(lambda call: call.fold(call.shape(), np.zeros_like), free),
    "FILL": OpRule(_fill, free, uses=needs(0, uses.shape(1))),
    "RANDOM_UNIFORM RANDOM_STANDARD_NORMAL": rules.drawing(OpRule(lambda call: tuple(call.ints(0)), per_output())),
    """BITCAST DILATE STABLEHLO_RESHAPE STABLEHLO_CONCATENATE STABLEHLO_BROADCAST_IN_DIM STABLEHLO_SLICE STABLEHLO_PAD
    STABLEHLO_DYNAMIC_SLICE STABLEHLO_GATHER STABLEHLO_SCATTER STABLEHLO_TRANSPOSE STABLEHLO_IOTA""": OpRule(
        None, free
    ),
    """VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE CALL_ONCE HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE
    HASHTABLE_LOOKUP""": OpRule(None, free, access="none", varies=True),
}


def _detections(call: OpCall) -> list[Deduced]:
    """The shapes of boxes, classes, scores and their count. The kernel pads them to the most that the options allow."""
    batch, most = call.shape()[0], call.attr("max_detections") * call.attr("max_classes_per_detection")
    return [(batch, most, 4), (batch, most), (batch, most), (1,)]


_VALUE_DEPENDENT = {
    "WHERE": OpRule(None, per_input(), uses=needs(0, uses.THRESHOLD)),
    "UNIQUE": OpRule(None, per_input()),
    # These do no MACs, but their other work has no formula.
    "TFLite_Detection_PostProcess": OpRule(_detections, varies=True),
    "NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5": OpRule(varies=True, uses=rules.suppresses),
    "STABLEHLO_SORT": OpRule(varies=True),
    # The names in mixed case are custom operators, from before these were built in.
    """MULTINOMIAL STABLEHLO_RNG_BIT_GENERATOR Multinomial RandomStandardNormal RandomUniform
    RandomUniformInt""": rules.drawing(OpRule()),
    "WHILE": OpRule(uses=_loop_counts),
}

RULES = rules.table({**TFLITE_SHARED, **LAYERS, **_ARITHMETIC, **_MOVEMENT, **_VALUE_DEPENDENT})
