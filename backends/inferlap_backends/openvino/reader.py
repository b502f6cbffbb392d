"""Reads an IR model into the operator graph. OpenVINO works out the shapes."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

from inferlap.graph import Graph, InputRequest, Operator, Shape, Tensor, formulas
from inferlap_backends.openvino import models
from inferlap_backends.openvino.runtime import ov

# They move or rename values, and do no arithmetic.
_MOVES = {
    "Assign", "Broadcast", "Concat", "Convert", "DepthToSpace", "Gather", "GatherElements", "GatherND", "Pad", "Range",
    "ReadValue", "Reshape", "ShapeOf", "Slice", "SpaceToDepth", "Split", "Squeeze", "StridedSlice", "Tile", "Transpose",
    "Unsqueeze", "VariadicSplit",
}  # fmt: skip
# They may hide products for which there is no formula here.
_UNCOUNTED = ("Attention", "Cell", "Convolution", "DFT", "Einsum", "If", "Loop", "Sequence", "TensorIterator")
RANDOM = ("Multinomial", "RandomUniform")


def read(path: Path, request: InputRequest) -> Graph:
    """Returns the model's operator graph at the requested shapes."""
    model = models.load(ov.Core(), path, "openvino")
    specs = models.input_specs(model)
    models.resize(model, request.shapes(specs), path.name)
    places: dict[Any, int] = {}
    tensors: list[Tensor] = []
    operators = []
    for node in model.get_ordered_ops():
        if (op_type := node.get_type_name()) == "Result":
            continue
        reads = tuple(places[port] for port in node.input_values())
        constant = op_type not in ("Parameter", "ReadValue", *RANDOM) and all(tensors[each].constant for each in reads)
        writes = tuple(range(len(tensors), len(tensors) + len(node.outputs())))
        places |= zip(node.outputs(), writes, strict=True)
        tensors += [_tensor(port, constant) for port in node.outputs()]
        if op_type not in ("Parameter", "Constant"):
            cost = (
                formulas.Cost() if constant else _cost(op_type, [tensors[each].shape for each in (*reads, writes[0])])
            )
            macs, flops = (cost.macs, cost.flops) if cost else (None, None)
            integer, branches = "float" not in tensors[writes[0]].dtype, op_type in ("If", "Loop", "TensorIterator")
            operator = Operator(node.friendly_name, op_type, reads, writes, macs, flops, integer, branches)
            operators.append(replace(operator, random_types=(op_type,)) if op_type in RANDOM else operator)
    inputs = tuple(places[port] for port in model.inputs)
    outputs = tuple(places[port.node.input_value(0)] for port in model.outputs)
    return Graph(specs, tuple(tensors), tuple(operators), inputs, outputs)


def products(op_type: str, shapes: Sequence[Shape]) -> formulas.Cost | None:
    """The work of a convolution or a matrix product, from the shapes of its inputs and then of its output."""
    source, output = shapes[0], shapes[-1]
    if op_type in ("Convolution", "GroupConvolution"):
        return formulas.convolution(output, shapes[1], output[1])
    if op_type in ("ConvolutionBackpropData", "GroupConvolutionBackpropData", "Deconvolution"):
        return formulas.transposed_convolution(source, shapes[1], source[1])
    if op_type in ("MatMul", "FullyConnected"):
        transposed = len(output) >= len(source) > 1 and len(shapes[1]) > 1 and output[-2] != source[-2]
        return formulas.matrix_product(output, source[-2 if transposed else -1])
    return None


def _tensor(port: Any, constant: bool) -> Tensor:
    dtype, shape = models.dtype(port), models.shape(port)
    return Tensor(models.port_name(port), dtype, shape, formulas.size_bytes(dtype, shape), constant)


def _cost(op_type: str, shapes: Sequence[Shape | None]) -> formulas.Cost | None:
    known = [each for each in shapes if each is not None]
    if op_type in _MOVES:
        return formulas.Cost()
    if len(known) < len(shapes):
        return None
    if op_type == "ScaledDotProductAttention":
        query, key, value = known[:3]
        return formulas.attention(prod(query[:-1]), key[-2], 1, query[-1], value[-1])
    if cost := products(op_type, known):
        return cost
    return None if op_type.endswith(_UNCOUNTED) else formulas.elementwise(max(known, key=prod))
