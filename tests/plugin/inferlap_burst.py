"""A third party's loop: each of two processes runs `protocol.burst` inferences, and the slowest is the latency."""

from inferlap.analysis.latency import Latency
from inferlap.backend import Option
from inferlap.measuring.loop import Loop
from inferlap.target.trial import timers
from inferlap.target.trial.model import ModelProgram
from inferlap.target.trial.reports import TimedTurn


class RunBurst(ModelProgram):
    def turns(self):
        watch = self.watch()
        count = dict(self.protocol.options).get("burst", 5)
        times_ns = [timers.once(self.session, self.session.run) for _ in range(count)]
        yield TimedTurn(0, (), times_ns, count, max(times_ns), watch.stop())


class Burst(Loop):
    program = RunBurst
    options = {"burst": Option(int, 5, "The inferences of a burst.")}  # noqa: RUF012

    def expected_secs(self, protocol):
        return 0.1

    def stop_reason(self, series, timing):
        return "took two bursts" if timing.rounds == 2 else None

    def estimate(self, series):
        return Latency(max(series.measured_ns()), None, None, "slowest")
