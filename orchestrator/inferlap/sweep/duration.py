"""How long a plan should take on one node."""

from inferlap.job import Case, Plan, Protocol

_TRIAL_SECS = 0.05
"""Forking a trial and loading a small model."""
_PASS_TRIALS = 2
"""An operator or counter pass takes about as long as this many timing trials."""


def expected_secs(plan: Plan) -> float:
    """For models that load at once and take under a turn, on a quiet machine. Compiling is not counted."""
    return sum(
        _timing_secs(case.protocol) + _other_passes_secs(case) * ((case.case_id, case.passes[0]) not in cohort.stored)
        for cohort in plan.cohorts
        for case in cohort.cases
    )


def _timing_secs(protocol: Protocol) -> float:
    if protocol.loop == "turns":
        return min((protocol.rounds or protocol.min_rounds) * _trial_secs(protocol), protocol.max_secs + _TRIAL_SECS)
    loops = {
        "sustained": protocol.duration_secs,
        "tflite": protocol.warmup_min_secs + protocol.min_secs,
        "tensorflow": min(protocol.max_secs, protocol.num_runs * protocol.measure_ms / 1000),
    }
    return _TRIAL_SECS + loops[protocol.loop]


def _other_passes_secs(case: Case) -> float:
    return (len(case.passes) - 1) * _PASS_TRIALS * _trial_secs(case.protocol)


def _trial_secs(protocol: Protocol) -> float:
    return _TRIAL_SECS + (protocol.warmup_ms + protocol.turns * (protocol.rewarm_ms + protocol.measure_ms)) / 1000
