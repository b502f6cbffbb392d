"""A trial's own threads: where they run, and how long they waited for a core."""

import os
import resource
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

_BUSY_SHARE = 0.05
"""A thread with less of the process's CPU time is housekeeping, not part of a pool."""


@dataclass(frozen=True)
class Usage:
    """The wall time and CPU time of a stretch of work, and the share of it that was lost to other processes."""

    wall_ns: int
    cpu_ns: int
    preempted_share: float


def thread_ids() -> list[int]:
    return [int(name) for name in os.listdir("/proc/self/task")]  # noqa: PTH208


def schedules() -> dict[int, tuple[int, int]]:
    """For each thread, the nanoseconds that it has run, and that it has waited to. Empty on some kernels."""
    found = {}
    for thread in thread_ids():
        with suppress(OSError), open(f"/proc/self/task/{thread}/schedstat", "rb", buffering=0) as file:  # noqa: PTH123
            ran_ns, waited_ns, _ = file.read().split()
            found[thread] = int(ran_ns), int(waited_ns)
    return found


def pin_apart(cpus: Sequence[int], since: dict[int, tuple[int, int]]) -> None:
    """Gives the main thread the first core, and its pool the rest.

    Some runtimes work in a pool as large as `cpus` while the main thread waits. Those are left alone: the main thread's
    core would stand idle.
    """
    ran_ns = {thread: ran - since.get(thread, (0, 0))[0] for thread, (ran, _) in schedules().items()}
    busy = {thread for thread, ran in ran_ns.items() if ran > _BUSY_SHARE * sum(ran_ns.values())}
    main = os.getpid()
    if len(cpus) > 1 and len(busy) <= len(cpus) and ran_ns.get(main, 0) * 2 > max(ran_ns.values(), default=0):
        for thread in ran_ns:
            with suppress(ProcessLookupError):
                os.sched_setaffinity(thread, cpus[:1] if thread == main else cpus[1:])


def allowed_cpus() -> list[int]:
    cpus: set[int] = set()
    for thread in thread_ids():
        with suppress(ProcessLookupError):
            cpus |= os.sched_getaffinity(thread)
    return sorted(cpus)


class UsageWatch:
    """Measures the `Usage` from when it is made until `stop`.

    On one core, wall time that is not CPU time was lost to another process or to the hypervisor, unless a thread slept
    by choice. Then, and on several cores, only the time that a thread waited to run counts.
    """

    def __init__(self, cores: int) -> None:
        self._cores = cores
        self._before = schedules()
        self._sleeps = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
        self._cpu_ns = time.process_time_ns()
        self._wall_ns = time.perf_counter_ns()

    def stop(self) -> Usage:
        wall_ns = time.perf_counter_ns() - self._wall_ns
        cpu_ns = time.process_time_ns() - self._cpu_ns
        lost_ns = wall_ns - cpu_ns if self._cores == 1 else wall_ns
        if self._cores > 1 or resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw > self._sleeps:
            waits = (waited - self._before.get(thread, (0, 0))[1] for thread, (_, waited) in schedules().items())
            lost_ns = min(lost_ns, max(waits, default=0))
        return Usage(wall_ns, cpu_ns, min(1.0, max(0.0, lost_ns / wall_ns)))
