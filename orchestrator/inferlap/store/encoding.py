"""Turns rows into Arrow tables and Parquet, with the columns that their classes declare."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from datetime import datetime
from functools import cache
from typing import Any, get_args

import pyarrow as pa
import pyarrow.parquet as pq

from inferlap.store.tables import FORMAT_VERSION, TABLES, Row

_ARROW_TYPES = {
    str: pa.string(),
    int: pa.int64(),
    float: pa.float64(),
    bool: pa.bool_(),
    datetime: pa.timestamp("us", tz="UTC"),
    list[str]: pa.list_(pa.string()),
    list[int]: pa.list_(pa.int64()),
}


@dataclass(frozen=True)
class Revision:
    """What a later pass adds to a stored row of `summary`."""

    case_id: str
    host: str
    figures: Mapping[str, Any]
    warnings: Mapping[str, str]


@dataclass(frozen=True)
class Commit:
    """All that one cohort produced, ready to be written. It is stored whole or not at all."""

    tables: Mapping[str, bytes]
    """Each table's rows as a Parquet file, by the table's name. A table without rows is left out."""
    logs: Mapping[str, bytes] = field(default_factory=dict)
    """The content of each log, by its path in the results folder."""
    revisions: Sequence[Revision] = ()
    """The node does not have the stored rows, so the driver applies these."""


@cache
def schema(table: str) -> pa.Schema:
    """The Arrow schema of a table, stamped with the format's version."""
    columns = [pa.field(each.name, _ARROW_TYPES[get_args(each.type)[0]]) for each in fields(TABLES[table])]
    return pa.schema(columns, metadata={"inferlap.format_version": str(FORMAT_VERSION)})


def from_columns(table: str, columns: Mapping[str, Any]) -> pa.Table:
    """Makes an Arrow table from the values of its columns. Those that are left out are null."""
    rows = len(next(iter(columns.values())))
    nulls = {each.name: pa.nulls(rows, each.type) for each in schema(table) if each.name not in columns}
    return pa.Table.from_pydict({**nulls, **columns}, schema=schema(table))


def from_rows(table: str, rows: Sequence[Row]) -> pa.Table:
    """Makes an Arrow table from row objects."""
    return from_columns(table, {name: [getattr(row, name) for row in rows] for name in schema(table).names})


def encode(rows: Iterable[Row], logs: Mapping[str, bytes] | None = None, **whole: pa.Table) -> Commit:
    """Packs rows of any tables into a commit. Those that are too many for an object each come as whole tables."""
    by_table: dict[str, list[Row]] = {}
    for row in rows:
        by_table.setdefault(row.table, []).append(row)
    tables = {name: from_rows(name, found) for name, found in by_table.items()} | whole
    return Commit({name: _parquet(table) for name, table in tables.items()}, logs or {})


def _parquet(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd")
    return bytes(sink.getvalue())
