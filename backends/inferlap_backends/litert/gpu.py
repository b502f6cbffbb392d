"""The session for LiteRT's GPU accelerator, which only `CompiledModel` reaches."""

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from ai_edge_litert.compiled_model import CompiledModel, GpuOptions, HardwareAccelerator, Options
from ai_edge_litert.options import CpuOptions
from numpy.typing import NDArray

from inferlap.backend import Hooks, ModelError, Ran, Session, Setup, Unsupported
from inferlap.graph import Graph, InputSpec
from inferlap_backends.common import few_operators
from inferlap_backends.litert.failures import REFUSALS, load_failure, run_failure
from inferlap_backends.litert.gpu_log import CompileLog, logged
from inferlap_backends.litert.model import Arrays, InterpreterPackage, LoadedModel


class GpuSession(Session):
    """A model on the GPU. It is compiled in `feed`, once the shapes are known."""

    def __init__(self, runtime: InterpreterPackage, setup: Setup) -> None:
        if setup.options["delegate"]:
            raise Unsupported("An external delegate brings its own device. Use backend.delegate without device=gpu.")
        self._runtime, self._setup, self._log = runtime, setup, CompileLog()
        self._on_gpu = ExitStack()
        try:
            # It never runs. It gives the names that the CPU's cases have, and works out the shapes.
            self._described = LoadedModel(runtime, replace(setup, options={**setup.options, "xnnpack": False}))
        except REFUSALS as error:
            raise load_failure(runtime, setup, error) from None

    def inputs(self) -> Sequence[InputSpec]:
        return list(self._described.inputs.values())

    def _reshaped(self, arrays: Arrays) -> bytes:
        """Returns the model's file with these shapes in it: the accelerator compiles for those, and cannot resize."""
        from ai_edge_litert import schema_py_generated as schema

        try:
            self._described.feed(arrays)
        except REFUSALS as error:
            raise run_failure(self._runtime, self._setup, self._described, arrays, error) from None
        content, function = bytearray(self._setup.path.read_bytes()), self._described.function
        subgraph = schema.Model.GetRootAs(content).Subgraphs(function.index)
        for index in range(subgraph.TensorsLength()):
            if rank := subgraph.Tensors(index).ShapeLength():
                if len(shape := function.details(index)["shape"]) != rank:
                    raise ModelError(f"On the GPU, the inputs of {self._setup.path.name} must keep their rank.")
                subgraph.Tensors(index).ShapeAsNumpy()[:] = shape
        return bytes(content)

    def _compile(self, arrays: Arrays) -> Any:
        setup, accelerators = self._setup, HardwareAccelerator.GPU
        if setup.options["cpu_fallback"]:
            accelerators |= HardwareAccelerator.CPU
        options = Options(
            accelerators, CpuOptions(num_threads=setup.threads), GpuOptions(enforce_f32=not setup.options["fp16"])
        )
        self._content = self._reshaped(arrays) if self._described.resized(arrays) else None
        try:
            with logged(self._log):
                if self._content:
                    return CompiledModel.from_buffer(self._content, options=options)
                return CompiledModel.from_file(str(setup.path), options=options)
        except RuntimeError as error:
            raise self._refusal(error) from None

    def _refusal(self, error: RuntimeError) -> Exception:
        name, log = self._setup.path.name, self._log
        if "Failed to load model" not in str(error) and not log.adapter:
            lack = "libvulkan.so.1" if log.lacks_loader else "a Vulkan device"
            return Unsupported(
                f"LiteRT found no GPU: its accelerator needs {lack}. "
                "Install the Vulkan loader and the GPU's Vulkan driver, or use device=cpu."
            )
        if log.counts and not self._setup.options["cpu_fallback"]:
            way_out = "backend.cpu_fallback=true leaves them to the CPU." if log.counts[0] else "Use device=cpu."
            return Unsupported(
                f"LiteRT's GPU accelerator cannot run {log.counts[1]} of the {sum(log.counts)} operators of {name} "
                f"({log.refused}). {way_out}"
            )
        return ModelError(f"LiteRT cannot compile {name} for the GPU: {log.first_error or error}. Use device=cpu.")

    def feed(self, arrays: Arrays) -> None:
        # Without the CPU in the options, a model compiles only if the GPU takes all of it.
        compiled = self._compiled = self._on_gpu.enter_context(self._compile(arrays))
        if self._setup.options["cpu_fallback"] and not self._log.gpu_kept_work:
            raise Unsupported(f"The GPU took no operator of {self._setup.path.name} ({self._log.refused}).")
        signature = self._described.function.signature or compiled.get_signature_by_index(0)["key"]
        self._index = compiled.get_signature_index(signature)
        names = compiled.get_signature_by_index(self._index)
        inputs, outputs = compiled.get_input_tensor_details(signature), compiled.get_output_tensor_details(signature)
        self._inputs = compiled.create_input_buffers(self._index)
        self._outputs = compiled.create_output_buffers(self._index)
        for buffer in (*self._inputs, *self._outputs):
            self._on_gpu.callback(buffer.destroy)
        for name, buffer in zip(names["inputs"], self._inputs, strict=True):
            buffer.write(arrays[self._described.inputs[inputs[name]["index"]].name])
        self._details = [outputs[name] for name in names["outputs"]]
        self._reads = [
            (buffer.read, math.prod(details["shape"]), details["dtype"])
            for buffer, details in zip(self._outputs, self._details, strict=True)
        ]

    def run(self) -> None:
        self._compiled.run_by_index(self._index, self._inputs, self._outputs)
        # That call returns once the work is queued. Reading waits for it.
        self._results = [read(count, dtype) for read, count, dtype in self._reads]

    def outputs(self) -> Mapping[str, NDArray[Any]]:
        by_tensor = {
            details["index"]: result.reshape(details["shape"])
            for details, result in zip(self._details, self._results, strict=True)
        }
        return {name: by_tensor[tensor] for name, tensor in self._described.outputs.items()}

    def ran(self) -> Ran:
        adapter, warnings = self._log.adapter or "GPU", self._described.signature_warnings(self._setup)
        if self._log.software:
            warnings["software_gpu"] = f"{adapter} emulates a GPU on the CPU, so this time says nothing about a GPU."
        taken, left = self._log.counts or (1, 0)
        return Ran(
            self._runtime.version,
            f"WebGPU: {adapter}{'+CPU' if left else ''}",
            accelerator=True,
            delegated_share=taken / (taken + left),
            partitions=None if left else 1,
            warnings=warnings | few_operators("The GPU", taken, taken + left),
        )

    def hooks(self, graph: Graph | None) -> Hooks:
        raise Unsupported("LiteRT's GPU accelerator runs the model as one unit, and gives no time per operator")

    def close(self) -> None:
        """Frees the buffers, and then the compiled model that they belong to."""
        self._on_gpu.close()
