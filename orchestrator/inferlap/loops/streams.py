"""Runs several sessions of one model at once, inside a trial. The loops that put a machine under load build on it."""

import os
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import median
from time import perf_counter_ns
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from inferlap.errors import Unsupported
from inferlap.loops.load import TurnUnderLoad
from inferlap.target.faults import Fault
from inferlap.target.trial import timers
from inferlap.target.trial.model import UNCOUNTED_SAMPLES, ModelProgram
from inferlap.target.trial.program import TrialSetup
from inferlap.target.trial.reports import EndReport, LoadReport, TimedTurn, WarmUp
from inferlap.target.trial.threads import Usage

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

Result = TypeVar("Result")

_PAST_THE_END = 2**30


class SharedCounter:
    """A number that forked processes count up together. It is a file's position, which the kernel moves atomically."""

    def __init__(self) -> None:
        import tempfile

        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._descriptor = self._file.fileno()

    def take(self) -> int:
        """Counts up, and returns the number before."""
        return os.lseek(self._descriptor, 1, os.SEEK_CUR) - 1

    def read(self) -> int:
        return os.lseek(self._descriptor, 0, os.SEEK_CUR)

    def set(self, number: int = _PAST_THE_END) -> None:
        """By default, to a number that ends whatever the streams are doing."""
        os.lseek(self._descriptor, number, os.SEEK_SET)


class StreamsProgram(ModelProgram):
    """The trial's own process is the first stream, and forks one for each other.

    Threads would share the interpreter's lock. The forks are in the trial's process group, and so are stopped, woken
    and killed with it.
    """

    def __init__(self, setup: TrialSetup, checks_outputs: bool) -> None:
        from multiprocessing import Pipe

        from inferlap.target.trial.lifetime import die_with_parent

        super().__init__(setup, checks_outputs)
        if setup.sessions > 1 and setup.backend().exclusive(setup.backend_setup.device, setup.backend_setup.options):
            raise Unsupported("Only one process at a time can hold this device. Use protocol.streams=1.")
        self.counter = SharedCounter()
        self.typical_ns = 0.0
        """The median inference of the first stream's warm-up."""
        self._others: dict[int, Connection] = {}
        for cpus in setup.further_cpus:
            ours, theirs = Pipe()
            if not (pid := os.fork()):
                die_with_parent()
                for each in (ours, *self._others.values()):
                    each.close()
                self._others = {}
                ModelProgram.__init__(self, replace(setup, cpus=cpus))
                self._obey(theirs)
            theirs.close()
            self._others[pid] = ours

    def start(self) -> Iterator[object]:
        """The first stream loads alone, so that its times are those of any other protocol."""
        reports = list(super().start())
        if self.session.device_time_ns:
            raise Unsupported("A load cannot be timed over RPC. Measure on the board itself, with target=ssh://HOST.")
        self.typical_ns = median(next(each for each in reports if isinstance(each, WarmUp)).times_ns)
        loads = self.on_every_stream(StreamsProgram._load_once)
        yield replace(
            self.loaded,
            base_rss_bytes=sum(each.base_rss_bytes for each in loads),
            init_rss_bytes=sum(each.init_rss_bytes for each in loads),
        )
        yield from reports[1:]

    def finish(self) -> Iterator[object]:
        ends = self.on_every_stream(StreamsProgram._end_report)
        yield replace(
            ends[0],
            peak_rss_bytes=sum(each.peak_rss_bytes for each in ends),
            cpus=sorted({cpu for each in ends for cpu in each.cpus}),
            os_threads=sum(each.os_threads for each in ends),
        )

    def close(self) -> None:
        self.counter.set()
        for connection in self._others.values():
            connection.close()
        super().close()
        if [pid for pid in self._others if os.waitpid(pid, 0)[1]]:
            raise ChildProcessError("A stream did not close its session.")

    def on_every_stream(self, method: Callable[..., Result], *arguments: object) -> list[Result]:
        """Calls a method of this class in all streams at once, with the counter at 0."""
        self.counter.set(0)
        try:
            for connection in self._others.values():
                connection.send((method, arguments))
        except BrokenPipeError:
            raise _lost_stream() from None
        return [method(self, *arguments), *map(_reply, self._others.values())]

    def run_back_to_back(self, duration_ns: float, most_samples: int) -> TurnUnderLoad:
        """One turn in which every stream starts an inference as soon as its last has ended."""
        turns = self.on_every_stream(StreamsProgram._own_turn, duration_ns)
        times_ns = [ns for turn in turns for ns in turn.measured_ns]
        return TurnUnderLoad(
            began_ns=turns[0].began_ns,
            rewarm_ns=timers.thinned(list(turns[0].rewarm_ns), UNCOUNTED_SAMPLES),
            measured_ns=timers.thinned(times_ns, most_samples),
            inferences=len(times_ns),
            slowest_ns=max(times_ns),
            usage=joint_usage([turn.usage for turn in turns]),
            throughput_per_s=sum(turn.inferences / turn.usage.wall_ns for turn in turns) * 1e9,
        )

    def _own_turn(self, duration_ns: float) -> TimedTurn:
        began_ns = perf_counter_ns()
        rewarm_ns = self.rewarm(self.session.run)
        self._work_until_all_arrive(1)
        watch = self.watch()
        times_ns = timers.repeat(self.session, self.session.run, duration_ns)
        usage = watch.stop()
        self._work_until_all_arrive(2)
        return TimedTurn(began_ns, rewarm_ns, times_ns, len(times_ns), max(times_ns), usage)

    def _work_until_all_arrive(self, meeting: int) -> None:
        """A stream that rested here would leave the caches and the memory bus to those that are still being timed."""
        self.counter.take()
        while self.counter.read() < meeting * self.setup.sessions:
            timers.once(self.session, self.session.run)
            # A stream that answers, or is gone, will not come any more.
            if any(each.poll() for each in self._others.values()):
                self.counter.set()

    def _load_once(self) -> LoadReport:
        if not hasattr(self, "loaded"):
            list(super().start())
        return self.loaded

    def _end_report(self) -> EndReport:
        return next(each for each in super().finish() if isinstance(each, EndReport))

    def _obey(self, first: "Connection") -> NoReturn:
        """The life of a forked stream. It ends when the first stream closes the connection."""
        try:
            with suppress(EOFError, OSError):
                while True:
                    method, arguments = first.recv()
                    first.send(self._attempt(method, arguments))
            super().close()
            os._exit(0)
        finally:
            os._exit(1)

    def _attempt(self, method: Callable[..., object], arguments: Sequence[object]) -> object:
        try:
            return method(self, *arguments)
        except Exception as error:
            traceback.print_exc()
            self.counter.set()
            return Fault.of(error)


def joint_usage(usages: Sequence[Usage]) -> Usage:
    """The usage of streams that ran side by side."""
    wall_ns, preempted_share = max(each.wall_ns for each in usages), max(each.preempted_share for each in usages)
    return Usage(wall_ns, sum(each.cpu_ns for each in usages), preempted_share)


def _reply(connection: "Connection") -> Any:
    try:
        reply = connection.recv()
    except (EOFError, OSError):
        raise _lost_stream() from None
    if isinstance(reply, Fault):
        raise reply
    return reply


def _lost_stream() -> Fault:
    return Fault("failed", "One of the streams crashed or was killed. If memory ran out, lower protocol.streams.")
