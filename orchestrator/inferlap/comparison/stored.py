"""Compares two results folders, whose cases were not timed together."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from inferlap.comparison.judging import Judge
from inferlap.comparison.outcome import CompareOutcome
from inferlap.comparison.quality import marks_by_case
from inferlap.errors import ConfigError
from inferlap.report.reading.cases import StoredCase, read_cases
from inferlap.report.reading.rows import by_case, grouped
from inferlap.store.folder import Place
from inferlap.store.reading import load
from inferlap.store.tables import OpRow
from inferlap.sweep.expanding.cases import PASS_SETTINGS

_INCIDENTAL = ("model.sha256", "protocol.timeout_secs", "protocol.build_timeout_secs", *PASS_SETTINGS)


def compare_folders(before: Place, after: Place, margin: float, unlike_hosts: bool) -> CompareOutcome:
    """Judges each case of `after` against the one of `before` with the same model name and settings."""
    results = [load(before), load(after)]
    old, new = map(read_cases, results)
    labels = (before.name, after.name) if before.name != after.name else (str(before), str(after))
    names = {
        case.key: f"{cases.name(case)} in {label}"
        for cases, label in zip((old, new), labels, strict=True)
        for case in cases.shown
    }
    pairs = _pairs(old.shown, new.shown)
    if not pairs:
        raise ConfigError(
            f"No case of {after} has the model name and settings of one in {before}."
            + _nearest_miss(old.shown, new.shown)
        )
    for baseline, case in pairs:
        if not are_alike(baseline, case) and not unlike_hosts:
            raise ConfigError(
                f"{before} was measured on {_host(baseline)} and {after} on {_host(case)}, so a ratio would compare "
                "the machines too. If that is what you want, add --unlike-hosts."
            )
    ops = by_case(results[0]["ops"], OpRow) | by_case(results[1]["ops"], OpRow)
    judge = Judge(margin, len(pairs), ops, names, marks_by_case(results[0]) | marks_by_case(results[1]))
    comparisons = [judge.compare(baseline.row, case.row, _why_unpaired(baseline, case)) for baseline, case in pairs]
    used = {case.key for each in pairs for case in each}
    return CompareOutcome(
        comparisons, [f"{name} has no counterpart." for key, name in names.items() if key not in used], ()
    )


def _pairs(old: Sequence[StoredCase], new: Sequence[StoredCase]) -> list[tuple[StoredCase, StoredCase]]:
    baselines = grouped(old, identity)
    found = ((baselines.get(identity(case)), case) for case in new)
    return [(max(alike, key=lambda each: closeness(each, case)), case) for alike, case in found if alike]


def identity(case: StoredCase) -> str:
    """Returns what two stored cases must share to be compared: the model's name, and the settings."""
    return json.dumps(_settings(case), sort_keys=True)


def closeness(baseline: StoredCase, case: StoredCase) -> tuple[Any, ...]:
    """Ranks a candidate baseline. A resumed folder may hold several versions of a model, of which the latest counts."""
    old, new = baseline.row, case.row
    same_label = baseline.axes.get("model") == case.axes.get("model")
    return (
        are_alike(baseline, case),
        old.host == new.host,
        same_label,
        old.started_at.timestamp() if old.started_at else 0,
    )


def _settings(case: StoredCase) -> Mapping[str, Any]:
    columns = {
        "model.name": case.row.model,
        "backend.name": case.row.backend,
        "device": case.row.device,
        "threads": case.row.threads,
    }
    return {
        name: value
        for name, value in {**columns, **case.settings}.items()
        if value is not None and name not in _INCIDENTAL and not name.startswith("tags.")
    }


def _nearest_miss(old: Sequence[StoredCase], new: Sequence[StoredCase]) -> str:
    if not old or not new:
        return " One of them has no case."
    wanted = _settings(new[0])
    differences = (
        [name for name in {**each, **wanted} if each.get(name) != wanted.get(name)] for each in map(_settings, old)
    )
    fewest = min(differences, key=len)
    return f" The closest two differ in {', '.join(fewest)}."


def are_alike(baseline: StoredCase, case: StoredCase) -> bool:
    """Tells whether two cases ran on one kind of host. An imported log has no kind, only the name that it was given."""
    old, new = baseline.row, case.row
    return old.host_kind == new.host_kind and (new.host_kind is not None or old.host == new.host)


def _why_unpaired(baseline: StoredCase, case: StoredCase) -> str:
    return "they ran at other times" if are_alike(baseline, case) else "they ran at other times on unlike hosts"


def _host(case: StoredCase) -> str:
    return f"{case.row.host} ({case.row.host_kind or 'of unknown kind'})"
