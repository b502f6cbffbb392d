"""Finds the operators that account for a difference in latency."""

from collections.abc import Sequence

from inferlap.comparison.layers import Layer, layers_of, matches
from inferlap.comparison.outcome import OperatorChange
from inferlap.store.tables import OpRow

_MOST = 5
_LEAST_SHARE = 0.05
"""The least share of the difference that is named: smaller changes are mostly the profile's noise."""


def changes(
    baseline: Sequence[OpRow], candidate: Sequence[OpRow], baseline_us: float, ratio: float
) -> list[OperatorChange]:
    """Returns the largest changes in the ratio's direction, then the operators of one side alone that offset them.

    The two profiles were not taken together, so only each operator's share of its own profile is trusted. The shares
    are applied to the paired times, and all changes then sum to the paired difference.
    """
    before, after = layers_of(baseline), layers_of(candidate)
    if not before or not after:
        return []
    difference_us = baseline_us * (ratio - 1)
    found = [_change(old, new, baseline_us, baseline_us * ratio) for old, new in matches(before, after)]
    found.sort(key=lambda each: -each.change_us / difference_us)
    # Where a deep model's every layer changed a little, the largest changes are still the answer.
    causes = [each for each in found if each.change_us / difference_us >= _LEAST_SHARE] or found
    # Without what it took the place of, an operator would be blamed for all of its time.
    replaced = [
        each
        for each in reversed(found)
        if each.change_us / difference_us <= -_LEAST_SHARE and not (each.baseline_us and each.time_us)
    ]
    return causes[:_MOST] + replaced[:_MOST]


def _change(old: Sequence[Layer], new: Sequence[Layer], baseline_us: float, time_us: float) -> OperatorChange:
    op = (new or old)[0].op
    times_us = sum(each.share for each in old) * baseline_us, sum(each.share for each in new) * time_us
    if len(old) > 1 or len(new) > 1:
        return OperatorChange(None, op.op_type or "", *times_us)
    other = (old or new)[0].op
    return OperatorChange(
        op.name,
        op.op_type or "",
        *times_us,
        baseline_name=other.name if old else None,
        module=op.module or other.module,
        output_shape=op.output_shape,
        kernel_size=op.kernel_size,
        groups=op.groups,
        baseline_integer=other.integer if old else None,
        integer=op.integer if new else None,
    )
