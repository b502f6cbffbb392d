"""The rules for operators that TensorFlow Lite and ONNX both have, with their arguments in the same places."""

from collections.abc import Callable, Mapping
from math import prod
from typing import Any

import numpy as np

from inferlap.graph import formulas, uses
from inferlap.graph.deduction import rules
from inferlap.graph.deduction.nodes import Deduced, OpCall, OpRule, Origins, Undeducible
from inferlap.graph.deduction.rules import carried, free, moving, needs, picking, pointwise, typed, unary, viewing
from inferlap.graph.inputs import Use


def _test(compute: Callable[..., Any] | None = None, **others: Any) -> OpRule:
    return pointwise(compute, dtypes=typed("bool"), **others)


def _axes(call: OpCall) -> Any:
    return tuple(call.listed("axes", 1) or ()) or None


def _shape(call: OpCall) -> Deduced:
    return np.array(call.shape()[call.attr("start") : call.attr("end")], np.int64)


def _gather(call: OpCall) -> Deduced:
    axis, batch_dims = call.attr("axis", 0), call.attr("batch_dims", 0)
    shape = rules.with_size(call.shape(), axis, *call.shape(1)[batch_dims:])
    return shape if batch_dims else call.fold(shape, lambda data, indices: data.take(indices, axis))


def _gather_nd(call: OpCall) -> Deduced:
    *outer, depth = call.shape(1)
    return (*outer, *call.shape()[call.attr("batch_dims", 0) + depth :])


def _tile(call: OpCall) -> Deduced:
    return call.fold([size * times for size, times in zip(call.shape(), call.ints(1), strict=True)], np.tile)


def _expand(call: OpCall) -> Deduced:
    shape = np.broadcast_shapes(call.shape(), tuple(call.ints(1)))
    return call.fold(shape, lambda data: np.broadcast_to(data, shape), 0)


def _range(call: OpCall) -> Deduced:
    start, limit, step = (call.data(place).item() for place in range(3))
    return call.fold([max(0, -int((start - limit) // step))], lambda *_: np.arange(start, limit, step))


def _top(call: OpCall) -> list[Deduced]:
    return [rules.with_size(call.shape(), call.attr("axis", -1), call.attr("k") or call.ints(1)[0])] * 2


def _shifted(sign: int) -> Callable[[OpCall], Origins]:
    """The `origins` of a sum or a difference with one constant, which models use to skip a table's reserved rows."""

    def origins(call: OpCall) -> Origins:
        varying, fixed = (1, 0) if sign > 0 and call.input(0).constant else (0, 1)
        if not call.input(fixed).constant or call.data(fixed).size != 1:
            raise Undeducible
        step = sign * float(call.data(fixed).item())
        return frozenset((source, offset + step) for source, offset in call.input(varying).origins)

    return origins


def _compares(call: OpCall) -> Mapping[int, Use]:
    """The use of a lone number that is tested against a constant: it selects a branch, as a sample rate does."""
    fixed = 0 if call.input(0).constant else 1
    if prod(call.shape(1 - fixed)) != 1 or not call.input(fixed).constant:
        return {}
    return {1 - fixed: uses.choice(call.data(fixed).item())}


_ONES = needs(1, uses.shape(1))
_TAKES_POSITIVE = needs(0, uses.POSITIVE)

# TensorFlow Lite's names, ONNX's names, and their rule.
_SHARED = [
    ("ADD STABLEHLO_ADD", "Add", pointwise(np.add, origins=_shifted(1))),
    ("SUB STABLEHLO_SUBTRACT", "Sub", pointwise(np.subtract, origins=_shifted(-1))),
    ("MUL STABLEHLO_MULTIPLY", "Mul", pointwise(np.multiply)),
    # The cast of the quotient to an integer type truncates it, as both formats do.
    ("DIV STABLEHLO_DIVIDE", "Div", pointwise(np.divide, uses=rules.DIVIDES)),
    ("POW STABLEHLO_POWER", "Pow", pointwise(np.power)),
    ("ADD_N", "Sum", rules.variadic(np.add)),
    ("MAXIMUM STABLEHLO_MAXIMUM", "Max", rules.variadic(np.maximum, origins=carried())),
    ("MINIMUM STABLEHLO_MINIMUM", "Min", rules.variadic(np.minimum)),
    ("NEG STABLEHLO_NEGATE", "Neg", pointwise(np.negative)),
    ("ABS STABLEHLO_ABS", "Abs", pointwise(np.abs)),
    ("FLOOR STABLEHLO_FLOOR", "Floor", pointwise(np.floor)),
    ("CEIL", "Ceil", pointwise(np.ceil)),
    ("ROUND", "Round", pointwise(np.round)),
    ("SIGN", "Sign", pointwise(np.sign)),
    ("SQRT", "Sqrt", pointwise(np.sqrt, uses=_TAKES_POSITIVE)),
    ("LOG RSQRT STABLEHLO_LOG STABLEHLO_RSQRT", "Log", unary(uses=_TAKES_POSITIVE)),
    ("SELECT_V2 STABLEHLO_SELECT", "Where", pointwise(np.where, origins=carried(1, 2), dtypes=typed(1))),
    ("EQUAL", "Equal", _test(np.equal, uses=_compares)),
    ("LESS", "Less", _test(np.less)),
    ("LESS_EQUAL", "LessOrEqual", _test(np.less_equal)),
    ("GREATER", "Greater", _test(np.greater)),
    ("GREATER_EQUAL", "GreaterOrEqual", _test(np.greater_equal)),
    ("NOT_EQUAL", "Xor", _test(np.not_equal)),
    ("LOGICAL_AND", "And", _test(np.logical_and)),
    ("LOGICAL_OR", "Or", _test(np.logical_or)),
    ("LOGICAL_NOT", "Not", _test(np.logical_not, origins=carried())),
    ("SOFTMAX LOG_SOFTMAX", "Softmax LogSoftmax", unary(formulas.SOFTMAX_FLOPS)),
    ("L2_NORMALIZATION LOCAL_RESPONSE_NORMALIZATION", "LpNormalization LRN", unary(formulas.RMS_NORMALISE_FLOPS)),
    ("DEQUANTIZE", "DequantizeLinear", unary(formulas.SCALE_SHIFT_FLOPS, dequantizes=True, dtypes=typed(1))),
    ("TOPK_V2", "TopK", OpRule(_top, rules.per_input(), dtypes=typed(0, "int64"), uses=_ONES)),
    ("SHAPE", "Shape", rules.measuring(_shape, dtypes=typed("int64"))),
    ("RANGE", "Range", OpRule(_range, free, uses=lambda _: {0: uses.shape(0), 1: uses.COUNT, 2: uses.shape(1)})),
    ("SQUEEZE", "Squeeze", viewing(lambda call: call.view(lambda data: data.squeeze(_axes(call))))),
    ("EXPAND_DIMS", "Unsqueeze", viewing(lambda call: call.view(lambda data: np.expand_dims(data, _axes(call))))),
    ("TRANSPOSE", "Transpose", moving(lambda call: call.view(lambda data: data.transpose(call.listed("perm", 1))))),
    ("GATHER", "Gather", picking(_gather, uses=rules.indexes_axis)),
    ("GATHER_ND", "GatherND", picking(_gather_nd, uses=rules.indexes_nd)),
    ("TILE", "Tile", moving(_tile, uses=_ONES)),
    ("BROADCAST_TO", "Expand", moving(_expand, uses=_ONES)),
    ("REVERSE_SEQUENCE", "ReverseSequence", moving(rules.same_shape)),
    (
        "DYNAMIC_UPDATE_SLICE STABLEHLO_DYNAMIC_UPDATE_SLICE",
        "TensorScatter",
        viewing(rules.same_shape, uses=needs(2, uses.index(1))),
    ),
    ("IF", "If", OpRule(uses=needs(0, uses.CONDITION))),
]

TFLITE_SHARED = {names: rule for names, _, rule in _SHARED}
ONNX_SHARED = {names: rule for _, names, rule in _SHARED}
