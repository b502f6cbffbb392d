"""Finds the operators that account for a difference in latency."""

from collections.abc import Mapping, Sequence

from inferlap.comparison.outcome import OperatorChange
from inferlap.store.tables import OpRow

_MOST = 5
_LEAST_SHARE = 0.05
"""The least share of the difference that is named: smaller changes are mostly the profile's noise."""

_Shares = Mapping[tuple[str | None, str], float]


def changes(
    baseline: Sequence[OpRow], candidate: Sequence[OpRow], baseline_us: float, ratio: float
) -> list[OperatorChange]:
    """Returns the largest changes in the ratio's direction, then the operators of one side alone that offset them.

    The two profiles were not taken together, so only each operator's share of its own profile is trusted. The shares
    are applied to the paired times, and all changes then sum to the paired difference.
    """
    before, after = _shares(baseline, by_name=True), _shares(candidate, by_name=True)
    if not before or not after:
        return []
    if min(sum(shares[key] for key in before.keys() & after.keys()) for shares in (before, after)) < 0.5:
        before, after = _shares(baseline, by_name=False), _shares(candidate, by_name=False)
    difference_us = baseline_us * (ratio - 1)
    found = [
        OperatorChange(*key, before.get(key, 0) * baseline_us, after.get(key, 0) * baseline_us * ratio)
        for key in {**before, **after}
    ]
    found.sort(key=lambda each: -each.change_us / difference_us)
    causes = [each for each in found if each.change_us / difference_us >= _LEAST_SHARE]
    # Without what it took the place of, an operator would be blamed for all of its time.
    replaced = [
        each
        for each in reversed(found)
        if each.change_us / difference_us <= -_LEAST_SHARE and not (each.baseline_us and each.time_us)
    ]
    return causes[:_MOST] + replaced[:_MOST]


def _shares(ops: Sequence[OpRow], by_name: bool) -> _Shares:
    total_us = sum(op.time_us or 0 for op in ops)
    shares: dict[tuple[str | None, str], float] = {}
    for op in ops:
        if op.time_us:
            key = (op.name if by_name else None, op.op_type or "")
            shares[key] = shares.get(key, 0) + op.time_us / total_us
    return shares
