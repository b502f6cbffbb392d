"""Regroups a sweep for `compare`: each case with its counterpart at the first value of the compared axis."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from inferlap.errors import ConfigError, nearest
from inferlap.job import Case, Cohort, Plan
from inferlap.sweep.composing.words import Word
from inferlap.sweep.expanding import cohorts
from inferlap.sweep.planning import expand

_Axes = Mapping[str, str]
_FILE = "file"
"""Where folders are compared, the axis `model` is the folder, and this is the model within it."""


@dataclass(frozen=True)
class CasePair:
    """Two cases that differ in the compared axis, and get one verdict."""

    baseline: Case
    candidate: Case

    @property
    def why_unpaired(self) -> str | None:
        """Why the two cannot take turns in one cohort, or None if they can."""
        if cohorts.pairing_key(self.baseline) != cohorts.pairing_key(self.candidate):
            return "the two have different protocols"
        return cohorts.why_unpaired(self.baseline) or cohorts.why_unpaired(self.candidate)


@dataclass(frozen=True)
class PairedSweep:
    """A sweep as `compare` measures it, with its pairs and the cases that have no counterpart."""

    plan: Plan
    """Only the cases that have a counterpart, in gated cohorts."""
    pairs: Sequence[CasePair]
    unmatched: Sequence[Case]


def pair(words: Sequence[Word]) -> PairedSweep:
    """Expands a sweep, and pairs its cases along the compared axis. Raises `ConfigError` if none can be paired."""
    expansion = expand(words, keep_copies=True)
    plan = expansion.plan
    axes = _with_folders(plan.cases, expansion.sources)
    by = _compared_axis(plan, axes)
    pairs = _pairs(plan.cases, axes, by)
    if not pairs:
        raise ConfigError(
            f"No case has a counterpart at the first value of {by}. Two folders pair by their models' names; "
            "name files one by one to compare models that are named differently."
        )
    used = {case.case_id for each in pairs for case in (each.baseline, each.candidate)}
    gated = replace(
        plan, cases=tuple(case for case in plan.cases if case.case_id in used), cohorts=_cohorts(plan, pairs)
    )
    return PairedSweep(gated, pairs, [case for case in plan.cases if case.case_id not in used])


def _with_folders(cases: Sequence[Case], sources: Mapping[str, str]) -> list[_Axes]:
    """Each case's axes. Where folders of models are compared, `model` is the folder and `file` the model in it."""
    folders = [sources[case.case_id] for case in cases]
    listed = (
        Path(folder).is_absolute() and not Path(folder).is_relative_to(case.model.bundle.path)
        for folder, case in zip(folders, cases, strict=True)
    )
    if len(set(folders)) < 2 or not all(listed):
        return [case.axes for case in cases]
    files = {(folder, case.model.bundle.path) for folder, case in zip(folders, cases, strict=True)}
    # Without its suffix, a model pairs with its export to another format.
    by_stem = len({(folder, path.stem) for folder, path in files}) == len(files)
    for (folder, name), count in Counter((folder, path.name) for folder, path in files).items():
        if count > 1:
            raise ConfigError(f"{folder} holds {count} models named {name}, so they cannot be paired by name.")
    return [
        {**case.axes, "model": folder, _FILE: case.model.bundle.path.stem if by_stem else case.model.bundle.path.name}
        for folder, case in zip(folders, cases, strict=True)
    ]


def _compared_axis(plan: Plan, axes: Sequence[_Axes]) -> str:
    """The axis that `compare.by` names, or else the one that all the other swept axes follow."""
    names = [name for name in dict.fromkeys(name for each in axes for name in each) if name != _FILE]
    swept = [name for name in names if len({each[name] for each in axes if name in each}) > 1]
    if not swept:
        skipped = "".join(f" {each.reason}" for each in plan.skipped[:5])
        raise ConfigError(
            f"Nothing to compare: give one key two values, as in model=old.tflite,new.tflite, or name two results "
            f"folders.{skipped}"
        )
    if plan.compare_by:
        if plan.compare_by not in swept:
            raise ConfigError(f"compare.by={plan.compare_by}, but that is not swept. {nearest(plan.compare_by, swept)}")
        return plan.compare_by
    # A .gguf file has both phases unasked, and they are different work.
    swept = [name for name in swept if name != "model.phase"] or swept
    for name in swept:
        if all(_follows(other, name, axes) for other in swept):
            return name
    raise ConfigError(f"Several keys are swept: {', '.join(swept)}. Name one to compare, as in compare.by={swept[0]}.")


def _follows(name: str, cause: str, axes: Sequence[_Axes]) -> bool:
    """Whether one axis changes only with another, as the backend does with a model's format."""
    return len({(each.get(cause), each.get(name)) for each in axes}) == len({each.get(cause) for each in axes})


def _pairs(cases: Sequence[Case], axes: Sequence[_Axes], by: str) -> list[CasePair]:
    along = [(case, each) for case, each in zip(cases, axes, strict=True) if by in each]
    values = [each for _, each in along]
    names = dict.fromkeys(name for each in values for name in each)
    others = [name for name in names if name == _FILE or not _follows(name, by, values)]
    # An option that only some backends have must agree only where both cases have it.
    universal = [name for name in others if all(name in each for each in values)]
    first = values[0][by]
    baselines: dict[tuple[str, ...], list[tuple[Case, _Axes]]] = {}
    for case, each in along:
        if each[by] == first:
            baselines.setdefault(tuple(each[name] for name in universal), []).append((case, each))
    pairs = []
    for case, each in along:
        alike = baselines.get(tuple(each[name] for name in universal), []) if each[by] != first else []
        agreeing = (
            one for one, its in alike if all(its[name] == each[name] for name in others if name in its and name in each)
        )
        if baseline := next(agreeing, None):
            pairs.append(CasePair(baseline, case))
    return pairs


def _cohorts(plan: Plan, pairs: Sequence[CasePair]) -> tuple[Cohort, ...]:
    groups: dict[str, list[Case]] = {}
    for each in pairs:
        group = groups.setdefault(each.baseline.case_id, [each.baseline])
        if each.why_unpaired:
            groups[each.candidate.case_id] = [each.candidate]
        else:
            group.append(each.candidate)
    gate = replace(plan.gate, comparisons=len(pairs))
    return tuple(cohort for group in groups.values() for cohort in cohorts.split(group, gate if group[1:] else None))
