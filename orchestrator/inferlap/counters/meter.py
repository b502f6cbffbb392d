"""Counts events over a stretch of work, or over each step in it, and takes off what reading the counters costs."""

import time
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean, median_low, quantiles

from inferlap.counters.provider import CounterProvider

EventCounts = Sequence[float]
"""Each event's count, followed by the wall time in ns."""

Mark = tuple[int, EventCounts, EventCounts]
"""One end of a span: the time in ns at which it began, and two readings with nothing between them.

The two differ by what a reading costs at that moment, which is much more while a pool's threads are running.
"""

_Span = tuple[Mark, Mark]

_EMPTY_SPANS = 15

_STALLED_FROM = 10
"""A mark has stalled if it takes this many times as long as nine in ten do. What is common is a cost, however dear."""


class SpanCounter:
    """Adds up the counts between pairs of marks, separately for each place, such as a step of a model."""

    def __init__(self, counters: CounterProvider) -> None:
        self._read = counters.read
        self._spans: dict[int, list[_Span]] = {}

    def mark(self) -> Mark:
        """Reads the counters. This and `record` are the two callbacks that `Hooks.attach` takes."""
        read, clock = self._read, time.perf_counter_ns
        began_ns, first, first_ns, second, second_ns = clock(), read(), clock(), read(), clock()
        return began_ns, (*first, first_ns), (*second, second_ns)

    def record(self, place: int, before: Mark, after: Mark) -> None:
        """Keeps a span. The arithmetic waits for `collect`, so that it disturbs no later step's cache."""
        self._spans.setdefault(place, []).append((before, after))

    def around(self, work: Callable[[], object], place: int = 0) -> None:
        """Runs the work as one span."""
        before = self.mark()
        work()
        self.record(place, before, self.mark())

    def collect(self) -> dict[int, EventCounts]:
        """Each place's sums since the last call. A sum can be slightly negative: clipping would bias their mean."""
        empty = [(self.mark(), self.mark()) for _ in range(_EMPTY_SPANS)]
        costs = _ReadingCosts([mark for spans in (empty, *self._spans.values()) for span in spans for mark in span])
        # An empty span still holds the way out of one mark and into the next.
        rest = _by_column(median_low, map(costs.net, empty))
        sums: dict[int, EventCounts] = {
            place: [len(spans) * count for count in _difference(rest, costs.mean_net(spans))]
            for place, spans in self._spans.items()
        }
        self.forget()
        return sums

    def forget(self) -> None:
        """Drops the spans so far, such as those of a warm-up."""
        self._spans.clear()


class _ReadingCosts:
    """Takes the cost of one reading off each span, as the marks at its two ends measured it.

    The costs are skewed and the spans hold the dear ones too, so a median would take off too little. But a mark
    that stalled, as in a preemption, says nothing about a reading, and could outweigh all that a step counted.
    """

    def __init__(self, marks: Sequence[Mark]) -> None:
        self._longest_ns = _STALLED_FROM * quantiles(map(_duration_ns, marks), n=10)[-1]
        self._usual = _by_column(fmean, (self._cost(mark) for mark in marks if not self._stalled(mark)))

    def net(self, span: _Span) -> EventCounts:
        (_, _, start), (_, end, _) = span
        return _difference(_by_column(fmean, map(self._cost, span)), _difference(start, end))

    def mean_net(self, spans: Sequence[_Span]) -> EventCounts:
        """Leaves out the spans with a stalled mark, whose stall may lie inside them, unless there are no others."""
        smooth = [span for span in spans if not any(map(self._stalled, span))]
        return _by_column(fmean, map(self.net, smooth or spans))

    def _cost(self, mark: Mark) -> EventCounts:
        _, first, second = mark
        return self._usual if self._stalled(mark) else _difference(first, second)

    def _stalled(self, mark: Mark) -> bool:
        return _duration_ns(mark) > self._longest_ns


def _duration_ns(mark: Mark) -> float:
    began_ns, _, second = mark
    return second[-1] - began_ns


def _by_column(statistic: Callable[[Sequence[float]], float], readings: Iterable[EventCounts]) -> EventCounts:
    return [statistic(column) for column in zip(*readings, strict=True)]


def _difference(earlier: EventCounts, later: EventCounts) -> EventCounts:
    return [end - start for start, end in zip(earlier, later, strict=True)]
