"""The sessions for a model that the build step compiled for TVM's own runtime."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inferlap.backend import Hooks, Metric, Profile, Profiler, Ran, Session, Setup, Unsupported
from inferlap.graph import Graph, InputSpec
from inferlap_backends.common import blamed
from inferlap_backends.decoders.tokens import token_metrics
from inferlap_backends.tvm import devices
from inferlap_backends.tvm.manifest import FUNCTIONS, MODEL, BuildManifest
from inferlap_backends.tvm.sessions.board import BoardCall, time_on_board
from inferlap_backends.tvm.sessions.machine import LoadedLibrary, VirtualMachineHooks
from inferlap_backends.tvm.sessions.outputs import requested, results


class CompiledSession(Session):
    """A compiled model on a device of this node."""

    def __init__(self, setup: Setup, folder: Path, manifest: BuildManifest) -> None:
        self._setup, self._folder, self._manifest = setup, folder, manifest
        place = devices.find(setup)
        advice = "Set backend.target to the CPU that runs it, and for a board with no compiler, backend.cross_compiler."
        failure = f"The code for {manifest.target} does not load on {place.address or 'this node'}"
        with place.closed_on_error(), blamed(failure, advice=advice):
            self._library = LoadedLibrary(setup, place, self._file(MODEL))
            self._vm = self._library.start()

    def inputs(self) -> Sequence[InputSpec]:
        return self._manifest.inputs

    def feed(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        self._arrays = [arrays[spec.name] for spec in self._manifest.inputs]
        self._tensors = [self._library.tensor(values) for values in self._arrays]
        self._metrics = token_metrics(self._setup, arrays)
        self.run = self._bind(self._vm)

    def outputs(self) -> Mapping[str, NDArray[Any]]:
        return requested(self._setup, self._manifest.outputs, results(self._vm.get_outputs("main")))

    def ran(self) -> Ran:
        return self._library.ran(self._manifest.target, self._manifest.warnings)

    def metrics(self) -> Sequence[Metric]:
        return self._metrics

    def hooks(self, graph: Graph | None) -> Hooks:
        return VirtualMachineHooks(self._library, self._bind, self._manifest.steps)

    def close(self) -> None:
        self._library.place.close()

    def _file(self, stem: str) -> Path:
        archive = self._folder / f"{stem}.tar"
        return archive if archive.exists() else archive.with_suffix(".so")

    def _bind(self, vm: Any) -> Callable[[], object]:
        vm.set_input("main", *self._tensors)
        invoke = partial(vm.module["invoke_stateful"], "main")
        if self._library.place.kind == "cpu":
            return invoke

        def with_copies() -> object:
            for tensor, values in zip(self._tensors, self._arrays, strict=True):
                tensor.copyfrom(values)
            invoke()
            # Reading the outputs waits for the device.
            return list(results(vm.get_outputs("main")))

        return with_copies


class BoardSession(CompiledSession):
    """A compiled model on a board that is reached through RPC, and timed by the board's clock."""

    def hooks(self, graph: Graph | None) -> Hooks:
        raise Unsupported("callbacks do not reach a board through RPC")

    def profiler(self, graph: Graph | None) -> Profiler | None:
        steps = self._manifest.steps
        if not steps or any(step.name not in self._manifest.arguments for step in steps):
            raise Unsupported("on a board, operators are timed only in a model with fixed shapes and no control flow")
        return _BoardProfiler(self._library, self._file(FUNCTIONS), self._manifest)

    def _bind(self, vm: Any) -> Callable[[], object]:
        call = BoardCall(vm, "main", self._tensors, self._library.place.device)
        self.device_time_ns = call.time_ns
        return call.run


class _BoardProfiler(Profiler):
    """Times each fused function by itself, on the board's clock."""

    def __init__(self, library: LoadedLibrary, functions: Path, manifest: BuildManifest) -> None:
        self._steps = manifest.steps
        self._times_ns: list[dict[int, float]] = []
        module = library.place.load(functions)
        # Ones are neither denormal nor a divisor of zero.
        self._timers = {
            name: partial(
                time_on_board(module, name, library.place.device),
                *(library.tensor(np.ones(array.shape, array.dtype)) for array in arrays),
            )
            for name, arrays in manifest.arguments.items()
        }

    def run(self) -> None:
        self._times_ns.append({place: self._timers[step.name]() for place, step in enumerate(self._steps)})

    def finish(self) -> Profile:
        sentence = "On a board each function is timed alone, with warm caches, so the sum can be below the latency."
        return Profile(self._steps, self._times_ns, warnings={"isolated_operators": sentence})
