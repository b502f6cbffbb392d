"""The loops of TensorFlow's two benchmark_model tools. Each runs one process by its rule, and takes the mean."""

import time
from abc import abstractmethod
from collections.abc import Iterator
from statistics import fmean
from time import perf_counter_ns
from typing import NamedTuple

from inferlap.analysis.latency import Latency
from inferlap.job import Protocol
from inferlap.measuring.loop import TRIAL_SECS, Loop
from inferlap.measuring.series import Series
from inferlap.target.trial import timers
from inferlap.target.trial.model import ModelProgram
from inferlap.target.trial.program import TrialSetup
from inferlap.target.trial.reports import StopReason, TimedTurn
from inferlap.target.trial.timers import Run


class _SoFar(NamedTuple):
    """How far one of a tool's loops has come."""

    warming_up: bool
    runs: int
    wall_secs: float
    summed_secs: float


class FollowRule(ModelProgram):
    """Runs a tool's warm-up, and then its measured loop as one turn."""

    def __init__(self, setup: TrialSetup, checks_outputs: bool, rule: type["ToolRule"]) -> None:
        super().__init__(setup, checks_outputs)
        self._rule = rule()

    def warm_up(self) -> list[int]:
        """Runs the measured loop too. A stop between the two would leave it cold, as it never is in the tool."""
        warmup_ns, _ = self._rule.follow(self, self.session.run, self.loaded.first_ns)
        began_ns, watch = perf_counter_ns(), self.watch()
        times_ns, self._reason = self._rule.follow(self, self.session.run)
        self._turn = TimedTurn(began_ns, (), times_ns, len(times_ns), max(times_ns), watch.stop())
        return warmup_ns[1:]

    def turns(self) -> list[TimedTurn]:
        return [self._turn]

    def finish(self) -> Iterator[object]:
        yield StopReason(self._reason)
        yield from super().finish()


class ToolRule(Loop):
    """What the two tools share."""

    program = FollowRule

    @abstractmethod
    def reason_to_end(self, protocol: Protocol, so_far: _SoFar) -> str | None:
        """Why the tool would end its loop now, or None if it would run once more."""

    def follow(self, program: ModelProgram, run: Run, first_ns: int | None = None) -> tuple[list[int], str]:
        """Runs one of the tool's loops, and returns its times and why it ended.

        Given the first inference's time, it is the warm-up, which begins with that inference.
        """
        protocol = program.protocol
        times_ns = [] if first_ns is None else [first_ns]
        summed_ns = sum(times_ns)
        began = perf_counter_ns() - summed_ns
        while True:
            so_far = _SoFar(first_ns is not None, len(times_ns), (perf_counter_ns() - began) / 1e9, summed_ns / 1e9)
            if reason := self.reason_to_end(protocol, so_far):
                return times_ns, reason
            if len(times_ns) >= protocol.max_samples:
                return times_ns, f"reached protocol.max_samples={protocol.max_samples}"
            times_ns.append(timers.once(program.session, run))
            summed_ns += times_ns[-1]
            if protocol.run_delay_secs > 0:
                time.sleep(protocol.run_delay_secs)

    def length_secs(self, protocol: Protocol) -> float:
        return protocol.max_secs

    def before_round(self, series: Series) -> tuple[type["ToolRule"]]:
        return (type(self),)

    def estimate(self, series: Series) -> Latency:
        """One process cannot tell how far another differs, so the mean has no interval."""
        return Latency(fmean(series.measured_ns()), None, None, "mean")

    def trace(self, program: ModelProgram, profiled: Run) -> list[int]:
        return self.follow(program, profiled)[0]


class TFLiteRule(ToolRule):
    """The tool for .tflite files runs for a least count and a least time."""

    def expected_secs(self, protocol: Protocol) -> float:
        return TRIAL_SECS + protocol.warmup_min_secs + protocol.min_secs

    def reason_to_end(self, protocol: Protocol, so_far: _SoFar) -> str | None:
        least_runs = protocol.warmup_runs if so_far.warming_up else protocol.num_runs
        least_secs = protocol.warmup_min_secs if so_far.warming_up else protocol.min_secs
        if not so_far.runs:
            return None
        if so_far.wall_secs > protocol.max_secs:
            return f"wall time passed max_secs={protocol.max_secs:g}"
        if so_far.runs < least_runs or so_far.wall_secs < least_secs:
            return None
        if so_far.runs > max(least_runs, 1):
            return f"ran past num_runs={least_runs} until min_secs={least_secs:g} had passed"
        return f"reached num_runs={least_runs}"


class TensorFlowRule(ToolRule):
    """The tool for TensorFlow graphs runs for a greatest count, or until the inferences have taken a greatest time."""

    def expected_secs(self, protocol: Protocol) -> float:
        return TRIAL_SECS + min(protocol.max_secs, protocol.num_runs * protocol.measure_ms / 1000)

    def reason_to_end(self, protocol: Protocol, so_far: _SoFar) -> str | None:
        if so_far.warming_up:
            return "warmed up" if so_far.runs >= protocol.warmup_runs else None
        if 0 < protocol.num_runs <= so_far.runs:
            return f"reached max_num_runs={protocol.num_runs}"
        if 0 < protocol.max_secs < so_far.summed_secs:
            return f"the summed inference time passed max_time={protocol.max_secs:g} s"
        return None
