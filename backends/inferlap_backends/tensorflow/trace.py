"""TensorFlow's full trace, mapped from the nodes that ran after optimisation to the graph's own operators."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import tensorflow as tf

from inferlap.backend import Metric, Profile, Profiler, Step
from inferlap.graph import Graph
from inferlap_backends.tensorflow.internals import Call

BOOKKEEPING = ("_Arg", "_Retval", "_Send", "_Recv", "_HostSend", "_HostRecv", "NoOp")

_PENDING_LIMIT_BYTES = 64 << 20
"""Traces wait unparsed up to this size, so that parsing them is seldom inside a timed call."""
_LABEL = re.compile(r" = (\w+)\(")
_REWRITTEN = re.compile(r"(?:ArithmeticOptimizer/[A-Za-z0-9]+_|ConstantFolding/)")
_GPU_KERNELS = "/stream:all"


def device_name(full: str) -> str:
    """`GPU:0` for `/job:localhost/replica:0/task:0/device:GPU:0`."""
    return full.rpartition("device:")[2]


class Tracer(Profiler):
    def __init__(self, call: Call, graph: Graph | None) -> None:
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


def assign(nodes: list[Step], graph: Graph | None) -> tuple[list[Step], dict[str, int]]:
    """The steps, and each node's place among them. Nodes that were made from one operator form one step."""
    operators = {operator.name: place for place, operator in enumerate(graph.operators)} if graph else {}
    owners = {node.name: next((operators[n] for n in _origins(node.name) if n in operators), None) for node in nodes}
    taken = {owner for owner in owners.values() if owner is not None}
    makers = {tensor: place for place, op in enumerate(graph.operators) for tensor in op.outputs} if graph else {}
    steps: dict[int | str, Step] = {}
    for node in nodes:
        owner = owners[node.name]
        if graph is None or owner is None:
            steps[node.name] = node
            continue
        fused = _absorbed(graph, makers, owner, taken) if "Fused" in node.op_type and node.op_type[0] == "_" else []
        earlier = steps.get(owner, replace(node, operators=(owner,)))
        named = node if node.name == graph.operators[owner].name else earlier
        steps[owner] = replace(named, operators=tuple(sorted({*earlier.operators, *fused})))
    places = {key: place for place, key in enumerate(steps)}
    return list(steps.values()), {name: places[name if owner is None else owner] for name, owner in owners.items()}


def _origins(name: str) -> Iterator[str]:
    """The names that a node may have had, likeliest first: a rewrite or a loop's body adds to the name it came from."""
    yield name
    name = _REWRITTEN.sub("", name)
    while name:
        yield name
        name = name.rpartition("/")[0]


def _absorbed(graph: Graph, makers: dict[int, int], last: int, taken: set[int]) -> list[int]:
    """A fused node takes its last operator's name. The others are those before it that left no node of their own."""
    found = [last]
    for place in found:
        for tensor in graph.operators[place].inputs:
            if (maker := makers.get(tensor)) is not None and maker not in taken and not graph.tensors[tensor].constant:
                taken.add(maker)
                found.append(maker)
    return found
