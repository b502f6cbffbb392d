"""Imports a model into Relax, and marks where each of its operators ends.

This is the one module that reaches into TVM's importers, which keep no record of where a binding came from.
"""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

from tvm import relax

from inferlap.backend import ModelError, Setup, Unsupported
from inferlap.graph import ONNX, TFLITE, Format, InputSpec, Shape
from inferlap_backends.common import blamed, check_shape
from inferlap_backends.pt2 import EXPORTED_PROGRAM, require_torch
from inferlap_backends.tvm.compiler import origins


@dataclass(frozen=True)
class ImportedModel:
    """A model as a Relax module, with its inputs and the names of its outputs."""

    module: Any
    """Its function `main` takes `inputs` in order, at fixed shapes."""
    inputs: tuple[InputSpec, ...]
    outputs: tuple[str, ...]


def read(setup: Setup) -> ImportedModel:
    """Imports the case's model with the frontend for its format."""
    importer = {ONNX.name: _onnx, TFLITE.name: _tflite, EXPORTED_PROGRAM.name: _exported_program}[setup.format]
    with blamed(f"TVM cannot import {setup.path.name}", advice="Another backend may run it."):
        return importer(setup)


def _converted(builder: Any, place: int, op_type: str, convert: Callable[[], Any]) -> Any:
    with blamed(f"TVM cannot import the operator {op_type}", advice="Another backend may run it."):
        return origins.mark(builder, convert(), place)


def _inputs(setup: Setup, file_format: Format) -> tuple[tuple[InputSpec, ...], dict[str, Shape]]:
    assert file_format.read is not None
    specs = file_format.read(setup.path, setup.request).input_specs
    if strings := [spec.name for spec in specs if spec.dtype == "string"]:
        raise ModelError(f"TVM has no string tensors, and the input {strings[0]} is one. Another backend may run it.")
    return specs, setup.request.shapes(specs)


def _onnx(setup: Setup) -> ImportedModel:
    import onnx
    from tvm.relax.frontend.onnx.onnx_frontend import ONNXGraphImporter

    specs, shapes = _inputs(setup, ONNX)
    model = onnx.load(setup.path)
    places = itertools.count()

    class Importer(ONNXGraphImporter):  # type: ignore[misc]
        def _convert_operator(self, op_name: str, *rest: Any) -> Any:
            return _converted(self.bb, next(places), op_name, partial(super()._convert_operator, op_name, *rest))

    opset = next((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), 1)
    importer = Importer({name: list(shape) for name, shape in shapes.items()}, {})
    return ImportedModel(importer.from_onnx(model.graph, opset), specs, tuple(each.name for each in model.graph.output))


def _tflite(setup: Setup) -> ImportedModel:
    if find_spec("tflite") is None:
        raise Unsupported("TVM reads .tflite files with the package tflite. Install it: pip install 'inferlap[tvm]'")
    from tvm.relax.frontend.tflite import tflite_frontend as frontend

    specs, shapes = _inputs(setup, TFLITE)
    model = _tflite_function(setup)
    places = itertools.count()

    class Converter(frontend.OperatorConverter):  # type: ignore[misc]
        def __init__(self, *arguments: Any) -> None:
            super().__init__(*arguments)
            # Branches and loop bodies get converters of their own, whose operators are not the graph's.
            if self.subgraph is model.Subgraphs(0):
                self.convert_map: Mapping[str, Any] = {
                    op_type: partial(self._marked, op_type, convert) for op_type, convert in self.convert_map.items()
                }

        def get_op_code_str(self, op: Any) -> str:
            """TVM refuses a custom operator without naming it."""
            try:
                return str(super().get_op_code_str(op))
            except NotImplementedError:
                code = model.OperatorCodes(op.OpcodeIndex())
                return str((code.CustomCode() or b"").decode() or f"builtin {code.BuiltinCode()}")

        def convert_pool2d(self, op: Any, pool_type: str) -> Any:
            result = super().convert_pool2d(op, pool_type)
            return _rounded_mean(result) if pool_type == "average" and self.is_quantized(op) else result

        def _marked(self, op_type: str, convert: Callable[..., Any], op: Any) -> Any:
            return _converted(self.bb, next(places), op_type, partial(convert, op=op))

    module = frontend.from_tflite(model, shapes, op_converter=Converter)
    by_name = {spec.name: spec for spec in specs}
    subgraph = model.Subgraphs(0)
    return ImportedModel(
        module,
        tuple(by_name[frontend.get_tensor_name(subgraph, tensor)] for tensor in subgraph.InputsAsNumpy()),
        tuple(frontend.get_tensor_name(subgraph, tensor) for tensor in subgraph.OutputsAsNumpy()),
    )


def _rounded_mean(call: Any) -> Any:
    """Rounds a quantised average as TensorFlow Lite does. TVM truncates it, which shifts a classifier's every logit."""
    first, *rest = call.args
    if call.op.name != "relax.nn.avg_pool2d":
        return relax.Call(call.op, [_rounded_mean(first), *rest], call.attrs)
    mean = relax.Call(call.op, [relax.op.astype(first, "float32")], call.attrs)
    return mean + relax.op.sign(mean) * relax.const(0.5)


def _tflite_function(setup: Setup) -> Any:
    """Returns the model with the chosen signature's subgraph in first place, since TVM imports no other."""
    import tflite

    model = tflite.Model.GetRootAsModel(setup.path.read_bytes(), 0)
    signatures = {
        each.SignatureKey().decode(): each.SubgraphIndex()
        for each in map(model.SignatureDefs, range(model.SignatureDefsLength()))
    }
    subgraphs = [model.Subgraphs(index) for index in range(model.SubgraphsLength())]
    subgraphs[0] = subgraphs[signatures.get(setup.request.signature_among(signatures), 0)]

    class Reordered(tflite.Model):  # type: ignore[misc]
        Subgraphs = subgraphs.__getitem__

    reordered = Reordered()
    reordered.Init(model._tab.Bytes, model._tab.Pos)
    return reordered


def _exported_program(setup: Setup) -> ImportedModel:
    require_torch()
    from tvm.relax.frontend.torch.exported_program_translator import ExportedProgramImporter

    from inferlap_backends.pt2 import reader

    program = reader.load_decomposed(setup.path)
    specs = reader.input_specs(program)
    places = {node: place for place, node in enumerate(reader.calls(program))}
    importer = ExportedProgramImporter()

    def marked(op_type: str, convert: Callable[[Any], Any], node: Any) -> Any:
        if node not in places:
            return convert(node)
        return _converted(importer.block_builder, places[node], op_type, partial(convert, node))

    importer.convert_map = {name: partial(marked, name, convert) for name, convert in importer.convert_map.items()}
    module = importer.from_exported_program(program, False, False, False, None)
    module["main"] = _at_shapes(module["main"], specs, setup.request.shapes(specs))
    return ImportedModel(module, specs, tuple(map(str, program.graph_signature.user_outputs)))


def _at_shapes(function: Any, specs: tuple[InputSpec, ...], shapes: Mapping[str, Shape]) -> Any:
    """Binds the free dimensions of an exported program. Its fixed ones are built into its operators."""
    sizes: dict[Any, int] = {}
    for spec, parameter in zip(specs, function.params, strict=True):
        shape = shapes[spec.name]
        check_shape(spec.name, spec.shape or (), shape)
        sizes |= {dim: size for dim, size in zip(parameter.ty.shape, shape, strict=True) if isinstance(dim, relax.Var)}
    return function.bind_symbolic_vars(sizes) if sizes else function
