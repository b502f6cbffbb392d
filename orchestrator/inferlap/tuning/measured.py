"""Measures a race into a results folder, stage by stage."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from inferlap.analysis.choosing.choice import choices, is_sound
from inferlap.driver import OpenSweep, opened, queueable
from inferlap.errors import ConfigError
from inferlap.job import STAGES, Cohort, Plan
from inferlap.report.text import counted
from inferlap.store.tables import SummaryRow
from inferlap.sweep.expanding import cohorts
from inferlap.tuning.racing import HEAT, as_raced, can_be_short, next_stage

if TYPE_CHECKING:
    from inferlap.store.reading import Results


@queueable
def race(plan: Plan, *, retry_failed: bool = False, progress: bool = False, command: Sequence[str] = ()) -> "Results":
    """Races the plan's cases. Each ends with the row of the last stage that it reached."""
    with opened(_heats(plan), retry_failed=retry_failed, progress=progress, command=command) as sweep:
        sweep.measure()
        _enter(sweep)
        while _run_next_stage(plan, sweep):
            pass
    return sweep.results()


def _heats(plan: Plan) -> Plan:
    """The first stage is an ordinary sweep of few rounds. Each model's first case checks the others' outputs."""
    if plan.placement.each == "kind":
        raise ConfigError(
            "`tune` races all cases on each node, so placement.each=kind cannot apply. "
            "Choose the nodes with placement.labels."
        )
    cases = tuple(as_raced(case, HEAT) for case in plan.cases)
    placement = plan.placement if plan.executor.name == "local" else replace(plan.placement, each="host")
    return replace(plan, cases=cases, cohorts=tuple(cohorts.by_workload(cases, models_apart=True)), placement=placement)


def _enter(sweep: OpenSweep) -> None:
    """Counts each row that has no stage as a heat. Its workload's race then starts again, from the stored figures.

    Such a row is new, or has another budget or objective now, or comes from a stage that was interrupted.
    """
    entered: list[SummaryRow] = []
    for choice in choices(sweep.rows()):
        if any(row.stage is None and is_sound(row) for row in choice.rows):
            entered += filter(is_sound, choice.rows)
    sweep.revise([replace(row, stage=STAGES[HEAT]) for row in entered])


def _run_next_stage(plan: Plan, sweep: OpenSweep) -> bool:
    """Takes every workload one stage further, all hosts at once. Returns False if none has a stage left."""
    stages: dict[tuple[str | None, str | None], int] = {}
    by_host: dict[str, list[Cohort]] = {}
    short = {case.case_id for case in plan.cases if can_be_short(case)}
    for choice in choices(sweep.rows()):
        stage, field = next_stage(choice, has_short_stages=any(row.case_id in short for row in choice.rows))
        if not field or not sweep.reaches(field[0]):
            continue
        host = str(choice.workload.host)
        stages |= {(host, row.case_id): stage for row in field}
        ids = {row.case_id for row in field}
        cases = [as_raced(case, stage) for case in plan.cases if case.case_id in ids]
        by_host.setdefault(host, []).extend(cohorts.together(cases))
        sweep.say(f"The {STAGES[stage]} on {host} has {len(cases)} of {counted(len(choice.rows), 'case')}.")
    sweep.measure_again(by_host)
    raced = (row for row in sweep.rows() if (row.host, row.case_id) in stages)
    sweep.revise([replace(row, stage=STAGES[stages[row.host, row.case_id]]) for row in raced])
    return bool(stages)
