"""Computes Student's interval for a mean. Importing SciPy for this one quantile would add a quarter to a quick run."""

import math
from collections.abc import Sequence
from functools import cache
from statistics import stdev

ALPHA = 0.05
_BISECTIONS = 60


def half_width(values: Sequence[float], alpha: float = ALPHA) -> float:
    """Returns half the width of the interval that misses the true mean with probability `alpha`.

    It needs at least two values.
    """
    return critical_value(len(values) - 1, alpha) * stdev(values) / math.sqrt(len(values))


@cache
def critical_value(freedom: int, alpha: float) -> float:
    """Returns the t that |T| exceeds with probability `alpha`, at that many degrees of freedom."""
    low, high = 0.0, math.pi / 2
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        low, high = (middle, high) if _within(freedom, middle) < 1 - alpha else (low, middle)
    return math.sqrt(freedom) * math.tan(high)


def _within(freedom: int, angle: float) -> float:
    """Returns P(|T| < √freedom · tan(angle)). For whole degrees of freedom, that is a finite sum of cosine powers."""
    cosine, odd = math.cos(angle), freedom % 2
    total, term = 0.0, cosine**odd
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= cosine**2 * (power + 1) / (power + 2)
    return (angle + math.sin(angle) * total) * 2 / math.pi if odd else math.sin(angle) * total
