"""The function with which a marker reads the clock: in C where that can be built, or else in Python.

A large node pushes the interpreter out of the caches, and the next marker fetches it back on that node's time.
"""

import ctypes
import subprocess
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter_ns

from inferlap_backends.common import build_library

_SOURCE = Path(__file__).with_name("clock.c")


@dataclass(frozen=True)
class MarkerClock:
    """A function for the markers to call, and a way to collect the times at which they did."""

    mark: Callable[[], object] | int
    """A function, or the address of one."""
    take: Callable[[], Sequence[int]]
    """The last inference's readings, in any order."""
    state: int = 1
    """The address that `mark` is given."""


def best_clock(markers: int, scratch: Path) -> MarkerClock:
    """Returns a clock for that many markers in each inference. The C one is built in `scratch`."""
    try:
        build_library(_SOURCE, scratch / "clock.so")
        return _native(ctypes.CDLL(str(scratch / "clock.so")), markers)
    except (OSError, subprocess.CalledProcessError):
        return _interpreted(markers)


def _native(library: ctypes.CDLL, markers: int) -> MarkerClock:
    ring = array("q", [markers, 0, *[0] * markers])
    return MarkerClock(ctypes.cast(library.mark, ctypes.c_void_p).value or 0, lambda: ring[2:], ring.buffer_info()[0])


def _interpreted(markers: int) -> MarkerClock:
    readings_ns: list[int] = []

    def take() -> Sequence[int]:
        # The last ones, since an inference that fails for its outputs' shapes is run again.
        taken = array("q", readings_ns[-markers:])
        # The next readings reuse this memory. Fresh pages would be faulted in on the nodes' time.
        readings_ns.clear()
        return taken

    # Built from C functions alone, so that a marker makes no Python frame.
    return MarkerClock(map(readings_ns.append, iter(perf_counter_ns, None)).__next__, take)
