"""Reads the summary's rows as cases, and names each by what sets it apart from the others."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any

from inferlap.report.reading.rows import CaseKey, ResultTables, key_of, summary_rows
from inferlap.report.text import labelled
from inferlap.store.tables import SummaryRow

if TYPE_CHECKING:
    import pyarrow as pa

COLUMNS = dict.fromkeys(each.name for each in fields(SummaryRow)).keys()
_ALWAYS_TOLD = ("backend", "device", "threads")
_MEASURED = ("model.", "backend.", "env.", "cores", "seed", "protocol.loop")


@dataclass(frozen=True)
class StoredCase:
    """One row of the summary, with its axes, settings and tags parsed."""

    row: SummaryRow

    @property
    def key(self) -> CaseKey:
        return key_of(self.row)

    @property
    def baseline_key(self) -> CaseKey:
        return self.row.sweep_id, self.row.host, self.row.baseline_id

    @cached_property
    def axes(self) -> dict[str, Any]:
        """The case's value on each key that its sweep varied."""
        return dict(json.loads(self.row.axes or "{}"))

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The case's settings and tags by dotted name, as on the command line."""
        nested = {**json.loads(self.row.settings or "{}"), "tags": json.loads(self.row.tags or "{}")}
        return dict(_flattened(nested))

    def value(self, name: str) -> Any:
        """Returns the column, axis, setting or `tags.NAME` of that name, or None if the case has none."""
        if name in COLUMNS and getattr(self.row, name) is not None:
            return getattr(self.row, name)
        return self.axes[name] if name in self.axes else self.settings.get(name)

    def text(self, name: str) -> str:
        """Returns `value(name)` as a label. An axis reads as it was asked for: `threads=all` is not `2`."""
        value = self.axes[name] if name in self.axes and name != "model" else self.value(name)
        if value is None:
            return ""
        if name == "started_at":
            return f"{value:%Y-%m-%dT%H:%M:%SZ}"
        if name == "model_sha256":
            return str(value[:8])
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    def name(self, keys: Sequence[str]) -> str:
        """Returns the case's name by those keys, such as `net.onnx threads=2`."""
        return labelled(keys, [self.text(key) for key in keys])


@dataclass(frozen=True)
class CaseListing:
    """All cases of some results, and which of them are shown. A filter narrows `shown`, and leaves the names alone."""

    shown: Sequence[StoredCase]
    by_key: Mapping[CaseKey, StoredCase]
    naming: Sequence[str]
    """The keys that name a case, `model` first."""
    is_judged_anew: bool = False
    """Whether another budget or objective has changed which cases compete, or for what."""

    def cells(self, case: StoredCase) -> list[str]:
        """Returns the case's value for each naming key, to begin its row in a table."""
        return [case.text(name) for name in self.naming]

    def name(self, case: StoredCase) -> str:
        return case.name(self.naming)

    def name_of(self, row: SummaryRow) -> str:
        return self.name(self.by_key[key_of(row)])

    def baseline_name(self, case: StoredCase) -> str:
        baseline = self.by_key.get(case.baseline_key)
        return self.name(baseline) if baseline else f"case {case.row.baseline_id}"


def narrowed(table: "pa.Table", cases: Sequence[StoredCase], **equal: str) -> "pa.Table":
    """Returns the rows with those cases' ids and those values. Arrow drops others far faster than Python reads them."""
    import pyarrow.compute as pc

    wanted = pc.field("case_id").isin([case.row.case_id or "" for case in cases] or [""])
    for column, value in equal.items():
        wanted &= pc.field(column) == value
    return table.filter(wanted)


def read_cases(results: ResultTables) -> CaseListing:
    """Reads every case of the results, and chooses the keys that name them."""
    cases = [StoredCase(row) for row in summary_rows(results)]
    return CaseListing(cases, {case.key: case for case in cases}, naming_keys(cases, _any_keys))


def naming_keys(
    cases: Sequence[StoredCase], spare: Callable[[Sequence[StoredCase]], list[str]], apart_from: Sequence[str] = ()
) -> list[str]:
    """Returns the keys that name the cases: the model, the axes that vary, and each spare key that tells more apart."""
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


def setting_keys(cases: Sequence[StoredCase]) -> list[str]:
    """Returns the settings that can change a figure. The model's content is not one, nor how long it was timed."""
    names = dict.fromkeys(name for case in cases for name in case.settings)
    return ["batch", *(name for name in names if name.startswith(_MEASURED) and name != "model.sha256")]


def _any_keys(cases: Sequence[StoredCase]) -> list[str]:
    names = dict.fromkeys(name for case in cases for name in case.settings)
    tags = [name for name in names if name.startswith("tags.")]
    return [*tags, "runtime_version", "model_sha256", *setting_keys(cases), "started_at", *names, "case_id", "sweep_id"]


def _flattened(nested: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in nested.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value
