"""Runs a TensorFlow model inside a trial."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from inferlap.backend import ModelError, Profiler, Ran, Session, Setup, Unsupported
from inferlap.graph import Graph, InputSpec
from inferlap_backends.tensorflow.graphdef.specs import FedInputs
from inferlap_backends.tensorflow.internals import SessionCallable
from inferlap_backends.tensorflow.loading import load, v1
from inferlap_backends.tensorflow.steps import BOOKKEEPING
from inferlap_backends.tensorflow.trace import FullTraceProfiler, device_name


class TensorFlowSession(Session):
    """A loaded model, whose inference is one call of a session callable."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        if setup.device == "gpu" and not tf.config.list_physical_devices("GPU"):
            raise Unsupported(
                "TensorFlow finds no GPU. It needs an NVIDIA GPU, its driver, and the CUDA libraries "
                "(pip install 'tensorflow[and-cuda]'). Use device=cpu to measure the CPU."
            )
        with self._explained():
            self._session, self._pruned = load(setup)
        self._inputs = FedInputs(self._pruned, setup.request)

    def inputs(self) -> Sequence[InputSpec]:
        return self._inputs.with_uses(self._inputs.declared)

    def feed(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        self._inputs.check({name: array.shape for name, array in arrays.items()})
        self._feeds = {str(port): self._converted(str(port), arrays[name]) for name, port in self._pruned.feeds.items()}
        self._plain = self._call()
        self.run = self._plain.run

    def _converted(self, tensor: str, array: NDArray[Any]) -> NDArray[Any]:
        """The array in the form that TensorFlow takes without a conversion inside the timed call."""
        return np.asarray(array, self._session.graph.get_tensor_by_name(tensor).dtype.as_numpy_dtype, order="C")

    def _call(self, **run_options: Any) -> SessionCallable:
        fetches = [str(port) for port in self._pruned.fetches.values()]
        with self._explained():
            return SessionCallable(
                self._session, self._feeds, fetches, self._pruned.targets, v1.RunOptions(**run_options)
            )

    def outputs(self) -> Mapping[str, NDArray[Any]]:
        # The timed call keeps no result, so this is one inference more, on the same inputs.
        return {name: np.asarray(each) for name, each in zip(self._pruned.fetches, self._plain.run(), strict=True)}

    @cached_property
    def _placement(self) -> Counter[str]:
        """How many nodes run on each device."""
        devices = [device_name(each.name) for each in self._session.list_devices() if each.device_type != "CPU"]
        if not devices:
            return Counter({"CPU:0": len(self._pruned.nodes)})
        metadata = v1.RunMetadata.FromString(self._call(output_partition_graphs=True).metadata())
        nodes = (node for part in metadata.partition_graphs for node in part.node)
        return Counter(device_name(node.device) for node in nodes if node.op not in BOOKKEEPING)

    def ran(self) -> Ran:
        on_gpu = sum(count for device, count in self._placement.items() if device.startswith("GPU"))
        if self._setup.device == "gpu" and not on_gpu:
            raise Unsupported("TensorFlow has a GPU, but placed no operator of this model on it. Use device=cpu.")
        warnings = {}
        pinned = sum("gpu" in node.source.device.lower() for node in self._pruned.nodes.values())
        if pinned and not on_gpu:
            warnings["placement"] = f"The graph places {pinned} of its nodes on a GPU. They ran on the CPU."
        if constant := self._pruned.constant_outputs:
            warnings["constant_output"] = (
                f"The output {constant[0]} depends on no input. Constant folding was switched off, so that its work is "
                "timed. To feed a constant of the graph, name it under `inputs`."
            )
        return Ran(
            runtime_version=tf.__version__,
            ran_on=", ".join(device for device, _ in self._placement.most_common()),
            accelerator=bool(on_gpu),
            delegated_share=on_gpu / self._placement.total() if on_gpu else None,
            warnings=warnings,
        )

    def profiler(self, graph: Graph | None) -> Profiler:
        return FullTraceProfiler(self._call(trace_level=v1.RunOptions.FULL_TRACE), graph)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (tf.errors.OpError, ValueError, OSError) as error:
            message = error.message if isinstance(error, tf.errors.OpError) else str(error)
            advice = ". Copy the SavedModel's whole folder." if "variables/variables" in message else ""
            raise ModelError(f"TensorFlow cannot load {self._setup.path.name}: {message}{advice}") from error
