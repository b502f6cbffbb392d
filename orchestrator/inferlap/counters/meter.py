"""Counts a stretch of work, or each step in it, with the cost of reading taken off."""

import time
from collections.abc import Callable, Sequence
from statistics import median_low

from inferlap.counters.provider import Counters

Reading = Sequence[float]
"""Each event's count, and then the wall time in ns."""

Mark = tuple[Reading, Reading]
"""Two readings with nothing between them. They differ by what a reading costs at that moment, which is much more while
a pool's threads are running."""

_EMPTY_SPANS = 15


class Meter:
    def __init__(self, counters: Counters) -> None:
        self._read = counters.read
        self._spans: dict[int, list[tuple[Mark, Mark]]] = {}

    def mark(self) -> Mark:
        read, clock = self._read, time.perf_counter_ns
        first, first_ns, second, second_ns = read(), clock(), read(), clock()
        return (*first, first_ns), (*second, second_ns)

    def record(self, place: int, before: Mark, after: Mark) -> None:
        """With `mark`, what `Hooks.attach` takes. The arithmetic waits, so that it disturbs no later step's cache."""
        self._spans.setdefault(place, []).append((before, after))

    def around(self, work: Callable[[], object], place: int = 0) -> None:
        before = self.mark()
        work()
        self.record(place, before, self.mark())

    def collect(self) -> dict[int, Reading]:
        """The sums by place since the last call. One can be slightly negative: clipping would bias their mean."""
        # An empty span still holds the way out of one mark and into the next.
        empty = [(self.mark(), self.mark()) for _ in range(_EMPTY_SPANS)]
        rest = [median_low(column) for column in zip(*(_net([span]) for span in empty), strict=True)]
        sums: dict[int, Reading] = {
            place: [total - len(spans) * own for total, own in zip(_net(spans), rest, strict=True)]
            for place, spans in self._spans.items()
        }
        self.forget()
        return sums

    def forget(self) -> None:
        self._spans.clear()


def _net(spans: Sequence[tuple[Mark, Mark]]) -> Reading:
    gross = zip(*(_difference(before[1], after[0]) for before, after in spans), strict=True)
    costs = zip(*(_difference(*mark) for span in spans for mark in span), strict=True)
    return [sum(counts) - len(spans) * median_low(cost) for counts, cost in zip(gross, costs, strict=True)]


def _difference(earlier: Reading, later: Reading) -> Reading:
    return [end - start for start, end in zip(earlier, later, strict=True)]
