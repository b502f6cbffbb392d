"""The limits that a container or a batch job puts on this process, under either version of control groups."""

from collections.abc import Iterator
from pathlib import Path

from inferlap.target.machine.sysfs import ROOT, read_fields, read_number, read_text

_MEMORY_FILES = (("memory.max", "anon"), ("memory.limit_in_bytes", "total_rss"))
"""For version 2 and version 1: the limit's file, and the line of `memory.stat` that counts what cannot be reclaimed."""


def cpu_quota(root: Path = ROOT) -> float | None:
    """How many cores' worth of time this process may use, or None without a quota."""
    quotas = []
    for group in _groups("cpu", root):
        version_1 = (read_text(group / name) for name in ("cpu.cfs_quota_us", "cpu.cfs_period_us"))
        words = (read_text(group / "cpu.max") or " ".join(filter(None, version_1))).split()
        if len(words) == 2 and all(word.isdigit() for word in words):
            quotas.append(int(words[0]) / int(words[1]))
    return min(quotas, default=None)


def free_memory_bytes(root: Path = ROOT) -> int:
    """The memory that this process may still take: what the machine has free, or less under a limit."""
    sizes = dict(read_fields(root / "proc/meminfo"))
    free_bytes = [int((sizes.get("MemAvailable") or sizes["MemFree"]).split()[0]) * 1024]
    for group in _groups("memory", root):
        for limit_file, used_line in _MEMORY_FILES:
            if limit_bytes := read_number(group / limit_file):
                free_bytes.append(limit_bytes - int(dict(read_fields(group / "memory.stat", " ")).get(used_line, 0)))
    return min(free_bytes)


def _groups(controller: str, root: Path) -> Iterator[Path]:
    """The folders of this process's group and of all above it. A container may see its own group as the topmost."""
    for _, membership in read_fields(root / "proc/self/cgroup"):
        controllers, _, path = membership.partition(":")
        if not controllers or controller in controllers.split(","):
            mount, group = root / "sys/fs/cgroup" / (controllers and controller), Path(path.lstrip("/"))
            yield from (mount / each for each in (group, *group.parents))
