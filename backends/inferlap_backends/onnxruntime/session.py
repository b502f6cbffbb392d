"""A model in an ONNX Runtime session."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inferlap.backend import ModelError, Profiler, Ran, Session, Setup, Unsupported
from inferlap.graph import Graph, InputSpec
from inferlap_backends.common import check_shape, requested_outputs
from inferlap_backends.onnxruntime.failures import load_failure, run_failure
from inferlap_backends.onnxruntime.loading import Arrays, bind, load, session_options
from inferlap_backends.onnxruntime.profiling import best_profiler
from inferlap_backends.onnxruntime.profiling.reloading import ProfilingLoader
from inferlap_backends.onnxruntime.providers import choose, placement

_NUMPY_NAMES = {"float": "float32", "double": "float64"}


class OnnxSession(Session):
    def __init__(self, setup: Setup) -> None:
        self._setup, self._providers = setup, choose(setup)
        try:
            self._session = load(setup.path, session_options(setup), self._providers)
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
            self._call = bind(self._session, self._arrays, self._outputs)
        except Exception as error:
            raise run_failure(self._setup, arrays, error) from None
        self.run = self._first_run

    def _first_run(self) -> None:
        """Only a run shows whether the inputs suit the model. Later runs go straight to the runtime."""
        self.run = self._call.run
        try:
            self.run()
        except Exception as error:
            raise run_failure(self._setup, self._arrays, error) from None

    def outputs(self) -> Mapping[str, NDArray[Any]]:
        return {
            name + suffix: array
            for name, result in zip(self._outputs, self._call.results(), strict=True)
            for suffix, array in _tensors(result).items()
        }

    def ran(self) -> Ran:
        return self._ran

    def profiler(self, graph: Graph | None) -> Profiler:
        if self._setup.device == "gpu":
            raise Unsupported("on a GPU, onnxruntime's profile times the launch of each kernel, not its work")
        if self._setup.threads > 1 or self._setup.options["inter_op_threads"] > 1:
            options = session_options(self._setup, shares_cores=True)
            self._session = load(self._setup.path, options, self._providers)
            self.feed(self._arrays)
            self.run()
        return best_profiler(ProfilingLoader(self._setup, self._providers, self._arrays, self._outputs), graph)


def _tensors(result: Any) -> dict[str, NDArray[Any]]:
    """A result as arrays, by a suffix for its name: a sequence gives one for each item, and a map its values."""
    if isinstance(result, list):
        return {
            f"[{place}]{rest}": array for place, item in enumerate(result) for rest, array in _tensors(item).items()
        }
    if result is None:
        return {}
    return {"": np.asarray(list(result.values()) if isinstance(result, dict) else result)}
