"""A latency and its interval, from the turns of several processes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from inferlap.analysis.student import half_width

WANTED = 20, 5
"""Quiet turns, and processes among them, that end a run."""
USABLE = 6, 3
"""Where a run ends with fewer, this many still come closer to the undisturbed time than all turns do."""
_OF_TURNS, _OF_PROCESSES = 160, 10
"""The run for which `WANTED` is set. A shorter one needs the same shares."""
MARGIN = 0.03
"""Added in quadrature, for what all processes of a run share and a later run does not, such as the clock."""
BLOCKS = 5
"""The stretches of turns that stand in for processes, where there is only one."""


@dataclass(frozen=True)
class Turns:
    """One entry per turn of a case."""

    median_ns: NDArray[np.float64]
    process: NDArray[np.int64]
    quiet: NDArray[np.bool_]
    slowdown: NDArray[np.float64]
    """How much longer than undisturbed work took around the turn, by the reference and by preemption."""


@dataclass(frozen=True)
class Latency:
    ns: float
    low_ns: float | None
    high_ns: float | None
    estimate: str


def enough_quiet(turns: Turns) -> bool:
    processes = len(set(turns.process.tolist()))
    least_turns = max(2, math.ceil(WANTED[0] * min(1.0, len(turns.quiet) / _OF_TURNS)))
    least_processes = max(min(2, processes), math.ceil(WANTED[1] * min(1.0, processes / _OF_PROCESSES)))
    return _has_quiet(turns, least_turns, least_processes)


def _has_quiet(turns: Turns, least_turns: int, least_processes: int) -> bool:
    return turns.quiet.sum() >= least_turns and len(set(turns.process[turns.quiet].tolist())) >= least_processes


def from_turns(turns: Turns, *, use_quiet: bool = True) -> Latency:
    quiet = use_quiet and (enough_quiet(turns) or _has_quiet(turns, *USABLE))
    chosen = turns.quiet if quiet else np.ones_like(turns.quiet)
    values_ns, process = turns.median_ns[chosen], turns.process[chosen]
    latency_ns = float(np.median(values_ns))
    estimate = "quiet" if quiet else "all"
    if (spread := _spread(values_ns, process)) is None:
        return Latency(latency_ns, None, None, estimate)
    low_ns, high_ns = latency_ns / spread, latency_ns * spread
    if not quiet:
        # The noise may have lasted the whole run, or be worse next time: reach as far as the turns and reference saw.
        calm_ns = float(np.median(values_ns / turns.slowdown)) if use_quiet else latency_ns
        fast_ns, slow_ns = np.percentile(values_ns, [5, 90])
        low_ns = min(low_ns, min(calm_ns, fast_ns) / math.exp(MARGIN))
        high_ns = max(high_ns, slow_ns * math.exp(MARGIN))
    return Latency(latency_ns, float(low_ns), float(high_ns), estimate)


def from_mean(times_ns: Sequence[int]) -> Latency:
    """The benchmark_model tools' figure. One process cannot tell how far another differs, so it has no interval."""
    return Latency(float(np.mean(times_ns)), None, None, "mean")


def _spread(values_ns: NDArray[np.float64], process: NDArray[np.int64]) -> float | None:
    """The interval's factor. The unit is a process; where there is only one, a stretch of its turns."""
    units = [values_ns[process == each] for each in set(process.tolist())]
    if len(units) == 1:
        units = np.array_split(values_ns, min(BLOCKS, len(values_ns)))
    if len(units) == 1:
        return None
    return math.exp(math.hypot(half_width([math.log(np.median(unit)) for unit in units]), MARGIN))
