"""Chooses the rate of each trial of a server: one given rate, or a search for the highest that meets a p99.

A schedule is a generator. It yields what the next trial is to serve, is sent the outcome, and returns its conclusion.
"""

import math
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Protocol

from inferlap.analysis.load.queueing import Offer, p99

P99_REQUESTS = 1000
"""With fewer requests, fewer than ten lie above the p99."""
_PRECISION = 0.03
_LOWEST_LOAD = 1 / 64
"""At this share of the capacity hardly a request waits, so a lower rate would do no better."""
_FIRST_RETREAT = 0.05


class Outcome(Protocol):
    """What a schedule needs to know of a trial."""

    @property
    def measured_ns(self) -> Sequence[int]: ...
    @property
    def throughput_per_s(self) -> float: ...
    @property
    def overloaded(self) -> bool: ...
    @property
    def inferences(self) -> int: ...
    @property
    def wall_ns(self) -> int: ...


@dataclass(frozen=True)
class Conclusion:
    """How a schedule ended."""

    trials: int
    """How many of the last trials give the case's figures."""
    reason: str
    found: bool = True
    """False where a search found no rate."""


Schedule = Generator[Offer | None, Outcome, Conclusion]
"""An offer of None asks for inferences back to back."""


def fixed_rate(rate_per_s: float, secs: float, rounds: int, seed: int) -> Schedule:
    """Spreads `secs` over fresh processes, each with arrivals of its own."""
    requests = math.ceil(rate_per_s * secs / rounds)
    for number in range(rounds):
        if (yield Offer(rate_per_s, requests, f"{seed} {number}")).overloaded:
            return Conclusion(number + 1, f"overloaded in round {number + 1}")
    return Conclusion(rounds, f"served {rounds * requests:,} requests")


class RateSearch:
    """Bisects between nothing and the capacity with short probes, and then confirms the rate in fresh processes.

    Only the confirmation is reported, since the probe that was chosen for passing owes some of that to luck.
    """

    def __init__(self, limit_ns: float, secs: float, max_secs: float, rounds: int, seed: int) -> None:
        self._limit_ns, self._secs, self._max_secs, self._rounds, self._seed = limit_ns, secs, max_secs, rounds, seed
        self._trials, self._spent_secs = 0, 0.0

    def schedule(self) -> Schedule:
        flat_out = yield None
        if min(flat_out.measured_ns) > self._limit_ns:
            return Conclusion(1, "every inference takes longer than the budget's p99", found=False)
        lowest = flat_out.throughput_per_s * _LOWEST_LOAD
        met, missed = 0.0, flat_out.throughput_per_s
        while missed - met > _PRECISION * missed and missed > lowest and self._spent_secs < self._max_secs / 2:
            rate = (met + missed) / 2
            # One miss may be the machine's hiccup, and would halve the answer for good.
            if (yield from self._probe(rate)) or (yield from self._probe(rate)):
                met = rate
            else:
                missed = rate
        retreat = _FIRST_RETREAT
        while met:
            before = self._trials
            if (yield from self._meets(met, self._secs, self._max_secs / 2, self._rounds)):
                return Conclusion(self._rounds, f"met the p99 at {met:,.5g} a second, and not at {missed:,.5g}")
            if met * (1 - retreat) < lowest or self._spent_secs >= self._max_secs:
                return Conclusion(self._trials - before, self._gave_up(met), found=False)
            met, missed, retreat = met * (1 - retreat), met, min(0.5, 2 * retreat)
        return Conclusion(1, self._gave_up(missed), found=False)

    def _probe(self, rate_per_s: float) -> Generator[Offer, Outcome, bool]:
        return self._meets(rate_per_s, self._secs / 6, self._max_secs / 16, 1)

    def _meets(self, rate_per_s: float, secs: float, max_secs: float, rounds: int) -> Generator[Offer, Outcome, bool]:
        """Whether the p99 holds over `secs`, or over the time that enough requests take, up to `max_secs`."""
        requests = math.ceil(min(max(P99_REQUESTS, rate_per_s * secs), rate_per_s * max_secs) / rounds)
        allowed_misses = math.ceil(requests * rounds / 100)
        latencies_ns: list[int] = []
        for _ in range(rounds):
            self._trials += 1
            outcome = yield Offer(rate_per_s, requests, f"{self._seed} {self._trials}", self._limit_ns, allowed_misses)
            self._spent_secs += outcome.wall_ns / 1e9
            if outcome.overloaded or outcome.inferences < requests:
                return False
            latencies_ns += outcome.measured_ns
        return p99(latencies_ns) <= self._limit_ns

    def _gave_up(self, rate_per_s: float) -> str:
        missed = f"missed the p99 even at {rate_per_s:,.5g} a second"
        cut = self._spent_secs >= self._max_secs / 2
        return f"{missed}, within protocol.max_secs={self._max_secs:g}" if cut else missed


def replay(schedule: Schedule, outcomes: Sequence[Outcome]) -> Offer | Conclusion | None:
    """What a new schedule says after these outcomes."""
    try:
        offer = next(schedule)
        for outcome in outcomes:
            offer = schedule.send(outcome)
    except StopIteration as end:
        conclusion: Conclusion = end.value
        return conclusion
    return offer
