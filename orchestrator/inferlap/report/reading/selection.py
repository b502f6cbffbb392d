"""Chooses, orders and judges cases, for `--where`, `--sort`, and a budget or objective given afterwards."""

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import Any

from inferlap.analysis.choosing.budget import held_to
from inferlap.errors import ConfigError, nearest
from inferlap.job import LATENCY
from inferlap.report.reading.cases import COLUMNS, CaseListing, StoredCase
from inferlap.report.reading.rows import CaseKey
from inferlap.store.tables import SummaryRow

_ORDERS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}
_CONDITION = re.compile(r"\s*([^\s<>=!]+)\s*(<=|>=|!=|<|>|=)\s*(.*)", re.DOTALL)


def filtered(cases: CaseListing, conditions: Sequence[str]) -> CaseListing:
    """Returns the listing with only the cases that meet every condition, such as `threads=2` or `p99_us<500`."""
    tests = [_test(cases, condition) for condition in conditions]
    return replace(cases, shown=[case for case in cases.shown if all(test(case) for test in tests)])


def judged(cases: CaseListing, budget: Mapping[str, float] | None, objective: str | None) -> CaseListing:
    """Returns the listing as if its sweeps had had this budget and this objective. None keeps their own."""

    def revised(row: SummaryRow) -> SummaryRow:
        row = row if budget is None else held_to(row, budget)
        return replace(row, objective=objective or row.objective)

    def terms(listed: Mapping[CaseKey, StoredCase]) -> list[tuple[bool, str]]:
        return [(case.row.within_budget is False, case.row.objective or LATENCY) for case in listed.values()]

    by_key = {key: StoredCase(revised(case.row)) for key, case in cases.by_key.items()}
    shown = [by_key[case.key] for case in cases.shown]
    return replace(cases, shown=shown, by_key=by_key, is_judged_anew=terms(by_key) != terms(cases.by_key))


def ordered(cases: CaseListing, names: Sequence[str], reverse: bool = False) -> CaseListing:
    """Returns the listing sorted by those keys. Cases without a value come last, in either direction."""
    shown = list(cases.shown)[:: -1 if reverse and not names else 1]
    for name in reversed(names):
        check_key(cases, name)
        known = [case for case in shown if case.value(name) is not None]
        known.sort(key=lambda case: _rank(case.value(name)), reverse=reverse)
        shown = known + [case for case in shown if case.value(name) is None]
    return replace(cases, shown=shown)


def check_key(cases: CaseListing, name: str) -> None:
    """Raises `ConfigError` if no case has a column, axis, setting or tag of that name."""
    if name in COLUMNS or not cases.by_key:
        return
    known = dict.fromkeys(key for case in cases.by_key.values() for key in (*case.axes, *case.settings))
    if name not in known:
        raise ConfigError(f"there is no column, setting or tag {name}. {nearest(name, [*COLUMNS, *known])}")


def _rank(value: Any) -> tuple[int, Any]:
    """Returns a sort key that puts numbers first and by size, also where an axis or a tag holds them as text."""
    try:
        return 0, float(value)
    except (TypeError, ValueError):
        return 1, str(value)


def _test(cases: CaseListing, condition: str) -> Callable[[StoredCase], bool]:
    match = _CONDITION.fullmatch(condition)
    if not match:
        raise ConfigError(f"--where {condition} is not a condition. Write threads=2, 'model=*.onnx' or 'p99_us<500'.")
    name, sign, wanted = match.groups()
    check_key(cases, name)
    if sign not in _ORDERS:
        return lambda case: _equal(case, name, wanted) == (sign == "=")
    try:
        limit = _moment(wanted) if name == "started_at" else float(wanted)
    except ValueError:
        kind = "a date, such as 2025-03-01" if name == "started_at" else "a number, in the column's own unit"
        raise ConfigError(f"--where {condition}: after {sign} comes {kind}.") from None

    def within(case: StoredCase) -> bool:
        value = case.value(name)
        is_text, value = (False, value) if isinstance(value, datetime) else _rank(value)
        return not is_text and bool(_ORDERS[sign](value, limit))

    return within


def _moment(text: str) -> datetime:
    moment = datetime.fromisoformat(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _equal(case: StoredCase, name: str, wanted: str) -> bool:
    """Tells whether the case's value is that text, or matches one of its comma-separated patterns."""
    value = case.value(name)
    if isinstance(value, int | float) and not isinstance(value, bool) and (0, value) in map(_rank, wanted.split(",")):
        return True
    texts = [case.text(name), *(map(str, value) if isinstance(value, list) else [] if value is None else [str(value)])]
    return wanted in texts or any(fnmatchcase(text, pattern) for text in texts for pattern in wanted.split(","))
