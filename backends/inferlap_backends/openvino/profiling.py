"""Operator times from OpenVINO's performance counters."""

from collections import Counter
from collections.abc import Callable
from datetime import timedelta
from statistics import fmean
from typing import Any

from inferlap.backend import Profile, Profiler, Step
from inferlap.graph import Graph
from inferlap_backends.openvino.executed import compiled_nodes, tie

_ROUNDED_OFF_US = 1
"""OpenVINO cuts each time down to whole microseconds, and then their mean. Each cut takes half of one on average."""


class MeanProfiler(Profiler):
    """Reads the counters of a request that was compiled with them.

    They hold each node's mean over all inferences so far, and cannot be set back. So the first inference is read by
    itself and taken out of the means, and each later one gets the means, scaled by its own latency.
    """

    def __init__(self, request: Any, infer: Callable[[], object], graph: Graph | None) -> None:
        self._request, self._infer, self._graph = request, infer, graph
        self._latencies: list[float] = []

    def run(self) -> None:
        self._infer()
        self._latencies.append(self._request.latency)
        if len(self._latencies) == 1:
            self._first_us = self._means_us()

    def finish(self) -> Profile:
        nodes = compiled_nodes(self._request.get_compiled_model())
        # A node that prepares weights ran once, at load, and keeps that time as its mean.
        at_load = {node.name for node in nodes if node.constant}
        count, means_us = len(self._latencies), self._means_us()
        # A node that takes under a microsecond reads as not run.
        means_us.update({node.name: 0 for node in nodes if node.may_multiply})
        later_us = {
            name: max(0, (mean_us + _ROUNDED_OFF_US) * count - self._first_us[name]) / (count - 1)
            for name, mean_us in means_us.items()
            if name not in at_load
        }
        operators: dict[str, list[int]] = {name: [] for name in later_us}
        if self._graph:
            for place, node in tie(nodes, [each for each in nodes if each.name in later_us], self._graph).items():
                operators[node.name].append(place)
        kernels = {each.node_name: each for each in self._request.profiling_info}
        steps = [
            Step(name, kernels[name].node_type, tuple(operators[name]), kernels[name].exec_type) for name in later_us
        ]
        mean_latency = fmean(self._latencies[1:])
        first = {place: 1000.0 * self._first_us[name] for place, name in enumerate(later_us)}
        later = [
            {place: 1000 * us * latency / mean_latency for place, us in enumerate(later_us.values())}
            for latency in self._latencies[1:]
        ]
        return Profile(steps, [first, *later])

    def _means_us(self) -> Counter[str]:
        means_us: Counter[str] = Counter()
        for each in self._request.profiling_info:
            means_us[each.node_name] += each.real_time // timedelta(microseconds=1)
        return +means_us
