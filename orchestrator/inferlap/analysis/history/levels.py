"""Splits a series of latencies into levels, and measures one level against another by the series' own scatter."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import NormalDist, fmean

import numpy as np

from inferlap.analysis.latency import MARGIN
from inferlap.analysis.ratio import Ratio, reaching
from inferlap.analysis.student import ALPHA, critical_value

ESTABLISHED = 5
"""How many sweeps it takes to tell a level and its scatter."""
_USUAL_SCATTER = MARGIN / NormalDist().inv_cdf(1 - ALPHA / 2)
"""The scatter that a single latency's interval assumes. It counts as one more sweep, so no scatter is ever zero."""
_MEDIAN_JUMP = math.sqrt(2) * NormalDist().inv_cdf(0.75)
"""The median distance between two values, in standard deviations of normal noise."""
_SWEEPS_PER_LAG, _LONGEST_LAG = 12, 5
"""These keep the jumps that cross a step few."""
_MOST_FREEDOM = 100
"""Beyond this, Student's quantile hardly changes, and only takes longer to compute."""


@dataclass(frozen=True)
class Scatter:
    """The standard deviation of log latencies around their levels, and its degrees of freedom."""

    deviation: float
    freedom: int


def levels_of(logs: Sequence[float]) -> list[range]:
    """Splits log latencies into stretches of one level each. A lone outlier is a stretch of its own.

    Of all splits, it takes the one with the least squared error, where each step costs as much as a deviation that
    chance would hardly give anywhere in the series. So it also finds a step that is taken back later.
    """
    count = len(logs)
    if count <= ESTABLISHED:
        return [range(count)]
    variance = (count * _rough_scatter(logs) ** 2 + _USUAL_SCATTER**2) / (count + 1)
    # That estimate is about a third as efficient as a standard deviation.
    step_cost = variance * critical_value(min(count // 3, _MOST_FREEDOM), ALPHA / count) ** 2

    sums = np.cumsum([0, *np.subtract(logs, logs[0])])
    lengths = np.arange(count, 0, -1)
    # The sum of squares is the same for every split, so the costs leave it out.
    least_cost, last_start = np.zeros(count + 1), [0] * (count + 1)
    for end in range(1, count + 1):
        costs = least_cost[:end] - (sums[end] - sums[:end]) ** 2 / lengths[-end:]
        last_start[end] = int(costs.argmin())
        least_cost[end] = costs[last_start[end]] + step_cost
    bounds = [count]
    while bounds[-1]:
        bounds.append(last_start[bounds[-1]])
    return [range(start, end) for start, end in pairwise(reversed(bounds))]


def _rough_scatter(logs: Sequence[float]) -> float:
    """Estimates the scatter before the levels are known, from median jumps, which steps and outliers hardly move.

    A machine's state can last for days, so that neighbours are alike. A longer series is also read in longer jumps.
    """
    lags = range(1, min(1 + len(logs) // _SWEEPS_PER_LAG, _LONGEST_LAG) + 1)
    return max(float(np.median(np.abs(np.subtract(logs[lag:], logs[:-lag])))) for lag in lags) / _MEDIAN_JUMP


def outliers_of(logs: Sequence[float], levels: Sequence[range]) -> list[int]:
    """Returns the places of the lone values after which the series went back to about where it was."""
    means = [mean_of(logs, each) for each in levels]
    return [
        level.start
        for level, before, own, after in zip(levels[1:], means, means[1:], means[2:], strict=False)
        if len(level) == 1 and 2 * abs(after - before) < min(abs(own - before), abs(own - after))
    ]


def mean_of(logs: Sequence[float], level: range) -> float:
    return fmean(logs[level.start : level.stop])


def scatter_of(logs: Sequence[float], levels: Sequence[range]) -> Scatter:
    """Returns the scatter within those levels, each around its own mean."""
    squares = sum(float(np.var(logs[each.start : each.stop])) * len(each) for each in levels if each)
    freedom = sum(len(each) - 1 for each in levels if each) + 1
    return Scatter(math.sqrt((squares + _USUAL_SCATTER**2) / freedom), freedom)


def level_ratio(
    logs: Sequence[float], before: range, after: range, scatter: Scatter, alpha: float, doubt: float = 0
) -> Ratio:
    """Returns one level over another, with an interval that misses with probability `alpha`.

    `doubt` is a further reach, in logarithms, that the scatter does not account for.
    """
    error = scatter.deviation * math.sqrt(1 / len(before) + 1 / len(after))
    reach = math.hypot(critical_value(min(scatter.freedom, _MOST_FREEDOM), alpha) * error, doubt)
    return reaching(math.exp(mean_of(logs, after) - mean_of(logs, before)), reach, reach)
