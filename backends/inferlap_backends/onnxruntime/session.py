"""The session that a trial times on ONNX Runtime."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inferlap.backend import ModelError, Profiler, Ran, Session, Setup, Unsupported
from inferlap.graph import ONNX, Graph, InputSpec
from inferlap_backends.common import check_shape, requested_outputs
from inferlap_backends.footprint import ONE_COPY, Footprint, folder_on_disk, give_back_memory, resident_bytes
from inferlap_backends.onnxruntime.failures import load_failure, run_failure
from inferlap_backends.onnxruntime.loading import Arrays, bind, load_case, session_options
from inferlap_backends.onnxruntime.narrow import NARROW_TYPES
from inferlap_backends.onnxruntime.profiling.markers import MarkerProfiler
from inferlap_backends.onnxruntime.profiling.reloading import ProfilingLoader
from inferlap_backends.onnxruntime.profiling.trace import TraceProfiler
from inferlap_backends.onnxruntime.profiling.weights import weight_bytes, without_weights
from inferlap_backends.onnxruntime.providers import choose, placement

_NUMPY_NAMES = {"float": "float32", "double": "float64", **NARROW_TYPES}
_STALE = {
    "stale_shapes": "The file declares shapes that its operators contradict, so a copy without them was loaded. "
    "That copy counts in the load time and the memory. Export the model again with free dimensions."
}


class OnnxSession(Session):
    """A model in an `InferenceSession`. Its profile comes from a second one."""

    def __init__(self, setup: Setup) -> None:
        self._setup, self._providers = setup, choose(setup)
        self._base_bytes, self._cleanup = resident_bytes(), ExitStack()
        try:
            self._session = load_case(setup, session_options(setup), self._providers)
        except Exception as error:  # The runtime's error classes share no other base.
            raise load_failure(setup, self._providers, error) from None
        self._ran = placement(self._session, self._providers)
        known = [each.name for each in self._session.get_outputs()]
        self._outputs = requested_outputs(setup, known) or known

    def inputs(self) -> Sequence[InputSpec]:
        return [self._spec(each) for each in self._session.get_inputs() if not each.type.startswith("optional(")]

    def _spec(self, declared: Any) -> InputSpec:
        if not declared.type.startswith("tensor("):
            raise ModelError(
                f"The input {declared.name} of {self._setup.path.name} is a {declared.type}, and only tensors can be "
                "fed. Export the model with a tensor there."
            )
        element = declared.type.removeprefix("tensor(").removesuffix(")")
        return InputSpec(declared.name, _NUMPY_NAMES.get(element, element), tuple(declared.shape))

    def feed(self, arrays: Arrays) -> None:
        specs = self.inputs()
        for spec in specs:
            if spec.shape:  # The runtime reports an unknown rank as it does a scalar.
                check_shape(spec.name, spec.shape, arrays[spec.name].shape)
        self._arrays = {spec.name: arrays[spec.name] for spec in specs}
        try:
            self._inference = bind(self._session, self._arrays, self._outputs)
        except Exception as error:
            raise run_failure(self._setup, arrays, error) from None
        self.run = self._first_run

    def _first_run(self) -> None:
        """Runs once and explains a failure, since only a run tests the inputs. Later runs skip this method."""
        self.run = self._inference.run
        try:
            self.run()
        except Exception as error:
            raise run_failure(self._setup, self._arrays, error) from None

    def outputs(self) -> Mapping[str, NDArray[Any]]:
        return {
            name + suffix: array
            for name, result in zip(self._outputs, self._inference.results(), strict=True)
            for suffix, array in _tensors(result).items()
        }

    def ran(self) -> Ran:
        return replace(self._ran, warnings={**self._ran.warnings, **_STALE}) if self._setup.stale_shapes else self._ran

    def profiler(self, graph: Graph | None) -> Profiler:
        if self._setup.device == "gpu":
            raise Unsupported("on a GPU, onnxruntime's profile times the launch of each kernel, not its work")
        footprint = Footprint.measure(self._base_bytes, graph)
        loader = self._loader(graph, footprint)
        # A large model makes way for the profile's sessions, and a pool has to learn to share its cores with them.
        reloads = not footprint.small or self._setup.threads > 1 or self._setup.options["inter_op_threads"] > 1
        if reloads:
            del self._session, self._inference, self.run
            give_back_memory()
        profiler = self._best_profiler(loader, graph, footprint)
        if isinstance(profiler, MarkerProfiler) and not footprint.has_room_for_two:
            self._inference, self.run = profiler.inference, profiler.inference.run
            profiler.warnings |= ONE_COPY
        elif reloads:
            give_back_memory()
            self._session = load_case(self._setup, session_options(self._setup, shares_cores=True), self._providers)
            self.feed(self._arrays)
            self.run()
        return profiler

    def _loader(self, graph: Graph | None, footprint: Footprint) -> ProfilingLoader:
        loader = ProfilingLoader(self._setup, self._providers, self._arrays, self._outputs)
        # Saving the optimised graph reads all the weights, also the rows of a table that no inference looks up.
        saving_bytes = max(0, weight_bytes(graph) - footprint.held_bytes) if graph else 0
        if not footprint.small:
            footprint.require(0, "onnxruntime loads the model again")
            stripped = without_weights(self._setup.path.resolve()) if self._setup.format == ONNX.name else b""
            saving_bytes += len(stripped)
            loader = replace(loader, stripped=stripped, scratch=folder_on_disk())
        return replace(loader, may_save=footprint.has_room_for(saving_bytes))

    def _best_profiler(self, loader: ProfilingLoader, graph: Graph | None, footprint: Footprint) -> Profiler:
        try:
            return MarkerProfiler(loader, graph)
        except Unsupported as refusal:
            why = str(refusal)
        # The runtime's profile slows every inference of its session, so that one cannot also run the plain ones.
        footprint.require(footprint.held_bytes, f"it needs a second copy of the model ({why})")
        give_back_memory()
        return TraceProfiler(loader, graph, why, self._cleanup)

    def close(self) -> None:
        self._cleanup.close()


def _tensors(result: Any) -> dict[str, NDArray[Any]]:
    """Returns a result as arrays, by a suffix for its name. A sequence gives one per item, and a map its values."""
    if isinstance(result, list):
        return {
            f"[{place}]{rest}": array for place, item in enumerate(result) for rest, array in _tensors(item).items()
        }
    if result is None:
        return {}
    return {"": np.asarray(list(result.values()) if isinstance(result, dict) else result)}
