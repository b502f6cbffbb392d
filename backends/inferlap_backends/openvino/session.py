"""The session that a trial times on OpenVINO."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inferlap.backend import Metric, Profiler, Ran, Session, Setup, Unsupported
from inferlap.graph import Graph, InputSpec
from inferlap_backends.common import requested_outputs
from inferlap_backends.openvino import models
from inferlap_backends.openvino.executed import compiled_nodes
from inferlap_backends.openvino.profiling import MeanProfiler
from inferlap_backends.openvino.properties import properties
from inferlap_backends.openvino.runtime import ov

_FLOATS = ("f32", "bf16", "f16")


class OpenVINOSession(Session):
    """One synchronous request. The model is compiled in `feed`, once the shapes are known."""

    def __init__(self, setup: Setup) -> None:
        self._setup, self._core = setup, ov.Core()
        self._device = "CPU" if setup.device == "gpu_hidden" else setup.device.upper()
        if self._device != "CPU" and not any(each.startswith(self._device) for each in self._core.available_devices):
            raise Unsupported(
                f"OpenVINO finds no {self._device}, only {', '.join(self._core.available_devices)}. It needs an Intel "
                f"{self._device} with its driver, and a user in the group `render`."
            )
        if setup.request.signature or (setup.request.phase and setup.format == "tflite"):
            raise Unsupported("OpenVINO runs only a model's first function, and cannot choose a signature.")
        self._model = models.load(self._core, setup.path, setup.format)
        self._specs = models.input_specs(self._model)
        self._output_names = [models.port_name(port) for port in self._model.outputs]
        self._wanted = requested_outputs(setup, self._output_names) or self._output_names
        self._requests: list[Any] = []

    def inputs(self) -> Sequence[InputSpec]:
        return self._specs

    def feed(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        self._arrays = [arrays[spec.name] for spec in self._specs]
        models.resize(self._model, {name: array.shape for name, array in arrays.items()}, self._setup.path.name)
        self._request, self.run = self._compile({})
        self.device_time_ns = self._latency_ns
        if self._request.query_state():
            self.reset = self._reset_state

    def outputs(self) -> Mapping[str, NDArray[Any]]:
        found = dict(zip(self._output_names, self._request.results.values(), strict=True))
        return {name: found[name] for name in self._wanted}

    def ran(self) -> Ran:
        compiled, asked = self._request.get_compiled_model(), self._config().get("INFERENCE_PRECISION_HINT")
        hint = compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        work: Counter[str] = Counter()
        for node in compiled_nodes(compiled):
            work[node.precision] += 0 if node.constant else node.macs
        precision = " and ".join(name for name, macs in work.most_common() if macs) or hint
        warnings = {}
        if asked in _FLOATS and hint != asked:
            warnings["precision"] = f"This device lacks {asked}, so OpenVINO used {hint}."
        if self._device != "CPU":
            where = f"{self._core.get_property(self._device, 'FULL_DEVICE_NAME')}, {precision}"
        else:
            threads = self._threads()
            where = f"CPU, {precision}, {threads} thread{'s' * (threads != 1)}"
            if threads != self._setup.threads:
                warnings["threads"] = f"OpenVINO used {threads} of the {self._setup.threads} threads asked for."
        return Ran(models.VERSION, where, self._device != "CPU", warnings=warnings, reduced_precision=hint != "f32")

    def metrics(self) -> Sequence[Metric]:
        return [Metric("runtime_threads", self._threads(), "threads")] if self._device == "CPU" else []

    def profiler(self, graph: Graph | None) -> Profiler:
        return MeanProfiler(*self._compile({"PERF_COUNT": True}), graph)

    def close(self) -> None:
        """Drops the requests, and with them the compiled models that a device holds."""
        vars(self).clear()

    def _config(self) -> dict[str, Any]:
        return properties(self._setup, self._device)

    def _compile(self, more: Mapping[str, Any]) -> tuple[Any, Callable[[], object]]:
        """Returns a request that holds the inputs, and a function that runs it."""
        advice = "Check backend.precision and backend.config, or use another backend."
        with models.explained(f"cannot compile {self._setup.path.name} for the {self._device}", advice):
            request = self._core.compile_model(self._model, self._device, {**self._config(), **more})
            request = request.create_infer_request()
        for place, array in enumerate(self._arrays):
            if array.dtype.kind == "O":
                request.set_input_tensor(place, ov.Tensor(array.astype(np.bytes_)))
            else:  # The request's own tensor lies where the device wants it.
                request.get_input_tensor(place).data[...] = array
        self._requests.append(request)
        # The Python class around the native one would sort the inputs and copy the outputs in every call.
        return request, partial(ov.InferRequest.__base__.infer, request, {}, True, False)

    def _latency_ns(self) -> int:
        """The clock that `benchmark_app` reports. It leaves out the microseconds that Python's outputs take to make."""
        return round(float(self._request.latency) * 1e6)

    def _reset_state(self) -> None:
        """A model's state may grow with every inference, as a decoder's cache does."""
        for request in self._requests:
            request.reset_state()

    def _threads(self) -> int:
        return int(self._request.get_compiled_model().get_property("INFERENCE_NUM_THREADS"))
