"""The program that tells how much memory a trial takes, and how much of that it shares with others."""

import resource
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from inferlap.target.trial.model import ModelProgram


@dataclass(frozen=True)
class MemoryUse:
    """A trial's peak memory, in two parts."""

    own_bytes: int
    mapped_bytes: int
    """The pages of files, which all processes that map them share."""


class Weigh(ModelProgram):
    """Loads the model, runs it once, and reports its memory."""

    def start(self) -> Iterator[object]:
        self.load()
        mapped_bytes = int(Path("/proc/self/statm").read_bytes().split()[2]) * resource.getpagesize()
        yield MemoryUse(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - mapped_bytes, mapped_bytes)

    def finish(self) -> Iterator[object]:
        yield from ()
