"""The clock around an inference. Every backend, pass and loop is timed by these functions."""

import sys
from collections.abc import Callable
from time import perf_counter_ns

from inferlap.backend import Session
from inferlap.errors import InferlapError

Run = Callable[[], object]


def once(session: Session, run: Run) -> int:
    """The time of one inference, in nanoseconds."""
    if session.reset:
        session.reset()
    began = perf_counter_ns()
    run()
    ended = perf_counter_ns()
    if not session.device_time_ns:
        return ended - began
    if (device_ns := round(session.device_time_ns())) <= 0:
        raise InferlapError(f"The device's clock gave {device_ns} ns for an inference.")
    return device_ns


def repeat(session: Session, run: Run, duration_ns: float, most: int = sys.maxsize) -> list[int]:
    """The time of each inference, for that long or that often, and at least one."""
    times_ns: list[int] = []
    clock = perf_counter_ns
    deadline = clock() + int(duration_ns)
    if session.reset or session.device_time_ns:
        while not times_ns or (clock() < deadline and len(times_ns) < most):
            times_ns.append(once(session, run))
        return times_ns
    for _ in range(most):
        began = clock()
        run()
        ended = clock()
        times_ns.append(ended - began)
        if ended >= deadline:
            break
    return times_ns


def thinned(times_ns: list[int], most: int) -> list[int]:
    """At most that many of the times, evenly spaced."""
    if len(times_ns) <= most:
        return times_ns
    return [times_ns[place * len(times_ns) // most] for place in range(most)]
