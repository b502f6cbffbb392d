"""Formats the quality pass's figures: a few columns for the summary, and a table with their intervals."""

import math
import sys
from collections.abc import Iterator

from inferlap.report import text
from inferlap.report.reading.cases import CaseListing
from inferlap.report.table import TextTable
from inferlap.store.tables import SummaryRow

HEADERS = ("cosine", "SQNR", "agreement", "accuracy")
_NAME_LENGTH = 40


def figures(row: SummaryRow) -> list[str]:
    """Returns a case's cells under `HEADERS`."""
    return [cosine(row.cosine), _decibels(row.sqnr_db), percent(row.top1_agreement), percent(row.accuracy)]


def meanings(rows: list[SummaryRow]) -> dict[str, bool]:
    """Returns what those columns mean, each with whether it is shown."""
    references = " or ".join(dict.fromkeys(str(row.quality_reference) for row in rows if row.cosine is not None))
    return {
        f"cosine and SQNR compare the outputs with those of {references}": bool(references),
        "agreement is how often both choose one class": any(row.top1_agreement is not None for row in rows),
    }


def quality_tables(cases: CaseListing) -> Iterator[TextTable]:
    """Yields the table of intervals and worst examples, if a shown case was scored on the user's data."""
    scored = [case for case in cases.shown if case.row.worst_examples is not None]
    if not scored:
        return
    rows = [[*cases.cells(case), *_details(case.row)] for case in scored]
    headers = [*cases.naming, "examples", "agreement", "95% CI", "accuracy", "95% CI", "change", "95% CI", "worst"]
    has_change = any(row[headers.index("change")] for row in rows)
    notes = ["The change is the accuracy less the reference's on the same examples, in points."] * has_change
    yield TextTable("Quality", headers, rows, keys=len(cases.naming), tail=True, notes=notes).without_empty_columns()


def _details(row: SummaryRow) -> list[str]:
    # Against itself, the reference has nothing to be unsure of.
    is_reference = row.accuracy_change_low == row.accuracy_change_high
    change = "" if is_reference else text.Figure(f"{100 * (row.accuracy_change or 0):+z.1f}", row.accuracy_change)
    return [
        text.number(row.example_count),
        percent(row.top1_agreement),
        _ends(row.top1_agreement_low, row.top1_agreement_high, "{:.1f}–{:.1f}"),
        percent(row.accuracy),
        _ends(row.accuracy_low, row.accuracy_high, "{:.1f}–{:.1f}"),
        change,
        change and _ends(row.accuracy_change_low, row.accuracy_change_high, "{:+z.1f} to {:+z.1f}"),
        ", ".join(text.shortened_apart(row.worst_examples or (), _NAME_LENGTH)),
    ]


def cosine(value: float | None) -> text.Figure:
    return text.Figure() if value is None else text.Figure(f"{value:.4f}", value)


def _decibels(value: float | None) -> text.Figure:
    if value is None:
        return text.Figure()
    if math.isinf(value):
        return text.Figure("exact" if value > 0 else "no signal", math.copysign(sys.float_info.max, value))
    return text.Figure(f"{value:.1f} dB", value)


def percent(share: float | None) -> text.Figure:
    """Only a share of 1 reads as 100%."""
    return text.Figure() if share is None else text.Figure(f"{share if share == 1 else min(share, 0.999):.1%}", share)


def _ends(low: float | None, high: float | None, form: str) -> str:
    return "" if low is None or high is None else form.format(100 * low, 100 * high)
