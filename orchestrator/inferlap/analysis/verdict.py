"""Decides whether a ratio is a regression, and when a comparison may look at its data."""

import math
import re

from inferlap.analysis.student import ALPHA

PASS, REGRESSION, INCONCLUSIVE = "pass", "regression", "inconclusive"
_GROWTH = 1.5


def judge(low: float | None, high: float | None, margin: float) -> tuple[str, str]:
    """Returns the verdict on a ratio with this interval, and its reason. `margin` is the slowdown that still passes."""
    if low is None or high is None:
        return INCONCLUSIVE, "There are too few rounds for an interval."
    interval = f"The interval, {low - 1:+.1%} to {high - 1:+.1%},"
    limit = f"the margin of {margin * 100:g}%"
    if low > 1 + margin:
        return REGRESSION, f"{interval} lies above {limit}."
    if high < 1 + margin:
        return PASS, f"{interval} lies below {limit}."
    return INCONCLUSIVE, f"{interval} holds {limit}."


def margin_in(reason: str) -> float | None:
    """Returns the margin that a reason of `judge` names. A stored verdict has its margin nowhere else in the tables."""
    found = re.search(r"the margin of (\S+)%", reason)
    return float(found[1]) / 100 if found else None


def next_look(rounds: int, first: int) -> tuple[int, float]:
    """Returns the first number of rounds, from `rounds` on, at which a verdict may be taken, and its error rate.

    The first look comes after `first` rounds. Each look spends half of the error rate that is left, so however many
    there are, they err no more often than one 95% interval.
    """
    at, alpha = first, ALPHA / 2
    while at < rounds:
        at, alpha = math.ceil(at * _GROWTH), alpha / 2
    return at, alpha
