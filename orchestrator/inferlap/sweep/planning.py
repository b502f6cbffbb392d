"""The words of a command line, to a plan. Everything is checked here, before anything is measured."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from inferlap.errors import ConfigError
from inferlap.job import Case, Execution, Gate, Placement, Plan, Skipped
from inferlap.sweep import cases, cohorts, keys, points, resolved, validation
from inferlap.sweep.blocks import Block, Expander
from inferlap.sweep.composition import COMMAND_LINE, Composed, compose
from inferlap.sweep.exclusion import Exclusion
from inferlap.sweep.interpolation import mentioned
from inferlap.sweep.limits import MAX_CASES
from inferlap.sweep.points import Point
from inferlap.sweep.settings import Settings, is_variable, unknown_key
from inferlap.sweep.words import Word
from inferlap.sweep.words import read as read_words


@dataclass(frozen=True)
class Expansion:
    plan: Plan
    sources: dict[str, str]
    """The file, folder or glob that gave each case its model, by case id."""


def plan(*words: Word) -> Plan:
    """Expands a sweep without measuring it.

    The words are those of `inferlap plan`: a sweep file, overrides and Hydra's flags. A mapping stands for a sweep
    file's content. Raises `ConfigError`.
    """
    return expand(words).plan


def expand(words: Sequence[Word], keep_copies: bool = False) -> Expansion:
    """With `keep_copies`, models of one name are named apart, so that identical files stay separate cases."""
    request = read_words(words)
    composed = compose(request)
    expander = Expander(composed.catalog)
    blocks = list(islice(chain.from_iterable(map(expander.blocks, composed.variants)), MAX_CASES + 1))
    if len(blocks) > MAX_CASES:
        raise points.too_many()
    shared = _shared(composed, expander)
    _check_variables(composed, [request.sweep, request.overrides])
    exclusion = Exclusion(shared.get("exclude"), composed.catalog)
    sweep = {name: validation.single(shared, name) for name in shared if name != "exclude"}
    found, skipped = points.expand(blocks, exclusion)
    if not found:
        reasons = " ".join(each.reason for each in skipped[:5]) or "Every combination is excluded."
        raise ConfigError(f"Nothing is left to measure. {reasons}")
    _check_options_apply(blocks, found)
    kept, copies = _distinct(found, cases.CaseMaker(composed.catalog), keep_copies)
    all_axes = cases.axes([point for point, _ in kept])
    planned = tuple(replace(case, axes=axes) for (_, case), axes in zip(kept, all_axes, strict=True))

    sweep["name"] = sweep.get("name") or composed.name or Path(planned[0].model.name).stem
    backends: dict[int, list[str]] = {}
    for block, backend in dict.fromkeys((id(point.block), point.backend) for point in found):
        backends.setdefault(block, []).append(backend)
    result = Plan(
        name=sweep["name"],
        cases=planned,
        cohorts=tuple(cohorts.by_model(planned)),
        skipped=(*skipped, *copies),
        config=resolved.write(blocks, backends, {**sweep, "exclude": exclusion.written()}, composed.catalog),
        out=sweep.get("out"),
        executor=_execution(shared, sweep),
        placement=Placement(sweep.get("placement.each"), _within(sweep, "placement.labels.")),
        gate=Gate(**{name: value for name, value in _within(sweep, "compare.").items() if name != "by"}),
        compare_by=sweep.get("compare.by") and keys.canonical(sweep["compare.by"]),
    )
    return Expansion(result, {case.case_id: points.source(point.block["model"]) for point, case in kept})


def _shared(composed: Composed, expander: Expander) -> Settings:
    first, *others = islice(chain.from_iterable(map(expander.sweep_settings, composed.variants)), 1000)
    for other in others:
        for name, setting in {**other, **first}.items():
            if name != "name" and (name not in first or name not in other or first[name].value != other[name].value):
                raise setting.error(f"{name} cannot be an axis, or depend on one: a sweep has one value of it.")
    return first


def _check_variables(composed: Composed, given: Sequence[Any]) -> None:
    """A key that inferlap does not know is a mistake, unless something interpolates it or it only holds anchors."""
    used = mentioned([*given, *composed.catalog.documents.values()])
    for settings in composed.variants:
        for name, setting in settings.items():
            if is_variable(name) and name.partition(".")[0] not in used and not name.startswith(("_", "x-", "$")):
                raise unknown_key(name, setting.origin)


def _check_options_apply(blocks: Sequence[Block], found: Sequence[Point]) -> None:
    """An option that no backend of the sweep has would do nothing, unless the command line narrowed a wider sweep."""
    backends = sorted({point.backend for point in found})
    for block in blocks:
        narrowed = any(name in block and block[name].rank[0] == COMMAND_LINE for name in ("model", "backend"))
        named = [block["backend"].value] if "backend" in block and block["backend"].value != keys.AUTO else []
        for name, setting in block.items():
            if not keys.is_option(name) or (narrowed and setting.rank[0] != COMMAND_LINE):
                continue
            others = (
                each["backend"].value for each in blocks if "backend" in each and each["backend"].value != keys.AUTO
            )
            if not any(keys.option(backend, name) for backend in chain(named, backends, others)):
                raise setting.error(f"{name} is no option of {' or '.join(backends)}, so it would do nothing here.")


def _distinct(
    found: Sequence[Point], maker: cases.CaseMaker, keep_copies: bool
) -> tuple[list[tuple[Point, Case]], list[Skipped]]:
    kept: dict[str, tuple[Point, Case]] = {}
    copies = {}
    for point in found:
        case, title, copy = maker.case(_renamed(point, point.title) if keep_copies else point), point.title, 1
        while keep_copies and case.case_id in kept and kept[case.case_id][0].block["model"] is not point.block["model"]:
            copy += 1
            point = _renamed(point, f"{title} ({copy})")
            case = maker.case(point)
        first, _ = kept.setdefault(case.case_id, (point, case))
        if first.title != point.title:
            reason = f"{point.title} has the name and the content of {first.title}, so the two are one case."
            copies[reason] = Skipped({"model": point.title}, reason)
    return list(kept.values()), list(copies.values())


def _renamed(point: Point, name: str) -> Point:
    return replace(point, model=replace(point.model, name=name), title=name)


def _execution(shared: Settings, sweep: dict[str, Any]) -> Execution:
    name = sweep.get("executor") or ("ray" if "executor.address" in sweep else "local")
    fields = _within(sweep, "executor.")
    if name == "local" and fields.pop("address", None) and shared["executor"].rank <= shared["executor.address"].rank:
        raise shared["executor.address"].error("executor.address needs executor=ray, but the executor is local.")
    return Execution(name, **fields)


def _within(sweep: dict[str, Any], prefix: str) -> dict[str, Any]:
    return {name.removeprefix(prefix): value for name, value in sweep.items() if name.startswith(prefix)}
