"""The timing trials of one case, as the statistics need them."""

from dataclasses import dataclass, field
from statistics import median

import numpy as np

from inferlap.analysis import latency
from inferlap.analysis.latency import Latency, Turns
from inferlap.worker import reference
from inferlap.worker.bench import Bench, Taken, Trial
from inferlap.worker.trial.channel import Fault
from inferlap.worker.trial.outputs import Answer
from inferlap.worker.trial.runner import Runner


@dataclass
class Series:
    bench: Bench
    kind: str
    """`timing`, or `baseline` where the case has its row from another cohort."""
    checks_outputs: bool = False
    trials: list[Trial[Runner]] = field(default_factory=list)
    answer: Answer | None = None
    fault: Fault | None = None
    turns_a_round: int = 0
    stop_reason: str | None = None

    @property
    def spent_ns(self) -> int:
        return sum(trial.process.ran_ns for trial in self.trials if trial.started)

    @property
    def on_own_cores(self) -> bool:
        """Whether the reference kernel speaks for this case."""
        accelerated = any(trial.finished and trial.finished.ran.accelerator for trial in self.trials)
        return self.bench.case.protocol.loop == "turns" and not accelerated

    def is_quiet(self, taken: Taken, floor_ns: float) -> bool | None:
        if taken.reference_ns is None:
            return None
        return reference.is_quiet(taken.reference_ns, floor_ns, taken.timed.usage.preempted_share)

    def rounds(self) -> dict[int, list[float]]:
        return {trial.round: [taken.median_ns for taken in trial.turns] for trial in self.trials}

    def turns(self) -> Turns:
        floor_ns = self.bench.floor.ns
        taken = [each for trial in self.trials for each in trial.turns]
        return Turns(
            median_ns=np.array([each.median_ns for each in taken]),
            process=np.array([trial.round for trial in self.trials for _ in trial.turns]),
            quiet=np.array([bool(self.is_quiet(each, floor_ns)) for each in taken]),
            slowdown=np.array([_slowdown(each, floor_ns) for each in taken]),
        )

    def measured_ns(self) -> list[int]:
        return [ns for trial in self.trials for taken in trial.turns for ns in taken.timed.measured_ns]

    def latency(self) -> Latency:
        if self.bench.case.protocol.by_rule:
            return latency.from_mean(self.measured_ns())
        return latency.from_turns(self.turns(), use_quiet=self.on_own_cores)

    def drift(self) -> float:
        """The time at the end of a trial over that at its start, by fifths."""
        medians_ns = [taken.median_ns for taken in self.trials[0].turns]
        fifth = max(1, len(medians_ns) // 5)
        return median(medians_ns[-fifth:]) / median(medians_ns[:fifth])


def _slowdown(taken: Taken, floor_ns: float) -> float:
    by_reference = max(1.0, taken.reference_ns / floor_ns) if taken.reference_ns else 1.0
    # Preemption lengthens the median only of a turn that holds too few inferences to outvote it.
    few = len(taken.timed.measured_ns) < 3
    return by_reference / max(0.1, 1 - taken.timed.usage.preempted_share) if few else by_reference
