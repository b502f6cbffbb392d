"""The rows that `show --json` and `--csv` print."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from inferlap.report.cases import Cases, Tables
from inferlap.report.profiles import read_profiles


@dataclass(frozen=True)
class Records:
    columns: Sequence[str]
    rows: Iterator[dict[str, Any]]


def case_records(results: Tables, cases: Cases) -> Records:
    return Records(results["summary"].column_names, (vars(case.row) for case in cases.shown))


def operator_records(results: Tables, cases: Cases) -> Records:
    """Each row begins with the keys that name its case."""
    rows = (
        {name: profile.case.value(name) for name in cases.naming} | vars(op)
        for profile in read_profiles(results, cases.shown)
        for op in profile.ops
    )
    return Records(list(dict.fromkeys([*cases.naming, *results["ops"].column_names])), rows)
