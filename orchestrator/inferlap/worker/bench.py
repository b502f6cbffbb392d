"""One case, ready to be measured on this node: what every pass starts its trials from."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from statistics import median
from typing import Any, Generic, TypeVar

from inferlap.graph import Graph
from inferlap.job import Case
from inferlap.store.tables import CaseRow, HostRow
from inferlap.worker.machine import Climate
from inferlap.worker.process import Process, Server
from inferlap.worker.reference import Floor
from inferlap.worker.trial.channel import Fault
from inferlap.worker.trial.runner import Finished, Loaded, Order, Runner, Timed

AnyRunner = TypeVar("AnyRunner", bound=Runner)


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


@dataclass
class Bench:
    case: Case
    host: HostRow
    order: Order
    """Holds the backend, its `Setup`, and the cores."""
    server: Server
    floor: Floor
    graph: Graph | None = None
    warnings: dict[str, str] = field(default_factory=dict)
    trials: list[Trial[Any]] = field(default_factory=list)
    timing_ns: int = 0
    """How long its timing trials ran."""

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
