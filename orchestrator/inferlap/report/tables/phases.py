"""Builds the table of language models' phases."""

from collections.abc import Iterator
from dataclasses import replace

from inferlap.report import text
from inferlap.report.reading.cases import CaseListing, narrowed
from inferlap.report.reading.rows import ResultTables, by_case
from inferlap.report.table import TextTable
from inferlap.store.tables import MetricRow

_FIGURES = ("first token", "tokens/s", "95% CI", "cache", "memory roof")
_NOTES = {
    "first token": "first token is the time to read the prompt",
    "cache": "cache is what the tokens take in it",
    "memory roof": "memory roof is the least time to read the weights, as a share of a token's",
}


def phase_tables(results: ResultTables, cases: CaseListing) -> Iterator[TextTable]:
    """Yields a table with a row for each case that has a rate of tokens, if any has."""
    if not (shown := [case for case in cases.shown if case.row.tokens_per_s]):
        return
    metrics = by_case(narrowed(results["metrics"], shown), MetricRow)
    rows = []
    for case in shown:
        row, found = case.row, {each.name: each.value for each in metrics.get(case.key, ())}
        assert row.tokens_per_s and row.latency_us
        rates = [row.tokens_per_s * row.latency_us / us for us in (row.latency_high_us, row.latency_low_us) if us]
        weights_us = found.get("roof_weights_us")
        figures = [
            text.duration(row.latency_us if case.value("model.phase") == "prefill" else None),
            text.number(row.tokens_per_s),
            text.Figure("–".join(map(text.number, rates)), rates[0]) if len(rates) == 2 else "",
            text.size(found.get("cache_bytes")),
            text.percent(weights_us and weights_us / row.latency_us),
        ]
        rows.append([*cases.cells(case), *figures])
    table = TextTable("Tokens", [*cases.naming, *_FIGURES], rows, keys=len(cases.naming)).without_empty_columns()
    told = "; ".join(note for header, note in _NOTES.items() if header in table.headers)
    yield replace(table, notes=[f"{told[0].upper()}{told[1:]}."] if told else [])
