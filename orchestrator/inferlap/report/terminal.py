"""What `run` and `show` print."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from inferlap.report.budget import budget_lines
from inferlap.report.cases import Cases, read_cases
from inferlap.report.grid import Grid, print_all
from inferlap.report.operators import operator_grids
from inferlap.report.profiles import read_profiles
from inferlap.report.summary import legend, summary_grid
from inferlap.report.totals import totals_grid, whole_counts

if TYPE_CHECKING:
    from inferlap.store.reading import Results

_CASES_BY_OPERATOR = 8


def print_summary(results: "Results") -> None:
    """The table, its notes, what fits the budget, and where the results are."""
    print_all(_summary_grids(results, read_cases(results)))


def print_counters(results: "Results") -> None:
    """By operator for a few cases. For more, those tables would push the summary out of sight."""
    cases = read_cases(results)
    if not (whole := whole_counts(results, cases)):
        return
    print()
    if len(whole) <= _CASES_BY_OPERATOR:
        print_all(_counter_tables(results, cases))
    else:
        print_all([totals_grid(cases, whole), Grid(notes=["`inferlap show --ops` has them by operator."])])


def case_grids(results: "Results", cases: Cases) -> Iterator[Grid]:
    """The tables of `show`."""
    yield from _summary_grids(results, cases)
    if whole := whole_counts(results, cases):
        yield totals_grid(cases, whole)


def ops_grids(results: "Results", cases: Cases, top: int | None) -> Iterator[Grid]:
    """The tables of `show --ops`."""
    yield from _summary_grids(results, cases)
    for profile in read_profiles(results, cases.shown):
        yield Grid(title=f"== {cases.name(profile.case)} ==")
        yield from operator_grids(profile, top)
    yield from _counter_tables(results, cases)


def _counter_tables(results: "Results", cases: Cases) -> Iterator[Grid]:
    from inferlap.report.counters import counter_tables  # It loads the providers, which most runs do without.

    return counter_tables(results, cases)


def _summary_grids(results: "Results", cases: Cases) -> list[Grid]:
    closing = [legend(cases), *(f"Results: {folder}" for folder in results.folders)]
    if any(case.row.status in ("failed", "timeout") for case in cases.shown):
        logs = (folder / "logs" for folder in results.folders)
        closing += [f"The failed trials' output: {folder}" for folder in logs if folder.is_dir()]
    paragraphs = (budget_lines(cases), list(filter(None, closing)))
    return [summary_grid(cases), *(Grid(notes=notes) for notes in paragraphs if notes)]
