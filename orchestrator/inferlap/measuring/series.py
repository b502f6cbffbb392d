"""The timing trials of a case, and of the cases that are timed together, as stopping rules and estimates need them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from inferlap.analysis import ratio, verdict
from inferlap.analysis.student import ALPHA
from inferlap.job import TIMING, Gate, Protocol
from inferlap.measuring.cases import PreparedCase
from inferlap.measuring.trials import TrialRecord
from inferlap.measuring.witness import Testimony
from inferlap.target.faults import Fault
from inferlap.target.trial.reports import EndReport, TimedTurn


@dataclass(eq=False)
class Series:
    """One case's timing trials, a process for each round that it took part in."""

    prepared: PreparedCase
    kind: str = TIMING
    """`timing`, or `baseline` where the case has its row from another cohort."""
    trials: list[TrialRecord] = field(default_factory=list)
    medians_ns: dict[int, list[float]] = field(default_factory=dict)
    """For each round, the median time of each turn, or whatever else its `compared_ns` is."""
    stop_reason: str | None = None
    probes: Sequence[TrialRecord] = ()
    """The earlier trials that `without_probes` has set aside."""

    def add(self, trial: TrialRecord) -> None:
        """Takes a trial that has ended."""
        self.trials.append(trial)
        self.medians_ns[trial.round] = [turn.value.compared_ns for turn in trial.turns]
        for turn in trial.turns:
            self.prepared.witness.observe(turn)

    def without_probes(self, count: int) -> "Series":
        """The series that the figures come of: all but its first trials."""
        trials = self.trials[count:]
        medians_ns = {trial.round: self.medians_ns[trial.round] for trial in trials}
        return replace(self, trials=trials, medians_ns=medians_ns, probes=self.trials[:count])

    @property
    def protocol(self) -> Protocol:
        return self.prepared.case.protocol

    @property
    def fault(self) -> Fault | None:
        return self.trials[-1].fault if self.trials else None

    @property
    def spent_ns(self) -> int:
        return sum(trial.ran_ns or 0 for trial in self.trials)

    @property
    def accelerated(self) -> bool:
        """Whether a device did the work, so that the reference says nothing about it."""
        return any((end := trial.report(EndReport)) and end.ran.accelerator for trial in self.trials)

    def turns(self) -> list[TimedTurn]:
        return [turn.value for trial in self.trials for turn in trial.turns]

    def measured_ns(self) -> list[int]:
        return [ns for turn in self.turns() for ns in turn.measured_ns]

    def testimonies(self) -> list[Testimony]:
        """What the reference says of each turn. There is none under a loop that does not read it."""
        turns = (turn for trial in self.trials for turn in trial.turns if turn.after)
        return [self.prepared.witness.judge(turn, turn.value.usage.preempted_share) for turn in turns]


@dataclass
class CohortTiming:
    """The series that share their rounds. The first is the baseline."""

    series: Sequence[Series]
    gate: Gate | None = None
    rounds: int = 0
    elapsed_ns: int = 0
    """The length of all rounds so far, by the target's clock, and of the loop's pauses."""

    def ratio(self, other: Series) -> ratio.Ratio | None:
        """The paired ratio to the baseline. A gate widens its interval for the looks and the number of comparisons."""
        baseline = self.series[0]
        if baseline.fault or other.fault:
            return None
        alpha = ALPHA
        if self.gate and other.protocol.rounds is None:
            _, alpha = verdict.next_look(self.rounds, other.protocol.min_rounds)
        return ratio.paired(baseline.medians_ns, other.medians_ns, alpha / (self.gate.comparisons if self.gate else 1))
