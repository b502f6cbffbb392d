"""The loop that stands for a server: requests arrive at random, whether or not a session is free to take them."""

from __future__ import annotations

import time
from array import array
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from statistics import fmean
from time import perf_counter_ns
from typing import TYPE_CHECKING, Any, ClassVar, cast

from inferlap.analysis.latency import Latency
from inferlap.analysis.load import rates
from inferlap.analysis.load.queueing import Answer, Offer, QueueWorker, p99
from inferlap.analysis.load.rates import Conclusion
from inferlap.backend import Option
from inferlap.job import Protocol
from inferlap.loops.load import LoopUnderLoad, TurnUnderLoad, measured_secs
from inferlap.loops.streams import StreamsProgram, joint_usage
from inferlap.target.trial.program import TrialSetup
from inferlap.target.trial.threads import Usage

if TYPE_CHECKING:
    from inferlap.measuring.series import CohortTiming, Series

_RATE, _LIMIT = "rate_per_s", "p99_us"
_MIN_RATE_PER_S, _MAX_RATE_PER_S = 1e-3, 1e6
_MAX_REQUESTS = 20_000_000
"""Every request of a trial is kept until it ends, in 32 bytes."""
_HEAD_START_NS = 10_000_000
"""Every stream is waiting by the time the first request is due."""
_SPIN_NS = 300_000
"""A sleep ends up to about this late, so the end of a wait is spent watching the clock."""
_FLAT_OUT_NS = 500e6
_LATE_SHARE = 0.10
_PARTS = Answer._fields[1:]


@dataclass(frozen=True)
class ServedTurn(TurnUnderLoad):
    """A trial's requests, in the order that they were due. Their `measured_ns` count from then."""

    rate_per_s: float = 0.0
    parts_ns: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """The waiting, the lateness and the service of each."""

    @property
    def columns(self) -> Mapping[str, Any]:
        return {**super().columns, "rate_per_s": self.rate_per_s, "p99_ns": p99(self.measured_ns)}

    @property
    def sample_columns(self) -> Mapping[str, Sequence[int]]:
        return self.parts_ns


@dataclass(frozen=True)
class _StreamShare:
    """What one stream did for an offer."""

    answers: array[int]
    """The fields of each `Answer`, one after the other."""
    usage: Usage
    swamped: bool
    capacity_per_s: float | None


def _wait_until(due_ns: int) -> None:
    if (asleep_ns := due_ns - _SPIN_NS - perf_counter_ns()) > 0:
        time.sleep(asleep_ns / 1e9)
    while perf_counter_ns() < due_ns:
        pass


class ServeRequests(StreamsProgram):
    """Serves one offer in a single turn. Without an offer, it finds the capacity by running back to back."""

    def __init__(self, setup: TrialSetup, checks_outputs: bool, offer: Offer | None) -> None:
        super().__init__(setup, checks_outputs)
        self._offer = offer

    def turns(self) -> Iterator[TurnUnderLoad]:
        if self._offer:
            yield self._serve(self._offer)
        else:
            yield self.run_back_to_back(_FLAT_OUT_NS, self.protocol.max_samples)

    def _serve(self, offer: Offer) -> ServedTurn:
        import numpy as np

        self.on_every_stream(ServeRequests._get_ready)
        origin_ns = perf_counter_ns() + _HEAD_START_NS
        shares = self.on_every_stream(ServeRequests._own_share, offer, origin_ns, self.typical_ns)
        answers = np.concatenate([each.answers for each in shares]).reshape(-1, len(Answer._fields))
        answers = answers[answers[:, 0].argsort()]
        served, latencies_ns = len(answers), answers[:, 1:].sum(axis=1)
        # The gap after the last request belongs to it, or a few requests would seem to have come at a higher rate.
        span_ns = max(int(answers.sum(axis=1).max()) - origin_ns, next(islice(offer.due_times_ns(), served, None)))
        capacities = [each.capacity_per_s for each in shares]
        is_too_slow = all(capacities) and offer.rate_per_s >= sum(filter(None, capacities))
        kept = np.linspace(0, served, min(served, self.protocol.max_samples), endpoint=False, dtype=int)
        return ServedTurn(
            began_ns=origin_ns,
            rewarm_ns=(),
            measured_ns=latencies_ns[kept].tolist(),
            inferences=served,
            slowest_ns=int(latencies_ns.max()),
            usage=joint_usage([each.usage for each in shares]),
            throughput_per_s=served / span_ns * 1e9,
            overloaded=is_too_slow or any(each.swamped for each in shares),
            rate_per_s=offer.rate_per_s,
            parts_ns=dict(zip(_PARTS, answers[kept, 1:].T.tolist(), strict=True)),
        )

    def _get_ready(self) -> None:
        self.rewarm(self.session.run)
        if self.session.reset:
            self.session.reset()

    def _own_share(self, offer: Offer, origin_ns: int, typical_ns: float) -> _StreamShare:
        worker, answers, reset = QueueWorker(offer, typical_ns), array("q"), self.session.reset
        watch = self.watch()
        for answer in worker.serve(self.counter.take, perf_counter_ns, _wait_until, self.session.run, origin_ns):
            answers.extend(answer)
            if reset:
                reset()
        self.counter.set()  # Where one stream gives up, so do the others.
        return _StreamShare(answers, watch.stop(), worker.swamped, worker.capacity_per_s)


class Server(LoopUnderLoad):
    """Serves `protocol.rate_per_s`. Without that, it searches for the highest rate that meets `budget.p99_us`."""

    program = ServeRequests
    options: ClassVar[Mapping[str, Option]] = {
        **LoopUnderLoad.options,
        _RATE: Option(float | None, None, "For `server`: requests a second. By default, the most that the p99 allows."),
    }

    def settle(self, protocol: Protocol, budget: Mapping[str, float]) -> Protocol:
        protocol = super().settle(protocol, budget)
        if (rate := dict(protocol.options).get(_RATE)) is None:
            if not budget.get(_LIMIT):
                raise ValueError("A server needs protocol.rate_per_s, or budget.p99_us to search for the highest rate.")
            # The limit decides the search's answer, so it must be part of the case's id.
            return replace(protocol, options=(*protocol.options, (_LIMIT, float(budget[_LIMIT]))))
        if not _MIN_RATE_PER_S <= rate <= _MAX_RATE_PER_S:
            raise ValueError(f"protocol.rate_per_s={rate:g}: give {_MIN_RATE_PER_S:g} to {_MAX_RATE_PER_S:,.0f}.")
        if rate * measured_secs(protocol) / protocol.planned_rounds > _MAX_REQUESTS:
            raise ValueError(f"A round may have {_MAX_REQUESTS:,} requests. Raise protocol.rounds.")
        return protocol

    def expected_secs(self, protocol: Protocol) -> float:
        return super().expected_secs(protocol) * (3 if _searches(protocol) else 1)

    def length_secs(self, protocol: Protocol) -> float:
        return protocol.max_secs if _searches(protocol) else 2 * measured_secs(protocol)

    def before_round(self, series: Series) -> tuple[object, ...]:
        return (_next_step(series),)

    def stop_reason(self, series: Series, timing: CohortTiming) -> str | None:
        return step.reason if isinstance(step := _next_step(series), Conclusion) else None

    def progress(self, timing: CohortTiming) -> tuple[float, str]:
        series = timing.series[0]
        step, done_secs = _next_step(series), timing.elapsed_ns / 1e9
        doing = (
            f"serving {step.rate_per_s:,.4g} requests a second" if isinstance(step, Offer) else "finding the capacity"
        )
        return min(0.95, done_secs / self.expected_secs(series.protocol)), doing

    def probes(self, series: Series) -> int:
        return len(series.trials) - _conclusion(series).trials

    def figures(self, series: Series) -> dict[str, Any]:
        found = super().figures(series) | {"overloaded": any(turn.overloaded for turn in _turns(series))}
        if served := _served(series):
            means_us = {name.replace("_ns", "_us"): fmean(_part_ns(served, name)) / 1000 for name in _PARTS}
            found |= {"rate_per_s": served[0].rate_per_s, **means_us}
        return found if _conclusion(series).found else found | {"throughput_per_s": None}

    def warnings(self, series: Series, latency: Latency) -> dict[str, str]:
        warnings, served = super().warnings(series, latency), _served(series)
        if not _conclusion(series).found:
            reason = (
                f"No rate was found that meets budget.p99_us. The figures are of the last try: {series.stop_reason}."
            )
            return warnings | {"no_rate": reason}
        if served[-1].overloaded:
            return warnings | {
                "overloaded": f"The streams finished {served[-1].throughput_per_s:,.4g} of the "
                f"{served[-1].rate_per_s:,.7g} requests a second. The queue grows without end, so a longer run would "
                "give higher latencies. Lower protocol.rate_per_s, or add streams."
            }
        if (requests := sum(turn.inferences for turn in served)) < rates.P99_REQUESTS:
            key = "max_secs" if _searches(series.protocol) else "duration_secs"
            warnings["few_requests"] = (
                f"The p99 rests on {requests} requests, and needs {rates.P99_REQUESTS:,}. Raise `protocol.{key}`."
            )
        if (late_ns := p99(_part_ns(served, "lateness_ns"))) > _LATE_SHARE * p99(series.measured_ns()):
            warnings["late"] = (
                f"One request in a hundred began over {late_ns / 1000:,.0f} µs late although a stream was free, and "
                "the latencies include that. The cores were busy with other programs, or slow to wake."
            )
        return warnings


def _searches(protocol: Protocol) -> bool:
    return _RATE not in dict(protocol.options)


def _next_step(series: Series) -> Offer | Conclusion | None:
    protocol, seed = series.protocol, series.prepared.case.seed
    options, secs, rounds = dict(protocol.options), measured_secs(protocol), protocol.planned_rounds
    if _searches(protocol):
        schedule = rates.RateSearch(options[_LIMIT] * 1000, secs, protocol.max_secs, rounds, seed).schedule()
    else:
        schedule = rates.fixed_rate(options[_RATE], secs, rounds, seed)
    return rates.replay(schedule, [trial.turns[0].value for trial in (*series.probes, *series.trials)])


def _conclusion(series: Series) -> Conclusion:
    return cast(Conclusion, _next_step(series))


def _turns(series: Series) -> list[TurnUnderLoad]:
    return cast(list[TurnUnderLoad], series.turns())


def _served(series: Series) -> list[ServedTurn]:
    return [turn for turn in series.turns() if isinstance(turn, ServedTurn)]


def _part_ns(turns: Sequence[ServedTurn], name: str) -> list[int]:
    return [ns for turn in turns for ns in turn.parts_ns[name]]
