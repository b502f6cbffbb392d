"""The runtimes as judges: each tensor's real shape and type, against what the reader found."""

import numpy as np


def feed(graph):
    """The highest value that each input's use allows, so that a range that is too wide fails."""
    arrays = {}
    for spec, place in zip(graph.input_specs, graph.inputs, strict=True):
        value = 0 if spec.use is None else spec.use.range[1] if spec.use.value is None else spec.use.value
        arrays[spec.name] = np.array(np.broadcast_to(value, graph.tensors[place].shape), spec.dtype)
    return arrays


def _mismatches(graph, real):
    written = [graph.tensors[place] for operator in graph.operators for place in operator.outputs]
    assert written
    return [(each, real[each.name]) for each in written if (each.shape, each.dtype) != real[each.name]]


def tflite_mismatches(path, graph):
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    interpreter = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)
    arrays, details = feed(graph), interpreter.get_input_details()
    assert [each["name"] for each in details] == list(arrays)
    for each in details:
        interpreter.resize_tensor_input(each["index"], arrays[each["name"]].shape)
    interpreter.allocate_tensors()
    for each in details:
        interpreter.set_tensor(each["index"], arrays[each["name"]])
    interpreter.invoke()
    tensors = interpreter.get_tensor_details()
    return _mismatches(graph, {each["name"]: (tuple(each["shape"]), np.dtype(each["dtype"]).name) for each in tensors})


def onnx_mismatches(path, graph):
    import onnx
    import onnxruntime

    model = onnx.load(path)
    listed = {each.name for each in model.graph.output}
    for name in (name for node in model.graph.node for name in node.output if name and name not in listed):
        model.graph.output.add(name=name)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    assert [each.name for each in session.get_inputs()] == [spec.name for spec in graph.input_specs]
    results = zip(session.get_outputs(), session.run(None, feed(graph)), strict=True)
    return _mismatches(graph, {each.name: (array.shape, array.dtype.name) for each, array in results})
