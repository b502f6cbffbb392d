"""Turns the Arrow tables of a results folder into row objects, and groups them by case."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields, replace
from datetime import UTC
from typing import TYPE_CHECKING, Any, TypeVar

from inferlap.analysis.ratio import is_useful
from inferlap.analysis.verdict import judge
from inferlap.store.tables import CaseRow, SummaryRow
from inferlap.store.tables.base import AnyRow

if TYPE_CHECKING:
    import pyarrow as pa

ResultTables = Mapping[str, "pa.Table"]
CaseKey = tuple[str | None, str | None, str | None]
Item = TypeVar("Item")
Name = TypeVar("Name")
AnyCaseRow = TypeVar("AnyCaseRow", bound=CaseRow)


def key_of(row: CaseRow) -> CaseKey:
    """Returns the sweep, host and case id, which join a row of any table to its case."""
    return row.sweep_id, row.host, row.case_id


def rows_of(table: "pa.Table", kind: type[AnyRow]) -> list[AnyRow]:
    """Returns a table's rows as objects of the class that declares it."""
    names = [each.name for each in fields(kind) if table[each.name].null_count < table.num_rows]
    columns = [_values(table[name]) for name in names]
    return [kind(**dict(zip(names, values, strict=True))) for values in zip(*columns, strict=True)]


def _values(column: "pa.ChunkedArray") -> list[Any]:
    if not getattr(column.type, "tz", None):
        return list(column.to_pylist())
    # For a time with a zone Arrow would import pandas, which takes longer than all the rest of `show`.
    naive = (each for chunk in column.chunks for each in chunk.view("timestamp[us]").to_pylist())
    return [each and each.replace(tzinfo=UTC) for each in naive]


def summary_rows(results: ResultTables) -> list[SummaryRow]:
    """Returns the summary's rows. A uselessly wide interval that version 0.2.0 stored reads as missing."""
    return [_without_useless_interval(row) for row in rows_of(results["summary"], SummaryRow)]


def _without_useless_interval(row: SummaryRow) -> SummaryRow:
    if not row.ratio or row.ratio_high is None or is_useful(row.ratio, row.ratio_low, row.ratio_high):
        return row
    verdict, reason = judge(None, None, 0) if row.verdict else (None, None)
    return replace(row, ratio_low=None, ratio_high=None, verdict=verdict, verdict_reason=reason)


def by_case(table: "pa.Table", kind: type[AnyCaseRow]) -> dict[CaseKey, list[AnyCaseRow]]:
    """Returns a table's rows, grouped by their case's key."""
    return grouped(rows_of(table, kind), key_of)


def grouped(items: Iterable[Item], key: Callable[[Item], Name]) -> dict[Name, list[Item]]:
    """Groups the items by a key, in the order in which each key first appears."""
    groups: dict[Name, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups
