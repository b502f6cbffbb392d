"""The session that a trial times on the interpreter."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from inferlap.backend import Hooks, Metric, Profiler, Ran, Session, Setup, Unsupported
from inferlap.graph import Graph, InputSpec
from inferlap_backends.footprint import ONE_COPY, Footprint, give_back_memory, resident_bytes
from inferlap_backends.litert.failures import REFUSALS, load_failure, run_failure
from inferlap_backends.litert.fused import fused_profiler
from inferlap_backends.litert.hooks import NodeHooks
from inferlap_backends.litert.internals import XNNPACK, PlanEntry
from inferlap_backends.litert.memory import heap_bytes, memory
from inferlap_backends.litert.model import Arrays, InterpreterPackage, LoadedModel
from inferlap_backends.litert.placement import placement
from inferlap_backends.litert.reloading import KernelListener, can_copy, load_copy
from inferlap_backends.litert.tidl import tidl_metrics

_MOST_PARTITIONS_FREED = 2000
"""XNNPACK frees partitions in quadratic time, so a copy that has more is left for the end of the process."""


class InterpreterSession(Session):
    """A model on the CPU or on an external delegate."""

    def __init__(self, runtime: InterpreterPackage, setup: Setup) -> None:
        if setup.options.get("fp16"):
            raise Unsupported("backend.fp16 is for device=gpu: the interpreter cannot be told to use float16 on a CPU.")
        if setup.options["delegate_options"] and not setup.options["delegate"]:
            raise Unsupported("backend.delegate_options needs a library in backend.delegate.")
        self._runtime, self._setup = runtime, setup
        self._base_bytes, self._one_copy = resident_bytes(), False
        self._ran_before_profile: Ran | None = None
        self._never_freed: list[LoadedModel | None] = []
        try:
            self._model = LoadedModel(runtime, setup)
        except REFUSALS as error:
            raise load_failure(runtime, setup, error) from None

    def inputs(self) -> Sequence[InputSpec]:
        return list(self._model.inputs.values())

    def feed(self, arrays: Arrays) -> None:
        self._arrays, before = arrays, heap_bytes()
        self._explained(lambda: self._model.feed(arrays))
        after = heap_bytes()
        self._heap_growth_bytes = None if before is None or after is None else after - before
        self.run = self._first_run

    def _first_run(self) -> None:
        """Runs once and explains a failure, as some nodes are prepared only now. Later runs skip this method."""
        self.run = self._model.function.invoke
        self._explained(self.run)

    def _explained(self, action: Callable[[], object]) -> None:
        try:
            action()
        except REFUSALS as error:
            raise run_failure(self._runtime, self._setup, self._model, self._arrays, error) from None

    @cached_property
    def reset(self) -> Callable[[], object] | None:  # type: ignore[override]
        """Clears a recurrent model's state before each inference, so that its outputs repeat."""
        try:
            stateful = self._model.function.subgraphs[0].has_state()
        except Unsupported:
            stateful = True
        return self._model.interpreter.reset_all_variables if stateful else None

    def outputs(self) -> Mapping[str, NDArray[Any]]:
        read, subgraph = self._model.interpreter.get_tensor, self._model.function.index
        return {name: read(tensor, subgraph) for name, tensor in self._model.outputs.items()}

    def ran(self) -> Ran:
        return self._ran_before_profile or self._placement()

    def _placement(self) -> Ran:
        try:
            ran = placement(self._model, self._setup, self._runtime.version)
        except Unsupported as error:
            ran = Ran(self._runtime.version, "unknown", warnings={"delegation": f"The share is unknown: {error}."})
        return replace(ran, warnings={**ran.warnings, **self._model.signature_warnings(self._setup)})

    def metrics(self) -> Sequence[Metric]:
        read = getattr(self._model.interpreter, "get_TI_benchmark_data", None)
        return tidl_metrics(read()) if read and self._setup.options["delegate"] else ()

    def memory(self) -> Sequence[Metric]:
        try:
            return memory(self._model.function, self._heap_growth_bytes)
        except Unsupported:  # `hooks` gives the reason.
            return ()

    def hooks(self, graph: Graph | None) -> Hooks:
        split = self._copy(split=True) if self._has_joined_operators else None
        hooks = NodeHooks(split or self._model, self._timed_plan, graph)
        if self._one_copy and split:
            hooks.warnings = {**hooks.warnings, **ONE_COPY}
        return hooks

    def profiler(self, graph: Graph | None) -> Profiler | None:
        if not can_copy(self._runtime, self._setup):
            return None
        footprint = Footprint.measure(self._base_bytes, graph)
        if not footprint.has_room_for_two:
            if not self._has_joined_operators:
                return None  # Hooks on the timed model need no copy.
            footprint.require(0, "the interpreter loads the model again")
            self._one_copy, self._ran_before_profile = True, self._placement()
        profiler = fused_profiler(self._copy, self._timed_plan, graph) if graph else None
        if profiler and self._one_copy:
            profiler.warnings |= ONE_COPY
        return profiler

    def close(self) -> None:
        self._model.close()

    @cached_property
    def _timed_plan(self) -> list[PlanEntry]:
        return self._model.plan()

    @property
    def _has_joined_operators(self) -> bool:
        """Whether XNNPACK runs several operators as one node."""
        return any(node.delegate == XNNPACK and len(node.operators) > 1 for node in self._timed_plan)

    def _copy(self, *, split: bool = False, listen: KernelListener | None = None) -> LoadedModel | None:
        """Loads a copy of the model. Where there is room for only one, it takes the place of the session's own."""
        if not can_copy(self._runtime, self._setup):
            return None
        if not self._one_copy:
            copy = load_copy(self._runtime, self._setup, self._arrays, split, listen)
            if split and sum(len(node.operators) for node in self._timed_plan) > _MOST_PARTITIONS_FREED:
                self._never_freed.append(copy)
            return copy
        del self._model, self.run
        vars(self).pop("reset", None)
        give_back_memory()
        copy = load_copy(self._runtime, self._setup, self._arrays, split, listen)
        self._model = copy or LoadedModel(self._runtime, self._setup)
        if not copy:
            self._model.feed(self._arrays)
        self.run = self._model.function.invoke
        return copy
