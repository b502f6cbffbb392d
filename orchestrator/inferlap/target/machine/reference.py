"""The reference: small kernels whose times tell whether something else was slowing a trial's cores."""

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
_MATRICES_ALONE, _MATRICES_TOGETHER, _MOST_MATRICES = 2, 12, 256
"""On several cores a call is longer. Passing the interpreter's lock between them can add 2 µs to it."""
_RING_PARTS, _PART_BYTES = 8, 2**19
"""Each reading streams the next part of a ring that no level 2 cache holds."""
_PARCEL_BYTES = 2**17
"""What one core writes and another reads. It fits in a level 2 cache."""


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
            # These two are timed while no other thread wants the interpreter's lock.
            memory_ns = _time_ns(self._kernels_of(first).stream)
            handover = min(self._hand_over(first, others[-1]) for _ in range(_REPEATS)) if others else ()
            futures = [self._threads[cpu].submit(self._time, cpu, meeting) for cpu in others]
            compute_ns = (self._time(first, meeting), *(future.result() for future in futures))
        finally:
            meeting.leave(*cpus)  # After Ctrl-C, no thread must wait for one that was never asked.
            os.sched_setaffinity(0, allowed)
        return ReferenceReading(compute_ns, memory_ns, *handover)

    def close(self) -> None:
        while self._threads:
            self._threads.popitem()[1].shutdown()

    def _kernels_of(self, cpu: int) -> "_Kernels":
        """Call it on that core, so that the memory is the core's own."""
        if cpu not in self._kernels:
            self._kernels[cpu] = _Kernels()
        return self._kernels[cpu]

    def _hand_over(self, writer: int, reader: int) -> tuple[int, int]:
        """The time that one core takes to read what the caller's has just written, and then to read it again."""

        def receive() -> tuple[int, int]:
            self._kernels_of(reader).parcel.max()  # The thread has slept, and its first call is slow.
            return _time_ns(parcel.max), _time_ns(parcel.max)

        (parcel := self._kernels_of(writer).parcel).fill(1)
        return self._threads[reader].submit(receive).result()

    def _time(self, cpu: int, meeting: _Meeting) -> int:
        """The time of the arithmetic on this core, while all the cores work."""
        try:
            kernels, matrices = self._kernels_of(cpu), _MATRICES_ALONE
            if meeting.cores > 1:
                kernels.stream()
                matrices = max(_MATRICES_TOGETHER, meeting.cores)
            multiply = partial(kernels.multiply, out=kernels.products[:matrices])
            meeting.awaited.discard(cpu)
            while meeting.awaited:
                multiply()
            compute_ns = min([_time_ns(multiply) for _ in range(_REPEATS)])
        finally:
            meeting.leave(cpu)
        while meeting.unfinished:
            multiply()
        return compute_ns


class _Kernels:
    """One core's kernels. numpy releases the interpreter's lock in them, so the cores really overlap."""

    def __init__(self) -> None:
        import numpy as np  # Not before it is needed, so that the fork servers can start first.

        # In whole pages of their own, the operands are aligned alike in every run, and so are as fast.
        memory = np.frombuffer(mmap.mmap(-1, _RING_PARTS * _PART_BYTES, mmap.MAP_PRIVATE), np.int32)
        memory[:] = 1
        self._parts = itertools.cycle(np.split(memory, _RING_PARTS))
        self.parcel = np.frombuffer(mmap.mmap(-1, _PARCEL_BYTES, mmap.MAP_PRIVATE), np.int32)
        # Integers keep BLAS and its pool out of it. And this scalar loop feels a busy sibling thread more than a model
        # does, where a vectorised product feels it less, and would pass noisy turns as quiet.
        words = np.frombuffer(mmap.mmap(-1, 4 * _SIDE**2 * (1 + _MOST_MATRICES), mmap.MAP_PRIVATE), np.int32)
        matrices = words.reshape(-1, _SIDE, _SIDE)
        matrices[0] = 1
        self.multiply, self.products = partial(np.matmul, matrices[0], matrices[0]), matrices[1:]

    def stream(self) -> None:
        """Reads memory. On every core this comes before the arithmetic.

        It leaves the core at the clock that a model's vector code runs at, which on some processors is a quarter below
        that of scalar code.
        """
        next(self._parts).max()


def _time_ns(kernel: Callable[[], object]) -> int:
    began = perf_counter_ns()
    kernel()
    return perf_counter_ns() - began
