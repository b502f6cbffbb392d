"""Holds a row of `summary` to a budget, which maps a column to its upper limit and `at_least.COLUMN` to its lower."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from inferlap.store.tables import SummaryRow

AT_LEAST = "at_least."
_TAILS = {"p90_us": 10, "p99_us": 100}
"""For each percentile, one sample in how many lies above it."""
_TAIL_SAMPLES = 10
"""With fewer samples than this above a percentile, a few interruptions decide it."""


@dataclass(frozen=True)
class Limit:
    """One entry of a budget."""

    column: str
    value: float
    is_lower: bool

    def is_met(self, figure: float | None) -> bool:
        """A limit on a figure that is missing is not met: a gate must not pass on nothing."""
        return figure is not None and (figure >= self.value if self.is_lower else figure <= self.value)


def limits(budget: Mapping[str, float]) -> list[Limit]:
    return [Limit(name.removeprefix(AT_LEAST), value, name.startswith(AT_LEAST)) for name, value in budget.items()]


def stored_limits(row: SummaryRow) -> list[Limit]:
    """Returns the limits that the row was last held to."""
    return limits(json.loads(row.budget or "{}"))


def figure_of(row: SummaryRow, column: str) -> float | None:
    """Returns a numeric column of the row, or what its other columns imply where that one is null."""
    figure: float | None = getattr(row, column, None)
    if figure is None and column == "items_per_s" and row.latency_us:
        return (row.batch or 1) / row.latency_us * 1e6  # Version 0.2.0 and imported logs have no such column.
    return figure


def held_to(row: SummaryRow, budget: Mapping[str, float]) -> SummaryRow:
    """Returns the row with this budget, whether it meets it, and a warning if a limit rests on too few samples."""
    thin = " ".join(_thin_percentiles(row, budget))
    row = row.warned("few_samples", thin and f"{thin} Raise `protocol.measure_ms` or `protocol.rounds` for more.")
    if not budget:
        return replace(row, budget=None, within_budget=None)
    within = not row.overloaded and all(limit.is_met(figure_of(row, limit.column)) for limit in limits(budget))
    return replace(row, budget=json.dumps(dict(budget)), within_budget=within if row.status == "ok" else None)


def _thin_percentiles(row: SummaryRow, budget: Mapping[str, float]) -> Iterator[str]:
    for name, one_in in () if row.streams else _TAILS.items():  # Under load, the loop gives the advice.
        if name in budget and row.count and row.count < (wanted := _TAIL_SAMPLES * one_in):
            slowest = "slowest one" if row.count <= one_in else f"slowest {row.count // one_in + 1}"
            yield f"The budget's {name} rests on the {slowest} of only {row.count} samples; it needs {wanted:,}."
