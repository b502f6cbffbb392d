"""Counts a stretch of work, or each step in it, with the cost of reading taken off."""

import time
from collections.abc import Callable, Sequence
from statistics import median

from inferlap.counters.provider import Counters

Reading = Sequence[float]
"""Each event's count, and then the wall time in ns."""

_COST_PAIRS = 15


class Meter:
    def __init__(self, counters: Counters) -> None:
        self._read_counters = counters.read
        self._spans: list[tuple[int, Reading, Reading]] = []

    def read(self) -> Reading:
        return (*self._read_counters(), time.perf_counter_ns())

    def record(self, place: int, before: Reading, after: Reading) -> None:
        """With `read`, what `Hooks.attach` takes. The arithmetic waits, so that it disturbs no later step's cache."""
        self._spans.append((place, before, after))

    def around(self, work: Callable[[], object], place: int = 0) -> None:
        before = self.read()
        work()
        self.record(place, before, self.read())

    def collect(self) -> dict[int, Reading]:
        """The sums by place since the last call.

        Call it straight after the work: a pool that still spins adds to the cost of reading, as it did then. A sum can
        be slightly negative, since clipping each one would bias their mean.
        """
        cost = self._cost()
        sums: dict[int, Reading] = {}
        for place, before, after in self._spans:
            so_far = sums.get(place) or [0.0] * len(cost)
            columns = zip(so_far, before, after, cost, strict=True)
            sums[place] = [total + (end - start - own) for total, start, end, own in columns]
        self.forget()
        return sums

    def forget(self) -> None:
        self._spans.clear()

    def _cost(self) -> Reading:
        """What two readings with nothing between them differ by."""
        pairs = [(self.read(), self.read()) for _ in range(_COST_PAIRS)]
        return [median(after[each] - before[each] for before, after in pairs) for each in range(len(pairs[0][0]))]
