"""A target that starts no process and reads no clock. It answers each round from a script of turns."""

import io
from dataclasses import dataclass

import pyarrow.parquet as pq

from inferlap.backend import Ran
from inferlap.node.node import Node
from inferlap.store.tables import HostRow
from inferlap.target.base import Target
from inferlap.target.faults import Fault
from inferlap.target.machine.facts import Facts
from inferlap.target.machine.sensors import Climate
from inferlap.target.machine.topology import Core
from inferlap.target.rounds import Receipt, ReferenceReading, Reported, TrialEnded, TrialStarted, TurnTaken
from inferlap.target.trial.reports import EndReport, LoadReport, StopReason, TimedTurn, WarmUp
from inferlap.target.trial.threads import Usage


@dataclass(frozen=True)
class Turn:
    """One line of a script."""

    samples_ns: tuple
    reference_ns: float = 100
    memory_ns: float = 100
    preempted_share: float = 0.0
    rewarm_ns: tuple = ()
    wall_ns: int = 10_000_000
    handover_ns: float = 100


class ReplayTarget(Target):
    """`script(trial, number)` gives the turns of a case's trial of that number, or a `Fault`."""

    def __init__(self, script, free_bytes=2**40, limit_mhz=None, accelerator=False, **host):
        self.script, self.free_bytes, self.limit_mhz, self.accelerator = script, free_bytes, limit_mhz, accelerator
        self.host = HostRow(**{"host": "replay", "cpu_model": "replayed", "l2_bytes": 2**30, **host})
        self.rounds, self._trials, self.rested_secs = [], [], 0

    def facts(self, runtimes):
        return Facts(self.host, (Core(0, "0"), Core(1, "1")))

    def free_memory_bytes(self):
        return self.free_bytes

    def climate(self, cpus):
        return Climate(limits_mhz=(self.limit_mhz,) * len(cpus))

    def rest(self, secs):
        self.rested_secs += secs

    def take(self, bundle):
        return bundle

    def run(self, request):
        self.rounds.append(request)
        wall_ns = 0
        for place, trial in enumerate(request.trials):
            turns = self.script(trial, self._trials.count(trial.setup.backend_setup))
            self._trials.append(trial.setup.backend_setup)
            yield TrialStarted(place, len(self._trials), 0)
            if isinstance(turns, Fault):
                yield TrialEnded(place, 0, turns)
                continue
            ran = Ran("1", "replay", self.accelerator)
            reports = LoadReport(1, 1, {}, trial.setup.backend_setup.request.batch, 0, 0, {}), WarmUp([1])
            reports += StopReason("replayed"), EndReport(ran, (), 1, list(trial.setup.cpus), 1, 0, None)
            yield from (Reported(place, each) for each in reports)
            yield from (taken(place, turn, len(trial.setup.cpus)) for turn in turns)
            wall_ns += (ran_ns := sum(turn.wall_ns for turn in turns))
            yield TrialEnded(place, ran_ns)
        yield Receipt(wall_ns)


def taken(place, turn, cores):
    usage = Usage(turn.wall_ns, turn.wall_ns, turn.preempted_share)
    timed = TimedTurn(0, turn.rewarm_ns, turn.samples_ns, len(turn.samples_ns), max(turn.samples_ns), usage)
    handover = (turn.handover_ns, 65) if cores > 1 else ()
    reading = ReferenceReading((turn.reference_ns,) * cores, turn.memory_ns, *handover)
    return TurnTaken(place, timed, reading, reading)


def measure(cohort, target, notify=lambda event: None, reads_graphs=False):
    """The cohort's tables, each as a list of dicts. Reading a graph takes a process."""
    with Node(target=target) as node:
        if not reads_graphs:
            node.preparer._graph = lambda *_: (None, {})
        commit = node.measure(cohort, "a sweep", notify)
    return {name: pq.read_table(io.BytesIO(data)).to_pylist() for name, data in commit.tables.items()}
