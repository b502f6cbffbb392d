"""Writes tables as Markdown, for `--markdown`."""

import re
from collections.abc import Iterable, Iterator
from typing import TextIO

from inferlap.report.table import TextTable
from inferlap.report.text import plain

# An underscore inside a word is no emphasis, and most models' names have one.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|^[-+#=]|:(?=//)|(?<=^\d)[.)](?= )")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def write_markdown(tables: Iterable[TextTable], out: TextIO) -> None:
    """Writes each table with its title and notes. Users' text is escaped, so that it stays text."""
    out.write("\n\n".join(block for table in tables for block in _blocks(table)) + "\n")


def _escaped(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", plain(text)).translate(_ENTITIES)


def _blocks(table: TextTable) -> Iterator[str]:
    if table.title:
        yield f"**{_escaped(table.title)}**"
    if table.rows:
        rule = ["--:" if place in table.figure_columns else ":--" for place in range(len(table.headers))]
        header, *rows = ([_escaped(cell) for cell in row] for row in (table.headers, *table.rows))
        yield "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))
    for note in table.notes:
        yield "  \n".join(_escaped(line.strip()) for line in note.splitlines())
