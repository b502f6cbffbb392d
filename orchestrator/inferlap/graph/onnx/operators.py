"""The rule for each standard ONNX operator. Those that TensorFlow Lite has too are in `deduction.shared`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from inferlap.graph import formulas, uses
from inferlap.graph.deduction import rules
from inferlap.graph.deduction.nodes import Deduced, OpCall, OpRule
from inferlap.graph.deduction.rules import needs, per_input, per_output, pointwise, typed, unary
from inferlap.graph.deduction.shared import ONNX_SHARED
from inferlap.graph.onnx.layers import LAYERS
from inferlap.graph.onnx.movement import MOVEMENT
from inferlap.graph.onnx.tensors import dtype_name


def _reduction(compute: Callable[..., Any] | None = None, flops_each: int = 1) -> OpRule:
    def shapes(call: OpCall) -> Deduced:
        everything = () if call.attr("noop_with_empty_axes") else range(len(call.shape()))
        return rules.reduced(call, call.listed("axes", 1) or everything, bool(call.attr("keepdims", 1)), compute)

    return OpRule(shapes, per_input(flops_each))


def _clip(call: OpCall) -> Deduced:
    def clip(data: Any) -> Any:
        low = call.data(1) if call.has(1) else call.attr("min")
        return np.clip(data, low, call.data(2) if call.has(2) else call.attr("max"))

    bounded = all(call.input(place).data is not None for place in call.places)
    return call.fold(call.shape(), clip, 0) if bounded else call.shape()


def _normalised(call: OpCall) -> list[Deduced]:
    """The outputs of a layer normalisation: the result, then the optional mean and inverse deviation."""
    statistics = rules.reduced(call, range(len(call.shape()))[call.attr("axis", -1) :], keep=True)
    return [call.shape(), statistics, statistics]


def _quantized_type(call: OpCall) -> list[str]:
    return [call.input(2).dtype if call.has(2) else dtype_name(call.attr("output_dtype") or 2)]


def _drawn_type(call: OpCall) -> list[str]:
    return [dtype_name(call.attr("dtype")) if call.attr("dtype") else call.input(0).dtype]


def _modulo(call: OpCall) -> Deduced:
    shape = np.broadcast_shapes(call.shape(), call.shape(1))
    return call.fold(shape, np.fmod if call.attr("fmod") else np.mod)


_ARITHMETIC = {
    "Mod": OpRule(_modulo, per_output(), uses=rules.DIVIDES),
    "Relu": pointwise(lambda data: np.maximum(data, 0)),
    "Reciprocal": pointwise(np.reciprocal, uses=needs(0, uses.POSITIVE)),
    "Clip": OpRule(_clip, per_output(), origins=rules.carried(0)),
    "IsNaN IsInf": pointwise(dtypes=typed("bool")),
    "Mean BitShift BitwiseAnd BitwiseOr BitwiseXor BitwiseNot": pointwise(),
    """Acos Acosh Asin Asinh Atan Atanh Celu Cos Cosh CumSum CumProd Elu Erf Exp Expm1 Gelu HardSigmoid HardSwish
    Hardmax LeakyRelu Log1p Mish PRelu Selu Shrink Sigmoid Sin Sinh Softplus Softsign Swish Tan Tanh
    ThresholdedRelu""": unary(),
    "BatchNormalization": unary(formulas.SCALE_SHIFT_FLOPS),
    "LayerNormalization": OpRule(_normalised, per_input(formulas.NORMALISE_FLOPS)),
    "InstanceNormalization GroupNormalization MeanVarianceNormalization": unary(formulas.NORMALISE_FLOPS),
    # onnxruntime's optimiser writes SimplifiedLayerNormalization into the standard domain.
    "RMSNormalization SimplifiedLayerNormalization": unary(formulas.RMS_NORMALISE_FLOPS),
    "RotaryEmbedding": unary(formulas.ROTATE_FLOPS, uses=lambda call: {3: uses.position(call.shape(1)[0])}),
    "QuantizeLinear": unary(formulas.SCALE_SHIFT_FLOPS, dtypes=_quantized_type),
    "DynamicQuantizeLinear": OpRule(
        lambda call: [call.shape(), (), ()],
        per_input(2 + formulas.SCALE_SHIFT_FLOPS),  # It first finds the least and the greatest value.
        dtypes=typed("uint8", "float32", "uint8"),
    ),
    "ReduceSum": _reduction(np.sum),
    "ReduceProd": _reduction(np.prod),
    "ReduceMax": _reduction(np.max),
    "ReduceMin": _reduction(np.min),
    "ReduceMean ReduceLogSum": _reduction(),
    "ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSumExp": _reduction(flops_each=2),
    "ArgMax ArgMin": OpRule(
        lambda call: rules.reduced(call, [call.attr("axis", 0)], bool(call.attr("keepdims", 1))),
        per_input(),
        dtypes=typed("int64"),
    ),
    "RandomNormalLike RandomUniformLike Bernoulli": rules.drawing(unary(dtypes=_drawn_type)),
    "RandomNormal RandomUniform Multinomial": rules.drawing(OpRule(None, per_output())),
    "GridSample RoiAlign": OpRule(None, per_output(formulas.INTERPOLATE_FLOPS)),
}

_VALUE_DEPENDENT = {
    "NonZero": OpRule(
        lambda call: np.array(np.nonzero(call.data())),
        per_input(),
        dtypes=typed("int64"),
        uses=needs(0, uses.THRESHOLD),
    ),
    "Compress": OpRule(None, per_input(), uses=needs(1, uses.THRESHOLD)),
    "Unique": OpRule(None, per_input()),
    # These do no MACs, but their other work has no formula.
    "NonMaxSuppression": OpRule(uses=rules.suppresses),
    """DFT STFT Det AffineGrid MaxRoiPool ImageDecoder RegexFullMatch StringConcat StringNormalizer
    StringSplit TfIdfVectorizer""": OpRule(),
    "Loop": OpRule(uses=lambda _: {0: uses.COUNT, 1: uses.CONDITION}),
}

RULES = rules.table({**ONNX_SHARED, **LAYERS, **MOVEMENT, **_ARITHMETIC, **_VALUE_DEPENDENT})
