"""The reference: two small kernels whose times tell whether something else was slowing a trial's cores."""

import itertools
import mmap
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median_low
from time import perf_counter_ns

from inferlap.target.rounds import ReferenceReading

_REPEATS = 3
_SIDE = 24
_MOST_MATRICES = 256
_RING_PARTS, _PART_BYTES = 4, 2**20
"""Each reading streams the next part of a ring that no level 2 cache holds."""


class Reference:
    """Reads the kernels on several cores at once, each in a thread that is pinned there.

    One core after the other would not do: two virtual cores on one physical core then each look undisturbed.
    """

    def __init__(self) -> None:
        self._cores: dict[int, tuple[ThreadPoolExecutor, _Kernels]] = {}

    def read(self, cpus: Sequence[int]) -> ReferenceReading:
        for cpu in set(cpus) - self._cores.keys():
            thread = ThreadPoolExecutor(1, initializer=os.sched_setaffinity, initargs=(0, {cpu}))
            self._cores[cpu] = thread, thread.submit(_Kernels).result()
        pending = set(cpus)
        try:
            futures = [self._cores[cpu][0].submit(self._cores[cpu][1].time, cpu, len(cpus), pending) for cpu in cpus]
            compute_ns, memory_ns = zip(*(future.result() for future in futures), strict=True)
        finally:
            pending.clear()  # After Ctrl-C, no thread must wait for one that was never asked.
        return ReferenceReading(compute_ns, memory_ns)

    def close(self) -> None:
        while self._cores:
            self._cores.popitem()[1][0].shutdown()


class _Kernels:
    """One core's two kernels. numpy releases the interpreter's lock in both, so the cores really overlap."""

    def __init__(self) -> None:
        import numpy as np  # Not before it is needed, so that the fork servers can start first.

        # In whole pages of their own, the operands are aligned alike in every run, and so are as fast.
        memory = np.frombuffer(mmap.mmap(-1, _RING_PARTS * _PART_BYTES, mmap.MAP_PRIVATE), np.int32)
        memory[:] = 1
        self._parts = itertools.cycle(np.split(memory, _RING_PARTS))
        # Integers keep BLAS and its pool out of it. And this scalar loop feels a busy sibling thread more than a model
        # does, where a vectorised product feels it less, and would pass noisy turns as quiet.
        words = np.frombuffer(mmap.mmap(-1, 4 * _SIDE**2 * (1 + _MOST_MATRICES), mmap.MAP_PRIVATE), np.int32)
        matrices = words.reshape(-1, _SIDE, _SIDE)
        matrices[0] = 1
        self._multiply, self._products = partial(np.matmul, matrices[0], matrices[0]), matrices[1:]

    def time(self, cpu: int, cores: int, pending: set[int]) -> tuple[int, int]:
        """The times of the arithmetic and of the read. The arithmetic is timed only once no core is `pending`."""
        # With more cores a call is longer, so that the threads seldom want the interpreter's lock at the same moment.
        multiply = partial(self._multiply, out=self._products[: max(2, cores)])
        # The vectorised read comes first. It leaves the core at the clock that a model's vector code runs at, which on
        # some processors is a quarter below that of scalar code.
        memory_ns = _time_ns(next(self._parts).max)
        pending.discard(cpu)
        while pending:
            multiply()
        return median_low(_time_ns(multiply) for _ in range(_REPEATS)), memory_ns


def _time_ns(kernel: Callable[[], object]) -> int:
    began = perf_counter_ns()
    kernel()
    return perf_counter_ns() - began
