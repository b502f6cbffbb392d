"""Times per node, from a copy of the optimised graph with a marker after each node that reads the clock.

A marker takes a fraction of a microsecond. The runtime's own profile takes several for each node, slows the kernels
around it, and rounds to whole ones.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnxruntime as ort

from inferlap.backend import Metric, Profile, Profiler, Unsupported
from inferlap.graph import Graph
from inferlap.graph.onnx.schema import GraphField, ModelField, NodeField, PairField
from inferlap.graph.onnx.wire import encoded
from inferlap_backends.onnxruntime.failures import cause
from inferlap_backends.onnxruntime.internals import DOMAIN, OP_TYPE, add_marker
from inferlap_backends.onnxruntime.loading import bind, load
from inferlap_backends.onnxruntime.profiling.clocks import best_clock
from inferlap_backends.onnxruntime.profiling.executed import ExecutedGraph
from inferlap_backends.onnxruntime.profiling.reloading import ProfilingLoader, end_profile
from inferlap_backends.onnxruntime.providers import CPU

_IDLE_MARKERS = 12
"""They follow the last node's with nothing between them, and show what a marker costs in that very inference.

On a busy machine the first few take several times as long as the rest.
"""
_LEAST_NS = 1
"""A node that ran took some time."""


class MarkerProfiler(Profiler):
    """Raises `Unsupported` where markers cannot stand between the nodes."""

    def __init__(self, loader: ProfilingLoader, graph: Graph | None) -> None:
        if loader.providers.names != [CPU]:
            raise Unsupported("markers are for the CPU provider")
        if loader.setup.options["inter_op_threads"] > 1:
            raise Unsupported("its nodes run in parallel")
        self._graph = graph
        self._readings_ns: list[Sequence[int]] = []
        with TemporaryDirectory(prefix="inferlap-profile-") as folder:
            path = Path(folder) / "optimised.onnx"
            try:
                self._plan = _optimise(loader, path)
                self._clock = best_clock(1 + len(self._plan.nodes) + _IDLE_MARKERS, path.parent)
                session = self._marked(loader, path)
            except Unsupported:
                raise
            except Exception as error:  # The runtime's error classes share no other base.
                raise _refusal(error) from None
        self._run = bind(session, loader.arrays, loader.outputs).run

    def _marked(self, loader: ProfilingLoader, path: Path) -> Any:
        nodes = self._plan.nodes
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
        (spans,) = end_profile(session)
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
        count = len(self._plan.nodes)
        gaps_ns = np.diff(np.sort(self._readings_ns))
        idle_ns = np.median(gaps_ns[:, count:], axis=1, keepdims=True)
        times_ns = np.maximum(gaps_ns[:, :count] - idle_ns, _LEAST_NS)
        removed = Metric("profiler_overhead_us", float(np.median(idle_ns)) * count / 1000, "us")
        by_step = [dict(enumerate(each)) for each in times_ns.tolist()]
        return Profile(self._plan.steps(self._graph), by_step, metrics=[removed, *self._plan.memory()])


def _optimise(loader: ProfilingLoader, path: Path) -> ExecutedGraph:
    session = loader.load(path.parent, path)
    run = loader.bind(session).run
    for _ in range(2):  # The first inference learns the memory pattern that the later ones use.
        run()
    *_, spans = end_profile(session)
    return ExecutedGraph.of(spans, path)


def _refusal(error: Exception) -> Unsupported:
    if unread := re.search(rf"Type '(.+?)' of input parameter .* of operator \({OP_TYPE}\)", str(error)):
        return Unsupported(f"a node writes the type {unread[1]}, which markers cannot read")
    return Unsupported(f"its optimised graph could not be saved and run with markers ({cause(error)})")


def _markers(tensors: Sequence[str]) -> bytes:
    """A marker on each tensor, as more fields of a model: protobuf merges what is appended to a file.

    The runtime orders nodes by walking back from those that nothing reads, the last first. An empty name is no tensor.
    """
    marker = encoded(NodeField.OP_TYPE, OP_TYPE.encode()) + encoded(NodeField.DOMAIN, DOMAIN.encode())
    nodes = (encoded(GraphField.NODES, encoded(NodeField.INPUTS, name.encode()) + marker) for name in reversed(tensors))
    opset = encoded(PairField.KEY, DOMAIN.encode()) + encoded(PairField.VALUE, 1)
    return encoded(ModelField.GRAPH, b"".join(nodes)) + encoded(ModelField.OPSETS, opset)
