"""The loop that shows throttling: one process runs the model back to back for a long time."""

from array import array
from collections.abc import Iterator, Mapping, Sequence
from statistics import median
from time import perf_counter_ns

from inferlap.analysis import latency
from inferlap.analysis.latency import Latency
from inferlap.job import Protocol
from inferlap.measuring.loop import TRIAL_SECS, Loop
from inferlap.measuring.series import Series
from inferlap.target.trial import timers
from inferlap.target.trial.model import ModelProgram
from inferlap.target.trial.program import TrialSetup
from inferlap.target.trial.reports import StopReason, TimedTurn
from inferlap.target.trial.routine import Routine

_SLICES = 100
_DRIFT = 1.10
"""A run that ends this much slower than it began gets a warning."""


class RunBackToBack(ModelProgram):
    """Runs for `protocol.duration_secs`, and reports that time in slices, as turns."""

    @staticmethod
    def routine(setup: TrialSetup, checks_outputs: bool) -> Routine:
        return Routine(
            checks_outputs,
            turns=_SLICES,
            measure_ms=1000 * setup.protocol.duration_secs / _SLICES,
            turn_samples=setup.protocol.max_samples,
            back_to_back=True,
            reports=lambda outcome: [_why_ended(setup.protocol, outcome.turns)],
        )

    def turns(self) -> list[TimedTurn]:
        """They are returned only at the end, since the process is stopped at each one that it hands over."""
        duration_ns = self.protocol.duration_secs * 1e9
        deadline = perf_counter_ns() + duration_ns
        slices: list[TimedTurn] = []
        while (began_ns := perf_counter_ns()) < deadline or not slices:
            watch = self.watch()
            times_ns = timers.repeat(self.session, self.session.run, duration_ns / _SLICES)
            # An array takes a fifth of a list's memory, which would count towards the model's.
            kept_ns = array("q", timers.thinned(times_ns, max(1, self.protocol.max_samples // _SLICES)))
            slices.append(TimedTurn(began_ns, (), kept_ns, len(times_ns), max(times_ns), watch.stop()))
        self._reason = _why_ended(self.protocol, slices)
        return slices

    def finish(self) -> Iterator[object]:
        yield self._reason
        yield from super().finish()


def _why_ended(protocol: Protocol, slices: Sequence[TimedTurn]) -> StopReason:
    thinned = any(len(each.measured_ns) < each.inferences for each in slices)
    how = f"; the samples were thinned evenly to protocol.max_samples={protocol.max_samples}"
    return StopReason(f"reached protocol.duration_secs={protocol.duration_secs:g}{how * thinned}")


class Sustained(Loop):
    """Its latency is the typical time over the whole run, with whatever slowed it."""

    program = RunBackToBack

    def length_secs(self, protocol: Protocol) -> float:
        return protocol.duration_secs

    def expected_secs(self, protocol: Protocol) -> float:
        return TRIAL_SECS + protocol.duration_secs

    def estimate(self, series: Series) -> Latency:
        return latency.typical(series.medians_ns[0], min(series.measured_ns()))

    def warnings(self, series: Series, latency: Latency) -> Mapping[str, str]:
        medians_ns = series.medians_ns[0]
        fifth = max(1, len(medians_ns) // 5)
        if (drift := median(medians_ns[-fifth:]) / median(medians_ns[:fifth])) <= _DRIFT:
            return {}
        return {
            "slowed": f"The last fifth ran {drift - 1:.0%} slower than the first: throttling, or a busy neighbour. "
            "Cool the machine or stop other programs, and run it again to tell which."
        }
