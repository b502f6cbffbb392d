"""Finds the losses of quality that make a case a regression, however fast it is."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping

from inferlap.analysis.shares import paired_difference
from inferlap.report.reading.rows import CaseKey, ResultTables
from inferlap.store.tables import SummaryRow

Marks = Mapping[tuple[str, int], bool]
"""Whether a case got an example right, by the example's name and label."""

_AT_LEAST = "at_least."


def marks_by_case(results: ResultTables) -> dict[CaseKey, Marks]:
    found: dict[CaseKey, dict[tuple[str, int], bool]] = defaultdict(dict)
    columns = results["examples"].select(["sweep_id", "host", "case_id", "example", "label", "top1"]).to_pydict()
    for sweep_id, host, case_id, example, label, top1 in zip(*columns.values(), strict=True):
        if None not in (label, top1):
            found[sweep_id, host, case_id][example, label] = top1 == label
    return dict(found)


def loss(row: SummaryRow, before: Marks, after: Marks) -> str | None:
    """A sentence on a lower limit that the case breaks, or on an accuracy that is surely below its baseline's."""
    for name, limit in json.loads(row.budget or "{}").items():
        column = name.removeprefix(_AT_LEAST)
        if column != name and (figure := getattr(row, column, None)) is not None and figure < limit:
            return f"Its {column}, {figure:.4g}, is below the budget's {limit:g}."
    changes = Counter(right - before[example] for example, right in after.items() if example in before)
    if row.accuracy is not None and changes:
        change = paired_difference(changes[1], changes[-1], changes.total())
        if change.high < 0:
            interval = f"{-100 * change.high:.1f} to {-100 * change.low:.1f}"
            return f"The accuracy is {-100 * change.value:.1f} points lower on the same examples (95% CI {interval})."
    return None
