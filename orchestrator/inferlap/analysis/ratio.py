"""How much slower a case is than its baseline, from turns that ran side by side."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, median

from inferlap.analysis.student import ALPHA, half_width

Rounds = Mapping[int, Sequence[float]]
"""For each round, the median time of each turn in order."""

_WIDEST = 500
"""A logarithm that a float still holds the power of. Two rounds can pass it when many comparisons share `alpha`."""


@dataclass(frozen=True)
class Ratio:
    value: float
    low: float | None
    high: float | None


def paired(baseline: Rounds, other: Rounds, alpha: float = ALPHA) -> Ratio | None:
    """Each round gives one figure, because a process has a speed of its own that all its turns share."""
    logs = [
        median(math.log(ours / theirs) for theirs, ours in zip(baseline[number], turns, strict=False))
        for number, turns in other.items()
        if turns and baseline.get(number)
    ]
    if not logs:
        return None
    mean = fmean(logs)
    if len(logs) == 1 or (half := half_width(logs, alpha)) > _WIDEST:
        return Ratio(math.exp(mean), None, None)
    return Ratio(math.exp(mean), math.exp(mean - half), math.exp(mean + half))
