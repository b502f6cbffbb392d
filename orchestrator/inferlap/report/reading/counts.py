"""Reads the event counts of whole models."""

from inferlap.report.reading.cases import CaseListing
from inferlap.report.reading.rows import CaseKey, ResultTables, by_case
from inferlap.store.tables import CounterRow


def whole_counts(results: ResultTables, cases: CaseListing) -> dict[CaseKey, list[CounterRow]]:
    """Returns the whole model's counter rows, for each shown case that has any."""
    if not (counters := results["counters"]).num_rows:
        return {}
    found = by_case(counters.filter(counters["op_index"].is_null()), CounterRow)
    return {case.key: found[case.key] for case in cases.shown if case.key in found}
