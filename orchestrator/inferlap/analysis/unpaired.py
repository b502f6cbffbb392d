"""How much slower one stored latency is than another, when the two were not timed together."""

import math
from statistics import NormalDist

from inferlap.analysis.latency import BLOCKS, MARGIN
from inferlap.analysis.ratio import Ratio
from inferlap.analysis.student import ALPHA, critical_value
from inferlap.store.tables import SummaryRow

_WIDEST = math.log(1e9)
"""Many comparisons of two rounds each reach past what a float holds. Such an interval says nothing, and is left out."""


def unpaired(baseline: SummaryRow, other: SummaryRow, comparisons: int = 1) -> Ratio | None:
    """The interval spans the far ends of the two latencies' own. The comparisons share one rate of false alarms."""
    if not (baseline.latency_us and other.latency_us):
        return None
    value = other.latency_us / baseline.latency_us
    before, after = (_reaches(row, ALPHA / comparisons) for row in (baseline, other))
    if not (before and after):
        return Ratio(value, None, None)
    (before_down, before_up), (after_down, after_up) = before, after
    down, up = after_down + before_up, after_up + before_down
    if max(down, up) > _WIDEST:
        return Ratio(value, None, None)
    return Ratio(value, value / math.exp(down), value * math.exp(up))


def _reaches(row: SummaryRow, alpha: float) -> tuple[float, float] | None:
    """In logarithms, how far below and above the latency an interval with that error rate ends."""
    if not (row.latency_us and row.latency_low_us and row.latency_high_us):
        return None
    units = row.rounds if row.rounds and row.rounds > 1 else BLOCKS
    down, up = math.log(row.latency_us / row.latency_low_us), math.log(row.latency_high_us / row.latency_us)
    return _widened(down, units - 1, alpha), _widened(up, units - 1, alpha)


def _widened(reach: float, freedom: int, alpha: float) -> float:
    """The spread that the run saw grows as Student's t does. The fixed margin is no estimate, and grows as a normal."""
    fixed = min(reach, MARGIN)
    seen = math.sqrt(reach**2 - fixed**2)
    t_growth = critical_value(freedom, alpha) / critical_value(freedom, ALPHA)
    z_growth = NormalDist().inv_cdf(alpha / 2) / NormalDist().inv_cdf(ALPHA / 2)
    return math.hypot(seen * t_growth, fixed * z_growth)
