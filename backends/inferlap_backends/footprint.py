"""Decides how many copies of a model the ops pass may hold, so that it needs little more memory than the timing."""

import ctypes
import gc
import os
import resource
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import gettempdir

from inferlap.backend import Unsupported
from inferlap.graph import Graph

ONE_COPY = {
    "ops_one_copy": "To save memory, the ops pass ran its plain inferences on the profiled copy of the model. "
    "So compare the operators' sum with latency_us, and not with ops_plain_us."
}
"""The warning of a profile whose copy of the model took the place of the timed one."""

_MOST_OVER_TIMING = 1.4
"""What the copies may take, over the timing's peak. The profile's own records must also fit under 1.5."""
_SMALL_BYTES, _SMALL_BYTES_PER_OPERATOR = 64 * 2**20, 8 * 2**10
"""A model under this size is simply loaded again. Its memory is then mostly the runtime's code and its graph."""
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_IN_MEMORY = ("tmpfs", "ramfs")


def resident_bytes() -> int:
    """Returns the memory that this process holds now."""
    return int(Path("/proc/self/statm").read_bytes().split()[1]) * resource.getpagesize()


def give_back_memory() -> None:
    """Frees what has been dropped, and returns it to the system. glibc would keep much of it."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


@dataclass(frozen=True)
class Footprint:
    """The memory of a trial that has loaded and run its model, as a timing trial does."""

    small: bool
    """Whether copies of the model are too small to matter."""
    held_bytes: int
    """What the loaded model keeps."""
    peak_bytes: int
    limit_bytes: float
    """The most that the ops pass may take."""

    @classmethod
    def measure(cls, base_bytes: int, graph: Graph | None) -> "Footprint":
        """Measures this process, which held `base_bytes` before it loaded the model."""
        peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        small_bytes = _SMALL_BYTES + _SMALL_BYTES_PER_OPERATOR * (len(graph.operators) if graph else 0)
        if resident_bytes() - base_bytes > small_bytes:
            give_back_memory()
        held_bytes = resident_bytes() - base_bytes
        limit_bytes = min(_MOST_OVER_TIMING * peak_bytes, resident_bytes() + _free_bytes())
        # Loading can take several times what the model then keeps.
        small = min(peak_bytes - base_bytes, 2 * held_bytes) < small_bytes
        return cls(small, held_bytes, peak_bytes, limit_bytes)

    @property
    def has_room_for_two(self) -> bool:
        """Whether the model can be loaded while another copy of it is held."""
        return self.small or self.peak_bytes + self.held_bytes <= self.limit_bytes

    def has_room_for(self, more_bytes: int) -> bool:
        """Whether the model can be loaded again in a way that takes that much more than the first time."""
        return more_bytes < _SMALL_BYTES or self.peak_bytes + more_bytes <= self.limit_bytes

    def require(self, more_bytes: int, why: str) -> None:
        """Raises `Unsupported` unless there is room to load the model again beside that much else."""
        if not self.small and (needed_bytes := self.peak_bytes + more_bytes) > self.limit_bytes:
            raise Unsupported(
                f"the profile would take about {needed_bytes / 1e6:,.0f} MB of memory, because {why}, and may take "
                f"{self.limit_bytes / 1e6:,.0f} MB: what is free, up to {_MOST_OVER_TIMING} times the timing's peak"
            )


def _free_bytes() -> int:
    """Returns what this process could still take, of the machine's memory and of its container's."""
    free = [1024 * int(Path("/proc/meminfo").read_text().partition("MemAvailable:")[2].split()[0])]
    for limit in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # There is no such file, or it says `max`.
            free.append(int(Path(limit).read_text()) - resident_bytes())
    return min(free)


def folder_on_disk() -> str:
    """Returns a folder for large temporary files. The usual one is often a tmpfs, whose files take memory."""
    mounts = (line.split() for line in Path("/proc/self/mountinfo").read_text(errors="replace").splitlines())
    in_memory = {fields[2] for fields in mounts if fields[fields.index("-") + 1] in _IN_MEMORY}
    usual = Path(gettempdir())
    for parent, folder in ((usual, usual), (Path("/var/tmp"), Path("/var/tmp", usual.name))):
        device = parent.stat().st_dev if os.access(parent, os.W_OK) else None
        if device is not None and f"{os.major(device)}:{os.minor(device)}" not in in_memory:
            folder.mkdir(0o700, exist_ok=True)  # Under the name of the trial's own folder, it is deleted with that.
            return str(folder)
    raise Unsupported(
        f"the profile needs a copy of the model's weights in a temporary folder, and {gettempdir()} is in memory. "
        "Set env.TMPDIR to a folder on a disk"
    )
