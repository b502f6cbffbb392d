"""The rules of the race: who goes on after each stage, and how long each stage times them.

They are pure functions of the stored rows, so a race that was interrupted goes on where it was.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from inferlap import plugins
from inferlap.analysis.choosing.budget import Limit, figure_of, stored_limits
from inferlap.analysis.choosing.choice import Choice, Objective, is_sound, ranked, stage_of
from inferlap.job import OPS, STAGES, Case
from inferlap.store.tables import SummaryRow


@dataclass(frozen=True)
class Stage:
    """A stage before the confirmation."""

    rounds: int
    turns: int
    slack: float
    """A case whose figure is worse than the leader's by more than this share has clearly lost."""
    places: int
    """How many cases may go on from it, or a quarter of a larger field."""


_RACED = (Stage(2, 3, 0.30, 14), Stage(3, 6, 0.10, 6), Stage(8, 8, 0.0, 2))
HEAT, CONFIRMATION = 0, len(STAGES) - 1
_FINALISTS = 2
"""The runner-up is confirmed too, so that the two have a paired ratio."""
_UNPAIRED_SLACK = 2.0
"""Cases of different baselines were timed at different moments, and a busy moment can double a time."""
_TAILS = ("mean_us", "p90_us", "p99_us", "max_us")


def can_be_short(case: Case) -> bool:
    """Whether the case's loop takes turns. Any other has a length of its own, which is part of what it measures."""
    return plugins.loop(case.protocol.loop).paired


def as_raced(case: Case, stage: int) -> Case:
    """Returns the case as that stage measures it. Only the confirmation has its whole protocol, and its operators."""
    if stage == CONFIRMATION:
        return case
    protocol, short = case.protocol, _RACED[stage]
    if can_be_short(case):
        rounds, turns = min(short.rounds, protocol.planned_rounds), min(short.turns, protocol.turns)
        # A loop that runs for a set time divides it among its turns, which keep their length.
        share = rounds * turns / (protocol.planned_rounds * protocol.turns)
        protocol = replace(protocol, rounds=rounds, turns=turns, duration_secs=protocol.duration_secs * share)
    return replace(case, protocol=protocol, passes=tuple(name for name in case.passes if name != OPS))


def next_stage(choice: Choice, has_short_stages: bool = True) -> tuple[int, list[SummaryRow]]:
    """Returns the workload's next stage and the rows that go on to it. There are none once its race is over.

    If all who came furthest have failed or broken the budget, the race goes back to those whom they had beaten.
    Without `has_short_stages`, the heats were as long as any stage, so their best go straight to the confirmation.
    """
    hopeful = [row for _, row in ranked([row for row in choice.rows if _may_win(row)], choice.objective)]
    stage = max(map(stage_of, hopeful), default=CONFIRMATION)
    if stage == CONFIRMATION:
        return stage, []
    furthest = [row for row in hopeful if stage_of(row) == stage]
    if not has_short_stages:
        return CONFIRMATION, furthest[:_FINALISTS]
    field = _survivors(furthest, choice.objective, stage)
    # A stage is left out if there is a place after it for everyone.
    later = (place for place in range(stage + 1, CONFIRMATION) if len(field) > _RACED[place].places)
    return next(later, CONFIRMATION), field


def _survivors(rows: Sequence[SummaryRow], objective: Objective, stage: int) -> list[SummaryRow]:
    """One disturbed round spoils a paired ratio, and a busy moment a latency. A loser must be behind by both."""
    order = ranked(rows, objective)
    finalists = [row for _, row in order[:_FINALISTS]]
    if stage == CONFIRMATION - 1:
        return finalists
    lead = min(max(cost, objective.cost(row)) for cost, row in order)
    hopes = sorted(((min(cost, objective.cost(row)), row) for cost, row in order), key=lambda each: each[0])
    places = max(_RACED[stage].places, len(rows) // 4)
    baselines, kept = set(), []
    for place, (cost, row) in enumerate(hopes):
        behind = (cost - lead) / (min(abs(cost), abs(lead)) or 1) if cost > lead else 0
        is_close = place < places and behind <= _RACED[stage].slack
        is_unproven = stage == HEAT and row.baseline_id not in baselines and behind <= _UNPAIRED_SLACK
        baselines.add(row.baseline_id)
        if is_close or is_unproven or row in finalists:
            kept.append(row)
    return kept


def _may_win(row: SummaryRow) -> bool:
    if not is_sound(row):
        return False
    return row.within_budget is not False or (
        stage_of(row) < CONFIRMATION and all(_may_meet(row, limit) for limit in stored_limits(row))
    )


def _may_meet(row: SummaryRow, limit: Limit) -> bool:
    """A short stage's times are rough, and one interruption decides its tail. So they get the benefit of the doubt."""
    figure = figure_of(row, "p50_us" if limit.column in _TAILS and not limit.is_lower else limit.column)
    if figure is not None and limit.column.endswith(("_us", "_per_s")):
        doubt = 1 + _RACED[HEAT].slack
        figure = figure * doubt if limit.is_lower else figure / doubt
    return limit.is_met(figure)
