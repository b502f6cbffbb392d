"""Which pass of which case a row belongs to, and so what a folder holds already."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from inferlap.job import BASELINE, COUNTERS, OPS, QUALITY, TIMING

SUMMARY_ONLY = "summary"
"""Stands for a pass in a `Key` that drops a summary row, and keeps the samples that it came from."""

INDEXED = ("summary", "trials", "ops", "counters")
"""The tables whose rows show that a pass is stored."""

COLUMNS = ("cohort_id", "case_id", "host", "kind", "counter_set", "status")

_KIND_OF_TABLE = {
    "summary": TIMING,
    "turns": TIMING,
    "samples": TIMING,
    "ops": OPS,
    "kernels": OPS,
    "counters": COUNTERS,
    "examples": QUALITY,
}

Key = tuple[str | None, str, str]
"""A cohort id, a case id and a pass: all the rows of one attempt."""


class Attempt(NamedTuple):
    """One pass of one case on one host."""

    cohort_id: str | None
    case_id: str
    pass_name: str
    host: str | None
    ok: bool

    @property
    def key(self) -> Key:
        return self.cohort_id, self.case_id, slot(self.pass_name)


def slot(pass_name: str) -> str:
    """What a case has only one attempt of. Counter sets stand side by side, but new scores replace the old ones."""
    return QUALITY if pass_name.startswith(f"{QUALITY}:") else pass_name


def _pass_name(table: str, row: dict[str, Any]) -> str:
    kind: str = _KIND_OF_TABLE.get(table) or row["kind"] or TIMING
    return f"{kind}:{variant}" if (variant := row.get("counter_set")) else kind


def _identities(rows: pa.Table) -> list[dict[str, Any]]:
    identities: list[dict[str, Any]] = rows.select([name for name in COLUMNS if name in rows.schema.names]).to_pylist()
    return identities


def attempts_in(read: Callable[[str, Sequence[str]], Iterator[pa.Table]]) -> list[Attempt]:
    """From a function that gives some columns of a table. An attempt is ok if all its trials are."""
    found: dict[tuple[Key, str | None], Attempt] = {}
    for table in INDEXED:
        for row in (row for rows in read(table, COLUMNS) for row in _identities(rows)):
            name = _pass_name(table, row)
            if table == "trials" and name in (TIMING, BASELINE):
                continue
            attempt = Attempt(row["cohort_id"], row["case_id"], name, row["host"], row.get("status", "ok") == "ok")
            if not attempt.ok or (attempt.key, attempt.host) not in found:
                found[attempt.key, attempt.host] = attempt
    return list(found.values())


def without(table: str, rows: pa.Table, replaced: Collection[Key]) -> pa.Table:
    """Those rows that belong to none of the replaced attempts."""
    cohorts = {cohort_id for cohort_id, _, _ in replaced}
    if not cohorts or table == "hosts" or cohorts.isdisjoint(rows["cohort_id"].unique().to_pylist()):
        return rows
    also = [SUMMARY_ONLY] if table == "summary" else []
    kept = [
        not any((row["cohort_id"], row["case_id"], name) in replaced for name in (slot(_pass_name(table, row)), *also))
        for row in _identities(rows)
    ]
    return rows.filter(kept)
