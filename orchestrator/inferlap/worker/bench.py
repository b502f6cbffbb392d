"""One case, ready to be measured on this node: what every pass starts its trials from."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from statistics import median
from typing import Any, Generic, TypeVar

from inferlap.graph import Graph
from inferlap.job import Case
from inferlap.store.tables import CaseRow, Host
from inferlap.worker import reference
from inferlap.worker.channel import Fault
from inferlap.worker.machine import Climate
from inferlap.worker.process import Process, Server
from inferlap.worker.reference import Floor
from inferlap.worker.runner import Finished, Loaded, Order, Runner, Timed

AnyRunner = TypeVar("AnyRunner", bound=Runner)

_PASS_SHARE = 0.15
"""Of `protocol.max_secs`, for one trial of a pass."""
_QUIET_ROTATIONS = 4


@dataclass(frozen=True)
class Found:
    """What a pass adds to its case."""

    rows: Sequence[CaseRow] = ()
    """Without their ids and host, which the node fills in."""
    warnings: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Taken:
    """A timing turn, and the reference around it."""

    timed: Timed
    reference_ns: float | None = None

    @cached_property
    def median_ns(self) -> float:
        return float(median(self.timed.measured_ns))


@dataclass
class Trial(Generic[AnyRunner]):
    """A process, and all that it has told."""

    kind: str
    round: int = 0
    counter_set: str | None = None
    process: Process[AnyRunner] = field(init=False)
    started: bool = False
    loaded: Loaded | None = None
    warmup_ns: Sequence[int] = ()
    turns: list[Taken] = field(default_factory=list)
    finished: Finished | None = None
    fault: Fault | None = None
    stop_reason: str | None = None
    climate: Climate = field(default_factory=Climate)

    def end(self) -> None:
        if self.started:
            self.process.end()


@dataclass(frozen=True)
class _Rotation:
    results: Sequence[Any]
    worst_ns: float
    preempted_share: float
    change: float
    """How far the machine's speed moved during it, as a share."""


@dataclass
class Bench:
    case: Case
    host: Host
    order: Order
    """Holds the backend, its `Setup`, and the cores."""
    server: Server
    floor: Floor
    graph: Graph | None = None
    warnings: dict[str, str] = field(default_factory=dict)
    trials: list[Trial[Any]] = field(default_factory=list)

    def start(self, trial: Trial[AnyRunner], runner: Callable[..., AnyRunner], *arguments: object) -> None:
        """Forks the trial, makes `runner(order, *arguments)` in it, and loads the model."""
        self.trials.append(trial)
        protocol = self.case.protocol
        # The pauses between runs are no running time.
        trial.process = Process(self.server, protocol.timeout_secs + protocol.run_delay_secs * protocol.max_samples)
        trial.started = True
        trial.process.make(runner, self.order, *arguments)
        trial.loaded = trial.process.call(Runner.load)

    @contextmanager
    def trial(
        self, kind: str, runner: Callable[..., AnyRunner], *arguments: object, counter_set: str | None = None
    ) -> Iterator[Process[AnyRunner]]:
        """A trial of a pass, loaded and warm, with its row in `trials`. A `Fault` is noted there and raised again."""
        earlier = sum(each.kind == kind and each.counter_set == counter_set for each in self.trials)
        trial: Trial[AnyRunner] = Trial(kind, earlier, counter_set)
        try:
            self.start(trial, runner, *arguments)
            trial.warmup_ns = trial.process.call(Runner.warm_up)
            yield trial.process
            trial.finished = trial.process.call(Runner.finish)
        except Fault as fault:
            trial.fault = fault
            raise
        finally:
            trial.end()

    @contextmanager
    def aside(self, factory: Callable[..., Any], *arguments: object) -> Iterator[Process[Any]]:
        """A process that holds `factory(*arguments)`, loads no model and gets no row: for probing."""
        process: Process[Any] = Process(self.server, self.case.protocol.timeout_secs)
        try:
            process.make(factory, *arguments)
            yield process
        finally:
            process.end()

    def rotate(self, process: Process[AnyRunner], *methods: Callable[[AnyRunner], Any]) -> list[list[Any]]:
        """Gives each method a turn, again and again. For each, its results from the rotations that were quiet.

        With too few of those, from the half in which the machine changed least. So the lists are equally long, and come
        from like moments.
        """
        protocol = self.case.protocol
        deadline_ns = process.ran_ns + min(protocol.max_secs * _PASS_SHARE, protocol.timeout_secs / 2) * 1e9
        rotations: list[_Rotation] = []
        while len(rotations) < protocol.turns and (not rotations or process.ran_ns < deadline_ns):
            rotations.append(self._rotation(process, methods))
        floor_ns = self.floor.ns
        chosen = [each for each in rotations if reference.is_quiet(each.worst_ns, floor_ns, each.preempted_share)]
        if len(chosen) < _QUIET_ROTATIONS:
            chosen = sorted(rotations, key=lambda each: each.change)[: max(_QUIET_ROTATIONS, len(rotations) // 2) | 1]
        return [list(column) for column in zip(*(each.results for each in chosen), strict=True)]

    def _rotation(self, process: Process[AnyRunner], methods: Sequence[Callable[[AnyRunner], Any]]) -> _Rotation:
        results, preempted, readings_ns = [], 0.0, [reference.read(self.order.cpus)]
        for method in methods:
            result, usage = process.call(Runner.watched, method.__name__)
            readings_ns.append(reference.read(self.order.cpus))
            self.floor.add(max(readings_ns[-2:]))
            results.append(result)
            preempted = max(preempted, usage.preempted_share)
        return _Rotation(results, max(readings_ns), preempted, max(readings_ns) / min(readings_ns) - 1 + preempted)
