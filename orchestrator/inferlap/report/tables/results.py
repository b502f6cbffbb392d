"""Chooses the tables that `run`, `show` and `import` print."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from inferlap.report.reading.cases import CaseListing
from inferlap.report.reading.counts import whole_counts
from inferlap.report.reading.profiles import read_profiles
from inferlap.report.table import TextTable
from inferlap.report.tables.choice import choice_notes, choice_table, is_asked_for, open_choices
from inferlap.report.tables.load import load_tables
from inferlap.report.tables.operators import operator_tables
from inferlap.report.tables.phases import phase_tables
from inferlap.report.tables.quality import quality_tables
from inferlap.report.tables.summary import legend, summary_table

if TYPE_CHECKING:
    from inferlap.store.reading import Results

_MOST_FOLDERS = 5


def run_tables(results: "Results", cases: CaseListing) -> Iterator[TextTable]:
    """Yields the tables that `run` ends with. Counts by operator would push the summary out of sight."""
    yield from summary_tables(results, cases, always_chooses=False)
    yield from _totals(results, cases)


def case_tables(results: "Results", cases: CaseListing) -> Iterator[TextTable]:
    """Yields the tables of `show`."""
    yield from summary_tables(results, cases)
    yield from _totals(results, cases)


def _totals(results: "Results", cases: CaseListing) -> Iterator[TextTable]:
    if whole := whole_counts(results, cases):
        from inferlap.report.tables.counters import totals_table  # It loads the providers, which most runs do without.

        table = totals_table(results, cases, whole)
        yield replace(table, notes=[*table.notes, "`inferlap show --ops` has the counts by operator."])


def ops_tables(results: "Results", cases: CaseListing, top: int | None) -> Iterator[TextTable]:
    """Yields the tables of `show --ops`."""
    yield from summary_tables(results, cases)
    for profile in read_profiles(results, cases.shown):
        yield TextTable(title=f"== {cases.name(profile.case)} ==")
        yield from operator_tables(profile, top)

    from inferlap.report.tables.counters import counter_tables

    yield from counter_tables(results, cases)


def summary_tables(results: "Results", cases: CaseListing, always_chooses: bool = True) -> list[TextTable]:
    """Returns the summary, the choice for each workload, the legend, and where the results are."""
    closing = [legend(cases), *_listed("Results", results.folders)]
    if any(case.row.status in ("failed", "timeout") for case in cases.shown):
        closing += _listed("The failed trials' output", results.log_folders())
    found, is_few = open_choices(cases), len(results.folders) <= _MOST_FOLDERS
    if any(map(is_asked_for, found)):
        chosen = [choice_table(cases, found)]
    else:
        chosen = [choice_notes(cases, found)] if found and always_chooses and is_few else []
    tables = [summary_table(cases), *quality_tables(cases), *phase_tables(results, cases), *load_tables(cases)]
    return [*tables, *chosen, TextTable(notes=list(filter(None, closing)))]


def _listed(what: str, folders: Sequence[object]) -> list[str]:
    if len(folders) > _MOST_FOLDERS:
        return [f"{what}: {len(folders):,} folders, from {folders[0]} to {folders[-1]}"]
    return [f"{what}: {folder}" for folder in folders]
