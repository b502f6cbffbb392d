"""Holds a row of `summary` to a budget, which maps a column to its upper limit and `at_least.COLUMN` to its lower."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace

from inferlap.store.tables import SummaryRow

AT_LEAST = "at_least."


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
    """Returns the row with this budget, and with whether it meets it."""
    if not budget:
        return replace(row, budget=None, within_budget=None)
    within = not row.overloaded and all(limit.is_met(figure_of(row, limit.column)) for limit in limits(budget))
    return replace(row, budget=json.dumps(dict(budget)), within_budget=within if row.status == "ok" else None)
