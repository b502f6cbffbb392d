"""Takes the profiler's own work out of each node's time.

The profiler works on both sides of the clock reads that bound a node. The outer part shows as the gap between one node
and the next, where a plain inference spends next to nothing. It is the yardstick for the inner part, and because it
comes from the same inference it follows the machine's speed at that moment. The plain time is not used, so the sum of
the nodes remains a check against it.
"""

import ctypes
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean, median

from inferlap_backends.onnxruntime.profiling.events import ProfileSpan

# The inner part, in gaps. It grows with what is written out: each tensor's shape, and the state of a thread pool.
# Fitted with onnxruntime 1.32 on x86-64, at one and two threads; a further thread's share follows its count of fields.
_GAPS_PER_NODE, _GAPS_PER_TENSOR = 0.9, 0.09
_GAPS_PER_POOL, _GAPS_PER_THREAD = 0.55, 0.2
_ROUNDING_US = 0.5
"""Times are rounded down to microseconds: on average a span reads this much short, and a gap this much long."""
_LEAST_US = 0.1
"""No node is given less: one that ran took some time, however far under the profile's resolution."""
_M_TRIM_THRESHOLD = -1
_HEAP_BYTES, _CHUNK_BYTES = 64 * 2**20, 64 * 2**10
"""Enough for the events of a default pass, in pieces that malloc takes from its heap."""


def touch_heap() -> None:
    """Faults in heap for the profile's events. The faults would otherwise fall into gaps and nodes, and spoil both."""
    ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 2 * _HEAP_BYTES)
    chunks = [b"\1" * _CHUNK_BYTES for _ in range(_HEAP_BYTES // _CHUNK_BYTES)]
    del chunks


@dataclass(frozen=True)
class TraceOverhead:
    """What the runtime's profiler cost in one inference, measured as the mean gap between two nodes."""

    gap_us: float

    @classmethod
    def of(cls, nodes: Sequence[ProfileSpan]) -> "TraceOverhead":
        gaps_us = list(_gaps_us(nodes))
        if not gaps_us:
            return cls(0.0)
        # The mean sees through the rounding, and the cap keeps an interrupt out of it.
        cap_us = 2 * median(gaps_us) + 1
        return cls(max(fmean(min(gap_us, cap_us) for gap_us in gaps_us) - _ROUNDING_US, 0.0))

    def time_us(self, node: ProfileSpan) -> float:
        """Returns a node's time without that cost. A subgraph counts as the sum of its nodes, inside its node."""
        gaps = _GAPS_PER_NODE + _GAPS_PER_TENSOR * node.tensors + len(node.children)
        if node.pool_threads:
            gaps += _GAPS_PER_POOL + _GAPS_PER_THREAD * node.pool_threads
        own_us = node.duration_us + _ROUNDING_US - gaps * self.gap_us - sum(each.duration_us for each in node.children)
        return max(own_us, _LEAST_US) + sum(self.time_us(inner) for each in node.children for inner in each.children)


def _gaps_us(nodes: Sequence[ProfileSpan]) -> Iterator[int]:
    for before, after in pairwise(nodes):
        if before.thread == after.thread:
            yield after.start_us - before.start_us - before.duration_us
    for node in nodes:
        for subgraph in node.children:
            yield from _gaps_us(subgraph.children)
