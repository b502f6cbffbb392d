"""The summary's rows, each named by what sets it apart from the others."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import UTC
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from inferlap.report.grid import labelled
from inferlap.store.tables import CaseRow, Row, SummaryRow

if TYPE_CHECKING:
    import pyarrow as pa

Tables = Mapping[str, "pa.Table"]
Key = tuple[str | None, str | None, str | None]
Item = TypeVar("Item")
Name = TypeVar("Name")
AnyRow = TypeVar("AnyRow", bound=Row)
AnyCaseRow = TypeVar("AnyCaseRow", bound=CaseRow)

COLUMNS = dict.fromkeys(each.name for each in fields(SummaryRow)).keys()
_ALWAYS_TOLD = ("backend", "device", "threads")
_MEASURED = ("model.", "backend.", "env.", "cores", "seed", "protocol.loop")


def key_of(row: CaseRow) -> Key:
    """What joins a row of any table to its case."""
    return row.sweep_id, row.host, row.case_id


def rows_of(table: "pa.Table", kind: type[AnyRow]) -> list[AnyRow]:
    names = [each.name for each in fields(kind) if table[each.name].null_count < table.num_rows]
    columns = [_values(table[name]) for name in names]
    return [kind(**dict(zip(names, values, strict=True))) for values in zip(*columns, strict=True)]


def _values(column: "pa.ChunkedArray") -> list[Any]:
    if not getattr(column.type, "tz", None):
        return list(column.to_pylist())
    # For a time with a zone Arrow would import pandas, which takes longer than all the rest of `show`.
    naive = (each for chunk in column.chunks for each in chunk.view("timestamp[us]").to_pylist())
    return [each and each.replace(tzinfo=UTC) for each in naive]


def by_case(table: "pa.Table", kind: type[AnyCaseRow]) -> dict[Key, list[AnyCaseRow]]:
    return grouped(rows_of(table, kind), key_of)


def grouped(items: Iterable[Item], key: Callable[[Item], Name]) -> dict[Name, list[Item]]:
    """In the order in which each key first appears."""
    groups: dict[Name, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


@dataclass(frozen=True)
class Case:
    row: SummaryRow

    @property
    def key(self) -> Key:
        return key_of(self.row)

    @property
    def baseline_key(self) -> Key:
        return self.row.sweep_id, self.row.host, self.row.baseline_id

    @cached_property
    def axes(self) -> dict[str, Any]:
        return dict(json.loads(self.row.axes or "{}"))

    @cached_property
    def settings(self) -> dict[str, Any]:
        """Settings and tags by dotted name, as on the command line."""
        nested = {**json.loads(self.row.settings or "{}"), "tags": json.loads(self.row.tags or "{}")}
        return dict(_flattened(nested))

    def value(self, name: str) -> Any:
        """A column, an axis, a setting or `tags.NAME`; None if the case has none of that name."""
        if name in COLUMNS and getattr(self.row, name) is not None:
            return getattr(self.row, name)
        return self.axes[name] if name in self.axes else self.settings.get(name)

    def text(self, name: str) -> str:
        """That value as a label. An axis reads as it was asked for: `threads=all` is not the same case as `2`."""
        value = self.axes[name] if name in self.axes and name != "model" else self.value(name)
        if value is None:
            return ""
        if name == "started_at":
            return f"{value:%Y-%m-%dT%H:%M:%SZ}"
        if name == "model_sha256":
            return str(value[:8])
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    def name(self, keys: Sequence[str]) -> str:
        return labelled(keys, [self.text(key) for key in keys])


@dataclass(frozen=True)
class Cases:
    """The cases to show. A filter narrows `shown` and leaves the names as they were."""

    shown: Sequence[Case]
    by_key: Mapping[Key, Case]
    naming: Sequence[str]
    """The keys that name a case, `model` first."""

    def cells(self, case: Case) -> list[str]:
        return [case.text(name) for name in self.naming]

    def name(self, case: Case) -> str:
        return case.name(self.naming)

    def baseline_name(self, case: Case) -> str:
        baseline = self.by_key.get(case.baseline_key)
        return self.name(baseline) if baseline else f"case {case.row.baseline_id}"


def narrowed(table: "pa.Table", cases: Sequence[Case], **equal: str) -> "pa.Table":
    """The rows with those cases' ids and those values. Arrow drops the others far faster than Python reads them."""
    import pyarrow.compute as pc

    wanted = pc.field("case_id").isin([case.row.case_id or "" for case in cases] or [""])
    for column, value in equal.items():
        wanted &= pc.field(column) == value
    return table.filter(wanted)


def read_cases(results: Tables) -> Cases:
    cases = [Case(row) for row in rows_of(results["summary"], SummaryRow)]
    return Cases(cases, {case.key: case for case in cases}, naming_keys(cases, _any_keys))


def naming_keys(
    cases: Sequence[Case], spare: Callable[[Sequence[Case]], list[str]], apart_from: Sequence[str] = ()
) -> list[str]:
    """The model and the axes that vary; then each of the spare keys that helps to give a case a name of its own."""
    axes = [name for case in cases for name in case.axes]
    told = [name for name in dict.fromkeys([*_ALWAYS_TOLD, *axes, "host"]) if name not in ("model", *apart_from)]
    keys = ["model", *(name for name in told if len({case.text(name) for case in cases}) > 1)]
    names = [tuple(case.text(name) for name in keys) for case in cases]
    distinct = len(set(names))
    for name in spare(cases) if distinct < len(cases) else ():
        longer = [(*before, case.text(name)) for before, case in zip(names, cases, strict=True)]
        if name not in apart_from and len(set(longer)) > distinct:
            keys, names, distinct = [*keys, name], longer, len(set(longer))
        if distinct == len(cases):
            break
    return keys


def setting_keys(cases: Sequence[Case]) -> list[str]:
    """The settings that can change a figure. The model's content is not among them, nor how long it was timed."""
    names = dict.fromkeys(name for case in cases for name in case.settings)
    return ["batch", *(name for name in names if name.startswith(_MEASURED) and name != "model.sha256")]


def _any_keys(cases: Sequence[Case]) -> list[str]:
    names = dict.fromkeys(name for case in cases for name in case.settings)
    tags = [name for name in names if name.startswith("tags.")]
    return [*tags, "runtime_version", "model_sha256", *setting_keys(cases), "started_at", *names, "case_id", "sweep_id"]


def _flattened(nested: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in nested.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value
