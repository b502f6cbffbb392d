"""Intervals for shares of examples, such as an accuracy."""

import math
from typing import NamedTuple

_Z = 1.959963984540054
"""The normal quantile of a 95% interval."""


class Share(NamedTuple):
    """A share, or a difference of two, with the ends of its 95% interval."""

    value: float
    low: float
    high: float


def share(hits: int, count: int) -> Share:
    """With Wilson's interval, which holds near 0 and 1 too."""
    value, widened = hits / count, count + _Z**2
    centre = (hits + _Z**2 / 2) / widened
    half = _Z * math.sqrt(count * value * (1 - value) + _Z**2 / 4) / widened
    return Share(value, min(value, max(0.0, centre - half)), max(value, min(1.0, centre + half)))


def paired_difference(gained: int, lost: int, count: int) -> Share:
    """One model's share less another's on the same examples, from those that only the one or only the other got right.

    The interval is Agresti and Min's (2005): the plain one, with half an example added to each of the four outcomes.
    """
    value, total = (gained - lost) / count, count + 2
    centre = (gained - lost) / total
    half = _Z * math.sqrt(gained + lost + 1 - (gained - lost) ** 2 / total) / total
    return Share(value, max(-1.0, centre - half), min(1.0, centre + half))
