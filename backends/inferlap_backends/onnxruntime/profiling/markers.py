"""Times each node in a copy of the optimised graph that has a marker after each one, which reads the clock.

A marker takes a fraction of a microsecond. The runtime's own profile takes several for each node, slows the kernels
around it, and rounds to whole ones.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from inferlap.backend import Metric, Profile, Profiler, Unsupported
from inferlap.graph import Graph
from inferlap.graph.onnx.schema import GraphField, ModelField, NodeField, PairField
from inferlap.graph.onnx.wire import encoded
from inferlap_backends.footprint import give_back_memory
from inferlap_backends.onnxruntime.internals import DOMAIN, OP_TYPE, add_marker
from inferlap_backends.onnxruntime.loading import bind, load
from inferlap_backends.onnxruntime.messages import cause
from inferlap_backends.onnxruntime.profiling.clocks import best_clock
from inferlap_backends.onnxruntime.profiling.events import last_inference
from inferlap_backends.onnxruntime.profiling.executed import ExecutedGraph
from inferlap_backends.onnxruntime.profiling.reloading import ProfilingLoader, end_profile
from inferlap_backends.onnxruntime.providers import CPU

_IDLE_MARKERS = 12
"""These markers follow the last node's with nothing between them, and show a marker's cost in that very inference.

On a busy machine the first few take several times as long as the rest.
"""
_LEAST_NS = 1
"""The least time that a node is given, since one that ran took some."""


class MarkerProfiler(Profiler):
    """Profiles the model with markers. Making one raises `Unsupported` where they cannot stand between the nodes."""

    def __init__(self, loader: ProfilingLoader, graph: Graph | None) -> None:
        if loader.providers.names != [CPU]:
            raise Unsupported("markers are for the CPU provider")
        if loader.setup.options["inter_op_threads"] > 1:
            raise Unsupported("its nodes run in parallel")
        self.warnings: dict[str, str] = {}
        self._graph = graph
        self._readings_ns: list[Sequence[int]] = []
        with loader.temporary_folder() as folder:
            path = Path(folder) / "optimised.onnx"
            try:
                self._executed = _optimise(loader, path)
                give_back_memory()  # The session that saved the graph goes before the next one comes.
                self._clock = best_clock(1 + len(self._executed.nodes) + _IDLE_MARKERS, path.parent)
                session = self._marked(loader, path)
            except Unsupported:
                raise
            except Exception as error:  # The runtime's error classes share no other base.
                raise _refusal(error) from None
        self.inference = bind(session, loader.arrays, loader.outputs)
        self._run = self.inference.run

    def _marked(self, loader: ProfilingLoader, path: Path) -> Any:
        """Adds the markers to the saved graph, loads it, and checks that they run between the nodes."""
        nodes = self._executed.nodes
        written = [next(filter(None, node.outputs)) for node in nodes]
        with path.open("ab") as file:
            file.write(_markers(["", *written, *written[-1:] * _IDLE_MARKERS]))
        options = loader.options(path.parent)
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        # Otherwise each reader of a DequantizeLinear, a marker too, gets a copy of that node.
        options.add_session_config_entry("session.disable_quant_qdq", "1")
        add_marker(options, self._clock.mark, self._clock.state)
        session = load(path, options, loader.providers)
        loader.bind(session).run()
        spans = last_inference(end_profile(session))
        expected = [OP_TYPE, *(each for node in nodes for each in (node.op_type, OP_TYPE)), *[OP_TYPE] * _IDLE_MARKERS]
        # Nodes of one type are told apart by their markers, which were appended last first.
        indices = [span.index for span in spans if span.op_type == OP_TYPE]
        if [span.op_type for span in spans] != expected or indices != sorted(indices, reverse=True):
            raise Unsupported("the markers did not run between the nodes")
        return session

    def run(self) -> None:
        self._run()
        self._readings_ns.append(self._clock.take())

    def finish(self) -> Profile:
        count = len(self._executed.nodes)
        gaps_ns = np.diff(np.sort(self._readings_ns))
        idle_ns = np.median(gaps_ns[:, count:], axis=1, keepdims=True)
        times_ns = np.maximum(gaps_ns[:, :count] - idle_ns, _LEAST_NS)
        removed = Metric("profiler_overhead_us", float(np.median(idle_ns)) * count / 1000, "us")
        by_step = [dict(enumerate(each)) for each in times_ns.tolist()]
        metrics = [removed, *self._executed.memory()]
        return Profile(self._executed.steps(self._graph), by_step, metrics=metrics, warnings=self.warnings)


def _optimise(loader: ProfilingLoader, path: Path) -> ExecutedGraph:
    """Saves the optimised graph to `path`, and returns what it runs."""
    session = loader.load(path.parent, path)
    run = loader.bind(session).run
    for _ in range(2):  # The first inference learns the memory pattern that the later ones use.
        run()
    return ExecutedGraph.of(last_inference(end_profile(session)), path)


def _refusal(error: Exception) -> Unsupported:
    if unread := re.search(rf"Type '(.+?)' of input parameter .* of operator \({OP_TYPE}\)", str(error)):
        return Unsupported(f"a node writes the type {unread[1]}, which markers cannot read")
    return Unsupported(f"its optimised graph could not be saved and run with markers ({cause(error)})")


def _markers(tensors: Sequence[str]) -> bytes:
    """Encodes a marker on each tensor as more fields of a model: protobuf merges what is appended to a file.

    The runtime orders nodes by walking back from those that nothing reads, the last first. An empty name is no tensor.
    """
    marker = encoded(NodeField.OP_TYPE, OP_TYPE.encode()) + encoded(NodeField.DOMAIN, DOMAIN.encode())
    nodes = (encoded(GraphField.NODES, encoded(NodeField.INPUTS, name.encode()) + marker) for name in reversed(tensors))
    opset = encoded(PairField.KEY, DOMAIN.encode()) + encoded(PairField.VALUE, 1)
    return encoded(ModelField.GRAPH, b"".join(nodes)) + encoded(ModelField.OPSETS, opset)
