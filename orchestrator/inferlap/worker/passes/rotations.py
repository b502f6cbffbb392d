"""The turns of a pass: each way to run the model gets one, again and again, so that all meet the same machine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic

from inferlap.worker import reference
from inferlap.worker.bench import AnyRunner, Bench
from inferlap.worker.process import Process
from inferlap.worker.trial.runner import Runner

_PASS_SHARE = 0.15
"""Of `protocol.max_secs`, for one trial of a pass."""
_QUIET_ROTATIONS = 4


@dataclass(frozen=True)
class _Rotation:
    results: Sequence[Any]
    worst_ns: float
    preempted_share: float
    change: float
    """How far the machine's speed moved during it, as a share."""


class Rotations(Generic[AnyRunner]):
    """Takes `protocol.turns` of them when it is made, or as many as there is time for."""

    def __init__(self, bench: Bench, process: Process[AnyRunner], *methods: Callable[[AnyRunner], Any]) -> None:
        self._bench, self._process, self._methods = bench, process, methods
        self._taken: list[_Rotation] = []
        protocol = bench.case.protocol
        self._deadline_ns = process.ran_ns + min(protocol.max_secs * _PASS_SHARE, protocol.timeout_secs / 2) * 1e9
        self._take()
        self.extend(lambda: len(self._taken) < protocol.turns)

    def extend(self, wanted: Callable[[], bool]) -> None:
        while self._process.ran_ns < self._deadline_ns and wanted():
            self._take()

    def all(self) -> list[list[Any]]:
        """For each method, its results."""
        return _by_method(self._taken)

    def calm(self) -> list[list[Any]]:
        """Those of the quiet rotations, or with too few of them, of the half in which the machine changed least."""
        floor_ns = self._bench.floor.ns
        chosen = [each for each in self._taken if reference.is_quiet(each.worst_ns, floor_ns, each.preempted_share)]
        if len(chosen) < _QUIET_ROTATIONS:
            half = max(_QUIET_ROTATIONS, len(self._taken) // 2) | 1
            chosen = sorted(self._taken, key=lambda each: each.change)[:half]
        return _by_method(chosen)

    def _take(self) -> None:
        cpus = self._bench.order.cpus
        results, preempted, readings_ns = [], 0.0, [reference.read(cpus)]
        for method in self._methods:
            result, usage = self._process.call(Runner.watched, method.__name__)
            readings_ns.append(reference.read(cpus))
            self._bench.floor.add(max(readings_ns[-2:]))
            results.append(result)
            preempted = max(preempted, usage.preempted_share)
        change = max(readings_ns) / min(readings_ns) - 1 + preempted
        self._taken.append(_Rotation(results, max(readings_ns), preempted, change))


def _by_method(rotations: Sequence[_Rotation]) -> list[list[Any]]:
    return [list(column) for column in zip(*(each.results for each in rotations), strict=True)]
