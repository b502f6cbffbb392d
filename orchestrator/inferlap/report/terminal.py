"""What `run` and `show` print."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from rich.console import Console, RenderableType

from inferlap.report.budget import budget_lines
from inferlap.report.cases import Cases, read_cases
from inferlap.report.grid import Grid, terminal
from inferlap.report.summary import legend, summary_grid

if TYPE_CHECKING:
    from inferlap.store.reading import Results


def print_summary(results: "Results", console: Console | None = None) -> None:
    """The table, its notes, what fits the budget, and where the results are."""
    print_all(summary_grids(results, read_cases(results)), console)


def print_counters(results: "Results", console: Console | None = None) -> None:
    if results["counters"].num_rows:
        from inferlap.report.counters import counter_tables

        console = console or terminal()
        console.line()
        print_all(counter_tables(results), console)


def summary_grids(results: "Results", cases: Cases) -> list[Grid]:
    meanings = legend(cases)
    closing = [*([meanings] if meanings else []), *(f"Results: {each}" for each in results.folders)]
    fitting = budget_lines(cases)
    return [summary_grid(cases), *([Grid(notes=fitting)] if fitting else []), Grid(notes=closing)]


def print_all(parts: Iterable[RenderableType], console: Console | None = None) -> None:
    console = console or terminal()
    for place, part in enumerate(parts):
        if place:
            console.line()
        console.print(part, crop=False)
