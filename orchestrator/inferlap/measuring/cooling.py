"""Lets a hot device cool before a round, within a limit."""

from collections.abc import Sequence

from inferlap.job import Cooling
from inferlap.measuring.events import Notify, Progress
from inferlap.target.base import Target
from inferlap.target.machine.sensors import Climate

_LOOK_EVERY_SECS = 2.0


class Cooler:
    """Waits before the rounds of one cohort. All its waits together stay within `target.cool_secs`."""

    def __init__(self, terms: Cooling, target: Target, cpus: Sequence[int]) -> None:
        self._terms, self._target, self._cpus = terms, target, cpus
        self._left_secs = terms.max_secs
        self._highest_mhz = 0.0
        self.hot_rounds = 0
        """How many rounds had to begin on a hot device, because the time to cool was used up."""

    def wait(self, notify: Notify, share: float) -> float:
        """Returns how long it waited. `share` is that of the cohort which is done, for the progress display."""
        waited_secs = 0.0
        while self._terms.max_secs and self._is_hot(climate := self._target.climate(self._cpus)):
            if self._left_secs <= 0:
                self.hot_rounds += 1
                break
            heat = f" from {climate.temperature_c:.0f} °C" if climate.temperature_c else ""
            notify(Progress(share, f"waiting for it to cool{heat}"))
            self._target.rest(secs := min(_LOOK_EVERY_SECS, self._left_secs))
            self._left_secs, waited_secs = self._left_secs - secs, waited_secs + secs
        return waited_secs

    def _is_hot(self, climate: Climate) -> bool:
        """A clock limit below an earlier one is the kernel's answer to heat."""
        limits_mhz = sum(filter(None, climate.limits_mhz))
        self._highest_mhz = max(self._highest_mhz, limits_mhz)
        above = (climate.temperature_c or 0) > (self._terms.max_temperature_c or float("inf"))
        return above or climate.throttled or limits_mhz < self._highest_mhz
