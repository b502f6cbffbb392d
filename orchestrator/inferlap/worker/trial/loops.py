"""The timing loops. Every backend and every pass runs these."""

import sys
import time
from collections.abc import Callable
from time import perf_counter_ns

from inferlap.backend import Session
from inferlap.errors import InferlapError
from inferlap.job import Protocol

Run = Callable[[], object]


def once(session: Session, run: Run) -> int:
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


def by_rule(session: Session, run: Run, protocol: Protocol, first_ns: int | None = None) -> tuple[list[int], str]:
    """The loop of one of TensorFlow's two benchmark_model tools, and why it ended.

    Given the first inference's time, this is their warm-up, which begins with that inference.
    """
    rule = _tflite_rule if protocol.loop == "tflite" else _tensorflow_rule
    warmup = first_ns is not None
    times_ns = [] if first_ns is None else [first_ns]
    summed_ns = sum(times_ns)
    began = perf_counter_ns() - summed_ns
    while not (reason := rule(protocol, warmup, len(times_ns), (perf_counter_ns() - began) / 1e9, summed_ns / 1e9)):
        if len(times_ns) >= protocol.max_samples:
            return times_ns, f"reached protocol.max_samples={protocol.max_samples}"
        times_ns.append(once(session, run))
        summed_ns += times_ns[-1]
        if protocol.run_delay_secs > 0:
            time.sleep(protocol.run_delay_secs)
    return times_ns, reason


def _tflite_rule(protocol: Protocol, warmup: bool, runs: int, wall_secs: float, _: float) -> str | None:
    least_runs = protocol.warmup_runs if warmup else protocol.num_runs
    least_secs = protocol.warmup_min_secs if warmup else protocol.min_secs
    if not runs and not warmup:
        return None
    if wall_secs > protocol.max_secs:
        return f"wall time passed max_secs={protocol.max_secs:g}"
    if runs < least_runs or wall_secs < least_secs:
        return None
    if runs > max(least_runs, 1):
        return f"ran past num_runs={least_runs} until min_secs={least_secs:g} had passed"
    return f"reached num_runs={least_runs}"


def _tensorflow_rule(protocol: Protocol, warmup: bool, runs: int, _: float, summed_secs: float) -> str | None:
    if warmup:
        return "warmed up" if runs >= protocol.warmup_runs else None
    if 0 < protocol.num_runs <= runs:
        return f"reached max_num_runs={protocol.num_runs}"
    if 0 < protocol.max_secs < summed_secs:
        return f"the summed inference time passed max_time={protocol.max_secs:g} s"
    return None
