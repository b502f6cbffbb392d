"""Small models that compute the same in other layouts and types, and the bare way to run them."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

FLOAT, INT8 = onnx.TensorProto.FLOAT, onnx.TensorProto.INT8
INPUT_SCALE, OUTPUT_SCALE = np.float32(1 / 255), np.float32(0.05)


def save(path, nodes, inputs, outputs, **weights):
    """`inputs` and `outputs` hold a name, a type and a shape for each."""
    ends = ([helper.make_tensor_value_info(*each) for each in side] for side in (inputs, outputs))
    stored = [numpy_helper.from_array(np.asarray(values), name) for name, values in weights.items()]
    graph = helper.make_graph(nodes, "model", *ends, stored)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return path


def node(op_type, inputs, output, **attributes):
    return helper.make_node(op_type, inputs.split(), [output], **attributes)


def dense(path, shape=("batch", 16)):
    weights = np.random.default_rng(0).normal(size=(16, 8)).astype("f4")
    return save(path, [node("MatMul", "x w", "y")], [("x", FLOAT, shape)], [("y", FLOAT, None)], w=weights)


def conv(path, shape=(1, 3, 8, 8), *, nhwc=False, int8=False, classifies=False, seed=0):
    """A convolution to 4 channels. `shape` is in NCHW."""
    weights = {"w": np.random.default_rng(seed).normal(size=(4, shape[1], *[3] * (len(shape) - 2))).astype("f4") / 3}
    steps = [("Conv", "w", {"pads": [1] * (2 * len(shape) - 4)})]
    if classifies:
        steps += [("ReduceMax", "", {"axes": [2, 3], "keepdims": 0})]
    if nhwc:
        shape = (shape[0], *shape[2:], shape[1])
        steps = [("Transpose", "", {"perm": [0, 3, 1, 2]}), *steps]
        steps += [] if classifies else [("Transpose", "", {"perm": [0, 2, 3, 1]})]
    if int8:
        weights |= {"in_scale": INPUT_SCALE, "in_zero": np.int8(-128), "scale": OUTPUT_SCALE, "zero": np.int8(3)}
        steps = [("DequantizeLinear", "in_scale in_zero", {}), *steps, ("QuantizeLinear", "scale zero", {})]
    names = ["x", *(f"t{place}" for place in range(1, len(steps))), "y"]
    nodes = [node(op, f"{names[at]} {more}", names[at + 1], **given) for at, (op, more, given) in enumerate(steps)]
    kind = INT8 if int8 else FLOAT
    return save(path, nodes, [("x", kind, shape)], [("y", kind, None)], **weights)


def bare_onnx(path, examples):
    session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    return np.array([session.run(None, {session.get_inputs()[0].name: each[None]})[0][0] for each in examples])
