"""The ops pass, inside its trial."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from time import perf_counter_ns

from inferlap.backend import Hooks, Metric, Profile, Profiler
from inferlap.graph import Graph
from inferlap.worker.trial import loops
from inferlap.worker.trial.loops import Run
from inferlap.worker.trial.runner import Order, Runner


class _HookProfiler(Profiler):
    """A clock on a backend's hooks. The readings are sorted out afterwards, to keep the operators' caches warm."""

    def __init__(self, hooks: Hooks) -> None:
        self._hooks = hooks
        self._readings: list[int] = []
        self._ends: list[int] = []
        keep = self._readings.extend
        self._run = hooks.attach(perf_counter_ns, lambda place, before, after: keep((place, after - before)))

    def run(self) -> None:
        self._run()
        self._ends.append(len(self._readings))

    def finish(self) -> Profile:
        times_ns = []
        for start, end in zip([0, *self._ends], self._ends, strict=False):
            by_step: dict[int, float] = {}
            for place, ns in zip(self._readings[start:end:2], self._readings[start + 1 : end : 2], strict=True):
                by_step[place] = by_step.get(place, 0) + max(0, ns - self._hooks.idle_ns)
            times_ns.append(by_step)
        return Profile(self._hooks.steps, times_ns, warnings=self._hooks.warnings)


@dataclass(frozen=True)
class ProfiledTurn:
    places: slice
    """Of its inferences in `Profile.times_ns`."""
    walls_ns: Sequence[int]

    @property
    def median_ns(self) -> float:
        return median(self.walls_ns)


class OpsRunner(Runner):
    def __init__(self, order: Order, graph: Graph | None) -> None:
        super().__init__(order)
        self._graph = graph
        self._profiled = 0

    def memory(self) -> Sequence[Metric]:
        return tuple(self.session.memory())

    def attach(self) -> None:
        def make() -> Run:
            self._profiler = self.session.profiler(self._graph) or _HookProfiler(self.session.hooks(self._graph))
            return self._run

        self.prepare(make)

    def on_device_clock(self) -> bool:
        return self.session.device_time_ns is not None

    def plain_turn(self) -> float:
        self.rewarm(self.session.run)
        return median(self.measure(self.session.run))

    def profiled_turn(self) -> ProfiledTurn:
        self.rewarm(self._run)
        return self._placed(self.measure(self._run))

    def profiled_by_rule(self) -> ProfiledTurn:
        return self._placed(loops.by_rule(self.session, self._run, self.order.protocol)[0])

    def profile(self) -> Profile:
        return self._profiler.finish()

    def _run(self) -> None:
        self._profiler.run()
        self._profiled += 1

    def _placed(self, times_ns: list[int]) -> ProfiledTurn:
        return ProfiledTurn(slice(self._profiled - len(times_ns), self._profiled), times_ns)
