"""What `run` and `show` print."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from rich.console import Console, RenderableType

from inferlap.report.budget import budget_lines
from inferlap.report.cases import Cases, read_cases
from inferlap.report.grid import Grid, terminal
from inferlap.report.summary import legend, summary_grid
from inferlap.report.totals import totals_grid, whole_counts

if TYPE_CHECKING:
    from inferlap.store.reading import Results

_CASES_BY_OPERATOR = 8


def print_summary(results: "Results", console: Console | None = None) -> None:
    """The table, its notes, what fits the budget, and where the results are."""
    print_all(summary_grids(results, read_cases(results)), console)


def print_counters(results: "Results", console: Console | None = None) -> None:
    """By operator for a few cases. For more, those tables would push the summary out of sight."""
    if not results["counters"].num_rows:
        return
    from inferlap.report.counters import counter_tables

    cases = read_cases(results)
    whole = whole_counts(results, cases)
    console = console or terminal()
    console.line()
    if len(whole) <= _CASES_BY_OPERATOR:
        print_all(counter_tables(results, cases), console)
    else:
        print_all([totals_grid(cases, whole), Grid(notes=["`inferlap show --ops` has them by operator."])], console)


def summary_grids(results: "Results", cases: Cases) -> list[Grid]:
    closing = [legend(cases), *(f"Results: {folder}" for folder in results.folders)]
    if any(case.row.status in ("failed", "timeout") for case in cases.shown):
        logs = (folder / "logs" for folder in results.folders)
        closing += [f"The failed trials' output: {folder}" for folder in logs if folder.is_dir()]
    paragraphs = (budget_lines(cases), list(filter(None, closing)))
    return [summary_grid(cases), *(Grid(notes=notes) for notes in paragraphs if notes)]


def print_all(parts: Iterable[RenderableType], console: Console | None = None) -> None:
    console = console or terminal()
    for place, part in enumerate(parts):
        if place:
            console.line()
        console.print(part, crop=False)
