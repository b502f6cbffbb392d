"""The ops pass, inside its trial."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median
from time import perf_counter_ns

from inferlap.analysis import steps
from inferlap.backend import Hooks, Metric, Profile, Profiler
from inferlap.graph import Graph
from inferlap.measuring.loop import Loop
from inferlap.passes.rotations import RotatedTurn, RotatingProgram, results, rotations_secs
from inferlap.target.trial.program import TrialSetup
from inferlap.target.trial.reports import TimedTurn
from inferlap.target.trial.routine import Routine
from inferlap.target.trial.timers import Run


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
    """The wall times of some profiled inferences."""

    start: int
    """The place of the first in `Profile.times_ns`."""
    walls_ns: Sequence[int]

    @property
    def median_ns(self) -> float:
        return median(self.walls_ns)


@dataclass(frozen=True)
class MemoryReport:
    """The runtime's own memory figures."""

    metrics: Sequence[Metric]


@dataclass(frozen=True)
class ProfileReport:
    """The time of each step in every profiled inference."""

    profile: Profile
    on_device_clock: bool
    traced: ProfiledTurn | None
    """The loop's own profiled run, if it has one."""


class ProfileOperators(RotatingProgram):
    """Alternates plain and profiled turns, for up to `patience_ns` if their ratio is slow to settle."""

    def __init__(self, setup: TrialSetup, graph: Graph | None, loop: type[Loop], patience_ns: float) -> None:
        super().__init__(setup)
        self._graph, self._loop, self._patience_ns = graph, loop(), patience_ns
        self._profiled = 0

    @staticmethod
    def routine(setup: TrialSetup, graph: Graph | None, loop: type[Loop], patience_ns: float) -> Routine:
        return Routine(
            turns=setup.protocol.turns,
            budget_secs=rotations_secs(setup.protocol),
            measure_ms=setup.protocol.measure_ms,
            turn_samples=setup.protocol.max_samples,
            profiled=True,
            graph=graph,
            turn_values=_as_rotations,
            reports=lambda outcome: [ProfileReport(outcome.profile, False, None)] if outcome.profile else [],
        )

    def start(self) -> Iterator[object]:
        yield from super().start()
        # Memory is read before the profiler is attached, and is kept even if that fails.
        yield MemoryReport(tuple(self.session.memory()))
        self.prepare(self._attach)

    def turns(self) -> Iterator[RotatedTurn]:
        yield from self.rotate(self.plain_turn, self.profiled_turn, more=self._unsettled)

    def finish(self) -> Iterator[object]:
        walls_ns = self._loop.trace(self, self._run)
        traced = self._placed(walls_ns) if walls_ns else None
        yield ProfileReport(self._profiler.finish(), self.session.device_time_ns is not None, traced)
        yield from super().finish()

    def plain_turn(self) -> float:
        self.rewarm(self.session.run)
        return median(self.measure(self.session.run))

    def profiled_turn(self) -> ProfiledTurn:
        self.rewarm(self._run)
        return self._placed(self.measure(self._run))

    def _attach(self) -> Run:
        self._profiler = self.session.profiler(self._graph) or _HookProfiler(self.session.hooks(self._graph))
        return self._run

    def _unsettled(self) -> bool:
        profiled_ns = [turn.median_ns for turn in results(self.rotated, self.profiled_turn)]
        plain_ns = results(self.rotated, self.plain_turn)
        return self.elapsed_ns < self._patience_ns and not steps.settled(profiled_ns, plain_ns)

    def _run(self) -> None:
        self._profiler.run()
        self._profiled += 1

    def _placed(self, times_ns: list[int]) -> ProfiledTurn:
        return ProfiledTurn(self._profiled - len(times_ns), times_ns)


def _as_rotations(turns: Sequence[TimedTurn]) -> Iterator[RotatedTurn]:
    """The C program's turns, of which every second is profiled."""
    start = 0
    for rotation, (plain, profiled) in enumerate(zip(turns[::2], turns[1::2], strict=True)):
        for way, turn, result in (
            (ProfileOperators.plain_turn, plain, median(plain.measured_ns)),
            (ProfileOperators.profiled_turn, profiled, ProfiledTurn(start, profiled.measured_ns)),
        ):
            yield RotatedTurn(way.__name__, rotation, result, turn.usage.preempted_share)
        start += profiled.inferences
