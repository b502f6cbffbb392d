"""The reference: two small kernels whose times tell whether something else was slowing a trial's cores."""

import itertools
import mmap
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from time import perf_counter_ns

from inferlap.target.rounds import ReferenceReading

_REPEATS = 4
"""The least of these counts, since a cold cache and a wait for the interpreter's lock each lengthen one."""
_SIDE = 20
_MOST_MATRICES = 256
_RING_PARTS, _PART_BYTES = 8, 2**19
"""Each reading streams the next part of a ring that no level 2 cache holds."""


@dataclass(frozen=True)
class _Meeting:
    """The cores of one reading. They keep working while they wait for each other, which a barrier would not do."""

    cores: int
    awaited: set[int]
    unfinished: set[int]

    def leave(self, *cpus: int) -> None:
        self.awaited.difference_update(cpus)
        self.unfinished.difference_update(cpus)


class Reference:
    """Reads the kernels on several cores at once, the first in the caller's thread and the others in pinned ones.

    One core after the other would not do: two virtual cores on one physical core then each look undisturbed.
    """

    def __init__(self) -> None:
        self._kernels: dict[int, _Kernels] = {}
        self._threads: dict[int, ThreadPoolExecutor] = {}

    def read(self, cpus: Sequence[int]) -> ReferenceReading:
        first, *others = cpus
        for cpu in set(others) - self._threads.keys():
            self._threads[cpu] = ThreadPoolExecutor(1, initializer=os.sched_setaffinity, initargs=(0, {cpu}))
        allowed, meeting = os.sched_getaffinity(0), _Meeting(len(cpus), set(cpus), set(cpus))
        try:
            os.sched_setaffinity(0, {first})
            futures = [self._threads[cpu].submit(self._time, cpu, meeting) for cpu in others]
            times_ns = [self._time(first, meeting), *(future.result() for future in futures)]
        finally:
            meeting.leave(*cpus)  # After Ctrl-C, no thread must wait for one that was never asked.
            os.sched_setaffinity(0, allowed)
        return ReferenceReading(*zip(*times_ns, strict=True))

    def close(self) -> None:
        while self._threads:
            self._threads.popitem()[1].shutdown()

    def _time(self, cpu: int, meeting: _Meeting) -> tuple[int, int]:
        """The times of the arithmetic and of the read on this core. The first is taken while all the cores work."""
        try:
            kernels = self._kernels[cpu] = self._kernels.get(cpu) or _Kernels()
            # The vectorised read comes first. It leaves the core at the clock that a model's vector code runs at,
            # which on some processors is a quarter below that of scalar code.
            memory_ns = _time_ns(next(kernels.parts).max)
            # With more cores a call is longer, so that the threads seldom want the interpreter's lock at one moment.
            multiply = partial(kernels.multiply, out=kernels.products[: max(2, meeting.cores)])
            meeting.awaited.discard(cpu)
            while meeting.awaited:
                multiply()
            compute_ns = min([_time_ns(multiply) for _ in range(_REPEATS)])
        finally:
            meeting.leave(cpu)
        while meeting.unfinished:
            multiply()
        return compute_ns, memory_ns


class _Kernels:
    """One core's two kernels. numpy releases the interpreter's lock in both, so the cores really overlap."""

    def __init__(self) -> None:
        import numpy as np  # Not before it is needed, so that the fork servers can start first.

        # In whole pages of their own, the operands are aligned alike in every run, and so are as fast.
        memory = np.frombuffer(mmap.mmap(-1, _RING_PARTS * _PART_BYTES, mmap.MAP_PRIVATE), np.int32)
        memory[:] = 1
        self.parts = itertools.cycle(np.split(memory, _RING_PARTS))
        # Integers keep BLAS and its pool out of it. And this scalar loop feels a busy sibling thread more than a model
        # does, where a vectorised product feels it less, and would pass noisy turns as quiet.
        words = np.frombuffer(mmap.mmap(-1, 4 * _SIDE**2 * (1 + _MOST_MATRICES), mmap.MAP_PRIVATE), np.int32)
        matrices = words.reshape(-1, _SIDE, _SIDE)
        matrices[0] = 1
        self.multiply, self.products = partial(np.matmul, matrices[0], matrices[0]), matrices[1:]


def _time_ns(kernel: Callable[[], object]) -> int:
    began = perf_counter_ns()
    kernel()
    return perf_counter_ns() - began
