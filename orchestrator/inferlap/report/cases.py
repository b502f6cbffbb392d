"""The summary's rows, each named by what sets it apart from the others."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from inferlap.report.grid import labelled
from inferlap.store.tables import CaseRow, Row, Summary

if TYPE_CHECKING:
    import pyarrow as pa

Tables = Mapping[str, "pa.Table"]
Key = tuple[str | None, str | None, str | None]
AnyRow = TypeVar("AnyRow", bound=Row)
AnyCaseRow = TypeVar("AnyCaseRow", bound=CaseRow)

COLUMNS = tuple(each.name for each in fields(Summary))
_ALWAYS_TOLD = ("backend", "device", "threads")


def key_of(row: CaseRow) -> Key:
    """What joins a row of any table to its case."""
    return row.sweep_id, row.host, row.case_id


def rows_of(table: "pa.Table", kind: type[AnyRow]) -> list[AnyRow]:
    return [kind(**row) for row in table.select([each.name for each in fields(kind)]).to_pylist()]


def by_case(table: "pa.Table", kind: type[AnyCaseRow]) -> dict[Key, list[AnyCaseRow]]:
    found: dict[Key, list[AnyCaseRow]] = {}
    for row in rows_of(table, kind):
        found.setdefault(key_of(row), []).append(row)
    return found


@dataclass(frozen=True)
class Case:
    row: Summary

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
        return labelled(self.naming, self.cells(case))


def read_cases(results: Tables) -> Cases:
    cases = [Case(row) for row in rows_of(results["summary"], Summary)]
    return Cases(cases, {case.key: case for case in cases}, naming_keys(cases))


def naming_keys(cases: Sequence[Case], apart_from: Sequence[str] = ()) -> list[str]:
    """The model and the axes that vary; then whatever else it takes to give each case a name of its own."""
    axes = [name for case in cases for name in case.axes]
    told = [name for name in dict.fromkeys([*_ALWAYS_TOLD, *axes, "host"]) if name not in ("model", *apart_from)]
    keys = ["model", *(name for name in told if len({case.text(name) for case in cases}) > 1)]
    names = [tuple(case.text(name) for name in keys) for case in cases]
    distinct = len(set(names))
    for name in _spare_keys(cases) if distinct < len(cases) else ():
        longer = [(*before, case.text(name)) for before, case in zip(names, cases, strict=True)]
        if name not in apart_from and len(set(longer)) > distinct:
            keys, names, distinct = [*keys, name], longer, len(set(longer))
        if distinct == len(cases):
            break
    return keys


def _spare_keys(cases: Sequence[Case]) -> list[str]:
    settings = dict.fromkeys(name for case in cases for name in case.settings)
    tags = [name for name in settings if name.startswith("tags.")]
    others = [name for name in settings if not name.startswith("tags.") and "sha256" not in name]
    return ["batch", *tags, "runtime_version", "model_sha256", *others, "started_at", "case_id", "sweep_id"]


def _flattened(nested: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in nested.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value
