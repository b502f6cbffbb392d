"""Fits a table that is too wide into a terminal, with rich's tables.

rich wraps the names and the free text. It would also cut numbers, so it gets only as many figures at once as have room.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from rich.console import Console
from rich.segment import Segment
from rich.table import Column, Table
from rich.text import Text

from inferlap.report.table import GAP, TextTable
from inferlap.report.text import labelled

_SHORTEST = 14
"""Text is neither shortened nor wrapped to fewer characters than this."""
_KEYS_SHARE = 0.55
"""The most of the terminal's width that is kept for the keys."""


def shortened_to(table: TextTable, width: int) -> TextTable:
    """Returns the table with its elastic column shortened by as much as the table is too wide."""
    if not table.elastic or table.elastic not in table.headers or table.width <= width:
        return table
    at = table.headers.index(table.elastic)
    length = max(table.widths[at] - (table.width - width), _SHORTEST)
    return table.with_short(table.elastic, length)


def fitted(table: TextTable, console: Console) -> Iterator[Segment]:
    """Yields the table's rows as one or more rich tables, each with the keys and some of the other columns."""
    keys_room = int(console.width * _KEYS_SHARE)
    if _span(table.widths[: table.keys]) > keys_room and not table.elastic:
        table = _with_one_key(table)
    keys_room = min(keys_room, _span(table.widths[: table.keys]))

    def needed(columns: Sequence[int]) -> int:
        least = (table.widths[at] if at in table.figure_columns else min(table.widths[at], _SHORTEST) for at in columns)
        return _span([keys_room, *least])

    panels: list[list[int]] = [[]]
    for column in range(table.keys, len(table.headers)):
        if panels[-1] and needed([*panels[-1], column]) > console.width:
            panels.append([])
        panels[-1].append(column)
    for place, columns in enumerate(panels):
        if place:
            yield Segment.line()
        options = console.options.update_width(max(console.width, needed(columns)))
        yield from console.render(_rich_table(table, [*range(table.keys), *columns]), options)


def _span(widths: Sequence[int]) -> int:
    return sum(widths) + GAP * (len(widths) - 1)


def _with_one_key(table: TextTable) -> TextTable:
    """Joins the keys into names such as `net.onnx threads=2`, which wrap between their words."""
    keys = table.keys
    rows = [[labelled(table.headers[:keys], row[:keys]), *row[keys:]] for row in table.rows]
    return replace(table, headers=[table.headers[0], *table.headers[keys:]], rows=rows, keys=1)


def _rich_table(table: TextTable, columns: Sequence[int]) -> Table:
    """Every cell goes in as `Text`, in which rich reads no markup."""
    headers = (
        Column(Text(table.headers[at]), justify="right", no_wrap=True)
        if at in table.figure_columns
        else Column(Text(table.headers[at]), overflow="fold")
        for at in columns
    )
    drawn = Table(*headers, box=None, padding=(0, GAP, 0, 0), pad_edge=False)
    for place, row in enumerate(table.rows):
        drawn.add_row(*(Text(row[at]) for at in columns), style=table.style_of(place))
    return drawn
