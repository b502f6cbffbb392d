"""What the loops `throughput` and `server` share above the seam: their streams, their turns and their estimate."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import median
from typing import TYPE_CHECKING, Any, ClassVar, cast

from inferlap.analysis import latency
from inferlap.analysis.latency import Latency
from inferlap.backend import Option
from inferlap.job import Protocol
from inferlap.measuring.loop import TRIAL_SECS, Loop
from inferlap.target.trial.reports import TimedTurn

if TYPE_CHECKING:
    from inferlap.measuring.series import Series

_MAX_STREAMS = 256
_NOISY_SHARE = 0.05
"""Streams that lost more of their time to other programs get a warning."""


@dataclass(frozen=True)
class TurnUnderLoad(TimedTurn):
    """One turn of all the streams together."""

    throughput_per_s: float
    overloaded: bool = False

    @property
    def wall_ns(self) -> int:
        return self.usage.wall_ns

    @property
    def compared_ns(self) -> float:
        return 1e9 / self.throughput_per_s

    @property
    def columns(self) -> Mapping[str, Any]:
        return {"throughput_per_s": self.throughput_per_s}


class LoopUnderLoad(Loop):
    """A loop that keeps `protocol.streams` sessions at work. Its figures include whatever disturbed them."""

    options: ClassVar[Mapping[str, Option]] = {
        "streams": Option(int, 1, "For `throughput` and `server`: sessions that run at once, on cores of their own.")
    }

    def settle(self, protocol: Protocol, budget: Mapping[str, float]) -> Protocol:
        if not 1 <= (streams := self.sessions(protocol)) <= _MAX_STREAMS:
            raise ValueError(f"protocol.streams={streams}: give a number from 1 to {_MAX_STREAMS}.")
        return protocol

    def sessions(self, protocol: Protocol) -> int:
        return int(dict(protocol.options).get("streams", 1))

    def expected_secs(self, protocol: Protocol) -> float:
        return protocol.planned_rounds * TRIAL_SECS + measured_secs(protocol)

    def length_secs(self, protocol: Protocol) -> float:
        return measured_secs(protocol)

    def estimate(self, series: Series) -> Latency:
        medians_ns = [median(ns for turn in trial.turns for ns in turn.value.measured_ns) for trial in series.trials]
        measured_ns = series.measured_ns()
        typical_ns = median(measured_ns)
        if not (factor := latency.spread_of_processes(medians_ns)):
            return Latency(typical_ns, None, None, "load")
        return Latency(typical_ns, max(typical_ns / factor, min(measured_ns)), typical_ns * factor, "load")

    def figures(self, series: Series) -> dict[str, Any]:
        return {"streams": self.sessions(series.protocol), "throughput_per_s": throughput_per_s(series.turns())}

    def warnings(self, series: Series, latency: Latency) -> dict[str, str]:
        usages, setup = [turn.usage for turn in series.turns()], series.prepared.setup
        lost = sum(each.preempted_share * each.wall_ns for each in usages) / sum(each.wall_ns for each in usages)
        if lost <= _NOISY_SHARE or setup.is_oversubscribed:
            return {}
        return {
            "noisy": "Other programs took the streams' cores for part of the time, and the figures include that. "
            "Stop them, or choose idle cores with `cores=`."
        }


def measured_secs(protocol: Protocol) -> float:
    """How long a case is under load, over all its rounds."""
    return min(protocol.duration_secs, protocol.max_secs)


def throughput_per_s(turns: list[TimedTurn]) -> float:
    """All the turns' inferences, over the time that they took."""
    loaded = cast(list[TurnUnderLoad], turns)
    return sum(turn.inferences for turn in loaded) / sum(turn.inferences / turn.throughput_per_s for turn in loaded)
