"""Reduces the plain and profiled turns of the ops pass to a time for each step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median

import numpy as np
from numpy.typing import NDArray

from inferlap.analysis import steps
from inferlap.backend import Profile
from inferlap.measuring.trials import TrialRecord
from inferlap.measuring.witness import Witness
from inferlap.passes.ops.program import ProfiledTurn, ProfileOperators, ProfileReport
from inferlap.passes.rotations import calm_results, results
from inferlap.target.faults import Fault


@dataclass(frozen=True)
class TracedRun:
    """Every inference of a loop's own profiled run, as the benchmark_model tools print it."""

    steps_ns: NDArray[np.float64]
    """A row for each inference, and a column for each step."""
    walls_ns: Sequence[int]


@dataclass(frozen=True)
class StepTimes:
    """The time of each step in a typical inference and in the first, and the time of a whole inference."""

    profile: Profile
    steps_ns: NDArray[np.float64]
    first_ns: NDArray[np.float64]
    plain_ns: float
    hooked_ns: float | None
    """None on a device's clock, which times only `Session.run`."""
    traced: TracedRun | None = None


def step_times(trial: TrialRecord, witness: Witness) -> StepTimes:
    """Raises the trial's `Fault`, or another if the runtime recorded nothing."""
    if trial.fault:
        raise trial.fault
    report, turns = trial.required(ProfileReport), [turn.value for turn in trial.turns]
    plain_ns = median(calm_results(trial, witness, ProfileOperators.plain_turn))
    if report.traced:
        times = _by_mean(report.profile, report.traced, plain_ns)
    else:
        beside_ns = results(turns, ProfileOperators.plain_turn)
        times = _by_pairs(report.profile, results(turns, ProfileOperators.profiled_turn), beside_ns, plain_ns)
    return replace(times, hooked_ns=None) if report.on_device_clock else times


def _by_pairs(
    profile: Profile, turns: Sequence[ProfiledTurn], beside_ns: Sequence[float], plain_ns: float
) -> StepTimes:
    kept = _recorded(profile, turns)
    steps_ns = steps.typical_ns(list(kept.values()), [beside_ns[place] for place in kept], plain_ns)
    hooked_ns = plain_ns * median(turns[place].median_ns / beside_ns[place] for place in kept)
    return StepTimes(profile, steps_ns, kept[min(kept)][0], plain_ns, hooked_ns)


def _by_mean(profile: Profile, turn: ProfiledTurn, plain_ns: float) -> StepTimes:
    (times_ns,) = _recorded(profile, [turn]).values()
    traced = TracedRun(times_ns, turn.walls_ns)
    return StepTimes(profile, times_ns.mean(axis=0), times_ns[0], plain_ns, turn.median_ns, traced)


def _recorded(profile: Profile, turns: Sequence[ProfiledTurn]) -> dict[int, NDArray[np.float64]]:
    """For each turn, a table of inferences by steps. Inferences that the runtime's trace lost are left out."""
    recorded, step_places = {}, range(len(profile.steps))
    for place, turn in enumerate(turns):
        if kept := [each for each in profile.times_ns[turn.start : turn.start + len(turn.walls_ns)] if each]:
            recorded[place] = np.array([[each.get(step, 0) for step in step_places] for each in kept], float)
    if not recorded:
        raise Fault("failed", "The runtime's profile is empty.")
    return recorded
