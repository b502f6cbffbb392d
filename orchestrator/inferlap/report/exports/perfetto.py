"""Writes operator and kernel times in the JSON trace format that Perfetto opens."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from inferlap.errors import InferlapError, naming
from inferlap.report.reading.cases import CaseListing
from inferlap.report.reading.profiles import StoredProfile, read_profiles, time_of
from inferlap.report.reading.rows import ResultTables
from inferlap.store.tables import Row

Event = dict[str, Any]

_OPERATORS, _KERNELS = 1, 2
_IDS = ("sweep_id", "host", "case_id", "cohort_id")


def write_trace(results: ResultTables, cases: CaseListing, path: Path) -> None:
    """Writes a trace with a process for each case. The tables hold only durations, so the slices lie end to end."""
    events = [
        {"pid": pid, **event}
        for pid, profile in enumerate(read_profiles(results, cases.shown), start=1)
        if profile.slowest or time_of(profile.kernels) is not None
        for event in _events(cases.name(profile.case), profile)
    ]
    if not events:
        raise InferlapError("no case has operator or kernel times to write. `inferlap show --ops` says why.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with naming(path):
        path.write_text(json.dumps({"displayTimeUnit": "ns", "traceEvents": events}), encoding="utf-8")


def _events(name: str, profile: StoredProfile) -> Iterator[Event]:
    yield {"ph": "M", "name": "process_name", "args": {"name": name}}
    for track, title in ((_OPERATORS, "operators"), (_KERNELS, "kernels")):
        yield {"ph": "M", "name": "thread_name", "tid": track, "args": {"name": title}}

    # Whole nanoseconds: Perfetto drops a slice that overlaps the one before by a rounding error.
    now_ns, starts_ns = 0, {}
    for op in profile.ops:
        if op.time_us is not None:
            starts_ns[op.op_index] = now_ns
            yield _slice(_OPERATORS, op.op_type, now_ns, op.time_us, op)
            if op.live_bytes is not None:
                yield {"ph": "C", "name": "live", "ts": now_ns / 1000, "args": {"bytes": op.live_bytes}}
            now_ns += _nanoseconds(op.time_us)
    now_ns = 0
    for kernel in sorted(profile.kernels, key=lambda each: each.launch or 0):
        if kernel.time_us is not None:
            now_ns = max(now_ns, starts_ns.get(kernel.op_index, 0))
            yield _slice(_KERNELS, kernel.kernel, now_ns, kernel.time_us, kernel)
            now_ns += _nanoseconds(kernel.time_us)


def _nanoseconds(time_us: float) -> int:
    return max(round(time_us * 1000), 0)


def _slice(track: int, name: str | None, start_ns: int, time_us: float, row: Row) -> Event:
    details = {key: value for key, value in vars(row).items() if value is not None and key not in _IDS}
    length_us = _nanoseconds(time_us) / 1000
    return {"ph": "X", "name": name, "tid": track, "ts": start_ns / 1000, "dur": length_us, "args": details}
