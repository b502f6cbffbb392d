"""How many inferences it takes to refill a model's caches after other cases have had their turns."""

from collections.abc import Sequence
from statistics import median, median_low

_COLD, _FAINTLY_COLD = 1.05, 1.02
"""An inference is still cold if it typically takes this much longer than the measured ones after it. The second
suffices where it is slower in three turns of four."""
_GROWTH = 4
_MOST_INFERENCES, _MOST_NS = 16, 200e6


def needed_inferences(turns: Sequence[tuple[Sequence[int], float]]) -> int:
    """For the next round, from each earlier turn's re-warming times and the median of its measured ones.

    A model that nearly fills the last-level cache gets faster for a dozen inferences. Its re-warming was long enough
    only if the second half of it was already as fast as what followed.
    """
    by_place: list[list[float]] = [[] for _ in range(_MOST_INFERENCES)]
    for rewarm_ns, measured_ns in turns:
        for ratios, ns in zip(by_place, rewarm_ns, strict=False):
            ratios.append(ns / measured_ns)
    lengths = sorted(len(rewarm_ns) for rewarm_ns, _ in turns)
    if not lengths or not lengths[-1]:
        return 1
    # The longest re-warming that was tried for several turns tells the most.
    tried = min(_MOST_INFERENCES, median_low(lengths[-_MOST_INFERENCES:]))
    warm = next((place for place in range(tried // 2 + 1) if not _is_cold(by_place[place])), None)
    if warm is not None:
        return max(1, warm)
    affordable = int(_MOST_NS / median(measured_ns for _, measured_ns in turns))
    return max(1, min(_GROWTH * tried, _MOST_INFERENCES, affordable))


def _is_cold(ratios: Sequence[float]) -> bool:
    steady = sum(ratio > 1 for ratio in ratios) >= 0.75 * len(ratios)
    return not ratios or median(ratios) > (_FAINTLY_COLD if steady else _COLD)
