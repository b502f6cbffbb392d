"""A table of text that fits a terminal without cutting anything. The Markdown and the page draw the same values.

rich's own table cuts numbers when it is short of room, and takes seconds for thousands of rows.
"""

import os
import sys
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions
from rich.segment import Segment
from rich.style import Style

from inferlap.report.text import Figure, plain, plain_lines, shortened

_GAP = "  "
_SHORTEST = 14
_UNLIMITED = 100_000
_BOLD = Style(bold=True)
_TONES = {"bad": Style(color="red"), "doubt": Style(color="yellow"), "total": _BOLD}


def terminal(stderr: bool = False) -> Console:
    """A console that reads no markup in text. Into a pipe it wraps nothing, unless COLUMNS says otherwise."""
    fits = (sys.stderr if stderr else sys.stdout).isatty() or "COLUMNS" in os.environ
    width = None if fits else _UNLIMITED
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True, width=width)


@dataclass(frozen=True)
class Grid:
    """Print it with a rich console. All text may be the user's: it is made safe here."""

    title: str = ""
    headers: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    keys: int = 1
    """How many leading columns say which row this is. When room is short they move to a line above the figures."""
    tail: bool = False
    """Whether the last column is free text, which may go on in the next line."""
    elastic: str | None = None
    """The header of a column that only describes its row, and may be shortened when room is short."""
    notes: Sequence[str] = ()
    """Paragraphs below the table."""
    tones: Mapping[int, str] = field(default_factory=dict)
    """By row: `bad`, `doubt` or `total`."""

    def without_empty_columns(self) -> "Grid":
        kept = [at for at in range(len(self.headers)) if at < self.keys or any(row[at] for row in self.rows)]
        headers, *rows = ([row[at] for at in kept] for row in (self.headers, *self.rows))
        return replace(self, headers=headers, rows=rows, tail=self.tail and len(self.headers) - 1 in kept)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Segment]:
        for text, style in self._lines(options.max_width):
            yield Segment(text, style)
            yield Segment.line()

    def _lines(self, width: int) -> Iterator[tuple[str, Style | None]]:
        for line in _wrapped(self.title, width):
            yield line, _BOLD
        if self.rows:
            yield from _Layout(self, width).lines()
        for note in self.notes:
            for line in _wrapped(note, width):
                yield line, None


def print_all(grids: Iterable[Grid], console: Console | None = None) -> None:
    console = console or terminal()
    for place, grid in enumerate(grids):
        if place:
            console.line()
        console.print(grid, crop=False)


class _Layout:
    def __init__(self, grid: Grid, width: int) -> None:
        self.grid, self.width = grid, width
        self.headers, *self.rows = ([plain(cell) for cell in row] for row in (grid.headers, *grid.rows))
        self.widths = [max(map(_width, column)) for column in zip(self.headers, *self.rows, strict=True)]
        if grid.elastic in self.headers:
            self._shrink(self.headers.index(grid.elastic))
        self.tail = len(self.headers) - 1 if grid.tail else None
        if grid.tail:
            self.widths[-1] = cell_len(self.headers[-1])

    def _shrink(self, column: int) -> None:
        excess = sum(self.widths) + len(_GAP) * (len(self.widths) - 1) - self.width
        for row in self.rows:
            row[column] = shortened(row[column], max(self.widths[column] - excess, _SHORTEST))
        self.widths[column] = max(cell_len(row[column]) for row in (self.headers, *self.rows))

    def lines(self) -> Iterator[tuple[str, Style | None]]:
        lifted, panels = self._arrange()
        for place, columns in enumerate(panels):
            if place:
                yield "", None
            yield from self._panel(lifted, columns)

    def _arrange(self) -> tuple[int, list[list[int]]]:
        """How many keys move above their rows, and the columns of each table that the rest is split into."""
        count, keys = len(self.headers), self.grid.keys
        # Rows that each have a name of their own would each take two lines.
        for lifted in range(1 if self.grid.elastic else keys + 1):
            if self._fits(range(lifted, count), lifted):
                return lifted, [list(range(lifted, count))]
        lifted = next((each for each in range(keys) if sum(self.widths[each:keys]) <= self.width * 0.6), keys)
        panels: list[list[int]] = []
        for column in range(keys, count):
            if not panels or not self._fits([*panels[-1], column], lifted):
                panels.append(list(range(lifted, keys)))
            panels[-1].append(column)
        return lifted, panels

    def _fits(self, columns: Sequence[int], lifted: int) -> bool:
        needed = sum(self.widths[each] + len(_GAP) for each in columns)
        return needed - (0 if lifted else len(_GAP)) <= self.width

    def _panel(self, lifted: int, columns: Sequence[int]) -> Iterator[tuple[str, Style | None]]:
        indent = _GAP if lifted else ""
        yield self._cells(self.headers, columns, indent), _BOLD
        tail_room = self.width - len(indent) - sum(self.widths[each] + len(_GAP) for each in columns[:-1])
        above: list[str] = []
        for place, row in enumerate(self.rows):
            heading = (
                _wrapped(labelled(self.headers[:lifted], row[:lifted]), self.width) if row[:lifted] != above else ()
            )
            above = row[:lifted]
            if columns[-1] == self.tail and _width(row[-1]) > tail_room:
                lines = self._with_tail([*heading, self._cells(row, columns[:-1], indent)], row[-1], lifted)
            else:
                lines = [*heading, self._cells(row, columns, indent)]
            style = _TONES.get(self.grid.tones.get(place, ""))
            yield from ((line, style) for line in lines)

    def _with_tail(self, lines: list[str], tail: str, lifted: int) -> list[str]:
        """Text that is too long for its column goes at the right end of a line of its row, or else below."""
        own = range(0 if lifted == self.grid.keys else len(lines) - 1, len(lines))
        for at in reversed(own):
            if (room := self.width - cell_len(lines[at] + tail)) >= len(_GAP):
                return [*lines[:at], lines[at] + " " * room + tail, *lines[at + 1 :]]
        return [*lines, *(f"{'↳ ' + part:>{self.width}}" for part in _wrapped(tail, self.width - len(_GAP)))]

    def _cells(self, row: Sequence[str], columns: Sequence[int], indent: str) -> str:
        return (indent + _GAP.join([self._padded(row[each], each) for each in columns])).rstrip()

    def _padded(self, cell: str, column: int) -> str:
        room = " " * (self.widths[column] - _width(cell))
        return cell + room if column < self.grid.keys or column == self.tail else room + cell


def _width(cell: str) -> int:
    return len(cell) if cell.isascii() or isinstance(cell, Figure) else cell_len(cell)


def labelled(keys: Sequence[str], values: Sequence[str]) -> str:
    """Such as `net.onnx threads=2`: the first value speaks for itself."""
    rest = (f"{key}={value}" for key, value in zip(keys[1:], values[1:], strict=True) if value)
    return " ".join([values[0], *rest]).strip()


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
