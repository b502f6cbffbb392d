"""Serves random arrivals from one queue. The clock and the work are handed in, so a test can simulate both."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, count, islice
from typing import NamedTuple

_LEAST_PATIENCE_NS = 250e6
_PATIENCE_IN_SERVICES = 20
"""A queue below 90% of its capacity hardly ever grows by twice this many requests."""


@dataclass(frozen=True)
class Offer:
    """The requests that one trial is to serve."""

    rate_per_s: float
    requests: int
    seed: str
    limit_ns: float | None = None
    allowed_misses: int = 0
    """With more requests than this above `limit_ns`, the outcome is certain and the trial ends."""

    def due_times_ns(self) -> Iterator[float]:
        """A Poisson process without end, whose first request is due at 0. Every stream computes the same one."""
        rng = random.Random(self.seed)
        return accumulate((rng.expovariate(self.rate_per_s / 1e9) for _ in count()), initial=0.0)


class Answer(NamedTuple):
    """Where one request's time went. Its latency is the sum of the three parts."""

    due_ns: int
    waiting_ns: int
    """From when it was due until a stream was free."""
    lateness_ns: int
    """From then until the inference began. A perfect generator would have none."""
    service_ns: int


class QueueWorker:
    """One stream's part in an offer.

    No thread generates the requests. A free stream takes the number of the next one, and waits until that is due. So
    requests start in order, a stall delays those behind it without moving their due times, and no core is spent on it.
    """

    def __init__(self, offer: Offer, typical_service_ns: float) -> None:
        self._offer = offer
        self._patience_ns = max(_LEAST_PATIENCE_NS, _PATIENCE_IN_SERVICES * typical_service_ns)
        self._first_long_wait_ns: int | None = None
        self.swamped = False
        """Whether it gave up because the queue kept growing."""
        self.served = self._misses = 0
        self._busy_ns = self._longest_ns = 0

    def serve(
        self,
        take: Callable[[], int],
        clock: Callable[[], int],
        wait_until: Callable[[int], object],
        run: Callable[[], object],
        origin_ns: int = 0,
    ) -> Iterator[Answer]:
        """Yields each request that this stream answers. `take` gives every number once, among all the streams."""
        offer, due_times_ns, passed = self._offer, self._offer.due_times_ns(), 0
        began_ns = None
        while (number := take()) < offer.requests:
            due_ns = origin_ns + int(next(islice(due_times_ns, number - passed, None)))
            passed, free_ns = number + 1, clock()
            if began_ns is not None:
                self._busy_ns += free_ns - began_ns
                self._longest_ns = max(self._longest_ns, free_ns - began_ns)
            wait_until(due_ns)
            began_ns = clock()
            run()
            ended_ns = clock()
            waiting_ns = max(0, free_ns - due_ns)
            self.served += 1
            yield Answer(due_ns, waiting_ns, began_ns - due_ns - waiting_ns, ended_ns - began_ns)
            self.swamped = self._keeps_growing(waiting_ns)
            self._misses += offer.limit_ns is not None and ended_ns - due_ns > offer.limit_ns
            if self.swamped or self._misses > offer.allowed_misses:
                return

    @property
    def capacity_per_s(self) -> float | None:
        """How many requests a second it could serve. Its longest is left out, since one stall is no lack of speed."""
        busy_ns = self._busy_ns - self._longest_ns
        return (self.served - 2) / busy_ns * 1e9 if busy_ns else None

    def _keeps_growing(self, waiting_ns: int) -> bool:
        """After a stall, however long, each request waits less than the first did. Under too high a rate, more."""
        if waiting_ns <= self._patience_ns:
            self._first_long_wait_ns = None
            return False
        self._first_long_wait_ns = self._first_long_wait_ns or waiting_ns
        return waiting_ns > self._first_long_wait_ns + self._patience_ns


def p99(times_ns: Sequence[int]) -> float:
    """The 99th percentile, interpolated as that of `summary` is."""
    ordered = sorted(times_ns)
    below, share = divmod(0.99 * (len(ordered) - 1), 1)
    low, high = ordered[int(below)], ordered[min(int(below) + 1, len(ordered) - 1)]
    return low + share * (high - low)
