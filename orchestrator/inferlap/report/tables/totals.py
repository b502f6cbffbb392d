"""Builds the table of whole models' event counts, with the cases side by side."""

from collections.abc import Mapping, Sequence

from inferlap.report import text
from inferlap.report.reading.cases import CaseListing
from inferlap.report.reading.rows import CaseKey, ResultTables, by_case
from inferlap.report.table import TextTable
from inferlap.store.tables import CounterRow


def whole_counts(results: ResultTables, cases: CaseListing) -> dict[CaseKey, list[CounterRow]]:
    """Returns the whole model's counter rows, for each shown case that has any."""
    if not (counters := results["counters"]).num_rows:
        return {}
    found = by_case(counters.filter(counters["op_index"].is_null()), CounterRow)
    return {case.key: found[case.key] for case in cases.shown if case.key in found}


def totals_table(cases: CaseListing, whole: Mapping[CaseKey, Sequence[CounterRow]]) -> TextTable:
    """Returns a table with a row for each case of `whole_counts`, and a column for each event."""
    counts = [each for found in whole.values() for each in found]
    events = list(dict.fromkeys(each.event or "" for each in counts if each.value is not None))
    rows = []
    for key, found in whole.items() if events else ():
        shown = {each.event: text.amount(each.value, each.unit) for each in found if each.value is not None}
        rows.append([*cases.cells(cases.by_key[key]), *(shown.get(event, "") for event in events)])
    reasons = list(dict.fromkeys(f"{each.event}: {each.reason}" for each in counts if each.reason))
    title = "Counters of the whole model, per inference"
    return TextTable(title, [*cases.naming, *events], rows, keys=len(cases.naming), notes=reasons)
