"""A model on LiteRT's GPU accelerator, which only `CompiledModel` reaches."""

import math
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from tempfile import TemporaryFile
from typing import Any

from ai_edge_litert.compiled_model import CompiledModel, GpuOptions, HardwareAccelerator, Options
from ai_edge_litert.options import CpuOptions
from numpy.typing import NDArray

from inferlap.backend import Hooks, ModelError, Ran, Session, Setup, Unsupported
from inferlap.graph import Graph, InputSpec
from inferlap_backends.litert.failures import REFUSALS, load_failure
from inferlap_backends.litert.model import Arrays, Model, Runtime
from inferlap_backends.litert.placement import few_operators


@dataclass
class _Log:
    """What the accelerator printed while it compiled. LiteRT tells the adapter and its refusals nowhere else."""

    text: str = ""

    @property
    def adapter(self) -> str | None:
        found = re.search(r"Selected adapter: (.+?), arch=", self.text)
        return found[1] if found else None

    @property
    def software(self) -> bool:
        return "adapterType=CPU" in self.text

    @property
    def refused(self) -> str:
        found = re.search(r"(?s)not supported by GPU delegate:\n(.*?)\n(?:\d+|No) operations will run", self.text)
        return "; ".join(line.strip(". ") for line in found[1].splitlines()) if found else "it does not say which"

    @property
    def counts(self) -> tuple[int, int] | None:
        """The operators on the GPU, and those left to the CPU."""
        found = re.search(r"(\d+|No) operations will run on the GPU, and \D+(\d+) operations", self.text)
        return (int(found[1].replace("No", "0")), int(found[2])) if found else None


@contextmanager
def _logged(log: _Log) -> Iterator[None]:
    """Copies what native code writes to standard error."""
    saved = os.dup(2)
    with TemporaryFile("w+", errors="replace") as file:
        os.dup2(file.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(saved, 2)
            os.close(saved)
            file.seek(0)
            log.text = file.read()
            sys.stderr.write(log.text)


class GpuSession(Session):
    def __init__(self, runtime: Runtime, setup: Setup) -> None:
        if setup.options["delegate"]:
            raise Unsupported("An external delegate brings its own device. Use backend.delegate without device=gpu.")
        self._runtime, self._setup, self._log = runtime, setup, _Log()
        try:
            # It allocates nothing, and gives the names and shapes that the CPU's cases have.
            self._described = Model(runtime, setup)
        except REFUSALS as error:
            raise load_failure(runtime, setup, error) from None
        self._compiled = self._compile()
        self._whole = self._compiled.is_fully_accelerated() and self._log.counts is None
        taken = self._log.counts[0] if self._log.counts else self._whole
        # With the CPU allowed, LiteRT calls a model fully accelerated even if only XNNPACK took it.
        if setup.options["cpu_fallback"] and not (self._log.adapter and taken):
            raise Unsupported(f"The GPU took none of the operators of {setup.path.name}: {self._log.refused}.")
        function = self._described.function
        self._signature = function.signature or self._compiled.get_signature_by_index(0)["key"]

    def _compile(self) -> Any:
        setup, accelerators = self._setup, HardwareAccelerator.GPU
        if setup.options["cpu_fallback"]:
            accelerators |= HardwareAccelerator.CPU
        options = Options(
            accelerators, CpuOptions(num_threads=setup.threads), GpuOptions(enforce_f32=not setup.options["fp16"])
        )
        try:
            with _logged(self._log):
                return CompiledModel.from_file(str(setup.path), options=options)
        except RuntimeError as error:
            raise self._refusal(error) from None

    def _refusal(self, error: RuntimeError) -> Exception:
        name = self._setup.path.name
        if "Failed to load model" not in str(error) and not self._log.adapter:
            lack = "libvulkan.so.1" if "Couldn't load Vulkan" in self._log.text else "a Vulkan device"
            return Unsupported(
                f"LiteRT found no GPU: its accelerator needs {lack}. "
                "Install the Vulkan loader and the GPU's Vulkan driver, or use device=cpu."
            )
        if counts := self._log.counts:
            way_out = "backend.cpu_fallback=true leaves them to the CPU." if counts[0] else "Use device=cpu."
            return Unsupported(
                f"LiteRT's GPU accelerator cannot run {counts[1]} of the {sum(counts)} operators of {name} "
                f"({self._log.refused}). {way_out}"
            )
        said = re.findall(r"(?m)^ERROR: (?:\[\S+\] )?(.+)", self._log.text) or [str(error)]
        return ModelError(f"LiteRT cannot compile {name} for the GPU: {said[0].rstrip('.')}. Use device=cpu.")

    def inputs(self) -> Sequence[InputSpec]:
        return list(self._described.inputs.values())

    def feed(self, arrays: Arrays) -> None:
        for spec in self._described.resized(arrays).values():
            raise ModelError(
                f"LiteRT compiles a model for the GPU at the shapes in its file: {spec.name} is "
                f"{list(spec.default_shape or ())}, not {list(arrays[spec.name].shape)}. Convert it for that shape."
            )
        compiled, signature = self._compiled, self._signature
        self._index = compiled.get_signature_index(signature)
        names = compiled.get_signature_by_index(self._index)
        inputs, outputs = compiled.get_input_tensor_details(signature), compiled.get_output_tensor_details(signature)
        self._inputs = compiled.create_input_buffers(self._index)
        self._outputs = compiled.create_output_buffers(self._index)
        for name, buffer in zip(names["inputs"], self._inputs, strict=True):
            buffer.write(arrays[inputs[name]["name"]])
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
        by_name = {
            details["name"]: result.reshape(details["shape"])
            for details, result in zip(self._details, self._results, strict=True)
        }
        details = self._described.function.details
        return {name: by_name[details(tensor)["name"]] for name, tensor in self._described.outputs.items()}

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
