"""Writes the built-in models as frozen graphs."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inferlap.graph.builtin import INPUT, BuiltinLayer, network
from inferlap_backends.tensorflow.graphdef import protos

_GRAPH_VERSION = 1205
"""The graph version of TensorFlow 2.10. A graph without a version is read by TensorFlow 0.x's rules."""


def write_builtin(name: str, path: Path) -> None:
    described = network(name)
    graph = protos.GraphDef(versions={"producer": _GRAPH_VERSION})
    protos.add_placeholder(graph, INPUT, protos.FLOAT32, (None, *described.input_shape))
    for before, layer in zip([INPUT, *(each.name for each in described.layers)], described.layers, strict=False):
        _add_layer(graph, layer, before)
    path.write_bytes(graph.SerializeToString(deterministic=True))


def _add_layer(graph: protos.Proto, layer: BuiltinLayer, before: str) -> None:
    def add(op: str, *inputs: str, **attrs: Any) -> str:
        node = graph.node.add(name=f"{layer.name}/{op}", op=op, input=inputs)
        for key, value in {"T": {"type": protos.FLOAT32}, **attrs}.items():
            node.attr[key].MergeFrom(type(node.attr[key])(**value))
        return str(node.name)

    if layer.kind == "softmax":
        add("Softmax", before)
    elif layer.kind == "mean":
        add("Mean", before, _constant(graph, f"{layer.name}/axes", np.array([1, 2], np.int32)))
    else:
        kernel = _constant(graph, f"{layer.name}/kernel", layer.weights[0])
        bias = _constant(graph, f"{layer.name}/bias", layer.weights[1])
        if layer.kind == "dense":
            product = add("MatMul", before, kernel)
        else:
            op = "Conv2D" if layer.kind == "conv" else "DepthwiseConv2dNative"
            strides = {"list": {"i": [1, layer.stride, layer.stride, 1]}}
            product = add(op, before, kernel, strides=strides, padding={"s": b"SAME"})
        biased = add("BiasAdd", product, bias)
        if layer.activation:
            add(layer.activation.capitalize(), biased)
    graph.node[-1].name = layer.name


def _constant(graph: protos.Proto, name: str, array: NDArray[Any]) -> str:
    node = graph.node.add(name=name, op="Const")
    tensor = node.attr["value"].tensor
    node.attr["dtype"].type = tensor.dtype = protos.INT32 if array.dtype == np.int32 else protos.FLOAT32
    protos.set_dimensions(tensor.tensor_shape, array.shape)
    tensor.tensor_content = array.tobytes()
    return name
