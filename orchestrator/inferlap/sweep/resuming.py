"""Lets a sweep resume under other time limits.

The limits are part of a case's id, and must stay so. But they change no figure, so a stored case that differs from a
planned one only in them is that case.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from inferlap.job import Case
from inferlap.store.folder import Address, Place, is_sweep
from inferlap.sweep.expanding.cases import PASS_SETTINGS

_LIMITS = ("timeout_secs", "build_timeout_secs")


def with_stored_ids(cases: Sequence[Case], out: Place | None) -> tuple[Case, ...]:
    """The cases, with the ids under which the folder has them. One that ran out of less time there is tried again."""
    if isinstance(out, Address):
        from inferlap.store.uploading import latest_copy

        out = latest_copy(out)
    elif out and not is_sweep(out):
        out = None
    if not out:
        return tuple(cases)
    from inferlap.store.reading import Results

    rows = Results([out]).read("summary", ["case_id", "settings", "status"]).to_pylist()
    planned_ids, stored_ids = {case.case_id for case in cases}, {row["case_id"] for row in rows}
    others: dict[str, list[dict[str, Any]]] = {}
    for row in (each for each in rows if each["case_id"] not in planned_ids and each["settings"]):
        others.setdefault(_apart_from_limits(row["settings"]), []).append(row)

    def resumed(case: Case) -> Case:
        # Each stored case is taken only once, since the limits may be an axis.
        found = others.pop(_apart_from_limits(case.settings), []) if others and case.case_id not in stored_ids else []
        if not found:
            return case
        timed_out = any(row["status"] == "timeout" and _has_more_time(case, row["settings"]) for row in found)
        return replace(case, case_id=max(found, key=lambda row: row["status"] == "ok")["case_id"], retried=timed_out)

    return tuple(map(resumed, cases))


def _apart_from_limits(settings: str) -> str:
    found = {name: value for name, value in json.loads(settings).items() if name not in PASS_SETTINGS}
    protocol = {name: value for name, value in (found.get("protocol") or {}).items() if name not in _LIMITS}
    return json.dumps(found | {"protocol": protocol}, sort_keys=True)


def _has_more_time(case: Case, settings: str) -> bool:
    return any(getattr(case.protocol, name) > json.loads(settings)["protocol"][name] for name in _LIMITS)
