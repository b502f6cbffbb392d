"""The whole model's event counts, with the cases side by side."""

from collections.abc import Mapping, Sequence

from inferlap.report import text
from inferlap.report.cases import Cases, Key, Tables, by_case
from inferlap.report.grid import Grid
from inferlap.store.tables import CounterRow


def whole_counts(results: Tables, cases: Cases) -> dict[Key, list[CounterRow]]:
    """For each shown case that has any."""
    if not (table := results["counters"]).num_rows:
        return {}
    found = by_case(table.filter(table["op_index"].is_null()), CounterRow)
    return {case.key: found[case.key] for case in cases.shown if case.key in found}


def totals_grid(cases: Cases, whole: Mapping[Key, Sequence[CounterRow]]) -> Grid:
    counts = [each for found in whole.values() for each in found]
    events = list(dict.fromkeys(each.event or "" for each in counts if each.value is not None))
    rows = []
    for key, found in whole.items() if events else ():
        shown = {each.event: text.amount(each.value, each.unit) for each in found if each.value is not None}
        rows.append([*cases.cells(cases.by_key[key]), *(shown.get(event, "") for event in events)])
    reasons = list(dict.fromkeys(f"{each.event}: {each.reason}" for each in counts if each.reason))
    title = "Counters of the whole model, per inference"
    return Grid(title, [*cases.naming, *events], rows, keys=len(cases.naming), notes=reasons)
