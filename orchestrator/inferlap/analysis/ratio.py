"""Computes how much slower a case is than its baseline, from turns that ran side by side."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, median

from inferlap.analysis.student import ALPHA, half_width

Rounds = Mapping[int, Sequence[float]]
"""For each round, the median time of each turn in order."""

_FARTHEST = math.log(10)
"""An interval that reaches further than ten times from its estimate says little more than that rounds are missing."""


@dataclass(frozen=True)
class Ratio:
    """One time over another, with its interval. Both ends are None where there are too few rounds for a useful one."""

    value: float
    low: float | None
    high: float | None


def reaching(value: float, down: float, up: float) -> Ratio:
    """Returns the ratio whose interval reaches so far below and above it, in logarithms, unless that is useless.

    This is the one rule for all ratios. An interval is useless if it reaches further than tenfold from the ratio, and
    further than the ratio is from 1. So a huge but certain slowdown keeps its interval, and with it its verdict.
    """
    if max(down, up) > max(_FARTHEST, abs(math.log(value))):
        return Ratio(value, None, None)
    return Ratio(value, value / math.exp(down), value * math.exp(up))


def is_useful(value: float, low: float | None, high: float | None) -> bool:
    """Tells whether a stored interval passes the rule of `reaching`. Version 0.2.0 stored some that do not."""
    if not (low and high):
        return False
    return reaching(value, math.log(value / low), math.log(high / value)).low is not None


def paired(baseline: Rounds, other: Rounds, alpha: float = ALPHA) -> Ratio | None:
    """Returns the other case's time over the baseline's, or None if they share no round.

    Each round gives one figure, because a process has a speed of its own that all its turns share. The interval misses
    the true ratio with probability `alpha`.
    """
    logs = [
        median(math.log(ours / theirs) for theirs, ours in zip(baseline[number], turns, strict=False))
        for number, turns in other.items()
        if turns and baseline.get(number)
    ]
    if not logs:
        return None
    half = half_width(logs, alpha) if len(logs) > 1 else math.inf
    return reaching(math.exp(fmean(logs)), half, half)
