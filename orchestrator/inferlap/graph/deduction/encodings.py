"""Finds how a model encodes real values at its two ends: their quantisation, and the place of the channels."""

from collections.abc import Iterator

from inferlap.graph.deduction.deducer import DeducedBody
from inferlap.graph.deduction.nodes import FunctionBody, KnownTensor, OpCall
from inferlap.graph.inputs import Quantisation

_CHANNELS_FIRST = {
    **dict.fromkeys(("Conv", "ConvTranspose", "ConvInteger", "QLinearConv", "FusedConv"), True),
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", "CONV_3D"), False),
}
_READS_QUANTISED = ("DequantizeLinear", "QLinearConv", "QLinearMatMul")
_PLACE_OF_OUTPUT_SCALE = {"QuantizeLinear": 1, "QLinearConv": 6, "QLinearMatMul": 6}


def quantisations(
    body: FunctionBody, inputs: list[KnownTensor], walked: DeducedBody
) -> dict[KnownTensor, Quantisation]:
    """Those of the inputs and outputs. A .tflite file declares them, and in ONNX they are operands of a node."""
    ends = zip((*body.inputs, *body.outputs), (*inputs, *walked.outputs), strict=False)
    of_operands = dict(pair for each in walked.nodes for pair in _quantised_operands(each.call))
    found = {
        tensor: (key in body.declared and body.declared[key].quantisation) or of_operands.get(tensor)
        for key, tensor in ends
        if tensor and tensor.dtype in ("int8", "uint8", "int16", "uint16")
    }
    return {tensor: each for tensor, each in found.items() if each and each.scale > 0}


def _quantised_operands(call: OpCall) -> Iterator[tuple[KnownTensor, Quantisation | None]]:
    if call.node.op_type in _READS_QUANTISED and call.inputs and call.inputs[0]:
        yield call.inputs[0], _quantisation_at(call, 1)
    if (place := _PLACE_OF_OUTPUT_SCALE.get(call.node.op_type)) and call.outputs:
        yield call.outputs[0], _quantisation_at(call, place)


def _quantisation_at(call: OpCall, place: int) -> Quantisation | None:
    """From the scale at that place and the zero point after it, if they are stored and hold for the whole tensor."""
    given = [each.data for each in call.inputs[place : place + 2] if each]
    numbers = [each.item() for each in given if each is not None and each.size == 1]
    return Quantisation(*numbers) if given and len(numbers) == len(given) else None


def channels_first(tensor: KnownTensor, walked: DeducedBody) -> bool | None:
    """Whether an input has its channels before its other axes, judged by the first convolution that it reaches."""
    transposed = {tensor: False}
    for call in (each.call for each in walked.nodes if len(tensor.shape or ()) > 2):
        read = next((each for each in call.inputs if each in transposed), None)
        if read is None or not call.outputs:
            continue
        op_type, written = call.node.op_type, call.outputs[0]
        if op_type in _CHANNELS_FIRST:
            return _CHANNELS_FIRST[op_type] != transposed[read]
        if op_type.lower() == "transpose":
            transposed[written] = not transposed[read]
        elif written.shape == read.shape or "pad" in op_type.lower():
            transposed[written] = transposed[read]
    return None
