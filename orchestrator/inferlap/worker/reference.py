"""The reference kernel, which tells a quiet moment from a noisy one without looking at the model's own time."""

import hashlib
import json
import os
import time
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from inferlap.cache import cache_folder, remember

QUIET_RATIO = 1.05
"""A turn is quiet when the reference is within this of its floor."""
PREEMPTED_SHARE = 0.02
FLOOR_LIFETIME_SECS = 7 * 24 * 3600
"""A cached floor that no run has come near for this long belongs to a machine that has since changed."""

# Integers keep BLAS and its pool out of it. And a scalar loop feels a busy sibling thread more than a model does (45%
# against 12-28%), where a vectorised product feels it less, and passes noisy turns as quiet.
_OPERAND = np.ones((24, 24), np.int32)
_PRODUCT = np.empty_like(_OPERAND)
_REPEATS = 5


def read(cpus: Sequence[int]) -> float:
    """The kernel's time in nanoseconds, on the worst of these cores."""
    allowed = os.sched_getaffinity(0)
    try:
        return float(max(_on(cpu) for cpu in cpus))
    finally:
        os.sched_setaffinity(0, allowed)


def _on(cpu: int) -> int:
    os.sched_setaffinity(0, {cpu})
    times_ns = []
    for _ in range(_REPEATS):
        began = time.perf_counter_ns()
        np.matmul(_OPERAND, _OPERAND, out=_PRODUCT)
        times_ns.append(time.perf_counter_ns() - began)
    return sorted(times_ns)[_REPEATS // 2]


def await_quiet(cpus: Sequence[int], floor_ns: float, secs: float) -> None:
    deadline = time.monotonic() + secs
    while read(cpus) > floor_ns * QUIET_RATIO and time.monotonic() < deadline:
        pass


def is_quiet(reference_ns: float, floor_ns: float, preempted_share: float) -> bool:
    return reference_ns <= floor_ns * QUIET_RATIO and preempted_share <= PREEMPTED_SHARE


class Floor:
    """The kernel's time on a set of cores when nothing disturbs them. A short run may never see it, so it is cached."""

    def __init__(self, cpu_model: str | None, cpus: Sequence[int]) -> None:
        key = json.dumps([cpu_model, sorted(cpus), np.__version__, _OPERAND.shape])
        self._name = hashlib.sha256(key.encode()).hexdigest()[:16]
        self._readings_ns: list[float] = []
        self._cached_ns = float("inf")
        with suppress(OSError, ValueError):
            path = cache_folder("floors") / self._name
            if time.time() - path.stat().st_mtime < FLOOR_LIFETIME_SECS:
                self._cached_ns = float(path.read_text())

    def add(self, reference_ns: float) -> None:
        self._readings_ns.append(reference_ns)

    @property
    def ns(self) -> float:
        return min(self._seen_ns, self._cached_ns)

    @property
    def _seen_ns(self) -> float:
        return sorted(self._readings_ns)[len(self._readings_ns) // 100] if self._readings_ns else float("inf")

    def save(self) -> None:
        if self._readings_ns and self._seen_ns <= self._cached_ns * QUIET_RATIO:
            remember("floors", self._name, repr(self.ns))
