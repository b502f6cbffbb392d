"""The machine's cores and caches, and which cores a case gets."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from inferlap.errors import Unsupported
from inferlap.job import ALL_THREADS, MemoryLevel, MemoryTarget
from inferlap.target.machine.sysfs import CPUS, ROOT, read_number, read_text

_SAME_CLASS = 0.9
"""Cores of one design differ a little in their top clock; little cores are slower than this share of the fastest."""


@dataclass(frozen=True)
class Core:
    """A logical core."""

    cpu: int
    physical: str
    """Equal for the hardware threads of one core."""
    numa_node: int = 0
    speed: int = 0
    """Comparable within one machine."""


def usable_cores(root: Path = ROOT, cpus: Iterable[int] | None = None) -> list[Core]:
    """Describes these cores. By default they are the ones that this process may run on."""
    folders = {cpu: root / CPUS / f"cpu{cpu}" for cpu in sorted(os.sched_getaffinity(0) if cpus is None else cpus)}
    # Arm kernels rank cores by capacity; most x86 kernels give all the same, and only the clock differs.
    capacities, clocks = (_of_each(folders.values(), name) for name in ("cpu_capacity", "cpufreq/cpuinfo_max_freq"))
    return [
        Core(cpu, physical_core(cpu, root), _numa_node(folder), capacity * khz)
        for (cpu, folder), capacity, khz in zip(folders.items(), capacities, clocks, strict=True)
    ]


def _of_each(folders: Iterable[Path], name: str) -> list[int]:
    """A measure of each core's speed. If one core does not tell it, all count as equal, lest that one look slow."""
    numbers = [read_number(folder / name) or 0 for folder in folders]
    return numbers if all(numbers) else [1] * len(numbers)


def _numa_node(folder: Path) -> int:
    return next((int(node.name.removeprefix("node")) for node in folder.glob("node[0-9]*")), 0)


def physical_core(cpu: int, root: Path = ROOT) -> str:
    """A name that is equal for the hardware threads of one core."""
    return read_text(root / CPUS / f"cpu{cpu}/topology/thread_siblings_list") or str(cpu)


def caches(cpu: int, root: Path = ROOT) -> tuple[MemoryLevel, ...]:
    """A core's data caches, smallest first, named L1, L2 and so on."""
    levels = [
        MemoryLevel(f"L{read_text(index / 'level')}", int(size.removesuffix("K")) * 1024)
        for index in (root / CPUS / f"cpu{cpu}/cache").glob("index*")
        if read_text(index / "type") != "Instruction" and (size := read_text(index / "size"))
    ]
    return tuple(sorted(levels, key=lambda level: level.name))


def kinds(cores: Sequence[Core], cpus: Sequence[int]) -> list[str]:
    """For each of these cores, a name that it shares with those that should be as fast while all of them work."""
    by_cpu = {core.cpu: core for core in cores}
    sharing = Counter(by_cpu[cpu].physical for cpu in cpus)
    return [f"{by_cpu[cpu].speed}/{sharing[by_cpu[cpu].physical]}" for cpu in cpus]


def memory_levels(target: MemoryTarget, cpu: int | None = None, root: Path = ROOT) -> tuple[MemoryLevel, ...]:
    """The levels that `memory=` names. For `host` they are the caches of that core, or the fastest, and main memory."""
    if target.levels:
        return target.levels
    return (*caches(_best_first(usable_cores())[0].cpu if cpu is None else cpu, root), MemoryLevel("DRAM", None))


def choose(cores: Sequence[Core], wanted: str, threads: int) -> tuple[tuple[int, ...], int]:
    """The cores for a case, best first, and its thread count. There are fewer cores than threads if no more exist."""
    (cpus,), count = share_out(cores, wanted, threads, 1)
    return cpus, count


def share_out(cores: Sequence[Core], wanted: str, threads: int, sessions: int) -> tuple[list[tuple[int, ...]], int]:
    """The same for each of several sessions. They share cores only once every core is taken."""
    pool = [core.cpu for core in _best_first(_pool(cores, wanted))]
    count = max(1, len(pool) // sessions) if threads == ALL_THREADS else threads
    places = range(min(count, len(pool)))
    return [tuple(pool[(session * count + each) % len(pool)] for each in places) for session in range(sessions)], count


def _pool(cores: Sequence[Core], wanted: str) -> list[Core]:
    if wanted == "auto":
        return list(cores)
    if wanted in ("big", "little"):
        slowest, fastest = min(core.speed for core in cores), max(core.speed for core in cores)
        if slowest >= fastest * _SAME_CLASS:
            if wanted == "little":
                raise Unsupported("cores=little: the usable cores here are all alike. Use cores=auto.")
            return list(cores)
        # Of a phone's three tiers, only the slowest is little. Otherwise `big` would be its one prime core.
        return [core for core in cores if (core.speed * _SAME_CLASS <= slowest) == (wanted == "little")]
    spans = [range(int(ends[0]), int(ends[-1]) + 1) for ends in (part.split("-") for part in wanted.split(","))]
    usable = [core.cpu for core in cores]
    if not all(cpu in usable for span in spans for cpu in span):
        raise Unsupported(f"cores={wanted}: the usable cores here are {', '.join(map(str, usable))}.")
    return [core for core in cores if any(core.cpu in span for span in spans)]


def _best_first(cores: Sequence[Core]) -> list[Core]:
    # Ties go to the highest number, because core 0 serves most interrupts.
    ranked = sorted(cores, key=lambda core: (-core.speed, -core.cpu))
    first_of = {core.physical: core for core in reversed(ranked)}
    home = ranked[0].numa_node
    return sorted(ranked, key=lambda core: (first_of[core.physical] != core, core.numa_node != home))
