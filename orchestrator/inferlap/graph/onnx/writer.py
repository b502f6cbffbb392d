"""Writes the built-in models as .onnx files."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from inferlap.graph.builtin import INPUT, OUTPUT, BuiltinLayer, network
from inferlap.graph.inputs import Shape

_OPSET, _IR_VERSION = 13, 7

_NodeRecipe = tuple[str, dict[str, NDArray[Any]], dict[str, Any]]
"""An operator, the constants that follow its first input, and its attributes."""


def _convolution(layer: BuiltinLayer) -> _NodeRecipe:
    kernel, bias = layer.weights
    depthwise = layer.kind == "depthwise"
    # SAME padding of an even side, where the odd pixel goes last.
    padding = kernel.shape[0] - layer.stride
    before, after = padding // 2, padding - padding // 2
    attributes = {
        "group": len(bias) if depthwise else 1,
        "kernel_shape": kernel.shape[:2],
        "strides": [layer.stride] * 2,
        "pads": [before, before, after, after],
    }
    return "Conv", {"kernel": kernel.transpose((2, 3, 0, 1) if depthwise else (3, 2, 0, 1)), "bias": bias}, attributes


def _recipes(layer: BuiltinLayer) -> list[_NodeRecipe]:
    recipes: list[_NodeRecipe]
    if layer.kind == "dense":
        recipes = [("Gemm", {"kernel": layer.weights[0].T, "bias": layer.weights[1]}, {"transB": 1})]
    elif layer.kind == "mean":
        recipes = [("GlobalAveragePool", {}, {}), ("Flatten", {}, {})]
    elif layer.kind == "softmax":
        recipes = [("Softmax", {}, {})]
    else:
        recipes = [_convolution(layer)]
    if layer.activation == "relu":
        recipes.append(("Relu", {}, {}))
    elif layer.activation == "relu6":
        recipes.append(("Clip", {"min": np.array(0, np.float32), "max": np.array(6, np.float32)}, {}))
    return recipes


def _port(name: str, shape: Shape) -> Any:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *shape])


def write_builtin(name: str, path: Path) -> None:
    model = network(name)
    nodes, constants, last = [], [], INPUT
    if len(model.input_shape) == 3:
        last = "channels_first"
        nodes.append(helper.make_node("Transpose", [INPUT], [last], last, perm=[0, 3, 1, 2]))
    for layer in model.layers:
        for place, (op_type, arrays, attributes) in enumerate(_recipes(layer)):
            result = f"{layer.name}/{op_type}" if place else layer.name
            stored = [numpy_helper.from_array(array, f"{layer.name}/{part}") for part, array in arrays.items()]
            inputs = [last, *(each.name for each in stored)]
            nodes.append(helper.make_node(op_type, inputs, [result], result, **attributes))
            constants += stored
            last = result
    ports = [_port(INPUT, model.input_shape)], [_port(OUTPUT, model.layers[-1].shape)]
    graph = helper.make_graph(nodes, name, *ports, constants)
    written = helper.make_model(graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION)
    path.write_bytes(written.SerializeToString())
