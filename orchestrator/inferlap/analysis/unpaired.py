"""Computes how much slower one stored latency is than another, when the two were not timed together."""

import math
from statistics import NormalDist

from inferlap.analysis.latency import BLOCKS, MARGIN
from inferlap.analysis.ratio import Ratio, reaching
from inferlap.analysis.student import ALPHA, critical_value
from inferlap.store.tables import SummaryRow

_FASTEST = "fastest"


def unpaired(baseline: SummaryRow, other: SummaryRow, comparisons: int = 1) -> Ratio | None:
    """Returns the other row's latency over the baseline's, or None if either has none.

    The interval spans the far ends of the two latencies' own. The comparisons share one rate of false alarms.
    """
    if not (baseline.latency_us and other.latency_us):
        return None
    value = other.latency_us / baseline.latency_us
    unlike = differ_in_kind(baseline, other)
    before, after = (_reaches(row, ALPHA / comparisons, unlike) for row in (baseline, other))
    if not (before and after):
        return Ratio(value, None, None)
    (before_down, before_up), (after_down, after_up) = before, after
    return reaching(value, after_down + before_up, after_up + before_down)


def differ_in_kind(one: SummaryRow, other: SummaryRow) -> bool:
    """Tells whether the two latencies were estimated by different methods, so that equal speeds may read unequal."""
    return None not in (one.estimate, other.estimate) and one.estimate != other.estimate


def _reaches(row: SummaryRow, alpha: float, unlike: bool) -> tuple[float, float] | None:
    """Returns, in logarithms, how far below and above the latency an interval with that error rate ends.

    Against another kind of estimate, a median also reaches below its run's fastest sample: no method could have read
    less from that run. An estimate from the fastest turns is already the lowest kind.
    """
    if not (row.latency_us and row.latency_low_us and row.latency_high_us):
        return None
    freedom = (row.rounds if row.rounds and row.rounds > 1 else BLOCKS) - 1
    down = _widened(math.log(row.latency_us / row.latency_low_us), freedom, alpha)
    up = _widened(math.log(row.latency_high_us / row.latency_us), freedom, alpha)
    if not unlike or row.estimate == _FASTEST:
        return down, up
    if not row.min_us:
        return None
    return max(down, math.log(row.latency_us / row.min_us) + _widened(MARGIN, freedom, alpha)), up


def _widened(reach: float, freedom: int, alpha: float) -> float:
    """Stretches the reach of a 95% interval to the error rate `alpha`.

    The spread that the run saw grows as Student's t does. The fixed margin is no estimate, and grows as a normal. It
    always counts in full, since a stored interval may have been cut at the fastest sample.
    """
    seen = math.sqrt(max(reach, MARGIN) ** 2 - MARGIN**2)
    t_growth = critical_value(freedom, alpha) / critical_value(freedom, ALPHA)
    z_growth = NormalDist().inv_cdf(alpha / 2) / NormalDist().inv_cdf(ALPHA / 2)
    return math.hypot(seen * t_growth, MARGIN * z_growth)
