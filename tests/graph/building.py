"""Small model files, made with each format's own library."""

import numpy as np
import pytest

SCALE, ZERO = np.array(0.5, np.float32), np.array(0, np.uint8)


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def packed(*shape):
    return ones(*shape, dtype=np.uint8)


def case(op_type, inputs, macs=0, **attributes):
    """The arguments of `onnx_node`, and the node's MACs."""
    return pytest.param(op_type, inputs, attributes, macs, id=op_type)


def value_info(name, dtype=None, shape=None):
    from onnx import ValueInfoProto, helper

    if dtype is None:
        return ValueInfoProto(name=name)
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def onnx_text(folder, text, opset=21):
    """A model in ONNX's textual syntax."""
    import onnx.parser

    header = f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1, "local" : 1]>'
    path = folder / "model.onnx"
    onnx.save(onnx.parser.parse_model(header + text), path)
    return path


def onnx_node(folder, op_type, inputs, outputs=1, **attributes):
    """One node. An input is an array for a weight, (dtype, shape) for an input of the model, or None if left out."""
    import onnx

    domain, _, op_type = op_type.rpartition(":")
    names = ["" if each is None else f"x{place}" for place, each in enumerate(inputs)]
    results = [f"y{place}" for place in range(outputs)]
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(op_type, names, results, domain=domain, **attributes)],
        "test",
        [value_info(name, *each) for name, each in zip(names, inputs, strict=True) if isinstance(each, tuple)],
        list(map(value_info, results)),
        [
            onnx.numpy_helper.from_array(each, name)
            for name, each in zip(names, inputs, strict=True)
            if isinstance(each, np.ndarray)
        ],
    )
    opsets = [onnx.helper.make_opsetid("", 23), onnx.helper.make_opsetid("com.microsoft", 1)]
    path = folder / "model.onnx"
    onnx.save(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
    return path


class TFLiteFile:
    """Float32 tensors only. An operator's input is a tensor's place, a shape for a weight, or None if left out."""

    def __init__(self):
        from ai_edge_litert import schema_py_generated

        self.schema = schema_py_generated
        self.model = self.schema.ModelT()
        self.model.version, self.model.buffers = 3, [self.schema.BufferT()]
        self.model.operatorCodes, self.model.subgraphs = [], []
        self.subgraph()

    def subgraph(self):
        self.current = self.schema.SubGraphT()
        self.current.tensors, self.current.inputs, self.current.outputs, self.current.operators = [], [], [], []
        self.model.subgraphs.append(self.current)

    def tensor(self, shape=(), **fields):
        tensor = self.schema.TensorT()
        tensor.name, tensor.shape = f"t{len(self.current.tensors)}", list(shape)
        vars(tensor).update(fields)
        self.current.tensors.append(tensor)
        return len(self.current.tensors) - 1

    def input(self, *shape):
        self.current.inputs.append(self.tensor(shape))
        return self.current.inputs[-1]

    def state(self, *shape):
        return self.tensor(shape, isVariable=True)

    def weight(self, shape, **fields):
        buffer = self.schema.BufferT()
        vars(buffer).update(fields or {"data": ones(*shape).view(np.uint8).ravel()})
        self.model.buffers.append(buffer)
        return self.tensor(shape, buffer=len(self.model.buffers) - 1)

    def operator(self, op_type, inputs, options=None, outputs=1, **fields):
        code, operator = self.schema.OperatorCodeT(), self.schema.OperatorT()
        code.builtinCode = getattr(self.schema.BuiltinOperator, op_type)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        operator.opcodeIndex = len(self.model.operatorCodes)
        operator.inputs = [-1 if x is None else self.weight(x) if isinstance(x, tuple) else x for x in inputs]
        self.current.outputs = operator.outputs = [self.tensor() for _ in range(outputs)]
        if options:
            union = "" if hasattr(self.schema.BuiltinOptions, options) else "2"
            table = getattr(self.schema, f"{options}T")()
            vars(table).update(fields)
            setattr(operator, f"builtinOptions{union}", table)
            kind = getattr(getattr(self.schema, f"BuiltinOptions{union}"), options)
            setattr(operator, f"builtinOptions{union}Type", kind)
        self.model.operatorCodes.append(code)
        self.current.operators.append(operator)

    def save(self, folder):
        import flatbuffers

        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), file_identifier=b"TFL3")
        path = folder / "model.tflite"
        path.write_bytes(builder.Output())
        return path
