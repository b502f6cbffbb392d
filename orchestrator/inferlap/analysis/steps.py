"""Estimates each step's time in a typical inference, from profiled turns that alternate with plain ones."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

_SETTLED = 0.015
"""A standard error that leaves the operators' sum within 3% of its long-run value."""
_MEDIAN_ERROR = 0.93
"""A median's standard error, in interquartile ranges over the root of the count, for normal noise."""


def typical_ns(
    turns_ns: Sequence[NDArray[np.float64]], beside_ns: Sequence[float], plain_ns: float
) -> NDArray[np.float64]:
    """Each step's time, brought to the speed at which a plain inference takes `plain_ns`.

    Each of `turns_ns` is a profiled turn, inferences by steps, and `beside_ns` has the time of the plain turn beside
    it. That tells only how fast the machine was at that moment, so the steps' sum stays a check against `plain_ns`.
    Like `plain_ns`, the sum is a median of whole inferences: medians step by step leave out every interruption, and sum
    to less.
    """
    speeds = plain_ns / np.asarray(beside_ns)
    steps_ns = np.median(
        [np.median(turn, axis=0) * speed for turn, speed in zip(turns_ns, speeds, strict=True)], axis=0
    )
    sum_ns = np.median([np.median(turn.sum(axis=1)) for turn in turns_ns] * speeds)
    return np.asarray(steps_ns * sum_ns / (steps_ns.sum() or 1))


def settled(profiled_ns: Sequence[float], beside_ns: Sequence[float]) -> bool:
    """Whether the ratio of profiled to plain turns is known well enough to stop. One pair is never enough."""
    low, high = np.percentile(np.log(np.divide(profiled_ns, beside_ns)), [25, 75])
    return len(beside_ns) > 1 and bool(_MEDIAN_ERROR * (high - low) / np.sqrt(len(beside_ns)) <= _SETTLED)
