"""Asks the onnx package for the shapes of the rarer standard operators, which have no rule here."""

from inferlap.graph.deduction.nodes import DeclaredTensor, OpCall, Undeducible
from inferlap.graph.onnx.schema import DTYPES
from inferlap.graph.onnx.tensors import declaration
from inferlap.graph.onnx.wire import Message


def infer(node: Message, opset: int, call: OpCall) -> list[DeclaredTensor]:
    """The node's outputs, as the onnx package infers them from its inputs."""
    known = {str(key): call.input(place) for place, key in enumerate(call.node.inputs) if key is not None}
    if any(each.shape is None or each.dtype == "unknown" for each in known.values()):
        raise Undeducible

    import onnx
    from google.protobuf.message import DecodeError

    types = {
        name: onnx.helper.make_tensor_type_proto(DTYPES.index(each.dtype), each.shape) for name, each in known.items()
    }
    data = {
        name: onnx.numpy_helper.from_array(each.data, name) for name, each in known.items() if each.data is not None
    }
    try:
        schema = onnx.defs.get_schema(call.node.op_type, opset)
        opsets = [onnx.helper.make_opsetid("", opset)]
        found = onnx.shape_inference.infer_node_outputs(
            schema, onnx.NodeProto.FromString(bytes(node)), types, data, opset_imports=opsets
        )
    except (
        DecodeError,
        RuntimeError,
        onnx.defs.SchemaError,
        onnx.checker.ValidationError,
        onnx.shape_inference.InferenceError,
    ):
        raise Undeducible from None
    infos = (onnx.ValueInfoProto(type=found.get(str(key))).SerializeToString() for key in call.node.outputs)
    return [declaration(Message(info, 0, len(info))) for info in infos]
