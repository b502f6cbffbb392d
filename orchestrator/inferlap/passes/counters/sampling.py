"""The trial that reads energy sensors while the machine idles, and while it runs the model."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from threading import Event, Thread

from inferlap.counters.causes import Uncountable
from inferlap.counters.energy import PROVIDERS
from inferlap.counters.energy.sensor import EnergySensor
from inferlap.counters.energy.trace import EnergyTrace, Point, Window, period_secs
from inferlap.passes.counters.programs import CountHere
from inferlap.target.trial import timers
from inferlap.target.trial.program import TrialSetup

_POLL_SECS = 0.01
_SETTLING, _IDLE, _LOADED = (0.25, 2), (1.5, 4), (3.0, 10)
"""How long each part takes at least: in seconds, and in the sensor's periods."""
_PATIENCE_SHARE = 1 / 8
"""A sensor that has not moved within this share of `protocol.timeout_secs` is given up."""
_SPARE_SHARE = 0.1


class TraceEnergy(CountHere):
    """It is all one turn, because the process is stopped between turns, and other work runs then."""

    def __init__(self, setup: TrialSetup, sensors: Sequence[EnergySensor]) -> None:
        super().__init__(setup)
        self._readings: dict[EnergySensor, list[list[Point]]] = {
            sensor: [[] for _ in sensor.channels] for sensor in sensors
        }

    def turns(self) -> Iterator[EnergyTrace]:
        with self._sampling():
            settling_secs, idle_secs, loaded_secs = self._durations_secs(self._period_secs())
            before = _rest(settling_secs, idle_secs)
            watch = self.watch()
            inferences = self._work(settling_secs + loaded_secs)
            preempted_share = watch.stop().preempted_share
            after = _rest(settling_secs, idle_secs)
        readings = [each for channels in self._readings.values() for each in channels]
        loaded = inferences[0][0] + settling_secs, inferences[-1][0]
        yield EnergyTrace(readings, (before, after), loaded, inferences, preempted_share)

    @contextmanager
    def _sampling(self) -> Iterator[None]:
        """Reads from a thread, so that a slow bus does not hold the model up. Its own cost is in the idle power too."""
        providers, ended = {sensor: PROVIDERS[sensor.provider]() for sensor in self._readings}, Event()

        def sample() -> None:
            while not ended.wait(_POLL_SECS):
                for sensor, channels in self._readings.items():
                    for channel, readings in zip(sensor.channels, channels, strict=True):
                        if (value := providers[sensor].read(channel)) is not None:
                            readings.append((time.perf_counter(), value))

        thread = Thread(target=sample)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()

    def _period_secs(self) -> float:
        """Turns the load on and off, ever more slowly, until each sensor has shown how often it gives a new value."""
        patience_secs = _PATIENCE_SHARE * self.protocol.timeout_secs
        deadline = time.perf_counter() + patience_secs
        for step in count():
            (time.sleep if step % 2 else self._work)(_SETTLING[0] * 1.5 ** (step // 2))
            seen = {
                sensor: min(filter(None, (period_secs(list(each)) for each in channels)), default=0)
                for sensor, channels in self._readings.items()
            }
            if all(seen.values()) or time.perf_counter() > deadline:
                break
        if still := [sensor.name for sensor, secs in seen.items() if not secs]:
            raise Uncountable(
                f"The readings of {still[0]} hardly changed in {patience_secs:.3g} s. If it is only slow, raise "
                "`protocol.timeout_secs`. In a virtual machine, measure on bare metal instead."
            )
        return max(max(secs, sensor.period_secs) for sensor, secs in seen.items())

    def _durations_secs(self, period: float) -> tuple[float, float, float]:
        settling, idle, loaded = (max(secs, periods * period) for secs, periods in (_SETTLING, _IDLE, _LOADED))
        needed = (self.elapsed_ns / 1e9 + 3 * settling + 2 * idle + loaded) * (1 + _SPARE_SHARE)
        if needed > self.protocol.timeout_secs:
            raise Uncountable(
                f"The energy sensor gives a new value every {period:.2g} s, so measuring takes about {needed:.0f} s. "
                "Raise `protocol.timeout_secs` above that."
            )
        return settling, idle, loaded

    def _work(self, secs: float) -> list[Point]:
        """Runs the model back to back, and notes now and then how many inferences have finished."""
        marks: list[Point] = [(time.perf_counter(), 0)]
        while marks[-1][0] < marks[0][0] + secs:
            finished = len(timers.repeat(self.session, self.session.run, _POLL_SECS * 1e9))
            marks.append((time.perf_counter(), marks[-1][1] + finished))
        return marks


def _rest(settling_secs: float, idle_secs: float) -> Window:
    began = time.perf_counter()
    time.sleep(settling_secs + idle_secs)
    return began + settling_secs, time.perf_counter()
