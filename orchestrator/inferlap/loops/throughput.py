"""The loop that counts how many inferences a second several sessions finish, when none of them ever waits."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from inferlap.analysis.latency import spread_of_processes
from inferlap.job import Protocol
from inferlap.loops.load import LoopUnderLoad, TurnUnderLoad, measured_secs, throughput_per_s
from inferlap.loops.streams import StreamsProgram
from inferlap.loops.turns import Turns, reason_to_stop_comparing

if TYPE_CHECKING:
    from inferlap.measuring.series import CohortTiming, Series

_LEAST_INFERENCES = 4
"""A turn begins and ends with inferences that are not counted, so a slow model takes fewer and longer turns."""


class RunStreams(StreamsProgram):
    """Spreads one round's share of `protocol.duration_secs` over its turns."""

    def turns(self) -> Iterator[TurnUnderLoad]:
        round_ns = measured_secs(self.protocol) * 1e9 / self.protocol.planned_rounds
        count = max(1, min(self.protocol.turns, int(round_ns / (_LEAST_INFERENCES * self.typical_ns))))
        for _ in range(count):
            yield self.run_back_to_back(round_ns / count, max(1, self.protocol.max_samples // count))


class Throughput(LoopUnderLoad):
    """Cases alternate as they do under `turns`. Their ratio is that of the time per finished inference."""

    program = RunStreams
    paired = True

    def pairing_key(self, protocol: Protocol) -> Protocol:
        return replace(protocol, options=())

    def order(self, series: Sequence[Series], rng: random.Random) -> Sequence[int]:
        return Turns().order(series, rng)

    def progress(self, timing: CohortTiming) -> tuple[float, str]:
        return Turns().progress(timing)

    def stop_reason(self, series: Series, timing: CohortTiming) -> str | None:
        protocol, rounds = series.protocol, len(series.trials)
        if rounds < protocol.planned_rounds:
            out_of_time = series.spent_ns > (protocol.max_secs + measured_secs(protocol)) * 1e9
            return f"reached protocol.max_secs={protocol.max_secs:g}" if out_of_time else None
        if timing.gate and protocol.rounds is None and len(timing.series) > 1:
            return reason_to_stop_comparing(timing, timing.gate)
        return f"took its {rounds} rounds"

    def figures(self, series: Series) -> dict[str, Any]:
        found = super().figures(series)
        rates = [throughput_per_s([turn.value for turn in trial.turns]) for trial in series.trials]
        if factor := spread_of_processes(rates):
            rate = found["throughput_per_s"]
            found |= {"throughput_per_s_low": rate / factor, "throughput_per_s_high": rate * factor}
        return found
