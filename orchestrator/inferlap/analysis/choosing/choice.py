"""Chooses among the cases of each workload: the best within the budget, the runner-up, and the front."""

import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median

from inferlap.analysis.choosing.budget import figure_of
from inferlap.analysis.choosing.workloads import Workload, by_workload
from inferlap.analysis.ratio import Ratio
from inferlap.analysis.unpaired import unpaired
from inferlap.job import LATENCY, STAGES
from inferlap.store.tables import SummaryRow

SCORES = ("accuracy", "top1_agreement", "cosine", "sqnr_db")
"""The columns that tell quality. More is better."""
_RATES_OF_LATENCY = ("items_per_s", "tokens_per_s", "flops_per_s")
_EXACT = ("model_bytes", "macs", "flops", "threads", "batch", "cosine", "sqnr_db")
"""The columns that read the same in every run."""


@dataclass(frozen=True)
class Objective:
    """The column of `summary` by which cases are ranked."""

    column: str = LATENCY

    @property
    def is_rate(self) -> bool:
        return self.column.endswith("_per_s")

    @property
    def is_maximised(self) -> bool:
        return self.is_rate or self.column.startswith(SCORES) or self.column.endswith("_share")

    @property
    def follows_latency(self) -> bool:
        """Whether the figure is the latency or a rate of it, so that paired ratios can rank the cases."""
        return self.column == LATENCY or self.column in _RATES_OF_LATENCY

    def cost(self, row: SummaryRow, time_us: float | None = None) -> float:
        """Returns the row's figure such that less is better, at that latency if one is given. It is inf if missing."""
        figure = figure_of(row, self.column)
        if figure is None or math.isnan(figure):
            return math.inf
        slowdown = time_us / row.latency_us if self.follows_latency and time_us and row.latency_us else 1
        return -figure / slowdown if self.is_maximised else figure * slowdown


@dataclass(frozen=True)
class Choice:
    """What the rows of one workload say."""

    workload: Workload
    objective: Objective
    rows: Sequence[SummaryRow]
    best: SummaryRow | None
    runner_up: SummaryRow | None
    front: Sequence[SummaryRow]
    """The best, and the cases with right outputs that no other beats in speed, memory and quality at once."""

    @property
    def is_separated(self) -> bool | None:
        """Whether the data shows the best to be better than the runner-up. None if the objective has no interval."""
        if not (self.best and self.runner_up):
            return None
        ours, theirs = map(self.objective.cost, (self.best, self.runner_up))
        if self.objective.follows_latency:
            ratio = time_over(self.runner_up, self.best)
            # At this ratio of their times, the two would have the same rate.
            even = self.objective.cost(self.runner_up, 1) / self.objective.cost(self.best, 1)
            return bool(ratio and ratio.low and ratio.low > even)
        if ours == theirs or self.objective.column in _EXACT:
            return ours < theirs
        low = figure_of(self.best, f"{self.objective.column}_low")
        high = figure_of(self.runner_up, f"{self.objective.column}_high")
        return None if low is None or high is None else low > high


def choices(rows: Iterable[SummaryRow], by_stage: bool = True) -> list[Choice]:
    """Returns a choice for each workload, by the budget and the objective that its rows hold.

    With `by_stage`, a case that came further in a race outranks the others: an early stage's figures are rough, and the
    luckiest of many must not beat a confirmed one. That holds only under the terms that the race was run for.
    """
    by_objective: dict[Objective, list[SummaryRow]] = {}
    for row in rows:
        by_objective.setdefault(Objective(row.objective or LATENCY), []).append(row)
    return [
        _choice(workload, objective, competing, by_stage)
        for objective, alike in by_objective.items()
        for workload, competing in by_workload(alike, batches_compete=objective.column in _RATES_OF_LATENCY).items()
    ]


def is_sound(row: SummaryRow) -> bool:
    """Tells whether the case ran, and gave no wrong outputs."""
    return row.status == "ok" and row.latency_us is not None and row.outputs_match is not False


def ranked(rows: Sequence[SummaryRow], objective: Objective) -> list[tuple[float, SummaryRow]]:
    """Returns the rows that have the objective's figure, the best first, each with its cost. Speed decides a tie."""
    costs = [(objective.cost(row, us), us, row) for row, us in zip(rows, _paired_times_us(rows), strict=True)]
    return [(cost, row) for cost, _, row in sorted(costs, key=lambda each: each[:2]) if cost < math.inf]


def stage_of(row: SummaryRow) -> int:
    """Returns how far the case came in `tune`, as a place in `STAGES`. A case that was not raced is at 0."""
    return STAGES.index(row.stage) if row.stage in STAGES else 0


def time_over(row: SummaryRow, other: SummaryRow) -> Ratio | None:
    """Returns one case's time over another's: from paired turns if they have one baseline, or else unpaired."""
    if not (row.ratio and other.ratio and _pairing(row) == _pairing(other)):
        return unpaired(other, row)
    ours, theirs = _ends(row), _ends(other)
    value = row.ratio / other.ratio
    return Ratio(value, ours[0] / theirs[1], ours[1] / theirs[0]) if ours and theirs else Ratio(value, None, None)


def _ends(row: SummaryRow) -> tuple[float, float] | None:
    return (row.ratio_low, row.ratio_high) if row.ratio_low and row.ratio_high else None


def _pairing(row: SummaryRow) -> tuple[str | None, ...]:
    return row.sweep_id, row.host, row.baseline_id


def _paired_times_us(rows: Sequence[SummaryRow]) -> list[float]:
    """Each row's latency as its paired ratio implies it. Two latencies were estimated apart, and differ by chance."""
    of_baselines: dict[tuple[str | None, ...], list[float]] = {}
    for row in rows:
        if row.ratio and row.latency_us:
            of_baselines.setdefault(_pairing(row), []).append(row.latency_us / row.ratio)
    baselines_us = {key: median(each) for key, each in of_baselines.items()}
    return [row.ratio * baselines_us[_pairing(row)] if row.ratio else row.latency_us or 0 for row in rows]


def _choice(workload: Workload, objective: Objective, rows: Sequence[SummaryRow], by_stage: bool) -> Choice:
    sound = list(filter(is_sound, rows))
    order = [row for _, row in ranked([row for row in sound if row.within_budget is not False], objective)]
    fitting = sorted(order, key=stage_of, reverse=True) if by_stage else order
    best, runner_up, *_ = (*fitting, None, None)
    return Choice(workload, objective, rows, best, runner_up, _front(sound, objective, best))


def _front(rows: Sequence[SummaryRow], objective: Objective, best: SummaryRow | None) -> list[SummaryRow]:
    speed = objective if objective.is_rate else Objective()
    figures = dict.fromkeys([speed, objective, *map(Objective, SCORES)])

    def costs_of(row: SummaryRow) -> tuple[float, ...]:
        # Two processes differ by some pages of memory, which must not put a slow case on the front.
        return *(each.cost(row) for each in figures), round((row.peak_rss_bytes or 0) / 2**20)

    front: list[tuple[tuple[float, ...], SummaryRow]] = []
    # In this order, a row can be beaten only by one before it.
    for costs, row in sorted(((costs_of(row), row) for row in rows), key=lambda each: each[0]):
        if row is best or not any(its != costs and all(map(operator.le, its, costs)) for its, _ in front):
            front.append((costs, row))
    return [row for _, row in front]
