"""Estimates how long a plan takes on one node."""

from inferlap import plugins
from inferlap.job import TIMING, Case, Plan
from inferlap.measuring.loop import TRIAL_SECS

_PASS_TRIALS = 2
"""Each pass after the timing takes about as long as this many timing trials."""


def expected_secs(plan: Plan) -> float:
    """The time on a quiet machine, for models that load at once and take under a turn. Compiling is not counted."""
    return sum(
        plugins.loop(case.protocol.loop).expected_secs(case.protocol)
        + _other_passes_secs(case) * ((case.case_id, TIMING) not in cohort.stored)
        for cohort in plan.cohorts
        for case in cohort.cases
    )


def _other_passes_secs(case: Case) -> float:
    return (len(case.passes) - 1) * _PASS_TRIALS * (TRIAL_SECS + case.protocol.turns_secs)
