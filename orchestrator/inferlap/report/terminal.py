"""Prints `TextTable` values in a terminal or a pipe.

A table that has room gets one line for each row. One that is too wide for the terminal goes to `fitting`.
"""

import os
import sys
import textwrap
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from inferlap.report.table import GAP, TextTable, width_of
from inferlap.report.text import plain_lines

if TYPE_CHECKING:
    from rich.console import Console

_StyledLine = tuple[str, str]

_UNLIMITED = 100_000
_MOST_FITTED = 300
"""rich takes milliseconds to fit a row. A table with more rows keeps its long lines, and the terminal wraps them."""


def plain_console(stderr: bool = False) -> "Console":
    """Returns a rich console that reads no markup in text."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def print_tables(tables: Iterable[TextTable], stderr: bool = False) -> None:
    """Prints each table with its title and notes, and a blank line between two. Control characters are spelt out.

    Into a pipe nothing is wrapped, unless COLUMNS says otherwise, and rich's console is not even imported.
    """
    out = sys.stderr if stderr else sys.stdout
    console = plain_console(stderr) if out.isatty() or "COLUMNS" in os.environ else None
    for place, table in enumerate(each.printable() for each in tables):
        if place:
            out.write("\n")
        if console:
            _print_within_width(table, console)
        else:
            out.writelines(f"{line}\n" for line, _ in _lines(table, _UNLIMITED))


def _print_within_width(table: TextTable, console: "Console") -> None:
    from rich.segment import Segment, Segments

    from inferlap.report.fitting import fitted, shortened_to

    def segments(lines: Iterable[_StyledLine]) -> Iterator[Segment]:
        for line, style in lines:
            yield from (Segment(line, console.get_style(style) if style else None), Segment.line())

    width = console.width
    table = shortened_to(table, width)
    if table.width > width and 0 < len(table.rows) <= _MOST_FITTED:
        parts = [*segments(_title(table, width)), *fitted(table, console), *segments(_notes(table, width))]
    else:
        parts = list(segments(_lines(table, width)))
    console.print(Segments(parts), crop=False)


def _lines(table: TextTable, width: int) -> Iterator[_StyledLine]:
    yield from _title(table, width)
    if table.rows:
        columns = [
            [cell.rjust(room + len(cell) - width_of(cell)) for cell in cells]
            if place in table.figure_columns
            else [cell.ljust(room + len(cell) - width_of(cell)) for cell in cells]
            for place, (cells, room) in enumerate(zip(table.columns, table.widths, strict=True))
        ]
        header, *rows = ((" " * GAP).join(cells).rstrip() for cells in zip(*columns, strict=True))
        yield header, "bold"
        yield from ((row, table.style_of(place)) for place, row in enumerate(rows))
    yield from _notes(table, width)


def _title(table: TextTable, width: int) -> Iterator[_StyledLine]:
    return ((line, "bold") for line in _wrapped(table.title, width))


def _notes(table: TextTable, width: int) -> Iterator[_StyledLine]:
    return ((line, "") for note in table.notes for line in _wrapped(note, width))


def _wrapped(paragraph: str, width: int) -> Iterator[str]:
    for place, line in enumerate(plain_lines(paragraph).splitlines()):
        indent = "    " if place else ""
        if len(indent + line) <= width:
            yield indent + line
        else:
            # A word that is too long stays whole: it may be a path to copy.
            yield from textwrap.wrap(
                indent + line, width, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False
            )
