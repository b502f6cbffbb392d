"""Writes rows as JSON or CSV, for `--json` and `--csv`."""

import csv
import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TextIO

from inferlap.report.reading.cases import CaseListing
from inferlap.report.reading.profiles import read_profiles
from inferlap.report.reading.rows import ResultTables
from inferlap.report.text import plain_lines

_FORMULA_STARTS = ("=", "+", "-", "@")


@dataclass(frozen=True)
class ExportRows:
    """The rows to export, and their columns in order."""

    columns: Sequence[str]
    rows: Iterator[dict[str, Any]]


def case_rows(results: ResultTables, cases: CaseListing) -> ExportRows:
    """Returns the summary rows of the shown cases."""
    return ExportRows(results["summary"].column_names, (vars(case.row) for case in cases.shown))


def operator_rows(results: ResultTables, cases: CaseListing) -> ExportRows:
    """Returns the operator rows of the shown cases. Each begins with the keys that name its case."""
    rows = (
        {name: profile.case.value(name) for name in cases.naming} | vars(op)
        for profile in read_profiles(results, cases.shown)
        for op in profile.ops
    )
    return ExportRows(list(dict.fromkeys([*cases.naming, *results["ops"].column_names])), rows)


def write_json(rows: Iterable[Mapping[str, Any]], out: TextIO) -> None:
    """Writes the rows as one JSON list. A number that JSON cannot hold becomes null."""
    print(json.dumps(list(map(portable_row, rows))), file=out)


def portable_row(row: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the row with only values that JSON can hold."""
    return {name: _portable(value) for name, value in row.items()}


def write_csv(columns: Sequence[str], rows: Iterable[Mapping[str, Any]], out: TextIO) -> None:
    """Writes the rows as CSV, in which no text can run as a spreadsheet's formula."""
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(map(_spreadsheet_cell, columns))
    writer.writerows([_spreadsheet_cell(_portable(row[name])) for name in columns] for row in rows)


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
