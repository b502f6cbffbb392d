"""The programs that the counter pass runs in its trials."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from inferlap.backend import Hooks, Step
from inferlap.counters import causes
from inferlap.counters.causes import Uncountable
from inferlap.counters.dram import Controller, DramTraffic
from inferlap.counters.meter import EventCounts, SpanCounter
from inferlap.counters.splitting import EventBatch
from inferlap.counters.trying import PROVIDERS
from inferlap.errors import Unsupported
from inferlap.graph import Graph
from inferlap.passes.rotations import RotatedTurn, RotatingProgram
from inferlap.target.trial import threads
from inferlap.target.trial.program import TrialSetup
from inferlap.target.trial.reports import LoadReport
from inferlap.target.trial.timers import Run

_IDLE_SECS, _IDLE_TRIES = 0.01, 20


@dataclass(frozen=True)
class Tally:
    """The counts of one turn."""

    inferences: int
    sums: Mapping[int, EventCounts]
    """The counts by step; the whole model is step 0."""
    cpu_ns: int | None = None
    """The CPU time by the scheduler's own clocks."""


@dataclass(frozen=True)
class HookedSteps:
    """The steps that are counted one by one."""

    steps: Sequence[Step]
    warnings: Mapping[str, str]


@dataclass(frozen=True)
class NotHooked:
    """Why only the whole model is counted."""

    reason: str


@dataclass(frozen=True)
class MissedThreads:
    """The process has threads that its counters do not follow, so its counts are too low."""


class CountHere(RotatingProgram):
    """Refuses a model that runs on another machine."""

    def load(self) -> LoadReport:
        loaded = super().load()
        if self.session.ran().remote_host:
            raise Uncountable(causes.REMOTE)
        return loaded


class CountEvents(CountHere):
    """Counts one part of a set, for the whole model, and for each step unless `unhooked` tells why not."""

    _hooks: Hooks
    _hooked_run: Run

    def __init__(self, setup: TrialSetup, part: EventBatch, graph: Graph | None, unhooked: str | None) -> None:
        super().__init__(setup)
        self._graph = graph
        self._steps: HookedSteps | NotHooked | None = NotHooked(unhooked) if unhooked else None
        if len(threads.thread_ids()) > 1:
            raise Uncountable(causes.EARLY_THREADS)
        self._counters = PROVIDERS[part.provider](part.events)
        self._meter = SpanCounter(self._counters)

    def turns(self) -> Iterator[RotatedTurn]:
        if self._missed_threads():
            return
        # Plain and hooked turns alternate, except with a pool: each one's would spin on into the other's counts.
        has_pool = len(self.setup.cpus) > 1
        if has_pool:
            yield from self.rotate(self.whole)
        self._steps = self._steps or self._attach()
        ways = [] if has_pool else [self.whole]
        if isinstance(self._steps, HookedSteps):
            ways.append(self.by_step)
        if ways:
            yield from self.rotate(*ways)

    def finish(self) -> Iterator[object]:
        yield MissedThreads() if self._missed_threads() else self._steps
        yield from super().finish()

    def whole(self) -> Tally:
        run, meter = self.session.run, self._meter
        self.rewarm(run)
        if self.session.reset:  # It must stay outside the count, so each inference is read by itself.
            return Tally(len(self.measure(partial(meter.around, run))), meter.collect())
        ids = threads.thread_ids()
        _cpu_ns(ids), meter.mark()  # Cold, these take longer than the cost that is taken off.
        cpu_ns = _cpu_ns(ids)
        before = meter.mark()
        times_ns = self.measure(run)
        meter.record(0, before, meter.mark())
        spent_ns = sum(ran_ns - cpu_ns[thread] for thread, ran_ns in _cpu_ns(ids).items())
        return Tally(len(times_ns), meter.collect(), spent_ns)

    def _attach(self) -> HookedSteps | NotHooked:
        def make() -> Run:
            self._hooks = self.session.hooks(self._graph)
            if len(self.setup.cpus) > 1:
                _wait_until_idle()
            return self._hooks.attach(self._meter.mark, self._meter.record)

        try:
            self._hooked_run = self.prepare(make)
        except Unsupported as error:
            return NotHooked(str(error))
        finally:
            self._meter.forget()
        return HookedSteps(tuple(self._hooks.steps), dict(self._hooks.warnings))

    def by_step(self) -> Tally:
        self.rewarm(self._hooked_run)
        self._meter.forget()
        return Tally(len(self.measure(self._hooked_run)), self._meter.collect())

    def _missed_threads(self) -> bool:
        """Whether a thread has gone uncounted. Raises `Uncountable` if the counts are wrong in any other way."""
        self._counters.verify()
        # Read in this order, the first is larger only if another thread has run, even one that has since ended.
        others_ran = time.process_time_ns() > time.thread_time_ns()
        return not self._counters.follows_threads and (others_ran or len(threads.thread_ids()) > 1)


class CountTraffic(CountHere):
    """Reads the memory controller around each turn."""

    def __init__(self, setup: TrialSetup) -> None:
        super().__init__(setup)
        self._controller = Controller()

    def turns(self) -> Iterator[RotatedTurn]:
        yield from self.rotate(self.traffic)
        self._controller.verify()

    def traffic(self) -> tuple[int, DramTraffic]:
        self.rewarm(self.session.run)
        before = self._controller.read()
        inferences = len(self.measure(self.session.run))
        return inferences, self._controller.read() - before


def open_controller() -> None:
    """Raises `Uncountable` if this machine's memory controller cannot be counted."""
    Controller().close()


def _cpu_ns(thread_ids: Sequence[int]) -> dict[int, int]:
    """Each thread's own clock. The process's lags by up to a tick for each other thread, which is most of a turn."""
    found = {}
    for thread in thread_ids:
        with suppress(OSError):
            found[thread] = time.clock_gettime_ns(~thread << 3 | 6)  # As pthread_getcpuclockid makes it.
    return found


def _wait_until_idle() -> None:
    """The plain model's pool spins for a while after its last inference, and would be counted with the operators."""
    for _ in range(_IDLE_TRIES):
        before_ns = time.process_time_ns()
        time.sleep(_IDLE_SECS)
        if time.process_time_ns() - before_ns < _IDLE_SECS * 1e9 / 10:
            return
