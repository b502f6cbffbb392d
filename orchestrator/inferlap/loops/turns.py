"""The default loop: rounds of fresh processes that take short turns on the same cores."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import median
from time import perf_counter_ns
from typing import TYPE_CHECKING

from inferlap.analysis import latency, rewarming, verdict
from inferlap.analysis.latency import JudgedTurn, Latency
from inferlap.job import TIMING, Gate, Protocol
from inferlap.measuring import witness
from inferlap.measuring.loop import TRIAL_SECS, Loop
from inferlap.target.trial import timers
from inferlap.target.trial.model import UNCOUNTED_SAMPLES, ModelProgram
from inferlap.target.trial.program import TrialSetup
from inferlap.target.trial.reports import StopReason, TimedTurn
from inferlap.target.trial.routine import Routine, RoutineOutcome

# Every fork server imports this module, and starts sooner without these.
if TYPE_CHECKING:
    from inferlap.measuring.series import CohortTiming, Series

_SAMPLES_A_TURN = 500
"""More would fill the disk with a microsecond model's samples, and move no statistic."""
_APART_PAUSE_SECS = 0.3
"""A host can keep cores apart for half a minute. With this between them, the further rounds span most of that."""


class TakeTurns(ModelProgram):
    """Takes `count` turns. Without a count, as in the first round, it takes as many as `protocol.max_secs` allows."""

    def __init__(self, setup: TrialSetup, checks_outputs: bool, count: int | None) -> None:
        super().__init__(setup, checks_outputs)
        self._began_ns = perf_counter_ns()
        self._count = count or 0
        self._fullest = 0

    @staticmethod
    def routine(setup: TrialSetup, checks_outputs: bool, count: int | None) -> Routine:
        protocol = setup.protocol

        def reports(outcome: RoutineOutcome) -> list[StopReason]:
            return [_why_ended(protocol, len(outcome.turns), max(turn.inferences for turn in outcome.turns))]

        return Routine(
            checks_outputs,
            turns=count or protocol.turns,
            budget_secs=None if count else protocol.max_secs / protocol.planned_rounds,
            measure_ms=protocol.measure_ms,
            turn_samples=_SAMPLES_A_TURN,
            reports=reports,
        )

    def warm_up(self) -> list[int]:
        times_ns = super().warm_up()
        self._count = self._count or self._affordable_turns(median(times_ns))
        self._most_samples = _most_samples(self.protocol, self._count)
        return times_ns

    def turns(self) -> Iterator[TimedTurn]:
        for _ in range(self._count):
            began_ns = perf_counter_ns()
            rewarm_ns = self.rewarm(self.session.run)
            watch = self.watch()
            times_ns = timers.repeat(self.session, self.session.run, self.protocol.measure_ms * 1e6, self._most_samples)
            usage = watch.stop()
            self._fullest = max(self._fullest, len(times_ns))
            rewarm_ns = timers.thinned(rewarm_ns, min(self._most_samples, UNCOUNTED_SAMPLES))
            yield TimedTurn(began_ns, rewarm_ns, times_ns, len(times_ns), max(times_ns), usage)

    def finish(self) -> Iterator[object]:
        yield _why_ended(self.protocol, self._count, self._fullest)
        yield from super().finish()

    def _affordable_turns(self, inference_ns: float) -> int:
        protocol = self.protocol
        parts_ms = (protocol.measure_ms, protocol.rewarm_ms) if self.rewarms else (protocol.measure_ms,)
        turn_ns = sum(max(1, math.ceil(ms * 1e6 / inference_ns)) * inference_ns for ms in parts_ms)
        spare_ns = protocol.max_secs * 1e9 / protocol.planned_rounds - (perf_counter_ns() - self._began_ns)
        return max(1, min(protocol.turns, int(spare_ns / turn_ns)))


class Turns(Loop):
    """Takes the planned rounds, and more while a latency has not settled or a gate's verdict is open."""

    program = TakeTurns
    paired = True

    def expected_secs(self, protocol: Protocol) -> float:
        return min(protocol.planned_rounds * (TRIAL_SECS + protocol.turns_secs), protocol.max_secs + TRIAL_SECS)

    def before_round(self, series: Series) -> tuple[int | None]:
        if not series.trials:
            return (None,)
        medians_ns = (ns for each in series.medians_ns.values() for ns in each)
        turns = [(turn.rewarm_ns, ns) for turn, ns in zip(series.turns(), medians_ns, strict=True)]
        protocol = replace(series.protocol, rewarm_ms=max(series.protocol.rewarm_ms, rewarming.needed_ns(turns) / 1e6))
        # The passes after the timing re-warm for as long too.
        series.prepared.setup = replace(series.prepared.setup, protocol=protocol)
        return (len(series.trials[0].turns),)

    def order(self, series: Sequence[Series], rng: random.Random) -> list[int]:
        places = range(len(series))
        return [place for _ in range(series[0].protocol.turns) for place in rng.sample(places, len(places))]

    def pause_secs(self, series: Sequence[Series], timing: CohortTiming) -> float:
        is_settling = timing.rounds >= series[0].protocol.planned_rounds and not timing.gate
        return _APART_PAUSE_SECS if is_settling and all(each.testimonies()[-1].is_apart for each in series) else 0.0

    def progress(self, timing: CohortTiming) -> tuple[float, str]:
        done, planned = timing.rounds, timing.series[0].protocol.planned_rounds
        return done / (planned if done < planned else done + 1 + done // 4), f"round {done + 1}"

    def estimate(self, series: Series) -> Latency:
        rounds = ((number, ns) for number, medians_ns in series.medians_ns.items() for ns in medians_ns)
        accelerated = series.accelerated
        turns = [
            JudgedTurn(ns, number)
            if accelerated
            else JudgedTurn(ns, number, said.quiet, _slowdown(timed, said), said.at_full_clock)
            for (number, ns), timed, said in zip(rounds, series.turns(), series.testimonies(), strict=True)
        ]
        return latency.undisturbed(turns, median(series.measured_ns()))

    def warnings(self, series: Series, latency: Latency) -> Mapping[str, str]:
        warnings = {}
        if series.accelerated:
            warnings["accelerator"] = (
                "The device's noise cannot be seen from here, so even the fastest turns may have been slowed. "
                "Keep other programs off the device."
            )
        if not latency.settled:
            causes = [] if series.accelerated else [witness.advice(series.testimonies())]
            keys = "`protocol.rounds`" if series.protocol.rounds else "`protocol.settle_secs` and `protocol.max_rounds`"
            doubt = "Too few processes confirm this latency, so it may be too high."
            warnings["noisy"] = " ".join([doubt, *causes, f"To give it more tries, raise {keys}."])
        return warnings

    def stop_reason(self, series: Series, timing: CohortTiming) -> str | None:
        protocol, turns = series.protocol, len(series.trials[0].turns)
        if len(series.trials) >= protocol.planned_rounds:
            if reason := self._reason_after_planned_rounds(series, timing):
                cut = f"; protocol.max_secs={protocol.max_secs:g} cut the turns to {turns}"
                return reason + cut if turns < protocol.turns else reason
            if timing.gate:  # Its further rounds have a budget of their own.
                return None
        if series.spent_ns * (1 + 0.5 / len(series.trials)) > protocol.max_secs * 1e9:
            return f"reached protocol.max_secs={protocol.max_secs:g}"
        return None

    def _reason_after_planned_rounds(self, series: Series, timing: CohortTiming) -> str | None:
        protocol, rounds = series.protocol, len(series.trials)
        if protocol.rounds is not None:
            return f"reached protocol.rounds={protocol.rounds}"
        if timing.gate and len(timing.series) > 1:
            return reason_to_stop_comparing(timing, timing.gate)
        if series.kind != TIMING or self.estimate(series).settled:
            return f"settled after {rounds} rounds" if rounds > protocol.min_rounds else f"took its {rounds} rounds"
        if rounds >= protocol.max_rounds:
            return f"reached protocol.max_rounds={protocol.max_rounds}"
        if timing.elapsed_ns + series.spent_ns / rounds > protocol.settle_secs * 1e9 * len(timing.series):
            return f"reached protocol.settle_secs={protocol.settle_secs:g}"
        return None


def _most_samples(protocol: Protocol, turns: int) -> int:
    return max(1, min(_SAMPLES_A_TURN, protocol.max_samples // turns))


def _why_ended(protocol: Protocol, turns: int, fullest: int) -> StopReason:
    """For a trial that took that many turns, of which the fullest had that many samples."""
    if turns < protocol.turns:
        return StopReason(f"protocol.max_secs={protocol.max_secs:g} allowed {turns} of {protocol.turns} turns")
    cap = f", which ended at the cap of {fullest} samples" if fullest == _most_samples(protocol, turns) else ""
    return StopReason(f"took its {protocol.turns} turns{cap}")


def _slowdown(turn: TimedTurn, testimony: witness.Testimony) -> float:
    # Preemption lengthens the median only of a turn that holds too few inferences to outvote it.
    kept_share = max(0.1, 1 - testimony.preempted_share) if len(turn.measured_ns) < 3 else 1.0
    return testimony.slowdown / kept_share


def reason_to_stop_comparing(timing: CohortTiming, gate: Gate) -> str | None:
    """Why a comparison needs no further round, if it does not."""
    if timing.rounds == verdict.next_look(timing.rounds, timing.series[0].protocol.min_rounds)[0]:
        ratios = filter(None, map(timing.ratio, timing.series[1:]))
        if all(verdict.judge(each.low, each.high, gate.margin)[0] != verdict.INCONCLUSIVE for each in ratios):
            return "each ratio had a verdict"
    return f"reached compare.max_secs={gate.max_secs:g}" if timing.elapsed_ns > gate.max_secs * 1e9 else None
