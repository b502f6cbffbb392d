"""Times each node of a graph with TensorFlow's full trace."""

import re
from collections import defaultdict
from typing import Any

import tensorflow as tf

from inferlap.backend import Metric, Profile, Profiler, Step
from inferlap.graph import Graph
from inferlap_backends.tensorflow.internals import SessionCallable
from inferlap_backends.tensorflow.steps import assign

_PENDING_LIMIT_BYTES = 64 << 20
"""Traces wait unparsed up to this size, so that parsing them is seldom inside a timed call."""
_LABEL = re.compile(r" = (\w+)\(")
_GPU_KERNELS = "/stream:all"


def device_name(full: str) -> str:
    """A device's short name: `GPU:0` for `/job:localhost/replica:0/task:0/device:GPU:0`."""
    return full.rpartition("device:")[2]


class FullTraceProfiler(Profiler):
    """Runs inferences with the full trace on, and sums the nodes' times into steps."""

    def __init__(self, call: SessionCallable, graph: Graph | None) -> None:
        self._call, self._graph = call, graph
        self._pending: list[bytes] = []
        self._pending_bytes = 0
        self._nodes: dict[str, Step] = {}
        self._times_ns: list[dict[str, float]] = []

    def run(self) -> None:
        self._pending.append(trace := self._call.metadata())
        self._pending_bytes += len(trace)
        if self._pending_bytes > _PENDING_LIMIT_BYTES:
            self._digest()

    def _digest(self) -> None:
        for trace in self._pending:
            devices = tf.compat.v1.RunMetadata.FromString(trace).step_stats.dev_stats
            times_ns: dict[str, float] = defaultdict(float)
            kernels_ns: dict[str, float] = defaultdict(float)
            for device in devices:
                for node in device.node_stats:
                    if device.device.startswith("/job:"):
                        times_ns[node.node_name] += node.op_end_rel_nanos - node.op_start_rel_nanos
                        if node.node_name not in self._nodes:
                            self._nodes[node.node_name] = _step(node, device.device)
                    elif device.device.endswith(_GPU_KERNELS):
                        kernels_ns[node.node_name.partition(":")[0]] += node.all_end_rel_micros * 1000
            # A GPU node's own record times only the launch of its kernels.
            self._times_ns.append({name: kernels_ns.get(name, time) for name, time in times_ns.items()})
        self._pending, self._pending_bytes = [], 0

    def finish(self) -> Profile:
        self._digest()
        steps, places = assign(list(self._nodes.values()), self._graph)
        runs = []
        for times_ns in self._times_ns:
            summed: dict[int, float] = defaultdict(float)
            for name, time_ns in times_ns.items():
                summed[places[name]] += time_ns
            runs.append(dict(summed))
        written = sum(node.output_bytes or 0 for node in self._nodes.values())
        return Profile(steps, runs, metrics=[Metric("traced_output_bytes", written, "bytes")])


def _step(node: Any, device: str) -> Step:
    label = _LABEL.search(node.timeline_label)
    return Step(
        name=node.node_name,
        op_type=label[1] if label else "unknown",
        ran_on=device_name(device),
        scratch_bytes=node.memory_stats.temp_memory_size,
        output_bytes=sum(each.tensor_description.allocation_description.requested_bytes for each in node.output),
    )
