"""The machine's cores and caches, and which cores a case gets."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from inferlap.errors import Unsupported
from inferlap.job import ALL_THREADS, MemoryLevel, MemoryTarget

SYSFS = Path("/sys/devices/system/cpu")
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


def read_text(path: Path) -> str | None:
    """A kernel's fact, or None where this kernel does not tell it."""
    try:
        return path.read_text(errors="replace").strip("\0 \n")
    except OSError:
        return None


def usable_cores(root: Path = SYSFS, cpus: Iterable[int] | None = None) -> list[Core]:
    """By default, those that this process may run on."""
    return [_core(cpu, root / f"cpu{cpu}") for cpu in sorted(os.sched_getaffinity(0) if cpus is None else cpus)]


def _core(cpu: int, folder: Path) -> Core:
    capacity, khz = (int(read_text(folder / name) or 0) for name in ("cpu_capacity", "cpufreq/cpuinfo_max_freq"))
    return Core(
        cpu,
        physical=read_text(folder / "topology/thread_siblings_list") or str(cpu),
        numa_node=next((int(node.name[4:]) for node in folder.glob("node[0-9]*")), 0),
        # Arm kernels rank cores by capacity; most x86 kernels give all the same, and only the clock differs.
        speed=max(capacity, 1) * max(khz, 1),
    )


def caches(cpu: int, root: Path = SYSFS) -> tuple[MemoryLevel, ...]:
    """A core's data caches, smallest first, named L1, L2 and so on."""
    levels = [
        MemoryLevel(f"L{read_text(index / 'level')}", int(size.removesuffix("K")) * 1024)
        for index in (root / f"cpu{cpu}" / "cache").glob("index*")
        if read_text(index / "type") != "Instruction" and (size := read_text(index / "size"))
    ]
    return tuple(sorted(levels, key=lambda level: level.name))


def memory_levels(target: MemoryTarget, cpu: int | None = None) -> tuple[MemoryLevel, ...]:
    """The target's levels. For the host: the caches of that core, or of the fastest, and then main memory."""
    if target.levels:
        return target.levels
    return (*caches(_best_first(usable_cores())[0].cpu if cpu is None else cpu), MemoryLevel("DRAM", None))


def choose(cores: Sequence[Core], wanted: str, threads: int) -> tuple[tuple[int, ...], int]:
    """The cores for a case, best first, and its thread count. There are fewer cores than threads if no more exist."""
    pool = _pool(cores, wanted)
    count = len(pool) if threads == ALL_THREADS else threads
    return tuple(core.cpu for core in _best_first(pool)[:count]), count


def _pool(cores: Sequence[Core], wanted: str) -> list[Core]:
    if wanted == "auto":
        return list(cores)
    if wanted in ("big", "little"):
        slowest, fastest = min(core.speed for core in cores), max(core.speed for core in cores)
        if slowest >= fastest * _SAME_CLASS:
            if wanted == "little":
                raise Unsupported("cores=little: the usable cores here are all alike. Use cores=auto.")
            return list(cores)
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
