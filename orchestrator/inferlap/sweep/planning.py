"""Turns the words of a command line into a plan. Everything is checked here, before anything is measured."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from inferlap import plugins
from inferlap.errors import ConfigError
from inferlap.job import QUALITY, Execution, Gate, Placement, Plan, Protocol, Skipped, TargetSpec
from inferlap.store.folder import Address, place
from inferlap.sweep.checking import keys, validation
from inferlap.sweep.checking.settings import Settings, under
from inferlap.sweep.composing import targets
from inferlap.sweep.composing.blocks import GroupExpander
from inferlap.sweep.composing.claims import Claims
from inferlap.sweep.composing.composition import COMMAND_LINE, ComposedSweep, compose
from inferlap.sweep.composing.interpolation import mentioned
from inferlap.sweep.composing.words import SweepRequest, Word
from inferlap.sweep.composing.words import read as read_words
from inferlap.sweep.expanding import cases, cohorts, points, resolved
from inferlap.sweep.expanding.cases import CaseDraft, CaseMaker
from inferlap.sweep.expanding.exclusion import ExclusionRules
from inferlap.sweep.expanding.points import CaseGrid, GridPoint
from inferlap.sweep.resuming import with_stored_ids
from inferlap.sweep.syntax.limits import MAX_CONFIGS

_EXECUTOR_OF = {"executor.address": "ray", "executor.nodes": "slurm", "executor.sbatch": "slurm"}


@dataclass(frozen=True)
class ExpandedSweep:
    """A plan, with what `compare` and `tune` need to know beyond it."""

    plan: Plan
    sources: dict[str, str]
    """The file, folder or glob that gave each case its model, by case id."""
    given: Collection[str]
    """The keys of the cases that the sweep sets, apart from the groups."""
    alone: Callable[[str, Sequence[TargetSpec]], str]
    """Writes a sweep file that has only the case of this id, on these targets."""


def plan(*words: Word) -> Plan:
    """Expands a sweep without measuring it.

    The words are those of `inferlap plan`: a sweep file, overrides and Hydra's flags. A mapping stands for a sweep
    file's content. No bucket is contacted. Raises `ConfigError`.
    """
    return expand(words, offline=True).plan


def plan_targets(words: Sequence[Word]) -> tuple[TargetSpec, ...]:
    """Only the targets that these words name. No model is looked for."""
    request = read_words(words)
    composed = compose(request)
    claims = Claims(composed)
    claims.check_variables(_used(request, composed))
    return claims.targets


def expand(words: Sequence[Word], keep_copies: bool = False, offline: bool = False) -> ExpandedSweep:
    """Composes, checks and expands a sweep.

    With `keep_copies`, models of one name are named apart, so that identical files stay separate cases. With
    `offline`, the cases do not take the ids of those that a bucket holds under other time limits.
    """
    request = read_words(words)
    composed = compose(request)
    claims, expander = Claims(composed), GroupExpander(composed.catalog)
    blocks = chain.from_iterable(map(expander.blocks, claims.variants))
    try:
        shared, grids = _shared(claims.variants, expander), points.grids(blocks)
    finally:
        # Only now are all the entries read that may use a variable. A misspelt key outranks the errors it leads to.
        claims.check_variables(_used(request, composed), expander.variables)
    _check_options_apply(grids)
    _check_loop_keys_apply(grids)
    exclusion = ExclusionRules(shared.get("exclude"), composed.catalog, [(grid.block, grid.model) for grid in grids])
    sweep = {name: validation.single(shared, name) for name in shared if name != "exclude"}
    found, skipped = points.expand(grids, exclusion)
    if not found:
        reasons = " ".join(each.reason for each in skipped[:5]) or "Every combination is excluded."
        raise ConfigError(f"Nothing is left to measure. {reasons}")
    kept, copies = _distinct(found, CaseMaker(composed.catalog), keep_copies)
    all_axes = cases.axes([draft.point for draft in kept])
    out = sweep.get("out") and place(sweep["out"])
    stored = None if offline and isinstance(out, Address) else out
    planned = with_stored_ids([draft.case(axes) for draft, axes in zip(kept, all_axes, strict=True)], stored)
    if any(QUALITY in case.passes for case in planned):
        from inferlap.sweep.expanding.quality import QualityPlanner  # It loads numpy.

        planned = tuple(map(QualityPlanner(planned).planned, planned, (draft.point.grid.block for draft in kept)))

    sweep["name"] = sweep.get("name") or composed.name or Path(planned[0].model.name).stem
    executor = _execution(shared, sweep)
    sweep["exclude"] = exclusion.written()
    sweep["target"] = targets.written(claims.targets)
    compare_by = sweep.get("compare.by") and keys.canonical(sweep["compare.by"])
    pairs_variants = compare_by == "model" or sweep.get("tune.objective")
    result = Plan(
        name=sweep["name"],
        cases=planned,
        cohorts=tuple(cohorts.by_workload(planned) if pairs_variants else cohorts.by_model(planned)),
        skipped=(*skipped, *copies),
        config=resolved.write(grids, sweep, composed.catalog),
        out=sweep.get("out"),
        executor=executor,
        placement=Placement(sweep.get("placement.each"), under("placement.labels", sweep)),
        gate=Gate(**{name: value for name, value in under("compare", sweep).items() if name != "by"}),
        compare_by=compare_by,
        objective=sweep.get("tune.objective"),
        targets=claims.targets,
    )
    points_by_id = {case.case_id: each.point for case, each in zip(planned, kept, strict=True)}

    def alone(case_id: str, machines: Sequence[TargetSpec]) -> str:
        point = points_by_id[case_id]
        of_sweep = {"name": Path(point.model.name).stem, "target": targets.written(machines) if machines else None}
        # Alone, the model would be its own reference, and meet any limit on its quality.
        if scored := next(case.quality for case in planned if case.case_id == case_id):
            path = scored.reference.model.bundle.path
            # An address holds on any machine, where its path in the cache does not. A glob would name others too.
            of_source = ({each.model.bundle.path for each in grids if each.source == grid.source} for grid in grids)
            own = (grid.source for grid, paths in zip(grids, of_source, strict=True) if paths == {path})
            of_sweep["quality.reference"] = next(own, str(path))
        return resolved.write([point.alone], of_sweep, composed.catalog)

    sources = {case_id: point.grid.source for case_id, point in points_by_id.items()}
    return ExpandedSweep(result, sources, {name for grid in grids for name in grid.axes}, alone)


def _used(request: SweepRequest, composed: ComposedSweep) -> set[str]:
    """The keys that the request, or any file that has been read for it, interpolates."""
    return mentioned([request.sweep, request.overrides, *composed.catalog.documents.values()])


def _shared(variants: Sequence[Settings], expander: GroupExpander) -> Settings:
    """The settings that belong to the whole sweep. Raises if one of them would differ between cases."""
    first, *others = islice(chain.from_iterable(map(expander.sweep_settings, variants)), MAX_CONFIGS)
    for other in others:
        for name, setting in {**other, **first}.items():
            if name != "name" and (name not in first or name not in other or first[name].value != other[name].value):
                raise setting.error(f"{name} cannot be an axis, or depend on one: a sweep has one value of it.")
    return first


def _check_options_apply(grids: Sequence[CaseGrid]) -> None:
    """Refuses an option that no backend of the sweep has, unless the command line narrowed a wider sweep."""
    applied = {name for grid in grids for name in grid.axes}
    for block in (grid.block for grid in grids):
        narrowed = any(name in block and block[name].rank[0] == COMMAND_LINE for name in ("model", "backend"))
        for name, setting in block.items():
            if keys.is_option(name) and name not in applied and not (narrowed and setting.rank[0] != COMMAND_LINE):
                backends = " or ".join(sorted({grid.backend for grid in grids}))
                raise setting.error(f"{name} is no option of {backends}, so it would do nothing here.")


def _check_loop_keys_apply(grids: Sequence[CaseGrid]) -> None:
    """Refuses a key of a loop that the sweep does not use, unless the command line chose another protocol."""
    used = {name for grid in grids for name in grid.axes.get("protocol.loop", [Protocol.loop])}
    for block in (grid.block for grid in grids):
        narrowed = "protocol" in block and block["protocol"].rank[0] == COMMAND_LINE
        for name, setting in under("protocol", block).items():
            owners = [loop for loop, each in plugins.loops().items() if name in each.options]
            if owners and used.isdisjoint(owners) and not (narrowed and setting.rank[0] != COMMAND_LINE):
                raise setting.error(f"protocol.{name} would do nothing here. It is for {' and '.join(owners)}.")


def _distinct(found: Sequence[GridPoint], maker: CaseMaker, keep_copies: bool) -> tuple[list[CaseDraft], list[Skipped]]:
    """The first draft of each id, and a note on each model that was dropped as a copy of another."""
    kept: dict[str, CaseDraft] = {}
    copies = {}
    for point in found:
        draft = _named_apart(point, kept, maker) if keep_copies else maker.draft(point)
        title, first = draft.point.title, kept.setdefault(draft.identity.case_id, draft).point.title
        if first != title:
            reason = f"{title} has the name and the content of {first}, so the two are one case."
            copies[reason] = Skipped({"model": title}, reason)
    return list(kept.values()), list(copies.values())


def _named_apart(point: GridPoint, kept: Mapping[str, CaseDraft], maker: CaseMaker) -> CaseDraft:
    """Names the model by its title, with a number after it if another mention of the model has taken that."""
    name, copy = point.title, 1
    while True:
        draft = maker.draft(replace(point, model=replace(point.model, name=name), title=name))
        taken = kept.get(draft.identity.case_id)
        if taken is None or taken.point.grid.block["model"] is point.grid.block["model"]:
            return draft
        copy += 1
        name = f"{point.title} ({copy})"


def _execution(shared: Settings, sweep: dict[str, Any]) -> Execution:
    """Chooses the executor, and takes the keys of the others out of `sweep`.

    A key such as `executor.address` implies its executor. Where two disagree, the one that was given later wins.
    """
    owners = {**_EXECUTOR_OF, "executor": sweep.get("executor")}
    wanted: dict[str, Any] = {
        name: owner for name, value in sweep.items() if value and (owner := owners.get(".".join(name.split(".")[:2])))
    }
    last = max(wanted, key=lambda name: (shared[name].rank[0], name == "executor"), default="executor")
    sweep["executor"] = chosen = wanted.get(last, Execution.name)
    for name in (each for each, owner in wanted.items() if owner != chosen and each != "executor"):
        if shared[name].rank[0] == shared[last].rank[0]:
            raise shared[name].error(f"{name} needs executor={wanted[name]}, but the executor is {chosen}.")
        del sweep[name]
    plain = {name: value for name, value in under("executor", sweep).items() if not name.startswith("sbatch")}
    return Execution(chosen, **plain, sbatch=under("executor.sbatch", sweep))
