"""Groups cases into cohorts, whose members take turns on one node so that their ratios are paired."""

from collections import Counter
from collections.abc import Iterable, Sequence

from inferlap import plugins
from inferlap.analysis.choosing.workloads import given_axes
from inferlap.job import COHORT_SIZE, Case, Cohort, Gate, Protocol


def by_model(cases: Sequence[Case]) -> list[Cohort]:
    """Makes each model's cases a cohort, with the first as the baseline.

    Where each model has only one case, the models are compared with the sweep's first instead. A language
    model's phases are different work, so a case is compared only with others of its phase and tokens.
    Files in several formats that were given one name are one model.
    """
    phases: dict[object, list[Case]] = {}
    for case in cases:
        phases.setdefault(case.request.step and (case.request.step.past, case.request.step.new), []).append(case)
    if len(phases) > 1:
        return [cohort for alike in phases.values() for cohort in by_model(alike)]
    formats = Counter(name for name, _ in {(case.model.name, case.model.format) for case in cases})
    groups: dict[str | None, list[Case]] = {}
    for case in cases:
        groups.setdefault(case.model.name if formats[case.model.name] > 1 else case.axes.get("model"), []).append(case)
    found = [cases] if len({case.axes.get("model") for case in cases}) == len(cases) else groups.values()
    return [cohort for group in found for alike in _pairable(group) for cohort in split(alike)]


def by_workload(cases: Sequence[Case], models_apart: bool = False) -> list[Cohort]:
    """Makes the cases that are given the same inputs a cohort, whatever their model, with the first as the baseline."""
    groups: dict[tuple[object, ...], list[Case]] = {}
    for case in cases:
        model = case.axes.get("model") if models_apart else None
        groups.setdefault((model, given_axes(case.axes), case.request.batch), []).append(case)
    return [cohort for group in groups.values() for alike in _pairable(group) for cohort in split(alike)]


def together(cases: Sequence[Case]) -> list[Cohort]:
    """Makes as few cohorts as can be, of any size, so that all the cases are timed in the same rounds."""
    return [Cohort(tuple(alike)) for alike in _pairable(cases)]


def split(cases: Sequence[Case], gate: Gate | None = None) -> list[Cohort]:
    """Splits a group into cohorts of the allowed size. Ratios never cross cohorts, so each has the baseline."""
    baseline, *others = cases
    again = frozenset((baseline.case_id, each) for each in baseline.passes)
    return [
        Cohort((baseline, *others[start : start + COHORT_SIZE - 1]), again if start else frozenset(), gate)
        for start in range(0, len(others) or 1, COHORT_SIZE - 1)
    ]


def why_unpaired(case: Case) -> str | None:
    """Why the case cannot take turns with others, or None if it can."""
    if not plugins.loop(case.protocol.loop).paired:
        return f"the protocol {case.protocol.name} runs one case at a time"
    if plugins.backend(case.backend).exclusive(case.device, case.options):
        return f"only one process at a time can hold the device of {case.backend}"
    return None


def pairing_key(case: Case) -> Protocol:
    """Cases can take turns only if this is equal."""
    return plugins.loop(case.protocol.loop).pairing_key(case.protocol)


def _pairable(cases: Iterable[Case]) -> Iterable[list[Case]]:
    groups: dict[Protocol | str, list[Case]] = {}
    for case in cases:
        groups.setdefault(case.case_id if why_unpaired(case) else pairing_key(case), []).append(case)
    return groups.values()
