"""How long it takes to refill a model's caches after other cases have had their turns."""

from collections.abc import Sequence
from statistics import median, median_low

_COLD, _FAINTLY_COLD = 1.05, 1.02
"""An inference is still cold if it typically takes this much longer than the measured ones after it. The second
suffices where it is slower in three turns of four."""
_GROWTH = 4
_MOST_INFERENCES, _MOST_NS = 16, 200e6


def needed_ns(turns: Sequence[tuple[Sequence[int], float]]) -> float:
    """The next round's re-warming, from each earlier turn's re-warming times and the median of its measured ones.

    A model that nearly fills the last-level cache gets faster for a dozen inferences. Its re-warming was long enough
    only if the second half of it was already as fast as what followed. The answer is a time and not a count, because
    the other passes use it too, and their hooks can make an inference many times as long.
    """
    by_place = [
        [(rewarm_ns[place], measured_ns) for rewarm_ns, measured_ns in turns if place < len(rewarm_ns)]
        for place in range(_MOST_INFERENCES)
    ]
    lengths = sorted(len(rewarm_ns) for rewarm_ns, _ in turns)
    if not lengths or not lengths[-1]:
        return 0.0
    # The longest re-warming that was tried for several turns tells the most.
    tried = min(_MOST_INFERENCES, median_low(lengths[-_MOST_INFERENCES:]))
    warm = next((place for place in range(tried // 2 + 1) if not _is_cold(by_place[place])), None)
    warm_ns = median(measured_ns for _, measured_ns in turns)
    needed = by_place[: _GROWTH * tried if warm is None else warm]
    times_ns = [median(ns for ns, _ in pairs) if pairs else warm_ns for pairs in needed]
    # It ends in the middle of the last of them, so that a little noise neither adds an inference nor drops one.
    return min(sum(times_ns) - sum(times_ns[-1:]) / 2, _MOST_NS)


def _is_cold(pairs: Sequence[tuple[int, float]]) -> bool:
    ratios = [ns / measured_ns for ns, measured_ns in pairs]
    steady = sum(ratio > 1 for ratio in ratios) >= 0.75 * len(ratios)
    return not ratios or median(ratios) > (_FAINTLY_COLD if steady else _COLD)
