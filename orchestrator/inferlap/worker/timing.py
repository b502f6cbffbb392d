"""The timing pass: rounds of fresh processes that take short turns on the same cores."""

import math
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from statistics import median

from inferlap.analysis import latency, ratio, verdict
from inferlap.analysis.ratio import Ratio
from inferlap.analysis.student import ALPHA
from inferlap.job import TIMING, Gate
from inferlap.worker import machine, reference
from inferlap.worker.bench import Taken, Trial
from inferlap.worker.series import Series
from inferlap.worker.trial.channel import Fault
from inferlap.worker.trial.runner import LONG_INFERENCE_NS, Runner

_SAMPLES_A_TURN = 500
"""More would fill the disk with a microsecond model's samples, and move no statistic."""
_SUSTAINED_SLICES = 100
_WAIT_SECS = 0.3
"""The longest wait for a quiet moment, before a round that is taken only for its quiet turns."""


class Timing:
    """Times some cases together. The first is the baseline."""

    def __init__(
        self,
        series: Sequence[Series],
        gate: Gate | None,
        progress: Callable[[float, str], None],
        failed: Callable[[Series], None],
    ) -> None:
        self.series = series
        self.rounds = 0
        self._gate = gate
        self._protocol = series[0].bench.case.protocol
        self._progress = progress
        self._failed = failed
        self._random = random.Random(" ".join(each.bench.case.case_id for each in series))
        self._began = time.monotonic()

    def run(self) -> None:
        while active := [each for each in self.series if not each.fault and not each.stop_reason]:
            self._progress(*self._position())
            if self.rounds >= self._planned_rounds and not self._gate and (starved := self._starved()):
                reference.await_quiet(starved[0].bench.order.cpus, starved[0].bench.floor.ns, _WAIT_SECS)
            self._round(active)
            self.rounds += 1
            reason = self._reason_to_stop()
            for each in active:
                each.stop_reason = each.stop_reason or self._out_of_time(each, reason) or reason

    def ratio(self, other: Series) -> Ratio | None:
        """Under a gate, the interval is widened for the looks taken and for the number of comparisons."""
        baseline = self.series[0]
        if baseline.fault or other.fault:
            return None
        alpha = ALPHA
        if self._gate and self._protocol.rounds is None:
            _, alpha = verdict.next_look(self.rounds, self._protocol.min_rounds)
        return ratio.paired(baseline.rounds(), other.rounds(), alpha / (self._gate.comparisons if self._gate else 1))

    @property
    def _planned_rounds(self) -> int:
        return self._protocol.rounds or self._protocol.min_rounds

    def _position(self) -> tuple[float, str]:
        if self._protocol.loop != "turns":
            return 0.0, f"timing by the protocol {self._protocol.name}"
        expected = max(self._planned_rounds, self.rounds + 1 + self.rounds // 4 * (self.rounds >= self._planned_rounds))
        return self.rounds / expected, f"round {self.rounds + 1}"

    def _round(self, active: list[Series]) -> None:
        trials: list[tuple[Series, Trial[Runner]]] = []
        try:
            for each in self._random.sample(active, len(active)):
                trials.append((each, Trial(each.kind, self.rounds)))
                with self._guarded(*trials[-1]):
                    self._start(*trials[-1])
            if self._protocol.loop == "turns":
                self._take_turns(trials)
            climates = {cpus: machine.climate(cpus) for cpus in {each.bench.order.cpus for each in active}}
            for each, trial in trials:
                trial.climate = climates[each.bench.order.cpus]
                if not trial.fault:
                    with self._guarded(each, trial):
                        trial.finished = trial.process.call(Runner.finish)
        finally:
            for _, trial in trials:
                trial.end()

    @contextmanager
    def _guarded(self, series: Series, trial: Trial[Runner]) -> Iterator[None]:
        """A case that fails leaves the cohort, and the others go on."""
        try:
            yield
        except Fault as fault:
            trial.fault = series.fault = fault
            trial.end()
            self._failed(series)

    def _start(self, series: Series, trial: Trial[Runner]) -> None:
        series.trials.append(trial)
        series.bench.start(trial, Runner)
        process, protocol = trial.process, self._protocol
        assert trial.loaded
        if series.checks_outputs and not self.rounds:
            if isinstance(answer := process.call(Runner.answer), str):
                series.bench.warnings["unchecked"] = f"The outputs could not be read for the output check: {answer}"
            else:
                series.answer = answer
        if protocol.by_rule:
            trial.warmup_ns, timed, trial.stop_reason = process.call(Runner.follow_rule, trial.loaded.first_ns)
            trial.turns.append(Taken(timed))
            series.stop_reason = trial.stop_reason
            return
        trial.warmup_ns = process.call(Runner.warm_up)
        if protocol.loop == "sustained":
            trial.turns += map(Taken, process.call(Runner.sustain, _SUSTAINED_SLICES))
            trial.stop_reason = f"reached protocol.duration_secs={protocol.duration_secs:g}"
            if any(taken.timed.inferences > len(taken.timed.measured_ns) for taken in trial.turns):
                trial.stop_reason += f"; the samples were thinned evenly to protocol.max_samples={protocol.max_samples}"
            series.stop_reason = trial.stop_reason
        elif not self.rounds:
            series.turns_a_round = self._affordable_turns(trial)

    def _affordable_turns(self, trial: Trial[Runner]) -> int:
        protocol = self._protocol
        inference_ns = median(trial.warmup_ns)
        parts_ms = (protocol.measure_ms, *(() if inference_ns > LONG_INFERENCE_NS else (protocol.rewarm_ms,)))
        turn_ns = sum(max(1, math.ceil(ms * 1e6 / inference_ns)) * inference_ns for ms in parts_ms)
        spare_ns = protocol.max_secs * 1e9 / self._planned_rounds - trial.process.ran_ns
        return max(1, min(protocol.turns, int(spare_ns / turn_ns)))

    def _take_turns(self, trials: list[tuple[Series, Trial[Runner]]]) -> None:
        last: tuple[tuple[int, ...], float] | None = None
        for turn in range(self._protocol.turns):
            due = [(each, trial) for each, trial in trials if not trial.fault and turn < each.turns_a_round]
            for each, trial in self._random.sample(due, len(due)):
                cpus = each.bench.order.cpus
                before_ns = last[1] if last and last[0] == cpus else reference.read(cpus)
                last = None
                with self._guarded(each, trial):
                    timed = trial.process.call(Runner.turn, self._most_samples(each))
                    last = cpus, reference.read(cpus)
                    trial.turns.append(Taken(timed, max(before_ns, last[1])))
                    each.bench.floor.add(max(before_ns, last[1]))
        for each, trial in trials:
            if not trial.fault:
                trial.stop_reason = self._trial_bound(trial, self._most_samples(each))

    def _most_samples(self, series: Series) -> int:
        return max(1, min(_SAMPLES_A_TURN, self._protocol.max_samples // series.turns_a_round))

    def _trial_bound(self, trial: Trial[Runner], most_samples: int) -> str:
        protocol = self._protocol
        if len(trial.turns) < protocol.turns:
            return f"protocol.max_secs={protocol.max_secs:g} allowed {len(trial.turns)} of {protocol.turns} turns"
        if any(taken.timed.inferences == most_samples for taken in trial.turns):
            return f"took its {protocol.turns} turns, which ended at the cap of {most_samples} samples"
        return f"took its {protocol.turns} turns"

    def _out_of_time(self, series: Series, finished: str | None) -> str | None:
        protocol = self._protocol
        if finished and series.turns_a_round < protocol.turns:
            return f"{finished}; protocol.max_secs={protocol.max_secs:g} cut the turns to {series.turns_a_round}"
        # Under a gate, the rounds beyond the planned ones have a budget of their own.
        if finished or (self._gate and self.rounds >= self._planned_rounds):
            return None
        if series.spent_ns * (self.rounds + 0.5) / self.rounds > protocol.max_secs * 1e9:
            return f"reached protocol.max_secs={protocol.max_secs:g}"
        return None

    def _reason_to_stop(self) -> str | None:
        protocol = self._protocol
        if self.rounds < self._planned_rounds:
            return None
        if protocol.rounds is not None:
            return f"reached protocol.rounds={protocol.rounds}"
        if self._gate and len(self.series) > 1:
            return self._reason_to_stop_comparing(self._gate)
        if not self._starved():
            return "had enough quiet turns" if self.rounds > protocol.min_rounds else f"took its {self.rounds} rounds"
        return f"reached protocol.max_rounds={protocol.max_rounds}" if self.rounds >= protocol.max_rounds else None

    def _starved(self) -> list[Series]:
        timed = (each for each in self.series if each.kind == TIMING and not each.fault and not each.stop_reason)
        return [each for each in timed if each.on_own_cores and not latency.enough_quiet(each.turns())]

    def _reason_to_stop_comparing(self, gate: Gate) -> str | None:
        if self.rounds == verdict.next_look(self.rounds, self._protocol.min_rounds)[0]:
            ratios = filter(None, map(self.ratio, self.series[1:]))
            if all(verdict.judge(each.low, each.high, gate.margin)[0] != verdict.INCONCLUSIVE for each in ratios):
                return "each ratio had a verdict"
        if time.monotonic() - self._began > gate.max_secs:
            return f"reached compare.max_secs={gate.max_secs:g}"
        return None
