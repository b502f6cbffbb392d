"""Finds the steps in one case's history, and how its newest latency stands against the earlier ones.

A history is a summary row for each sweep, oldest first, all from one kind of host.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from statistics import median

from inferlap.analysis.history.levels import ESTABLISHED, level_ratio, levels_of, mean_of, outliers_of, scatter_of
from inferlap.analysis.ratio import Ratio
from inferlap.analysis.student import ALPHA
from inferlap.analysis.unpaired import unpaired
from inferlap.analysis.verdict import PASS, REGRESSION, judge
from inferlap.store.tables import SummaryRow

_RECENT = 50
"""How many sweeps back an outlier still shows what the machine does."""


@dataclass(frozen=True)
class LatencyStep:
    """A change of latency between two rows of a history. Rows between them failed, or could not be compared."""

    last_before: SummaryRow
    first: SummaryRow
    before_us: float
    ratio: Ratio

    @property
    def after_us(self) -> float:
        return self.before_us * self.ratio.value

    def exceeds(self, margin: float) -> bool:
        """Tells whether the whole interval is further from 1 than the margin, in either direction."""
        low, high = self.ratio.low, self.ratio.high
        return bool(low and high and max(low, 1 / high) > 1 + margin)


@dataclass(frozen=True)
class Standing:
    """The newest latency of a history, or the level that it belongs to, against the baseline level."""

    baseline: Sequence[SummaryRow]
    baseline_us: float
    judged: Sequence[SummaryRow]
    """The newest row alone, or all rows of its level where they show a regression together."""
    ratio: Ratio
    scatter: float
    """The standard deviation from one sweep to the next, as a share of the latency."""
    steps: Sequence[LatencyStep]
    """The steps since the latency was last within the margin of the baseline."""
    like_outliers: int
    """If the newest row stands alone: how many recent rows were about as slow, for one sweep only."""

    def verdict(self, margin: float) -> tuple[str, str]:
        return judge(self.ratio.low, self.ratio.high, margin)


def is_noisy(row: SummaryRow) -> bool:
    return any(each.startswith("noisy:") for each in row.warnings or ())


def comparable(rows: Sequence[SummaryRow], estimate: str | None) -> list[SummaryRow]:
    """Returns the rows with a latency of that kind, without the noisy ones if the others are enough.

    On a machine that is nearly always noisy they stay, and their noise is part of the scatter.
    """
    timed = [row for row in rows if row.status == "ok" and row.latency_us and row.estimate == estimate]
    calm = [row for row in timed if not is_noisy(row)]
    return calm if len(calm) >= max(ESTABLISHED, len(timed) / 2) else timed


def steps_in(rows: Sequence[SummaryRow], comparisons: int = 1) -> list[LatencyStep]:
    """Returns the steps anywhere in a history. `comparisons` histories share one rate of false alarms.

    Where there is no scatter to go by, in a short history or between two kinds of estimate, each latency is set
    against the one before by their own intervals, whether it differs or not.
    """
    steps: list[LatencyStep] = []
    by_scatter = set()
    for estimate in dict.fromkeys(row.estimate for row in rows):
        if len(series := comparable(rows, estimate)) > ESTABLISHED:
            by_scatter.add(estimate)
            steps += _steps(series, levels_of(_logs(series)), ALPHA / comparisons)
    neighbours = [
        (before, after)
        for before, after in pairwise(row for row in rows if row.latency_us)
        if before.estimate != after.estimate or after.estimate not in by_scatter
    ]
    for before, after in neighbours:
        if before.latency_us and (ratio := unpaired(before, after, comparisons * len(neighbours))):
            steps.append(LatencyStep(before, after, before.latency_us, ratio))
    return steps


def standing(
    rows: Sequence[SummaryRow], margin: float, comparisons: int = 1, accepted: datetime | None = None
) -> Standing | None:
    """Sets the last of some comparable rows against the others. Returns None if they have no established level.

    The baseline is the fastest established level, so neither a slow creep nor a partial repair passes. Levels that
    ended before the time `accepted` do not count.
    """
    rows, outliers = _without_outliers(rows)
    logs, alpha = _logs(rows), ALPHA / comparisons
    levels, newest = levels_of(logs), range(len(rows) - 1, len(rows))
    earlier = [range(each.start, min(each.stop, newest.start)) for each in levels if each != newest]
    established = [each for each in earlier if len(each) >= ESTABLISHED and _is_since(rows[each[-1]], accepted)]
    if not established:
        return None
    baseline = min(established, key=lambda each: mean_of(logs, each))
    baseline_us, scatter = math.exp(mean_of(logs, baseline)), scatter_of(logs, earlier)

    judged, ratio = newest, level_ratio(logs, baseline, newest, scatter, alpha, _unusual_doubt(rows))
    alone, current = judge(ratio.low, ratio.high, margin)[0], levels[-1]
    if alone != PASS and current != newest:
        # Any row could have been chosen as the level's first, and so its interval is wider.
        together = level_ratio(logs, baseline, current, scatter, alpha / len(rows))
        if judge(together.low, together.high, margin)[0] == REGRESSION:
            judged, ratio = current, together
        elif alone == REGRESSION:
            levels = [*earlier, newest]

    limit_us = baseline_us * (1 + margin)
    steps = list(_steps(rows, levels, alpha))
    within = [at for at, level in enumerate(levels) if math.exp(mean_of(logs, level)) <= limit_us]
    halfway_us = baseline_us * math.sqrt(ratio.value)
    return Standing(
        baseline=rows[baseline.start : baseline.stop],
        baseline_us=baseline_us,
        judged=rows[judged.start :],
        ratio=ratio,
        scatter=scatter.deviation,
        steps=steps[max(within, default=len(steps)) :],
        like_outliers=sum((row.latency_us or 0) > halfway_us for row in outliers) if judged == newest else 0,
    )


def _without_outliers(rows: Sequence[SummaryRow]) -> tuple[list[SummaryRow], list[SummaryRow]]:
    """Returns the rows that are no lone outliers, and the recent ones that are."""
    logs = _logs(rows)
    outliers = set(outliers_of(logs, levels_of(logs)))
    recent = [rows[at] for at in outliers if at >= len(rows) - _RECENT]
    return [row for at, row in enumerate(rows) if at not in outliers], recent


def _is_since(row: SummaryRow, moment: datetime | None) -> bool:
    return moment is None or (row.started_at is not None and row.started_at >= moment)


def _logs(rows: Sequence[SummaryRow]) -> list[float]:
    return [math.log(row.latency_us) for row in rows if row.latency_us]


def _steps(rows: Sequence[SummaryRow], levels: Sequence[range], alpha: float) -> Iterator[LatencyStep]:
    logs = _logs(rows)
    scatter = scatter_of(logs, levels)
    for before, after in pairwise(levels):
        ratio = level_ratio(logs, before, after, scatter, alpha / len(rows))
        yield LatencyStep(rows[before[-1]], rows[after[0]], math.exp(mean_of(logs, before)), ratio)


def _unusual_doubt(rows: Sequence[SummaryRow]) -> float:
    """Returns how much further the last row's own interval reaches than is usual. The scatter covers the usual."""
    *earlier, newest = (
        math.log(row.latency_high_us / row.latency_low_us) / 2 if row.latency_low_us and row.latency_high_us else 0
        for row in rows
    )
    return math.sqrt(max(0, newest**2 - median(earlier) ** 2))
