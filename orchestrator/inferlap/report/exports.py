"""Rows as JSON and CSV, and tables as Markdown."""

import csv
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, TextIO

from inferlap.report.grid import Grid
from inferlap.report.text import plain, plain_lines

_FORMULA_STARTS = ("=", "+", "-", "@")
# An underscore inside a word is no emphasis, and most models' names have one.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|^[-+#=]|:(?=//)|(?<=^\d)[.)](?= )")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def write_json(rows: Iterable[Mapping[str, Any]], out: TextIO) -> None:
    """A list with a row on each line. A number that JSON cannot hold is null."""
    lines = (json.dumps({name: _portable(value) for name, value in row.items()}) for row in rows)
    out.write("[" + ",\n ".join(lines) + "]\n")


def write_csv(columns: Sequence[str], rows: Iterable[Mapping[str, Any]], out: TextIO) -> None:
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(map(_spreadsheet_cell, columns))
    writer.writerows([_spreadsheet_cell(_portable(row[name])) for name in columns] for row in rows)


def write_markdown(grids: Iterable[Grid], out: TextIO) -> None:
    out.write("\n\n".join(block for grid in grids for block in _blocks(grid)) + "\n")


def markdown_text(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", plain(text)).translate(_ENTITIES)


def _portable(value: Any) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value.isoformat() if isinstance(value, datetime) else value


def _spreadsheet_cell(value: Any) -> Any:
    if isinstance(value, list):
        value = json.dumps(value, ensure_ascii=False)
    if not isinstance(value, str):
        return value
    text = plain_lines(value)
    # A spreadsheet reads a leading apostrophe as "what follows is text".
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def _blocks(grid: Grid) -> Iterator[str]:
    if grid.title:
        yield f"**{markdown_text(grid.title)}**"
    if grid.rows:
        last = len(grid.headers) - grid.tail
        rule = ["--:" if grid.keys <= place < last else ":--" for place in range(len(grid.headers))]
        header, *rows = ([markdown_text(cell) for cell in row] for row in (grid.headers, *grid.rows))
        yield "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))
    for note in grid.notes:
        yield "  \n".join(markdown_text(line.strip()) for line in note.splitlines())
