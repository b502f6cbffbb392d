"""Builds the table of the cases that ran under load, and names the one that finished most."""

from collections.abc import Iterator, Sequence

from inferlap.report import text
from inferlap.report.reading.cases import CaseListing, StoredCase
from inferlap.report.reading.estimates import throughput_interval
from inferlap.report.reading.rows import grouped
from inferlap.report.table import TextTable
from inferlap.store.tables import SummaryRow

_FIGURES = ("offered/s", "finished/s", "95% CI", "items/s", "waiting", "service", "late", "p99")
_PARTS = "Waiting for a stream, service and the generator's lateness are means, and add up to a request's mean latency."


def under_load(cases: CaseListing) -> list[StoredCase]:
    return [case for case in cases.shown if case.row.streams]


def load_tables(cases: CaseListing) -> Iterator[TextTable]:
    """Yields the table, if any case ran under load."""
    if loaded := under_load(cases):
        has_batches = any((case.row.batch or 1) > 1 for case in loaded)
        yield TextTable(
            title="Under load",
            headers=[*cases.naming, *_FIGURES],
            rows=[[*cases.cells(case), *_figures(case.row, has_batches)] for case in loaded],
            keys=len(cases.naming),
            notes=[*load_lines(cases), *([_PARTS] if any(case.row.rate_per_s for case in loaded) else [])],
        ).without_empty_columns()


def load_lines(cases: CaseListing) -> list[str]:
    """Returns a sentence on each rate that was searched for, and on each model's highest throughput."""
    loaded = [case for case in under_load(cases) if case.row.throughput_per_s and case.row.outputs_match is not False]
    searches = [
        f"{cases.name(case)} serves {text.number(case.row.rate_per_s)} requests a second within a p99 of "
        f"{text.duration(limit_us)}."
        for case in loaded
        if (limit_us := case.settings.get("protocol.p99_us"))
    ]
    flat_out = (case for case in loaded if not case.row.rate_per_s and case.row.within_budget is not False)
    groups = grouped(flat_out, lambda case: (case.row.sweep_id, case.row.host, case.row.model)).values()
    return [*searches, *(_highest(cases, group) for group in groups if group[1:])]


def _highest(cases: CaseListing, group: Sequence[StoredCase]) -> str:
    best, second, *_ = sorted(group, key=lambda case: -_items_per_s(case.row, case.row.throughput_per_s))
    rate = text.number(_items_per_s(best.row, best.row.throughput_per_s))
    within = " within budget" if best.row.budget else ""
    sentence = f"The highest throughput{within}: {cases.name(best)}, at {rate} items a second."
    low, high = _items_per_s(best.row, best.row.throughput_per_s_low), second.row.throughput_per_s_high
    is_clear = high is not None and low > _items_per_s(second.row, high)
    return sentence if is_clear else f"{sentence} Its interval does not set it apart from {cases.name(second)}."


def _items_per_s(row: SummaryRow, inferences_per_s: float | None) -> float:
    return (inferences_per_s or 0) * (row.batch or 1)


def _figures(row: SummaryRow, has_batches: bool) -> list[str]:
    return [
        text.number(row.rate_per_s),
        text.number(row.throughput_per_s),
        throughput_interval(row),
        text.number(_items_per_s(row, row.throughput_per_s) or None) if has_batches else "",
        *map(text.duration, (row.waiting_us, row.service_us, row.lateness_us, row.p99_us)),
    ]
