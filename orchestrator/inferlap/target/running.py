"""Carries out one round with processes of this machine."""

import time
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack

from inferlap.errors import InferlapError
from inferlap.target.faults import Fault
from inferlap.target.files import Verifier
from inferlap.target.machine.reference import Reference
from inferlap.target.processes.process import TrialProcess
from inferlap.target.processes.servers import Servers
from inferlap.target.rounds import (
    Receipt,
    ReferenceReading,
    Reported,
    Round,
    RoundEvent,
    TrialEnded,
    TrialStarted,
    TurnTaken,
)

Events = Iterator[RoundEvent]


class RunningRound:
    """The state of a round. Each event is handed over while every trial is stopped, so reading it disturbs nothing."""

    def __init__(self, request: Round, servers: Servers, reference: Reference, files: Verifier) -> None:
        self._request, self._servers, self._reference, self._files = request, servers, reference, files
        self._processes: dict[int, TrialProcess] = {}
        self._ended: set[int] = set()
        self._out_of_turns: set[int] = set()
        self._latest: tuple[tuple[int, ...], ReferenceReading] | None = None
        """Some cores, and the reading there after the turn that has just ended."""

    def events(self) -> Generator[RoundEvent, None, None]:
        """Runs the round. However it ends, no process is left."""
        began_ns = time.perf_counter_ns()
        places = range(len(self._request.trials))
        with ExitStack() as self._cleanup:
            for place in places:
                yield from self._guarded(self._start, place)
            for place in self._request.order:
                yield from self._guarded(self._take_turn, place)
            for place in places:
                while place not in self._out_of_turns | self._ended:
                    yield from self._guarded(self._take_turn, place)
            for place in places:
                yield from self._guarded(self._finish, place)
        yield Receipt(time.perf_counter_ns() - began_ns)

    def _guarded(self, stage: Callable[[int], Events], place: int) -> Events:
        """A trial that fails leaves the round, and the others go on."""
        try:
            if place not in self._ended:
                yield from stage(place)
        except (Fault, InferlapError) as error:
            yield self._end(place, Fault.of(error))

    def _start(self, place: int) -> Events:
        trial = self._request.trials[place]
        self._files.verify(trial.files)
        process = TrialProcess(self._servers.ready(trial.launch), trial.timeout_secs, trial.timeout_key)
        self._cleanup.callback(process.end)
        self._processes[place] = process
        yield TrialStarted(place, process.pid, time.perf_counter_ns())
        process.make(trial.program, trial.setup, *trial.arguments)
        while (value := process.advance("start")) is not None:
            yield Reported(place, value)

    def _take_turn(self, place: int) -> Events:
        if place in self._out_of_turns:
            return
        before = self._read(place)
        latest, self._latest = self._latest, None
        if (value := self._processes[place].advance("turns")) is None:
            self._out_of_turns.add(place)
            self._latest = latest
        else:
            yield TurnTaken(place, value, before, self._read(place))

    def _read(self, place: int) -> ReferenceReading | None:
        """One reading serves as the end of a turn and as the start of the next on the same cores."""
        if not self._request.witnessed:
            return None
        cpus = self._request.trials[place].setup.cpus
        if not self._latest or self._latest[0] != cpus:
            self._latest = cpus, self._reference.read(cpus)
        return self._latest[1]

    def _finish(self, place: int) -> Events:
        while (value := self._processes[place].advance("finish")) is not None:
            yield Reported(place, value)
        yield self._end(place, None)

    def _end(self, place: int, fault: Fault | None) -> TrialEnded:
        self._ended.add(place)
        if process := self._processes.get(place):
            process.end()
        try:
            self._files.verify(self._request.trials[place].files)
        except InferlapError as error:
            fault = Fault.of(error)  # It also explains any crash that the change has caused.
        if fault and process:
            fault.output = process.output
        return TrialEnded(place, process.ran_ns, fault, process.closed) if process else TrialEnded(place, 0, fault)
