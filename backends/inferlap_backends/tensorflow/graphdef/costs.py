"""Counts the work of TensorFlow's operators, by the formulas that all formats share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod

from inferlap.graph import Shape, formulas
from inferlap.graph.deduction.nodes import Undeducible
from inferlap.graph.formulas import Cost
from inferlap_backends.tensorflow.graphdef.nodes import FlatNode


@dataclass(frozen=True)
class ShapedNode:
    """A node with the shapes of its tensors. Asking for one that is known only at run time raises `Undeducible`."""

    node: FlatNode
    inputs: Sequence[Shape | None]
    first_output: Shape | None

    def input(self, place: int = 0) -> Shape:
        return _known(self.inputs[place])

    @property
    def output(self) -> Shape:
        return _known(self.first_output)


def _known(shape: Shape | None) -> Shape:
    if shape is None:
        raise Undeducible
    return shape


def _convolution(op: ShapedNode) -> Cost:
    return formulas.convolution(op.output, op.input(1), op.input(1)[-1])


def _depthwise(op: ShapedNode) -> Cost:
    return formulas.convolution(op.output, op.input(1), prod(op.input(1)[-2:]))


def _transposed(op: ShapedNode) -> Cost:
    return formulas.transposed_convolution(op.input(2), op.input(1), op.input(1)[-1])


def _matrix_product(op: ShapedNode) -> Cost:
    flipped = op.node.flag("transpose_a") or op.node.flag("adj_x")
    return formulas.matrix_product(op.output, op.input()[-2 if flipped else -1])


def _einsum(op: ShapedNode) -> Cost:
    shapes = [op.input(place) for place in range(len(op.inputs))]
    return formulas.einsum(op.node.source.attr["equation"].s.decode(), shapes)[1]


def _recurrent(source: int, matrices: Sequence[int], flops_each: int) -> Callable[[ShapedNode], Cost]:
    def cost(op: ShapedNode) -> Cost:
        return formulas.recurrent(prod(op.input(source)[:-1]), map(op.input, matrices), op.output[-1], flops_each)

    return cost


def _with_bias(product: Callable[[ShapedNode], Cost]) -> Callable[[ShapedNode], Cost]:
    return lambda op: product(op) + formulas.elementwise(op.output, len(op.inputs) - 2)


def _per_output(flops_each: int = 1) -> Callable[[ShapedNode], Cost]:
    return lambda op: formulas.elementwise(op.output, flops_each)


_MULTIPLYING: dict[str, Callable[[ShapedNode], Cost]] = {
    "Conv2D Conv3D Conv QuantizedConv2D": _convolution,
    "DepthwiseConv2dNative": _depthwise,
    "Conv2DBackpropInput Conv3DBackpropInputV2": _transposed,
    "MatMul QuantizedMatMul BatchMatMul BatchMatMulV2 BatchMatMulV3": _matrix_product,
    "_FusedConv2D": _with_bias(_convolution),
    "_FusedDepthwiseConv2dNative": _with_bias(_depthwise),
    "_FusedMatMul": _with_bias(_matrix_product),
    "Einsum": _einsum,
    "LSTMBlockCell": _recurrent(0, [3], formulas.LSTM_FLOPS),
    "BlockLSTM BlockLSTMV2": _recurrent(1, [4], formulas.LSTM_FLOPS),
    "GRUBlockCell": _recurrent(0, [2, 3], formulas.GRU_FLOPS),
}
_ELEMENTWISE: dict[str, Callable[[ShapedNode], Cost]] = {
    """Abs Acos Add AddV2 Asin Atan Atan2 BiasAdd BiasAddV1 BitwiseAnd BitwiseOr BitwiseXor Ceil ClipByValue ComplexAbs
    Cos Cosh Div DivNoNan Elu Equal Erf Erfc Exp Expm1 Floor FloorDiv FloorMod Greater GreaterEqual Inv IsFinite IsInf
    IsNan LeakyRelu Less LessEqual Log Log1p LogicalAnd LogicalNot LogicalOr Maximum Minimum Mod Mul MulNoNan Neg
    NotEqual Pow QuantizedAdd QuantizedBiasAdd QuantizedMul QuantizedRelu QuantizedRelu6 RealDiv Reciprocal Relu Relu6
    Rint Round Rsqrt Select SelectV2 Selu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Square Sub Tan Tanh
    Cumprod Cumsum""": _per_output(),
    "SquaredDifference": _per_output(2),
    """BatchNormWithGlobalNormalization Dequantize FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FusedBatchNorm
    FakeQuantWithMinMaxVarsPerChannel FusedBatchNormV2 FusedBatchNormV3 QuantizeAndDequantizeV2 QuantizeAndDequantizeV4
    QuantizeV2 Requantize""": _per_output(formulas.SCALE_SHIFT_FLOPS),
    "LogSoftmax Softmax": _per_output(formulas.SOFTMAX_FLOPS),
    "LRN": _per_output(formulas.RMS_NORMALISE_FLOPS),
    "CropAndResize ResizeBilinear": _per_output(formulas.INTERPOLATE_FLOPS),
    "AddN": lambda op: formulas.elementwise(op.output, len(op.inputs) - 1),
    "All Any ArgMax ArgMin Max Mean Min Prod RequantizationRange Sum TopKV2": lambda op: formulas.elementwise(
        op.input()
    ),
    "AvgPool AvgPool3D MaxPool MaxPool3D QuantizedAvgPool QuantizedMaxPool": lambda op: formulas.elementwise(
        op.output, prod(op.node.source.attr["ksize"].list.i)
    ),
    """Assert AssignVariableOp BatchToSpaceND Bitcast BroadcastArgs BroadcastTo Cast CheckNumerics Concat ConcatV2
    DecodeRaw DecodeWav DepthToSpace DisableCopyOnRead EnsureShape Enter Exit ExpandDims Fill Gather GatherNd GatherV2
    HashTableV2 Identity IdentityN LookupTableFindV2 LoopCond MatrixBandPart Merge MirrorPad NextIteration NoOp OneHot
    OnesLike Pack Pad PadV2 PlaceholderWithDefault Range Rank ReadVariableOp Reshape ResizeNearestNeighbor
    ResourceGather ReverseSequence ReverseV2 Roll ScatterNd Shape ShapeN Size Slice Snapshot SpaceToBatchND
    SpaceToDepth Split SplitV Squeeze StopGradient StridedSlice Switch TensorListFromTensor TensorListReserve
    TensorListStack TensorScatterUpdate Tile Transpose Unpack Where ZerosLike""": lambda _: Cost(),
}
_FORMULAS = {
    op: (formula, table is _MULTIPLYING)
    for table in (_MULTIPLYING, _ELEMENTWISE)
    for ops, formula in table.items()
    for op in ops.split()
}


def work(op: ShapedNode, *, runs_once: bool) -> tuple[int | None, int | None]:
    """A node's MACs and FLOPs. One in a loop or a branch runs as often as values say, so its work is not known."""
    if op.node.op not in _FORMULAS:
        return None, None
    formula, multiplies = _FORMULAS[op.node.op]
    try:
        cost = formula(op)
    except Undeducible:
        cost = None
    if cost is not None and (runs_once or cost == Cost()):
        return cost.macs, cost.flops
    return None if multiplies else 0, None
