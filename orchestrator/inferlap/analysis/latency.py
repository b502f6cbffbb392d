"""A latency and its interval, from the turns of several processes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean, median, quantiles

from inferlap.analysis.student import half_width

MARGIN = 0.03
"""Added in quadrature, for what all processes of a run share but a later run may not, such as a clock."""
_FASTEST_MARGIN = 0.045
"""The same for a latency from the fastest turns. A shared host's clock wanders, so its best differs from run to run."""
AGREEMENT = 0.04
"""A process confirms a latency if its own fastest turn is this near."""
CONFIRMING = 3
"""How many processes must confirm a latency, and have had a quiet turn. A shorter run needs half of its own."""
_DOUBT = 1.10
"""A latency has not settled while the processes within its interval include one that was this much faster."""
BLOCKS = 5
"""How many stretches of turns stand in for processes, where there is only one."""


@dataclass(frozen=True)
class JudgedTurn:
    """A turn's time, with what the reference says of that moment."""

    median_ns: float
    process: int
    quiet: bool = True
    slowdown: float = 1.0
    """How much longer than undisturbed the reference took around the turn."""
    at_full_clock: bool = True
    """Whether the cores were not just near their best speed, but at it."""


@dataclass(frozen=True)
class Latency:
    ns: float
    low_ns: float | None
    high_ns: float | None
    estimate: str
    """The kind of estimate, for the column of that name."""
    settled: bool = True
    """Whether enough processes confirm it. If not, its interval reaches down to what the reference projects."""


def undisturbed(turns: Sequence[JudgedTurn], typical_ns: float) -> Latency:
    """The time of an inference when nothing else slows it. `typical_ns` is the median of all samples.

    Noise only ever adds time, so each process is represented by its fastest turn. The reference does not choose turns.
    It only tells how many processes met a quiet moment at the full clock, and of that many fastest ones, the latency is
    a third of the way up. So a short boost of the clock or a lucky process is passed over wherever there are others to
    believe, and the figure does not fall as a run gets longer. The interval may reach below the fastest sample, since a
    run of a few seconds need not meet the machine at its best.
    """
    best: dict[int, JudgedTurn] = {}
    for turn in sorted(turns, key=lambda each: each.median_ns):
        best.setdefault(turn.process, turn)
    best_ns = [turn.median_ns for turn in best.values()]
    witnessed = len({turn.process for turn in turns if turn.quiet})
    unslowed = len({turn.process for turn in turns if turn.quiet and turn.at_full_clock})
    # A process that never beat the typical sample was disturbed throughout, whatever the reference saw.
    believed = max(1, min(unslowed, sum(ns <= typical_ns for ns in best_ns)))
    rank = (believed - 1) // 3
    latency_ns = best_ns[rank]
    needed = min(CONFIRMING, math.ceil(len(best) / 2))
    confirming = sum(abs(math.log(ns / latency_ns)) <= AGREEMENT for ns in best_ns)
    # A rank's 95% interval is about the root of the count to either side.
    reach = round(math.sqrt(believed))
    low_ns, high_ns = best_ns[max(0, rank - reach)], best_ns[min(len(best_ns) - 1, rank + reach)]
    settled = min(witnessed, confirming) >= needed and latency_ns <= low_ns * _DOUBT
    if len(turns) == 1:
        return Latency(latency_ns, None, None, "fastest", settled)
    low_ns = latency_ns / _with_margin(latency_ns / low_ns, _FASTEST_MARGIN)
    high_ns = latency_ns * _with_margin(high_ns / latency_ns, _FASTEST_MARGIN)
    slowdown = 1.0 if settled else fmean(turn.slowdown for turn in list(best.values())[:needed])
    return Latency(latency_ns, low_ns / slowdown, high_ns, "fastest", settled)


def typical(turns_ns: Sequence[float], fastest_ns: float) -> Latency:
    """The median of one process's turns, noise included. The interval spans most of them, and no unseen time."""
    latency_ns = median(turns_ns)
    if len(turns_ns) == 1:
        return Latency(latency_ns, None, None, "all")
    blocks = min(BLOCKS, len(turns_ns))
    ends = pairwise(block * len(turns_ns) // blocks for block in range(blocks + 1))
    logs = [math.log(median(turns_ns[start:end])) for start, end in ends]
    spread = _with_margin(math.exp(half_width(logs)))
    fast_ns, *_, slow_ns, _ = quantiles(turns_ns, n=20, method="inclusive")
    low_ns = min(latency_ns / spread, fast_ns / math.exp(MARGIN))
    return Latency(latency_ns, max(low_ns, fastest_ns), max(latency_ns * spread, slow_ns * math.exp(MARGIN)), "all")


def spread_of_processes(figures: Sequence[float]) -> float | None:
    """The factor by which a 95% interval reaches to either side, from one figure of each process. One gives None."""
    return _with_margin(math.exp(half_width(list(map(math.log, figures))))) if len(figures) > 1 else None


def _with_margin(factor: float, margin: float = MARGIN) -> float:
    return math.exp(math.hypot(math.log(factor), margin))
