"""Inside a trial of the counter pass."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from inferlap.backend import Hooks, Step
from inferlap.counters import causes
from inferlap.counters.causes import Uncountable
from inferlap.counters.dram import Controller, Traffic
from inferlap.counters.meter import Meter, Reading
from inferlap.counters.splitting import Part
from inferlap.counters.trying import PROVIDERS
from inferlap.errors import Unsupported
from inferlap.graph import Graph
from inferlap.worker.trial import threads
from inferlap.worker.trial.loops import Run
from inferlap.worker.trial.runner import Loaded, Order, Runner

_IDLE_SECS, _IDLE_TRIES = 0.01, 20


@dataclass(frozen=True)
class Tally:
    """One turn."""

    inferences: int
    sums: Mapping[int, Reading]
    """By step; the whole model is step 0."""
    cpu_ns: int | None = None
    """By the scheduler's own clocks."""


@dataclass(frozen=True)
class Hooked:
    steps: Sequence[Step]
    warnings: Mapping[str, str]


class _LocalRunner(Runner):
    def load(self) -> Loaded:
        loaded = super().load()
        if self.session.ran().remote_host:
            raise Uncountable(causes.REMOTE)
        return loaded


class CountingRunner(_LocalRunner):
    _hooks: Hooks
    _hooked_run: Run

    def __init__(self, order: Order, part: Part) -> None:
        super().__init__(order)
        if len(threads.thread_ids()) > 1:
            raise Uncountable(causes.EARLY_THREADS)
        self._counters = PROVIDERS[part.provider](part.events)
        self._meter = Meter(self._counters)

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

    def attach(self, graph: Graph | None) -> Hooked | str:
        """The steps, or why this runtime cannot count them."""

        def make() -> Run:
            self._hooks = self.session.hooks(graph)
            if len(self.order.cpus) > 1:
                _wait_until_idle()
            return self._hooks.attach(self._meter.mark, self._meter.record)

        try:
            self._hooked_run = self.prepare(make)
        except Unsupported as error:
            return str(error)
        finally:
            self._meter.forget()
        return Hooked(tuple(self._hooks.steps), dict(self._hooks.warnings))

    def by_step(self) -> Tally:
        self.rewarm(self._hooked_run)
        self._meter.forget()
        return Tally(len(self.measure(self._hooked_run)), self._meter.collect())

    def missed_threads(self) -> bool:
        """Raises `Uncountable` if the counts are wrong in any other way."""
        self._counters.verify()
        # Read in this order, the first is larger only if another thread has run, even one that has since ended.
        others_ran = time.process_time_ns() > time.thread_time_ns()
        return not self._counters.follows_threads and (others_ran or len(threads.thread_ids()) > 1)


class TrafficRunner(_LocalRunner):
    def __init__(self, order: Order) -> None:
        super().__init__(order)
        self._controller = Controller()

    def traffic(self) -> tuple[int, Traffic]:
        self.rewarm(self.session.run)
        before = self._controller.read()
        inferences = len(self.measure(self.session.run))
        return inferences, self._controller.read() - before

    def verify(self) -> None:
        self._controller.verify()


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
