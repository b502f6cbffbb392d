"""The table of text that the terminal, the Markdown and the page all draw."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from rich.cells import cell_len

from inferlap.report.text import Figure, plain, shortened_apart

GAP = 2
"""The spaces between two columns in a terminal."""
_STYLES = {"bad": "red", "doubt": "yellow", "total": "bold"}


@dataclass(frozen=True)
class TextTable:
    """A title, rows of text and notes; any may be missing. All text may be the user's, so what draws it escapes it."""

    title: str = ""
    headers: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    keys: int = 1
    """How many leading columns say which row this is. They are repeated where the table is split."""
    tail: bool = False
    """Whether the last column is free text, which may go on in the next line."""
    elastic: str | None = None
    """The header of a column that only describes its row, and may be shortened when room is short."""
    notes: Sequence[str] = ()
    """Paragraphs below the table."""
    tones: Mapping[int, str] = field(default_factory=dict)
    """The rows that stand out, by their place: `bad`, `doubt` or `total`."""

    @cached_property
    def figure_columns(self) -> range:
        """The places of the columns that hold figures. They are set to the right, and never cut or wrapped."""
        return range(self.keys, len(self.headers) - self.tail)

    @cached_property
    def columns(self) -> list[tuple[str, ...]]:
        """Each column's header and cells."""
        return list(zip(self.headers, *self.rows, strict=True))

    @cached_property
    def widths(self) -> list[int]:
        """The width of each column in a terminal."""
        return [max(map(width_of, cells)) for cells in self.columns]

    @property
    def width(self) -> int:
        """The width that a terminal needs to show each row on one line."""
        return sum(self.widths) + GAP * (len(self.widths) - 1)

    def style_of(self, place: int) -> str:
        """Returns rich's name for the look of that row."""
        return _STYLES.get(self.tones.get(place, ""), "")

    def printable(self) -> "TextTable":
        """Returns the table with the control characters in its headers and cells spelt out."""
        headers, *rows = (list(map(plain, row)) for row in (self.headers, *self.rows))
        return replace(self, headers=headers, rows=rows)

    def with_short(self, header: str, length: int) -> "TextTable":
        """Returns the table with the long names in that column cut where they agree."""
        at = self.headers.index(header)
        names = shortened_apart([row[at] for row in self.rows], length)
        return replace(
            self, rows=[[*row[:at], name, *row[at + 1 :]] for row, name in zip(self.rows, names, strict=True)]
        )

    def without_empty_columns(self) -> "TextTable":
        """Returns the table without the columns in which no row has a value. The keys stay."""
        kept = [at for at in range(len(self.headers)) if at < self.keys or any(row[at] for row in self.rows)]
        headers, *rows = ([row[at] for at in kept] for row in (self.headers, *self.rows))
        return replace(self, headers=headers, rows=rows, tail=self.tail and len(self.headers) - 1 in kept)


def width_of(cell: str) -> int:
    """Returns how many of a terminal's columns the text takes. Some characters, such as Chinese ones, take two."""
    return len(cell) if cell.isascii() or isinstance(cell, Figure) else cell_len(cell)
